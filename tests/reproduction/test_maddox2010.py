from pathlib import Path

import pandas as pd
import pytest

import trialwise
from trialwise.reproduction.papers.maddox2010 import compare_proportions

SMALL_CONFIG = Path(__file__).parents[1] / "small-maddox2010.toml"


@pytest.mark.parametrize(
    ("counts", "totals", "expected"), [([9, 2], [10, 5], 4.261), ([6, 2], [7, 6], 3.745)]
)
def test_published_counts_give_the_published_chi_squared(counts, totals, expected):
    statistic, _ = compare_proportions(pd.DataFrame({"count": counts, "n": totals}))
    assert statistic == pytest.approx(expected, abs=5e-4)


@pytest.mark.slow
def test_groups_are_matched_to_the_published_ones(tmp_path):
    tables = trialwise.reproduce("maddox2010", config=SMALL_CONFIG, out=tmp_path / "out").tables
    sizes = tables["table-1"].query("quantity == 'people'").set_index("who")
    assert sizes["value"].to_dict() == {"HD": 1, "HD controls": 2, "PD": 2, "PD controls": 1}
    assert sizes["published_value"].to_dict() == {"HD": 7, "HD controls": 6, "PD": 10, "PD controls": 5}
    assert set(tables["tests"]["groups"]) == {"HD - HD controls", "PD - PD controls"}
    assert {"strategies.html", "reproduction.html"} <= {path.name for path in (tmp_path / "out").iterdir()}

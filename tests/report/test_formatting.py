import math

import pandas as pd
import pytest

from trialwise.report.formatting import MAX_DISPLAY_ROWS, format_number, truncate_table
from trialwise.stats.bayes_factors import format_bayes_factor
from trialwise.workflows.estimation.report_tables import format_directional_bf


@pytest.mark.parametrize(
    ("value", "expected"),
    [(0.12345, "0.123"), (-0.0001, "0.000"), (45.678, "45.68"), (1234.6, "1235"), (math.nan, "")],
)
def test_format_number(value, expected):
    assert format_number(value) == expected


@pytest.mark.parametrize(
    ("value", "expected"),
    [(0.00118, "0.0012"), (2.5, "2.50"), (99.97, "100"), (1499.2, "1499"), (3.21e9, "3.21e+09")],
)
def test_format_bayes_factor(value, expected):
    assert format_bayes_factor(value) == expected


def test_a_directional_bayes_factor_has_its_bound_or_its_error():
    row = {"bf_direction": 850.3, "bf_direction_bound": ">", "bf_direction_mcse": math.nan}
    assert format_directional_bf(row) == "> 850"
    assert format_directional_bf(row | {"bf_direction_bound": "", "bf_direction_mcse": 123.0}) == "850 (120)"


def test_a_long_table_is_truncated_with_a_note():
    table = truncate_table("Values", pd.DataFrame({"value": range(1000)}), "values.csv")
    assert len(table.rows) == MAX_DISPLAY_ROWS
    assert "of 1,000 rows. values.csv has them all" in table.note

import re
import tomllib

import pytest

from tests.study.family_samples import STUDIES
from tests.study.samples import load_study, read_error_message, replace_cells

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("family", "name", "value", "rows"),
    [
        ("adaptation", "perturbation", 300, [150]),
        ("adaptation", "perturbation", -999, list(range(120, 200))),
        ("adaptation", "adaptation", 999, [150]),
        ("adaptation", "adaptation", -99, list(range(150, 220))),
        ("adaptation", "adaptation", 251.3, [150]),
        ("category", "x", 999, [150]),
        ("category", "x", 1623, [150]),
        ("category", "y", -1, [150]),
        ("clock", "rt", 9999, [150]),
        ("clock", "rt", 23450, [150]),
        ("clock", "rt", 999, list(range(150, 160))),
        ("clock", "reward", 999, [150]),
        ("selection", "option_1", "Bb", [150]),
        ("selection", "option_2", "-1", [150, 160, 170, 180]),
        ("card sorting", "trial", 999, [150]),
    ],
    ids=lambda value: str(len(value) if isinstance(value, list) else value),
)
def test_a_gross_error_is_rejected_by_row_unless_confirmed(family, name, value, rows):
    frame = replace_cells(STUDIES[family]().replace(999, 998), rows, **{name: value})
    message = read_error_message(frame)
    assert f"column `{name}`, index {rows[0]}:" in message
    (setting,) = re.findall(r"`(valid_values\..*?)`", message)
    assert (load_study(frame, coding=tomllib.loads(setting)).trials[name] == value).sum() == len(rows)


@pytest.mark.parametrize(
    ("family", "name", "cells"),
    [
        ("adaptation", "adaptation", {"adaptation": 999}),
        ("clock", "rt", {"rt": 999, "reward": 0}),
        ("clock", "rt", {"rt": -1, "reward": 0}),
    ],
)
def test_the_suggested_missed_code_blanks_exactly_those_trials(family, name, cells):
    rows = [5, 40, 150, 151, 290]
    frame = replace_cells(STUDIES[family]().replace(999, 998), rows, **cells)
    (setting,) = re.findall(r"`(missed = .*?)`", read_error_message(frame))
    trials = load_study(frame, coding=tomllib.loads(setting)).trials
    assert list(trials.index[trials[name].isna()]) == rows


@pytest.mark.parametrize(
    ("family", "cells", "rows"),
    [
        ("clock", {"rt": 999, "reward": 0}, [150, 20]),
        ("category", {"x": 99}, [150]),
        ("adaptation", {"adaptation": -1}, [150]),
        ("adaptation", {"perturbation": 60}, [50, 150, 250]),
        ("adaptation", {"perturbation": 60}, list(range(120, 200))),
    ],
)
def test_ordinary_values_are_retained(family, cells, rows):
    # A covariate's missing-value code does not apply to trials.
    trials = load_study(replace_cells(STUDIES[family](), rows, **cells), coding={"missing": [999]}).trials
    for name, value in cells.items():
        assert (trials.loc[rows, name] == value).all()


@pytest.mark.parametrize("name", ["block", "session"])
def test_a_label_on_one_row_alone_is_rejected_unless_confirmed(name):
    frame = replace_cells(STUDIES["clock"]().assign(session=1), 150, **{name: 11})
    assert f"column `{name}`, index 150: no other row" in read_error_message(frame)
    assert (
        load_study(frame, coding={"valid_values": {name: [11]}}).to_frame()[name].iloc[100:200].nunique() == 2
    )

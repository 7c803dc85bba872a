"""Property tests: any table either round-trips through a Study or raises InputError."""

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.study.samples import load_study, make_sample, save_frame
from trialwise.base.errors import InputError
from trialwise.families.registry import load_config
from trialwise.study.storage import save_study
from trialwise.workflows.inputs import build_plan

pytestmark = pytest.mark.slow

PROPERTY_SETTINGS = settings(max_examples=45)
SAMPLE = make_sample().assign(block="1", age=(make_sample().index // 12 + 60.5).astype(str))
TEXT = st.text(st.characters(codec="utf-8"), max_size=6)
EDGE_CASE_CELLS = st.sampled_from(
    [
        *("", " ", "NA", "null", "-", "+", "0", "1", "2", "4", "5", "-1", "1.0", "07"),
        *("1e3", "1e400", "1,234"),
        *("=1+1", "'=x", "@a", '"', "a,b", "a\nb", "#N/A", "#REF!", "true", "pre", "practice", "on", "hc"),
        *("2024-01-31", "1/2/24", "0000-01-01", "45000", "participant", "9" * 30),
    ]
)
CELLS = EDGE_CASE_CELLS | TEXT
COLUMNS = st.sampled_from(list(SAMPLE.columns))


@st.composite
def draw_mutated_table(draw):
    frame = SAMPLE.copy()
    for _ in range(draw(st.integers(1, 3))):
        name, cell, row = draw(COLUMNS), draw(CELLS), draw(st.integers(0, len(SAMPLE) - 1))
        mutation = draw(st.sampled_from(["cell", "value", "value", "column", "header", "rows"]))
        if name not in frame or row not in frame.index:
            continue
        if mutation == "cell":
            frame.loc[row, name] = cell
        elif mutation == "value":
            frame[name] = frame[name].replace(frame.loc[row, name], cell)
        elif mutation == "column":
            frame[name] = cell
        elif mutation == "rows":
            frame = frame.loc[:row]
        elif cell not in frame:
            frame = frame.rename(columns={name: cell})
    return frame


@st.composite
def draw_renamed_table(draw):
    """Generate valid studies whose ids and groups are arbitrary text."""
    frame = SAMPLE.sample(frac=1, random_state=draw(st.integers(0, 9)))
    for name in ("participant", "group"):
        frame[name] = frame[name].map(
            {label: draw(CELLS) + f"x{index}" for index, label in enumerate(frame[name].unique())}
        )
    return frame


def assert_round_trip(study, directory, **config):
    save_study(study, directory / "clean.csv", [], overwrite=True)
    for reloaded in (load_study(directory / "clean.csv", **config), load_study(study.to_frame(), **config)):
        pd.testing.assert_frame_equal(reloaded.units, study.units)
        pd.testing.assert_frame_equal(reloaded.trials, study.trials)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("properties")


@PROPERTY_SETTINGS
@given(frame=draw_mutated_table(), formula=st.sampled_from([None, "~ group + age"]))
def test_a_mutated_table_round_trips_or_raises_input_error(directory, frame, formula):
    try:
        study = load_study(save_frame(frame, directory / "study.csv"), formula=formula)
        build_plan(study, load_config(formula=formula))
    except InputError:
        return
    assert_round_trip(study, directory, formula=formula)


@settings(PROPERTY_SETTINGS, max_examples=PROPERTY_SETTINGS.max_examples // 3)
@given(
    frame=draw_renamed_table(),
    separator=st.sampled_from(",;\t"),
    encoding=st.sampled_from(["utf-8", "utf-16"]),
)
def test_any_names_are_accepted_and_round_trip(directory, frame, separator, encoding):
    study = load_study(
        save_frame(frame, directory / "study.csv", sep=separator, encoding=encoding, quoting=1)
    )
    assert (len(study.participants), study.units["group"].nunique(), len(study.trials)) == (4, 2, 48)
    assert_round_trip(study, directory)


@PROPERTY_SETTINGS
@given(start=st.integers(0, 1400), length=st.integers(0, 40), inserted_bytes=st.binary(max_size=8))
def test_a_corrupt_file_round_trips_or_raises_input_error(directory, start, length, inserted_bytes):
    content = make_sample().to_csv(index=False).encode()
    (directory / "study.csv").write_bytes(content[:start] + inserted_bytes + content[start + length :])
    try:
        study = load_study(directory / "study.csv")
    except InputError:
        return
    assert_round_trip(study, directory)


@pytest.mark.parametrize(
    ("name", "participant_count", "trial_count"),
    [("card-sorting-simulated", 50, 23_678), ("card-sorting-bishara", 88, 7_715)],
)
def test_external_studies_are_read_exactly(name, participant_count, trial_count, check_data, directory):
    study = load_study(check_data / name / "study.csv")
    assert (len(study.participants), len(study.trials)) == (participant_count, trial_count)
    lines = (check_data / name / "study.csv").read_text().splitlines()
    assert sorted(study.to_frame().to_csv(index=False).splitlines()) == sorted(lines)
    assert_round_trip(study, directory)

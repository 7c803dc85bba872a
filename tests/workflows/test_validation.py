import numpy as np
import pandas as pd
import pytest

from tests.study.samples import assert_is_sample, load_study, make_sample, replace_cells, save_frame
from trialwise import InputError, check


def test_trials_misses_and_exclusions_are_counted_by_group():
    result = check(make_sample().drop(26), config={"exclude": {"participants": ["7"]}})
    assert result.groups.to_dict("list") == {
        "group": ["HC", "PD"],
        "participants": [1, 2],
        "sessions": [2, 4],
        "trials": [12, 23],
        "missed": [1, 2],
        "excluded_people": [1, 0],
        "excluded_trials": [12, 0],
    }
    assert result.gaps[["participant", "first"]].to_numpy().tolist() == [["Müller", 3]]
    assert "listed in [exclude] participants" in repr(result)
    assert "Warning: The trial numbers have 1 gap" in repr(result)


def test_all_errors_are_listed_together():
    frame = replace_cells(
        replace_cells(replace_cells(make_sample(), 1, response="9"), 14, trial="1"), 30, group="HC"
    )
    with pytest.raises(InputError) as error_info:
        check(frame)
    assert [message.split("`")[1] for message in error_info.value.errors] == ["group", "trial", "response"]


def test_shuffled_rows_give_the_same_plan_and_the_same_output_file(tmp_path):
    first = check(make_sample(), out=tmp_path / "a.csv").plan
    second = check(make_sample().sample(frac=1, random_state=0).iloc[:, ::-1], out=tmp_path / "b.csv").plan
    assert (tmp_path / "a.csv").read_bytes() == (tmp_path / "b.csv").read_bytes()
    np.testing.assert_array_equal(first.design.fixed_effects_matrix, second.design.fixed_effects_matrix)
    np.testing.assert_array_equal(first.encoded_trials.codes, second.encoded_trials.codes)


def test_one_participant_can_be_fitted_alone():
    assert "maximum likelihood" in repr(check(make_sample()[:12], method="individual"))


def test_a_simulated_study_and_its_output_file_are_marked(tmp_path):
    check(make_sample(), config={"simulated": True}, out=tmp_path / "output.csv")
    assert repr(check(tmp_path / "output.csv")).startswith("Simulated")


def test_the_output_file_is_written_even_if_the_design_is_rejected(tmp_path):
    with pytest.raises(InputError, match="reference"):
        check(make_sample(), config={"reference": {"group": "AD"}}, out=tmp_path / "output.csv")
    assert_is_sample(load_study(tmp_path / "output.csv"))


def test_the_output_file_never_replaces_an_input(tmp_path):
    study = save_frame(make_sample().assign(comment="extra column"), tmp_path / "data" / "study.csv")
    for source, output_directory, message in (
        (study, study, "one of the inputs"),
        (study.parent, study, "would be read as part of"),
        (study, tmp_path / "output.xlsx", "ends in .csv"),
    ):
        with pytest.raises(InputError, match=message):
            check(source, out=output_directory, overwrite=True)
    assert "comment" in pd.read_csv(study)


def test_an_existing_file_is_replaced_only_with_overwrite(tmp_path):
    (output_path := tmp_path / "output.csv").write_text("user content")
    with pytest.raises(InputError, match="--overwrite"):
        check(make_sample(), out=output_path)
    assert output_path.read_text() == "user content"
    check(make_sample(), out=output_path, overwrite=True)
    assert_is_sample(load_study(output_path))

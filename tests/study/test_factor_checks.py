import pytest

import trialwise
from tests.study.cohort import GROUPS, make_participants, make_trials, parse_suggestion
from tests.study.samples import load_study, read_error_message

DOSES = [None] * 6 + [300, 450, 1250, 800, 625, 600]


def count_groups(study):
    return study.participants["group"].value_counts().to_dict()


@pytest.mark.parametrize("count", [1, 2])
def test_a_synonym_of_the_control_group_is_rejected_until_merged_or_confirmed(count):
    trials = make_trials(group=["Control"] * count + GROUPS[count:])
    message = read_error_message(trials)
    assert count_groups(load_study(trials, coding=parse_suggestion(message, "recode"))) == {"HC": 6, "PD": 6}
    assert (
        count_groups(load_study(trials, coding=parse_suggestion(message, "valid_values")))["Control"] == count
    )


def test_the_intended_group_of_a_single_participant_is_not_guessed():
    trials = make_trials().drop(columns="group")
    participants = make_participants(group=[*GROUPS[:-1], "DP"])
    assert parse_suggestion(read_error_message(trials, participants), "recode") == {
        "recode": {"group": {"DP": "LEVEL"}}
    }
    assert (
        count_groups(load_study(trials, participants, coding={"recode": {"group": {"DP": "PD"}}}))["PD"] == 6
    )


def test_a_group_that_exclusions_reduce_to_one_is_accepted():
    study = load_study(make_trials(), exclude={"participants": ["P00", "P01", "P02", "P03", "P04"]})
    assert count_groups(study) == {"HC": 1, "PD": 6}


def test_a_misspelled_medication_state_or_covariate_level_is_rejected():
    assert "'of' has only one" in read_error_message(make_trials(medication=["on", "off"] * 5 + ["on", "of"]))
    participants = make_participants(sex=["f", "m"] * 5 + ["f", "male"])
    assert "'male' has only one" in read_error_message(make_trials(), participants, formula="~ group + sex")


def test_doses_are_rejected_as_levels_and_the_suggested_settings_make_a_covariate():
    trials = make_trials(Meds=DOSES)
    message = read_error_message(trials)
    columns = parse_suggestion(message, "dose") | parse_suggestion(message, "medication")
    result = trialwise.check(trials, config=parse_suggestion(message, "formula") | {"columns": columns})
    assert result.plan.design.column_names == ("intercept", "group", "dose")
    assert result.study.units["dose"].dropna().tolist() == DOSES[6:]


def test_planned_dose_levels_are_accepted():
    study = load_study(make_trials(medication=[0, 100, 200] * 4))
    assert study.units["medication"].cat.categories.tolist() == ["0", "100", "200"]


def test_check_names_a_collinear_covariate():
    trials = make_trials(motor=[0, 1, 2, 0, 1, 2, 30, 31, 29, 33, 30, 32])
    assert "`motor` is collinear with `group`" in repr(
        trialwise.check(trials, config={"formula": "~ group + motor"})
    )


def test_a_simulated_group_of_one_is_accepted():
    simulation = {"groups": {"HC": {"participants": 11}, "PD": {"participants": 1}}}
    study = load_study(make_trials(group=["HC"] * 11 + ["PD"]), simulation=simulation)
    assert count_groups(study) == {"HC": 11, "PD": 1}

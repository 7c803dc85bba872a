import numpy as np
import pytest

from tests.study.cohort import AGES, make_participants, make_trials, parse_suggestion
from tests.study.samples import load_study, read_error_message
from trialwise.io.outliers import find_gross_errors, find_missing_codes

pytestmark = pytest.mark.slow

SCORES = [12, 31, 18, 44, 27, 22, 35, 15, 40, 29, 24, 33]


@pytest.mark.parametrize(
    ("name", "values", "invalid"),
    [
        *[("age", AGES, value) for value in (999, 9999, 99, -1, -99, 650, 6.5, 0, -65)],
        *[("apathy", SCORES, value) for value in (999, 99, -1, -9, 310)],
        ("moca", list(range(18, 30)), 38),
        ("sex", [1, 2] * 6, 9),
        ("ledd", [300, 450, 1250, 800, 1400, 600] * 2, 999),
    ],
)
def test_an_invalid_value_is_rejected_and_both_suggestions_work(name, values, invalid):
    trials, participants = make_trials(), make_participants(**{name: [*values[:-1], invalid]})
    message = read_error_message(trials, participants)
    assert f"column `{name}`, index 11" in message
    study = load_study(trials, participants, coding=parse_suggestion(message, "missing(?:_in)?"))
    np.testing.assert_array_equal(study.participants[name], [*values[:-1], np.nan])
    confirmed = load_study(trials, participants, coding=parse_suggestion(message, "valid_values"))
    assert confirmed.participants[name].iloc[-1] == invalid


def test_a_covariate_in_the_trial_file_is_checked():
    assert "`missing = [999]`" in read_error_message(
        make_trials(age=[999, *AGES[1:]]), formula="~ group + age"
    )


def test_a_code_that_is_valid_in_another_column_is_missing_only_in_the_named_column():
    participants = make_participants(age=[99, *AGES[1:]], iq=range(94, 106))
    coding = parse_suggestion(read_error_message(make_trials(), participants), "missing(?:_in)?")
    study = load_study(make_trials(), participants, coding=coding)
    assert study.participants[["age", "iq"]].count().tolist() == [11, 12]


def test_an_excluded_participant_is_not_checked():
    participants = make_participants(age=[999, *AGES[1:]])
    assert (
        load_study(make_trials(), participants, exclude={"participants": ["P00"]}).participants["age"].max()
        == 79
    )


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("falls", [0, 0, 0, 0, 1, 0, 2, 0, 1, 0, 9, 24]),
        ("crp", [0.3, 0.5, 0.8, 1.1, 0.4, 2.5, 1.7, 6, 0.9, 3.2, 11, 64]),
        ("duration", [0.1, 2, 3, 5, 4, 8, 12, 6, 7, 1.5, 9, 28]),
        ("ledd", [0, 600, 650, 700, 750, 800, 850, 900, 950, 1000, 1100, 2400]),
        ("moca_change", [-1, 0, 2, 3, 1, 4, 0, 2, 5, 11, 1, 3]),
        ("contrast", [-1, 1] * 6),
        ("accuracy", [99, 98, 97, 92, 88, 95, 90, 77, 85, 93, 96, 91]),
        ("age", list(range(110, 170, 5))),
        ("iq", np.linspace(-1.5, 1.5, 12)),
    ],
)
def test_skewed_and_signed_measures_are_accepted(name, values):
    study = load_study(make_trials(), make_participants(**{name: values}))
    np.testing.assert_allclose(study.participants[name], values)


@pytest.mark.parametrize("distribution", ["normal", "lognormal", "exponential"])
def test_fewer_than_one_percent_of_valid_columns_are_flagged(distribution):
    columns = getattr(np.random.default_rng(0), distribution)(size=(500, 30)).round(2)
    is_flagged = [bool(find_missing_codes("x", row)) or find_gross_errors("x", row).any() for row in columns]
    assert np.mean(is_flagged) < 0.01

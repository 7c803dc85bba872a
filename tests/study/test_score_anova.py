import numpy as np
import pandas as pd
import pytest

from tests.study.unit_study import build_study
from trialwise.spec.settings import AnovaSettings
from trialwise.study.statistics import SCORE_ANOVA_COLUMNS, run_score_anovas


def build_units(name, *orders, participant_count=6):
    """Build a group's units, cycling its participants through ``orders`` of medication states."""
    return [
        {"participant": f"{name}{index}", "group": name, "medication": state, "session": str(session)}
        for index in range(participant_count)
        for session, state in enumerate(orders[index % len(orders)], start=1)
    ]


def run_anovas(study, undefined_units=(), **settings):
    rates = np.random.default_rng(0).random((len(study.units), 2))
    scores = pd.DataFrame(rates, columns=["perseveration", "set_loss"])
    scores.loc[list(undefined_units), "perseveration"] = np.nan
    table, messages = run_score_anovas(study, scores, AnovaSettings(random_slopes=False, **settings))
    return {(row.analysis, row.sample): row.n for row in table.itertuples()}, " ".join(messages)


CROSSOVER = (("off", "on"), ("on", "off"))
PAPER_DESIGN = build_units("HC", (None, None)) + build_units("PD", *CROSSOVER)


@pytest.mark.slow
def test_the_papers_design_gives_its_three_analyses():
    assert run_anovas(build_study(PAPER_DESIGN)) == (
        {("group", "all"): 12, ("medication", "PD"): 6, ("session", "all"): 12},
        "",
    )


@pytest.mark.slow
def test_a_missing_session_or_an_undefined_rate_excludes_and_names_the_participant():
    sample_sizes, messages = run_anovas(build_study(PAPER_DESIGN[:-1]), undefined_units=[0])
    assert sample_sizes == {("group", "all"): 12, ("medication", "PD"): 5, ("session", "all"): 10}
    assert "session ANOVA omits 2 of 12" in messages
    assert "cell: HC0, PD5" in messages
    assert "keep_incomplete" in messages


@pytest.mark.slow
def test_incomplete_participants_can_be_included():
    sample_sizes, messages = run_anovas(
        build_study(PAPER_DESIGN[:-1]), undefined_units=[0], keep_incomplete=True
    )
    assert list(sample_sizes.values()) == [12, 6, 12]
    assert "omits" not in messages
    assert "practice may differ" in messages


@pytest.mark.slow
def test_medication_is_analyzed_in_each_group_where_it_varies():
    units = (
        build_units("HC", ("off", "off"))
        + build_units("PD", ("off", "on"))
        + build_units("SZ", ("a", "a"), ("b", "b"))
    )
    sample_sizes, messages = run_anovas(build_study(units))
    assert [sample for analysis, sample in sample_sizes if analysis == "medication"] == ["PD", "SZ"]
    assert "ANOVA of PD cannot separate medication from session" in messages
    assert "ANOVA of SZ compares different participants" in messages


def test_medication_confounded_with_group_is_skipped():
    sample_sizes, messages = run_anovas(build_study(build_units("HC", ("off",)) + build_units("PD", ("on",))))
    assert list(sample_sizes) == [("group", "all")]
    assert "medication does not vary within any group" in messages
    assert "session has only one level" in messages
    assert "cannot separate group from medication" in messages


def test_only_the_requested_factors_are_analyzed():
    study = build_study(build_units("HC", (None,)))
    scores = pd.DataFrame(0.5, study.units.index, ["perseveration", "set_loss"])
    (message,) = run_score_anovas(study, scores, AnovaSettings(), factors=["session"])[1]
    assert "session has only one level" in message


def test_medication_needs_no_group_column():
    sample_sizes, messages = run_anovas(
        build_study(pd.DataFrame(build_units("PD", *CROSSOVER)).drop(columns=["group", "session"]))
    )
    assert sample_sizes == {("medication", "all"): 6}
    assert "gives no group" in messages


def test_too_few_participants_give_an_empty_table_and_a_warning():
    study = build_study(build_units("PD", *CROSSOVER, participant_count=2))
    scores = pd.DataFrame({"perseveration": [0.1, 0.2, 0.4, 0.3], "set_loss": [0.0, 0.2, 0.1, 0.1]})
    table, messages = run_score_anovas(study, scores, AnovaSettings())
    assert table.empty
    assert tuple(table.columns) == SCORE_ANOVA_COLUMNS
    assert sum("fewer than 3 participants" in message for message in messages) == 2


def test_a_group_without_a_defined_rate_skips_the_anova():
    sample_sizes, messages = run_anovas(
        build_study(build_units("HC", (None,)) + build_units("PD", (None,))), undefined_units=range(6)
    )
    assert sample_sizes == {}
    assert "only one level of group has scores" in messages

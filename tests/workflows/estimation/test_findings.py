"""The label of an effect's direction is never shown as evidence that the effect exists."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from tests.workflows.estimation.test_fit import SHAPE, build_synthetic_fit
from trialwise.report.terminal import render_text
from trialwise.stats.bayes_factors import BayesFactor, tabulate_bf10
from trialwise.workflows.estimation.fit import Fit


@pytest.fixture(scope="module")
def fit():
    """The second parameter's group effect is 1.5 posterior SDs below zero, far inside its prior."""
    idata = build_synthetic_fit()[0].idata
    draws = np.random.default_rng(0).normal(-0.03, 0.02, SHAPE)
    idata["posterior"]["effects"].transpose("parameter", "effect", ...).to_numpy()[1, 0] = draws
    idata.attrs["target_acceptance"] = 0.8
    return Fit(idata)


def test_a_strong_direction_can_be_evidence_for_no_effect(fit):
    row = fit.effects.query("effect == 'group'").iloc[1]
    assert (row["evidence"], row["evidence_nonzero"]) == ("strong negative", "strong against")
    assert row["bf_nonzero"] == pytest.approx(norm.pdf(0) / norm.pdf(0, -0.03, 0.02), rel=0.15)
    (sentence,) = (text for text in fit.findings if "no effect of group" in text)
    assert row["parameter"] in sentence
    assert row["bf_direction"] == pytest.approx(norm.sf(1.5) / norm.cdf(1.5), rel=0.2)


@pytest.mark.slow
def test_the_terminal_and_the_report_label_only_bf10(fit):
    files = fit.render_report_files()
    for text in (
        render_text(fit.report),
        files["report.html"].decode(),
        files["tables/effects.tex"].decode(),
    ):
        assert "strong for no effect" in text
        assert not any(label in text for label in ("strong negative", "extreme negative", "leans"))


def test_collinearity_is_named_before_null_evidence_and_weak_data():
    participants = pd.DataFrame({"id": ["7", "007", "Müller", "P 10"], "age": [50, 52, 71, 70]})
    findings = build_synthetic_fit({"formula": "~ group + age"}, participants=participants)[0].findings
    assert all(text in findings[1] for text in ("collinear", "`age`", "`group`"))
    assert any("evidence for no effect" in sentence for sentence in findings[2:])
    assert "collinearity" in findings[-1]


@pytest.mark.parametrize(
    ("value", "bound", "expected"),
    [
        (0.41, "", "inconclusive"),
        (0.05, "", "strong against"),
        (0.05, ">", "inconclusive"),
        (40, ">", "strong for"),
    ],
)
def test_a_lower_bound_is_no_evidence_against_an_effect(value, bound, expected):
    assert tabulate_bf10(BayesFactor(value, bound))["evidence_nonzero"] == expected

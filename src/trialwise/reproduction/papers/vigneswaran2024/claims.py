"""Tests of each claim of Vigneswaran et al. (2024) against the networks' results."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats import spearmanr

from trialwise.base.arrays import has_variance
from trialwise.report.formatting import format_p_value
from trialwise.spec.circuit_settings import CONTROL, PD_OFF, PD_ON
from trialwise.stats.classical_tests import run_one_way_anova
from trialwise.workflows.circuit.tasks import LIST_LENGTH

DISEASE_CONTRAST, _MEDICATION_CONTRAST = f"{PD_OFF} - {CONTROL}", f"{PD_ON} - {PD_OFF}"
# The paper's significance levels.
_T_TEST_ALPHA, _ANOVA_ALPHA = 0.05, 0.01
_MIN_ACCURACY, _MIN_TARGET_ACCURACY, _CEILING_ACCURACY = 0.99, 0.95, 0.99

# A description of the result, and whether it supports the claim.
type _Outcome = tuple[str, bool]
# The paper's figure, the claim, and its outcome.
type _Claim = tuple[str, str, _Outcome]


def _format_p_clause(p: float) -> str:
    return "no network differs" if np.isnan(p) else f"p {'' if p < 0.001 else '= '}{format_p_value(p)}"


def _format_range(values: pd.Series, format_spec: str) -> str:
    return " to ".join(dict.fromkeys(format(value, format_spec) for value in (values.min(), values.max())))


def _describe_ceiling(rows: pd.DataFrame, factor: str = "variant") -> str:
    return ", at ceiling" if rows.groupby(factor)["accuracy"].mean().min() > _CEILING_ACCURACY else ""


def _test_factor_effect(rows: pd.DataFrame, factor: str, measure: str) -> _Outcome:
    samples = rows.groupby(factor)[measure]
    anova = run_one_way_anova({str(level): values.to_numpy() for level, values in samples})
    p = float(anova["p"].iloc[0]) if len(anova) else np.nan
    if measure == "accuracy":
        description = _format_range(samples.mean(), ".1%") + _describe_ceiling(rows, factor)
    else:
        description = f"{_format_range(samples.mean(), '.2f')} steps"
    return f"{description}; {_format_p_clause(p)}", p < _ANOVA_ALPHA


def _evaluate_sweep_claims(sweeps: pd.DataFrame, lateral_width: float) -> Iterator[_Claim]:
    noise = sweeps[sweeps["sweep"] == "lateral"].groupby("value")["stn_noise"].mean()
    text = f"Its SD is {noise.max():.3f} at {noise.idxmax():g}, and {noise.min():.3f} at {noise.idxmin():g}"
    claim = f"STN's noise is greatest at a lateral width of {lateral_width:g}"
    yield "3A", claim, (text, noise.idxmax() == lateral_width)
    times = sweeps[sweeps["sweep"] == "threshold"].groupby("value")["response_time"].mean()
    text = f"From {times.iloc[0]:.1f} to {times.iloc[-1]:.1f} steps"
    yield "3B", "Responses slow as the threshold rises", (text, bool((times.diff().dropna() > 0).all()))
    caps = sweeps[(sweeps["sweep"] == "cap") & (sweeps["in_training"] == sweeps["in_training"].any())]
    yield "3C", "Accuracy depends on the cap", _test_factor_effect(caps, "value", "accuracy")


@dataclass(frozen=True)
class _ClaimEvaluator:
    runs: pd.DataFrame
    comparisons: pd.DataFrame

    def select_controls(self, *tasks: str) -> pd.DataFrame:
        return self.runs[self.runs["task"].isin(tasks) & (self.runs["condition"] == CONTROL)]

    def test_difference(
        self, variant_or_task: str, measure: str, sign: int, contrast: str = DISEASE_CONTRAST
    ) -> _Outcome:
        """Test that every variant differs with ``sign``, or, if ``sign`` is 0, that none differs."""
        column = "variant" if variant_or_task in set(self.runs["variant"]) else "task"
        rows = self.comparisons[self.comparisons[column] == variant_or_task]
        rows = rows[(rows["measure"] == measure) & (rows["contrast"] == contrast)]
        differences, is_significant = rows["difference"], rows["p"] < _T_TEST_ALPHA
        if measure == "accuracy":
            ceiling = _describe_ceiling(self.runs[self.runs[column] == variant_or_task])
            description = f"{_format_range(100 * differences, '+z.1f')} points{ceiling}"
        elif measure == "span":
            description = _format_range(differences, "+z.1f")
        else:
            description = f"{_format_range(differences, '+z.2f')} steps"
        if len(rows) == 1:
            description += f"; {_format_p_clause(rows['p'].iloc[0])}"
        else:
            description += f"; p < {_T_TEST_ALPHA} in {is_significant.sum()} of {len(rows)}"
        if sign == 0:
            return description, not is_significant.any()
        return description, bool((is_significant & (np.sign(differences) == sign)).all())

    def test_variant_effect(self, task: str, measure: str) -> _Outcome:
        return _test_factor_effect(self.select_controls(task), "variant", measure)

    def test_generalization(self) -> _Outcome:
        accuracy, target_accuracy = self.select_controls("1ax2by")[["accuracy", "target_accuracy"]].mean()
        description = f"{accuracy:.1%} held out, and {target_accuracy:.1%} on targets"
        return description, accuracy >= _MIN_ACCURACY and target_accuracy >= _MIN_TARGET_ACCURACY

    def test_span(self) -> _Outcome:
        spans = self.select_controls("digit-span")["span"]
        return f"{spans.mean():.1f}, from {_format_range(spans, '.0f')}", abs(spans.mean() - LIST_LENGTH) <= 1

    def test_speed_accuracy(self) -> _Outcome:
        rows = self.select_controls("digit-span", "alphabetical", "updating")
        means = rows.groupby("variant")[["accuracy", "response_time"]].mean()
        if not all(has_variance(means[name].to_numpy()) for name in means):
            return "No variant differs", False
        rho, p = spearmanr(means["accuracy"], means["response_time"])
        description = f"Rank correlation {rho:.2f} over controls' {len(means)} variants"
        return f"{description}; {_format_p_clause(p)}", rho < 0 and p < _T_TEST_ALPHA


def evaluate_claims(
    runs: pd.DataFrame, comparisons: pd.DataFrame, sweeps: pd.DataFrame, lateral_width: float
) -> pd.DataFrame:
    """Tabulate each claim, the networks' result, and whether the claimed pattern appears."""
    evaluator = _ClaimEvaluator(runs, comparisons)
    test_difference, test_variants = evaluator.test_difference, evaluator.test_variant_effect
    levodopa_outcome = test_difference("consonants", "accuracy", 1, _MEDICATION_CONTRAST)
    claims = [
        *_evaluate_sweep_claims(sweeps, lateral_width),
        ("4", "1AX2BY is learnt, and generalises", evaluator.test_generalization()),
        ("5", f"The span is about {LIST_LENGTH}", evaluator.test_span()),
        ("5", "PD leaves the span alone", test_difference("digit-span", "span", 0)),
        ("6A", "PD leaves direct recall alone", test_difference("direct", "accuracy", 0)),
        ("6B", "PD impairs alphabetical recall", test_difference("alphabetical", "accuracy", -1)),
        ("7", "Accuracy depends on the number of updates", test_variants("updating", "accuracy")),
        ("7", "PD impairs updating", test_difference("updating", "accuracy", -1)),
        ("8A", "The three orders of consonants differ in accuracy", test_variants("consonants", "accuracy")),
        ("8B", "They differ in response time", test_variants("consonants", "response_time")),
        ("8A", "PD is less accurate on consonants", test_difference("consonants", "accuracy", -1)),
        ("8B", "PD is slower on consonants", test_difference("consonants", "response_time", 1)),
        ("9", "Lower accuracy goes with longer response times", evaluator.test_speed_accuracy()),
        ("10", "Levodopa improves accuracy in all three orders", levodopa_outcome),
    ]
    records = [(figure, claim, *outcome) for figure, claim, outcome in claims]
    return pd.DataFrame(records, columns=["figure", "claim", "found", "appears"]).astype({"appears": bool})

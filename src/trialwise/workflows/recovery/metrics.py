"""Metrics of parameter recovery and model recovery across replicates."""

from collections.abc import Mapping
from itertools import combinations

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtri
from scipy.stats import binom

from trialwise.base.arrays import Floats
from trialwise.stats.proportions import estimate_proportion
from trialwise.workflows.experiments.replicate_fit import EFFECT_LABEL_COLUMNS

MIN_RECOVERY_REPLICATES, MIN_RECOVERY_PARTICIPANTS = 20, 16
# The level of a one-sided binomial test against 95% coverage. Of 20 intervals, it allows 3 misses.
COVERAGE_ALPHA = 0.025
# At this width relative to the prior, a posterior has half the prior's variance, as in `near_prior`.
MAX_RELATIVE_WIDTH = float(np.sqrt(0.5))
# Thresholds on the rank correlation between true and estimated values.
MIN_GOOD_CORRELATION, MIN_FAIR_CORRELATION = 0.75, 0.5
VERDICT_RECOVERED, VERDICT_TOO_FEW = "recovered", "too few to say"
UNDECIDED = "undecided"

_ERROR_AGGREGATIONS = {
    "truth": ("truth", "mean"),
    "n": ("error", "size"),
    "bias": ("error", "mean"),
    "bias_se": ("error", "sem"),
    "coverage": ("covered", "mean"),
}


def _add_error_columns(rows: pd.DataFrame, estimate_column: str) -> pd.DataFrame:
    covered = rows["truth"].between(rows["lower"], rows["upper"]).astype(float).where(rows["lower"].notna())
    return rows.assign(error=rows[estimate_column] - rows["truth"], covered=covered)


def _correlate_within_groups(first: pd.Series, second: pd.Series, keys: list[pd.Series]) -> pd.Series:
    """Compute Pearson's r per group, or NaN where either series is constant."""
    x, y = (series - series.groupby(keys, sort=False).transform("mean") for series in (first, second))
    sums = pd.DataFrame({"xy": x * y, "xx": x**2, "yy": y**2}).groupby(keys, sort=False).sum()
    has_x_variance, has_y_variance = (s.groupby(keys, sort=False).nunique() > 1 for s in (first, second))
    return (sums["xy"] / (sums["xx"] * sums["yy"]) ** 0.5).where(has_x_variance & has_y_variance)


def summarize_individual_recovery(estimates: pd.DataFrame) -> pd.DataFrame:
    """Compute each metric within a study and average it, since errors within a study are correlated."""
    rows = _add_error_columns(estimates, "estimate")
    rows = rows.assign(squared_error=rows["error"] ** 2, truth=rows["truth"].where(rows["estimate"].notna()))
    keys = [rows[name] for name in ("model", "parameter", "replicate")]
    by_study = rows.groupby(keys, sort=False)
    studies = by_study.agg({"truth": "std", "error": "mean", "squared_error": "mean", "covered": "mean"})
    studies["pearson"] = _correlate_within_groups(rows["truth"], rows["estimate"], keys)
    studies["spearman"] = by_study[["truth", "estimate"]].corr("spearman").xs("truth", level=-1)["estimate"]
    table = studies.groupby(["model", "parameter"], sort=False).agg(
        n=("error", "size"),
        true_sd=("truth", "mean"),
        correlation=("pearson", "mean"),
        rank_correlation=("spearman", "mean"),
        rank_correlation_se=("spearman", "sem"),
        bias=("error", "mean"),
        bias_se=("error", "sem"),
        rmse=("squared_error", "mean"),
        coverage=("covered", "mean"),
        coverage_se=("covered", "sem"),
    )
    conditions = {
        "does not vary": table["true_sd"] < 1e-12,
        "good": table["rank_correlation"] >= MIN_GOOD_CORRELATION,
        "fair": table["rank_correlation"] >= MIN_FAIR_CORRELATION,
    }
    quality = np.select(list(conditions.values()), list(conditions), "poor")
    return table.assign(rmse=table["rmse"] ** 0.5, quality=quality).reset_index()


def summarize_group_recovery(estimates: pd.DataFrame) -> pd.DataFrame:
    by_cell = _add_error_columns(estimates, "estimate").groupby(["model", "parameter", "cell"], sort=False)
    return by_cell.agg(**_ERROR_AGGREGATIONS).reset_index()


def summarize_effect_recovery(estimates: pd.DataFrame, participant_counts: Mapping[str, int]) -> pd.DataFrame:
    """Summarize each effect. ``width`` is the mean width of its credible intervals relative to the prior."""
    rows = _add_error_columns(estimates, "mean").assign(
        width=(estimates["upper"] - estimates["lower"]) / (2 * ndtri(0.975) * estimates["prior_sd"]),
        excludes_zero=(estimates["lower"] > 0) | (estimates["upper"] < 0),
    )
    aggregations = _ERROR_AGGREGATIONS | {name: (name, "mean") for name in ("width", "excludes_zero")}
    table = rows.groupby(["model", *EFFECT_LABEL_COLUMNS], sort=False).agg(**aggregations).reset_index()
    has_few_participants = table["model"].map(participant_counts) < MIN_RECOVERY_PARTICIPANTS
    coverage_p = binom.cdf((table["coverage"] * table["n"]).round(), table["n"], 0.95)
    conditions = {
        VERDICT_TOO_FEW: (table["n"] < MIN_RECOVERY_REPLICATES) | has_few_participants,
        "coverage too low": coverage_p <= COVERAGE_ALPHA,
        "intervals too wide": table["width"] >= MAX_RELATIVE_WIDTH,
    }
    return table.assign(verdict=np.select(list(conditions.values()), list(conditions), VERDICT_RECOVERED))


def correlate_estimation_errors(estimates: pd.DataFrame) -> pd.DataFrame:
    """Compute the rank correlation of the errors of each pair of parameters, strongest first per model."""
    records = []
    for model, rows in _add_error_columns(estimates, "estimate").groupby("model", sort=False):
        names = list(rows["parameter"].unique())
        matrix = pd.DataFrame(rows["error"].to_numpy().reshape(-1, len(names))).corr("spearman").to_numpy()
        pairs = [(model, names[i], names[j], matrix[i, j]) for i, j in combinations(range(len(names)), 2)]
        records += sorted(pairs, key=lambda pair: -abs(np.nan_to_num(pair[3])))
    table = pd.DataFrame(records, columns=["model", "first", "second", "correlation"])
    return table.astype({"correlation": float})


def select_model(names: list[str], scores: Floats, is_reliable: NDArray[np.bool_]) -> pd.DataFrame:
    """Select one study's best model from arrays of shape (models, participants), with one row per model.

    ``compare`` would refit for participants with unreliable importance weights, at up to ten more fits per
    model. Here a model is chosen only if it is best both with and without those participants.
    """
    all_reliable, all_finite = is_reliable.all(axis=0), np.isfinite(scores).all(axis=0)
    total, reliable_total = scores[:, all_finite].sum(axis=1), scores[:, all_reliable].sum(axis=1)
    is_best = (total == total.max()) & (reliable_total == reliable_total.max())
    return pd.DataFrame({"fitted": names, "score": total}).assign(
        chosen=is_best & (is_best.sum() == 1) & all_reliable.any(),
        best_for=np.bincount(scores[:, all_reliable].argmax(axis=0), minlength=len(names)),
        unreliable=int((~all_reliable).sum()),
    )


def compute_confusion_matrix(choices: pd.DataFrame) -> pd.DataFrame:
    """Count the studies by generating ``model`` and ``chosen`` model, which may be ``UNDECIDED``."""
    names, records = list(choices["fitted"].unique()), []
    for model, rows in choices.groupby("model", sort=False):
        totals = rows.groupby("fitted")[["chosen", "best_for"]].sum().loc[names]
        study_count, participant_count = rows["replicate"].nunique(), totals["best_for"].sum()
        records += [
            (model, name, study_count, count, best_count / participant_count if participant_count else np.nan)
            for name, count, best_count in totals.itertuples()
        ]
        records.append((model, UNDECIDED, study_count, study_count - totals["chosen"].sum(), np.nan))
    table = pd.DataFrame(records, columns=["model", "chosen", "n", "count", "individual_share"])
    table["share"], table["lower"], table["upper"] = estimate_proportion(table["count"], table["n"])
    # The probability of the generating model given the chosen one, under a uniform prior over models.
    table["inverse"] = table["share"] / table.groupby("chosen")["share"].transform("sum")
    return table[["model", "chosen", "n", "count", "share", "lower", "upper", "inverse", "individual_share"]]

"""Per-block and per-group tables derived from the models' fits. A block's rows are indexed by its unit."""

from itertools import combinations

import numpy as np
import pandas as pd

from trialwise.base.errors import InputError
from trialwise.families.category.models import COMPETITION, COOPERATION
from trialwise.inference.posterior.decision_bounds import compute_decision_bounds
from trialwise.io.schema import FACTOR_COLUMNS
from trialwise.spec.settings import ClinicalSettings
from trialwise.stats.classical_tests import run_two_sample_t_test
from trialwise.stats.regression import OMNIBUS_TERM, fit_regression
from trialwise.study import clinical
from trialwise.study.study import Study
from trialwise.study.summary import compute_unit_scores
from trialwise.workflows.strategies.likelihood_ratio_tests import FitsByModel, compute_chance_log_lik
from trialwise.workflows.strategies.model_set import FAIR_GUESSING, STRATEGY_KINDS, ModelSet

# Log-likelihoods this close are a tie.
TIE_TOLERANCE = 1e-3
# The paper counts these comparisons by an invalid chi-squared test, so only its reproduction displays them.
QUADRATIC_BY_CHI_SQUARED = "quadratic beats optimal, by chi-squared"
COOPERATION_BY_CHI_SQUARED = "cooperation beats single systems, by chi-squared"
CHI_SQUARED_COMPARISONS = (QUADRATIC_BY_CHI_SQUARED, COOPERATION_BY_CHI_SQUARED)

_SIGNIFICANCE_LEVEL = 0.05
_DEFAULT_OUTCOME, _DEFAULT_PREDICTORS = "decline", ["perseverative_errors"]
_TASK_PREDICTORS = ["accuracy", "rule_weight"]
_STEP_COLUMNS = ("outcome", "step", "term", "n", "r", "r_squared", "gain", "f", "df_error", "p")


def get_design_cells(study: Study) -> pd.DataFrame:
    """Return each unit's group and block, and its medication and session if those vary."""
    factors = clinical.select_present_factors(study, *FACTOR_COLUMNS)
    names = [name for name in factors if name in ("group", "block") or study.units[name].nunique() > 1]
    cells = study.unit_labels[names]
    return cells if "group" in cells else cells.assign(group="all")[["group", *names]]


def is_in_last_block(study: Study) -> "pd.Series[bool]":
    labels = study.unit_labels
    return labels["block"] == labels["block"].max() if "block" in labels else pd.Series(True, labels.index)


def combine_fits(study: Study, fits: FitsByModel) -> pd.DataFrame:
    """Stack the fits with those of fair guessing, and mark each block's lowest BIC."""
    deviance = -2 * compute_chance_log_lik(fits["guessing"]["n"])
    fair_guessing = fits["guessing"][[*study.unit_labels, "n"]].assign(
        model=FAIR_GUESSING, log_lik=-deviance / 2, aic=deviance, bic=deviance, on_bound="", undetermined=""
    )
    table = pd.concat([fair_guessing, *fits.values()]).sort_index(kind="stable")
    min_bic = table["bic"].groupby(level=0).transform("min")
    is_tied = table["bic"] < min_bic + TIE_TOLERANCE
    table = table.assign(
        k=(table["aic"] / 2 + table["log_lik"]).round().astype("Int64"),
        bic_gap=table["bic"] - min_bic,
        best=is_tied & (is_tied.groupby(level=0).cumsum() == 1),
    )
    fit_columns = ["model", "form", "n", "k", "log_lik", "aic", "bic", "bic_gap", "best"]
    return table.reindex(columns=list(dict.fromkeys((*study.unit_labels, *fit_columns, *table.columns))))


def summarize_units(study: Study, fits: pd.DataFrame, by_model: FitsByModel) -> pd.DataFrame:
    """Tabulate each block's best strategy, and the quantities that the paper takes from particular models."""

    def get_column(model: str, name: str) -> "pd.Series[float]":
        return by_model[model][name] if model in by_model else pd.Series(np.nan, study.units.index)

    best = fits[fits["best"]].reindex(study.units.index)
    summed_noise = get_column(COOPERATION, "perceptual_noise") + get_column(COOPERATION, "criterial_noise")
    columns = {
        "accuracy": compute_unit_scores(study)["accuracy"],
        "strategy": best["model"],
        "form": best["form"],
        "kind": best["model"].map(STRATEGY_KINDS),
        "bic_lead": fits.loc[~fits["best"], "bic_gap"].groupby(level=0).min(),
        "rule_weight": get_column(COOPERATION, "rule_weight"),
        "rule_noise": get_column(COOPERATION, "rule_noise"),
        "summed_noise": summed_noise,
        "optimal_misfit": -get_column("optimal", "log_lik"),
        "criterial_noise": get_column("quadratic", "criterial_noise"),
    }
    return pd.DataFrame(columns)


def _count_by_cell(study: Study, name: str, labels: pd.Series, flags: pd.Series) -> pd.DataFrame:
    """Count the flags that are 1, and those that are not NaN, by design cell and label."""
    cells = get_design_cells(study).loc[flags.index]
    rows = cells.assign(**{name: pd.Categorical(labels, labels.unique())}, flag=flags.to_numpy())
    grouped = rows.groupby([*cells.columns, name], observed=True, dropna=False)["flag"]
    return grouped.agg(count="sum", n="count").astype("int64").reset_index().astype({name: "str"})


def count_strategies(study: Study, fits: pd.DataFrame) -> pd.DataFrame:
    is_best = fits["best"].astype(float).where(fits["bic"].notna())
    table = _count_by_cell(study, "strategy", fits["model"], is_best)
    return table.assign(kind=table["strategy"].map(STRATEGY_KINDS))


def count_comparisons(study: Study, fits: FitsByModel, tests: pd.DataFrame) -> pd.DataFrame:
    """Compute the counts of the paper's Table 1."""

    def flag_significant_units(rows: pd.DataFrame, p_column: str) -> "pd.Series[float]":
        max_p = rows[p_column].groupby(level=0).max(skipna=False)
        return (max_p < _SIGNIFICANCE_LEVEL).astype(float).where(max_p.notna())

    flags, has_bootstrap = {}, tests["resamples"].any()
    if {"quadratic", "optimal"} <= fits.keys():
        rows = tests[(tests["full"] == "quadratic") & (tests["null"] == "optimal")]
        flags[QUADRATIC_BY_CHI_SQUARED] = flag_significant_units(rows, "p_chi_squared")
        if has_bootstrap:
            flags["quadratic beats optimal"] = flag_significant_units(rows, "p")
    if {COOPERATION, COMPETITION} <= fits.keys():
        gain = fits[COOPERATION]["log_lik"] - fits[COMPETITION]["log_lik"]
        flags["cooperation beats competition"] = (gain > TIE_TOLERANCE).astype(float).where(gain.notna())
    if (rows := tests[tests["full"] == COOPERATION])["null"].nunique() == 2:
        flags[COOPERATION_BY_CHI_SQUARED] = flag_significant_units(rows, "p_chi_squared")
        if has_bootstrap:
            flags["cooperation beats single systems, by bootstrap"] = flag_significant_units(rows, "p")
    if not flags:
        return pd.DataFrame(columns=[*get_design_cells(study), "comparison", "count", "n"])
    stacked = pd.concat(flags, names=["comparison"]).reset_index(level="comparison", name="flag")
    return _count_by_cell(study, "comparison", stacked["comparison"], stacked["flag"])


def _select_compared_quantities(units: pd.DataFrame) -> pd.DataFrame:
    return units[["accuracy", "rule_weight", "rule_noise", "summed_noise"]].dropna(axis="columns", how="all")


def compute_cell_means(study: Study, units: pd.DataFrame) -> pd.DataFrame:
    return clinical.summarize_cells(_select_compared_quantities(units), get_design_cells(study))


def run_group_tests(study: Study, units: pd.DataFrame) -> pd.DataFrame:
    """Test each pair of groups in each block, after averaging sessions and medication states."""
    factors, groups = clinical.select_present_factors(study, "block"), clinical.get_participant_groups(study)
    means, tables = clinical.compute_participant_means(study, _select_compared_quantities(units), factors), []
    for block, rows in means.groupby(level="block", observed=True) if factors else [("", means)]:
        row_groups = groups[rows.index.get_level_values("participant")].array
        by_group = dict(list(rows.groupby(row_groups, observed=True)))
        for second, first in combinations(by_group, 2):
            test = run_two_sample_t_test(by_group[first], by_group[second])
            tables.append(test.assign(block=str(block), first=first, second=second))
    table = pd.concat(tables, ignore_index=True) if tables else run_two_sample_t_test(means[[]], means[[]])
    columns = (*factors, "first", "second", *table.columns.drop("block", errors="ignore"))
    return table.reindex(columns=list(dict.fromkeys(columns)))


def tabulate_bounds(model_set: ModelSet, fits: FitsByModel, units: pd.DataFrame) -> pd.DataFrame:
    table = pd.concat([compute_decision_bounds(plan, fits[name]) for name, plan in model_set.plans.items()])
    table = table.sort_index(kind="stable")
    return table.assign(best=table["model"].to_numpy() == units["strategy"][table.index].to_numpy())


def _average_last_block(study: Study, values: pd.DataFrame) -> pd.DataFrame:
    """Return each participant's last block, averaged over sessions."""
    return clinical.compute_participant_means(study, values.where(is_in_last_block(study), axis="index"))


def _compute_r_squared(regression: pd.DataFrame) -> float:
    omnibus = regression.iloc[-1]
    return float(1 - 1 / (1 + omnibus["statistic"] * omnibus["df"] / omnibus["df_error"]))


def regress_accuracy(study: Study, units: pd.DataFrame) -> pd.DataFrame:
    """Regress accuracy on the optimal model's misfit and the quadratic model's criterial noise, by group."""
    means, tables = _average_last_block(study, units[["accuracy", "optimal_misfit", "criterial_noise"]]), []
    for group, rows in means.groupby(clinical.get_participant_groups(study), observed=True):
        fit = fit_regression(rows["accuracy"], rows.drop(columns="accuracy"), None, logistic=False)
        r_squared = np.where(fit["term"] == OMNIBUS_TERM, _compute_r_squared(fit), np.nan)
        tables.append(fit.assign(group=group, r_squared=r_squared)[["group", *fit.columns, "r_squared"]])
    return pd.concat(tables, ignore_index=True)


def select_clinical_measures(study: Study, settings: ClinicalSettings) -> pd.DataFrame:
    """Return the outcome and then the covariates, by participant. Without an outcome there are no columns."""
    numeric = clinical.get_characteristics(study).select_dtypes("number")
    if settings.outcome is None and _DEFAULT_OUTCOME not in numeric:
        return numeric[[]]
    outcome = clinical.select_measures(study, [settings.outcome or _DEFAULT_OUTCOME], "outcome")
    if (names := settings.predictors) is None:
        names = [name for name in _DEFAULT_PREDICTORS if name in numeric and name not in outcome]
    covariates = clinical.select_measures(study, names, "predictors")
    if duplicates := {*_TASK_PREDICTORS, *outcome} & {*covariates} or {*_TASK_PREDICTORS} & {*outcome}:
        name = min(duplicates)
        raise InputError(f"[clinical] would enter `{name}` into the regression twice. Remove or rename it.")
    return outcome.join(covariates)


def regress_decline(study: Study, units: pd.DataFrame, measures: pd.DataFrame) -> pd.DataFrame:
    """Regress the first column of ``measures`` on accuracy, then the rule weight, then each covariate.

    Every step uses the same participants and adjusts for group, so that a group difference cannot pass for a
    relation. Values are centered within group, which makes R-squared a proportion of within-group variance.
    """
    columns = [*_STEP_COLUMNS, "gain_over_accuracy", "problem"]
    if measures.columns.empty:
        return pd.DataFrame([], columns=columns)
    task_values = _average_last_block(study, units[_TASK_PREDICTORS].dropna(axis="columns", how="all"))
    values = task_values.join(measures).dropna()
    groups = clinical.get_participant_groups(study).reindex(values.index).astype("str")
    values = values - values.groupby(groups).transform("mean")
    group_indicators = pd.get_dummies(groups, prefix="group", prefix_sep=": ", drop_first=True)
    outcome, previous_r_squared, rows = values.pop(str(measures.columns[0])), 0.0, []

    def fit_terms(*terms: str) -> pd.DataFrame:
        predictors = values[list(dict.fromkeys(terms))].join(group_indicators)
        return fit_regression(outcome, predictors, None, logistic=False)

    for step, term in enumerate(values.columns, 1):
        fit, single_term_fit = fit_terms(*values.columns[:step]), fit_terms(term)
        row = {"outcome": outcome.name, "step": step, "term": term, "n": len(values)}
        row["r"] = np.sign(single_term_fit["estimate"].iloc[0]) * np.sqrt(_compute_r_squared(single_term_fit))
        if not (error := fit["problem"].iloc[-1]):
            coefficient, r_squared = fit.iloc[step - 1], _compute_r_squared(fit)
            row |= {"r_squared": r_squared, "gain": r_squared - previous_r_squared}
            row |= {"f": coefficient["statistic"] ** 2, "df_error": coefficient["df"], "p": coefficient["p"]}
            if step > 1:
                baseline = _compute_r_squared(fit_terms("accuracy"))
                row["gain_over_accuracy"] = _compute_r_squared(fit_terms("accuracy", term)) - baseline
            previous_r_squared = r_squared
        rows.append(row | {"problem": error})
    return pd.DataFrame(rows, columns=columns)

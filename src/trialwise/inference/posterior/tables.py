"""Tables of posterior summaries, with central 95% credible intervals."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.base import array_stats
from numpy.typing import ArrayLike

from trialwise.base.arrays import Floats, Mask
from trialwise.inference.approximation.gaussian_posterior import Hierarchy
from trialwise.inference.mcmc.convergence import compute_diagnostics
from trialwise.inference.posterior.derived_priors import get_effect_priors
from trialwise.spec.design.cells import CellSelection, format_cell_label
from trialwise.spec.parameters import LinkedParameters
from trialwise.stats import bayes_factors
from trialwise.stats.bayes_factors import SimulatedPrior, compute_savage_dickey_bf, tabulate_bf10
from trialwise.study.clinical import compute_participant_means, select_present_factors
from trialwise.study.plan import Plan
from trialwise.study.study import Study
from trialwise.study.summary import compute_unit_scores

# The columns that identify a contrast in the tables of effects.
CONTRAST_COLUMNS = ["effect", "contrast", "at"]

_SUMMARY_QUANTILES = {"median": 0.5, "q25": 0.25, "q75": 0.75, "lower": 0.025, "upper": 0.975}
_EFFECT_COLUMNS = [
    "parameter", "effect", "contrast", "at", "mean", "sd", "median", "lower", "upper", "p_positive",
    "bf_direction", "bf_direction_mcse", "bf_nonzero", "evidence", "r_hat", "ess_bulk", "bf_direction_bound",
    "bf_nonzero_bound", "bf_nonzero_half_prior", "bf_nonzero_double_prior", "near_prior", "in_words",
    "evidence_nonzero",
]  # fmt: skip
_PREDICTIVE_COLUMNS = ("score", "n", "observed", "median", "lower", "upper", "p_greater", "outside")
_UNIT_BATCH_SIZE = 64
_TIE_DECIMALS = 12


def summarize_draws(draws: Floats) -> dict[str, Floats]:
    """Summarize draws of shape (n_chains, n_draws, ...). Each statistic is flattened over the other axes."""
    flat = draws.reshape(draws.shape[0] * draws.shape[1], -1)
    quantiles = np.quantile(flat, list(_SUMMARY_QUANTILES.values()), axis=0)
    moments = {"mean": flat.mean(axis=0), "sd": flat.std(axis=0, ddof=1)}
    return moments | dict(zip(_SUMMARY_QUANTILES, quantiles, strict=True))


def is_near_prior(mean_shift: ArrayLike, sd: ArrayLike, prior_sd: ArrayLike) -> Mask:
    """Return whether the data have neither halved the prior's variance nor shifted its mean by an SD."""
    mean_shift, sd, prior_sd = np.asarray(mean_shift), np.asarray(sd), np.asarray(prior_sd)
    is_near: Mask = (sd**2 > prior_sd**2 / 2) & (np.abs(mean_shift) < prior_sd)
    return is_near


def excludes_zero(rows: pd.DataFrame, suffix: str = "") -> "pd.Series[bool]":
    """Return whether each row's interval, in the columns that end in ``suffix``, excludes zero."""
    return (rows[f"lower{suffix}"] > 0) | (rows[f"upper{suffix}"] < 0)


def format_contrast(contrast: str, held_levels: str, separator: str = ", ") -> str:
    return f"{contrast}{separator}at {held_levels}" if held_levels else contrast


def format_effect_title(rows: pd.DataFrame, separator: str = ", ") -> str:
    """Format the title of the rows of one contrast."""
    effect, contrast, held_levels = rows.iloc[0][CONTRAST_COLUMNS]
    return f"{effect}: {format_contrast(contrast, held_levels, separator)}"


def build_effects_table(
    posterior: xr.Dataset, effect_metadata: pd.DataFrame, derived_priors: xr.Dataset | None = None
) -> pd.DataFrame:
    """Summarize each effect, with its diagnostics and Bayes factors.

    Parameters
    ----------
    posterior : Dataset
        Has ``effects`` for the reported parameters.
    effect_metadata : DataFrame
        From ``build_effect_metadata``: a row per parameter and effect, with the effect varying fastest.
    derived_priors : Dataset, optional
        From ``simulate_derived_priors``, if the model has derived parameters.
    """
    if effect_metadata.empty:
        return pd.DataFrame(columns=_EFFECT_COLUMNS).astype({"near_prior": bool})
    values = posterior["effects"].transpose("chain", "draw", "parameter", "effect").to_numpy()
    draws = np.moveaxis(values.reshape(*values.shape[:2], -1), 2, 0)
    table = effect_metadata.assign(
        **summarize_draws(values), **compute_diagnostics(draws), p_positive=(draws > 0).mean(axis=(1, 2))
    )
    priors: list[float | SimulatedPrior] = []
    for name, rows in effect_metadata.groupby("parameter", sort=False):
        if derived_priors is not None and name in derived_priors["derived"]:
            priors += get_effect_priors(derived_priors, str(name))
        else:
            priors += list(rows["prior_sd"])
    bf_table = pd.DataFrame(map(_compute_bayes_factors, draws, table["ess_bulk"], priors))
    return table.join(bf_table).assign(
        near_prior=is_near_prior(table["mean"], table["sd"], table["prior_sd"]),
        in_words=table["if_positive"].where(table["median"] > 0, table["if_negative"]),
    )[_EFFECT_COLUMNS]


def _compute_bayes_factors(draws: Floats, ess: float, prior: float | SimulatedPrior) -> dict[str, object]:
    prior_odds = prior.odds_positive if isinstance(prior, SimulatedPrior) else 1.0
    direction = bayes_factors.compute_directional_bf(draws, ess, prior_odds)
    return {
        "bf_direction": direction.value,
        "bf_direction_mcse": direction.mcse,
        "bf_direction_bound": direction.bound,
        "evidence": bayes_factors.describe_direction(direction.value),
        **tabulate_bf10(compute_savage_dickey_bf(draws, ess, prior)),
        "bf_nonzero_half_prior": compute_savage_dickey_bf(draws, ess, prior, 0.5).value,
        "bf_nonzero_double_prior": compute_savage_dickey_bf(draws, ess, prior, 2.0).value,
    }


def _expand_by_parameter(labels: pd.DataFrame, names: list[str], columns: dict[str, Floats]) -> pd.DataFrame:
    """Repeat each row of ``labels`` for every parameter, and add ``columns``."""
    rows = labels.iloc[np.repeat(np.arange(len(labels)), len(names))].reset_index(drop=True)
    return rows.assign(parameter=names * len(labels), **columns)


def build_groups_table(eta: Floats, cells: pd.DataFrame, parameters: LinkedParameters) -> pd.DataFrame:
    """Summarize each cell's median on the natural scale, from the draws of the cells' ``eta``."""
    return _expand_by_parameter(cells, parameters.names, summarize_draws(parameters.to_values(eta)))


def build_individuals_table(eta: Floats, labels: pd.DataFrame, parameters: LinkedParameters) -> pd.DataFrame:
    """Summarize each unit's values on the natural scale, in batches that limit memory use."""
    batches = [
        summarize_draws(parameters.to_values(eta[:, :, start : start + _UNIT_BATCH_SIZE].astype(float)))
        for start in range(0, len(labels), _UNIT_BATCH_SIZE)
    ]
    statistics = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
    return _expand_by_parameter(labels.astype("str"), parameters.names, statistics)


def build_thresholds_table(
    eta: Floats, labels: pd.DataFrame, parameters: LinkedParameters, thresholds: Mapping[str, float]
) -> pd.DataFrame:
    """Compute the proportion of each unit's draws above ``thresholds``, which are on the natural scale."""
    names = [name for name in parameters.names if name in thresholds]
    values = np.array([thresholds.get(name, np.nan) for name in parameters.names])
    p_above, is_set = (eta > parameters.to_eta(values)).mean(axis=(0, 1)), ~np.isnan(values)
    statistics = {"threshold": np.tile(values[is_set], len(labels)), "p_above": p_above[:, is_set].ravel()}
    return _expand_by_parameter(labels.astype("str"), names, statistics)


def build_sds_table(posterior: xr.Dataset, names: list[str]) -> pd.DataFrame:
    """Summarize the random-effect SDs, on the link scale. A row without a group applies to every group."""
    labels, draws = pd.DataFrame({"term": posterior["term"], "group": ""}), posterior["sd"].to_numpy()
    if "sd_by_group" in posterior:
        labels = pd.concat([labels, pd.DataFrame({"term": "intercept", "group": posterior["group"]})])
        draws = np.concatenate([draws, posterior["sd_by_group"].to_numpy()], axis=2)
    return _expand_by_parameter(labels, names, summarize_draws(draws))


def _compute_contrast_bf10(plan: Plan, weights: Floats, differences: Floats) -> pd.DataFrame:
    """Compute BF10 for each reported parameter. A derived one has no normal prior, and gets NaN.

    ``weights`` map the coefficients to the contrast. ``differences`` is (n_chains, n_draws, n_parameters).
    """
    coefficient_sds = Hierarchy(plan.design, plan.parameters).coefficient_prior[1].reshape(len(weights), -1)
    prior_sds = dict(zip(plan.parameters.names, np.sqrt(weights**2 @ coefficient_sds**2), strict=True))
    rows = []
    for name, draws in zip(plan.reported_parameters.names, np.moveaxis(differences, 2, 0), strict=True):
        bayes_factor = bayes_factors.BayesFactor(np.nan)
        if name not in plan.reported_parameters.derived_names and np.ptp(draws) > 0 and prior_sds[name] > 0:
            ess = float(array_stats.ess(draws, method="bulk"))
            bayes_factor = compute_savage_dickey_bf(draws, ess, prior_sds[name])
        rows.append(tabulate_bf10(bayes_factor))
    return pd.DataFrame(rows)


def build_contrasts_table(
    eta: Floats, plan: Plan, pairs: Iterable[tuple[CellSelection, CellSelection]]
) -> pd.DataFrame:
    """Summarize each pair's difference on both scales, with the BF10 of that on the link scale.

    Parameters
    ----------
    eta : ndarray of shape (n_chains, n_draws, n_cells, n_reported_parameters)
    pairs : iterable of (CellSelection, CellSelection)
        The first is the minuend. A selection of several cells is their mean, draw by draw.
    """
    cells, parameters = plan.design.cells, plan.reported_parameters
    scales = {"eta": eta, "natural": parameters.to_values(eta)}
    tables = []
    for first, second in pairs:
        first_indices, second_indices = cells.find_indices(first), cells.find_indices(second)
        differences = {
            scale: values[:, :, first_indices].mean(axis=2) - values[:, :, second_indices].mean(axis=2)
            for scale, values in scales.items()
        }
        weights = cells.codes[first_indices].mean(axis=0) - cells.codes[second_indices].mean(axis=0)
        bf_table = _compute_contrast_bf10(plan, weights, differences["eta"])
        labels = {"first": format_cell_label(first), "second": format_cell_label(second)}
        for scale, draws in differences.items():
            statistics = {**summarize_draws(draws), "p_positive": (draws > 0).mean(axis=(0, 1))}
            table = pd.DataFrame({"parameter": parameters.names, **labels, "scale": scale, **statistics})
            tables.append(table.join(bf_table))
    if not tables:
        statistic_names = [*summarize_draws(eta), "p_positive", *bayes_factors.NONZERO_COLUMNS]
        return pd.DataFrame(columns=["parameter", "first", "second", "scale", *statistic_names])
    return pd.concat(tables, ignore_index=True)


def build_predictive_table(study: Study, replicates: xr.DataArray | None) -> pd.DataFrame:
    """Compare observed and replicated scores, for each group, medication state and score.

    The statistic is the mean of the participants' means. Without ``replicates``, the table has no rows.
    """
    factors = select_present_factors(study, "group", "medication")
    rows = [] if replicates is None else list(_iterate_predictive_rows(study, replicates, factors))
    dtypes: dict[str, str] = {**dict.fromkeys(factors, "str"), "outside": "bool"}
    return pd.DataFrame(rows, columns=[*factors, *_PREDICTIVE_COLUMNS]).astype(dtypes)


def _iterate_predictive_rows(
    study: Study, replicates: xr.DataArray, factors: list[str]
) -> Iterator[dict[str, object]]:
    observed, family = compute_unit_scores(study), study.family
    unavailable_scores = set(family.predictive_scores) - set(family.select_predictive_scores(observed))
    for name in replicates["score"].to_numpy().tolist():
        if any(score.name == name for score in unavailable_scores):
            continue
        replicated = replicates.sel(score=name).transpose("unit", "replicate").to_numpy()
        scores = pd.DataFrame(np.column_stack([observed[name], replicated]))
        participant_means = compute_participant_means(study, scores, factors)
        # The constant column lets a study without factors form one group.
        cells = participant_means.index.to_frame(index=False)[factors].assign(constant="")
        keys = [cells[column] for column in cells]
        for _, subset in participant_means.reset_index(drop=True).groupby(keys, dropna=False):
            levels = {factor: cells.at[subset.index[0], factor] for factor in factors}
            # Rounded, so that equal rates tie regardless of the order of summation.
            means = subset.mean().round(_TIE_DECIMALS).to_numpy()
            yield {**levels, "score": name, "n": subset[0].count(), **_compare_scores(means[0], means[1:])}


def _compare_scores(observed: float, replicated: Floats) -> dict[str, float | bool]:
    replicated = replicated[~np.isnan(replicated)]
    if not len(replicated):
        return {"observed": observed, "outside": False}
    lower, median, upper = np.quantile(replicated, [0.025, 0.5, 0.975])
    summary = {"observed": observed, "median": median, "lower": lower, "upper": upper}
    p_greater = (np.sign(replicated - observed).mean() + 1) / 2
    return summary | {"p_greater": p_greater, "outside": bool(observed < lower or observed > upper)}

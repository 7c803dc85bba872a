"""Converting arrays of draws to labeled xarray datasets."""

from typing import Any

import numpy as np
import xarray as xr

from trialwise.inference.mcmc.convergence import DERIVED_PREFIX
from trialwise.inference.mcmc.draws import SAMPLER_STATISTICS, Draws
from trialwise.spec.design.cells import format_cell_label
from trialwise.study.plan import Plan

_DRAW_DIMS = ("chain", "draw")


def _format_unit_names(plan: Plan) -> list[str]:
    """Return names such as "P01, session 2", or the participants' ids if those are unique."""
    labels = plan.study.unit_labels.drop(columns="group", errors="ignore").astype(object).fillna("")
    if labels["participant"].is_unique:
        return [str(name) for name in labels["participant"]]
    rows = [{str(name): level for name, level in row.items()} for row in labels.to_dict("records")]
    names = [
        (str(row.pop("participant")), format_cell_label(row) if any(row.values()) else "") for row in rows
    ]
    return [", ".join(filter(None, name)) for name in names]


def build_posterior_dataset(plan: Plan, draws: Draws) -> xr.Dataset:
    """Label the draws, which are all on the link scale. docs/results.md describes each variable."""
    design, names = plan.design, plan.parameters.names
    shape = (*draws.sds.shape[:2], -1, len(names))
    coefficients, sds = draws.coefficients.reshape(shape), draws.sds.reshape(shape)
    cell_labels = [format_cell_label(row) for row in design.cells.records]
    # Each variable's dimension between draw and parameter, that dimension's labels, and the values.
    variables = {
        "cell_eta": ("cell", cell_labels, design.cells.codes @ coefficients),
        "sd": ("term", design.random_term_names, sds),
        "eta": ("unit", _format_unit_names(plan), draws.eta),
        "coefficients": ("column", list(design.column_names), coefficients),
    }
    if design.effects:
        weights = np.array([effect.weights for effect in design.effects])
        variables["effects"] = ("effect", [effect.label for effect in design.effects], weights @ coefficients)
    if draws.log_sd_contrasts.size:
        log_sd_contrasts = draws.log_sd_contrasts.reshape(*shape[:2], len(names), -1).swapaxes(2, 3)
        group_sds = sds[:, :, :1] * np.exp(design.sd_contrast_matrix @ log_sd_contrasts)
        variables["sd_by_group"] = ("group", list(design.coding.group.levels), group_sds)
    posterior = xr.Dataset(
        {"intercept": ((*_DRAW_DIMS, "parameter"), coefficients[:, :, 0])}
        | {name: ((*_DRAW_DIMS, dim, "parameter"), values) for name, (dim, _, values) in variables.items()},
        coords=_build_draw_coordinates(draws)
        | {"parameter": names}
        | {dim: labels for dim, labels, _ in variables.values()},
    )
    return _add_derived_variables(posterior, plan) if plan.reported_parameters.derived_names else posterior


def _add_derived_variables(posterior: xr.Dataset, plan: Plan) -> xr.Dataset:
    reported, coefficients = plan.reported_parameters, posterior["coefficients"].to_numpy()
    indices = [reported.names.index(name) for name in reported.derived_names]
    derived = {}
    for name in ("intercept", "cell_eta", "eta"):
        # One chain at a time, since every unit's draws in double precision can be large.
        chains = posterior[name].to_numpy()
        derived[name] = np.array([reported.compute_eta(eta.astype(float))[..., indices] for eta in chains])
    if plan.design.effects:
        effects = [reported.compute_effect(effect, coefficients) for effect in plan.design.effects]
        derived["effects"] = np.stack([values[..., indices] for values in effects], axis=2)
    variables = {
        DERIVED_PREFIX + name: ((*posterior[name].dims[:-1], "derived"), values.astype(posterior[name].dtype))
        for name, values in derived.items()
    }
    return posterior.assign_coords(derived=reported.derived_names).assign(variables)


def select_reported_posterior(posterior: xr.Dataset, names: list[str]) -> xr.Dataset:
    """Select the parameters ``names``. If any is derived, keep only the variables that derived ones have."""
    if "derived" not in posterior.dims:
        is_complete = list(posterior["parameter"].to_numpy()) == names
        return posterior if is_complete else posterior.sel(parameter=names)
    variables = {}
    for name in map(str, posterior.data_vars):
        if DERIVED_PREFIX + name in posterior:
            derived = posterior[DERIVED_PREFIX + name].rename(derived="parameter")
            variables[name] = xr.concat([posterior[name], derived], "parameter")
    return xr.Dataset(variables).sel(parameter=names)


def build_sample_stats(draws: Draws) -> xr.Dataset:
    dtypes = {"diverging": bool, "tree_depth": int, "n_steps": int}
    variables: dict[str, Any] = {
        name: (_DRAW_DIMS, draws.get_statistic(name).astype(dtypes.get(name, float)))
        for name in SAMPLER_STATISTICS.values()
    }
    return xr.Dataset(variables, coords=_build_draw_coordinates(draws))


def _build_draw_coordinates(draws: Draws) -> dict[str, list[int] | list[str]]:
    return {dim: list(range(size)) for dim, size in zip(_DRAW_DIMS, draws.sds.shape, strict=False)}

"""The reference population of a norms file, and its extraction from a hierarchical fit."""

from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from itertools import product

import numpy as np
import pandas as pd

from trialwise.base.arrays import Floats, Ints
from trialwise.base.errors import InputError
from trialwise.base.text import format_count, format_list
from trialwise.inference.posterior.group_level import GroupLevelDraws
from trialwise.io.schema import FACTOR_COLUMNS
from trialwise.io.text import normalize_label, to_cell_text
from trialwise.spec.design.cells import format_cell_label
from trialwise.spec.design.coding import Covariate, DesignCoding, Factor, Predictor
from trialwise.spec.design.formula import Term
from trialwise.workflows.estimation.fit import Fit
from trialwise.workflows.norms import file_schema
from trialwise.workflows.norms.file_schema import CovariateScale, NormsRecord, ReferenceRange

MIN_GROUP_PARTICIPANTS, MIN_PARTICIPANTS_PER_LEVEL = 10, 5
# Upper limit on one participant's weight in any linear combination of the coefficients.
MAX_LEVERAGE = 0.5
_MAX_STORED_DRAWS, _STORED_DECIMALS, _RANGE_SAMPLE_SIZE = 1000, 5, 20_000
_RANGE_PERCENTILES = {"p5": 5, "p25": 25, "median": 50, "p75": 75, "p95": 95}


@dataclass(frozen=True)
class WithinGroupDesign:
    """The design of a single group, whose level is the empty string."""

    terms: list[Term]
    factors: dict[str, list[str]]
    covariates: dict[str, CovariateScale]

    @cached_property
    def coding(self) -> DesignCoding:
        groups = ("",)
        predictors: dict[str, Predictor] = {
            name: Factor(name, tuple(levels), levels[0], groups, groups)
            for name, levels in {"group": list(groups), **self.factors}.items()
        }
        for name, scale in self.covariates.items():
            predictors[name] = Covariate(name, scale.mean, scale.sd, groups, groups)
        return DesignCoding(predictors, is_sum_to_zero=True)

    def build_design_matrix(self, units: pd.DataFrame) -> Floats:
        return self.coding.build_matrix(units.assign(group=""), self.terms)


@dataclass(frozen=True)
class ReferencePopulation:
    """Posterior draws of a group's distribution. Methods take the design matrix of one participant's units.

    Attributes
    ----------
    coefficients : ndarray of shape (n_draws, n_columns, n_parameters)
    random_effects_matrix : ndarray of shape (n_columns, n_random_effects)
    random_effect_sds : ndarray of shape (n_draws, n_random_effects, n_parameters)
    """

    coefficients: Floats
    random_effects_matrix: Floats
    random_effect_sds: Floats

    def draw_eta(self, design_matrix: Floats, sample_size: int, rng: np.random.Generator) -> Floats:
        """Draw eta of shape (sample_size, n_units, n_parameters), with a posterior draw per member."""
        indices = rng.integers(len(self.coefficients), size=sample_size)
        sds = self.random_effect_sds[indices]
        deviations = self.random_effects_matrix @ (sds * rng.standard_normal(sds.shape))
        return np.asarray(design_matrix @ (self.coefficients[indices] + deviations))

    def compute_mean_and_sd(self, design_matrix: Floats) -> tuple[Floats, Floats]:
        """Compute the mean and SD of eta, each of shape (n_units, n_parameters)."""
        means = design_matrix @ self.coefficients
        variances = (design_matrix @ self.random_effects_matrix) ** 2 @ self.random_effect_sds**2
        # The median variance is used, because the posterior of an SD may be heavy-tailed.
        return means.mean(axis=0), np.sqrt(means.var(axis=0) + np.median(variances, axis=0))

    def has_change_variance(self, first_row: Floats, second_row: Floats) -> bool:
        """Return whether the change between two units varies among members."""
        return not np.allclose((second_row - first_row) @ self.random_effects_matrix, 0, atol=1e-4)


def _select_group(fit: Fit, requested_group: str | None) -> tuple[str, Ints]:
    """Return the group's label and unit indices."""
    units, groups = fit.study.units, fit.plan.design.coding.group.levels
    if "group" not in units:
        return requested_group or "the whole sample", np.arange(len(units))
    if requested_group is None and len(groups) > 1:
        raise InputError(f"Select the group of the norms with --group. The study has {format_list(groups)}.")
    key = normalize_label(groups[0] if requested_group is None else to_cell_text(requested_group))
    for group in groups:
        if normalize_label(group) == key:
            return group, np.flatnonzero(units["group"] == group)
    raise InputError(f"The study has no group {requested_group!r}. Choose from {format_list(groups)}.")


def _check_group_specific_fit(fit: Fit, group: str) -> None:
    design = fit.plan.design
    if len(design.coding.group.levels) == 1:
        return
    if fit.config.hierarchy == "classic":
        raise InputError(
            f"The classic hierarchy has one SD for all groups, so it does not estimate how much {group} "
            f"varies. Fit the study with the default hierarchy, or fit {group} alone."
        )
    if "group" not in design.formula.columns:
        raise InputError(
            f"This fit gives all groups one median. Add `group` to its formula, or fit {group} alone."
        )


def _check_disclosure_risk(group: str, units: pd.DataFrame, design: WithinGroupDesign) -> None:
    """Reject norms in which a stored value depends on too few participants."""
    if (size := units["participant"].nunique()) < MIN_GROUP_PARTICIPANTS:
        raise InputError(
            f"{group} has {format_count(size, 'participant')}, and norms need at least "
            f"{MIN_GROUP_PARTICIPANTS}. With fewer, they would disclose too much about each participant, and "
            "generalize poorly."
        )
    binary_covariates = [name for name in design.covariates if units[name].nunique() == 2]
    for name in (*design.factors, *binary_covariates):
        sizes = units.groupby(name, observed=True)["participant"].nunique()
        if (size := int(sizes.min())) < MIN_PARTICIPANTS_PER_LEVEL:
            raise InputError(
                f"{group} has {format_count(size, 'participant')} with {name} = {sizes.idxmin()}, and norms "
                f"need {MIN_PARTICIPANTS_PER_LEVEL} at each level to prevent disclosure. Fit the study again "
                "with that level merged or excluded."
            )
    matrix, predictors = design.build_design_matrix(units), format_list([*design.factors, *design.covariates])
    if np.linalg.matrix_rank(matrix) < matrix.shape[1]:
        raise InputError(
            f"Within {group}, the effects of {predictors} are confounded. Fit a simpler formula."
        )
    basis = np.linalg.qr(matrix).Q
    for participant, rows in units.reset_index().groupby("participant", observed=True).indices.items():
        if np.linalg.norm(basis[rows], 2) ** 2 > MAX_LEVERAGE:
            raise InputError(
                f"Within {group}, participant {participant} is so unusual in {predictors} that the norms "
                "would disclose their values. Fit the study again without them, or with a simpler formula."
            )


def _build_within_group_design(fit: Fit, units: pd.DataFrame) -> WithinGroupDesign:
    formula, coding = fit.plan.design.formula, fit.plan.design.coding
    groups = set(units.get("group", [""]))
    varying_names = [
        name
        for name in formula.columns
        if name != "group" and groups <= set(coding.predictors[name].groups) and units[name].nunique() > 1
    ]
    terms = dict.fromkeys(tuple(sorted({*term} & {*varying_names})) for term in formula.terms)
    factors, covariates = {}, {}
    for name in varying_names:
        if name in coding.factors:
            factors[name] = list(map(str, units[name].cat.remove_unused_categories().cat.categories))
        else:
            values = units.drop_duplicates(["participant", name])[name]
            # With the other participants' values, an unrounded mean or SD would disclose the remaining one.
            decimals = 1 - int(np.floor(np.log10(values.std())))
            mean, sd = round(values.mean(), decimals), round(values.std(), decimals)
            covariates[name] = CovariateScale(mean=mean, sd=sd)
    return WithinGroupDesign(list(terms), factors, covariates)


def _extract_population(fit: Fit, rows: Ints, design_matrix: Floats) -> ReferencePopulation:
    """Project the fit's effects onto the within-group ``design_matrix``, which removes the other groups."""
    design = fit.plan.design
    draws = GroupLevelDraws.from_posterior(fit.idata["posterior"].to_dataset()).thin_draws(_MAX_STORED_DRAWS)
    is_used = design.random_effects_matrix[rows].any(axis=0)
    inverse = np.linalg.pinv(design_matrix)
    arrays = (
        inverse @ design.fixed_effects_matrix[rows] @ np.concatenate(draws.coefficients),
        inverse @ design.random_effects_matrix[rows][:, is_used],
        np.concatenate(draws.get_random_effect_sds(design, design.participant_index[rows[0]]))[:, is_used],
    )
    return ReferencePopulation(*(array.round(_STORED_DECIMALS) for array in arrays))


def _compute_reference_ranges(
    fit: Fit, design: WithinGroupDesign, population: ReferencePopulation
) -> list[ReferenceRange]:
    """Compute the ranges of each design cell, with other factors averaged and covariates at their mean."""
    factor_names, ranges = [name for name in FACTOR_COLUMNS if name in design.factors], []
    for levels in product(*(design.factors[name] for name in factor_names)):
        cell: dict[str, object] = dict(zip(factor_names, levels, strict=True))
        design_matrix = design.coding.encode_cell(cell, design.terms)[None]
        eta = population.draw_eta(design_matrix, _RANGE_SAMPLE_SIZE, np.random.default_rng(0))[:, 0]
        values = fit.reported_parameters.compute_values(fit.parameters.to_values(eta))
        for name, column in zip(fit.reported_parameters.names, values.T, strict=True):
            percentiles = {key: np.percentile(column, rank) for key, rank in _RANGE_PERCENTILES.items()}
            ranges.append(ReferenceRange(cell=format_cell_label(cell), parameter=name, **percentiles))
    return ranges


def extract_norms_record(fit: Fit, requested_group: str | None) -> NormsRecord:
    """Extract a group's norms. Raise InputError if they are not group-specific or risk disclosure."""
    group, rows = _select_group(fit, requested_group)
    if not fit.parameters.model.supports_simulation:
        raise InputError(f"Scoring simulates the group's members, and {fit.config.model} has no `play_rng`.")
    _check_group_specific_fit(fit, group)
    units = fit.study.units.iloc[rows]
    design = _build_within_group_design(fit, units)
    _check_disclosure_risk(group, units, design)
    population = _extract_population(fit, rows, design.build_design_matrix(units))
    messages = []
    if not fit.converged:
        messages.append("The fit behind these norms did NOT converge, so do not rely on them yet.")
    if len(fit.plan.design.coding.group.levels) > 1 and population.random_effects_matrix.shape[1] > 1:
        messages.append(
            "The SD of the change between sessions was estimated for all of the study's groups together. If "
            "the other groups change more, a participant's change looks less unusual than it is."
        )
    factors = units.drop(columns=["participant", "group"], errors="ignore").select_dtypes("category")
    settings = fit.config.model_dump(include=file_schema.STORED_CONFIG_FIELDS, exclude_none=True, mode="json")
    return NormsRecord(
        kind=file_schema.FILE_KIND,
        format=file_schema.FORMAT_VERSION,
        trialwise_version=version("trialwise"),
        group=group,
        participant_count=units["participant"].nunique(),
        mean_trial_count=round(np.bincount(fit.study.trials["unit"])[rows].mean()),
        simulated=fit.simulated,
        converged=fit.converged,
        warning_messages=messages,
        settings=settings,
        parameter_names=fit.parameters.names,
        ranges=_compute_reference_ranges(fit, design, population),
        terms=design.terms,
        factors=design.factors,
        covariates=design.covariates,
        constant_factors={
            str(name): str(column.iloc[0])
            for name, column in factors.items()
            if column.notna().all() and column.nunique() == 1
        },
        **{name: array.tolist() for name, array in vars(population).items()},
    )

"""The least-squares objective of the ten variants, with unordered rates and an affine map for each measure.

During optimization, ``fast`` and ``slow`` only distinguish the two rates. ``order_rates`` then labels them.
"""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np

from trialwise.base.arrays import Floats, Ints
from trialwise.families.adaptation.encoding import COUPLING_VARIANTS
from trialwise.families.adaptation.models import RATE_NAMES, SADEGHI_CITATION, build_model
from trialwise.families.adaptation.options import AdaptationOptions
from trialwise.inference.cmdstan.program import load_program
from trialwise.inference.likelihood.evaluation import BatchedLikelihood
from trialwise.reproduction.papers.sadeghi2018.group_means import GroupMeans
from trialwise.spec.model import Parameter
from trialwise.spec.parameters import ParameterSet
from trialwise.stats.bfgs import maximize_batch
from trialwise.study.plan import Plan

MEASUREMENT_DEFAULTS = {
    "adaptation_scale": 1.0,
    "adaptation_offset": 0.0,
    "error_scale": 1.0,
    "error_offset": 0.0,
}
# The range of the starts on the probit scale, by parameter name without its rate suffix.
_START_RANGES = {
    "retention": (0.0, 3.0),
    "learning": (-2.7, 0.2),
    "fixed_coupling": (-2.5, -0.5),
    "coupling_retention": (1.2, 3.0),
    "coupling_learning": (-2.0, 0.3),
    "tuning_width": (-2.0, -0.6),
}
_OTHER_RATE = {"fast": "slow", "slow": "fast"}
# A coupling of exactly 0 makes some errors 0, where the sign function has no gradient.
_BOUND_MARGIN = 1e-9
_FINITE_DIFFERENCE_STEP = 1e-6
# The tolerance is in log-likelihood units. A difference in BIC is twice as large.
_OBJECTIVE_TOLERANCE = 1e-3


def _strip_rate_suffix(name: str) -> str:
    return name.removesuffix("_fast").removesuffix("_slow")


def _swap_rate_suffix(name: str) -> str:
    stem, _, rate = name.rpartition("_")
    return f"{stem}_{_OTHER_RATE[rate]}" if rate in _OTHER_RATE else name


def swap_rates(values: Mapping[str, float]) -> dict[str, float]:
    return {name: values[_swap_rate_suffix(name)] for name in values}


def order_rates(values: Mapping[str, float]) -> tuple[dict[str, float], str]:
    """Label the rate with the lower retention as fast. Also return the new label of the input's fast rate."""
    if values["retention_fast"] <= values["retention_slow"]:
        return dict(values), "fast"
    return swap_rates(values), "slow"


def scale_starts(parameters: ParameterSet, unit_points: Floats) -> Floats:
    """Map points in the unit cube to starts. Both rates have one range, so either may end as the fast one."""
    ranges = [
        _START_RANGES.get(_strip_rate_suffix(parameter.name), [parameter.typical_value] * 2)
        for parameter in parameters.free
    ]
    lower, upper = np.transpose(ranges)
    return parameters.to_values(lower + (upper - lower) * unit_points)


def convert_to_start(values: Mapping[str, float], source_variant: str, parameters: ParameterSet) -> Floats:
    """Convert another variant's values to a start, which fits equally well if that variant is nested."""
    start, couples_one_rate = [], COUPLING_VARIANTS[source_variant].rate_coupling == "one"
    for parameter in parameters.free:
        stem = _strip_rate_suffix(parameter.name)
        value = values.get(parameter.name, values.get(stem, values.get(f"{stem}_fast")))
        is_uncoupled = couples_one_rate and parameter.name == f"{stem}_slow"
        if stem in ("fixed_coupling", "coupling_learning") and (value is None or is_uncoupled):
            value = 0.0
        start.append(parameter.typical_value if value is None else value)
    return np.array(start)


@dataclass(frozen=True)
class GroupFitProblem:
    """The group means and the variants to fit. ``plan`` supplies the study and its resolved options."""

    plan: Plan
    means: GroupMeans
    variants: tuple[str, ...] = tuple(COUPLING_VARIANTS)

    @cached_property
    def sds(self) -> Floats:
        """The SD of each measure's group means, which scales its residuals, also in resamples."""
        return np.nanstd(self.means.compute_means(), axis=0)

    def build_parameters(self, variant: str) -> ParameterSet:
        """Build a variant's parameters. The two noise SDs are fixed, and only weight the measures."""
        options = self.plan.options.model_dump()
        noise, error_noise = self.sds / np.abs([options["full_adaptation"], options["full_error"]])
        fixed = {"noise": noise, "error_noise": error_noise}
        rates = {name: Parameter(name, "", 0.5) for name in RATE_NAMES}
        names = [f"{stem}_{rate}" for stem in ("retention", "learning") for rate in ("slow", "fast")]
        structure = replace(COUPLING_VARIANTS[variant], has_ordered_rates=False)
        model = build_model(variant, "", SADEGHI_CITATION, tuple(rates[name] for name in names), structure)
        coupling = [
            replace(parameter, bounds=(0.005, 1.0)) if parameter.name == "tuning_width" else parameter
            for parameter in model.parameters
            if parameter.name not in (*rates, *fixed, *MEASUREMENT_DEFAULTS)
        ]
        affine = [Parameter(name, "", value, bounds=None) for name, value in MEASUREMENT_DEFAULTS.items()]
        return ParameterSet(model, (*rates.values(), *coupling, *affine), fixed)

    def build_options(self, variant: str, coupled_rate: str = "fast") -> AdaptationOptions:
        options_class = cast(type[AdaptationOptions], self.build_parameters(variant).model.options)
        values, fields = self.plan.options.model_dump(), options_class.model_fields
        values |= {"noise_distribution": "normal", "coupled_rate": coupled_rate}
        return options_class.parse({name: value for name, value in values.items() if name in fields})


class GroupMeanObjective(ExitStack):
    """The log-likelihood of normal residuals with their common SD profiled out: ``-N / 2 * log(SSE / N)``.

    The methods take ``values`` of shape (n_points, n_parameters), and ``set_indices``, which gives each
    point's index in ``mean_sets`` and must be sorted.
    """

    def __init__(self, problem: GroupFitProblem, variant: str, mean_sets: Floats) -> None:
        super().__init__()
        self.parameters = parameters = problem.build_parameters(variant)
        self._group_count = len(problem.means.groups)
        # Stan parses the data on each evaluation, and parses short numbers faster.
        decimals = 6 - int(np.log10(problem.sds.min()))
        study = replace(problem.plan.study, trials=problem.means.to_trials(mean_sets.round(decimals)))
        plan = Plan(study, problem.plan.config, parameters, problem.build_options(variant))
        self._likelihood = self.enter_context(BatchedLikelihood(plan, load_program(plan.model.stan_file)))
        counts = (~np.isnan(mean_sets)).sum(axis=1)
        self.observation_counts = counts.sum(axis=1)
        self._constants = counts @ np.log(2 * np.pi * problem.sds**2)
        self._bounds = (
            np.where(parameters.is_bounded, parameters.offset + _BOUND_MARGIN, -np.inf),
            np.where(parameters.is_bounded, parameters.offset + parameters.span, np.inf),
        )

    def evaluate(self, set_indices: Ints, values: Floats) -> tuple[Floats, Floats]:
        """Return each point's objective value and gradient."""
        units = (self._group_count * set_indices[:, None] + np.arange(self._group_count)).ravel()
        order = np.argsort(units, kind="stable")
        log_lik, gradient = (
            by_unit[np.argsort(order)].reshape(len(set_indices), self._group_count, -1).sum(axis=1)
            for by_unit in self._likelihood.evaluate_pairs(units[order], values[order // self._group_count])
        )
        counts = self.observation_counts[set_indices]
        # The objective is not finite at a start whose states diverge.
        with np.errstate(all="ignore"):
            variance = (-2 * log_lik[:, 0] - self._constants[set_indices]).clip(1e-9) / counts
            return -counts / 2 * np.log(variance), gradient / variance[:, None]

    def compute_curvatures(self, set_indices: Ints, values: Floats) -> Floats:
        """Return each point's negative Hessian by finite differences, made positive definite."""
        size, step = values.shape[1], _FINITE_DIFFERENCE_STEP
        steps = np.where(values + step < self._bounds[1], step, -step)
        points = values.clip(*self._bounds)[:, None] + steps[:, None] * np.eye(size + 1, size, k=-1)
        _, gradients = self.evaluate(set_indices.repeat(size + 1), points.reshape(-1, size))
        gradients = gradients.reshape(points.shape)
        hessians = np.nan_to_num((gradients[:, :1] - gradients[:, 1:]) / steps[..., None]).clip(-1e15, 1e15)
        # Adding 1 limits the step of a parameter that has no effect.
        scale = np.sqrt(np.abs(np.diagonal(hessians, axis1=1, axis2=2)) + 1)
        scales = scale[:, :, None] * scale[:, None, :]
        eigenvalues, eigenvectors = np.linalg.eigh((hessians + hessians.transpose(0, 2, 1)) / 2 / scales)
        semidefinite = (eigenvectors * np.abs(eigenvalues)[:, None]) @ eigenvectors.transpose(0, 2, 1)
        curvatures: Floats = semidefinite * scales + np.eye(size)
        return curvatures

    def screen_starts(self, set_indices: Ints, values: Floats, max_iterations: int) -> tuple[Floats, Floats]:
        """Optimize coarsely on the link scale, on which no step can stall on a bound."""

        def evaluate_eta(point_indices: Ints, eta: Floats) -> tuple[Floats, Floats]:
            log_liks, gradient = self.evaluate(set_indices[point_indices], self.parameters.to_values(eta))
            return log_liks, gradient * self.parameters.compute_derivative(eta)

        starts, max_eta = self.parameters.to_eta(values), np.full(values.shape[1], 6.0)
        eta, maxima = maximize_batch(evaluate_eta, starts, (-max_eta, max_eta), 0.5, max_iterations, 0.05)
        return self.parameters.to_values(eta), maxima

    def refine_starts(
        self, set_indices: Ints, values: Floats, curvatures: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """Find the local maximum near each point, which may lie on a bound."""
        return maximize_batch(
            lambda point_indices, points: self.evaluate(set_indices[point_indices], points),
            values.clip(*self._bounds),
            self._bounds,
            max_step=0.1,
            gain_tolerance=_OBJECTIVE_TOLERANCE,
            curvatures=self.compute_curvatures(set_indices, values) if curvatures is None else curvatures,
        )

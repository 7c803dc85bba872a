"""The multistart search for each model, initialized from the fits of the models nested in it."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from trialwise.base.arrays import Floats, Ints, Mask
from trialwise.base.progress import SILENT, Progress
from trialwise.families.category import indices, orientations
from trialwise.families.category.models import COMPETITION, COOPERATION, MODELS_BY_NAME, unpack_plan
from trialwise.families.category.optimization import initial_values
from trialwise.families.category.optimization.initial_values import combine_systems, concatenate_starts
from trialwise.families.category.optimization.optimizer import BlockOptimizer, Candidates
from trialwise.families.category.options import CompetitionOptions, CooperationOptions, RuleOptions
from trialwise.families.category.orientations import RuleOrientation
from trialwise.inference.cmdstan.program import Program
from trialwise.inference.optimization.individual import IndividualEstimates, count_scored_trials
from trialwise.replicates.runner import derive_seed
from trialwise.spec.config import Config
from trialwise.spec.parameters import resolve_parameters
from trialwise.study.plan import Plan

# Every start is screened by a short optimization, and the best ones are refined by a full one.
_SCREENING_ITERATIONS, _MAX_ITERATIONS, _REFINED_START_COUNT = 20, 60, 8
# A mixture restarts once per `_STARTS_PER_RESTART` configured starts, around its maxima of these ranks.
_STARTS_PER_RESTART, _MAX_RESTARTS, _RESTART_RANKS = 6, 12, (0, 0, 1, 2)
_SCREENING_SHARPNESS, _REFINING_SHARPNESS = 8.0, 60.0
_UNITS_PER_BATCH = 100
_SWAPPED_COMPETITION = {"literal": "literal-b", "literal-b": "literal"}
_NESTED_MODELS = {
    "unidimensional": ("guessing",),
    "conjunctive": ("unidimensional",),
    "linear": ("guessing", "unidimensional"),
    "quadratic": ("linear", "optimal"),
}


def build_related_plan(plan: Plan, model_name: str) -> Plan:
    """Plan another model of the same trials, with all parameters free and the options common to both."""
    model = MODELS_BY_NAME[model_name]
    shared = {key: value for key, value in plan.options if key in model.options.model_fields}
    # The search selects each block's orientation, and a cached fit is reused only under equal options.
    shared.pop("commonest_form", None)
    if model_name not in (COOPERATION, COMPETITION, unpack_plan(plan)[0].kind):
        shared.pop("form", None)
    options = model.options(**shared)
    config = Config(method="individual", options=options.model_dump(), individual=plan.config.individual)
    return Plan(plan.study, config, resolve_parameters(model, config), options)


def _swap_plan_categories(plan: Plan) -> Plan:
    model, options, space = unpack_plan(plan)
    changes: dict[str, object] = {"stimuli": space.stimuli.swap_categories()}
    if model.rule and isinstance(options, RuleOptions) and options.form:
        changes["form"] = orientations.invert_orientation(model.rule, options.form)
    if isinstance(options, CompetitionOptions):
        changes["competition"] = _SWAPPED_COMPETITION.get(options.competition, options.competition)
    return replace(plan, options=options.model_copy(update=changes))


def _mirror_theta(theta: Floats, kind: str | None) -> Floats:
    """Convert the estimates of a plan with swapped categories to the original order."""
    theta = theta.copy()
    theta[..., indices.DEVIATIONS] *= -1
    theta[..., indices.ORIENTATION_SIDE] *= -1
    if kind == "linear":
        theta[..., indices.CRITERION_2] *= -1
    if kind == "guessing":
        theta[..., indices.CRITERION_1] = 1 - theta[..., indices.CRITERION_1]
    # Adding 0 converts -0 to 0.
    return theta + 0.0


def _is_label_symmetric(plan: Plan) -> bool:
    """Return whether every parameter that ``_mirror_theta`` changes is free, with its default bounds."""
    mirrored_names = ("offset", "rate_a", *plan.model.theta_names[indices.DEVIATIONS])
    free_bounds = {(parameter.name, parameter.bounds) for parameter in plan.parameters.free}
    mirrored = (parameter for parameter in plan.model.parameters if parameter.name in mirrored_names)
    return all((parameter.name, parameter.bounds) in free_bounds for parameter in mirrored)


class _Search(BlockOptimizer):
    """The multistart search of one model in one batch of blocks."""

    def __init__(self, plan: Plan, program: Program, units: Ints, seed: int, progress: Progress) -> None:
        super().__init__(plan, program, units)
        model, options, self._space = unpack_plan(plan)
        self._plan, self._program, self._progress = plan, program, progress
        self._start_count = plan.config.individual.starts
        fixed_name = options.form if isinstance(options, RuleOptions) else None
        allowed = [
            orientation
            for name, orientation in orientations.ORIENTATIONS.get(model.rule or "", {}).items()
            if fixed_name in (None, name)
        ]
        self._sampler = initial_values.StartSampler(model.kind, allowed, np.random.default_rng(seed))

    @staticmethod
    def count_stages(plan: Plan) -> int:
        return 1

    @abstractmethod
    def find_maximum(self, nested: Mapping[str, Floats]) -> Candidates:
        """Return each block's best candidate, given the estimates of the ``nested`` models by name."""

    def _optimize_starts(self, theta: Floats) -> Candidates:
        screened = self.optimize(theta, _SCREENING_ITERATIONS).select_best(_REFINED_START_COUNT)
        return self.optimize(screened.theta, _MAX_ITERATIONS)


class _SingleSystemSearch(_Search):
    def find_maximum(self, nested: Mapping[str, Floats]) -> Candidates:
        required, sampled = self._build_starts(nested)
        maxima = self._optimize_starts(concatenate_starts(required, sampled))
        self._progress.advance()
        # A nested fit can lie on a plateau, where the short screening run makes no progress.
        return (maxima + self.optimize(required, _MAX_ITERATIONS)).select_best()

    def _build_starts(self, nested: Mapping[str, Floats]) -> tuple[Floats, Floats]:
        """Return the starts that bypass screening, such as nested fits, and the random starts."""
        name, sampler, count = self._plan.model.name, self._sampler, self._start_count
        required, orientation_count = np.zeros((1, indices.THETA_SIZE)), len(sampler.orientations)
        if name == "guessing":
            required[:, indices.CRITERION_1] = 0.5
            return required, required
        if name == "optimal":
            required[:, indices.PROCEDURAL_NOISE], required[:, indices.PERCEPTUAL_PROPORTION] = 1, 0.5
            return required, sampler.sample_bounds(required, math.ceil(count / 3))
        if name == "quadratic":
            line = initial_values.convert_line_to_quadratic(nested["linear"], self._space)
            centers = (line, nested["optimal"])
            neighbors = [sampler.sample_bounds(center, math.ceil(count / 2)) for center in centers]
            return concatenate_starts(*centers), concatenate_starts(*neighbors)
        if name == "linear":
            line = initial_values.convert_rule_to_line(nested["unidimensional"], self._space)
            required = concatenate_starts(line, initial_values.convert_guess_to_rule(nested["guessing"], []))
            return required, sampler.sample_rules(math.ceil(count / 4), (0.5, 2))
        if name == "unidimensional":
            required = initial_values.convert_guess_to_rule(nested["guessing"], sampler.orientations)
            return required, sampler.sample_rules(orientation_count, (0.5, 2))
        rule_count = max(orientation_count, count * orientation_count // 4, count)
        sampled = sampler.sample_rules(rule_count, (0.2, 1.5))
        if name == "conjunctive" and orientation_count > 1:
            return initial_values.convert_to_conjunctive(nested["unidimensional"]), sampled
        return sampled[:1], sampled


class _MixtureSearch(_Search):
    @staticmethod
    def count_stages(plan: Plan) -> int:
        return 1 + min(plan.config.individual.starts // _STARTS_PER_RESTART, _MAX_RESTARTS)

    def find_maximum(self, nested: Mapping[str, Floats]) -> Candidates:
        sampler, count = self._sampler, self._start_count
        rule, procedural = nested[str(sampler.kind)], nested["quadratic"]
        maxima = self.evaluate_candidates(combine_systems(rule, procedural, np.array([0.0, 1.0])))
        near_starts = sampler.sample_mixtures(rule, sampler.sample_bounds(procedural, count), count)
        random_rules = sampler.sample_rules(4 * count, (0.03, 1))
        random_bounds = sampler.sample_bounds(procedural, 4 * count)
        random_starts = sampler.sample_mixtures(random_rules, random_bounds, 4 * count)
        starts = [combine_systems(rule, procedural, np.array([0.2, 0.5, 0.8])), near_starts, random_starts]
        for _ in range(self.count_stages(self._plan)):
            maxima += self._optimize_starts(concatenate_starts(*starts))
            maxima = maxima.select_best(_REFINED_START_COUNT)
            self._progress.advance()
            starts = [self._sample_neighbors(maxima.theta[:, [rank]]) for rank in _RESTART_RANKS]
        return self._refine_maximum(maxima.select_best())

    def _refine_maximum(self, best: Candidates) -> Candidates:
        return (best + self.optimize(best.theta, _MAX_ITERATIONS)).select_best()

    def _sample_neighbors(self, theta: Floats) -> Floats:
        """Draw starts with another rule, with another procedural bound, and with a small random step."""
        sampler, count = self._sampler, math.ceil(self._start_count / 6)
        new_rules = sampler.sample_mixtures(sampler.sample_rules(count, (0.02, 0.5)), theta, count)
        new_bounds = sampler.sample_mixtures(theta, sampler.sample_bounds(theta, count), count)
        perturbed = self._perturb_theta(theta, count, min_step=0.03)
        return sampler.inflate_noise(concatenate_starts(new_rules, new_bounds, perturbed))

    def _perturb_theta(self, theta: Floats, count: int, min_step: float) -> Floats:
        """Take ``count`` random steps, each in about half of the free parameters."""
        rng, shape = self._sampler.rng, (count, len(self._free_indices))
        sizes = np.geomspace(min_step, 0.3, count)[:, None]
        return self.apply_steps(theta, sizes * rng.standard_normal(shape) * (rng.random(shape) < 0.5))


class _ExactCompetitionSearch(_MixtureSearch):
    """Optimizes ever sharper smooth approximations, then crosses the discontinuities by random search."""

    def _optimize_smoothed(self, theta: Floats, sharpness: float) -> Candidates:
        options = self._plan.options.model_copy(update={"sharpness": sharpness})
        with BlockOptimizer(replace(self._plan, options=options), self._program, self._units) as optimizer:
            return optimizer.optimize(theta, _SCREENING_ITERATIONS)

    def _optimize_starts(self, theta: Floats) -> Candidates:
        screened = self._optimize_smoothed(theta, _SCREENING_SHARPNESS).select_best(2 * _REFINED_START_COUNT)
        refined = self.evaluate_candidates(self._optimize_smoothed(screened.theta, _REFINING_SHARPNESS).theta)
        return self.optimize(refined.select_best(_REFINED_START_COUNT).theta, _SCREENING_ITERATIONS)

    def _refine_maximum(self, best: Candidates) -> Candidates:
        for _ in range(min(self._start_count, _MAX_ITERATIONS)):
            perturbed = self._perturb_theta(best.theta, self._start_count, min_step=0.003)
            best = (best + self.evaluate_candidates(perturbed)).select_best()
        return (best + self.optimize(best.theta, _SCREENING_ITERATIONS)).select_best()


def _select_search(plan: Plan) -> tuple[type[_Search], tuple[str, ...]]:
    """Return the search class for the model of ``plan``, and the names of its nested models."""
    options = plan.options
    if not isinstance(options, CooperationOptions):
        return _SingleSystemSearch, _NESTED_MODELS.get(plan.model.name, ())
    is_exact = isinstance(options, CompetitionOptions) and options.sharpness is None
    return _ExactCompetitionSearch if is_exact else _MixtureSearch, (options.rule, "quadratic")


class NestedFitter:
    """Fits the models of one study, and caches each fit for the models in which it is nested."""

    def __init__(self, program: Program, seed: int, progress: Progress = SILENT) -> None:
        self._program, self._seed, self._progress = program, seed, progress
        self._cache: dict[object, tuple[Candidates, Mask]] = {}

    def fit_plan(self, plan: Plan) -> IndividualEstimates:
        model, _, space = unpack_plan(plan)
        is_scored = count_scored_trials(plan) > 0
        # A canonical order of the categories makes the search invariant to their labels.
        is_swapped = not space.has_canonical_order and _is_label_symmetric(plan)
        best, is_flat = self._get_or_fit(_swap_plan_categories(plan) if is_swapped else plan)
        theta = np.full((len(is_scored), indices.THETA_SIZE), np.nan)
        log_lik = np.full(len(is_scored), np.nan)
        is_undetermined = np.zeros((len(is_scored), len(plan.parameters.free)), dtype=bool)
        theta[is_scored] = _mirror_theta(best.theta[:, 0], model.kind) if is_swapped else best.theta[:, 0]
        log_lik[is_scored], is_undetermined[is_scored] = best.log_lik[:, 0], is_flat
        is_failed = ~np.isfinite(log_lik)
        theta[is_failed], log_lik[is_failed], is_undetermined[is_failed] = np.nan, np.nan, False
        names = [
            "" if failed else orientations.get_orientation_name(model.rule, RuleOrientation(*signs))
            for failed, signs in zip(is_failed, theta[:, indices.ORIENTATION], strict=True)
            if model.rule
        ]
        values = theta[:, plan.parameters.free_indices]
        return IndividualEstimates(values, log_lik, is_undetermined, orientations=names)

    def _get_or_fit(self, plan: Plan) -> tuple[Candidates, Mask]:
        """Return each scored block's best candidate, and which of its parameters are undetermined."""
        name, parameters = plan.model.name, plan.parameters
        key = (name, plan.options.model_dump_json(), parameters.free, *parameters.fixed.items())
        if key in self._cache:
            return self._cache[key]
        search_class, nested_names = _select_search(plan)
        nested = {model: self._get_or_fit(build_related_plan(plan, model))[0].theta for model in nested_names}
        units, seed, results = np.flatnonzero(count_scored_trials(plan)), derive_seed(self._seed, name), []
        batches = np.array_split(np.arange(len(units)), math.ceil(len(units) / _UNITS_PER_BATCH))
        self._progress.start(f"Fitting {name}", len(batches) * search_class.count_stages(plan))
        for batch in batches:
            with search_class(plan, self._program, units[batch], seed, self._progress) as search:
                best = search.find_maximum({model: theta[batch] for model, theta in nested.items()})
                results.append((best.theta, best.log_lik, search.find_flat_parameters(best)))
        theta, log_lik, is_flat = map(np.concatenate, zip(*results, strict=True))
        self._cache[key] = Candidates(theta, log_lik), is_flat
        return self._cache[key]

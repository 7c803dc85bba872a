"""The decision-bound models, static COVIS and guessing."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
import pandas as pd
from scipy.special import ndtri

from trialwise.base.arrays import Floats
from trialwise.base.errors import InputError
from trialwise.bundled import bundled
from trialwise.families.category import quadratics
from trialwise.families.category.options import (
    CategoryOptions,
    CompetitionOptions,
    CooperationOptions,
    QuadraticOptions,
    RuleOptions,
    describe_stimuli,
    get_default_orientation,
    match_categories,
)
from trialwise.families.category.orientations import ORIENTATIONS, RuleOrientation, find_modal_orientation
from trialwise.families.category.stimuli import Stimuli, StimulusSpace, estimate_categories
from trialwise.families.category.task import CategoryTask
from trialwise.spec.model import Derivation, EncodedTrials, Model, ModelSpec, Parameter, Prior, Regressor
from trialwise.study.plan import Plan

MADDOX_CITATION = (
    "Maddox, W. T., Filoteo, J. V., & Zeithamova, D. (2010). Computational models inform clinical science "
    "and assessment: An application to category learning in striatal-damaged patients. Journal of "
    "Mathematical Psychology, 54, 109-122."
)
COOPERATION, COMPETITION = "scovis-cooperation", "scovis-competition"
_COVIS_SPECS = {
    COOPERATION: ("Each response mixes a rule with a quadratic procedural bound.", CooperationOptions),
    COMPETITION: ("A rule and a quadratic procedural bound compete for each response.", CompetitionOptions),
}
# A system with 1.5 times the other's confidence then has a weight of 96% in the response.
_SAMPLING_SHARPNESS = 8.0
# In the order of Stan's codes.
_SYSTEM_KINDS = (None, "unidimensional", "linear", "conjunctive", "bilinear", "guessing")
_ORIENTATION_NAMES = ("form_x", "form_y", "form_side")


def _make_positive(
    name: str, description: str, typical_value: float, bounds: tuple[float, float], prior_sd: float = 0.35
) -> Parameter:
    """Declare a parameter far below its upper bound, so that 0.25 on the probit scale about doubles it."""
    mean = round(float(ndtri(typical_value / bounds[1])), 1)
    prior = Prior(mean, prior_sd, effect_sd=0.25, participant_scale=0.25, participant_effect_scale=0.125)
    return Parameter(name, description, typical_value, bounds, limits=(bounds[0] / 1000, 1e4), prior=prior)


_make_location = partial(Parameter, typical_value=0.0, bounds=None, scale=0.5)
_make_deviation = partial(Parameter, typical_value=0.0, bounds=None, scale=0.25)
_NARROW_PRIOR = Prior(effect_sd=0.5, participant_scale=0.5, participant_effect_scale=0.25)
_WEIGHT_PRIOR = replace(_NARROW_PRIOR, effect_sd=1)
_GUESSING_PRIOR = replace(_NARROW_PRIOR, intercept_sd=0.5)

_RULE_WEIGHT = Parameter(
    "rule_weight", "weight of the rule against procedural learning", 0.4, prior=_WEIGHT_PRIOR
)
_RULE_NOISE = _make_positive("rule_noise", "noise of the rule system, in SDs", 0.3, (0.01, 100.0), 0.25)
# The parameters of each kind of system other than the quadratic one.
_SYSTEM_PARAMETERS: dict[str | None, tuple[Parameter, ...]] = {
    None: (),
    "unidimensional": (_make_location("criterion", "the rule's criterion, in SDs"), _RULE_NOISE),
    "conjunctive": (
        _make_location("criterion_x", "the rule's criterion on x, in SDs"),
        _make_location("criterion_y", "the rule's criterion on y, in SDs"),
        _RULE_NOISE,
    ),
    "bilinear": (
        _make_positive("width_below", "largest x - y that counts as equal, in SDs", 0.4, (0.0, 20.0)),
        _make_positive("width_above", "largest y - x that counts as equal, in SDs", 0.4, (0.0, 20.0)),
        _RULE_NOISE,
    ),
    "linear": (
        Parameter(
            "angle",
            "the bound's rotation from the optimal line, anticlockwise in degrees",
            0.0,
            (-180.0, 180.0),
            prior=Prior.from_location_scale(0, 0.3),
        ),
        _make_location("offset", "distance of the stimulus mean from the bound, on A's side, in SDs"),
        _make_positive("noise", "total perceptual and criterial noise, in SDs", 0.5, (0.01, 100.0)),
    ),
    "guessing": (Parameter("rate_a", "probability of responding A", 0.5, prior=_GUESSING_PRIOR),),
}
# The data identify the total noise far better than its components, whose posterior would be a curved ridge.
_NOISE_PARAMETERS = (
    # Below the spacing of the stimuli near the bound, all noise levels fit equally and the likelihood jumps.
    replace(
        _make_positive("procedural_noise", "total perceptual and criterial noise", 0.3, (0.001, 100.0)),
        bounds=(0.02, 100.0),
        individual_bounds=(0.001, 100.0),
    ),
    Parameter(
        "perceptual_share", "perceptual proportion of the procedural variance", 0.5, prior=_NARROW_PRIOR
    ),
)
_QUADRATIC_PARAMETERS = (
    *_NOISE_PARAMETERS,
    _make_deviation("bias", "shift of the procedural bound in favour of A"),
    *(_make_deviation(f"shape_{k}", f"deviation {k} from the optimal bound's shape") for k in range(1, 5)),
)
_NOISE_COMPONENTS = (
    Parameter("perceptual_noise", "noise of the procedural system's percept, in SDs", 0.2, (0.0, 100.0)),
    Parameter("criterial_noise", "noise of the procedural system's criterion", 0.2, (0.0, 100.0)),
)

_CHOICE_REGRESSORS = (
    Regressor("probability_a", "the probability of responding A", modulates=False),
    Regressor("choice_probability", "the probability of the observed response", modulates=False),
    Regressor("uncertainty", "1 where both responses are equally likely, and 0 where one is certain"),
)
_MOMENT_REGRESSORS = (
    Regressor("decision_mean", "the quadratic function's mean over percepts", modulates=False),
    Regressor("decision_sd", "its SD, with the criterial noise", modulates=False),
)
_MIXTURE_REGRESSORS = (
    Regressor("rule_probability", "the rule system's probability of A", modulates=False),
    Regressor("procedural_probability", "the procedural system's probability of A", modulates=False),
    Regressor("conflict", "the distance between the two systems' probabilities"),
    Regressor("rule_share", "the rule system's weight in the response", modulates=False),
)
_ALL_REGRESSORS = _CHOICE_REGRESSORS + _MOMENT_REGRESSORS + _MIXTURE_REGRESSORS


@dataclass(frozen=True, kw_only=True)
class CategoryModel(ModelSpec[CategoryOptions, CategoryTask]):
    """``kind`` names the system that accompanies or replaces the quadratic one, if there is one."""

    kind: str | None

    @property
    def rule(self) -> str | None:
        return self.kind if self.kind in ORIENTATIONS else None

    def build_space(self, trials: pd.DataFrame, options: CategoryOptions) -> StimulusSpace:
        """Build the axes from ``options.stimuli``, or from ``trials`` if the options are unresolved."""
        if options.stimuli:
            return StimulusSpace(options.stimuli)
        categories = estimate_categories(trials)
        return StimulusSpace(Stimuli(categories=categories, shared_units=self.kind == "bilinear"))

    def encode_trials(self, trials: pd.DataFrame, options: CategoryOptions) -> EncodedTrials:
        space, orientation = self.build_space(trials, options), RuleOrientation(0, 0, 0)
        if self.rule and isinstance(options, RuleOptions):
            orientation = ORIENTATIONS[self.rule][get_default_orientation(self.rule, options, space)]
        uses_grt = isinstance(options, QuadraticOptions) and options.variance == "grt"
        structure = (_SYSTEM_KINDS.index(self.kind), *options.encode_mixture(), uses_grt, *orientation)
        angle, basis = quadratics.compute_fisher_angle(space), quadratics.compute_basis(space)
        response = space.encode_labels(trials["response"])
        return EncodedTrials(
            codes=np.column_stack([response, space.encode_labels(trials["category"])]),
            measures=space.extract_points(trials),
            is_scored=response > 0,
            model_constants=np.array([*structure, angle, space.axis_offset, *basis.ravel()], dtype=float),
        )

    def select_variant(self, options: CategoryOptions) -> Model:
        if isinstance(options, CooperationOptions):
            return _build_covis_model(self.name, options.rule)
        return self

    def resolve_task_options(
        self, options: CategoryOptions, task: CategoryTask, method: str | None
    ) -> CategoryOptions:
        if self.kind == "bilinear" and not task.shared_units:
            raise InputError(
                "The bilinear rule compares x with y, so both must be in the same units. If they are, add "
                "`shared_units = true` under [task] in the config."
            )
        categories = options.stimuli.categories if options.stimuli else {}
        stimuli = Stimuli.model_construct(categories=categories, shared_units=task.shared_units)
        if task.categories or (method is None and not categories):
            stimuli = task.simulated_stimuli
        if method == "hierarchical" and isinstance(options, CompetitionOptions) and options.sharpness is None:
            options = options.model_copy(update={"sharpness": _SAMPLING_SHARPNESS})
        return options.model_copy(update={"stimuli": stimuli})

    def resolve_data_options(self, trials: pd.DataFrame, options: CategoryOptions) -> CategoryOptions:
        stimuli, rule = options.stimuli or Stimuli(), self.rule
        configured = stimuli.categories
        categories = match_categories(configured, trials) if configured else estimate_categories(trials)
        stimuli = Stimuli(categories=categories, shared_units=stimuli.shared_units)
        if rule and isinstance(options, RuleOptions) and options.commonest_form not in ORIENTATIONS[rule]:
            modal_name = find_modal_orientation(rule, StimulusSpace(stimuli), trials)
            options = options.model_copy(update={"commonest_form": modal_name})
        return options.model_copy(update={"stimuli": stimuli})

    def describe_options(
        self, options: CategoryOptions, task: CategoryTask, is_hierarchical: bool
    ) -> list[str]:
        space = StimulusSpace(options.stimuli or task.simulated_stimuli)
        messages = describe_stimuli(space, task)
        if self.rule and isinstance(options, RuleOptions):
            if is_hierarchical or options.form:
                name = get_default_orientation(self.rule, options, space)
                reason = "as configured" if options.form else "which matches the most responses"
                messages.append(f"Every participant's {self.rule} rule has the form {name}, {reason}.")
            else:
                messages.append(f"Each block takes the form of the {self.rule} rule that fits it best.")
        if isinstance(options, QuadraticOptions) and options.variance == "grt":
            messages.append("The quadratic function's variance is that of the R package grt, and not exact.")
        if isinstance(options, CompetitionOptions):
            switch = f"smoothed, with sharpness {options.sharpness:g}" if options.sharpness else "exact"
            messages.append(f"Competition is {options.competition}, and the switch of system is {switch}.")
        return messages


def unpack_plan(plan: Plan) -> tuple[CategoryModel, CategoryOptions, StimulusSpace]:
    """Return the model, options and stimulus space of a plan for a built-in category model."""
    model, options = plan.model, plan.options
    assert isinstance(model, CategoryModel)
    assert isinstance(options, CategoryOptions)
    return model, options, model.build_space(plan.study.trials, options)


def _derive_noise_components(
    values: Mapping[str, Floats], trials: pd.DataFrame, options: CategoryOptions
) -> dict[str, Floats]:
    noise, proportion = values["procedural_noise"], values["perceptual_share"]
    perceptual, criterial = noise * np.sqrt(proportion), noise * np.sqrt(1 - proportion)
    return {"perceptual_noise": perceptual, "criterial_noise": criterial}


def _build_model(
    name: str,
    summary: str,
    options: type[CategoryOptions],
    quadratic: tuple[Parameter, ...] = (),
    rule: str = "",
) -> Model:
    """Build a model of one system, or a mixture of ``rule`` and the parameters ``quadratic``."""
    kind = rule or (None if quadratic else name)
    parameters = _SYSTEM_PARAMETERS[kind] + quadratic
    regressors: tuple[Regressor, ...] = () if kind == "guessing" else _CHOICE_REGRESSORS
    derivation = None
    if rule:
        parameters = (_RULE_WEIGHT, *parameters)
    if quadratic:
        regressors = _ALL_REGRESSORS if rule else _CHOICE_REGRESSORS + _MOMENT_REGRESSORS
        reported = [parameter.name for parameter in parameters]
        index = reported.index("perceptual_share")
        reported[index : index + 1] = [parameter.name for parameter in _NOISE_COMPONENTS]
        derivation = Derivation(_NOISE_COMPONENTS, _derive_noise_components, tuple(reported))
    # Theta has two criteria and a noise for this system. Stan divides by the noise.
    names = [parameter.name for parameter in _SYSTEM_PARAMETERS[kind]]
    constants = {"no_noise": 1.0} if len(names) < 2 else {}
    *criteria, noise = *names, *constants
    system_names = (_RULE_WEIGHT.name, *(*criteria, "unused_1", "unused_2")[:2], noise)
    quadratic_names = [parameter.name for parameter in _QUADRATIC_PARAMETERS]
    return CategoryModel(
        name=name,
        summary=summary,
        citation=MADDOX_CITATION,
        parameters=parameters,
        stan_file=bundled("stan") / "category" / "covis.stanfunctions",
        theta_names=(*system_names, *quadratic_names, *_ORIENTATION_NAMES),
        constants=constants,
        options=options,
        kind=kind,
        regressors=tuple(regressor if regressor in regressors else None for regressor in _ALL_REGRESSORS),
        derivation=derivation,
        orientations={
            label: dict(zip(_ORIENTATION_NAMES, orientation, strict=True))
            for label, orientation in ORIENTATIONS.get(kind or "", {}).items()
        },
    )


@cache
def _build_covis_model(name: str, rule: str) -> Model:
    summary, options = _COVIS_SPECS[name]
    return _build_model(name, f"{summary} The rule is {rule}.", options, _QUADRATIC_PARAMETERS, rule)


MODELS = (
    _build_covis_model(COOPERATION, "unidimensional"),
    _build_covis_model(COMPETITION, "unidimensional"),
    _build_model("quadratic", "Any quadratic bound.", QuadraticOptions, _QUADRATIC_PARAMETERS),
    _build_model(
        "optimal", "The most accurate bound, applied with noise.", QuadraticOptions, _NOISE_PARAMETERS
    ),
    _build_model("linear", "Any linear bound.", CategoryOptions),
    _build_model("unidimensional", "One criterion, on x or on y.", RuleOptions),
    _build_model(
        "conjunctive", "The response depends on whether x and y both meet a criterion.", RuleOptions
    ),
    _build_model("bilinear", "The response depends on whether x and y are about equal.", RuleOptions),
    _build_model("guessing", "Responses ignore the stimulus.", CategoryOptions),
)
MODELS_BY_NAME = {model.name: model for model in MODELS}

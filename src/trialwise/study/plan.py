"""The plan of a fit: its model, parameters and design, validated before compilation."""

import tomllib
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from statistics import mode

import pandas as pd

from trialwise.base.errors import InputError
from trialwise.base.settings import Settings
from trialwise.spec import parameters as parameter_spec
from trialwise.spec.config import Config
from trialwise.spec.design.design import Design, build_design
from trialwise.spec.model import EncodedTrials, Model
from trialwise.spec.parameters import ParameterSet, ReportedParameters
from trialwise.spec.settings import Priors, PriorSettings
from trialwise.study.clinical import get_clinical_measures, get_split_columns
from trialwise.study.study import Study

_HIERARCHY_DESCRIPTIONS = {
    "centred": "non-centred random effects, sum-to-zero coding",
    "classic": "Steinke et al.'s classic hierarchy",
}


@dataclass(frozen=True)
class Plan:
    study: Study
    config: Config
    parameters: ParameterSet
    options: Settings

    @property
    def model(self) -> Model:
        return self.parameters.model

    @property
    def is_hierarchical(self) -> bool:
        return self.config.method == "hierarchical"

    @cached_property
    def design(self) -> Design:
        """The design, which has only an intercept for individual fits."""
        if not self.is_hierarchical:
            return build_design(self.study.units[["participant"]])
        sum_to_zero = self.config.hierarchy == "centred"
        return build_design(self.study.units, self.config.formula, self.config.reference, sum_to_zero)

    @cached_property
    def encoded_trials(self) -> EncodedTrials:
        return self.model.encode_trials(self.study.trials, self.options)

    @cached_property
    def reported_parameters(self) -> ReportedParameters:
        return ReportedParameters(self.parameters, self.study.trials, self.options)

    @cached_property
    def caveats(self) -> list[str]:
        return self.model.describe_options(self.options, self.study.task, self.is_hierarchical) or []

    def resolve_config(self) -> Config:
        """Return the config with every default made explicit, so that it reproduces the fit."""
        free = self.parameters.free
        resolved = {
            "model": self.model.name,
            "simulated": self.study.simulated,
            "fixed": dict(self.parameters.fixed),
            "bounds": {parameter.name: parameter.bounds for parameter in free if parameter.bounds},
            "options": self.options.model_dump(exclude_none=True),
            "task": self.study.task.model_dump(exclude_none=True),
        }
        if self.is_hierarchical:
            resolved |= {
                "formula": str(self.design.formula),
                "reference": self.design.references,
                "priors": self._resolve_priors(),
            }
        return self.config.model_copy(update=resolved)

    def _resolve_priors(self) -> Priors:
        """List only overrides under a parameter's name, so that editing ``[priors]`` takes effect."""
        priors = {parameter.name: asdict(parameter.prior) for parameter in self.parameters.free}
        defaults = {key: mode(prior[key] for prior in priors.values()) for key in PriorSettings.model_fields}
        overrides = {name: dict(prior.items() - defaults.items()) for name, prior in priors.items()}
        parameters = {name: PriorSettings(**values) for name, values in overrides.items() if values}
        return Priors(**defaults, parameters=parameters)

    def format_summary(self) -> list[str]:
        lines = [f"Model: {self.model.name}. {self.model.summary}", *self.caveats]
        lines += [f"{name} is fixed at {value:g}." for name, value in self.parameters.fixed.items()]
        if not self.is_hierarchical:
            method = "least squares" if self.model.least_squares else "maximum likelihood"
            return [*lines, f"Method: {method} for each {self.study.family.unit}."]
        lines.append(f"Design ({_HIERARCHY_DESCRIPTIONS[self.config.hierarchy]}): {self.design.formula}")
        if references := self.design.references:
            lines.append("Reference: " + ", ".join(f"{name} = {level}" for name, level in references.items()))
        all_groups = self.design.coding.group.levels
        for name, predictor in self.design.coding.predictors.items():
            if omitted_groups := [group for group in all_groups if group not in predictor.groups]:
                lines.append(f"{name} does not apply to {', '.join(omitted_groups)}.")
        return lines

    def tabulate_priors(self) -> pd.DataFrame:
        """Tabulate the bounds and, for a hierarchical fit, the priors on the link scale."""
        rows = []
        for parameter in self.parameters.free:
            row = {"parameter": parameter.name, "bounds": parameter.format_bounds()}
            if self.is_hierarchical:
                row |= parameter.prior.format_distributions()
                if len(self.design.random_term_names) <= 1:
                    del row["SD of effects"]
            rows.append(row)
        return pd.DataFrame(rows)


def build_model_plan(study: Study, model: Model, config: Config) -> Plan:
    """Build the plan, or raise InputError for anything that would stop the fit."""
    config = parameter_spec.resolve_free_parameters(model, config, study.trials.columns)
    parameters = parameter_spec.resolve_parameters(model, config)
    options = parameter_spec.resolve_options(model, config, study.task, config.method)
    plan = Plan(study, config, parameters, model.resolve_data_options(study.trials, options))
    if plan.is_hierarchical and len(study.participants) < 2:
        raise InputError(
            "The study has one participant, and a hierarchical fit needs several. "
            'Use `--method individual` (in Python, method="individual").'
        )
    # Resolving the config builds and validates the design. A fit stores that config, so it must round-trip.
    Config.parse(tomllib.loads(plan.resolve_config().to_toml()))
    # These calls reject a misspelled `[clinical]` column before the fit.
    get_clinical_measures(study, config.clinical)
    get_split_columns(study, config.clinical)
    if not plan.encoded_trials.is_scored.any():
        raise InputError("No trial has a response that the model can score. Check the response column.")
    if warnings := plan.design.collinearity_warnings:
        # Deduplicate, because the notes of a stored study already include these warnings.
        return replace(plan, study=replace(study, notes=tuple(dict.fromkeys((*study.notes, *warnings)))))
    return plan

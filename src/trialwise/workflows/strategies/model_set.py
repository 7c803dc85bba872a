"""The set of models that are fitted to a study."""

from dataclasses import dataclass, replace
from typing import Self, cast

from trialwise.base.errors import InputError
from trialwise.base.text import format_list
from trialwise.families.category.models import COMPETITION, COOPERATION, MODELS_BY_NAME
from trialwise.families.category.optimization.nested_fits import build_related_plan
from trialwise.families.category.options import CompetitionOptions, describe_stimuli
from trialwise.families.category.stimuli import StimulusSpace
from trialwise.families.category.task import CategoryTask
from trialwise.spec.config import Config
from trialwise.spec.settings import StrategySettings
from trialwise.study.plan import Plan
from trialwise.study.study import Study
from trialwise.workflows.inputs import build_plan

# Fair guessing has no parameters, so the family declares no model for it.
FAIR_GUESSING = "fair-guessing"
# The kind of strategy of each model. Simpler models come first, and win ties.
STRATEGY_KINDS = {
    FAIR_GUESSING: "guessing",
    "guessing": "guessing",
    "unidimensional": "rule",
    "conjunctive": "rule",
    "bilinear": "rule",
    "optimal": "procedural",
    "linear": "procedural",
    "quadratic": "procedural",
    COOPERATION: "both systems",
    COMPETITION: "both systems",
}


@dataclass(frozen=True)
class ModelSet:
    """A plan per model. ``base_plan`` is the competition model's, whose options include all the others'."""

    base_plan: Plan
    plans: dict[str, Plan]
    settings: StrategySettings

    @classmethod
    def from_study(cls, study: Study, config: Config) -> Self:
        settings = config.strategies or StrategySettings()
        defaults = {"free": [], "fixed": {}, "bounds": {}, "thresholds": {}, "priors": Config().priors}
        base_config = config.model_copy(update={"model": COMPETITION, "method": "individual", **defaults})
        base_plan, task = build_plan(study, base_config), cast(CategoryTask, study.task)
        valid_names = [name for name in STRATEGY_KINDS if name != "bilinear" or task.shared_units]
        requested = [name.strip().lower() for name in settings.models or valid_names]
        if invalid_names := [name for name in requested if name not in valid_names]:
            raise InputError(
                f"Config setting `strategies.models`: {format_list(invalid_names)} cannot be fitted. Choose "
                f"from {format_list(valid_names, len(valid_names))}. `bilinear` needs `shared_units = true` "
                "under [task]."
            )
        names = [name for name in valid_names if name in MODELS_BY_NAME and name in (*requested, "guessing")]
        return cls(base_plan, {name: build_related_plan(base_plan, name) for name in names}, settings)

    @property
    def options(self) -> CompetitionOptions:
        return cast(CompetitionOptions, self.base_plan.options)

    @property
    def option_descriptions(self) -> list[str]:
        task = cast(CategoryTask, self.base_plan.study.task)
        mixtures = [self.plans[name] for name in (COOPERATION, COMPETITION) if name in self.plans]
        assert self.options.stimuli is not None
        messages = describe_stimuli(StimulusSpace(self.options.stimuli), task)
        messages = mixtures[-1].caveats if mixtures else messages
        if task.shared_units:
            return messages
        return [*messages, "`bilinear` is left out, since it needs `shared_units = true` under [task]."]

    def replace_study(self, study: Study) -> Self:
        plans = {name: replace(plan, study=study) for name, plan in self.plans.items()}
        return replace(self, base_plan=replace(self.base_plan, study=study), plans=plans)

    def resolve_config(self, config: Config) -> Config:
        resolved = self.base_plan.resolve_config()
        update = {"simulated": resolved.simulated, "options": resolved.options, "task": resolved.task}
        return config.model_copy(update={**update, "strategies": self.settings})

"""One power replicate: simulate a study of one size, with or without its effects, and fit it."""

from collections.abc import Mapping
from dataclasses import dataclass

from numpy.typing import ArrayLike

from trialwise.families.registry import find_configured_model
from trialwise.inference.mcmc.labeling import build_posterior_dataset, select_reported_posterior
from trialwise.replicates.runner import derive_seed
from trialwise.spec.config import Config
from trialwise.spec.settings import SamplingMode
from trialwise.workflows.experiments.generators import ConfiguredGenerator
from trialwise.workflows.experiments.replicate_fit import EffectSummarizer, fit_replicate

# The design size, whether the true effects are included, and the replicate number.
type PowerReplicateKey = tuple[DesignSize, bool, int]


@dataclass(frozen=True)
class DesignSize:
    """Each group's name and participant count, and the trial count (None for the config's task).

    The field names are hashed into the replicates' seeds, so renaming one changes results.
    """

    groups: tuple[tuple[str, int], ...]
    trials: int | None

    @property
    def participant_count(self) -> int:
        return sum(count for _, count in self.groups)

    @property
    def label(self) -> str:
        return ", ".join(f"{name} {count}" for name, count in self.groups)


def resize_config(config: Config, size: DesignSize) -> Config:
    values = config.model_dump()
    for name, count in size.groups:
        values["simulation"]["groups"][name]["participants"] = count
    if size.trials is not None:
        family = find_configured_model(config)[0]
        values["task"] |= family.task_class.parse(config.task, "task").resize(size.trials)
    return Config.parse(values)


@dataclass(frozen=True)
class PowerTask:
    config: Config
    null_config: Config
    effect_summarizers: Mapping[DesignSize, EffectSummarizer]
    sampling: SamplingMode

    def __call__(self, task: PowerReplicateKey, seed: int) -> dict[str, ArrayLike]:
        size, has_true_effects, _ = task
        config = self.config if has_true_effects else self.null_config
        dataset = ConfiguredGenerator(resize_config(config, size)).simulate_dataset(seed)
        fit = fit_replicate(dataset.plan, self.sampling, derive_seed(seed, "fit"), effects_only=True)
        posterior = build_posterior_dataset(dataset.plan, fit.draws)
        posterior = select_reported_posterior(posterior, dataset.plan.reported_parameters.names)
        effects = self.effect_summarizers[size].summarize_posterior(dataset, posterior)
        return {"effects": effects, "converged": fit.converged}

"""The config's tables for priors, analyses and simulations. See docs/config.md."""

from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat

from trialwise.base.settings import Settings

type SamplingMode = Literal["full", "short", "approximate"]

PositiveCount = Annotated[int, Field(ge=1, le=10_000)]
GroupSizes = PositiveCount | dict[str, PositiveCount]  # One size for every group, or a size by group name.
ReplicateCount = Annotated[int, Field(ge=2, le=10_000)]
# Larger than any useful value, yet small enough that no sum or product of these overflows.
SimulationFloat = Annotated[float, Field(ge=-1e9, le=1e9)]
StandardDeviation = Annotated[float, Field(ge=0, le=1e9)]


class PriorSettings(Settings):
    """Priors on the link scale. Unset values default to the model's declaration."""

    intercept_mean: float | None = None
    intercept_sd: PositiveFloat | None = None
    effect_sd: PositiveFloat | None = None
    participant_scale: PositiveFloat | None = None
    participant_effect_scale: PositiveFloat | None = None
    group_spread_sd: PositiveFloat | None = None
    sd_distribution: Literal["normal", "cauchy"] | None = None


class Priors(PriorSettings):
    """Priors for all parameters, with overrides by name under ``parameters``."""

    parameters: dict[str, PriorSettings] = Field(default_factory=dict)


class AnovaSettings(Settings):
    random_slopes: bool = True  # For within-participant main effects, as in current JASP.
    keep_incomplete: bool = False  # Include participants with missing cells, whom JASP omits.


class ClinicalSettings(Settings):
    """The columns of the participants table to analyze. None selects every suitable column."""

    measures: list[str] | None = None  # Numeric columns to correlate with.
    split_by: list[str] | None = None
    predictors: list[str] | None = None  # For `reproduce`: numeric columns of a paper's regressions.
    imaging: list[str] | None = None  # For `reproduce`: imaging measures, such as a region's betas.
    outcome: str | None = None  # For `strategies`: the measure to predict, adjusted for `predictors`.


class StrategySettings(Settings):
    models: Annotated[list[str], Field(min_length=1)] | None = None  # None selects all that suit the stimuli.
    # The maximum number of resamples for a test whose chi-squared reference distribution is invalid.
    bootstrap: Annotated[int, Field(ge=0, le=9999)] = 0


class GroupFitSettings(Settings):
    """A paper's least-squares fit to group means, for ``reproduce``."""

    variants: list[str] | None = None  # None compares all.
    starts: Annotated[int, Field(ge=2, le=1000)] = 36  # Random starts per model.
    # Bootstrap resamples of the participants: for the config's model's intervals, and for model selection.
    resamples: Annotated[int, Field(ge=0, le=10_000)] = 1000
    selection_resamples: Annotated[int, Field(ge=0, le=10_000)] = 100


class SimulatedCovariate(Settings):
    mean: SimulationFloat
    sd: Annotated[float, Field(gt=0, le=1e9)]


class SimulatedGroup(Settings):
    participants: PositiveCount
    # One order of medication states per entry, assigned to participants cyclically.
    medication: list[list[str]] = Field(default_factory=list)
    sd_ratio: StandardDeviation = 1.0
    # For a simulator, which has no parameters.
    settings: dict[str, Any] | None = None


class TrueValues(Settings):
    """One parameter's true values: ``median`` on its natural scale, the others on the link scale."""

    median: SimulationFloat | None = None
    sd: StandardDeviation = 0.3
    # Keyed by a level such as "group=PD", or by several joined with commas.
    effects: dict[str, SimulationFloat] = Field(default_factory=dict)
    effect_sds: dict[str, StandardDeviation] = Field(default_factory=dict)
    # Keyed by covariate: the change per SD.
    slopes: dict[str, SimulationFloat] = Field(default_factory=dict)


class SimulationSettings(Settings):
    sessions: Annotated[int, Field(ge=1, le=100)] = 1
    # For a family that fits a block at a time.
    blocks: Annotated[int, Field(ge=1, le=100)] | None = None
    groups: Annotated[dict[str, SimulatedGroup], Field(min_length=1, max_length=100)]
    covariates: Annotated[dict[str, SimulatedCovariate], Field(max_length=100)] = Field(default_factory=dict)
    parameters: dict[str, TrueValues] = Field(default_factory=dict)


class RecoverySettings(Settings):
    replicates: ReplicateCount = 20
    sampling: SamplingMode = "full"
    models: Annotated[list[str], Field(max_length=20)] = Field(default_factory=list)


class CalibrationSettings(Settings):
    replicates: ReplicateCount = 200
    sampling: SamplingMode = "short"


class PowerSettings(Settings):
    replicates: ReplicateCount = 200
    # Short chains can only bound BF10, often below the threshold.
    sampling: Literal["full", "approximate"] = "approximate"
    participants: Annotated[list[GroupSizes], Field(max_length=20)] = Field(default_factory=list)
    trials: Annotated[list[PositiveCount], Field(max_length=20)] = Field(default_factory=list)
    # A converged fit resolves odds of up to about 130.
    threshold: Annotated[float, Field(gt=1, le=100)] = 3.0

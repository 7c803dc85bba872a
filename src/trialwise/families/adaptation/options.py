"""The config's ``[options]`` table for the adaptation models. docs/adaptation.md describes each option."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from trialwise.base.settings import Settings


def _validate_magnitude(value: float) -> float:
    if not 1e-9 <= abs(value) <= 1e9:
        raise ValueError("its magnitude must lie between 1e-9 and 1e9")
    return value


NonzeroScale = Annotated[float, AfterValidator(_validate_magnitude)]


class AdaptationOptions(Settings):
    noise_distribution: Literal["student", "normal"] = "student"
    noise_df: Annotated[float, Field(ge=1, le=1000)] = 4.0
    perturbation_size: Annotated[NonzeroScale, Field(gt=0)] | None = None
    full_adaptation: NonzeroScale | None = None
    full_error: NonzeroScale | None = None

    def describe_settings(self) -> list[str]:
        """Describe the resolved options for a report."""
        scales = {"adaptation": self.full_adaptation, "error": self.full_error}
        equivalents = " and ".join(f"an {name} of {scale:g}" for name, scale in scales.items() if scale)
        student = f"Student's t distribution with {self.noise_df:g} degrees of freedom"
        distribution = student if self.noise_distribution == "student" else "a normal distribution"
        return [
            f"The full perturbation is {self.perturbation_size:g}, and corresponds to {equivalents}.",
            f"The noise follows {distribution}.",
        ]


class OneRateOptions(AdaptationOptions):
    coupled_rate: Literal["fast", "slow"] = "fast"

    def describe_settings(self) -> list[str]:
        return [*super().describe_settings(), f"Only the {self.coupled_rate} rate is coupled."]


class AdaptiveOptions(AdaptationOptions):
    tuning_functions: Annotated[int, Field(ge=2, le=50)] = 10
    tuning_range: Annotated[float, Field(gt=0, le=10)] = 1.0
    sign_width: Annotated[float, Field(ge=0, le=1)] = 0.02
    clip_coupling: bool = False

    def describe_settings(self) -> list[str]:
        sign = f"smoothed over errors within about {self.sign_width:g} of 0" if self.sign_width else "exact"
        return [
            *super().describe_settings(),
            f"{self.tuning_functions} tuning functions cover the errors within {self.tuning_range:g} of 0, "
            f"as proportions of the perturbation. The sign in the coupling's update is {sign}, and coupling "
            f"is {'clipped' if self.clip_coupling else 'not clipped'} to the range 0 to 1.",
        ]


class AdaptiveOneRateOptions(AdaptiveOptions, OneRateOptions):
    pass

"""The variants of the state-space model, and their encoding as constants for stan/adaptation."""

from dataclasses import dataclass
from typing import Literal, get_args

from trialwise.families.adaptation.options import (
    AdaptationOptions,
    AdaptiveOneRateOptions,
    AdaptiveOptions,
    OneRateOptions,
)

RateCoupling = Literal["separate", "shared", "one"]
_RATE_COUPLING_CODES = {"shared": 1, "fast": 2, "slow": 3, "separate": 4}


@dataclass(frozen=True)
class ModelVariant:
    """The structure of an adaptation model.

    Attributes
    ----------
    is_directional : bool
        Each direction has separate states, between which there may be fixed or adaptive coupling.
    rate_coupling : {"separate", "shared", "one"}
        Whether the two rates have separate couplings, have the same one, or only one rate is coupled.
    has_ordered_rates : bool
        The fast rates are parameterized relative to the slow ones.
    """

    is_directional: bool = True
    has_fixed_coupling: bool = False
    has_adaptive_coupling: bool = False
    rate_coupling: RateCoupling = "shared"
    has_ordered_rates: bool = True

    @property
    def options_class(self) -> type[AdaptationOptions]:
        if self.rate_coupling == "one":
            return AdaptiveOneRateOptions if self.has_adaptive_coupling else OneRateOptions
        return AdaptiveOptions if self.has_adaptive_coupling else AdaptationOptions

    def encode_constants(self, options: AdaptationOptions) -> list[float]:
        """Return the model constants that do not depend on the trials."""
        coupled_rate = options.coupled_rate if isinstance(options, OneRateOptions) else "fast"
        tuning = options if isinstance(options, AdaptiveOptions) else AdaptiveOptions()
        return [
            *(self.has_ordered_rates, self.is_directional, self.has_adaptive_coupling),
            _RATE_COUPLING_CODES[coupled_rate if self.rate_coupling == "one" else self.rate_coupling],
            *(tuning.tuning_functions, tuning.tuning_range, tuning.sign_width, tuning.clip_coupling),
            options.noise_df if options.noise_distribution == "student" else 0,
        ]


# Sadeghi et al.'s M1 to M10. The paper confirms only the numbers of M8, M10 and the set M1 to M3.
COUPLING_VARIANTS = {
    f"M{3 * row + column + 1}": ModelVariant(True, is_fixed, is_adaptive, rate_coupling)
    for row, (is_fixed, is_adaptive) in enumerate([(True, False), (False, True), (True, True)])
    for column, rate_coupling in enumerate(get_args(RateCoupling))
} | {"M10": ModelVariant()}

"""Posterior draws as plain arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from trialwise.base.arrays import Floats

# The ArviZ name of each CmdStan statistic, in the order of `Draws.statistics`.
SAMPLER_STATISTICS = {
    "lp__": "lp",
    "accept_stat__": "acceptance_rate",
    "stepsize__": "step_size",
    "treedepth__": "tree_depth",
    "n_leapfrog__": "n_steps",
    "divergent__": "diverging",
    "energy__": "energy",
}


def select_pooled_draws(values: Floats, draw_count: int) -> Floats:
    """Pool `values`, of shape (chains, draws, ...), and select `draw_count` evenly spaced draws."""
    pooled = values.reshape(-1, *values.shape[2:])
    return pooled[np.linspace(0, len(pooled) - 1, draw_count).astype(int)].astype(float)


@dataclass(frozen=True)
class Draws:
    """Arrays of shape (chains, draws, entries), ordered as in `Hierarchy`.

    `eta` has shape (chains, draws, units, parameters), and is stored as float32.
    """

    coefficients: Floats
    sds: Floats
    log_sd_contrasts: Floats
    eta: Floats
    statistics: Floats

    def __len__(self) -> int:
        return int(self.eta.shape[1])

    def get_statistic(self, name: str) -> Floats:
        return self.statistics[..., list(SAMPLER_STATISTICS.values()).index(name)]

    def thin_eta(self, draw_count: int) -> Floats:
        """Select `draw_count` evenly spaced draws of `eta` from the pooled chains."""
        return select_pooled_draws(self.eta, draw_count)

    @property
    def pooled_coefficients(self) -> Floats:
        return self.coefficients.reshape(-1, self.coefficients.shape[2])

    def skip_draws(self, draw_count: int) -> Self:
        return type(self)(*(values[:, draw_count:] for values in vars(self).values()))

    @classmethod
    def from_arrays(cls, coefficients: Floats, sds: Floats, log_sd_contrasts: Floats, eta: Floats) -> Self:
        """Wrap draws or true values as one chain, with all sampler statistics zero."""
        statistics = np.zeros((1, len(eta), len(SAMPLER_STATISTICS)))
        return cls(coefficients[None], sds[None], log_sd_contrasts[None], eta[None], statistics)

    @classmethod
    def concatenate(cls, parts: Sequence[Self], axis: int = 1) -> Self:
        arrays_by_field = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*(np.concatenate(arrays, axis) for arrays in arrays_by_field))

"""The group-level draws of a posterior, without any participant's values."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import xarray as xr

from trialwise.base.arrays import Floats
from trialwise.spec.design.design import Design


@dataclass(frozen=True)
class GroupLevelDraws:
    """Draws of the fixed effects and the random-effect SDs.

    Attributes
    ----------
    coefficients : ndarray of shape (n_chains, n_draws, n_design_columns, n_free_parameters)
    sds : ndarray of shape (n_chains, n_draws, n_random_terms, n_free_parameters)
    intercept_sds : ndarray of shape (n_chains, n_draws, n_sd_groups, n_free_parameters)
    """

    coefficients: Floats
    sds: Floats
    intercept_sds: Floats

    @classmethod
    def from_posterior(cls, posterior: xr.Dataset) -> Self:
        sds = posterior["sd"].to_numpy()
        by_group = posterior["sd_by_group"].to_numpy() if "sd_by_group" in posterior else sds[:, :, :1]
        return cls(posterior["coefficients"].to_numpy(), sds, by_group)

    def thin_draws(self, max_draws: int) -> Self:
        return type(self)(*(thin_draws(draws, max_draws) for draws in vars(self).values()))

    def get_random_effect_sds(self, design: Design, participant_index: int) -> Floats:
        """Return the SD of each random-effect column, in the participant's group."""
        sds: Floats = self.sds[:, :, design.random_term_index]
        sds[:, :, 0] = self.intercept_sds[:, :, design.sd_group_index[participant_index]]
        return sds


def thin_draws(draws: Floats, max_draws: int) -> Floats:
    """Select evenly spaced draws from (n_chains, n_draws, ...), at most ``max_draws`` over all chains."""
    chain_count, draw_count = draws.shape[:2]
    retained_count = min(draw_count, max_draws // chain_count)
    return draws[:, np.linspace(0, draw_count - 1, retained_count).round().astype(int)]

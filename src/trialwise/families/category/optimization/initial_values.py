"""Initial values of the optimizer, as arrays of shape ([n_blocks,] n_candidates, THETA_SIZE).

All blocks share the random draws, so a participant's initial values do not depend on other participants.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from trialwise.base.arrays import Floats
from trialwise.families.category import indices, quadratics
from trialwise.families.category.indices import CRITERION_1, CRITERION_2, PROCEDURAL_NOISE, RULE_NOISE
from trialwise.families.category.orientations import RuleOrientation
from trialwise.families.category.stimuli import StimulusSpace

_RULE_INDICES = np.r_[CRITERION_1, CRITERION_2, RULE_NOISE, indices.ORIENTATION]
# At this noise level the stimulus has a negligible effect.
_GUESSING_NOISE = 100.0
# Every percept satisfies a criterion that is this many stimulus SDs plus this many noise SDs from the mean.
_INACTIVE_CRITERION = 10.0


def concatenate_starts(*start_sets: Floats) -> Floats:
    """Concatenate sets of candidates, broadcasting those that all blocks share."""
    arrays = [starts.reshape(-1, *starts.shape[-2:]) for starts in start_sets]
    unit_count = max(map(len, arrays))
    return np.hstack([np.broadcast_to(array, (unit_count, *array.shape[1:])) for array in arrays])


def combine_systems(rule: Floats, procedural: Floats, weight: Floats | float) -> Floats:
    """Combine the rule columns of ``rule`` with the other columns of ``procedural``."""
    theta: Floats = procedural + np.zeros_like(rule) + np.zeros_like(weight)[..., None]
    theta[..., _RULE_INDICES], theta[..., indices.WEIGHT] = rule[..., _RULE_INDICES], weight
    return theta


def convert_guess_to_rule(guess: Floats, orientations: list[RuleOrientation]) -> Floats:
    """Return unidimensional rules, or a line if ``orientations`` is empty, with the same rate of A."""
    theta = guess.repeat(len(orientations) or 1, axis=1)
    offset = _GUESSING_NOISE * ndtri(theta[..., CRITERION_1]).clip(-8, 8)
    theta[..., RULE_NOISE] = _GUESSING_NOISE
    if orientations:
        theta[..., indices.ORIENTATION] = orientations
        theta[..., CRITERION_1] = -offset * [orientation.side for orientation in orientations]
    else:
        theta[..., CRITERION_1], theta[..., CRITERION_2] = 0, offset
    return theta


def convert_rule_to_line(rule: Floats, space: StimulusSpace) -> Floats:
    """Return the linear bound that equals a unidimensional rule."""
    uses_x, uses_y, side = np.moveaxis(rule[..., indices.ORIENTATION], -1, 0)
    angle = np.degrees(np.arctan2(-side * uses_y, -side * uses_x) - quadratics.compute_fisher_angle(space))
    theta = rule.copy()
    theta[..., CRITERION_1] = (angle + 180) % 360 - 180
    theta[..., CRITERION_2] = -side * rule[..., CRITERION_1]
    theta[..., indices.ORIENTATION] = 0
    return theta


def convert_to_conjunctive(rule: Floats) -> Floats:
    """Return the conjunctive rule that equals a unidimensional one."""
    theta, inactive = rule.copy(), -_INACTIVE_CRITERION * (1 + rule[..., RULE_NOISE])
    for criterion, axis in ((CRITERION_1, indices.ORIENTATION_X), (CRITERION_2, indices.ORIENTATION_Y)):
        theta[..., criterion] = np.where(rule[..., axis], rule[..., CRITERION_1], inactive)
        theta[..., axis] = 1
    return theta


def convert_line_to_quadratic(line: Floats, space: StimulusSpace) -> Floats:
    """Return the quadratic bound that equals a linear one."""
    bound = quadratics.compute_linear_bound(line[..., CRITERION_1], line[..., CRITERION_2], space)
    theta = np.zeros_like(line)
    theta[..., indices.DEVIATIONS], norm = quadratics.to_deviations(bound, quadratics.compute_basis(space))
    theta[..., PROCEDURAL_NOISE] = line[..., RULE_NOISE] / norm
    return theta


@dataclass(frozen=True)
class StartSampler:
    """Draws random candidates for a model of this ``CategoryModel.kind``."""

    kind: str | None
    orientations: list[RuleOrientation]
    rng: np.random.Generator

    def _sample_log_uniform(self, lower: float, upper: float, *shape: int) -> Floats:
        return np.exp(self.rng.uniform(np.log(lower), np.log(upper), shape))

    def sample_rules(self, count: int, noise_range: tuple[float, float]) -> Floats:
        theta = np.zeros((count, indices.THETA_SIZE))
        theta[:, RULE_NOISE] = self._sample_log_uniform(*noise_range, count)
        if self.kind == "linear":
            theta[:, CRITERION_1] = self.rng.uniform(-180, 180, count)
        elif self.kind == "bilinear":
            theta[:, [CRITERION_1, CRITERION_2]] = self._sample_log_uniform(0.05, 3, count, 2)
        else:
            theta[:, [CRITERION_1, CRITERION_2]] = self.rng.normal(0, 0.9, (count, 2))
        if self.orientations:
            theta[:, indices.ORIENTATION] = np.resize(self.orientations, (count, 3))
        return theta

    def sample_bounds(self, center: Floats, count: int) -> Floats:
        """Perturb the procedural bound and noise of ``center`` at log-uniform scales."""
        theta, scales = center.repeat(count, axis=-2), self._sample_log_uniform(0.02, 0.6, count, 1)
        theta[..., indices.DEVIATIONS] += scales * self.rng.standard_normal((count, 5))
        # The gradient vanishes as the noise approaches zero.
        noise = theta[..., PROCEDURAL_NOISE].clip(0.05, 0.5)
        theta[..., PROCEDURAL_NOISE] = noise * self._sample_log_uniform(0.1, 2, count)
        theta[..., indices.PERCEPTUAL_PROPORTION] = self.rng.uniform(-0.2, 1.2, count).clip(0, 1)
        return theta

    def inflate_noise(self, theta: Floats) -> Floats:
        """Raise both noise levels enough for the optimizer to move each bound past the nearest stimuli."""
        theta, count = theta.copy(), theta.shape[-2]
        for index, lower, upper in ((RULE_NOISE, 0.01, 0.2), (PROCEDURAL_NOISE, 0.003, 0.1)):
            theta[..., index] = np.maximum(theta[..., index], self._sample_log_uniform(lower, upper, count))
        return theta

    def sample_mixtures(self, rule: Floats, procedural: Floats, count: int) -> Floats:
        """Combine two systems with ``count`` random weights."""
        return combine_systems(rule, procedural, self.rng.uniform(0.1, 0.9, count))

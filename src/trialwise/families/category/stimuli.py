"""The stimulus distributions of the two categories, and the standardized axes that they define."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Self

import numpy as np
import pandas as pd
from pydantic import AfterValidator, Field, model_validator

from trialwise.base.arrays import Floats, Ints
from trialwise.base.errors import InputError
from trialwise.base.settings import Settings
from trialwise.base.text import format_list
from trialwise.io.text import is_missing, normalize_label, to_cell_text

AXES = ["x", "y"]
# Exceeds any measurement, and its fourth power does not overflow.
MAX_ABS_STIMULUS = 1e50
# The likelihood is multimodal, so rounding error from a change of units could select another maximum.
_STIMULUS_DECIMALS = 7
# Prevents an infinite density when a category's stimuli are collinear.
_MIN_VARIANCE = 1e-4

StimulusValue = Annotated[float, Field(ge=-MAX_ABS_STIMULUS, le=MAX_ABS_STIMULUS)]
Variance = Annotated[float, Field(ge=0, le=(2 * MAX_ABS_STIMULUS) ** 2)]


class BivariateNormal(Settings):
    """One category's distribution, in the study's units."""

    mean: tuple[StimulusValue, StimulusValue]
    variance: tuple[Variance, Variance]
    covariance: float = 0.0

    @model_validator(mode="after")
    def _check_covariance(self) -> Self:
        if abs(self.covariance) > np.sqrt(self.variance).prod() * (1 + 1e-9):
            raise ValueError("the covariance exceeds the product of the two SDs. Give variances, not SDs")
        return self

    @property
    def covariance_matrix(self) -> Floats:
        return np.array([[self.variance[0], self.covariance], [self.covariance, self.variance[1]]])


def normalize_category_label(label: str) -> str:
    return normalize_label(to_cell_text(label))


def _validate_category_labels(categories: dict[str, BivariateNormal]) -> dict[str, BivariateNormal]:
    if len(categories) != 2 or len(set(map(normalize_category_label, categories))) != 2:
        raise ValueError("describe two categories, under different labels")
    if missing_labels := [label for label in categories if is_missing(label)]:
        raise ValueError(f"the label {missing_labels[0]!r} is parsed as a missing value. Rename it")
    return categories


Categories = Annotated[dict[str, BivariateNormal], AfterValidator(_validate_category_labels)]


class Stimuli(Settings):
    """The stimulus distributions that a fit stores. The first category is A."""

    categories: Categories = Field(default_factory=dict)
    shared_units: bool = False

    def swap_categories(self) -> Self:
        return self.model_copy(update={"categories": dict(reversed(self.categories.items()))})


def estimate_categories(trials: pd.DataFrame) -> dict[str, BivariateNormal]:
    categories = {}
    for label, points in trials.groupby("category", observed=True)[AXES]:
        (var_x, covariance), (_, var_y) = np.cov(points.to_numpy(dtype=float).T, bias=True).tolist()
        mean = tuple(points.mean())
        categories[str(label)] = BivariateNormal(mean=mean, variance=(var_x, var_y), covariance=covariance)
    if len(categories) < 2:
        raise InputError(
            f"Every remaining trial belongs to {format_list(categories)}. The task needs two categories."
        )
    return categories


@dataclass(frozen=True)
class StimulusSpace:
    """Axes on which the pooled categories have mean 0 and SD 1 (mean variance 1, if units are shared)."""

    stimuli: Stimuli

    @property
    def labels(self) -> list[str]:
        return list(self.stimuli.categories)

    @cached_property
    def _raw_means(self) -> Floats:
        return np.array([category.mean for category in self.stimuli.categories.values()])

    @cached_property
    def center(self) -> Floats:
        return np.asarray(self._raw_means.mean(axis=0))

    @cached_property
    def sd(self) -> Floats:
        within_variance = np.mean([category.variance for category in self.stimuli.categories.values()], 0)
        variance = within_variance + self._raw_means.var(axis=0)
        for axis, sd, center in zip(AXES, np.sqrt(variance), self.center, strict=True):
            if not sd > 1e-12 * abs(center):
                raise InputError(f"`{axis}` is the same for every stimulus. The models need two dimensions.")
        return np.sqrt(np.full(2, variance.mean()) if self.stimuli.shared_units else variance)

    def standardize_points(self, points: Floats) -> Floats:
        return ((points - self.center) / self.sd).round(_STIMULUS_DECIMALS)

    def extract_points(self, trials: pd.DataFrame) -> Floats:
        return self.standardize_points(trials[AXES].to_numpy(dtype=float))

    @cached_property
    def means(self) -> Floats:
        return self.standardize_points(self._raw_means)

    @cached_property
    def covariances(self) -> Floats:
        raw = np.array([category.covariance_matrix for category in self.stimuli.categories.values()])
        values, vectors = np.linalg.eigh((raw / np.outer(self.sd, self.sd)).round(_STIMULUS_DECIMALS))
        floored: Floats = (vectors * values.clip(_MIN_VARIANCE)[:, None]) @ vectors.transpose(0, 2, 1)
        return floored

    def transform_normals(self, category: Ints, normals: Floats) -> Floats:
        """Map pairs of standard normal draws to stimuli of ``category``, which is 0 for A and 1 for B."""
        cholesky_factors = np.linalg.cholesky(self.covariances)[category]
        points: Floats = self.means[category] + np.einsum("nij,nj->ni", cholesky_factors, normals)
        return points

    @property
    def axis_offset(self) -> float:
        """The value of y - x at the origin, or 0 unless the axes share their units."""
        offset = round(float((self.center[1] - self.center[0]) / self.sd[0]), _STIMULUS_DECIMALS)
        return offset * self.stimuli.shared_units

    @property
    def has_canonical_order(self) -> bool:
        """Whether A precedes B in an order that depends on the distributions and not on the labels."""
        key_a, key_b = np.hstack([self.means, self.covariances.reshape(2, -1)]).tolist()
        return bool(key_a <= key_b)

    def encode_labels(self, labels: "pd.Series[str]") -> Ints:
        """Return 1 for A, 2 for B, and 0 for a missing label."""
        column, valid_labels = pd.Categorical(labels), list(map(normalize_category_label, self.labels))
        codes = [valid_labels.index(normalize_category_label(label)) + 1 for label in column.categories]
        return np.array([*codes, 0], dtype=np.int64)[column.codes]

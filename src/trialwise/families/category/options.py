"""The config's ``[options]`` table for the category models."""

from typing import Annotated, Literal

import numpy as np
import pandas as pd
from pydantic import Field

from trialwise.base.errors import InputError
from trialwise.base.settings import Settings
from trialwise.base.text import format_list
from trialwise.families.category import quadratics, stimuli
from trialwise.families.category.orientations import ORIENTATIONS, RuleKind, find_optimal_orientation
from trialwise.families.category.stimuli import AXES, Categories, Stimuli, StimulusSpace
from trialwise.families.category.task import CategoryTask

# With fewer trials, the sample moments can differ widely from the configured ones by chance.
_MIN_VALIDATION_TRIALS = 40
_COMPETITION_CODES = {"symmetric": 0, "literal": 1, "literal-b": -1}


class CategoryOptions(Settings):
    """A fit stores ``stimuli``, so that its parameters keep their scale when applied to other trials."""

    stimuli: Stimuli | None = None

    def encode_mixture(self) -> tuple[float, float, float]:
        """Return Stan's constants for the type of mixture, the type of competition and its sharpness."""
        return 0, 0, 0


class RuleOptions(CategoryOptions):
    """``form`` is the user's orientation. It defaults to ``commonest_form``, which a fit stores."""

    form: str | None = None
    commonest_form: str | None = None


class QuadraticOptions(CategoryOptions):
    variance: Literal["exact", "grt"] = "exact"


class CooperationOptions(RuleOptions, QuadraticOptions):
    rule: RuleKind = "unidimensional"

    def encode_mixture(self) -> tuple[float, float, float]:
        return 1, 0, 0


class CompetitionOptions(CooperationOptions):
    competition: Literal["symmetric", "literal", "literal-b"] = "symmetric"
    sharpness: Annotated[float, Field(ge=1, le=1000)] | None = None

    def encode_mixture(self) -> tuple[float, float, float]:
        return 2, _COMPETITION_CODES[self.competition], self.sharpness or 0


def get_default_orientation(rule: str, options: RuleOptions, space: StimulusSpace) -> str:
    """Return the name of every block's orientation, except where an individual fit selects another."""
    if options.form is not None and options.form not in ORIENTATIONS[rule]:
        raise InputError(
            f"Config setting `options.form`: a {rule} rule has no form {options.form!r}. Choose from "
            f"{format_list(ORIENTATIONS[rule])}."
        )
    name = options.form or options.commonest_form or ""
    return name if name in ORIENTATIONS[rule] else find_optimal_orientation(rule, space)


def match_categories(configured: Categories, trials: pd.DataFrame) -> Categories:
    """Return ``configured`` under the study's labels, or raise InputError if it does not fit ``trials``."""
    labels = pd.Categorical(trials["category"]).categories
    by_label = {stimuli.normalize_category_label(label): value for label, value in configured.items()}
    hint = "Correct them under [task] or [options], or remove them there to have them estimated."
    if set(map(stimuli.normalize_category_label, labels)) != set(by_label):
        raise InputError(
            f"The config's categories are {format_list(configured)}, but the study's {format_list(labels)}. "
            f"{hint}"
        )
    categories = {str(label): by_label[stimuli.normalize_category_label(label)] for label in labels}
    if len(trials) < _MIN_VALIDATION_TRIALS:
        return categories
    space = StimulusSpace(Stimuli(categories=categories))
    points = space.extract_points(trials)
    for axis, values, center, sd in zip(AXES, points.T, space.center, space.sd, strict=True):
        if abs(values.mean()) > 1 or not 0.5 < values.std() < 2:
            raise InputError(
                f"The config's categories give `{axis}` a mean of {center:.4g} and an SD of {sd:.4g}, "
                f"but the study has {trials[axis].mean():.4g} and {trials[axis].std():.4g}. {hint}"
            )
    is_a = quadratics.expand_terms(points) @ quadratics.compute_optimal_bound(space) < 0
    if (accuracy := np.mean(is_a == (space.encode_labels(trials["category"]) == 1))) < 0.4:
        raise InputError(
            f"The config's categories classify only {accuracy:.0%} of the stimuli correctly, so their labels "
            f"seem to be swapped. {hint}"
        )
    return categories


def describe_stimuli(space: StimulusSpace, task: CategoryTask) -> list[str]:
    (a, b), (x, y), (sd_x, sd_y) = space.labels, space.center, space.sd
    source = "are the config's" if task.categories else "were estimated from the stimuli, as normal"
    return [
        f"Category A is {a!r} and B is {b!r}. Their distributions, which give the optimal bound, {source}.",
        f"Parameters are in SDs from the stimulus mean: {x:.4g} with SD {sd_x:.4g} for x, and {y:.4g} "
        f"with SD {sd_y:.4g} for y.",
    ]

"""The public plots. Each takes a fit and returns a matplotlib Figure, without using pyplot."""

from trialwise.plots.model_specific import courses as courses
from trialwise.plots.model_specific import decision_bounds as decision_bounds
from trialwise.plots.posterior import effects, groups, individuals, predictive, traces

# The plots that every family has.
__all__ = ["effects", "groups", "individuals", "predictive", "traces"]

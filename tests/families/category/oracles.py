"""The category models in plain NumPy, in the study's units, computed only from the reported bounds."""

import numpy as np
from scipy.stats import norm


def compute_quadratic_moments(points, bound):
    """Return the mean and variance of a quadratic form in a normal percept."""
    matrix = np.array([[bound["a1"], bound["a3"] / 2], [bound["a3"] / 2, bound["a2"]]])
    linear, noise = np.array([bound["b1"], bound["b2"]]), np.diag([bound["noise_x"], bound["noise_y"]]) ** 2
    slopes = 2 * points @ matrix + linear
    mean = ((points @ matrix) * points).sum(axis=1) + points @ linear + bound["c"] + np.trace(matrix @ noise)
    return mean, ((slopes @ noise) * slopes).sum(axis=1) + 2 * np.trace(matrix @ noise @ matrix @ noise)


def compute_procedural_probability(points, bound, criterial_noise=0):
    mean, variance = compute_quadratic_moments(points, bound)
    return norm.cdf(-mean / np.sqrt(variance + criterial_noise**2))


def compute_rule_probability(points, bound):
    """Return the probability of A. The orientation's name describes the region of that response."""
    x, y = points.T
    name = bound["form"].removeprefix("not-")
    if name == "equal":
        difference = norm(y - x, np.hypot(bound["noise_x"], bound["noise_y"]))
        probability = difference.cdf(bound["highest_gap"]) - difference.cdf(bound["lowest_gap"])
    else:
        probability = 1
        for axis, values in (("x", x), ("y", y)):
            below = norm.cdf(bound[f"criterion_{axis}"], values, bound[f"noise_{axis}"])
            probability = probability * (
                below if f"{axis}-low" in name else 1 - below if f"{axis}-high" in name else 1
            )
    return 1 - probability if bound["form"].startswith("not-") else probability


def compute_rule_weight(rule_probability, procedural_probability, weight, competition=None, sharpness=None):
    if competition is None:
        return np.full(len(rule_probability), weight)
    neutral = {"symmetric": 0.5, "literal": 0, "literal-b": 1}[competition]
    rule_confidence = weight * np.abs(rule_probability - neutral)
    procedural_confidence = (1 - weight) * np.abs(procedural_probability - neutral)
    return (
        (rule_confidence > procedural_confidence).astype(float)
        if sharpness is None
        else 1 / (1 + (procedural_confidence / rule_confidence) ** sharpness)
    )


def compute_probability_a(points, bounds, values, competition=None, sharpness=None):
    """Return the probability of A from a block's rows of decision_bounds.csv and parameter ``values``."""
    if "rate_a" in values:
        return np.full(len(points), values["rate_a"])
    probabilities = [
        compute_rule_probability(points, bound)
        if bound["system"] == "rule"
        else compute_procedural_probability(points, bound, values.get("criterial_noise", 0))
        for bound in bounds
    ]
    if len(probabilities) == 1:
        return probabilities[0]
    weight = compute_rule_weight(*probabilities, values["rule_weight"], competition, sharpness)
    return weight * probabilities[0] + (1 - weight) * probabilities[1]

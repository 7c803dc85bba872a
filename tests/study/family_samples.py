"""A synthetic study of each family: participants P0 to P2, with 100 trials each."""

import numpy as np
import pandas as pd

ROW_COUNT = 300


def make_trial_index():
    return pd.DataFrame(
        {"participant": np.repeat(["P0", "P1", "P2"], 100), "trial": np.tile(range(1, 101), 3)}
    )


def make_selection_study(seed=0):
    rng = np.random.default_rng(seed)
    options = rng.permuted(np.array([["A", "B"], ["C", "D"]])[rng.integers(2, size=ROW_COUNT)], axis=1)
    probabilities = np.vectorize({"A": 0.8, "B": 0.2, "C": 0.7, "D": 0.3}.get)(options)
    choice_indices = rng.integers(2, size=ROW_COUNT)
    return make_trial_index().assign(
        option_1=options[:, 0],
        option_2=options[:, 1],
        response=choice_indices + 1.0,
        feedback=1.0 * (rng.random(ROW_COUNT) < probabilities[range(ROW_COUNT), choice_indices]),
        probability_1=probabilities[:, 0],
        probability_2=probabilities[:, 1],
    )


def make_clock_study(seed=0):
    rng = np.random.default_rng(seed)
    return make_trial_index().assign(
        block=1,
        condition="DEV",
        rt=(3900 * rng.beta(2, 3, ROW_COUNT)).round(),
        reward=1.0 * rng.integers(60, 90, ROW_COUNT) * (rng.random(ROW_COUNT) < 0.5),
    )


def make_category_study(seed=0):
    rng = np.random.default_rng(seed)
    is_b = rng.integers(2, size=ROW_COUNT)
    return make_trial_index().assign(
        x=rng.normal(150 + 40 * is_b, 25).round(1),
        y=rng.uniform(20, 80, ROW_COUNT).round(),
        category=np.array(["A", "B"])[is_b],
        response=np.array(["A", "B"])[is_b ^ (rng.random(ROW_COUNT) < 0.2)],
    )


def make_adaptation_study(seed=0):
    trials = make_trial_index()
    is_field = trials["trial"] > 20
    mean_adaptation = 25 * (1 - 0.9 ** (trials["trial"] - 20).clip(lower=0))
    return trials.assign(
        trial_type=np.where(is_field, "field", "null"),
        perturbation=30.0 * is_field,
        adaptation=np.random.default_rng(seed).normal(mean_adaptation, 4).round(2),
    )


def make_card_sorting_study(seed=0):
    """Simulate win-stay, lose-shift responses. The rule changes every five trials."""
    rng, category, rows = np.random.default_rng(seed), 0, []
    for index in range(ROW_COUNT):
        keys, is_correct = rng.permutation(4)[:3] + 1, category == index // 5 % 3
        rows.append((*keys, float(keys[category]), float(is_correct)))
        category = category if is_correct else (category + rng.integers(1, 3)) % 3
    columns = ["color_key", "shape_key", "number_key", "response", "feedback"]
    return make_trial_index().join(pd.DataFrame(rows, columns=columns))


STUDIES = {
    "card sorting": make_card_sorting_study,
    "selection": make_selection_study,
    "clock": make_clock_study,
    "category": make_category_study,
    "adaptation": make_adaptation_study,
}

"""Fits of q-learning with synthetic draws, so that each group's population is known exactly."""

import numpy as np
import pandas as pd

import trialwise
from trialwise.inference.mcmc.draws import Draws
from trialwise.inference.mcmc.sampling import SamplingResult
from trialwise.inference.posterior.storage import build_tree
from trialwise.workflows.estimation.fit import Fit

TASK = {"schedule": "standard", "blocks": 2}
DRAWS_SHAPE = (2, 100)
# On the probit scale, for alpha_gain, alpha_loss and beta.
CONTROL_ETA, SESSION_EFFECT, AGE_SLOPE = (
    np.array([-0.8, -1.2, -1.5]),
    np.array([0.4, 0, 0]),
    np.array([0, 0, -0.01]),
)
SD, CHANGE_SD = 0.25, 0.15


def build_participants(control_count=12, patient_count=3):
    groups = ["HC"] * control_count + ["Rare disease"] * patient_count
    return pd.DataFrame(
        {
            "participant": [f"secret{number}" for number in range(len(groups))],
            "group": groups,
            "age": 50 + np.arange(len(groups)) * 7 % 23,
            "site": np.resize(["north", "south"], len(groups)),
        }
    )


def build_synthetic_fit(participants=None, session_count=2, **config):
    """Build a fit in which patients' eta is lower by 1, with twice the SD of controls."""
    participants = build_participants() if participants is None else participants
    trials = participants.merge(pd.DataFrame({"session": range(1, session_count + 1)}), how="cross")
    trials = trials.merge(pd.DataFrame({"trial": [1, 2, 3]}), how="cross")
    trials = trials.assign(option_1="A", option_2="B", response=1, feedback=trials.index % 2)
    plan = trialwise.check(trials, config={"seed": 1, "task": TASK} | config).plan
    design, units = plan.design, plan.study.units
    eta = (
        CONTROL_ETA
        + np.outer(units["session"] == "2", SESSION_EFFECT)
        - (units[["group"]] != "HC").to_numpy()
    )
    if "age" in units:
        eta += np.outer(units["age"] - 60, AGE_SLOPE)
    contrast_count = design.sd_contrast_matrix.shape[1]
    arrays = (
        np.linalg.lstsq(design.fixed_effects_matrix, eta)[0].ravel(),
        np.repeat([SD * np.sqrt(2) ** contrast_count, *[CHANGE_SD] * (len(design.random_term_names) - 1)], 3),
        np.full(3 * contrast_count, np.log(2)),
        eta,
        np.zeros(7),
    )
    draws = Draws(*(np.broadcast_to(array, DRAWS_SHAPE + array.shape) for array in arrays))
    diagnostics = pd.DataFrame([["intercept", "group", 1.0, 500.0, 500.0]])
    diagnostics.columns = ["quantity", "level", "r_hat", "ess_bulk", "ess_tail"]
    return Fit(build_tree(plan, SamplingResult(draws, diagnostics, {}), None, (), "2.39"))

"""Synthetic clock studies, and a harness that runs a model's Stan functions on them."""

import numpy as np
import pandas as pd

from tests.families.card_sorting.harness import load_plan_and_program
from trialwise.inference.likelihood.evaluation import open_likelihood
from trialwise.inference.likelihood.simulation import simulate_responses
from trialwise.inference.likelihood.trial_values import compute_trial_moments

CONDITIONS = ("DEV", "IEV", "CEV", "CEVR")


def generate_study(sessions, seed=0, miss_rate=0.1):
    """Generate random responses and rewards. ``sessions`` lists each participant's block lengths."""
    rng = np.random.default_rng(seed)
    rows = [
        (f"P{participant}", block + 1, CONDITIONS[(participant + block) % 4], trial + 1)
        for participant, lengths in enumerate(sessions)
        for block, length in enumerate(lengths)
        for trial in range(length)
    ]
    trials = pd.DataFrame(rows, columns=["participant", "block", "condition", "trial"])
    # Few distinct values, so that ties in rewards and response times are common.
    rt = 100.0 * rng.integers(3, 45, len(trials))
    reward = rng.choice([0.0, 0, 0, 40, 60, 60, 75, 110], len(trials))
    is_missed = rng.random(len(trials)) < miss_rate
    return trials.assign(rt=np.where(is_missed, np.nan, rt), reward=np.where(is_missed, np.nan, reward))


class ModelHarness:
    """A model bound to a study. ``values`` has shape (sessions, free parameters)."""

    def __init__(self, trials, model="clock", **config):
        self.plan, self.program = load_plan_and_program(trials, config, model=model, method="individual")
        self.trials, self.parameters = self.plan.study.trials, self.plan.parameters
        self.sessions = [rows for _, rows in self.trials.groupby("unit")]

    def sample_values(self, seed=0):
        """Sample near the typical values. Unbounded parameters alternate in sign between sessions."""
        typical_eta = self.parameters.to_eta(
            np.array([parameter.typical_value for parameter in self.parameters.free])
        )
        noise = np.random.default_rng(seed).normal(0, 0.3, (len(self.sessions), len(typical_eta)))
        signs = np.where(self.parameters.is_bounded, 1, (-1.0) ** np.arange(len(noise))[:, None])
        return self.parameters.to_values(signs * (typical_eta + noise))

    def label_values(self, values):
        return dict(zip(self.parameters.names, values, strict=True))

    def evaluate(self, values):
        units = self.trials["unit"].to_numpy()
        with open_likelihood(self.program, self.parameters, self.plan.encoded_trials, units) as likelihood:
            return tuple(result[0] for result in likelihood.evaluate_values(values[None]))

    def compute_regressors(self, values):
        return compute_trial_moments(
            self.program, self.parameters, self.plan.options, self.trials, values[None]
        )[0]

    def simulate(self, values, fixed_length, seed=0):
        study = self.plan.study
        arguments = (self.program, self.parameters, self.plan.options, study.family, study.task, self.trials)
        (simulated,) = simulate_responses(*arguments, values[None], seed, fixed_length=fixed_length)
        return simulated

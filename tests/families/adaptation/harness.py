"""Synthetic adaptation studies, and a harness that runs the Stan functions on them."""

from functools import cache, cached_property

import numpy as np
import pandas as pd

from trialwise.families.adaptation.task import SADEGHI_GROUPS, AdaptationTask
from trialwise.families.registry import load_config
from trialwise.inference.cmdstan.program import load_program
from trialwise.inference.likelihood.evaluation import open_likelihood
from trialwise.inference.likelihood.trial_values import compute_trial_moments
from trialwise.workflows.inputs import build_plan, read_study

SCALES = {"perturbation_size": 15.0, "full_adaptation": -100.0, "full_error": 2.5}

load_cached_program = cache(load_program)


def generate_study(lengths, seed=0, alternating=True):
    """Generate random trials with missing measures. Sessions differ in schedule and first direction."""
    rng, sessions = np.random.default_rng(seed), []
    for index, length in enumerate(lengths):
        trial_type = rng.choice(["null", "field", "channel"], length, p=[0.2, 0.55, 0.25])
        trial_type[:3] = ["null", "field", "field"][:length]
        if alternating:
            direction = np.arange(length) + index
        else:
            direction = np.append([0, 1], rng.integers(2, size=length))[:length]
        measures = np.where(rng.random((2, length)) < 0.3, np.nan, rng.normal(0, [[50], [1]], (2, length)))
        measures[:, 0] = 1
        gain = rng.choice([15.0, 15, 15, 7.5, -15], length) * (-1) ** index
        columns = {
            "participant": f"P{index}",
            "trial": np.arange(1, length + 1),
            "trial_type": trial_type,
            "perturbation": np.where(trial_type == "field", gain, 0),
            "direction": np.array(["out", "return"])[direction % 2],
        }
        sessions.append(pd.DataFrame(columns).assign(adaptation=measures[0], error=measures[1]))
    return pd.concat(sessions, ignore_index=True)


def generate_five_groups():
    """Generate one participant with each of the paper's schedules, with placeholder measures."""
    trials = AdaptationTask(schedule="sadeghi2018").generate_group_trials(SADEGHI_GROUPS, None)
    return trials.assign(participant=np.array(SADEGHI_GROUPS)[trials.pop("unit")])


class ModelHarness:
    """One model on one study. Arrays of ``values`` are sessions by free parameters."""

    def __init__(self, trials, model, **options):
        config = load_config({"model": model, "method": "individual", "options": SCALES | options})
        self.plan = build_plan(read_study(trials, config), config)
        self.model, self.options = model, self.plan.options.model_dump()
        self.trials, self.parameters = self.plan.study.trials, self.plan.parameters
        self.sessions = [rows for _, rows in self.trials.groupby("unit")]

    @cached_property
    def program(self):
        return load_cached_program(self.plan.model.stan_file)

    @property
    def typical_values(self):
        row = [parameter.typical_value for parameter in self.parameters.free]
        return np.tile(row, (len(self.sessions), 1))

    def sample_values(self, seed=0):
        """Draw values around the typical ones."""
        eta = self.parameters.to_eta(self.typical_values)
        return self.parameters.to_values(eta + np.random.default_rng(seed).normal(0, 0.3, eta.shape))

    def to_reported_values(self, session_values):
        return self.plan.reported_parameters.tabulate_values(session_values[None]).iloc[0].to_dict()

    def evaluate_likelihood(self, values):
        """Return each session's log-likelihood and gradient."""
        units = self.trials["unit"].to_numpy()
        with open_likelihood(self.program, self.parameters, self.plan.encoded_trials, units) as likelihood:
            return tuple(result[0] for result in likelihood.evaluate_values(values[None]))

    def compute_regressors(self, values):
        arguments = (self.program, self.parameters, self.plan.options, self.trials)
        return compute_trial_moments(*arguments, values[None])[0]

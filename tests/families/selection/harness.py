"""A harness that runs selection models' Stan functions on sessions in the oracles' format."""

from functools import cache

import numpy as np
from hypothesis import strategies as st

from tests.families.sessions import build_trials
from trialwise.families.registry import find_model, load_config
from trialwise.inference.cmdstan.program import load_program
from trialwise.inference.likelihood.evaluation import open_likelihood
from trialwise.inference.likelihood.simulation import simulate_responses
from trialwise.inference.likelihood.trial_values import compute_trial_moments
from trialwise.spec.parameters import resolve_parameters

COLUMNS = ["option_1", "option_2", "response", "feedback"]
REWARD_PROBABILITIES = {"A": 0.8, "B": 0.2, "C": 0.7, "D": 0.3, "E": 0.7}
PAIRS = [
    (first, second) for first in REWARD_PROBABILITIES for second in REWARD_PROBABILITIES if first != second
]

# Any ordered pair of options, and any response, including 0 for a missed trial.
TRIALS = st.builds(
    lambda pair, *outcome: (*pair, *outcome), st.sampled_from(PAIRS), st.integers(0, 2), st.integers(0, 1)
)
STUDIES = st.lists(st.lists(TRIALS, min_size=1, max_size=20), min_size=1, max_size=5)

load_cached_program = cache(load_program)


def generate_sessions(rng, lengths):
    return [
        [(*PAIRS[rng.integers(len(PAIRS))], rng.integers(3), rng.integers(2)) for _ in range(length)]
        for length in lengths
    ]


def sample_interior_values(rng, *shape):
    return rng.uniform(0.02, 0.98, (*shape, 3)) * [1, 1, 30]


def to_trials(sessions):
    return build_trials(sessions, COLUMNS)


def to_sessions(trials):
    rows = trials[COLUMNS].fillna({"response": 0, "feedback": 0})
    return [list(session.itertuples(index=False)) for _, session in rows.groupby(trials["unit"])]


class ModelHarness:
    """A model with the parameters of q-learning."""

    def __init__(self, model="q-learning"):
        config = load_config(model=model)
        self.family, self.model = find_model(config.model, config.own_model)
        self.parameters = resolve_parameters(self.model, config)

    @property
    def program_arguments(self):
        return load_cached_program(self.model.stan_file), self.parameters, self.model.options()

    def evaluate(self, trials, values):
        """Return log-likelihoods and gradients, for ``values`` of shape (sets, sessions, parameters)."""
        program, parameters, options = self.program_arguments
        encoded = self.model.encode_trials(trials, options)
        with open_likelihood(program, parameters, encoded, trials["unit"].to_numpy()) as likelihood:
            return likelihood.evaluate_values(np.asarray(values, dtype=float))

    def compute_moments(self, trials, values):
        return compute_trial_moments(*self.program_arguments, trials, values)

    def simulate(self, trials, values, seed=0, **task):
        settings = self.family.task_class(**task)
        (simulated,) = simulate_responses(
            *self.program_arguments, self.family, settings, trials, values[None], seed, fixed_length=True
        )
        return simulated

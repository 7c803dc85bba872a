"""A harness that runs the card-sorting Stan functions on sessions in the oracles' format."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from hypothesis import strategies as st

from tests.families.sessions import build_trials
from trialwise.families.card_sorting.task import CardSortingTask
from trialwise.families.card_sorting.trial_arrays import KEY_COLUMNS
from trialwise.families.registry import find_model, load_config
from trialwise.inference.cmdstan.program import load_program
from trialwise.inference.likelihood.evaluation import open_likelihood
from trialwise.inference.likelihood.simulation import simulate_responses
from trialwise.inference.likelihood.trial_values import compute_trial_moments
from trialwise.spec.parameters import resolve_parameters
from trialwise.workflows.inputs import build_plan, read_study

COLUMNS = [*KEY_COLUMNS, "response", "feedback"]
load_cached_program = cache(load_program)

# Any card, so most are ambiguous; any response, so some are odd and some missed; any feedback.
KEYS = st.integers(1, 4)
TRIALS = st.tuples(KEYS, KEYS, KEYS, st.integers(0, 4), st.integers(0, 1))
STUDIES = st.lists(st.lists(TRIALS, min_size=1, max_size=14), min_size=1, max_size=5)


def generate_sessions(rng, lengths, max_matches=3):
    """Generate sessions where a key matches at most ``max_matches`` categories, which sets Stan's layout."""
    cards = rng.integers(1, 5, (4000, 3))
    cards = cards[(cards[:, :, None] == cards[:, None]).sum(axis=2).max(axis=1) <= max_matches]
    return [
        np.column_stack(
            [rng.choice(cards, length), rng.integers(0, 5, length), rng.integers(0, 2, length)]
        ).tolist()
        for length in lengths
    ]


def sample_interior_values(variant, rng, *shape):
    return variant.parameters.span * rng.uniform(0.05, 0.95, (*shape, len(variant.parameters.free)))


def load_plan_and_program(study, config=None, participants=None, **settings):
    config = load_config(config, **settings)
    plan = build_plan(read_study(study, config, participants), config)
    return plan, load_cached_program(plan.model.stan_file)


def to_trials(sessions):
    return build_trials(sessions, COLUMNS)


def to_sessions(trials):
    rows = trials[COLUMNS].fillna(0).to_numpy(dtype=int)
    return [session.tolist() for session in np.split(rows, np.flatnonzero(np.diff(trials["unit"])) + 1)]


@dataclass(frozen=True)
class Variant:
    """A model with every parameter free."""

    model: str
    odd_responses: str = "score"
    conventions: str | None = None

    def __str__(self):
        return "-".join([self.model, *self.options.values()])

    @property
    def options(self):
        conventions = {"conventions": self.conventions} if self.conventions else {}
        return {"odd_responses": self.odd_responses} | conventions

    @property
    def parameters(self):
        model = find_model(self.model)[1]
        return resolve_parameters(
            model, load_config({"free": [parameter.name for parameter in model.parameters]})
        )

    def label_values(self, values):
        return dict(zip(self.parameters.names, values, strict=True))

    def evaluate(self, sessions, values):
        """Return log-likelihoods and gradients, for ``values`` of shape (sets, sessions, parameters)."""
        model, trials = self.parameters.model, to_trials(sessions)
        encoded = model.encode_trials(trials, model.options.parse(self.options))
        program, units = load_cached_program(model.stan_file), trials["unit"].to_numpy()
        with open_likelihood(program, self.parameters, encoded, units) as likelihood:
            return likelihood.evaluate_values(np.asarray(values, dtype=float))

    def compute_moments(self, sessions, values):
        """Return each trial's mean and SD of the regressors, over the sets in ``values``."""
        model, values = self.parameters.model, np.asarray(values, dtype=float)
        arguments = (load_cached_program(model.stan_file), self.parameters, model.options.parse(self.options))
        return compute_trial_moments(*arguments, to_trials(sessions), values)

    def simulate(self, trials, values, fixed_length=True, seed=0, **task):
        """Simulate responses to ``trials``, with one row of ``values`` per session."""
        family, model = find_model(self.model)
        arguments = (self.parameters, model.options.parse(self.options), family, CardSortingTask(**task))
        (simulated,) = simulate_responses(
            load_cached_program(model.stan_file),
            *arguments,
            trials,
            values[None],
            seed,
            fixed_length=fixed_length,
        )
        return simulated


MODELS = ("parallel-rl", "weighted-parallel-rl", "category-rl", "attention-updating")
VARIANTS = [
    *(Variant(model, odd) for model in MODELS for odd in ("score", "drop")),
    Variant("attention-updating", conventions="bishara"),
]

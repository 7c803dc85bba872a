import numpy as np
import pandas as pd
import pytest

from tests.families.card_sorting.harness import load_plan_and_program
from trialwise.base.errors import InputError
from trialwise.bundled import bundled
from trialwise.inference.likelihood import simulation
from trialwise.inference.likelihood.simulation import simulate_predictive_scores
from trialwise.study.summary import compute_unit_scores

STUDY_PATH = bundled("data") / "quickstart.csv"

pytestmark = pytest.mark.slow


def tile_true_values(plan, replicate_count):
    truth = pd.read_csv(bundled("data") / "quickstart-truth.csv")
    return np.tile(truth[plan.parameters.names].to_numpy(), (replicate_count, 1, 1))


def test_replicates_at_the_true_values_match_the_observed_scores():
    plan, program = load_plan_and_program(STUDY_PATH, bundled("configs") / "quickstart.toml")
    scores = simulate_predictive_scores(plan, program, tile_true_values(plan, 100), seed=1)
    assert dict(scores.sizes) == {"replicate": 100, "unit": 20, "score": 5}
    observed = compute_unit_scores(plan.study)[scores["score"].to_numpy()].to_numpy()
    mean_residual = (observed - scores.mean("replicate")).mean("unit")
    assert (abs(mean_residual) < 4 * scores.mean("unit").std("replicate")).all()
    expected = scores.sel(score="perseveration").mean("replicate")
    assert np.corrcoef(expected, observed[:, 0])[0, 1] > 0.7


def test_seed_reproduces_the_replicates_and_all_replicates_differ(monkeypatch):
    monkeypatch.setattr(simulation, "_MAX_TRIALS_PER_CALL", 4000)
    plan, program = load_plan_and_program(STUDY_PATH)
    first, repeated, other = (
        simulate_predictive_scores(plan, program, tile_true_values(plan, 5), seed) for seed in (1, 1, 2)
    )
    assert first.equals(repeated)
    assert not first.equals(other)
    assert len(np.unique(first.sel(score="accuracy"), axis=0)) == 5


def test_unknown_schedule_is_rejected():
    plan, program = load_plan_and_program(pd.read_csv(STUDY_PATH).drop(columns="rule"))
    with pytest.raises(InputError, match="schedule is unknown"):
        simulate_predictive_scores(plan, program, tile_true_values(plan, 1), seed=1)

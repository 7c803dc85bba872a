import numpy as np
import pytest

import trialwise
from trialwise.inference.cmdstan.program import load_program
from trialwise.inference.likelihood.evaluation import open_plan_likelihood


@pytest.mark.slow
def test_gradient_vanishes_where_rate_rounds_to_one(tiny_study):
    plan = trialwise.check(tiny_study, model="attention-updating").plan
    # r, p, d and lapse: attention shifts completely, and a small d amplifies the residual weights.
    eta = np.tile([9.0, 9.0, -2.0, -2.0], (1, 8, 1))
    with open_plan_likelihood(plan, load_program(plan.model.stan_file)) as likelihood:
        assert np.abs(likelihood.evaluate_eta(eta)[1][..., :2]).max() < 1e-3

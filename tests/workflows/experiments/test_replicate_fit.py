from dataclasses import replace

import pytest

import trialwise
from trialwise.workflows.experiments import replicate_fit


@pytest.mark.slow
def test_short_fit_is_unconverged_when_its_budgets_are_exhausted(tiny_study, tiny_config, monkeypatch):
    plan = trialwise.check(tiny_study, config=tiny_config | {"sampler": {"chains": 2, "max_draws": 150}}).plan
    monkeypatch.setattr(
        replicate_fit,
        "REPLICATE_CRITERIA",
        replace(replicate_fit.REPLICATE_CRITERIA, max_gradients=1, max_tree_depth=2),
    )
    fit = replicate_fit.fit_replicate(plan, "short", 1)
    assert (len(fit.draws), fit.converged) == (replicate_fit.REPLICATE_CRITERIA.min_ess, False)
    assert fit.draws.get_statistic("n_steps").max() == 3

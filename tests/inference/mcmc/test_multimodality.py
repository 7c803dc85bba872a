import numpy as np
import pytest

import trialwise
from trialwise.inference.approximation.gaussian_posterior import Hierarchy
from trialwise.inference.mcmc.multimodality import find_partitions


@pytest.fixture
def hierarchy(tiny_study):
    plan = trialwise.check(tiny_study).plan
    return Hierarchy(plan.design, plan.parameters)


def test_participant_with_chains_in_separate_modes_is_partitioned(hierarchy):
    eta = np.random.default_rng(0).normal(size=(4, 200, 8, 7))
    eta[3, :, 5, 2] += 7
    (partition,) = find_partitions(hierarchy, eta, (), 0.5)
    assert partition.participant_index == 5
    assert ((partition.compute_gating_logit(eta[:, :, [5]]) > 0).mean(axis=1).round(1) == [0, 0, 0, 1]).all()
    assert find_partitions(hierarchy, eta, (partition,), 0.5) == (partition,)


def test_well_mixed_modes_are_not_partitioned(hierarchy):
    rng = np.random.default_rng(0)
    eta = rng.normal(size=(4, 200, 8, 7))
    eta[:, :, 5, 2] += 7 * rng.integers(2, size=(4, 200))
    assert find_partitions(hierarchy, eta, (), 0.5) == ()

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from trialwise.workflows.comparison.folds import assign_stratified_folds


@given(st.lists(st.integers(0, 2), min_size=1, max_size=30), st.integers(2, 12), st.integers(0, 99))
def test_folds_partition_the_participants_and_are_stratified_by_group(groups, max_folds, seed):
    groups = np.array(groups)
    folds = assign_stratified_folds(range(len(groups)), groups, max_folds, seed)
    assert sorted(index for fold in folds for index in fold) == list(range(len(groups)))
    assert len(folds) == min(max_folds, len(groups))
    assert np.ptp([np.bincount(groups[list(fold)], minlength=3) for fold in folds], axis=0).max() <= 1

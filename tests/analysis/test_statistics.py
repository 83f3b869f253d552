import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from allsvm.analysis.experiment import OuterFold, shuffled_folds
from allsvm.analysis.results import estimate

FOLDS = [OuterFold(np.arange(800), np.arange(200))] * 5


def test_the_interval_is_nadeau_and_bengios():
    # s² = 0.00025, times 1/5 + 200/800, is 0.010607². Student's tables give 2.776 and 4.604.
    values = np.array([0.01, 0.02, 0.03, 0.04, 0.05])
    alone, among_five = estimate(values, FOLDS), estimate(values, FOLDS, n_tests=5)
    assert alone.mean == pytest.approx(0.03)
    assert alone.radius == pytest.approx(2.776 * 0.010607, rel=1e-3)
    assert among_five.radius == pytest.approx(4.604 * 0.010607, rel=1e-3)
    assert alone.is_real and not among_five.is_real


def test_a_lead_of_one_row_in_every_fold_is_not_real():
    assert not estimate(np.full(5, 1 / 200), FOLDS).is_real


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.floats(-1, 1), min_size=5, max_size=5), st.integers(1, 12))
def test_a_difference_is_real_exactly_where_its_interval_excludes_zero(values, n_tests):
    found = estimate(np.array(values), FOLDS, n_tests)
    assert found.is_real == (abs(found.mean) > found.radius)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 6)), max_size=30), st.integers(2, 6))
def test_folds_hold_each_row_out_once_and_keep_each_group_whole(rows, count):
    y, groups = np.array([(0, 0), (1, 1), *rows]).T
    folds = shuffled_folds(count, y, groups, seed=0, copies=None)
    assert sorted(np.concatenate([fold.test for fold in folds])) == list(range(len(y)))
    for train, test in folds:
        assert not set(groups[train]) & set(groups[test])

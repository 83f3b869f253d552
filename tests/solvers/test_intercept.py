"""Problems in which Σβ = 0 is hard to meet."""

import numpy as np
import pytest
from reference import blobs, features_of, unified_primal
from sklearn.metrics.pairwise import rbf_kernel

from allsvm import SVC


@pytest.mark.parametrize("by_class", [(1e3, 1e-4), (1e3, 1e-4, 1e-4), (1, 1, 1e-5), (1e-5, 1, 1)])
def test_a_class_of_tiny_weight_still_gets_the_optimal_intercept(by_class):
    X, y = blobs(45, len(by_class), spread=3.0)
    weights = np.array(by_class)[y]
    optimum = unified_primal(features_of(rbf_kernel(X, gamma=0.1)), y, 1.0, weights=weights)[0]
    model = SVC(gamma=0.1).fit(X, y, weights)
    assert model.certificate_.converged
    assert model.certificate_.dual == pytest.approx(optimum, rel=1e-2)
    assert np.abs(model.intercept_).max() < 10


def test_a_warm_start_that_new_weights_unbalance_converges_in_few_rounds():
    X, y = blobs(4000, 5, n_features=8, spread=1.5)
    model = SVC(200, gamma=0.002, warm_start=True, max_iter=60)
    for fold in range(3):
        weights = np.where(np.arange(len(X)) % 5 == fold, 1e-3, 1.0)
        warm = model.fit(X, y, weights).certificate_
        assert warm.converged
    cold = SVC(200, gamma=0.002).fit(X, y, weights).certificate_
    assert max(warm.dual, cold.dual) <= min(warm.primal, cold.primal)

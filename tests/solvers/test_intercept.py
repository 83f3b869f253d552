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


@pytest.mark.parametrize("machine", ["unified", "crammer-singer", "ovr"])
@pytest.mark.parametrize("seed", range(25))
def test_a_linear_fit_beside_a_class_of_tiny_weight_costs_no_more_than_ignoring_it(machine, seed):
    random = np.random.default_rng(seed)
    X, y = random.normal(size=(200, 5)), 1 * (np.arange(200) >= 12)
    weights = random.choice([0.1, 1, 7], 200) * np.where(y, 1, 10 ** random.uniform(-6, -3))
    model = SVC(0.05, kernel="linear", machine=machine).fit(X, y, weights)
    assert model.certificate_.converged
    # With w = 0 and b = 1, the light rows are short by 2. `tol` allows the others a thousandth.
    shortfalls = (1 - (2 * y - 1) * model.decision_function(X)).clip(0)
    assert weights @ shortfalls <= weights @ np.where(y, 1e-3, 2.0)


def test_a_warm_start_that_new_weights_unbalance_converges_in_few_rounds():
    X, y = blobs(4000, 5, n_features=8, spread=1.5)
    model = SVC(200, gamma=0.002, warm_start=True, max_iter=60)
    for fold in range(3):
        weights = np.where(np.arange(len(X)) % 5 == fold, 1e-3, 1.0)
        warm = model.fit(X, y, weights).certificate_
        assert warm.converged
    cold = SVC(200, gamma=0.002).fit(X, y, weights).certificate_
    assert max(warm.dual, cold.dual) <= min(warm.primal, cold.primal)

"""The linear path on rows like a text's, most of whose features no other row has."""

import numpy as np
import pytest
from scipy import sparse

from allsvm import SVC


def texts(n_own, with_frequent):
    random, y = np.random.default_rng(0), np.arange(2700) % 3
    shared = sparse.random_array((2700, 300), density=0.02, random_state=random).tolil()
    shared[np.arange(2700), 30 * y + random.integers(40, size=2700)] = 1
    owners = random.integers(2000, size=n_own)
    own = sparse.coo_array((random.normal(size=n_own), (owners, np.arange(n_own))), (2700, n_own))
    frequent = random.normal(3, size=(2700, 2 if with_frequent else 0))
    return sparse.hstack([own, shared, sparse.csr_array(frequent)], format="csr"), y


@pytest.mark.parametrize("with_frequent", [False, True])
@pytest.mark.parametrize("n_own", [0, 6000])
def test_the_fit_is_optimal_on_the_features_as_they_were_given(n_own, with_frequent):
    X, y = texts(n_own, with_frequent)
    model = SVC(kernel="linear").fit(X, y)
    weights = model.dual_coef_ @ X[model.support_]
    scores = X @ weights.T + model.intercept_
    np.testing.assert_allclose(model.decision_function(X), scores, atol=1e-6)
    alpha, rival = np.zeros_like(scores), np.arange(3) != y[:, None]
    alpha[model.support_] = -model.dual_coef_.T
    gradient = 1 - scores[np.arange(len(y)), y, None] + scores
    assert gradient[rival & (alpha < 0.5 - 1e-6)].max() <= 1e-3
    assert gradient[rival & (alpha > 0)].min() >= -1e-3


@pytest.mark.parametrize("columns", [slice(0, 6000), slice(-2, None)], ids=["own", "frequent"])
def test_rows_with_one_kind_of_feature_alone_converge(columns):
    X, y = texts(6000, True)
    assert SVC(kernel="linear").fit(X[:, columns], y).certificate_.converged

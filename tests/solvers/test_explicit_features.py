"""A polynomial on few features is solved on w, and still gives a model of support vectors."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from optimality import judged
from reference import clouds
from scipy import sparse
from sklearn import svm
from sklearn.datasets import make_moons
from sklearn.metrics.pairwise import polynomial_kernel

from allsvm import SVC
from allsvm.kernels.named import make_kernel


@settings(derandomize=True, deadline=None, max_examples=25)
@given(width=st.integers(1, 5), degree=st.integers(0, 5), coef0=st.sampled_from([0, 0.3, 2]))
def test_products_of_explicit_features_are_the_kernels_values(width, degree, coef0):
    X, kernel = clouds(9, width, 2)[0], make_kernel("poly", 0.7, degree, coef0)
    features = kernel.explicit_features(X)
    assert features.shape == (9, kernel.n_explicit(width))
    expected = (0.7 * X @ X.T + coef0) ** degree
    np.testing.assert_allclose(features @ features.T, expected, atol=1e-12 * expected.max())


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("machine", ["unified", "crammer-singer", "lee-lin-wahba"])
def test_a_large_c_takes_few_rounds_and_the_certificate_is_the_kernels(machine, form):
    X, y = clouds(1500, 3, 4, 0.5)
    model = SVC(500, kernel="poly", gamma=0.4, coef0=1, machine=machine, max_iter=30)
    proof = model.fit(form(X), y).certificate_
    assert proof.converged
    for verdict in judged(model, X, y):
        assert verdict.violation <= proof.violation + 1e-9 and verdict.imbalance < 1e-6
        assert proof.dual <= verdict.objective <= proof.primal + verdict.doubt


def test_two_classes_are_scikit_learns_svm():
    X, y = make_moons(400, noise=0.3, random_state=0)
    shape = {"gamma": 0.5, "degree": 3, "coef0": 1}
    ours = SVC(3, kernel="poly", tol=1e-7, **shape).fit(X, y)
    theirs = svm.SVC(C=3, kernel="precomputed", tol=1e-7).fit(polynomial_kernel(X, **shape), y)
    expected = theirs.decision_function(polynomial_kernel(X, **shape))
    np.testing.assert_allclose(ours.decision_function(X), expected, atol=1e-3)


def test_features_that_overflow_are_refused_by_the_kernels_name():
    X, y = clouds(400, 2, 3)
    with pytest.raises(ValueError, match="poly kernel's values overflow"):
        SVC(kernel="poly", gamma=1.0).fit(X * [1e120, 0], y)

"""`predict` settles most rows at a low precision, and must still be the argmax of the scores."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import blobs
from scipy import sparse
from sklearn.metrics.pairwise import pairwise_kernels

from allsvm import SVC
from allsvm.kernels.named import make_kernel
from allsvm.machines import Argmax, Votes
from allsvm.machines.winners import IN_DOUBT
from allsvm.model.screens import Screens
from allsvm.model.sums import KernelSums
from allsvm.runtime.threads import Workers


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    n_classes=st.integers(2, 9),
    votes=st.booleans(),
    error=st.sampled_from([0.0, 0.01, 0.3]),
    seed=st.integers(0, 99),
)
def test_no_error_within_the_bound_changes_a_sure_winner(dtype, n_classes, votes, error, seed):
    random, pairs = np.random.default_rng(seed), np.array(list(combinations(range(n_classes), 2)))
    decoder = Votes(pairs) if votes else Argmax()
    n_outputs = len(pairs) if votes or n_classes == 2 else n_classes
    sums, intercept = random.normal(size=(n_outputs, 300)).astype(dtype), np.zeros(n_outputs)
    sums[:, :50] = sums[:, :50].round()  # Ties.
    intercept[1:] = random.normal(size=n_outputs - 1).round()
    winners = decoder.sure_winners(sums, intercept, np.full(300, error))
    is_sure = winners != IN_DOUBT
    assert error or is_sure[50:].all()
    for _ in range(10):
        outputs = sums.T + intercept + error * random.choice([-1, 1], sums.T.shape)
        assert (decoder.scores(outputs).argmax(axis=1) == winners)[is_sure].all()


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    name=st.sampled_from(["rbf", "poly", "poly", "sigmoid"]),
    width=st.sampled_from([1, 3, 8, 40, 200]),
    degree=st.integers(1, 4),
    coef0=st.sampled_from([0.0, 1.0, -0.7]),
    gamma=st.floats(-3, 0.5),
    tails=st.floats(0, 1.5),
    n_kinds=st.sampled_from([3, 400]),
    form=st.sampled_from([np.asarray, np.asarray, sparse.csr_array]),
    seed=st.integers(0, 999),
)
def test_a_screen_is_within_its_bound_of_the_formula(
    name, width, degree, coef0, gamma, tails, n_kinds, form, seed
):
    random = np.random.default_rng(seed)
    kinds, X = (
        random.normal(size=(n, width)) * np.exp(tails * random.normal(size=(n, 1)))
        for n in (n_kinds, 200)
    )
    picks = np.sort(random.integers(n_kinds, size=400))
    weights = np.where(picks < n_kinds / 2, 1.0, -1.0) * random.uniform(0.5, 1, (2, 400))
    kernel = make_kernel(name, 10**gamma / width, degree, coef0)
    sums = KernelSums(kernel, form(kinds[picks]), form(weights), "float64", None, False)
    if screen := Screens(sums).best_for(10**6):
        found, errors = screen.at(form(X), slice(0, len(X)), Workers())
        values = pairwise_kernels(kinds[picks], X, name, filter_params=True, **vars(kernel))
        exact = weights @ values
        assert (abs(found - exact) <= errors + 2e-6 * abs(exact)).all()
        assert np.isfinite(errors).any()


@pytest.mark.parametrize("machine", ["unified", "ovo"])
@pytest.mark.parametrize("kernel", ["rbf", "poly", "linear"])
def test_rows_on_a_boundary_get_the_class_that_the_scores_give(kernel, machine):
    X, y = blobs(300)
    model = SVC(10, kernel=kernel, machine=machine, precision="float64").fit(X, y)
    inside, outside = X[y == 0][:50], X[y == 1][:50]
    rows = [np.tile(X, (30, 1)), 1e12 * X]
    for _ in range(30):  # Bisection, to far below float32's precision.
        rows.append(middle := (inside + outside) / 2)
        is_first = model.decision_function(middle).argmax(axis=1)[:, None] == 0
        inside, outside = np.where(is_first, middle, inside), np.where(is_first, outside, middle)
    rows = np.concatenate(rows)
    np.testing.assert_array_equal(model.predict(rows), model.decision_function(rows).argmax(axis=1))
    assert np.mean(model.model_.sure_winners(rows[:9000]) == IN_DOUBT) < 0.02


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("machine", ["unified", "ovo"])
@pytest.mark.parametrize("kernel", ["rbf", "poly", "sigmoid", "linear"])
@pytest.mark.filterwarnings("ignore:The kernel is not positive")
def test_one_value_that_is_not_finite_is_refused_among_many_rows(kernel, machine, value):
    X = np.random.default_rng(0).integers(3, size=(9000, 40)).astype(float)
    X[:, 7] = 0  # No weight falls on this feature.
    model = SVC(kernel=kernel, degree=2, machine=machine).fit(X[:90], np.arange(90) % 3)
    X[-5, 7] = value
    for rows in (X, X[-9:], np.asfortranarray(X), sparse.csr_array(X)):
        with pytest.raises(ValueError, match="NaN|infinity"):
            model.predict(rows)

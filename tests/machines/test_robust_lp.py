"""The two linear programs."""

import cvxpy as cp
import numpy as np
import pytest
from primals import Primal, assert_bounds_hold, outputs_of
from reference import blobs
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel

from allsvm import SVC

pytestmark = [
    pytest.mark.parametrize("machine", ["k-rlp", "m-rlp"]),
    pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning"),
]


def uneven(n_rows=70, **settings):
    X, y = blobs(n_rows, 5, **{"spread": 1.5, **settings})
    return X, np.minimum(y, 2)


def objective_of(model, X, primal, class_weight=1.0):
    """The primal objective of the model as it predicts."""
    outputs = cp.Constant(outputs_of(model, X))
    loss = primal.robust_loss(outputs, model.machine == "m-rlp", class_weight).value
    weights = model.coef_ if model.kernel == "linear" else model.dual_coef_
    return loss if np.isinf(model.C) else abs(weights).sum() + model.C * loss


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize(
    ("kernel", "C"), [("linear", 1e-4), ("linear", 0.5), ("linear", np.inf), ("rbf", 3.0)]
)
def test_the_model_reaches_the_optimum_of_its_primal(machine, kernel, C, intercept, weighted):
    X, y = uneven()
    weights = np.random.default_rng(1).choice([0, 0.3, 1, 4], len(y)) if weighted else np.ones(70)
    factors = np.array([1, 3, 0.5]) if weighted else np.ones(3)
    features = X if kernel == "linear" else rbf_kernel(X, X[weights > 0], gamma=0.3)
    primal = Primal(features, y, C, intercept, weights)
    optimum, _ = primal.robust_lp(machine == "m-rlp", factors)

    model = SVC(C, machine=machine, kernel=kernel, gamma=0.3, fit_intercept=intercept)
    model.set_params(class_weight=dict(enumerate(factors))).fit(X, y, weights)
    assert_bounds_hold(model, optimum)
    assert model.certificate_.gap < 1e-7
    assert objective_of(model, X, primal, factors) == pytest.approx(optimum, rel=1e-6)
    assert intercept or not model.intercept_.any()
    assert machine == "k-rlp" or abs(model.intercept_.sum()) < 1e-9


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_without_a_penalty_separable_classes_cost_nothing(machine, kernel):
    X, y = blobs(60, 3, spread=0.1 if kernel == "linear" else 2)
    model = SVC(np.inf, machine=machine, kernel=kernel, gamma=1.0).fit(X, y)
    assert model.certificate_.primal == model.certificate_.gap == 0
    assert model.is_decided(X).all()
    assert model.score(X, y) == 1


@pytest.mark.parametrize("C", [0.2, np.inf])
@pytest.mark.parametrize("stop", [{"max_iter": 1}, {"max_iter": 2}, {"max_time": 1e-9}])
def test_an_early_stop_warns_and_keeps_true_bounds(machine, stop, C):
    X, y = uneven(400, n_features=60, spread=12)
    optimum = SVC(C, machine=machine, kernel="linear").fit(X, y).certificate_.primal
    with pytest.warns(ConvergenceWarning, match=next(iter(stop))):
        model = SVC(C, machine=machine, kernel="linear", **stop).fit(X, y)
    assert_bounds_hold(model, optimum)
    assert objective_of(model, X, Primal(X, y, C)) == pytest.approx(model.certificate_.primal)


@pytest.mark.parametrize("shape", [(3300, 3), (40, 300)])
def test_rounds_over_many_rows_or_many_features_end_at_the_optimum(machine, shape):
    X, y = uneven(shape[0], n_features=shape[1])
    optimum, _ = Primal(X, y, 0.5).robust_lp(machine == "m-rlp")
    rounds = []
    model = SVC(0.5, machine=machine, kernel="linear").fit(X, y, callback=rounds.append)
    assert_bounds_hold(model, optimum)
    assert len(rounds) == model.n_iter_[0] > 1
    assert rounds[0].gap > 1e-4 > rounds[-1].gap


@pytest.mark.parametrize("C", [1e-3, 1.0, np.inf])
@pytest.mark.parametrize("kernel", ["linear", "rbf", "precomputed"])
def test_the_answer_depends_on_neither_order_nor_repeats(machine, kernel, C):
    X, y = uneven(40)
    X = np.column_stack([X, X[:, 0]])  # A copied column makes many optima.
    counts = np.random.default_rng(0).integers(0, 4, len(y))
    repeated = np.random.default_rng(1).permutation(np.repeat(np.arange(len(y)), counts))

    def scores(rows, weights):
        every = rbf_kernel(X, gamma=0.3)[:, rows] if kernel == "precomputed" else X
        model = SVC(C, machine=machine, kernel=kernel, gamma=0.3)
        return model.fit(every[rows], y[rows], weights).decision_function(every)

    expected = scores(np.arange(len(y)), counts)
    np.testing.assert_allclose(scores(repeated, None), expected, rtol=1e-7, atol=1e-7)


def test_sparse_and_shifted_features_give_the_same_scores(machine):
    X, y = uneven(n_features=8, seed=1)  # Its optimum is unique, so rounding breaks no tie.
    X[np.abs(X) < 2] = 0
    model = SVC(machine=machine, kernel="linear", decision_function_shape="ovo")
    expected = model.fit(X, y).decision_function(X)
    for same in (sparse.csr_array(X), X + 1e6):
        np.testing.assert_allclose(model.fit(same, y).decision_function(same), expected, atol=1e-6)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_the_features_unit_only_rescales_C(machine, unit):
    X, y = uneven()
    expected = SVC(machine=machine, kernel="linear").fit(X, y).certificate_.primal
    scaled = SVC(1 / unit, machine=machine, kernel="linear").fit(X * unit, y)
    assert scaled.certificate_.primal * unit == pytest.approx(expected)


def test_the_penalty_leaves_noise_features_out(machine):
    X, y = blobs(90, 3, n_features=2, spread=0.2, seed=3)
    X = np.column_stack([X, 0.1 * np.random.default_rng(0).normal(size=(90, 50))])
    model = SVC(0.2, machine=machine, kernel="linear").fit(X, y)
    assert model.coef_[:, :2].any()
    assert not model.coef_[:, 2:].any()


@pytest.mark.parametrize(("kernel", "n_rows"), [("rbf", 4000), ("linear", 110_000)])
def test_a_program_past_the_limit_is_refused(machine, kernel, n_rows):
    with pytest.raises(ValueError, match="too large.*200,000 constraints and 20,000,000"):
        SVC(machine=machine, kernel=kernel).fit(*blobs(n_rows))


def test_overflowing_kernel_values_are_named(machine):
    X, y = uneven()
    with pytest.raises(ValueError, match="poly kernel.*Scale"):
        SVC(machine=machine, kernel="poly", degree=200, gamma=10.0).fit(X, y)

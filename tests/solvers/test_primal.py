"""The linear kernel's solver, by each of its ways alone, against the primal in cvxpy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from optimality import judged
from primals import QUADRATIC, Primal, assert_bounds_hold, outputs_of
from reference import blobs, clouds, unified_primal
from scipy import sparse
from sklearn.datasets import make_classification
from sklearn.exceptions import ConvergenceWarning

from allsvm import SVC, NotSeparableError
from allsvm.machines import Machine, Table
from allsvm.solvers.primal import ascent, coordinate, newton

JOINT = ["vapnik", "crammer-singer", "lee-lin-wahba", "ovr", "ecoc", "k-svcr"]


def take_only(way, monkeypatch):
    for name in ("_STEPS", "_STEPS_IF_HOPEFUL"):
        monkeypatch.setattr(ascent, name, 1e9 if way == "coordinates" else 0)
    if way == "conjugate gradients":
        monkeypatch.setattr(newton, "_LARGEST_FACTOR", 0)


def rows_for(way):
    """With rare features, Newton's method can factor only the Gram matrix of its moves."""
    X, y = blobs(100, 4, 5, spread=1.5)
    if way != "woodbury":
        return X, X, y
    rare = sparse.random_array((100, 400), density=0.006, random_state=np.random.default_rng(0))
    X = sparse.hstack([sparse.csr_array(X[:, :1]), rare], format="csr")
    return X, X.toarray(), y


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("name", JOINT)
def test_each_way_reaches_the_optimum(name, intercept, monkeypatch):
    (machine, solve), weights = QUADRATIC[name], np.random.default_rng(0).uniform(0.5, 2, 100)
    for way in ("coordinates", "cholesky", "woodbury", "conjugate gradients"):
        X, dense, y = rows_for(way)
        optimum, outputs = solve(Primal(dense, y, 3, intercept, weights))
        take_only(way, monkeypatch)
        model = SVC(3, kernel="linear", machine=machine, tol=1e-6, fit_intercept=intercept)
        proof = model.fit(X, y, weights).certificate_
        assert proof.converged and proof.gap < 1e-5, way
        assert_bounds_hold(model, optimum)
        np.testing.assert_allclose(outputs_of(model, X) - model.intercept_, outputs, atol=1e-3)


def assert_optimal(model, X, y, weights=None):
    assert model.certificate_.converged
    for verdict in judged(model, X, y, weights):
        assert verdict.violation <= model.tol and verdict.imbalance < 1e-6
        assert (
            model.certificate_.dual <= verdict.objective <= model.certificate_.primal * (1 + 1e-9)
        )


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    machine=st.sampled_from(["unified", "crammer-singer", "lee-lin-wahba", "ovr"]),
    shape=st.tuples(st.integers(30, 600), st.integers(1, 25), st.integers(2, 9)),
    log_C=st.floats(-3, 3),
    log_units=st.floats(0, 2),
    seed=st.integers(0, 99),
)
def test_any_c_and_units_meet_the_conditions_of_an_optimum(machine, shape, log_C, log_units, seed):
    random, (X, y) = np.random.default_rng(seed), clouds(*shape, spread=0.5)
    X *= 10 ** random.uniform(-log_units, log_units, X.shape[1])
    weights = random.choice([0, 1, 1, 3], len(y))
    weights[:9] = 1
    model = SVC(10**log_C, kernel="linear", machine=machine).fit(X, y, weights)
    assert_optimal(model, X, y, weights)


@pytest.mark.parametrize("n_classes", [2, 8])
def test_a_large_c_on_overlapping_classes_takes_few_rounds(n_classes):
    X, y = make_classification(3000, 25, n_informative=10, n_classes=n_classes, random_state=0)
    assert_optimal(SVC(1000, kernel="linear", max_iter=30).fit(X, y), X, y)


def test_momentum_spares_coordinate_steps_half_their_rounds(monkeypatch):
    X, y = clouds(300, 20, 5, 0.3)
    take_only("coordinates", monkeypatch)
    model = SVC(30, kernel="linear").fit(X, y)
    assert_optimal(model, X, y)
    monkeypatch.setattr(coordinate, "_FIRST_ROUND_WITH_MOMENTUM", -1)
    assert 2 * model.n_iter_[0] < SVC(30, kernel="linear").fit(X, y).n_iter_[0]


def test_rounds_that_hold_only_some_rows_reach_the_optimum(monkeypatch):
    X, y = clouds(400, 60, 6, 0.3)
    take_only("coordinates", monkeypatch)
    monkeypatch.setattr(coordinate, "_MOST_MULTIPLIERS", 700)
    assert_optimal(SVC(0.1, kernel="linear").fit(X, y), X, y)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_warm_start_along_c_reaches_each_optimum(n_classes):
    X, y = blobs(200, n_classes, spread=2)
    model = SVC(kernel="linear", warm_start=True, tol=1e-6)
    for C in (0.01, 100, 100, 1):
        optimum, _ = unified_primal(X, y, C)
        assert model.set_params(C=C).fit(X, y).certificate_.primal == pytest.approx(optimum, 1e-5)


def test_a_hard_margin_is_met_or_shown_to_be_impossible():
    X, y = clouds(300, 5, 3, 4.0)
    optimum, _ = Primal(X, y, np.inf).vapnik()
    model = SVC(np.inf, kernel="linear", machine="vapnik").fit(X, y)
    assert model.certificate_.primal == pytest.approx(optimum, rel=5e-3)
    with pytest.raises(NotSeparableError):
        model.fit(*clouds(300, 5, 3, 0.3))


@pytest.mark.parametrize("loss", ["sum", "max"])
def test_dense_codes_give_the_model_of_their_gram_matrix(loss):
    random, (X, y) = np.random.default_rng(0), blobs(80)
    table = Table(random.normal(size=(3, 4, 3)), 1.0, random.choice([0, 1, 2], (3, 4)), loss)

    class Drawn(Machine):
        def table(self, classes):
            return table

    on_w = SVC(30, kernel="linear", machine=Drawn(), tol=1e-7).fit(X, y)
    on_gram = SVC(30, kernel="precomputed", machine=Drawn(), tol=1e-7).fit(X @ X.T, y)
    assert on_w.certificate_.primal == pytest.approx(on_gram.certificate_.primal, rel=1e-6)


@pytest.mark.parametrize("way", ["coordinates", "conjugate gradients", "cholesky"])
def test_the_model_does_not_depend_on_the_number_of_threads(way, monkeypatch):
    X, y = clouds(9000, 70, 3, 0.2)
    take_only(way, monkeypatch)
    one, two = (SVC(0.01, kernel="linear", n_jobs=n).fit(X, y).coef_ for n in (1, 2))
    np.testing.assert_array_equal(one, two)


@pytest.mark.parametrize("far", [1.0, 1e4])
def test_rows_that_are_rounded_to_float32_give_the_optimum_of_the_rows_as_given(far, monkeypatch):
    monkeypatch.setattr("allsvm.backends.linear._FLOAT32_FROM_VALUES", 0)
    X, y = clouds(1000, 12, 3, 0.4)
    X[1, 0] *= far
    assert_optimal(SVC(kernel="linear", max_iter=100).fit(X, y), X, y)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_a_clock_with_no_intercept_to_absorb_it_stands_in_for_one(n_classes):
    X, y = clouds(300, 4, n_classes, 0.5)
    with_clock = np.c_[X, np.full(len(X), 1.7e9)]
    model = SVC(kernel="linear", fit_intercept=False).fit(with_clock, y)
    optimum, _ = unified_primal(X, y, 1.0)
    assert model.certificate_.converged and model.certificate_.gap < 1e-3
    assert_bounds_hold(model, optimum)


def test_a_fit_that_stops_amid_newtons_rounds_returns_nearly_the_optimum():
    X, y = make_classification(20000, 30, n_informative=10, random_state=0)
    whole = SVC(10, kernel="linear", max_iter=40).fit(X, y)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        stopped = SVC(10, kernel="linear", max_iter=whole.n_iter_[0] - 2).fit(X, y)
    assert next(judged(stopped, X, y)).objective < 1.01 * whole.certificate_.dual

"""Offsets, a squared loss and a priced intercept on w, against the primal written out in cvxpy."""

import cvxpy as cp
import numpy as np
import pytest
from reference import blobs, minimise
from scipy import sparse

from allsvm import svm
from allsvm.backends.linear import LinearBackend
from allsvm.backends.rows import TrainingRows
from allsvm.kernels.named import make_kernel
from allsvm.machines import Table
from allsvm.problem.problem import Problem
from allsvm.problem.program import Program
from allsvm.runtime.threads import Workers
from allsvm.solvers.fit import solve
from allsvm.solvers.primal import ascent, newton
from allsvm.solvers.settings import Settings

N_ROWS = 90
X, CLASSES = blobs(N_ROWS, 3, 4)
TARGETS = X @ [1, -2, 0, 0.5] + np.random.default_rng(0).normal(size=N_ROWS)
ONE, TWO = 0 * CLASSES, np.minimum(CLASSES, 1)
RARE = sparse.random_array((N_ROWS, 400), density=0.006, random_state=np.random.default_rng(0))
SIGNS = (2 * np.eye(3) - 1)[:, :, None] * np.eye(3)
RIVALS = [[np.eye(3)[y] - np.eye(3)[m] for m in range(3) if m != y] for y in range(3)]


def regression(scale=1.0, **terms):
    return ONE, Table(
        [[[1], [-1]]], -0.2 * scale, offsets=-scale * (TARGETS[:, None] + 50), **terms
    )


PROGRAMS = {
    "epsilon": regression(),
    "epsilon squared": regression(squared=True),
    "large targets": regression(1e3),
    "nu regression": (
        ONE,
        Table(
            [[[1, 1], [-1, 1]]],
            0,
            offsets=TARGETS[:, None] * [-1, 0],
            balance=[0, 0.4],
            intercept_only=1,
        ),
    ),
    "one class": (ONE, Table([[[1]]], 0, balance=0.3)),
    "nu classes": (TWO, Table([[[-1, -1]], [[1, -1]]], 0, balance=[0, -0.55], intercept_only=1)),
    "one-vs-rest squared": (CLASSES, Table(SIGNS, squared=True)),
    "rivals squared": (CLASSES, Table(RIVALS, squared=True)),
    "two rivals with offsets": (
        TWO,
        Table([[[1, -1]], [[-1, 1]]], offsets=X[:, :2] / 3, squared=True),
    ),
    "worst rival with offsets": (CLASSES, Table(RIVALS, loss="max", offsets=X[:, :3] / 3)),
}


def problem_of(name, intercept):
    (labels, table), costs = PROGRAMS[name], np.random.default_rng(0).uniform(0.5, 2, N_ROWS)
    balance = table.balance * costs.sum() if table.balance.any() else None
    return table, Problem(Program(table), labels, costs, intercept, table.offsets, balance)


def optimum_of(table, problem, features):
    """The objective, and the outputs less their intercept."""
    w, b = cp.Variable((features.shape[1], table.n_outputs)), cp.Variable(table.n_outputs)
    f = (
        features @ w
        + np.ones((N_ROWS, 1)) @ b[None]
        + (0 if table.offsets is None else table.offsets)
    )
    codes, margins = table.codes.dense()[problem.labels], table.margin[problem.labels]
    read = [cp.sum(cp.multiply(codes[:, j], f), axis=1) for j in range(codes.shape[1])]
    losses = cp.pos(margins.T - cp.vstack(read))
    losses = cp.square(losses) if table.squared else losses
    by_row = cp.max(losses, axis=0) if table.loss == "max" else cp.sum(losses, axis=0)
    price = 0 if problem.balance is None else problem.balance @ b
    fixed = [w[:, t] == 0 for t in range(table.n_weighted, table.n_outputs)]
    objective = cp.sum_squares(w) / 2 + price + problem.row_costs @ by_row
    return minimise(objective, fixed + [b == 0] * (not problem.fit_intercept)), features @ w.value


def solved(problem, rows, kernel, start=None, **settings):
    backend = LinearBackend(TrainingRows(kernel, rows, np.arange(N_ROWS)), Workers())
    return solve(problem, backend, Settings(**settings), start)


def assert_brackets(proof, optimum):
    room = 1e-7 * (1 + abs(optimum))
    assert proof.dual - room <= optimum <= proof.primal + room


def assert_is_the_optimum(solution, optimum, outputs):
    assert solution.certificate.converged and solution.certificate.gap < 1e-5
    assert_brackets(solution.certificate, optimum)
    found = solution.scores - solution.intercept
    np.testing.assert_allclose(found, outputs, atol=1e-3 * (1 + np.abs(outputs).max()))


@pytest.mark.parametrize(
    ("name", "intercept"),
    [(name, True) for name in PROGRAMS] + [("epsilon", False), ("one-vs-rest squared", False)],
)
def test_each_way_reaches_the_optimum(name, intercept, monkeypatch):
    table, problem = problem_of(name, intercept)
    mixed = sparse.hstack([sparse.csr_array(X[:, :1] + 3), RARE], format="csr")
    for rows, features in ((X + 3, X + 3), (mixed, mixed.toarray())):
        expected = optimum_of(table, problem, features)
        for steps, largest_factor in ((1e3, 4096), (0, 4096), (0, 0)):
            monkeypatch.setattr(ascent, "_STEPS", steps)
            monkeypatch.setattr(ascent, "_STEPS_IF_HOPEFUL", steps)
            monkeypatch.setattr(ascent, "_PASSES_OF_A_CHEAP_STEP", 0)
            monkeypatch.setattr(newton, "_LARGEST_FACTOR", largest_factor)
            assert_is_the_optimum(solved(problem, rows, make_kernel("linear"), tol=1e-7), *expected)


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_polynomial_has_true_bounds_after_any_round_and_goes_on_from_there(name):
    (table, problem), kernel = problem_of(name, True), make_kernel("poly", 0.1, 2, 1.0)
    expected = optimum_of(table, problem, kernel.explicit_features(X))
    for rounds in (0, 1, 2):
        stopped = solved(problem, X, kernel, tol=1e-7, max_rounds=rounds)
        assert_brackets(stopped.certificate, expected[0])
        assert_is_the_optimum(solved(problem, X, kernel, stopped.state, tol=1e-7), *expected)


@pytest.mark.parametrize("name", ["SVR", "NuSVR", "OneClassSVM"])
def test_every_row_as_a_landmark_gives_the_exact_model_of_one_class(name):
    exact, approximate = (
        getattr(svm, name)(tol=1e-6, n_components=count).fit(X, TARGETS) for count in (None, N_ROWS)
    )
    assert approximate.certificate_.converged and approximate.certificate_.approximate
    method = "decision_function" if name == "OneClassSVM" else "predict"
    np.testing.assert_allclose(*(getattr(m, method)(X) for m in (exact, approximate)), atol=1e-3)


def test_a_regression_on_many_rows_keeps_the_landmarks_that_it_drew():
    rows = np.random.default_rng(0).uniform(-3, 3, (10_000, 1))
    model = svm.SVR(n_components=20, epsilon=0.01).fit(rows, np.sin(rows[:, 0]))
    np.testing.assert_allclose(model.predict(rows), np.sin(rows[:, 0]), atol=0.02)

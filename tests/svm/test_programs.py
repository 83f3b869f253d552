"""Each estimator solves the program of its docstring, written out here in cvxpy."""

from itertools import combinations

import cvxpy as cp
import numpy as np
import pytest
from optimality import gram_of
from primals import assert_bounds_hold
from reference import blobs, features_of, minimise
from scipy import sparse
from svm_optimality import judged

from allsvm import svm

X, LABELS = blobs(45, 3)
X *= abs(X) > 0.5
VALUES = 50 + np.sin(X[:, 0]) + X[:, 1] * X[:, 2] / 3
WEIGHTS = np.resize([1.0, 0.3, 2.5, 0.0, 1.0], len(X))
GRAM = gram_of(X, X, {"kernel": "rbf", "gamma": 0.3})
C, NU, EPSILON, CLASS_WEIGHT = 2.0, 0.4, 0.2, {0: 3.0, 1: 0.5, 2: 1.0}
BY_CLASS = np.array(list(CLASS_WEIGHT.values()))[LABELS]
# So wide that the rows stay sparse for the solver.
SPARSE = sparse.hstack([sparse.csr_array(X), sparse.csr_array((len(X), 1000))], format="csr")
# The rows that a fit is given, its kernel, and features whose products are that kernel.
FORMS = {
    "dense": (X, "rbf", features_of(GRAM)),
    "sparse": (SPARSE, "rbf", features_of(GRAM)),
    "precomputed": (GRAM, "precomputed", features_of(GRAM)),
    "linear": (X, "linear", X),
}


def output(features):
    w, b = cp.Variable(features.shape[1]), cp.Variable()
    return cp.sum_squares(w) / 2, b, features @ w + b


def pairs():
    for r, s in combinations(range(3), 2):
        signs = 1.0 * (r == LABELS) - (s == LABELS)
        yield signs, abs(signs) * WEIGHTS


def svc(features):
    total = 0
    for signs, weights in pairs():
        penalty, _, f = output(features)
        total += minimise(penalty + C * weights * BY_CLASS @ cp.pos(1 - cp.multiply(signs, f)))
    return total


def nu_svc(features):
    total = 0
    for signs, weights in pairs():
        (penalty, _, f), rho = output(features), cp.Variable()
        total += minimise(penalty + weights @ (cp.pos(rho - cp.multiply(signs, f)) - NU * rho))
    return total


def svr(features):
    penalty, _, f = output(features)
    return minimise(penalty + C * WEIGHTS @ cp.pos(cp.abs(f - VALUES) - EPSILON))


def nu_svr(features):
    (penalty, _, f), epsilon = output(features), cp.Variable()
    return minimise(penalty + C * WEIGHTS @ (NU * epsilon + cp.pos(cp.abs(f - VALUES) - epsilon)))


def one_class(features):
    penalty, b, f = output(features)
    return minimise(penalty + WEIGHTS @ (NU * b + cp.pos(-f)))


def assert_reaches(optimum, model, rows, y):
    assert model.certificate_.converged
    assert_bounds_hold(model, optimum)
    for verdict in judged(model, rows, y, WEIGHTS):
        assert verdict.objective == pytest.approx(optimum, rel=1e-5, abs=1e-6)
        assert verdict.violation <= model.tol


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "estimator, parameters, y, primal",
    [
        (svm.SVC, {"C": C, "class_weight": CLASS_WEIGHT}, LABELS, svc),
        (svm.NuSVC, {"nu": NU}, LABELS, nu_svc),
        (svm.SVR, {"C": C, "epsilon": EPSILON}, VALUES, svr),
        (svm.NuSVR, {"C": C, "nu": NU}, VALUES, nu_svr),
        (svm.OneClassSVM, {"nu": NU}, None, one_class),
    ],
    ids=lambda value: value.__name__ if isinstance(value, type) else "",
)
def test_a_kernel_estimator_reaches_its_optimum(estimator, parameters, y, primal, form):
    rows, kernel, features = FORMS[form]
    model = estimator(kernel=kernel, gamma=0.3, tol=1e-8, **parameters).fit(rows, y, WEIGHTS)
    assert_reaches(primal(features), model, rows, y)


def linear_outputs(count):
    """With a constant feature of 3."""
    w = cp.Variable((X.shape[1] + 1, count))
    return cp.sum_squares(w) / 2, np.column_stack([X, np.full(len(X), 3)]) @ w


@pytest.mark.parametrize("rows", [X, SPARSE], ids=["dense", "sparse"])
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge", "crammer_singer"])
def test_linear_svc_reaches_its_optimum(loss, rows):
    (penalty, f), own = linear_outputs(3), np.eye(3)[LABELS]
    if loss == "crammer_singer":
        worst = cp.max(1 - own + f, axis=1) - cp.sum(cp.multiply(own, f), axis=1)
        losses, choice = cp.multiply(BY_CLASS, worst), {"multi_class": loss}
    else:
        hinges = cp.pos(1 - cp.multiply(2 * own - 1, f)) ** (1 if loss == "hinge" else 2)
        costs = np.where(own, BY_CLASS[:, None], 1)
        losses, choice = cp.sum(cp.multiply(costs, hinges), axis=1), {"loss": loss}
    model = svm.LinearSVC(C=C, class_weight=CLASS_WEIGHT, intercept_scaling=3, tol=1e-8, **choice)
    model.fit(rows, LABELS, WEIGHTS)
    assert_reaches(minimise(penalty + C * WEIGHTS @ losses), model, rows, LABELS)


@pytest.mark.parametrize("rows", [X, SPARSE], ids=["dense", "sparse"])
@pytest.mark.parametrize("loss, power", [("", 1), ("squared_", 2)])
def test_linear_svr_reaches_its_optimum(loss, power, rows):
    penalty, f = linear_outputs(1)
    losses = cp.pos(cp.abs(f[:, 0] - VALUES) - EPSILON) ** power
    model = svm.LinearSVR(C=C, epsilon=EPSILON, intercept_scaling=3, tol=1e-8)
    model.set_params(loss=f"{loss}epsilon_insensitive").fit(rows, VALUES, WEIGHTS)
    assert_reaches(minimise(penalty + C * WEIGHTS @ losses), model, rows, VALUES)

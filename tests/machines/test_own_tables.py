"""Tables that we do not ship, against the general primal."""

from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from primals import Primal, assert_bounds_hold, outputs_of
from reference import blobs, features_of, minimise
from sklearn.metrics.pairwise import rbf_kernel

from allsvm import SVC
from allsvm.machines import CodeLoss, Codes, Machine, Part, Table

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


@dataclass(frozen=True, eq=False)
class Given(Machine):
    codes: Any
    margin: Any = 1.0
    cost: Any = 1.0
    loss: str = "sum"
    penalty: str = "l2"

    def parts(self, classes):
        return [Part(Table(self.codes, self.margin, self.cost, self.loss), penalty=self.penalty)]

    def decoder(self, classes):
        n_outputs = Table(self.codes).n_outputs
        return CodeLoss(np.ones((len(classes), n_outputs)))


def loss_of(machine, dense, f, y, weights):
    total = 0
    for own, codes in enumerate(dense):
        rows = np.flatnonzero(y == own)
        ones = np.ones((len(rows), 1))
        short = cp.pos(ones * machine.margin[own] - f[rows] @ codes.T)
        costs = cp.multiply(ones * machine.cost[own], short)
        total += weights[rows] @ (cp.max if machine.loss == "max" else cp.sum)(costs, axis=1)
    return total


@st.composite
def cases(draw):
    K, J, T = draw(st.integers(2, 4)), draw(st.integers(1, 4)), draw(st.integers(1, 5))
    random = np.random.default_rng(draw(st.integers(0, 10_000)))
    kind = draw(st.sampled_from(["signs", "real", "shared", "centred signs", "centred"]))
    codes = random.choice([-1.0, 0, 0, 1], (K, J, T))
    if kind == "real":
        codes = random.normal(size=(K, J, T))
    elif kind == "shared":
        codes[:, :, 0] = random.normal(size=(K, 1))
    dense = codes
    if kind.startswith("centred"):
        outputs = random.integers(0, T, (K, J, 1))
        values = random.choice([-1.0] if kind == "centred" else [-1.0, 1.0, 0.4], (K, J, 1))
        codes = Codes(outputs, values, T, centred=True)
        dense = values * (np.eye(T)[outputs[:, :, 0]] - 1 / T)
    margin = random.choice([-0.5, 0, 0.5, 1, 1, 2], (K, J))
    cost = random.choice([0, 0.25, 1, 1, 3], (K, J))
    loss, penalty = draw(st.sampled_from(["sum", "max"])), draw(st.sampled_from(["l2", "l2", "l1"]))
    X, y = blobs(20, K, 3, seed=random.integers(100))
    return Given(codes, margin, cost, loss, penalty), dense, X, y, random.choice([0.5, 1, 3], 20)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(cases(), st.sampled_from(["linear", "rbf"]), st.booleans(), st.sampled_from([0.01, 1, 30]))
def test_any_table_reaches_the_optimum_of_the_general_primal(case, kernel, intercept, C):
    machine, dense, X, y, weights = case
    l1, gram = machine.penalty == "l1", rbf_kernel(X, gamma=0.5)
    features = X if kernel == "linear" else gram if l1 else features_of(gram)
    w, _, f = Primal(features, y, C, intercept).outputs(dense.shape[2])
    penalty = cp.sum(cp.abs(w)) if l1 else cp.sum_squares(w) / 2
    optimum = minimise(penalty + C * loss_of(machine, dense, f, y, weights))

    model = SVC(C, machine=machine, kernel=kernel, gamma=0.5, fit_intercept=intercept, tol=1e-7)
    model.fit(X, y, weights)
    assert_bounds_hold(model, optimum)
    near = pytest.approx(optimum, rel=1e-4, abs=1e-4 * C)
    assert model.certificate_.primal == near
    assert model.certificate_.dual == near
    outputs = outputs_of(model, X)
    loss = loss_of(machine, dense, cp.Constant(outputs), y, weights).value
    if l1:
        found = abs(model.coef_ if kernel == "linear" else model.dual_coef_).sum()
    else:
        found = np.vdot(model.dual_coef_.T, (outputs - model.intercept_)[model.support_]) / 2
    assert found + C * loss == near


@pytest.mark.parametrize("loss", ["sum", "max"])
@pytest.mark.parametrize("tol", [1e-3, 1e-7])
def test_codes_that_read_many_outputs_do_not_stall_just_short_of_tol(loss, tol):
    X, y = blobs(20, 3, 3)
    for seed in range(150):
        random = np.random.default_rng(seed)
        codes, cost = random.choice([-1.0, 0, 1], (3, 3, 5)), random.choice([1, 3], (3, 3))
        model = SVC(30, machine=Given(codes, 1.0, cost, loss), gamma=0.5, tol=tol).fit(X, y)
        assert model.certificate_.converged, seed


def test_dense_codes_survive_the_sparse_form():
    dense = np.random.default_rng(0).choice([-2.0, 0, 0, 1], (3, 4, 5))
    assert np.array_equal(Codes.from_dense(dense).dense(), dense)


@pytest.mark.parametrize(
    ("machine", "cause"),
    [
        (Given(np.ones((3, 2))), "shape"),
        (Given(np.full((3, 1, 1), np.nan)), "finite"),
        (Given(np.ones((3, 1, 1)), cost=-1), "negative"),
        (Given(np.ones((3, 1, 1)), loss="mean"), "sum"),
        (Given(np.ones((2, 1, 1))), "2 of 3 classes"),
    ],
)
def test_a_faulty_table_is_refused_by_its_cause(machine, cause):
    with pytest.raises(ValueError, match=cause):
        SVC(machine=machine).fit(*blobs())


@pytest.mark.parametrize("n_outputs", [1, 2, 4])
def test_outputs_that_do_not_fit_the_decoder_are_refused(n_outputs):
    class Mismatched(Machine):
        def table(self, classes):
            return Table(np.random.default_rng(0).normal(size=(3, 2, n_outputs)))

    with pytest.raises(ValueError, match="decoder"):
        SVC(machine=Mismatched()).fit(*blobs())

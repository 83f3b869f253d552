"""Offsets, a squared loss and a balance in the dual solver, against primals written in cvxpy."""

from functools import cache

import cvxpy as cp
import numpy as np
import pytest
from reference import features_of, minimise
from sklearn.metrics.pairwise import rbf_kernel

from allsvm.backends.cpu.backend import CpuBackend
from allsvm.backends.full_gram import FullGramBackend
from allsvm.backends.rows import TrainingRows
from allsvm.kernels.named import make_kernel
from allsvm.machines import Codes, Table
from allsvm.problem.problem import Problem
from allsvm.problem.program import Program
from allsvm.runtime.threads import Workers
from allsvm.solvers.fit import solve
from allsvm.solvers.settings import Settings

GAMMA, NU, EPSILON = 0.3, 0.3, 0.1
NAMES = ["epsilon", "squared epsilon", "nu-regression", "one-class", "nu", "squared hinge"]


def rows(count):
    random = np.random.default_rng(0)
    X = random.normal(size=(count, 3))
    values = 3 + np.sin(2 * X[:, 0]) + X[:, 1] + 0.2 * random.normal(size=count)
    return X, values, random.choice([0, 0.5, 1, 2], count, p=[0.05, 0.3, 0.4, 0.25])


def problem_of(name, values, costs, scale=1.0):
    y, offsets = np.zeros(len(values), np.int64), -scale * values[:, None]
    if name in ("nu", "squared hinge"):
        y = (values < 3).astype(np.int64)
    table = {
        "epsilon": lambda: Table(
            Codes.from_dense([[[1], [-1]]]), -EPSILON * scale, offsets=offsets
        ),
        "squared epsilon": lambda: Table(
            Codes.from_dense([[[1], [-1]]]), -EPSILON * scale, squared=True, offsets=offsets
        ),
        "nu-regression": lambda: Table(
            Codes.from_dense([[[1, 1], [-1, 1]]]),
            0.0,
            offsets=offsets * [1, 0],
            balance=[0, NU],
            intercept_only=1,
        ),
        "one-class": lambda: Table(Codes.from_dense([[[1]]]), 0.0, balance=NU),
        "nu": lambda: Table(
            Codes.from_dense([[[1, -1]], [[-1, -1]]]), 0.0, balance=[0, -NU], intercept_only=1
        ),
        "squared hinge": lambda: Table(Codes.from_dense([[[1]], [[-1]]]), 1.0, squared=True),
    }[name]()
    balance = table.balance * costs.sum() if table.balance.any() else None
    return Problem(Program(table), y, costs, True, table.offsets, balance)


def loss_of(name, f, other, values, costs):
    """With the price of the intercept. That of `f` is `other[0]`, and ε or ρ is `other[1]`."""
    signs, mass = np.where(values < 3, -1, 1), NU * costs.sum()
    return {
        "epsilon": lambda: costs @ cp.pos(cp.abs(f - values) - EPSILON),
        "squared epsilon": lambda: costs @ cp.square(cp.pos(cp.abs(f - values) - EPSILON)),
        "nu-regression": lambda: costs @ cp.pos(cp.abs(f - values) - other[1]) + mass * other[1],
        "one-class": lambda: costs @ cp.pos(-f) + mass * other[0],
        "nu": lambda: costs @ cp.pos(other[1] - cp.multiply(signs, f)) - mass * other[1],
        "squared hinge": lambda: costs @ cp.square(cp.pos(1 - cp.multiply(signs, f))),
    }[name]()


@cache
def optimum_of(name, count, C):
    X, values, weights = rows(count)
    features = features_of(rbf_kernel(X, gamma=GAMMA))
    w, other = cp.Variable(features.shape[1]), cp.Variable(2)
    loss = loss_of(name, features @ w + other[0], other, values, C * weights)
    return minimise(cp.sum_squares(w) / 2 + loss)


def objective_of(name, solution, X, values, costs):
    beta, gram = solution.coefficients[:, 0], rbf_kernel(X, gamma=GAMMA)
    f, other = gram @ beta + solution.intercept[0], np.append(solution.intercept, 0)
    return beta @ gram @ beta / 2 + loss_of(name, cp.Constant(f), other, values, costs).value


def data_of(X):
    return TrainingRows(make_kernel("rbf", GAMMA), X, np.arange(len(X)))


def solved(name, count, C, scale=1.0, backend=None, **settings):
    X, values, weights = rows(count)
    backend = backend or FullGramBackend(data_of(X), Workers())
    return solve(problem_of(name, values, C * weights, scale), backend, Settings(**settings))


@pytest.mark.parametrize("C", [1, 100])
@pytest.mark.parametrize("name", NAMES)
def test_each_table_reaches_its_primals_optimum(name, C):
    X, values, weights = rows(120)
    solution, optimum = solved(name, 120, C, tol=1e-6), optimum_of(name, 120, C)
    proof, rounding = solution.certificate, 1e-7 * abs(optimum)
    assert proof.converged and proof.gap < 1e-4
    assert proof.dual - rounding <= optimum <= proof.primal + rounding
    assert proof.primal == pytest.approx(objective_of(name, solution, X, values, C * weights))
    assert not solution.coefficients[:, 1:].any()


@pytest.mark.parametrize("name", NAMES)
def test_newtons_methods_reach_it_too(name, monkeypatch):
    monkeypatch.setattr("allsvm.solvers.block._PATIENCE", 0.0)
    monkeypatch.setattr("allsvm.solvers.block._LEAST_WORK", 1.0)
    proof = solved(name, 120, 100, tol=1e-6).certificate
    assert proof.converged and proof.primal == pytest.approx(optimum_of(name, 120, 100), rel=1e-4)


@pytest.mark.parametrize("name", NAMES)
def test_blocks_agree_with_the_whole_and_bound_it_wherever_they_stop(name):
    X, values, weights = rows(2500)
    whole = solved(name, 2500, 1).certificate
    for rounds in (0, 1, 3, -1):
        solution = solved(
            name, 2500, 1, backend=CpuBackend(data_of(X), Workers(), 2**26), max_rounds=rounds
        )
        proof = solution.certificate
        assert proof.dual <= whole.primal
        assert whole.dual <= objective_of(name, solution, X, values, weights) <= proof.primal + 1e-6
    assert proof.converged and proof.gap < 0.01


@pytest.mark.parametrize("scale", [1e-3, 1e6])
@pytest.mark.parametrize("name", ["epsilon", "nu-regression"])
def test_a_regression_scales_with_its_targets(name, scale):
    X = rows(2500)[0]
    backend = CpuBackend(data_of(X), Workers(), 2**26)
    scaled = solved(name, 2500, scale, scale, backend, tol=1e-3 * scale, max_rounds=60)
    assert scaled.certificate.converged
    np.testing.assert_allclose(scaled.scores / scale, solved(name, 2500, 1).scores, atol=0.02)


def test_a_balance_that_no_multipliers_meet_is_refused():
    X, values, weights = rows(120)
    values[10:] = 4  # Too few rows of one class are left to carry half of the mass.
    with pytest.raises(ValueError, match="balance"):
        solve(problem_of("nu", values, weights), FullGramBackend(data_of(X), Workers()), Settings())


def assert_agrees_with_the_cpu(name, backend):
    ours, theirs = (
        solved(name, 1500, 1, backend=backend).certificate,
        solved(name, 1500, 1).certificate,
    )
    assert ours.converged and max(ours.dual, theirs.dual) <= min(ours.primal, theirs.primal)


@pytest.mark.parametrize("name", ["squared epsilon", "nu-regression"])
def test_torch_agrees(name):
    module = pytest.importorskip("allsvm.backends.torch.backend")
    with module.TorchBackend(data_of(rows(1500)[0]), "torch:cpu", 2**24, False) as backend:
        assert_agrees_with_the_cpu(name, backend)


def test_dask_agrees():
    distributed = pytest.importorskip("distributed")
    from allsvm.backends.dask.backend import DaskBackend

    local = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with distributed.Client(**local):
        for name in ("squared epsilon", "nu-regression"):
            with DaskBackend(data_of(rows(1500)[0]), Workers(), 2**24, False, True) as backend:
                assert_agrees_with_the_cpu(name, backend)

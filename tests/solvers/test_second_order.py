"""Blocks on which coordinate steps crawl, against the primal written out in cvxpy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from primals import QUADRATIC, Primal, assert_bounds_hold, outputs_of
from reference import blobs, features_of
from sklearn.metrics.pairwise import rbf_kernel

from allsvm import SVC
from allsvm.runtime.linalg import factorise, solve_factorised
from allsvm.solvers.newton import methods


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    """Steps alone would solve problems that are small enough for cvxpy."""
    monkeypatch.setattr("allsvm.solvers.block._PATIENCE", 0.5)


def spy_on(monkeypatch, name):
    results, function = [], getattr(methods, name)

    def spy(*arguments):
        results.append(function(*arguments))
        return results[-1]

    monkeypatch.setattr(methods, name, spy)
    return results


def assert_solves(name, intercept=True):
    X, y = blobs(100, 4, spread=1.5)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    machine, solve = QUADRATIC[name]
    features = features_of(rbf_kernel(X, gamma=0.05))
    optimum, outputs = solve(Primal(features, y, 300, intercept, weights))
    model = SVC(300, machine=machine, gamma=0.05, tol=1e-7, fit_intercept=intercept)
    model.fit(X, y, weights)
    assert model.certificate_.converged and model.certificate_.gap < 1e-5
    assert_bounds_hold(model, optimum)
    np.testing.assert_allclose(outputs_of(model, X) - model.intercept_, outputs, atol=1e-3)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("name", ["vapnik", "crammer-singer", "lee-lin-wahba", "ovr"])
def test_the_active_set_reaches_the_optimum(monkeypatch, name, intercept):
    settled = spy_on(monkeypatch, "solve_by_active_set")
    assert_solves(name, intercept)
    assert settled and all(settled)


@pytest.mark.parametrize("name", ["vapnik", "crammer-singer"])
def test_an_active_set_that_gives_up_half_way_spoils_nothing(monkeypatch, name):
    monkeypatch.setattr("allsvm.solvers.newton.active_set._MOST_STEPS", 2)
    settled, faces = spy_on(monkeypatch, "solve_by_active_set"), spy_on(monkeypatch, "solve_face")
    assert_solves(name)
    assert settled == [False] and faces


@settings(derandomize=True, deadline=None, max_examples=25)
@given(size=st.integers(1, 90))
def test_a_factor_solves_its_system_and_an_indefinite_matrix_has_none(size):
    random = np.random.default_rng(size)
    rows, right = random.normal(size=(size, size)), random.normal(size=size)
    matrix = rows @ rows.T / size + np.eye(size)
    factor = np.triu(matrix)
    assert factorise(factor)
    expected = np.linalg.solve(matrix, right)
    np.testing.assert_allclose(solve_factorised(factor, right), expected, atol=1e-12)
    matrix[-1, -1] = -1
    assert not factorise(matrix)

"""Coordinate ascent where plain steps would crawl, judged from the fitted model alone."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from optimality import judged
from reference import blobs, clouds

from allsvm import SVC
from allsvm.machines import Table
from allsvm.machines.table import own_minus_rival
from allsvm.problem.problem import Problem
from allsvm.problem.program import Program
from allsvm.solvers.intercept.balance import balance
from allsvm.solvers.intercept.centring import centre_amid


def assert_optimal(model, X, y):
    assert model.certificate_.converged
    assert max(verdict.violation for verdict in judged(model, X, y)) <= model.tol


@pytest.mark.parametrize("n_rows", [1200, 3500])
def test_a_polynomials_far_rows_cost_few_rounds(n_rows):
    X, y = clouds(n_rows, 20, 3)
    X[::200] *= 30
    assert_optimal(SVC(kernel="poly", gamma=0.05, max_iter=80).fit(X, y), X, y)


@pytest.mark.parametrize("machine", ["unified", "crammer-singer"])
def test_ordered_classes_at_a_large_c_need_no_newton(machine, monkeypatch):
    monkeypatch.setattr("allsvm.solvers.block._PATIENCE", 1e9)
    X = np.random.default_rng(0).normal(size=(700, 7))
    y = np.digitize(X[:, 0] + X[:, -1] / 2, np.linspace(-1.5, 1.5, 7))
    X = X[:, :-1]
    assert_optimal(SVC(100, gamma=0.15, machine=machine, max_iter=20).fit(X, y), X, y)


def test_rows_with_more_rivals_than_a_stage_takes_reach_the_optimum():
    X, y = blobs(900, 150, n_features=10)
    assert_optimal(SVC(gamma=0.05).fit(X, y), X, y)


def test_a_far_row_moves_neither_the_centre_nor_the_typical_distance():
    X = np.random.default_rng(0).normal(size=(40, 5))
    near, X[0] = X[1:].copy(), 1e4
    centre = centre_amid.py_func(X @ X.T, np.zeros(40), True, np.zeros(40))
    expected = ((near - near.mean(axis=0)) ** 2).sum(axis=1)
    assert np.median(centre.distances[1:]) == pytest.approx(np.median(expected), rel=0.3)
    assert expected.min() < centre.typical < expected.max()


@settings(derandomize=True, deadline=None, max_examples=20)
@given(n_classes=st.integers(2, 6), loss=st.sampled_from(["sum", "max"]), seed=st.integers(0, 99))
def test_balancing_takes_off_the_imbalance_and_keeps_the_bounds(n_classes, loss, seed):
    random, labels = np.random.default_rng(seed), np.arange(60) % n_classes
    table = Table(own_minus_rival(n_classes), 1.0, loss=loss)
    problem = Problem(Program(table), labels, np.ones(60), True)
    alpha = problem.clip(random.uniform(0.1, 0.6, (60, n_classes - 1)))
    imbalance = random.normal(0, 0.01, n_classes)
    imbalance -= imbalance.mean()
    rows, new = balance(problem, alpha, imbalance)
    added = np.einsum("ij,ijt->t", new - alpha[rows], table.codes.dense()[labels[rows]])
    np.testing.assert_allclose(added, -imbalance, atol=1e-12)
    assert new.min() >= 0 and (new.sum(axis=1) if loss == "max" else new).max() <= 1 + 1e-12

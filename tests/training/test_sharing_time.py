"""A machine's parts share `max_time`. The clock here is the test's own."""

import time
from dataclasses import replace
from itertools import count

import numpy as np
import pytest
from optimality import judged
from reference import clouds
from sklearn.exceptions import ConvergenceWarning

from allsvm import SVC
from allsvm.machines.base import EveryPair
from allsvm.solvers.settings import Settings
from allsvm.training import parts


def test_a_slow_pair_gets_the_time_that_the_others_leave(monkeypatch):
    X, y = clouds(600, 4, 10)
    seconds = [0.0]

    def first_pair_is_slow(now):
        seconds[0] += now.part == 0

    monkeypatch.setattr(time, "monotonic", lambda: seconds[0])
    model = SVC(100, machine="ovo", kernel="linear", fit_intercept=False, max_time=12, n_jobs=1)
    model.fit(X * [1, 30, 1, 5], y, callback=first_pair_is_slow)
    assert model.certificate_.converged
    assert 1 < seconds[0] < 12  # Three times its share of 45 is under a second.
    assert max(verdict.violation for verdict in judged(model, X * [1, 30, 1, 5], y)) <= model.tol


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_pairs_that_the_time_does_not_reach_cost_no_step_each(fit_intercept, monkeypatch):
    X, y = clouds(400, 3, 40)
    costs = np.random.default_rng(0).uniform(1, 3, (40, 40)) * (1 - np.eye(40))
    made, part_at = count(), EveryPair.__getitem__
    monkeypatch.setattr(EveryPair, "__getitem__", lambda *a: (next(made), part_at(*a))[1])
    model = SVC(machine="ovo", costs=costs, fit_intercept=fit_intercept, max_time=1e-9)
    monkeypatch.setattr(Settings, "is_overdue", lambda _: True)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model.fit(X, y)
    assert next(made) < 10
    # Each row of the zero model falls short by 1 against each rival.
    assert model.certificate_.primal == pytest.approx(costs[y].sum())


def test_warm_pairs_that_the_time_does_not_reach_keep_their_model_at_no_step_each(monkeypatch):
    X, y = clouds(400, 3, 40)
    model = SVC(machine="ovo", warm_start=True, decision_function_shape="ovo").fit(X, y)
    expected = model.decision_function(X)
    monkeypatch.delattr(parts, "solve_part")
    monkeypatch.setattr(Settings, "is_overdue", lambda _: True)
    for _ in range(2):  # The start is handed on, too.
        with pytest.warns(ConvergenceWarning, match="max_time"):
            model.set_params(max_time=1e-9).fit(X, y)
        np.testing.assert_allclose(model.decision_function(X), expected, atol=1e-6)


def test_max_time_is_not_blamed_where_max_iter_leaves_a_pair_with_smos_model(monkeypatch):
    solve_part = parts.solve_part

    def no_better_than_smo(*arguments):
        part = solve_part(*arguments)
        proof = replace(part.certificate, primal=np.inf, converged=False)
        return part._replace(certificate=proof, stopped_by="max_iter")

    monkeypatch.setattr(parts, "solve_part", no_better_than_smo)
    with pytest.warns(ConvergenceWarning, match="max_iter was reached"):
        SVC(1e3, machine="ovo", gamma=0.5, tol=1e-14, max_iter=10).fit(*clouds(90, 2, 3))

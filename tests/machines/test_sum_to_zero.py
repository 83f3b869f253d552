"""The machines whose scores sum to zero. test_quadratic_machines.py has their primals."""

import numpy as np
import pytest
from optimality import judged
from reference import blobs

from allsvm import SVC
from allsvm.machines import Classes, Reinforced, resolve
from allsvm.problem.program import Program
from allsvm.solvers.acceleration import Acceleration

SUM_TO_ZERO = ["lee-lin-wahba", "ats", "atm", "adm", "mmr", "reinforced"]


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize(("gamma", "end"), [(0.0, "lee-lin-wahba"), (1.0, "mmr")])
def test_reinforced_meets_its_two_ends_once_rescaled(gamma, end, intercept):
    X, y = blobs(60, 4, spread=1.5)
    settings = {"fit_intercept": intercept, "tol": 1e-8}
    found = SVC(3 * 0.7, machine=Reinforced(gamma), **settings).fit(X, y).decision_function(X)
    expected = SVC(0.7, machine=end, **settings).fit(X, y).decision_function(X)
    np.testing.assert_allclose(found, 3 * expected, atol=1e-5)


@pytest.mark.parametrize("gamma", [-0.1, 1.5, np.nan])
def test_reinforced_takes_a_gamma_from_0_to_1(gamma):
    with pytest.raises(ValueError, match="0 ≤ gamma ≤ 1"):
        Reinforced(gamma)


@pytest.mark.parametrize("machine", SUM_TO_ZERO)
def test_a_compiled_code_has_two_terms_however_many_the_classes(machine):
    table = resolve(machine).table(Classes(np.arange(300), np.ones(300)))
    costs = np.random.default_rng(0).random(table.cost.shape)
    compiled = Program(table.replaced(cost=costs)).constraints
    assert compiled.outputs.shape[2] + compiled.shared_outputs.shape[1] == 2


@pytest.mark.parametrize("machine", ["lee-lin-wahba", "adm"])
def test_accelerated_rounds_end_at_the_optimum(machine, monkeypatch):
    steps, step = [], Acceleration.step
    monkeypatch.setattr(Acceleration, "step", lambda *given: steps.append(1) or step(*given))
    monkeypatch.setattr("allsvm.solvers.working_set._BLOCK_ROWS", 128)
    X, y = blobs(900, 8, 8, spread=1.0)
    model = SVC(10, machine=machine, gamma=0.05, cache_size=1).fit(X, y)
    assert steps and model.certificate_.converged
    assert all(verdict.violation <= model.tol for verdict in judged(model, X, y))

"""`costs` and `loss="squared_hinge"`, against each machine's primal."""

import numpy as np
import pytest
from primals import QUADRATIC, Primal, assert_bounds_hold, outputs_of
from reference import blobs, features_of
from sklearn.metrics.pairwise import rbf_kernel

from allsvm import SVC

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

COSTS = np.array([[0, 1, 5, 0.2], [3, 0, 0, 1], [1, 2, 0, 0.5], [8, 1, 1, 0]])
WITHOUT_RIVALS, OF_THE_WORST = ["mmr", "ecoc", "ordinal"], ["crammer-singer", "atm", "adm"]
NAMES = [name for name in QUADRATIC if name != "k-svcr-narrow"]
CASES = [(name, COSTS, False) for name in NAMES if name not in WITHOUT_RIVALS] + [
    (name, None if name in WITHOUT_RIVALS else COSTS, True)
    for name in NAMES
    if name not in OF_THE_WORST
]


@pytest.mark.parametrize(
    ("kernel", "intercept", "weighted"),
    [("linear", True, True), ("linear", False, False), ("rbf", True, False), ("rbf", False, True)],
)
@pytest.mark.parametrize(("name", "costs", "squared"), CASES)
def test_a_machine_reaches_its_optimum(name, costs, squared, kernel, intercept, weighted):
    machine, solve = QUADRATIC[name]
    X, y = blobs(24, 4)
    weights = np.random.default_rng(1).choice([0, 0.3, 1, 4], len(y)) if weighted else np.ones(24)
    features = X if kernel == "linear" else features_of(rbf_kernel(X, gamma=0.3))
    by_class = np.where(y == 2, 3.0 if weighted else 1.0, 1.0)
    optimum, outputs = solve(
        Primal(features, y, 2.0, intercept, weights * by_class, costs, squared)
    )

    model = SVC(2.0, machine=machine, kernel=kernel, gamma=0.3, fit_intercept=intercept, tol=1e-7)
    model.set_params(costs=costs, loss="squared_hinge" if squared else "hinge")
    model.set_params(class_weight={2: 3.0} if weighted else None).fit(X, y, weights)
    assert_bounds_hold(model, optimum)
    assert model.certificate_.gap < 1e-5
    np.testing.assert_allclose(outputs_of(model, X) - model.intercept_, outputs, atol=2e-4)

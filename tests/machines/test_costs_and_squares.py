"""`costs` and `loss="squared_hinge"`, against each machine's primal."""

import numpy as np
import pandas as pd
import pytest
from primals import QUADRATIC, Primal, assert_bounds_hold, outputs_of
from reference import blobs, features_of
from sklearn import svm
from sklearn.metrics.pairwise import rbf_kernel

from allsvm import SVC
from allsvm.machines import Reinforced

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
@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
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


@pytest.mark.parametrize("machine", ["k-rlp", "m-rlp"])
def test_a_linear_program_reaches_its_optimum_under_costs(machine):
    X, y = blobs(24, 4)
    optimum, _ = Primal(X, y, 2.0, costs=COSTS).robust_lp(joint=machine == "m-rlp")
    model = SVC(2.0, machine=machine, kernel="linear", costs=COSTS).fit(X, y)
    assert model.certificate_.primal == pytest.approx(optimum, rel=1e-6)


def test_a_squared_loss_is_of_the_machines_own_margin():
    X, y = blobs(24, 4)
    primal = Primal(X, y, 2.0, squared=True)
    w, _, f = primal.outputs(4)
    optimum, _ = primal.quadratic(w, 2 + primal.behind(f), primal.rival)
    model = SVC(2.0, machine="weston-watkins", loss="squared_hinge", kernel="linear", tol=1e-7)
    assert model.fit(X, y).certificate_.primal == pytest.approx(optimum, rel=1e-5)


@pytest.mark.parametrize("machine", ["unified", "ovo", "ovr", "k-svcr"])
def test_with_two_classes_costs_are_scikit_learns_class_weights(machine):
    X, y = blobs(60, 2, spread=1)
    ours = SVC(machine=machine, costs=[[0, 0.5], [4, 0]], tol=1e-8).fit(X, y)
    theirs = svm.SVC(class_weight={0: 0.5, 1: 4}, tol=1e-8).fit(X, y)
    np.testing.assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-4)


@pytest.mark.parametrize("machine", ["unified", "crammer-singer", "lee-lin-wahba", "ovo"])
def test_a_class_that_costs_nothing_to_miss_is_not_predicted(machine):
    X, y = blobs(40, 2)
    assert SVC(machine=machine, costs=[[0, 0], [1, 0]]).fit(X, y).predict(X).all()


def test_a_pair_in_which_no_mistake_costs_anything_has_the_zero_model():
    X, y = blobs(60, 3)
    model = SVC(machine="ovo", costs=[[0, 0, 1], [0, 0, 2], [1, 3, 0]]).fit(X, y)
    assert model.certificate_.converged
    assert not outputs_of(model, X)[:, 0].any()


@pytest.mark.parametrize("machine", ["unified", "adm", "ovo"])
def test_a_class_without_weight_takes_its_costs_with_it(machine):
    X, y = blobs(60, 4)
    rest, settings = [0, 2, 3], {"machine": machine, "tol": 1e-8}
    expected = SVC(costs=COSTS[np.ix_(rest, rest)], **settings).fit(X[y != 1], y[y != 1])
    found = SVC(costs=COSTS, **settings).fit(X, y, sample_weight=y != 1).decision_function(X)
    np.testing.assert_allclose(found[:, rest], expected.decision_function(X), atol=1e-6)


def test_a_table_of_costs_is_read_by_label_and_may_have_more_classes():
    X, y = blobs(30, 3)
    # As `read_csv(index_col=0)` gives it: the header is text.
    table = pd.DataFrame(COSTS, columns=list("0123")).iloc[[2, 0, 3, 1], ::-1]
    assert np.array_equal(SVC(costs=table).fit(X, y).costs_, COSTS[:3, :3])


_TABLE = pd.DataFrame(COSTS)


@pytest.mark.parametrize(
    ("costs", "message"),
    [
        (COSTS[:3, :3], r"shape \(3, 3\), and y has 4 classes"),
        ([1, 2, 3, 4], "shape"),
        ([[0, 1], [1]], "matrix of numbers"),
        ({0: 1}, "matrix of numbers"),
        (-COSTS, '-1 for predicting "1" where the class is "0". No cost may be negative'),
        (np.where(COSTS == 8, np.nan, COSTS), "nan .* must be a finite number"),
        (COSTS + 1, "A right answer must cost 0"),
        (0 * COSTS, "0 for every mistake"),
        (_TABLE.iloc[1:], 'no row for "0"'),
        (_TABLE.rename(columns={2: "two"}), 'no column for "2"'),
        (_TABLE.rename(index={2: 1}), 'more than one row for "1"'),
    ],
)
def test_wrong_costs_get_a_clear_error(costs, message):
    with pytest.raises(ValueError, match=message):
        SVC(costs=costs).fit(*blobs(24, 4))


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("machine", [*WITHOUT_RIVALS, Reinforced(1.0)], ids=str)
def test_a_machine_without_rivals_refuses_costs_by_name(machine, n_classes):
    with pytest.raises(ValueError, match="takes no costs") as error:
        SVC(machine=machine, costs=1 - np.eye(n_classes)).fit(*blobs(24, n_classes))
    assert str(machine) in str(error.value)


@pytest.mark.parametrize("machine", [*OF_THE_WORST, "k-rlp", "m-rlp"])
def test_a_machine_that_cannot_square_its_loss_refuses_by_name(machine):
    with pytest.raises(ValueError, match=f"{machine}.* has no loss"):
        SVC(machine=machine, loss="squared_hinge").fit(*blobs(24, 4))

"""The hard margin, its width, and "can't tell"."""

from itertools import combinations

import numpy as np
import pytest
from primals import QUADRATIC, Primal, assert_bounds_hold, outputs_of
from reference import blobs, features_of
from sklearn.metrics.pairwise import rbf_kernel

from allsvm import SVC, NotSeparableError

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

SEVEN = ["unified", "crammer-singer", "lee-lin-wahba", "ovr", "ecoc", "ovo", "k-svcr"]
SQUARE = np.array([[0.0, 0], [0, 1], [2, 0], [2, 1]]), np.array([0, 0, 1, 1])
# A fit that fails to see overlap would run on. This turns that into a warning, and so a failure.
ROUNDS = 300


@pytest.mark.parametrize(
    "machine", [*SEVEN, "weston-watkins", "guermeur", "bayes", "k-rlp", "m-rlp"]
)
def test_four_points_give_the_textbook_plane(machine):
    # The linear programs have no hard margin, but a large C gives the same plane.
    model = SVC(100 if "rlp" in machine else np.inf, machine=machine, kernel="linear", tol=1e-6)
    model.fit(*SQUARE)
    M = 2 if machine in ("lee-lin-wahba", "weston-watkins", "bayes") else 1
    np.testing.assert_allclose(model.coef_, [[M, 0]], atol=1e-5)
    np.testing.assert_allclose(model.intercept_, [-M], atol=1e-5)
    np.testing.assert_allclose(model.margin_widths_, [[np.nan, 2], [2, np.nan]], atol=1e-4)
    points = [[-1, 0], [0, 1], [0.5, 0], [1.5, 0], [2, 0], [3, 0]]
    assert model.is_decided(points).tolist() == [True, True, False, False, True, True]
    assert model.is_decided([[1.5, 0]], threshold=0.5).all()


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("name", QUADRATIC)
def test_the_hard_margin_reaches_the_optimum_of_its_primal(name, intercept):
    machine, solve = QUADRATIC[name]
    X, y = blobs(24, 4)
    optimum, outputs = solve(Primal(features_of(rbf_kernel(X, gamma=0.3)), y, np.inf, intercept))
    model = SVC(np.inf, machine=machine, gamma=0.3, fit_intercept=intercept, tol=1e-6).fit(X, y)
    assert_bounds_hold(model, optimum)
    assert model.certificate_.dual == pytest.approx(optimum, rel=1e-4)
    # Scaling f up to meet the margins takes it out of K-SVCR's tube, so there is no upper bound.
    assert "k-svcr" in name or model.certificate_.gap < 1e-4
    np.testing.assert_allclose(outputs_of(model, X) - model.intercept_, outputs, atol=2e-4)
    # Lee–Lin–Wahba's lead is a sum over the rivals, each of which may be `tol` short.
    allowance = 2 * model.tol if name == "lee-lin-wahba" else 0.0
    # MMR asks nothing of the rivals, so its rows need not lead them.
    assert name == "mmr" or model.is_decided(X, threshold=1 - allowance).all()
    assert not model.is_decided(X, threshold=1.01).all()


@pytest.mark.parametrize("n_rows", [60, 4000])
@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("machine", SEVEN)
def test_overlapping_classes_are_not_separable_by_a_plane(machine, intercept, n_rows):
    model = SVC(np.inf, machine=machine, kernel="linear", fit_intercept=intercept, max_iter=ROUNDS)
    with pytest.raises(NotSeparableError, match="finite C"):
        model.fit(*blobs(n_rows, 3, spread=2.5))


@pytest.mark.parametrize("n_rows", [60, 3000])
@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly", "laplacian"])
@pytest.mark.parametrize("machine", SEVEN)
def test_one_row_under_two_labels_is_not_separable(machine, kernel, n_rows):
    X, y = blobs(n_rows, 3, spread=0.1)
    X, y = np.vstack([X, X[:1]]), np.append(y, (y[0] + 1) % 3)
    with pytest.raises(NotSeparableError):
        SVC(np.inf, machine=machine, kernel=kernel, max_iter=ROUNDS).fit(X, y)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("machine", SEVEN)
def test_thousands_of_separable_rows_all_meet_the_hard_margin(machine, kernel):
    y = np.arange(3000) % 3
    X = np.eye(3)[y] + np.random.default_rng(0).uniform(-0.05, 0.05, (3000, 3))
    model = SVC(np.inf, machine=machine, kernel=kernel, max_iter=ROUNDS).fit(X, y)
    assert model.score(X, y) == 1
    assert model.is_decided(X).all()
    assert machine == "k-svcr" or model.certificate_.gap < 1e-2


def test_separable_means_by_this_machines_own_constraints():
    X, y = np.array([[0.0], [1], [2]]), [0, 1, 2]
    assert SVC(np.inf, kernel="linear").fit(X, y).score(X, y) == 1
    with pytest.raises(NotSeparableError):
        SVC(np.inf, machine="ovr", kernel="linear").fit(X, y)


@pytest.mark.parametrize("machine", SEVEN)
def test_removing_rows_outside_the_margin_changes_nothing(machine):
    X, y = blobs(90, 3, spread=0.7)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    model = SVC(10, machine=machine, gamma=0.2, tol=1e-8)
    expected, kept = outputs_of(model.fit(X, y, weights), X), model.support_
    assert len(kept) < 70
    found = outputs_of(model.fit(X[kept], y[kept], weights[kept]), X)
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("machine", "M"),
    [("weston-watkins", 2), ("crammer-singer", 1), ("lee-lin-wahba", 4 / 3), ("ovr", 2)]
    + [("ovo", 1), ("k-svcr", 1), ("k-rlp", 2), ("m-rlp", 1)],
)
def test_a_width_is_twice_the_margin_over_the_norm_of_the_pairs_plane(machine, M):
    X, y = blobs(60, 4)
    model = SVC(machine=machine, kernel="linear").fit(X, y)
    for p, (r, s) in enumerate(combinations(range(4), 2)):
        w = model.coef_[p] if machine in ("ovo", "k-svcr") else model.coef_[r] - model.coef_[s]
        assert model.margin_widths_[r, s] == pytest.approx(2 * M / np.linalg.norm(w))
        assert model.margin_widths_[s, r] == pytest.approx(2 * M / np.linalg.norm(w))


def test_output_codes_have_no_one_plane_between_two_classes():
    assert np.isnan(SVC(machine="ecoc").fit(*blobs()).margin_widths_).all()

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import softmax
from sklearn import svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import log_loss
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import normalize
from sklearn.utils.estimator_checks import check_estimator

import allsvm.svm
from allsvm import SVC, machines
from allsvm.model.probabilities import Calibration
from allsvm.plots.classifiers import readings_of

CENTRES = np.array([[0, 1.5], [1.3, -0.75], [-1.3, -0.75]])


def gaussians(n_rows, seed=0):
    """Rows, labels and the true probabilities."""
    y = np.arange(n_rows) % 3
    X = CENTRES[y] + np.random.default_rng(seed).normal(size=(n_rows, 2))
    return X, y, softmax(X @ CENTRES.T, axis=1)


NEW, NEW_LABELS, TRUTH = gaussians(900, seed=1)


def assert_sound(model, rows):
    probabilities = model.predict_proba(rows)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    likeliest = probabilities.astype(np.float32).argmax(axis=1)
    np.testing.assert_array_equal(model.classes_[likeliest], model.predict(rows))
    return probabilities


@pytest.mark.parametrize("machine", [*machines.NAMES, machines.OutputCodes(decoding="hamming")])
def test_probabilities_are_near_the_true_ones_and_agree_with_predict(machine):
    model = SVC(machine=machine, gamma=0.1, probability=True).fit(*gaussians(300)[:2])
    assert np.abs(assert_sound(model, NEW) - TRUTH).mean() < 0.07


def rare_class(n_rows, shift, seed):
    y = (np.arange(n_rows) % 12 == 0).astype(int)
    return np.random.default_rng(seed).normal(size=(n_rows, 5)) + shift * y[:, None], y


def loss_on(model, X, y):
    return log_loss(y, model.predict_proba(X))


@pytest.mark.parametrize(("n_rows", "shift"), [(6000, 0.6), (1200, 2.0)])
def test_a_rare_class_under_a_small_c_is_as_well_calibrated_as_by_scikit_learn(n_rows, shift):
    train, test = rare_class(n_rows, shift, seed=0), rare_class(3000, shift, seed=1)
    model = SVC(0.01, probability=True).fit(*train)
    theirs = CalibratedClassifierCV(SVC(0.01), ensemble=False).fit(*train)
    assert_sound(model, test[0])
    assert loss_on(model, *test) < loss_on(theirs, *test) + 0.003


def test_predict_follows_the_probabilities_where_the_machine_names_only_the_common_class():
    (X, y), (new, truth) = rare_class(1200, 2.0, seed=0), rare_class(1200, 2.0, seed=1)
    plain, model = SVC(0.003).fit(X, y), SVC(0.003, probability=True).fit(X, y)
    assert not plain.predict(new).any()
    assert model.calibration_.overrules and model.score(new, truth) > 0.98
    np.testing.assert_array_equal(model.decision_function(new), plain.decision_function(new))
    assert not model.is_decided(new, 0.5)[model.predict(new) == 1].any()
    np.testing.assert_array_equal(readings_of(model, new).winner, model.predict(new))


@pytest.mark.parametrize("machine", ["unified", "ovo"])
def test_otherwise_asking_for_probabilities_changes_no_prediction(machine):
    X, y, _ = gaussians(600)
    plain, model = (SVC(machine=machine, probability=asked).fit(X, y) for asked in (False, True))
    np.testing.assert_array_equal(model.predict(NEW), plain.predict(NEW))


@pytest.mark.parametrize("machine", ["unified", "ovo"])
def test_an_intercept_that_jumps_from_fold_to_fold_does_no_harm(machine):
    """Under a tiny C, the class with one row more takes every prediction."""
    model = SVC(1e-4, machine=machine, gamma=0.1, probability=True).fit(*gaussians(301)[:2])
    assert np.abs(assert_sound(model, NEW) - TRUTH).mean() < 0.05


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_one_vs_one_on_unit_vectors_of_uneven_classes_is_as_good_as_libsvms_coupling():
    random = np.random.default_rng(0)
    shares = 1 / np.arange(1, 13) ** 1.3
    y = random.choice(12, 1500, p=shares / shares.sum())
    X = normalize(0.3 * random.normal(size=(12, 64))[y] + random.normal(size=(1500, 64)))
    model = SVC(machine="ovo", probability=True).fit(X[:600], y[:600])
    theirs = svm.SVC(probability=True, random_state=0).fit(X[:600], y[:600])
    assert_sound(model, X)
    assert loss_on(model, X[600:], y[600:]) < loss_on(theirs, X[600:], y[600:]) + 0.01


@settings(derandomize=True, deadline=None, database=None, max_examples=30)
@given(st.lists(st.floats(1e-3, 1), min_size=3, max_size=8))
def test_coupling_recovers_the_probabilities_behind_consistent_pairs(shares):
    shares = np.array(shares) / sum(shares)
    pairs = np.column_stack(np.triu_indices(len(shares), 1))
    log_odds = np.log(shares[pairs[:, 0]] / shares[pairs[:, 1]])
    as_they_are = Calibration(1.0, sigmoids=np.outer([1.0, 0.0], np.ones(len(pairs))))
    logits = as_they_are.logits(machines.Votes(pairs), log_odds[None])
    np.testing.assert_allclose(softmax(logits[0]), shares)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("weighs", ["classes", "rows"])
def test_weights_leave_the_namesakes_probabilities_true_to_the_rows_as_in_libsvm(weighs):
    (X, y), test = rare_class(900, 0.8, seed=0), rare_class(2000, 0.8, seed=1)
    by_class, by_row = ("balanced", None) if weighs == "classes" else (None, 1.0 + 10 * y)
    ours, theirs = (
        kind(probability=True, class_weight=by_class, random_state=0).fit(X, y, by_row)
        for kind in (allsvm.svm.SVC, svm.SVC)
    )
    assert loss_on(ours, *test) < loss_on(theirs, *test) + 0.01


def test_noise_that_the_model_learns_by_heart_gets_no_confidence():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(150, 20)), np.arange(150) % 2
    near = np.repeat(X, 3, axis=0) + 1e-3 * random.normal(size=(450, 20))
    for rows, labels, groups in (
        (X, y, None),
        (np.repeat(X, 3, axis=0), np.repeat(y, 3), None),
        (near, np.repeat(y, 3), np.arange(450) // 3),
    ):
        model = SVC(100, probability=True).fit(rows, labels, groups=groups)
        assert model.score(X, y) == 1
        assert assert_sound(model, random.normal(size=(100, 20))).max(axis=1).mean() < 0.62


def test_rows_that_take_few_values_get_their_observed_shares():
    X, y = np.repeat([[0.0], [1.0]], 100, axis=0), np.repeat([0, 1, 0, 1], [80, 20, 20, 80])
    model = SVC(probability=True).fit(X, y)
    np.testing.assert_allclose(model.predict_proba([[0], [1]])[:, 1], [0.2, 0.8], atol=0.02)


def test_with_class_weights_they_hold_for_the_reweighted_shares():
    X, y, _ = gaussians(1500)
    keep = (y == 0) | (np.arange(1500) < 300)
    model = SVC(gamma=0.1, class_weight="balanced", probability=True).fit(X[keep], y[keep])
    np.testing.assert_allclose(model.predict_proba(NEW).mean(axis=0), 1 / 3, atol=0.03)


@pytest.mark.parametrize("machine", ["unified", "ovo", "ecoc"])
def test_a_class_of_weight_zero_has_probability_zero_and_is_as_if_absent(machine):
    X, y, _ = gaussians(90)
    svc = SVC(machine=machine, probability=True, tol=1e-8)
    probabilities = assert_sound(svc.fit(X, y, y != 1), NEW)
    assert not probabilities[:, 1].any()
    without = svc.fit(X[y != 1], y[y != 1]).predict_proba(NEW)
    np.testing.assert_allclose(probabilities[:, [0, 2]], without, atol=1e-6)


@pytest.mark.parametrize("machine", ["unified", "ovo", "k-rlp"])
@pytest.mark.parametrize("rare", [[], [3, 3], [3]])
def test_thirty_rows_and_a_tiny_class_work(machine, rare):
    X, y, _ = gaussians(30)
    y[: len(rare)] = rare
    model = SVC(machine=machine, probability=True).fit(X, y)
    assert assert_sound(model, NEW).shape == (len(NEW), 3 + bool(rare))


def test_rows_without_one_error_do_not_give_certainty():
    X, y = np.linspace(0, 0.1, 20)[:, None] + np.arange(20)[:, None] % 2, np.arange(20) % 2
    model = SVC(probability=True).fit(X, y)
    np.testing.assert_allclose(model.predict_proba(X).max(axis=1), 21 / 22, atol=0.02)


def test_sparse_rows_precomputed_kernels_and_components_are_calibrated_too():
    X, y, _ = gaussians(300)
    dense = SVC(gamma=0.1, probability=True, tol=1e-6).fit(X, y).predict_proba(NEW)
    for parameters, form, tolerance in (
        ({}, sparse.csr_array, 1e-4),
        ({"n_components": 50}, np.asarray, 0.02),
        ({"kernel": "precomputed"}, lambda rows: rbf_kernel(rows, X, 0.1), 0.05),
    ):
        model = SVC(gamma=0.1, probability=True, tol=1e-6, **parameters).fit(form(X), y)
        np.testing.assert_allclose(model.predict_proba(form(NEW)), dense, atol=tolerance)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_probabilities_that_could_not_be_calibrated_say_so():
    with pytest.warns(match="not calibrated.*too few rows"):
        assert_sound(SVC(probability=True).fit([[0, 0], [1, 1]], [0, 1]), NEW)
    with pytest.warns(match="not calibrated.*no class has two different rows"):
        SVC(probability=True).fit(np.eye(4), range(4))
    with pytest.warns(match="not calibrated.*no class has rows in two groups"):
        SVC(probability=True).fit(*gaussians(30)[:2], groups=np.arange(30) % 3)
    with pytest.warns(match="not calibrated.*max_time"):
        assert_sound(SVC(probability=True, max_time=1e-9).fit(*gaussians(90)[:2]), NEW)


@pytest.mark.parametrize("kind", [allsvm.svm.SVC, allsvm.svm.NuSVC], ids=["SVC", "NuSVC"])
def test_the_namesakes_say_so_too_and_take_no_confidence_from_training_rows(kind, monkeypatch):
    with pytest.warns(match="not calibrated.*no class has two different rows"):
        kind(probability=True).fit(np.eye(4), range(4))
    noise, model = np.random.default_rng(0).normal(size=(300, 60)), kind(probability=True)
    monkeypatch.setattr("allsvm.tuning.calibration._ENOUGH_ROWS", 0)  # As if time had run out.
    with pytest.warns(match="not calibrated.*max_time"):
        model.fit(noise[:150], np.arange(150) % 2)
    assert model.predict_proba(noise[150:]).max(axis=1).mean() < 0.6


@pytest.mark.filterwarnings("ignore")
def test_it_passes_scikit_learns_checks():
    check_estimator(SVC(probability=True, tol=1e-11))

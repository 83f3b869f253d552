import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn import svm
from sklearn.metrics import r2_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import allsvm
from allsvm import TunedSVR
from allsvm.errors import DataNote
from allsvm.svm import SVR

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(90, 3))
SMOOTH = np.sin(X[:, 0]) + X[:, 1]
y = 50 + 10 * SMOOTH + RANDOM.normal(size=90)
GRID = {"Cs": [5.0, 80.0], "gammas": [0.1, 1.0], "epsilons": [0.0, 2.0]}
SMALL = {"Cs": [10.0], "gammas": [0.2], "epsilons": [1.0], "cv": 3}


def median_error(model, X, y):
    return -np.median(np.abs(model.predict(X) - y))


@pytest.mark.parametrize(
    ("kernel", "rows", "scoring"),
    [
        ("rbf", X, None),
        ("rbf", sparse.csr_matrix(X), "neg_mean_absolute_error"),
        ("rbf", pd.DataFrame(X, columns=list("abc")), median_error),
        ("linear", X, None),
        ("precomputed", rbf_kernel(X), median_error),
        (rbf_kernel, X, median_error),
    ],
    ids=["rbf", "sparse", "frame", "linear", "precomputed", "callable"],
)
def test_scores_are_those_of_scikit_learns_grid_search(kernel, rows, scoring):
    tuned = TunedSVR(SVR(kernel=kernel, tol=1e-8), cv=3, scoring=scoring, **GRID).fit(rows, y)
    grid = [{name: [value] for name, value in row.items()} for row in tuned.cv_results_["params"]]
    peer = svm.SVR(kernel=kernel, tol=1e-7)
    cold = GridSearchCV(peer, grid, cv=tuned.splits_, scoring=scoring).fit(rows, y)
    found, wanted = (each.cv_results_["mean_test_score"] for each in (tuned, cold))
    assert len(found) == (8 if kernel == "rbf" else 4)
    np.testing.assert_allclose(found, wanted, atol=1e-3)
    assert tuned.best_params_ == cold.best_params_
    np.testing.assert_allclose(tuned.predict(rows), cold.predict(rows), atol=1e-2)


def test_weights_count_in_the_fits_and_in_the_scores():
    weights = np.arange(90) % 4
    tuned = TunedSVR(SVR(tol=1e-8), **SMALL).fit(X, y, weights)
    train, test = tuned.splits_[0]
    peer = svm.SVR(tol=1e-7, **tuned.best_params_).fit(X[train], y[train], weights[train])
    wanted = r2_score(y[test], peer.predict(X[test]), sample_weight=weights[test])
    assert tuned.cv_results_["split0_test_score"] == pytest.approx([wanted], abs=1e-4)


@settings(max_examples=3, deadline=None, derandomize=True)
@given(st.integers(-9, 9), st.sampled_from([-1e5, 0, 1e5]))
def test_a_target_in_other_units_gets_the_same_model_in_those_units(exponent, origin):
    unit = 3 * 10.0**exponent
    plain, other = (TunedSVR(cv=3).fit(X, each) for each in (y, unit * (y + origin)))
    assert other.best_score_ == pytest.approx(plain.best_score_, abs=1e-3)
    assert plain.best_score_ > 0.95
    np.testing.assert_allclose(other.predict(X) / unit - origin, plain.predict(X), atol=0.3)


def test_epsilon_shrinks_for_a_target_without_noise():
    tuned = TunedSVR(cv=3).fit(X, SMOOTH)
    assert tuned.best_params_["epsilon"] < 0.01 * SMOOTH.std() and tuned.best_score_ > 0.998


def test_no_split_parts_a_group_or_a_row_and_its_copy():
    groups = np.arange(90) // 9
    for train, test in TunedSVR(**SMALL).fit(X, y, groups=groups).splits_:
        assert not set(groups[train]) & set(groups[test])
    with pytest.raises(ValueError, match="group on both sides"):
        TunedSVR(**SMALL | {"cv": KFold(3)}).fit(X, y, groups=groups)
    noise = np.random.default_rng(1).normal(size=90)
    with pytest.warns(DataNote, match="180 rows are copies"):
        tuned = TunedSVR(Cs=[1, 100], gammas=[10], cv=3).fit(np.tile(X, (3, 1)), np.tile(noise, 3))
    assert tuned.best_score_ < 0.1


def test_the_seed_chooses_the_folds():
    first, again, other = (TunedSVR(random_state=s, **SMALL).fit(X, y).splits_ for s in (1, 1, 2))
    assert first[0][1].tolist() == again[0][1].tolist() != other[0][1].tolist()


def test_a_target_of_one_value_is_predicted_with_a_warning_that_nothing_was_scored():
    with pytest.warns(UserWarning, match="is a guess"):
        tuned = TunedSVR().fit(X, np.full(90, 7.0))
    np.testing.assert_allclose(tuned.predict(X), 7)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"epsilons": [-1]}, "epsilons must be"),
        ({"epsilons": []}, "epsilons must be"),
        ({"Cs": [0]}, "Cs must be"),
        ({"Cs": [np.inf]}, "Cs must be"),
        ({"scoring": "accuracy"}, "for classes"),
        ({"scoring": "roc_auc"}, "for classes"),
        ({"estimator": svm.SVR()}, "TunedSVR tunes an allsvm.svm.SVR"),
        ({"estimator": SVR(tol=-1)}, "tol"),
    ],
)
def test_a_bad_parameter_is_named(parameters, message):
    with pytest.raises((ValueError, TypeError), match=message):
        TunedSVR(**parameters).fit(X, y)


def test_it_predicts_the_same_after_pickling_and_saving(tmp_path):
    model = make_pipeline(allsvm.TableEncoder(), TunedSVR(**SMALL)).fit(X, y)
    allsvm.save(model, tmp_path / "model")
    for again in (pickle.loads(pickle.dumps(model)), allsvm.load(tmp_path / "model")):
        np.testing.assert_array_equal(again.predict(X), model.predict(X))


@pytest.mark.filterwarnings("ignore")
def test_it_passes_scikit_learns_checks():
    reason = "The folds of repeated rows are not those of weighted ones."
    unlike = {f"check_sample_weight_equivalence_on_{x}_data": reason for x in ("dense", "sparse")}
    check_estimator(TunedSVR(**SMALL | {"epsilons": [0.1]}), expected_failed_checks=unlike)

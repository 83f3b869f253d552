import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn import config_context, svm
from sklearn.base import clone
from sklearn.datasets import make_blobs, make_circles
from sklearn.metrics import get_scorer, log_loss, make_scorer
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    LeaveOneGroupOut,
    ShuffleSplit,
    cross_validate,
)
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import allsvm
from allsvm import SVC, TunedSVC, machines
from allsvm.estimators.input_checks import request_of
from allsvm.estimators.scoring import needs_probabilities
from allsvm.training.pool import BackendPool
from allsvm.training.targets import checked_targets
from allsvm.tuning.folds import FoldTrainer, dealt_splits, folds_of

X, y = make_blobs([45, 30, 15], n_features=3, cluster_std=5, random_state=0)
X = X / 5
GRID = {"Cs": [0.5, 8.0], "gammas": [0.1, 1.0]}


def fold_scores(results, n_folds):
    return np.column_stack([results[f"split{fold}_test_score"] for fold in range(n_folds)])


def assert_matches_cold_fits(tuned, X, y):
    grid = [{name: [value] for name, value in row.items()} for row in tuned.cv_results_["params"]]
    cold = GridSearchCV(tuned.estimator, grid, cv=tuned.splits_, scoring=tuned.scoring).fit(X, y)
    found, wanted = (fold_scores(each.cv_results_, tuned.n_splits_) for each in (tuned, cold))
    np.testing.assert_allclose(found, wanted, atol=1e-4)
    assert tuned.best_score_ == pytest.approx(cold.best_score_, abs=1e-4)
    assert tuned.best_params_ == cold.best_params_


@pytest.mark.parametrize(
    "parameters",
    [{"machine": name} for name in machines.NAMES]
    + [{"kernel": name, "coef0": 1} for name in ("linear", "poly", "laplacian")]
    + [
        {"kernel": lambda a, b: rbf_kernel(a, b)},
        {"class_weight": "balanced"},
        {"class_weight": {2: 5}, "machine": "ovo"},
        {"fit_intercept": False},
        {"cache_size": 0.01},
        {"cache_size": 0.01, "machine": "k-svcr"},
        {"n_components": 1000},
    ],
    ids=lambda parameters: "-".join(getattr(v, "__name__", str(v)) for v in parameters.values()),
)
def test_fold_scores_are_those_of_cold_fits(parameters):
    tuned = TunedSVC(SVC(tol=1e-6, **parameters), cv=3, scoring="accuracy", **GRID)
    assert_matches_cold_fits(tuned.fit(X, y), X, y)


@pytest.mark.parametrize("rows", [rbf_kernel(X), sparse.csr_array(X * (X > 0))], ids=type)
def test_so_are_those_of_precomputed_and_sparse_input(rows):
    svc = SVC(tol=1e-6, kernel="rbf" if sparse.issparse(rows) else "precomputed")
    cv = ShuffleSplit(3, train_size=0.5, test_size=0.3, random_state=0)
    assert_matches_cold_fits(TunedSVC(svc, cv=cv, **GRID).fit(rows, y), rows, y)


def test_a_fit_that_no_bound_holds_back_is_the_start_of_every_larger_c():
    X, y = make_blobs(90, centers=3, cluster_std=2.5, random_state=0)
    Cs, gammas = [1, 1e3, 1e4, 1e5], [2.0, 3.0]
    ours = TunedSVC(SVC(n_jobs=1), Cs=Cs, gammas=gammas, cv=KFold(3)).fit(X, y)
    cold = GridSearchCV(SVC(), {"C": Cs, "gamma": gammas}, cv=KFold(3)).fit(X, y)
    np.testing.assert_allclose(*(each.cv_results_["mean_test_score"] for each in (ours, cold)))


def test_with_two_classes_the_answer_is_scikit_learns():
    cv, labels = KFold(4, shuffle=True, random_state=0), np.where(y == 0, "yes", "no")
    ours = TunedSVC(SVC(tol=1e-6), cv=cv, scoring="roc_auc", **GRID).fit(X, labels)
    grid = {"C": GRID["Cs"], "gamma": GRID["gammas"]}
    theirs = GridSearchCV(svm.SVC(tol=1e-6), grid, cv=cv, scoring="roc_auc").fit(X, labels)
    assert ours.cv_results_["params"] == theirs.cv_results_["params"]
    for column in ("mean_test_score", "std_test_score", "rank_test_score"):
        np.testing.assert_allclose(ours.cv_results_[column], theirs.cv_results_[column])
    assert ours.best_index_ == theirs.best_index_
    np.testing.assert_array_equal(ours.predict(X), theirs.predict(X))


def few_support_vectors(model, X, y):
    return model.score(X, y) - len(model.support_) / 100


@pytest.mark.parametrize("scoring", ["f1_macro", "neg_log_loss", few_support_vectors])
def test_any_scorer_works(scoring):
    svc = SVC(tol=1e-6, probability=scoring == "neg_log_loss")
    assert_matches_cold_fits(TunedSVC(svc, scoring=scoring, cv=3, **GRID).fit(X, y), X, y)


def test_a_metric_that_takes_no_weights_scores_a_weighted_fit():
    scorer = make_scorer(lambda truth, said: np.mean(truth == said))
    weights = np.resize([1, 3, 0.5], len(y))
    tuned = TunedSVC(SVC(tol=1e-6), Cs=[2], gammas=[1], scoring=scorer).fit(X, y, weights)
    train, test = tuned.splits_[0]
    cold = SVC(2, gamma=1, tol=1e-6).fit(X[train], y[train], weights[train])
    assert tuned.cv_results_["split0_test_score"] == pytest.approx([cold.score(X[test], y[test])])


def test_a_scorers_own_error_is_not_taken_for_a_refusal_of_weights():
    def mistaken(model, X, y, sample_weight=None):
        if sample_weight is not None:
            raise TypeError("sample_weight must be whole numbers")
        return 0.0

    with pytest.raises(TypeError, match="whole numbers"):
        TunedSVC(scoring=mistaken, **GRID).fit(X, y, np.resize([1, 0.5], len(y)))


def test_log_loss_scores_a_fold_that_lacks_a_rare_class():
    labels, svc = np.where(np.arange(len(y)) < 2, 9, y), SVC(2, gamma=1, tol=1e-6, probability=True)
    tuned = TunedSVC(svc, Cs=[2], gammas=[1], cv=3, scoring="neg_log_loss").fit(X, labels)
    [fold] = [at for at, (_, test) in enumerate(tuned.splits_) if 9 not in labels[test]]
    train, test = tuned.splits_[fold]
    chances = svc.fit(X[train], labels[train]).predict_proba(X[test])
    expected = -log_loss(labels[test], chances, labels=svc.classes_)
    assert tuned.cv_results_[f"split{fold}_test_score"] == pytest.approx([expected], rel=1e-3)


@pytest.mark.parametrize(
    ("name", "needs"),
    [("neg_log_loss", True), ("roc_auc_ovr", True), ("roc_auc", False), ("f1_macro", False)],
)
def test_probabilities_are_calibrated_only_for_a_scorer_that_can_use_nothing_else(name, needs):
    assert needs_probabilities(get_scorer(name)) == needs


@pytest.mark.parametrize("scoring", ["accuracy", "f1_macro"])
def test_sample_weights_count_in_fits_and_scores(scoring):
    weights, svc = np.resize([0, 1, 3, 0.5], len(y)), SVC(tol=1e-6, class_weight="balanced")
    tuned = TunedSVC(svc, Cs=[2], gammas=["scale"], scoring=scoring).fit(X, y, weights)
    for fold, (train, test) in enumerate(tuned.splits_):
        cold = clone(svc).set_params(C=2).fit(X[train], y[train], weights[train])
        wanted = get_scorer(scoring)(cold, X[test], y[test], sample_weight=weights[test])
        assert tuned.cv_results_[f"split{fold}_test_score"] == pytest.approx([wanted])


@pytest.mark.parametrize(
    ("parameters", "tolerance"),
    [
        ({"tol": 1e-7, "class_weight": "balanced"}, 1e-5),
        ({"tol": 1e-7, "gamma": 1.0}, 1e-5),
        ({"tol": 0.5, "gamma": 1.0}, 1e-12),
        ({"max_iter": 1, "gamma": 1.0, "cache_size": 0.01}, 1e-12),
    ],
    ids=str,
)
def test_a_folds_fit_does_not_depend_on_the_labels_held_out(parameters, tolerance):
    svc = SVC(C=4, **parameters)
    splits = dealt_splits(checked_targets(y, None, None, len(y)), None, 3, 0)

    def last_folds_scores(labels):
        # Weights of 0 or 1 keep each row in its place, whichever of its two labels it has.
        rows, both = np.vstack([X, X]), np.concatenate([y, (y + 1) % 3])
        chosen = np.arange(len(y)) + len(y) * (labels != y)
        request = request_of(svc, rows, both, None, began=0.0)
        folds = folds_of(request, [(chosen[train], test) for train, test in splits])
        trainer = FoldTrainer(BackendPool(request.placement, request.targets))
        return [trainer.train(request, fold).evaluate(fold.test, np.copy) for fold in folds][-1]

    changed = y.copy()
    changed[splits[-1][1]] += 1
    np.testing.assert_allclose(last_folds_scores(changed), last_folds_scores(y), 0, tolerance)


def test_the_default_grid_follows_the_scale_of_the_features():
    plain, large = TunedSVC().fit(X, y), TunedSVC().fit(1024 * X + 1e6, y)
    assert large.best_params_["gamma"] * 1024**2 == plain.best_params_["gamma"]
    plain, large = (TunedSVC(SVC(kernel="linear")).fit(rows, y) for rows in (X, 1024 * X))
    assert large.best_params_ == {"C": plain.best_params_["C"] / 1024**2}


def test_the_default_grid_grows_until_the_best_point_is_inside():
    rows = np.random.default_rng(0).uniform(size=(400, 1))
    tuned = TunedSVC().fit(rows, (rows[:, 0] * 16).astype(int) % 2)
    assert tuned.best_score_ > 0.93 and tuned.best_params_["gamma"] > 16 / rows.var()
    for name, best in tuned.best_params_.items():
        tried = tuned.cv_results_[f"param_{name}"]
        assert tried.min() < best < tried.max()


def test_a_plateau_of_fits_that_name_only_the_commonest_class_is_crossed():
    rows, labels = make_circles((150, 50), noise=0.02, factor=0.5, random_state=0)
    assert TunedSVC(gammas=[0.02]).fit(rows, labels).best_score_ > 0.95


def test_threads_change_nothing():
    one, three = (TunedSVC(SVC(n_jobs=count)).fit(X, y).cv_results_ for count in (1, 3))
    np.testing.assert_array_equal(fold_scores(one, 5), fold_scores(three, 5))


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 8)), max_size=40), st.integers(2, 6))
def test_folds_test_each_row_once_part_no_group_and_spread_each_class(rows, n_folds):
    labels, groups = np.array([(0, 0), (1, 1), *rows]).T
    targets = checked_targets(labels, None, None, len(labels))
    for given_groups in (None, groups):
        splits = dealt_splits(targets, given_groups, n_folds, None)
        assert sorted(np.concatenate([test for _, test in splits])) == list(range(len(labels)))
        assert all(sorted([*train, *test]) == list(range(len(labels))) for train, test in splits)
    assert not any(set(groups[train]) & set(groups[test]) for train, test in splits)
    tests = [labels[test] for _, test in dealt_splits(targets, None, n_folds, None)]
    assert np.ptp([np.bincount(test, minlength=4) for test in tests], axis=0).max() <= 1


def test_groups_reach_a_splitter_and_one_that_ignores_them_is_refused():
    groups = pd.Series(np.resize(["p", "q", "r"], len(y)))
    assert TunedSVC(cv=LeaveOneGroupOut(), **GRID).fit(X, y, groups=groups).n_splits_ == 3
    assert TunedSVC(**GRID).fit(X, y, groups=groups).n_splits_ == 3
    with pytest.raises(ValueError, match="both sides"), pytest.warns(match="ignored"):
        TunedSVC(cv=KFold()).fit(X, y, groups=groups)


@pytest.mark.parametrize("machine", ["unified", "ovo", "ecoc"])
@pytest.mark.filterwarnings("ignore:The number of unique classes")
def test_classes_with_fewer_rows_than_folds_work(machine):
    labels = np.concatenate([[3, 4, 4], y[3:]])
    tuned = TunedSVC(SVC(machine=machine, tol=1e-6), **GRID).fit(X, labels)
    assert_matches_cold_fits(tuned, X, labels)
    assert tuned.classes_.tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("tuned", "groups", "cause"),
    [(TunedSVC(), np.zeros(len(y)), "too few"), (TunedSVC(max_time=1e-9), None, "max_time")],
)
def test_a_search_that_scores_nothing_says_that_it_guessed(tuned, groups, cause):
    with pytest.warns(match=f"is a guess, as .*{cause}"):
        tuned.fit(X, y, groups=groups)
    assert np.isnan(tuned.best_score_) and tuned.score(X, y) > 0.6
    assert tuned.timed_out_ == (cause == "max_time")


def test_a_point_that_fails_does_not_lose_the_others():
    linear = SVC(kernel="linear")
    with pytest.warns(match="1 of 2 points failed"):
        assert TunedSVC(linear, Cs=[1, np.inf]).fit(X, y).best_params_ == {"C": 1}
    with pytest.raises(allsvm.NotSeparableError):
        TunedSVC(linear, Cs=[np.inf]).fit(X, y)


@pytest.mark.parametrize(
    "parameters",
    [{"Cs": []}, {"Cs": [-1]}, {"gammas": ["big"]}, {"cv": 1}, {"max_time": 0}, {"scoring": []}],
    ids=str,
)
def test_a_bad_parameter_is_named(parameters):
    with pytest.raises(ValueError, match=next(iter(parameters))):
        TunedSVC(**parameters).fit(X, y)


def test_it_pickles_and_is_saved_as_its_best_estimator(tmp_path):
    table = pd.DataFrame(X, columns=["a", "b", "c"])
    model = make_pipeline(allsvm.TableEncoder(), TunedSVC(SVC(probability=True), **GRID))
    allsvm.save(model.fit(table, y), tmp_path / "model")
    loaded = allsvm.load(tmp_path / "model")
    assert loaded[-1].get_params() == model[-1].best_estimator_.get_params()
    for copy in (loaded, pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.predict_proba(table), model.predict_proba(table))
    assert not hasattr(TunedSVC(refit=False, **GRID).fit(X, y), "predict")


@pytest.mark.filterwarnings("ignore")
def test_it_passes_scikit_learns_checks():
    check_estimator(TunedSVC(SVC(tol=1e-10), Cs=[1, 4], gammas=[0.1], cv=2))


def test_scores_from_a_cache_that_all_folds_share_are_those_of_cold_fits():
    X, y = make_blobs(2700, n_features=5, centers=4, cluster_std=6, random_state=0)
    grid = {"Cs": [0.1, 1, 10], "gammas": [0.002, 0.02]}
    tuned = TunedSVC(SVC(tol=1e-6, n_jobs=1), cv=3, **grid).fit(X, y)
    assert_matches_cold_fits(tuned, X, y)


def test_under_metadata_routing_groups_reach_the_outer_splitter_and_the_search():
    groups = np.arange(len(y)) % 6
    with config_context(enable_metadata_routing=True):
        found = cross_validate(
            TunedSVC(**GRID),
            X,
            y,
            cv=GroupKFold(2),
            params={"groups": groups},
            return_estimator=True,
        )
    assert [tuned.n_splits_ for tuned in found["estimator"]] == [3, 3]


def test_tensors_on_a_device_serve_as_rows_labels_weights_and_groups():
    torch = pytest.importorskip("torch")

    class OnDevice(torch.Tensor):
        """Like a CUDA tensor, it reaches NumPy only through `cpu()`."""

        def numpy(self, **_):
            raise TypeError("can't convert cuda:0 device type tensor to numpy.")

        def __array__(self, *_, **__):
            return self.numpy()

        def cpu(self):
            return self.as_subclass(torch.Tensor)

    arrays = X, y, 1.0 + y, np.arange(len(y)) % 6
    tensors = [torch.tensor(array).as_subclass(OnDevice) for array in arrays]
    expected = TunedSVC(**GRID).fit(*arrays).score(*arrays[:3])
    assert TunedSVC(**GRID).fit(*tensors).score(*tensors[:3]) == expected
    scores = [
        allsvm.compare(*given[:2], ["unified"], C=1, cv=2, groups=given[3]).scores
        for given in (arrays, tensors)
    ]
    pd.testing.assert_frame_equal(*scores)

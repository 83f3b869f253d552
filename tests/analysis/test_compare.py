import itertools
import warnings

import numpy as np
import pandas as pd
import pytest
from reference import blobs
from scipy import sparse
from sklearn import svm
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import confusion_matrix
from sklearn.model_selection import (
    GridSearchCV,
    KFold,
    LeaveOneGroupOut,
    cross_val_predict,
    cross_val_score,
)
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import allsvm
from allsvm import SVC, compare
from allsvm.analysis import comparison
from allsvm.machines import NAMES

X, y = blobs(90, 3, 4, spread=1.2)
PAPERS = ["weston-watkins", "vapnik", "guermeur", "bredensteiner-bennett", "bayes"]


def scaled(model):
    return make_pipeline(StandardScaler(), model)


class Broken(DummyClassifier):
    def fit(self, X, y):
        raise MemoryError("It needs 900 GB.")


@pytest.fixture(name="searches")
def searches_fixture(monkeypatch):
    """Each search that is run, with the rows that it was given."""
    seen, fit = [], allsvm.TunedSVC.fit

    def spy(self, X, y, **more):
        seen.append((self, X))
        return fit(self, X, y, **more)

    monkeypatch.setattr(allsvm.TunedSVC, "fit", spy)
    return seen


def test_at_a_fixed_c_each_machine_scores_as_it_does_in_cross_val_score():
    result = compare(X, y, [*NAMES, LogisticRegression()], C=0.3, cv=3)
    models = {name: SVC(0.3, machine=name) for name in NAMES} | {
        "LogisticRegression": LogisticRegression()
    }
    for name, model in models.items():
        expected = cross_val_score(scaled(model), X, y, cv=result.folds)
        np.testing.assert_allclose(result.scores[name], expected)
    table = result.table
    assert (table.C[list(NAMES)] == 0.3).all() and (table.gap[list(NAMES)] < 0.01).all()
    assert table.score.round(9).is_monotonic_decreasing and table.index[0] == result.best
    np.testing.assert_allclose(table.difference, table.score - table.score.max(), atol=1e-12)
    assert table.support_vectors["guermeur"] > table.support_vectors["vapnik"]


def test_the_papers_five_machines_are_solved_once_and_each_gets_its_own_c(searches):
    result = compare(X, y, PAPERS, cv=2)
    assert len(searches) == 2
    assert list(result.table.same_as[1:]) == ["weston-watkins"] * 4
    # C is proportional to (A + KB) D, with K = 3.
    np.testing.assert_allclose(result.table.C / result.table.C["vapnik"], [2, 1, 3, 4, 1.5])
    assert "solved once" in result.notes[0]


def test_a_tuned_score_is_that_of_the_chosen_values_on_the_held_out_rows(searches):
    result = compare(X, y, ["ovo"], cv=3, scoring="f1_macro")
    for (search, rows), fold, score in zip(
        searches, result.folds, result.scores["ovo"], strict=True
    ):
        np.testing.assert_allclose(rows, StandardScaler().fit_transform(X[fold.train]), atol=1e-9)
        peer = scaled(svm.SVC(break_ties=True, **search.best_params_))
        assert score == pytest.approx(cross_val_score(peer, X, y, cv=[fold], scoring="f1_macro")[0])
    chosen, tried = result.table.loc["ovo"], result.search("ovo")
    assert tried.loc[chosen.C, chosen.gamma] == pytest.approx(tried.max(axis=None))


@pytest.mark.parametrize("scoring", ["accuracy", "f1_macro"])
def test_shuffled_labels_give_chance_and_no_winner(scoring):
    features, labels = blobs(120, 3, 4)
    shuffled = np.random.default_rng(0).permutation(labels)
    result = compare(features, shuffled, ["unified", "ovr"], scoring=scoring, gamma=0.25)
    assert ((result.table.low < 1 / 3) & (result.table.high > 1 / 3)).all()
    assert result.chance == pytest.approx(1 / 3, abs=0.04)
    assert result.winner is None and result.verdict.startswith("There is no winner")


def test_naming_the_commonest_class_wins_nothing_on_shuffled_labels():
    labels = np.random.default_rng(0).permutation(np.repeat([0, 1], [320, 80]))
    guesses = [DummyClassifier(), DummyClassifier(strategy="constant", constant=1)]
    result = compare(blobs(400)[0], labels, guesses)
    assert list(result.table.standing) == ["best", "worse"]
    assert result.winner is None


def test_a_real_lead_is_named_and_a_slight_one_is_not():
    features = np.random.default_rng(0).normal(size=(300, 2))
    labels = features[:, 0] * features[:, 1] > 0
    result = compare(features, labels, ["unified", LogisticRegression()], C=10)
    assert result.winner == "unified" and "The winner is unified" in result.verdict
    result = compare(features, labels, ["unified", "ovr", LogisticRegression()], C=10)
    assert result.winner is None
    assert result.verdict.startswith("There is no real difference between unified and ovr")
    assert "Really worse than unified: LogisticRegression" in result.verdict


@pytest.mark.parametrize("cv", [3, LeaveOneGroupOut()])
def test_no_group_is_on_both_sides_of_an_outer_or_inner_split(cv, searches):
    groups = np.array(list("abcd"))[np.arange(len(y)) % 4]
    result = compare(X, y, ["unified"], cv=cv, groups=groups, gamma=0.25)
    for (search, _), (train, test) in zip(searches, result.folds, strict=True):
        assert not set(groups[train]) & set(groups[test])
        for fitted, held_out in search.splits_:
            assert not set(groups[train][fitted]) & set(groups[train][held_out])


def test_a_baselines_own_search_keeps_groups_whole_too():
    groups = np.arange(120) % 20
    features, labels = groups[:, None] * 1.0, groups % 2  # Only a row's twins give it away.
    search = GridSearchCV(KNeighborsClassifier(), {"n_neighbors": [1]})
    inner = []

    def scorer(model, X, y):
        inner.extend([model.best_score_] if hasattr(model, "best_score_") else [])
        return model.score(X, y)

    compare(features, labels, [search], groups=groups, scoring=scorer)
    assert len(inner) == 5 and max(inner) < 0.7


def test_a_failure_loses_no_other_result():
    result = compare(X, y, {"big": Broken(), "mine": "vapnik"}, C=1)
    assert list(result.table.standing.items()) == [("mine", "best"), ("big", "failed")]
    assert "big has no result: It needs 900 GB." in repr(result)
    with pytest.raises(ValueError, match="No machine finished.*900 GB"):
        compare(X, y, [Broken()])


def test_a_machine_past_the_budget_is_named_and_the_earlier_ones_are_kept(monkeypatch):
    class Clock:
        monotonic = itertools.count(step=100).__next__

    monkeypatch.setattr(comparison, "time", Clock)
    result = compare(X, y, ["unified", "ovo", "ovr"], C=1, cv=2, max_time=750)
    assert list(result.table.standing != "failed") == [True, True, False]
    assert "no time left" in result.table.failure["ovr"]


def test_a_machine_that_was_cut_short_is_not_said_to_be_beaten():
    result = compare(X, y, {"full": "unified", "hurried": SVC(max_time=1e-9)}, C=1)
    assert result.table.cut_short["hurried"] and result.table.standing["hurried"] == "worse"
    assert result.winner is None and "cut short hurried" in result.verdict


def test_the_confusion_matrix_and_the_decided_curve_come_from_held_out_rows():
    result = compare(X, y, ["unified"], C=1)
    predicted = cross_val_predict(scaled(SVC()), X, y, cv=result.folds)
    np.testing.assert_array_equal(result.confusion(), confusion_matrix(y, predicted))
    curve = result.decided()
    assert curve[1.0] == pytest.approx(np.mean(predicted == y))
    assert curve.loc[:0.5].iloc[-1] > curve[1.0]


def test_a_precomputed_sparse_or_labelled_form_scores_as_the_plain_array_does():
    def scores(features, labels=y, kernel="linear"):
        more = {"estimator": SVC(kernel=kernel, tol=1e-6), "encoder": None}
        return compare(features, labels, ["ovr"], C=1, **more).scores

    for form in (sparse.coo_array(X), X.tolist(), pd.DataFrame(X, index=np.arange(90)[::-1])):
        pd.testing.assert_frame_equal(scores(form), scores(X))
    pd.testing.assert_frame_equal(scores(X @ X.T, kernel="precomputed"), scores(X))
    pd.testing.assert_frame_equal(scores(X, pd.Series(y.astype(str), dtype="category")), scores(X))


def test_a_table_with_categories_needs_no_preparation_and_a_rare_class_is_named():
    table = pd.DataFrame({"colour": np.array(["red", "green", "blue"])[y], "size": X[:, 0]})
    table.loc[3] = "mauve", np.nan
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        result = compare(table, np.append(y[:-1], 7), ["unified"], gamma=0.5)
    assert result.table.score.iloc[0] > 0.9
    assert 'fewer rows than folds: "7"' in result.notes[-1]


def test_a_fold_with_one_class_to_fit_is_left_out():
    result = compare(X[:20], np.arange(20) == 0, ["unified"], C=1)
    assert len(result.folds) == 4 and "unreliable" in result.notes[-1]


def test_a_scorer_gets_the_probabilities_or_the_attributes_that_it_asks_for():
    result = compare(X, y, ["unified"], C=1, cv=3, scoring="neg_log_loss")
    assert result.chance == pytest.approx(-np.log(3)) and result.table.score.iloc[0] > -0.8
    result = compare(X, y, ["unified"], C=1, scoring=lambda svc, X, y: -len(svc.support_))
    assert result.table.score.iloc[0] == pytest.approx(-result.table.support_vectors.iloc[0])
    assert np.isnan(result.chance) and "Guessing" not in result.to_html()


def test_repeats_shuffle_anew_and_a_seed_repeats_itself():
    first, second = (compare(X, y, ["unified"], C=1, cv=3, repeats=2).folds for _ in range(2))
    assert len({tuple(fold.test) for fold in first}) == 6
    assert [list(fold.test) for fold in first] == [list(fold.test) for fold in second]


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"machines": ["vapnick"]}, "Unknown machine"),
        ({"machines": []}, "at least one"),
        ({"machines": [StandardScaler()]}, "not a machine"),
        ({"cv": 1}, "2 folds or more"),
        ({"groups": y % 2}, "3 groups or more"),
        ({"groups": np.arange(90) % 9, "cv": KFold(3)}, "group on both sides"),
        ({"groups": [None, *range(89)]}, "missing"),
        ({"scoring": "acuracy"}, "acuracy"),
        ({"C": -1}, "'C'"),
        ({"max_time": 0}, "max_time"),
        ({"estimator": svm.SVC()}, "allsvm.SVC"),
    ],
)
@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
def test_a_mistake_is_refused_before_any_fit(more, message, searches):
    with pytest.raises(ValueError, match=message):
        compare(X, y, **more)
    assert searches == []

"""`allsvm.explain` finds what a model relies on, and what decided a row."""

import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib import pyplot
from reference import blobs
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from allsvm import SVC, TableEncoder, TunedSVC, explain, svm
from allsvm.analysis.explanation.importance import falls_of
from allsvm.analysis.explanation.subject import strongest, subject_of

RNG = np.random.default_rng(0)
X = RNG.normal(size=(600, 6))
XOR = X[:, 1] * X[:, 4] > 0
TABLE = pd.DataFrame({"site": RNG.choice(list("abc"), 600), "mass": 50 * X[:, 0], "noise": X[:, 1]})
HEAVY = np.where((TABLE.site == "a") | (TABLE.mass > 30), "yes", "no")
FILLERS = [" ".join(RNG.choice(["the", "a", "film", "was", "so"], 4)) for _ in range(200)]
TEXTS = [f"{words} {'superb' if at % 2 else 'dull'}" for at, words in enumerate(FILLERS)]


def test_the_two_columns_of_an_xor_stand_out_from_noise():
    found = explain(SVC(C=10).fit(X[:400], XOR[:400]), X[400:], XOR[400:])
    assert set(found.importance.index[:2]) == {1, 4}
    assert found.importance.iloc[1] > 0.25 and found.importance.iloc[2:].abs().max() < 0.05


@pytest.mark.parametrize(
    "first",
    [
        TableEncoder(),
        make_column_transformer((OneHotEncoder(), ["site"]), remainder=StandardScaler()),
    ],
    ids=["encoded once", "encoded each time"],
)
@pytest.mark.parametrize("scoring", ["accuracy", "balanced_accuracy", "roc_auc"])
def test_importances_are_scikit_learns_on_the_original_columns(first, scoring):
    model = make_pipeline(first, SVC()).fit(TABLE, HEAVY)
    falls = falls_of(subject_of(model, TABLE), HEAVY, scoring, n_repeats=3, seed=7)
    theirs = permutation_importance(
        model, TABLE, HEAVY, scoring=scoring, n_repeats=3, random_state=7
    )
    assert list(falls.columns.index) == list(TABLE)
    np.testing.assert_allclose(falls.columns, theirs.importances, atol=1e-9)


def test_a_sparse_matrix_gives_the_importances_of_its_dense_form():
    rows = X * (X > 0)
    model = SVC().fit(rows, XOR)
    dense, stored = (explain(model, form(rows), XOR) for form in (np.array, sparse.coo_array))
    pd.testing.assert_series_equal(dense.importance, stored.importance)


def test_a_linear_regressions_effects_are_its_weights_times_the_distance_from_the_mean():
    rows = X[:50]
    model = svm.LinearSVR().fit(rows, rows @ [3, 0, -2, 0, 0, 1])
    found = explain(model, rows, rows @ [3, 0, -2, 0, 0, 1], rows=-1)
    assert found.scoring == "r2" and list(found.importance.index[:3]) == [0, 2, 5]
    (why,) = found.rows
    expected = model.coef_ * (rows[49] - rows.mean(axis=0))
    np.testing.assert_allclose(why.columns.effect.sort_index(), expected, atol=1e-9)
    assert (why.row, why.rival) == (49, None) and why.lead == pytest.approx(why.prediction)


def test_a_support_vectors_effect_is_its_term_in_the_decision():
    model = SVC(gamma=0.3).fit(X, XOR)
    (why,) = explain(model, X[:20], rows=[3]).rows
    terms = model.dual_coef_[0] * rbf_kernel(model.support_vectors_, X[3:4], gamma=0.3)[:, 0]
    terms = pd.Series(terms if why.prediction else -terms, model.support_)
    vectors = why.support_vectors
    assert set(vectors.index) == {*terms.nlargest(3).index, *terms.nsmallest(3).index}
    np.testing.assert_allclose(vectors.effect, terms[vectors.index], rtol=1e-5)
    assert list(vectors.label) == list(XOR[vectors.index])


@pytest.mark.parametrize(
    "model",
    [
        SVC(machine="ovo"),
        SVC(machine="ecoc"),
        SVC(machine="ordinal"),
        SVC(machine="k-svcr"),
        SVC(n_components=10),
        SVC(kernel=lambda A, B: np.asarray(A) @ np.asarray(B).T),
        svm.SVC(),
        svm.LinearSVC(),
        TunedSVC(Cs=[1], gammas=[0.2], cv=2),
        make_pipeline(PCA(2).set_output(transform="pandas"), "passthrough", SVC()),
    ],
    ids=lambda model: repr(model)[:30],
)
def test_the_column_that_parts_the_classes_speaks_for_each_rows_prediction(model):
    y = np.arange(60) % 3
    rows = pd.DataFrame({"noise": X[:60, 0] / 3, "level": 2.0 * y + X[:60, 1] / 9})
    found = explain(model.fit(rows, y), rows, y, rows=[0, 2])
    assert found.importance.index[0] == "level"
    for why in found.rows:
        assert (why.prediction, why.is_familiar is False) == (y[why.row], False)
        assert why.rival != why.prediction and why.lead > 0
        assert why.columns.index[0] == "level" and why.columns.effect.iloc[0] > 0
        assert why.columns.value.iloc[0] == rows.level[why.row]


def test_an_outliers_far_column_speaks_for_its_being_one():
    rows = np.vstack([X[:99], [[0, 0, 9, 0, 0, 0]]])
    (why,) = explain(svm.OneClassSVM(nu=0.1).fit(X), rows, rows=99).rows
    assert (why.prediction, why.rival, why.is_familiar) == (-1, 1, False)
    assert why.columns.index[0] == 2 and why.columns.effect.iloc[0] > 0


@pytest.mark.parametrize("in_a_table", [False, True])
def test_the_telling_words_of_a_text_are_found(in_a_table):
    first = TableEncoder(text=["review"]) if in_a_table else TfidfVectorizer()
    rows, y = pd.DataFrame({"review": TEXTS}) if in_a_table else TEXTS, np.arange(200) % 2
    found = explain(make_pipeline(first, SVC(kernel="linear")).fit(rows, y), rows, y, rows=[1])
    assert set(found.words.index[:2]) == {"superb", "dull"}
    assert found.rows[0].words.index[0] == "superb" and found.rows[0].words.effect.iloc[0] > 0


def test_among_thousands_of_columns_the_few_that_matter_are_measured():
    rows, y = RNG.normal(size=(120, 4000)).astype(np.float32), np.arange(120) % 2
    rows[:, [5, 3777]] += 8 * y[:, None]
    found = explain(SVC(kernel="linear").fit(rows[:60], y[:60]), rows[60:], y[60:], rows=0)
    assert set(found.importance.index[:2]) == set(found.rows[0].columns.index[:2]) == {5, 3777}
    assert set(found.bands.index[:2]) == {"0 to 124", "3750 to 3874"}
    assert "Of 4,000 columns, only the 32" in " ".join(found.notes)


def test_a_peak_in_a_spectrum_shows_in_its_run_though_no_one_column_matters():
    y = np.arange(60) % 2
    rows = RNG.normal(size=(60, 320)) / 100
    rows[:, 100:110] += y[:, None]
    found = explain(SVC(kernel="linear").fit(rows, y), rows, y, n_repeats=1)
    assert not found.importance.any() and found.bands.index[0] == "100 to 109"
    assert repr(found).startswith("Runs of neighbouring columns")


def test_the_mean_cost_can_be_the_score():
    model = SVC(costs=[[0, 1], [5, 0]]).fit(X, XOR)
    predicted = model.predict(X)
    cost = np.mean(5 * (XOR & ~predicted) + (~XOR & predicted))
    assert explain(model, X, XOR, scoring="neg_mean_cost").score == pytest.approx(-cost)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(1, 50_000), st.data())
def test_a_few_strong_candidates_are_found_in_few_trials(count, data):
    strong, trials = data.draw(st.sets(st.integers(0, count - 1), max_size=8)), []

    def strength(run):
        trials.append(run)
        return sum(run[0] <= at <= run[-1] for at in strong)

    assert strong <= set(strongest(np.arange(count), strength, 8).tolist())
    assert len(trials) <= 128 * 6


def test_a_rare_class_is_judged_by_balanced_accuracy():
    y = X[:, 0] > 1.5
    assert explain(SVC().fit(X, y), X, y).scoring == "balanced_accuracy"


def test_names_and_labels_stay_text_in_print_and_in_the_picture():
    rows, y = blobs(40, 2, 2)
    rows = pd.DataFrame(rows, columns=[r"$\nope{$", "red\x1b[31m"])
    y = np.where(y, r"$\x$", "_b")
    found = explain(SVC().fit(rows, y), rows, y, rows=[0])
    assert "\x1b" not in repr(found) and r"$\nope{$" in repr(found)
    pyplot.switch_backend("Agg")
    (figure := found.plot()).savefig(io.BytesIO())
    assert r"$\nope{$" in [label.get_text() for label in figure.axes[0].get_yticklabels()]
    pyplot.close(figure)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"rows": [600]}, "from 0 to 599"),
        ({"rows": ["first"]}, "positions"),
        ({"y": XOR[:5]}, "600 rows and y 5"),
        ({"y": XOR.astype(str)}, "No label in y"),
        ({"X": X[:1]}, "two rows"),
        ({"scoring": "neg_log_loss"}, "probabilities"),
        ({"n_repeats": 0}, "1 or more"),
        ({"model": SVC()}, "not fitted"),
        ({"model": LogisticRegression()}, "allsvm's estimators"),
    ],
)
def test_what_cannot_be_explained_is_refused(more, message):
    with pytest.raises((ValueError, TypeError), match=message):
        explain(**{"model": SVC().fit(X, XOR), "X": X} | more)


def test_a_wild_value_in_another_row_does_not_sway_a_rows_reasons():
    model, rows = SVC(kernel="linear").fit(X, X[:, 0] > 0), X[:40].copy()
    rows[0, 0], rows[1, 0] = 1.0, 9999
    [reasons] = explain(model, rows, rows=0).rows
    by_hand = model.coef_[0, 0] * (1.0 - np.delete(rows[:, 0], 1).mean())
    assert reasons.columns.effect[0] == pytest.approx(by_hand, rel=0.1)

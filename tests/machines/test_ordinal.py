"""Where the order of the grades comes from, and where it must survive."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold, cross_val_score

from allsvm import SVC, TunedSVC, load, save

GRADES = np.array(["low", "medium", "high", "extreme"])
_random = np.random.default_rng(0)
X = _random.normal(size=(120, 3))
RANKS = np.digitize(X[:, 0] + 0.4 * _random.normal(size=120), [-0.7, 0, 0.7])
WORDS = pd.Series(pd.Categorical(GRADES[RANKS], GRADES, ordered=True))
BY_LABEL = np.argsort(GRADES)


def ordinal(**settings):
    return SVC(machine="ordinal", tol=1e-8, **settings)


@pytest.mark.parametrize("y", [WORDS, WORDS.array, WORDS.to_frame()], ids=type)
@pytest.mark.filterwarnings("ignore:A column-vector")
def test_an_ordered_category_gives_the_model_of_its_ranks(y):
    model, expected = ordinal().fit(X, y), ordinal().fit(X, RANKS)
    assert model.classes_.tolist() == sorted(GRADES) and model.grades_.tolist() == GRADES.tolist()
    scores = expected.decision_function(X)[:, BY_LABEL]
    np.testing.assert_allclose(model.decision_function(X), scores, atol=1e-6)


def test_a_polars_enum_has_an_order():
    polars = pytest.importorskip("polars")
    y = polars.Series(GRADES[RANKS], dtype=polars.Enum(GRADES.tolist()))
    assert np.array_equal(
        ordinal().fit(X, y).predict(X), GRADES[ordinal().fit(X, RANKS).predict(X)]
    )


def test_the_order_of_a_category_overrules_that_of_its_numbers():
    codes = np.array([7, 2, 9, 4])
    model = ordinal().fit(X, pd.Categorical(codes[RANKS], codes, ordered=True))
    assert np.array_equal(model.predict(X), codes[ordinal().fit(X, RANKS).predict(X)])


@pytest.mark.parametrize("y", [GRADES[RANKS], WORDS.cat.as_unordered(), RANKS.astype(str)])
def test_words_with_no_order_are_refused(y):
    with pytest.raises(ValueError, match="needs the order of the classes"):
        ordinal().fit(X, y)


def test_a_grade_that_no_row_has_keeps_its_place():
    kept = RANKS != 1
    model, expected = ordinal().fit(X[kept], WORDS[kept]), ordinal().fit(X[kept], RANKS[kept])
    assert model.grades_.tolist() == GRADES.tolist()
    assert np.array_equal(model.predict(X), GRADES[expected.predict(X)])


def test_the_order_survives_scikit_learns_folds_and_our_own():
    folds = KFold(3, shuffle=True, random_state=0)
    scores = [cross_val_score(ordinal(), X, y, cv=folds) for y in (WORDS, RANKS)]
    assert np.array_equal(*scores)
    search = TunedSVC(ordinal(), Cs=[0.3, 3], gammas=[0.2], cv=folds, scoring="accuracy")
    means = [search.fit(X, y).cv_results_["mean_test_score"] for y in (WORDS, RANKS)]
    assert np.array_equal(*means)


def test_probabilities_are_in_the_order_that_scikit_learns_metrics_expect(tmp_path):
    save(ordinal(probability=True).fit(X, WORDS), tmp_path / "model")
    model = load(tmp_path / "model")
    assert model.grades_.tolist() == GRADES.tolist()
    assert log_loss(WORDS, model.predict_proba(X)) < 0.7 * np.log(4)


def test_the_order_survives_lazy_labels():
    dd = pytest.importorskip("dask.dataframe")
    table = dd.from_pandas(pd.DataFrame(X).rename(columns=str).assign(y=WORDS), npartitions=3)
    assert ordinal().fit(table[list("012")], table.y).grades_.tolist() == GRADES.tolist()


def test_intervals_are_refused_with_the_way_out():
    with pytest.raises(ValueError, match="labels="):
        ordinal().fit(X, pd.qcut(X[:, 0], 4))

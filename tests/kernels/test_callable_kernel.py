import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn.svm
from reference import blobs
from scipy import sparse
from sklearn.metrics.pairwise import rbf_kernel

from allsvm import SVC, TunedSVC

NUMBERS, Y = blobs(60, 2, 4, spread=1.5)
NUMBERS = np.round(3 * NUMBERS).astype(np.int64)
BIG = 2**60  # float64 cannot tell these numbers apart.

# Each form of the rows, and the way back to NUMBERS, which fails on any other form.
FORMS = {
    "table": (
        pd.DataFrame(NUMBERS, np.arange(60)[::-1], list("abcd")).astype({"d": str}),
        lambda rows: np.column_stack([rows[["a", "b", "c"]], rows["d"].map(int)]),
    ),
    "integers": (NUMBERS + BIG, lambda rows: rows - BIG),
    "row numbers": (np.arange(60), lambda rows: NUMBERS[rows]),
    "three axes": (NUMBERS.reshape(60, 2, 2), lambda rows: np.hstack([rows[:, 0], rows[:, 1]])),
    "sparse": (sparse.csr_matrix(NUMBERS), lambda rows: rows.getnnz() * 0 + rows.toarray()),
    "missing values": (
        np.column_stack([NUMBERS, np.full(60, np.nan)]),
        lambda rows: rows[:, :4],
    ),
    "ragged lists": (
        [row + [0] * (place % 3) for place, row in enumerate(NUMBERS.tolist())],
        lambda rows: np.array([(row + [])[:4] for row in rows]),
    ),
    "text": (
        pd.Series([" ".join(map(str, row)) for row in NUMBERS]),
        lambda rows: rows.str.split(expand=True).to_numpy(float),
    ),
}


def kernel_on(form):
    numbers_of = FORMS[form][1]
    return lambda X, Z: rbf_kernel(numbers_of(X), numbers_of(Z), gamma=0.02)


@pytest.mark.parametrize("form", FORMS)
def test_the_kernel_gets_the_rows_as_they_were_given(form, tmp_path):
    X = FORMS[form][0]
    model = SVC(kernel=kernel_on(form), tol=1e-6, probability=True)
    model.fit(X, Y, groups=np.arange(60), checkpoint=tmp_path / "state")
    expected = sklearn.svm.SVC(gamma=0.02, tol=1e-6).fit(NUMBERS, Y).decision_function(NUMBERS)
    np.testing.assert_allclose(model.decision_function(X), expected, atol=1e-4)
    np.testing.assert_allclose(model.decision_function(X[:1]), expected[:1], atol=1e-4)
    built_in = SVC(gamma=0.02, tol=1e-6, probability=True).fit(NUMBERS, Y, groups=np.arange(60))
    np.testing.assert_allclose(model.predict_proba(X), built_in.predict_proba(NUMBERS), atol=1e-3)
    np.testing.assert_array_equal(FORMS[form][1](model.support_vectors_), NUMBERS[model.support_])


@pytest.mark.parametrize("form", ["table", "three axes"])
@pytest.mark.parametrize("scoring", [None, "neg_log_loss"])
def test_tuning_gives_the_kernel_the_same_rows(form, scoring):
    X = FORMS[form][0]
    tuned = TunedSVC(SVC(kernel=kernel_on(form)), cv=2, scoring=scoring, Cs=scoring and [1])
    expected = SVC(gamma=0.02, **tuned.fit(X, Y).best_params_).fit(NUMBERS, Y)
    np.testing.assert_array_equal(tuned.predict(X), expected.predict(NUMBERS))


@pytest.mark.parametrize("parameters", [{"n_components": 60}, {"machine": "k-rlp"}], ids=str)
def test_landmarks_and_linear_programs_do_too(parameters):
    X = FORMS["table"][0]
    model = SVC(kernel=kernel_on("table"), **parameters).fit(X, Y)
    expected = SVC(gamma=0.02, **parameters).fit(NUMBERS, Y).decision_function(NUMBERS)
    np.testing.assert_allclose(model.decision_function(X), expected, atol=0.02)


def test_a_tables_columns_are_still_checked_and_the_model_pickles():
    X = pd.DataFrame(NUMBERS, columns=list("abcd"))
    model = pickle.loads(pickle.dumps(SVC(kernel=rbf_kernel).fit(X, Y)))
    assert model.score(X, Y) == 1
    with pytest.raises(ValueError, match="same order"):
        model.predict(X[list("dcba")])
    with pytest.raises(ValueError, match="2D array"):
        model.predict(NUMBERS[0])

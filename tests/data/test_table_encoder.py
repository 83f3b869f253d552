import json
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, StandardScaler

from allsvm import TableEncoder
from allsvm.data.encoding_state import encoding_of, state_of
from allsvm.errors import DataNote, InputError

PLANTS = pd.DataFrame(
    {
        "height": [1.0, 2.0, np.nan, 9.0],
        "colour": ["red", "blue", None, "red"],
        "sown": pd.to_datetime(["1970-01-02", "1970-01-04", "1970-01-04", None]),
        "notes": ["tall green stem", "short stem stem", "green leaf", None],
    }
)


def dense(X):
    return X.toarray() if sparse.issparse(X) else X


def test_numbers_and_dates_are_imputed_and_categories_one_hot():
    encoder = TableEncoder(scale="none", ignore=["notes"])
    expected = [[1, 1, 0, 0, 1], [2, 3, 0, 1, 0], [2, 3, 1, 0, 0], [9, 3, 0, 0, 1]]
    assert_array_equal(encoder.fit_transform(PLANTS), expected)
    names = ["height", "sown", "colour=", "colour=blue", "colour=red"]
    assert encoder.get_feature_names_out().tolist() == names


@pytest.mark.parametrize(
    ("scale", "reference"),
    [("auto", StandardScaler()), ("range", MinMaxScaler((-1, 1))), ("max", MaxAbsScaler())],
)
def test_scaling_is_scikit_learns_and_leaves_the_input_alone(scale, reference):
    train, test = np.random.default_rng(0).normal(5, 3, (2, 30, 4))
    before = train.copy()
    encoder = TableEncoder(scale=scale).fit(train)
    assert_allclose(encoder.transform(test), reference.fit(train).transform(test), atol=1e-12)
    assert_array_equal(train, before)


def test_a_constant_column_is_not_magnified():
    encoder = TableEncoder().fit(np.full((7, 1), 0.1))
    assert_allclose(encoder.transform([[0.3]]), [[0.2]])


def test_a_sparse_matrix_stays_sparse_and_is_scaled_only_on_request():
    X = sparse.random(20, 6, density=0.3, format="csr", random_state=0)
    assert (TableEncoder().fit_transform(X) != X).nnz == 0
    scaled = TableEncoder(scale="range").fit_transform(X)
    assert_allclose(scaled.toarray(), MaxAbsScaler().fit_transform(X).toarray())


def test_text_gets_scikit_learns_sublinear_tf_idf_of_words_and_bigrams():
    text = PLANTS[["notes"]].fillna("")
    new = pd.DataFrame({"notes": ["Green stem stem stem", "unknown"]})
    reference = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True).fit(text.notes)
    found = TableEncoder(text=["notes"]).fit(text).transform(new)
    assert_allclose(found.toarray(), reference.transform(new.notes).toarray())


def test_categories_that_differ_in_case_stay_apart_but_a_new_spelling_is_matched():
    encoder = TableEncoder().fit(pd.DataFrame({"gene": ["AA", "Aa", "aa", "bb"] * 2}))
    assert_array_equal(encoder.transform(pd.DataFrame({"gene": ["Aa", "BB"]})), np.eye(4)[[1, 3]])


def test_a_categorical_code_is_the_same_as_text_integer_or_float():
    encoder = TableEncoder(categorical=["zip"]).fit(pd.DataFrame({"zip": ["01", "02"]}))
    for values in ([2, 1], [2.0, 1.0], ["02", "01"]):
        assert_array_equal(encoder.transform(pd.DataFrame({"zip": values})), [[0, 1], [1, 0]])


def test_an_unseen_category_is_all_zeros_with_a_note():
    encoder = TableEncoder().fit(PLANTS[["colour"]])
    with pytest.warns(DataNote, match='"pink"'):
        assert not encoder.transform(pd.DataFrame({"colour": ["pink"]})).any()


def test_a_word_among_numbers_is_an_error_that_names_its_row():
    frame = pd.DataFrame({"height": [1, 2.5, "about 7", 2]}, index=list("abcd"))
    with pytest.raises(InputError, match='row c, column "height".*"about 7"'):
        TableEncoder().fit(frame)


def test_ids_are_left_out_and_measurements_that_all_differ_stay():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "Unnamed: 0": rng.permutation(500)[:40],
            "entry": np.arange(101, 141),
            "patient_id": rng.permutation(9000)[:40],
            "name": [f"p{i}" for i in range(40)],
            "salary": rng.permutation(9000)[:40],
            "price index": rng.permutation(9000)[:40],
            "acid": rng.permutation(9000)[:40],
            "mass": rng.normal(size=40),
        }
    )
    with pytest.warns(DataNote):
        assert list(TableEncoder().fit(frame).kinds_) == ["salary", "price index", "acid", "mass"]


def test_too_many_categories_are_refused():
    frame = pd.DataFrame({"word": [f"w{i}" for i in range(10_001)] * 2})
    with pytest.raises(InputError, match="10,001 categories.*10,000"):
        TableEncoder().fit(frame)


@pytest.mark.parametrize(
    ("encoder", "X"),
    [
        (TableEncoder(text=["notes"], origin={"label": "kind"}), PLANTS),
        (TableEncoder(scale="standard"), sparse.csr_matrix(np.eye(3))),
    ],
)
def test_state_pickle_and_clone_give_the_same_features(encoder, X):
    expected = dense(encoder.fit_transform(X))
    meta, arrays = state_of(encoder.encoding_, encoder.origin)
    meta = json.loads(json.dumps(meta, sort_keys=True))
    restored = TableEncoder.of(encoding_of(meta, arrays), meta["origin"])
    assert restored.origin == encoder.origin
    for twin in (restored, pickle.loads(pickle.dumps(encoder)), clone(restored).fit(X)):
        assert_allclose(dense(twin.transform(X)), expected)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 9) | st.sampled_from(["height", "text", "date"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=6,
)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.data())
def test_a_damaged_state_is_a_value_error_or_still_works(data):
    meta, arrays = state_of(TableEncoder(text=["notes"]).fit(PLANTS).encoding_, None)
    key = data.draw(st.sampled_from([*meta, *arrays]))
    if key in meta:
        meta[key] = data.draw(JSON)
    else:
        arrays[key] = data.draw(st.sampled_from([arrays[key][1:], np.array(["a"]), np.zeros(2)]))
    try:
        encoder = TableEncoder.of(encoding_of(meta, arrays), None)
    except ValueError:
        return
    assert np.isfinite(dense(encoder.transform(PLANTS))).all()


def test_a_lazy_polars_frame_is_refused_with_the_way_out():
    polars = pytest.importorskip("polars")
    frame = polars.DataFrame({"x": [1.0, 2.0]})
    for call in (TableEncoder().fit, TableEncoder().fit(frame).transform):
        with pytest.raises(TypeError, match=r"LazyFrame.*collect\(\)"):
            call(frame.lazy())

"""Rows unlike the training rows are told from ordinary ones, by data that holds no row."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse
from sklearn.datasets import load_digits
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import StandardScaler

from allsvm import SVC, TunedSVC, TunedSVR, svm
from allsvm.training.familiarity.region import region_of
from allsvm.training.familiarity.sample import Sample

RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 4))
y = (X[:, 0] > 0).astype(int)
KINDS = {
    "normal": RNG.normal(size=(2000, 8)),
    "wide": RNG.normal(size=(1300, 400)),
    "skewed": RNG.lognormal(size=(2000, 12)),
    "units": RNG.normal(size=(2000, 4)) * [1e-6, 1, 1e3, 1e9] + [0, 1e6, 0, 0],
    "one-hot": np.hstack([np.eye(5)[RNG.integers(5, size=2000)] for _ in range(4)]),
    "constant": np.column_stack([RNG.normal(size=(2000, 3)), np.full(2000, 7.0)]),
}


def region(rows, labels=None):
    return region_of(Sample(rows, np.arange(rows.shape[0]) % 3 if labels is None else labels))


@pytest.mark.parametrize("n_rows", [40, 300])
@pytest.mark.parametrize("kind", KINDS)
def test_ordinary_rows_are_familiar_and_those_with_one_far_column_are_not(kind, n_rows):
    rows, new = KINDS[kind][:n_rows], KINDS[kind][-1000:].copy()
    found, deviations = region(rows), rows.std(axis=0)
    assert found.is_familiar(new).mean() >= 0.97
    columns = np.resize(np.flatnonzero(deviations), len(new))
    new[np.arange(len(new)), columns] += 50 * deviations[columns]
    assert found.is_familiar(new).mean() <= 0.05


def test_a_class_that_training_never_saw_is_less_familiar():
    pixels, digits = load_digits(return_X_y=True)
    areas = []
    for unseen in (0, 4, 7):
        seen = np.flatnonzero(digits[::2] != unseen) * 2
        model = SVC(kernel="linear").fit(pixels[seen], digits[seen])
        areas.append(roc_auc_score(digits[1::2] != unseen, model.familiarity(pixels[1::2])))
    assert np.mean(areas) > 0.9


def test_the_rows_of_a_rare_class_are_familiar():
    rows, labels = RNG.normal(size=(40_200, 4)), np.arange(40_200) >= 39_900
    rows[labels] += 8
    model = SVC(kernel="linear").fit(rows[:40_000], labels[:40_000])
    assert model.is_familiar(rows[40_000:]).mean() > 0.9


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_the_columns_that_are_out_of_range_are_counted(form):
    new = X[:10].copy()
    new[:3, 1], new[2, 3] = 1e300, -40
    found = SVC().fit(form(X), y).familiar_region_
    assert found.out_of_range(form(new)).tolist() == [0, 3, 0, 1]


def test_a_text_of_unknown_words_is_unfamiliar():
    words = RNG.zipf(1.3, size=(1500, 12)) % 5000
    texts = [" ".join(f"w{word}" for word in row) for row in words]
    vectorizer = TfidfVectorizer(ngram_range=(1, 2))
    model = SVC(kernel="linear").fit(vectorizer.fit_transform(texts[:1000]), np.arange(1000) % 2)
    new = vectorizer.transform(texts[1000:])
    assert model.is_familiar(new).mean() >= 0.97
    assert not model.is_familiar(vectorizer.transform(["ganz andere Worte"])).any()
    assert not model.is_familiar(100 * new).any()
    np.testing.assert_array_equal(model.familiarity(new[:9].toarray()), model.familiarity(new[:9]))


@pytest.mark.parametrize(
    "model",
    [
        SVC(n_components=20),
        SVC(probability=True),
        TunedSVC(Cs=[1], gammas=[0.2], cv=2),
        TunedSVR(Cs=[1], gammas=[0.2], epsilons=[0.1], cv=2),
        svm.LinearSVC(penalty="l1"),
        *(kind() for kind in svm.ESTIMATORS),
    ],
    ids=repr,
)
def test_rows_of_no_weight_make_nothing_familiar(model):
    rows, weights = np.vstack([X, X + 100]), np.repeat([1.0, 0.0], len(X))
    model.fit(rows, np.tile(y, 2), weights)
    assert model.is_familiar(X).mean() > 0.97
    assert not model.is_familiar(X + 100).any()
    np.testing.assert_array_equal(model.familiarity(rows) >= 0.5, model.is_familiar(rows))


def test_changing_the_rows_after_a_fit_changes_nothing():
    rows = X.copy()
    model = SVC().fit(rows, y)
    rows += 100
    assert model.is_familiar(X).mean() > 0.97


def test_a_linear_models_pickle_holds_no_value_of_a_row():
    model = svm.LinearSVC().fit(X, y)
    pickled = pickle.dumps(model)
    assert not any(value.tobytes() in pickled for value in X.flat)
    for twin in (pickle.loads(pickled), copy.deepcopy(model)):
        np.testing.assert_array_equal(twin.familiarity(X), model.familiarity(X))


def test_no_cluster_gives_away_a_class_of_one_row_or_of_its_copies():
    rows = np.vstack([X, np.full((1, 4), 1.5), np.full((30, 4), -1.5)])
    found = region(rows, np.concatenate([y, [2], np.full(30, 3)]))
    clusters = found.clusters
    centres = clusters.centres @ clusters.components + clusters.mean
    centres = centres * found.half_range[:-1] + found.middle[:-1]
    assert np.linalg.norm(centres[:, None] - rows[-31:], axis=2).min() > 0.5


@pytest.mark.parametrize("kind", [SVC, svm.SVC])
@pytest.mark.parametrize("kernel", ["precomputed", lambda A, B: A @ B.T])
def test_a_model_of_a_users_own_kernel_says_that_it_cannot_tell(kind, kernel):
    rows = X if callable(kernel) else X @ X.T
    with pytest.raises(ValueError, match="precomputed or callable"):
        kind(kernel=kernel).fit(rows, y).is_familiar(rows)


def test_dask_rows_get_a_lazy_answer():
    array = pytest.importorskip("dask.array")
    model, rows = SVC().fit(X, y), np.vstack([X, X + 9])
    lazy = model.is_familiar(array.from_array(rows, chunks=(250, 2)))
    np.testing.assert_array_equal(lazy.compute(), model.is_familiar(rows))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    arrays(
        np.float64,
        st.tuples(st.integers(1, 40), st.integers(1, 30)),
        elements=st.floats(-1e150, 1e150) | st.sampled_from([0.0, 1.0, 1e-300]),
    ),
    st.booleans(),
)
def test_any_finite_rows_give_a_sound_region_and_scores_from_0_to_1(rows, is_sparse):
    rows = sparse.csr_array(rows) if is_sparse else rows
    found = region(rows)
    assert found.is_sound(rows.shape[1])
    scores = found.familiarity(rows * 3)
    assert ((scores >= 0) & (scores <= 1)).all()


def moved_in_each_column(rows, deviations):
    """Shape (columns, rows, columns): up and down in turn, by 50 of those."""
    steps = 50 * np.diag(deviations)[:, None] * np.resize([1, -1], len(rows))[:, None]
    return (rows + steps)[deviations > 0]


@pytest.mark.parametrize("kind", ["flags", "standardised flags", "amounts", "small amounts"])
def test_a_seldom_used_column_is_found_when_it_moves(kind):
    random, shares = np.random.default_rng(1), [0.3, 0.02, 0.004, 0.001, 0.0005]
    rare = (random.random((24_000, 5)) < shares).astype(float)
    if "amounts" in kind:
        rare *= random.uniform(1, 2, rare.shape) * (1e-3 if "small" in kind else 40)
    rows = np.hstack([random.normal(size=(24_000, 4)), rare])
    if "standardised" in kind:
        rows = (rows - rows.mean(axis=0)) / rows.std(axis=0)
    known, new = rows[:20_000], rows[20_000:]
    model = SVC(kernel="linear").fit(known, known[:, 0] > 0)
    assert model.is_familiar(new).mean() >= 0.97
    for moved in moved_in_each_column(new[:100], known.std(axis=0)):
        assert model.is_familiar(moved).mean() <= 0.05


def test_a_rare_category_is_in_range():
    rows = np.column_stack([RNG.normal(size=(3000, 3)), np.arange(3000) == 5, np.zeros(3000)])
    assert not region(rows).out_of_range(np.array([[0, 0, 0, 1.0, 1.0]])).any()


def test_a_share_among_words_has_a_range_of_its_own():
    words = sparse.random_array((600, 400), density=0.02, random_state=0)
    shares = RNG.normal(0.1, 0.005, (600, 1))
    found = region(sparse.hstack([words, shares], format="csr"))
    assert not found.is_familiar(sparse.hstack([words, shares + 0.25], format="csr")).any()


def test_the_quick_answer_is_that_of_the_figure_in_any_number_of_threads():
    pixels, digits = load_digits(return_X_y=True)
    rows = np.tile(pixels, (2, 1)) + RNG.normal(size=(2 * len(pixels), 64)) * pixels.std(axis=0) / 2
    expected = region(pixels, digits).familiarity(rows) >= 0.5
    assert 0.05 < expected.mean() < 0.95
    np.testing.assert_array_equal(region(pixels, digits).is_familiar(rows, threads=3), expected)


def test_threads_and_copies_of_a_fresh_model_agree():
    model = SVC().fit(X, y)
    models = [model, model, copy.deepcopy(model), copy.copy(model)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda each: each.familiarity(X), models))
    np.testing.assert_array_equal(found, [SVC().fit(X, y).familiarity(X)] * 4)


@pytest.mark.parametrize("is_standardised", [False, True])
@pytest.mark.parametrize("kind", ["powers", "embeddings"])
def test_wide_rows_in_too_large_a_unit_are_unfamiliar(kind, is_standardised):
    random = np.random.default_rng(2)
    rows = random.normal(size=(900, 120)) + random.normal(size=120) / 2
    rows = np.exp(rows + random.normal(size=(900, 1)) / 3) if kind == "powers" else rows
    mean, deviation = (rows.mean(axis=0), rows.std(axis=0)) if is_standardised else (0, 1)
    found = region((rows[:400] - mean) / deviation)
    assert found.is_familiar((rows[400:] - mean) / deviation).mean() >= 0.97
    assert not found.is_familiar((rows[400:] / 1000 - mean) / deviation).any()


def test_the_middle_of_a_few_columns_is_familiar():
    assert region(X).is_familiar(X.mean(axis=0, keepdims=True)).all()


def test_many_columns_with_very_long_tails_reject_few_ordinary_rows():
    rows = np.random.default_rng(3).lognormal(0, 2, (2000, 200))
    assert region(rows[:600]).is_familiar(rows[600:]).mean() >= 0.97


def test_the_marker_of_a_rare_class_is_judged_by_its_deviation_in_all_rows():
    random, labels = np.random.default_rng(4), np.arange(2000) < 40
    rows = random.normal(size=(2000, 300))
    rows[:, 0] = labels * random.uniform(1, 3, 2000)
    model, moved = SVC(kernel="linear").fit(rows, labels), rows[-50:].copy()
    moved[:, 0] += 50 * rows[:, 0].std()
    assert model.familiar_region_.out_of_range(moved)[0] == 50


@pytest.mark.parametrize("seed", [19, 111, 119])
def test_rare_counts_in_a_few_standardised_rows_leave_ordinary_rows_familiar(seed):
    counts = np.random.default_rng(seed).poisson(0.05, (530, 30))
    rows = StandardScaler().fit(counts[:30]).transform(counts)
    assert region(rows[:30], np.arange(30) % 2).is_familiar(rows[30:]).mean() >= 0.94

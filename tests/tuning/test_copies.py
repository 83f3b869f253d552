import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import OneHotEncoder, scale

from allsvm import SVC, TunedSVC, compare
from allsvm.errors import DataNote
from allsvm.training.targets import checked_targets
from allsvm.tuning.copies import find_copies
from allsvm.tuning.folds import splits_apart

RANDOM = np.random.default_rng(0)
NOISE, LABELS = RANDOM.normal(size=(100, 10)), np.arange(100) % 2
THRICE = RANDOM.permutation(np.repeat(np.arange(100), 3))
GRID = {"Cs": [10], "gammas": [1.0]}


def targets_for(n_rows):
    return checked_targets(np.arange(n_rows) % 2, None, None, n_rows)


def one_hot(rows):
    return scale(OneHotEncoder(sparse_output=False).fit_transform(rows))


def same_partition(first, second):
    return (pd.factorize(first)[0] == pd.factorize(second)[0]).all()


ORIGINALS = {
    "measurements": NOISE,
    "one measurement": NOISE[:, :1],
    "a measurement and a category": np.column_stack([NOISE[:, 0], LABELS]),
    "a dozen rows": NOISE[:12],
    "eight rows": NOISE[:8],
    "two rounded measurements": np.unique(NOISE[:, :2].round(1), axis=0),
    "twenty answers": RANDOM.integers(2, size=(100, 20)),
    "ten categories": one_hot(RANDOM.integers(4, size=(100, 10))),
    "sparse": sparse.csr_array(RANDOM.random((100, 300)) < 0.03).astype(float),
    "strings": np.array([f"phrase {at}" for at in range(100)], object),
    "pictures": NOISE.reshape(100, 2, 5),
}


@pytest.mark.parametrize("times", [2, 5, 50])
@pytest.mark.parametrize("form", ORIGINALS)
def test_rows_written_several_times_are_copies(form, times):
    source = np.random.default_rng(1).permutation(
        np.repeat(np.arange(ORIGINALS[form].shape[0]), times)
    )
    assert same_partition(find_copies(ORIGINALS[form][source], targets_for(len(source))), source)


@pytest.mark.parametrize("encode", [np.asarray, scale, sparse.csr_array])
@pytest.mark.parametrize("n_draws", [100, 1000])
def test_whole_numbers_drawn_again_with_replacement_are_copies(n_draws, encode):
    random = np.random.default_rng(0)
    rows = np.unique(random.integers(100, size=(100, 2)), axis=0)
    source = random.integers(len(rows), size=n_draws)
    assert same_partition(find_copies(encode(rows[source] + 0.0), targets_for(n_draws)), source)


def test_but_not_counts_that_go_together_nor_categories_that_do():
    random = np.random.default_rng(0)
    age, city = random.integers(18, 70, 3000), random.integers(60, size=3000)
    for table in (
        pd.DataFrame({"age": age, "at work": age - 18 - random.integers(5, size=3000)}),
        pd.DataFrame({"city": city, "country": city // 6, "owner": age % 2}).astype(str),
        pd.DataFrame({"month": city % 12, "its name": city % 12 + 100}).astype(str),
    ):
        assert find_copies(table, targets_for(3000)) is None


@pytest.mark.parametrize("encode", [np.asarray, one_hot, sparse.csr_array])
@pytest.mark.parametrize("levels", [(2, 2, 2, 2, 2), (5, 5), (3, 2, 4)])
def test_the_replicates_of_a_full_design_are_separate_observations(levels, encode):
    rows = np.repeat(np.array(list(np.ndindex(levels)), float), 4, axis=0)
    assert find_copies(encode(rows), targets_for(len(rows))) is None


def test_a_few_copies_are_found_beside_a_blank_row_that_is_a_third_of_the_data():
    rows = np.vstack([NOISE, NOISE[:5], np.zeros((50, 10))])
    expected = np.r_[np.arange(100), np.arange(5), 100 + np.arange(50)]
    assert same_partition(find_copies(rows, targets_for(155)), expected)


@settings(derandomize=True, deadline=None, database=None, max_examples=40)
@given(
    st.lists(st.integers(2, 7), min_size=1, max_size=5),
    st.integers(200, 1500),
    st.sampled_from([np.asarray, one_hot, sparse.csr_array]),
    st.integers(0, 99),
)
def test_independent_draws_of_a_few_categories_are_no_copies(levels, n_rows, form, seed):
    rows = np.random.default_rng(seed).integers(levels, size=(n_rows, len(levels)))
    assert find_copies(form(rows), targets_for(n_rows)) is None


def test_neither_are_votes_along_party_lines_nor_whole_years_of_age():
    parties = np.random.default_rng(1).integers(2, size=(2, 16))[np.arange(435) % 2]
    assert (
        find_copies(
            one_hot(parties ^ (np.random.default_rng(1).random((435, 16)) < 0.1)), targets_for(435)
        )
        is None
    )
    assert (
        find_copies(np.random.default_rng(1).integers(18, 90, size=(500, 1)), targets_for(500))
        is None
    )


def test_many_different_rows_of_signs_are_not_taken_for_equal():
    signs = np.random.default_rng(0).choice(np.float32([-1, 1]), size=(100_000, 60))
    assert find_copies(signs, targets_for(len(signs))) is None


def test_a_precomputed_kernel_shows_copies_and_categories_too():
    found = find_copies(rbf_kernel(NOISE[THRICE]), targets_for(300), is_kernel=True)
    assert same_partition(found, THRICE)
    bits = np.random.default_rng(1).integers(2, size=(300, 5))
    assert find_copies(rbf_kernel(bits), targets_for(300), is_kernel=True) is None


@settings(derandomize=True, deadline=None, database=None, max_examples=20)
@given(st.integers(5, 100), st.integers(0, 99))
def test_splits_part_neither_groups_nor_copies_and_test_each_row_once(n_groups, seed):
    groups = np.random.default_rng(seed).integers(n_groups, size=300)
    splits = splits_apart(targets_for(300), groups, THRICE, 5, seed)
    assert sorted(np.concatenate([test for _, test in splits])) == list(range(300))
    for train, test in splits:
        assert not set(groups[train]) & set(groups[test])
        assert not set(THRICE[train]) & set(THRICE[test])


@pytest.mark.parametrize("groups", [None, np.arange(300) % 20])
def test_a_search_does_not_score_on_copies_and_counts_them(groups):
    with pytest.warns(DataNote, match="200 rows are copies of others. No split"):
        tuned = TunedSVC(**GRID).fit(NOISE[THRICE], LABELS[THRICE], groups=groups)
    assert tuned.best_score_ < 0.7


def test_copies_with_other_labels_stay_together_too():
    with pytest.warns(DataNote, match="200 rows"):
        tuned = TunedSVC(**GRID).fit(NOISE[THRICE], np.arange(300) % 2)
    assert not any(set(THRICE[train]) & set(THRICE[test]) for train, test in tuned.splits_)


def test_the_users_own_splits_stand_and_a_note_says_that_they_part_copies():
    with pytest.warns(DataNote, match="copies on both sides"):
        tuned = TunedSVC(cv=KFold(3), **GRID).fit(NOISE[THRICE], LABELS[THRICE])
    assert [len(train) for train, _ in tuned.splits_] == [200] * 3


@pytest.mark.filterwarnings("ignore:Left out")
def test_compare_sees_copies_that_differ_in_an_id_and_so_does_a_baselines_search():
    table = pd.DataFrame(NOISE[THRICE]).add_prefix("x").assign(id=np.arange(300))
    inner = []

    def scorer(model, X, y):
        inner.extend([model.best_score_] if hasattr(model, "best_score_") else [])
        return model.score(X, y)

    nearest = GridSearchCV(KNeighborsClassifier(), {"n_neighbors": [1]}, cv=2)
    result = compare(table, LABELS[THRICE], [SVC(gamma=1), nearest], cv=3, scoring=scorer)
    assert result.table.score.max() < 0.7 and max(inner) < 0.7
    assert "200 rows are copies" in " ".join(result.notes)

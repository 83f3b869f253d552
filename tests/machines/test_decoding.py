"""Votes, codes, and the machines' own parameters."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from primals import outputs_of
from reference import blobs
from scipy.spatial.distance import pdist

from allsvm import SVC
from allsvm.machines import KSVCR, Classes, CodeLoss, OutputCodes, Votes, resolve
from allsvm.machines.binary import default_code

PAIRS = np.array([[0, 1], [0, 2], [1, 2]])
TREE = np.array([[1, 0, 0, 0], [-1, 1, 0, 0], [-1, -1, 1, 0], [-1, -1, -1, 1], [-1, -1, -1, -1]])


def test_tied_votes_go_to_the_larger_summed_score():
    # 0 beats 1, 1 beats 2 and 2 beats 0.
    cycles = np.array([[3.0, -1, 1], [1, -1, 3], [1, -3, 1]])
    assert Votes(PAIRS).scores(cycles).argmax(axis=1).tolist() == [0, 1, 2]
    assert (Votes(PAIRS).lead(cycles) < 0).all()


def test_no_summed_score_outweighs_a_vote():
    assert Votes(PAIRS).scores(np.array([[1e-9, 1e-9, 1e30]])).argmax() == 0


def test_a_fitted_models_ties_are_broken_by_score():
    X, y = blobs(120, 6, n_features=2, spread=2)
    model = SVC(machine="ovo", kernel="linear").fit(X, y)
    points = np.random.default_rng(0).normal(0, 3, (2000, 2))
    duels = np.zeros((len(points), 6, 6))
    duels[:, *np.triu_indices(6, 1)] = outputs_of(model, points)
    duels -= duels.transpose(0, 2, 1)
    votes = (duels > 0).sum(axis=2)
    leading = votes == votes.max(axis=1, keepdims=True)
    assert (leading.sum(axis=1) > 1).sum() > 20
    expected = np.where(leading, duels.sum(axis=2), -np.inf).argmax(axis=1)
    assert np.array_equal(model.predict(points), expected)
    assert np.array_equal(model.decision_function(points).argmax(axis=1), expected)


def test_an_output_inside_the_tube_votes_against_both_classes():
    outputs = np.array([[0.1, -0.3, -0.3], [0.3, 0.25, 0.0]])
    assert Votes(PAIRS, 0.25).scores(outputs).round().tolist() == [[-1, -1, 2], [0, -1, -2]]


def test_rows_on_the_edge_of_the_tube_vote_as_inside_it():
    X, y = blobs(80, 4)
    rough, exact = (SVC(machine="k-svcr", tol=tol).fit(X, y) for tol in (1e-6, 1e-10))
    assert np.isclose(abs(outputs_of(exact, X)), 0.25).sum() > 20
    np.testing.assert_allclose(rough.decision_function(X), exact.decision_function(X), atol=1e-3)


def test_hamming_counts_signs_where_loss_weighs_them():
    code, outputs = np.array([[1, 1, 1], [-1, -1, -1]]), np.array([[0.1, 0.1, -2.0]])
    np.testing.assert_allclose(CodeLoss(code).scores(outputs), [[-4.8, -2.2]])
    assert CodeLoss(code, "hamming").scores(outputs).argmax() == 0


@settings(derandomize=True, deadline=None)
@given(st.integers(0, 4), st.lists(st.floats(-50, 50), min_size=4, max_size=4))
def test_outputs_that_meet_a_classes_constraints_decode_to_it(own, noise):
    outputs = np.where(TREE[own] != 0, TREE[own] * (1 + np.abs(noise)), noise)[None]
    for decoding in ("loss", "hamming"):
        assert CodeLoss(TREE, decoding).scores(outputs).argmax() == own
        assert CodeLoss(TREE, decoding).lead(outputs) >= 1


@pytest.mark.parametrize("K", [3, 4, 7])
def test_the_default_code_of_few_classes_has_every_split(K):
    assert default_code(K).shape == (K, 2 ** (K - 1) - 1)
    assert set(pdist(default_code(K), "cityblock") / 2) == {2 ** (K - 2)}


@pytest.mark.parametrize("K", [8, 9, 26, 200])
def test_the_default_code_of_many_classes_keeps_rows_and_columns_apart(K):
    code = default_code(K).astype(int)
    assert pdist(code, "hamming").min() > 0.25
    assert np.abs(np.triu(code.T @ code, 1)).max() < K
    assert np.abs(code.sum(axis=0)).max() <= 1


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: OutputCodes([1, -1]), "matrix"),
        (lambda: OutputCodes([[1, -1], [1]]), "matrix"),
        (lambda: OutputCodes([[0.5], [-1]]), "matrix"),
        (lambda: OutputCodes(np.eye(3)), r"2 \* code - 1"),
        (lambda: OutputCodes([[1, 1], [1, 0], [-1, -1]]), "Rows 0 and 1"),
        (lambda: OutputCodes(decoding="euclid"), "hamming"),
        (lambda: SVC(machine=OutputCodes(TREE)).fit(*blobs()), "5 rows.* 3 classes"),
        (lambda: KSVCR(delta=1), "delta"),
        (lambda: KSVCR(rest_cost=-1), "rest_cost"),
        (lambda: SVC(machine="k-svcr").fit(*blobs(303, 101)), "100 classes at most"),
        (lambda: resolve("ova"), "Choose from .*ovr"),
    ],
)
def test_a_faulty_machine_is_refused_by_its_cause(make, cause):
    with pytest.raises(ValueError, match=cause):
        make()


def test_machines_with_equal_codes_are_equal():
    assert len({OutputCodes(TREE), OutputCodes(TREE.astype(float).tolist()), OutputCodes()}) == 2


@pytest.mark.parametrize("machine", ["ovr", "ecoc", "ovo", "lee-lin-wahba", "k-rlp", "m-rlp"])
def test_tables_of_many_classes_grow_no_faster_than_the_pairs(machine):
    parts = resolve(machine).parts(Classes(np.arange(200), np.ones(200)))
    (table,) = {part.table for part in parts}
    assert table.codes.values.size <= 2 * 200**2


def test_votes_are_counted_a_batch_of_rows_at_a_time():
    X, y = blobs(120, 40, n_features=2)
    model = SVC(machine="ovo", kernel="linear", n_jobs=1).fit(X, y)
    points = np.tile(X, (100, 1))
    tracemalloc.start()
    model.predict(points)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(points) * 780 * 8 / 2.5

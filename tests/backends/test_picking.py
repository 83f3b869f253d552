"""Kernel values that are picked from memory, against those computed afresh."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from optimality import judged
from reference import clouds
from sklearn.metrics.pairwise import rbf_kernel

from allsvm import SVC
from allsvm.backends.cpu.backend import CpuBackend
from allsvm.backends.full_gram import FullGramBackend
from allsvm.kernels.expansion import Lines
from allsvm.kernels.gram import gram_from_columns
from allsvm.kernels.named import make_kernel
from allsvm.kernels.picking import picked_sums
from allsvm.kernels.spaces import space_for
from allsvm.runtime.threads import Workers


@settings(derandomize=True, deadline=None, max_examples=25)
@given(n=st.integers(1, 600), share_cached=st.sampled_from([0, 0.5, 1]), seed=st.integers(0, 99))
def test_a_block_is_the_same_whichever_columns_are_cached(n, share_cached, seed):
    random, X = np.random.default_rng(seed), clouds(700, 8, 2)[0]
    order, rows = random.permutation(700), np.sort(random.permutation(700)[:n])
    columns, places = rbf_kernel(X, X[order], gamma=0.1), np.argsort(order)[rows]
    space = space_for(make_kernel("rbf", 0.1), X, np.arange(700), np.float64)
    cached = Lines(np.where(random.random(n) < share_cached, rows, -1), columns)
    points, expected = space.embed(X, rows, Workers()), rbf_kernel(X[rows], gamma=0.1)
    gram = gram_from_columns(space, points, cached, places, Workers(2), None)
    np.testing.assert_allclose(gram, expected, atol=1e-12)

    weights = random.normal(size=(n, 3)) * (random.random((n, 3)) < 0.5)
    sums = picked_sums(Lines(rows, columns), places, weights, Workers(2))
    np.testing.assert_allclose(sums, expected @ weights, atol=1e-11)


@pytest.mark.parametrize("n_rows, backend", [(900, FullGramBackend), (2600, CpuBackend)])
def test_a_fit_that_is_audited_from_memory_meets_its_certificate(n_rows, backend, monkeypatch):
    found, original = [], backend.sums_from_memory

    def noted(*given):
        found.append(original(*given))
        return found[-1]

    monkeypatch.setattr(backend, "sums_from_memory", noted)
    X, y = clouds(n_rows, 420, 3, 0.08)
    model = SVC(100, gamma=1 / 840).fit(X, y)
    proof = model.certificate_
    assert proof.converged and found and found[-1] is not None
    for verdict in judged(model, X, y):
        assert verdict.violation <= proof.violation <= model.tol
        assert proof.dual <= verdict.objective <= proof.primal

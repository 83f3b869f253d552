"""Lines that are computed one by one, and the compiled profiles behind them."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics.pairwise import pairwise_kernels

from allsvm.kernels.lattice import on_lattice
from allsvm.kernels.named import make_kernel
from allsvm.kernels.panels import fill_lines, panels_of
from allsvm.kernels.spaces import space_for
from allsvm.runtime.threads import Workers


@pytest.mark.parametrize("dtype, tolerance", [("float32", 1e-4), ("float64", 1e-12)])
@pytest.mark.parametrize("name", ["linear", "poly", "rbf", "sigmoid"])
@settings(max_examples=12, deadline=None, derandomize=True)
@given(
    counts=st.lists(st.integers(0, 600), min_size=1, max_size=4).filter(any),
    n_features=st.integers(1, 150),
    n_vectors=st.integers(1, 13),
    degree=st.integers(0, 6),
    are_whole=st.booleans(),
)
def test_lines_hold_the_kernel_at_their_run_and_nothing_beside_it(
    name, dtype, tolerance, counts, n_features, n_vectors, degree, are_whole
):
    random, starts = np.random.default_rng(0), np.cumsum([0, *counts])
    X, rows = random.normal(size=(starts[-1], n_features)), np.arange(starts[-1])
    X, form = X.round() if are_whole else X, {"gamma": 0.3 / n_features, "coef0": 0.5}
    kernel = make_kernel(name, degree=degree, **form)
    space = space_for(kernel, X, rows, dtype)
    found = on_lattice(kernel, X, rows, Workers()) if dtype == "float32" else None
    space, points = found or (space, space.embed(X, rows, Workers()))
    panels = panels_of(points, space.factor, starts)
    vectors, slots = random.choice(rows, n_vectors), random.permutation(20)[:n_vectors]
    if name == "poly":
        expected = (form["gamma"] * X[vectors] @ X.T + 0.5) ** degree
    else:
        expected = pairwise_kernels(X[vectors], X, metric=name, filter_params=True, **form)
    for run, (count, padded) in enumerate(zip(counts, np.diff(panels.starts), strict=True)):
        lines = np.full((20, 64 + padded + 32), 7, dtype)
        fill_lines(panels, vectors, run, lines, slots, 64)
        own = expected[:, starts[run] : starts[run + 1]]
        np.testing.assert_allclose(lines[slots, 64 : 64 + count], own, tolerance, tolerance)
        assert np.isfinite(lines).all()
        lines[slots, 64 : 64 + padded] = 7
        assert (lines == 7).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_tanh_keeps_its_digits_from_tiny_arguments_to_huge_ones(dtype):
    sizes = np.concatenate([np.geomspace(1e-15, 1e15, 3000), np.linspace(0, 5, 3000)])
    X = np.concatenate([[1.0], sizes, -sizes]).astype(dtype)[:, None]
    rows, values = np.arange(len(X)), np.empty((1, len(X)), dtype)
    space = space_for(make_kernel("sigmoid"), X, rows, dtype)
    points = space.embed(X, rows, Workers())
    space.tile(points[:1], points, values)
    expected, rounding = np.tanh(X.T.astype(np.longdouble)), np.finfo(dtype).eps / 2
    assert (np.abs(values - expected) <= 6 * rounding * np.abs(expected)).all()
    assert np.abs(values - expected).max() <= 3 * rounding

"""A linear model's outputs, in every form that its weights and rows may have."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from allsvm.kernels.named import make_kernel
from allsvm.model.model import Model


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    n_rows=st.integers(1, 40),
    n_features=st.sampled_from([9, 9, 70_000]),
    n_outputs=st.integers(1, 20),
    forms=st.tuples(*[st.sampled_from([np.asarray, sparse.csr_array])] * 2),
)
def test_linear_outputs_match_numpy(n_rows, n_features, n_outputs, forms):
    random = np.random.default_rng(0)
    X, W = (random.normal(size=(n, 9)) * (random.random((n, 9)) < 0.3) for n in (n_rows, n_outputs))
    W[:, 0] = 1  # One feature has every output.
    X, W = (np.pad(each, [(0, 0), (0, n_features - 9)]) for each in (X, W))
    intercept = random.normal(size=n_outputs)
    model = Model.of_weights(make_kernel("linear"), forms[0](W), intercept)
    np.testing.assert_allclose(model.evaluate(forms[1](X), np.copy), X @ W.T + intercept)

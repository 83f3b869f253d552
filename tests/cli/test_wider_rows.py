import numpy as np
import pytest
from command_line import run_fixture  # noqa: F401
from reference import blobs
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

import allsvm
from allsvm import SVC


@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "chi2"])
def test_features_that_training_never_had_count_as_zeros_there(run, kernel):
    X, y = blobs(90, 3, 6)
    X = np.abs(X)
    narrow = X[:, :4]
    svc = SVC(kernel=kernel, gamma=0.1, tol=1e-6)
    allsvm.save(svc.fit(sparse.csr_array(narrow), y), "model")
    dump_svmlight_file(X, y, "wide.libsvm", zero_based=False)
    expected = svc.fit(np.pad(narrow, ((0, 0), (0, 2))), y).decision_function(X).max(axis=1)
    found = run("predict model wide.libsvm --top 1").csv["top_1_score"]
    np.testing.assert_allclose(found.astype(float), expected, atol=1e-4)

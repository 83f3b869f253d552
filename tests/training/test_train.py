"""`train`, without an estimator. scikit-learn's SVC, on a fold's rows alone, is the judge."""

from dataclasses import replace

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import blobs
from sklearn import svm

from allsvm.kernels.named import make_kernel
from allsvm.solvers.settings import Settings
from allsvm.training.pool import BackendPool
from allsvm.training.request import Request
from allsvm.training.targets import checked_targets
from allsvm.training.train import train

X, y = blobs(80, 2, spread=3)
FITS = st.tuples(st.integers(0, 99), st.sampled_from([2.0, 30.0]), st.sampled_from([0.05, "scale"]))


@settings(derandomize=True, deadline=None, max_examples=15)
@given(st.lists(FITS, min_size=2, max_size=4))
def test_no_earlier_fit_in_a_pool_changes_the_outputs_of_the_next(fits):
    targets = checked_targets(y, None, None, len(y))
    whole = Request(X, targets, make_kernel("rbf"), machine="ovo", settings=Settings(tol=1e-7))
    pool, starts = BackendPool(whole.placement, targets), ()
    for seed, C, gamma in fits:
        kept = np.random.default_rng(seed).random(len(y)) < 0.7
        request = replace(whole, C=C, gamma=gamma).for_fold(targets.reweighted(1.0 * kept))
        trained = train(request, starts, pool=pool)
        found, starts = trained.evaluate(np.flatnonzero(~kept), np.ravel), trained.starts
        theirs = svm.SVC(C=C, gamma=gamma, tol=1e-7).fit(X[kept], y[kept])
        np.testing.assert_allclose(found, theirs.decision_function(X[~kept]), atol=1e-3)

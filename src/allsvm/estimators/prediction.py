"""Runs a fitted estimator's model on a user's X, wherever that lives."""

from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from allsvm.backends.optional import optional_backend
from allsvm.estimators.input_checks import checked_features, is_narrow_map
from allsvm.runtime.resources import thread_count
from allsvm.runtime.threads import tasks
from allsvm.training.assembly import Finish
from allsvm.training.user_arrays import is_lazy


def evaluate(estimator: BaseEstimator, X: Any, finish: Finish, as_table: bool = False) -> Any:
    """`finish` of the model's outputs at the rows of X, a batch of rows at a time.

    For a Dask collection it is lazy, and with `as_table` a Dask table gives a table.
    """
    if not hasattr(estimator, "model_"):  # scikit-learn's check is slow beside one row's scores.
        check_is_fitted(estimator)
    model = estimator.model_
    if is_lazy(X):
        dask = optional_backend("dask.rows")
        example = checked_features(estimator, dask.example_row(X), reset=False)
        return dask.evaluate_by_chunk(X, model, finish, example, as_table)
    threads = thread_count(estimator.n_jobs)
    if is_narrow_map(X) and X.size:
        chunks = (np.asarray(X[at]) for at in tasks(len(X), X.shape[1] / (2 * threads)))
        return np.concatenate([evaluate(estimator, chunk, finish) for chunk in chunks])
    if estimator.backend.startswith("torch") and _has_torch():
        on_device = optional_backend("torch.model").evaluator(model, estimator.backend, X)
        if on_device is not None:
            return on_device(checked_features(estimator, X, reset=False, keep_tensor=True), finish)
    return model.evaluate(checked_features(estimator, X, reset=False), finish, threads)


@cache
def _has_torch() -> bool:
    return find_spec("torch") is not None

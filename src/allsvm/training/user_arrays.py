"""Arrays wherever they live: in memory, in a mapped file, on a torch device or on a cluster."""

import math
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

import numpy as np
from scipy import sparse

from allsvm.backends.optional import optional_backend
from allsvm.errors import InputError
from allsvm.runtime.threads import tasks


def is_lazy(X: Any) -> bool:
    """Whether it is a Dask collection."""
    return type(X).__module__.startswith("dask.")


def is_on_cluster(X: Any) -> bool:
    """Whether it is the `DaskRows` that `in_one_order` leaves there."""
    return hasattr(type(X), "per_row")


def is_tensor(X: Any) -> bool:
    return isinstance(X, getattr(sys.modules.get("torch"), "Tensor", ()))


def refuse_lazy_frame(X: Any) -> None:
    if type(X).__name__ == "LazyFrame":
        raise TypeError("X is a Polars LazyFrame. Call its .collect() first.")


def on_host(values: Any) -> Any:
    """A tensor's or a Dask collection's values in this process's memory; anything else as it is."""
    if is_tensor(values):
        values = values.detach().cpu()
        narrow = values.is_floating_point() and values.element_size() < 4  # NumPy has no bfloat16.
        return (values.float() if narrow else values).numpy()
    return values.compute() if is_lazy(values) else values


def in_one_order(X: Any, *columns: Any, backend: str = "cpu") -> tuple[Any, ...]:
    """X and its `columns`, such as labels, weights and groups, with nothing left to compute.

    Computed apart, selections of a shuffled Dask table would come in different orders. For the
    Dask backend a lazy X stays on the cluster. Tensors among the columns come to the host.
    """
    refuse_lazy_frame(X)
    values = [X, *columns]
    if any(map(is_lazy, values)):
        stays = backend == "dask" and is_lazy(X)
        values = optional_backend("dask.rows").computed_together(values, leave_first=stays)
    return values[0], *map(on_host, values[1:])


def row_width(X: Any) -> float:
    """The mean number of values that a row stores."""
    return X.nnz / X.shape[0] if sparse.issparse(X) else math.prod(X.shape[1:])


def per_row(X: Any, function: Callable[[Any], np.ndarray]) -> np.ndarray:
    """One value for each row, from `function` of a chunk of rows at a time."""
    if is_on_cluster(X):
        return X.per_row(function)
    chunks = tasks(X.shape[0], row_width(X))
    return function(X) if len(chunks) == 1 else np.concatenate([function(X[at]) for at in chunks])


def cluster_kept_busy(backend: str) -> AbstractContextManager[None]:
    """For a whole fit, so that a Dask cluster also outlasts the phases that run on the driver."""
    if backend == "dask":
        with suppress(InputError):  # A missing cluster is reported after what it could not run.
            client = optional_backend("dask.rows").current_client()
            return optional_backend("dask.shard").kept_busy_for_a_fit(client)
    return nullcontext()

"""A Dask array or DataFrame as rows that stay on the cluster."""

import re
import zlib
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import Any

import dask
import dask.array
import numpy as np
import pandas as pd
from dask.core import get_dependencies
from dask.delayed import Delayed
from dask.utils import key_split
from scipy import sparse
from sklearn.utils.validation import check_array

from allsvm.errors import InputError
from allsvm.kernels.given import given_rows
from allsvm.model.model import Finish, Model

# In the names of the tasks of Dask's shuffles and merges. Their order of rows depends on timing, or
# on how many partitions the optimiser reads as one, which depends on the columns that are wanted.
_SHUFFLE_TASK = re.compile("(disk|task|simple)shuffle|shuffle-barrier|broadcastjoin|blockwisemerge")


def current_client() -> Any:
    from distributed import get_client  # Collections alone do not need it.

    try:
        return get_client()
    except ValueError:
        raise InputError(
            'backend="dask" needs a cluster. Start a dask.distributed.Client first, or on the '
            "command line pass --scheduler ADDRESS."
        ) from None


def example_row(X: Any) -> Any:
    """A row of zeros with the columns of X, by which they can be checked without computing any."""
    if X.ndim != 2:
        raise ValueError(f"Expected a Dask collection of rows and features; found {X.ndim} axes.")
    if _is_table(X):
        return pd.DataFrame(np.zeros((1, len(X.columns))), columns=X.columns)
    return np.zeros((1, X.shape[1]), np.float32 if X.dtype == np.float32 else np.float64)


def _whole_rows(array: Any) -> Any:
    return array.rechunk(dict.fromkeys(range(1, array.ndim), -1)) if array.ndim > 1 else array


def _is_table(collection: Any) -> bool:
    return hasattr(collection, "map_partitions")


def _chunks_of(collection: Any, optimised: bool) -> list[Any]:
    """Delayed runs of whole rows.

    Dask's optimiser gives each selection of a table's columns its own copy of the steps before
    it, so collections that must share one shuffle have to go without it.
    """
    if isinstance(collection, Delayed):
        return [collection]
    if _is_table(collection):
        return collection.to_delayed(optimize_graph=optimised)
    return list(_whole_rows(collection).to_delayed(optimize_graph=optimised).ravel())


def _joined_or(chunks: list[Any], without_chunks: Any) -> Any:
    if not chunks:
        return without_chunks
    if isinstance(chunks[0], pd.DataFrame | pd.Series):
        return pd.concat(chunks)
    return sparse.vstack(chunks) if sparse.issparse(chunks[0]) else np.concatenate(chunks)


def _shuffles_in(value: Any) -> set[str]:
    """Those that are still to run. A persisted one keeps its name, but needs no other step."""
    graph = value.__dask_graph__() if dask.is_dask_collection(value) else {}
    keys = {str(key[0] if isinstance(key, tuple) else key): key for key in graph}
    return {
        name
        for name, key in keys.items()
        if _SHUFFLE_TASK.search(name)
        and any(key_split(needed) != key_split(key) for needed in get_dependencies(graph, key))
    }


def _chunks_in_one_order(values: Sequence[Any]) -> tuple[list[list[Any]], bool]:
    """Each value's chunks, or none if it is not lazy, and whether their graph may be optimised."""
    is_lazy = dask.is_dask_collection
    alone = sum(map(is_lazy, values)) == 1
    shuffles = [_shuffles_in(v) for v in values if not (v is None or np.isscalar(v))]
    if any(own != shuffles[0] for own in shuffles):
        raise ValueError(
            "The rows and their labels, weights or groups do not all come out of one Dask shuffle, "
            "sort or merge, so their orders may differ. Pass them as columns of one Dask "
            "DataFrame. For arrays or a pipeline, call its persist() before taking them from it."
        )
    return [_chunks_of(value, alone) if is_lazy(value) else [] for value in values], alone


def computed_together(values: Sequence[Any], leave_first: bool) -> list[Any]:
    """The values, with the Dask collections among them computed from one graph.

    With `leave_first`, the first becomes `DaskRows`, and stays on the cluster.
    """
    chunks, alone = _chunks_in_one_order(values)
    computed: Sequence[list[Any]]
    if leave_first:
        example, client = example_row(values[0]), current_client()
        dtype = np.asarray(example).dtype
        chunks[0] = [dask.delayed(_checked)(chunk, dtype) for chunk in chunks[0]]
        futures = iter(client.compute(list(chain(*chunks)), optimize_graph=alone))
        first, *others = ([next(futures) for _ in own] for own in chunks)
        values = [DaskRows(first, example), *values[1:]]
        computed = [[], *client.gather(others)]
    else:
        computed = dask.compute(*chunks, optimize_graph=alone)
    return list(map(_joined_or, computed, values))


def predicted_together(predict: Callable[[Any], np.ndarray], X: Any, *columns: Any) -> list[Any]:
    """As `computed_together`, but X's chunks are predicted where they are, and not gathered."""
    (of_rows, *others), alone = _chunks_in_one_order([X, *columns])
    shared = dask.delayed(predict, traverse=False, pure=False)
    pending = [dask.delayed(_unless_empty)(shared, chunk) for chunk in of_rows]
    predicted, *computed = dask.compute(pending, *others, optimize_graph=alone)
    return [np.concatenate([*chain(*predicted)]), *map(_joined_or, computed, columns)]


def _unless_empty(predict: Callable[[Any], np.ndarray], chunk: Any) -> list[np.ndarray]:
    return [predict(chunk)] if np.shape(chunk)[0] else []


def _checked(chunk: Any, dtype: Any = (np.float64, np.float32)) -> np.ndarray:
    if sparse.issparse(chunk):
        raise TypeError("A Dask array of sparse chunks is not supported. Pass one sparse matrix.")
    return check_array(chunk, dtype=dtype, ensure_min_samples=0, input_name="X")


def _summary(chunk: np.ndarray) -> tuple[int, int]:
    return len(chunk), zlib.crc32(np.ascontiguousarray(chunk).data)


def _as_before(chunk: np.ndarray, summary: tuple[int, int]) -> np.ndarray:
    if _summary(chunk) != summary:
        raise RuntimeError(
            "A Dask worker was lost, and its rows came out otherwise when computed again, so they "
            "no longer match their labels. Write the table to Parquet, and fit on that."
        )
    return chunk


class DaskRows:
    """Checked rows, held in the cluster's memory. Indexing fetches only the rows asked for.

    `chunks` are futures of checked runs of rows, and `example` is their `example_row`.
    """

    ndim = 2

    def __init__(self, chunks: list[Any], example: Any) -> None:
        self._client = client = current_client()
        self.example, self.dtype = example, np.asarray(example).dtype
        summaries = client.gather(client.map(_summary, chunks, pure=False))
        self._chunks = client.map(_as_before, chunks, summaries, pure=False)
        self._starts = np.cumsum([0, *(length for length, _ in summaries)])
        self.shape = (int(self._starts[-1]), example.shape[1])
        if not self.shape[0]:
            raise ValueError("X has no rows.")

    def per_row(self, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        client = self._client
        return np.concatenate(client.gather(client.map(function, self._chunks, pure=False)))

    def mapped(self, function: Callable[[np.ndarray], np.ndarray]) -> "DaskRows":
        """The rows that `function` makes of these, a chunk at a time."""
        chunks = self._client.map(function, self._chunks, pure=False)
        return DaskRows(chunks, function(np.asarray(self.example)))

    def pieces(self, rows: np.ndarray) -> list[Any]:
        """Futures of the ascending `rows`, in order, each cut where its chunk lives."""
        parts = np.split(rows, np.searchsorted(rows, self._starts[1:-1]))
        return [
            self._client.submit(take_ascending, chunk, part - start, pure=False)
            for chunk, part, start in zip(self._chunks, parts, self._starts[:-1], strict=True)
            if len(part)
        ]

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        wanted, places = np.unique(rows, return_inverse=True)
        none = np.empty((0, self.shape[1]), self.dtype)
        return np.concatenate([none, *self._client.gather(self.pieces(wanted))])[places]


def take_ascending(X: Any, rows: np.ndarray) -> Any:
    """X[rows], without a copy where they are one run."""
    return X[rows[0] : rows[-1] + 1] if rows[-1] - rows[0] + 1 == len(rows) else X[rows]


def evaluate_by_chunk(X: Any, model: Model, finish: Finish) -> Any:
    """`map_rows` of `model.evaluate`. A callable kernel reads the rows as given."""
    none, as_given = finish(model.intercept[None])[:0], model.kernel.function is not None
    return map_rows(X, partial(model.evaluate, finish=finish), none, as_given)


def map_rows(X: Any, function: Finish, none: np.ndarray, as_given: bool = False) -> Any:
    """A lazy array of `function`, chunk by chunk. `none` is its result for no rows.

    An array cannot be matched to the rows of a shuffled table, whose order changes each time that
    it is computed. So that gets a table with its index, as does any that is read `as_given`.
    """
    # One task holds the model, so that it travels once to each worker and not with each chunk.
    evaluation = _Evaluation(function, none, as_given)
    shared = dask.delayed(evaluation, traverse=False, pure=False)
    if _is_table(X) and (as_given or _shuffles_in(X)):
        return X.map_partitions(_as_table, shared, meta=_as_table(X._meta, evaluation))
    array = _whole_rows(X.astype(np.float64).to_dask_array() if _is_table(X) else X)
    return dask.array.map_blocks(
        _Evaluation.of,
        shared,
        array,
        chunks=(array.chunks[0], *((size,) for size in none.shape[1:])),
        drop_axis=list(range(none.ndim, array.ndim)),
        new_axis=list(range(array.ndim, none.ndim)),
        meta=none,
    )


class _Evaluation:
    def __init__(self, function: Finish, none: np.ndarray, as_given: bool) -> None:
        self.function, self.none, self.as_given = function, none, as_given

    def of(self, chunk: Any) -> np.ndarray:
        if not chunk.shape[0]:
            return self.none
        return self.function(given_rows(chunk) if self.as_given else _checked(chunk))


def _as_table(chunk: pd.DataFrame, evaluation: _Evaluation) -> Any:
    values = evaluation.of(chunk)
    return (pd.Series if values.ndim == 1 else pd.DataFrame)(values, index=chunk.index)

"""How a model knows its training rows, when it is scored on them.

Each distinct row adds 1 or −1 to one of a few counters, chosen by its hash (a count sketch). No row
can be read back, but the product of two digests estimates how many rows they share.
"""

from typing import Any

import numpy as np
import pandas as pd

from allsvm.data.kinds import TypedRows
from allsvm.data.readers.batches import Batch
from allsvm.data.readers.dataset import Dataset
from allsvm.data.table_encoder import TableEncoder
from allsvm.runtime.messages import counted, note
from allsvm.training.user_arrays import per_row
from allsvm.tuning.copies import count_copies_of, find_copies_in_table, row_hashes

_COUNTERS = 256
# Among fewer distinct rows, two samples may match in part by luck.
_LEAST_ROWS = 16
# Fewer training rows than this among the scored ones cannot add a point to the accuracy.
_LEAST_SHARE = 0.01


def keep_digest(encoder: TableEncoder, dataset: Dataset) -> None:
    """Put the digest where the model file keeps it."""
    X, y = dataset.X, dataset.y
    rows, counts = _distinct_rows(X, y)
    # Rows that recur by chance recur in new data too, but seldom as many times each.
    by_count = len(rows) < len(y) and (
        find_copies_in_table(X, dataset.schema.kinds, dataset.targets()) is None
    )
    counters = _counters(rows + counts if by_count else rows)
    digest = {"counters": counters.tolist(), "by_count": by_count}
    encoder.origin = {**(encoder.origin or {}), "digest": digest}


def note_training_rows(
    origin: dict[str, Any] | None, batch: Batch, y: np.ndarray, features: Any, known: Any
) -> None:
    """By the digest, or else by the `known` features of some training rows, which may be None."""
    source = batch.table.source
    if which := _found_by_digest((origin or {}).get("digest"), batch.X, y, source):
        note(
            f"{which}, so this score is too good. It does not tell how the model does on new data."
        )
    elif known is not None and (n := count_copies_of(known, features)) > _LEAST_SHARE * len(y):
        note(
            f"Of the {counted(len(y), 'row')} of {source}, the model was trained on {n:,} or more. "
            "They flatter this score."
        )


def _found_by_digest(digest: object, X: TypedRows, y: np.ndarray, source: str) -> str | None:
    if not isinstance(digest, dict) or not isinstance(kept := digest.get("counters"), list):
        return None
    if len(kept) != _COUNTERS or not all(type(n) is int and abs(n) < 2**53 for n in kept):
        return None  # The model file has been altered.
    rows, counts = _distinct_rows(X, y)
    counters, n_rows = _counters(rows + counts if digest.get("by_count") else rows), len(rows)
    trained = np.array(kept, np.float64)
    error = np.sqrt((trained @ trained) * n_rows / _COUNTERS)
    if counters.tolist() == kept:
        return f"{source} holds the rows that the model was trained on"
    if n_rows >= _LEAST_ROWS and counters @ trained > max(n_rows / 2, 5 * error):
        return f"Most rows of {source} are rows that the model was trained on"
    return None


def _distinct_rows(X: TypedRows, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The hash of each distinct row, not yet encoded, with its label; and how often it occurs."""
    if isinstance(X, pd.DataFrame):
        features = pd.util.hash_pandas_object(X, index=False).to_numpy()
    else:
        features = per_row(X, row_hashes)
    rows, counts = np.unique(features + pd.util.hash_array(y.astype(object)), return_counts=True)
    return rows, counts.astype(np.uint64)


def _counters(keys: np.ndarray) -> np.ndarray:
    hashes = pd.util.hash_array(keys).view(np.int64)
    return np.bincount(hashes % _COUNTERS, np.where(hashes < 0, -1, 1), _COUNTERS).astype(np.int64)

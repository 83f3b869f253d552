"""A digest of the training rows, by which a score on those same rows is recognised.

Each distinct row adds 1 or −1 to one of a few counters, chosen by its hash (a count sketch). No row
can be read back, but the product of two digests estimates how many rows they share.
"""

from typing import Any

import numpy as np
import pandas as pd

from allsvm.estimators.columns import note
from allsvm.estimators.copies import row_hashes
from allsvm.estimators.inputs import per_row

_COUNTERS = 256
# Among fewer distinct rows, two samples may match in part by luck.
_LEAST_ROWS = 16


def keep(encoder: Any, X: Any, y: np.ndarray) -> None:
    """Put the digest of the rows, before encoding, where the model file keeps it."""
    encoder.origin["digest"] = _digest(X, y)[0].tolist()


def note_training_rows(encoder: Any, X: Any, y: np.ndarray, source: str) -> None:
    kept = (getattr(encoder, "origin", None) or {}).get("digest")
    if not (isinstance(kept, list) and [type(n) for n in kept] == [int] * _COUNTERS):
        return
    counters, n_rows = _digest(X, y)
    trained = np.array(kept, np.float64)
    error = np.sqrt((trained @ trained) * n_rows / _COUNTERS)
    if counters.tolist() == kept:
        which = f"{source} holds the rows that the model was trained on"
    elif n_rows >= _LEAST_ROWS and counters @ trained > max(n_rows / 2, 5 * error):
        which = f"Most rows of {source} are rows that the model was trained on"
    else:
        return
    note(f"{which}, so this score is too good. It does not tell how the model does on new data.")


def _digest(X: Any, y: np.ndarray) -> tuple[np.ndarray, int]:
    """The counters, and the number of distinct rows."""
    if isinstance(X, pd.DataFrame):
        features = pd.util.hash_pandas_object(X, index=False).to_numpy()
    else:
        features = per_row(X, row_hashes)
    rows, counts = np.unique(features + pd.util.hash_array(y.astype(object)), return_counts=True)
    # With its count, since two samples of a few categories have the same distinct rows.
    hashes = pd.util.hash_array(rows + counts.astype(np.uint64)).view(np.int64)
    counters = np.bincount(hashes % _COUNTERS, np.where(hashes < 0, -1, 1), _COUNTERS)
    return counters.astype(np.int64), len(rows)

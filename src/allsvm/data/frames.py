"""The columns of a pandas or Polars frame, or of an array, as Arrow arrays of their own types."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from allsvm.data.cells import shown
from allsvm.errors import InputError


def split_frame(X: Any, version: int) -> tuple[list[str] | None, list[pa.Array], np.ndarray]:
    """The headings if there are any, the columns, and each row's label."""
    if version > 1 and hasattr(X, "to_arrow") and hasattr(X, "columns"):
        X = X.to_arrow()
    if isinstance(X, pa.Table):
        return X.column_names, [column.combine_chunks() for column in X.columns], np.arange(len(X))
    if not isinstance(X, pd.DataFrame):
        if np.ndim(X) != 2:
            raise InputError(f"Expected rows and columns, found {np.ndim(X)} dimensions.")
        X = pd.DataFrame(X, columns=getattr(X, "columns", None), copy=False)
    named = not X.columns.equals(pd.RangeIndex(X.shape[1]))
    columns = [_as_arrow(_with_time_type(c) if version > 1 else c) for _, c in X.items()]
    return [str(name) for name in X.columns] if named else None, columns, X.index.to_numpy()


def _with_time_type(column: pd.Series) -> pd.Series:
    """Arrow would give a period as a count of its own unit, and a timedelta object as text."""
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.to_timestamp()
    if column.dtype == object and pd.api.types.infer_dtype(column).startswith("timedelta"):
        return pd.to_timedelta(column)
    return column


def _as_arrow(column: pd.Series) -> pa.Array:
    if column.dtype == object:  # may mix numbers and text, which Arrow refuses
        column = column.astype("string")
    if isinstance(column.dtype, pd.SparseDtype):
        column = column.sparse.to_dense()
    try:
        array = pa.array(column, from_pandas=True)
    except (pa.ArrowException, TypeError):
        raise InputError(f"Cannot read column {shown(column.name)} of {column.dtype}.") from None
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array

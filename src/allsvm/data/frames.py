"""From a pandas or Polars frame, or an array, to a `RawTable`; and from that to a typed frame."""

from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from allsvm.data.kinds import NUMERIC_KINDS, read_values
from allsvm.data.raw_table import CellRules, RawTable, column_names
from allsvm.errors import InputError
from allsvm.runtime.messages import counted, note, shown
from allsvm.training.user_arrays import refuse_lazy_frame

# Feature columns that have been read from a file, and are not yet encoded.
TypedRows: TypeAlias = pd.DataFrame | np.ndarray | sparse.csr_matrix


def table_of(X: Any, rules: CellRules | None = None) -> RawTable:
    refuse_lazy_frame(X)
    rules = rules or CellRules()
    if rules.version > 1 and hasattr(X, "to_arrow") and hasattr(X, "columns"):
        X = X.to_arrow()
    if isinstance(X, pa.Table):
        headings, places, has_header = X.column_names, np.arange(len(X)), True
        arrays = [column.combine_chunks() for column in X.columns]
    else:
        if not isinstance(X, pd.DataFrame):
            if np.ndim(X) != 2:
                raise InputError(f"Expected rows and columns, found {np.ndim(X)} dimensions.")
            X = pd.DataFrame(X, columns=getattr(X, "columns", None), copy=False)
        has_header, places = not X.columns.equals(pd.RangeIndex(X.shape[1])), X.index.to_numpy()
        headings = [str(name) if has_header else "" for name in X.columns]
        arrays = [_as_arrow(_with_time_type(c) if rules.version > 1 else c) for _, c in X.items()]
    columns = dict(zip(column_names(headings, "X"), arrays, strict=True))
    return RawTable(columns, places, has_header=has_header, rules=rules)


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


def typed_frame(table: RawTable, kinds: dict[str, str], *, training: bool = False) -> pd.DataFrame:
    values = read_values(table, kinds, training)
    for name, column in values.items():
        if isinstance(column, pa.Array):
            values[name] = pd.arrays.ArrowExtensionArray(column)
    return pd.DataFrame(values)


def count_missing(X: TypedRows, kinds: dict[str, str]) -> int:
    numeric = [name for name, kind in kinds.items() if kind in NUMERIC_KINDS]
    return int(np.count_nonzero(pd.isna(X[numeric]))) if numeric else 0


def note_missing(count: int) -> None:
    if count:
        note(f"{counted(count, 'missing number')} filled in with the training median.")

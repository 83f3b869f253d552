"""Excel workbooks, Parquet files and NumPy arrays, each through its own library."""

import datetime
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from allsvm.data.number_cells import LARGEST_NUMBER
from allsvm.data.raw_table import RawTable, check_width, column_names
from allsvm.data.readers.libsvm import MAX_INDEX
from allsvm.data.readers.streams import check_memory, rows_a_chunk
from allsvm.data.readers.text_rows import TextRow
from allsvm.errors import InputError
from allsvm.runtime.messages import listed, shown

_FEATURE_KEYS = ("X", "x", "features", "data", "arr_0")
_LABEL_KEYS = ("y", "Y", "labels", "label", "target", "arr_1")


@contextmanager
def damage_reported(source: str, kind: str) -> Iterator[None]:
    """These libraries raise errors of any type on a damaged file."""
    try:
        yield
    except (InputError, MemoryError, Warning):
        raise
    except Exception as error:
        raise InputError(f"Cannot read {source} as {kind}: {str(error).rstrip('.')}.") from None


def sheet_rows(file: IO[bytes], source: str, wanted: str | None) -> tuple[str, Iterator[TextRow]]:
    """The title of the chosen sheet, and its rows as text."""
    import openpyxl

    with damage_reported(source, "an Excel workbook"), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about styles and other parts that hold no data
        sheets = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
        for sheet in sheets:
            sheet.reset_dimensions()  # Some programs state a wrong size.
        titles = [sheet.title for sheet in sheets]
        if wanted is None:
            chosen = [s for s in sheets if s.sheet_state == "visible" and _has_values(s)]
        else:
            chosen = [sheet for sheet in sheets if sheet.title.casefold() == wanted.casefold()]
            if not chosen and wanted.isdecimal() and int(wanted):
                chosen = sheets[int(wanted) - 1 : int(wanted)]
    if not chosen and wanted is None:
        raise InputError(f"{source} is empty.")
    if len(chosen) != 1:
        problem = "several sheets" if chosen else f"no sheet {shown(wanted)}"
        raise InputError(f"{source} has {problem}. Pass --sheet with one of {listed(titles, 20)}.")

    def rows() -> Iterator[TextRow]:
        with damage_reported(source, "an Excel workbook"):
            for number, values in enumerate(chosen[0].iter_rows(values_only=True), 1):
                yield TextRow(number, [_cell_text(value) for value in values])

    return chosen[0].title, rows()


def _has_values(sheet: Any) -> bool:
    return any(value is not None for row in sheet.iter_rows(values_only=True) for value in row)


def _cell_text(value: object) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return str(int(value))
    if isinstance(value, float) and re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", str(value)):
        return f"{value}0"  # so that it cannot be taken for text with a thousands mark
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return "" if value is None else str(value)


def read_parquet(file: IO[bytes], source: str) -> Iterator[RawTable]:
    import pyarrow.parquet as pq

    with damage_reported(source, "Parquet"):
        parquet = pq.ParquetFile(file, pre_buffer=False, buffer_size=2**16)
        schema = parquet.schema_arrow
        check_width(len(schema), source)
        # pandas stores its index last, where the label is expected.
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        order = sorted(range(len(schema)), key=lambda at: schema.names[at] not in index)
        has_lists = any(pa.types.is_nested(field.type) for field in schema)
        size = 2_000 if has_lists else min(100_000, rows_a_chunk(len(schema)))
        start = 1
        for batch in parquet.iter_batches(size):
            pairs = [pair for at in order for pair in _spread(schema.names[at], batch.column(at))]
            names = column_names([name for name, _ in pairs], source)
            columns = dict(zip(names, (column for _, column in pairs), strict=True))
            yield RawTable(columns, start + np.arange(len(batch)), source, "row", "Parquet")
            start += len(batch)


def _spread(name: str, column: pa.Array) -> list[tuple[str, pa.Array]]:
    """A column of equally long lists of numbers, such as embeddings, as one column an element."""
    column.validate(full=True)
    if isinstance(column, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
        lengths = pc.list_value_length(column).drop_null().unique().to_pylist()
        if len(lengths) == 1 and pa.types.is_floating(column.type.value_type):
            check_width(lengths[0], f"Column {shown(name)}")
            return [(f"{name}[{at}]", pc.list_element(column, at)) for at in range(lengths[0])]
    return [(name, column)]


def read_arrays(file: IO[bytes], source: str) -> Iterator[RawTable]:
    """A .npy matrix, a .npz of X and y, or a .npz from `scipy.sparse.save_npz`."""
    with damage_reported(source, "NumPy arrays"):
        loaded = np.load(file, allow_pickle=False)
        keys = list(getattr(loaded, "files", []))
        if "format" in keys and "shape" in keys:
            file.seek(0)
            yield _sparse_table(sparse.load_npz(file), source)
            return
        X, y = loaded, None
        if not isinstance(loaded, np.ndarray):
            features = [key for key in _FEATURE_KEYS if key in keys] or keys
            labels = [key for key in _LABEL_KEYS if key in keys and key != features[0]]
            if not features or (len(keys) > 1 and features is keys):
                raise InputError(f"{source} must hold arrays named X and y, not {listed(keys)}.")
            X, y = loaded[features[0]], (loaded[labels[0]] if labels else None)
        X = X.reshape(len(X), int(np.prod(X.shape[1:])))
        check_width(X.shape[1], source)
        if y is not None and y.shape not in ((len(X),), (len(X), 1)):
            raise InputError(f"{source}: X has {len(X):,} rows, but y has shape {y.shape}.")
        names = column_names([""] * X.shape[1], source)
        size = rows_a_chunk(len(names))
        for start in range(0, len(X), size):
            block = np.ascontiguousarray(X[start : start + size].T, X.dtype.newbyteorder("="))
            columns = dict(zip(names, map(pa.array, block), strict=True))
            if y is not None:
                columns["y"] = pa.array(
                    y[start : start + size].ravel().astype(y.dtype.newbyteorder("="))
                )
            places = start + 1 + np.arange(block.shape[1])
            yield RawTable(columns, places, source, "row", "NumPy", has_header=False)


def _sparse_table(X: Any, source: str) -> RawTable:
    if X.shape[1] > MAX_INDEX:
        raise InputError(f"{source} has {X.shape[1]:,} columns, and the limit is {MAX_INDEX:,}.")
    check_memory(source, 16 * X.shape[0])
    if hasattr(X, "check_format"):
        X.check_format(full_check=True)  # Compiled code trusts these indices.
    X = sparse.csr_matrix(X, dtype=np.float64)
    if not (np.abs(X.data) <= LARGEST_NUMBER).all():
        raise InputError(f"{source} holds NaN or infinity, which a sparse matrix may not.")
    places = 1 + np.arange(X.shape[0])
    return RawTable({}, places, source, "row", "SciPy sparse", has_header=False, matrix=X)

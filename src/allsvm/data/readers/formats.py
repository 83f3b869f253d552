"""Reading any data file in chunks. Its content, not its name, tells the format.

Workbooks, Parquet files and NumPy arrays go to their libraries; text goes to our own readers.
"""

import datetime
import re
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from allsvm.data.cell_values import LARGEST_NUMBER
from allsvm.data.raw_table import CellRules, Notation, RawTable, check_width, column_names
from allsvm.data.readers import delimited, libsvm, streams
from allsvm.data.readers.layout import ExpectedNames
from allsvm.data.readers.streams import check_memory, rows_a_chunk
from allsvm.data.readers.text_rows import TextRow, tables_of
from allsvm.errors import InputError
from allsvm.runtime.messages import listed, shown

HEAD_LINES = 400
_FEATURE_KEYS = ("X", "x", "features", "data", "arr_0")
_LABEL_KEYS = ("y", "Y", "labels", "label", "target", "arr_1")


@dataclass(frozen=True)
class Dialect:
    """What a user or a model says of a file. Whatever is unsaid is found from the file."""

    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    header: bool | None = None
    day_first: bool | None = None
    first_year: int | None = None
    sheet: str | None = None
    read_as: Mapping[str, str] = field(default_factory=dict)
    names: ExpectedNames = ()


def read_chunks(path: str, dialect: Dialect) -> Iterator[RawTable]:
    """The file's rows, in order."""
    with streams.open_stream(path) as stream:
        source = stream.name
        if stream.head.startswith(b"PAR1\x15"):
            yield from _read_parquet(streams.seekable(stream), source)
        elif stream.head.startswith(b"\x93NUMPY"):
            yield from _read_arrays(streams.seekable(stream), source)
        elif stream.head.startswith(b"PK\x03\x04"):
            yield from _read_archive(stream, dialect)
        elif stream.head.startswith(b"\xd0\xcf\x11\xe0"):
            raise InputError(
                f"{source} is an old or password-protected Excel file. Save it as .xlsx or CSV."
            )
        else:
            yield from _read_text(stream, dialect)


def read_whole(path: str, dialect: Dialect) -> RawTable:
    tables, size = [], 0
    for table in read_chunks(path, dialect):
        tables.append(table)
        size += sum(column.nbytes for column in table.columns.values())
        size += 0 if table.matrix is None else 12 * table.matrix.nnz
        check_memory(table.source, size)  # Joining the chunks takes as much again.
        if list(table.columns) != list(tables[0].columns):
            raise InputError(f"{table.source} has a column of lists that differ in length.")
    if not any(map(len, tables)):
        raise InputError(f"{tables[0].source if tables else path} has no rows of data.")
    columns = {
        name: pa.concat_arrays([table.columns[name] for table in tables])
        for name in tables[0].columns
    }
    whole = replace(tables[0], columns=columns, places=np.concatenate([t.places for t in tables]))
    if not (matrices := [table.matrix for table in tables if table.matrix is not None]):
        return whole
    width = max(matrix.shape[1] for matrix in matrices)
    for matrix in matrices:
        matrix.resize(matrix.shape[0], width)
    return replace(whole, matrix=sparse.vstack(matrices, format="csr"))


def _read_archive(stream: streams.Stream, dialect: Dialect) -> Iterator[RawTable]:
    file, source = streams.seekable(stream), stream.name
    with _damage_reported(source, "a workbook or zip archive"):
        archive = zipfile.ZipFile(file)
    check_memory(source, sum(member.file_size for member in archive.infolist()))
    members = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX" not in n]
    file.seek(0)
    if "[Content_Types].xml" in members:
        title, rows = _sheet_rows(file, source, dialect.sheet)
        template = _template(source, f"Excel, sheet {title}", dialect, separator=None)
        yield from tables_of(rows, template, dialect.header, dialect.names)
    elif members and all(member.endswith(".npy") for member in members):
        yield from _read_arrays(file, source)
    elif len(members) == 1:
        with _damage_reported(source, "a zip archive"), archive.open(members[0]) as member:
            yield from _read_text(streams.stream_of(source, member), dialect)
    else:
        raise InputError(
            f"{source} is not a data file that allsvm reads: CSV, .xlsx, Parquet, .npz or LIBSVM."
        )


def _read_text(stream: streams.Stream, dialect: Dialect) -> Iterator[RawTable]:
    encoding = dialect.encoding or streams.find_text_encoding(stream)
    lines = streams.text_lines(stream, encoding)
    head = streams.next_lines(lines, 4_000_000, most=HEAD_LINES)
    if not any(map(str.strip, head)):
        raise InputError(f"{stream.name} is empty.")
    _refuse_other_formats(stream, encoding)
    if dialect.separator is None and libsvm.is_libsvm(head):
        yield from libsvm.read_libsvm(chain(head, lines), stream.name)
        return
    separator, rows = delimited.read_rows(head, lines, stream.name, dialect.separator)
    word = {mark: word for word, mark in delimited.SEPARATORS.items()}.get(separator, separator)
    template = _template(stream.name, f"{word}-separated, {encoding}", dialect, separator)
    yield from tables_of(rows, template, dialect.header, dialect.names)


def _template(source: str, form: str, dialect: Dialect, separator: str | None) -> RawTable:
    """A table without rows that describes a text file, or with no separator a worksheet."""
    notation = Notation(dialect.decimal, dialect.day_first, separator, workbook=separator is None)
    place_name, rules = "row" if notation.workbook else "line", CellRules(dialect.read_as)
    return RawTable({}, np.empty(0), source, place_name, form, notation=notation, rules=rules)


def _refuse_other_formats(stream: streams.Stream, encoding: str) -> None:
    text = stream.head.decode(encoding, "ignore").lstrip("\ufeff")
    if re.match(r'\s*(\{\s*"|\[\s*\{|<\?xml|<!doctype|<html)', text, re.IGNORECASE):
        raise InputError(f"{stream.name} holds JSON or markup. Save it as CSV.")
    if re.match(r"(\s++|[%#][^\r\n]*+)*+@relation\b", text, re.IGNORECASE):
        raise InputError(
            f"{stream.name} is an ARFF file. Save it as CSV: in Weka, or by putting a line of the "
            "@attribute names in place of everything down to @data."
        )


@contextmanager
def _damage_reported(source: str, kind: str) -> Iterator[None]:
    """These libraries raise errors of any type on a damaged file."""
    try:
        yield
    except (InputError, MemoryError, Warning):
        raise
    except Exception as error:
        raise InputError(f"Cannot read {source} as {kind}: {str(error).rstrip('.')}.") from None


def _sheet_rows(file: IO[bytes], source: str, wanted: str | None) -> tuple[str, Iterator[TextRow]]:
    """The title of the chosen sheet, and its rows as text."""
    import openpyxl

    with _damage_reported(source, "an Excel workbook"), warnings.catch_warnings():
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
        with _damage_reported(source, "an Excel workbook"):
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


def _read_parquet(file: IO[bytes], source: str) -> Iterator[RawTable]:
    import pyarrow.parquet as pq

    with _damage_reported(source, "Parquet"):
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


def _read_arrays(file: IO[bytes], source: str) -> Iterator[RawTable]:
    """A .npy matrix, a .npz of X and y, or a .npz from `scipy.sparse.save_npz`."""
    with _damage_reported(source, "NumPy arrays"):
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
        y = None if y is None else y.ravel().astype(y.dtype.newbyteorder("="))
        names = column_names([""] * X.shape[1], source)
        size = rows_a_chunk(len(names))
        for start in range(0, len(X), size):
            block = np.ascontiguousarray(X[start : start + size].T, X.dtype.newbyteorder("="))
            columns = dict(zip(names, map(pa.array, block), strict=True))
            if y is not None:
                columns["y"] = pa.array(y[start : start + size])
            places = start + 1 + np.arange(block.shape[1])
            yield RawTable(columns, places, source, "row", "NumPy", has_header=False)


def _sparse_table(X: Any, source: str) -> RawTable:
    if X.shape[1] > (most := libsvm.MAX_INDEX):
        raise InputError(f"{source} has {X.shape[1]:,} columns, and the limit is {most:,}.")
    check_memory(source, 16 * X.shape[0])
    if hasattr(X, "check_format"):
        X.check_format(full_check=True)  # Compiled code trusts these indices.
    X = sparse.csr_matrix(X, dtype=np.float64)
    if not (np.abs(X.data) <= LARGEST_NUMBER).all():
        raise InputError(f"{source} holds NaN or infinity, which a sparse matrix may not.")
    places = 1 + np.arange(X.shape[0])
    return RawTable({}, places, source, "row", "SciPy sparse", has_header=False, matrix=X)

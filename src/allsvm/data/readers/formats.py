"""Reading any data file in chunks. Its content, not its name, tells the format."""

import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain

import numpy as np
import pyarrow as pa
from scipy import sparse

from allsvm.data.readers import binary, delimited, grid, libsvm, streams
from allsvm.data.readers.layout import Names
from allsvm.data.readers.libsvm import SparseRows
from allsvm.data.table import CellRules, Notation, Table
from allsvm.errors import InputError

HEAD_LINES = 400


@dataclass(frozen=True)
class Dialect:
    """What a user may state about a file. Whatever is None is found from the file."""

    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    header: bool | None = None
    day_first: bool | None = None
    first_year: int | None = None
    sheet: str | None = None
    read_as: Mapping[str, str] = field(default_factory=dict)


def read_chunks(path: str, dialect: Dialect, names: Names = ()) -> Iterator[Table | SparseRows]:
    """The file's rows, in order."""
    with streams.open_stream(path) as stream:
        yield from _read_stream(stream, dialect, names)


def read_whole(path: str, dialect: Dialect, names: Names = ()) -> Table | SparseRows:
    tables, matrices, size = [], [], 0
    for chunk in read_chunks(path, dialect, names):
        if isinstance(chunk, SparseRows):
            matrices.append(chunk)
            size += 12 * chunk.X.nnz
        tables.append(table := chunk.labels if isinstance(chunk, SparseRows) else chunk)
        size += sum(column.nbytes for column in table.columns.values())
        streams.check_memory(table.source, size)  # Joining the chunks takes as much again.
        if list(table.columns) != list(tables[0].columns):
            raise InputError(f"{table.source} has a column of lists that differ in length.")
    if not any(map(len, tables)):
        raise InputError(f"{tables[0].source if tables else path} has no rows of data.")
    columns = {
        name: pa.concat_arrays([table.columns[name] for table in tables])
        for name in tables[0].columns
    }
    whole = replace(tables[0], columns=columns, places=np.concatenate([t.places for t in tables]))
    if not matrices:
        return whole
    width = max(chunk.X.shape[1] for chunk in matrices)
    for chunk in matrices:
        chunk.X.resize(len(chunk), width)
    X = sparse.vstack([chunk.X for chunk in matrices], format="csr")
    return replace(matrices[0], X=X, labels=whole)


def _read_stream(
    stream: streams.Stream, dialect: Dialect, names: Names
) -> Iterator[Table | SparseRows]:
    if stream.head.startswith(b"PAR1\x15"):
        yield from binary.read_parquet(streams.seekable(stream), stream.name)
    elif stream.head.startswith(b"\x93NUMPY"):
        yield from binary.read_arrays(streams.seekable(stream), stream.name)
    elif stream.head.startswith(b"PK\x03\x04"):
        yield from _read_archive(stream, dialect, names)
    elif stream.head.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(
            f"{stream.name} is an old or password-protected Excel file. Save it as .xlsx or CSV."
        )
    else:
        yield from _read_text(stream, dialect, names)


def _read_archive(
    stream: streams.Stream, dialect: Dialect, names: Names
) -> Iterator[Table | SparseRows]:
    file, source = streams.seekable(stream), stream.name
    with binary.damage_reported(source, "a workbook or zip archive"):
        archive = zipfile.ZipFile(file)
    binary.check_unpacked_size(archive, source)
    members = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX" not in n]
    file.seek(0)
    if "[Content_Types].xml" in members:
        title, rows = binary.sheet_rows(file, source, dialect.sheet)
        notation = Notation(dialect.decimal, dialect.day_first, workbook=True)
        blank = Table({}, np.empty(0), source, "row", f"Excel, sheet {title}", notation=notation)
        yield from _tables(rows, blank, dialect, names)
    elif members and all(member.endswith(".npy") for member in members):
        yield from binary.read_arrays(file, source)
    elif len(members) == 1:
        with binary.damage_reported(source, "a zip archive"), archive.open(members[0]) as member:
            yield from _read_text(streams.stream_of(source, member), dialect, names)
    else:
        raise InputError(
            f"{source} is not a data file that allsvm reads: CSV, .xlsx, Parquet, .npz or LIBSVM."
        )


def _read_text(
    stream: streams.Stream, dialect: Dialect, names: Names
) -> Iterator[Table | SparseRows]:
    encoding = dialect.encoding or streams.find_encoding(stream)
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
    notation = Notation(dialect.decimal, dialect.day_first, separator)
    form = f"{word}-separated, {encoding}"
    blank = Table({}, np.empty(0), stream.name, "line", form, notation=notation)
    yield from _tables(rows, blank, dialect, names)


def _refuse_other_formats(stream: streams.Stream, encoding: str) -> None:
    text = stream.head.decode(encoding, "ignore").lstrip("\ufeff")
    if re.match(r'\s*(\{\s*"|\[\s*\{|<\?xml|<!doctype|<html)', text, re.IGNORECASE):
        raise InputError(f"{stream.name} holds JSON or markup. Save it as CSV.")
    if re.match(r"(\s++|%[^\r\n]*+)*+@relation\b", text, re.IGNORECASE):
        raise InputError(
            f"{stream.name} is an ARFF file. Save it as CSV: in Weka, or by putting a line of the "
            "@attribute names in place of everything down to @data."
        )


def _tables(
    rows: Iterable[grid.Row | grid.Block], blank: Table, dialect: Dialect, names: Names
) -> Iterator[Table]:
    blank = replace(blank, rules=CellRules(dialect.read_as))
    return grid.tables_of(rows, blank, dialect.header, names)

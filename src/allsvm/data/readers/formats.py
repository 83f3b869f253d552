"""Reading any data file in chunks. Its content, not its name, tells the format."""

import re
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain

import numpy as np
import pyarrow as pa
from scipy import sparse

from allsvm.data.raw_table import CellRules, Notation, RawTable
from allsvm.data.readers import binary, delimited, libsvm, streams
from allsvm.data.readers.layout import ExpectedNames
from allsvm.data.readers.text_rows import tables_of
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


def read_chunks(path: str, dialect: Dialect, names: ExpectedNames = ()) -> Iterator[RawTable]:
    """The file's rows, in order."""
    with streams.open_stream(path) as stream:
        yield from _read_stream(stream, dialect, names)


def read_whole(path: str, dialect: Dialect, names: ExpectedNames = ()) -> RawTable:
    tables, size = [], 0
    for table in read_chunks(path, dialect, names):
        tables.append(table)
        size += sum(column.nbytes for column in table.columns.values())
        size += 0 if table.matrix is None else 12 * table.matrix.nnz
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
    if not (matrices := [table.matrix for table in tables if table.matrix is not None]):
        return whole
    width = max(matrix.shape[1] for matrix in matrices)
    for matrix in matrices:
        matrix.resize(matrix.shape[0], width)
    return replace(whole, matrix=sparse.vstack(matrices, format="csr"))


def _read_stream(
    stream: streams.Stream, dialect: Dialect, names: ExpectedNames
) -> Iterator[RawTable]:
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
    stream: streams.Stream, dialect: Dialect, names: ExpectedNames
) -> Iterator[RawTable]:
    file, source = streams.seekable(stream), stream.name
    with binary.damage_reported(source, "a workbook or zip archive"):
        archive = zipfile.ZipFile(file)
    streams.check_memory(source, sum(member.file_size for member in archive.infolist()))
    members = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX" not in n]
    file.seek(0)
    if "[Content_Types].xml" in members:
        title, rows = binary.sheet_rows(file, source, dialect.sheet)
        template = _template(source, f"Excel, sheet {title}", dialect, separator=None)
        yield from tables_of(rows, template, dialect.header, names)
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
    stream: streams.Stream, dialect: Dialect, names: ExpectedNames
) -> Iterator[RawTable]:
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
    yield from tables_of(rows, template, dialect.header, names)


def _template(source: str, form: str, dialect: Dialect, separator: str | None) -> RawTable:
    """A table without rows that describes a text file, or with no separator a worksheet."""
    notation = Notation(dialect.decimal, dialect.day_first, separator, workbook=separator is None)
    place_name, rules = "row" if notation.workbook else "line", CellRules(dialect.read_as)
    return RawTable({}, np.empty(0), source, place_name, form, notation=notation, rules=rules)


def _refuse_other_formats(stream: streams.Stream, encoding: str) -> None:
    text = stream.head.decode(encoding, "ignore").lstrip("\ufeff")
    if re.match(r'\s*(\{\s*"|\[\s*\{|<\?xml|<!doctype|<html)', text, re.IGNORECASE):
        raise InputError(f"{stream.name} holds JSON or markup. Save it as CSV.")
    if re.match(r"(\s++|%[^\r\n]*+)*+@relation\b", text, re.IGNORECASE):
        raise InputError(
            f"{stream.name} is an ARFF file. Save it as CSV: in Weka, or by putting a line of the "
            "@attribute names in place of everything down to @data."
        )

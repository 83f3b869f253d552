"""Named columns of cells as they came, with the places by which an error names a cell."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from allsvm.data.spelling import tidy
from allsvm.errors import InputError
from allsvm.runtime.messages import shown

MAX_COLUMNS = 100_000


@dataclass
class Notation:
    """How one file writes numbers and dates. Its chunks share this, and add what they prove."""

    decimal: str | None = None  # as the user gave it
    day_first: bool | None = None
    separator: str | None = None
    workbook: bool = False
    proven_marks: set[str] = field(default_factory=set)
    proven_day_first: dict[str, bool] = field(default_factory=dict)


@dataclass(frozen=True)
class CellRules:
    """What cells mean to one model, in whichever file they stand."""

    read_as: Mapping[str, str] = field(default_factory=dict)
    # A model saved under version 1 still reads NA as a missing category and a duration as ticks,
    # and leaves the century of a two-digit year to pandas.
    version: int = 2
    first_year: int | None = None  # of the hundred that two digits stand for

    def __post_init__(self) -> None:
        if self.first_year is not None and self.first_year not in range(1700, 2100):
            raise InputError(f"The first year must be from 1700 to 2099, not {self.first_year!r}.")


@dataclass(frozen=True)
class RawTable:
    """Columns of text from a CSV file or a workbook, and typed columns from anywhere else.

    A sparse file has its features in `matrix`, and its labels, if any, as the only column.
    """

    columns: dict[str, pa.Array]
    places: np.ndarray  # each row's line number or index label
    source: str = "X"
    place_name: str = "row"
    form: str = ""  # how the file was read, in words; empty for a frame or an array
    has_header: bool = True
    notation: Notation = field(default_factory=Notation)
    rules: CellRules = CellRules()
    preamble: Sequence[Sequence[str]] = ()  # the rows above the data, the header among them
    matrix: sparse.csr_matrix | None = None  # its column j is the file's feature j

    def __len__(self) -> int:
        return len(self.places)

    def rows(self, chosen: np.ndarray | slice) -> Self:
        """The rows in a slice, or where a boolean mask is true."""
        if not isinstance(chosen, slice) and chosen.all():
            return self
        columns = {
            name: column[chosen] if isinstance(chosen, slice) else column.filter(chosen)
            for name, column in self.columns.items()
        }
        matrix = None if self.matrix is None else self.matrix[chosen]
        return replace(self, columns=columns, places=self.places[chosen], matrix=matrix)

    def text(self, name: str) -> pa.Array:
        """The column as typed, with "" for an empty cell."""
        column = self.columns[name]
        if pa.types.is_floating(column.type):
            column = pc.if_else(pc.is_nan(column), None, column)
        if self.rules.version > 1 and _has_time_unit(column.type):
            # Arrow's own text depends on the unit in which the times happen to be stored.
            distinct = column.dictionary_encode()
            texts = [str(time) for time in distinct.dictionary.to_pandas()]
            column = pa.array(texts, pa.large_string()).take(distinct.indices)
        try:
            return pc.cast(column, pa.large_string()).fill_null("")
        except pa.ArrowException:
            raise InputError(
                f"{self.source}, column {shown(name)}: cannot read values of type {column.type}. "
                "Leave it out with --ignore."
            ) from None

    def refuse_any(self, name: str, faulty: np.ndarray, complaint: str) -> None:
        """Raise for the first faulty cell, if any. Its text replaces `{}` in the complaint."""
        if not faulty.any():
            return
        row = int(np.argmax(faulty))
        complaint = complaint.replace("{}", shown(self.text(name)[row].as_py()), 1)
        place = f"{self.place_name} {self.places[row]}"
        raise InputError(f"{self.source}, {place}, column {shown(name)}: {complaint}")


def column_names(headings: Iterable[str], source: str) -> list[str]:
    """Distinct names: the third column, if unnamed, is "column3", and a second "x" is "x (2)"."""
    headings = list(headings)
    check_width(len(headings), source)
    names: dict[str, None] = {}
    uses: Counter[str] = Counter()
    for position, heading in enumerate(headings, 1):
        name = stem = tidy(heading) or f"column{position}"
        while name in names:
            uses[stem] += 1
            name = f"{stem} ({uses[stem] + 1})"
        names[name] = None
    return list(names)


def check_width(n_columns: int, source: str) -> None:
    if n_columns > MAX_COLUMNS:
        raise InputError(
            f"{source} has {n_columns:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Give wider data as a sparse matrix: a LIBSVM file or SciPy's .npz."
        )


def _has_time_unit(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return any(
        test(kind) for test in (pa.types.is_duration, pa.types.is_timestamp, pa.types.is_time)
    )

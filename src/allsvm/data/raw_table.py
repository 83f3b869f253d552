"""Named columns of cells as they came, and finding those that a user names or a model needs."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from allsvm.data.cells import grouped, name_key, tidy
from allsvm.errors import InputError
from allsvm.runtime.messages import listed, shown
from allsvm.training.user_arrays import on_host, refuse_lazy_frame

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
            if pa.types.is_dictionary(column.type):  # Arrow cannot cast one of string views whole.
                column = pc.cast(column.dictionary, pa.large_string()).take(column.indices)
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


def table_of(X: Any, rules: CellRules = RawTable.rules) -> RawTable:
    """Of a pandas or Polars frame, an Arrow table or an array."""
    refuse_lazy_frame(X)
    if rules.version > 1 and hasattr(X, "to_arrow") and hasattr(X, "columns"):
        X = X.to_arrow()
    if isinstance(X := on_host(X), pa.Table | pa.RecordBatch):
        X = pa.table(X)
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
    return isinstance(kind, pa.DurationType | pa.TimestampType | pa.Time32Type | pa.Time64Type)


def find_columns(table: RawTable, wanted: Iterable[str]) -> list[str]:
    """The columns that a user means, each by name, by position from 1, or in a list "a,b"."""
    found = []
    for name in [wanted] if isinstance(wanted, str) else map(str, wanted):
        if "," in name and tidy(name) not in table.columns:
            found += find_columns(table, name.split(","))
        else:
            found.append(find_column(table, name))
    return found


def find_column(table: RawTable, name: str) -> str:
    if tidy(name) in table.columns:
        return tidy(name)
    alike = [other for other in table.columns if name_key(other) == name_key(name)]
    if len(alike) == 1:
        return alike[0]
    if alike:
        raise InputError(f"{table.source}: {shown(name)} could be any of {listed(alike)}.")
    if re.fullmatch(r"[0-9]{1,6}", name) and 1 <= int(name) <= len(table.columns):
        return list(table.columns)[int(name) - 1]
    raise InputError(
        f"{table.source} has no column {shown(name)}. It has {listed(table.columns, 20)}."
    )


def match_positions(table: RawTable, layouts: Sequence[Sequence[str]]) -> dict[str, str]:
    """For a table without names: its columns under the first layout that has as many."""
    for names in layouts:
        if len(names) == len(table.columns):
            return dict(zip(names, table.columns, strict=True))
    counts = " or ".join(str(count) for count in sorted({len(names) for names in layouts}))
    raise InputError(
        f"{table.source} has {len(table.columns)} columns and no names to match them by. The model "
        f"needs {counts}, in the order of training: {listed(layouts[0])}."
    )


def match_columns(table: RawTable, wanted: Sequence[str]) -> dict[str, str]:
    """For each wanted name, the table's column: exactly first, then in another letter case."""
    present = list(table.columns)
    if present == list(wanted):
        return {name: name for name in wanted}
    wanted_keys, present_keys = _keys(wanted), _keys(present)
    wanted_by_key = grouped(wanted, wanted_keys.__getitem__)
    present_by_key = grouped(present, present_keys.__getitem__)
    if missing := [name for name in wanted if wanted_keys[name] not in present_by_key]:
        raise InputError(
            f"{table.source} lacks the column{'s' * (len(missing) > 1)} {listed(missing)} that "
            f"the model was trained on. It has {listed(present)}."
        )
    order = [key for key in present_keys.values() if key in wanted_by_key]
    in_training_order = order == list(wanted_keys.values())

    found: dict[str, str] = {}
    for key, names in wanted_by_key.items():
        offered = present_by_key[key]
        repeated = any(_stem(name, table.columns) != name for name in offered)
        exact = [] if repeated and offered != names else [n for n in names if n in table.columns]
        found.update(zip(exact, exact, strict=True))
        names, offered = ([n for n in group if n not in found] for group in (names, offered))
        if names and not offered:
            raise InputError(f"{table.source} lacks the column {listed(names)}.")
        if names and (len(names) != len(offered) or (len(names) > 1 and not in_training_order)):
            raise InputError(
                f"{table.source}: cannot tell which of {listed(offered)} is the model's "
                f"{listed(names)}. Name the columns exactly as in training, each once."
            )
        found.update(zip(names, offered, strict=False))
    return {name: found[name] for name in wanted}


def _stem(name: str, names: Collection[str]) -> str:
    """A repeated heading without the number that `column_names` gave it."""
    stem = re.sub(r" \(\d+\)$", "", name)
    return stem if stem in names else name


def _keys(names: Sequence[str]) -> dict[str, str]:
    known = set(names)
    return {name: name_key(_stem(name, known)) for name in names}

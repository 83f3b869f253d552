"""Named columns of cells, and their conversion to values with errors that name the cell."""

import shlex
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Any, NoReturn, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from allsvm.data import cells, read_as
from allsvm.data.cells import shown
from allsvm.data.frames import split_frame
from allsvm.errors import InputError

MAX_COLUMNS = 100_000
NUMERIC_KINDS = ("number", "percent", "date", "duration")
KINDS = (*NUMERIC_KINDS, "category", "text")
# Larger values overflow once they are squared and summed.
LARGEST_NUMBER = 1e100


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
class Table:
    """Columns as they came: text from a CSV file or a workbook, typed from anywhere else."""

    columns: dict[str, pa.Array]
    places: np.ndarray  # each row's line number or index label
    source: str = "X"
    place_name: str = "row"
    form: str = "table"  # how it was read, in words
    has_header: bool = True
    notation: Notation = field(default_factory=Notation)
    rules: CellRules = CellRules()
    preamble: Sequence[Sequence[str]] = ()  # the rows above the data, the header among them

    @classmethod
    def of(cls, X: Any, rules: CellRules | None = None) -> Self:
        """A data frame or a two-dimensional array as a table."""
        rules = rules or CellRules()
        headings, arrays, places = split_frame(X, rules.version)
        names = column_names(headings or [""] * len(arrays), "X")
        columns = dict(zip(names, arrays, strict=True))
        return cls(columns, places, has_header=headings is not None, rules=rules)

    def __len__(self) -> int:
        return len(self.places)

    def rows(self, chosen: np.ndarray | slice) -> Self:
        """The rows in a slice, or where a boolean mask is true."""
        columns = {
            name: column[chosen] if isinstance(chosen, slice) else column.filter(chosen)
            for name, column in self.columns.items()
        }
        return replace(self, columns=columns, places=self.places[chosen])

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

    def refuse(self, name: str, faulty: np.ndarray, complaint: str) -> NoReturn:
        """Raise for the first faulty cell, whose text takes the place of `{}` in the complaint."""
        row = int(np.argmax(faulty))
        complaint = complaint.replace("{}", shown(self.text(name)[row].as_py()), 1)
        place = f"{self.place_name} {self.places[row]}"
        raise InputError(f"{self.source}, {place}, column {shown(name)}: {complaint}")

    def values(self, kinds: Mapping[str, str], *, training: bool = False) -> dict[str, Any]:
        """These columns as float64, NumPy times or strings. Missing is NaN, NaT or ""."""
        numeric = {name: kind for name, kind in kinds.items() if kind in ("number", "percent")}
        values: dict[str, Any] = self._numbers(numeric, training)
        for name, kind in kinds.items():
            if kind == "date":
                values[name] = self._dates(name)
            elif kind == "duration":
                values[name] = self._durations(name)
            elif kind == "category":
                values[name] = cells.categories(self.text(name), self.rules.version)
            elif kind == "text":
                values[name] = cells.each_distinct(self.text(name), cells.tidy)
        return {name: values[name] for name in kinds}

    def _numbers(self, kinds: Mapping[str, str], training: bool) -> dict[str, np.ndarray]:
        notation = self.notation
        values, written, meanings = {}, {}, {}
        for name, kind in kinds.items():
            column = self.columns[name]
            if _holds_numbers(column.type):
                values[name] = pc.cast(column, pa.float64(), safe=False).to_numpy(False)
                continue
            written[name] = column = self.text(name)
            plain = cells.plain_numbers(column) if kind == "number" else None
            if plain is None and self.rules.read_as:
                column, *meanings[name] = read_as.rewritten(column, name, self.rules.read_as)
            if plain is None:
                written[name] = column = cells.without_missing(column)
                plain = cells.plain_numbers(column) if kind == "number" else None
            if plain is not None:
                values[name] = plain

        # 1.500 is plain enough, unless something hints that this file has decimal commas.
        odd = [name for name in written if name not in values]
        if (
            notation.separator == ";"
            or "," in (notation.decimal, *notation.proven_marks)
            or any(cells.contains(written[name], ",") for name in odd)
        ):
            odd = list(written)
        bare = {
            name: cells.without_missing(
                cells.without_percent(written[name]) if kinds[name] == "percent" else written[name]
            )
            for name in odd
        }
        # A workbook's true numbers have a point, whatever mark its text cells use.
        given = None if notation.workbook else notation.decimal
        marks = {name: given or cells.decimal_mark(bare[name]) for name in odd}
        notation.proven_marks.update(mark for mark in marks.values() if mark)
        unread = {}
        for name, column in bare.items():
            mark = marks[name] or notation.decimal or self._likely_mark(name, column)
            values[name] = cells.numbers(column, mark)
            if (faulty := np.isnan(values[name]) & column.is_valid().to_numpy(False)).any():
                unread[name] = faulty
            if kinds[name] == "percent":
                values[name] = self._fractions(name, written[name], values[name])
        if unread:
            self._refuse_words(unread, values, training)
        for name, (factors, constants) in meanings.items():
            unit = 0.01 if kinds[name] == "percent" else 1.0
            values[name] = factors * values[name] + unit * constants
        for name, column in values.items():
            if (faulty := np.abs(column) > LARGEST_NUMBER).any():
                self.refuse(name, faulty, "{} is infinite or too large. Fix the cell, or empty it.")
        return values

    def _refuse_words(
        self, unread: Mapping[str, np.ndarray], values: Mapping[str, np.ndarray], training: bool
    ) -> NoReturn:
        """Name the first cell that is no number, with advice that covers those of every column."""
        words = [self.text(name).filter(faulty).unique()[:200] for name, faulty in unread.items()]
        examples = pa.concat_arrays(words[:200]).to_pylist()
        way_out = "Fix the cell" + read_as.advice(examples, in_python=self.form == "table")
        name, faulty = next(iter(unread.items()))
        numbers = values[name][~np.isnan(values[name])]
        n_levels = len(np.unique(numbers))
        are_levels = n_levels <= min(12, len(numbers) / 3) and (numbers == numbers.round()).all()
        if training and cells.matches(words[0], cells.DURATION).all():
            way_out = (
                f"Pass --numeric {shlex.quote(name)} to read such times as seconds, or --ignore"
            )
        # As categories, a measurement would lose its order.
        elif training and (are_levels or cells.matches(words[0], r"^[\w#].*\d|^\d").all()):
            way_out += f". If the column holds codes, pass --categorical {shlex.quote(name)}"
        self.refuse(name, faulty, f"expected a number, found {{}}. {way_out}.")

    def _likely_mark(self, name: str, column: pa.Array) -> str:
        """The decimal mark of a column that does not prove its own."""
        marks = self.notation.proven_marks
        if len(marks) == 1:
            return next(iter(marks))
        doubtful = "[.,]" if marks or self.notation.separator == ";" else ","
        pattern = rf"^[-+]?[1-9]\d{{0,2}}{doubtful}\d{{3}}$"
        if (faulty := cells.matches(cells.respelled(column), pattern)).any():
            self.refuse(
                name,
                faulty,
                "{} could have a decimal mark or a thousands mark. "
                "Pass --decimal point or --decimal comma.",
            )
        return "."

    def _fractions(self, name: str, written: pa.Array, values: np.ndarray) -> np.ndarray:
        signed = cells.matches(written, "%$")
        # A workbook stores 45 % as 0.45. Elsewhere a bare number could be either.
        if not self.notation.workbook and (faulty := ~signed & (np.abs(values) > 0)).any():
            self.refuse(name, faulty, "expected a percentage, found {}. Add the % sign.")
        return np.where(signed, values / 100, values)

    def _durations(self, name: str) -> np.ndarray:
        column = self.columns[name]
        if pa.types.is_duration(column.type):
            return column.to_numpy(zero_copy_only=False)
        column = cells.without_missing(self.text(name))
        values = cells.durations(column)
        if (faulty := np.isnat(values) & column.is_valid().to_numpy(False)).any():
            self.refuse(name, faulty, "expected a duration, found {}. Write it like 1:30:00.")
        return values

    def _dates(self, name: str) -> np.ndarray:
        column = self.columns[name]
        if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
            return column.to_numpy(zero_copy_only=False).astype("datetime64[us]")
        column = cells.without_missing(cells.each_distinct(self.text(name), cells.tidy))
        first, second = cells.day_and_month_fields(column).T
        proven = self.notation.proven_day_first
        if (first > 12).any() or cells.matches(column, r"^\d\d?\.").any():
            proven.setdefault(name, True)
        elif (second > 12).any():
            proven.setdefault(name, False)
        day_first = proven.get(name) if self.notation.day_first is None else self.notation.day_first
        if day_first is None and (faulty := np.abs(first - second) > 0).any():
            self.refuse(
                name,
                faulty,
                "{} could have the day or the month first. Pass --day-first or --month-first.",
            )
        values = cells.dates(self._with_centuries(name, column), bool(day_first))
        faulty = np.isnat(values) & column.is_valid().to_numpy(False)
        if (faulty := faulty | ((second if day_first else first) > 12)).any():
            self.refuse(name, faulty, "expected a date, found {}. Write it like 2024-01-31.")
        return values

    def _with_centuries(self, name: str, column: pa.Array) -> pa.Array:
        first_year, years = self.rules.first_year, cells.short_years(column)
        if np.isnan(years).all() or (first_year is None and self.rules.version == 1):
            return column
        # Excel's years start at 1930 and POSIX's at 1969, so they differ on 30 to 68.
        doubtful = (years >= max(30, date.today().year - 1999)) & (years < 69)
        if first_year is None and doubtful.any():
            option = "first_year=" if self.form == "table" else "--first-year "
            self.refuse(
                name,
                doubtful,
                "{} could be in either of two centuries. Name the first of the hundred years that "
                f"two digits stand for, as in {option}1930 for 1930 to 2029.",
            )
        return cells.with_full_years(column, first_year or 1969)


def column_names(headings: Iterable[str], source: str) -> list[str]:
    """Distinct names: the third column, if unnamed, is "column3", and a second "x" is "x (2)"."""
    headings = list(headings)
    check_width(len(headings), source)
    names: dict[str, None] = {}
    uses: Counter[str] = Counter()
    for position, heading in enumerate(headings, 1):
        name = stem = cells.tidy(heading) or f"column{position}"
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


def _holds_numbers(kind: pa.DataType) -> bool:
    types = pa.types
    return any(test(kind) for test in (types.is_floating, types.is_integer, types.is_boolean))


def _has_time_unit(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return any(
        test(kind) for test in (pa.types.is_duration, pa.types.is_timestamp, pa.types.is_time)
    )

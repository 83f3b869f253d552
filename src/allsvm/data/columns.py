"""Which columns are features, of what kind, and which column of a new table is which."""

import re
import shlex
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from allsvm.data import cells, read_as
from allsvm.data.cells import listed, name_key, shown
from allsvm.data.table import NUMERIC_KINDS, Table
from allsvm.errors import DataNote, InputError

MAX_CATEGORIES = 10_000
_SAMPLE_ROWS = 2_000
_UNNAMED = re.compile(r"column1|Unnamed: \d+|__index_level_\d+__|\.\.\.1")
_ID_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|uid)|idx|index|key|(row|sample|subject|patient|record|serial|case)"
    r"([\W_]?(id|no|nr|number))?|no\.?|nr\.?|#)|.*[a-z](Id|ID)"
)


def note(message: str) -> None:
    warnings.warn(message, DataNote, stacklevel=2)


def choose_features(
    table: Table,
    *,
    categorical: Iterable[str] = (),
    text: Iterable[str] = (),
    numeric: Iterable[str] = (),
    ignore: Iterable[str] = (),
    reserved: Collection[str] = (),
) -> dict[str, str]:
    """The kind of each feature column. Those left out unasked are named in a DataNote.

    `reserved` columns, such as the label, are no features and may not be asked for as one.
    """
    asked: dict[str, str] = {}
    wishes = {"category": categorical, "text": text, "number": numeric, "ignored": ignore}
    for kind, names in wishes.items():
        for name in find_columns(table, names):
            if asked.setdefault(name, kind) != kind or (name in reserved and kind != "ignored"):
                raise InputError(f"Column {shown(name)} was given two different uses. Choose one.")

    kinds, left_out = {}, defaultdict(list)
    for name in table.columns:
        if name in reserved or asked.get(name) == "ignored":
            continue
        kind = asked.get(name) or _kind_of(table, name)
        if asked.get(name) == "number":
            kind = _numeric_kind_of(table, name)
        if name not in asked and (reason := _reason_to_leave_out(table, name, kind)):
            left_out[reason].append(name)
        else:
            kinds[name] = kind
    reports = [f"{listed(names)}: {reason}" for reason, names in left_out.items()]
    if not kinds:
        found = f" Left out {'; '.join(reports)}." if reports else ""
        raise InputError(f"{table.source} has no column to learn from.{found}")
    for report in reports:
        note(f"Left out of the features, {report}.")
    return kinds


def _kind_of(table: Table, name: str) -> str:
    """By what most cells hold, so that a stray word among numbers is an error and no category."""
    column = table.columns[name]
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return "date" if column.null_count < len(column) else "empty"
    if pa.types.is_duration(column.type):
        return "duration" if column.null_count < len(column) else "empty"
    if pa.types.is_dictionary(column.type) or pa.types.is_boolean(column.type):
        return "category"
    if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
        return "empty" if pc.all(column.is_null(nan_is_null=True)).as_py() else "number"
    column = table.text(name)
    head = cells.plain_numbers(column[:_SAMPLE_ROWS])
    if head is not None and not np.isnan(head).all():
        return "number"
    if table.rules.read_as:
        bare = read_as.rewritten(column, name, table.rules.read_as)[0]
        # Bands such as "<30" beside "30-40" stay categories: the other cells tell the kind.
        others = column.filter(pc.equal(bare, column))
        column = others if len(cells.without_missing(others).drop_null()) else bare
    present = cells.without_missing(column).drop_null()
    if len(present) == 0:
        values = cells.categories(column, table.rules.version)
        return "category" if pc.count_distinct(values).as_py() > 1 else "empty"
    sample = present[:: max(1, len(present) // _SAMPLE_ROWS)]
    distinct = sample.unique()
    if _are_codes(distinct):
        return "category"
    is_number = cells.is_number(distinct)
    is_measured = is_number | (cells.matches(distinct, "^[<>≤≥]") & (is_number.sum() > 1))
    # The second test is for measurements among which a word, such as "ND", or a bound is common.
    if cells.is_number(sample).mean() >= 0.5 or (len(distinct) > 3 and is_measured.mean() > 0.5):
        return "number"
    if cells.is_number(cells.without_percent(sample)).mean() >= 0.5:
        return "percent"
    if cells.matches(sample, cells.DATE).mean() >= 0.5:
        return "date"
    # A bare 9:30:00 may be the clock of a recording, which is the user's to keep or leave out.
    if (cells.matches(sample, cells.DURATION) & cells.matches(sample, "day")).mean() >= 0.5:
        return "duration"
    # A few values such as "36 months" are categories; many are a measurement, to be refused.
    quantities = cells.matches(distinct, cells.QUANTITY).sum()
    if quantities > max(12, 0.9 * len(distinct)):
        return "number"
    return "category"


def _numeric_kind_of(table: Table, name: str) -> str:
    kind = _kind_of(table, name)
    if not pa.types.is_floating(table.columns[name].type):
        head = cells.without_missing(table.text(name)).drop_null()[:1]
        kind = "duration" if cells.matches(head, cells.DURATION).any() else kind
    return kind if kind in NUMERIC_KINDS else "number"


def _are_codes(distinct: pa.Array) -> bool:
    """Whether these are tickets or ids, some of which may happen to have no letters."""
    is_code = cells.matches(distinct, cells.CODE) & ~cells.matches(distinct, cells.DATE)
    if not is_code.any():
        return False
    is_number = cells.is_number(distinct)
    if cells.matches(distinct.filter(is_number), "[.,]").any():
        return False
    codes = distinct.filter(is_code & ~is_number)
    # One stray is a slip, and a few endings after a number are units, as in 10K and 5M.
    n_lettered = cells.matches(codes, r"^\D").sum()
    n_endings = len(pc.replace_substring_regex(codes, r"^\d+ ?", "").unique())
    return bool(n_lettered > 1 or n_endings > 3) and len(codes) >= 0.01 * len(distinct)


def _reason_to_leave_out(table: Table, name: str, kind: str) -> str | None:
    if kind == "empty":
        return "no values"
    n_rows = len(table)
    if kind == "category":
        values = table.text(name).unique()
        if len(values) <= max(2, 0.9 * n_rows):
            return None
        if cells.matches(values, r"\S \S+ \S").mean() > 0.5:
            return f"free text (pass --text {shlex.quote(name)} to learn from its words)"
        return "a different id in each row"
    if kind != "number":
        return None

    # Measurements can all differ too, so numbers need a second sign: a name, or counting rows.
    named = bool(_ID_NAME.fullmatch(name) or (table.has_header and _UNNAMED.fullmatch(name)))
    if not named and not (n_rows >= 20 and _starts_counting(table, name)):
        return None
    column = table.text(name)
    if pc.count_distinct(column).as_py() <= max(2, 0.9 * n_rows):
        return None
    is_id = named and not cells.matches(column, r"^[-+]?\d*[.,]\d*[1-9]\d*$").any()
    values = cells.plain_numbers(column)
    if is_id or (values is not None and (np.diff(np.sort(values)) == 1).all()):
        return "a row number or id (pass --numeric to keep such a column)"
    return None


def _starts_counting(table: Table, name: str) -> bool:
    """A cheap first test, which spares a wide table a count of each column's distinct values."""
    if name == next(iter(table.columns)):
        return True
    head = cells.plain_numbers(table.columns[name][:3].cast(pa.large_string()))
    return head is not None and head[1] - head[0] == head[2] - head[1] == 1


def check_categories(name: str, count: int) -> None:
    if count > MAX_CATEGORIES:
        raise InputError(
            f"Column {shown(name)} has {count:,} categories, and the limit is {MAX_CATEGORIES:,}. "
            f"Pass --text {shlex.quote(name)} if it holds free text, or leave it out with --ignore."
        )


def find_columns(table: Table, wanted: Iterable[str]) -> list[str]:
    """The columns that a user means, each by name, by position from 1, or in a list "a,b"."""
    found = []
    for name in [wanted] if isinstance(wanted, str) else map(str, wanted):
        if "," in name and cells.tidy(name) not in table.columns:
            found += find_columns(table, name.split(","))
        else:
            found.append(find_column(table, name))
    return found


def find_column(table: Table, name: str) -> str:
    if cells.tidy(name) in table.columns:
        return cells.tidy(name)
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


def match_columns(table: Table, wanted: Sequence[str]) -> dict[str, str]:
    """For each wanted name, the table's column: exactly first, then in another letter case."""
    present = list(table.columns)
    if present == list(wanted):
        return {name: name for name in wanted}
    wanted_keys, present_keys = _keys(wanted), _keys(present)
    wanted_by_key, present_by_key = defaultdict(list), defaultdict(list)
    for name, key in wanted_keys.items():
        wanted_by_key[key].append(name)
    for name, key in present_keys.items():
        present_by_key[key].append(name)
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


def match_values(values: Iterable[str], known: Sequence[str]) -> list[int]:
    """Each value's position in `known`, exactly or else by its only other spelling; else -1."""
    exact = {value: position for position, value in enumerate(known)}
    alike: dict[str, int] = {}
    for value, position in exact.items():
        key = cells.loose(value)
        alike[key] = -1 if key in alike else position
    return [exact[v] if v in exact else alike.get(cells.loose(v), -1) for v in values]


def distinct_categories(values: pa.Array) -> list[str]:
    """Sorted. Of "red" and "red." only the commoner stays, and the other then matches it."""
    spellings = values.value_counts().to_pylist()
    spellings.sort(key=lambda found: (found["counts"], found["values"]))
    return sorted({cells.undecorated(s["values"]): s["values"] for s in spellings}.values())


def match_categories(values: Sequence[str], known: Sequence[str]) -> list[int]:
    """As `match_values`. A new spelling of "missing" also matches training's own."""
    # A blank cell must not become North America.
    marks = [value for value in known if value.lower() in cells.MISSING - {"na", "nat"}]
    mark = "" if "" in marks else marks[0] if len(marks) == 1 else None
    missing = -1 if mark is None else known.index(mark)
    pairs = zip(values, match_values(values, known), strict=True)
    return [missing if at < 0 and value.lower() in cells.MISSING else at for value, at in pairs]


def spelled_alike(values: Iterable[str]) -> list[list[str]]:
    """The groups of distinct values that may be one value, spelled in several ways."""
    groups = defaultdict(list)
    for value in values:
        groups[cells.loose(value)].append(value)
    return [group for group in groups.values() if len(group) > 1]


def match_positions(table: Table, layouts: Sequence[Sequence[str]]) -> dict[str, str]:
    """For a table without names: its columns under the first layout that has as many."""
    for names in layouts:
        if len(names) == len(table.columns):
            return dict(zip(names, table.columns, strict=True))
    counts = " or ".join(str(count) for count in sorted({len(names) for names in layouts}))
    raise InputError(
        f"{table.source} has {len(table.columns)} columns and no names to match them by. The model "
        f"needs {counts}, in the order of training: {listed(layouts[0])}."
    )

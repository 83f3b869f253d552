"""Which columns are features, and of what kind. Ids, empty columns and timestamps are not."""

import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from allsvm.data.cell_values import plain_numbers
from allsvm.data.cells import matches
from allsvm.data.kinds import first_numbers, kind_of, numeric_kind_of
from allsvm.data.raw_table import RawTable, find_columns
from allsvm.data.timestamps import without_timestamps
from allsvm.errors import InputError
from allsvm.runtime.messages import listed, note, shown

_UNNAMED = re.compile(r"column1|Unnamed: \d+|__index_level_\d+__|\.\.\.1")
_ID_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|uid)|idx|index|key|(row|sample|subject|patient|record|serial|case)"
    r"([\W_]?(id|no|nr|number))?|no\.?|nr\.?|#)|.*[a-z](Id|ID)"
)


@dataclass(frozen=True)
class ColumnUses:
    """The columns whose use the user has named, in place of what their cells suggest."""

    categorical: Sequence[str] = ()
    text: Sequence[str] = ()
    numeric: Sequence[str] = ()
    ignore: Sequence[str] = ()


def choose_features(
    table: RawTable, uses: ColumnUses, y: ArrayLike | None, reserved: Collection[str] = ()
) -> dict[str, str]:
    """The kind of each feature column. Those left out unasked are named in a DataNote.

    `reserved` columns, such as the label, are no features and may not be asked for as one.
    """
    asked: dict[str, str] = {}
    for kind, names in (
        ("category", uses.categorical),
        ("text", uses.text),
        ("number", uses.numeric),
        ("ignored", uses.ignore),
    ):
        for name in find_columns(table, names):
            if asked.setdefault(name, kind) != kind or (name in reserved and kind != "ignored"):
                raise InputError(f"Column {shown(name)} was given two different uses. Choose one.")

    kinds, left_out = {}, defaultdict(list)
    for name in table.columns:
        if name in reserved or asked.get(name) == "ignored":
            continue
        use = asked.get(name)
        kind = numeric_kind_of(table, name) if use == "number" else use or kind_of(table, name)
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
    return kinds if y is None else without_timestamps(table, kinds, y, keep=asked)


def _reason_to_leave_out(table: RawTable, name: str, kind: str) -> str | None:
    if kind == "empty":
        return "no values"
    n_rows = len(table)
    if kind == "category":
        values = table.text(name).unique()
        if len(values) <= max(2, 0.9 * n_rows):
            return None
        if matches(values, r"\S \S+ \S").mean() > 0.5:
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
    is_id = named and not matches(column, r"^[-+]?\d*[.,]\d*[1-9]\d*$").any()
    values = plain_numbers(column)
    if is_id or (values is not None and (np.diff(np.sort(values)) == 1).all()):
        return "a row number or id (pass --numeric to keep such a column)"
    return None


def _starts_counting(table: RawTable, name: str) -> bool:
    if name == next(iter(table.columns)):
        return True
    return (head := first_numbers(table, name)) is not None and bool((np.diff(head) == 1).all())

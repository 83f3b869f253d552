"""What the columns of a file are for, and where its labels are: in a column or a file apart."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from allsvm.data import cells
from allsvm.data.cell_values import is_number
from allsvm.data.cells import name_key, tidy
from allsvm.data.feature_choice import ColumnUses
from allsvm.data.raw_table import RawTable, find_column, find_columns
from allsvm.data.readers.formats import Dialect, read_whole
from allsvm.data.readers.labels import mostly_differ
from allsvm.data.readers.layout import LABEL_NAMES, orange_roles, transposed_hint
from allsvm.errors import InputError
from allsvm.runtime.messages import listed, note, shown


@dataclass(frozen=True)
class Roles(ColumnUses):
    """What the user says of the columns and the labels."""

    target: str | None = None
    labels: str | None = None  # a file
    group: str | None = None
    label_case: str | None = None
    unlabelled: Sequence[str] | None = None
    as_classes: bool = False
    regress: bool = False

    @property
    def other_than_label(self) -> list[str]:
        """The columns that are named for any use but the label's."""
        group = [self.group] if self.group else []
        return [*self.ignore, *self.categorical, *self.numeric, *self.text, *group]


def with_declared(roles: Roles, table: RawTable) -> Roles:
    """With the roles that Orange's header gives to the columns that the user did not name."""
    declared = orange_roles(table.preamble, list(table.columns))
    if not declared:
        return roles
    if not roles.target and not roles.labels:
        target = next((name for name, role in declared.items() if role == "class"), None)
        roles = replace(roles, target=target)
    given = [None if roles.labels else roles.target, *roles.other_than_label]
    named = find_columns(table, filter(None, given))
    if others := [name for name in declared if name not in named]:
        note(f"Left out of the features, {listed(others)}: the header says so.")
    return replace(roles, ignore=[*roles.ignore, *others])


def label_column(table: RawTable, roles: Roles) -> str:
    """The one that the user named, or else the last that has no other use."""
    if roles.target and table.matrix is None:
        return find_column(table, roles.target)
    if not table.columns or (table.form == "NumPy" and "y" not in table.columns):
        raise InputError(f"{table.source} has no labels. Give them in a file, with --labels.")
    if table.matrix is not None:
        return "label"
    taken = find_columns(table, roles.other_than_label)
    free = [name for name in table.columns if name not in taken] or list(table.columns)
    named = [name for name in free if name.lower() in ("class", "label", "target")]
    if named and free[-1].lower() not in LABEL_NAMES:
        if roles.regress or not mostly_differ(len(table.text(named[0]).unique()), len(table)):
            raise InputError(
                f"{table.source}: the label could be {shown(named[0])} or the last column. Pass "
                f"--target {named[0]} or --target {shlex.quote(free[-1])}."
            )
        note(f"The label is the last column, as {shown(named[0])} holds no classes.")
    return free[-1]


def label_cells(
    table: RawTable, label: str | None, roles: Roles, dialect: Dialect
) -> tuple[RawTable, str]:
    """The table and column of the labels: the file that `roles` names, or else `label`."""
    if not roles.labels:
        return table, str(label)
    own = Dialect(dialect.encoding, names=[roles.target] if roles.target else [])
    if roles.regress:
        own = replace(own, decimal=dialect.decimal, read_as=dialect.read_as)
    labels = _column_with_commas(roles.labels, own) if roles.regress and not roles.target else None
    labels = read_whole(roles.labels, own) if labels is None else labels
    labels = _matched(replace(labels, rules=table.rules), table, roles.target)
    return labels, next(iter(labels.columns))


def _column_with_commas(path: str, dialect: Dialect) -> RawTable | None:
    """The file, if it is one column of numbers such as 1,5, which would be cut at their commas."""
    if not Path(path).is_file():  # A pipe can be read only once.
        return None
    try:
        table = read_whole(path, replace(dialect, separator=";"))
    except InputError:
        return None
    if len(table.columns) != 1 or "," in (name := next(iter(table.columns))):
        return None
    column = table.text(name)
    has_comma = cells.matches(column, ",")
    if not has_comma.any() or not is_number(column.filter(has_comma)).all():
        return None
    if has_comma.all() and not table.has_header and dialect.decimal is None:
        raise InputError(
            f"{table.source} could hold two columns, or numbers with a decimal comma. Pass "
            "--target 2 or --decimal comma."
        )
    return table


def _matched(table: RawTable, data: RawTable, target: str | None) -> RawTable:
    """A label for each row of `data`, matched by an id or by their order, as one column."""
    if not table.columns:
        raise InputError(f"{table.source} holds no labels.")
    name = find_column(table, target) if target else list(table.columns)[-1]
    key = next(iter(table.columns))
    chosen = replace(table, columns={name: table.columns[name]}, matrix=None)
    shared = [other for other in data.columns if name_key(other) == name_key(key)]
    if key != name and shared and table.has_header and data.has_header:
        return _joined(chosen, table.text(key), data, shared[0])

    if len(table.columns) == 1 and table.place_name == "line" and table.matrix is None:
        chosen = _with_first_line_settled(chosen, len(data))
    if len(chosen) != len(data):
        raise InputError(
            f"{table.source} has {len(chosen):,} labels, but {data.source} has {len(data):,} rows."
            + transposed_hint(data)
        )
    return chosen


def _with_first_line_settled(table: RawTable, n_rows: int) -> RawTable:
    """In a lone column a heading looks like a label, so the count of rows has the last word."""
    ((name, column),) = table.columns.items()
    if table.has_header and len(table) == n_rows - 1 and name.lower() not in LABEL_NAMES:
        column = pa.concat_arrays([pa.array([name], column.type), column])
        return replace(table, columns={"label": column}, places=np.append(1, table.places))
    if not table.has_header and len(table) == n_rows + 1:
        first, *others = column.to_pylist()
        if first == "0" and first not in others:  # pandas heads an unnamed column with 0.
            return table.rows(np.arange(len(table)) > 0)
    return table


def _joined(labels: RawTable, keys: pa.Array, data: RawTable, key: str) -> RawTable:
    """Both files have an id column, so their rows need not be in one order."""
    offered = cells.each_distinct(keys, tidy)
    wanted = cells.each_distinct(data.text(key), tidy)
    if offered.equals(wanted):
        return labels
    if pc.count_distinct(offered).as_py() < len(offered):
        raise InputError(
            f"{labels.source}: column {shown(key)} repeats an id, so cannot be joined."
        )
    rows = pc.index_in(wanted, offered)
    data.refuse_any(key, rows.is_null().to_numpy(False), f"{{}} has no label in {labels.source}.")
    taken = {name: column.take(rows) for name, column in labels.columns.items()}
    return replace(labels, columns=taken, places=labels.places[rows.to_numpy()])

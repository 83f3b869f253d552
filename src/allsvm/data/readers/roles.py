"""What the columns of a file are for, and above all which one holds the labels."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from allsvm.data.columns import find_column, find_columns
from allsvm.data.feature_choice import ColumnUses
from allsvm.data.raw_table import RawTable
from allsvm.data.readers import orange
from allsvm.data.readers.label_file import labels_from_file
from allsvm.data.readers.labels import mostly_differ, read_labels
from allsvm.data.readers.layout import LABEL_NAMES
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

    @property
    def other_than_label(self) -> list[str]:
        """The columns that are named for any use but the label's."""
        group = [self.group] if self.group else []
        return [*self.ignore, *self.categorical, *self.numeric, *self.text, *group]


def with_declared(roles: Roles, table: RawTable) -> Roles:
    """With the roles that Orange's header gives to the columns that the user did not name."""
    declared = orange.declared_roles(table.preamble, list(table.columns))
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
        if not mostly_differ(len(table.text(named[0]).unique()), len(table)):
            raise InputError(
                f"{table.source}: the label could be {shown(named[0])} or the last column. Pass "
                f"--target {named[0]} or --target {shlex.quote(free[-1])}."
            )
        note(f"The label is the last column, as {shown(named[0])} holds no classes.")
    return free[-1]


def labels_of(table: RawTable, label: str | None, roles: Roles, encoding: str | None) -> np.ndarray:
    """From the file that `roles` names, or else from the column `label`."""
    if roles.labels:
        table = labels_from_file(roles.labels, table, roles.target, encoding)
        (label,) = table.columns
    return read_labels(table, str(label))

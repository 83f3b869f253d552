"""A labelled file as rows to train on."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
from scipy import sparse
from sklearn.utils import _safe_indexing

from allsvm.data import cells
from allsvm.data.columns import find_column
from allsvm.data.feature_choice import choose_features
from allsvm.data.frames import TypedRows, count_missing, note_missing, typed_frame
from allsvm.data.raw_table import CellRules, RawTable
from allsvm.data.readers import libsvm, transposed
from allsvm.data.readers.formats import Dialect, read_whole
from allsvm.data.readers.labels import check_not_measured, checked_classes, labelled_rows
from allsvm.data.readers.roles import Roles, label_column, labels_of, with_declared
from allsvm.data.readers.schema import Schema
from allsvm.data.spelling import distinct_categories, loose, spelled_alike, tidy
from allsvm.errors import InputError
from allsvm.runtime.messages import listed, note, shown


@dataclass(frozen=True)
class Dataset:
    """Training rows before any encoding, so that each fold can learn its own."""

    X: TypedRows
    y: np.ndarray  # of str
    groups: np.ndarray | None  # of int
    schema: Schema
    source: str
    form: str  # how the file was read, in words

    def rows(self, chosen: np.ndarray) -> Self:
        groups = None if self.groups is None else self.groups[chosen]
        return replace(self, X=_safe_indexing(self.X, chosen), y=self.y[chosen], groups=groups)


def read_dataset(path: str, dialect: Dialect, roles: Roles) -> Dataset:
    named = [roles.target] if roles.target and not roles.labels else []
    table = read_whole(path, dialect, [name for name in named if not name.isdecimal()])
    table = replace(table, rules=CellRules(dialect.read_as, first_year=dialect.first_year))
    if table.form == libsvm.LIBSVM:
        libsvm.refuse_kernel(table.matrix, table.source)
    roles, label = with_declared(roles, table), None
    if not roles.labels:
        transposed.check_samples_are_rows(table, roles.target)
        label = label_column(table, roles)
    y = labels_of(table, label, roles, dialect.encoding)
    labelled = labelled_rows(y, table, roles.unlabelled)
    where = roles.labels or f"{table.source}, column {shown(label)}"
    if not roles.as_classes:
        check_not_measured(y[labelled], where, transposed.hint(table))
    y = checked_classes(y[labelled], where, roles.label_case)
    if table.matrix is None:
        return _table_dataset(table.rows(labelled), y, label, roles)
    return _sparse_dataset(table, table.matrix, labelled, y, roles)


def _table_dataset(table: RawTable, y: np.ndarray, label: str | None, roles: Roles) -> Dataset:
    group = find_column(table, roles.group) if roles.group else None
    if group is not None and group == label:
        raise InputError(f"Column {shown(group)} cannot be both the label and the group.")
    kinds = choose_features(table, roles, y, reserved={name for name in (label, group) if name})
    X = typed_frame(table, kinds, training=True)
    note_missing(count_missing(X, kinds))
    for name in (name for name, kind in kinds.items() if kind == "category"):
        if alike := spelled_alike(distinct_categories(name, pa.array(X[name]))):
            note(
                f"Column {shown(name)}: {listed(alike[0])} count as different categories. "
                "If they are one, spell them alike."
            )
    schema = Schema(kinds, len(kinds), list(table.columns), label, table.has_header)
    schema = replace(schema, rules=table.rules, unlabelled=roles.unlabelled)
    form = table.form + ", decimal comma" * ("," in table.notation.proven_marks)
    form += ", no header" * (not table.has_header and table.form != "NumPy")
    groups = None if group is None else _groups(table, group)
    return Dataset(X, y, groups, schema, table.source, form)


def _groups(table: RawTable, name: str) -> np.ndarray:
    # Loosely, since "S1" and "s1" on two sides of a split would leak.
    keys = cells.each_distinct(table.text(name), lambda text: loose(tidy(text)))
    table.refuse_any(
        name, cells.matches(keys, "^$"), "the group is blank. Give every row its group."
    )
    groups = keys.dictionary_encode().indices.to_numpy()
    if groups.max() == 0:
        raise InputError(f"Column {shown(name)} has one group, so no rows can be held out.")
    return groups


def _sparse_dataset(
    table: RawTable, X: sparse.csr_matrix, labelled: np.ndarray, y: np.ndarray, roles: Roles
) -> Dataset:
    options = ["group", "ignore", "categorical", "numeric", "text"]
    for option in options if roles.labels else [*options, "target"]:
        if getattr(roles, option):
            raise InputError(
                f"--{option} needs a table, and {table.source} is a {table.form} file."
            )
    form, base = table.form, 1
    if form == libsvm.LIBSVM:
        base = 0 if (X.indices == 0).any() else 1
        X, form = X[:, base:], f"{form}, indices from {base}"
    if not X.shape[1]:
        raise InputError(f"{table.source} has no features.")
    schema = Schema({}, X.shape[1], index_base=base, unlabelled=roles.unlabelled)
    return Dataset(X if labelled.all() else X[labelled], y, None, schema, table.source, form)

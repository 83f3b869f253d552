"""A labelled file as rows to train on, or to score a model on."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from allsvm.data import cells, columns, dates
from allsvm.data.cells import listed, shown
from allsvm.data.readers import labels as label_reader
from allsvm.data.readers import libsvm, orange, transposed
from allsvm.data.readers import schema as schemas
from allsvm.data.readers.formats import Dialect, read_whole
from allsvm.data.readers.layout import LABEL_NAMES
from allsvm.data.readers.libsvm import SparseRows
from allsvm.data.readers.schema import Batch, Schema
from allsvm.data.table import CellRules, Table
from allsvm.data.table_encoder import TableEncoder
from allsvm.errors import InputError


@dataclass(frozen=True)
class Roles:
    """What the user says the columns are for."""

    target: str | None = None
    labels: str | None = None  # a file
    group: str | None = None
    ignore: Sequence[str] = ()
    categorical: Sequence[str] = ()
    numeric: Sequence[str] = ()
    text: Sequence[str] = ()
    label_case: str | None = None
    unlabelled: Sequence[str] | None = None
    as_classes: bool = False


@dataclass(frozen=True)
class Dataset:
    """Training rows before any encoding, so that each fold can learn its own."""

    X: Any  # a DataFrame of the feature columns, or a CSR matrix
    y: np.ndarray  # of str
    groups: np.ndarray | None  # of int
    schema: Schema
    source: str
    form: str  # how the file was read, in words

    def rows(self, chosen: np.ndarray) -> "Dataset":
        X = self.X.iloc[chosen] if isinstance(self.X, pd.DataFrame) else self.X[chosen]
        groups = None if self.groups is None else self.groups[chosen]
        return replace(self, X=X, y=self.y[chosen], groups=groups)


def read_dataset(path: str, dialect: Dialect, roles: Roles) -> Dataset:
    named = [roles.target] if roles.target and not roles.labels else []
    whole = read_whole(path, dialect, [name for name in named if not name.isdecimal()])
    table = whole if isinstance(whole, Table) else whole.labels
    table = replace(table, rules=CellRules(dialect.read_as, first_year=dialect.first_year))
    is_matrix = isinstance(whole, SparseRows)
    if isinstance(whole, SparseRows) and whole.index_base is None:
        libsvm.refuse_kernel(whole)
    roles, label = _with_declared(roles, table), None
    if not roles.labels:
        transposed.check_samples_are_rows(table, roles.target)
        label = _label_column(table, roles, is_matrix)
    y = _labels(table, label, roles, dialect)
    labelled = label_reader.labelled_rows(y, table, roles.unlabelled)
    where = roles.labels or f"{table.source}, column {shown(label)}"
    if not roles.as_classes:
        label_reader.check_not_measured(y[labelled], where, transposed.hint(table))
    y = label_reader.checked_classes(y[labelled], where, roles.label_case)
    if isinstance(whole, SparseRows):
        return _sparse_dataset(whole, labelled, y, roles)

    table = table if labelled.all() else table.rows(labelled)
    group = columns.find_column(table, roles.group) if roles.group else None
    if group is not None and group == label:
        raise InputError(f"Column {shown(group)} cannot be both the label and the group.")
    kinds = columns.choose_features(
        table,
        categorical=roles.categorical,
        text=roles.text,
        numeric=roles.numeric,
        ignore=roles.ignore,
        reserved={name for name in (label, group) if name},
    )
    kinds = dates.without_hurtful_dates(table, kinds, y, roles.numeric, TableEncoder)
    X = schemas.typed_frame(table, kinds, training=True)
    schemas.note_missing(schemas.count_missing(X, kinds))
    for name in (name for name, kind in kinds.items() if kind == "category"):
        values = columns.distinct_categories(pa.array(X[name]))
        columns.check_categories(name, len(values))
        if alike := columns.spelled_alike(values):
            columns.note(
                f"Column {shown(name)}: {listed(alike[0])} count as different categories. "
                "If they are one, spell them alike."
            )
    schema = Schema(kinds, len(kinds), list(table.columns), label, table.has_header)
    schema = replace(schema, rules=table.rules, unlabelled=roles.unlabelled)
    form = table.form + ", decimal comma" * ("," in table.notation.proven_marks)
    form += ", no header" * (not table.has_header and table.form != "NumPy")
    groups = None if group is None else _groups(table, group)
    return Dataset(X, y, groups, schema, table.source, form)


def read_test_set(
    path: str, schema: Schema, dialect: Dialect, roles: Roles
) -> tuple[Batch, np.ndarray]:
    """A later file's labelled rows, and their labels. Of `roles`, only the label's count."""
    schema = schema.reading(dialect)
    dialect = replace(dialect, read_as=schema.rules.read_as)
    whole = read_whole(path, dialect, schemas.expected_names(schema))
    table = whole if isinstance(whole, Table) else whole.labels
    # With no rows, this only matches the columns: a blank-labelled row may hold anything.
    label = schemas.as_batch(_rows(whole, np.zeros(len(whole), bool)), schema).label
    if roles.target and not roles.labels:
        label = columns.find_column(table, roles.target)
    elif label is None and schema.label is None and schema.has_header:
        features = set(columns.match_columns(table, list(schema.kinds)).values())
        label = next((name for name in list(table.columns)[-1:] if name not in features), None)
    if label is None and not roles.labels:
        known = f" {shown(schema.label)}" if schema.label else ""
        raise InputError(
            f"{table.source} has no label column{known}. Pass --target COLUMN or --labels FILE."
        )
    y = _labels(table, label, roles, dialect)
    marks = roles.unlabelled or schema.unlabelled
    labelled = label_reader.labelled_rows(y, table, marks, schema.classes)
    batch = schemas.as_batch(_rows(whole, labelled), schema)
    schemas.note_missing(schemas.count_missing(batch.X, schema.kinds))
    return batch, y[labelled]


def _rows(whole: Table | SparseRows, mask: np.ndarray) -> Table | SparseRows:
    if mask.all():
        return whole
    if isinstance(whole, Table):
        return whole.rows(mask)
    return replace(whole, X=whole.X[mask], labels=whole.labels.rows(mask))


def _with_declared(roles: Roles, table: Table) -> Roles:
    """With the roles that Orange's header gives to the columns that the user did not name."""
    declared = orange.roles(table.preamble, list(table.columns))
    if not declared:
        return roles
    if not roles.target and not roles.labels:
        target = next((name for name, role in declared.items() if role == "class"), None)
        roles = replace(roles, target=target)
    given = [roles.group, None if roles.labels else roles.target]
    given += [*roles.ignore, *roles.categorical, *roles.numeric, *roles.text]
    named = columns.find_columns(table, filter(None, given))
    if others := [name for name in declared if name not in named]:
        columns.note(f"Left out of the features, {listed(others)}: the header says so.")
    return replace(roles, ignore=[*roles.ignore, *others])


def _label_column(table: Table, roles: Roles, is_matrix: bool) -> str:
    if roles.target and not is_matrix:
        return columns.find_column(table, roles.target)
    if not table.columns or (table.form == "NumPy" and "y" not in table.columns):
        raise InputError(f"{table.source} has no labels. Give them in a file, with --labels.")
    if is_matrix:
        return "label"
    others = [*roles.ignore, *roles.categorical, *roles.numeric, *roles.text]
    taken = columns.find_columns(table, [*others, roles.group] if roles.group else others)
    free = [name for name in table.columns if name not in taken] or list(table.columns)
    named = [name for name in free if name.lower() in ("class", "label", "target")]
    if named and free[-1].lower() not in LABEL_NAMES:
        if not label_reader.mostly_differ(len(table.text(named[0]).unique()), len(table)):
            raise InputError(
                f"{table.source}: the label could be {shown(named[0])} or the last column. Pass "
                f"--target {named[0]} or --target {shlex.quote(free[-1])}."
            )
        columns.note(f"The label is the last column, as {shown(named[0])} holds no classes.")
    return free[-1]


def _labels(table: Table, label: str | None, roles: Roles, dialect: Dialect) -> np.ndarray:
    if roles.labels:
        table = label_reader.labels_from_file(roles.labels, table, roles.target, dialect.encoding)
        (label,) = table.columns
    return label_reader.read_labels(table, str(label))


def _groups(table: Table, name: str) -> np.ndarray:
    # Loosely, since "S1" and "s1" on two sides of a split would leak.
    keys = cells.each_distinct(table.text(name), lambda text: cells.loose(cells.tidy(text)))
    if (blank := cells.matches(keys, "^$")).any():
        table.refuse(name, blank, "the group is blank. Give every row its group.")
    groups = keys.dictionary_encode().indices.to_numpy()
    if groups.max() == 0:
        raise InputError(f"Column {shown(name)} has one group, so no rows can be held out.")
    return groups


def _sparse_dataset(rows: SparseRows, labelled: np.ndarray, y: np.ndarray, roles: Roles) -> Dataset:
    table = rows.labels
    options = ["group", "ignore", "categorical", "numeric", "text"] + ["target"] * (
        not roles.labels
    )
    if given := [option for option in options if getattr(roles, option)]:
        raise InputError(f"--{given[0]} needs a table, and {table.source} is a {table.form} file.")
    base = rows.index_base
    if base is None:
        base = 0 if (rows.X.indices == 0).any() else 1
    X = rows.X[:, base:] if labelled.all() else rows.X[labelled][:, base:]
    if not X.shape[1]:
        raise InputError(f"{table.source} has no features.")
    is_libsvm = rows.index_base is None
    schema = Schema(
        {}, X.shape[1], index_base=base if is_libsvm else 1, unlabelled=roles.unlabelled
    )
    form = table.form + f", indices from {base}" * is_libsvm
    return Dataset(X, y, None, schema, table.source, form)

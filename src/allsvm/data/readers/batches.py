"""Reading later files, to predict or to score, the way that training read its own."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse

from allsvm.data.cells import name_key
from allsvm.data.kinds import TypedRows, count_missing, note_missing, rows_of, typed_frame
from allsvm.data.raw_table import RawTable, find_column, match_columns, match_positions
from allsvm.data.readers.dataset import Schema
from allsvm.data.readers.formats import Dialect, read_chunks, read_whole
from allsvm.data.readers.labels import labelled_rows, read_labels
from allsvm.data.readers.layout import check_names_are_headings
from allsvm.data.readers.libsvm import LIBSVM
from allsvm.data.readers.roles import Roles, label_cells
from allsvm.data.readers.target_values import read_target
from allsvm.errors import InputError, NoLabelsError
from allsvm.runtime.messages import listed, note, shown


@dataclass(frozen=True)
class Batch:
    """Rows of a later file, ready for the model."""

    X: TypedRows
    table: RawTable  # the rows as they came, for their labels and ids
    label: str | None  # the table's column that held the label in training
    extra: sparse.csr_matrix | None = None  # features that training never saw

    def parts(self, size: int) -> Iterator["Batch"]:
        for start in range(0, len(self.table), size):
            span = slice(start, start + size)
            extra = None if self.extra is None else self.extra[span]
            yield Batch(rows_of(self.X, span), self.table.rows(span), self.label, extra)


def read_batches(path: str, schema: Schema, dialect: Dialect) -> Iterator[Batch]:
    """The file in batches of a bounded size."""
    n_rows = n_filled = 0
    schema, dialect = schema.reading(dialect)
    for table in read_chunks(path, dialect):
        batch = _as_batch(table, schema)
        if len(table):
            yield batch
        n_rows += len(table)
        n_filled += count_missing(batch.X, schema.kinds)
    if not n_rows:
        raise InputError(f"{path} has no rows of data.")
    note_missing(n_filled, schema.filling)


def read_test_set(
    path: str, schema: Schema, dialect: Dialect, roles: Roles
) -> tuple[Batch, np.ndarray]:
    """A later file's labelled rows, and their labels. Of `roles`, only the label's count."""
    schema, dialect = schema.reading(dialect)
    table = replace(read_whole(path, dialect), rules=schema.rules)
    # With no rows, this only matches the columns: a blank-labelled row may hold anything.
    label = _as_batch(table.rows(slice(0)), schema).label
    if roles.target and not roles.labels:
        label = find_column(table, roles.target)
    elif label is None and schema.label is None and schema.has_header:
        features = set(match_columns(table, list(schema.kinds)).values())
        label = next((name for name in list(table.columns)[-1:] if name not in features), None)
    if label is None and not roles.labels:
        known = f" {shown(schema.label)}" if schema.label else ""
        raise NoLabelsError(
            f"{table.source} has no label column{known}. Pass --target COLUMN or --labels FILE."
        )
    column = label_cells(table, label, replace(roles, regress=bool(schema.target_kind)), dialect)
    marks = roles.unlabelled or schema.unlabelled
    if schema.target_kind:
        y, _ = read_target(*column, marks, schema.target_kind)
        labelled = ~np.isnan(y)
    else:
        y = read_labels(*column)
        labelled = labelled_rows(y, table, marks, schema.classes)
    batch = _as_batch(table.rows(labelled), schema)
    note_missing(count_missing(batch.X, schema.kinds), schema.filling)
    return batch, y[labelled]


def _as_batch(table: RawTable, schema: Schema) -> Batch:
    if table.matrix is not None:
        return _sparse_batch(table, table.matrix, schema)
    table = replace(table, rules=schema.rules)
    if not schema.kinds:
        return _positional_batch(table, schema)
    check_names_are_headings(table, list(schema.kinds))
    label = None
    if table.has_header and schema.has_header:
        found = match_columns(table, list(schema.kinds))
        others = sorted(table.columns.keys() - found.values())
        key = schema.label and name_key(schema.label)
        alike = [name for name in others if name_key(name) == key]
        label = schema.label if schema.label in alike else next(iter(alike), None)
    else:
        features = list(schema.kinds)
        layouts = [schema.columns, [n for n in schema.columns if n != schema.label], features]
        if schema.label is None:
            layouts.append([*schema.columns, ""])
        found = match_positions(table, layouts)
        label = found.get(schema.label or "")
        if table.has_header or schema.has_header:
            unnamed = table.source if schema.has_header else "The training file"
            note(f"{unnamed} has no column names, so columns are matched by position.")
    # Converted under the file's own names, which an error must show.
    X = _typed(table, {found[name]: kind for name, kind in schema.kinds.items()}, schema)
    return Batch(X.set_axis(list(schema.kinds), axis="columns"), table, label)


def _positional_batch(table: RawTable, schema: Schema) -> Batch:
    """A table for a model that knows only how many features it has."""
    names = list(table.columns)
    if len(names) not in (schema.width, schema.width + 1):
        raise InputError(
            f"{table.source} has {len(names)} columns, but the model needs {schema.width} "
            "columns of numbers, in the order of training, and optionally the label after them."
        )
    features = names[: schema.width]
    X = _typed(table, dict.fromkeys(features, "number"), schema).to_numpy()
    return Batch(X, table, names[-1] if len(names) > schema.width else None)


def _typed(table: RawTable, kinds: dict[str, str], schema: Schema) -> pd.DataFrame:
    X = typed_frame(table, kinds)
    if schema.filling is None:
        for name, missing in zip(kinds, X.isna().to_numpy().T, strict=True):
            table.refuse_any(name, missing, "this model cannot fill in a missing number.")
    return X


def _sparse_batch(table: RawTable, matrix: sparse.csr_matrix, schema: Schema) -> Batch:
    if schema.kinds:
        raise InputError(
            f"{table.source} is a {table.form} file, but the model was trained on a table with "
            f"the columns {listed(schema.kinds)}."
        )
    base = schema.index_base if table.form == LIBSVM else 0
    X = matrix.copy()
    X.resize(len(table), max(X.shape[1], base + schema.width))
    extra = sparse.hstack([X[:, :base], X[:, base + schema.width :]], format="csr")
    extra.eliminate_zeros()
    if extra.nnz:
        note(
            f"{table.source} has features outside the training file's {base} to "
            f"{base + schema.width - 1:,}. They count as zero in every training row."
        )
    batch = Batch(X[:, base : base + schema.width], table, next(iter(table.columns), None))
    return replace(batch, extra=extra) if extra.nnz else batch

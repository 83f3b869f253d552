"""What a model expects of a file, and reading later files the way that training read its own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from allsvm.data import cells, columns
from allsvm.data.cells import listed
from allsvm.data.readers import transposed
from allsvm.data.readers.formats import Dialect, read_chunks
from allsvm.data.readers.layout import Names
from allsvm.data.readers.libsvm import SparseRows
from allsvm.data.table import NUMERIC_KINDS, CellRules, Table, column_names
from allsvm.data.table_encoder import TableEncoder
from allsvm.errors import InputError


@dataclass(frozen=True)
class Schema:
    kinds: dict[str, str]  # of the feature columns; empty for a sparse matrix
    width: int  # the number of feature columns
    columns: list[str] = field(default_factory=list)  # all the training file's, the label included
    label: str | None = None
    has_header: bool = False
    index_base: int = 1
    rules: CellRules = CellRules()
    unlabelled: Sequence[str] | None = None  # the labels that mean "none", if the user named them
    classes: Sequence[str] = ()  # of a fitted model

    def encoder(self, scale: str = "auto") -> TableEncoder:
        """An unfitted encoder for these columns, which carries this schema into the model."""
        origin = {
            "columns": self.columns,
            "label": self.label,
            "has_header": self.has_header,
            "index_base": self.index_base,
            "unlabelled": self.unlabelled,
        }
        return TableEncoder(
            scale=scale,
            read_as=self.rules.read_as or None,
            first_year=self.rules.first_year,
            kinds=self.kinds or None,
            origin=origin,
        )

    def reading(self, dialect: Dialect) -> Self:
        """With the meanings given for a later file, which come before the model's own."""
        own = {text: to for text, to in self.rules.read_as.items() if text not in dialect.read_as}
        first_year = self.rules.first_year if dialect.first_year is None else dialect.first_year
        rules = replace(self.rules, read_as={**dialect.read_as, **own}, first_year=first_year)
        return replace(self, rules=rules)

    @classmethod
    def of(cls, model: Any) -> Self:
        """The schema of a fitted SVC, or of a pipeline that starts with a TableEncoder."""
        classes = [str(label) for label in model.classes_.tolist()]
        if not hasattr(model, "steps"):
            names = [str(name) for name in getattr(model, "feature_names_in_", [])]
            kinds = dict.fromkeys(column_names(names, "The model"), "number")
            return cls(kinds, model.n_features_in_, list(kinds), None, bool(kinds), classes=classes)
        encoder = model[0]
        origin = encoder.origin or {}
        unnamed = column_names([""] * len(encoder.columns_), "The model")
        schema = cls(
            encoder.kinds_,
            len(encoder.kinds_) or encoder.n_features_in_,
            origin.get("columns", encoder.columns_),
            origin.get("label"),
            bool(origin.get("has_header", encoder.columns_ != unnamed)),
            0 if origin.get("index_base") == 0 else 1,
            encoder.rules_,
            origin.get("unlabelled"),
            classes,
        )
        if not (
            isinstance(schema.columns, list)
            and all(isinstance(name, str) for name in schema.columns)
            and set(schema.kinds) <= set(schema.columns)
            and isinstance(schema.label, str | None)
            and isinstance(schema.unlabelled, list | None)
            and all(isinstance(label, str) for label in schema.unlabelled or [])
        ):
            raise InputError("The model file is damaged: its list of columns is invalid.")
        return schema


@dataclass(frozen=True)
class Batch:
    """Rows of a later file, ready for the model."""

    X: Any
    table: Table  # the rows as they came, for their labels and ids
    label: str | None  # the table's column that held the label in training
    extra: sparse.csr_matrix | None = None  # features that training never saw

    def parts(self, size: int) -> Iterator["Batch"]:
        for start in range(0, len(self.table), size):
            span = slice(start, start + size)
            X = self.X.iloc[span] if isinstance(self.X, pd.DataFrame) else self.X[span]
            extra = None if self.extra is None else self.extra[span]
            yield Batch(X, self.table.rows(span), self.label, extra)


def typed_frame(table: Table, kinds: dict[str, str], *, training: bool = False) -> pd.DataFrame:
    values = table.values(kinds, training=training)
    for name, column in values.items():
        if isinstance(column, pa.Array):
            values[name] = pd.arrays.ArrowExtensionArray(column)
    return pd.DataFrame(values)


def read_batches(path: str, schema: Schema, dialect: Dialect) -> Iterator[Batch]:
    """The file in batches of a bounded size."""
    n_rows = n_filled = 0
    schema = schema.reading(dialect)
    dialect = replace(dialect, read_as=schema.rules.read_as)
    for chunk in read_chunks(path, dialect, expected_names(schema)):
        batch = as_batch(chunk, schema)
        if len(chunk):
            yield batch
        n_rows += len(chunk)
        n_filled += count_missing(batch.X, schema.kinds)
    if not n_rows:
        raise InputError(f"{path} has no rows of data.")
    note_missing(n_filled)


def expected_names(schema: Schema) -> Names:
    return list(schema.kinds) if schema.has_header else None


def count_missing(X: Any, kinds: dict[str, str]) -> int:
    numeric = [name for name, kind in kinds.items() if kind in NUMERIC_KINDS]
    return int(X[numeric].isna().to_numpy().sum()) if numeric else 0


def note_missing(count: int) -> None:
    if count:
        columns.note(
            f"{count:,} missing number{'s' * (count > 1)} filled in with the training median."
        )


def as_batch(chunk: Table | SparseRows, schema: Schema) -> Batch:
    if isinstance(chunk, SparseRows):
        return _sparse_batch(chunk, schema)
    chunk = replace(chunk, rules=schema.rules)
    if not schema.kinds:
        return _matrix_batch(chunk, schema)
    transposed.check_names_are_headings(chunk, list(schema.kinds))
    label = None
    if chunk.has_header and schema.has_header:
        found = columns.match_columns(chunk, list(schema.kinds))
        others = sorted(chunk.columns.keys() - found.values())
        key = schema.label and cells.name_key(schema.label)
        alike = [name for name in others if cells.name_key(name) == key]
        label = schema.label if schema.label in alike else next(iter(alike), None)
    else:
        features = list(schema.kinds)
        layouts = [schema.columns, [n for n in schema.columns if n != schema.label], features]
        if schema.label is None:
            layouts.append([*schema.columns, ""])
        found = columns.match_positions(chunk, layouts)
        label = found.get(schema.label or "")
        if chunk.has_header or schema.has_header:
            unnamed = chunk.source if schema.has_header else "The training file"
            columns.note(f"{unnamed} has no column names, so columns are matched by position.")
    # Converted under the file's own names, which an error must show.
    X = typed_frame(chunk, {found[name]: kind for name, kind in schema.kinds.items()})
    return Batch(X.set_axis(list(schema.kinds), axis="columns"), chunk, label)


def _matrix_batch(table: Table, schema: Schema) -> Batch:
    """A table for a model that knows only how many features it has."""
    names = list(table.columns)
    if len(names) not in (schema.width, schema.width + 1):
        raise InputError(
            f"{table.source} has {len(names)} columns, but the model needs {schema.width} "
            "columns of numbers, in the order of training, and optionally the label after them."
        )
    features = names[: schema.width]
    X = typed_frame(table, dict.fromkeys(features, "number")).to_numpy()
    if (missing := np.isnan(X)).any():
        at = int(missing.any(axis=0).argmax())
        table.refuse(features[at], missing[:, at], "this model cannot fill in a missing number.")
    return Batch(X, table, names[-1] if len(names) > schema.width else None)


def _sparse_batch(rows: SparseRows, schema: Schema) -> Batch:
    table = rows.labels
    if schema.kinds:
        raise InputError(
            f"{table.source} is a {table.form} file, but the model was trained on a table with "
            f"the columns {listed(schema.kinds)}."
        )
    base = schema.index_base if rows.index_base is None else rows.index_base
    X = rows.X.copy()
    X.resize(len(rows), max(X.shape[1], base + schema.width))
    extra = sparse.hstack([X[:, :base], X[:, base + schema.width :]], format="csr")
    extra.eliminate_zeros()
    if extra.nnz:
        columns.note(
            f"{table.source} has features outside the training file's {base} to "
            f"{base + schema.width - 1:,}. They count as zero in every training row."
        )
    batch = Batch(X[:, base : base + schema.width], table, next(iter(table.columns), None))
    return replace(batch, extra=extra) if extra.nnz else batch

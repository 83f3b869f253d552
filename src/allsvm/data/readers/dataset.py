"""A labelled file as rows to train on, and the schema by which later files are read."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa
from scipy import sparse

from allsvm.data import cells
from allsvm.data.cells import distinct_categories, loose, spelled_alike, tidy
from allsvm.data.feature_choice import choose_features
from allsvm.data.feature_encoding import FeatureEncoding
from allsvm.data.kinds import (
    BY_MEDIAN,
    TypedRows,
    count_missing,
    note_missing,
    rows_of,
    typed_frame,
)
from allsvm.data.raw_table import CellRules, RawTable, column_names, find_column
from allsvm.data.readers import libsvm
from allsvm.data.readers.formats import Dialect, read_whole
from allsvm.data.readers.labels import (
    check_not_measured,
    checked_classes,
    labelled_rows,
    read_labels,
)
from allsvm.data.readers.layout import check_samples_are_rows, transposed_hint
from allsvm.data.readers.roles import Roles, label_cells, label_column, with_declared
from allsvm.data.readers.target_values import TARGET_UNITS, check_varies, read_target
from allsvm.errors import InputError
from allsvm.runtime.messages import listed, note, shown

if TYPE_CHECKING:  # These import scikit-learn, which a saved model predicts without.
    from allsvm.data.table_encoder import TableEncoder
    from allsvm.training.targets import Targets


@dataclass(frozen=True)
class Schema:
    """What a model expects of a file. It travels in the model file, as the encoder's `origin`."""

    kinds: dict[str, str]  # of the feature columns; empty for a sparse matrix
    width: int  # the number of feature columns
    columns: list[str] = field(default_factory=list)  # all the training file's, the label included
    label: str | None = None
    has_header: bool = False
    index_base: int = 1
    rules: CellRules = CellRules()
    unlabelled: Sequence[str] | None = None  # the labels that mean "none", if the user named them
    classes: Sequence[str] = ()  # of a fitted model
    target_kind: str | None = None  # of a regression: one of `TARGET_UNITS`
    filling: str | None = BY_MEDIAN  # how a missing number is filled in, if it can be

    def encoder(self, scale: str = "auto") -> "TableEncoder":
        """An unfitted encoder for these columns, which carries this schema into the model."""
        from allsvm.data.table_encoder import TableEncoder

        names = ("columns", "label", "has_header", "index_base", "unlabelled")
        more = {"target_kind": self.target_kind} if self.target_kind else {}
        return TableEncoder(
            scale=scale,
            read_as=self.rules.read_as or None,
            first_year=self.rules.first_year,
            kinds=self.kinds or None,
            origin={name: getattr(self, name) for name in names} | more,
        )

    def reading(self, dialect: Dialect) -> tuple[Self, Dialect]:
        """Both for a later file, whose own meanings of cells come before the model's."""
        own = {text: to for text, to in self.rules.read_as.items() if text not in dialect.read_as}
        first_year = self.rules.first_year if dialect.first_year is None else dialect.first_year
        rules = replace(self.rules, read_as={**dialect.read_as, **own}, first_year=first_year)
        names = list(self.kinds) if self.has_header else None
        return replace(self, rules=rules), replace(dialect, read_as=rules.read_as, names=names)

    @classmethod
    def of_numbers(cls, names: Sequence[str], width: int, filling: str | None) -> Self:
        """That of a model without an encoder. `names` may be empty."""
        kinds = dict.fromkeys(column_names(names, "The model"), "number")
        return cls(kinds, width, list(kinds), has_header=bool(kinds), filling=filling)

    @classmethod
    def of_encoding(cls, encoding: FeatureEncoding, origin: dict[str, Any]) -> Self:
        """That of a model with an encoder, whose `origin` may come from a file."""
        unnamed = column_names([""] * len(encoding.columns), "The model")
        schema = cls(
            encoding.kinds,
            len(encoding.kinds) or encoding.n_features_in,
            origin.get("columns", encoding.columns),
            origin.get("label"),
            bool(origin.get("has_header", encoding.columns != unnamed)),
            0 if origin.get("index_base") == 0 else 1,
            encoding.rules,
            origin.get("unlabelled"),
            target_kind=origin.get("target_kind"),
            filling=BY_MEDIAN if encoding.kinds else None,
        )
        if not (
            isinstance(schema.columns, list)
            and all(isinstance(name, str) for name in schema.columns)
            and set(schema.kinds) <= set(schema.columns)
            and isinstance(schema.label, str | None)
            and schema.target_kind in (None, *TARGET_UNITS)
            and isinstance(schema.unlabelled, list | None)
            and all(isinstance(label, str) for label in schema.unlabelled or [])
        ):
            raise InputError("The model file is damaged: its list of columns is invalid.")
        return schema


@dataclass(frozen=True)
class Dataset:
    """Training rows before any encoding, so that each fold can learn its own."""

    X: TypedRows
    y: np.ndarray  # of str, or of float for a regression
    groups: np.ndarray | None  # of int
    schema: Schema
    source: str
    form: str  # how the file was read, in words
    has_label: np.ndarray | None = None  # for each of the file's rows, of which X has those that do

    def rows(self, chosen: np.ndarray) -> Self:
        groups = None if self.groups is None else self.groups[chosen]
        return replace(
            self, X=rows_of(self.X, chosen), y=self.y[chosen], groups=groups, has_label=None
        )

    def targets(self) -> "Targets":
        from allsvm.training.targets import checked_targets, checked_values

        if self.schema.target_kind:
            return checked_values(self.y, None, len(self.y))
        return checked_targets(self.y, None, None, len(self.y))


def read_dataset(path: str, dialect: Dialect, roles: Roles) -> Dataset:
    named = [roles.target] if roles.target and not roles.labels else []
    table = read_whole(path, replace(dialect, names=[n for n in named if not n.isdecimal()]))
    table = replace(table, rules=CellRules(dialect.read_as, first_year=dialect.first_year))
    if table.form == libsvm.LIBSVM:
        libsvm.refuse_kernel(table.matrix, table.source)
    roles, label = with_declared(roles, table), None
    if not roles.labels:
        check_samples_are_rows(table, roles.target, roles.regress)
        label = label_column(table, roles)
    column, kind = label_cells(table, label, roles, dialect), None
    if roles.regress:
        y, kind = read_target(*column, roles.unlabelled)
        check_varies(*column, y)
        y = y[labelled := ~np.isnan(y)]
    else:
        y = read_labels(*column)
        labelled = labelled_rows(y, table, roles.unlabelled)
        where = roles.labels or f"{table.source}, column {shown(label)}"
        if not roles.as_classes:
            check_not_measured(y[labelled], where, transposed_hint(table))
        y = checked_classes(y[labelled], where, roles.label_case)
    if table.matrix is None:
        dataset = _table_dataset(table.rows(labelled), y, label, roles)
    else:
        dataset = _sparse_dataset(table, table.matrix, labelled, y, roles)
    return replace(dataset, schema=replace(dataset.schema, target_kind=kind), has_label=labelled)


def _table_dataset(table: RawTable, y: np.ndarray, label: str | None, roles: Roles) -> Dataset:
    group = find_column(table, roles.group) if roles.group else None
    if group is not None and group == label:
        raise InputError(f"Column {shown(group)} cannot be both the label and the group.")
    kinds = choose_features(table, roles, y, {name for name in (label, group) if name})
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
    is_blank = cells.matches(keys, "^$")
    table.refuse_any(name, is_blank, "the group is blank. Give every row its group.")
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
    schema = Schema({}, X.shape[1], index_base=base, unlabelled=roles.unlabelled, filling=None)
    return Dataset(X if labelled.all() else X[labelled], y, None, schema, table.source, form)

"""Imputing and scaling numbers, one-hot encoding categories, and weighing words by TF-IDF."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from scipy import sparse

from allsvm.data.cells import distinct_categories, match_categories
from allsvm.data.kinds import NUMERIC_KINDS, ColumnValues, as_numbers, read_values
from allsvm.data.raw_table import CellRules, RawTable, match_columns, match_positions, table_of
from allsvm.data.terms import learn_terms, weigh_terms
from allsvm.errors import InputError
from allsvm.runtime.messages import listed, note, shown

FeatureMatrix: TypeAlias = np.ndarray | sparse.csr_matrix
SCALINGS = ("auto", "standard", "range", "max", "none")
# Up to this many one-hot columns, or as many as there are numeric ones, dense tiles are faster.
_DENSE_ONE_HOT = 256
_FAR_DEVIATIONS = 4


@dataclass(eq=False)
class FeatureEncoding:
    """All that a `TableEncoder` learns from its training rows. Its docstring explains the fields.

    `fit_table` or `fit_sparse` fills in those that have a default.
    """

    scaling: str
    rules: CellRules
    n_features_in: int = 0
    columns: list[str] = field(default_factory=list)
    kinds: dict[str, str] = field(default_factory=dict)
    fill: np.ndarray = field(default_factory=lambda: np.empty(0))
    offset: np.ndarray = field(default_factory=lambda: np.empty(0))
    scale: np.ndarray = field(default_factory=lambda: np.empty(0))
    categories: dict[str, list[str]] = field(default_factory=dict)
    vocabularies: dict[str, list[str]] = field(default_factory=dict)
    idf: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def numeric_columns(self) -> list[str]:
        return [name for name, kind in self.kinds.items() if kind in NUMERIC_KINDS]

    @property
    def n_features_out(self) -> int:
        groups = [self.numeric_columns, *self.categories.values(), *self.vocabularies.values()]
        return sum(map(len, groups)) if self.kinds else self.n_features_in

    def columns_of(self, features: np.ndarray) -> list[str]:
        """The table's column from which each of these features comes."""
        groups = self.categories | self.vocabularies
        names = [*self.numeric_columns, *groups]
        ends = np.cumsum([len(groups[name]) if name in groups else 1 for name in names])
        return [names[at] for at in np.searchsorted(ends, features, "right")]

    def fit_table(self, table: RawTable, kinds: Mapping[str, str]) -> FeatureMatrix:
        """Learn from the columns that `kinds` names, and return these rows' features."""
        self.columns, self.kinds = list(table.columns), dict(kinds)
        self.n_features_in = len(self.columns)
        table = self._matched(table)
        for name, column in table.columns.items():
            if kinds[name] == "number" and pa.types.is_duration(column.type):
                self.kinds[name] = "duration"
        values = read_values(table, self.kinds, training=True)
        numbers = self._numbers(values, len(table))
        self._fit_numbers(numbers)
        terms = []
        for name, kind in self.kinds.items():
            if kind == "category":
                self.categories[name] = distinct_categories(name, values[name])
            elif kind == "text":
                terms.append(self._fit_text(name, values[name]))
        return self._assemble(numbers, values, terms)

    def encode(self, X: Any) -> FeatureMatrix:
        """The features of a frame, an array or a sparse matrix."""
        if not self.kinds:
            return self.encode_sparse(sparse.csr_matrix(X))
        return self.encode_table(table_of(X.toarray() if sparse.issparse(X) else X, self.rules))

    def encode_table(self, table: RawTable) -> FeatureMatrix:
        values = read_values(self._matched(table), self.kinds)
        terms = [self._weigh_terms(name, values[name]) for name in self.vocabularies]
        numbers = self._numbers(values, len(table))
        self._note_far_dates(numbers)
        return self._assemble(numbers, values, terms)

    def fit_sparse(self, X: sparse.csr_matrix) -> FeatureMatrix:
        """A sparse matrix is only divided, so that its zeros stay."""
        self.n_features_in = X.shape[1]
        if self.scaling == "standard":
            from sklearn.preprocessing import StandardScaler  # Prediction does without it.

            self.scale = StandardScaler(with_mean=False).fit(X).scale_
        elif self.scaling in ("range", "max"):
            largest = abs(X).max(axis=0).toarray().ravel()
            self.scale = np.where(largest > 0, largest, 1.0)
        return self.encode_sparse(X)

    def encode_sparse(self, X: sparse.csr_matrix) -> FeatureMatrix:
        if X.shape[1] != self.n_features_in:
            raise InputError(f"X has {X.shape[1]} features; training had {self.n_features_in}.")
        if not len(self.scale):
            return X
        return sparse.csr_matrix((X.data / self.scale[X.indices], X.indices, X.indptr), X.shape)

    def _matched(self, table: RawTable) -> RawTable:
        """The table's feature columns, under their training names."""
        if table.has_header:
            found = match_columns(table, list(self.kinds))
        else:
            found = match_positions(table, [self.columns, list(self.kinds)])
        return replace(table, columns={name: table.columns[found[name]] for name in self.kinds})

    def _numbers(self, values: ColumnValues, n_rows: int) -> np.ndarray:
        """Shape (rows, numeric columns), not yet imputed or scaled."""
        names = self.numeric_columns
        numbers = np.empty((n_rows, len(names)), order="F")
        for position, name in enumerate(names):
            numbers[:, position] = as_numbers(values[name])
        return numbers

    def _fit_numbers(self, numbers: np.ndarray) -> None:
        width = numbers.shape[1]
        self.fill, self.offset, self.scale = np.zeros(width), np.zeros(width), np.ones(width)
        for position, column in enumerate(numbers.T):
            missing = np.isnan(column)
            if not missing.all():
                self.fill[position] = np.median(column[~missing])
            column[missing] = self.fill[position]
        if self.scaling == "none" or width == 0:
            return
        low, high = numbers.min(axis=0), numbers.max(axis=0)
        if self.scaling == "max":
            largest = np.maximum(-low, high)
            self.scale = np.where(largest > 0, largest, 1.0)
            return
        if self.scaling == "range":
            self.offset, spread = (high + low) / 2, (high - low) / 2
        else:
            self.offset = numbers.mean(axis=0)
            spread = np.array([column.std() for column in numbers.T])
        # A column that varies only by rounding must not have that rounding magnified.
        varies = (high - low > 1e-14 * np.abs(self.offset)) & (spread > 0)
        self.scale = np.where(varies, spread, 1.0)

    def _note_far_dates(self, numbers: np.ndarray) -> None:
        for at, name in enumerate(self.numeric_columns):
            if self.kinds[name] == "date" and self.scaling != "none":
                deviations = np.abs(numbers[:, at] - self.offset[at]) / self.scale[at]
                if np.count_nonzero(deviations > _FAR_DEVIATIONS) > len(numbers) / 2:
                    note(
                        f"The dates in column {shown(name)} lie far from those of training, so the "
                        f"predictions may be poor. Train with --ignore {shlex.quote(name)}."
                    )

    def _fit_text(self, name: str, text: pa.Array) -> sparse.csr_matrix:
        try:
            self.vocabularies[name], self.idf[name], weights = learn_terms(text.to_pylist())
        except ValueError:
            raise InputError(f"Text column {shown(name)} has no words.") from None
        return weights

    def _weigh_terms(self, name: str, text: pa.Array) -> sparse.csr_matrix:
        return weigh_terms(text.to_pylist(), self.vocabularies[name], self.idf[name])

    def _one_hot(self, name: str, values: pa.Array) -> sparse.csr_matrix:
        distinct = values.dictionary_encode()
        spellings = distinct.dictionary.to_pylist()
        known = match_categories(spellings, self.categories[name])
        unseen = [text for text, at in zip(spellings, known, strict=True) if at < 0]
        # A blank is worth a note where training may have written its missing values as NA.
        if unseen := [text for text in unseen if text or "NA" in self.categories[name]]:
            note(
                f"Column {shown(name)} has categories that training never saw, which count as "
                f"none of the known ones: {listed(unseen)}."
            )
        positions = np.array(known, dtype=np.int32)[distinct.indices.to_numpy()]
        rows = np.flatnonzero(positions >= 0)
        shape = len(values), len(self.categories[name])
        return sparse.csr_matrix((np.ones(len(rows)), (rows, positions[rows])), shape=shape)

    def _assemble(
        self, numbers: np.ndarray, values: ColumnValues, terms: list[sparse.csr_matrix]
    ) -> FeatureMatrix:
        np.copyto(numbers, self.fill, where=np.isnan(numbers))
        numbers -= self.offset
        numbers /= self.scale
        hot = [self._one_hot(name, values[name]) for name in self.categories]
        if terms or sum(part.shape[1] for part in hot) > max(_DENSE_ONE_HOT, numbers.shape[1]):
            return sparse.hstack([sparse.csr_matrix(numbers), *hot, *terms], format="csr")
        return np.hstack([numbers, *(part.toarray() for part in hot)]) if hot else numbers

"""From a table of numbers, dates, categories and text to the matrix that an SVM needs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.preprocessing import StandardScaler, normalize
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted

from allsvm.data import columns, dates, read_as, table_state
from allsvm.data.cells import listed, shown
from allsvm.data.table import NUMERIC_KINDS, CellRules, Table
from allsvm.errors import InputError

MAX_TERMS = 2_000_000
SCALINGS = ("auto", "standard", "range", "none")
# Up to this many one-hot columns, or as many as there are numeric ones, dense tiles are faster.
_DENSE_ONE_HOT = 256


class TableEncoder(TransformerMixin, BaseEstimator):
    """Turns a pandas or Polars frame, an array or a sparse matrix into features for `SVC`.

    Numbers and dates are imputed with the median and scaled, categories are one-hot encoded, and
    text gets TF-IDF. The output has the numeric columns, then the categories, then the terms. It
    is sparse if the input is, or has text or very many categories. Ids and empty columns are left
    out with a `DataNote` warning. Given y, so is a date that makes later rows harder to predict,
    unless `numeric` names it. Later tables are matched by column name.

    Parameters
    ----------
    scale : "auto", "standard", "range" or "none"
        "standard" gives mean 0 and variance 1, and "range" gives [-1, 1]. A sparse matrix is only
        divided, so its zeros stay. "auto" is "standard", but "none" for a sparse matrix.
    categorical, text, numeric, ignore : sequences of column names
        Override what is inferred from the values.
    read_as : mapping or None
        What text among numbers stands for: a number, None for missing, or a multiple of the
        cell's own number X, as in `{"<X": "X/2", "BDL": 0, "n.d.": None}`. "lead:BDL" is for one
        column.
    first_year : int or None
        The first of the hundred years that a date's two-digit year stands for.
    kinds : mapping or None
        The columns to use, each "number", "percent", "date", "duration", "category" or "text",
        in place of the four lists and of all inference.
    origin : dict or None
        JSON-able facts about the training file, which the command line keeps here.

    Attributes
    ----------
    kinds_ : dict
        The kind of each column that is used. Empty for a sparse matrix.
    numeric_columns_ : list of str
        The columns of numbers, percentages (as fractions), dates (as days since 1970) and
        durations (as seconds).
    fill_, offset_, scale_ : arrays of shape (len(numeric_columns_),)
        A numeric feature is `((fill_ if missing else x) - offset_) / scale_`. For a sparse
        matrix, `scale_` has a divisor for each column, or is empty like the other two.
    categories_ : dict of str to list of str
        Each categorical column's values, in output order. "" is the missing value.
    vocabularies_, idf_ : dicts of str to list of str, and to array
        Each text column's words and bigrams, in output order, and their weights.
    columns_ : list of str
        All the training table's columns, used or not. Empty for a sparse matrix.
    rules_ : CellRules
        `read_as`, `first_year` and the version of the rules by which cells are read.
    n_features_in_, n_features_out_ : int
    """

    def __init__(
        self,
        *,
        scale: str = "auto",
        categorical: Sequence[str] = (),
        text: Sequence[str] = (),
        numeric: Sequence[str] = (),
        ignore: Sequence[str] = (),
        read_as: Mapping[str, float | str | None] | None = None,
        first_year: int | None = None,
        kinds: Mapping[str, str] | None = None,
        origin: dict[str, Any] | None = None,
    ) -> None:
        self.scale = scale
        self.categorical = categorical
        self.text = text
        self.numeric = numeric
        self.ignore = ignore
        self.read_as = read_as
        self.first_year = first_year
        self.kinds = kinds
        self.origin = origin

    def fit(self, X: Any, y: Any = None) -> Self:
        self.fit_transform(X, y)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        if self.scale not in SCALINGS:
            raise InputError(f"scale must be one of {listed(SCALINGS)}, not {shown(self.scale)}.")
        self.rules_ = CellRules(read_as.checked(self.read_as), first_year=self.first_year)
        self.categories_: dict[str, list[str]] = {}
        self.vocabularies_: dict[str, list[str]] = {}
        self.idf_: dict[str, np.ndarray] = {}
        self._counters: dict[str, CountVectorizer] = {}
        if sparse.issparse(X):
            self._fit_sparse(check_array(X, accept_sparse="csr", dtype=np.float64))
            return self.transform(X)

        table = Table.of(X, self.rules_)
        if len(table) == 0:
            raise InputError("X has no rows.")
        self.columns_ = list(table.columns)
        self.n_features_in_ = len(self.columns_)
        self.kinds_ = dict(self.kinds or self._infer_kinds(table, y))
        table = self._matched(table)
        for name, column in table.columns.items():
            if self.kinds_[name] == "number" and pa.types.is_duration(column.type):
                self.kinds_[name] = "duration"
        values = table.values(self.kinds_, training=True)
        numbers = self._numbers(values, len(table))
        self._fit_numbers(numbers)
        terms = []
        for name, kind in self.kinds_.items():
            if kind == "category":
                self.categories_[name] = columns.distinct_categories(values[name])
                columns.check_categories(name, len(self.categories_[name]))
            elif kind == "text":
                terms.append(self._fit_text(name, values[name]))
        return self._assemble(numbers, values, terms)

    def transform(self, X: Any) -> Any:
        check_is_fitted(self, "kinds_")
        if not self.kinds_:
            return self._transform_sparse(X)
        table = self._matched(Table.of(X.toarray() if sparse.issparse(X) else X, self.rules_))
        values = table.values(self.kinds_)
        terms = [self._weigh_terms(name, values[name]) for name in self.vocabularies_]
        numbers = self._numbers(values, len(table))
        dates.note_far_dates(self, numbers)
        return self._assemble(numbers, values, terms)

    @property
    def numeric_columns_(self) -> list[str]:
        return [name for name, kind in self.kinds_.items() if kind in NUMERIC_KINDS]

    @property
    def n_features_out_(self) -> int:
        if not self.kinds_:
            return self.n_features_in_
        groups = [self.numeric_columns_, *self.categories_.values(), *self.vocabularies_.values()]
        return sum(map(len, groups))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        check_is_fitted(self, "kinds_")
        names = self.numeric_columns_
        for name, values in (self.categories_ | self.vocabularies_).items():
            names += [f"{name}={value}" for value in values]
        return np.array(names or [f"x{i}" for i in range(self.n_features_in_)], dtype=object)

    def to_state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """The fitted encoder as JSON-able data and plain arrays."""
        check_is_fitted(self, "kinds_")
        return table_state.pack(self)

    @classmethod
    def from_state(cls, meta: Any, arrays: Mapping[str, np.ndarray]) -> Self:
        """The inverse of `to_state`. Raises ValueError for anything that it cannot have given."""
        parameters, fitted = table_state.unpack(meta, arrays)
        encoder = cls(**parameters)
        encoder.__dict__.update(fitted, _counters={})
        return encoder

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        accepted = {"sparse": True, "allow_nan": True, "string": True, "categorical": True}
        tags.input_tags = replace(tags.input_tags, **accepted)
        return tags

    def _infer_kinds(self, table: Table, y: Any) -> dict[str, str]:
        kinds = columns.choose_features(
            table,
            categorical=self.categorical,
            text=self.text,
            numeric=self.numeric,
            ignore=self.ignore,
        )
        return dates.without_hurtful_dates(table, kinds, y, self.numeric, type(self))

    def _matched(self, table: Table) -> Table:
        """The table's columns under their training names."""
        if table.has_header:
            found = columns.match_columns(table, list(self.kinds_))
        else:
            found = columns.match_positions(table, [self.columns_, list(self.kinds_)])
        return replace(table, columns={name: table.columns[found[name]] for name in self.kinds_})

    def _numbers(self, values: Mapping[str, Any], n_rows: int) -> np.ndarray:
        names = self.numeric_columns_
        numbers = np.empty((n_rows, len(names)), order="F")
        for position, name in enumerate(names):
            column = values[name]
            if self.kinds_[name] == "date":
                column = (column - np.datetime64("1970-01-01")) / np.timedelta64(1, "D")
            elif self.kinds_[name] == "duration":
                column = column / np.timedelta64(1, "s")
            numbers[:, position] = column
        return numbers

    def _fit_numbers(self, numbers: np.ndarray) -> None:
        width = numbers.shape[1]
        self.fill_, self.offset_, self.scale_ = np.zeros(width), np.zeros(width), np.ones(width)
        for position, column in enumerate(numbers.T):
            missing = np.isnan(column)
            if not missing.all():
                self.fill_[position] = np.median(column[~missing])
            column[missing] = self.fill_[position]
        if self.scale == "none" or width == 0:
            return
        low, high = numbers.min(axis=0), numbers.max(axis=0)
        if self.scale == "range":
            self.offset_, spread = (high + low) / 2, (high - low) / 2
        else:
            self.offset_ = numbers.mean(axis=0)
            spread = np.array([column.std() for column in numbers.T])
        # A column that varies only by rounding must not have that rounding magnified.
        varies = (high - low > 1e-14 * np.abs(self.offset_)) & (spread > 0)
        self.scale_ = np.where(varies, spread, 1.0)

    def _fit_text(self, name: str, text: pa.Array) -> sparse.csr_matrix:
        vectorizer = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, max_features=MAX_TERMS)
        try:
            weights = vectorizer.fit_transform(text.to_pylist())
        except ValueError:
            raise InputError(f"Text column {shown(name)} has no words.") from None
        self.vocabularies_[name] = vectorizer.get_feature_names_out().tolist()
        self.idf_[name] = vectorizer.idf_
        return weights

    def _weigh_terms(self, name: str, text: pa.Array) -> sparse.csr_matrix:
        if name not in self._counters:
            self._counters[name] = CountVectorizer(
                ngram_range=(1, 2), vocabulary=self.vocabularies_[name], dtype=np.float64
            )
        weights = self._counters[name].transform(text.to_pylist())
        weights.data = (1 + np.log(weights.data)) * self.idf_[name][weights.indices]
        return normalize(weights, copy=False) if len(text) else weights

    def _one_hot(self, name: str, values: pa.Array) -> sparse.csr_matrix:
        distinct = values.dictionary_encode()
        spellings = distinct.dictionary.to_pylist()
        known = columns.match_categories(spellings, self.categories_[name])
        unseen = [text for text, at in zip(spellings, known, strict=True) if at < 0]
        # A blank is worth a note where training may have written its missing values as NA.
        if unseen := [text for text in unseen if text or "NA" in self.categories_[name]]:
            columns.note(
                f"Column {shown(name)} has categories that training never saw, which count as "
                f"none of the known ones: {listed(unseen)}."
            )
        positions = np.array(known, dtype=np.int32)[distinct.indices.to_numpy()]
        rows = np.flatnonzero(positions >= 0)
        shape = len(values), len(self.categories_[name])
        return sparse.csr_matrix((np.ones(len(rows)), (rows, positions[rows])), shape=shape)

    def _assemble(self, numbers: np.ndarray, values: Mapping[str, Any], terms: list[Any]) -> Any:
        np.copyto(numbers, self.fill_, where=np.isnan(numbers))
        numbers -= self.offset_
        numbers /= self.scale_
        hot = [self._one_hot(name, values[name]) for name in self.categories_]
        if terms or sum(part.shape[1] for part in hot) > max(_DENSE_ONE_HOT, numbers.shape[1]):
            return sparse.hstack([sparse.csr_matrix(numbers), *hot, *terms], format="csr")
        return np.hstack([numbers, *(part.toarray() for part in hot)]) if hot else numbers

    def _fit_sparse(self, X: Any) -> None:
        self.kinds_, self.columns_, self.n_features_in_ = {}, [], X.shape[1]
        self.fill_ = self.offset_ = self.scale_ = np.empty(0)
        if self.scale == "standard":
            self.scale_ = StandardScaler(with_mean=False).fit(X).scale_
        elif self.scale == "range":
            largest = abs(X).max(axis=0).toarray().ravel()
            self.scale_ = np.where(largest > 0, largest, 1.0)

    def _transform_sparse(self, X: Any) -> sparse.csr_matrix:
        X = sparse.csr_matrix(check_array(X, accept_sparse="csr", dtype=np.float64))
        if X.shape[1] != self.n_features_in_:
            raise InputError(f"X has {X.shape[1]} features; training had {self.n_features_in_}.")
        if len(self.scale_):
            X = sparse.csr_matrix((X.data / self.scale_[X.indices], X.indices, X.indptr), X.shape)
        return X

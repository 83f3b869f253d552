"""The scikit-learn transformer from a table of numbers, dates, categories and text to features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted

from allsvm.data import read_as
from allsvm.data.feature_choice import ColumnUses, choose_features
from allsvm.data.feature_encoding import SCALINGS, FeatureEncoding, FeatureMatrix
from allsvm.data.raw_table import CellRules, table_of
from allsvm.errors import InputError
from allsvm.runtime.messages import listed, shown


@dataclass(kw_only=True, eq=False, repr=False)
class TableEncoder(TransformerMixin, BaseEstimator):
    """Turns a pandas or Polars frame, an array or a sparse matrix into features for `SVC`.

    Numbers and dates are imputed with the median and scaled, categories are one-hot encoded, and
    text gets TF-IDF. The output has the numeric columns, then the categories, then the terms. It
    is sparse if the input is, or has text or very many categories. Ids and empty columns are left
    out with a `DataNote` warning. Given y, so is a date that makes later rows harder to predict,
    unless `numeric` names it. Later tables are matched by column name.

    Parameters
    ----------
    scale : "auto", "standard", "range", "max" or "none"
        "standard" gives mean 0 and variance 1, and "range" gives [-1, 1]. "max" divides by the
        largest magnitude, so zeros and signs stay, as the chi2 kernel needs. A sparse matrix is
        always only divided. "auto" is "standard", but "none" for a sparse matrix.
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
    encoding_ : all of these, as plain data
    """

    scale: str = "auto"
    categorical: Sequence[str] = ()
    text: Sequence[str] = ()
    numeric: Sequence[str] = ()
    ignore: Sequence[str] = ()
    read_as: Mapping[str, float | str | None] | None = None
    first_year: int | None = None
    kinds: Mapping[str, str] | None = None
    origin: dict[str, Any] | None = None

    def fit(self, X: Any, y: ArrayLike | None = None) -> Self:
        self.fit_transform(X, y)
        return self

    def fit_transform(self, X: Any, y: ArrayLike | None = None) -> FeatureMatrix:
        if self.scale not in SCALINGS:
            raise InputError(f"scale must be one of {listed(SCALINGS)}, not {shown(self.scale)}.")
        rules = CellRules(read_as.checked(self.read_as), first_year=self.first_year)
        encoding = FeatureEncoding(self.scale, rules)
        if sparse.issparse(X):
            features = encoding.fit_sparse(_as_csr(X))
        else:
            table = table_of(X, rules)
            if len(table) == 0:
                raise InputError("X has no rows.")
            uses = ColumnUses(self.categorical, self.text, self.numeric, self.ignore)
            features = encoding.fit_table(table, self.kinds or choose_features(table, uses, y))
        self._keep(encoding)
        return features

    def _keep(self, encoding: FeatureEncoding) -> Self:
        self.encoding_ = encoding
        for name in (*vars(encoding), "numeric_columns", "n_features_out"):
            setattr(self, f"{name}_", getattr(encoding, name))
        return self

    def transform(self, X: Any) -> FeatureMatrix:
        check_is_fitted(self, "encoding_")
        return self.encoding_.encode(X if self.kinds_ else _as_csr(X))

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        check_is_fitted(self, "encoding_")
        names = list(self.numeric_columns_)
        for name, values in (self.categories_ | self.vocabularies_).items():
            names += [f"{name}={value}" for value in values]
        return np.array(names or [f"x{i}" for i in range(self.n_features_in_)], dtype=object)

    @classmethod
    def of(cls, encoding: FeatureEncoding, origin: dict[str, Any] | None) -> Self:
        """A fitted encoder."""
        return cls(
            scale=encoding.scaling,
            read_as=encoding.rules.read_as or None,
            first_year=encoding.rules.first_year,
            kinds=encoding.kinds or None,
            origin=origin,
        )._keep(encoding)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        accepted = {"sparse": True, "allow_nan": True, "string": True, "categorical": True}
        tags.input_tags = replace(tags.input_tags, **accepted)
        return tags


def _as_csr(X: Any) -> sparse.csr_matrix:
    return sparse.csr_matrix(check_array(X, accept_sparse="csr", dtype=np.float64))

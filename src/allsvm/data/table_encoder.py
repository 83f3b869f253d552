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
from allsvm.data.cells import MAX_CATEGORIES
from allsvm.data.feature_choice import ColumnUses, choose_features
from allsvm.data.feature_encoding import SCALINGS, FeatureEncoding, FeatureMatrix
from allsvm.data.kinds import KINDS
from allsvm.data.raw_table import MAX_COLUMNS, CellRules, table_of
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
        if not self.kinds_:
            return self.encoding_.encode_sparse(_as_csr(X))
        table = table_of(X.toarray() if sparse.issparse(X) else X, self.rules_)
        return self.encoding_.encode_table(table)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        check_is_fitted(self, "encoding_")
        names = list(self.numeric_columns_)
        for name, values in (self.categories_ | self.vocabularies_).items():
            names += [f"{name}={value}" for value in values]
        return np.array(names or [f"x{i}" for i in range(self.n_features_in_)], dtype=object)

    def to_state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """The fitted encoder as JSON-able data and plain arrays."""
        check_is_fitted(self, "encoding_")
        meta = {
            "scale": self.scaling_,
            "origin": self.origin,
            "version": self.rules_.version,
            "read_as": [list(pair) for pair in self.rules_.read_as.items()],
            "first_year": self.rules_.first_year and int(self.rules_.first_year),
            "n_features": int(self.n_features_in_),
            "columns": list(self.columns_),
            # Pairs, so that the order of the features survives a writer that sorts keys.
            "kinds": [list(pair) for pair in self.kinds_.items()],
            "categories": list(self.categories_.values()),
        }
        arrays = {"fill": self.fill_, "offset": self.offset_, "scale": self.scale_}
        for position, (name, terms) in enumerate(self.vocabularies_.items()):
            arrays[f"terms{position}"] = np.frombuffer("\n".join(terms).encode(), np.uint8)
            arrays[f"idf{position}"] = self.idf_[name]
        return meta, arrays

    @classmethod
    def from_state(cls, meta: Any, arrays: Mapping[str, np.ndarray]) -> Self:
        """The inverse of `to_state`. Raises ValueError for anything that it cannot have given."""
        encoding = _encoding_from_state(meta, arrays)
        return cls(
            scale=encoding.scaling,
            read_as=encoding.rules.read_as or None,
            first_year=encoding.rules.first_year,
            kinds=encoding.kinds or None,
            origin=meta.get("origin"),
        )._keep(encoding)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        accepted = {"sparse": True, "allow_nan": True, "string": True, "categorical": True}
        tags.input_tags = replace(tags.input_tags, **accepted)
        return tags


def _as_csr(X: Any) -> sparse.csr_matrix:
    return sparse.csr_matrix(check_array(X, accept_sparse="csr", dtype=np.float64))


def _encoding_from_state(meta: Any, arrays: Mapping[str, np.ndarray]) -> FeatureEncoding:
    _require(isinstance(meta, dict), "description")
    _require(meta.get("scale") in SCALINGS, "scaling")
    _require(isinstance(meta.get("origin"), dict | None), "origin")
    version, meanings = meta.get("version", 1), meta.get("read_as", [])
    _require(type(version) is int and 1 <= version <= CellRules.version, "version")
    _require(_are_pairs(meanings), "read_as")
    rules = CellRules(read_as.checked(dict(meanings)), version, meta.get("first_year"))
    columns, width, pairs = meta.get("columns"), meta.get("n_features"), meta.get("kinds")
    _require(_are_distinct_strings(columns, MAX_COLUMNS), "columns")
    _require(type(width) is int and 0 < width < 2**31 and len(columns) in (0, width), "width")
    _require(_are_pairs(pairs) and bool(pairs) == bool(columns), "kinds")
    _require(_are_distinct_strings([name for name, _ in pairs], MAX_COLUMNS), "kinds")
    kinds = dict(pairs)
    _require(all(kind in KINDS for kind in kinds.values()) and set(kinds) <= set(columns), "kinds")
    encoding = FeatureEncoding(meta["scale"], rules, width, columns, kinds)

    categorical = [name for name, kind in kinds.items() if kind == "category"]
    categories = meta.get("categories")
    _require(isinstance(categories, list) and len(categories) == len(categorical), "categories")
    _require(all(_are_distinct_strings(c, MAX_CATEGORIES) and c for c in categories), "categories")
    encoding.categories = dict(zip(categorical, categories, strict=True))

    n_numeric = len(encoding.numeric_columns)
    divides_a_matrix = not kinds and encoding.scaling not in ("auto", "none")
    encoding.fill = _floats(arrays, "fill", n_numeric)
    encoding.offset = _floats(arrays, "offset", n_numeric)
    encoding.scale = _floats(arrays, "scale", width if divides_a_matrix else n_numeric)
    _require((encoding.scale > 0).all(), "scale")
    for position, name in enumerate(name for name, kind in kinds.items() if kind == "text"):
        packed = np.asarray(arrays.get(f"terms{position}"))
        _require(packed.dtype == np.uint8 and packed.ndim == 1, "terms")
        n_terms = int(np.count_nonzero(packed == ord("\n"))) + 1
        encoding.idf[name] = _floats(arrays, f"idf{position}", n_terms)
        encoding.vocabularies[name] = terms = packed.tobytes().decode().split("\n")
        _require(len(set(terms)) == len(terms), "terms")
    return encoding


def _require(holds: object, part: str) -> None:
    if not holds:
        raise ValueError(f"the table encoder has invalid {part}")


def _are_pairs(pairs: object) -> bool:
    return isinstance(pairs, list) and all(
        isinstance(pair, list) and list(map(type, pair)) == [str, str] for pair in pairs
    )


def _are_distinct_strings(values: object, most: int) -> bool:
    return (
        isinstance(values, list)
        and len(values) <= most
        and all(isinstance(value, str) for value in values)
        and len(set(values)) == len(values)
    )


def _floats(arrays: Mapping[str, np.ndarray], name: str, length: int) -> np.ndarray:
    array = np.asarray(arrays.get(name))
    _require(array.dtype.kind == "f" and array.shape == (length,), name)
    _require(np.isfinite(array).all(), name)
    return array.astype(np.float64)

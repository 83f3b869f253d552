"""A fitted model and some rows, opened up so that one column's values can be replaced."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy import ndarray
from scipy import sparse
from sklearn import preprocessing
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from allsvm.data.table_encoder import TableEncoder
from allsvm.estimators.familiarity import KnowsFamiliarRows
from allsvm.estimators.fitted import evaluate
from allsvm.estimators.input_checks import checked_features

# Steps that treat each column alone, and so need to run only once.
_BY_COLUMN = (
    preprocessing.StandardScaler,
    preprocessing.MinMaxScaler,
    preprocessing.MaxAbsScaler,
    preprocessing.RobustScaler,
)
# The modules of steps that never pick a column by its name.
_BY_POSITION = tuple(
    f"sklearn.{module}"
    for module in ("preprocessing._data", "impute", "decomposition", "feature_selection")
)
# In multiply-adds: any call of the model, a value that is copied, a kernel value beside its
# product, and for each step of a pipeline a call, a value and a DataFrame's column.
_COST_A_CALL, _COST_A_VALUE, _COST_A_VECTOR = 3e7, 100, 20
_STEP_A_CALL, _STEP_A_VALUE, _STEP_A_COLUMN = 1e8, 2e3, 1e6
# Each pass of `strongest` tries so many runs of neighbours, and splits this share of them further.
_RUNS, _SPLIT = 128, 4


@dataclass(frozen=True, eq=False)
class Subject:
    """`data` has been through the steps that treat each column alone, and `steps` are the rest.

    names, starts, stops : for each original column, its name and its span of `data`'s columns
    words : by the place of a column of text among those, the names of its columns in `data`
    """

    data: Any
    steps: list[Any]
    svm: Any
    names: Sequence[Any]
    starts: ndarray
    stops: ndarray
    words: dict[int, Sequence[str]] = field(default_factory=dict)

    @property
    def n_rows(self) -> int:
        return self.data.shape[0]

    def places_of(self, columns: ndarray) -> ndarray:
        """Those in `data` of some original columns."""
        counts = self.stops[columns] - self.starts[columns]
        return np.repeat(self.stops[columns] - counts.cumsum(), counts) + np.arange(counts.sum())

    def rows(self, rows: ndarray) -> Any:
        return self.data.iloc[rows] if isinstance(self.data, pd.DataFrame) else self.data[rows]

    def mixed(self, rows: ndarray, places: ndarray, donors: ndarray | None) -> Any:
        """Those rows, but at `places` with the donors' values, or if sparse and None with zeros."""
        mixed = self.rows(rows)
        if isinstance(mixed, pd.DataFrame):
            mixed = mixed.copy()
            for place in places.tolist():
                mixed.isetitem(place, self.data.iloc[:, place].array.take(donors))
        elif sparse.issparse(mixed):
            mixed.data[np.isin(mixed.indices, places)] = 0
            if donors is not None:
                given = self.data[donors]
                given.data[~np.isin(given.indices, places)] = 0
                mixed = mixed + given
            mixed.eliminate_zeros()
        else:
            assert donors is not None
            mixed[:, places] = self.data[np.ix_(donors, places)]
        return mixed

    def features(self, rows: Any) -> Any:
        """What the SVM gets for rows of `data`."""
        for step in self.steps:
            rows = step.transform(rows)
        return (
            rows.to_numpy() if isinstance(rows, pd.DataFrame) and not self.has_own_kernel else rows
        )

    def outputs(self, rows: Any) -> ndarray:
        if hasattr(self.svm, "_evaluate"):
            return self.svm._evaluate(self.features(rows), np.asarray)
        return evaluate(self.svm, self.features(rows), np.asarray)

    @property
    def has_own_kernel(self) -> bool:
        return callable(getattr(self.svm, "kernel", None))

    @cached_property
    def cost_a_call(self) -> float:
        """In multiply-adds, as is `cost_a_row`. Work is planned by these and not by the clock, so
        that each run gives the same result.
        """
        n_columns = self.data.shape[1] if isinstance(self.data, pd.DataFrame) else 0
        own = _COST_A_CALL * (1 + 2 * sparse.issparse(self.data))
        return own + len(self.steps) * (_STEP_A_CALL + _STEP_A_COLUMN * n_columns)

    @cached_property
    def cost_a_row(self) -> float:
        model, width = self.svm.model_, self.data.size / self.n_rows
        copies = width * (_COST_A_VALUE + _STEP_A_VALUE * len(self.steps))
        n_vectors, n_outputs = model.vectors.shape[0], len(model.intercept)
        if model.kernel.is_linear:
            return copies + (width + _COST_A_VALUE) * n_outputs
        if self.has_own_kernel:
            return copies + n_vectors * (width + _STEP_A_VALUE)
        products = model.vectors.size * model.kernel.cost_a_feature
        return copies + products + _COST_A_VECTOR * n_vectors + model.coefficients.size


def subject_of(model: Any, X: Any, first_column: int = 0) -> Subject:
    """Columns without names are numbered from `first_column`."""
    *steps, svm = _steps_of(model)
    if not isinstance(svm, KnowsFamiliarRows):
        raise TypeError(
            "explain takes one of allsvm's estimators, alone or in a pipeline or search; "
            f"found {type(svm).__module__}.{type(svm).__name__}."
        )
    check_is_fitted(svm)
    if getattr(svm, "kernel", None) == "precomputed":
        raise ValueError("A precomputed kernel has no columns of its own to explain.")
    names: Sequence[Any]
    words: dict[int, Sequence[str]] = {}
    spans = None
    if steps and isinstance(steps[0], TableEncoder) and steps[0].kinds_:
        names, spans, words = _columns_of_encoder(steps[0])
        X = steps.pop(0).transform(X)
    elif steps and isinstance(steps[0], CountVectorizer):
        words = {0: steps[0].get_feature_names_out()}
        names, spans = ["text"], np.array([[0, len(words[0])]])
        X = steps.pop(0).transform(X)
        X = steps.pop(0).transform(X) if steps and isinstance(steps[0], TfidfTransformer) else X
    elif np.ndim(X) != 2:
        raise ValueError("explain needs rows and columns, or texts for a pipeline's vectorizer.")
    else:
        names = (
            X.columns
            if isinstance(X, pd.DataFrame)
            else range(first_column, first_column + np.shape(X)[1])
        )
    while steps and isinstance(steps[0], (*_BY_COLUMN, TableEncoder)) and _keeps_columns(steps[0]):
        X = steps.pop(0).transform(X)

    if not callable(getattr(svm, "kernel", None)):
        X, svm = X if steps else checked_features(svm, X, reset=False), _for_arrays(svm)
        # scikit-learn checks each column of a DataFrame, which takes longer than all the rest.
        is_numeric = isinstance(X, pd.DataFrame) and all(d.kind in "biuf" for d in set(X.dtypes))
        if is_numeric and all(type(step).__module__.startswith(_BY_POSITION) for step in steps):
            steps[0].transform(X.iloc[:1])  # Refuses other names than those of training.
            X, steps = X.to_numpy(float, na_value=np.nan), [_for_arrays(step) for step in steps]
    if sparse.issparse(X):
        X = X.tocsr()
    elif not isinstance(X, pd.DataFrame):
        X = np.ascontiguousarray(X)
    starts = np.arange(len(names)) if spans is None else spans[:, 0]
    return Subject(
        X, steps, svm, names, starts, starts + 1 if spans is None else spans[:, 1], words
    )


def _steps_of(model: Any) -> list[Any]:
    """Those of any nest of pipelines and searches."""
    if isinstance(model, Pipeline):
        steps = (step for _, step in model.steps if not isinstance(step, str | None))
        return [inner for step in steps for inner in _steps_of(step)]
    if hasattr(model, "best_estimator_"):
        return _steps_of(model.best_estimator_)
    if hasattr(model, "refit"):
        check_is_fitted(model, "best_estimator_")
    return [model]


def _for_arrays(step: Any) -> Any:
    """A copy that takes and gives no names of columns."""
    step = copy.copy(step)
    for name in ("feature_names_in_", "_sklearn_output_config"):
        vars(step).pop(name, None)
    return step


def _keeps_columns(step: Any) -> bool:
    return not getattr(step, "kinds_", None)


def _columns_of_encoder(encoder: TableEncoder) -> tuple[list[str], ndarray, dict[int, Any]]:
    """A column that the encoder left out has an empty span."""
    widths = dict.fromkeys(encoder.numeric_columns_, 1)
    widths |= {
        name: len(own) for name, own in (encoder.categories_ | encoder.vocabularies_).items()
    }
    stops = dict(zip(widths, np.cumsum(list(widths.values())), strict=True))
    names = list(encoder.columns_)
    spans = [
        (stops[name] - widths[name], stops[name]) if name in stops else (0, 0) for name in names
    ]
    words = {names.index(name): terms for name, terms in encoder.vocabularies_.items()}
    return names, np.array(spans), words


def strongest(candidates: ndarray, strength: Callable[[ndarray], float], most: int) -> ndarray:
    """At most so many of the candidates, ascending. The trials grow as their logarithm.

    `strength` is tried on runs of neighbours, and the strongest are split until they are single.
    """
    runs = np.array_split(candidates, min(_RUNS, len(candidates)))
    while True:
        order = np.argsort([-strength(run) for run in runs], kind="stable")
        if all(len(run) == 1 for run in runs):
            return np.sort(np.concatenate([runs[at] for at in order[:most]]))
        kept = [runs[at] for at in order[: max(_RUNS // _SPLIT, most)]]
        runs = [part for run in kept for part in np.array_split(run, min(_SPLIT, len(run)))]

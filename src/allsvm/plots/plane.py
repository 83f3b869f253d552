"""The two dimensions that a picture shows, and the words that say which they are."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.validation import check_array, check_is_fitted

from allsvm.estimators.svc import SVC
from allsvm.kernels.matrices import sample_of
from allsvm.kernels.named import kernel_class
from allsvm.plots.classifiers import innermost
from allsvm.runtime.messages import listed, shortened, shown

# Each point of a slice is a dense row, and a picture has some 100,000 points.
MAX_SLICE_FEATURES = 5_000
# A slice is drawn only if it gives the model's own answer for this share of a sample of the rows.
LEAST_AGREEMENT, _ROWS_COMPARED = 0.9, 1_000


@dataclass(frozen=True, eq=False)
class Plane:
    """`points` are the rows' places in the picture, and `lift` turns places into rows for `model`.

    `caption` is empty where the plane is the whole of the data's space. Where it is a slice of a
    model, `answers` are the model's for the rows, and `lift` is None if the slice would mislead.
    """

    model: BaseEstimator
    points: np.ndarray
    is_support: np.ndarray
    lift: Callable[[np.ndarray], Any] | None
    axis_names: list[str]
    caption: str
    answers: np.ndarray | None = None


def plane_of(
    estimator: BaseEstimator, X: Any, y: Any, features: Sequence[str | int] | None
) -> Plane:
    """A fitted estimator is cut by the plane. Any other is fitted in it."""
    if get_tags(estimator).input_tags.pairwise:
        raise ValueError("A precomputed kernel has no features to draw.")
    X = X.to_pandas() if hasattr(X, "to_pandas") else X
    if not (isinstance(X, pd.DataFrame) or sparse.issparse(X)):
        X = np.asarray(X)
    if X.ndim != 2 or X.shape[0] != len(y):
        raise ValueError(f"X must have a row for each of {len(y):,} labels; found {X.shape}.")
    if features is None and X.shape[1] == 2 and all(_is_numeric(X, at) for at in (0, 1)):
        features = (0, 1)
    # A picture's edges lie beyond the rows, where such a kernel may not be defined.
    core = innermost(estimator)[0]
    least = 0 if isinstance(core, SVC) and kernel_class(core.kernel).needs_non_negative else -np.inf
    if features is None:
        return _projection(estimator, X, y, least)
    return _two_features(estimator, X, y, _positions(X, features), least)


def _is_fitted(estimator: BaseEstimator) -> bool:
    try:
        check_is_fitted(estimator)
    except NotFittedError:
        return False
    return True


def _two_features(
    estimator: BaseEstimator, X: Any, y: Any, chosen: list[int], least: float
) -> Plane:
    is_frame, width = isinstance(X, pd.DataFrame), X.shape[1]
    if is_frame:
        pair = X.iloc[:, chosen]
        names = [shortened(name, 48) for name in pair.columns]
        points = pair.to_numpy(float, na_value=np.nan)
    else:
        pair = X.tocsr()[:, chosen].toarray() if sparse.issparse(X) else X[:, chosen]
        names = [f"{_ordinal(at + 1)} feature" for at in chosen]
        pair = points = pair.astype(float)
    if fitted := _is_fitted(estimator):
        model = estimator
        caption = (
            f"A slice of the model along two of its {width:,} features, with the others held at "
            "typical values. "
        )
    else:
        model, X, chosen = clone(estimator).fit(pair, y), pair, [0, 1]
        caption = f"Two of the {width:,} features. What is drawn was fitted to these two alone."
    typical = _typical_row(X)

    def lift(places: np.ndarray) -> Any:
        if is_frame:
            rows = typical.iloc[np.zeros(len(places), int)]
            rows.isetitem(chosen, places.clip(least))
        else:
            rows = np.repeat(typical, len(places), axis=0)
            rows[:, chosen] = places.clip(least)
        return rows

    plane = Plane(model, points, _is_support(model, X), lift, names, caption * (width > 2))
    return _judged(plane, X) if fitted and width > 2 else plane


def _projection(estimator: BaseEstimator, X: Any, y: Any, least: float) -> Plane:
    """Taken after a pipeline's scaling and encoding, so that it shows what the machine sees."""
    fitted = _is_fitted(estimator)
    model = estimator if fitted else clone(estimator)
    if isinstance(model, Pipeline):
        if len(model) > 1:
            X = model[:-1].transform(X) if fitted else model[:-1].fit_transform(X, y)
        model = model[-1]
    columns = X.columns if isinstance(X, pd.DataFrame) else None
    X = check_array(X, accept_sparse="csr", dtype=np.float64)
    if X.shape[1] < 2:
        raise ValueError("A picture needs two features or more, and there is one.")
    components = PCA(2, random_state=0)
    points = components.fit_transform(X.toarray() if sparse.issparse(X) and min(X.shape) < 3 else X)
    names = ["first principal component", "second principal component"]
    caption = (
        f"A projection of {X.shape[1]:,} features on two principal components, which hold "
        f"{components.explained_variance_ratio_.sum():.0%} of the variance: the directions in "
        "which the rows differ most. "
    )
    if not fitted:
        caption += "What is drawn was fitted to the projection alone."
        points = points + np.maximum(0, least - points.min(axis=0))
        model.fit(points, y)
        is_support = _is_support(model, points)
        return Plane(model, points, is_support, lambda places: places.clip(least), names, caption)

    def lift(places: np.ndarray) -> Any:
        rows = components.inverse_transform(places).clip(least)
        return rows if columns is None else pd.DataFrame(rows, columns=columns)

    plane = Plane(model, points, _is_support(model, X), lift, names, caption)
    return _judged(plane, X if columns is None else pd.DataFrame(X, columns=columns))


def _judged(plane: Plane, X: Any) -> Plane:
    """The rows lie off a slice, so the region behind a row need not be the model's answer."""
    assert plane.lift is not None
    answers, agreement = np.asarray(plane.model.predict(X)), None
    rows = sample_of(np.flatnonzero(np.isfinite(plane.points).all(axis=1)), _ROWS_COMPARED)
    if X.shape[1] <= MAX_SLICE_FEATURES and len(rows):
        agreement = np.mean(plane.model.predict(plane.lift(plane.points[rows])) == answers[rows])
    if agreement is not None and agreement >= LEAST_AGREEMENT:
        verdict = f"This slice gives the model's own answer for {agreement:.0%} of the rows."
        return replace(plane, caption=plane.caption + verdict, answers=answers)
    cause = "cannot show so many features"
    if agreement is not None:
        cause = f"would give the model's own answer for only {agreement:.0%} of the rows"
    verdict = f"No regions are drawn, as this slice {cause}. The crosses are its real mistakes."
    none = np.zeros(len(answers), bool)
    return Plane(
        plane.model, plane.points, none, None, plane.axis_names, plane.caption + verdict, answers
    )


def _is_support(model: BaseEstimator, X: Any) -> np.ndarray:
    """A mask of the rows, all false unless these are the rows that the model was fitted to."""
    classifier, X = innermost(model, X)
    mask = np.zeros(X.shape[0], bool)
    support = getattr(classifier, "support_", ())
    if not hasattr(classifier, "dual_coef_") or not len(support) or max(support) >= len(mask):
        return mask
    rows = sparse.csr_array(check_array(X, accept_sparse="csr", dtype=np.float64)[support])
    if hasattr(classifier, "support_vectors_"):
        vectors = sparse.csr_array(classifier.support_vectors_)
        mask[support] = abs(rows - vectors).max() <= 1e-6 * abs(vectors).max()
    else:  # A linear model from a file. Its weights are a sum of those rows.
        weights = sparse.csr_array(classifier.coef_)
        rebuilt = sparse.csr_array(classifier.dual_coef_) @ rows
        mask[support] = abs(rebuilt - weights).max() <= 1e-3 * abs(weights).max()
    return mask


def _positions(X: Any, features: Sequence[str | int]) -> list[int]:
    names = list(X.columns) if isinstance(X, pd.DataFrame) else []
    positions = []
    for feature in [features] if isinstance(features, str) else features:
        if isinstance(feature, Integral) and -X.shape[1] <= int(feature) < X.shape[1]:
            positions.append(int(feature) % X.shape[1])
        elif feature in names:
            positions.append(names.index(feature))
        else:
            known = f"The columns are {listed(names)}" if names else f"There are {X.shape[1]:,}"
            raise ValueError(f"There is no feature {shown(feature)}. {known}.")
        if not _is_numeric(X, positions[-1]):
            raise ValueError(f"Feature {shown(feature)} is not numeric, so it cannot be an axis.")
    if len(positions) != 2 or positions[0] == positions[1]:
        raise ValueError(f"A picture takes two different features; found {features!r}.")
    return positions


def _ordinal(number: int) -> str:
    """Reads the same whether one counts from 0, as in Python, or from 1, as on the command line."""
    last = 0 if number % 100 in (11, 12, 13) else number % 10
    return f"{number}{ {1: 'st', 2: 'nd', 3: 'rd'}.get(last, 'th') }"


def _is_numeric(X: Any, position: int) -> bool:
    kind = X.dtypes.iloc[position] if isinstance(X, pd.DataFrame) else X.dtype
    return pd.api.types.is_numeric_dtype(kind)


def _typical_row(X: Any) -> Any:
    """Medians, and the commonest category. A sparse matrix's medians are mostly 0, so its means."""
    if sparse.issparse(X):
        return np.asarray(X.mean(axis=0)).reshape(1, -1)
    if not isinstance(X, pd.DataFrame):
        return np.nanmedian(X.astype(float), axis=0, keepdims=True)
    row = X.iloc[:1].copy()
    for at, (_, column) in enumerate(X.items()):
        row.isetitem(at, [column.median() if _is_numeric(X, at) else column.mode(dropna=False)[0]])
    return row

"""The labels and weights of a fit, checked and in the order that the solvers read."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, column_or_1d

from allsvm.machines import MAX_CLASSES
from allsvm.runtime.messages import listed
from allsvm.training.costs import checked_costs
from allsvm.training.user_arrays import on_host


@dataclass(frozen=True, eq=False)
class Targets:
    """What each row of X is to be taught, and how much it counts."""

    classes: np.ndarray  # (classes,), every label in y, sorted
    present: np.ndarray  # (classes,) bool, those that have any weight. The machine sees no others.
    codes: np.ndarray  # (rows of X,), each row's index in `classes`
    sample_weight: np.ndarray  # (rows of X,)
    class_weight: np.ndarray  # (classes,)
    rows: np.ndarray  # (rows of the fit,), the rows of X that the solver sees, grouped by class
    labels: np.ndarray  # (rows of the fit,), their classes, numbered among those present
    weights: np.ndarray  # (rows of the fit,), their sample weight × class weight
    is_balanced: bool  # Whether `class_weight` follows from the sample weights.
    values: np.ndarray | None = None  # (rows of X,), what a regression is to predict
    costs: np.ndarray | None = None  # (classes, classes), by true and then predicted class
    grades: np.ndarray | None = None  # Labels, lowest first. It may have some that y lacks.

    @property
    def ranks(self) -> np.ndarray | None:
        """Shape (classes,): each one's place among the `grades`."""
        if self.grades is None:
            return None
        places = {grade: place for place, grade in enumerate(self.grades.tolist())}
        return np.array([places[label] for label in self.classes.tolist()])

    def reweighted(self, sample_weight: np.ndarray) -> "Targets":
        if len(self.classes) == 1:
            return _of_one_class(self.values, sample_weight)
        class_weight = None if self.is_balanced else self.class_weight
        targets = _weighted(self.classes, self.codes, sample_weight, class_weight)
        return replace(targets, costs=self.costs, grades=self.grades)

    def padded_to(self, whole: "Targets") -> Self:
        """On all the rows of `whole`, which has the same classes. Those added have weight zero."""
        weights = np.zeros(len(self.codes))
        weights[self.rows] = self.weights
        return replace(self, rows=whole.rows, labels=whole.labels, weights=weights[whole.rows])


def checked_targets(
    y: Any,
    sample_weight: Any,
    class_weight: Any,
    n_rows: int,
    costs: Any = None,
    needs_order: bool = False,
) -> Targets:
    """From a user's arrays, which are never changed. Rows of weight zero are left out.

    The categories of an ordered y are always its grades, and numbers are if it `needs_order`.
    """
    classes, codes = _classes_of(y, n_rows)
    weights = _checked_weights(sample_weight, n_rows)
    is_balanced = isinstance(class_weight, str)
    factors = None if is_balanced else _checked_class_weight(class_weight, classes)
    targets, grades = _weighted(classes, codes, weights, factors), ordered_categories(y)
    if grades is None and needs_order:
        grades = _numbers_as_grades(classes)
    if costs is None and grades is None:
        return targets
    costs = None if costs is None else checked_costs(costs, classes)
    return replace(targets, costs=costs, grades=grades)


def ordered_categories(y: Any) -> np.ndarray | None:
    """Those of an ordered pandas category or a Polars Enum, lowest first, or None."""
    dtype = next(iter(y.dtypes), None) if hasattr(y, "columns") else getattr(y, "dtype", None)
    is_ordered = getattr(dtype, "ordered", False) or type(dtype).__name__ == "Enum"
    return dtype.categories.to_numpy() if dtype is not None and is_ordered else None


def _numbers_as_grades(classes: np.ndarray) -> np.ndarray:
    if classes.dtype.kind not in "biuf":
        raise ValueError(
            f"This machine needs the order of the classes, and the labels {listed(classes)} have "
            "none. Pass y as pandas.Categorical(y, categories=[lowest, ..., highest], "
            "ordered=True), or as numbers. On the command line, give --order lowest,...,highest."
        )
    return classes


def checked_values(y: Any, sample_weight: Any, n_rows: int) -> Targets:
    """Those of a regression. Its rows are all of one class."""
    if y is None:
        raise ValueError("A regression requires y to be passed, but the target y is None.")
    if not (
        type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind in "fiu" and np.isfinite(y).all()
    ):
        y = check_array(on_host(y), ensure_2d=False, dtype=np.float64, input_name="y")
        y = column_or_1d(y, warn=True)
    if len(y) != n_rows:
        raise ValueError(f"Found inconsistent numbers of samples: X has {n_rows} and y {len(y)}.")
    return _of_one_class(y.astype(np.float64), _checked_weights(sample_weight, n_rows))


def unlabelled(sample_weight: Any, n_rows: int) -> Targets:
    return _of_one_class(None, _checked_weights(sample_weight, n_rows))


def _of_one_class(values: np.ndarray | None, weights: np.ndarray) -> Targets:
    if not len(rows := weights.nonzero()[0]):
        raise ValueError("Every sample_weight is zero. Training needs a weight above zero.")
    codes, one = np.zeros(len(weights), np.int64), np.ones(1)
    of_the_fit = rows, codes[: len(rows)], weights[rows]
    return Targets(codes[:1], one > 0, codes, weights, one, *of_the_fit, False, values)


def _weighted(
    classes: np.ndarray, codes: np.ndarray, weights: np.ndarray, factors: np.ndarray | None
) -> Targets:
    """`factors` are the class weights, or None for those that give all classes the same total."""
    totals, is_balanced = np.bincount(codes, weights), factors is None
    if factors is None:
        share = totals.sum() / max(1, np.count_nonzero(totals))
        factors = np.divide(share, totals, out=np.zeros(len(classes)), where=totals > 0)
    present = totals * factors > 0
    if np.count_nonzero(present) < 2:
        raise ValueError(
            "Training needs two classes or more, and y has only one class."
            if len(classes) == 1
            else "Training needs two classes or more with a weight above zero; "
            f"{np.count_nonzero(present)} class has one."
        )
    rows = codes.astype(np.int16).argsort(kind="stable")  # NumPy sorts int16 by radix.
    labels = codes.take(rows)
    combined = weights.take(rows) * factors.take(labels)
    if not (present.all() and combined.all()):
        has_weight = combined > 0
        rows, combined = rows[has_weight], combined[has_weight]
        labels = (present.cumsum() - 1)[labels[has_weight]]
    return Targets(classes, present, codes, weights, factors, rows, labels, combined, is_balanced)


def _classes_of(y: Any, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    if y is None:
        raise ValueError("SVC requires y to be passed, but the target y is None.")
    if not (type(y) is np.ndarray and y.ndim == 1):
        # scikit-learn would turn pandas' categorical and nullable labels into floats.
        y = on_host(y)
        y = column_or_1d(y.to_numpy() if hasattr(y, "to_numpy") else y, warn=True)
    if len(y) != n_rows:
        raise ValueError(f"Found inconsistent numbers of samples: X has {n_rows} and y {len(y)}.")
    if y.dtype.kind == "f" and not np.isfinite(y).all():
        raise ValueError("Input y contains NaN or infinity. Drop the rows that have no label.")
    try:
        classes, codes = _distinct(y)
    except TypeError:
        raise ValueError(
            "Input y mixes types, or has missing labels. Give every row a label of one type."
        ) from None
    if len(classes) > MAX_CLASSES:
        raise ValueError(
            f"y has {len(classes):,} different labels in {n_rows:,} rows, and the limit is "
            f"{MAX_CLASSES:,} classes. Is it an id or a continuous measurement, and not a class? "
            "To predict a number, use allsvm.TunedSVR or allsvm.svm.SVR."
        )
    if len(classes) and type(classes[0]).__name__ == "Interval":
        raise ValueError("The labels are intervals. Name them, with labels=[...] in cut or qcut.")
    if y.dtype.kind not in "biuU":
        check_classification_targets(y)
    return classes, codes


def _distinct(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted labels, and each row's index in them. Small numbers are counted, not sorted."""
    if y.dtype.kind == "i" and len(y) and y.min() >= 0 and y.max() < 4 * MAX_CLASSES:
        is_seen = np.bincount(y) > 0
        return is_seen.nonzero()[0].astype(y.dtype), (is_seen.cumsum() - 1).take(y)
    return np.unique(y, return_inverse=True)


def _checked_weights(sample_weight: Any, n_rows: int) -> np.ndarray:
    if sample_weight is None:
        return np.ones(n_rows)
    if np.isscalar(sample_weight):
        weights = np.full(n_rows, sample_weight, np.float64)
    else:
        weights = check_array(
            on_host(sample_weight), ensure_2d=False, dtype=np.float64, input_name="sample_weight"
        )
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}; expected ({n_rows},).")
    if not 0 <= weights.min() <= weights.max() < np.inf:
        raise ValueError("sample_weight must be finite and not negative.")
    return weights


def _checked_class_weight(
    class_weight: Mapping[Any, float] | None, classes: np.ndarray
) -> np.ndarray:
    if class_weight is None:
        return np.ones(len(classes))
    labels = classes.tolist()
    unknown = [label for label in class_weight if label not in labels]
    # A fold may lack a class, so extra keys are a mistake only while some class has none.
    if unknown and any(label not in class_weight for label in labels):
        raise ValueError(f"class_weight names {unknown}, which y does not have.")
    factors = np.array([class_weight.get(label, 1.0) for label in labels], np.float64)
    if not 0 <= factors.min() <= factors.max() < np.inf:
        raise ValueError("class_weight must be finite and not negative.")
    return factors

"""How good some predictions are, and how sure that is where the rows of a group err together."""

import math
import re
import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

from allsvm.runtime.messages import note


class Confusion(NamedTuple):
    actual: object
    predicted: object
    rows: int
    share: float  # of the actual class


def score_predictions(
    y: np.ndarray, predicted: np.ndarray, groups: np.ndarray | None = None
) -> dict[str, Any]:
    """The scores under the names that --json gives them."""
    labels = sorted({*y.tolist(), *predicted.tolist()}, key=natural_order)
    counts, right = confusion_counts(y, predicted, labels), y == predicted
    found, actual = counts.diagonal(), counts.sum(axis=1)
    with np.errstate(invalid="ignore"):
        precision, recall = found / counts.sum(axis=0), found / actual
    interval, majority_share = accuracy_interval(right, groups), actual.max() / len(y)
    beats_guessing = None
    if np.count_nonzero(actual) > 1:
        beats_majority = bool(interval[0] > majority_share)
        beats_guessing = beats_majority or _recalls_beat_luck(counts, right, groups)
        if not beats_guessing:
            note("On these rows, the model is no better than guessing, as far as they can show.")
    return {
        "rows_scored": len(y),
        "accuracy": right.mean(),
        "accuracy_interval": interval,
        "balanced_accuracy": np.nanmean(recall),
        "majority_share": majority_share,
        "beats_guessing": beats_guessing,
        "per_class": {
            label: {"rows": actual[at], "precision": precision[at], "recall": recall[at]}
            for at, label in enumerate(labels)
        },
        "confusion_matrix": {"labels": labels, "counts": counts},
    }


def mostly_missed(scores: dict[str, Any]) -> list[str]:
    """The classes of which under half the rows were found, the worst first."""
    recall = {label: row["recall"] for label, row in scores["per_class"].items()}
    return sorted((label for label in recall if recall[label] < 0.5), key=recall.__getitem__)


def confusion_counts(y: np.ndarray, predicted: np.ndarray, labels: list[Any]) -> np.ndarray:
    """Shape (true class, predicted class), in the order of `labels`."""
    from sklearn.metrics import confusion_matrix  # `allsvm info` does without scikit-learn.

    places = pd.Index(labels).get_indexer
    with warnings.catch_warnings(action="ignore"):  # of one class, or of few rows in each
        return confusion_matrix(places(y), places(predicted), labels=range(len(labels)))


def commonest_confusions(counts: np.ndarray, labels: list[Any], most: int) -> list[Confusion]:
    errors = counts - np.diag(counts.diagonal())
    worst = np.unravel_index(np.argsort(-errors, None, "stable")[:most], errors.shape)
    return [
        Confusion(labels[i], labels[j], errors[i, j], errors[i, j] / counts[i].sum())
        for i, j in zip(*worst, strict=True)
        if errors[i, j]
    ]


def rare_classes(y: np.ndarray, groups: np.ndarray | None, n_folds: int) -> list[Any]:
    """The classes with too few rows, or groups, for each fold to hold one out."""
    sizes = pd.Series(np.arange(len(y)) if groups is None else groups).groupby(y).nunique()
    return sizes.index[sizes < n_folds].tolist()


def natural_order(label: Any) -> Any:
    """A sort key that puts the text "2" before "10"."""
    if not isinstance(label, str):
        return label
    return [int(part) if at % 2 else part for at, part in enumerate(re.split("([0-9]+)", label))]


def accuracy_interval(right: np.ndarray, groups: np.ndarray | None = None) -> tuple[float, float]:
    """Wilson's 95 % interval."""
    share, (n, z) = float(right.mean()), _independent_rows(right, groups)
    centre = share + z * z / (2 * n)
    half = z * math.sqrt(share * (1 - share) / n + z * z / (4 * n * n))
    low, high = np.clip(np.array([centre - half, centre + half]) / (1 + z * z / n), 0, 1).tolist()
    return min(low, share), max(high, share)  # Rounding can leave an end a hair short of 0 or 1.


def _recalls_beat_luck(confusion: np.ndarray, right: np.ndarray, groups: np.ndarray | None) -> bool:
    """A model that finds a rare class may be useful, and yet less accurate than ignoring it.

    Luck names each class as often as the model does.
    """
    weight = _independent_rows(right, groups)[0] / len(right)
    sizes = confusion.sum(axis=1)
    found, luck = confusion.diagonal()[sizes > 0], (confusion.sum(axis=0) / sizes.sum())[sizes > 0]
    sizes = sizes[sizes > 0]
    error = math.sqrt(np.sum(luck * (1 - luck) / (weight * sizes)))
    return bool(np.sum(found / sizes - luck) > ndtri(0.995) * error)


def _independent_rows(right: np.ndarray, groups: np.ndarray | None) -> tuple[float, float]:
    """Their number, and the 95 % quantile. Rows of a group err together, so count as fewer."""
    share, n, z = float(right.mean()), float(len(right)), ndtri(0.975)
    if groups is None:
        return n, z
    excess = np.bincount(np.unique(groups, return_inverse=True)[1], right - share)
    if len(excess) == 1 or share in (0, 1):
        return len(excess), z
    variance = (excess @ excess) / n**2 * len(excess) / (len(excess) - 1)
    n = share * (1 - share) / max(variance, share * (1 - share) / n)
    return n, stdtrit(len(excess) - 1, 0.975)

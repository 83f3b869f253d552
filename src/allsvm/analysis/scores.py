"""How good some predictions are: accuracy, each class's precision and recall, and confusions."""

import re
import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import confusion_matrix

from allsvm.analysis.statistics import accuracy_interval, recalls_beat_luck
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
        beats_guessing = bool(interval[0] > majority_share) or recalls_beat_luck(
            counts, right, groups
        )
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

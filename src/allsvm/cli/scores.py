"""How good predictions are, as data for --json and as lines for the terminal."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import stats

from allsvm.cli import terminal
from allsvm.cli.terminal import count, percent
from allsvm.data.cells import listed, natural_order
from allsvm.data.columns import match_values, note

_LARGEST_MATRIX = 12


def as_known(y: np.ndarray, classes: Sequence[str]) -> np.ndarray:
    """A test file's labels in the model's spelling, so that "1" counts as "+1"."""
    distinct, codes = np.unique(y, return_inverse=True)
    pairs = list(zip(distinct.tolist(), match_values(distinct.tolist(), classes), strict=True))
    if unknown := [label for label, at in pairs if at < 0]:
        note(f"The model has no class {listed(unknown)}, so those rows count as errors.")
    if respelled := [
        (label, classes[at]) for label, at in pairs if at >= 0 and label != classes[at]
    ]:
        written, known = zip(*respelled, strict=True)
        note(f"The labels {listed(written)} were read as the model's {listed(known)}.")
    return np.array([label if at < 0 else classes[at] for label, at in pairs])[codes]


def score(y: np.ndarray, predicted: np.ndarray, groups: np.ndarray | None = None) -> dict[str, Any]:
    labels = sorted({*y.tolist(), *predicted.tolist()}, key=natural_order)
    position = {label: at for at, label in enumerate(labels)}
    confusion = np.zeros((len(labels), len(labels)), np.int64)
    np.add.at(confusion, tuple([position[v] for v in side.tolist()] for side in (y, predicted)), 1)
    right, actual, called = confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)
    with np.errstate(invalid="ignore"):
        precision, recall = right / called, right / actual
    interval = accuracy_interval(y == predicted, groups)
    weight = _independent_rows(y == predicted, groups)[0] / len(y)
    beats_guessing = None
    if np.count_nonzero(actual) > 1:
        beats_guessing = bool(interval[0] > actual.max() / len(y)) or _recalls_beat_luck(
            confusion, weight
        )
        if not beats_guessing:
            note("On these rows, the model is no better than guessing, as far as they can show.")
    return {
        "rows_scored": len(y),
        "accuracy": right.sum() / len(y),
        "accuracy_interval": interval,
        "balanced_accuracy": np.nanmean(recall),
        "majority_share": actual.max() / len(y),
        "beats_guessing": beats_guessing,
        "per_class": {
            label: {"rows": actual[at], "precision": precision[at], "recall": recall[at]}
            for at, label in enumerate(labels)
        },
        "confusion_matrix": {"labels": labels, "counts": confusion},
    }


def _recalls_beat_luck(confusion: np.ndarray, weight: float) -> bool:
    """A model that finds a rare class may be useful, and yet less accurate than ignoring it.

    Luck names each class as often as the model does. Each row counts as `weight` independent ones.
    """
    sizes = confusion.sum(axis=1)
    found, luck = confusion.diagonal()[sizes > 0], (confusion.sum(axis=0) / sizes.sum())[sizes > 0]
    sizes = sizes[sizes > 0]
    error = math.sqrt(np.sum(luck * (1 - luck) / (weight * sizes)))
    return bool(np.sum(found / sizes - luck) > stats.norm.ppf(0.995) * error)


def _independent_rows(right: np.ndarray, groups: np.ndarray | None) -> tuple[float, float]:
    """Their number, and the 95 % quantile. Rows of a group err together, so count as fewer."""
    share, n, z = float(right.mean()), float(len(right)), stats.norm.ppf(0.975)
    if groups is None:
        return n, z
    excess = np.bincount(np.unique(groups, return_inverse=True)[1], right - share)
    if len(excess) == 1 or share in (0, 1):
        return len(excess), z
    variance = (excess @ excess) / n**2 * len(excess) / (len(excess) - 1)
    n = share * (1 - share) / max(variance, share * (1 - share) / n)
    return n, stats.t.ppf(0.975, len(excess) - 1)


def accuracy_interval(right: np.ndarray, groups: np.ndarray | None = None) -> tuple[float, float]:
    """Wilson's 95 % interval."""
    share, (n, z) = float(right.mean()), _independent_rows(right, groups)
    centre = share + z * z / (2 * n)
    half = z * math.sqrt(share * (1 - share) / n + z * z / (4 * n * n))
    low, high = np.clip(np.array([centre - half, centre + half]) / (1 + z * z / n), 0, 1).tolist()
    return min(low, share), max(high, share)  # Rounding can leave an end a hair short of 0 or 1.


def show_accuracy(scores: dict[str, Any]) -> None:
    low, high = map(percent, scores["accuracy_interval"])
    terminal.field(
        "Accuracy",
        f"{percent(scores['accuracy'])} (95% interval {low} to {high}; always naming the "
        f"commonest class gives {percent(scores['majority_share'])})",
    )
    terminal.field("Balanced", f"{percent(scores['balanced_accuracy'])} (the mean of the recalls)")


def mostly_missed(scores: dict[str, Any]) -> list[str]:
    """The classes of which under half the rows were found, the worst first."""
    recall = {label: row["recall"] for label, row in scores["per_class"].items()}
    return sorted((label for label in recall if recall[label] < 0.5), key=recall.__getitem__)


def show_missed(scores: dict[str, Any]) -> None:
    if missed := mostly_missed(scores):
        rows = scores["per_class"]
        parts = [
            f"{label} ({percent(rows[label]['recall'])} of {count(rows[label]['rows'], 'row')})"
            for label in missed[:6]
        ]
        rest = f" and {len(missed) - 6} more" if len(missed) > 6 else ""
        terminal.field("Missed", f"mostly missed, with the share found: {', '.join(parts)}{rest}")


def show_classes(scores: dict[str, Any]) -> None:
    terminal.say()
    terminal.table(
        ["class", "rows", "precision", "recall"],
        (
            [label, f"{row['rows']:,}", percent(row["precision"]), percent(row["recall"])]
            for label, row in scores["per_class"].items()
        ),
    )


def show_confusion(scores: dict[str, Any], whole: bool) -> None:
    labels, counts = scores["confusion_matrix"]["labels"], scores["confusion_matrix"]["counts"]
    terminal.say()
    if whole or len(labels) <= _LARGEST_MATRIX:
        terminal.say("Confusion matrix: each row is a true class, each column a prediction.")
        names = headings = labels
        if sum(len(label) + 2 for label in labels) > 64 and max(map(len, labels)) > 4:
            headings = [f"[{at}]" for at in range(1, len(labels) + 1)]
            names = [f"{key} {label}" for key, label in zip(headings, labels, strict=True)]
        rows = ([name, *(n or "." for n in row)] for name, row in zip(names, counts, strict=True))
        terminal.table(["", *headings], rows)
        return
    errors = counts - np.diag(counts.diagonal())
    worst = [divmod(at, len(labels)) for at in np.argsort(-errors, None, "stable")[:10]]
    terminal.say("The commonest confusions (--confusion prints the whole matrix):")
    rows = ([labels[i], labels[j], errors[i, j]] for i, j in worst if errors[i, j])
    terminal.table(["true class", "predicted", "rows"], rows, n_left=2)

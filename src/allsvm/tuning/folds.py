"""Cross-validation folds. A fold is the whole data set, with weight zero on the rows held out."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_random_state

from allsvm.training.request import Request
from allsvm.training.targets import Targets
from allsvm.training.user_arrays import on_host

# The numbers of the rows to train on, and of those to test.
Split = tuple[np.ndarray, np.ndarray]

# Of a split's training rows, the share that dropping copies of its held-out rows must leave.
_LEAST_SHARE_KEPT = 0.05


@dataclass(frozen=True, eq=False)
class Fold:
    """A split, and targets in which only its training rows have any weight."""

    train: np.ndarray
    test: np.ndarray
    targets: Targets


def folds_of(request: Request, splits: Iterable[Split]) -> list[Fold]:
    """The splits that the request's machine can be trained on, and that have a row to test."""
    whole, folds = request.targets, []
    numbers, has_weight = np.arange(len(whole.codes)), np.zeros(len(whole.codes), bool)
    has_weight[whole.rows] = True
    for train, test in splits:
        train, test = numbers[train], numbers[test]  # A user's splits may be masks or lists.
        test = test[has_weight[test]]
        if not len(test) or len(np.unique(whole.codes[train[has_weight[train]]])) < 2:
            continue
        targets = whole.reweighted(whole.sample_weight * np.bincount(train, minlength=len(numbers)))
        try:
            _ = replace(request, targets=targets).parts
        except ValueError:  # Such as a given code, which has a row for a class that this lacks.
            if np.array_equal(targets.present, whole.present):
                raise
            continue
        folds.append(Fold(train, test, targets))
    return folds


def dealt_splits(targets: Targets, groups: Any, n_folds: int, random_state: Any) -> list[Split]:
    """Shuffled rows, or whole groups, dealt out class by class, however small a class is."""
    rows, labels = targets.rows, targets.labels
    units = np.arange(len(rows))
    if groups is not None:
        units = np.unique(checked_groups(groups, len(targets.codes))[rows], return_inverse=True)[1]
    # A group counts as its rarest class, so that those are spread over the folds.
    rarity = np.argsort(np.argsort(np.bincount(labels, targets.sample_weight[rows]), kind="stable"))
    classes = np.full(units.max() + 1, len(rarity))
    np.minimum.at(classes, units, rarity[labels])
    order = check_random_state(random_state or 0).permutation(len(classes))
    order = order[np.argsort(classes[order], kind="stable")]
    fold_of = (np.argsort(order) % n_folds)[units]
    return [
        (np.sort(rows[fold_of != fold]), np.sort(rows[fold_of == fold]))
        for fold in range(min(n_folds, len(classes)))
    ]


def checked_groups(groups: Any, n_rows: int) -> np.ndarray:
    """Each row's group as a whole number."""
    groups = np.asarray(on_host(groups))
    if groups.shape != (n_rows,):
        raise ValueError(f"groups has shape {groups.shape}; expected ({n_rows},).")
    if groups.dtype.kind in "iu":
        return groups
    numbers = pd.factorize(groups)[0]
    if numbers.min() < 0:
        raise ValueError("groups has missing values. Give every row a group.")
    return numbers


def splits_apart(
    targets: Targets, groups: Any, copies: np.ndarray | None, n_folds: int, random_state: Any
) -> list[Split]:
    """`dealt_splits` that part neither the groups nor the copies that `find_copies` gave.

    A copy left in training would make a held-out row look easy. Copies could chain all groups into
    one, so with groups, a split does not train on the copies of its held-out rows. But where that
    would leave it few rows, it is the groups' nature to repeat each other.
    """
    if groups is None or copies is None:
        return dealt_splits(targets, copies if groups is None else groups, n_folds, random_state)
    splits = []
    for train, test in dealt_splits(targets, groups, n_folds, random_state):
        others = train[~np.isin(copies[train], copies[test])]
        splits.append((others if len(others) >= _LEAST_SHARE_KEPT * len(train) else train, test))
    return splits


def keeps_whole(splits: Iterable[Split], groups: np.ndarray) -> bool:
    return not any(np.isin(groups[test], groups[train]).any() for train, test in splits)

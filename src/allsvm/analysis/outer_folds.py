"""The splits of a comparison. None of them parts a group, and its own keep copies together."""

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import check_cv

from allsvm.training.targets import checked_targets
from allsvm.tuning.folds import keeps_whole, splits_apart


class OuterFold(NamedTuple):
    train: np.ndarray
    test: np.ndarray


def outer_folds(
    cv: Any,
    repeats: int,
    X: Any,
    y: np.ndarray,
    groups: np.ndarray | None,
    copies: np.ndarray | None,
    seed: int,
) -> list[OuterFold]:
    if not (isinstance(repeats, Integral) and repeats >= 1):
        raise ValueError(f"repeats must be a whole number, 1 or more; found {repeats!r}.")
    rows = np.arange(len(y))
    units, unit = (rows, "row") if groups is None else (groups, "group")
    if isinstance(cv, Integral):
        if int(cv) < 2 or len(np.unique(units)) < 3:
            raise ValueError(
                f"A comparison needs 2 folds or more, and 3 {unit}s or more: one each to fit, to "
                f"tune and to score on. Found {cv} and {len(np.unique(units)):,}."
            )
        folds = [
            f for n in range(repeats) for f in shuffled_folds(int(cv), y, groups, seed + n, copies)
        ]
    elif repeats > 1:
        raise ValueError("repeats needs cv to be a number. Or pass a splitter that repeats.")
    else:
        folds = [
            OuterFold(rows[train], rows[test]) for train, test in check_cv(cv).split(X, y, groups)
        ]
    folds = [fold for fold in folds if len(fold.test) and len(np.unique(y[fold.train])) > 1]
    if len(folds) < 2:
        raise ValueError(
            "An interval needs two splits or more, each with two classes to fit and a row to score."
        )
    if not keeps_whole(folds, units):
        raise ValueError(
            f"cv puts a {unit} on both sides of a split. Pass a number of folds, or a splitter "
            "that keeps them apart."
        )
    return folds


def shuffled_folds(
    count: int,
    y: np.ndarray,
    groups: np.ndarray | None,
    seed: int,
    copies: np.ndarray | None = None,
) -> list[OuterFold]:
    """Stratified folds: `count` of them, or one for each group if the groups are fewer."""
    targets = checked_targets(y, None, None, len(y))
    return [OuterFold(*split) for split in splits_apart(targets, groups, copies, count, seed)]

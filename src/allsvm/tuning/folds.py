"""Cross-validation folds. A fold is the whole data set, with weight zero on the rows held out."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_random_state

from allsvm.training.one_part import WarmStarts
from allsvm.training.pool import BackendPool
from allsvm.training.request import Request
from allsvm.training.targets import Targets
from allsvm.training.train import Trained, train
from allsvm.training.user_arrays import on_host
from allsvm.tuning.grid import target_scale

# The numbers of the rows to train on, and of those to test.
Split = tuple[np.ndarray, np.ndarray]

# Of a split's training rows, the share that dropping copies of its held-out rows must leave.
_LEAST_SHARE_KEPT = 0.05
# Above this `tol`, a fit would keep too much of a start that has seen its held-out rows.
_TOL_THAT_FORGETS = 1e-3


@dataclass(frozen=True, eq=False)
class Fold:
    """A split, and targets in which only its training rows have any weight."""

    train: np.ndarray
    test: np.ndarray
    targets: Targets


@dataclass
class FoldTrainer:
    """A fold begins from its own last fit, in `starts`, or else from the last fold's at this C."""

    pool: BackendPool
    starts: dict[Fold, WarmStarts] = field(default_factory=dict)
    _last: Trained | None = None

    def train(self, whole: Request, fold: Fold) -> Trained:
        request, own = whole.for_fold(fold.targets), self.starts.get(fold, ())
        borrowed = () if own else self._starts_of_last_fold(request)
        trained = train(request, own or borrowed, pool=self.pool)
        if borrowed and not trained.is_optimal:
            trained = train(request, pool=self.pool)
        self.starts[fold], self._last = trained.starts, trained
        return trained

    def _starts_of_last_fold(self, request: Request) -> WarmStarts:
        """They have seen this fold's held-out rows, and only the optimum is sure to forget them."""
        last, settings = self._last, request.settings
        if last is None or not last.is_optimal or last.request.C != request.C:
            return ()
        has_same_rows = self.pool.can_keep_for(last.request) and self.pool.can_keep_for(request)
        is_unlimited = settings.max_rounds < 0 and math.isinf(request.max_time)
        is_tight = settings.tol <= _TOL_THAT_FORGETS * target_scale(
            self.pool.whole or request.targets
        )
        forgets = is_tight and not request.kernel.is_indefinite
        return last.starts if has_same_rows and is_unlimited and forgets else ()


def folds_of(request: Request, splits: Iterable[Split]) -> list[Fold]:
    """The splits that the request's machine can be trained on, and that have a row to test."""
    whole, folds = request.targets, []
    numbers, has_weight = np.arange(len(whole.codes)), np.zeros(len(whole.codes), bool)
    has_weight[whole.rows] = True
    for kept, test in splits:
        kept, test = numbers[kept], numbers[test]  # A user's splits may be masks or lists.
        test = test[has_weight[test]]
        n_classes = len(np.unique(whole.codes[kept[has_weight[kept]]]))
        if not len(test) or n_classes < min(2, len(whole.classes)):
            continue
        targets = whole.reweighted(whole.sample_weight * np.bincount(kept, minlength=len(numbers)))
        try:
            replace(request, targets=targets).formulation()
        except ValueError:  # Such as a given code, which has a row for a class that this lacks.
            if np.array_equal(targets.present, whole.present):
                raise
            continue
        folds.append(Fold(kept, test, targets))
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
    for kept, test in dealt_splits(targets, groups, n_folds, random_state):
        others = kept[~np.isin(copies[kept], copies[test])]
        splits.append((others if len(others) >= _LEAST_SHARE_KEPT * len(kept) else kept, test))
    return splits


def keeps_whole(splits: Iterable[Split], groups: np.ndarray) -> bool:
    return not any(np.isin(groups[test], groups[kept]).any() for kept, test in splits)

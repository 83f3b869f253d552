"""Whether another machine is clearly better than an SVC's own, by a short trial on its rows."""

import time
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import stats
from sklearn.base import clone

from allsvm.estimators.input_checks import check_parameters, request_of
from allsvm.estimators.scoring import NEG_MEAN_COST, NEG_MEAN_MISS, Judge
from allsvm.estimators.svc import SVC
from allsvm.training.request import Request
from allsvm.training.train import train
from allsvm.tuning.copies import find_copies
from allsvm.tuning.folds import Fold, folds_of, splits_apart

# The trial uses two parts of the rows: halves, or down to fifths while a part keeps this many rows
# and groups. Larger parts would show smaller differences, and take longer.
_ROWS_OF_A_PART, _GROUPS_OF_A_PART, _MOST_PARTS = 4_000, 10, 5
# Of the jackknife. More would judge its error more closely, and each costs two scores.
_BLOCKS = 40
# One-sided. The trial may look twice, so luck passes for a clear lead about once in twenty times.
_CONFIDENCE = 0.975
# On many rows, even a lead that nobody would notice is beyond luck. This is 2 rows in 1,000.
_LEAST_LEAD = 0.002


class MachineTrial(NamedTuple):
    """The scores of two machines on the same held-out rows."""

    own_score: float
    rival_score: float
    rows: int
    is_weighted: bool  # by the class weights
    rival_is_clearly_better: bool


def try_rival(
    svc: SVC, rival: str, X: Any, y: Any, groups: Any, scoring: str
) -> MachineTrial | None:
    """Trains both on one part of the rows, and scores them on another. None if rows are too few.

    Where that leaves the rival ahead, but not clearly, the parts change places as well.
    """
    check_parameters(svc)
    request = request_of(clone(svc), X, y, None, time.monotonic())
    # Two fits on half the rows share the time of one on all.
    settings = replace(request.settings, deadline=np.inf)
    request = replace(request, settings=settings, max_time=request.max_time / 2)
    copies = find_copies(request.X, request.targets)
    units = next(each for each in (groups, copies, np.arange(len(y))) if each is not None)
    # Any other of scikit-learn's scores says for itself how much each class counts.
    is_mean = scoring in ("accuracy", NEG_MEAN_COST, NEG_MEAN_MISS)
    judge = Judge(scoring, request.targets, counts_class_weights=is_mean)

    requests = request, replace(request, machine=rival)
    trial, tested, answers = None, [], []
    for fold in _two_parts(request, groups, copies):
        fits = (train(each.for_fold(fold.targets)) for each in requests)
        answers.append([judge.answers(fit, fold.test, groups) for fit in fits])
        tested.append(fold.test)
        rows, both = np.concatenate(tested), np.concatenate(answers, axis=1)
        own, rivals = (judge.score(each, rows) for each in both)
        is_ahead = rivals - own > _LEAST_LEAD * judge.least_price
        is_clear = is_ahead and rivals - own > _reach_of_luck(judge, both, rows, units)
        trial = MachineTrial(own, rivals, len(rows), judge.is_weighted, is_clear)
        if is_clear or not is_ahead:
            break
    return trial


def _two_parts(request: Request, groups: Any, copies: np.ndarray | None) -> list[Fold]:
    """The folds that train on one part and test the other. They part no group, and no copies."""
    n_parts = min(_MOST_PARTS, request.X.shape[0] // _ROWS_OF_A_PART)
    if groups is not None:
        n_parts = min(n_parts, len(np.unique(groups)) // _GROUPS_OF_A_PART)
    splits = splits_apart(request.targets, groups, copies, max(2, n_parts), request.random_state)
    both = np.concatenate([test for _, test in splits[:2]])
    return folds_of(request, [(kept[np.isin(kept, both)], test) for kept, test in splits[:2]])


def _reach_of_luck(judge: Judge, both: np.ndarray, rows: np.ndarray, units: np.ndarray) -> float:
    """How far chance may raise the lead of one machine's answers over the other's.

    The jackknife serves any score. It leaves out whole units, whose rows err together.
    """
    blocks = np.unique(units[rows], return_inverse=True)[1] % _BLOCKS
    if (n_blocks := int(blocks.max()) + 1) < 2:
        return np.inf
    without_each = (blocks != block for block in range(n_blocks))
    scores = [[judge.score(each[kept], rows[kept]) for each in both] for kept in without_each]
    error = np.sqrt((n_blocks - 1) * np.var(np.diff(scores)))
    return float(stats.t.ppf(_CONFIDENCE, n_blocks - 1) * error)

"""Calibrates a fitted model on the outputs of rows that folds hold out."""

import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from allsvm.model.model import Model
from allsvm.model.probabilities import Calibration
from allsvm.runtime.threads import Workers
from allsvm.training.assembly import Trained
from allsvm.training.pool import BackendPool
from allsvm.training.targets import Targets
from allsvm.tuning.calibration_fits import Observed, best_calibration
from allsvm.tuning.copies import copy_numbers
from allsvm.tuning.fold_trainer import FoldTrainer
from allsvm.tuning.folds import Fold, Split, folds_of, splits_apart

_N_FOLDS = 5
# Few numbers are fitted, so further folds would cost much and change little.
_ENOUGH_ROWS = 10_000
# Of rows × classes, which the time grows with, and of rows × outputs, which are held at once.
_MOST_SCORES, _MOST_OUTPUTS, _FEWEST_ROWS = 2**20, 2**24, 100
# The training rows on which a fold's outputs are compared with the final model's.
_ANCHOR_ROWS = 256


def calibrate(final: Trained, groups: Any, pool: BackendPool | None = None) -> Calibration:
    """From folds of the `final` fit's own request. Weights count as they do in that fit."""
    request, whole, decoder = final.request, final.request.targets, final.model.decoder
    copies = copy_numbers(request.X, whole, request.kernel.is_precomputed)
    splits = splits_apart(whole, groups, copies, _N_FOLDS, request.random_state)
    folds = folds_of(request, _with_every_class(splits, whole))
    trainer = FoldTrainer(pool or BackendPool(request.placement, whole))
    rows, outputs = _held_out_outputs(final, folds, trainer)
    if len(rows):
        observed = _observed(rows, whole, copies)
        with Workers():  # BLAS's threads would only slow the optimiser's small steps.
            return best_calibration(decoder, outputs, observed, request.limits.deadline)
    if folds:
        cause = "max_time was reached first. Raise it"
    else:
        units = "two different rows" if groups is None else "rows in two groups"
        cause = f"there are too few rows to hold any out: no class has {units}"
    warnings.warn(
        f"The probabilities only rank the classes. They are not calibrated, as {cause}.",
        stacklevel=3,
    )
    return Calibration(float(decoder.margin))


def _held_out_outputs(
    final: Trained, folds: list[Fold], trainer: FoldTrainer
) -> tuple[np.ndarray, np.ndarray]:
    """Held-out rows and their outputs, from as many folds as are needed and as time allows."""
    request, whole, most = final.request, final.request.targets, _most_rows(final.model)
    rows, outputs = np.empty(0, np.int64), []
    for fold in folds:
        if len(rows) >= min(_ENOUGH_ROWS, most) or request.limits.is_late():
            break
        trained = trainer.train(request, fold)
        if trained.is_optimal or not request.limits.is_late():
            test = _spaced(fold.test, whole, most - len(rows))
            anchors = _spaced(fold.train, whole, min(_ANCHOR_ROWS, most // 2))
            rows = np.concatenate([rows, test])
            outputs.append(_on_scale_of(final, trained, test, anchors))
    return rows, np.concatenate(outputs or [rows])


def _most_rows(model: Model) -> int:
    by_classes = _MOST_SCORES // int(model.present.sum())
    return max(_FEWEST_ROWS, min(by_classes, _MOST_OUTPUTS // len(model.intercept)))


def _with_every_class(splits: Iterable[Split], whole: Targets) -> Iterator[Split]:
    """A class that would be held out whole is trained on, so every fold has the same outputs."""
    for train, test in splits:
        is_known = np.isin(whole.codes[test], whole.codes[train])
        yield np.union1d(train, test[~is_known]), test[is_known]


def _spaced(rows: np.ndarray, whole: Targets, most: int) -> np.ndarray:
    """At most so many of the rows, with each class in its share."""
    rows = rows[np.argsort(whole.codes[rows], kind="stable")]
    return rows[np.linspace(0, len(rows) - 1, min(most, len(rows))).round().astype(int)]


def _on_scale_of(
    final: Trained, of_fold: Trained, rows: np.ndarray, anchors: np.ndarray
) -> np.ndarray:
    """A fold's outputs at these rows, moved and stretched to match the `final` model's.

    Under a small C, outputs grow with the rows, and one row can move an intercept by two margins.
    The `anchors`, which both models were trained on, show by how much.
    """
    theirs, outputs = np.split(
        of_fold.evaluate(np.append(anchors, rows), np.asarray), [len(anchors)]
    )
    ours, weights = (
        final.evaluate(anchors, np.asarray),
        final.request.targets.sample_weight[anchors],
    )
    shares = weights / weights.sum()
    their_mean, our_mean = shares @ theirs, shares @ ours
    theirs, ours = theirs - their_mean, ours - our_mean
    their_spread, our_spread = np.sqrt(shares @ theirs**2), np.sqrt(shares @ ours**2)
    scale = np.divide(our_spread, their_spread, np.ones(len(our_mean)), where=their_spread > 1e-12)
    return (outputs - their_mean) * np.copysign(scale, shares @ (theirs * ours)) + our_mean


def _observed(rows: np.ndarray, whole: Targets, copies: np.ndarray) -> Observed:
    """Weights set the rows' shares, but neither they nor copies make more observations."""
    codes = whole.codes[rows]
    labels = (np.cumsum(whole.present) - 1)[codes]
    distinct = np.unique(copies[rows], return_index=True)[1]
    counts = np.bincount(labels[distinct], minlength=np.count_nonzero(whole.present))
    weights = whole.sample_weight[rows] * whole.class_weight[codes]
    totals = np.bincount(whole.labels, whole.weights)
    return Observed(labels, weights * len(distinct) / weights.sum(), counts, totals / totals.sum())

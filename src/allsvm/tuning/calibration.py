"""Calibrates a fitted SVC on the outputs of rows that folds hold out."""

import time
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from allsvm.kernels.spaces import as_floats
from allsvm.machines import Argmax, Decoder
from allsvm.model.model import Model
from allsvm.model.probabilities import Calibration
from allsvm.runtime.threads import Workers
from allsvm.solvers.settings import Settings
from allsvm.training.inputs import Targets
from allsvm.training.placement import resources_for, threads_for
from allsvm.training.train import Job
from allsvm.tuning.calibration_fits import Sample, best_calibration
from allsvm.tuning.copies import copy_numbers
from allsvm.tuning.fold_solver import FoldSolver
from allsvm.tuning.folds import Fold, Split, folds_of, splits_apart

N_FOLDS = 5
# Few numbers are fitted, so further folds would cost much and change little.
_ENOUGH_ROWS = 10_000
# Of rows × classes, which the time grows with, and of rows × outputs, which are held at once.
_MOST_SCORES, _MOST_OUTPUTS, _FEWEST_ROWS = 2**20, 2**24, 100
_ANCHOR_ROWS = 256


def calibrate(svc: Any, job: Job, groups: Any, deadline: float) -> Calibration:
    """For a fitted `svc`, from folds of its `job`. Weights count as they do in the fit."""
    whole, model = job.targets, svc.model_
    copies = copy_numbers(job.X, whole, job.kernel.is_precomputed)
    splits = splits_apart(whole, groups, copies, N_FOLDS, svc.random_state)
    folds = folds_of(svc, whole, _with_every_class(splits, whole))
    rows, outputs = _scored_rows(svc, job, folds, deadline)
    if len(rows):
        with Workers():  # BLAS's threads would only slow the optimiser's small steps.
            return best_calibration(model.decoder, outputs, _sample(rows, whole, copies), deadline)
    if folds:
        cause = "max_time was reached first. Raise it"
    else:
        units = "two different rows" if groups is None else "rows in two groups"
        cause = f"there are too few rows to hold any out: no class has {units}"
    warnings.warn(
        f"The probabilities only rank the classes. They are not calibrated, as {cause}.",
        stacklevel=3,
    )
    return Calibration(float(getattr(model.decoder, "margin", 1.0)))


def _scored_rows(
    svc: Any, job: Job, folds: list[Fold], deadline: float
) -> tuple[np.ndarray, np.ndarray]:
    """Held-out rows and their outputs, from as many folds as are needed and as time allows."""
    settings = Settings(svc.tol, svc.max_iter, deadline, svc.precision)
    rows, outputs, most = np.empty(0, np.int64), [], _most_rows(svc.model_)
    with Workers(threads_for(svc)) as workers:
        solver = FoldSolver(svc, job.X, job.targets, resources_for(svc, workers), settings)
        for fold in folds:
            if len(rows) >= min(_ENOUGH_ROWS, most) or time.monotonic() >= deadline:
                break
            test = _spaced(fold.test, job.targets, most - len(rows))
            found = _held_out_outputs(solver, replace(fold, test=test), job, svc.model_)
            if found is not None:
                rows = np.concatenate([rows, test])
                outputs.append(found)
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


def _held_out_outputs(solver: FoldSolver, fold: Fold, job: Job, model: Model) -> np.ndarray | None:
    """The fold's outputs at its test rows, on the scale of the `model`'s. None if time ran out.

    Under a small C, outputs grow with the rows, and one row can move an intercept by two margins.
    Rows that both models were trained on show by how much.
    """
    anchors = _spaced(fold.train, job.targets, min(_ANCHOR_ROWS, _most_rows(model) // 2))
    fitted = solver.fit(replace(fold, test=np.concatenate([anchors, fold.test])), job.C)
    if not fitted.converged and solver.settings.is_late():
        return None
    comparable = partial(_one_for_each_class, model.decoder)
    theirs, outputs = np.split(fitted.evaluate(comparable), [len(anchors)])
    ours = model.evaluate(as_floats(job.X[anchors]), comparable, solver.resources.workers.count)
    shares = job.targets.sample_weight[anchors] / job.targets.sample_weight[anchors].sum()
    their_mean, our_mean = shares @ theirs, shares @ ours
    theirs, ours = theirs - their_mean, ours - our_mean
    their_spread, our_spread = np.sqrt(shares @ theirs**2), np.sqrt(shares @ ours**2)
    scale = np.divide(our_spread, their_spread, np.ones(len(our_mean)), where=their_spread > 1e-12)
    return (outputs - their_mean) * np.copysign(scale, shares @ (theirs * ours)) + our_mean


def _one_for_each_class(decoder: Decoder, outputs: np.ndarray) -> np.ndarray:
    """Of two classes, a fold may have an output for each where the model has their difference."""
    return decoder.scores(outputs) if isinstance(decoder, Argmax) else outputs


def _sample(rows: np.ndarray, whole: Targets, copies: np.ndarray) -> Sample:
    """Weights set the rows' shares, but neither they nor copies make more observations."""
    codes = whole.codes[rows]
    labels = (np.cumsum(whole.present) - 1)[codes]
    distinct = np.unique(copies[rows], return_index=True)[1]
    counts = np.bincount(labels[distinct], minlength=np.count_nonzero(whole.present))
    weights = whole.sample_weight[rows] * whole.class_weight[codes]
    totals = np.bincount(whole.labels, whole.weights)
    return Sample(labels, weights * len(distinct) / weights.sum(), counts, totals / totals.sum())

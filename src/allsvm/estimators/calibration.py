"""Probabilities: a softmax whose temperature is fitted on the scores of rows held out."""

import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import brentq
from scipy.special import softmax

from allsvm.estimators.fold_solver import FoldSolver
from allsvm.estimators.folds import copies_as_groups, dealt_splits, folds_of
from allsvm.estimators.placement import resources_for, threads_for
from allsvm.estimators.training import Job
from allsvm.machines import CodeLoss, Decoder, Votes
from allsvm.model.model import Model
from allsvm.resources import Workers
from allsvm.solvers.state import Settings

N_FOLDS = 5
# One number is fitted, so further folds would cost much and change little.
_ENOUGH_ROWS = 10_000
# Enough for the predicted class to stay ahead when probabilities are rounded to float32.
LEAST_LEAD = 1e-5


@dataclass(frozen=True)
class Calibration:
    """probabilities = softmax(evidence / temperature), with the predicted class kept on top."""

    temperature: float

    def probabilities(self, model: Model, outputs: np.ndarray) -> np.ndarray:
        """Shape (rows, classes), from outputs of shape (rows, outputs)."""
        logits = evidence(model.decoder, outputs) / self.temperature
        winners = np.arange(len(logits)), model.decoder.scores(outputs).argmax(axis=1)
        logits[winners] = logits.max(axis=1) + LEAST_LEAD
        probabilities = np.zeros((len(logits), len(model.present)))
        probabilities[:, model.present] = softmax(logits, axis=1)
        return probabilities


def evidence(decoder: Decoder, outputs: np.ndarray) -> np.ndarray:
    """Class scores that vary smoothly. Counts do not, so minus the hinge loss stands for them."""
    if isinstance(decoder, CodeLoss):
        return CodeLoss(decoder.code).scores(outputs)
    if isinstance(decoder, Votes):
        classes = sparse.eye_array(int(decoder.pairs.max()) + 1, format="csr")
        first, second = classes[decoder.pairs[:, 0]], classes[decoder.pairs[:, 1]]
        return -(np.maximum(0, 1 - outputs) @ first + np.maximum(0, 1 + outputs) @ second)
    return decoder.scores(outputs)


def calibrate(svc: Any, job: Job, groups: Any, deadline: float) -> Calibration:
    """For a fitted `svc`, from folds of its `job`. Weights count as they do in the fit."""
    whole, X = job.targets, job.X
    has_features = sparse.issparse(X) or (isinstance(X, np.ndarray) and X.ndim == 2)
    if groups is None and has_features and job.kernel.name != "precomputed":
        groups = copies_as_groups(X, whole, N_FOLDS)
    folds = folds_of(svc, whole, dealt_splits(whole, groups, N_FOLDS, svc.random_state))
    weights = whole.sample_weight * whole.class_weight[whole.codes]
    settings = Settings(svc.tol, svc.max_iter, deadline, svc.precision)
    samples, scored = [], np.zeros(len(weights), bool)
    with Workers(threads_for(svc)) as workers:
        solver = FoldSolver(svc, X, whole, resources_for(svc, workers), settings)
        for fold in folds:
            if scored.sum() >= _ENOUGH_ROWS or time.monotonic() >= deadline:
                break
            fitted = solver.fit(fold, job.C)
            if not fitted.converged and time.monotonic() >= deadline:
                break
            present, codes = fold.targets.present, whole.codes[fold.test]
            known = present[codes]  # A class that the fold never saw says nothing of the scale.
            scores = fitted.evaluate(partial(evidence, fold.decoder))[known]
            labels = (np.cumsum(present) - 1)[codes[known]]
            samples.append((scores, labels, weights[fold.test[known]]))
            scored[fold.test[known]] = True
    if scored.any():
        # Weights above 1 count as repeated rows, and smaller ones only relative to each other.
        count = max(whole.sample_weight[scored].sum(), scored.sum())
        return Calibration(best_temperature(samples, count))
    cause = "max_time was reached first" if folds else "there are too few rows or groups for folds"
    warnings.warn(
        f"The probabilities are not calibrated, as {cause}. They only rank the classes.",
        stacklevel=3,
    )
    return Calibration(float(getattr(svc.model_.decoder, "margin", 1.0)))


def best_temperature(samples: Sequence[tuple[np.ndarray, ...]], count: float) -> float:
    """The one of least log loss on (evidence, labels, weights), which stand for `count` rows.

    As in Platt's method, labels are doubted a little, or no errors would mean certainty. The loss
    is convex in 1/temperature, so this finds the root of its slope.
    """
    doubt = 1 / (count + 2)
    gaps = [scores - scores.max(axis=1, keepdims=True) for scores, _, _ in samples]
    wanted = 0.0
    for gap, (_, labels, weights) in zip(gaps, samples, strict=True):
        own = gap[np.arange(len(gap)), labels]
        rivals = (gap.sum(axis=1) - own) / (gap.shape[1] - 1)
        wanted += weights @ ((1 - doubt) * own + doubt * rivals)
    widest = max(-gap.min(initial=0.0) for gap in gaps) or 1.0

    def slope(log_sharpness: float) -> float:
        sharpness = np.exp(log_sharpness) / widest
        expected = ((softmax(sharpness * gap, axis=1) * gap).sum(axis=1) for gap in gaps)
        return sum(w @ mean for (_, _, w), mean in zip(samples, expected, strict=True)) - wanted

    low, high = -7.0, 20.0
    if slope(low) >= 0:  # The scores are no better than chance.
        return float(widest / np.exp(low))
    return float(widest / np.exp(high if slope(high) <= 0 else brentq(slope, low, high)))

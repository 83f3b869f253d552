"""Calibrates a fitted model by the least log loss on the outputs of rows that folds hold out."""

import time
import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.optimize import brentq, minimize
from scipy.special import expit, log_softmax, softmax

from allsvm.machines import Decoder, Votes, resolve
from allsvm.model.probabilities import Calibration, evidence, lifted
from allsvm.runtime.threads import Workers, tasks
from allsvm.training.pool import BackendPool
from allsvm.training.request import Request
from allsvm.training.targets import Targets
from allsvm.training.train import Trained
from allsvm.tuning.copies import copy_numbers
from allsvm.tuning.folds import Fold, FoldTrainer, folds_of, splits_apart

_N_FOLDS = 5
# Few numbers are fitted, so further folds would cost much and change little.
_ENOUGH_ROWS = 10_000
# Of rows × classes, which the time grows with, and of rows × outputs, which are held at once.
_MOST_SCORES, _MOST_OUTPUTS, _FEWEST_ROWS = 2**20, 2**24, 100
# The training rows on which a fold's outputs are compared with the final model's.
_ANCHOR_ROWS = 256
# The priors' standard deviations, of a class's log slope and offset about what all classes share.
_SLOPE_SPREAD, _OFFSET_SPREAD = 0.5, 1.0
# With this many rows in its smaller class, a pair's own sigmoid counts as much as the shared one.
_ROWS_FOR_A_SIGMOID = 10
# The share of the log loss that it may cost to keep the decoder's winner on top.
_PRICE_OF_AGREEING = 0.01
_TOO_LATE = "max_time was reached first. Raise it"


@dataclass(frozen=True, eq=False)
class Observed:
    """The held-out rows."""

    labels: np.ndarray  # (rows,)
    weights: np.ndarray  # (rows,), which sum to the number of observations
    counts: np.ndarray  # (classes,), the observations
    shares: np.ndarray  # (classes,), of all training rows, by weight

    @cached_property
    def targets(self) -> np.ndarray:
        """As in Platt's method, labels are doubted a little, or no errors would mean certainty."""
        n_classes, doubt = len(self.counts), 1 / (self.counts.sum() + 2)
        targets = np.full((len(self.labels), n_classes), doubt / (n_classes - 1))
        targets[np.arange(len(targets)), self.labels] = 1 - doubt
        return targets

    def losses(self, logits: np.ndarray) -> np.ndarray:
        return -np.einsum("ik,ik->i", self.targets, log_softmax(logits, axis=1))


def calibrate(final: Trained, groups: Any, pool: BackendPool | None = None) -> Calibration:
    """From folds of the `final` fit's own request. Weights count as they do in that fit."""
    request, decoder = final.request, final.model.decoder
    rows, outputs, copies = held_out(final, groups, pool)
    if len(rows):
        sample = observed(rows, request.targets, copies)
        with Workers():  # BLAS's threads would only slow the optimiser's small steps.
            found = _best_calibration(decoder, outputs, sample, request.settings.deadline)
        return _true_to_its_aim(found, request)
    return _true_to_its_aim(Calibration(float(decoder.margin)), request)


def _true_to_its_aim(calibration: Calibration, request: Request) -> Calibration:
    """The likeliest class need not be the cheapest, nor the grade that misses least.

    So such a machine is never overruled, and its probabilities do not bend to its winner instead.
    """
    if request.targets.costs is not None or (
        calibration.overrules and resolve(request.machine).needs_order
    ):
        return replace(calibration, overrules=False, lifts=False)
    return calibration


def held_out(
    final: Trained, groups: Any = None, pool: BackendPool | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows that folds hold out, their outputs, and `copy_numbers`. Warns if there are none."""
    request, whole = final.request, final.request.targets
    if request.settings.is_late():  # Making the folds of a million rows takes seconds.
        return _none_held_out(_TOO_LATE)
    copies = copy_numbers(request.X, whole, request.kernel.is_precomputed)
    splits = []
    for train, test in splits_apart(whole, groups, copies, _N_FOLDS, request.random_state):
        # A class that would be held out whole is trained on, so every fold has the same outputs.
        is_known = np.isin(whole.codes[test], whole.codes[train])
        splits.append((np.union1d(train, test[~is_known]), test[is_known]))
    folds = folds_of(request, splits)
    trainer = FoldTrainer(pool or BackendPool(request.placement, whole))
    rows, outputs = _held_out_outputs(final, folds, trainer)
    if len(rows):
        return rows, outputs, copies
    units = "two different rows" if groups is None else "rows in two groups"
    too_few = f"there are too few rows to hold any out: no class has {units}"
    return _none_held_out(_TOO_LATE if folds else too_few)


def _none_held_out(cause: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    warnings.warn(
        f"The probabilities only rank the classes. They are not calibrated, as {cause}.",
        stacklevel=5,
    )
    return np.empty(0), np.empty(0), np.empty(0)


def _held_out_outputs(
    final: Trained, folds: list[Fold], trainer: FoldTrainer
) -> tuple[np.ndarray, np.ndarray]:
    """Held-out rows and their outputs, from as many folds as are needed and as time allows."""
    request, whole, n_outputs = final.request, final.request.targets, len(final.model.intercept)
    most = min(_MOST_SCORES // int(whole.present.sum()), _MOST_OUTPUTS // n_outputs)
    most = max(_FEWEST_ROWS, most)
    rows, outputs = np.empty(0, np.int64), []
    for fold in folds:
        if len(rows) >= min(_ENOUGH_ROWS, most) or request.settings.is_late():
            break
        trained = trainer.train(request, fold)
        if trained.is_optimal or not request.settings.is_late():
            test = _spaced(fold.test, whole, most - len(rows))
            anchors = _spaced(fold.train, whole, min(_ANCHOR_ROWS, most // 2))
            rows = np.concatenate([rows, test])
            outputs.append(_on_scale_of(final, trained, test, anchors))
    return rows, np.concatenate(outputs or [rows])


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
    both = of_fold.evaluate(np.append(anchors, rows), np.asarray)
    theirs, outputs = np.split(both, [len(anchors)])
    ours = final.evaluate(anchors, np.asarray)
    weights = final.request.targets.sample_weight[anchors]
    shares = weights / weights.sum()
    their_mean, our_mean = shares @ theirs, shares @ ours
    theirs, ours = theirs - their_mean, ours - our_mean
    their_spread, our_spread = np.sqrt(shares @ theirs**2), np.sqrt(shares @ ours**2)
    scale = np.divide(our_spread, their_spread, np.ones(len(our_mean)), where=their_spread > 1e-12)
    return (outputs - their_mean) * np.copysign(scale, shares @ (theirs * ours)) + our_mean


def observed(rows: np.ndarray, whole: Targets, copies: np.ndarray) -> Observed:
    """Weights set the rows' shares, but neither they nor copies make more observations."""
    codes = whole.codes[rows]
    labels = (np.cumsum(whole.present) - 1)[codes]
    distinct = np.unique(copies[rows], return_index=True)[1]
    counts = np.bincount(labels[distinct], minlength=np.count_nonzero(whole.present))
    weights = whole.sample_weight[rows] * whole.class_weight[codes]
    totals = np.bincount(whole.labels, whole.weights)
    return Observed(labels, weights * len(distinct) / weights.sum(), counts, totals / totals.sum())


def _best_calibration(
    decoder: Decoder, outputs: np.ndarray, sample: Observed, deadline: float
) -> Calibration:
    sigmoids = None if decoder.pairs is None else pair_sigmoids(decoder.pairs, outputs, sample)
    batches = [outputs[at] for at in tasks(*outputs.shape)]
    scores = np.vstack([evidence(decoder, batch, sigmoids) for batch in batches])
    temperature = _best_temperature(scores, sample)
    found = _by_class(scores, sample, temperature, deadline) or Calibration(temperature)
    winners = np.concatenate([decoder.scores(batch).argmax(axis=1) for batch in batches])
    overrules = _costs_much(scores / found.temperature + found.offsets, winners, sample)
    return replace(found, sigmoids=sigmoids, overrules=overrules)


def _best_temperature(scores: np.ndarray, sample: Observed) -> float:
    """The loss is convex in 1/temperature, so this finds the root of its slope."""
    gaps = scores - scores.max(axis=1, keepdims=True)
    widest = -gaps.min(initial=0.0) or 1.0

    def slope(log_sharpness: float) -> float:
        errors = softmax(np.exp(log_sharpness) / widest * gaps, axis=1) - sample.targets
        return sample.weights @ np.einsum("ik,ik->i", errors, gaps)

    low, high = -7.0, 20.0
    if slope(low) >= 0:  # The scores are no better than chance.
        return float(widest / np.exp(low))
    return float(widest / np.exp(high if slope(high) <= 0 else brentq(slope, low, high)))


def _by_class(
    scores: np.ndarray, sample: Observed, temperature: float, deadline: float
) -> Calibration | None:
    """A temperature and an offset for each class, if by Akaike's criterion they earn their place.

    Offsets are drawn towards a shared multiple of a class's mean score and of its log share. That
    covers both one temperature and a machine whose intercepts say nothing, as under a small C.
    """
    weights, n_classes = sample.weights, scores.shape[1]
    means = np.average(scores, axis=0, weights=weights)
    spread = np.sqrt(np.average(((scores - means) ** 2).mean(axis=1), weights=weights)) or 1.0
    standard, reach = (scores - means) / spread, np.abs(means).max() or 1.0
    log_shares = np.log(sample.shares)
    trends = np.array([means / reach, log_shares - log_shares.mean()])

    def unpacked(point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        own_slopes, own_offsets = point[3:].reshape(2, n_classes)
        slopes = point[0] * np.exp(_SLOPE_SPREAD * own_slopes)
        return slopes, point[1:3] @ trends + _OFFSET_SPREAD * own_offsets

    def loss_and_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
        slopes, offsets = unpacked(point)
        logs = log_softmax(standard * slopes + offsets, axis=1)
        errors = np.exp(logs) - sample.targets
        by_slope, by_offset = weights @ (errors * standard) * slopes, weights @ errors
        own = np.concatenate([_SLOPE_SPREAD * by_slope, _OFFSET_SPREAD * by_offset]) + point[3:]
        loss = point[3:] @ point[3:] / 2 - weights @ np.einsum("ik,ik->i", sample.targets, logs)
        return loss, np.concatenate([[by_slope.sum() / point[0]], trends @ by_offset, own])

    def stop_if_late(_: np.ndarray) -> None:
        if time.monotonic() >= deadline:
            raise StopIteration

    start = np.pad(np.array([spread, reach]) / temperature, (0, 1 + 2 * n_classes))
    # Slopes stay positive, so that a higher score never makes its class less likely.
    bounds = [(1e-9, None), *[(None, None)] * 2, *[(-10, 10)] * n_classes]
    bounds += [(None, None)] * n_classes
    found = minimize(
        loss_and_gradient,
        start,
        method="L-BFGS-B",
        jac=True,
        bounds=bounds,
        callback=stop_if_late,
        options={"maxiter": 200, "ftol": 1e-7},
    )
    slopes, offsets = unpacked(found.x)
    logits = standard * slopes + offsets
    shares = softmax(logits, axis=1)
    variances = shares * (1 - shares)
    # A number that its prior holds in place counts as a fraction of one.
    by_slope = weights @ (variances * standard**2) * (_SLOPE_SPREAD * slopes) ** 2
    information = np.concatenate([by_slope, weights @ variances * _OFFSET_SPREAD**2])
    n_fitted = np.sum(information / (1 + information)) * (1 - 1 / n_classes) + (n_classes > 2)
    if weights @ (sample.losses(scores / temperature) - sample.losses(logits)) <= n_fitted:
        return None
    return Calibration(spread / slopes, offsets - slopes * means / spread)


def _costs_much(logits: np.ndarray, winners: np.ndarray, sample: Observed) -> bool:
    """Whether lifting the `winners` does, in expectation, as a few labels would be luck."""
    logs = log_softmax(logits, axis=1)
    costs = np.einsum("ik,ik->i", np.exp(logs), logs - log_softmax(lifted(logits, winners), axis=1))
    return bool(sample.weights @ (costs - _PRICE_OF_AGREEING * sample.losses(logits)) > 0)


def pair_sigmoids(pairs: np.ndarray, outputs: np.ndarray, sample: Observed) -> np.ndarray:
    """Platt's sigmoid for each pair, on its own classes' rows, blended with one that all share."""
    first, second = Votes(pairs).sides
    entries = (first - second).T.tocsr()[sample.labels].tocoo()
    rows, columns, is_first = entries.row, entries.col, entries.data > 0
    values, weights = outputs[rows, columns].astype(np.float64), sample.weights[rows]
    halves = np.full(2, 0.5)
    both_ways = Observed(np.where(is_first, 0, 1), weights, halves * sample.counts.sum(), halves)
    shared = 1 / _best_temperature(values[:, None] * [0.5, -0.5], both_ways)

    doubts = 1 / (sample.counts[sample.labels[rows]] + 2)
    targets = np.where(is_first, 1 - doubts, doubts)
    own = _logistic_fits(columns, len(pairs), values, targets, weights)
    fewest = sample.counts[pairs].min(axis=1)
    trust = fewest / (fewest + _ROWS_FOR_A_SIGMOID)
    return trust * own + (1 - trust) * np.array([[shared], [0.0]])


def _logistic_fits(
    fits: np.ndarray, n_fits: int, values: np.ndarray, targets: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Shape (2, fits): the slope, not below 0, and intercept of each, by Newton's method."""
    ridge = 1e-3  # Keeps a fit with one value, or none, solvable.

    def sums(terms: np.ndarray | float) -> np.ndarray:
        return np.bincount(fits, weights * terms, n_fits)

    def losses(point: np.ndarray) -> np.ndarray:
        logits = point[0, fits] * x + point[1, fits]
        return sums(np.logaddexp(0, logits) - targets * logits) + ridge / 2 * (point**2).sum(axis=0)

    totals = np.maximum(sums(1.0), np.finfo(float).tiny)
    means = sums(values) / totals
    spreads = np.sqrt(sums((values - means[fits]) ** 2) / totals)
    spreads[spreads <= 1e-7 * np.abs(means)] = np.inf
    x, point = (values - means[fits]) / spreads[fits], np.zeros((2, n_fits))
    lengths, reached = np.ones(n_fits), losses(point)
    for _ in range(50):
        shares = expit(point[0, fits] * x + point[1, fits])
        errors, variances = shares - targets, shares * (1 - shares)
        g, h = np.array([sums(errors * x), sums(errors)]) + ridge * point
        a, b, c = sums(variances * x * x) + ridge, sums(variances * x), sums(variances) + ridge
        step = np.array([c * g - b * h, a * h - b * g]) / (a * c - b * b)
        if np.abs(step).max() < 1e-4:
            break
        tried = losses(point - lengths * step)
        better = tried <= reached + 1e-9
        point, reached = point - better * lengths * step, np.where(better, tried, reached)
        lengths = np.where(better, 1.0, lengths / 4)
    slopes = np.maximum(point[0], 0) / spreads
    return np.array([slopes, point[1] - slopes * means])

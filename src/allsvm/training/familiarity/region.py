"""A `FamiliarRegion` from a sample: its shape, and then its limits from rows that were held out."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy import ndarray
from scipy import sparse

from allsvm.kernels.matrices import FREQUENT_SHARE
from allsvm.model.familiar_region import (
    EMPTY,
    NO_OVERLAP,
    FamiliarRegion,
    shares_of_reach,
    without_columns,
)
from allsvm.runtime.threads import serial_blas
from allsvm.training.familiarity.clusters import FEWEST_IN_A_GROUP, clusters_of, groups_of
from allsvm.training.familiarity.ranges import Bounds, bounds_of, ranges_of, rounded
from allsvm.training.familiarity.sample import Sample

# The share of ordinary rows that each of a region's `measures` may reject.
_FALSE_ALARMS = (0.003, 0.007, 0.006, 0.001, 0.001)
# A row with up to this share of its values in their columns' tails is never rejected for that.
_SHARE_IN_TAILS = 0.75
# Rows lie in a shell if none is so many times nearer to the mean than most. Its inner edge is then
# drawn at least so many times nearer than the nearest row.
_THICKEST_SHELL, _ROOM_IN_A_SHELL = 2.5, 1.25
# A row without scattered features is familiar if a larger share of ordinary rows has none.
_MOST_LEFT_EMPTY = 0.012
# Half ranges. No value within this of its middle is out of range.
_SHORTEST_REACH = 1.5
# At least this share of the training rows is within that reach.
_MOST_ROWS = 0.97
# Rows with a smaller share of non-zeros have scattered features.
_SCATTERED_DENSITY = 0.1
# A feature that a larger share of rows has is a measurement, and no word.
_MOST_USERS_OF_A_WORD = 0.9
# A feature that fewer rows of a group use would tell of those rows.
_FEWEST_USERS = 3
# Folds are scored until so many rows have been. More give surer limits, and take longer.
_FOLDS, _ENOUGH_HELD_OUT = 5, 2400
# A limit is read off the held-out rows if so many lie beyond it, and else extrapolated from them.
_TAIL_ROWS = 6
_NO_LIMIT = 1e20


def region_of(sample: Sample) -> FamiliarRegion:
    order = np.random.default_rng(0).permutation(len(sample.labels))
    X, labels = sample.X[order].astype(np.float64, copy=False), sample.labels[order]
    counts, columns = np.broadcast_to(sample.counts, len(order))[order], _own_columns(X)
    rest = without_columns(X, columns) if len(columns) < X.shape[1] else None
    own = X if rest is None else X[:, columns]
    own = np.ascontiguousarray(own.toarray() if sparse.issparse(own) else own)

    def shaped(rows: ndarray) -> tuple[FamiliarRegion, Bounds]:
        scattered = None if rest is None else rest[rows]
        return _shaped(X.shape[1], columns, own[rows], scattered, labels[rows], counts[rows])

    folds = np.arange(len(labels)) % _FOLDS
    measures, excesses = np.empty((len(_FALSE_ALARMS), 0)), np.empty((2, 0))
    with serial_blas, np.errstate(over="ignore", under="ignore"):
        for fold in range(min(_FOLDS, len(labels)) if len(labels) > 1 else 0):
            if measures.shape[1] < _ENOUGH_HELD_OUT:
                region, bounds = shaped(folds != fold)
                measures = np.hstack([measures, region.measures(X[folds == fold])])
                excesses = np.hstack([excesses, bounds.excesses(own[folds == fold])])
        half_ranges, limits = _limits(measures, rest)
        region, bounds = shaped(folds >= 0)
        # A few rows can give the folds wider ranges than these, and so too small a limit for them.
        half_ranges = max(half_ranges, _reach_of_most(own, region))
        reach = np.minimum(half_ranges * region.half_range, np.finfo(float).max / 4)
        low, high = bounds.ends(excesses)
        centre, reach = rounded(
            np.maximum(region.middle - reach, np.append(low, -np.inf)),
            np.minimum(region.middle + reach, np.append(high, np.inf)),
        )
        return replace(region, centre=centre, reach=reach, limits=limits)


def _limits(measures: ndarray, scattered: Any) -> tuple[float, ndarray]:
    """From those of held-out rows: the reach in half ranges, and the region's `limits`."""
    reach, distance, rarity, in_tails, nearness = map(_limit, measures, _FALSE_ALARMS)
    if scattered is not None:
        may_be_empty = _share_left_empty(scattered) > _MOST_LEFT_EMPTY
        rarity = 2 * EMPTY if may_be_empty else min(rarity, (NO_OVERLAP + EMPTY) / 2)
    nearness = max(nearness, _ROOM_IN_A_SHELL * measures[-1].max(initial=0))
    if nearness < _NO_LIMIT and nearness > _THICKEST_SHELL * np.median(measures[-1]):
        nearness = _NO_LIMIT
    limits = distance, rarity, max(in_tails, _SHARE_IN_TAILS), nearness
    return max(reach, _SHORTEST_REACH), np.array(limits)


def _reach_of_most(own: ndarray, region: FamiliarRegion) -> float:
    """In half ranges, that which holds all but a few of the region's own rows."""
    shares = shares_of_reach(own, region.middle[:-1], region.half_range[:-1], region.are_flags)
    return float(np.quantile(shares.max(axis=1, initial=0), _MOST_ROWS, method="lower"))


def _own_columns(X: Any) -> ndarray:
    """All, unless most values are zero. Then those that are frequent, and not the weights of words:
    these are larger in new rows, whose unknown words are left out.
    """
    n_stored = X.count_nonzero() if sparse.issparse(X) else np.count_nonzero(X)
    if n_stored >= _SCATTERED_DENSITY * math.prod(X.shape):
        return np.arange(X.shape[1])
    X = sparse.csr_array(X)
    features, counts = np.unique(X.indices, return_counts=True)
    beyond_weights = X.indices[(X.data < 0) | (X.data > 1)]
    frequent = features[counts > FREQUENT_SHARE * X.shape[0]]
    measured = features[counts > _MOST_USERS_OF_A_WORD * X.shape[0]]
    return np.union1d(np.intersect1d(frequent, beyond_weights), measured).astype(np.int64)


def _shaped(
    n_features: int,
    columns: ndarray,
    own: ndarray,
    scattered: Any,
    labels: ndarray,
    counts: ndarray,
) -> tuple[FamiliarRegion, Bounds]:
    """A region whose limits are all 1. It overwrites `own`."""
    ordered = np.sort(own, axis=0)
    bounds, (low, high) = bounds_of(own, ordered, counts), ranges_of(ordered)
    del ordered
    shared = (0.0, 1.0)
    if scattered is not None and scattered.nnz:
        values = scattered.data
        shared = min(0, np.quantile(values, 1e-4)), max(1, np.quantile(values, 1 - 1e-4))
    middle, half_range = ranges = rounded(np.append(low, shared[0]), np.append(high, shared[1]))
    own -= middle[:-1]
    own /= half_range[:-1]
    # A far row would have a component to itself, from which it could be read.
    clusters = clusters_of(own.clip(-1, 1, out=own), labels) if len(columns) else None
    usage = None if scattered is None else _usage(scattered, labels)
    parts = *ranges, *ranges, bounds.are_flags, clusters, usage, np.ones(4)
    return FamiliarRegion(n_features, columns, *parts), bounds


def _usage(scattered: Any, labels: ndarray) -> Any:
    if len(labels) < FEWEST_IN_A_GROUP:
        return None
    groups = groups_of(labels)
    entries = np.repeat(groups, np.diff(scattered.indptr)), scattered.indices
    shape = groups.max() + 1, scattered.shape[1]
    usage = sparse.csr_array((np.ones(scattered.nnz, np.float32), entries), shape)
    usage.data[usage.data < _FEWEST_USERS] = 0
    usage.eliminate_zeros()
    usage.data = np.sqrt(usage.data / np.repeat(usage.sum(axis=1), np.diff(usage.indptr)))
    return usage


def _share_left_empty(scattered: Any) -> float:
    """Of new rows, at most: a text of unknown words alone has no feature."""
    _, features, counts = np.unique(scattered.indices, return_inverse=True, return_counts=True)
    n_shared = np.append(0, np.cumsum(counts[features] > 1))[scattered.indptr]
    n_empty = np.count_nonzero(np.diff(n_shared) == 0)
    return (n_empty + math.sqrt(n_empty + 1)) / scattered.shape[0]


def _limit(measures: ndarray, false_alarms: float) -> float:
    """What that share of new rows will exceed. Past the last few, the tail is taken as Pareto's."""
    expected, largest = false_alarms * len(measures), -np.sort(-measures[measures > 0])
    if len(largest) < 2:
        return _NO_LIMIT
    if expected >= _TAIL_ROWS and len(largest) > expected:
        return float(largest[int(expected)]) * (1 + 1e-6)  # Equal rows may round otherwise.
    tail = np.log(largest[: 2 * _TAIL_ROWS + 1])
    count = len(tail) - 1
    # The median, which a few wild rows do not move, and more as so few rows give it roughly.
    slope = np.median(tail[:-1] - tail[-1]) / math.log(2) * (1 + 2 / math.sqrt(count))
    return min(float(np.exp(tail[-1] + slope * math.log(count / expected) + 1e-6)), _NO_LIMIT)

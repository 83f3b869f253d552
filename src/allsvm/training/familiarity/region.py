"""A `FamiliarRegion` from a sample: its shape, and then its limits from rows that were held out."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy import ndarray
from scipy import sparse

from allsvm.kernels.matrices import FREQUENT_SHARE
from allsvm.model.familiar_region import EMPTY, NO_OVERLAP, FamiliarRegion, without_columns
from allsvm.runtime.threads import serial_blas
from allsvm.training.familiarity.clusters import FEWEST_IN_A_GROUP, clusters_of, groups_of
from allsvm.training.familiarity.sample import Sample

# The share of ordinary rows that each of the three tests may reject.
_FALSE_ALARMS = (0.003, 0.007, 0.006)
# A row without scattered features is familiar if a larger share of ordinary rows has none.
_MOST_LEFT_EMPTY = 0.012
# Half ranges. No value within this of its middle is out of range.
_SHORTEST_REACH = 1.5
# Standard deviations. A column that varies often reaches no further, whatever others do.
_LONGEST_REACH = 35
# A long tail counts in a range up to so many standard deviations.
_LONGEST_TAIL = 12
# Rows with a smaller share of non-zeros have scattered features.
_SCATTERED_DENSITY = 0.1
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
    columns = _own_columns(X)
    own = X[:, columns].toarray() if sparse.issparse(X) else X.take(columns, axis=1)
    rest = without_columns(X, columns) if len(columns) < X.shape[1] else None

    def shaped(rows: ndarray) -> FamiliarRegion:
        scattered = None if rest is None else rest[rows]
        return _shaped(X.shape[1], columns, own[rows], scattered, labels[rows])

    folds, measures = np.arange(len(labels)) % _FOLDS, np.empty((3, 0))
    with serial_blas, np.errstate(over="ignore", under="ignore"):
        for fold in range(min(_FOLDS, len(labels)) if len(labels) > 1 else 0):
            if measures.shape[1] < _ENOUGH_HELD_OUT:
                held_out = shaped(folds != fold).measures(X[folds == fold])
                measures = np.hstack([measures, held_out])
        limits = np.array([_limit(*each) for each in zip(measures, _FALSE_ALARMS, strict=True)])
        if rest is not None:
            may_be_empty = _share_left_empty(rest) > _MOST_LEFT_EMPTY
            limits[2] = 2 * EMPTY if may_be_empty else min(limits[2], (NO_OVERLAP + EMPTY) / 2)
        region = shaped(folds >= 0)
        reach = np.minimum(limits[0], _longest_reach(own, region.half_range))
        return replace(region, reach=np.maximum(reach, _SHORTEST_REACH), limits=limits[1:])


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
    return np.intersect1d(frequent, beyond_weights).astype(np.int64)


def _shaped(
    n_features: int, columns: ndarray, own: ndarray, scattered: Any, labels: ndarray
) -> FamiliarRegion:
    low, high = _ranges(own)
    shared = (0.0, 1.0)
    if scattered is not None and scattered.nnz:
        values = scattered.data
        shared = min(0, np.quantile(values, 1e-4)), max(1, np.quantile(values, 1 - 1e-4))
    middle, half_range = _rounded(np.append(low, shared[0]), np.append(high, shared[1]))
    # A far row would have a component to itself, from which it could be read.
    rows = ((own - middle[:-1]) / half_range[:-1]).clip(-1, 1)
    clusters = clusters_of(np.ascontiguousarray(rows), labels) if len(columns) else None
    usage = None if scattered is None else _usage(scattered, labels)
    ranges = middle, half_range, np.ones(len(middle))
    return FamiliarRegion(n_features, columns, *ranges, clusters, usage, np.ones(2))


def _longest_reach(own: ndarray, half_range: ndarray) -> ndarray:
    deviations = (own / half_range[:-1]).std(axis=0)
    return np.append(np.where(_varies_often(own), _LONGEST_REACH * deviations, np.inf), np.inf)


def _varies_often(X: ndarray) -> ndarray:
    """For each column, whether enough rows differ from its median to show how far it goes."""
    medians = np.quantile(X, 0.5, axis=0, method="lower")
    n_off = np.count_nonzero(np.abs(X - medians) > 1e-12 * np.abs(medians), axis=0)
    return n_off > min(FEWEST_IN_A_GROUP, len(X) // 4)


def _ranges(X: ndarray) -> tuple[ndarray, ndarray]:
    """Each column's low and high end, which one stray row does not move."""
    ordered, stray = np.sort(X, axis=0), int(len(X) >= FEWEST_IN_A_GROUP)
    low, high = ordered[stray], ordered[-1 - stray]
    ordered = ordered.clip(low, high)
    size = np.maximum(np.maximum(-low, high), np.finfo(float).tiny)
    mean, tail = size * (ordered / size).mean(axis=0), _LONGEST_TAIL * (ordered / size).std(axis=0)
    tail = np.where(((ordered == low) | (ordered == high)).all(axis=0), np.inf, size * tail)
    # Flags, shares and the weights of words can be anything from 0 to 1, however seldom they are.
    are_weights = (low == 0) & (high > 0) & (high <= 1) & (ordered[len(X) // 2] == 0)
    low, high = np.maximum(low, mean - tail), np.minimum(high, mean + tail)
    high[are_weights] = 1
    # The range of a column that varies seldom, if ever, is unknown. It gets that of the others.
    is_known = are_weights | _varies_often(ordered)
    usual = np.median((high - low)[is_known]) if is_known.any() else 1.0
    room = np.where(is_known, 0, np.maximum(usual - (high - low), 1e-6 * size))
    return low - room, high + room


def _rounded(low: ndarray, high: ndarray) -> tuple[ndarray, ndarray]:
    """The middle and half range, of ends that are moved outwards so as to be no row's values."""
    step = 2.0 ** np.maximum(np.floor(np.log2(high / 2 - low / 2)) - 3, -1000)
    low, high = np.floor(low / step) * step, np.ceil(high / step) * step
    return low / 2 + high / 2, high / 2 - low / 2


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

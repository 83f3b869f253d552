"""Ellipsoids around the rows of each class, each of so many rows that none can be read back."""

import math

import numpy as np
from numpy import ndarray

from allsvm.model.familiar_region import Clusters

FEWEST_IN_A_GROUP = 10
# More clusters, dimensions and axes follow the classes more closely, in a larger file.
_ROWS_A_CLUSTER, _MOST_DIMENSIONS, _MOST_AXES, _MOST_COMPONENT_VALUES = 40, 48, 12, 2**19
# With as many axes as rows, a group's axes would span its rows.
_ROWS_AN_AXIS = 3
# As a share of a cluster's mean total variance. Less would make more of a thin cluster's shape.
_NOISE = 0.015
_LEAST_VARIANCE = 1e-12  # In half ranges. Rows may differ by no more than their rounding.
_LLOYD_STEPS = 5


def groups_of(labels: ndarray) -> ndarray:
    """Each row's group: its class, unless that is too small. Then it joins the next smallest."""
    _, labels, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    by_size = np.argsort(sizes, kind="stable")
    n_small = np.count_nonzero(sizes < FEWEST_IN_A_GROUP)
    n_joined = max(n_small, np.searchsorted(sizes[by_size].cumsum(), FEWEST_IN_A_GROUP) + 1)
    return np.maximum(np.argsort(by_size) - (n_joined - 1), 0)[labels]


def clusters_of(rows: ndarray, labels: ndarray) -> Clusters | None:
    """`rows` come in no order. None if too few of them differ."""
    # The mean of a row and its copies is that row.
    _, distinct = np.unique(rows.view(f"V{rows[0].nbytes}"), return_index=True)
    if len(distinct) < FEWEST_IN_A_GROUP:
        return None
    distinct.sort()
    rows, groups = rows[distinct], groups_of(labels[distinct])
    mean = rows.mean(axis=0)
    rows -= mean
    most = min(_MOST_DIMENSIONS, max(1, _MOST_COMPONENT_VALUES // len(mean)))
    variances, components = _principal_axes(rows, most)
    points = rows @ components.T
    remainders = np.einsum("ij,ij->i", rows, rows) - np.einsum("ij,ij->i", points, points)

    members = [np.flatnonzero(groups == group) for group in range(groups.max() + 1)]
    members = [own[part] for own in members for part in _k_means(points[own])]
    centres = np.array([points[own].mean(axis=0) for own in members])
    total = np.mean([points[own].var(axis=0).sum() + remainders[own].mean() for own in members])
    noise = _NOISE * float(max(total, 1e-6 * variances[0], _LEAST_VARIANCE))
    axes = np.zeros((len(members), min(_MOST_AXES, len(components)), len(components)))
    for at, own in enumerate(members):
        spreads, directions = _principal_axes(points[own] - centres[at], axes.shape[1])
        axes[at, : len(spreads)] = np.sqrt(spreads / (spreads + noise))[:, None] * directions
    shrinkage = variances / (variances + noise)
    narrow = [part.astype(np.float32) for part in (components, centres, axes)]
    return Clusters(mean, _tails(rows), narrow[0], shrinkage, narrow[1], narrow[2], noise)


def _tails(centred: ndarray) -> ndarray:
    """A little wide, so that no rounding puts a column's one value in them."""
    ordered, slack = np.sort(centred, axis=0), math.sqrt(_LEAST_VARIANCE)
    low, high = ordered[:FEWEST_IN_A_GROUP], ordered[-FEWEST_IN_A_GROUP:]
    return np.array([low.mean(axis=0) - slack, high.mean(axis=0) + slack], np.float32)


def _principal_axes(centred: ndarray, most: int) -> tuple[ndarray, ndarray]:
    """The largest variances, and their directions of shape (axes, columns)."""
    count = min(most, len(centred) // _ROWS_AN_AXIS)
    if min(centred.shape) > 8 * count:  # A sketch finds the first few far sooner.
        basis = centred[: 2 * count].T
        for _ in range(2):
            basis = np.linalg.qr(centred.T @ (centred @ basis))[0]
    elif centred.shape[1] > len(centred):
        basis = np.linalg.qr(centred.T)[0]
    else:
        basis = np.eye(centred.shape[1])
    points = centred @ basis
    variances, directions = np.linalg.eigh(points.T @ points / len(points))
    return np.abs(variances[::-1][:count]), (basis @ directions[:, ::-1][:, :count]).T


def _k_means(points: ndarray) -> list[ndarray]:
    """The places of each cluster's points. A cluster that is too small is given up."""
    centres = points[: max(1, round(len(points) / _ROWS_A_CLUSTER))]
    if len(centres) == 1:
        return [np.arange(len(points))]
    steps = 0
    while True:
        nearest = ((centres * centres).sum(axis=1) - 2 * points @ centres.T).argmin(axis=1)
        is_member = nearest == np.arange(len(centres))[:, None]
        sizes = is_member.sum(axis=1)
        are_large = sizes >= FEWEST_IN_A_GROUP
        if (steps := steps + 1) < _LLOYD_STEPS:
            centres = is_member[are_large] @ points / sizes[are_large, None]
        elif are_large.all():
            return [np.flatnonzero(own) for own in is_member]
        else:
            centres = centres[are_large]

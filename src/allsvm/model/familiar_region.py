"""Where the training rows lay, as plain data that holds none of them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray
from scipy import sparse

from allsvm.runtime.threads import Workers, tasks

# The familiarity of a row that lies on the region's edge.
LEAST_FAMILIAR = 0.5
# Half ranges. Anything further out counts as this far, so that no square overflows.
_FURTHEST = 1e30
# Added to the squared distance from the centre of all rows, which divides.
_NEAR_THE_CENTRE = 4.0
_MANY_COLUMNS = 16
# The rarity of a row that shares no scattered feature with any group, and of one that has none.
NO_OVERLAP, EMPTY = 1000.0, 2000.0


@dataclass(frozen=True, eq=False)
class Clusters:
    """Ellipsoids, each around many rows, in the space of the principal components of all rows.

    mean : (columns,), and components : (dimensions, columns), orthonormal
    tails : (2, columns), from the mean: the means of each column's lowest and highest few values
    shrinkage : (dimensions,), the share of a square that the spread of all rows accounts for
    centres : (clusters, dimensions)
    axes : (clusters, axes, dimensions), each as long as the root of its own such share
    noise : the variance in every other direction
    """

    mean: ndarray
    tails: ndarray
    components: ndarray
    shrinkage: ndarray
    centres: ndarray
    axes: ndarray
    noise: float

    def measures(self, rows: ndarray, enough: float) -> tuple[ndarray, ndarray, ndarray]:
        """The distance, the share of values that lie in the tails, and the nearness to the mean.

        The last two find a wide row in too large a unit. All its values are near zero, which is
        in each column's tail, or else in the hollow middle of a shell of rows.
        """
        rows = rows - self.mean
        squares = np.einsum("ij,ij->i", rows, rows)
        in_tails = np.count_nonzero((rows < self.tails[0]) | (rows > self.tails[1]), axis=1)
        # Among few columns, all can be in their tails by chance.
        in_tails = in_tails / max(len(self.mean), _MANY_COLUMNS)
        return self._distances(rows, squares, enough), in_tails, 1 / np.sqrt(squares + 1e-12)

    def _distances(self, rows: ndarray, squares: ndarray, enough: float) -> ndarray:
        """The squared Mahalanobis distance to the nearest cluster, over the distance to all rows.

        The division forgives what is rare in every class, such as a blot in a corner, and so
        brings out a row that has usual parts in an unusual mix. Far rows still score high.
        A distance under `enough` may be overstated up to that, which spares most of the work.
        """
        points = rows @ self.components.T
        to_all = np.abs(squares - points**2 @ self.shrinkage) / self.noise
        units = self.noise * np.sqrt(to_all + _NEAR_THE_CENTRE)
        centres = self.centres.astype(np.float64)
        to_each = points @ (-2 * centres.T)
        to_each += (centres * centres).sum(axis=1)
        least = np.full(len(rows), np.inf)
        if enough:  # The cluster with the nearest centre is near enough for most rows.
            nearest = to_each.argmin(axis=1)
            along = np.einsum("iad,id->ia", self.axes[nearest], points - centres[nearest])
            least = to_each[np.arange(len(rows)), nearest] - np.einsum("ia,ia->i", along, along)
            least = np.abs(least + squares)
        if len(in_doubt := np.flatnonzero(least >= enough * units)):
            axes = self.axes.astype(np.float64)
            at_centres = np.einsum("kad,kd->ka", axes, centres)
            for some in (in_doubt[span] for span in tasks(len(in_doubt), at_centres.size)):
                along = points[some] @ axes.reshape(-1, axes.shape[2]).T
                along = along.reshape(len(some), *at_centres.shape)
                along -= at_centres
                left = to_each[some] + squares[some, None] - np.einsum("ika,ika->ik", along, along)
                least[some] = np.abs(left).min(axis=1)
        return least / units


@dataclass(frozen=True, eq=False)
class FamiliarRegion:
    """A row is familiar if none of its `measures` passes its limit.

    columns : (columns,), ascending: the features that have a range of their own
        The others are *scattered*: like words, they are zero in most rows.
    middle, half_range : (columns + 1,), and last those that the scattered features share
    centre, reach : (columns + 1,). A value that is further from the centre is out of range.
    are_flags : (columns,), whether a 1 is in range too
    clusters : of `columns`, in half ranges from their middle. None if the rows were too few.
    usage : (groups of rows, features) CSR, or None
        How much each group uses each scattered feature. Its rows have length 1.
    limits : (4,), of all `measures` but the first, whose limit is 1
    """

    n_features: int
    columns: ndarray
    middle: ndarray
    half_range: ndarray
    centre: ndarray
    reach: ndarray
    are_flags: ndarray
    clusters: Clusters | None
    usage: Any
    limits: ndarray

    def familiarity(self, X: Any, threads: int = 1) -> ndarray:
        """From 0 to 1 for each row of X, a finite float array or a canonical CSR matrix."""
        return self._familiarity(self.measures(X, threads))

    def is_familiar(self, X: Any, threads: int = 1) -> ndarray:
        """Whether `familiarity` is at least `LEAST_FAMILIAR`, in a fraction of its time."""
        return self._familiarity(self.measures(X, threads, self.limits[0])) >= LEAST_FAMILIAR

    def _familiarity(self, measures: ndarray) -> ndarray:
        shares = measures / np.append(1, self.limits)[:, None]
        # Within the other limits, rows are told apart far better by the distance and the rarity.
        worst = shares.max(axis=0)
        return 1 / (1 + np.where(worst > 1, worst, shares[1:3].max(axis=0)))

    def out_of_range(self, X: Any) -> ndarray:
        """Shape (features,): in how many rows of X each feature is out of its range."""
        counts = np.zeros(self.n_features, np.int64)
        for span in self._batches(X):
            own, scattered = self._split(X[span])
            counts[self.columns] += (self._shares_of_reach(own) > 1).sum(axis=0)
            if scattered is not None:
                np.add.at(counts, scattered.indices[scattered.data > 1], 1)
        return counts

    def measures(self, X: Any, threads: int = 1, enough: float = 0) -> ndarray:
        """Shape (5, rows): the largest share of its reach that a feature takes, the distance
        from the clusters, the rarity, and the clusters' other two measures.

        The rarity is the inverse of the best overlap with a group's usage.
        """
        with Workers(threads) as workers:
            parts = workers.map(lambda span: self._measures(X[span], enough), self._batches(X))
        return np.hstack([np.empty((5, 0)), *parts])

    def _measures(self, X: Any, enough: float) -> ndarray:
        own, scattered = self._split(X)
        ranges, _, rarities, *_ = measures = np.zeros((5, len(own)))
        ranges[:] = self._shares_of_reach(own).max(axis=1, initial=0)
        if self.clusters is not None:
            own = _scaled(own, self.middle[:-1], self.half_range[:-1])
            measures[[1, 3, 4]] = self.clusters.measures(own, enough)
        if scattered is not None:
            counts = np.diff(scattered.indptr)
            np.maximum.at(ranges, np.repeat(np.arange(len(own)), counts), scattered.data)
            if self.usage is not None:
                scattered.data[:] = 1
                best = (scattered @ self.usage.T).toarray().max(axis=1)
                rarities[:] = 1 / (best / np.sqrt(np.maximum(counts, 1)) + 1 / NO_OVERLAP)
                rarities[counts == 0] = EMPTY
        return measures

    def is_sound(self, n_features: int) -> bool:
        """Whether the parts hold together, as those from a damaged file may not."""
        columns, clusters, usage = self.columns, self.clusters, self.usage
        if not (type(self.n_features) is int and self.n_features == n_features):
            return False
        width = np.size(columns)
        if not (_is_array(columns, (width,), "i") and _is_array(self.are_flags, (width,), "b")):
            return False
        shapes: list[Any] = [(self.limits, (4,))]
        by_column = self.middle, self.half_range, self.centre, self.reach
        shapes += [(part, (width + 1,)) for part in by_column]
        divisors = [self.half_range, self.reach, self.limits]
        if clusters is not None:
            if not isinstance(clusters, Clusters) or np.ndim(clusters.axes) != 3:
                return False
            count, _, depth = np.shape(clusters.axes)
            shapes += [
                (clusters.mean, (width,)),
                (clusters.tails, (2, width)),
                (clusters.components, (depth, width)),
                (clusters.shrinkage, (depth,)),
                (clusters.centres, (count, depth)),
                (clusters.axes, np.shape(clusters.axes)),
                (noise := np.array(clusters.noise), ()),
            ]
            divisors += [noise, np.array([count, depth])]
        if usage is not None:
            if not (sparse.issparse(usage) and usage.shape[0] and usage.shape[1] == n_features):
                return False
            shapes.append((usage.data, usage.data.shape))
            divisors.append(usage.data)
        return (
            all(_is_array(part, shape, "f") for part, shape in shapes)
            and all((part > 0).all() for part in divisors)
            and bool((np.diff(columns, prepend=-1, append=n_features) > 0).all())
        )

    def _batches(self, X: Any) -> list[slice]:
        width = len(self.columns) + (
            X.nnz / max(1, X.shape[0]) if sparse.issparse(X) else X.shape[1]
        )
        if self.clusters is not None:
            width += len(self.clusters.axes) + self.clusters.axes[0].size
        return tasks(X.shape[0], width + (0 if self.usage is None else self.usage.shape[0]))

    def _split(self, X: Any) -> tuple[ndarray, Any]:
        """`columns` as an array, and as CSR the others' shares of their reach."""
        scattered = None
        if len(self.columns) < self.n_features:
            scattered = without_columns(X, self.columns)
            scattered.data = np.abs(_scaled(scattered.data, self.centre[-1], self.reach[-1]))
            X = X[:, self.columns]
        return X.toarray() if sparse.issparse(X) else X, scattered

    def _shares_of_reach(self, own: ndarray) -> ndarray:
        return shares_of_reach(own, self.centre[:-1], self.reach[:-1], self.are_flags)


def shares_of_reach(X: ndarray, centre: ndarray, reach: ndarray, are_flags: ndarray) -> ndarray:
    shares = np.abs(_scaled(X, centre, reach))
    if are_flags.any():
        shares *= ~(are_flags & (X == 1))
    return shares


def _scaled(values: ndarray, origin: Any, unit: Any) -> ndarray:
    with np.errstate(over="ignore"):
        values = np.subtract(values, origin, dtype=np.float64)
        values /= unit
    return values.clip(-_FURTHEST, _FURTHEST, out=values)


def without_columns(X: Any, columns: ndarray) -> sparse.csr_array:
    """A copy in float64 that stores no zeros, and nothing in those columns."""
    rest = sparse.csr_array(X, dtype=np.float64, copy=True)
    rest.data[np.isin(rest.indices, columns)] = 0
    rest.eliminate_zeros()
    return rest


def _is_array(part: Any, shape: tuple[int, ...], kind: str) -> bool:
    """Of finite values."""
    is_array = isinstance(part, ndarray) and part.dtype.kind == kind and part.shape == shape
    return is_array and bool(np.isfinite(part).all())

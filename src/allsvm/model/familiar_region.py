"""Where the training rows lay, as plain data that holds none of them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray
from scipy import sparse

from allsvm.runtime.threads import serial_blas, tasks

# The familiarity of a row that lies on the region's edge.
LEAST_FAMILIAR = 0.5
# Half ranges. Anything further out counts as this far, so that no square overflows.
_FURTHEST = 1e30
# Added to the squared distance from the centre of all rows, which divides.
_NEAR_THE_CENTRE = 4.0
# The rarity of a row that shares no scattered feature with any group, and of one that has none.
NO_OVERLAP, EMPTY = 1000.0, 2000.0


@dataclass(frozen=True, eq=False)
class Clusters:
    """Ellipsoids, each around many rows, in the space of the principal components of all rows.

    mean : (columns,), and components : (dimensions, columns), orthonormal
    shrinkage : (dimensions,), the share of a square that the spread of all rows accounts for
    centres : (clusters, dimensions)
    axes : (clusters, axes, dimensions), each as long as the root of its own such share
    noise : the variance in every other direction
    """

    mean: ndarray
    components: ndarray
    shrinkage: ndarray
    centres: ndarray
    axes: ndarray
    noise: float

    def distances(self, rows: ndarray) -> ndarray:
        """The squared Mahalanobis distance to the nearest cluster, over the distance to all rows.

        The division forgives what is rare in every class, such as a blot in a corner, and so
        brings out a row that has usual parts in an unusual mix. Far rows still score high.
        """
        rows = rows - self.mean
        points, squares = rows @ self.components.T, np.einsum("ij,ij->i", rows, rows)
        centres, axes = self.centres.astype(np.float64), self.axes.astype(np.float64)
        along = points @ axes.reshape(-1, axes.shape[2]).T
        along = along.reshape(len(rows), *axes.shape[:2])
        along -= np.einsum("kad,kd->ka", axes, centres)
        to_each = squares[:, None] - 2 * points @ centres.T + (centres * centres).sum(axis=1)
        to_each -= np.einsum("ika,ika->ik", along, along)
        to_all = np.abs(squares - points**2 @ self.shrinkage) / self.noise
        return np.abs(to_each).min(axis=1) / self.noise / np.sqrt(to_all + _NEAR_THE_CENTRE)


@dataclass(frozen=True, eq=False)
class FamiliarRegion:
    """A row is familiar if it passes three tests: of its ranges, its distance and its overlap.

    columns : (columns,), ascending: the features that have a range of their own
        The others are *scattered*: like words, they are zero in most rows.
    middle, half_range : (columns + 1,), and last those that the scattered features share
    reach : (columns + 1,), how many half ranges from its middle a value may be
    clusters : of `columns`, in half ranges from their middle. None if the rows were too few.
    usage : (groups of rows, features) CSR, or None
        How much each group uses each scattered feature. Its rows have length 1.
    limits : (2,), of the last two `measures`. That of the first is 1.
    """

    n_features: int
    columns: ndarray
    middle: ndarray
    half_range: ndarray
    reach: ndarray
    clusters: Clusters | None
    usage: Any
    limits: ndarray

    def familiarity(self, X: Any) -> ndarray:
        """From 0 to 1 for each row of X, a finite float array or a canonical CSR matrix."""
        ranges, *others = self.measures(X) / np.append(1, self.limits)[:, None]
        # Within their ranges, rows are told apart far better by the other two tests.
        return 1 / (1 + np.max([ranges * (ranges > 1), *others], axis=0))

    def is_familiar(self, X: Any) -> ndarray:
        return self.familiarity(X) >= LEAST_FAMILIAR

    def out_of_range(self, X: Any) -> ndarray:
        """Shape (features,): in how many rows of X each feature is out of its range."""
        counts = np.zeros(self.n_features, np.int64)
        for span in self._batches(X):
            own, scattered = self._split(X[span])
            counts[self.columns] += (np.abs(own) > self.reach[:-1]).sum(axis=0)
            if scattered is not None:
                np.add.at(counts, scattered.indices[scattered.data > 1], 1)
        return counts

    def measures(self, X: Any) -> ndarray:
        """Shape (3, rows): the largest share of its reach that a feature takes, the distance
        from the clusters, and the rarity: the inverse of the best overlap with a group's usage.
        """
        measures = np.zeros((3, X.shape[0]))
        with serial_blas:
            for span in self._batches(X):
                own, scattered = self._split(X[span])
                ranges, distances, rarities = measures[:, span]
                ranges[:] = (np.abs(own) / self.reach[:-1]).max(axis=1, initial=0)
                if self.clusters is not None:
                    distances[:] = self.clusters.distances(own)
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
        if not (isinstance(columns, ndarray) and columns.ndim == 1 and columns.dtype.kind == "i"):
            return False
        width = len(columns)
        shapes: list[Any] = [(self.limits, (2,))]
        shapes += [(part, (width + 1,)) for part in (self.middle, self.half_range, self.reach)]
        divisors = [self.half_range, self.reach, self.limits]
        if clusters is not None:
            if not isinstance(clusters, Clusters) or np.ndim(clusters.axes) != 3:
                return False
            count, _, depth = np.shape(clusters.axes)
            shapes += [
                (clusters.mean, (width,)),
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
            all(_is_finite(part, shape) for part, shape in shapes)
            and all((part > 0).all() for part in divisors)
            and bool((np.diff(columns, prepend=-1, append=n_features) > 0).all())
        )

    def _batches(self, X: Any) -> list[slice]:
        width = len(self.columns) + (
            X.nnz / max(1, X.shape[0]) if sparse.issparse(X) else X.shape[1]
        )
        width += 0 if self.clusters is None else self.clusters.axes[..., 0].size
        return tasks(X.shape[0], width + (0 if self.usage is None else self.usage.shape[0]))

    def _split(self, X: Any) -> tuple[ndarray, Any]:
        """`columns` in half ranges from their middle, and as CSR the others' shares of reach."""
        scattered = None
        with np.errstate(over="ignore"):
            if len(self.columns) < self.n_features:
                scattered = without_columns(X, self.columns)
                scattered.data = np.abs(scattered.data - self.middle[-1])
                scattered.data /= self.half_range[-1] * self.reach[-1]
                X = X[:, self.columns]
            own = (X.toarray() if sparse.issparse(X) else X) - self.middle[:-1]
            own /= self.half_range[:-1]
        return own.clip(-_FURTHEST, _FURTHEST, out=own), scattered


def without_columns(X: Any, columns: ndarray) -> sparse.csr_array:
    """A copy in float64 that stores no zeros, and nothing in those columns."""
    rest = sparse.csr_array(X, dtype=np.float64, copy=True)
    rest.data[np.isin(rest.indices, columns)] = 0
    rest.eliminate_zeros()
    return rest


def _is_finite(part: Any, shape: tuple[int, ...]) -> bool:
    is_array = isinstance(part, ndarray) and part.dtype.kind == "f" and part.shape == shape
    return is_array and bool(np.isfinite(part).all())

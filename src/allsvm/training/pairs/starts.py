"""Between the multipliers of all pairs, by rival, and each pair's coefficients or warm start."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray
from scipy import sparse

from allsvm.runtime.compiled import compiled
from allsvm.training.one_part import WarmStart, factor_at


def coefficients_of(alpha: ndarray, classes: ndarray, starts: ndarray) -> tuple[ndarray, Any]:
    """The support vectors, and the pairs' coefficients on them. See `Pairs` for `alpha`."""
    is_support, count = alpha.any(axis=0), np.count_nonzero(alpha)
    index = np.int32 if count < 2**31 else np.int64
    arrays = np.empty(count + 1), np.empty(count + 1, index), np.empty(len(classes) + 1, index)
    _fill_coefficients(alpha, classes, starts, is_support.cumsum() - 1, *arrays)
    support = np.flatnonzero(is_support)
    shape = len(classes), len(support)
    return support, sparse.csr_array((arrays[0][:-1], arrays[1][:-1], arrays[2]), shape)


@compiled
def _fill_coefficients(
    alpha: ndarray,
    classes: ndarray,
    starts: ndarray,
    column_of: ndarray,
    values: ndarray,
    columns: ndarray,
    ends: ndarray,
) -> None:
    ends[0] = count = 0
    for number in range(len(classes)):
        first, second = classes[number, 0], classes[number, 1]
        for label, rival, sign in ((first, second - 1, 1.0), (second, first, -1.0)):
            for row in range(starts[label], starts[label + 1]):
                values[count], columns[count] = sign * alpha[rival, row], column_of[row]
                count += alpha[rival, row] != 0
        ends[number + 1] = count


@dataclass(frozen=True, eq=False)
class PairStarts(Sequence[WarmStart | None]):
    """The warm starts of every pair, without an object for each. They are their coefficients."""

    classes: ndarray  # (pairs, 2)
    class_starts: ndarray
    support: ndarray
    coefficients: Any
    intercept: ndarray
    C: float
    growth: ndarray
    others: Mapping[int, WarmStart | None]  # Those of pairs that the general solver had last.

    def __len__(self) -> int:
        return len(self.classes)

    def __getitem__(self, number: Any) -> Any:
        (first, second), starts, given = self.classes[number], self.class_starts, self.coefficients
        own = slice(given.indptr[number], given.indptr[number + 1])
        if number in self.others or own.start == own.stop:
            return self.others.get(number)
        rows, values = self.support[given.indices[own]], given.data[own]
        sizes = starts[first + 1] - starts[first], starts[second + 1] - starts[second]
        places = rows - np.where(values > 0, starts[first], starts[second] - sizes[0])
        shape, intercept = (int(sum(sizes)), 1), self.intercept[number]
        return WarmStart(shape, places, abs(values), intercept, self.C, self.growth[number])

    def write_to(self, alpha: ndarray, C: float) -> ndarray:
        """The multipliers of all but the `others`. Returns the intercepts that go with them."""
        given = self.coefficients
        numbers = np.repeat(np.arange(len(self)), np.diff(given.indptr))
        rivals = np.where(given.data > 0, self.classes[numbers, 1] - 1, self.classes[numbers, 0])
        factors = factor_at(C, self.C, self.growth)
        alpha[rivals, self.support[given.indices]] = abs(given.data) * factors[numbers]
        return self.intercept * np.maximum(factors, 1.0)[:, None]

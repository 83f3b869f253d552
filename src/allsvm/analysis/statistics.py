"""Intervals and tests for scores, where folds overlap or the rows of a group err together."""

import math
from typing import NamedTuple

import numpy as np
from scipy import stats

from allsvm.analysis.outer_folds import OuterFold

LEVEL = 0.05


class Estimate(NamedTuple):
    """A mean, half the width of its interval, and the p-value of its being 0."""

    mean: float
    radius: float
    p_value: float

    @property
    def is_real(self) -> bool:
        return self.p_value < LEVEL


def estimate(values: np.ndarray, folds: list[OuterFold], n_tests: int = 1) -> Estimate:
    """Nadeau and Bengio's corrected resampled t, for one value a fold.

    The folds share training rows, so the mean's variance is s²(1/folds + test/train), not s²/folds.
    Bonferroni's factor makes the 95 % hold for `n_tests` such estimates together.
    """
    n_test = np.mean([len(fold.test) for fold in folds])
    n_train = np.mean([len(fold.train) for fold in folds])
    # Scores move in steps of one row, so folds that happen to agree do not prove a spread of 0.
    spread = max(np.std(values, ddof=1), 1 / n_test)
    error = spread * np.sqrt(1 / len(folds) + n_test / n_train)
    mean, t = float(np.mean(values)), stats.t(len(folds) - 1)
    radius = error * t.isf(LEVEL / 2 / n_tests)
    return Estimate(mean, float(radius), min(1.0, 2 * n_tests * float(t.sf(abs(mean) / error))))


def accuracy_interval(right: np.ndarray, groups: np.ndarray | None = None) -> tuple[float, float]:
    """Wilson's 95 % interval."""
    share, (n, z) = float(right.mean()), _independent_rows(right, groups)
    centre = share + z * z / (2 * n)
    half = z * math.sqrt(share * (1 - share) / n + z * z / (4 * n * n))
    low, high = np.clip(np.array([centre - half, centre + half]) / (1 + z * z / n), 0, 1).tolist()
    return min(low, share), max(high, share)  # Rounding can leave an end a hair short of 0 or 1.


def recalls_beat_luck(confusion: np.ndarray, right: np.ndarray, groups: np.ndarray | None) -> bool:
    """A model that finds a rare class may be useful, and yet less accurate than ignoring it.

    Luck names each class as often as the model does.
    """
    weight = _independent_rows(right, groups)[0] / len(right)
    sizes = confusion.sum(axis=1)
    found, luck = confusion.diagonal()[sizes > 0], (confusion.sum(axis=0) / sizes.sum())[sizes > 0]
    sizes = sizes[sizes > 0]
    error = math.sqrt(np.sum(luck * (1 - luck) / (weight * sizes)))
    return bool(np.sum(found / sizes - luck) > stats.norm.ppf(0.995) * error)


def _independent_rows(right: np.ndarray, groups: np.ndarray | None) -> tuple[float, float]:
    """Their number, and the 95 % quantile. Rows of a group err together, so count as fewer."""
    share, n, z = float(right.mean()), float(len(right)), stats.norm.ppf(0.975)
    if groups is None:
        return n, z
    excess = np.bincount(np.unique(groups, return_inverse=True)[1], right - share)
    if len(excess) == 1 or share in (0, 1):
        return len(excess), z
    variance = (excess @ excess) / n**2 * len(excess) / (len(excess) - 1)
    n = share * (1 - share) / max(variance, share * (1 - share) / n)
    return n, stats.t.ppf(0.975, len(excess) - 1)

"""How far each column's values go: the range of most rows, and a bound in standard deviations."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from allsvm.model.familiar_region import shares_of_reach
from allsvm.training.familiarity.clusters import FEWEST_IN_A_GROUP

# Standard deviations. A long tail counts in a range up to the first, and a bound is at the second.
_LONGEST_TAIL, _BOUND = 12, 32
# A column that varies in a smaller share of rows is rare: its usual values are near its bound.
_RARE_SHARE = 1 / 200
# A sample tells too little of a rare flag's deviation. Whatever it is, the flag is 0 or 1.
_FLAG_BOUND = 0.01
# The share of ordinary rows that the bounds of the common columns may reject, and of the rare ones.
_FALSE_ALARMS = np.array([0.015, 0.01])
_TINY = np.finfo(float).tiny


class Bounds(NamedTuple):
    """Each part has shape (columns,).

    users : the rows that differ from the median, and so show how far the column goes
    are_flags : whether all values are 0 or 1. Then a 1 is never out of bounds.
    """

    centre: ndarray
    reach: ndarray
    users: ndarray
    are_rare: ndarray
    are_flags: ndarray

    def excesses(self, X: ndarray) -> ndarray:
        """Shape (2, rows): the largest share of its reach that a common column takes, and the
        most users of a rare column that is out of bounds, or -1.
        """
        shares = shares_of_reach(X, self.centre, self.reach, self.are_flags)
        users = np.where(shares[:, self.are_rare] > 1, self.users[self.are_rare], -1)
        common = shares.max(axis=1, where=~self.are_rare, initial=0)
        return np.array([common, users.max(axis=1, initial=-1)])

    def ends(self, held_out: ndarray) -> tuple[ndarray, ndarray]:
        """Wide enough for rows with those `excesses`. The rarest columns are freed first."""
        widening, too_few = 1, 0
        if (n_rows := held_out.shape[1]) > 1:
            n_alarms = 1 + (_FALSE_ALARMS * n_rows).astype(int)
            widening, too_few = np.sort(held_out)[[0, 1], -1 - n_alarms]
        of_rare = np.where(self.users > too_few, 1, np.inf)
        factor = np.where(self.are_rare, of_rare, max(1, widening))
        return self.centre - factor * self.reach, self.centre + factor * self.reach


def bounds_of(X: ndarray, ordered: ndarray, counts: ndarray) -> Bounds:
    """Each row of X stands for `counts` training rows. `ordered` has its columns sorted."""
    users, are_flags = _users(ordered), ((X == 0) | (X == 1)).all(axis=0)
    mean, deviation = _moments(X, counts)
    deviation[users == 0] = np.median(deviation[users > 0]) if users.any() else np.inf
    are_rare = users <= max(_few(len(ordered)), _RARE_SHARE * len(ordered))
    is_rare_flag = are_flags & (users + 1 < _RARE_SHARE * len(ordered))
    reach = np.where(is_rare_flag, _FLAG_BOUND, np.maximum(_BOUND * deviation, _TINY))
    return Bounds(np.where(is_rare_flag, 0, mean), reach, users, are_rare, are_flags)


def ranges_of(ordered: ndarray) -> tuple[ndarray, ndarray]:
    """Each column's low and high end, which one stray row does not move."""
    stray = int(len(ordered) >= FEWEST_IN_A_GROUP)
    low, high = ordered[stray], ordered[-1 - stray]
    ordered = ordered.clip(low, high)
    size = np.maximum(np.maximum(-low, high), _TINY)
    mean, deviation = _moments(ordered, np.ones(len(ordered)))
    has_two_values = ((ordered == low) | (ordered == high)).all(axis=0)
    tail = np.where(has_two_values, np.inf, _LONGEST_TAIL * deviation)
    # Flags, shares and the weights of words can be anything from 0 to 1, however seldom they are.
    are_weights = (low == 0) & (high > 0) & (high <= 1) & (ordered[len(ordered) // 2] == 0)
    low, high = np.maximum(low, mean - tail), np.minimum(high, mean + tail)
    high[are_weights] = 1
    # The range of a column that varies seldom, if ever, is unknown. It gets that of the others.
    is_known = are_weights | (_users(ordered) > _few(len(ordered)))
    usual = np.median((high - low)[is_known]) if is_known.any() else 1.0
    room = np.where(is_known, 0, np.maximum(usual - (high - low), 1e-6 * size))
    return low - room, high + room


def rounded(low: ndarray, high: ndarray) -> tuple[ndarray, ndarray]:
    """The middle and half range, of ends that are moved outwards so as to be no row's values."""
    half = np.maximum(high / 2 - low / 2, np.spacing(np.abs(high)))
    step = 2.0 ** np.maximum(np.floor(np.log2(half)) - 3, -1000)
    low, high = np.floor(low / step) * step, np.ceil(high / step) * step
    return low / 2 + high / 2, np.maximum(high / 2 - low / 2, step)


def _few(n_rows: int) -> int:
    return min(FEWEST_IN_A_GROUP, n_rows // 4)


def _users(ordered: ndarray) -> ndarray:
    median = ordered[(len(ordered) - 1) // 2]
    slack = 1e-12 * np.abs(median)
    return np.count_nonzero((ordered < median - slack) | (ordered > median + slack), axis=0)


def _moments(X: ndarray, counts: ndarray) -> tuple[ndarray, ndarray]:
    """The means and standard deviations, with no square that overflows."""
    size, total = np.maximum(np.abs(X).max(axis=0), _TINY), counts.sum()
    squares = X / size
    squares -= (mean := counts @ squares / total)
    np.square(squares, out=squares)
    # The furthest row counts once, as the rows that were not sampled may have none like it.
    surplus = (counts[squares.argmax(axis=0)] - 1) * squares.max(axis=0)
    return size * mean, size * np.sqrt(np.abs(counts @ squares - surplus) / total)

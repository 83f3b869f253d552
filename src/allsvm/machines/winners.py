"""Compiled decoding, of the rows whose class no error within a bound can change.

`sums` is (outputs, rows) and lacks the intercept. `errors` has a bound for each row, beside which
a few roundings of the outputs' own size are allowed for. A row that is not finite is in doubt.
"""

import numpy as np
from numpy import ndarray

from allsvm.runtime.compiled import compiled

IN_DOUBT = -1
# Of a total, in machine epsilons: five standard deviations after forty additions.
_ROUNDINGS = 16
# Rows go through in blocks, whose scratch stays in the core's cache.
_ROWS_A_BLOCK = 128


def winners_of(sums: ndarray, intercept: ndarray, errors: ndarray, n_voted_on: int = 0) -> ndarray:
    """Each row's largest output, or `IN_DOUBT`. A single output stands for f₁ − f₀.

    With `n_voted_on` classes, the outputs are the votes of all pairs r < s in order.
    """
    winners = np.empty(sums.shape[1], np.int32)
    scratch = np.empty((3 + n_voted_on, _ROWS_A_BLOCK), sums.dtype)
    arrays = [np.ascontiguousarray(each, sums.dtype) for each in (sums, intercept, errors)]
    (_by_votes if n_voted_on else _by_argmax)(*arrays, scratch, winners)
    return winners


@compiled(inner=True, sees_nan=True)
def _widened(error: float, size: float, intercept: ndarray) -> float:
    return error + intercept.dtype.type(_ROUNDINGS * np.finfo(intercept.dtype).eps) * size


@compiled(sees_nan=True)
def _by_argmax(
    sums: ndarray, intercept: ndarray, errors: ndarray, scratch: ndarray, winners: ndarray
) -> None:
    best, second, sizes = scratch[0], scratch[1], scratch[2]
    is_difference = len(sums) == 1
    for first in range(0, winners.size, _ROWS_A_BLOCK):
        found, bounds = winners[first : first + _ROWS_A_BLOCK], errors[first:]
        for i in range(found.size):
            best[i], second[i], sizes[i], found[i] = 0 if is_difference else -np.inf, -np.inf, 0, 0
        for t in range(len(sums)):
            line, offset, number = sums[t, first:], intercept[t], np.int32(t + is_difference)
            for i in range(found.size):
                value, top, next_best = line[i] + offset, best[i], second[i]
                lower = top if value > top else value
                found[i] = number if value > top else found[i]
                best[i] = value if value > top else top
                second[i] = lower if lower > next_best else next_best
                sizes[i] += abs(line[i]) + abs(offset)
        for i in range(found.size):
            error = _widened(bounds[i], sizes[i], intercept)
            is_sure = best[i] - second[i] > (error if is_difference else error + error)
            found[i] = found[i] if is_sure else IN_DOUBT


@compiled(sees_nan=True)
def _by_votes(
    sums: ndarray, intercept: ndarray, errors: ndarray, scratch: ndarray, winners: ndarray
) -> None:
    """Mostly one class beats all the others. Only the other rows' votes are counted."""
    n_classes, sizes, least = len(scratch) - 3, scratch[0], scratch[3:]
    for first in range(0, winners.size, _ROWS_A_BLOCK):
        found, bounds, pair = winners[first : first + _ROWS_A_BLOCK], errors[first:], 0
        least[:], sizes[:], found[:] = np.inf, 0, IN_DOUBT
        for r in range(n_classes):
            own = least[r]
            for s in range(r + 1, n_classes):
                line, offset, rival = sums[pair, first:], intercept[pair], least[s]
                for i in range(found.size):
                    value, size = line[i] + offset, abs(line[i]) + abs(offset)
                    own[i] = value if value < own[i] else own[i]
                    rival[i] = -value if -value < rival[i] else rival[i]
                    sizes[i] = size if size > sizes[i] or size != size else sizes[i]
                pair += 1
        for i in range(found.size):
            sizes[i] = _widened(bounds[i], sizes[i], intercept)
        for r in range(n_classes):
            own = least[r]
            for i in range(found.size):
                found[i] = np.int32(r) if own[i] > sizes[i] else found[i]
        for i in range(found.size):
            if found[i] == IN_DOUBT and sizes[i] < np.inf:
                found[i] = _counted(sums, intercept, first + i, sizes[i], least)


@compiled(inner=True)
def _counted(sums: ndarray, intercept: ndarray, row: int, error: float, tally: ndarray) -> int:
    """One row's winner. `tally` gets each class's sure votes, possible votes and summed outputs."""
    n_classes, pair = len(tally), 0
    for r in range(n_classes):
        tally[r, 0] = tally[r, 1] = tally[r, 2] = 0
    for r in range(n_classes):
        sure, possible, total = np.int64(tally[r, 0]), np.int64(tally[r, 1]), tally[r, 2]
        for s in range(r + 1, n_classes):
            value = sums[pair, row] + intercept[pair]
            sure, possible, total = (
                sure + (value > error),
                possible + (value >= -error),
                total + value,
            )
            tally[s, 0] += value < -error
            tally[s, 1] += value <= error
            tally[s, 2] -= value
            pair += 1
        tally[r, 0], tally[r, 1], tally[r, 2] = sure, possible, total
    winner = 0
    for r in range(n_classes):
        if (tally[r, 0], tally[r, 2]) > (tally[winner, 0], tally[winner, 2]):
            winner = r
    for r in range(n_classes):
        ahead, lead = tally[winner, 0] - tally[r, 1], tally[winner, 2] - tally[r, 2]
        # `Votes.scores` flattens large sums, and then rounds them as it adds the votes.
        flattened = 1e-14 * n_classes * (1 + abs(tally[r, 2])) * (1 + abs(tally[winner, 2]))
        if r != winner and ahead <= 0 and (ahead < 0 or lead <= 2 * n_classes * error + flattened):
            return IN_DOUBT
    return winner

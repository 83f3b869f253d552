"""Sequential minimal optimisation (SMO) of a program with one output:

    max Σ β_i target_i − ½ βᵀ G β,    lower ≤ β ≤ upper,    Σβ fixed in each of one or two groups

A step raises one β and lowers another of its group as much. So the intercept costs nothing, and
neither does the place of the kernel's origin. The first row is the one that would most like to
rise, and the second the one with which it gains most (Fan, Chen and Lin, 2005).
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from allsvm.problem.kkt import FAR
from allsvm.runtime.compiled import compiled
from allsvm.runtime.lane_search import place_of_largest, with_places
from allsvm.runtime.lanes import add, divide, larger, load, multiply, store, subtract, width, zeros

# In place of a row's number, or of its line's.
NO_ROW = -1
# Steps longer than the exact one converge faster. Much longer ones zigzag.
_OVER_RELAXATION = 1.3
# What rounding may leave of a multiplier that should have reached its bound, as a share of a step.
_ROUNDING = 1e-13


class SteppedRows(NamedTuple):
    """Some rows, padded to whole `Lanes` with rows that cannot move.

    Those from `residuals` on have the precision of the kernel's values. The *slope* of two rows is
    the residual of the one that rises less that of the one that falls.
    """

    beta: ndarray
    lower: ndarray
    upper: ndarray
    line_at: ndarray  # Where a row's kernel values begin in `lines`, or NO_ROW.
    residuals: ndarray  # target − output
    bars_rising: ndarray  # 0, or −FAR where β cannot rise
    bars_falling: ndarray  # The same, where it cannot fall.
    waits_rising: ndarray  # Those two of a row that waits for its line, and is barred until then.
    waits_falling: ndarray
    diagonal: ndarray
    lines: ndarray


@compiled(inner=True)
def set_beta(rows: SteppedRows, i: int, beta: float) -> None:
    rows.beta[i] = beta
    rows.bars_rising[i] = 0.0 if beta < rows.upper[i] else -FAR
    rows.bars_falling[i] = 0.0 if beta > rows.lower[i] else -FAR


@compiled(inner=True)
def set_waiting(rows: SteppedRows, i: int, waits: bool) -> None:
    set_beta(rows, i, rows.beta[i])
    rows.waits_rising[i] = rows.bars_rising[i] if waits else -FAR
    rows.waits_falling[i] = rows.bars_falling[i] if waits else -FAR
    if waits:
        rows.bars_rising[i] = rows.bars_falling[i] = -FAR


@compiled(inner=True, inline=False)
def take_steps(
    rows: SteppedRows, split: int, size: int, goal: float, most: int
) -> tuple[int, int, float]:
    """Step the groups `0:split` and `split:size` in turn, until no slope is over `goal`.

    It ends sooner after `most` steps, or at a row that has no line. Returns that row or NO_ROW, the
    number of steps, and the lowest curvature that it met, as a share of the rows' own values.
    """
    beta, lower, upper, line_at, residuals, bars_rising, bars_falling, _, _, _, lines = rows
    n_groups, n_settled, count, lowest, at_i, at_j, step = 1 + (split < size), 0, 0, 0.0, 0, 0, 0.0
    first, last = 0, split
    while n_settled < n_groups:
        i = _move_residuals(rows, first, last, at_i, at_j, step)
        if n_groups > 1:  # The other group's turn.
            first, last = (split, size) if last == split else (0, split)
            i = _move_residuals(rows, first, last, at_i, at_j, step)
        step, n_settled = 0.0, n_settled + 1
        if count >= most or first == last or bars_rising[i]:
            continue
        if line_at[i] == NO_ROW:
            return i, count, lowest
        j, steepest = _best_partner(rows, first, last, i)
        slope = 0.0 if bars_falling[j] else np.float64(residuals[i] - residuals[j])
        if not (slope > goal or slope > 0 and residuals[i] - residuals[steepest] > goal):
            continue
        if line_at[j] == NO_ROW:
            return j, count, lowest

        at_i, at_j = line_at[i], line_at[j]
        own_i, own_j = np.float64(lines[at_i + i]), np.float64(lines[at_j + j])
        curvature = own_i + own_j - lines[at_i + j] - lines[at_j + i]
        if curvature < 0:
            lowest = min(lowest, curvature / (abs(own_i) + abs(own_j) + 1e-300))
        above, below = upper[i] - beta[i], beta[j] - lower[j]
        step = min(_OVER_RELAXATION * slope / max(curvature, 1e-300), above, below)
        reach, count, n_settled = step * (1 + _ROUNDING), count + 1, 0
        set_beta(rows, i, upper[i] if reach >= above else beta[i] + step)
        set_beta(rows, j, lower[j] if reach >= below else beta[j] - step)
    return NO_ROW, count, lowest


@compiled(inner=True)
def _move_residuals(
    rows: SteppedRows, first: int, last: int, at_i: int, at_j: int, step: float
) -> int:
    """Returns the row with the largest residual of those that can rise."""
    residuals, lines = rows.residuals, rows.lines
    best = with_places(subtract(zeros(residuals), 2 * FAR), first)
    for k in range(first, last, width(residuals)):
        moved = load(residuals, k)
        if step:
            difference = subtract(load(lines, at_j + k), load(lines, at_i + k))
            moved = add(moved, multiply(difference, step))
            store(residuals, k, moved)
        best = larger(with_places(add(moved, load(rows.bars_rising, k)), k), best)
    return place_of_largest(best)


@compiled(inner=True)
def _best_partner(rows: SteppedRows, first: int, last: int, i: int) -> tuple[int, int]:
    """The row with the largest slope² / curvature, and the one with the largest slope."""
    residuals, lines, at = rows.residuals, rows.lines, rows.line_at[i]
    none, level, own = zeros(residuals), residuals[i], lines[at + i]
    best = steepest = with_places(subtract(none, 1.0), first)
    least = 1e-7 * abs(own) + 1e-20
    for k in range(first, last, width(residuals)):
        slope = larger(add(subtract(load(rows.bars_falling, k), load(residuals, k)), level), none)
        curvature = add(add(multiply(load(lines, at + k), -2.0), load(rows.diagonal, k)), own)
        gain = divide(multiply(slope, slope), larger(curvature, least))
        best, steepest = larger(with_places(gain, k), best), larger(with_places(slope, k), steepest)
    return place_of_largest(best), place_of_largest(steepest)

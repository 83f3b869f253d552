"""Which rows get their lines next: the worst violators of those that wait, from both sides."""

from numpy import ndarray

from allsvm.problem.kkt import FAR
from allsvm.runtime.compiled import compiled
from allsvm.runtime.lane_search import place_of_largest, with_places
from allsvm.runtime.lanes import add, larger, load, store, subtract, width, zeros
from allsvm.solvers.smo.steps import SteppedRows

# The share of the largest slope that a waiting row must have. Less makes lines that are not needed,
# and more takes steps that newcomers undo.
_WORTH_A_LINE = 0.6


@compiled(inner=True, inline=False)
def choose_newcomers(
    rows: SteppedRows, first: int, last: int, goal: float, chosen: ndarray, leaders: ndarray
) -> tuple[int, float]:
    """Returns how many it put in `chosen`, and the largest slope of two rows of one group.

    None is chosen unless one has a slope of over `goal`. `leaders` is scratch for two `Lanes`.
    """
    residuals, lanes = rows.residuals, width(rows.residuals)
    none = with_places(subtract(zeros(residuals), 2 * FAR), first)
    rising = falling = new_rising = new_falling = none
    for k in range(first, last, lanes):
        own = load(residuals, k)
        rising = larger(with_places(add(load(rows.bars_rising, k), own), k), rising)
        falling = larger(with_places(subtract(load(rows.bars_falling, k), own), k), falling)
        new_rising = larger(with_places(add(load(rows.waits_rising, k), own), k), new_rising)
        new_falling = larger(
            with_places(subtract(load(rows.waits_falling, k), own), k), new_falling
        )
    store(leaders, 0, new_rising)
    store(leaders, lanes, new_falling)
    i = place_of_largest(larger(rising, new_rising))
    j = place_of_largest(larger(falling, new_falling))
    top = residuals[i] + max(rows.bars_rising[i], rows.waits_rising[i])
    bottom = residuals[j] - max(rows.bars_falling[j], rows.waits_falling[j])

    count, least, misses, side = 0, max(goal, _WORTH_A_LINE * (top - bottom)), 0, 0
    while count < chosen.size and misses < 2:
        k = place_of_largest(load(leaders, side * lanes))
        bars = rows.waits_falling if side else rows.waits_rising
        if leaders[side * lanes + k % lanes] < -FAR / 2 or bars[k]:  # None is left.
            slope = 0.0
        else:
            slope = top - residuals[k] if side else residuals[k] - bottom
        if slope > least:
            # A free row is on both sides.
            rows.waits_rising[k] = rows.waits_falling[k] = -FAR
            leaders[side * lanes + k % lanes] = -2 * FAR
            # Once lines are being made, more cost nothing.
            chosen[count], count, misses, least = k, count + 1, 0, (top - bottom) / 2
        else:
            misses += 1
        side = 1 - side
    return count, float(top - bottom)

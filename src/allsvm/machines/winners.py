"""Compiled decoding, of the rows whose class no error within a bound can change.

`sums` is (outputs, rows) and lacks the intercept. `errors` has a bound for each row, beside which
a few roundings of the outputs' own size are allowed for. A row that is not finite is in doubt.
"""

from typing import Any

import numpy as np
from numpy import ndarray

from allsvm.runtime.compiled import compiled
from allsvm.runtime.lanes import (
    BYTES,
    absolute,
    add,
    divide,
    if_above,
    larger,
    larger_size,
    load,
    multiply,
    smaller,
    spread,
    store,
    subtract,
    width,
    zeros,
)

IN_DOUBT = -1
# Of a total, in machine epsilons: five standard deviations after forty additions.
_ROUNDINGS = 16


def winners_of(
    sums: ndarray,
    intercept: ndarray,
    errors: ndarray,
    n_voted_on: int = 0,
    first_wins: bool = False,
) -> ndarray:
    """Each row's largest output, or `IN_DOUBT`. A single output stands for f₁ − f₀.

    With `n_voted_on` classes, the outputs are the votes of all pairs r < s in order. A tie goes to
    the largest sum of outputs, unless the `first_wins`.
    """
    lanes, n_rows, dtype = BYTES // sums.itemsize, len(errors), sums.dtype
    sums, errors = np.ascontiguousarray(sums), np.ascontiguousarray(errors, dtype)
    if n_rows < lanes:
        sums, errors = _with_slack(sums, lanes), _with_slack(errors, lanes)
    winners, tally = np.empty(max(n_rows, lanes), dtype), np.empty((3 * n_voted_on, lanes), dtype)
    _decode(sums, intercept.astype(dtype), errors, first_wins, tally, winners)
    return winners[:n_rows].astype(np.intp)


def _with_slack(values: ndarray, slack: int) -> ndarray:
    """A copy that may be read past its end, by lanes whose results nobody wants."""
    memory = np.zeros(values.size + slack, values.dtype)
    memory[: values.size] = values.ravel()
    return memory[: values.size].reshape(values.shape)


@compiled
def _decode(
    sums: ndarray,
    intercept: ndarray,
    errors: ndarray,
    first_wins: bool,
    tally: ndarray,
    winners: ndarray,
) -> None:
    """Each class's score has a range. A winner's lowest must pass the second of the highest."""
    lanes, n_rows, n_voted_on, zero = width(sums), errors.size, len(tally) // 3, zeros(sums)
    eps, is_difference = np.finfo(sums.dtype).eps, len(sums) == 1 and not n_voted_on
    for head in range(0, n_rows, lanes):
        first = max(0, min(head, n_rows - lanes))
        bound, size = load(errors, first), zero
        lowest = highest = second = add(zero, -np.inf)
        winner, number = zero, add(zero, is_difference)
        if is_difference:
            lowest = highest = zero
        if n_voted_on:
            size = _count_votes(sums, intercept, first, bound, tally)
            bound = multiply(add(bound, multiply(size, _ROUNDINGS * eps)), n_voted_on)
        for c in range(n_voted_on or len(sums)):
            if n_voted_on:
                wins, losses = load(tally, 3 * c * lanes), load(tally, (3 * c + 1) * lanes)
                total, room = load(tally, (3 * c + 2) * lanes), 4 * n_voted_on * eps
                least = most = add(zero, -0.5 * c / n_voted_on)
                if not first_wins:
                    least, most = _tie_break(subtract(total, bound)), _tie_break(add(total, bound))
                low = subtract(add(wins, least), room)
                high = add(subtract(most, losses), n_voted_on - 1)
            else:
                value, offset = load(sums, c * n_rows + first), intercept[c]
                own_size, size = add(absolute(value), abs(offset)), larger_size(size, value)
                error = add(bound, multiply(own_size, _ROUNDINGS * eps))
                low, high = subtract(add(value, offset), error), add(add(value, offset), error)
            winner, lowest = if_above(low, lowest, number, winner), larger(low, lowest)
            second, highest = larger(second, smaller(high, highest)), larger(high, highest)
            number = add(number, 1)
        doubt, size = add(zero, IN_DOUBT), larger_size(size, bound)
        winner = if_above(lowest, second, winner, doubt)
        store(winners, first, if_above(add(zero, 1e30), size, winner, doubt))


@compiled(inner=True)
def _count_votes(sums: ndarray, intercept: ndarray, first: int, bound: Any, tally: ndarray) -> Any:
    """`tally` gets each class's sure wins, sure losses and summed outputs, for one panel of rows.

    Returns the size of the largest sum or intercept, doubled.
    """
    lanes, n_classes, pair, zero = width(sums), len(tally) // 3, 0, zeros(sums)
    one, size, relative = add(zero, 1), zero, 2 * _ROUNDINGS * np.finfo(sums.dtype).eps
    for place in range(0, tally.size, lanes):
        store(tally, place, zero)
    for own in range(0, tally.size, 3 * lanes):
        wins, losses = load(tally, own), load(tally, own + lanes)
        total = load(tally, own + 2 * lanes)
        for rival in range(own + 3 * lanes, 3 * n_classes * lanes, 3 * lanes):
            value, offset = load(sums, pair * sums.shape[1] + first), spread(intercept, pair)
            size = larger_size(larger_size(size, value), offset)
            # Near zero, the sum is as large as the intercept.
            value, error = add(value, offset), add(bound, multiply(absolute(offset), relative))
            won = if_above(value, error, one, zero)
            lost = if_above(subtract(zero, error), value, one, zero)
            wins, losses, total = add(wins, won), add(losses, lost), add(total, value)
            store(tally, rival, add(load(tally, rival), lost))
            store(tally, rival + lanes, add(load(tally, rival + lanes), won))
            store(tally, rival + 2 * lanes, subtract(load(tally, rival + 2 * lanes), value))
            pair += 1
        store(tally, own, wins)
        store(tally, own + lanes, losses)
        store(tally, own + 2 * lanes, total)
    return larger_size(size, add(size, size))


@compiled(inner=True)
def _tie_break(totals: Any) -> Any:
    """That of `Votes.scores`."""
    return divide(totals, multiply(add(absolute(totals), 1), 3))

"""Coordinate ascent on a block's Gram matrix.

A sweep measures every active multiplier, and then steps, in a random order, the rows that violate
most. A step adds one line of the Gram matrix to each output that it touches.
"""

import time
from typing import NamedTuple

import numpy as np
from numpy import ndarray, uint32, uint64

from allsvm.problem.constraints import Constraints
from allsvm.problem.kkt import FAR, max_violation, sum_violation
from allsvm.runtime.compiled import compiled, prefetch
from allsvm.runtime.deadline import WORK_BETWEEN_CHECKS
from allsvm.runtime.lanes import BYTES, add, add_product, aligned, load, spread, store, width
from allsvm.solvers.coordinate.active import ActiveMultipliers
from allsvm.solvers.coordinate.row_step import RowScratch, enter, members_violation, step_row
from allsvm.solvers.intercept.penalty import VIOLATION_PER_PULL, largest_imbalance
from allsvm.solvers.subproblem import CentredGram, Subproblem

# A row is due a step at this share of the largest violation. Higher takes fewer and better steps,
# and more sweeps.
_DUE = 0.44
# At these shares of that, a row is looked at again in its turn, and a multiplier joins in a step.
_WORTH_A_LOOK, _WORTH_A_MOVE = 0.5, 0.32
# In multiply-adds: what a gradient costs, and a step beside its lines of the Gram matrix.
_PRICE_OF_A_GRADIENT, _PRICE_OF_A_STEP = 30, 2200


class _Outputs(NamedTuple):
    """Outputs under the centred kernel, with the intercept, and how gradients read them.

    Multiplier v's gradient is margins[v] − Σ_q factors[q, v] · values[places[q, v]].
    """

    values: ndarray  # (working outputs × stride,); output t of row i is at t × stride + i
    centring: ndarray  # (rows,), what centring adds to each line of the Gram matrix
    margins: ndarray
    places: ndarray
    factors: ndarray


class _Equality(NamedTuple):
    """The method of multipliers for Σβ = 0, as `Penalty` explains it."""

    intercept: ndarray
    imbalance: ndarray
    rho: float
    travel: float  # How far its updates may move the intercept in all.
    centring_error: float  # How far a gradient can be from the true one, for each unit of Σβ.


class _Scratch(NamedTuple):
    violations: ndarray  # By multiplier. Under "max" a row's first stands for the row.
    order: ndarray  # The multipliers that get a turn in this sweep.
    scalars: ndarray  # Three numbers, in the Gram matrix's precision.
    row: RowScratch


def ascend_on_gram(
    sub: Subproblem,
    active: ActiveMultipliers,
    target: float,
    travel: float,
    budget: float,
    deadline: float,
    curvature: float = 1.0,
) -> tuple[float, float]:
    """Sweep until no active multiplier violates by over `target`, or `budget` is spent.

    `travel` is how far the intercept may move. The kernel is taken to be `curvature` times what it
    is, and so are the changes to `sub.scores`. Returns the violation left and the work done.
    """
    table, penalty, dtype = sub.problem.constraints, sub.penalty, sub.scores.dtype
    (n_working, n_rows), count = sub.scores.shape, len(active.alpha)
    # An odd number of cache lines between outputs keeps them from evicting each other.
    stride = 16 * (-(-n_rows // 16) | 1)
    values, centring, margins, violations, scalars = aligned(
        dtype, n_working * stride, n_rows, count, count, 3
    )
    shape = table.shared_outputs.shape[1] + table.outputs.shape[2], count
    outputs = _Outputs(values, centring, margins, np.empty(shape, uint32), np.empty(shape, dtype))
    _index_outputs(table, active, stride, outputs)
    centring[:], by_output = sub.gram.own - sub.gram.to_centre, values.reshape(n_working, stride)
    _add_offsets(sub.scores, centring, curvature * penalty.imbalance, sub.intercept, 1, by_output)

    error = max(sub.problem.program.sensitivity, 2.0) * float(np.abs(centring).max())
    equality = _Equality(sub.intercept, penalty.imbalance, penalty.rho, travel, curvature * error)
    scratch = _Scratch(violations, np.empty(count + 1, uint32), scalars, RowScratch.of(table))
    fixed = table, active, sub.gram, curvature, outputs, equality, scratch
    left, spent = np.inf, 0.0
    while left > target and spent < budget and not (spent and time.monotonic() > deadline):
        # Steps under "max" can take several times as long as their price says.
        allowed = min(budget - spent, WORK_BETWEEN_CHECKS / 10)
        left, work = _sweeps(*fixed, target, allowed)
        spent += work

    _add_offsets(by_output, centring, curvature * penalty.imbalance, sub.intercept, -1, sub.scores)
    np.maximum.at(active.violations, active.rows, violations.astype(np.float64))
    active.write_to(sub.alpha)
    return left, spent


@compiled
def _sweeps(
    table: Constraints,
    active: ActiveMultipliers,
    gram: CentredGram,
    curvature: float,
    outputs: _Outputs,
    equality: _Equality,
    scratch: _Scratch,
    target: float,
    budget: float,
) -> tuple[float, float]:
    (intercept, imbalance, rho, travel, _), (violations, order, _, row) = equality, scratch
    is_max, n_rows, stride = table.is_max, len(gram.matrix), outputs.values.size // intercept.size
    seed, spent, least_travel = int(budget) & 0xFFFF, 0.0, min(travel, 1.0) / 100
    excess = largest_imbalance(table.metric, imbalance)
    while True:
        left = worst = _measure(active, outputs, is_max, violations)
        spent += _PRICE_OF_A_STEP / 10 + _PRICE_OF_A_GRADIENT * violations.size
        if travel > 0:
            left = max(worst + equality.centring_error * excess, VIOLATION_PER_PULL * rho * excess)
        if left <= target or spent >= budget:
            return left, spent

        # Once only Σβ is off, even small steps are needed to take it up.
        due = max(_DUE * worst, target * (0.6 if worst > target else 0.05))
        count = _list_above(violations, _WORTH_A_LOOK * due, order)
        seed, turn = _shuffle(order, count, seed), np.int64(0)
        while turn < count:
            i, turn = active.rows[order[turn]], turn + 1
            n = _enter_row(active, outputs, i, is_max, _WORTH_A_MOVE * due, row)
            if members_violation(row, n, is_max, active.row_costs[i]) <= due:
                turn = _next_due(active, outputs, order, turn, count, is_max, due)
                continue
            own_value = curvature * (gram.matrix[i, i] - 2 * gram.to_centre[i] + gram.own) + rho
            n_terms = step_row(table, active, i, own_value, row, n)
            scratch.scalars[0] = rho / curvature - gram.to_centre[i]
            for k in range(n_terms):
                imbalance[row.outputs[k]] += row.amounts[k]
                row.amounts[k] *= curvature
                intercept[row.outputs[k]] += scratch.scalars[0] * row.amounts[k]
            # The line of the next row that still looks due is fetched meanwhile.
            turn = _next_due(active, outputs, order, turn, count, is_max, due)
            following = gram.matrix[active.rows[order[min(turn, count - 1)]]]
            _add_line(gram.matrix[i], following, outputs, stride, scratch, n_terms)
            spent += n_terms * n_rows + _PRICE_OF_A_STEP

        # The multiplier of Σβ = 0 is updated as soon as that is a fair part of what is wrong.
        excess = largest_imbalance(table.metric, imbalance)
        if travel > 0 and (worst <= target or rho * excess > worst / 4):
            travel -= max(rho * excess, least_travel)
            for t in range(intercept.size):
                intercept[t] += rho * imbalance[t]
                line, shift = (
                    outputs.values[t * stride :],
                    gram.matrix.dtype.type(rho * imbalance[t]),
                )
                for place in range(n_rows):
                    line[place] += shift


@compiled(inner=True)
def _measure(
    active: ActiveMultipliers, outputs: _Outputs, is_max: bool, violations: ndarray
) -> float:
    """Fill `violations`, which holds the gradients on the way. Returns the largest."""
    gradient = outputs.margins
    for q in range(len(outputs.places)):
        for v in range(violations.size):
            violations[v] = (
                gradient[v] - outputs.factors[q, v] * outputs.values[outputs.places[q, v]]
            )
        gradient = violations
    for i in range(active.labels.size if is_max else 0):
        first, last = active.starts[i], active.starts[i + 1]
        own = violations[first:last]
        of_row = max_violation(own, active.alpha[first:last], active.row_costs[i], own)
        for k in range(own.size):
            own[k] = -FAR if k else of_row
    for v in range(0 if is_max else violations.size):
        violations[v] = sum_violation(violations[v], active.alpha[v], active.upper[v])
    worst = violations.dtype.type(0)
    for v in range(violations.size):
        worst = max(worst, violations[v])
    return np.float64(worst)


@compiled(inner=True)
def _list_above(violations: ndarray, least: float, order: ndarray) -> int:
    count, bar = 0, violations.dtype.type(least)
    for v in range(violations.size):
        order[uint64(count)] = v
        count += violations[v] > bar
    return count


@compiled(inner=True)
def _shuffle(order: ndarray, count: int, seed: int) -> int:
    """Steps in a fixed order can be hundreds of times slower. Returns the next seed."""
    for k in range(count - 1, 0, -1):
        seed = (seed * 1664525 + 1013904223) & 0xFFFFFFFF
        here, other = uint64(k), uint64((seed * (k + 1)) >> 32)
        order[here], order[other] = order[other], order[here]
    return seed


@compiled(inner=True)
def _gradient(outputs: _Outputs, v: int) -> float:
    gradient = outputs.margins[v]
    for q in range(len(outputs.places)):
        gradient -= outputs.factors[q, v] * outputs.values[outputs.places[q, v]]
    return gradient


@compiled(inner=True)
def _enter_row(
    active: ActiveMultipliers,
    outputs: _Outputs,
    i: int,
    is_max: bool,
    least: float,
    row: RowScratch,
) -> int:
    """Enter and count row i's multipliers that violate by over `least`. Each costs a line."""
    n = np.int64(0)
    for v in range(active.starts[i], active.starts[i + 1]):
        gradient = _gradient(outputs, v)
        enter(row, n, active, v, gradient)
        n += is_max | (sum_violation(gradient, active.alpha[v], active.upper[v]) > least)
    return int(n)


@compiled(inner=True)
def _next_due(
    active: ActiveMultipliers,
    outputs: _Outputs,
    order: ndarray,
    turn: int,
    count: int,
    is_max: bool,
    due: float,
) -> int:
    """The first turn from here on whose multiplier is due. Most no longer are by their turn.

    Under "max" one multiplier cannot tell, so that is this turn.
    """
    while turn < count and not is_max:
        v = order[uint64(turn)]
        if sum_violation(_gradient(outputs, v), active.alpha[v], active.upper[v]) > due:
            break
        turn += 1
    return turn


@compiled(inner=True)
def _add_line(
    line: ndarray,
    next_line: ndarray,
    outputs: _Outputs,
    stride: int,
    scratch: _Scratch,
    n_terms: int,
) -> None:
    """Each output that a step touched grows by its amount × (line + centring + scalars[0])."""
    values, centring, scalars, row = outputs.values, outputs.centring, scratch.scalars, scratch.row
    lanes, whole = width(line), line.size - line.size % width(line)
    for term in range(0, n_terms, 2):  # Two outputs share one reading of the line.
        other = min(term + 1, n_terms - 1)
        scalars[1], scalars[2] = row.amounts[term], row.amounts[other]
        first, second = row.outputs[term] * stride, row.outputs[other] * stride
        shift, a, b = spread(scalars, 0), spread(scalars, 1), spread(scalars, 2)
        for k in range(0, whole, lanes):
            prefetch(next_line, k)
            if BYTES > 64:  # Then a load spans two cache lines.
                prefetch(next_line, k + lanes // 2)
            value = add(add(load(line, k), shift), load(centring, k))
            store(values, first + k, add_product(load(values, first + k), a, value))
            if other > term:
                store(values, second + k, add_product(load(values, second + k), b, value))
        for k in range(uint64(whole), uint64(line.size)):
            one = line[k] + scalars[0] + centring[k]
            values[uint64(first) + k] += scalars[1] * one
            if other > term:
                values[uint64(second) + k] += scalars[2] * one


@compiled
def _index_outputs(
    table: Constraints, active: ActiveMultipliers, stride: int, outputs: _Outputs
) -> None:
    n_own = active.outputs.shape[1]
    for v in range(active.rows.size):
        i = active.rows[v]
        y = active.labels[i]
        outputs.margins[v] = table.margins[y, active.columns[v]]
        for p in range(n_own):
            outputs.places[p, v] = active.outputs[v, p] * stride + i
            outputs.factors[p, v] = active.values[v, p]
        for p in range(table.shared_outputs.shape[1]):
            outputs.places[n_own + p, v] = table.shared_outputs[y, p] * stride + i
            outputs.factors[n_own + p, v] = table.shared_values[y, p]


@compiled
def _add_offsets(
    source: ndarray,
    centring: ndarray,
    imbalance: ndarray,
    intercept: ndarray,
    sign: int,
    target: ndarray,
) -> None:
    """From scores to outputs under the centred kernel, or with a `sign` of −1, back."""
    real = centring.dtype.type
    for t in range(intercept.size):
        slope, level = real(sign * imbalance[t]), real(sign * intercept[t])
        for i in range(centring.size):
            target[t, i] = source[t, i] + (slope * centring[i] + level)

"""The sweeps of one stage of coordinate ascent.

A sweep measures the active multipliers in a random order, and steps the rows that violate by a fair
share of the worst in the last sweep. Between sweeps come momentum, and the intercept's moves.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray, uint64

from allsvm.problem.constraints import Constraints
from allsvm.problem.kkt import FAR, max_violation, sum_violation
from allsvm.runtime.compiled import compiled
from allsvm.solvers.coordinate.active import ActiveMultipliers, BlockArrays, shuffle
from allsvm.solvers.coordinate.cells import (
    PRICE_OF_A_STEP,
    Cells,
    add_level,
    aligned_zeros,
    take_step,
)
from allsvm.solvers.coordinate.momentum import Trail, leap, slope_of_last_move, trail_from
from allsvm.solvers.coordinate.row_step import RowScratch, enter, row_scratch, step_row
from allsvm.solvers.intercept.penalty import VIOLATION_PER_PULL, largest_imbalance

# In multiply-adds.
PRICE_OF_A_GRADIENT = 20
# A row is due a step at this share of the largest violation. Higher takes fewer and better steps,
# and more sweeps. At a share of that, another of its multipliers joins in the step.
_DUE, _WORTH_A_MOVE = 0.44, 0.5
# Multipliers are measured so many at a time, in a random order of chunks: steps in a fixed order
# can be hundreds of times slower. Shorter chunks mix better, and are slower to measure.
_CHUNK = 16
# The steps between two leaps, for each free multiplier. With fewer, their noise is extrapolated.
_STEPS_A_LEAP = 0.15
# After so many moves of the intercept, a stage leaves Σβ to the next.
_MOST_PULLS = 100


class Stage(NamedTuple):
    """Sweeps take the violation from `worst` to `goal`."""

    worst: float
    goal: float
    is_checked: bool  # Whether a sweep with no steps must show that they have.
    curvature: float  # The kernel is taken to be so many times what it is.
    rho: float
    travel: float  # How far the method of multipliers may take each intercept.
    centring_error: float  # How far a gradient can be from the true one, for each unit of Σβ.
    nudge: float  # If above zero, they end only once `can_balance`.


class _Scratch(NamedTuple):
    gradient: ndarray  # (multipliers,), as the last sweep saw them; zero after a step
    chunks: ndarray  # The first multiplier of each, in the order of this sweep.
    queue: ndarray  # The multipliers that have been given a turn in it.
    row: RowScratch


@compiled(allocates=True)
def sweep(
    table: Constraints,
    block: BlockArrays,
    active: ActiveMultipliers,
    cells: Cells,
    stage: Stage,
    travelled: ndarray,
    budget: float,
) -> tuple[float, float, int]:
    """Returns the violation that is left, the multiply-adds spent, and the number of steps.

    `travelled` is how far each intercept has already been taken, and grows.
    """
    count, goal, travel, worst = active.rows.size, stage.goal, stage.travel, stage.worst
    chunks, queue = np.empty(-(-count // _CHUNK), np.uint32), np.empty(count + 1, np.uint32)
    for k in range(chunks.size):
        chunks[k] = k * _CHUNK
    row, trail = row_scratch(block.alpha.shape[1]), trail_from(block, active, cells)
    scratch = _Scratch(aligned_zeros(cells.moves, count), chunks, queue, row)
    pulls, least_due = np.zeros((3, block.intercept.size)), (0.6 if travel else 0.95) * goal
    seed, spent, is_check = np.int64(budget) & 0xFFFF, 0.0, False
    n_steps = last_leap = n_leaps = n_free = n_landed = n_pulls = 0
    while True:
        due, seed = FAR if is_check else max(_DUE * worst, least_due), shuffle(chunks, seed)
        worst, taken, landed, work = _sweep(table, block, active, cells, stage, scratch, due)
        n_steps, n_landed = n_steps + taken, n_landed + landed
        spent += work + PRICE_OF_A_STEP + PRICE_OF_A_GRADIENT * count
        excess = _excess(table, block, travelled, travel) if n_pulls < _MOST_PULLS else 0.0
        left = max(worst + stage.centring_error * excess, VIOLATION_PER_PULL * stage.rho * excess)
        is_stuck = left <= goal and excess > 0 and stage.nudge > 0
        is_stuck = is_stuck and not can_balance(block, active, stage.nudge)
        is_check = left <= goal and not is_stuck
        if is_check and not (taken and stage.is_checked):
            return left, spent, n_steps
        if spent >= budget:
            return max(left, 1.01 * goal), spent, n_steps
        if is_check:
            continue
        if not taken and due == least_due:  # Only Σβ is off, and smaller steps must take it up.
            least_due = max(0.7 * least_due, 0.05 * goal)

        if n_steps > last_leap + _STEPS_A_LEAP * n_free + 4:
            # Momentum starts afresh once it leads downhill, or while most steps end at a bound.
            slope, n_free = slope_of_last_move(active, trail, scratch.gradient)
            n_leaps = n_leaps + 1 if slope > 0 and 2 * n_landed < n_steps - last_leap else 0
            last_leap, n_landed, momentum = n_steps, 0, min(n_leaps / (n_leaps + 2), 0.98)
            spent += leap(
                table, block, active, cells, trail, row, stage.curvature, stage.rho, momentum
            )

        # The multiplier of Σβ = 0 is updated as soon as that is a fair part of what is wrong.
        if excess and (worst <= goal or stage.rho * excess > _DUE * worst):
            most, n_pulls = travel if is_stuck else max(worst, goal), n_pulls + 1
            _choose_pulls(block.imbalance, pulls, stage.rho, most, travelled, travel)
            _pull_intercept(table, block, cells, trail, pulls[0])


@compiled
def _sweep(
    table: Constraints,
    block: BlockArrays,
    active: ActiveMultipliers,
    cells: Cells,
    stage: Stage,
    scratch: _Scratch,
    due: float,
) -> tuple[float, int, int, float]:
    """Step the rows that violate by over `due` in their turn.

    Returns the largest violation that it saw, the number of steps, how many of those ended at a
    bound, and the multiply-adds that they took.
    """
    queue, row, is_max, real = scratch.queue, scratch.row, table.is_max, cells.moves.dtype.type
    worst, bar, n_steps, n_landed, work = real(0), real(due), 0, 0, 0.0
    n_chunks = head = tail = uint64(0)
    n_own = table.outputs.shape[2]
    while True:
        # The row after this one is known in time to fetch its line.
        while tail < head + uint64(2) and n_chunks < uint64(scratch.chunks.size):
            v, n_chunks = uint64(scratch.chunks[n_chunks]), n_chunks + uint64(1)
            last = min(v + uint64(_CHUNK), uint64(active.rows.size))
            while v < last:
                scratch.gradient[v] = gradient = _gradient(active, cells, v)
                queue[tail] = v
                if is_max:  # One multiplier cannot tell, so each row's first gets a turn.
                    tail += uint64(v == active.starts[active.rows[v]])
                else:
                    violation = _violation(active, v, gradient)
                    worst, tail = max(worst, violation), tail + uint64(violation > bar)
                v += uint64(1)
        if head == tail:
            return np.float64(worst), n_steps, n_landed, work
        v, head = uint64(queue[head]), head + uint64(1)
        if not (is_max or _violation(active, v, _gradient(active, cells, v)) > bar):
            continue
        i = active.rows[v]
        n = _enter_row(active, cells, i, -np.inf if is_max else _WORTH_A_MOVE * due, row)
        if is_max:
            of_row = max_violation(row.gradient[:n], row.old[:n], block.row_costs[i], row.new[:n])
            worst = max(worst, real(of_row * active.weights[v]))
            if not of_row * active.weights[v] > due:
                continue
        softness, squares = 0.0, 1e-6 if n_own > 1 else FAR
        for k in range(uint64(n)):
            member = row.members[k]
            scratch.gradient[member] *= is_max
            if table.is_squared:
                softness = max(softness, active.softness[member])
            for q in range(n_own if n_own > 1 else 0):
                squares += active.factors[q, member] ** 2 * table.metric[active.outputs[q, member]]
        y, cost = uint64(block.labels[i]), block.row_costs[i]
        step_row(table, y, cost, active.own_values[v], softness, squares, row, n)
        following = queue[min(head, tail - uint64(1))]
        work += take_step(
            table, block, active, cells, stage.curvature, stage.rho, row, n, following
        )
        n_steps += 1
        n_landed += (row.new[0] == 0) | (row.new[0] == row.upper[0])


@compiled(inner=True)
def _gradient(active: ActiveMultipliers, cells: Cells, v: int) -> float:
    """Most codes have one or two terms, and a loop over those would take twice as long."""
    factors, places, moves, q = active.factors, active.cells, cells.moves, uint64(2)
    gradient = active.first_gradient[v] - factors[0, v] * moves[places[0, v]]
    if len(places) > 1:
        gradient -= factors[1, v] * moves[places[1, v]]
    while q < uint64(len(places)):
        gradient -= factors[q, v] * moves[places[q, v]]
        q += uint64(1)
    if active.softness.size:
        gradient -= moves.dtype.type(active.softness[v] * active.alpha[v])
    return gradient


@compiled(inner=True)
def _violation(active: ActiveMultipliers, v: int, gradient: float) -> float:
    return active.weights[v] * sum_violation(gradient, active.alpha[v], active.upper[v])


@compiled(inner=True)
def _enter_row(
    active: ActiveMultipliers, cells: Cells, i: int, least: float, row: RowScratch
) -> int:
    """Enter and count row i's multipliers that violate by over `least`. Each costs a line."""
    n = uint64(0)
    for v in range(uint64(active.starts[i]), uint64(active.starts[i + uint64(1)])):
        gradient = _gradient(active, cells, v)
        enter(row, n, active, v, gradient)
        n += uint64(_violation(active, v, gradient) > least)
    return int(np.int64(n))


@compiled(allocates=True)
def can_balance(block: BlockArrays, active: ActiveMultipliers, nudge: float) -> bool:
    """Whether each output's free multipliers can take its Σβ, with no gradient moved by `nudge`."""
    room, largest, is_enough = np.zeros(block.imbalance.size), 0.0, True
    for v in range(active.rows.size):
        alpha, largest = active.alpha[v], max(largest, active.alpha[v])
        most = min(alpha, active.upper[v] - alpha, nudge / abs(active.own_values[v]))
        for q in range(len(active.outputs)):
            room[active.outputs[q, v]] += most * abs(active.factors[q, v])
    for t in range(room.size):
        is_enough &= abs(block.imbalance[t]) <= room[t] + 1e-12 * largest
    return is_enough


@compiled
def _excess(table: Constraints, block: BlockArrays, travelled: ndarray, travel: float) -> float:
    """The largest Σβ of an output whose intercept may still follow it."""
    largest_imbalance(table.metric, block.imbalance)
    largest = 0.0
    for t in range(travelled.size):
        if (travelled[t] if block.imbalance[t] > 0 else -travelled[t]) < 0.999 * travel:
            largest = max(largest, abs(block.imbalance[t]))
    return largest


@compiled
def _choose_pulls(
    imbalance: ndarray, pulls: ndarray, rho: float, most: float, travelled: ndarray, travel: float
) -> None:
    """The intercept moves by ρ·Σβ. Where an output's Σβ stays put, its moves double, up to `most`.

    `pulls` keeps each output's move, the multiple of ρ·Σβ that it is, and that Σβ.
    """
    moves, gains, before = pulls[0], pulls[1], pulls[2]
    for t in range(moves.size):
        excess = imbalance[t]
        is_stuck = abs(excess - before[t]) < 0.1 * abs(excess)
        gains[t] = max(1.0, min(2 * gains[t], most / (rho * abs(excess)))) if is_stuck else 1.0
        end = min(max(travelled[t] + gains[t] * rho * excess, -travel), travel)
        moves[t], travelled[t], before[t] = end - travelled[t], end, excess


@compiled
def _pull_intercept(
    table: Constraints, block: BlockArrays, cells: Cells, trail: Trail, moves: ndarray
) -> None:
    largest_imbalance(table.metric, moves)  # Takes off what no code can see.
    for t in range(moves.size):
        block.intercept[t] += moves[t]
        trail.intercept[t] += moves[t]
        add_level(cells, cells.moves, np.uint32(t), moves[t])
        add_level(cells, trail.moves, np.uint32(t), moves[t])

"""A block's coordinate ascent, as one compiled call.

Each *stage* measures all the block's multipliers, centres the kernel amid the rows that matter,
chooses ρ and the active multipliers, and sweeps those until the violation has fallen to a tenth.

A step gains its violation squared over its row's distance from the centre squared, so a far row
can violate hugely and gain nothing. Violations are therefore weighted by nearness. Far rows are
settled at the very end, by steps that are too small to disturb the others.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from allsvm.problem.constraints import Constraints, add_beta, fill_gradients
from allsvm.problem.kkt import FAR, fill_violations
from allsvm.runtime.compiled import compiled
from allsvm.solvers.coordinate.active import BlockArrays, choose_active
from allsvm.solvers.coordinate.cells import add_steps, catch_up, make_cells
from allsvm.solvers.coordinate.sweeps import PRICE_OF_A_GRADIENT, Stage, can_balance, sweep
from allsvm.solvers.intercept.balance import spread_imbalance
from allsvm.solvers.intercept.centring import Centre, centre_amid
from allsvm.solvers.intercept.penalty import (
    VIOLATION_PER_PULL,
    largest_imbalance,
    rho_for,
    trust_radius,
)

# A stage cuts the violation to this share. To go further, multipliers are better chosen afresh.
_STAGE = 0.1
# It also ends once it has cost so many times its setting up, and this share of all before it.
# Shorter ones shed idle multipliers sooner, and lose their momentum more often.
_SETUPS_A_STAGE, _GROWTH = 6, 0.5
# A multiplier is active within this share of the largest violation of having one. With less, a
# sweep is cheaper, but more multipliers are left out that then need another stage.
_REACH = 0.2
# Beyond so many margins a block's rows all pull one way. With the usual ρ they would run up a Σβ
# that harms other rows more than the block helps, so ρ is this many typical squared distances.
_FAR_OFF, _FAR_RHO = 4.0, 2.0
# With fewer rows than this for each output, a block seldom sees both sides of an intercept. It
# would mend its violations by that alone, and the next block would throw it back.
_ROWS_AN_OUTPUT = 8
# Among blocks, bounds count as this many times smaller: a looser Σβ costs rounds at a small C.
_AMONG_BLOCKS = 5
# ρ's share of that distance just before Σβ is made exact. It doubles whenever that was too soon.
_CLOSING_RHO = 0.2
# Making it exact may move one multiplier's own gradient by so many times the goal.
_NUDGE = 3.0


class Task(NamedTuple):
    """Cut the violation to a `share` of what it is, or to `goal`, in `budget` multiply-adds."""

    share: float
    goal: float
    budget: float
    overshoot: float  # Steps go so many times as far as they should, once the optimum is near.
    closes_at: float  # At a goal this low, it checks every multiplier and makes Σβ exact.
    spent: float  # On this block so far.
    is_whole: bool  # Whether the block has all the problem's rows.
    has_intercept: bool
    unit: float  # Like the two that follow, see `Penalty`.
    mean_cost: float
    least_rho: float
    sensitivity: float  # See `Program`.


class Pace(NamedTuple):
    """What one stage tells the next."""

    rho: float
    own: float  # k(c, c), for its centre c, or zero if the block has had none
    typical: float  # A row's squared distance from c.
    n_steps: int


@compiled(allocates=True)
def ascend(
    table: Constraints, block: BlockArrays, task: Task, pace: Pace, lines: ndarray
) -> tuple[float, float, float, tuple[float, float, float, int]]:
    """Returns the violation that is left, the goal, the multiply-adds spent and the `Pace`.

    `lines` is room for those of packed cells. Any overshoot leaves the scores untrue.
    """
    gradient, violations = np.empty(block.alpha.shape), np.empty(block.alpha.shape)
    price_of_measuring = 3.0 * PRICE_OF_A_GRADIENT * gradient.size + 4e5
    # Blocks differ, and Σβ outlives them, so most of their scale is that of the earlier ones.
    earlier = 0.0 if task.is_whole else pace.typical
    goal, spent, is_done, curvature, share = task.goal, 0.0, False, 1.0, 0.0
    n_closings, roam, most_roam = 0, 0.0, task.unit * (100 if task.is_whole else 0.1)
    cover = 1.0 if task.is_whole else min(1.0, len(gradient) / len(block.scores) / _ROWS_AN_OUTPUT)
    travelled, radius = np.zeros(block.intercept.size), 0.0
    while True:
        excess = largest_imbalance(table.metric, block.imbalance)
        pull = VIOLATION_PER_PULL * pace.rho * excess
        largest = max(_measure(table, block, block.scores, gradient, violations), pull)
        if is_done:  # A later block sees to what the last stage has not seen.
            return min(largest, goal), goal, spent, pace[:]
        if spent and (spent >= task.budget or not (largest > goal or 0 < roam < most_roam)):
            return largest, goal, spent, pace[:]

        centre = centre_amid(block.gram, block.violations, task.has_intercept, block.to_centre)
        typical = centre.typical**0.25 * (earlier or centre.typical) ** 0.75 or earlier
        weights = _weights(centre, 2 * typical + pace.rho)
        worst = max(_largest_product(weights, block.violations), pull)
        if not spent:
            is_far = worst > _FAR_OFF * task.unit and not task.is_whole and cover == 1
            share = _FAR_RHO if is_far else 0.0
            # Far from the optimum, later blocks are more likely to undo a step than to extend it.
            curvature = 1 / task.overshoot if worst < task.unit else 1.0
        error = travel = rho = 0.0
        if worst <= goal and not roam:  # Only far rows are left.
            worst = largest
            for i in range(weights.size):
                weights[i] = 1
        elif task.has_intercept:
            error = task.sensitivity * _largest_product(weights, centre.effects)
            shift = curvature * (pace.own - centre.with_last)
            if (error + abs(shift)) * excess > worst / 100:
                # The outputs at the new centre stay what they were about the last one.
                for t in range(table.n_weighted):
                    block.intercept[t] += shift * block.imbalance[t]
                scores = _centred_scores(table, block, centre.own, curvature)
                _measure(table, block, scores, gradient, violations)
                worst = max(_largest_product(weights, block.violations), pull)
            # A class may have no row in this block, and then nothing here stops its intercept.
            if task.is_whole or goal <= task.closes_at and spent or not radius:
                radius = (2 if task.is_whole else 1) * trust_radius(worst, task.unit)
                if cover < 1:
                    radius = cover**2 * min(radius, worst)
                for t in range(travelled.size):
                    travelled[t] = 0
            travel = max(radius, roam)
        if not spent:
            goal = max(task.share * worst, goal)
        if task.has_intercept:
            cost = task.mean_cost / (1 if task.is_whole else _AMONG_BLOCKS)
            rho = rho_for(centre, typical, min(worst, task.unit), cost, task.least_rho)

        aim = goal if _STAGE * worst < 3 * goal else _STAGE * worst
        closes = aim <= task.closes_at and task.has_intercept
        least = _CLOSING_RHO * 2 ** min(n_closings, 3) if closes else share * task.has_intercept
        penalty = max(rho, least * typical)
        stage = Stage(
            worst,
            aim,
            aim <= goal,
            curvature,
            penalty,
            max(travel, penalty * excess * cover**2)
            if travel
            else 0.0,  # Or Σβ could grow for ever.
            0.0 if closes else error,  # Balancing takes away about what centring adds.
            _NUDGE * goal * closes,
        )
        active, is_complete = choose_active(
            table, block, gradient, violations, weights, max(_REACH * worst, roam)
        )
        for v in range(active.rows.size):
            active.own_values[v] = curvature * centre.distances[active.rows[v]] + stage.rho
        cells, price = make_cells(block, active, centre.own, pace.n_steps, lines)
        price += price_of_measuring
        budget = max(_SETUPS_A_STAGE * price, _GROWTH * (spent + task.spent))
        budget = min(budget, max(task.budget - spent, price))
        left, work, n_steps = sweep(table, block, active, cells, stage, travelled, budget)
        spent, pace = spent + price + work, Pace(rho, centre.own, typical, n_steps)
        is_done = goal > task.closes_at and (left <= goal or not n_steps)
        catch_up(table, block, active, cells, curvature, gradient)

        # Where no multiplier that it can see takes up Σβ, the intercept must look further afield.
        roam = 0.0
        if closes and left <= aim and is_complete:
            if travel and not can_balance(block, active, stage.nudge):
                roam = 2 * travel
            else:
                _close(table, block, centre, stage, gradient)
                n_closings += travel > 0


@compiled(allocates=True)
def _measure(
    table: Constraints, block: BlockArrays, scores: ndarray, gradient: ndarray, violations: ndarray
) -> float:
    """Fill both arrays, and `block.violations`. Returns the largest violation, or zero."""
    fill_gradients(table, block.labels, scores, block.intercept, gradient)
    fill_violations(table, block.labels, block.row_costs, block.alpha, gradient, violations)
    worst = 0.0
    for i in range(len(violations)):
        of_row = -FAR
        for j in range(violations.shape[1]):
            of_row = max(of_row, violations[i, j])
        block.violations[i], worst = of_row, max(worst, of_row)
    return worst


@compiled(allocates=True)
def _centred_scores(
    table: Constraints, block: BlockArrays, own: float, curvature: float
) -> ndarray:
    """The block's under the centred kernel, but for what the intercept holds."""
    scores = block.scores.copy()
    for t in range(table.n_weighted):
        for i in range(scores.shape[1]):
            scores[t, i] += curvature * block.imbalance[t] * (own - block.to_centre[i])
    return scores


@compiled(allocates=True)
def _weights(centre: Centre, near: float) -> ndarray:
    """Rows within a squared distance of `near` weigh 1."""
    weights = np.empty(centre.distances.size)
    for i in range(weights.size):
        distance = centre.distances[i]
        weights[i] = np.sqrt(near / distance) if distance > near > 0 else 1.0
    return weights


@compiled
def _largest_product(weights: ndarray, values: ndarray) -> float:
    largest = 0.0
    for i in range(weights.size):
        largest = max(largest, weights[i] * values[i])
    return largest


@compiled(allocates=True)
def _close(
    table: Constraints, block: BlockArrays, centre: Centre, stage: Stage, old: ndarray
) -> None:
    """Make Σβ exact, and offset what that adds to all scores alike. `old` is scratch."""
    most, added = np.empty(len(old)), np.zeros(block.imbalance.size)
    for i in range(len(old)):
        most[i] = 2 * stage.nudge / abs(centre.distances[i] + stage.rho)
        for j in range(old.shape[1]):
            old[i, j] = block.alpha[i, j]
    rows = np.empty(len(old), np.int64)
    count = spread_imbalance(
        table, block.labels, block.row_costs, block.alpha, block.imbalance, most, rows
    )
    for i in rows[:count]:
        add_beta(table, block.labels[i], block.alpha[i], old[i], added)
    for t in range(added.size):
        block.imbalance[t] += added[t]
        block.intercept[t] -= centre.own * added[t] * (t < table.n_weighted)
    add_steps(table, block, old, stage.curvature)

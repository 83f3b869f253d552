"""Rounds of Newton's method: the choice of a working set, and the memory for steps on it."""

import numpy as np
from numpy import ndarray

from allsvm.problem.kkt import FAR
from allsvm.runtime.compiled import compiled
from allsvm.runtime.deadline import WORK_BETWEEN_CHECKS
from allsvm.runtime.vectors import ROTATION, TILE
from allsvm.solvers.primal.conjugate import ConjugateGradients
from allsvm.solvers.primal.features import make_canonical
from allsvm.solvers.primal.hessian import BATCH, Moves, Scratch
from allsvm.solvers.primal.iterate import Iterate
from allsvm.solvers.primal.newton_steps import (
    NEEDS_DIRECTION,
    PAUSED,
    PROGRESS,
    SOLVED,
    WENT_FAR,
    Vectors,
    prices,
    take_steps,
)
from allsvm.solvers.settings import Settings

# A larger factor would take over a third of a second, in which nothing can stop it.
_LARGEST_FACTOR = 4096
# At first a gradient of one margin moves a multiplier by this share of its likely size.
_FIRST_SIGMA = 0.4
# See hessian.py. More slows the intercept, and less costs Woodbury's identity its digits.
_DAMPING = 1e-5
# Steps cost about this many passes over all rows before their working set is chosen afresh.
_PASSES_A_ROUND = 3
# A gradient is expected to move by this share of its last move, or of those before it, which fade
# by the second figure in a round. A round is cut short if any moves `_TRUST` times as far as that.
_REACH, _MEMORY, _TRUST = 0.6, 0.3, 3


class NewtonRounds:
    """From `begin` on, the weights differ from `of_alpha`, Σ β x, until a round has solved."""

    def __init__(self, iterate: Iterate) -> None:
        self.iterate, self._now = iterate, np.zeros(1, PROGRESS)[0]
        now, rows, program = self._now, iterate.rows, iterate.problem.program
        now["longest"], now["read_price"] = rows.norms.max() ** 0.5, iterate.read_price
        now["iterations"], now["largest_factor"] = 30, min(_LARGEST_FACTOR, len(iterate.weights))
        span = program.code_span
        sums_to_zero = (
            not program.centred
            and span.shape[1] < len(span)
            and abs(span.sum(axis=0)).max(initial=0) < 1e-12
        )
        now["n_solved"] = max(1, rows.n_outputs - sums_to_zero)

    def price_of_a_step(self, n_free: int) -> float:
        iterate, table = self.iterate, self.iterate.problem.constraints
        count = min(n_free, len(iterate.weights))
        entries = count * (table.outputs.shape[2] + table.shared_outputs.shape[1])
        *factored, iterated = prices(iterate.rows, count, entries, table.margins.size, self._now)
        # Where coordinate steps crawl, so do conjugate gradients.
        return min(*factored, 300 * iterated) + 0.4 * iterate.pass_price

    def begin(self) -> None:
        """From weights that are Σ β x, but for the constant's."""
        iterate, now = self.iterate, self._now
        rows, table = iterate.rows, iterate.problem.constraints
        self.of_alpha = iterate.weights.copy()
        imbalance = np.ones(len(iterate.alpha)) @ iterate.problem.beta(iterate.alpha)
        self.of_alpha[iterate.at_constant] = iterate.constant * imbalance
        make_canonical(table, rows, iterate.weights)
        usual_alpha = 100 / iterate.typical_norm
        size = min(iterate.mean_cost, usual_alpha / (table.norms.max() or 1.0))
        now["sigma"] = _FIRST_SIGMA * size / min(max(iterate.violation, 0.03), 1)
        now["damping"] = _DAMPING
        now["most_imbalance"] = 1e-7 * iterate.constant * min(iterate.least_cost, usual_alpha)
        now["enough_work"], now["change"] = _PASSES_A_ROUND * iterate.pass_price, FAR
        side = int(now["largest_factor"]) + 2 * TILE
        self._scratch = Scratch(
            matrix=np.empty(side * max(side, TILE + ROTATION)),
            factor=np.empty(side * side // 2),
            right=np.empty(side),
            panels=np.empty(TILE * TILE + BATCH * rows.dense.shape[1]),
            rare=np.zeros(rows.n_rare),
            ends=np.empty(
                max(table.margins.size * (1 + 3 * table.is_max), rows.n_outputs), np.int64
            ),
        )
        self._like_weights = iterate.weights, self.of_alpha, *np.empty((3, len(self.of_alpha)))
        self._before, self._mobility = iterate.violations.copy(), np.zeros_like(iterate.violations)
        self._conjugate, self._caution = (
            ConjugateGradients(iterate),
            1.0 if iterate.alpha.any() else 10.0,
        )

    def improve(self, aim: float, settings: Settings) -> bool:
        """One round. Returns whether it has solved its working set."""
        iterate, now = self.iterate, self._now
        table, places = iterate.problem.constraints, self._choose(aim)
        working, moves = iterate.working_set(places), self._room_for_moves(len(places))
        arrays = *self._like_weights, *np.empty((5, len(places))), np.empty(len(places), bool)
        vectors = Vectors._make(arrays)
        now["aim"], now["work"], now["has_direction"], now["has_factor"] = aim, 0, False, False
        given = table, iterate.rows, working, moves, self._scratch, vectors, now
        status = take_steps(*given, WORK_BETWEEN_CHECKS)
        while status in (NEEDS_DIRECTION, PAUSED) and not settings.is_late():
            if status == NEEDS_DIRECTION:
                turns = self._conjugate.solve(moves, now, vectors.direction, settings)
                now["iterations"] += (turns - now["iterations"]) / 3
            status = take_steps(*given, now["work"] + WORK_BETWEEN_CHECKS)
        iterate.alpha.put(places, working.alpha)
        self._caution = 2 * self._caution if status == WENT_FAR else 1.0
        if status == SOLVED:
            of_constant = iterate.weights[iterate.at_constant].copy()
            iterate.weights[:] = self.of_alpha
            iterate.weights[iterate.at_constant] = of_constant
            make_canonical(table, iterate.rows, iterate.weights)
        return status == SOLVED

    def _choose(self, aim: float) -> ndarray:
        """The multipliers that would violate if their gradients moved about as they last did."""
        iterate, now, caution = self.iterate, self._now, self._caution
        least = min(iterate.violation, now["change"]) + 10 * aim
        chosen = np.empty(iterate.alpha.size, bool)
        arrays = (array.ravel() for array in (iterate.violations, self._before, self._mobility))
        most = _within_reach(
            *arrays, np.float32(caution * least), np.float32(caution * _REACH), chosen
        )
        if iterate.problem.constraints.is_max:
            by_row = chosen.reshape(iterate.alpha.shape)
            by_row |= by_row.any(axis=1, keepdims=True) & (iterate.alpha > 0)
        places = chosen.nonzero()[0]
        now["trusted"] = (
            _TRUST * caution * (least + _REACH * most) if len(places) < len(chosen) else FAR
        )
        return places

    def _room_for_moves(self, count: int) -> Moves:
        table = self.iterate.problem.constraints
        n_columns, n_own = table.outputs.shape[1:]
        most = (
            n_own * (n_columns.bit_length() if table.is_max else 1) + table.shared_outputs.shape[1]
        )
        by_move, by_entry = (
            np.empty((3, count + 1), np.uint32),
            np.empty((3, count * most), np.uint32),
        )
        return Moves(
            by_move[0],
            by_move[1],
            by_move[2],
            by_entry[0],
            np.empty(count * most),
            by_entry[1],
            by_entry[2],
        )


@compiled
def _within_reach(
    violations: ndarray,
    before: ndarray,
    mobility: ndarray,
    least: float,
    share: float,
    chosen: ndarray,
) -> float:
    """Update how far each violation has lately moved in a round. Returns the most."""
    most = np.int32(0)
    for v in range(violations.size):
        mobility[v] = max(np.float32(_MEMORY) * mobility[v], abs(violations[v] - before[v]))
        before[v], chosen[v] = violations[v], violations[v] > -least - share * mobility[v]
    for v in range(violations.size):
        most = max(most, np.float32(mobility[v]).view(np.int32))
    return float(np.int32(most).view(np.float32))

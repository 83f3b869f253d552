"""Rounds of Newton's method: the choice of a working set, and each separate program's steps."""

from functools import partial

import numpy as np
from numpy import ndarray

from allsvm.backends.weighted_sums import rounding_of_sums
from allsvm.problem.kkt import FAR
from allsvm.runtime.compiled import compiled
from allsvm.runtime.deadline import WORK_BETWEEN_CHECKS, check_time
from allsvm.runtime.threads import Workers
from allsvm.solvers.primal.conjugate import ConjugateGradients
from allsvm.solvers.primal.direction import prices
from allsvm.solvers.primal.features import make_canonical
from allsvm.solvers.primal.iterate import PRICE_OF_CALLS, Iterate
from allsvm.solvers.primal.moves import Scratch, room_for_moves, scratch_for
from allsvm.solvers.primal.newton_steps import (
    NEEDS_DIRECTION,
    PAUSED,
    PROGRESS,
    SOLVED,
    WENT_FAR,
    Vectors,
    take_steps,
)
from allsvm.solvers.primal.structure import sums_to_zero
from allsvm.solvers.settings import Settings

# A larger factor would take over a third of a second, in which nothing can stop it.
_LARGEST_FACTOR = 4096
# At first a gradient of one unit moves a multiplier by this share of its likely size.
_FIRST_SIGMA = 0.4
# A squared loss is smooth as it is, and is minimised in one go up to this C ‖x‖².
_GENTLE_COST = 1000
# Steps cost about this many passes over all rows before their working set is chosen afresh.
_PASSES_A_ROUND = 3
# A gradient is expected to move by this share of its last move, or of those before it, which fade
# by the second figure in a round. A round is cut short if any moves `_TRUST` times as far as that.
_REACH, _MEMORY, _TRUST = 0.6, 0.3, 3


class NewtonRounds:
    """From `begin` on, the weights differ from `of_alpha`, Σ β x, until a round has solved.

    Where the outputs are separate programs, each has its own σ, factor and step lengths.
    """

    def __init__(self, iterate: Iterate) -> None:
        rows, table, count = iterate.rows, iterate.table, iterate.n_programs
        self.iterate, self._table, self._rows = iterate, table, rows
        self._progress = now = np.zeros(count, PROGRESS)
        now["longest"] = iterate.largest_norm**0.5 + iterate.constant
        now["read_price"] = iterate.read_price
        now["iterations"], now["most_sigma"] = 30, FAR
        now["largest_factor"] = min(_LARGEST_FACTOR, len(iterate.weights) // count)
        now["n_solved"] = rows.n_outputs - (rows.n_outputs > 1 and sums_to_zero(iterate.problem))

    def price_of_a_step(self, n_free: int) -> float:
        iterate, table, n_programs = self.iterate, self._table, len(self._progress)
        count = min(n_free, len(iterate.weights)) // n_programs
        n_kinds = table.margins.size // n_programs
        entries = count * (table.outputs.shape[2] + table.shared_outputs.shape[1])
        *factored, iterated = prices(self._rows, count, entries, n_kinds, self._progress[0])
        # Where coordinate steps crawl, so do conjugate gradients.
        return n_programs * min(*factored, 300 * iterated) + 0.4 * iterate.pass_price

    def begin(self) -> None:
        """From weights that are Σ β x, but for the constant's."""
        iterate, now, problem = self.iterate, self._progress, self.iterate.problem
        self.of_alpha = iterate.weights.copy()
        self.of_alpha[iterate.at_constant] = iterate.constant * problem.imbalance(iterate.alpha)
        make_canonical(problem.constraints, iterate.rows, iterate.weights)
        unit, norm = iterate.unit, iterate.typical_norm * (self._table.norms.max() or 1.0)
        size = min(iterate.mean_cost, 100 * unit / norm)
        now["sigma"] = _FIRST_SIGMA * size / min(max(iterate.violation, 0.03 * unit), unit)
        if problem.program.is_squared:
            now["most_sigma"] = most = 2 * problem.row_costs.max() * self._table.costs.max()
            is_gentle = iterate.mean_cost * norm < _GENTLE_COST
            now["sigma"] = 1e6 * most if is_gentle else _GENTLE_COST / norm
        now["most_imbalance"] = 1e-7 * iterate.constant * min(iterate.least_cost, size)
        now["enough_work"] = _PASSES_A_ROUND * max(iterate.pass_price / len(now), PRICE_OF_CALLS)
        now["change"] = FAR
        self._before, self._mobility = iterate.violations.copy(), np.zeros_like(iterate.violations)
        self._caution, self._is_solved = 1.0 if iterate.alpha.any() else 10.0, [False] * len(now)
        workers = Workers() if iterate.has_threads else iterate.workers
        self._conjugate = ConjugateGradients(self._table, self._rows, workers)
        self._spare: list[tuple[Scratch, ndarray]] = []

    def improve(self, aim: float, settings: Settings, may_stop: bool) -> bool:
        """One round. Returns whether it has solved its working set.

        A fit that stops returns Σ β x. Where it `may_stop`, more steps keep that near the weights.
        """
        iterate, now, chosen = self.iterate, self._progress, self._choose(aim)
        now["aim"], now["work"], now["has_direction"] = aim, 0, False
        now["most_residual"] = iterate.unit if may_stop else FAR
        of_mass = 1e-4 * iterate.constant * iterate.alpha.sum()
        now["bearable_imbalance"] = np.maximum(of_mass, now["most_imbalance"])
        worst = enumerate(iterate.by_program)
        numbers = [t for t, violation in worst if violation > aim or not self._is_solved[t]]
        ends = iterate.for_programs(partial(self._take_steps, settings), numbers, chosen)
        self._caution = 2 * self._caution if WENT_FAR in ends else 1.0
        return all(self._is_solved)

    def _take_steps(self, settings: Settings, t: int, places: ndarray) -> int:
        if settings.is_late():  # A round may have a thousand programs.
            return PAUSED
        iterate, now, table, rows = self.iterate, self._progress[t], self._table, self._rows
        weights, of_alpha = self._weights_of(t)
        try:
            scratch, like_weights = self._spare.pop()
        except IndexError:
            scratch = scratch_for(table, rows, now["largest_factor"])
            like_weights = np.empty((3, len(weights)))
        working, moves = iterate.working_set(places), room_for_moves(table, len(places))
        like_alpha = *np.empty((5, len(places))), np.empty(len(places), bool)
        vectors = Vectors._make((weights, of_alpha, *like_weights, *like_alpha))
        given = table, rows, working, moves, scratch, vectors, now
        status = take_steps(*given, WORK_BETWEEN_CHECKS)
        while status in (NEEDS_DIRECTION, PAUSED) and not settings.is_late():
            check_time()
            if status == NEEDS_DIRECTION:
                turns = self._conjugate.solve(moves, now, vectors.direction, settings)
                now["iterations"] += (turns - now["iterations"]) / 3
            status = take_steps(*given, now["work"] + WORK_BETWEEN_CHECKS)
        self._spare.append((scratch, like_weights))
        iterate.alpha.put(places, working.alpha)
        if status == SOLVED:
            self._take_sums(t)
            if self._is_solved[t]:  # The last solution did not hold. A lower σ rounds less.
                now["sigma"] /= 2
        self._is_solved[t] = status == SOLVED
        return status

    def _weights_of(self, t: int) -> tuple[ndarray, ndarray]:
        """Those of one program, and its Σ β x."""
        count = self.iterate.n_programs
        return self.iterate.weights.reshape(count, -1)[t], self.of_alpha.reshape(count, -1)[t]

    def _take_sums(self, t: int) -> None:
        """Make a program's weights Σ β x, but for the constant's."""
        iterate, rows, (weights, of_alpha) = self.iterate, self._rows, self._weights_of(t)
        make_canonical(self._table, rows, of_alpha)
        if iterate.sums_cancel():  # Then the weights are the better sums, within rounding.
            beta = np.hsplit(iterate.problem.beta(iterate.alpha), iterate.n_programs)[t]
            rounding = rounding_of_sums(beta, iterate.largest_features).ravel()
            np.copyto(of_alpha, weights, where=np.abs(weights - of_alpha) < rounding / 4)
        width = rows.dense.shape[1]
        at_constant = slice(rows.constant, rows.n_outputs * width, width)
        weights[:], weights[at_constant] = of_alpha, weights[at_constant].copy()

    def _choose(self, aim: float) -> ndarray:
        """The multipliers that would violate if their gradients moved about as they last did."""
        iterate, now, caution = self.iterate, self._progress, self._caution
        least = min(caution * (min(iterate.violation, now["change"].max()) + 10 * aim), FAR / 10)
        chosen, share = np.empty(iterate.alpha.size, bool), caution * _REACH
        arrays = (array.ravel() for array in (iterate.violations, self._before, self._mobility))
        most = _within_reach(*arrays, np.float32(least), np.float32(share), chosen)
        if self._table.is_max:
            by_row = chosen.reshape(iterate.alpha.shape)
            by_row |= by_row.any(axis=1, keepdims=True) & (iterate.alpha > 0)
        now["trusted"] = FAR if chosen.all() else _TRUST * (least + share * most)
        return chosen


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

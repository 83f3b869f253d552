"""Rounds of coordinate steps: the choice of a working set, and the balancing that ends them."""

from functools import partial

import numpy as np
from numpy import ndarray

from allsvm.runtime.deadline import WORK_BETWEEN_CHECKS, check_time
from allsvm.solvers.intercept.balance import balance
from allsvm.solvers.primal.iterate import Iterate
from allsvm.solvers.primal.sweeps import SWEEPING, VIOLATION_PER_PULL, Sweep, ascend
from allsvm.solvers.settings import Settings

# A multiplier is in the working set within this share of the largest violation of having one.
_REACH = 0.1
# A round cuts the violation to this share, or ends once it has cost so many passes over all rows.
_STAGE, _PASSES_A_ROUND = 0.05, 2
# Most fits are done by then, and momentum would only cost them memory.
_FIRST_ROUND_WITH_MOMENTUM = 4
# Where more multipliers violate, a round takes only every so many rows, which bounds its memory.
_MOST_MULTIPLIERS = 2**22


class CoordinateRounds:
    """The weights are Σ β x throughout, but for `centre`, which is added to the constant's.

    spent : the work so far, in the units of `Iterate.pass_price`
    """

    def __init__(self, iterate: Iterate, centre: ndarray) -> None:
        self.iterate, self.centre, self.spent = iterate, centre, 0.0
        self._progress, self._rounds = np.zeros(iterate.n_programs, SWEEPING), 0
        self._progress["read_price"], self._velocity = iterate.read_price + 100, np.empty(0)

    @property
    def imbalance(self) -> ndarray:
        """Σβ, times the constant feature."""
        iterate = self.iterate
        return iterate.problem.program.canonical(iterate.weights[iterate.at_constant] - self.centre)

    @property
    def violation(self) -> float:
        return float(self._by_program().max())

    def _by_program(self) -> ndarray:
        """The multipliers' violation, or the intercept's next move if that is more."""
        iterate = self.iterate
        moves = np.abs(self.imbalance).reshape(iterate.n_programs, -1).max(axis=1)
        return np.maximum(iterate.by_program, VIOLATION_PER_PULL * iterate.constant * moves)

    def improve(self, aim: float, most_work: float, settings: Settings) -> None:
        iterate, count, self._rounds = self.iterate, self.iterate.n_programs, self._rounds + 1
        worst = self._by_program()
        chosen = iterate.violations > (-_REACH * worst).astype(np.float32)
        if (stride := 1 + np.count_nonzero(chosen) // (count * _MOST_MULTIPLIERS)) > 1:
            chosen[np.arange(len(chosen)) % stride != self._rounds % stride] = False
        if self._rounds == _FIRST_ROUND_WITH_MOMENTUM:
            self._velocity = np.zeros(iterate.alpha.size, np.float32)
        self._velocity *= chosen.ravel()[: len(self._velocity)]
        now, unit = self._progress, iterate.unit
        # A few far rows can violate by hundreds, and the others must not wait for them.
        now["goal"], now["work"] = np.maximum(_STAGE * np.minimum(worst, 3 * unit), aim / 2), 0
        now["trusted"] = 2 * np.minimum(unit if chosen.all() else worst + unit / 100, unit)
        now["turn"] = now["length"] = now["is_full"] = now["has_begun"] = 0
        numbers = (worst > aim).nonzero()[0].tolist()
        sweep = partial(self._sweep, most_work / len(numbers), settings)
        iterate.for_programs(sweep, numbers, chosen)
        self.spent += now["work"].sum() + iterate.pass_price

    def _sweep(self, most_work: float, settings: Settings, t: int, places: ndarray) -> None:
        if settings.is_late():  # A round may have a thousand programs.
            return
        iterate, now, has_momentum = self.iterate, self._progress[t], len(self._velocity) > 0
        working, count = iterate.working_set(places), iterate.n_programs
        weights, centre = iterate.weights.reshape(count, -1)[t], self.centre.reshape(count, -1)[t]
        momentum = np.empty((3, len(places) * has_momentum))
        if has_momentum:
            momentum[0] = self._velocity[places]
        by_row = np.empty(len(working.rows), np.uint32), np.empty(len(working.rows))
        by_output = centre, centre.copy(), np.empty(len(centre))
        by_constraint = np.empty((2, iterate.alpha.shape[1]))
        sweep = Sweep._make((*by_row, *by_output, *by_constraint, *momentum))
        sweep_price = 4 * count * (len(places) + 1) * now["read_price"]
        sweeps = _PASSES_A_ROUND * iterate.pass_price / sweep_price
        now["sweeps_left"] = min(max(sweeps, 3 if has_momentum else 2), 100)
        given = iterate.table, iterate.rows, working, sweep, weights, now
        while not ascend(*given, min(most_work, now["work"] + WORK_BETWEEN_CHECKS)):
            if now["work"] >= most_work or settings.is_late():
                break
            check_time()
        iterate.alpha.put(places, working.alpha)
        if has_momentum:
            self._velocity[places] = sweep.velocity

    def balance(self) -> bool:
        """Spread Σβ over the free multipliers. Returns whether that has settled it."""
        iterate, alpha = self.iterate, self.iterate.alpha
        if not iterate.constant:
            return True
        # Beside a class of tiny weight, multipliers can be too small to show in any violation.
        if alpha.max() < min(1e-3 * iterate.mean_cost, 10 * iterate.aim / iterate.typical_norm):
            return False
        rows, new = balance(iterate.problem, alpha, self.imbalance / iterate.constant)
        before = iterate.weights[iterate.at_constant].copy()
        iterate.add(rows, new - alpha[rows])
        alpha[rows] = new
        self.centre += before - iterate.weights[iterate.at_constant]
        iterate.weights[iterate.at_constant] = before
        iterate.measure()
        left = np.abs(self.imbalance).max() / iterate.constant
        return left <= 1e-6 * min(iterate.least_cost, alpha.max())

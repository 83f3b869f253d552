"""Rounds of coordinate steps: the choice of a working set, and the balancing that ends them."""

import numpy as np
from numpy import ndarray

from allsvm.runtime.deadline import WORK_BETWEEN_CHECKS
from allsvm.solvers.intercept.balance import balance
from allsvm.solvers.primal.iterate import Iterate
from allsvm.solvers.primal.sweeps import SWEEPING, VIOLATION_PER_PULL, Sweep, ascend
from allsvm.solvers.settings import Settings

# A multiplier is in the working set within this share of the largest violation of having one.
_REACH = 0.1
# A round cuts the violation to this share, or ends once it has cost so many passes over all rows.
_STAGE, _PASSES_A_ROUND = 0.1, 2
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
        self._now, self._rounds = np.zeros(1, SWEEPING)[0], 0
        self._now["read_price"] = iterate.read_price + 100
        self._velocity, self._of_centre = np.empty(0), np.zeros((2, len(centre)))

    @property
    def imbalance(self) -> ndarray:
        """Σβ, times the constant feature."""
        iterate = self.iterate
        return iterate.problem.program.canonical(iterate.weights[iterate.at_constant] - self.centre)

    @property
    def violation(self) -> float:
        """The multipliers', or the intercept's next move if that is more."""
        pull = self.iterate.constant * float(np.abs(self.imbalance).max())
        return max(self.iterate.violation, VIOLATION_PER_PULL * pull)

    def improve(self, aim: float, most_work: float, settings: Settings) -> None:
        iterate, now, worst = self.iterate, self._now, self.violation
        places, self._rounds = self._choose(worst), self._rounds + 1
        working = iterate.working_set(places)
        sweep = self._sweep_of(places, len(working.rows))
        sweep_price = 4 * (len(places) + 1) * now["read_price"]
        sweeps = _PASSES_A_ROUND * iterate.pass_price / sweep_price
        now["sweeps_left"] = min(max(sweeps, 4 if len(sweep.velocity) else 1), 100)
        # A few far rows can violate by hundreds, and the others must not wait for them.
        now["goal"], now["work"] = max(_STAGE * min(worst, 3 * iterate.unit), aim / 2), 0
        now["trusted"] = iterate.unit * (
            min(max(2 * worst / iterate.unit, 0.02), 2) if len(places) < iterate.alpha.size else 2
        )
        sweep.first_centre[:] = self.centre
        now["turn"] = now["length"] = now["is_full"] = now["has_begun"] = 0
        given = iterate.problem.constraints, iterate.rows, working, sweep, iterate.weights, now
        while not ascend(*given, min(most_work, now["work"] + WORK_BETWEEN_CHECKS)):
            if now["work"] >= most_work or settings.is_late():
                break
        iterate.alpha.put(places, working.alpha)
        if len(sweep.velocity):
            self._velocity[:] = 0
            self._velocity[places] = sweep.velocity
        self.spent += now["work"] + iterate.pass_price

    def _sweep_of(self, places: ndarray, n_rows: int) -> Sweep:
        if self._rounds == _FIRST_ROUND_WITH_MOMENTUM:
            self._velocity = np.zeros(self.iterate.alpha.size, np.float32)
        momentum = np.empty((3, len(places) if len(self._velocity) else 0))
        momentum[0] = self._velocity[places[: momentum.shape[1]]]
        by_row = np.empty(n_rows, np.uint32), np.empty(n_rows)
        by_constraint = np.empty((2, self.iterate.alpha.shape[1]))
        return Sweep(*by_row, self.centre, *self._of_centre, *by_constraint, *momentum)

    def _choose(self, worst: float) -> ndarray:
        chosen = self.iterate.violations > -_REACH * worst
        if (stride := 1 + np.count_nonzero(chosen) // _MOST_MULTIPLIERS) > 1:
            chosen[np.arange(len(chosen)) % stride != self._rounds % stride] = False
        return chosen.ravel().nonzero()[0]

    def balance(self) -> bool:
        """Spread Σβ over the free multipliers. Returns whether they could take it all."""
        iterate, alpha = self.iterate, self.iterate.alpha
        if not iterate.constant:
            return True
        rows, new = balance(iterate.problem, alpha, self.imbalance / iterate.constant)
        before = iterate.weights[iterate.at_constant].copy()
        iterate.add(rows, new - alpha[rows])
        alpha[rows] = new
        self.centre += before - iterate.weights[iterate.at_constant]
        iterate.weights[iterate.at_constant] = before
        iterate.measure()
        left = np.abs(self.imbalance).max() / iterate.constant
        return left <= 1e-6 * min(iterate.least_cost, alpha.max())

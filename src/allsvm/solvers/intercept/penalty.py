"""Meeting Σβ = 0 by the method of multipliers, whose multiplier is the intercept.

Block solvers maximise the dual less ½ρ‖Σβ‖², and from time to time move the intercept by ρ·Σβ. With
too small a ρ the intercept creeps, and with too large a one every step is short. The rules for ρ
decide how fast a fit is, and not whether it is right.
"""

import numpy as np
from numpy import ndarray

from allsvm.problem.problem import Problem
from allsvm.problem.state import Change, State
from allsvm.runtime.compiled import compiled

# The intercept's next move, ρ·Σβ, counts as a violation this many times as large.
VIOLATION_PER_PULL = 2.0
# ρ as a share of the centred kernel's mean diagonal. A row counts for so many medians at most, or a
# few far ones would make every other row's step tiny.
_RHO, _MOST_MEDIANS = 0.15, 30
# Where Σβ stays put, ρ rises until that counts as this large a violation.
_FORCEFUL = 0.1
# Where it jumps, ρ is tripled, but not for ever: steps would become too short.
_MOST_JUMPS = 5


class Penalty:
    """Holds ρ, which is zero without an intercept, and `imbalance`, Σβ, which solvers keep current.

    Once `intercept_roams`, it may go so far that a row far from its margin is what stops it.
    """

    def __init__(self, problem: Problem, state: State) -> None:
        self.problem, self.state = problem, state
        self.imbalance = problem.beta(state.alpha).sum(axis=0)
        self.rho = self.mean_kernel = 0.0
        self.intercept_roams, self._jumps = False, 0

    def choose_rho(self, diagonal: ndarray) -> None:
        """The first time only, from some rows' own values of the centred kernel."""
        if self.problem.fit_intercept and not self.rho:
            costs, sizes = self.problem.row_costs, np.sort(np.abs(diagonal))
            typical = sizes.clip(max=_MOST_MEDIANS * sizes[len(sizes) // 2] or np.inf).sum()
            # With a small C, multipliers are too small to move the intercept unless ρ is large.
            least = _FORCEFUL / VIOLATION_PER_PULL * np.count_nonzero(costs) / float(costs.sum())
            self.rho = max(_RHO * float(typical) / len(sizes), least)

    def violation(self) -> float:
        """Σβ, on the scale of a KKT violation."""
        return VIOLATION_PER_PULL * self.rho * self._largest_imbalance()

    def _largest_imbalance(self) -> float:
        return largest_imbalance(self.problem.constraints.metric, self.imbalance)

    def is_balanced(self, tol: float) -> bool:
        """Whether Σβ is small beside each output's own multipliers, however small those are."""
        problem, alpha, costs = self.problem, self.state.alpha, self.problem.row_costs
        excess, rounding = np.abs(problem.program.outputs_of(self.imbalance)), 1e-11
        if excess.max() <= rounding * max(alpha.max(), costs.min(initial=1.0, where=costs > 0)):
            return True
        mass = np.abs(problem.program.outputs_of(problem.beta(alpha))).sum(axis=0)
        # No certificate notices a thousandth, as its dual bound rescales the multipliers.
        return bool((excess <= max(tol, 1e-3) * mass + rounding * mass.max()).all())

    def absorb(self, change: Change) -> None:
        """Take note of a change made elsewhere, and offset what it adds to all scores alike."""
        added = change.beta.sum(axis=0)
        self.imbalance += added
        self.state.intercept -= self.mean_kernel * added

    def adapt(self, before: float, of_rows: float, target: float, rounds: int) -> None:
        """After a round. `before` is its `violation` before that, and `of_rows` the rows' now."""
        if (now := self.violation()) <= target:
            return
        if now > 2 * of_rows and abs(now - before) < 0.01 * now:
            # No multiplier takes up Σβ, so the intercept has further to go than ρ takes it.
            self._raise_until(min(10 * now, _FORCEFUL))
        elif rounds > 1 and now > max(3 * before, of_rows / 4, _FORCEFUL / 3):
            # Σβ has jumped. If it does so again, blocks are throwing it back and forth.
            self._jumps += 1
            self.rho *= 3 if 2 <= self._jumps <= _MOST_JUMPS else 1

    def raise_for_light_classes(self, target: float) -> None:
        """A class of tiny weight cannot move the intercept while ρ suits the others."""
        self._raise_until(max(_FORCEFUL, 2 * target))

    def raise_for_negative_curvature(self, largest_kernel: float) -> None:
        """The method of multipliers circles unless ρ outweighs it."""
        self.rho = min(4 * self.rho, 1e3 * largest_kernel + self.rho / 1e3)

    def _raise_until(self, violation: float) -> None:
        self.rho = max(self.rho, violation / (VIOLATION_PER_PULL * self._largest_imbalance()))
        self.intercept_roams = True


@compiled
def largest_imbalance(metric: ndarray, imbalance: ndarray) -> float:
    """The largest entry of Σβ, after taking off in place whatever no code can see."""
    common, largest = 0.0, 0.0
    if metric[-1] < 0:  # Codes that sum to zero ignore what all outputs share.
        for t in range(imbalance.size - 1):
            common += imbalance[t] / (imbalance.size - 1)
        imbalance[-1] = common
    for t in range(imbalance.size):
        imbalance[t] -= common
        largest = max(largest, abs(imbalance[t]))
    return largest


def trust_radius(violation: float) -> float:
    """How far the intercept may move on the word of only some of the multipliers."""
    return min(max(violation, 0.02), 2.0)

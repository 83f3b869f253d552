"""The free intercept by the method of multipliers: a penalty ½ρ‖Σβ‖² in place of Σβ = 0.

The rules for ρ are heuristics. They decide how fast a fit is, and not whether it is right.
"""

import numpy as np

from allsvm.problem.program import Problem
from allsvm.problem.state import Change, State
from allsvm.solvers.coordinate.gram_sweep import DRIFT

# ρ as a share of the centred kernel's diagonal. A row counts for so many medians at most, or a few
# far ones would make every other row's step tiny.
_RHO, _MOST_MEDIANS = 0.15, 30
# Second-order methods, which conditioning does not slow, take a ρ this many times larger.
FIRM = 20.0
# Σβ as a share of the multipliers: one that no certificate notices, and one that rounding leaves.
_ROUGH_BALANCE, _ROUNDING = 1e-3, 1e-11
_STIFF_DRIFT, _MOST_SWINGS = 0.1, 5


class Penalty:
    """Holds ρ, which is zero without an intercept, and `imbalance`, Σβ, which solvers keep current.

    Once `is_loose`, the intercept may go so far that a row far from its margin is what stops it.
    """

    def __init__(self, problem: Problem, state: State) -> None:
        self.problem, self.state = problem, state
        self.imbalance = state.weights(problem).sum(axis=0)
        self.rho = self.mean_kernel = 0.0
        self.is_loose, self._swings = False, 0

    def begin(self, spread: np.ndarray) -> None:
        """Choose ρ, the first time, from some rows' own values of the centred kernel."""
        if self.problem.fit_intercept and not self.rho:
            bounds = self.problem.bounds
            # With a small C, multipliers are too small to move the intercept unless ρ is large.
            least = 0.05 * np.count_nonzero(bounds) / float(bounds.sum())
            sizes = np.sort(np.abs(spread))
            typical = sizes.clip(max=_MOST_MEDIANS * sizes[len(sizes) // 2] or np.inf).sum()
            self.rho = max(_RHO * float(typical) / len(sizes), least)

    def drift(self) -> float:
        """Σβ, on the scale of a violation."""
        return DRIFT * self.rho * self._excess()

    def _excess(self) -> float:
        return float(np.abs(self.problem.program.outputs_of(self.imbalance)).max())

    def is_balanced(self, tol: float) -> bool:
        """Whether Σβ is small beside each output's own multipliers, however small those are."""
        program = self.problem.program
        excess = np.abs(program.outputs_of(self.imbalance))
        bounds = self.problem.bounds
        least = min(bounds.min(initial=np.inf, where=bounds > 0), 1.0)
        if excess.max() <= _ROUNDING * max(self.state.alpha.max(), least):
            return True
        mass = np.abs(program.outputs_of(self.state.weights(self.problem))).sum(axis=0)
        return bool((excess <= max(tol, _ROUGH_BALANCE) * mass + _ROUNDING * mass.max()).all())

    def absorb(self, change: Change) -> None:
        """Take note of a change made elsewhere, and offset what it adds to all scores alike."""
        added = change.weights.sum(axis=0)
        self.imbalance += added
        self.state.intercept -= self.mean_kernel * added

    def adapt(self, drift_before: float, violation: float, target: float, rounds: int) -> None:
        """Raise ρ if the last round shows that it is too small."""
        drift = self.drift()
        if drift <= target:
            return
        if drift > 2 * violation and abs(drift - drift_before) < 0.01 * drift:
            # No multiplier takes up Σβ, so the intercept has further to go than ρ takes it.
            self._stiffen(min(10 * drift, _STIFF_DRIFT))
            self.is_loose = True
        elif drift > max(3 * drift_before, violation / 4, _STIFF_DRIFT / 3) and rounds > 1:
            self._swings += 1
            if 2 <= self._swings <= _MOST_SWINGS:
                # Blocks with different centres are throwing Σβ back and forth.
                self._stiffen(3 * drift)

    def heed_light_classes(self, target: float) -> None:
        """A class of tiny weight cannot move the intercept while ρ suits the others."""
        self._stiffen(max(_STIFF_DRIFT, 2 * target))
        self.is_loose = True

    def outweigh(self, largest_kernel: float) -> None:
        """The method of multipliers circles unless ρ outweighs a negative curvature."""
        self.rho = min(4 * self.rho, 1e3 * largest_kernel + self.rho / 1e3)

    def _stiffen(self, drift: float) -> None:
        """Raise ρ until Σβ counts as this large a violation."""
        self.rho = max(self.rho, drift / (DRIFT * self._excess()))


def trusted(violation: float) -> float:
    """How far the intercept may move on the word of only some of the multipliers."""
    return min(max(violation, 0.02), 2.0)

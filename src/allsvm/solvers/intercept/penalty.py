"""Meeting Σβ = 0 by the method of multipliers, whose multiplier is the intercept.

Block solvers maximise the dual less ½ρ‖Σβ‖², and from time to time move the intercept by ρ·Σβ. With
too small a ρ the intercept creeps, and with too large a one every step is short. The rules for ρ
decide how fast a fit is, and not whether it is right.
"""

from dataclasses import replace

import numpy as np
from numpy import ndarray

from allsvm.problem.constraints import beta_of
from allsvm.problem.problem import Problem
from allsvm.problem.state import Change, State
from allsvm.runtime.compiled import compiled
from allsvm.solvers.intercept.centring import Centre

# The intercept's next move, ρ·Σβ, counts as a violation this many times as large.
VIOLATION_PER_PULL = 2.0
# ρ is at least these shares of a typical squared distance from the centre, of what a unit of Σβ
# does to a typical row through centring, and of the violation over a typical bound.
_OF_DISTANCE, _OF_CENTRING, _OF_BOUND = 0.05, 0.1, 0.01
# Where Σβ stays put, ρ rises until that counts as this share of a margin.
_FORCEFUL = 0.1
# Rows that violate by so many margins while Σβ doubles show that the intercept is running away.
_RUNAWAY = 8.0


class Penalty:
    """Holds ρ, which is zero without an intercept, and `imbalance`, Σβ, which solvers keep current.

    Each stage of steps chooses its own `rho`, of `least_rho` or more, which is raised here if the
    rounds go badly. `unit` is the size of a margin, or of what stands in for one.

    Once `intercept_roams`, it may go so far that a row far from its margin is what stops it.
    """

    def __init__(self, problem: Problem, state: State) -> None:
        # A block's scores hold the offsets already.
        self._offsets, self.state = problem.offsets, state
        self.problem = problem if problem.offsets is None else replace(problem, offsets=None)
        self.imbalance = problem.imbalance(state.alpha)
        self.rho = self.mean_kernel = self.least_rho = self._first_rho = 0.0
        self.unit = 1.0
        self.mean_cost = float(problem.row_costs.sum()) / np.count_nonzero(problem.row_costs)
        self.intercept_roams = self._runs_away = False

    @property
    def floor(self) -> float:
        """That of the next block's ρ.

        Centring moves the intercept by −k(c, c) Σβ. Unless ρ outweighs that, a block from one tight
        cluster sends it the wrong way for all far rows, which then make the next block.
        """
        return max(self.least_rho, self.mean_kernel * self._runs_away)

    def learn_unit(self, violation: float) -> None:
        """`violation` is the first. Without offsets or a balance, margins are about 1."""
        offsets, sizes = self._offsets, [self.problem.constraints.margins.max()]
        if offsets is not None:
            sizes.append(np.abs(offsets - offsets.mean(axis=0)).mean(axis=0).max())
        elif self.problem.balance is not None:
            sizes += [violation, np.abs(self.state.intercept).max()]
        if len(sizes) > 1 and max(sizes) > 0:
            self.unit = float(max(sizes))

    def violation(self) -> float:
        """Σβ, on the scale of a KKT violation."""
        return VIOLATION_PER_PULL * self.rho * self._largest_imbalance()

    def _largest_imbalance(self) -> float:
        return largest_imbalance(self.problem.constraints.metric, self.imbalance)

    def is_exact(self) -> bool:
        """Whether all that is left of Σβ is rounding."""
        return self._largest_imbalance() <= 1e-12 * self.state.alpha.max()

    def is_balanced(self, tol: float) -> bool:
        """Whether Σβ is small beside each output's own multipliers, however small those are."""
        problem, alpha, costs = self.problem, self.state.alpha, self.problem.row_costs
        excess, rounding = np.abs(problem.program.outputs_of(self.imbalance)), 1e-11
        if excess.max() <= rounding * max(alpha.max(), costs.min(initial=1.0, where=costs > 0)):
            return True
        beta = beta_of(problem.constraints, problem.labels, alpha)
        mass = np.abs(problem.program.outputs_of(beta)).sum(axis=0)
        # No certificate notices a thousandth, as its dual bound rescales the multipliers.
        return bool((excess <= max(tol, 1e-3) * mass + rounding * mass.max()).all())

    def absorb(self, change: Change) -> None:
        """Take note of a change made elsewhere, and offset what it adds to all scores alike."""
        assert change.steps is not None
        self.imbalance += self.problem.summed_beta(change.steps, change.rows)
        self.state.intercept -= self.mean_kernel * change.beta.sum(axis=0)

    def adapt(self, before: float, of_rows: float, target: float) -> None:
        """After a round. `before` is its `violation` before that, and `of_rows` the rows' now."""
        now = self.violation()
        self._runs_away &= of_rows > self.unit
        self._runs_away |= of_rows > _RUNAWAY * self.unit and now > 2 * before
        if now > max(target, 2 * of_rows) and abs(now - before) < 0.01 * now:
            # No multiplier takes up Σβ, so the intercept has further to go than ρ takes it.
            self._raise_until(min(10 * now, _FORCEFUL * self.unit))
        elif (
            now > max(target, 100 * of_rows, before / 3) and self.least_rho < 100 * self._first_rho
        ):
            # Newton's method has settled the rows, and only the intercept is slow.
            self._raise_to(4 * max(self.rho, self.least_rho))
        self._first_rho = self._first_rho or self.rho

    def raise_for_light_classes(self, target: float) -> None:
        """A class of tiny weight cannot move the intercept while ρ suits the others."""
        self._raise_until(max(_FORCEFUL * self.unit, 2 * target))

    def raise_for_negative_curvature(self, largest_kernel: float) -> None:
        """The method of multipliers circles unless ρ outweighs it."""
        self._raise_to(min(4 * self.rho, 1e3 * largest_kernel + self.rho / 1e3))

    def _raise_until(self, violation: float) -> None:
        self._raise_to(max(self.rho, violation / (VIOLATION_PER_PULL * self._largest_imbalance())))
        self.intercept_roams = True

    def _raise_to(self, rho: float) -> None:
        self.rho = self.least_rho = float(rho)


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


@compiled(reorder=True)
def rho_for(centre: Centre, typical: float, violation: float, cost: float, least: float) -> float:
    """That of one stage. With a small `cost`, multipliers move the intercept only if ρ is large."""
    effect = 0.0
    for i in range(centre.effects.size):
        effect += min(centre.effects[i], abs(centre.distances[i]))
    of_kernel = max(_OF_DISTANCE * typical, _OF_CENTRING * effect / centre.effects.size)
    return max(of_kernel, _OF_BOUND * violation / cost, least)


@compiled
def trust_radius(violation: float, unit: float) -> float:
    """How far the intercept may move on the word of only some of the multipliers."""
    return min(max(violation, 0.02 * unit), 2 * unit)

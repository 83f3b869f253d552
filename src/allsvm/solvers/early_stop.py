"""The best model that a fit has met, for when it stops early.

The solver raises the dual objective, and its model's own objective can be far worse than that of
no model at all. A mixture of such models is much better than any one, and its scores cost nothing.
"""

import time
from functools import cached_property

import numpy as np
from numpy import ndarray
from scipy.optimize import minimize_scalar

from allsvm.problem.loss import total_loss
from allsvm.problem.problem import Problem
from allsvm.problem.state import State
from allsvm.solvers.certificate.evidence import Evidence

# A mixture breaks the optimality conditions of both its models, so it must close this share of the
# gap to be worth having.
_WORTH_MIXING = 0.1
# The seconds that the passes over rows × classes take for each number, on a slow machine.
SECONDS_A_NUMBER = 5e-8


def seconds_to_certify(problem: Problem) -> float:
    """Beside any kernel values. Offering a model to `BestModel` takes less."""
    program = problem.program
    return SECONDS_A_NUMBER * len(problem.labels) * (program.n_constraints + program.n_working)


class BestModel:
    """`evidence` is of it, as yet not verified. It begins as the zero model."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self._has_had_offer, self._last_offer = problem, False, time.monotonic()

    @property
    def is_due_an_offer(self) -> bool:
        """Under `max_time`: at most 30 a second, and in a tenth of the time.

        The first comes sooner, as a round that is given up would otherwise leave the zero model.
        """
        pause = max(1 / 30, (10 if self._has_had_offer else 1) * seconds_to_certify(self.problem))
        return time.monotonic() >= self._last_offer + pause

    @cached_property
    def evidence(self) -> Evidence:
        state, program = State.zero(self.problem), self.problem.program
        shape = len(state.alpha), program.n_outputs
        return Evidence(
            state, np.zeros(shape), np.zeros(shape[::-1]).T, np.zeros(shape[0]), "float64"
        )

    @cached_property
    def _gradient(self) -> ndarray:
        return self.evidence.gradients(self.problem)

    def offer(self, new: Evidence) -> bool:
        """Keep the best model on the line to a new one. Returns whether that is the new one."""
        gradient = new.gradients(self.problem)
        if share := self._best_share(new, gradient):
            self._mix_in(new, gradient, share)
        self._has_had_offer, self._last_offer = True, time.monotonic()
        return share == 1

    def _best_share(self, new: Evidence, gradient: ndarray) -> float:
        problem, old = self.problem, self.evidence
        of_old, cross, of_new = (
            float(np.einsum("it,it->", first.coefficients, second.outputs))
            for first, second in ((old, old), (old, new), (new, new))
        )

        prices = problem.price_of(old.state.intercept), problem.price_of(new.state.intercept)

        def objective(share: float) -> float:
            rest, rows = 1 - share, (problem.labels, problem.row_costs)
            norm = rest * rest * of_old + 2 * rest * share * cross + share * share * of_new
            loss = total_loss(problem.constraints, *rows, self._gradient, gradient, share)
            return max(norm, 0.0) / 2 + loss + rest * prices[0] + share * prices[1]

        at_old, at_new = objective(0.0), objective(1.0)
        if max(at_old, at_new) == np.inf:  # A hard margin is not met.
            return float(at_new <= at_old)
        # Searched by its square root, as a new model that is far off deserves only a tiny share.
        mixed = minimize_scalar(
            lambda root: objective(root * root), bounds=(0, 1), options={"xatol": 0.01}
        )
        if at_new > at_old:  # Less gain would be lost in the allowance for rounding.
            return mixed.x**2 if mixed.fun < at_old - 1e-6 * abs(at_old) else 0.0
        # Σ α · margin − ½‖w‖², where Σ α · (margin − gradient) is ‖w‖².
        alpha = new.state.alpha
        dual = float(np.vdot(alpha, gradient)) + of_new / 2 + prices[1]
        if problem.program.is_squared:
            dual -= np.vdot(alpha * alpha, problem.softness()) / 2
        return mixed.x**2 if mixed.fun < at_new - _WORTH_MIXING * max(at_new - dual, 0.0) else 1.0

    def _mix_in(self, new: Evidence, gradient: ndarray, share: float) -> None:
        old = self.evidence
        for kept, added in (
            (self._gradient, gradient),
            (old.state.alpha, new.state.alpha),
            (old.state.intercept, new.state.intercept),
            (old.coefficients, new.coefficients),
            (old.outputs, new.outputs),
            (old.errors, new.errors),
        ):
            # In place, as fresh pages cost more than the sums.
            kept *= (1 - share) / share
            kept += added
            kept *= share
        old.precision = new.precision

"""The best model that a fit has met, for when it stops early.

The solver raises the dual objective, and its model's own objective can be far worse than that of
no model at all. A mixture of such models is much better than any one, and its scores cost nothing.
"""

import numpy as np
from numpy import ndarray
from scipy.optimize import brentq

from allsvm.backends.program import Problem
from allsvm.solvers.audit import Reading
from allsvm.solvers.certificate import gradients, loss_between
from allsvm.solvers.state import State

# A mixture breaks the optimality conditions of both, so it must close this share of the gap.
_WORTH_MIXING = 0.1


class Best:
    """`reading` is a first reading of it, which begins as that of the zero model."""

    def __init__(self, problem: Problem) -> None:
        self.problem, state = problem, State.zero(problem)
        self._no_errors = np.zeros(len(state.alpha))
        zeros = np.zeros((2, len(state.alpha), problem.program.n_outputs))
        self.reading = Reading(state, zeros[0], zeros[1], self._no_errors.copy(), "float64")
        self._gradient = problem.program.constraints.margins[problem.labels]

    def meet(self, new: Reading) -> bool:
        """Keep the best on the way to a first reading. Returns whether that is the new model."""
        problem, old, program = self.problem, self.reading, self.problem.program
        scores = program.working_scores(new.outputs)
        gradient = gradients(program, problem.labels, scores, new.state.intercept)
        own, cross, other = (
            float(np.vdot(first.coefficients, second.outputs))
            for first, second in ((old, old), (old, new), (new, new))
        )

        def objective(share: float) -> tuple[float, float]:
            loss, slope = loss_between(problem, self._gradient, gradient, share, self._no_errors)
            rest = 1 - share
            norm = rest * rest * own + 2 * rest * share * cross + share * share * other
            return max(norm, 0.0) / 2 + loss, slope + rest * (cross - own) + share * (other - cross)

        (at_old, falls), (at_new, rises) = objective(0.0), objective(1.0)
        share, least = (1.0, at_new) if at_new <= at_old else (0.0, at_old)
        if falls < 0 < rises and least < np.inf:
            mixed = brentq(lambda at: objective(at)[1], 0, 1, rtol=0.02, maxiter=20, disp=False)
            margins = program.constraints.margins[problem.labels]
            dual = float(np.vdot(new.state.alpha, margins)) - other / 2
            if objective(mixed)[0] < least - _WORTH_MIXING * max(least - dual, 0.0) * share:
                share = mixed
        if share:
            self._mix_in(new, gradient, share)
        return share == 1

    def _mix_in(self, new: Reading, gradient: ndarray, share: float) -> None:
        def mixed(before: ndarray, after: ndarray) -> ndarray:
            return after.copy() if share == 1 else before + share * (after - before)

        old, self._gradient = self.reading, mixed(self._gradient, gradient)
        self.reading = Reading(
            State(
                mixed(old.state.alpha, new.state.alpha),
                mixed(old.state.intercept, new.state.intercept),
            ),
            mixed(old.coefficients, new.coefficients),
            mixed(old.outputs, new.outputs),
            mixed(old.errors, new.errors),
            new.precision,
        )

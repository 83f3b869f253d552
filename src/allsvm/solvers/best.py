"""The best model that a fit has met, for when it stops early.

The solver raises the dual objective, and its model's own objective can be far worse than that of
no model at all. A mixture of such models is much better than any one, and its scores cost nothing.
"""

import time
from functools import cached_property

import numpy as np
from numpy import ndarray
from scipy.optimize import brentq

from allsvm.problem.program import Problem
from allsvm.problem.state import State
from allsvm.solvers.audit import Reading
from allsvm.solvers.certificate import gradients, loss_between

# A mixture breaks the optimality conditions of both, so it must close this share of the gap.
_WORTH_MIXING = 0.1
# Under `max_time`: the seconds between two looks at the model, and their share of the time.
_LEAST_PAUSE, _SHARE_OF_TIME = 0.03, 0.1


def seconds_to_certify(problem: Problem) -> float:
    """About what the passes over rows × classes take, on a slow machine. A look takes less."""
    return 5e-8 * len(problem.labels) * (problem.program.n_constraints + problem.program.n_working)


class Best:
    """`reading` is a first reading of it, which begins as that of the zero model."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.has_met, self._last_look = problem, False, time.monotonic()

    @property
    def is_due(self) -> bool:
        pause = max(_LEAST_PAUSE, seconds_to_certify(self.problem) / _SHARE_OF_TIME)
        return time.monotonic() >= self._last_look + pause

    @cached_property
    def reading(self) -> Reading:
        state, program = State.zero(self.problem), self.problem.program
        shape = len(state.alpha), program.n_outputs
        self._gradient = program.constraints.margins[self.problem.labels]
        return Reading(
            state, np.zeros(shape), np.zeros(shape[::-1]).T, np.zeros(shape[0]), "float64"
        )

    def meet(self, new: Reading) -> bool:
        """Keep the best on the way to a first reading. Returns whether that is the new model."""
        problem, old, program = self.problem, self.reading, self.problem.program
        scores = program.working_scores(new.outputs)
        gradient = gradients(program, problem.labels, scores, new.state.intercept)
        no_errors = np.zeros(len(gradient))
        own, cross, other = (
            float(np.einsum("it,it->", first.coefficients, second.outputs))
            for first, second in ((old, old), (old, new), (new, new))
        )

        def objective(share: float) -> tuple[float, float]:
            loss, slope = loss_between(problem, self._gradient, gradient, share, no_errors)
            rest = 1 - share
            norm = rest * rest * own + 2 * rest * share * cross + share * share * other
            return max(norm, 0.0) / 2 + loss, slope + rest * (cross - own) + share * (other - cross)

        (at_old, falls), (at_new, rises) = objective(0.0), objective(1.0)
        share, least = (1.0, at_new) if at_new <= at_old else (0.0, at_old)
        if falls < 0 < rises and least < np.inf:
            mixed = brentq(lambda at: objective(at)[1], 0, 1, rtol=0.02, maxiter=20, disp=False)
            # Σ α · margin − ½‖w‖², where Σ α · (margin − gradient) is ‖w‖².
            dual = float(np.vdot(new.state.alpha, gradient)) + other / 2
            if objective(mixed)[0] < least - _WORTH_MIXING * max(least - dual, 0.0) * share:
                share = mixed
        if share:
            self._mix_in(new, gradient, share)
        self.has_met, self._last_look = True, time.monotonic()
        return share == 1

    def _mix_in(self, new: Reading, gradient: ndarray, share: float) -> None:
        old = self.reading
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

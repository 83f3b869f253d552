"""What a solver is given and what it returns."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from allsvm.backends.base import Change
from allsvm.backends.program import Problem
from allsvm.backends.scan import weights_of
from allsvm.compiled import compiled

# Seconds after the deadline in which work that has begun may still end.
_GRACE = 0.4


@dataclass(eq=False)
class State:
    """All that a fit needs to go on. `alpha` is (rows, constraints); `intercept` is per working
    output."""

    alpha: np.ndarray
    intercept: np.ndarray

    @classmethod
    def zero(cls, problem: Problem) -> "State":
        program = problem.program
        alpha = np.zeros((len(problem.labels), program.n_constraints))
        return cls(alpha, np.zeros(program.n_working))

    def weights(self, problem: Problem) -> np.ndarray:
        """What each row's kernel column adds to the working outputs."""
        return weights_for(problem, problem.labels, self.alpha)

    def update(self, problem: Problem, rows: np.ndarray, alpha: np.ndarray) -> Change:
        """Take new multipliers for some rows. The change reuses the memory of `alpha`."""
        delta, changed = np.empty_like(alpha), np.empty_like(rows)
        count = _take_changes(self.alpha, rows, alpha, changed, delta)
        weights = weights_for(problem, problem.labels[changed[:count]], delta[:count])
        return Change(changed[:count], alpha[:count], weights, delta[:count])


@compiled
def _take_changes(
    state: np.ndarray, rows: np.ndarray, alpha: np.ndarray, changed: np.ndarray, delta: np.ndarray
) -> int:
    """Move the rows of `alpha` that differ from `state` to its front, and count them."""
    count = 0
    for k in range(rows.size):
        old, new, differences = state[rows[k]], alpha[k], 0
        for j in range(new.size):
            differences += new[j] != old[j]
        if differences:
            changed[count] = rows[k]
            for j in range(new.size):
                delta[count, j] = new[j] - old[j]
            for j in range(new.size):
                old[j] = new[j]
            for j in range(new.size):
                alpha[count, j] = old[j]
            count += 1
    return count


def weights_for(problem: Problem, labels: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    weights = np.zeros((len(labels), problem.program.n_working))
    weights_of(problem.program.packed, labels, alpha, weights)
    return weights


class Round(NamedTuple):
    """What a callback hears after each round. `state` is live: copy what you keep.

    `gap` is the relative duality gap as the solver estimates it; only the certificate proves one.
    """

    number: int
    seconds: float
    violation: float
    gap: float
    state: State
    part: int = 0
    n_parts: int = 1


@dataclass(frozen=True)
class Settings:
    """`max_rounds` < 0 is no limit. `deadline` is on the clock of `time.monotonic`.

    A gap of over `widest_gap` × `tol` is worth more rounds. A fold has no use for that, and
    `returns_model` is false for it.
    """

    tol: float = 1e-3
    max_rounds: int = -1
    deadline: float = np.inf
    precision: str = "auto"
    on_round: Callable[[Round], None] | None = None
    cancelled: Callable[[], bool] = lambda: False
    began: float = field(default_factory=time.monotonic)
    widest_gap: float = np.inf
    returns_model: bool = False

    def limit_reached(self, rounds: int) -> str | None:
        if 0 <= self.max_rounds <= rounds:
            return "max_iter"
        return "max_time" if self.is_late() else None

    def is_late(self) -> bool:
        return time.monotonic() >= self.deadline or self.cancelled()

    def is_overdue(self) -> bool:
        return time.monotonic() >= self.deadline + _GRACE or self.cancelled()


@dataclass(frozen=True)
class Certificate:
    """Proof of how close a fit is to the optimum: dual ≤ optimum ≤ primal.

    `primal` is the objective of the model itself.
    `gap` is (primal − dual) / primal and `violation` the largest KKT violation. `dual` is NaN where
    the kernel is not positive semi-definite. With `approximate`, all this holds for the Nyström
    approximation of the kernel, and not for the kernel itself.
    """

    primal: float
    dual: float
    gap: float
    violation: float
    converged: bool
    approximate: bool = False

    @classmethod
    def of(cls, primal: float, dual: float, violation: float, converged: bool) -> "Certificate":
        gap = 1.0 if primal == np.inf else (primal - dual) / primal if primal > 0 else 0.0
        return cls(float(primal), float(dual), float(gap), float(violation), bool(converged))


@dataclass(frozen=True, eq=False)
class Solution:
    """f(x) = Σ_i coefficients[i] · k(x_i, x) + intercept, in the table's units.

    products : (outputs, outputs), ⟨w_r, w_s⟩
    scores : (rows, outputs), f at every row of the problem, those of weight zero too
    stopped_by : None, "max_iter", "max_time" or "stall"
    weights : (outputs, features), the w_t of a linear kernel
    precision, model_precision : that in which the solver ended, and that in which f must predict
    vectors : the support vectors, if they have been fetched
    """

    state: State
    coefficients: np.ndarray
    intercept: np.ndarray
    products: np.ndarray
    scores: np.ndarray
    certificate: Certificate
    rounds: int
    precision: str
    stopped_by: str | None = None
    negative_curvature: bool = False
    weights: Any = None
    model_precision: str = "float64"
    vectors: Any = None

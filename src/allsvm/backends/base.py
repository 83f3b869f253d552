"""What the solver asks of the place where the rows live.

The solver owns the state: the multipliers α and the intercept. A backend holds rows and their
scores, G @ β without the intercept, and can rebuild them from that state at any time.
"""

from typing import NamedTuple, Protocol

import numpy as np

from allsvm.backends.program import Problem


class Scale(NamedTuple):
    """About the largest kernel value, and about the largest rounding error of one."""

    largest: float
    rounding: float


class Change(NamedTuple):
    """New multipliers for some rows, and the weights with which their kernel columns are added."""

    rows: np.ndarray  # (m,), ascending
    alpha: np.ndarray  # (m, constraints)
    weights: np.ndarray  # (m, working outputs)
    steps: np.ndarray | None = None  # Like `alpha`; zero where a multiplier is as it was.


class Request(NamedTuple):
    """Which rows to return: those of `keep`, then the worst violators, `size` in all."""

    intercept: np.ndarray  # (working outputs,)
    keep: np.ndarray
    size: int
    everywhere: bool  # Also look at rows that shrinking has set aside.


class Block(NamedTuple):
    rows: np.ndarray  # (m,), ascending
    scores: np.ndarray  # (working outputs, m), the solver's to overwrite
    violation: float  # The largest among all rows looked at.
    slackness: float  # Primal minus dual objective, summed over those rows.
    complete: bool  # Whether that was every row.


class Backend(Protocol):
    def prepare(self, dtype: np.dtype) -> Scale:
        """Make the rows ready in this precision. A `reset` follows."""

    def reset(self, problem: Problem, alpha: np.ndarray) -> None:
        """Rebuild the scores from `alpha`, which the solver keeps current before each `step`."""

    def step(self, change: Change | None, request: Request) -> Block:
        """Apply a change, and return the next block."""

    def gram(self, rows: np.ndarray) -> np.ndarray:
        """The kernel's values among the last block's rows, to be read until the next call."""

    def measure(self) -> np.ndarray:
        """Every row's scores as they stand, of shape (working outputs, rows)."""

    def recompute(self, rows: np.ndarray) -> np.ndarray:
        """The scores of a few rows, computed afresh in float64."""

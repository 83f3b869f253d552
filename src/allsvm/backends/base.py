"""What the solver asks of the place where the rows live.

The solver owns the state: the multipliers α and the intercept. A backend holds rows and their
scores, G @ β plus any offsets but without the intercept, and can rebuild them from that state at
any time.
"""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from allsvm.backends.rows import TrainingRows
from allsvm.kernels.ordering import shuffled_order
from allsvm.kernels.spaces import Points, Space
from allsvm.model.model import Model
from allsvm.problem.problem import Problem
from allsvm.problem.state import Change
from allsvm.runtime.threads import Workers, spans

# The Gram matrix of a larger block would leave the processor's cache, and steps would slow down.
MOST_BLOCK_ROWS = 2048


class Scale(NamedTuple):
    """About the largest kernel value, about the largest rounding error of one, and `Space.depth`.

    `is_split` says that a change's cached columns are summed apart from its new ones.
    """

    largest: float
    rounding: float
    depth: float
    is_split: bool

    @classmethod
    def of(cls, space: Space, points: Points, is_split: bool) -> "Scale":
        return cls(space.largest(points), space.rounding(points), space.depth, is_split)


class BlockRequest(NamedTuple):
    """Which rows to return: those of `keep`, then the worst violators, `size` in all."""

    intercept: np.ndarray  # (working outputs,)
    keep: np.ndarray
    size: int
    everywhere: bool  # Also look at rows that shrinking has set aside.


class Block(NamedTuple):
    """The working set of one round."""

    rows: np.ndarray  # (m,), ascending
    scores: np.ndarray  # (working outputs, m), the solver's to overwrite
    violation: float  # The largest among all rows looked at.
    slackness: float  # Primal minus dual objective, summed over those rows.
    is_complete: bool  # Whether that was every row.


def changes_from_zero(problem: Problem, alpha: np.ndarray) -> Iterator[Change]:
    """Those that build the scores of `alpha`. Each is like a block, and mixes the classes."""
    support = np.flatnonzero(alpha.any(axis=1))
    support = support[shuffled_order(len(support))]
    for span in spans(len(support), MOST_BLOCK_ROWS):
        rows = np.sort(support[span])
        yield Change(rows, alpha[rows], problem.beta(alpha[rows], rows))


class Backend(Protocol):
    data: TrainingRows
    workers: Workers
    is_remote: bool = False  # Then `all_scores` costs far more than a round.

    def prepare(self, dtype: np.dtype) -> Scale:
        """Make the rows ready in this precision. A `reset` follows."""

    def reset(self, problem: Problem, alpha: np.ndarray) -> None:
        """Rebuild the scores from `alpha`, which the solver keeps current before each `step`."""

    def step(self, change: Change | None, request: BlockRequest) -> Block:
        """Apply a change, and return the next block."""

    def gram(self, rows: np.ndarray) -> np.ndarray:
        """The kernel's values among the last block's rows, to be read until the next call.

        They may be overwritten, unless the block has all the rows.
        """

    def all_scores(self) -> np.ndarray:
        """Every row's scores as they stand, of shape (working outputs, rows)."""

    def correct(self, errors: np.ndarray) -> None:
        """Take these off the scores, just after `all_scores`."""

    def sums_from_memory(
        self, vectors: np.ndarray, weights: np.ndarray, rows: np.ndarray
    ) -> np.ndarray | None:
        """kernel(rows, vectors) @ weights, summed in float64 from the values that it has kept.

        None if some are missing, or if `evaluate` is as quick.
        """
        return None

    def evaluate(self, model: Model, rows: np.ndarray) -> np.ndarray:
        """A model's outputs at these ascending rows, as it predicts them: (rows, outputs)."""
        return self.data.outputs_of(model, rows, self.workers)

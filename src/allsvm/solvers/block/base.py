"""What the loop of rounds asks of a block's solver."""

from typing import NamedTuple, Protocol

from numpy import ndarray

from allsvm.backends.base import Block

# Steps on one set of active multipliers cut the violation to this share. To go further, the set is
# better chosen afresh.
STAGE = 0.1


class BlockSolution(NamedTuple):
    alpha: ndarray  # (block's rows, constraints)
    violations: ndarray  # (block's rows,), about as they ended


class BlockSolver(Protocol):
    """It moves the state's intercept, and keeps Σβ current in the `Penalty`."""

    block_rows: int = 0  # How many it can take, if that is more than the usual.

    @property
    def negative_curvature(self) -> bool:
        """Whether it has seen that the kernel is not positive semi-definite."""

    def solve(self, block: Block, target: float, has_all_free: bool) -> BlockSolution:
        """`target` is the whole fit's. `has_all_free`: no free multiplier is outside the block."""

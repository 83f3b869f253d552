"""The multipliers that one fit leaves for another to begin from."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from allsvm.problem.state import State


class WarmStart(NamedTuple):
    """One part's state at some C, without its zeros, as a machine may have half a million parts.

    shape : (rows, constraints), that of the multipliers
    places, amounts : (non-zeros,), their flat indices and their values
    intercept : (working outputs,)
    growth : the multiple of them that would be best if they had no upper bounds
    """

    shape: tuple[int, ...]
    places: np.ndarray
    amounts: np.ndarray
    intercept: np.ndarray
    C: float
    growth: float = 1.0

    @classmethod
    def of(cls, state: State, C: float, growth: float = 1.0) -> Self:
        alpha = state.alpha
        used = np.flatnonzero(alpha.ravel() != 0)
        return cls(alpha.shape, used, alpha.ravel()[used], state.intercept.copy(), C, growth)

    def state_at(self, C: float) -> State:
        # Scaled, not clipped, which keeps Σβ = 0. Where the bounds held many multipliers back, all
        # grow with C, so that those stay at their bounds.
        ratio = C / self.C if max(C, self.C) < math.inf else 1.0
        factor = ratio if ratio < 1 or self.growth > ratio**0.25 else 1.0
        alpha = np.zeros(self.shape)
        alpha.flat[self.places] = self.amounts * factor
        return State(alpha, self.intercept * max(factor, 1.0))


# One for each part of the machine, or None for a part that has none.
WarmStarts = Sequence[WarmStart | None]

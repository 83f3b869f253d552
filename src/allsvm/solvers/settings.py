"""When a solver stops, and what it reports on the way."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from allsvm.problem.state import State
from allsvm.runtime.deadline import check_cancelled

# Seconds after the deadline in which work that has begun may still end.
GRACE = 0.4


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
    `returns_model` is false for it: then the audit trusts a kernel that the user supplies.
    """

    tol: float = 1e-3
    max_rounds: int = -1
    deadline: float = np.inf
    precision: str = "auto"
    on_round: Callable[[Round], None] | None = None
    began: float = field(default_factory=time.monotonic)
    widest_gap: float = np.inf
    returns_model: bool = False

    @property
    def has_limit(self) -> bool:
        return self.max_rounds >= 0 or self.deadline < np.inf

    def limit_reached(self, rounds: int) -> str | None:
        if 0 <= self.max_rounds <= rounds:
            return "max_iter"
        return "max_time" if self.is_late() else None

    def is_late(self) -> bool:
        """Every long loop asks this, so it also raises Cancelled for a thread that must end."""
        check_cancelled()
        return time.monotonic() >= self.deadline

    def is_overdue(self) -> bool:
        return time.monotonic() >= self.deadline + GRACE

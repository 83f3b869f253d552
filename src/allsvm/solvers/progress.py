"""How a fit is getting on: whether it has stalled, and what a callback is told."""

import time

import numpy as np

from allsvm.backends.base import Block
from allsvm.problem.problem import Problem
from allsvm.problem.state import State
from allsvm.solvers.settings import Round, Settings

# After so many passes over the rows with no progress, blocks are taken to be undoing each other,
# then float32 gives way to float64, and at last the fit gives up.
_PASSES_TO_SWING, _PASSES_IN_FLOAT32, _PASSES_TO_STALL = 2, 20, 100


class StallWatch:
    """Progress is a violation a tenth below the lowest so far. It is slow if no pass halves it."""

    def __init__(self, rounds: int) -> None:
        self._lowest, self._lowest_at = np.inf, rounds
        self._halved, self._halved_at = np.inf, rounds
        self.is_slow = self.swings = self.doubts_float32 = self.has_stalled = False
        self._swung_at = rounds

    def note(self, violation: float, rounds: int, rounds_a_pass: float) -> None:
        if violation < 0.9 * self._lowest:
            self._lowest, self._lowest_at = violation, rounds
        # In the first pass it may well rise, as rows that no block has seen are pushed about.
        if violation < self._halved / 2 or rounds <= rounds_a_pass:
            self._halved, self._halved_at = violation, rounds
        self.is_slow = rounds - self._halved_at > rounds_a_pass
        passes = (rounds - self._lowest_at) / rounds_a_pass
        self.swings = rounds - max(self._lowest_at, self._swung_at) > max(
            8, _PASSES_TO_SWING * rounds_a_pass
        )
        self._swung_at = rounds if self.swings else self._swung_at
        self.doubts_float32 = passes > _PASSES_IN_FLOAT32
        self.has_stalled = passes > _PASSES_TO_STALL and rounds > 3 * self._lowest_at


class Reporter:
    """Calls `settings.on_round`, with a gap that is estimated at no cost."""

    def __init__(self, problem: Problem, state: State, settings: Settings) -> None:
        self.problem, self.state, self.settings = problem, state, settings
        self._linear_term = 0.0  # Σ α · (margin − code · offset)
        self.note(slice(None), state.alpha)

    def note(self, rows: np.ndarray | slice, steps: np.ndarray | None) -> None:
        if self.settings.on_round is not None and steps is not None:
            some, zeros = self.problem.at(rows), np.zeros_like(self.state.intercept)
            margins = some.gradients(np.zeros((len(zeros), len(steps))), zeros)
            self._linear_term += float(np.vdot(steps, margins))

    def report(self, number: int, block: Block) -> None:
        if self.settings.on_round is not None:
            # At the optimum the objective lies between half of the linear term and all of it.
            objective = abs(
                0.75 * self._linear_term + self.problem.price_of(self.state.intercept) / 2
            )
            slackness = max(block.slackness, 1e-300)
            seconds, gap = (
                time.monotonic() - self.settings.began,
                slackness / (objective + slackness),
            )
            self.settings.on_round(Round(number, seconds, block.violation, gap, self.state))

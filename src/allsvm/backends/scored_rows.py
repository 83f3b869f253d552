"""Rows with their multipliers and scores: enough to find the worst violators among them."""

from functools import cached_property

import numpy as np
from numpy import ndarray

from allsvm.backends.base import Block, BlockRequest
from allsvm.kernels.ordering import places_of_largest, pseudo_random
from allsvm.problem.problem import Problem
from allsvm.problem.scan import scan
from allsvm.problem.state import Change
from allsvm.runtime.compiled import compiled
from allsvm.runtime.threads import Workers, tasks

# A block grows up to so many times if it then has every row that is on or over its margin. One such
# block saves many rounds of partial ones.
_STRETCH = 1.6


class ScoredRows:
    """`rows` are their numbers in the whole problem, and `problem` has just them, in that order.

    `alpha` is (constraints, rows) and `scores` (working outputs, rows), in the scores' precision.
    A *place* counts in these arrays. Only the first `n_active` places are scanned.
    """

    def __init__(self, rows: ndarray, problem: Problem, alpha: ndarray, scores: ndarray) -> None:
        self.rows, self.problem, self.n_active = rows, problem, len(rows)
        self.scores = np.ascontiguousarray(scores)
        self.alpha = np.ascontiguousarray(alpha, scores.dtype)
        self._row_costs = problem.row_costs.astype(scores.dtype)
        # What the last `scan` found.
        self.violations, self.violation, self.slackness = np.empty(0, scores.dtype), 0.0, 0.0

    def at(self, places: ndarray, n_active: int) -> "ScoredRows":
        """A copy of the rows at these places. The first `n_active` keep their violations."""
        alpha, scores = self.alpha.take(places, axis=1), self.scores.take(places, axis=1)
        some = ScoredRows(self.rows[places], self.problem.at(places), alpha, scores)
        some.n_active, some.violations = n_active, self.violations[places[:n_active]]
        some.violation, some.slackness = self.violation, self.slackness
        return some

    def places_of(self, rows: ndarray) -> tuple[ndarray, ndarray]:
        """Which of these rows it holds, and their places here."""
        places = self._place_of.take(rows, mode="clip")
        return places >= 0, places[places >= 0]

    def take_multipliers(self, change: Change) -> None:
        held, places = self.places_of(change.rows)
        if change.steps is None:
            self.alpha[:, places] = change.alpha.compress(held, axis=0).T
        else:
            _copy_moved(change.alpha, change.steps, np.flatnonzero(held), places, self.alpha)

    def scan(self, intercept: ndarray, workers: Workers) -> None:
        problem, violations = self.problem, np.empty(self.n_active, self.scores.dtype)
        arrays = problem.labels, self._row_costs, self.alpha, self.scores, intercept, violations
        spans = tasks(self.n_active, len(self.alpha) + len(self.scores))
        self.slackness = sum(workers.map(lambda at: scan(problem.constraints, *arrays, at), spans))
        self.violations, self.violation = violations, max(0.0, float(violations.max()))

    def block(self, request: BlockRequest, is_complete: bool = True) -> Block:
        """The rows to keep and the worst others, by the last `scan`."""
        priority = self.violations * self._tie_break[: len(self.violations)]
        kept = self.places_of(request.keep)[1]
        priority[kept[kept < len(priority)]] = np.inf
        size, needed = request.size, int(np.count_nonzero(priority >= 0))
        if size < needed <= _STRETCH * size:
            size = needed + size // 16
        places = places_of_largest(priority, size)
        places = places[np.argsort(self.rows[places], kind="stable")]  # Quick on sorted runs.
        scores = self.scores.take(places, axis=1)
        return Block(self.rows[places], scores, self.violation, self.slackness, is_complete)

    @cached_property
    def _place_of(self) -> ndarray:
        """By row number, or −1. The last entry stands for all higher numbers."""
        places = np.full(self.rows.max() + 2, -1)
        places[self.rows] = np.arange(len(self.rows))
        return places

    @cached_property
    def _tie_break(self) -> ndarray:
        return tie_break(self.rows).astype(self.scores.dtype)


def tie_break(rows: ndarray) -> ndarray:
    """Factors near 1 that spread equal violators, as all are at first, evenly over the classes."""
    return 1 + 0.01 * pseudo_random(rows)


@compiled
def _copy_moved(
    alpha: ndarray, steps: ndarray, lines: ndarray, places: ndarray, transposed: ndarray
) -> None:
    """transposed[:, places] ← alpha[lines].T, touching only the few entries that have moved."""
    for k in range(lines.size):
        for j in range(alpha.shape[1]):
            if steps[lines[k], j] != 0:
                transposed[j, places[k]] = alpha[lines[k], j]

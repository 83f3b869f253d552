"""Scores the points of a grid by cross-validation."""

import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from scipy.stats import rankdata

from allsvm.runtime.threads import Workers
from allsvm.training.one_part import WarmStarts
from allsvm.training.pool import BackendPool
from allsvm.training.request import Placement, Request
from allsvm.training.train import Trained
from allsvm.tuning.folds import Fold, FoldTrainer
from allsvm.tuning.grid import Grid, GridPoint

# Judges a fold's fit on its held-out rows. It may use the pool for further fits of its own.
FoldScorer = Callable[[Trained, Fold, BackendPool], float]


@dataclass
class PointScores:
    """One point's results, a fold at a time."""

    scores: list[float] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    converged: bool = True
    error: ValueError | None = None

    @property
    def mean(self) -> float:
        """A score may be undefined on some folds, as ROC AUC is without both classes."""
        defined = [score for score in self.scores if not np.isnan(score)]
        # Rounded, so that the order of a sum breaks no tie.
        return float(f"{np.mean(defined):.14g}") if defined and not self.error else np.nan


class Search:
    """Tries `request` with the grid's values, until its deadline.

    A *path* is points of one gamma, by rising C. Its fits share a pool of backends, and each begins
    from its fold's last. Paths run side by side, as much of one fit is serial. What a fit begins
    from does not depend on the number of threads.
    """

    def __init__(
        self, request: Request, folds: Sequence[Fold], grid: Grid, score: FoldScorer, verbose: bool
    ) -> None:
        self.folds, self.grid, self._score, self._verbose = folds, grid, score, verbose
        self.results: dict[GridPoint, PointScores] = {}
        self._request, self.timed_out = request, False
        self._starts: dict[int, dict[Fold, WarmStarts]] = {}  # By gamma, where its last path ended.

    @property
    def means(self) -> dict[GridPoint, float]:
        return {point: result.mean for point, result in self.results.items()}

    def run(self) -> None:
        while self.folds and not self.timed_out and (points := self.grid.next_points(self.means)):
            paths, placement = self._paths_of(points), self._request.placement
            at_once = min(placement.threads, len(paths)) if placement.backend == "cpu" else 1
            with Workers(at_once) as workers:
                ends = workers.map(partial(self._run_path, placement.shared_among(at_once)), paths)
            self._starts.update(zip((path[0].gamma for path in paths), ends, strict=True))

    def _paths_of(self, points: list[GridPoint]) -> list[list[GridPoint]]:
        """The likeliest gamma first, in case the time runs out."""
        guess = self.grid.gammas.guess
        gammas = sorted({point.gamma for point in points}, key=lambda g: (abs(g - guess), g))
        if len(gammas) == 1:  # One path would leave the other threads idle.
            return [[point] for point in points]
        return [[point for point in points if point.gamma == gamma] for gamma in gammas]

    def _run_path(self, placement: Placement, path: list[GridPoint]) -> dict[Fold, WarmStarts]:
        pool = BackendPool(placement, self._request.targets)
        trainer = FoldTrainer(pool, dict(self._starts.get(path[0].gamma, {})))
        for point in path:
            request = self.grid.request_at(point, replace(self._request, placement=placement))
            result = self._score_point(request, trainer)
            # A fit that was cut short says nothing of its point.
            if request.settings.is_late():
                self.timed_out = True
                break
            self.results[point] = result
            if self._verbose:
                parameters = self.grid.parameters(point)
                at = "  ".join(f"{name}={value}" for name, value in parameters.items())
                sys.stderr.write(f"{at}: {result.mean:.4f} in {sum(result.seconds):.2f} s\n")
        return trainer.starts

    def _score_point(self, request: Request, trainer: FoldTrainer) -> PointScores:
        result = PointScores()
        for fold in self.folds:
            if request.settings.is_late():
                break
            began = time.monotonic()
            try:
                trained = trainer.train(request, fold)
                result.scores.append(self._score(trained, fold, trainer.pool))
            except ValueError as error:  # Such as an overflow, which other points may not have.
                return replace(result, error=error.with_traceback(None), converged=False)
            result.seconds.append(time.monotonic() - began)
            result.converged &= trained.is_optimal
        return result


def results_table(searches: Sequence[Search]) -> dict[str, Any]:
    """The columns of `GridSearchCV.cv_results_`, with a row for each point tried, in order.

    The searches have the same folds.
    """
    tried = [(search, point) for search in searches for point in sorted(search.results)]
    results, first = [search.results[point] for search, point in tried], searches[0]
    scores = np.full((len(tried), len(first.folds)), np.nan)
    for row, result in zip(scores, results, strict=True):
        row[: len(result.scores)] = result.scores
    means = np.array([result.mean for result in results])
    table: dict[str, Any] = {"params": [search.grid.parameters(point) for search, point in tried]}
    for name in first.grid.parameters(first.grid.guess):
        values = [row[name] for row in table["params"]]
        are_numbers = all(isinstance(value, Real) for value in values)
        table[f"param_{name}"] = np.array(values, float if are_numbers else object)
    return table | {
        **{f"split{fold}_test_score": column for fold, column in enumerate(scores.T)},
        "mean_test_score": means,
        "std_test_score": np.ma.masked_invalid(scores).std(axis=1).filled(np.nan),
        "rank_test_score": rankdata(np.nan_to_num(-means, nan=np.inf), "min").astype(np.int32),
        "mean_fit_time": np.array([np.mean(result.seconds or 0.0) for result in results]),
        "converged": np.array([result.converged for result in results], bool),
    }

"""Scores the points of a grid by cross-validation."""

import sys
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.stats import rankdata

from allsvm.runtime.threads import Workers
from allsvm.training.assembly import Trained
from allsvm.training.placement import Placement
from allsvm.training.pool import BackendPool, open_pool
from allsvm.training.request import Request
from allsvm.training.warm_start import WarmStarts
from allsvm.tuning.fold_trainer import FoldTrainer
from allsvm.tuning.folds import Fold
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
    """Tries `request` with the grid's values of C and gamma, until its deadline.

    A *path* is points of one gamma, by rising C. Its fits share a pool of backends, and each begins
    from its fold's last. Paths run side by side, as much of one fit is serial. What a fit begins
    from does not depend on the number of threads.
    """

    def __init__(
        self,
        request: Request,
        folds: Sequence[Fold],
        grid: Grid,
        score: FoldScorer,
        verbose: bool = False,
    ) -> None:
        self.folds, self.grid, self._score, self._verbose = folds, grid, score, verbose
        self.results: dict[GridPoint, PointScores] = {}
        self.timed_out, self._failed = False, threading.Event()
        self._request = replace(
            request, limits=replace(request.limits, cancelled=self._failed.is_set)
        )
        self._starts_by_gamma: dict[int, dict[Fold, WarmStarts]] = {}
        self._lane = threading.local()

    @property
    def means(self) -> dict[GridPoint, float]:
        return {point: result.mean for point, result in self.results.items()}

    def run(self) -> None:
        while self.folds and not self.timed_out and (points := self.grid.next_points(self.means)):
            self._run_paths(self._paths_of(points))

    def table(self) -> dict[str, Any]:
        """The columns of `GridSearchCV.cv_results_`, with a row for each point tried, in order."""
        points = sorted(self.results)
        results = [self.results[point] for point in points]
        scores = np.full((len(points), len(self.folds)), np.nan)
        for row, result in zip(scores, results, strict=True):
            row[: len(result.scores)] = result.scores
        means = np.array([result.mean for result in results])
        table: dict[str, Any] = {"params": [self.grid.parameters(point) for point in points]}
        for name in self.grid.parameters(self.grid.guess):
            values = [row[name] for row in table["params"]]
            table[f"param_{name}"] = np.array(values, object if str in map(type, values) else float)
        return table | {
            **{f"split{fold}_test_score": column for fold, column in enumerate(scores.T)},
            "mean_test_score": means,
            "std_test_score": np.ma.masked_invalid(scores).std(axis=1).filled(np.nan),
            "rank_test_score": rankdata(np.nan_to_num(-means, nan=np.inf), "min").astype(np.int32),
            "mean_fit_time": np.array([np.mean(result.seconds or 0.0) for result in results]),
            "converged": np.array([result.converged for result in results], bool),
        }

    def _paths_of(self, points: list[GridPoint]) -> list[list[GridPoint]]:
        """The likeliest gamma first, in case the time runs out."""
        guess = self.grid.gammas.guess
        gammas = sorted({point.gamma for point in points}, key=lambda g: (abs(g - guess), g))
        if len(gammas) == 1:  # One path would leave the other threads idle.
            return [[point] for point in points]
        return [[point for point in points if point.gamma == gamma] for gamma in gammas]

    def _run_paths(self, paths: list[list[GridPoint]]) -> None:
        placement = self._request.placement
        at_once = min(placement.threads, len(paths)) if placement.backend == "cpu" else 1
        with Workers(at_once) as workers:
            try:
                starts = workers.map(
                    partial(self._run_path, placement.shared_among(at_once)), paths
                )
            except BaseException:  # Ctrl-C reaches only this thread.
                self._failed.set()
                raise
        self._lane = threading.local()
        self._starts_by_gamma.update(zip((path[0].gamma for path in paths), starts, strict=True))

    def _run_path(self, placement: Placement, path: list[GridPoint]) -> dict[Fold, WarmStarts]:
        """Returns each fold's last multipliers."""
        request = replace(self._request, placement=placement, **self.grid.parameters(path[0]))
        try:
            with open_pool(request, vars(self._lane).setdefault("memory", {})) as pool:
                trainer = FoldTrainer(request, pool, self._starts_by_gamma.get(path[0].gamma))
                for point in path:
                    result = self._score_point(trainer, self.grid.Cs.values[point.C])
                    if result is None:
                        self.timed_out = True
                        break
                    self.results[point] = result
                    if self._verbose:
                        self._print(point, result)
        except BaseException:
            self._failed.set()
            raise
        return trainer.starts

    def _score_point(self, trainer: FoldTrainer, C: float) -> PointScores | None:
        """None if the time ran out, as a fit that it cut short says nothing of the point."""
        result, limits = PointScores(), self._request.limits
        for fold in self.folds:
            began = time.monotonic()
            if limits.is_late():
                return None
            try:
                trained = trainer.train(fold, C)
                result.scores.append(self._score(trained, fold, trainer.pool))
            except ValueError as error:  # Such as an overflow, which other points may not have.
                return replace(result, error=error.with_traceback(None), converged=False)
            result.seconds.append(time.monotonic() - began)
            result.converged &= trained.is_optimal
        return None if limits.is_late() else result

    def _print(self, point: GridPoint, result: PointScores) -> None:
        values = "  ".join(f"{name}={value}" for name, value in self.grid.parameters(point).items())
        sys.stderr.write(f"{values}: {result.mean:.4f} in {sum(result.seconds):.2f} s\n")

"""Scores the points of a grid on folds, a wave of points at a time."""

import inspect
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, clone

from allsvm.kernels.given_rows import as_given
from allsvm.kernels.spaces import as_floats
from allsvm.runtime.resources import cache_bytes
from allsvm.runtime.threads import Workers
from allsvm.solvers.settings import Settings
from allsvm.training.inputs import Targets
from allsvm.training.placement import resources_for, threads_for
from allsvm.training.train import Start
from allsvm.tuning.fold_solver import FoldSolver, HeldOut
from allsvm.tuning.folds import Fold
from allsvm.tuning.grid import Grid, Point


@dataclass
class Trial:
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


class _Answers(ClassifierMixin, BaseEstimator):
    """Stands for a fold's model before a scorer, which asks only about the held-out rows."""

    def __init__(self, classes: np.ndarray, scores: np.ndarray) -> None:
        self.classes_, self.scores = classes, scores

    def predict(self, X: Any) -> np.ndarray:
        return self.classes_[self.scores.argmax(axis=1)]

    def decision_function(self, X: Any) -> np.ndarray:
        return self.scores[:, 1] - self.scores[:, 0] if len(self.classes_) == 2 else self.scores


@dataclass(eq=False)
class Search:
    """`scorer` is one of scikit-learn's, or None for accuracy. `X` is `given_X`, checked."""

    svc: Any
    given_X: Any
    X: Any
    whole: Targets
    groups: Any
    folds: Sequence[Fold]
    scorer: Any
    grid: Grid
    deadline: float
    report: Callable[[Point, Trial], None]
    trials: dict[Point, Trial] = field(default_factory=dict)
    timed_out: bool = False

    def __post_init__(self) -> None:
        self._starts: dict[int, list[list[Start]]] = {}
        self._failed, self._lane = threading.Event(), threading.local()
        asks = np.ravel(getattr(self.scorer, "_response_method", "anything")).tolist()
        self._scores_suffice = self.scorer is None or {"predict", "decision_function"} & set(asks)
        self._needs_probabilities = asks == ["predict_proba"]

    @property
    def means(self) -> dict[Point, float]:
        return {point: trial.mean for point, trial in self.trials.items()}

    def run(self) -> None:
        while self.folds and not self.timed_out and (wave := self.grid.next_points(self.means)):
            self._run_wave(wave)

    def _run_wave(self, points: list[Point]) -> None:
        """A path is the points of one gamma, by rising C. Paths run side by side, as the solve of
        a block is serial. What each begins from does not depend on the number of threads."""
        home = self.grid.gammas.home
        gammas = sorted({g for _, g in points}, key=lambda g: (abs(g - home), g))
        paths = [[point for point in points if point[1] == g] for g in gammas]
        paths = paths if len(paths) > 1 else [[point] for point in points]
        threads = threads_for(self.svc)
        lanes = min(threads, len(paths)) if self.svc.backend == "cpu" else 1
        with Workers(lanes) as workers:
            try:
                last_starts = workers.map(partial(self._run_path, threads // lanes, lanes), paths)
            except BaseException:  # Ctrl-C reaches only this thread.
                self._failed.set()
                raise
        self._lane = threading.local()  # Frees the memory of this thread's lane.
        self._starts.update(zip((path[0][1] for path in paths), last_starts, strict=True))

    def _run_path(self, threads: int, lanes: int, path: list[Point]) -> list[list[Start]]:
        svc = clone(self.svc).set_params(**self.grid.parameters(path[0]), verbose=False)
        if svc.backend == "cpu":
            budget = cache_bytes(svc.cache_size, threads * lanes) / lanes
            svc.set_params(n_jobs=threads, cache_size=budget / 2**20)
        starts = list(self._starts.get(path[0][1]) or [[] for _ in self.folds])
        settings = Settings(svc.tol, svc.max_iter, self.deadline, svc.precision)
        settings = replace(settings, cancelled=self._failed.is_set)
        try:
            with Workers(threads) as workers:
                resources = resources_for(svc, workers)
                memory = vars(self._lane).setdefault("memory", {})
                solver = FoldSolver(svc, self.X, self.whole, resources, settings, memory)
                for point in path:
                    trial = self._try(solver, self.grid.Cs.values[point[0]], starts)
                    if trial is None:
                        self.timed_out = True
                        break
                    self.trials[point] = trial
                    self.report(point, trial)
        except BaseException:
            self._failed.set()
            raise
        return starts

    def _try(self, solver: FoldSolver, C: float, starts: list[list[Start]]) -> Trial | None:
        """None if time ran out. `starts` is kept up to date."""
        trial = Trial()
        for number, fold in enumerate(self.folds):
            began = time.monotonic()
            if solver.settings.is_late():
                return None
            try:
                if self._scores_suffice:
                    fitted = solver.fit(fold, C, starts[number])
                    starts[number], converged = fitted.starts, fitted.converged
                    score = self._score_outputs(fitted, fold)
                else:
                    model = self._fit_whole_model(solver.svc, fold, C)
                    converged = model.certificate_.converged
                    score = self._score(model, as_given(as_floats(self.X[fold.test])), fold)
            except ValueError as error:  # Such as an overflow, which other points may not have.
                return replace(trial, error=error.with_traceback(None), converged=False)
            if not converged and solver.settings.is_late():
                return None
            trial.scores.append(score)
            trial.seconds.append(time.monotonic() - began)
            trial.converged &= converged
        return trial

    def _fit_whole_model(self, svc: Any, fold: Fold, C: float) -> Any:
        """For a scorer that needs probabilities, or that may ask the model anything."""

        def stop_if_failed(_: Any) -> None:
            if self._failed.is_set():
                raise ValueError("The search has stopped.")

        seconds = min(svc.max_time or np.inf, max(1e-3, self.deadline - time.monotonic()))
        model = clone(svc).set_params(
            C=C,
            max_time=seconds if seconds < np.inf else None,
            probability=svc.probability or self._needs_probabilities,
        )
        X = self.X if svc.backend != "dask" else self.given_X
        y, weights = self.whole.classes[self.whole.codes], fold.targets.sample_weight
        return model.fit(X, y, weights, groups=self.groups, callback=stop_if_failed)

    def _score_outputs(self, fitted: HeldOut, fold: Fold) -> float:
        scores = fitted.evaluate(fitted.model.class_scores)
        if self.scorer is not None:
            return self._score(_Answers(self.whole.classes, scores), scores, fold)
        right = scores.argmax(axis=1) == self.whole.codes[fold.test]
        return float(np.average(right, weights=self.whole.sample_weight[fold.test]))

    def _score(self, model: Any, X: Any, fold: Fold) -> float:
        y, weights = self.whole.classes[self.whole.codes[fold.test]], self.whole.sample_weight
        metric = getattr(self.scorer, "_score_func", self.scorer)
        if (
            np.ptp(weights[self.whole.rows])
            and "sample_weight" in inspect.signature(metric).parameters
        ):
            return float(self.scorer(model, X, y, sample_weight=weights[fold.test]))
        return float(self.scorer(model, X, y))

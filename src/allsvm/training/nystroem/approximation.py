"""What a fit with `n_components` calls: draw the landmarks, then turn the rows into features."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np

from allsvm.backends.rows import TrainingRows
from allsvm.machines import Part
from allsvm.runtime.deadline import OutOfTime
from allsvm.runtime.threads import Workers
from allsvm.solvers.settings import Settings
from allsvm.training.nystroem.features import NystroemFeatures
from allsvm.training.nystroem.landmarks import choose_landmarks, count_candidates, rough_problem


@dataclass(frozen=True, eq=False)
class Approximation:
    """The random part of an approximation, which a checkpoint can compare.

    landmarks : (n_components,), ascending places among a fit's rows
    candidates : more such places, to choose better landmarks from; None keeps the drawn ones
    whitened, in_float64 : see `NystroemFeatures`
    """

    landmarks: np.ndarray
    candidates: np.ndarray | None
    whitened: bool
    in_float64: bool
    threads: int

    @classmethod
    def draw(
        cls,
        n_components: int,
        parts: Sequence[Part],
        weights: np.ndarray,
        random: np.random.RandomState,
        *,
        in_float64: bool,
        threads: int,
    ) -> Self:
        """Without replacement, and in proportion to the rows' `weights`."""
        # Sorting by these keys is the same as drawing one row after another.
        order = np.argsort(random.exponential(size=len(weights)) / weights)
        # A linear program penalises the coefficients of the kernel's columns, not the length of w.
        whitened = parts[0].penalty == "l2"
        n_candidates = count_candidates(len(weights), n_components) if whitened else 0
        candidates = np.sort(order[:n_candidates]) if n_candidates else None
        return cls(np.sort(order[:n_components]), candidates, whitened, in_float64, threads)

    def features(
        self,
        data: TrainingRows,
        labels: np.ndarray,
        weights: np.ndarray,
        C: float,
        fit_intercept: bool,
        settings: Settings,
    ) -> NystroemFeatures:
        """Of all rows of `data`. The drawn landmarks stay if there is no time to choose better."""
        landmarks = self.landmarks
        try:
            with Workers(self.threads) as workers:
                if self.candidates is not None:
                    problem = rough_problem(labels, weights, C, fit_intercept)
                    with suppress(OutOfTime):
                        landmarks = choose_landmarks(
                            data, problem, landmarks, self.candidates, settings, workers
                        )
                return NystroemFeatures(
                    data, landmarks, workers, fit_intercept, self.whitened, self.in_float64
                )
        except OverflowError:
            raise data.kernel.overflow() from None

"""The estimators with a kernel and no classes: two regressions, and the finder of outliers."""

import math
import os
from typing import Any, Self

import numpy as np
from sklearn import svm

from allsvm.estimators.default_score import HasDefaultScore
from allsvm.machines import EpsilonRegression, Machine, NuRegression, OneClass
from allsvm.svm.kernel_face import KernelFace
from allsvm.training.targets import Targets, checked_values, unlabelled
from allsvm.training.train import RoundListener, Trained

# It stands for C=inf, as a tube that holds every row need not exist, and nothing would bound it.
_HUGE_C = 1e10


def only_output(outputs: np.ndarray) -> np.ndarray:
    return outputs[:, 0].astype(np.float64, copy=False)


class _OneOutput(KernelFace):
    def _take(self, trained: Trained) -> None:
        super()._take(trained)
        self.n_iter_ = int(trained.solved.rounds[0])


class _Regression(HasDefaultScore, _OneOutput):
    def _targets(self, y: Any, weights: Any, n_rows: int) -> Targets:
        return checked_values(y, weights, n_rows)

    def _finite_C(self) -> float:
        return float(self.C) if math.isfinite(self.C) else _HUGE_C

    def predict(self, X: Any) -> np.ndarray:
        """Each row's value."""
        return self._evaluate(X, only_output)


class SVR(_Regression, svm.SVR):
    """Regression that pays for errors beyond `epsilon`. `allsvm.svm` lists what it adds.

    min ½‖w‖² + C Σ_i s_i max(0, |f(x_i) − y_i| − ε)
    """

    _namesake = svm.SVR

    def __init__(
        self,
        *,
        C: float = 1.0,
        epsilon: float = 0.1,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: bool = False,
        max_iter: int = -1,
        n_jobs: int | None = None,
        max_time: float | None = None,
        backend: str = "cpu",
        n_components: int | None = None,
    ) -> None:
        self._keep(locals())

    def _program(self) -> tuple[Machine, float]:
        return EpsilonRegression(float(self.epsilon)), self._finite_C()


class NuSVR(_Regression, svm.NuSVR):
    """Regression that finds its own ε. `allsvm.svm` lists what it adds.

    min ½‖w‖² + C Σ_i s_i [ν ε + max(0, |f(x_i) − y_i| − ε)]
    """

    _namesake = svm.NuSVR

    def __init__(
        self,
        *,
        nu: float = 0.5,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: bool = False,
        max_iter: int = -1,
        n_jobs: int | None = None,
        max_time: float | None = None,
        backend: str = "cpu",
        n_components: int | None = None,
    ) -> None:
        self._keep(locals())

    def _program(self) -> tuple[Machine, float]:
        return NuRegression(float(self.nu)), self._finite_C()


class OneClassSVM(_OneOutput, svm.OneClassSVM):
    """Calls at most a share `nu` of its training rows outliers. `allsvm.svm` lists what it adds.

    min ½‖w‖² + Σ_i s_i [ν b + max(0, −f(x_i))]
    """

    _namesake = svm.OneClassSVM

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: bool = False,
        max_iter: int = -1,
        n_jobs: int | None = None,
        max_time: float | None = None,
        backend: str = "cpu",
        n_components: int | None = None,
    ) -> None:
        self._keep(locals())

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        checkpoint: str | os.PathLike[str] | None = None,
        callback: RoundListener | None = None,
    ) -> Self:
        """As `SVR.fit`, but y is not read."""
        self._check_parameters()
        return self._fit(X, None, sample_weight, checkpoint, callback)

    def _targets(self, y: Any, weights: Any, n_rows: int) -> Targets:
        return unlabelled(weights, n_rows)

    def _program(self) -> tuple[Machine, float]:
        return OneClass(float(self.nu)), 1.0

    def _take(self, trained: Trained) -> None:
        super()._take(trained)
        self.offset_ = -self.intercept_

    def decision_function(self, X: Any) -> np.ndarray:
        """Positive for a row like those of training."""
        return self._evaluate(X, only_output)

    def predict(self, X: Any) -> np.ndarray:
        """+1 for a row like those of training, and −1 for an outlier."""
        return self._evaluate(X, lambda outputs: np.where(outputs[:, 0] > 0, 1, -1))

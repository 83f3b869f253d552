"""The scikit-learn estimator."""

import os
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from allsvm.estimators.parameters import check_parameters
from allsvm.kernels.given_rows import OnGivenRows, as_given
from allsvm.kernels.kernel import Kernel
from allsvm.machines import Machine, Part, Votes, resolve
from allsvm.model.probabilities import deciding_scores, lead_of
from allsvm.runtime.threads import Workers
from allsvm.solvers.settings import Round, Settings
from allsvm.training import placement
from allsvm.training.assembly import assemble
from allsvm.training.checkpoint import Checkpoint
from allsvm.training.dispatch import optional_backend
from allsvm.training.inputs import (
    Targets,
    checked_features,
    checked_targets,
    in_one_order,
    is_lazy,
    scale_gamma,
    unchanged_on_error,
)
from allsvm.training.notice import long_fit_notice
from allsvm.training.progress import progress_bar
from allsvm.training.train import Job, Piece, solve_parts
from allsvm.tuning.calibration import calibrate

# In multiples of `tol`. Closing a wider gap costs up to half a fit.
_WIDEST_GAP, _WIDEST_GAP_OF_A_SMALL_FIT, _SMALL_ROWS = 30, 8, 2500

_ADVICE = {
    "max_iter": "max_iter was reached. Raise it, or scale the features",
    "max_time": "max_time was reached. Raise it, or scale the features",
    "stall": "the solver can make no more progress. Scale the features, for instance with "
    "StandardScaler, lower C, or raise tol",
    None: 'rounding errors are too large. Use precision="auto", scale the features or lower C. A '
    "kernel of your own must be symmetric, and is best computed in float64",
}


def _gives_probabilities(estimator: "SVC") -> bool:
    if not estimator.probability:
        raise AttributeError("Probabilities need probability=True.")
    return True


class SVC(ClassifierMixin, BaseEstimator):
    """A support vector machine that trains on all classes at once, and certifies its optimum.

    A call written for `sklearn.svm.SVC` runs unchanged. With two classes the model is the same.

    Parameters
    ----------
    C : float
        The cost of a margin error. `inf` is the hard margin.
    machine : str or allsvm.machines.Machine
        What is minimised: one of `allsvm.machines.NAMES`, or an object.
    kernel : "rbf", "linear", "poly", "laplacian", "sigmoid", "precomputed" or callable
    gamma : "scale", "auto" or float
        "scale" is 1 / (features × their variance), counting sample weights; "auto" is 1 / features.
    degree, coef0 : int, float
        As in (gamma·x·z + coef0)^degree and tanh(gamma·x·z + coef0).
    fit_intercept : bool
        The intercept is free: it is not penalised.
    class_weight : None, "balanced" or dict
    probability : bool
        Also calibrate `predict_proba`, on scores of rows held out. Where those show that the
        machine's winner is often not the likeliest class, `predict` gives the likeliest.
    decision_function_shape : "ovr" or "ovo"
        One score for each class, or one for each pair of classes.
    tol : float
        The largest violation of an optimality condition, as a share of the margin.
    max_iter, max_time : int, float
        Limits in rounds (-1 for none) and in seconds. A fit that reaches one warns, and is usable.
    warm_start : bool
        Begin from the last fit's multipliers, where the rows are as many.
    shrinking : bool
        Set aside rows that are far from mattering. They are all checked before the fit ends.
    break_ties : bool
        Has no effect: ties are always broken by score.
    cache_size : "auto" or float
        MB for kernel values. "auto" is a quarter of the memory, times the share of cores in use.
    precision : "auto", "float32" or "float64"
        "auto" keeps float32 only where a check in float64 finds that `tol` is safe.
    n_components : int or None
        Approximate the kernel with this many Nyström features, for very many rows. The rows picked
        for them, the landmarks, stand as the support vectors. The linear kernel ignores it.
    backend : "cpu", "torch", "torch:DEVICE" or "dask"
        "torch" takes a CUDA device if there is one, and "dask" the current client's workers.
    n_jobs : int or None
        Threads. None takes every core that the process may use, or OMP_NUM_THREADS.
    verbose : bool
        Show a progress bar.
    random_state : int, RandomState or None
        Seeds the folds of `probability` and the rows of `n_components`. None is a fixed seed.

    Attributes
    ----------
    classes_ : (classes,)
    support_, support_vectors_, n_support_
        The support vectors' row numbers, grouped by class; their rows; their count in each class.
    dual_coef_ : (outputs, support vectors), sparse for pairwise machines
    intercept_ : (outputs,)
    coef_ : (outputs, features), for the linear kernel
    margin_widths_ : (classes, classes)
    certificate_ : `primal` and `dual` bounds on the optimum, `gap`, `violation`, `converged`,
        and `approximate`, which says that these hold for the kernel of `n_components`
    calibration_ : with `probability`; its `overrules` says that `predict` follows the probabilities
    n_iter_ : (parts,), rounds of the solver
    model_ : all that prediction needs, as plain data
    """

    # With metadata routing, groups that are meant for a splitter also govern the calibration.
    __metadata_request__fit = {"groups": True}

    def __init__(
        self,
        C: float = 1.0,
        *,
        machine: str | Machine = "unified",
        kernel: str | Callable[[Any, Any], Any] = "rbf",
        gamma: float | str = "scale",
        degree: int = 3,
        coef0: float = 0.0,
        fit_intercept: bool = True,
        class_weight: dict[Any, float] | str | None = None,
        probability: bool = False,
        decision_function_shape: str = "ovr",
        tol: float = 1e-3,
        max_iter: int = -1,
        max_time: float | None = None,
        warm_start: bool = False,
        shrinking: bool = True,
        break_ties: bool = True,
        cache_size: float | str = "auto",
        precision: str = "auto",
        n_components: int | None = None,
        backend: str = "cpu",
        n_jobs: int | None = None,
        verbose: bool = False,
        random_state: Any = None,
    ) -> None:
        self.C = C
        self.machine = machine
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.probability = probability
        self.decision_function_shape = decision_function_shape
        self.tol = tol
        self.max_iter = max_iter
        self.max_time = max_time
        self.warm_start = warm_start
        self.shrinking = shrinking
        self.break_ties = break_ties
        self.cache_size = cache_size
        self.precision = precision
        self.n_components = n_components
        self.backend = backend
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        on_torch = str(self.backend).startswith("torch")
        tags.input_tags.sparse = self.kernel != "precomputed" and not on_torch
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        checkpoint: str | os.PathLike[str] | None = None,
        callback: Callable[[Round], None] | None = None,
    ) -> Self:
        """Train on X, of shape (rows, features), and the labels y.

        `groups` keeps related rows on one side of the folds of `probability`. The file
        `checkpoint` is kept up to date, and a later fit of the same data and settings goes on from
        it. `callback` hears of each round of the solver.
        """
        began = time.monotonic()
        check_parameters(self)
        machine = resolve(self.machine)
        X, y, sample_weight, groups = in_one_order(
            X, y, sample_weight, groups, backend=self.backend
        )
        with unchanged_on_error(self), placement.cluster_kept_busy(self):
            X = checked_features(self, X, reset=True)
            targets = checked_targets(y, sample_weight, self.class_weight, X.shape[0])
            kernel = self._kernel_for(X, targets)
            approximation = placement.approximation_for(self, targets)
            job = Job(X, targets, kernel, float(self.C), self.fit_intercept, approximation)
            classes, settings = (
                targets.for_machine(),
                self._settings(began, X.shape[0] <= _SMALL_ROWS),
            )
            parts, decoder = machine.parts(classes), machine.decoder(classes)
            n_outputs = sum(part.table.n_outputs for part in parts)
            if not decoder.fits(n_outputs, len(classes)):
                raise ValueError(
                    f"The machine's {n_outputs} outputs do not fit its decoder for {len(classes)} "
                    "classes. Argmax needs one for each class; for other tables, define `decoder`."
                )
            placement.check_supported(self, job, parts)
            with Workers(placement.threads_for(self)) as workers:
                pieces = self._solve(job, parts, settings, workers, checkpoint, callback)
                fitted = assemble(job, pieces, decoder)

        self.model_, self.certificate_ = fitted.model, fitted.certificate
        self.classes_, self.class_weight_ = targets.classes, targets.class_weight
        self.support_ = fitted.support.astype(np.int32)
        self.support_vectors_ = as_given(fitted.support_vectors)
        counts = np.bincount(targets.codes[fitted.support], minlength=len(targets.classes))
        self.n_support_ = counts.astype(np.int32)
        self.dual_coef_, self.intercept_ = fitted.dual_coef, fitted.model.intercept
        self.margin_widths_ = fitted.margin_widths
        self.n_iter_ = np.array([piece.rounds for piece in pieces], np.int32)
        self.shape_fit_, self.fit_status_ = X.shape, int(not fitted.certificate.converged)
        self._starts = [piece.start for piece in pieces]
        self.calibration_ = None
        self._warn_of(pieces)
        if self.probability:
            with placement.cluster_kept_busy(self):
                self.calibration_ = calibrate(self, job, groups, settings.deadline)
        return self

    def _kernel_for(self, X: Any, targets: Targets) -> Kernel:
        if callable(self.kernel):
            return Kernel("callable", function=OnGivenRows(self.kernel))
        if self.kernel == "precomputed" and X.shape[0] != X.shape[1]:
            raise ValueError(f"A precomputed kernel must be a square matrix; found {X.shape}.")
        if self.kernel in ("linear", "precomputed"):
            return Kernel(self.kernel)
        gamma = 1 / X.shape[1] if self.gamma == "auto" else self.gamma
        gamma = scale_gamma(X, targets) if gamma == "scale" else gamma
        return Kernel(self.kernel, float(gamma), int(self.degree), float(self.coef0))

    def _solve(
        self,
        job: Job,
        parts: Sequence[Part],
        settings: Settings,
        workers: Workers,
        path: str | os.PathLike[str] | None,
        callback: Callable[[Round], None] | None,
    ) -> list[Piece]:
        starts = getattr(self, "_starts", ()) if self.warm_start else ()
        with ExitStack() as stack:
            saver = None if path is None else stack.enter_context(Checkpoint(path, job, parts))
            if saver is not None and any(saver.starts):
                starts = saver.starts
            bar = stack.enter_context(progress_bar(self.tol)) if self.verbose else None
            listeners: list[Any] = [
                *filter(None, (saver, long_fit_notice(job, parts, settings), bar, callback))
            ]

            def tell_all(now: Round) -> None:
                for listener in listeners:
                    listener(now)

            settings = replace(settings, on_round=tell_all) if listeners else settings
            resources = placement.resources_for(self, workers)
            pieces = solve_parts(job, parts, settings, resources, starts)
            if saver is not None:
                saver.finish(pieces)
        return pieces

    def _settings(self, began: float, is_small: bool) -> Settings:
        return Settings(
            tol=float(self.tol),
            max_rounds=self.max_iter,
            deadline=began + (self.max_time or np.inf),
            precision=self.precision,
            began=began,
            returns_model=True,
            widest_gap=_WIDEST_GAP_OF_A_SMALL_FIT if is_small else _WIDEST_GAP,
        )

    def _warn_of(self, pieces: Sequence[Piece]) -> None:
        if any(piece.negative_curvature for piece in pieces):
            warnings.warn(
                "The kernel is not positive semi-definite on these rows, so the fit may be only a "
                "local optimum, and certificate_.dual is NaN.",
                RuntimeWarning,
                stacklevel=3,
            )
        unfinished = [piece for piece in pieces if not piece.certificate.converged]
        if unfinished:
            warnings.warn(
                f"The fit stopped at a violation of {self.certificate_.violation:.2g} with "
                f"tol={self.tol:g}, as {_ADVICE[unfinished[0].stopped_by]}.",
                ConvergenceWarning,
                stacklevel=3,
            )

    def _evaluate(self, X: Any, finish: Callable[[np.ndarray], np.ndarray]) -> Any:
        """`finish` of the model's outputs, a batch of rows at a time."""
        if not hasattr(self, "model_"):
            check_is_fitted(self)
        return placement.evaluate(self, X, finish)

    def predict(self, X: Any) -> np.ndarray:
        """Each row's class."""
        return self._evaluate(X, self._winners)

    def _winners(self, outputs: np.ndarray) -> np.ndarray:
        scores = deciding_scores(self.model_, self.calibration_, outputs)
        return self.classes_[scores.argmax(axis=1)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows, by weight, whose class `predict` gets right."""
        if is_lazy(X):  # As a table, its predictions are computed beside its labels.
            check_is_fitted(self)
            rows = optional_backend("dask.rows")
            example = checked_features(self, rows.example_row(X), reset=False)
            predicted = rows.evaluate_by_chunk(X, self.model_, self._winners, example, True)
        else:
            predicted = self.predict(X)
        predicted, y, weights = in_one_order(predicted, y, sample_weight)
        return accuracy_score(y, predicted, sample_weight=weights)

    def decision_function(self, X: Any) -> np.ndarray:
        """The machine's scores, of shape (rows, classes). Their argmax is `predict`, unless
        `calibration_.overrules`.

        With two classes, the vector f₁ − f₀. With `decision_function_shape="ovo"`, a column
        f_r − f_s for each pair of classes r < s.
        """
        return self._evaluate(X, self._decision)

    def _decision(self, outputs: np.ndarray) -> np.ndarray:
        model, pairwise = self.model_, self.decision_function_shape == "ovo"
        if pairwise and isinstance(model.decoder, Votes) and model.present.all():
            return outputs
        scores = model.class_scores(outputs)
        if scores.shape[1] == 2:
            return scores[:, 1] - scores[:, 0]
        if not pairwise:
            return scores
        first, second = np.triu_indices(scores.shape[1], 1)
        return scores[:, first] - scores[:, second]

    def is_decided(self, X: Any, threshold: float = 1.0) -> np.ndarray:
        """False where the winner leads by less than `threshold` margins: "can't tell".

        This finds rows that lie between classes, not rows of a class that training never saw.
        """
        least = threshold - self.tol
        return self._evaluate(
            X, lambda outputs: lead_of(self.model_, self.calibration_, outputs) >= least
        )

    @available_if(_gives_probabilities)
    def predict_proba(self, X: Any) -> np.ndarray:
        """Probabilities of shape (rows, classes). The likeliest class is `predict`'s."""
        check_is_fitted(self)
        calibration = self.calibration_
        if calibration is None:
            raise ValueError("This model was fitted without probability=True. Fit it again.")
        return self._evaluate(X, lambda outputs: calibration.probabilities(self.model_, outputs))

    @available_if(_gives_probabilities)
    def predict_log_proba(self, X: Any) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    @property
    def coef_(self) -> Any:
        check_is_fitted(self)
        if not self.model_.kernel.is_linear:
            raise AttributeError("coef_ is only available with the linear kernel.")
        return self.model_.vectors

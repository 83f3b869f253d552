"""The scikit-learn estimator."""

import os
import time
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from allsvm.estimators.default_score import HasDefaultScore
from allsvm.estimators.familiarity import KnowsFamiliarRows
from allsvm.estimators.fitted import evaluate, fitted_attributes, warn_unless_optimal
from allsvm.estimators.input_checks import check_parameters, request_of, unchanged_on_error
from allsvm.kernels.kernel import Kernel
from allsvm.kernels.named import KERNEL_NAMES, kernel_class
from allsvm.machines import Machine
from allsvm.model.readout import ScoreReadout
from allsvm.training.train import RoundListener, train
from allsvm.training.user_arrays import cluster_kept_busy, in_one_order
from allsvm.tuning.calibration import calibrate


def _gives_probabilities(estimator: "SVC") -> bool:
    if not estimator.probability:
        raise AttributeError("Probabilities need probability=True.")
    return True


class SVC(HasDefaultScore, KnowsFamiliarRows, ClassifierMixin, BaseEstimator):
    """A support vector machine that trains on all classes at once, and certifies its optimum.

    A call written for `sklearn.svm.SVC` runs unchanged. With two classes the model is the same.

    Parameters
    ----------
    C : float
        The cost of a margin error. `inf` is the hard margin.
    machine : str or allsvm.machines.Machine
        What is minimised: one of `allsvm.machines.NAMES`, or an object. "ordinal" takes its order
        from y, which must be an ordered pandas category, or numbers.
    loss : "hinge" or "squared_hinge"
        The square is for the machines whose loss is a sum.
    costs : None, array of shape (classes, classes), or DataFrame
        `costs[true, predicted]` is the price of that mistake, and multiplies that rival's loss. An
        array is in the order of `classes_`. A DataFrame is read by label, and may have more.
    kernel : "rbf", "linear", "poly", "laplacian", "sigmoid", "chi2", "precomputed" or callable
    gamma : "scale", "auto" or float
        "scale" is 1 / (features × their variance), counting sample weights; "auto" is 1 / features.
        For "chi2", "scale" is 2 / the mean χ² distance of two rows.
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
    classes_ : (classes,), sorted by label, whatever order y has
    grades_ : the labels, lowest first, if y was an ordered category or the machine ordinal; or None
    costs_ : (classes, classes) or None, `costs` in the order of `classes_`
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
        loss: str = "hinge",
        costs: Any = None,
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
        self.loss = loss
        self.costs = costs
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
        # `fit` names a kernel that is unknown, and tags are asked for before that.
        kernel = kernel_class(self.kernel) if self.kernel in KERNEL_NAMES else Kernel
        on_torch = str(self.backend).startswith("torch")
        tags.input_tags.pairwise = kernel.is_precomputed
        tags.input_tags.sparse = not (kernel.is_precomputed or on_torch)
        tags.input_tags.positive_only = kernel.needs_non_negative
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
        callback: RoundListener | None = None,
    ) -> Self:
        """Train on X, of shape (rows, features), and the labels y.

        `groups` keeps related rows on one side of the folds of `probability`. The file
        `checkpoint` is kept up to date, and a later fit of the same data and settings goes on from
        it. `callback` hears of each round of the solver.
        """
        began = time.monotonic()
        check_parameters(self)
        X, y, weights, groups = in_one_order(X, y, sample_weight, groups, backend=self.backend)
        starts = getattr(self, "_starts", ()) if self.warm_start else ()
        with cluster_kept_busy(self.backend), unchanged_on_error(self):
            request = request_of(self, X, y, weights, began)
            trained = train(
                request, starts, checkpoint=checkpoint, callback=callback, verbose=self.verbose
            )
            self._remember_rows(request.X, request.targets)
            self.__dict__.update(fitted_attributes(trained), _starts=trained.starts)
            self.grades_, self.costs_ = request.targets.grades, request.targets.costs
            if self.probability:
                self.calibration_ = calibrate(trained, groups)
        warn_unless_optimal(trained)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Each row's class."""
        return evaluate(self, X, self._winners, finds_classes=True)

    def _winners(self, outputs: np.ndarray) -> np.ndarray:
        return self.classes_[self._readout.winners(outputs)]

    @property
    def _readout(self) -> ScoreReadout:
        return ScoreReadout(self.model_, self.calibration_)

    def decision_function(self, X: Any) -> np.ndarray:
        """The machine's scores, of shape (rows, classes). Their argmax is `predict`, unless
        `calibration_.overrules`.

        With two classes, the vector f₁ − f₀. With `decision_function_shape="ovo"`, a column
        f_r − f_s for each pair of classes r < s.
        """
        return evaluate(self, X, self._decision)

    def _decision(self, outputs: np.ndarray) -> np.ndarray:
        model, pairwise = self.model_, self.decision_function_shape == "ovo"
        if pairwise and model.decoder.pairs is not None and model.present.all():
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

        This finds rows that lie between classes, and `is_familiar` those unlike any class.
        """
        return evaluate(
            self, X, lambda outputs: self._readout.is_decided(outputs, threshold, self.tol)
        )

    @available_if(_gives_probabilities)
    def predict_proba(self, X: Any) -> np.ndarray:
        """Probabilities of shape (rows, classes). The likeliest class is `predict`'s, but with
        `costs` or the ordinal machine it need not be.
        """
        check_is_fitted(self)
        if self.calibration_ is None:
            raise ValueError("This model was fitted without probability=True. Fit it again.")
        return evaluate(self, X, self._readout.probabilities)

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

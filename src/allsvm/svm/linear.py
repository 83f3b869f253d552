"""LIBLINEAR's estimators. They predict from `coef_` and `intercept_`, which a user may change."""

import math
import os
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn import svm
from sklearn.utils.validation import check_is_fitted

from allsvm.estimators.default_score import HasDefaultScore
from allsvm.estimators.fitted import evaluate
from allsvm.estimators.input_checks import checked_features, has_plain_columns
from allsvm.kernels.named import make_kernel
from allsvm.machines import CrammerSinger, EpsilonRegression, Machine
from allsvm.machines.liblinear import WeightedOneVsRest
from allsvm.model.linear import linear_model
from allsvm.model.model import Finish, Model
from allsvm.svm.base import Face, without_negative
from allsvm.svm.one_output import only_output
from allsvm.training.request import Placement, Request
from allsvm.training.targets import Targets, checked_targets, checked_values
from allsvm.training.train import RoundListener, Trained
from allsvm.training.user_arrays import in_one_order, is_on_cluster, on_host

_LINEAR = make_kernel("linear")
# Multiply-adds of a dense prediction that is over before threads or batches could help it. For
# sparse rows, laying out a `coef_` that may have changed costs more than threads gain.
_LITTLE_WORK = 2**21


def with_constant(X: Any, value: float) -> Any:
    """X and one more feature, which is `value` in every row."""
    n_rows, n_features = X.shape
    if is_on_cluster(X):
        return X.mapped(partial(with_constant, value=value))
    # A value that float32 would round would change the program.
    dtype = X.dtype if float(X.dtype.type(value)) == value else np.float64
    if not sparse.issparse(X):
        wider = np.empty((n_rows, n_features + 1), dtype)
        wider[:, :-1], wider[:, -1] = X, value
        return wider
    ends, index = X.indptr[1:], np.int32 if X.nnz + n_rows + n_features < 2**31 else np.int64
    values = np.insert(X.data[: X.nnz].astype(dtype, copy=False), ends, value)
    features = np.insert(X.indices[: X.nnz].astype(index, copy=False), ends, n_features)
    starts = (X.indptr + np.arange(n_rows + 1)).astype(index)
    return sparse.csr_array((values, features, starts), shape=(n_rows, n_features + 1))


class LinearFace(HasDefaultScore, Face):
    def _program(self, y: Any, weights: Any, n_rows: int) -> tuple[Machine, Targets]:
        raise NotImplementedError

    def _is_ours(self) -> bool:
        """Otherwise the namesake solves it, or says that nobody does."""
        raise NotImplementedError

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        checkpoint: str | os.PathLike[str] | None = None,
        callback: RoundListener | None = None,
    ) -> Self:
        """As `SVC.fit`. `penalty="l1"` runs scikit-learn's code, and `certificate_` is None."""
        self._check_parameters()
        if self._is_ours():
            return self._fit(X, y, sample_weight, checkpoint, callback)
        X, y, sample_weight = map(on_host, in_one_order(X, y, sample_weight))
        self._namesake.fit(self, X, y, sample_weight)
        self.certificate_: Any = None
        X = checked_features(self, X, reset=False)
        self._remember_rows(X, self._program(y, without_negative(sample_weight), X.shape[0])[1])
        return self

    def _request(self, X: Any, y: Any, weights: Any, began: float) -> Request:
        X = self._training_rows(X)
        machine, targets = self._program(y, without_negative(weights), X.shape[0])
        self._remember_rows(X, targets)
        return Request(
            with_constant(X, float(self.intercept_scaling)) if self.fit_intercept else X,
            targets,
            _LINEAR,
            machine=machine,
            C=float(self.C),
            fit_intercept=False,
            settings=self._settings(X.shape[0], began),
            max_time=self.max_time or math.inf,
            placement=Placement(self.backend, self.n_jobs),
        )

    def _take(self, trained: Trained) -> None:
        weights = trained.model.vectors
        weights = (weights.toarray() if sparse.issparse(weights) else weights).astype(np.float64)
        self.intercept_: Any = 0.0
        if self.fit_intercept:
            weights, self.intercept_ = weights[:, :-1], self.intercept_scaling * weights[:, -1]
        self.coef_: Any = np.ascontiguousarray(weights)
        self.certificate_, self.n_iter_ = trained.certificate, int(trained.solved.rounds[0])

    @property
    def model_(self) -> Model:
        """Of `coef_` and `intercept_` as they are now."""
        check_is_fitted(self)
        return linear_model(self.coef_, self.intercept_, len(vars(self).get("classes_", [0])))

    def _evaluate(self, X: Any, finish: Finish, finds_classes: bool = False) -> Any:
        coef = vars(self).get("coef_")
        is_known = type(X) in (np.ndarray, sparse.csr_array, sparse.csr_matrix)
        if is_known and type(coef) is np.ndarray and has_plain_columns(self, X, reset=False):
            n_outputs = coef.size // X.shape[1]
            if type(X) is not np.ndarray or X.size * (n_outputs + 4) <= _LITTLE_WORK:
                with np.errstate(all="ignore"):
                    outputs = X @ coef.reshape(n_outputs, -1).T + self.intercept_
                if np.isfinite(outputs).all():  # Then so were the rows.
                    return finish(outputs)
        return evaluate(self, X, finish, finds_classes=finds_classes)


class LinearSVC(LinearFace, svm.LinearSVC):
    """One-vs-rest or Crammer–Singer, with no kernel. `allsvm.svm` lists what it adds.

    min ½‖w‖² + ½ (b / intercept_scaling)² + C Σ_i s_i max(0, 1 ∓ f(x_i))², or without the square
    """

    _namesake = svm.LinearSVC

    def __init__(
        self,
        penalty: str = "l2",
        loss: str = "squared_hinge",
        *,
        dual: bool | str = "auto",
        tol: float = 1e-4,
        C: float = 1.0,
        multi_class: str = "ovr",
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: dict[Any, float] | str | None = None,
        verbose: int = 0,
        random_state: Any = None,
        max_iter: int = 1000,
        n_jobs: int | None = None,
        max_time: float | None = None,
        backend: str = "cpu",
        n_components: int | None = None,
    ) -> None:
        self._keep(locals())

    def _is_ours(self) -> bool:
        if self.multi_class == "crammer_singer":
            return True
        return self.penalty == "l2" and (self.loss != "hinge" or bool(self.dual))

    def _program(self, y: Any, weights: Any, n_rows: int) -> tuple[Machine, Targets]:
        targets = checked_targets(y, weights, self.class_weight, n_rows)
        if self.multi_class == "crammer_singer":
            return CrammerSinger(), targets
        machine = WeightedOneVsRest(self.loss == "squared_hinge")
        if self.class_weight is None:
            return machine, targets
        factors, ones = targets.class_weight, np.ones(len(targets.classes))
        targets = replace(targets, class_weight=ones, is_balanced=False)
        targets = targets.reweighted(targets.sample_weight)
        return replace(machine, weights=tuple(factors[targets.present].tolist())), targets

    def _take(self, trained: Trained) -> None:
        super()._take(trained)
        self.classes_, present = trained.request.targets.classes, trained.model.present
        if not present.all():
            # A class that had no weight scores 1 below the mean of the others, so it never wins.
            known = np.column_stack([self.coef_, np.full(len(self.coef_), self.intercept_)])
            known = known * [[-0.5], [0.5]] if len(known) == 1 else known
            every = np.tile(known.mean(axis=0), (len(present), 1))
            every[:, -1] -= 1
            every[present] = known
            self.coef_, self.intercept_ = every[:, :-1].copy(), every[:, -1].copy()

    def decision_function(self, X: Any) -> np.ndarray:
        """Shape (rows, classes), or for two classes a vector that is positive for the second."""
        return self._evaluate(
            X, lambda outputs: outputs[:, 0] if outputs.shape[1] == 1 else outputs
        )

    def predict(self, X: Any) -> np.ndarray:
        """The class with the highest score."""
        return self._evaluate(X, self._winners, finds_classes=True)

    def _winners(self, outputs: np.ndarray) -> np.ndarray:
        is_binary = outputs.shape[1] == 1
        return self.classes_.take(outputs[:, 0] > 0 if is_binary else outputs.argmax(axis=1))


class LinearSVR(LinearFace, svm.LinearSVR):
    """Regression with no kernel. `allsvm.svm` lists what it adds.

    min ½‖w‖² + ½ (b / intercept_scaling)² + C Σ_i s_i max(0, |f(x_i) − y_i| − ε), or its square
    """

    _namesake = svm.LinearSVR

    def __init__(
        self,
        *,
        epsilon: float = 0.0,
        tol: float = 1e-4,
        C: float = 1.0,
        loss: str = "epsilon_insensitive",
        fit_intercept: bool = True,
        intercept_scaling: float = 1.0,
        dual: bool | str = "auto",
        verbose: int = 0,
        random_state: Any = None,
        max_iter: int = 1000,
        n_jobs: int | None = None,
        max_time: float | None = None,
        backend: str = "cpu",
        n_components: int | None = None,
    ) -> None:
        self._keep(locals())

    def _is_ours(self) -> bool:
        return self.loss != "epsilon_insensitive" or bool(self.dual)

    def _program(self, y: Any, weights: Any, n_rows: int) -> tuple[Machine, Targets]:
        if not 0 <= self.epsilon < math.inf:
            raise ValueError(f"epsilon must be finite and not negative; found {self.epsilon}.")
        machine = EpsilonRegression(float(self.epsilon), self.loss != "epsilon_insensitive")
        return machine, checked_values(y, weights, n_rows)

    def _take(self, trained: Trained) -> None:
        super()._take(trained)
        self.coef_ = self.coef_[0]

    def predict(self, X: Any) -> np.ndarray:
        """Each row's value."""
        return self._evaluate(X, only_output)

"""What the five estimators with a kernel share: LIBSVM's parameters, and its support vectors."""

import math
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted

from allsvm.backends.optional import optional_backend
from allsvm.estimators.fitted import evaluate
from allsvm.kernels.given import values_of
from allsvm.kernels.named import make_kernel
from allsvm.machines import Machine
from allsvm.model.model import Finish
from allsvm.model.support import Support
from allsvm.runtime.resources import thread_count
from allsvm.svm.base import Face, without_negative
from allsvm.training.plan import kernel_with_gamma
from allsvm.training.request import Placement, Request
from allsvm.training.targets import Targets, unlabelled
from allsvm.training.train import Trained
from allsvm.training.user_arrays import is_lazy, is_on_cluster, on_host

_DEFAULT_CACHE_SIZE = 200
_DERIVED = ("support_vectors_", "dual_coef_", "_coef")


class KernelFace(Face):
    _support: Support
    _rows_of_fit: Any = None  # X as it was given, for a callable kernel.

    def _targets(self, y: Any, weights: Any, n_rows: int) -> Targets:
        raise NotImplementedError

    def _program(self) -> tuple[Machine, float]:
        """The machine, and its C."""
        raise NotImplementedError

    def _request(self, X: Any, y: Any, weights: Any, began: float) -> Request:
        self._was_sparse = sparse.issparse(X) and not callable(self.kernel)
        self._rows_of_fit = X if callable(self.kernel) else None
        if callable(self.kernel):
            if is_on_cluster(X):
                raise ValueError('backend="dask" cannot run a callable kernel. Use backend="cpu".')
            for name in ("n_features_in_", "feature_names_in_"):
                self.__dict__.pop(name, None)
            X, name = self._kernel_values(X), "precomputed"
        else:
            X, name = self._training_rows(X), self.kernel
        kernel, n_rows = make_kernel(name, degree=self.degree, coef0=self.coef0), X.shape[0]
        if kernel.is_precomputed and X.shape[1] != n_rows:
            raise ValueError(f"A precomputed kernel must be a square matrix; found {X.shape}.")
        targets = self._checked_targets(y, without_negative(weights), n_rows)
        machine, C = self._program()
        request = Request(
            X,
            targets,
            kernel,
            gamma=self.gamma,
            machine=machine,
            C=C,
            n_components=vars(self).get("n_components"),
            random_state=vars(self).get("random_state"),
            settings=self._settings(n_rows, began),
            max_time=self.max_time or math.inf,
            placement=self._placement(),
        )
        if weights is None and len(targets.rows) == n_rows:
            return request
        # scikit-learn's "scale" counts every row once, whatever its weight.
        unweighted = replace(request, targets=unlabelled(None, n_rows))
        return replace(request, gamma=kernel_with_gamma(unweighted).gamma)

    def _checked_targets(self, y: Any, weights: Any, n_rows: int) -> Targets:
        try:
            return self._targets(y, weights, n_rows)
        except ValueError:
            if np.shape(weights) == (n_rows,) and (y is None or np.shape(y) == (n_rows,)):
                self._refuse_as_namesake(y, weights)
            raise

    def _refuse_as_namesake(self, y: Any, weights: Any) -> None:
        """If weights leave nothing to learn, LIBSVM says so at once, in words that code tests."""
        if weights.all():
            return
        y = np.zeros(len(weights)) if y is None else np.asarray(y)
        if len(set(y[weights > 0].tolist())) < 1 + (self._impl in ("c_svc", "nu_svc")):
            self._namesake().fit(np.zeros((len(weights), 1)), y, weights)

    def _placement(self) -> Placement:
        """The default size is LIBSVM's, and small for a cache that all threads share."""
        placement = Placement(self.backend, self.n_jobs, "auto", self.shrinking)
        if self.cache_size == _DEFAULT_CACHE_SIZE or (
            _DEFAULT_CACHE_SIZE < self.cache_size < placement.cache_bytes(placement.threads) / 2**20
        ):
            return placement
        return replace(placement, cache_size=self.cache_size)

    def _kernel_values(self, X: Any) -> np.ndarray:
        """As in scikit-learn, a callable is called once, on X as given and all training rows."""
        values = values_of(self.kernel, X, self._rows_of_fit)
        values = check_array(values, dtype=(np.float64, np.float32), input_name="kernel")
        shape = tuple(
            rows.shape[0] if hasattr(rows, "shape") else len(rows)
            for rows in (X, self._rows_of_fit)
        )
        if values.shape != shape:
            raise ValueError(
                f"The kernel function returned shape {values.shape} for {shape[0]} and "
                f"{shape[1]} rows. It must return one value for each pair."
            )
        return values

    def _take(self, trained: Trained) -> None:
        targets, given = trained.request.targets, self._rows_of_fit
        counts = np.bincount(targets.codes[trained.support], minlength=len(targets.classes))
        for name in _DERIVED:
            self.__dict__.pop(name, None)
        self._support = Support(
            counts[targets.present].astype(np.int32),
            trained.support_vectors,
            trained.dual_coef,
            self.__dict__.pop("_was_sparse"),
        )
        self.model_, self.certificate_ = trained.model, trained.certificate
        if trained.request.settings.returns_model:
            self._remember_rows(trained.request.X, targets)
        self.support_ = trained.support.astype(np.int32)
        self.intercept_ = trained.model.intercept.astype(np.float64)
        self.fit_status_ = int(not trained.certificate.converged)
        shape = trained.request.X.shape
        self.shape_fit_ = shape if given is None else getattr(given, "shape", shape[:1])

    def _evaluate(self, X: Any, finish: Finish, finds_classes: bool = False) -> Any:
        if not callable(self.kernel):
            return evaluate(self, X, finish, finds_classes=finds_classes)
        check_is_fitted(self)
        if is_lazy(X):
            of_chunk, none = partial(self._evaluate, finish=finish), finish(self.intercept_[None])
            return optional_backend("dask.rows").map_rows(X, of_chunk, none[:0], as_given=True)
        values = self._kernel_values(on_host(X))
        return self.model_.evaluate(values, finish, thread_count(self.n_jobs))

    @property
    def n_support_(self) -> np.ndarray:
        return self._fitted_support().counts

    @cached_property
    def support_vectors_(self) -> Any:
        if (vectors := self._fitted_support().vectors) is None:
            raise AttributeError("A model file holds a linear model without its support_vectors_.")
        return self._like_X(vectors)

    @cached_property
    def dual_coef_(self) -> Any:
        return self._like_X(self._fitted_support().coefficients)

    @property
    def coef_(self) -> Any:
        """The linear kernel's w, of shape (outputs, features). It cannot be changed."""
        if self.kernel != "linear":
            raise AttributeError("coef_ is only available with the linear kernel.")
        coef = self._coef
        (coef.data if sparse.issparse(coef) else coef).flags.writeable = False
        return coef

    @cached_property
    def _coef(self) -> Any:
        check_is_fitted(self)
        return self._like_X(self.model_.vectors)

    # Private in scikit-learn, but converters to other formats read them. In LIBSVM the one output
    # of two classes is positive for the first.
    _gamma = property(lambda self: self.model_.kernel.gamma)
    _sparse = property(lambda self: self._support.is_sparse)
    _n_support = property(lambda self: self.n_support_)
    _dual_coef_ = property(lambda self: self._libsvm_sign * self.dual_coef_)
    _intercept_ = property(lambda self: self._libsvm_sign * self.intercept_)

    @property
    def _libsvm_sign(self) -> float:
        return -1.0 if len(self.model_.present) == 2 else 1.0

    def _fitted_support(self) -> Support:
        check_is_fitted(self)
        return self._support

    def _like_X(self, matrix: Any) -> Any:
        """A copy in float64, which is sparse if the training rows were."""
        matrix = matrix.astype(np.float64)
        if not self._support.is_sparse:
            return matrix.toarray() if sparse.issparse(matrix) else matrix
        are_arrays = get_config().get("sparse_interface") == "sparray"
        return (sparse.csr_array if are_arrays else sparse.csr_matrix)(matrix)

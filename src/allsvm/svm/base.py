"""What all seven estimators share: their parameters' checks, and the way through a fit."""

import inspect
import math
import os
import time
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_array
from sklearn.utils._param_validation import InvalidParameterError, validate_parameter_constraints

from allsvm.estimators.familiarity import KnowsFamiliarRows
from allsvm.estimators.fitted import warn_unless_converged
from allsvm.estimators.input_checks import check_parameter, checked_features, unchanged_on_error
from allsvm.solvers.settings import Settings
from allsvm.training.request import Request
from allsvm.training.train import RoundListener, Trained, train
from allsvm.training.user_arrays import cluster_kept_busy, in_one_order

ADDED_PARAMETERS = ("n_jobs", "max_time", "backend", "n_components")

# So few rows are solved in float64, which costs them little, as examples compare many digits.
_TINY_ROWS = 256
# A toy is solved to its last digits, so that it gives the answer of a textbook at any `tol`.
_TOY_ROWS, _TOY_TOL, _TOY_ROUNDS = 16, 1e-12, 20
# Sparse rows are made dense if that takes few cells, or at most so many for each that is stored.
# It trades memory for the speed of the dense loops.
_FEW_CELLS, _CELLS_A_VALUE = 2**15, 2


class Face(KnowsFamiliarRows, BaseEstimator):
    """It comes first among an estimator's bases, before the class of `sklearn.svm`."""

    _namesake: ClassVar[Any]

    def _keep(self, arguments: dict[str, Any]) -> None:
        """The body of `__init__`, given its `locals()`."""
        self.__dict__.update((name, value) for name, value in arguments.items() if name != "self")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse &= not str(self.backend).startswith("torch")
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        checkpoint: str | os.PathLike[str] | None = None,
        callback: RoundListener | None = None,
    ) -> Self:
        """Train on X, of shape (rows, features), and y. Weights of zero or less leave a row out.

        The file `checkpoint` is kept up to date, and a later fit of the same data and settings goes
        on from it. `callback` hears of each round of the solver.
        """
        self._check_parameters()
        return self._fit(X, y, sample_weight, checkpoint, callback)

    def _fit(self, X: Any, y: Any, weights: Any, checkpoint: Any, callback: Any) -> Self:
        began = time.monotonic()
        X, y, weights = in_one_order(X, y, weights, backend=self.backend)
        with cluster_kept_busy(self.backend), unchanged_on_error(self):
            request = self._request(X, y, weights, began)
            trained = train(
                request, checkpoint=checkpoint, callback=callback, verbose=bool(self.verbose)
            )
            self._take(trained := _polished(trained))
        warn_unless_converged(trained, stacklevel=4)
        return self

    def _request(self, X: Any, y: Any, weights: Any, began: float) -> Request:
        """Checks the data, and notes its columns. `max_time` counts from `began`."""
        raise NotImplementedError

    def _take(self, trained: Trained) -> None:
        """Sets the fitted attributes."""
        raise NotImplementedError

    def _check_parameters(self) -> None:
        """By the namesake's rules. Checking the defaults too would double a small fit's time."""
        kind: Any = type(self)
        given = vars(self)
        changed = {
            name: value
            for name, default in _defaults(kind).items()
            if (value := given.get(name, default)) is not default
        }
        for name in changed.keys() & ADDED_PARAMETERS:
            check_parameter(name, changed[name], InvalidParameterError)
        validate_parameter_constraints(self._parameter_constraints, changed, kind.__name__)

    def _training_rows(self, X: Any) -> Any:
        X = checked_features(self, X, reset=True)
        if sparse.issparse(X) and math.prod(X.shape) <= max(_FEW_CELLS, _CELLS_A_VALUE * X.nnz):
            return X.toarray()
        return X

    def _settings(self, n_rows: int, began: float) -> Settings:
        """A round does at least a step's work, so a `max_iter` that served the namesake serves."""
        return Settings(
            tol=float(self.tol),
            max_rounds=int(self.max_iter),
            deadline=began + (self.max_time or math.inf),
            precision="float64" if n_rows <= _TINY_ROWS else "auto",
            returns_model=True,
        )


def _polished(trained: Trained) -> Trained:
    request = trained.request
    is_toy = request.X.shape[0] <= _TOY_ROWS and request.placement.backend == "cpu"
    if not (is_toy and trained.is_optimal and request.settings.tol > _TOY_TOL):
        return trained
    settings = replace(request.settings, tol=_TOY_TOL, max_rounds=_TOY_ROUNDS)
    with suppress(ValueError):  # Such as a margin that proves too narrow for these digits.
        exact = train(replace(request, settings=settings), trained.starts)
        if exact.is_optimal:
            solved = exact.solved._replace(rounds=trained.solved.rounds)
            return replace(exact, request=request, solved=solved)
    return trained


@cache
def _defaults(kind: type) -> dict[str, Any]:
    """Those of the estimator of this package that `kind` is, or is a user's subclass of."""
    own = next(base for base in kind.__mro__ if "_namesake" in vars(base))
    return {name: each.default for name, each in inspect.signature(own).parameters.items()}


def without_negative(weights: Any) -> Any:
    """LIBSVM and LIBLINEAR leave out a row of negative weight, as they do one of weight zero."""
    if weights is None or np.isscalar(weights):
        return weights
    if type(weights) is not np.ndarray or weights.dtype.kind not in "fiu":
        weights = check_array(
            weights, ensure_2d=False, dtype=np.float64, input_name="sample_weight"
        )
    return np.maximum(weights, 0)

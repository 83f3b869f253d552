"""What an estimator tells its user of a fit: its attributes, any warning, and predictions."""

import warnings
from functools import cache, partial
from importlib.util import find_spec
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from allsvm.backends.optional import optional_backend
from allsvm.estimators.input_checks import checked_features, is_narrow_map, is_plain_table
from allsvm.kernels.given import as_given
from allsvm.model.model import Finish, Model
from allsvm.model.readout import classes_at
from allsvm.runtime.resources import thread_count
from allsvm.runtime.threads import tasks
from allsvm.training.train import Trained
from allsvm.training.user_arrays import is_lazy

_is_installed = cache(find_spec)

# By what stopped the solver.
_ADVICE = {
    "max_iter": "max_iter was reached. Raise it, or scale the features",
    "max_time": "max_time was too short. Raise it, or scale the features",
    "stall": "the solver can make no more progress. Scale the features, for instance with "
    "StandardScaler, lower C, or raise tol",
    None: "rounding errors are too large. {}, scale the features or lower C. A "
    "kernel of your own must be symmetric, and is best computed in float64",
}


def fitted_attributes(trained: Trained) -> dict[str, Any]:
    """Those of a classifier, by name. `SVC` documents them."""
    targets = trained.request.targets
    n_support = np.bincount(targets.codes[trained.support], minlength=len(targets.classes))
    return {
        "model_": trained.model,
        "certificate_": trained.certificate,
        "calibration_": None,
        "classes_": targets.classes,
        "class_weight_": targets.class_weight,
        "support_": trained.support.astype(np.int32),
        "support_vectors_": as_given(trained.support_vectors),
        "n_support_": n_support.astype(np.int32),
        "dual_coef_": trained.dual_coef,
        "intercept_": trained.model.intercept,
        "margin_widths_": _margin_widths(trained),
        "n_iter_": trained.solved.rounds,
        "shape_fit_": trained.request.X.shape,
        "fit_status_": int(not trained.certificate.converged),
    }


def warn_unless_optimal(trained: Trained) -> None:
    """Call it from `fit` itself, so that a warning names the user's line."""
    if trained.solved.negative_curvature:
        warnings.warn(
            "The kernel is not positive semi-definite on these rows, so the fit may be only a "
            "local optimum, and certificate_.dual is NaN.",
            RuntimeWarning,
            stacklevel=3,
        )
    warn_unless_converged(trained, stacklevel=4)


def warn_unless_converged(trained: Trained, stacklevel: int = 3) -> None:
    if not trained.certificate.converged:
        settings = trained.request.settings
        remedy = 'Use precision="auto"' if settings.precision == "float32" else "Raise tol"
        warnings.warn(
            "The fit stopped before it was finished (its worst row is off by "
            f"{trained.certificate.violation:.2g}, where tol={settings.tol:g} is allowed), as "
            f"{_ADVICE[trained.solved.stopped_by].format(remedy)}.",
            ConvergenceWarning,
            stacklevel=stacklevel,
        )


def _margin_widths(trained: Trained) -> np.ndarray:
    """Shape (classes, classes): 2M / ‖w_r − w_s‖, or NaN where no one hyperplane parts the two."""
    decoder, present = trained.model.decoder, trained.model.present
    n_present = int(np.count_nonzero(present))
    squares = decoder.squared_normals(trained.solved.products, n_present)
    if n_present < len(present):
        known, squares = squares, np.full((len(present), len(present)), np.nan)
        squares[np.ix_(present, present)] = known
    with np.errstate(divide="ignore"):
        return 2 * decoder.margin / np.sqrt(np.maximum(squares, 0))


def evaluate(estimator: BaseEstimator, X: Any, finish: Finish, finds_classes: bool = False) -> Any:
    """`finish` of the model's outputs at the rows of X, a batch of rows at a time.

    For a Dask collection it is lazy. If `finish` only `finds_classes`, it may be spared the rows
    whose class is beyond doubt.
    """
    model: Any = getattr(estimator, "model_", None)
    if model is None:  # scikit-learn's check is slow beside one row's scores.
        check_is_fitted(estimator)
    if is_lazy(X):
        dask = optional_backend("dask.rows")
        if X.ndim == 2 or model.kernel.function is None:
            checked_features(estimator, dask.example_row(X), reset=False)
        return dask.evaluate_by_chunk(X, model, finish)
    threads = thread_count(estimator.n_jobs)
    if is_narrow_map(X) and X.size:
        chunks = (np.asarray(X[at]) for at in tasks(len(X), X.shape[1] / (2 * threads)))
        return np.concatenate([evaluate(estimator, one, finish, finds_classes) for one in chunks])
    if estimator.backend.startswith("torch") and _is_installed("torch"):
        on_device = optional_backend("torch.space").evaluate_on_device
        checked = partial(checked_features, estimator, reset=False, keep_tensor=True)
        if (found := on_device(model, estimator.backend, X, checked, finish)) is not None:
            return found
    if finds_classes and model.decoder.finds_sure_winners:
        calibration = getattr(estimator, "calibration_", None)
        if calibration is None or not calibration.overrules:
            return _classes_of(estimator, model, X, finish, threads)
    return model.evaluate(checked_features(estimator, X, reset=False), finish, threads)


def _classes_of(
    estimator: BaseEstimator, model: Model, X: Any, finish: Finish, threads: int
) -> np.ndarray:
    # Rows that are not finite will be in doubt, which spares a pass over the others.
    is_unchecked = model.reads_every_feature and is_plain_table(estimator, X, reset=False)
    X = X if is_unchecked else checked_features(estimator, X, reset=False)
    checked = partial(checked_features, estimator, reset=False) if is_unchecked else None
    return classes_at(model, X, estimator.classes_, finish, threads, checked)

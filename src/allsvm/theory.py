"""The quantities of the unified framework's paper, and the margin of any hyperplane.

Equation numbers are those of Angulo, Parra and Català.
"""

import math
from copy import copy
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_array, check_is_fitted, check_X_y, column_or_1d

from allsvm.estimators.svc import SVC
from allsvm.machines import Machine, Unified, resolve

__all__ = ["equivalent_C", "equivalent_width", "hyperplane_margin", "multipliers", "slacks"]


def equivalent_C(
    C: float, source: str | Machine, target: str | Machine, n_classes: int, loss: str = "hinge"
) -> float:
    """The C at which `target` draws the same boundaries as `source` does at `C`.

    Both are unified machines. Their scores then differ only by the ratio of their margins D.
    """
    _check_classes(n_classes)
    if not C > 0:
        raise ValueError(f"C must be above 0; found {C}.")
    source, target = _unified(source), _unified(target)
    C *= source.c_scale(n_classes) / target.c_scale(n_classes)
    # A squared loss grows with D as the penalty does, so D drops out.
    return C if loss == "hinge" else C * source.margin(n_classes) / target.margin(n_classes)


def equivalent_width(sigma: float, distance: ArrayLike, n_classes: int) -> Any:
    """Equation 23: the width at which the Gaussian kernel is K times that of width `sigma`.

    It holds for one pair of points, `distance` = ‖x − x_i‖ apart, and exists only where
    distance² > sigma² ln K. A width σ is `gamma = 1 / σ²`.
    """
    _check_classes(n_classes)
    if not 0 < sigma < math.inf:
        raise ValueError(f"sigma must be finite and above 0; found {sigma}.")
    distances, least = np.asarray(distance, np.float64), sigma * math.sqrt(math.log(n_classes))
    if not (distances > least).all():
        raise ValueError(
            f"Equation 23 needs a distance above sigma·√(ln K) = {least:.6g}; found "
            f"{distances.min():.6g}. Nearer than that, K times the kernel is at least 1, which no "
            "Gaussian reaches."
        )
    return sigma / np.sqrt(1 - (least / distances) ** 2)


def multipliers(model: SVC) -> np.ndarray:
    """The α_i^(m) of a fitted unified machine, of shape (training rows, classes).

    Each lies between 0 and C × its row's weight, and that of a row's own class is 0. With
    A_i = Σ_m α_i^(m), the bracket of equation 7 is 2(A + KB) times the scores less their intercept.
    """
    machine, present = _fitted_unified(model), model.model_.present
    coefficients = model.dual_coef_.T
    if coefficients.shape[1] == 1:
        coefficients = coefficients * [-0.5, 0.5]
    alpha = np.zeros((model.shape_fit_[0], len(present)))
    # A row's coefficient is A_i for its own class and −α_i^(m) for each of the others.
    factor = 2 * (machine.A + np.count_nonzero(present) * machine.B)
    alpha[np.ix_(model.support_, present)] = factor * np.maximum(0, -coefficients)
    return alpha


def slacks(model: SVC, X: Any, y: ArrayLike) -> np.ndarray:
    """ξ_i^(m) = max(0, D − f_{y_i}(x_i) + f_m(x_i)), of shape (rows, classes); 0 at m = y_i."""
    machine, present = _fitted_unified(model), model.model_.present
    scores = copy(model).set_params(decision_function_shape="ovr").decision_function(X)
    if scores.ndim == 1:
        scores = np.outer(scores, [-0.5, 0.5])
    own = column_or_1d(y)[:, None] == model.classes_
    if own.shape != scores.shape or not own.any(axis=1).all():
        raise ValueError("y must give each row of X one of the model's classes_.")
    short = machine.margin(int(present.sum())) - scores[own][:, None] + scores
    # A class without weight is not in the program, so it has no constraints.
    return np.where(~own & present & (own @ present)[:, None], np.maximum(0, short), 0.0)


def hyperplane_margin(w: ArrayLike, b: ArrayLike, X: Any, y: ArrayLike) -> float:
    """The width to which the boundary w·x + b = 0 can grow, on both sides, before it hits a row.

    y has two classes, and the second in sorted order belongs on the positive side. The width is
    negative if a row is on the wrong side. A linear SVM's `coef_` and `intercept_` can be passed.
    """
    X, labels = check_X_y(X, y, accept_sparse="csr")
    classes, codes = np.unique(labels, return_inverse=True)
    if len(classes) != 2:
        raise ValueError(f"A hyperplane parts two classes; y has {len(classes)}.")
    w = check_array(w, accept_sparse=True, ensure_2d=False, input_name="w")
    normal, offset = np.ravel(w.toarray() if hasattr(w, "toarray") else w), np.ravel(b)
    if len(normal) != X.shape[1] or not normal.any() or len(offset) != 1:
        raise ValueError(f"w must be {X.shape[1]} numbers, not all zero, and b one number.")
    normal = normal.astype(np.float64)
    return float(2 * ((2 * codes - 1) * (X @ normal + offset)).min() / np.linalg.norm(normal))


def _check_classes(n_classes: int) -> None:
    if not (n_classes >= 2 and n_classes % 1 == 0):
        raise ValueError(f"n_classes must be a whole number, 2 or more; found {n_classes}.")


def _unified(machine: str | Machine) -> Unified:
    resolved = resolve(machine)
    if not isinstance(resolved, Unified):
        raise ValueError(
            f"{machine!r} is not a case of the unified program. Those are Unified(A, B, D), "
            "unified, weston-watkins, vapnik, guermeur, bredensteiner-bennett and bayes."
        )
    return resolved


def _fitted_unified(model: SVC) -> Unified:
    if not isinstance(model, SVC):
        raise TypeError(
            f"Expected an allsvm.SVC; found {type(model).__name__}. Pass a pipeline's last step."
        )
    check_is_fitted(model)
    return _unified(model.machine)

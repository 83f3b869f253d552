"""The objective and KKT violation of an estimator of allsvm.svm, from its public face alone."""

from itertools import combinations

import numpy as np
from optimality import Verdict, dense, gram_of, imbalance_of


def judged(model, X, y, weights=None):
    """A verdict on the outputs that it predicts, and one on those of float64.

    `gamma` must be a number, labels the numbers from 0, and `class_weight` None or a dict.
    """
    name, weights = type(model).__name__, np.ones(X.shape[0]) if weights is None else weights
    if name.startswith("Linear"):
        yield _linear_verdict(model, X, y, weights)
        return
    beta = _coefficients(model)
    if model.kernel == "linear":
        w = dense(model.coef_)
        exact, norms, doubt = dense(X).astype(np.longdouble) @ w.T, (w * w).sum(axis=1), 0.0
    else:
        given, settings = model.kernel == "precomputed", model.get_params()
        gram = X[:, model.support_] if given else gram_of(X, model.support_vectors_, settings)
        exact, within = gram @ beta.T, gram[model.support_]
        norms = np.einsum("ta,at->t", beta, within @ beta.T)
        doubt = 1e-15 * np.einsum("ta,at->", abs(beta), abs(within) @ abs(beta.T))
    if name.endswith("SVC"):
        model.decision_function_shape = "ovo"
    own = model.predict(X) if name.endswith("SVR") else model.decision_function(X)
    every = np.zeros((X.shape[0], len(beta)))
    every[model.support_] = beta.T
    imbalance = imbalance_of(beta, exact, getattr(model, "C", 0.0))
    if name == "OneClassSVM":
        imbalance = abs(beta.sum() / (model.nu * weights.sum()) - 1)
    if name.endswith("SVR"):  # Each free row's error is rounded here too.
        doubt += 1e-15 * model.C * weights[model.support_] @ abs(y[model.support_])
    has_multipliers = not model.certificate_.approximate
    for scored_by, f in ("float64", exact + model.intercept_), ("the model", own):
        f = f.astype(float).reshape(every.shape)
        objective, violation = _PROGRAMS[name](model, f, every, norms, y, weights)
        rest = (violation, imbalance) if has_multipliers else (0.0, 0.0)
        yield Verdict(scored_by, objective, doubt + 1e-13 * norms.sum(), *rest)


def _coefficients(model):
    """Shape (outputs, support vectors), from LIBSVM's layout."""
    packed, counts = dense(model.dual_coef_), model.n_support_
    if len(counts) < 3 or model.certificate_.approximate:
        return packed
    own = np.repeat(np.arange(len(counts)), counts)
    pairs = combinations(range(len(counts)), 2)
    return np.array([packed[s - 1] * (own == r) + packed[r] * (own == s) for r, s in pairs])


def _violation(short, alpha, caps):
    """Its two sides: of the multipliers that should rise, and of those that should fall."""
    may_rise, may_fall = alpha < caps * (1 - 1e-5), alpha > 1e-9 * abs(alpha).max()
    return short[may_rise].max(initial=-np.inf), (-short[may_fall]).max(initial=-np.inf)


def _pair_signs(y):
    own = np.eye(y.max() + 1)[y]
    first, second = np.triu_indices(y.max() + 1, 1)
    return (own[:, first] - own[:, second]) * (-1 if y.max() == 1 else 1)


def _class_weights(model, y):
    return np.array([(model.class_weight or {}).get(k, 1.0) for k in range(y.max() + 1)])[y]


def _sum_of_highest(values, weights, share):
    """Of that share by weight, which is the least Σ weight · (share · t + [value − t]₊)."""
    order = np.argsort(-values)
    taken = np.diff(np.minimum(weights[order].cumsum(), share * weights.sum()), prepend=0)
    return taken @ values[order]


def _svc(model, f, beta, norms, y, weights):
    signs = _pair_signs(y)
    caps = abs(signs) * (model.C * weights * _class_weights(model, y))[:, None]
    short = 1 - signs * f
    objective = norms.sum() / 2 + (caps * short.clip(0)).sum()
    return objective, max(_violation(short, signs * beta, caps))


def _nu_svc(model, f, beta, norms, y, weights):
    """f was divided by ρ. The objective is that of its best multiple, with the best ρ."""
    signs = _pair_signs(y)
    caps, short = abs(signs) * weights[:, None], 1 - signs * f
    masses = model.nu * caps.sum(axis=0)
    columns = zip((signs * f).T, caps.T, strict=True)
    gains = np.array([-_sum_of_highest(-each, s, model.nu) for each, s in columns]).clip(0)
    # In a fit that was stopped, rounding may leave a pair no norm. Its multiple 0 is then judged.
    objective = -(gains**2 / (2 * np.where(norms > 0, norms, np.inf))).sum()
    margins = masses / np.maximum(abs(beta).sum(axis=0), 1e-300)
    return objective, max(_violation(short, signs * beta * margins, caps))


def _two_sides(f, beta, y):
    return (y[:, None] - f) * [1, -1], (beta * [1, -1]).clip(0)


def _svr(model, f, beta, norms, y, weights):
    (errors, alpha), caps = _two_sides(f, beta, y), model.C * weights[:, None]
    short = errors - model.epsilon
    return norms[0] / 2 + (caps * short.clip(0)).sum(), max(_violation(short, alpha, caps))


def _nu_svr(model, f, beta, norms, y, weights):
    """ε is not public, so each of the two takes the ε that suits it best."""
    (errors, alpha), caps = _two_sides(f, beta, y), model.C * weights[:, None]
    loss = model.C * _sum_of_highest(errors.max(axis=1), weights, model.nu)
    return norms[0] / 2 + loss, sum(_violation(errors, alpha, caps)) / 2


def _one_class(model, f, beta, norms, y, weights):
    price = model.nu * weights.sum() * model.intercept_[0]
    objective = norms[0] / 2 + price + weights @ (-f[:, 0]).clip(0)
    return objective, max(_violation(-f, beta, weights[:, None]))


_PROGRAMS = {
    "SVC": _svc,
    "NuSVC": _nu_svc,
    "SVR": _svr,
    "NuSVR": _nu_svr,
    "OneClassSVM": _one_class,
}


def _linear_verdict(model, X, y, weights):
    """LIBLINEAR's face shows no multipliers."""
    w = np.atleast_2d(model.coef_)
    f = (dense(X).astype(np.longdouble) @ w.T + model.intercept_).astype(float)
    penalty = ((w * w).sum() + np.sum((model.intercept_ / model.intercept_scaling) ** 2)) / 2
    power = 2 if model.loss.startswith("squared") else 1
    if not hasattr(model, "classes_"):
        losses = (abs(f[:, 0] - y) - model.epsilon).clip(0) ** power
    elif model.multi_class == "crammer_singer":
        if f.shape[1] == 1:
            f, penalty = f * [-0.5, 0.5], penalty / 2
        own = np.eye(f.shape[1], dtype=bool)[y]
        losses = (~own + f - f[own][:, None]).max(axis=1) * _class_weights(model, y)
    else:
        signs = (2 * np.eye(y.max() + 1)[y] - 1)[:, -f.shape[1] :]
        costs = np.where((signs > 0) | (y.max() == 1), _class_weights(model, y)[:, None], 1.0)
        losses = (costs * (1 - signs * f).clip(0) ** power).sum(axis=1)
    return Verdict("float64", penalty + model.C * weights @ losses, 0.0, 0.0, 0.0)

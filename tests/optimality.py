"""A fitted model's objective and KKT violation, from its public face and each machine's formula."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import chi2_kernel

from allsvm.machines import OutputCodes

UNIFIED = {"unified": (1.0, 1.0), "weston-watkins": (0.5, 2.0)}  # A and D
SUM_TO_ZERO = ("lee-lin-wahba", "ats", "atm", "adm", "mmr", "reinforced")
JOINT = (*UNIFIED, *SUM_TO_ZERO, "crammer-singer", "m-rlp")
OF_THE_WORST = ("crammer-singer", "atm", "adm")


class Verdict(NamedTuple):
    """`imbalance` is Σβ as a share of Σ|β|, and `doubt` bounds the rounding of `objective`."""

    scored_by: str
    objective: float
    doubt: float
    violation: float
    imbalance: float


def dense(matrix):
    return np.asarray(matrix.toarray() if sparse.issparse(matrix) else matrix, np.float64)


def gram_of(X, Z, settings):
    """Distances are taken directly, so nothing cancels."""
    X, Z, gamma = dense(X), dense(Z), settings["gamma"]
    if settings["kernel"] == "poly":
        return (gamma * (X @ Z.T) + settings["coef0"]) ** settings["degree"]
    if settings["kernel"] == "chi2":
        return chi2_kernel(X, Z, gamma=gamma) if len(Z) else np.empty((len(X), 0))
    return np.exp(
        -gamma * cdist(X, Z, "sqeuclidean" if settings["kernel"] == "rbf" else "cityblock")
    )


def judged(model, X, y, weights=None):
    """A verdict on the scores that `decision_function` gives, and one on those of float64.

    `gamma` must be a number, and y the numbers from 0.
    """
    machine, K, beta = model.machine, y.max() + 1, dense(model.dual_coef_)
    if model.kernel == "linear":
        w = dense(model.coef_)
        exact = dense(X).astype(np.longdouble) @ w.T
        norms, doubt = (w * w).sum(axis=1), 0.0
    else:
        given = model.kernel == "precomputed"
        settings = model.get_params()
        gram = X[:, model.support_] if given else gram_of(X, model.support_vectors_, settings)
        exact, within = gram @ beta.T, gram[model.support_]
        norms = np.einsum("ta,at->t", beta, within @ beta.T)
        doubt = 1e-15 * np.einsum("ta,at->", abs(beta), abs(within) @ abs(beta.T))
        w = beta
    scores = {"float64": (exact + model.intercept_).astype(float)}
    if machine not in ("ecoc", "ordinal") or K == 2:  # Their scores do not show their outputs.
        model.decision_function_shape = "ovo" if machine in ("ovo", "k-svcr") else "ovr"
        scores["decision_function"] = model.decision_function(X).reshape(len(y), -1).astype(float)

    by_class = np.array([(model.class_weight or {}).get(k, 1.0) for k in range(K)])
    weights = np.ones(len(y)) if weights is None else weights
    costs, every = model.C * weights * by_class[y], np.zeros((len(y), len(beta)))
    every[model.support_] = beta.T
    halves = np.array([[-0.5, 0.5]]) if K == 2 and machine in JOINT else np.eye(len(beta))
    rival = (1 - np.eye(K) if model.costs is None else np.array(model.costs))[y]
    is_max, is_squared = machine in OF_THE_WORST, model.loss == "squared_hinge"
    # Where the own class has a constraint beside every rival's, β does not tell the multipliers.
    are_hidden = machine in ("ats", "atm", "reinforced")
    for scored_by, f in scores.items():
        if machine.endswith("rlp"):
            objective = abs(w).sum() + _robust_loss(machine, f @ halves, y, costs, weights, rival)
            yield Verdict(scored_by, objective, 1e-7 * costs.sum(), 0.0, 0.0)
            continue
        A, D = UNIFIED.get(machine, (0.5, 1.0))
        short, alpha, counts = _constraints(machine, f @ halves / D, every @ halves / D, y, rival)
        losses, caps = counts * short.clip(0), counts * costs[:, None] / (2 * A * D)
        if is_squared:  # The multipliers have no bounds, and make up for what is short.
            losses, made_up = D * losses * short, _over(alpha, 2 * D * caps)
            short, caps = short - made_up, np.where(caps > 0, np.inf, 0)
        elif is_max:
            short, alpha, caps = counts * short, _over(alpha, counts), (counts > 0) * costs[:, None]
        loss = losses.max(axis=1) if is_max else losses.sum(axis=1)
        objective = A * norms @ (halves * halves).sum(axis=1) + D * costs @ loss
        if are_hidden or model.n_components and model.kernel != "linear":  # Nor does a landmark's.
            yield Verdict(scored_by, objective, doubt, 0.0, 0.0)
            continue
        used = alpha.sum(axis=1, keepdims=True) if is_max else alpha
        paid = loss[:, None] if is_max else 0.0
        may_rise = np.where(used < caps * (1 - 1e-5), short, 0)
        may_fall = np.where(alpha > 1e-9 * abs(every).max(axis=1, keepdims=True), paid - short, 0)
        imbalance = imbalance_of(beta, exact, model.C) * model.fit_intercept
        violation = max(may_rise.max(), may_fall.max())
        yield Verdict(scored_by, objective, doubt, violation, imbalance)


def imbalance_of(beta, outputs, C):
    """Where a constant has no loss, β is mere rounding, which need not balance."""
    is_dust = abs(beta).sum() <= 1e-6 * C and np.ptp(outputs, axis=0).max() < 1e-3
    return 0.0 if is_dust else abs(beta.sum(axis=1)).max() / (abs(beta).sum() or 1.0)


def _over(values, divisors):
    return np.divide(values, divisors, out=np.zeros(values.shape), where=divisors > 0)


def _constraints(machine, f, beta, y, rival):
    """For each row and constraint: how far it is short, its multiplier, and how much it counts.

    `rival` is what each class costs each row.
    """
    K = y.max() + 1
    own = np.eye(K, dtype=bool)[y]
    if machine in ("lee-lin-wahba", "adm"):
        return f + (1 if machine == "adm" else 1 / (K - 1)), beta[own][:, None] - beta, rival
    if machine == "mmr":
        return 1 - f, beta * own * K / (K - 1), own
    if machine == "reinforced":
        return np.where(own, K - 1 - f, 1 + f), beta, (own + rival) / 2
    if machine in ("ats", "atm"):
        return np.where(own, 1 - f, 1 + f), beta, own + rival
    if machine in JOINT:
        return 1 + f - f[own][:, None], -beta * ~own, rival
    if K == 2:
        signs, prices = (2.0 * own - 1)[:, 1:], rival.sum(axis=1, keepdims=True)
    elif machine in ("ovr", "k-rlp"):
        signs, prices = 2.0 * own - 1, own + rival
    elif machine == "ecoc":
        signs, prices = OutputCodes().matrix(K)[y], 1.0
    elif machine == "ordinal":
        signs, prices = np.where(y[:, None] > np.arange(K - 1), 1, -1), 1.0
    else:
        first, second = np.triu_indices(K, 1)
        signs = 1.0 * own[:, first] - own[:, second]
        prices = rival[:, first] + rival[:, second]
    short, alpha, counts, rest = 1 - signs * f, signs * beta, prices * (signs != 0), signs == 0
    if machine != "k-svcr":
        return short, alpha, counts
    # The other classes stay in a tube, which has two sides.
    tube = [(side * f - 0.25, (-side * beta).clip(0) * rest, rest) for side in (1, -1)]
    return tuple(map(np.hstack, zip((short, alpha, counts), *tube, strict=True)))


def _robust_loss(machine, f, y, costs, weights, rival):
    short, _, counts = _constraints(machine, f, f, y, rival)
    shares = np.bincount(y, weights) / weights.sum()
    if machine == "m-rlp":
        factors = 1 / (len(shares) * shares[y, None])
    else:
        own = np.eye(len(shares), dtype=bool)[y]
        factors = (1 / (2 * np.where(own, shares, 1 - shares)))[:, -f.shape[1] :]
    return costs @ (factors * counts * short.clip(0)).sum(axis=1)

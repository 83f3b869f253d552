"""Independent references: each program written out in cvxpy, and solved by Clarabel."""

from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd

ROOT = Path(__file__).parent.parent


def vehicle():
    table = pd.read_csv(ROOT / "examples" / "vehicle.csv")
    return table.iloc[:, :-1].to_numpy(float), table["class"].to_numpy(str)


def blobs(n_rows=60, n_classes=3, n_features=4, spread=1.0, seed=0):
    """Overlapping classes of nearly equal size, in mixed order."""
    random = np.random.default_rng(seed)
    y = random.permutation(np.arange(n_rows) % n_classes)
    centres = 1.2 * random.normal(size=(n_classes, n_features))
    return centres[y] + spread * random.normal(size=(n_rows, n_features)), y


def clouds(n_rows, n_features, n_classes, spread=1.0):
    """Classes that take turns, whose centres are `spread` apart in each feature."""
    random, y = np.random.default_rng(0), np.arange(n_rows) % n_classes
    centres = spread * random.normal(size=(n_classes, n_features))
    return centres[y] + random.normal(size=(n_rows, n_features)), y


def histograms(n_rows, n_classes=3, n_bins=12, seed=0):
    """Rows that sum to 1, and are mostly zero in the later bins. Each class favours some bins."""
    random, y = np.random.default_rng(seed), np.arange(n_rows) % n_classes
    odds = 0.6 ** np.arange(n_bins) * (1 + 2 * (np.arange(n_bins) % n_classes == y[:, None]))
    return random.multinomial(20, odds / odds.sum(axis=1, keepdims=True)) / 20, y


def features_of(gram):
    """Rows whose products are `gram`, so that a kernel machine can be written as a linear one."""
    values, vectors = np.linalg.eigh(gram)
    kept = values > 1e-12 * values.max()
    return vectors[:, kept] * np.sqrt(values[kept])


def minimise(objective, constraints=()):
    problem = cp.Problem(cp.Minimize(objective), list(constraints))
    problem.solve(solver=cp.CLARABEL, tol_gap_abs=1e-10, tol_gap_rel=1e-10, tol_feas=1e-10)
    return problem.value


def unified_primal(features, y, C, A=1.0, B=0.0, D=1.0, intercept=True, weights=None):
    """Equations 17 to 19. Returns the optimum, and the scores less their intercept."""
    n_classes = y.max() + 1
    weights = np.ones(len(y)) if weights is None else weights
    w = cp.Variable((n_classes, features.shape[1]))
    b = cp.Variable(n_classes) if intercept else np.zeros(n_classes)
    penalty = A * cp.sum_squares(w) + B * sum(
        cp.sum_squares(w[m] - w[n]) for m in range(n_classes) for n in range(m + 1, n_classes)
    )
    loss = 0
    for own in range(n_classes):
        rows = y == own
        for m in set(range(n_classes)) - {own}:
            lead = features[rows] @ (w[own] - w[m]) + b[own] - b[m]
            loss += weights[rows] @ cp.pos(D - lead)
    optimum = minimise(penalty + C * loss)
    # With A = 0 a common shift of all w_m is free; the one with Σw_m = 0 is ours.
    return optimum, features @ (w.value - w.value.mean(axis=0)).T

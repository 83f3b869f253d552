"""Each machine's primal, written out in cvxpy from its formula, with no use of its table."""

from itertools import combinations

import cvxpy as cp
import numpy as np
from reference import minimise

from allsvm.machines import KSVCR, OutputCodes, Reinforced

CODE = np.array([[1, 1, 0, -1, 1], [-1, 0, 1, 1, 1], [0, -1, -1, 1, -1], [-1, 0, -1, -1, 0]])


class Primal:
    """A program on the rows of `features`. Methods return (optimum, outputs less intercept)."""

    def __init__(self, features, y, C, intercept=True, weights=None, costs=None, squared=False):
        self.features, self.y, self.C, self.intercept = features, y, C, intercept
        self.weights = np.ones(len(y)) if weights is None else weights
        self.K = y.max() + 1
        self.own = np.eye(self.K)[y]
        self.rival = (1 - np.eye(self.K) if costs is None else costs)[y]  # What each one costs.
        self.power = cp.square if squared else lambda hinge: hinge

    def outputs(self, count):
        w = cp.Variable((self.features.shape[1], count))
        b = cp.Variable((1, count)) if self.intercept else np.zeros((1, count))
        return w, b, self.features @ w + np.ones((len(self.y), 1)) @ b

    def quadratic(self, w, shortfalls, cost=1.0, constraints=()):
        """`shortfalls` has a column for each constraint of a row, and `cost` says which count."""
        cost = np.broadcast_to(self.weights[:, None] * cost, shortfalls.shape)
        objective = cp.sum_squares(w) / 2
        if np.isinf(self.C):
            constraints = [*constraints, shortfalls[cost > 0] <= 0]
        else:
            objective += self.C * cp.sum(cp.multiply(cost, self.power(cp.pos(shortfalls))))
        optimum = minimise(objective, constraints)
        return optimum, None if w.value is None else self.features @ w.value

    def behind(self, f):
        """f_m − f_y for every row and class."""
        return f - cp.sum(cp.multiply(self.own, f), axis=1, keepdims=True) @ np.ones((1, self.K))

    def vapnik(self):
        w, _, f = self.outputs(self.K)
        return self.quadratic(w, 1 + self.behind(f), self.rival)

    def crammer_singer(self):
        w, _, f = self.outputs(self.K)
        return self.quadratic(w, worst(1 + self.behind(f), self.rival))

    def sum_to_zero(self, own_margin, rival_margin, cost, is_max=False):
        """The own score should reach its margin, and each rival's stay under minus its own."""
        w, b, f = self.outputs(self.K)
        margins = np.where(self.own, own_margin, rival_margin)
        short = margins - cp.multiply(2 * self.own - 1, f)
        short, cost = (worst(short, cost), 1.0) if is_max else (short, cost)
        rules = [cp.sum(w, axis=1) == 0, cp.sum(b) == cp.Constant(0)]
        return self.quadratic(w, short, cost, rules)

    def lee_lin_wahba(self):
        return self.sum_to_zero(0, 1 / (self.K - 1), self.rival)

    def ats(self):
        return self.sum_to_zero(1, 1, self.own + self.rival)

    def atm(self):
        return self.sum_to_zero(1, 1, self.own + self.rival, is_max=True)

    def adm(self):
        return self.sum_to_zero(0, 1, self.rival, is_max=True)

    def mmr(self):
        return self.sum_to_zero(1, 0, self.own)

    def reinforced(self, gamma=0.5):
        return self.sum_to_zero(self.K - 1, 1, gamma * self.own + (1 - gamma) * self.rival)

    def binary(self, signs, cost=1.0):
        w, _, f = self.outputs(1)
        return self.quadratic(w, 1 - cp.multiply(signs[:, None], f), (cost * (signs != 0))[:, None])

    def ordinal(self):
        return together(self.binary(np.where(self.y > t, 1, -1)) for t in range(self.K - 1))

    def pair_cost(self, r, s):
        return self.own[:, r] * self.rival[:, s] + self.own[:, s] * self.rival[:, r]

    def ternary(self, r, s, delta, rest_cost):
        w, _, f = self.outputs(1)
        signs = (self.own[:, r] - self.own[:, s])[:, None]
        shortfalls = cp.hstack([1 - cp.multiply(signs, f), cp.abs(f) - delta])
        cost = np.column_stack([self.pair_cost(r, s), rest_cost * (signs == 0)])
        return self.quadratic(w, shortfalls, cost)

    def one_vs_rest(self):
        columns = zip(self.own.T, self.rival.T, strict=True)
        return together(self.binary(2 * own - 1, own + rival) for own, rival in columns)

    def output_codes(self, code):
        return together(self.binary(column[self.y]) for column in code.T)

    def one_vs_one(self):
        pairs, own = combinations(range(self.K), 2), self.own.T
        return together(self.binary(own[r] - own[s], self.pair_cost(r, s)) for r, s in pairs)

    def k_svcr(self, delta=0.25, rest_cost=1.0):
        pairs = combinations(range(self.K), 2)
        return together(self.ternary(r, s, delta, rest_cost) for r, s in pairs)

    def robust_lp(self, joint, class_weight=1.0):
        w, _, f = self.outputs(self.K)
        loss = self.robust_loss(f, joint, class_weight)
        return minimise(loss if np.isinf(self.C) else cp.sum(cp.abs(w)) + self.C * loss), None

    def robust_loss(self, f, joint, class_weight=1.0):
        def mean(losses, members):
            weights = self.weights * members
            return (weights * (class_weight * np.ones(self.K))[self.y]) @ losses / weights.sum()

        if joint:
            losses = cp.sum(cp.multiply(self.rival, cp.pos(1 + self.behind(f))), axis=1)
            return self.weights.sum() * sum(mean(losses, own) for own in self.own.T) / self.K
        return self.weights.sum() * sum(
            mean(cp.pos(1 - f[:, m]), own) / 2
            + mean(cp.multiply(self.rival[:, m], cp.pos(1 + f[:, m])), 1 - own) / 2
            for m, own in enumerate(self.own.T)
        )


def worst(shortfalls, cost):
    return cp.max(cp.multiply(cost, shortfalls), axis=1, keepdims=True)


def together(solved):
    optima, outputs = zip(*solved, strict=True)
    return sum(optima), np.hstack(outputs) if np.isfinite(sum(optima)) else None


# For four classes: name → (machine, its primal).
QUADRATIC = {
    "vapnik": ("vapnik", Primal.vapnik),
    "crammer-singer": ("crammer-singer", Primal.crammer_singer),
    "lee-lin-wahba": ("lee-lin-wahba", Primal.lee_lin_wahba),
    "ats": ("ats", Primal.ats),
    "atm": ("atm", Primal.atm),
    "adm": ("adm", Primal.adm),
    "mmr": ("mmr", Primal.mmr),
    "reinforced": (Reinforced(0.3), lambda primal: primal.reinforced(0.3)),
    "ordinal": ("ordinal", Primal.ordinal),
    "ovr": ("ovr", Primal.one_vs_rest),
    "ecoc": (OutputCodes(CODE), lambda primal: primal.output_codes(CODE)),
    "ovo": ("ovo", Primal.one_vs_one),
    "k-svcr": ("k-svcr", Primal.k_svcr),
    "k-svcr-narrow": (KSVCR(0.0, 0.3), lambda primal: primal.k_svcr(0.0, 0.3)),
}


def outputs_of(model, X):
    return model.model_.evaluate(X, lambda outputs: outputs)


def assert_bounds_hold(model, optimum, slack=1e-7):
    room = slack * (1 + abs(optimum))
    assert model.certificate_.dual - room <= optimum <= model.certificate_.primal + room

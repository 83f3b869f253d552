"""Whether a fit is made of programs with one output, which SMO can solve, and in what units."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from allsvm.backends.linear import has_few_features
from allsvm.machines import Table
from allsvm.machines.base import EveryPair, distinct
from allsvm.problem.kkt import FAR
from allsvm.solvers.settings import Settings
from allsvm.training.plan import Plan

# SMO counts as one round, however long. Whoever allows fewer than these wants to see single ones.
_FEWEST_ROUNDS = 10


class PairForm(NamedTuple):
    """A table of one constraint or two, each of which is a *side*: ±code·f + slope·e ≥ margin.

    e is an output with no w, if there is one. SMO works on g = code·f. Its costs, multipliers and
    objective are ‖code‖² times the table's.
    """

    code: np.ndarray
    squared_code: float
    slope: float
    margins: np.ndarray  # By side.
    share_of_mass: float  # Of a pair's costs, what each side's multipliers sum to; 0 if Σβ = 0.
    to_output: float  # From g to the model's only output, or to f₁ − f₀.

    def intercept_of(self, levels: np.ndarray) -> np.ndarray:
        """The table's, from each side's intercept along the last axis."""
        first, second = levels[..., :1], levels[..., 1:]
        weighted = (first + second) / 2 * (self.code / self.squared_code)
        if not self.slope:
            return weighted
        return np.concatenate([weighted, (first - second) / (2 * self.slope)], axis=-1)

    def levels_of(self, intercept: np.ndarray) -> np.ndarray:
        """The inverse of `intercept_of`."""
        weighted, rest = np.split(intercept, [len(self.code)], axis=-1)
        apart = self.slope * rest.sum(axis=-1, keepdims=True) * [1, -1]
        return (weighted @ self.code)[..., None] + apart


_forms: WeakKeyDictionary[Table, PairForm | None] = WeakKeyDictionary()


def _suits_steps_on_w(plan: Plan) -> bool:
    return plan.data.kernel.is_linear or has_few_features(plan.data, plan.pool.cache_bytes)


def pair_form(plan: Plan, settings: Settings) -> PairForm | None:
    request, kernel, part = plan.request, plan.data.kernel, distinct(plan.parts)[0]
    is_one = len(plan.parts) == 1 and part.classes is None and part.penalty == "l2"
    if (
        not (is_one or isinstance(plan.parts, EveryPair))
        or part.table.cost.size > 2
        or (part.table.n_weighted == 2 and not request.formulation().decoder.has_class_outputs)
        or not (request.fit_intercept and plan.C_of(part) * plan.targets.weights.max() < FAR)
        or request.placement.backend != "cpu"
        or plan.draw is not None
        or kernel.function is not None  # Only the model itself can show what it returns.
        or (is_one and _suits_steps_on_w(plan))
        or (kernel.is_precomputed and settings.precision == "float32")
        or 0 <= settings.max_rounds < _FEWEST_ROUNDS
    ):
        return None
    if part.table not in _forms:
        _forms[part.table] = _form_of(part.table)
    return _forms[part.table]


def _form_of(table: Table) -> PairForm | None:
    n_weighted, margins = table.n_weighted, table.margin.ravel()
    if table.squared or table.intercept_only > 1 or n_weighted > (2 if table.is_plain else 1):
        return None
    first, *others = table.codes.dense().reshape(-1, table.n_outputs).tolist()
    code, slope = first[:n_weighted], sum(first[n_weighted:])
    mirrored = [-value for value in code] + first[n_weighted:]
    if not any(code) or others not in ([], [mirrored]):
        return None
    if (table.cost != 1).any() and not (table.is_plain and table.loss == "sum"):
        return None
    if table.loss == "max" and table.cost.size > table.n_classes:
        return None
    # Only the mass of one side, or equal masses of two, can be asked for.
    balance = table.balance.tolist()
    if table.intercept_only:
        share = balance[1] / (2 * slope) if slope and others and not balance[0] else -1.0
    else:
        share = balance[0] / code[0] if not others else -float(any(balance))
    if share < 0 or (not share and (table.intercept_only or not others)):
        return None
    if table.is_plain and ((margins != 1).any() or table.n_classes != 2):
        return None
    squared = sum(value * value for value in code)
    to_output = (code[1] - code[0] if len(code) == 2 else code[0]) / squared
    return PairForm(np.array(code), squared, slope, margins, share, to_output)

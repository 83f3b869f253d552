"""Whether a fit is made of plain two-class SVMs, which SMO can solve, and in what units."""

import math
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from allsvm.machines import Table
from allsvm.machines.base import EveryPair
from allsvm.problem.program import program_of
from allsvm.solvers.settings import Settings
from allsvm.training.plan import Plan

# SMO counts as one round, however long. Whoever allows fewer than these wants to see single ones.
_FEWEST_ROUNDS = 10


class PairForm(NamedTuple):
    """SMO solves min ½‖w‖² + Σ cost · max(0, 1 ∓ g(x)), where g is positive for the first class.

    A table that asks ±code·f ≥ 1 has the optimum f = code · g / ‖code‖², at costs that are ‖code‖²
    times its own. Its multipliers and its objective are SMO's over ‖code‖².
    """

    squared_code: float
    to_output: float  # From g to the table's only output, or to f₁ − f₀.
    to_working: np.ndarray  # From g to its working outputs.


_forms: WeakKeyDictionary[Table, PairForm | None] = WeakKeyDictionary()


def pair_form(plan: Plan, settings: Settings) -> PairForm | None:
    request, kernel, part = plan.request, plan.data.kernel, plan.parts[0]
    is_one = len(plan.parts) == 1 and part.classes is None and part.penalty == "l2"
    if (
        not (is_one or isinstance(plan.parts, EveryPair))
        or part.table.n_classes != 2
        or not part.table.is_plain
        or (part.table.n_outputs == 2 and not request.formulation().decoder.has_class_outputs)
        or not (request.fit_intercept and math.isfinite(request.C))
        or request.placement.backend != "cpu"
        or plan.draw is not None
        or kernel.function is not None  # Only the model itself can show what it returns.
        or (kernel.is_linear and is_one)
        or (kernel.is_precomputed and settings.precision == "float32")
        or 0 <= settings.max_rounds < _FEWEST_ROUNDS
    ):
        return None
    if part.table not in _forms:
        _forms[part.table] = _form_of(part.table)
    return _forms[part.table]


def _form_of(table: Table) -> PairForm | None:
    codes = table.codes.dense()
    if codes.shape not in ((2, 1, 1), (2, 1, 2)) or not (table.margin == table.cost).all():
        return None
    code = codes[0, 0]
    if (table.cost != 1).any() or (codes[1, 0] != -code).any() or not code.any():
        return None
    squared = float(code @ code)
    to_output = float(np.diff(code)[0] if len(code) == 2 else code[0]) / squared
    return PairForm(squared, to_output, program_of(table).working_of(code / squared))

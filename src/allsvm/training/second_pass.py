"""Two kinds of model seem to meet `tol` and are not yet right. They are solved on, in float64."""

from dataclasses import replace

import numpy as np

from allsvm.kernels.matrices import as_floats, sample_of
from allsvm.machines import Values
from allsvm.model.independence import long_sums, rounds_independently
from allsvm.model.model import Model
from allsvm.model.sums import KernelSums
from allsvm.solvers.precision import needs_float64
from allsvm.solvers.settings import Settings
from allsvm.training.parts import solve_parts
from allsvm.training.plan import Plan
from allsvm.training.solved import Solved

# Outputs are faint if they vary by less than so many `tol`. They are then solved to a share of
# their spread, or to the last figure, under which float64 is all rounding too.
_FAINT, _SHARE_OF_SPREAD, _LEAST_TOL = 30, 0.01, 1e-9
_ROWS_SCORED = 64


def second_pass(plan: Plan, settings: Settings, solved: Solved, model: Model) -> Solved | None:
    """What takes the place of `solved`, which `model` was made of, if anything must."""
    if not solved.certificate.converged or plan.request.has_linear_program:
        return None
    tol = _tol_for_faint_outputs(plan, settings.tol, solved, model)
    if tol is None and _float32_is_bounded(plan, settings, solved, model):
        return None
    again = replace(settings, precision="float64")
    if is_finer := tol is not None and tol < settings.tol:
        # The user's `tol` is met already, so a finer one is not worth any number of rounds.
        most = settings.max_rounds if settings.max_rounds >= 0 else 10 * solved.rounds.max() + 100
        again = replace(again, tol=tol, max_rounds=int(most), widest_gap=np.inf)
    second = solve_parts(plan, again, solved.starts)
    second = second._replace(rounds=solved.rounds + second.rounds)
    if not is_finer:
        return second
    proof = second.certificate
    # One that was stopped ends with the best model that it met, which may be the zero model.
    is_better = len(second.support) and proof.primal <= solved.certificate.primal
    if not (proof.converged or is_better and proof.violation <= settings.tol):
        return None
    return second._replace(certificate=replace(proof, converged=True), stopped_by=None)


def _tol_for_faint_outputs(plan: Plan, tol: float, solved: Solved, model: Model) -> float | None:
    """Under a tiny C or gamma, outputs vary less than `tol` does, or than float32 can show.

    That is so on signals in volts, or where one column's offset sets gamma="scale". Classes and
    the rows' order would be left to chance.
    """
    targets, has_classes = plan.request.targets, not isinstance(model.decoder, Values)
    if targets.values is not None:  # A regression is solved in a unit of its own.
        return None
    # In such a fit, ‖w‖² over the objective is about the rows' mean margin.
    if has_classes and _squared_norm(solved) > _FAINT * tol * abs(solved.certificate.primal):
        return None
    rows = as_floats(plan.data.X[sample_of(targets.rows, _ROWS_SCORED)])
    outputs = model.evaluate(rows, np.asarray)
    if (spread := float(outputs.std(axis=0).max())) > _FAINT * tol:
        return None
    resolution = max(_SHARE_OF_SPREAD * spread, min(tol, _LEAST_TOL))
    if not has_classes or np.quantile(abs(model.decoder.lead(outputs)), 0.25) < _FAINT * tol:
        return resolution
    # The intercepts give nearly all rows a class, as the optimum's would. Only their order is open.
    if model.precision == "float64":
        return None
    errors = outputs - replace(model, precision="float64").evaluate(rows, np.asarray)
    return tol if errors.std(axis=0).max() > _SHARE_OF_SPREAD * spread else None


def _squared_norm(solved: Solved) -> float:
    if isinstance(solved.products, np.ndarray):
        return float(solved.products.sum())
    return float(sum(products.trace() for products in solved.products))


def _float32_is_bounded(plan: Plan, settings: Settings, solved: Solved, model: Model) -> bool:
    data, workers = plan.data, plan.pool.workers
    if data.kernel.is_linear or plan.draw is not None or not settings.returns_model:
        return True
    if settings.precision == "float64" or not len(outputs := long_sums(model.coefficients)):
        return True
    if settings.precision == "auto" and needs_float64(data, settings.tol, workers):
        return True
    rows = plan.targets.rows[solved.support]
    sizes = data.sizes(workers).at(solved.support)
    assert isinstance(model.sums, KernelSums)
    return rounds_independently(model.sums, outputs, data.X, rows, sizes, workers)

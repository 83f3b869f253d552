"""Picks the solver and the backend for one part of a machine, from the part's data alone."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np
from scipy import sparse

from allsvm.backends.base import Backend
from allsvm.backends.cpu.backend import CpuBackend
from allsvm.backends.full_gram import FullGramBackend
from allsvm.backends.linear import LinearBackend
from allsvm.backends.rows import TrainingRows
from allsvm.errors import InputError
from allsvm.machines import Part
from allsvm.problem.program import Problem, program_of
from allsvm.problem.state import State
from allsvm.runtime.deadline import OutOfTime
from allsvm.runtime.threads import Workers
from allsvm.solvers.finish import unchecked
from allsvm.solvers.fit import solve
from allsvm.solvers.lp.program import solve_lp
from allsvm.solvers.settings import Settings
from allsvm.solvers.solution import Solution

_ONE_BLOCK_UP_TO_ROWS = 2500
# Multiply-adds in about half a second: all that a fit may spend on waking rows after its deadline.
_WAKE_AFTER_DEADLINE = 2e10


@dataclass(frozen=True)
class Resources:
    """With `cache_is_automatic`, a GPU or a Dask worker sizes its cache by its own memory."""

    workers: Workers
    cache_bytes: int
    shrinking: bool = True
    backend: str = "cpu"
    cache_is_automatic: bool = False


def solve_part(
    part: Part,
    data: TrainingRows,
    labels: np.ndarray,
    costs: np.ndarray,
    fit_intercept: bool,
    settings: Settings,
    resources: Resources,
    start: State | None = None,
    penalised: bool = True,
) -> Solution:
    """`labels` are the rows' classes in the part's table, and `costs` their C × weight.

    A linear program that is not `penalised` minimises its errors alone.
    """
    bounds = costs * part.c_scale
    try:
        if part.penalty == "l1":
            return solve_lp(part.table, data, labels, bounds, fit_intercept, settings, penalised)
        problem = Problem(program_of(part.table), labels, bounds, fit_intercept)
        try:
            with open_backend(data, settings, resources) as backend:
                return solve(problem, backend, settings, start)
        except OutOfTime:
            if start is None:
                raise
            return unchecked(problem, data, start)
    except OverflowError:
        raise data.kernel.overflow() from None


def open_backend(
    data: TrainingRows, settings: Settings, resources: Resources
) -> AbstractContextManager[Backend]:
    """The backend that `resources` name. What it holds elsewhere is freed when the `with` ends."""
    if resources.backend == "cpu":
        return nullcontext(cpu_backend(data, settings, resources))
    cache = resources.cache_bytes, resources.cache_is_automatic
    if resources.backend == "dask":
        kind = optional_backend("dask.backend").DaskBackend
        return kind(data, resources.workers, *cache, resources.shrinking)
    return optional_backend("torch.backend").TorchBackend(data, resources.backend, *cache)


def optional_backend(module: str) -> Any:
    """A module of `allsvm.backends` whose name begins with that of the extra that it needs."""
    try:
        return import_module(f"allsvm.backends.{module}")
    except ModuleNotFoundError as error:
        extra = module.partition(".")[0]
        raise InputError(
            f'The {extra} backend needs the package "{error.name}". In a clone of allsvm, run: '
            f'pip install ".[{extra}]"'
        ) from None


def cpu_backend(data: TrainingRows, settings: Settings, resources: Resources) -> Backend:
    n_rows, workers = len(data.rows), resources.workers
    if n_rows <= _ONE_BLOCK_UP_TO_ROWS and 8 * n_rows**2 <= resources.cache_bytes:
        return FullGramBackend(data, workers)
    if data.kernel.is_linear and _non_zeros_a_row(data) <= n_rows:
        return LinearBackend(data, workers)
    longest_wake = _WAKE_AFTER_DEADLINE if settings.deadline < np.inf else np.inf
    return CpuBackend(data, workers, resources.cache_bytes, resources.shrinking, longest_wake)


def _non_zeros_a_row(data: TrainingRows) -> float:
    return data.X.nnz / data.X.shape[0] if sparse.issparse(data.X) else data.X.shape[1]

"""What makes a table cheaper to solve on w than its shape would have it."""

from dataclasses import replace
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy import ndarray

from allsvm.machines import Table
from allsvm.problem.problem import Problem
from allsvm.problem.program import Program

_programs: WeakKeyDictionary[Program, Program] = WeakKeyDictionary()


class Reduction(NamedTuple):
    """The same multipliers solve `problem`. Its one output stands for `axis`, if there is one."""

    problem: Problem
    axis: ndarray | None  # (working outputs,), of length 1

    def reduce(self, values: ndarray) -> ndarray:
        """Along the first axis, as `expand` is."""
        return values if self.axis is None else self.axis[None] @ values

    def expand(self, values: ndarray) -> ndarray:
        return values if self.axis is None else np.multiply.outer(self.axis, values[0])


def with_fewest_outputs(problem: Problem) -> Reduction:
    """Two classes need one, though a joint machine's table has two. That halves every step."""
    program, table = problem.program, problem.constraints
    if program.n_working == 1 or _is_priced(problem) or program.code_span.shape[1] != 1:
        return Reduction(problem, None)
    span = program.code_span
    if program not in _programs:
        codes = (program.code_matrix[:-1] @ span).reshape(*table.margins.shape, 1)
        loss: Any = "max" if table.is_max and program.n_constraints > 1 else "sum"
        reduced = Table(codes, table.margins, table.costs, loss, squared=program.is_squared)
        _programs[program] = Program(reduced)
    offsets = None if problem.offsets is None else problem.offsets @ span
    problem = replace(problem, program=_programs[program], offsets=offsets)
    return Reduction(problem, program.working_of(span[:, 0]))


def has_separate_outputs(program: Program) -> bool:
    """Whether constraint t is of output t alone, as in one-vs-rest, and there are several."""
    table, count = program.constraints, program.n_working
    return (
        table.outputs.shape[1:] == (count, 1)
        and program.n_weighted == count > 1
        and not (table.is_max or table.shared_outputs.size)
        and bool((table.outputs[:, :, 0] == np.arange(count)).all())
    )


def sums_to_zero(problem: Problem) -> bool:
    """Whether the weights of all outputs do, with no constant in the codes to see to that."""
    program, table = problem.program, problem.constraints
    if program.centred or _is_priced(problem):
        return False
    return not (table.values.sum(axis=2) + table.shared_values.sum(axis=1, keepdims=True)).any()


def _is_priced(problem: Problem) -> bool:
    return problem.balance is not None or problem.program.n_weighted < problem.program.n_outputs

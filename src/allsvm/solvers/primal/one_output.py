"""Two classes need one output, though a joint machine's table has two. That halves every step."""

from dataclasses import replace
from typing import NamedTuple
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
    program, table = problem.program, problem.constraints
    if program.n_working == 1 or program.code_span.shape[1] != 1:
        return Reduction(problem, None)
    if program not in _programs:
        codes = (program.code_matrix[:-1] @ program.code_span).reshape(*table.margins.shape, 1)
        is_max = table.is_max and program.n_constraints > 1
        _programs[program] = Program(
            Table(codes, table.margins, table.costs, "max" if is_max else "sum")
        )
    axis = program.working_of(program.code_span[:, 0])
    return Reduction(replace(problem, program=_programs[program]), axis)

"""The entry to the linear programs."""

from allsvm.solvers.lp.program import solve_lp

__all__ = ["solve_lp"]

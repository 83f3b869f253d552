"""What a fit asks of a solver, and the hard margin, which all solvers treat alike."""

from dataclasses import replace
from typing import Protocol

from numpy import ndarray

from allsvm.errors import NotSeparableError
from allsvm.problem.problem import Problem
from allsvm.problem.state import State
from allsvm.solvers.certificate.audit import Audit
from allsvm.solvers.early_stop import BestModel
from allsvm.solvers.settings import Settings

# Stands in for C = ∞, over the largest kernel value. It is reached where a margin is narrower than
# 10⁻⁵ of the data's radius, and so lost in rounding.
_HARD_COST = 1e11


class Ascent(Protocol):
    """The multipliers of one fit, and the rounds that improve them."""

    problem: Problem
    state: State
    settings: Settings
    rounds: int
    best: BestModel

    @property
    def audit(self) -> Audit: ...

    @property
    def violation(self) -> float:
        """The largest, by its own scores."""

    @property
    def negative_curvature(self) -> bool: ...

    @property
    def may_use_float64(self) -> bool:
        """Whether `switch_to_float64` is still open to it."""

    def converge(self, aim: float) -> str | None:
        """Until Σβ = 0 and no row violates by more than `aim`. Returns why it stopped short."""

    def all_scores(self) -> ndarray:
        """Those of `state`, of shape (working outputs, rows)."""

    def correct_scores(self, errors: ndarray) -> None:
        """Take these off the scores that were just measured."""

    def switch_to_float64(self) -> None: ...

    def widen_margins(self, extra: float) -> None:
        """From here on it may take about twice the rounds so far, and keeps no best model."""


def with_finite_costs(problem: Problem, largest_kernel: float) -> Problem:
    """For one that has a hard margin."""
    most = _HARD_COST / (largest_kernel or 1.0)
    return replace(problem, row_costs=problem.row_costs.clip(max=most))


def check_separable(problem: Problem, alpha: ndarray) -> None:
    """`problem` is `with_finite_costs`."""
    if alpha.max() >= problem.row_costs.max() / 10:
        raise NotSeparableError(
            "With C=inf every row must meet its margin, and with this kernel they cannot: "
            "the classes overlap, or one row has two labels. Use a finite C."
        )

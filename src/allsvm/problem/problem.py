"""A compiled table on some rows: all that defines one dual program, but for the kernel."""

from dataclasses import dataclass

import numpy as np

from allsvm.problem import kkt
from allsvm.problem.constraints import Constraints, beta_of, gradients
from allsvm.problem.program import Program

# A multiplier that is within this share of its bound is at it: float32 steps, and Newton's balance,
# come no closer.
ALL_BUT_FULL = 2e-6


@dataclass(frozen=True, eq=False)
class Problem:
    """A program on some rows. Loops are fastest when rows of one class stand together.

    program : a machine's table, compiled
    labels : (rows,) int64, each row's class in the table
    row_costs : (rows,) float64, C × each row's weight; zero leaves a row out
    offsets : None or (rows, outputs), where each row's outputs start from
    balance : None or (outputs,), the d of Σβ = d. It is the whole problem's, in a part of it too.

    In the methods, `alpha` and `gradient` have shape (rows, constraints).
    """

    program: Program
    labels: np.ndarray
    row_costs: np.ndarray
    fit_intercept: bool
    offsets: np.ndarray | None = None
    balance: np.ndarray | None = None

    @property
    def constraints(self) -> Constraints:
        return self.program.constraints

    @property
    def has_hard_margin(self) -> bool:
        """Whether C is infinite, so that every constraint must be met."""
        return bool(self.row_costs.max() == np.inf)

    @property
    def is_plain(self) -> bool:
        """As `Table.is_plain`."""
        program = self.program
        has_terms = program.is_squared or program.n_weighted < program.n_outputs
        return self.offsets is None and self.balance is None and not has_terms

    def at(self, rows: np.ndarray | slice) -> "Problem":
        offsets = None if self.offsets is None else self.offsets[rows]
        own = self.labels[rows], self.row_costs[rows]
        return Problem(self.program, *own, self.fit_intercept, offsets, self.balance)

    def upper_bounds(self) -> np.ndarray:
        """Each multiplier's. Under "max" a row's cost also bounds their sum."""
        costs = self.costs()
        return np.where(costs > 0, np.inf, 0.0) if self.program.is_squared else costs

    def costs(self) -> np.ndarray:
        """What a unit of each constraint's loss costs."""
        return self.row_costs[:, None] * self.constraints.costs[self.labels]

    def softness(self) -> np.ndarray:
        """The curvature that a squared loss gives to each multiplier, as in kkt.py."""
        costs = self.costs()
        is_soft = (costs > 0) & self.program.is_squared
        return np.divide(0.5, costs, out=np.zeros(costs.shape), where=is_soft)

    def clip(self, alpha: np.ndarray) -> np.ndarray:
        """A copy that meets the bounds."""
        if not self.constraints.is_max:
            return alpha.clip(0.0, self.upper_bounds())
        alpha = np.maximum(alpha, 0.0) * self.constraints.costs[self.labels]
        totals = alpha.sum(axis=1)
        over = totals * (1 - kkt.BOUND_TOLERANCE) > self.row_costs
        alpha[over] *= (self.row_costs[over] / totals[over])[:, None]
        return alpha

    def beta(self, alpha: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """What each row's kernel column adds to the scores, of shape (rows, working outputs).

        `alpha` is that of just these rows. An output that is an intercept alone gets zeros.
        """
        beta = beta_of(self.constraints, self.labels[rows], alpha)
        if self.program.centred:  # Left apart, the outputs and their mean would be far larger.
            beta -= beta[:, -1:].copy()
        beta[:, self.constraints.n_weighted :] = 0
        return beta

    def summed_beta(self, alpha: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Σβ over these rows, at every working output."""
        return beta_of(self.constraints, self.labels[rows], alpha).sum(axis=0)

    def imbalance(self, alpha: np.ndarray) -> np.ndarray:
        """Σβ − d, which an intercept makes zero."""
        total = self.summed_beta(alpha)
        return total if self.balance is None else total - self.program.working_of(self.balance)

    def with_offsets(
        self, scores: np.ndarray, rows: np.ndarray | slice = slice(None)
    ) -> np.ndarray:
        """These rows' scores (working outputs, rows), as the constraints read them."""
        if self.offsets is None:
            return scores
        return scores + self.program.working_scores(self.offsets[rows])

    def first_scores(self, dtype: np.dtype) -> np.ndarray:
        """Those with which a backend begins: the offsets, of shape (working outputs, rows)."""
        scores = np.zeros((self.program.n_working, len(self.labels)), dtype)
        return self.with_offsets(scores).astype(dtype, copy=False)

    def price_of(self, intercept: np.ndarray) -> float:
        """The primal's d·b."""
        return 0.0 if self.balance is None else float(self.balance @ intercept)

    def gradients(self, scores: np.ndarray, intercept: np.ndarray) -> np.ndarray:
        """margin − code · (scores + offsets + intercept), whatever the loss."""
        return gradients(self.constraints, self.labels, self.with_offsets(scores), intercept)

    def violations(self, alpha: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        return kkt.violations(self.constraints, self.labels, self.row_costs, alpha, gradient)

    def free_mask(self, alpha: np.ndarray) -> np.ndarray:
        return kkt.free_mask(self.constraints, self.labels, self.row_costs, alpha)

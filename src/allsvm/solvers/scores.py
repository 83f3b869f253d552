"""A backend's scores, kept in step with the multipliers, and all that watches their rounding."""

import numpy as np

from allsvm.backends.base import Backend, Block, BlockRequest
from allsvm.problem.problem import Problem
from allsvm.problem.state import Change, State
from allsvm.solvers.certificate.audit import LinearAudit
from allsvm.solvers.certificate.evidence import Evidence
from allsvm.solvers.certificate.kernel_audit import KernelAudit
from allsvm.solvers.precision import Precision


class AuditedScores:
    """Every change goes through here, so that the audit can bound the scores' errors."""

    def __init__(self, problem: Problem, backend: Backend, precision: Precision) -> None:
        self.problem, self.backend, self.precision, self.largest = problem, backend, precision, 0.0
        self.audit = (LinearAudit if backend.data.kernel.is_linear else KernelAudit)(
            problem, backend
        )

    def reset(self, problem: Problem, state: State) -> None:
        self.backend.reset(problem, state.alpha)
        self.precision.note_reset(state.alpha)
        self.audit.note_reset(self.precision.dtype, self.precision.scale, state)

    def step(self, change: Change | None, request: BlockRequest) -> Block:
        """See `Backend.step`. Sets `largest`, the size of the block's scores."""
        block = self.backend.step(change, request)
        self.largest = float(np.abs(block.scores).max())
        if not self.largest < np.inf:
            raise OverflowError
        if change is not None:
            self.precision.note_change(change)
            self.audit.note_change(change, self.largest)
        return block

    def of_all_rows(self) -> np.ndarray:
        """G @ β, without the offsets."""
        scores = self.backend.all_scores()
        if self.problem.offsets is None:
            return scores
        return scores - self.problem.first_scores(np.dtype(np.float64))

    def evidence(self, state: State) -> Evidence:
        return self.audit.evidence_from(state, self.of_all_rows())

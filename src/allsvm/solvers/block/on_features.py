"""A block of the linear kernel, solved by steps on w."""

import numpy as np

from allsvm.backends.base import Backend, Block
from allsvm.kernels.features import Features
from allsvm.runtime.deadline import WORK_BETWEEN_CHECKS
from allsvm.solvers.block.base import STAGE, BlockSolution, BlockSolver
from allsvm.solvers.coordinate.active import active_multipliers
from allsvm.solvers.coordinate.on_features import ascend_on_features
from allsvm.solvers.intercept.penalty import Penalty

# ρ is this share of the usual one, as far more rows share the work of meeting Σβ = 0.
_RHO_SHARE = 0.2


class FeatureBlockSolver(BlockSolver):
    negative_curvature = False

    def __init__(self, backend: Backend, penalty: Penalty, deadline: float) -> None:
        self.backend, self.penalty, self.deadline = backend, penalty, deadline
        # With no Gram matrix to hold, a block may be as large as one sweep in a short time allows.
        work_a_row = (self.features.dense.shape[1] + 300) * penalty.problem.program.n_constraints
        self.block_rows = 1 + int(WORK_BETWEEN_CHECKS / 2 / work_a_row)

    @property
    def features(self) -> Features:
        """Those of all rows, centred, in the backend's present precision."""
        assert self.backend.features is not None
        return self.backend.features

    def solve(self, block: Block, target: float, has_all_free: bool) -> BlockSolution:
        penalty, state = self.penalty, self.penalty.state
        problem, alpha = penalty.problem.at(block.rows), state.alpha.take(block.rows, axis=0)
        penalty.choose_rho(_RHO_SHARE * 2 * self.features.norms[block.rows].astype(np.float64))
        worst = max(block.violation, penalty.violation())
        gradient = problem.gradients(block.scores, state.intercept)
        active = active_multipliers(problem, alpha, gradient, worst)
        goal = max(STAGE * worst, target / 2)
        state.intercept += ascend_on_features(
            active, gradient, self.features, block.rows, penalty, goal, self.deadline
        )
        active.write_to(alpha)
        return BlockSolution(alpha, active.violations)

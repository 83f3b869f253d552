"""Newton's method with an active set, for a block on which coordinate steps crawl.

Each step solves for the free multipliers as if they had no bounds. Those that end past a bound are
then held at it, and those that are pulled off one are freed, hundreds at a time. A damping
½σ‖step‖², which falls as the set settles, mostly keeps that from circling.
"""

import time
from typing import NamedTuple

import numpy as np
from numpy import ndarray
from scipy import sparse

from allsvm.runtime.compiled import compiled
from allsvm.solvers.block.penalty import FIRM
from allsvm.solvers.block.task import Task
from allsvm.solvers.coordinate.steps import FULL
from allsvm.solvers.newton.cholesky import factorise, solve_factorised

MOST_FREE = 2500
# It gives up after this many steps, or a few in a row with no fewer changes of the set than before.
_MOST_STEPS, _PATIENCE, _FEW_CHANGES = 30, 3, 10
# σ × the largest multiplier falls by a share in each step, down to a share of the violation.
_EASING, _LEAST_DAMPING, _MOST_DAMPING = 0.3, 0.3, 10.0
_FEWEST_TO_FREE, _SHARE_TO_FREE = 100, 0.25
# Float32 serves for a large system while σ is this share of its diagonal, and hides the rounding.
_SINGLE_FROM, _SINGLE_DAMPING = 200, 5e-7


class _Face(NamedTuple):
    """The multipliers that a step moves. Under "max", a full row's `partner` pays for its moves."""

    rows: ndarray
    columns: ndarray
    partners: ndarray

    def distinct(self) -> tuple[ndarray, ndarray]:
        """Its rows, each once, and each multiplier's place among them."""
        is_first = np.ones(len(self.rows), bool)
        is_first[1:] = self.rows[1:] != self.rows[:-1]
        return self.rows[is_first], np.cumsum(is_first) - 1


def solve_by_active_set(task: Task, worst: float, goal: float, deadline: float) -> bool:
    """Returns whether no violation is over `goal`. If one is, the task is left as it was."""
    kept = task.alpha, task.scores, task.intercept, task.penalty.imbalance
    copies = [array.copy() for array in kept]
    if _Newton(task, goal).run(worst, deadline):
        return True
    for array, copy in zip(kept, copies, strict=True):
        array[:] = copy
    return False


class _Newton:
    def __init__(self, task: Task, goal: float) -> None:
        self.task, self.goal, problem = task, goal, task.problem
        self.is_max = problem.program.constraints.is_max
        self.caps = problem.bounds[:, None] * problem.program.constraints.costs[problem.labels]
        self.rho = max(FIRM * task.penalty.rho, task.centre)
        self.gradient, self.single = task.gradient(), True
        # Under "max", the multiplier that keeps each row's sum at its bound, or −1.
        self.partners = np.full(len(task.alpha), -1)

    def run(self, worst: float, deadline: float) -> bool:
        task, goal = self.task, self.goal
        damping, fewest, patience = min(worst, 1.0), np.inf, _PATIENCE
        freed = released = np.empty(0, np.int64)
        for _ in range(_MOST_STEPS):
            face = self._face(freed, released)
            if len(face.rows) > MOST_FREE or time.monotonic() > deadline:
                return False
            if not self._step(face, damping / max(float(task.alpha.max()), 1e-300)):
                return False
            urges, levels = self._urges()
            worst = max(float(urges.max()), -float(levels.min()))
            freed, released = self._to_free(urges, face), np.flatnonzero(levels < -goal / 2)
            n_held = self._hold_within_bounds(face)
            if not n_held and max(worst, task.penalty.drift()) <= goal:
                return True

            changes = n_held + len(freed) + len(released)
            if not changes and worst <= goal:
                self.rho *= 5  # No free multiplier takes up Σβ, and the intercept only creeps.
            if changes < max(fewest, _FEW_CHANGES):
                damping, patience = damping * _EASING, _PATIENCE
            elif not (patience := patience - 1):
                return False
            damping = max(damping, min(_LEAST_DAMPING * worst, _MOST_DAMPING))
            fewest = min(fewest, changes)
        return False

    def _face(self, freed: ndarray, released: ndarray) -> _Face:
        """`freed` are flat places in `alpha`, and `released` full rows that may give some up."""
        alpha = self.task.alpha
        moves = alpha > 0
        if self.is_max:
            bounds = self.task.problem.bounds
            full = (alpha.sum(axis=1) >= FULL * bounds) & (bounds > 0)
            full[released] = False
            self.partners = np.where(full, alpha.argmax(axis=1), -1)
            moves[full, self.partners[full]] = False
        else:
            moves &= alpha < FULL * self.caps
        moves.flat[freed] = True
        rows, columns = np.divmod(np.flatnonzero(moves), alpha.shape[1])
        return _Face(rows, columns, self.partners[rows])

    def _urges(self) -> tuple[ndarray, ndarray]:
        """Each multiplier's violation, and the gradient of each row's partner."""
        alpha, gradient, levels = self.task.alpha, self.gradient, np.zeros(1)
        if self.is_max:
            levels = gradient[np.arange(len(alpha)), self.partners] * (self.partners >= 0)
            gradient = 2 * (gradient - levels[:, None])  # Two may be off their level either way.
        may_rise = self.caps > 0 if self.is_max else alpha < FULL * self.caps
        return np.maximum(gradient * may_rise, -gradient * (alpha > 0)), levels

    def _to_free(self, urges: ndarray, face: _Face) -> ndarray:
        urges[face.rows, face.columns] = 0
        pulled = np.flatnonzero(urges > self.goal / 2)
        most = _FEWEST_TO_FREE + int(_SHARE_TO_FREE * len(face.rows))
        if len(pulled) <= most:
            return pulled
        return pulled[np.argpartition(urges.flat[pulled], -most)[-most:]]

    def _step(self, face: _Face, damping: float) -> bool:
        """Returns False if the program is not convex."""
        task, gradient, (rows, columns, partners) = self.task, self.gradient, face
        program, paid = task.problem.program, np.flatnonzero(partners >= 0)
        first = task.problem.labels[rows] * program.n_constraints
        codes, slope = program.code_matrix[first + columns], gradient[rows, columns]
        if len(paid):
            codes = codes - program.code_matrix[np.where(partners < 0, -1, first + partners)]
            slope[paid] -= gradient[rows[paid], partners[paid]]
        codes = program.outputs_of(codes.toarray() if sparse.issparse(codes) else codes)
        slope -= self.rho * (codes @ program.outputs_of(task.penalty.imbalance))
        moves = self._solve(rows, codes, slope, damping) if len(rows) else slope
        if moves is None:
            return False
        moved, places = face.distinct()
        alpha = task.alpha[moved]
        alpha[places, columns] += moves
        np.subtract.at(alpha, (places[paid], partners[paid]), moves[paid])
        task.move(moved, alpha)
        task.intercept[:] += self.rho * program.canonical(task.penalty.imbalance)
        self.gradient = task.gradient()
        return True

    def _solve(
        self, rows: ndarray, codes: ndarray, slope: ndarray, damping: float
    ) -> ndarray | None:
        """What float32 gets wrong, the next step mends."""
        gram = self.task.gram
        own = (gram[rows, rows] + self.rho) * (codes * codes).sum(axis=1)
        single = self.single and len(rows) > _SINGLE_FROM and damping > _SINGLE_DAMPING * own.max()
        dtype = np.float32 if single else np.float64
        factors = codes.astype(dtype)
        hessian = factors @ np.ascontiguousarray(factors.T)
        _times_kernel(gram, rows, self.rho, hessian)
        # Rounding leaves a singular matrix slightly indefinite.
        rounding = max(1e-11, 30 * float(np.finfo(gram.dtype).eps))
        hessian.flat[:: len(rows) + 1] = own + np.maximum(damping, rounding * own)
        if factorise(hessian):
            moves = solve_factorised(hessian, slope).astype(np.float64)
            return moves if np.isfinite(moves).all() else None
        self.single = False
        return self._solve(rows, codes, slope, damping) if single else None

    def _hold_within_bounds(self, face: _Face) -> int:
        """Returns how many rows had left them."""
        task, rows = self.task, face.distinct()[0]
        old = task.alpha[rows]
        new = np.maximum(old, 0.0)
        if self.is_max:
            bounds, totals = task.problem.bounds[rows], new.sum(axis=1)
            over = totals * FULL > bounds
            new[over] *= (bounds[over] / totals[over])[:, None]
        else:
            new = np.minimum(new, self.caps[rows])
        left = np.flatnonzero((new != old).any(axis=1))
        if len(left):
            task.move(rows[left], new[left])
            self.gradient = task.gradient()
        return len(left)


@compiled
def _times_kernel(gram: ndarray, rows: ndarray, rho: float, products: ndarray) -> None:
    """products *= gram[rows][:, rows] + rho, in the upper triangle."""
    for a in range(rows.size):
        source, target, later = gram[rows[a]], products[a, a:], rows[a:]
        for k in range(later.size):
            target[k] *= source[np.uint64(later[k])] + rho

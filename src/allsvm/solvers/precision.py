"""When float32 is safe. It is twice as fast, and can report a small violation that is not there."""

import numpy as np

from allsvm.backends.base import Backend
from allsvm.backends.rows import TrainingRows
from allsvm.problem.problem import Problem
from allsvm.problem.state import Change
from allsvm.runtime.threads import Workers
from allsvm.solvers.settings import Settings

# A small fit gains nothing from float32, and a small `tol` is lost in it.
_FLOAT64_UP_TO_ROWS, _FLOAT32_FROM_TOL = 500, 1e-4
# A score that is added to many times ends about this many roundings off.
_ROUNDINGS = 20


def needs_float64(data: TrainingRows, tol: float, workers: Workers) -> bool:
    """Whether a fit on these rows should not even begin in float32."""
    if len(data.rows) <= _FLOAT64_UP_TO_ROWS or tol < _FLOAT32_FROM_TOL:
        return True
    return not data.kernel.is_linear and data.sizes(workers).is_too_wide_for_float32


class Precision:
    """Prepares a backend in float32 or float64, and foresees what the audit will make of that."""

    def __init__(self, problem: Problem, backend: Backend, settings: Settings) -> None:
        self.backend, self.tol, self._squared_alpha = backend, settings.tol, 0.0
        is_automatic = settings.precision == "auto"
        self.may_use_float64 = is_automatic and not (
            problem.has_hard_margin or needs_float64(backend.data, self.tol, backend.workers)
        )
        try:
            first = "float32" if self.may_use_float64 else "float64"
            self._prepare(first if is_automatic else settings.precision)
        except OverflowError:
            if not self.may_use_float64:
                raise
            self.use_float64()

    def _prepare(self, name: str) -> None:
        self.dtype = np.dtype(name)
        self.scale = self.backend.prepare(self.dtype)
        if not self.scale.largest < float(np.finfo(self.dtype).max) ** 0.5:
            raise OverflowError

    def use_float64(self) -> None:
        self.may_use_float64 = False
        self._prepare("float64")

    def note_reset(self, alpha: np.ndarray) -> None:
        self._squared_alpha = float(np.vdot(alpha, alpha))

    def note_change(self, change: Change) -> None:
        assert change.steps is not None
        self._squared_alpha += 2 * np.vdot(change.alpha, change.steps)
        self._squared_alpha -= np.vdot(change.steps, change.steps)

    def leaving_room(self, target: float) -> float:
        """`target`, lowered by the likely error, so that the audit seldom sends a fit back."""
        error = self.scale.rounding * max(0.0, self._squared_alpha) ** 0.5
        error *= 3 if self.scale.is_split else 1  # Cached columns of one sign pile up.
        return min(target, self.tol - min(error, self.tol / 2))

    def begins_outgrown(self, problem: Problem, alpha: np.ndarray) -> bool:
        """`is_outgrown`, by the scores that the offsets and the balance foretell."""
        scores = 0.0 if problem.offsets is None else np.abs(problem.offsets).max()
        if problem.balance is not None:
            scores += (
                np.abs(problem.balance[: problem.program.n_weighted]).max() * self.scale.largest / 4
            )
        return self.is_outgrown(alpha, scores)

    def is_outgrown(self, alpha: np.ndarray, largest_score: float) -> bool:
        """Whether these multipliers or scores alone are too large for float32 to pass the audit."""
        if not self.may_use_float64:
            return False
        of_alpha = self.scale.rounding * float(np.sqrt(np.vdot(alpha, alpha)))
        of_scores = _ROUNDINGS * float(np.finfo(self.dtype).eps) * largest_score
        return max(of_alpha, of_scores) > 0.7 * self.tol

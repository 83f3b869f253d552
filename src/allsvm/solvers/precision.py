"""When float32 is safe. It is twice as fast, and can report a small violation that is not there."""

import numpy as np

from allsvm.backends.base import Backend
from allsvm.solvers.settings import Settings

_FLOAT64_UP_TO_ROWS = 1000
_FLOAT32_FROM_TOL = 1e-4
# A score that is added to many times ends about this many roundings off.
_ROUNDINGS = 20
# A gradient's error is mostly below this many times its estimate, where cached columns pile up.
_USUAL_ERROR = 3


class Precision:
    """Prepares a backend in float32 or float64, and watches its rounding errors."""

    def __init__(self, backend: Backend, settings: Settings, n_rows: int, exact: bool) -> None:
        self.backend, self.tol = backend, settings.tol
        exact = exact or n_rows <= _FLOAT64_UP_TO_ROWS or settings.tol < _FLOAT32_FROM_TOL
        automatic, data = settings.precision == "auto", backend.data
        if automatic and not exact and not data.kernel.is_linear:
            exact = data.sizes(backend.workers).is_too_wide_for_float32
        self.can_double = automatic and not exact
        try:
            self._prepare(("float64" if exact else "float32") if automatic else settings.precision)
        except OverflowError:
            if not self.can_double:
                raise
            self.double()

    def _prepare(self, name: str) -> None:
        self.dtype = np.dtype(name)
        self.scale = self.backend.prepare(self.dtype)
        if not self.scale.largest < np.finfo(self.dtype).max ** 0.5:
            raise OverflowError

    def double(self) -> None:
        self.can_double = False
        self._prepare("float64")

    def _estimate(self, alpha: np.ndarray) -> float:
        return self.scale.rounding * float(np.sqrt(np.vdot(alpha, alpha)))

    def likely_error(self, alpha: np.ndarray) -> float:
        """What to leave room for, so that the check at the end seldom sends a fit back."""
        return min(
            (_USUAL_ERROR if self.scale.is_split else 1) * self._estimate(alpha), 0.5 * self.tol
        )

    def is_outgrown(self, alpha: np.ndarray, largest_score: float) -> bool:
        """Whether these multipliers or scores alone are too large for float32 to pass its check."""
        if not self.can_double:
            return False
        of_scores = _ROUNDINGS * float(np.finfo(self.dtype).eps) * largest_score
        return max(self._estimate(alpha), of_scores) > 0.7 * self.tol

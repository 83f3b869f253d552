"""A fitted model as plain data, its scores, and what a fit proves of it."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import cache, cached_property
from typing import Any

import numpy as np
from scipy import sparse

from allsvm.kernels.kernel import Kernel
from allsvm.kernels.matrices import as_floats, centre_of
from allsvm.kernels.rounding import sizes_of
from allsvm.machines import Argmax, Decoder
from allsvm.machines.winners import IN_DOUBT
from allsvm.model.batches import Batches, batches_of
from allsvm.model.screens import Screens
from allsvm.model.sums import KernelSums, LinearSums
from allsvm.runtime.threads import Workers, serial_blas, tasks

# From outputs of shape (rows, outputs) to what is wanted of each row, such as its class.
Finish = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class Model:
    """outputs(x) = coefficients @ k(vectors, x) + intercept, and a decoder for those outputs.

    vectors : (vectors, features), dense or CSR
        For a precomputed kernel, their column numbers. For the linear kernel, the w_t themselves,
        and `coefficients` is the identity.
    coefficients : (outputs, vectors), dense or CSR
    precision : "float32" or "float64", in which kernel values are computed
    centre : (features,) or None, a point amid the training rows that a radial kernel takes off all
    present : (classes,) bool, or empty in the model of one part, which no decoder reads yet
        The decoder knows only these. The others had no weight, and score below all of them.
    """

    kernel: Kernel
    vectors: Any
    coefficients: Any
    intercept: np.ndarray
    precision: str = "float64"
    centre: np.ndarray | None = None
    decoder: Decoder = field(default_factory=Argmax)
    present: np.ndarray = field(default_factory=lambda: np.empty(0, bool))

    @classmethod
    def of_weights(cls, kernel: Kernel, weights: Any, intercept: np.ndarray) -> "Model":
        """For the linear kernel. `weights` is (outputs, features)."""
        return cls(kernel, weights, _identity(len(intercept)), intercept)

    def __getstate__(self) -> dict[str, Any]:
        """What is cached for prediction is left out of a pickle."""
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def class_scores(self, outputs: np.ndarray) -> np.ndarray:
        """Shape (rows, classes), from outputs of shape (rows, outputs). Its argmax wins."""
        return self.with_absent_classes(self.decoder.scores(outputs))

    def with_absent_classes(self, values: Any, filler: Any = None) -> Any:
        """From (rows, present classes) to (rows, classes). By default the others come last."""
        if self.present.all():
            return values
        if filler is None:
            lowest = values.min(axis=1, keepdims=True)
            filler = lowest - 1 - np.abs(lowest)
        # As a product, which ONNX export can record.
        return values @ _identity(len(self.present))[self.present] + filler * ~self.present

    def evaluate(self, X: Any, finish: Finish, threads: int = 1) -> np.ndarray:
        """`finish(outputs)` for the rows of X, in batches, so that only the result is held whole.

        X is a finite float array or CSR matrix, and `outputs` has shape (rows, outputs).
        """

        def batch(span: slice, workers: Workers) -> np.ndarray:
            return finish(self._outputs(X, span, workers))

        return _joined(batch, batches_of(X, X.shape[0], self.sums), threads)

    def sure_winners(self, X: Any, threads: int = 1) -> np.ndarray:
        """The argmax of `class_scores` for most rows, found sooner, and `IN_DOUBT` for the rest.

        The decoder must be one that `finds_sure_winners`. If the model `reads_every_feature`, X
        need not be finite: such rows are in doubt.
        """
        screen = self._screens.best_for(X.shape[0]) if self._screens else None

        def batch(span: slice, workers: Workers) -> np.ndarray:
            try:
                if screen:
                    sums, errors = screen.at(X, span, workers)
                else:
                    sums = self.sums.at(X, span, workers)
                    errors = np.zeros(sums.shape[1], sums.dtype)
            except OverflowError:
                return np.full(span.stop - span.start, IN_DOUBT)
            return self.decoder.sure_winners(sums, self.intercept, errors)

        winners = _joined(batch, batches_of(X, X.shape[0], self.sums, screen), threads)
        return winners if self._numbers is None else self._numbers[winners]

    @property
    def reads_every_feature(self) -> bool:
        """Whether a NaN anywhere in a dense row shows in its sums."""
        return isinstance(self.vectors, np.ndarray) and self.kernel.compiled_profile is not None

    def outputs_at(self, X: Any, rows: np.ndarray, workers: Workers) -> np.ndarray:
        """Those that `evaluate` finishes, for X[rows]. X may be of any real type."""

        def batch(span: slice, workers: Workers) -> np.ndarray:
            if X.dtype in (np.float32, np.float64, object):
                return self._outputs(X, rows[span], workers)
            # In smaller pieces, as each is copied twice: to floats, and to the kernel's space.
            some = rows[span]
            pieces = (as_floats(X[some[at]]) for at in tasks(len(some), 2 * X.shape[-1]))
            return np.concatenate([self._outputs(Z, slice(0, Z.shape[0]), workers) for Z in pieces])

        none = np.empty((0, len(self.intercept)))
        return np.concatenate([none, *batches_of(X, len(rows), self.sums).map(batch, workers)])

    @property
    def depth(self) -> float:
        """That of the `Space` in which it meets rows like its own vectors."""
        assert isinstance(self.sums, KernelSums)
        return self.sums.fastest.space.depth

    @cached_property
    def shift(self) -> np.ndarray | None:
        """What is taken off the rows. Files of version 1 have no `centre`."""
        if self.centre is None and self.kernel.is_radial:
            return centre_of(self.vectors, np.arange(self.vectors.shape[0]))
        return self.centre

    @cached_property
    def has_far_rows(self) -> bool:
        """Among its vectors."""
        if not self.kernel.is_distance:
            return False
        rows = np.arange(self.vectors.shape[0])
        return sizes_of(self.kernel, self.vectors, rows, self.shift, Workers()).has_far_rows

    def _outputs(self, X: Any, rows: slice | np.ndarray, workers: Workers) -> np.ndarray:
        try:
            sums = self.sums.at(X, rows, workers)
        except OverflowError:
            raise self.kernel.overflow() from None
        if not np.isfinite(sums).all():
            raise self.kernel.overflow()
        return sums.T + self.intercept

    @cached_property
    def sums(self) -> KernelSums | LinearSums:
        if self.kernel.is_linear:
            return LinearSums(self.vectors)
        own = self.kernel, self.vectors, self.coefficients, self.precision
        return KernelSums(*own, self.shift, self.has_far_rows)

    @cached_property
    def _screens(self) -> Screens | None:
        return Screens(self.sums) if isinstance(self.sums, KernelSums) else None

    @cached_property
    def _numbers(self) -> np.ndarray | None:
        """Those of the decoder's classes among all, if they differ. `IN_DOUBT` maps to itself."""
        return None if self.present.all() else np.append(np.flatnonzero(self.present), IN_DOUBT)


def _joined(
    batch: Callable[[slice, Workers], np.ndarray], batches: Batches, threads: int
) -> np.ndarray:
    with serial_blas:
        results = batches.map(batch, Workers(threads))
    return results[0] if len(results) == 1 else np.concatenate(results)


@cache
def _identity(size: int) -> sparse.csr_array:
    return sparse.eye_array(size, format="csr")


@dataclass(frozen=True)
class Certificate:
    """Proof of how close a fit is to the optimum: dual ≤ optimum ≤ primal.

    `primal` is the objective of the model itself.
    `gap` is primal − dual over the larger in size, and `violation` the largest KKT violation.
    `dual` is NaN where the kernel is not positive semi-definite. With `approximate`, all this holds
    for the Nyström approximation of the kernel, and not for the kernel itself.
    """

    primal: float
    dual: float
    gap: float
    violation: float
    converged: bool
    approximate: bool = False

    @classmethod
    def of(cls, primal: float, dual: float, violation: float, converged: bool) -> "Certificate":
        size = abs(primal) if np.isnan(dual) else max(abs(primal), abs(dual))
        gap = 1.0 if size == np.inf else (primal - dual) / size if size > 0 else 0.0
        return cls(float(primal), float(dual), float(gap), float(violation), bool(converged))

"""A fitted model as plain data, its scores, and what a fit proves of it."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import cache, cached_property
from typing import Any

import numpy as np
from scipy import sparse

from allsvm.kernels.expansion import WORTH_A_THREAD
from allsvm.kernels.fused import ROWS_A_STRIP
from allsvm.kernels.kernel import Kernel
from allsvm.kernels.matrices import as_floats, centre_of
from allsvm.kernels.rounding import sizes_of
from allsvm.machines import Argmax, Decoder
from allsvm.machines.winners import IN_DOUBT
from allsvm.model.screens import Screen, Screens
from allsvm.model.sums import KernelSums, LinearSums
from allsvm.runtime.deadline import WORK_BETWEEN_CHECKS
from allsvm.runtime.threads import VALUES_A_TASK, Workers, serial_blas, spans

# From outputs of shape (rows, outputs) to what is wanted of each row, such as its class.
Finish = Callable[[np.ndarray], np.ndarray]

# A batch to predict holds this many features and outputs. More spend less in Python.
_VALUES_A_BATCH = 2**20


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
        batches = self._batches(X, X.shape[0], _VALUES_A_BATCH, self._sums)
        return _joined(lambda span: finish(self._outputs(X, span)), batches, threads)

    def sure_winners(self, X: Any, threads: int = 1) -> np.ndarray:
        """The argmax of `class_scores` for most rows, found sooner, and `IN_DOUBT` for the rest.

        The decoder must be one that `finds_sure_winners`. If the model `reads_every_feature`, X
        need not be finite: such rows are in doubt.
        """
        screen = self._screens and self._screens.best_for(X.shape[0])

        def batch(span: slice) -> np.ndarray:
            try:
                sums, errors = screen.at(X, span) if screen else (self._sums.at(X, span), None)
            except OverflowError:
                return np.full(span.stop - span.start, IN_DOUBT)
            errors = np.zeros(sums.shape[1], sums.dtype) if errors is None else errors
            return self.decoder.sure_winners(sums, self.intercept, errors)

        batches = self._batches(X, X.shape[0], _VALUES_A_BATCH, screen or self._sums)
        winners = _joined(batch, batches, threads)
        return winners if self._numbers is None else self._numbers[winners]

    @property
    def reads_every_feature(self) -> bool:
        """Whether a NaN anywhere in a dense row shows in its sums."""
        return isinstance(self.vectors, np.ndarray) and self.kernel.compiled_profile is not None

    def outputs_at(self, X: Any, rows: np.ndarray, workers: Workers) -> np.ndarray:
        """Those that `evaluate` finishes, for X[rows]. X may be of any real type."""

        def batch(span: slice) -> np.ndarray:
            if X.dtype in (np.float32, np.float64, object):
                return self._outputs(X, rows[span])
            return self._outputs(as_floats(X[rows[span]]), slice(0, span.stop - span.start))

        none = np.empty((0, len(self.intercept)))
        batches = self._batches(X, len(rows), VALUES_A_TASK, self._sums)
        return np.concatenate([none, *workers.map(batch, batches)])

    @property
    def depth(self) -> float:
        """That of the `Space` in which it meets rows like its own vectors."""
        assert isinstance(self._sums, KernelSums)
        return self._sums.fastest.space.depth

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

    def _batches(
        self, X: Any, n_rows: int, n_values: int, sums: KernelSums | LinearSums | Screen
    ) -> list[slice]:
        """They do not depend on the number of threads, so neither do results."""
        if n_rows <= 1:
            return [slice(0, 1)] * n_rows
        is_sparse = sparse.issparse(X) and (self.kernel.is_linear or sparse.issparse(self.vectors))
        width = (X.nnz // X.shape[0] + 1) if is_sparse else X.shape[-1]
        cost = 1 + sums.cost(width)
        # Many outputs or wide rows would otherwise leave most of a strip empty.
        most = max(n_values // (width + 2 * len(self.intercept)), ROWS_A_STRIP)
        most = min(most, 16 * n_values // (width + 2 * len(self.intercept)))
        if n_rows * cost >= WORTH_A_THREAD:
            shortest = 1024 if is_sparse else 256  # SciPy's own cost for a batch is high.
            most = min(most, (n_rows + 1) // 2, max(shortest, int(8 * WORTH_A_THREAD / cost)))
        # Only Ctrl-C waits for a batch, and shorter ones would read the vectors more often.
        return spans(n_rows, max(min(most, int(5 * WORK_BETWEEN_CHECKS / cost)), 16))

    def _outputs(self, X: Any, rows: slice | np.ndarray) -> np.ndarray:
        try:
            sums = self._sums.at(X, rows)
        except OverflowError:
            raise self.kernel.overflow() from None
        if not np.isfinite(sums).all():
            raise self.kernel.overflow()
        return sums.T + self.intercept

    @cached_property
    def _sums(self) -> KernelSums | LinearSums:
        if self.kernel.is_linear:
            return LinearSums(self.vectors)
        own = self.kernel, self.vectors, self.coefficients, self.precision
        return KernelSums(*own, self.shift, self.has_far_rows)

    @cached_property
    def _screens(self) -> Screens | None:
        return Screens(self._sums) if isinstance(self._sums, KernelSums) else None

    @cached_property
    def _numbers(self) -> np.ndarray | None:
        """Those of the decoder's classes among all, if they differ. `IN_DOUBT` maps to itself."""
        return None if self.present.all() else np.append(np.flatnonzero(self.present), IN_DOUBT)


def _joined(batch: Callable[[slice], np.ndarray], batches: list[slice], threads: int) -> np.ndarray:
    with serial_blas:
        results = Workers(threads).map(batch, batches)
    return results[0] if len(results) == 1 else np.concatenate(results)


@cache
def _identity(size: int) -> sparse.csr_array:
    return sparse.eye_array(size, format="csr")


@dataclass(frozen=True)
class Certificate:
    """Proof of how close a fit is to the optimum: dual ≤ optimum ≤ primal.

    `primal` is the objective of the model itself.
    `gap` is (primal − dual) / primal and `violation` the largest KKT violation. `dual` is NaN where
    the kernel is not positive semi-definite. With `approximate`, all this holds for the Nyström
    approximation of the kernel, and not for the kernel itself.
    """

    primal: float
    dual: float
    gap: float
    violation: float
    converged: bool
    approximate: bool = False

    @classmethod
    def of(cls, primal: float, dual: float, violation: float, converged: bool) -> "Certificate":
        gap = 1.0 if primal == np.inf else (primal - dual) / primal if primal > 0 else 0.0
        return cls(float(primal), float(dual), float(gap), float(violation), bool(converged))

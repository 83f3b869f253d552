"""A fitted model as plain data, its scores, and what a fit proves of it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
from scipy import sparse

from allsvm.kernels.expansion import FIXED_COST, Expansion, row_spans
from allsvm.kernels.kernel import Kernel
from allsvm.kernels.lattice import OffLatticeError, on_lattice
from allsvm.kernels.matrices import as_floats, centre_of
from allsvm.kernels.ordering import shuffled_order
from allsvm.kernels.rounding import sizes_of
from allsvm.kernels.spaces import space_for
from allsvm.machines import Argmax, Decoder
from allsvm.runtime.deadline import WORK_BETWEEN_CHECKS
from allsvm.runtime.threads import VALUES_A_TASK, Workers, spans

# From outputs of shape (rows, outputs) to what is wanted of each row, such as its class.
Finish = Callable[[np.ndarray], np.ndarray]

# A batch to predict holds this many features and outputs. More spend less in Python.
_VALUES_A_BATCH = 2**21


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
        with Workers(threads) as workers:
            batches = self._batches(X, X.shape[0], _VALUES_A_BATCH)
            results = workers.map(lambda span: finish(self._outputs(X, span)), batches)
        return results[0] if len(results) == 1 else np.concatenate(results)

    def outputs_at(self, X: Any, rows: np.ndarray, workers: Workers) -> np.ndarray:
        """Those that `evaluate` finishes, for X[rows]. X may be of any real type."""

        def batch(span: slice) -> np.ndarray:
            if X.dtype in (np.float32, np.float64, object):
                return self._outputs(X, rows[span])
            return self._outputs(as_floats(X[rows[span]]), slice(0, span.stop - span.start))

        none = np.empty((0, len(self.intercept)))
        batches = self._batches(X, len(rows), VALUES_A_TASK)
        return np.concatenate([none, *workers.map(batch, batches)])

    @property
    def depth(self) -> float:
        """That of the `Space` in which it meets rows like its own vectors."""
        return (self._lattice_expansion or self._expansion).space.depth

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

    def _batches(self, X: Any, n_rows: int, n_values: int) -> list[slice]:
        if n_rows <= 1:
            return [slice(0, 1)] * n_rows
        is_sparse = sparse.issparse(X) and sparse.issparse(self.vectors)
        width = (X.nnz // X.shape[0] if is_sparse else 0) or X.shape[-1]
        most = n_values // (width + 4 * len(self.intercept))  # Decoding copies the outputs.
        if not self.kernel.is_linear:
            expansion = self._lattice_expansion or self._expansion
            space, n_vectors = expansion.space, expansion.n_vectors
            # Only Ctrl-C waits for a batch, and shorter ones would read the vectors more often.
            in_time = 5 * WORK_BETWEEN_CHECKS / (1 + n_vectors * (space.cost + FIXED_COST))
            most = min(most, int(in_time), row_spans(space, n_rows, n_vectors)[0].stop)
        return spans(n_rows, max(most, 16))

    def _outputs(self, X: Any, rows: slice | np.ndarray) -> np.ndarray:
        if self.kernel.is_linear:
            outputs = X[rows] @ self._weights_by_feature
            outputs = outputs.toarray() if sparse.issparse(outputs) else outputs
        else:
            numbers = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
            outputs = self._expand(X, numbers)
        if not np.isfinite(outputs).all():
            raise self.kernel.overflow()
        return outputs + self.intercept

    def _expand(self, X: Any, rows: np.ndarray) -> np.ndarray:
        if (expansion := self._lattice_expansion) is not None and isinstance(X, np.ndarray):
            with suppress(OffLatticeError):
                return expansion.at(expansion.space.embed(X, rows, Workers()), Workers()).T
        expansion = self._expansion
        try:
            points = expansion.space.embed(X, rows, Workers())
        except OverflowError:
            if self.precision == "float32":
                return replace(self, precision="float64")._expand(X, rows)
            raise self.kernel.overflow() from None
        return expansion.at(points, Workers()).T

    @cached_property
    def _weights_by_feature(self) -> Any:
        weights = self.vectors.T
        return weights.tocsr() if sparse.issparse(weights) else np.ascontiguousarray(weights)

    @cached_property
    def _expansion(self) -> Expansion:
        vectors, order = self.vectors, shuffled_order(self.vectors.shape[0])
        space = space_for(
            self.kernel, vectors, order, self.precision, self.shift, self.has_far_rows
        )
        # A precomputed kernel's vectors are only the numbers of columns.
        rows = vectors[order] if self.kernel.is_precomputed else order
        return Expansion(space, space.embed(vectors, rows, Workers()), self._weights_in(order))

    @cached_property
    def _lattice_expansion(self) -> Expansion | None:
        if self.precision != "float32":
            return None
        order = shuffled_order(self.vectors.shape[0])
        found = on_lattice(self.kernel, self.vectors, order, Workers())
        return found and Expansion(*found, self._weights_in(order))

    def _weights_in(self, order: np.ndarray) -> Any:
        weights = self.coefficients.T
        return (weights.tocsr() if sparse.issparse(weights) else weights)[order]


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

"""A fitted model as plain data, and its scores."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from allsvm.kernels.expansion import FIXED_COST, Expansion, row_spans, shuffled_order
from allsvm.kernels.given import Selection
from allsvm.kernels.kernel import Kernel
from allsvm.kernels.lattice import OffLatticeError, on_lattice
from allsvm.kernels.spaces import FeatureSpace, Space, as_floats, space_for
from allsvm.machines import Argmax, Decoder
from allsvm.runtime.threads import Workers, spans

_BYTES_A_BATCH, _BYTES_A_COPY = 2**24, 2**21


@dataclass(frozen=True, eq=False)
class Model:
    """outputs(x) = coefficients @ k(vectors, x) + intercept, and a decoder for those outputs.

    vectors : (vectors, features), dense or CSR
        For a precomputed kernel, their column numbers. For the linear kernel, the w_t themselves,
        and `coefficients` is the identity.
    coefficients : (outputs, vectors), dense or CSR
    present : (classes,) bool
        The decoder knows only these. The others had no weight, and score below all of them.
    precision : "float32" or "float64", in which kernel values are computed
    centre : (features,) or None, a point amid the training rows that a radial kernel takes off all
    """

    kernel: Kernel
    vectors: Any
    coefficients: Any
    intercept: np.ndarray
    decoder: Decoder
    present: np.ndarray
    precision: str = "float64"
    centre: np.ndarray | None = None

    @classmethod
    def of_outputs(
        cls,
        kernel: Kernel,
        vectors: Any,
        coefficients: Any,
        intercept: np.ndarray,
        precision: str = "float64",
        centre: np.ndarray | None = None,
    ) -> "Model":
        """One part's outputs, which no decoder reads yet."""
        present = np.empty(0, bool)
        return cls(kernel, vectors, coefficients, intercept, Argmax(), present, precision, centre)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def class_scores(self, outputs: np.ndarray) -> np.ndarray:
        """Shape (rows, classes), from outputs of shape (rows, outputs). Its argmax wins."""
        known = self.decoder.scores(outputs)
        if known.shape[1] == len(self.present):
            return known
        lowest = known.min(axis=1, keepdims=True)
        scores = np.repeat(lowest - 1 - np.abs(lowest), len(self.present), axis=1)
        scores[:, self.present] = known
        return scores

    def evaluate(
        self, X: Any, finish: Callable[[np.ndarray], np.ndarray], threads: int = 1
    ) -> np.ndarray:
        """`finish(outputs)` for the rows of X, in batches, so that only the result is held whole.

        X is a finite float array or CSR matrix, and `outputs` has shape (rows, outputs).
        """

        def batch(span: slice) -> np.ndarray:
            return finish(self._outputs(X, span))

        with Workers(threads) as workers:
            results = workers.map(batch, self._batches(X, X.shape[0], _BYTES_A_BATCH))
        return results[0] if len(results) == 1 else np.concatenate(results)

    def outputs_at(self, X: Any, rows: np.ndarray, workers: Workers) -> np.ndarray:
        """Those that `evaluate` finishes, for X[rows]. X may be of any real type."""

        def batch(span: slice) -> np.ndarray:
            if X.dtype in (np.float32, np.float64, object):
                return self._outputs(X, rows[span])
            return self._outputs(as_floats(X[rows[span]]), slice(0, span.stop - span.start))

        none = np.empty((0, len(self.intercept)))
        batches = self._batches(X, len(rows), _BYTES_A_COPY)
        return np.concatenate([none, *workers.map(batch, batches)])

    @property
    def depth(self) -> float:
        """That of the `Space` in which it meets rows like its own vectors."""
        return (self._lattice_expansion or self._expansion).space.depth

    def _batches(self, X: Any, n_rows: int, n_bytes: int) -> list[slice]:
        if n_rows <= 1:
            return [slice(0, 1)] * n_rows
        is_sparse = sparse.issparse(X) and sparse.issparse(self.vectors)
        width = (X.nnz // X.shape[0] if is_sparse else 0) or X.shape[-1]
        most = n_bytes // (8 * (width + 4 * len(self.intercept)))
        if not self.kernel.is_linear:
            expansion = self._lattice_expansion or self._expansion
            space, n_vectors = expansion.space, expansion.n_vectors
            # About a third of a second's work at most, so that Ctrl-C is seen soon.
            most = min(most, int(1e10 / (1 + n_vectors * (space.cost + FIXED_COST))))
            most = min(most, row_spans(space, n_rows, n_vectors)[0].stop)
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
    def _order(self) -> np.ndarray:
        return shuffled_order(self.vectors.shape[0])

    @cached_property
    def _expansion(self) -> Expansion:
        rows = np.arange(self.vectors.shape[0])
        space = space_for(self.kernel, self.vectors, rows, self.precision, self.centre)
        if self.kernel.is_precomputed:
            return self._expansion_of(space, Selection(None, self.vectors[self._order]))
        points = space.embed(self.vectors, self._order, Workers())
        if isinstance(space, FeatureSpace) and space.are_far(points).any():
            space = space_for(self.kernel, self.vectors, rows, self.precision, self.centre, True)
            points = space.embed(self.vectors, self._order, Workers())
        return self._expansion_of(space, points)

    @cached_property
    def _lattice_expansion(self) -> Expansion | None:
        if self.precision != "float32":
            return None
        found = on_lattice(self.kernel, self.vectors, self._order, Workers())
        return found and self._expansion_of(*found)

    def _expansion_of(self, space: Space, points: Any) -> Expansion:
        """`points` are the vectors, in `_order`."""
        weights = self.coefficients.T
        weights = weights.tocsr() if sparse.issparse(weights) else weights
        return Expansion(space, points, weights[self._order])

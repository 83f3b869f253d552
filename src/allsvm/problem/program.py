"""A table in the form that compiled loops read."""

from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from allsvm.machines import Codes, Table

_DENSE_CODES_UP_TO = 50_000


class Constraints(NamedTuple):
    """For K classes, J constraints and E working outputs.

    A code is the part that its class's codes share, plus its own. The products of one class's codes
    are at most `diagonal`·I + `coupling`·11ᵀ, and equal to that for most machines.
    """

    shared_outputs: np.ndarray  # (K, H)
    shared_values: np.ndarray  # (K, H)
    outputs: np.ndarray  # (K, J, P)
    values: np.ndarray  # (K, J, P)
    margins: np.ndarray  # (K, J)
    costs: np.ndarray  # (K, J); 0 or 1 where `is_max`
    norms: np.ndarray  # (K,), the largest ⟨code, code⟩
    diagonal: np.ndarray  # (K,)
    coupling: np.ndarray  # (K,)
    metric: np.ndarray  # (E,), so that ⟨a, b⟩ = Σ a·metric·b
    is_max: bool


class Program:
    """A table, compiled.

    Codes whose constant makes them sum to zero stay sparse: one more working output, with a
    negative metric, carries the constant, and `outputs_of` folds it back in. Under the "max" loss a
    cost is folded into its code and margin.
    """

    def __init__(self, table: Table) -> None:
        codes, T = table.codes, table.n_outputs
        sums = codes.values.sum(axis=2) + T * codes.constant
        self.centred = (
            codes.constant != 0 and table.loss == "sum" and np.allclose(sums, 0, 0, 1e-12)
        )
        if codes.constant and not self.centred:
            codes = Codes.from_dense(codes.dense())
        is_max = table.loss == "max"
        factor = table.cost if is_max else np.ones_like(table.cost)
        outputs, values = codes.outputs, codes.values * factor[:, :, None]
        self.n_outputs, self._entries = T, (outputs, values)

        shared = ((outputs == outputs[:, :1]) & (values == values[:, :1])).all(axis=(0, 1))
        shared[-1] &= not shared.all()
        shared_outputs, shared_values = outputs[:, 0, shared], values[:, 0, shared]
        outputs, values = outputs[:, :, ~shared], values[:, :, ~shared]
        metric = np.ones(T)
        if self.centred:
            metric = np.append(metric, -T * codes.constant**2)
            shared_outputs = np.column_stack([shared_outputs, np.full(len(outputs), T)])
            shared_values = np.column_stack([shared_values, np.ones(len(outputs))])
        coupling = (shared_values**2 * metric[shared_outputs]).sum(axis=1)
        # Gershgorin's bound on the largest eigenvalue of the own parts' products.
        cells = np.arange(len(outputs))[:, None, None] * T + outputs
        load = np.bincount(cells.ravel(), np.abs(values).ravel())
        diagonal = (np.abs(values) * load[cells]).sum(axis=2).max(axis=1)
        diagonal[diagonal == 0] = 1e-6  # Codes of zeros. Any upper bound will do.
        self.constraints = Constraints(
            np.ascontiguousarray(shared_outputs, np.uint32),
            np.ascontiguousarray(shared_values),
            np.ascontiguousarray(outputs, np.uint32),
            np.ascontiguousarray(values),
            table.margin * factor,
            (table.cost > 0).astype(float) if is_max else table.cost.copy(),
            coupling + (values**2).sum(axis=2).max(axis=1),
            diagonal,
            coupling,
            metric,
            is_max,
        )
        # How far a violation moves when no score moves by over 1. "max" compares two gradients.
        own = np.abs(values).sum(axis=2).max(axis=1)
        self.sensitivity = float(np.maximum(np.abs(shared_values).sum(axis=1), is_max * own).max())
        self.sensitivity += float(own.max())
        # A plain tuple keeps Numba's cache and dispatch simple.
        self.packed = tuple(self.constraints)
        self.n_constraints, self.n_working = outputs.shape[1], len(metric)

    def outputs_of(self, working: np.ndarray) -> np.ndarray:
        """From working outputs to the table's, along the last axis. Both give a code one value."""
        outputs = working[..., : self.n_outputs]
        return outputs - outputs.mean(axis=-1, keepdims=True) if self.centred else outputs

    def working_of(self, outputs: np.ndarray) -> np.ndarray:
        """An intercept over the table's outputs, as one over the working outputs."""
        return np.append(self.outputs_of(outputs), 0.0) if self.centred else outputs

    def working_scores(self, outputs: np.ndarray) -> np.ndarray:
        """From the table's outputs (rows, outputs) to scores (working outputs, rows)."""
        scores = np.ascontiguousarray(self.outputs_of(outputs).T)
        return np.vstack([scores, np.zeros(len(outputs))]) if self.centred else scores

    def with_wider_margins(self, extra: float) -> "Program":
        """A copy in which each margin above zero is so much larger."""
        wider, margins = copy(self), self.constraints.margins
        wider.constraints = self.constraints._replace(margins=margins + extra * (margins > 0))
        wider.packed = tuple(wider.constraints)
        return wider

    def canonical(self, working: np.ndarray) -> np.ndarray:
        """The shortest vector of working outputs that gives every code the same value."""
        return self.working_of(self.outputs_of(working))

    @cached_property
    def code_matrix(self) -> Any:
        """The codes less their constant: row y·J + j, then a row of zeros. Sparse when large."""
        outputs, values = self._entries
        K, J, P = outputs.shape
        places = (np.repeat(np.arange(K * J), P), outputs.ravel())
        if K * J * self.n_outputs > _DENSE_CODES_UP_TO:
            return sparse.csr_array((values.ravel(), places), shape=(K * J + 1, self.n_outputs))
        matrix = np.zeros((K * J + 1, self.n_outputs))
        np.add.at(matrix, places, values.ravel())
        return matrix

    @cached_property
    def code_span(self) -> np.ndarray:
        """An orthonormal basis (outputs, q) of the codes. An intercept outside it does nothing."""
        products = self.code_matrix.T @ self.code_matrix
        products = products.toarray() if sparse.issparse(products) else products
        levels, directions = np.linalg.eigh(self.outputs_of(self.outputs_of(products).T))
        return directions[:, levels > 1e-10 * levels.max()]


_compiled: WeakKeyDictionary[Table, Program] = WeakKeyDictionary()


def program_of(table: Table) -> Program:
    if table not in _compiled:
        _compiled[table] = Program(table)
    return _compiled[table]


@dataclass(frozen=True, eq=False)
class Problem:
    """A program on some rows. Loops are fastest when rows of one class stand together.

    labels : (rows,) int64, each row's class in the table
    bounds : (rows,) float64, C × each row's weight; zero leaves a row out
    """

    program: Program
    labels: np.ndarray
    bounds: np.ndarray
    fit_intercept: bool

    def at(self, rows: np.ndarray) -> "Problem":
        return Problem(self.program, self.labels[rows], self.bounds[rows], self.fit_intercept)

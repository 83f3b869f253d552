"""A table in the form that compiled loops read."""

from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from allsvm.machines import Codes, Table
from allsvm.problem.constraints import Constraints

# Up to this many entries, a dense matrix of codes is quicker than a sparse one.
_DENSE_CODES_UP_TO = 50_000


class Program:
    """A table, compiled.

    Scores and β are held by *working output*. Those are the table's outputs and, where the codes
    are centred, one more that carries the mean that is taken off them, so that they stay sparse.
    `outputs_of` folds it back in. Under the "max" loss a cost is folded into its code and margin.

    sensitivity : how far a KKT violation can move when no score moves by more than 1
    """

    def __init__(self, table: Table) -> None:
        codes, is_max = table.codes, table.loss == "max"
        self.centred = codes.centred
        factor = table.cost if is_max else np.ones_like(table.cost)
        self._codes = replace(codes, values=codes.values * factor[:, :, None])
        costs = (table.cost > 0).astype(float) if is_max else table.cost.copy()
        self.constraints = _constraints_of(self._codes, table.margin * factor, costs, table)
        self.n_outputs, self.n_working = table.n_outputs, len(self.constraints.metric)
        self.n_weighted, self.is_squared = table.n_weighted, table.squared
        self.n_constraints = costs.shape[1]
        shared = np.abs(self.constraints.shared_values).sum(axis=1).max()
        own = np.abs(self.constraints.values).sum(axis=2).max()
        # "max" compares two gradients, in which the shared part cancels.
        self.sensitivity = float(max(shared, is_max * own) + own)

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
        return wider

    def canonical(self, working: np.ndarray) -> np.ndarray:
        """The shortest vector of working outputs that gives every code the same value."""
        return self.working_of(self.outputs_of(working))

    @cached_property
    def code_matrix(self) -> Any:
        """The codes before any centring: row y·J + j, then a row of zeros. Sparse when large."""
        outputs, values = self._codes.outputs, self._codes.values
        K, J, P = outputs.shape
        places = (np.repeat(np.arange(K * J), P), outputs.ravel())
        if K * J * self.n_outputs > _DENSE_CODES_UP_TO:
            return sparse.csr_array((values.ravel(), places), shape=(K * J + 1, self.n_outputs))
        matrix = np.zeros((K * J + 1, self.n_outputs))
        np.add.at(matrix, places, values.ravel())
        return matrix

    def code_products(self, codes: Any, weights: np.ndarray) -> np.ndarray:
        """Σ weight · code codeᵀ over rows like those of `code_matrix`, centred if they are."""
        products = (codes.T * weights) @ codes
        products = products.toarray() if sparse.issparse(products) else products
        return self.outputs_of(self.outputs_of(products).T)

    @cached_property
    def code_span(self) -> np.ndarray:
        """An orthonormal basis (outputs, q) of the codes. An intercept outside it does nothing."""
        codes = self.code_matrix
        levels, directions = np.linalg.eigh(self.code_products(codes, np.ones(codes.shape[0])))
        return directions[:, levels > 1e-10 * levels.max()]


def _constraints_of(
    codes: Codes, margins: np.ndarray, costs: np.ndarray, table: Table
) -> Constraints:
    """Parts each code into what its class's codes share and what is its own."""
    outputs, values, n_outputs = codes.outputs, codes.values, codes.n_outputs
    metric = np.ones(n_outputs)
    if codes.centred:  # Two centred codes' product is less by that of their sums, over K.
        metric = np.append(metric, -1 / n_outputs)
        outputs = np.concatenate([np.full_like(outputs[:, :, :1], n_outputs), outputs], axis=2)
        values = np.concatenate([-values.sum(axis=2, keepdims=True), values], axis=2)
    is_shared = ((outputs == outputs[:, :1]) & (values == values[:, :1])).all(axis=(0, 1))
    is_shared[-1] &= not is_shared.all()
    shared_outputs, shared_values = outputs[:, 0, is_shared], values[:, 0, is_shared]
    outputs, values = outputs[:, :, ~is_shared], values[:, :, ~is_shared]
    coupling = (shared_values**2 * metric[shared_outputs]).sum(axis=1)
    # Gershgorin's bound on the largest eigenvalue of the own parts' products. Centring lowers it.
    sizes = np.abs(values) * (outputs < n_outputs)
    cells = np.arange(len(outputs))[:, None, None] * len(metric) + outputs
    load = np.bincount(cells.ravel(), sizes.ravel())
    diagonal = (sizes * load[cells]).sum(axis=2).max(axis=1)
    diagonal[diagonal == 0] = 1e-6  # Codes of zeros. Any upper bound will do.
    return Constraints(
        shared_outputs=np.ascontiguousarray(shared_outputs, np.uint32),
        shared_values=np.ascontiguousarray(shared_values),
        outputs=np.ascontiguousarray(outputs, np.uint32),
        values=np.ascontiguousarray(values),
        margins=margins,
        costs=costs,
        norms=coupling + (values**2 * metric[outputs]).sum(axis=2).max(axis=1),
        diagonal=diagonal,
        coupling=coupling,
        metric=metric,
        is_max=table.loss == "max",
        is_squared=bool(table.squared),
        n_weighted=len(metric) - int(table.intercept_only),
    )


_compiled: WeakKeyDictionary[Table, Program] = WeakKeyDictionary()


def program_of(table: Table) -> Program:
    if table not in _compiled:
        _compiled[table] = Program(table)
    return _compiled[table]

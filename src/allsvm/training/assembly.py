"""Puts the solutions of a machine's parts together as one model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from allsvm.kernels.matrices import as_floats
from allsvm.model.certificate import Certificate
from allsvm.model.model import Model
from allsvm.runtime.threads import tasks
from allsvm.training.one_part import SolvedPart
from allsvm.training.plan import Plan
from allsvm.training.request import Request
from allsvm.training.user_arrays import row_width
from allsvm.training.warm_start import WarmStarts

# From outputs of shape (rows, outputs) to what is wanted of each row, such as its class.
Finish = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class Trained:
    """What `train` returns: a model, and all that prediction does not need.

    support : (support vectors,), their numbers among the rows of X, grouped by class
    support_vectors : (support vectors, features)
    dual_coef : (outputs, support vectors), sparse where there are several parts
    outputs : (rows of X, outputs), if the solver had them at hand for all of a pool's rows
    """

    request: Request
    model: Model
    certificate: Certificate
    parts: Sequence[SolvedPart]
    support: np.ndarray
    support_vectors: Any
    dual_coef: Any
    outputs: np.ndarray | None

    @property
    def starts(self) -> WarmStarts:
        return [part.start for part in self.parts]

    @property
    def is_optimal(self) -> bool:
        """Whether this is the one optimum, which no start could have changed."""
        return self.certificate.converged and not any(p.negative_curvature for p in self.parts)

    def evaluate(self, rows: np.ndarray, finish: Finish) -> np.ndarray:
        """`finish` of the outputs at these rows of X. With a pool, they must be among its rows."""
        if self.outputs is not None:
            return finish(self.outputs[rows])
        X, threads = self.request.X, self.request.placement.threads
        batches = (as_floats(X[rows[at]]) for at in tasks(len(rows), row_width(X) / threads))
        return np.concatenate([self.model.evaluate(batch, finish, threads) for batch in batches])


def assemble(plan: Plan, parts: Sequence[SolvedPart]) -> Trained:
    """Outputs follow the parts' order, and each support vector is stored once."""
    X, kernel, decoder = plan.data.X, plan.data.kernel, plan.request.decoder
    places, dual_coef = _stacked_coefficients(parts)
    intercept = np.concatenate([part.intercept for part in parts])
    weights = _stacked([part.weights for part in parts]) if kernel.is_linear else None
    outputs = _by_row_of_X(plan, parts[0].outputs)
    if decoder.has_class_outputs and len(intercept) == 2:
        # Only the difference decides between two classes, and it takes half the work to predict.
        dual_coef, intercept = dual_coef[1:] - dual_coef[:1], np.diff(intercept)
        weights = None if weights is None else weights[1:] - weights[:1]
        outputs = None if outputs is None else np.diff(outputs)

    support, support_vectors = plan.targets.rows[places], parts[0].vectors
    if kernel.is_precomputed:
        support_vectors = np.empty((0, 0))
    elif support_vectors is None:
        support_vectors = as_floats(X[support])
    if weights is not None:
        model = Model.of_weights(kernel, weights, intercept)
    else:
        vectors = support if kernel.is_precomputed else support_vectors
        precision = "float64" if any(part.precision == "float64" for part in parts) else "float32"
        model = Model.of_outputs(kernel, vectors, dual_coef, intercept, precision, plan.data.shift)
    model = replace(model, decoder=decoder, present=plan.targets.present)
    proof = _summed([part.certificate for part in parts], plan.approximation is not None)
    return Trained(plan.request, model, proof, parts, support, support_vectors, dual_coef, outputs)


def _summed(proofs: Sequence[Certificate], approximate: bool) -> Certificate:
    total = Certificate.of(
        primal=sum(proof.primal for proof in proofs),
        dual=sum(proof.dual for proof in proofs),
        violation=max(proof.violation for proof in proofs),
        converged=all(proof.converged for proof in proofs),
    )
    return replace(total, approximate=True) if approximate else total


def _by_row_of_X(plan: Plan, outputs: np.ndarray | None) -> np.ndarray | None:
    if outputs is None:
        return None
    spread = np.full((plan.data.X.shape[0], outputs.shape[1]), np.nan)
    spread[plan.targets.rows] = outputs
    return spread


def _stacked(blocks: list[Any]) -> Any:
    if any(sparse.issparse(block) for block in blocks):
        return sparse.vstack([sparse.csr_array(block) for block in blocks], format="csr")
    return np.vstack(blocks)


def _stacked_coefficients(parts: Sequence[SolvedPart]) -> tuple[np.ndarray, Any]:
    """All parts' support, and their coefficients on it: sparse where there are several parts."""
    if len(parts) == 1:
        order = np.argsort(parts[0].support, kind="stable")
        return parts[0].support[order], parts[0].coefficients[:, order]
    supports = [part.support for part in parts for _ in part.intercept]
    places, columns = np.unique(np.concatenate(supports), return_inverse=True)
    values = np.concatenate([part.coefficients.ravel() for part in parts])
    starts = np.cumsum([0, *map(len, supports)])
    stacked = sparse.csr_array((values, columns, starts), shape=(len(supports), len(places)))
    stacked.sort_indices()
    return places, stacked

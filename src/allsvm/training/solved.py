"""All of a machine's parts, solved, with each support vector stored once."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from allsvm.model.model import Certificate
from allsvm.training.one_part import SolvedPart, WarmStarts


class Solved(NamedTuple):
    """Outputs follow the parts' order. The fields are those of `SolvedPart`."""

    support: np.ndarray  # Ascending.
    coefficients: Any  # Sparse where there are several parts.
    weights: Any
    intercept: np.ndarray
    products: Any  # One matrix for each part.
    certificate: Certificate
    rounds: np.ndarray  # (parts,)
    precision: str
    stopped_by: str | None  # "max_time" if that stopped any part, else what stopped the first.
    negative_curvature: bool
    starts: WarmStarts
    vectors: Any = None
    outputs: np.ndarray | None = None


def joined(parts: Sequence[SolvedPart]) -> Solved:
    proofs = [part.certificate for part in parts]
    return Solved(
        *_stacked_coefficients(parts),
        weights=None if parts[0].weights is None else stacked([part.weights for part in parts]),
        intercept=np.concatenate([part.intercept for part in parts]),
        products=[part.products for part in parts],
        certificate=Certificate.of(
            primal=sum(proof.primal for proof in proofs),
            dual=sum(proof.dual for proof in proofs),
            violation=max(proof.violation for proof in proofs),
            converged=all(proof.converged for proof in proofs),
        ),
        rounds=np.array([part.rounds for part in parts], np.int32),
        precision="float64" if any(part.precision == "float64" for part in parts) else "float32",
        stopped_by=first_cause(parts),
        negative_curvature=any(part.negative_curvature for part in parts),
        starts=[part.start for part in parts],
        vectors=parts[0].vectors,
        outputs=parts[0].outputs,
    )


def first_cause(parts: Sequence[SolvedPart]) -> str | None:
    causes = [part.stopped_by for part in parts if not part.certificate.converged]
    return "max_time" if "max_time" in causes else next(iter(causes), None)


def stacked(blocks: list[Any]) -> Any:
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

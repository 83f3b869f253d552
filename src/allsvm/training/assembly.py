"""Puts the solutions of a machine's parts together as one model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from allsvm.kernels.spaces import as_floats
from allsvm.machines import Argmax, Decoder, Votes
from allsvm.model.certificate import Certificate
from allsvm.model.model import Model
from allsvm.training.train import Job, Piece


class Assembled(NamedTuple):
    """A model, and the fitted attributes that prediction does not need."""

    model: Model
    support: np.ndarray
    support_vectors: Any
    dual_coef: Any
    margin_widths: np.ndarray
    certificate: Certificate


def assemble(job: Job, pieces: Sequence[Piece], decoder: Decoder) -> Assembled:
    """Outputs follow the parts' order, and each support vector is stored once."""
    present, kernel = job.targets.present, job.kernel
    places, coefficients = _stacked_coefficients(pieces)
    intercept = np.concatenate([piece.intercept for piece in pieces])
    weights = _stacked([piece.weights for piece in pieces]) if kernel.is_linear else None
    widths = np.full((len(present), len(present)), np.nan)
    widths[np.ix_(present, present)] = _margin_widths(pieces, decoder, int(present.sum()))
    if isinstance(decoder, Argmax) and len(intercept) == 2:
        coefficients, intercept = coefficients[1:] - coefficients[:1], intercept[1:] - intercept[:1]
        weights = None if weights is None else weights[1:] - weights[:1]

    support = job.targets.rows[places]
    support_vectors = pieces[0].vectors if len(pieces) == 1 else None
    if kernel.is_precomputed:
        support_vectors = np.empty((0, 0))
    elif support_vectors is None:
        support_vectors = as_floats(job.X[support])
    vectors = support if kernel.is_precomputed else support_vectors
    exact = kernel.is_linear or any(piece.precision == "float64" for piece in pieces)
    model = Model(
        kernel,
        vectors if weights is None else weights,
        coefficients if weights is None else sparse.eye_array(len(intercept), format="csr"),
        intercept,
        decoder,
        present,
        "float64" if exact else "float32",
        job.data.shift,
    )
    proofs = [piece.certificate for piece in pieces]
    certificate = Certificate.of(
        sum(proof.primal for proof in proofs),
        sum(proof.dual for proof in proofs),
        max(proof.violation for proof in proofs),
        all(proof.converged for proof in proofs),
    )
    if job.approximation is not None:
        certificate = replace(certificate, approximate=True)
    return Assembled(model, support, support_vectors, coefficients, widths, certificate)


def _stacked(blocks: list[Any]) -> Any:
    if any(sparse.issparse(block) for block in blocks):
        return sparse.vstack([sparse.csr_array(block) for block in blocks], format="csr")
    return np.vstack(blocks)


def _stacked_coefficients(pieces: Sequence[Piece]) -> tuple[np.ndarray, Any]:
    """All parts' support, and their coefficients on it: sparse where there are several parts."""
    if len(pieces) == 1:
        order = np.argsort(pieces[0].support, kind="stable")
        return pieces[0].support[order], pieces[0].coefficients[:, order]
    supports = [piece.support for piece in pieces for _ in piece.intercept]
    places, columns = np.unique(np.concatenate(supports), return_inverse=True)
    values = np.concatenate([piece.coefficients.ravel() for piece in pieces])
    starts = np.cumsum([0, *map(len, supports)])
    stacked = sparse.csr_array((values, columns, starts), shape=(len(supports), len(places)))
    stacked.sort_indices()
    return places, stacked


def _margin_widths(pieces: Sequence[Piece], decoder: Decoder, n_classes: int) -> np.ndarray:
    """2M / ‖w_r − w_s‖, or NaN where no one hyperplane parts two classes."""
    squares = np.full((n_classes, n_classes), np.nan)
    own = np.concatenate([piece.products.diagonal() for piece in pieces])
    if isinstance(decoder, Votes):
        squares[tuple(decoder.pairs.T)] = squares[tuple(decoder.pairs.T[::-1])] = own
    elif isinstance(decoder, Argmax) and len(pieces) == 1:
        products = pieces[0].products
        squares[:] = own if len(own) == 1 else own[:, None] + own - products - products.T
    np.fill_diagonal(squares, np.nan)
    with np.errstate(divide="ignore"):
        return 2 * getattr(decoder, "margin", 1.0) / np.sqrt(np.maximum(squares, 0))

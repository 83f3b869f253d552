"""LIBSVM's probabilities: a sigmoid for each pair of classes, and the coupling of their chances.

The coupling is the second method of Wu, Lin and Weng (2004). With r_st the chance of class s
against t, it finds the p that sums to 1 and minimises Σ_{s<t} (r_ts p_s − r_st p_t)².
"""

from typing import Any

import numpy as np

from allsvm.machines import Votes
from allsvm.machines.base import pairs_of

# A pair's chances stay within about 1e-7 of 0 and 1, as LIBSVM's do.
_MOST_LOG_ODDS = 16.0
# Steps of conjugate gradients. The system is well conditioned, so more would change little.
_MOST_STEPS = 24


def for_first(outputs: Any) -> Any:
    """The one output of two classes is positive for the second."""
    return -outputs if outputs.shape[1] == 1 else outputs


def pair_chances(outputs: Any, sigmoids: np.ndarray) -> Any:
    """Of each pair's first class, of shape (rows, pairs). ONNX export runs this too."""
    against = for_first(outputs) * sigmoids[0] + sigmoids[1]
    return 1 / (1 + np.exp(against.clip(-_MOST_LOG_ODDS, _MOST_LOG_ODDS)))


def coupled(chances: np.ndarray, n_classes: int) -> np.ndarray:
    """Shape (rows, classes). For the sum's matrix Q, p is a multiple of (Q + 11ᵀ)⁻¹ 1."""
    if n_classes == 2:
        return np.hstack([chances, 1 - chances])
    (first, second), own = pairs_of(n_classes).T, np.arange(n_classes)
    against = np.zeros((len(chances), n_classes, n_classes))
    against[:, first, second], against[:, second, first] = 1 - chances, chances
    system = 1 - against * against.transpose(0, 2, 1)
    system[:, own, own] += np.einsum("ist,ist->is", against, against)
    return _as_probabilities(np.linalg.solve(system, np.ones((1, n_classes, 1)))[:, :, 0])


def coupled_by_steps(chances: Any, n_classes: int) -> Any:
    """`coupled` by conjugate gradients, for ONNX, which has no operator that solves a system."""
    first, second = Votes(pairs_of(n_classes)).sides
    of_first, of_second, against = first.T, second.T, 1 - chances

    def product(p: Any) -> Any:
        errors = against * (p @ of_first) - chances * (p @ of_second)
        return (against * errors) @ first - (chances * errors) @ second + _sums(p)

    diagonal = (against * against) @ first + (chances * chances) @ second + 1
    shares, residual = diagonal * 0, diagonal * 0 + 1
    direction = residual / diagonal
    size = _sums(residual * direction)
    for _ in range(min(n_classes + 2, _MOST_STEPS)):
        change = product(direction)
        length = size / (_sums(direction * change) + 1e-30)
        shares, residual = shares + length * direction, residual - length * change
        scaled, before = residual / diagonal, size
        size = _sums(residual * scaled)
        direction = scaled + size / (before + 1e-30) * direction
    return _as_probabilities(shares)


def _sums(values: Any) -> Any:
    return values.sum(axis=1, keepdims=True)


def _as_probabilities(shares: Any) -> Any:
    shares = np.maximum(shares, np.finfo(float).eps)  # Less is only rounding.
    return shares / _sums(shares)

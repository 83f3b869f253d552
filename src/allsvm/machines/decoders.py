"""How outputs become a class. A decoder is plain data, so a model needs no machine to predict."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from typing import Any, ClassVar, Literal

import numpy as np
from numpy import ndarray
from scipy import sparse

from allsvm.machines.winners import winners_of

# Of one class of a pair against the other. Sums of such odds stay finite in float32.
MOST_LOG_ODDS = 30.0


class Decoder:
    """Its methods take `outputs` of shape (rows, outputs).

    ONNX export runs `scores` and `evidence` on the arrays of onnx_graph.py, so those two keep to
    arithmetic and ufuncs.
    """

    margin: float = 1.0  # The lead in `scores` that the machine asks for.
    pairs: ndarray | None = None  # (outputs, 2), if each output parts two classes.
    has_class_outputs: ClassVar = False  # Then only the outputs' differences matter.

    def fits(self, n_outputs: int, n_classes: int) -> bool:
        """Whether it reads so many outputs as so many classes. A file's may have any fields."""
        raise NotImplementedError

    def scores(self, outputs: ndarray) -> ndarray:
        """Of shape (rows, classes). Their argmax is the prediction."""
        raise NotImplementedError

    @property
    def finds_sure_winners(self) -> bool:
        return False

    def sure_winners(self, sums: ndarray, intercept: ndarray, errors: ndarray) -> ndarray:
        """The argmax of `scores` where it is beyond doubt, if it `finds_sure_winners`.

        winners.py describes the arguments.
        """
        raise NotImplementedError

    def lead(self, outputs: ndarray) -> ndarray:
        """How clearly that class wins, where 1 meets the machine's margin."""
        raise NotImplementedError

    def evidence(self, outputs: ndarray, sigmoids: ndarray | None) -> ndarray:
        """Class scores that vary smoothly, as counts do not. See `Calibration` for `sigmoids`."""
        return self.scores(outputs)

    def squared_normals(self, products: Sequence[ndarray], n_classes: int) -> ndarray:
        """‖w‖² of the hyperplane between each two classes, or NaN where no one plane parts them.

        `products` has each part's ⟨w_s, w_t⟩, of shape (outputs, outputs).
        """
        return np.full((n_classes, n_classes), np.nan)


@dataclass(frozen=True, eq=False)
class Values(Decoder):
    """There is one class, and the one output is the answer: a regression's, or an outlier score."""

    def fits(self, n_outputs: int, n_classes: int) -> bool:
        return n_outputs == n_classes == 1

    def scores(self, outputs: ndarray) -> ndarray:
        return outputs


@dataclass(frozen=True, eq=False)
class Argmax(Decoder):
    """The largest output wins. A single output stands for f₁ − f₀."""

    margin: float = 1.0
    has_class_outputs = True

    def fits(self, n_outputs: int, n_classes: int) -> bool:
        has_margin = isinstance(self.margin, Real) and 0 < self.margin < math.inf
        return has_margin and max(n_outputs, 2) == n_classes

    def scores(self, outputs: ndarray) -> ndarray:
        return outputs * [-0.5, 0.5] if outputs.shape[1] == 1 else outputs

    @property
    def finds_sure_winners(self) -> bool:
        return type(self) is Argmax  # A subclass may score otherwise.

    def sure_winners(self, sums: ndarray, intercept: ndarray, errors: ndarray) -> ndarray:
        return winners_of(sums, intercept, errors)

    def lead(self, outputs: ndarray) -> ndarray:
        best = np.partition(self.scores(outputs), -2, axis=1)
        return (best[:, -1] - best[:, -2]) / self.margin

    def squared_normals(self, products: Sequence[ndarray], n_classes: int) -> ndarray:
        squares = super().squared_normals(products, n_classes)
        if len(products) == 1:  # The products of two parts' outputs are not known.
            own, across = products[0].diagonal(), products[0]
            squares[:] = own if len(own) == 1 else own[:, None] + own - across - across.T
            np.fill_diagonal(squares, np.nan)
        return squares


@dataclass(frozen=True, eq=False)
class CodeLoss(Decoder):
    """The class whose row of `code` (classes × outputs; −1, 0, +1) fits the outputs best wins."""

    code: ndarray
    decoding: Literal["loss", "hamming"] = "loss"

    def fits(self, n_outputs: int, n_classes: int) -> bool:
        is_known = isinstance(self.decoding, str) and self.decoding in ("loss", "hamming")
        has_shape = _is_array_of("iuf", (n_classes, n_outputs), self.code)
        return is_known and has_shape and bool(np.isfinite(self.code).all())

    @cached_property
    def sides(self) -> tuple[ndarray, ndarray]:
        """What each output counts for the classes that want it positive, and negative.

        A class with zeros in its row is judged by its mean over the other outputs. Charging for the
        zeros could make a row lose although it meets all its own class's constraints.
        """
        share = self.code.shape[1] / np.maximum(1, np.count_nonzero(self.code, axis=1))
        return (self.code > 0).T * share, (self.code < 0).T * share

    def scores(self, outputs: ndarray) -> ndarray:
        (plus, minus), fit = self.sides, self.evidence(outputs, None)
        if self.decoding == "loss":
            return fit
        wrong = (outputs <= 0) @ plus + (outputs > 0) @ minus
        # Two counts that differ do so by 1 / outputs at least.
        return _tie_break(fit) / len(plus) - wrong

    def lead(self, outputs: ndarray) -> ndarray:
        return _least_on_side(self.code[self.scores(outputs).argmax(axis=1)], outputs)

    def evidence(self, outputs: ndarray, sigmoids: ndarray | None) -> ndarray:
        return -_hinge_losses(outputs, *self.sides)


@dataclass(frozen=True, eq=False)
class Votes(Decoder):
    """Output p is positive for class `pairs[p, 0]` and negative for `pairs[p, 1]`.

    Within ±`delta` of zero, if that is given, it votes against both. Summed outputs break ties.
    """

    pairs: ndarray = field()
    delta: float | None = None

    def fits(self, n_outputs: int, n_classes: int) -> bool:
        has_delta = self.delta is None or isinstance(self.delta, Real) and math.isfinite(self.delta)
        is_sound = has_delta and _is_array_of("iu", (n_outputs, 2), self.pairs)
        return is_sound and self.pairs.min() >= 0 and self.pairs.max() == n_classes - 1

    @cached_property
    def sides(self) -> tuple[sparse.csr_array, sparse.csr_array]:
        """Each output's first class and its second, as 1 in matrices of (outputs, classes)."""
        classes = sparse.eye_array(int(self.pairs.max()) + 1, format="csr")
        return classes[self.pairs[:, 0]], classes[self.pairs[:, 1]]

    def scores(self, outputs: ndarray) -> ndarray:
        first, second = self.sides
        if self.delta is None:
            votes = (outputs >= 0) @ first + (outputs < 0) @ second
        else:
            votes = (outputs > self.delta) @ first + (outputs < -self.delta) @ second
            votes -= (np.abs(outputs) <= self.delta) @ (first + second)
        return votes + _tie_break(outputs @ (first - second))

    @cached_property
    def finds_sure_winners(self) -> bool:
        every_pair = np.triu_indices(int(self.pairs.max()) + 1, 1)
        is_plain = type(self) is Votes and self.delta is None
        return is_plain and np.array_equal(self.pairs.T, every_pair)

    def sure_winners(self, sums: ndarray, intercept: ndarray, errors: ndarray) -> ndarray:
        return winners_of(sums, intercept, errors, int(self.pairs[-1, 1]) + 1)

    def lead(self, outputs: ndarray) -> ndarray:
        winner = self.scores(outputs).argmax(axis=1)[:, None]
        signs = (self.pairs[:, 0] == winner).astype(np.int8) - (self.pairs[:, 1] == winner)
        return _least_on_side(signs, outputs)

    def evidence(self, outputs: ndarray, sigmoids: ndarray | None) -> ndarray:
        first, second = self.sides
        if sigmoids is None:
            return -_hinge_losses(outputs, first, second)
        odds = np.exp(np.clip(sigmoids[0] * outputs + sigmoids[1], -MOST_LOG_ODDS, MOST_LOG_ODDS))
        # Pairwise coupling in closed form: 1 / p_r = 1 + Σ_s p_s / p_r.
        return -np.log1p((1 / odds) @ first + odds @ second)

    def squared_normals(self, products: Sequence[ndarray], n_classes: int) -> ndarray:
        squares, (first, second) = super().squared_normals(products, n_classes), self.pairs.T
        if isinstance(products, ndarray):  # Of shape (parts, outputs, outputs).
            own = products.diagonal(axis1=1, axis2=2).ravel()
        else:
            own = np.concatenate([of_part.diagonal() for of_part in products])
        squares[first, second] = squares[second, first] = own
        return squares


def _hinge_losses(outputs: ndarray, plus: Any, minus: Any) -> ndarray:
    """Each class's, over the outputs that it wants positive and those that it wants negative."""
    return np.maximum(0, 1 - outputs) @ plus + np.maximum(0, 1 + outputs) @ minus


def _least_on_side(signs: ndarray, outputs: ndarray) -> ndarray:
    return np.where(signs != 0, signs * outputs, np.inf).min(axis=1)


def _tie_break(sums: ndarray) -> ndarray:
    """Keeps the order of `sums`, within ±⅓ so that it never outweighs a vote."""
    return sums / (3 * (np.abs(sums) + 1))


def _is_array_of(kinds: str, shape: tuple[int, int], value: object) -> bool:
    return isinstance(value, ndarray) and value.dtype.kind in kinds and value.shape == shape

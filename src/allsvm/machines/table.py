"""A table of constraints: all that a solver knows of a machine."""

from dataclasses import dataclass, field
from inspect import signature
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

NO_RIVAL = -1


@dataclass(frozen=True, eq=False)
class Codes:
    """The codes of K classes with J constraints each, stored sparse.

    Constraint j of class y has `values[y, j, p]` at output `outputs[y, j, p]`. If they are
    `centred`, each code then has its mean taken off every output, so that the outputs sum to zero.
    A code names no output twice with a non-zero value.
    """

    outputs: np.ndarray
    values: np.ndarray
    n_outputs: int
    centred: bool = field(default=False, kw_only=True)

    @classmethod
    def from_dense(cls, codes: ArrayLike) -> Self:
        """From an array of shape (classes, constraints, outputs)."""
        dense = np.asarray(codes, dtype=np.float64)
        if dense.ndim != 3 or not dense.size or not np.isfinite(dense).all():
            raise ValueError(
                "codes must be a finite array of shape (classes, constraints, outputs); "
                f"found shape {dense.shape}."
            )
        used = dense != 0
        # What all of a class's codes share comes first: the solver reads it once a row.
        shared = used & (dense == dense[:, :1]).all(axis=1, keepdims=True)
        order = np.argsort(-(used.astype(int) + shared), axis=2, kind="stable")
        outputs = order[:, :, : max(1, used.sum(axis=2).max())]
        return cls(outputs, np.take_along_axis(dense, outputs, axis=2), dense.shape[2])

    def dense(self) -> np.ndarray:
        """The array of shape (classes, constraints, outputs)."""
        dense = np.zeros((*self.outputs.shape[:2], self.n_outputs))
        y, j = np.arange(len(dense))[:, None, None], np.arange(dense.shape[1])[:, None]
        np.add.at(dense, (y, j, self.outputs), self.values)
        return dense - dense.mean(axis=2, keepdims=True) if self.centred else dense


class Table:
    """What a row of each class asks of the outputs f_t(x) = ⟨w_t, φ(x)⟩ + b_t.

        min ½ Σ_t ‖w_t‖² + d·b + C Σ_i s_i AGG_j cost_j · L(margin_j − code_j · (f(x_i) + offset_i))

    L(z) is max(0, z), or its square.

    Parameters
    ----------
    codes : array of shape (classes, constraints, outputs), or `Codes`
    margin, cost : number, or array of shape (classes, constraints)
        A cost of zero drops a constraint, so classes may differ in how many they have.
    loss : "sum" or "max"
        AGG: whether a row pays for all its constraints or only for the worst.
    rivals : array of shape (classes, constraints)
        The class that each constraint holds off, or `NO_RIVAL`. A user's `costs` price by it.
    squared : bool
        L is the square. It needs the loss "sum".
    offsets : None, or array of shape (rows of X, outputs)
        Where each row's outputs start from in training. They are no part of the model.
    balance : number, or array of shape (outputs,)
        The intercept's price d, as a share of C Σ s_i. In the dual, Σβ = d.
    intercept_only : int
        So many of the last outputs have no w. They are no part of the model.
    """

    def __init__(
        self,
        codes: Codes | ArrayLike,
        margin: ArrayLike = 1.0,
        cost: ArrayLike = 1.0,
        loss: Literal["sum", "max"] = "sum",
        *,
        rivals: ArrayLike = NO_RIVAL,
        squared: bool = False,
        offsets: ArrayLike | None = None,
        balance: ArrayLike = 0.0,
        intercept_only: int = 0,
    ) -> None:
        self.codes = codes if isinstance(codes, Codes) else Codes.from_dense(codes)
        shape = self.codes.outputs.shape[:2]
        self.margin = np.full(shape, margin, dtype=np.float64)
        self.cost = np.full(shape, cost, dtype=np.float64)
        self.loss, self.n_classes, self.n_outputs = loss, shape[0], self.codes.n_outputs
        if loss not in ("sum", "max"):
            raise ValueError(f'loss must be "sum" or "max"; found {loss!r}.')
        if not (np.isfinite(self.margin + self.cost).all() and (self.cost >= 0).all()):
            raise ValueError("A table's margins and costs must be finite, and no cost negative.")
        self.rivals = np.full(shape, rivals, dtype=np.int16)
        if not NO_RIVAL <= self.rivals.min() <= self.rivals.max() < self.n_classes:
            raise ValueError(f"A table's rivals must be numbers of its classes, or {NO_RIVAL}.")
        self.squared, self.intercept_only = squared, intercept_only
        self.balance = np.full(self.n_outputs, balance, dtype=np.float64)
        self.offsets = None if offsets is None else np.asarray(offsets, np.float64)
        if not self.is_plain:
            self._check_terms()

    def replaced(self, **changes: Any) -> "Table":
        """A copy, with these of its arguments changed."""
        return Table(**{name: getattr(self, name) for name in _ARGUMENTS} | changes)

    @property
    def n_weighted(self) -> int:
        """The outputs that have a w, which are the model's."""
        return self.n_outputs - self.intercept_only

    @property
    def is_plain(self) -> bool:
        """Whether it has none of the terms from `squared` on."""
        return self.offsets is None and not (
            self.squared or self.intercept_only or self.balance.any()
        )

    def _check_terms(self) -> None:
        offsets = np.zeros((0, self.n_outputs)) if self.offsets is None else self.offsets
        if self.squared and self.loss != "sum":
            raise ValueError('A squared loss needs loss="sum".')
        if not 0 <= self.intercept_only < self.n_outputs:
            raise ValueError("intercept_only must leave at least one output with a w.")
        if offsets.shape[1:] != (self.n_outputs,):
            raise ValueError(f"offsets must be (rows, {self.n_outputs}); found {offsets.shape}.")
        if not (np.isfinite(offsets).all() and np.isfinite(self.balance).all()):
            raise ValueError("A table's offsets and balance must be finite.")
        if self.codes.centred and (self.intercept_only or self.balance.any()):
            raise ValueError("Centred codes take no balance and no intercept_only.")


_ARGUMENTS = tuple(signature(Table).parameters)


def rivals(n_classes: int) -> np.ndarray:
    """For each class, the other classes in order: shape (K, K − 1)."""
    others = np.arange(n_classes - 1)
    return others + (others >= np.arange(n_classes)[:, None])


def rivals_among_all(n_classes: int) -> np.ndarray:
    """A table's `rivals` where constraint m is about class m: shape (K, K)."""
    return np.where(np.eye(n_classes, dtype=bool), NO_RIVAL, np.arange(n_classes))


def own_minus_rival(n_classes: int) -> Codes:
    """The codes e_y − e_m, for each m ≠ y."""
    outputs = np.stack(np.broadcast_arrays(np.arange(n_classes)[:, None], rivals(n_classes)), 2)
    return Codes(outputs, np.broadcast_to([1.0, -1.0], outputs.shape), n_classes)

"""Machines made of binary SVMs: one against the rest, the columns of a code, or each pair."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations
from typing import Any, Literal

import numpy as np

from allsvm.machines.base import Classes, EveryPair, Machine, Part, pairs_of
from allsvm.machines.decoders import Argmax, CodeLoss, Decoder, Votes
from allsvm.machines.table import NO_RIVAL, Codes, Table, rivals, rivals_among_all

_EXHAUSTIVE_UP_TO_CLASSES = 7
_RANDOM_CODES_TRIED = 100


def table_of_signs(signs: np.ndarray, rivals: np.ndarray | int = NO_RIVAL) -> Table:
    """Asks signs[y, t] · f_t ≥ 1 of class y, wherever that sign is not 0."""
    outputs = np.broadcast_to(np.arange(signs.shape[1]), signs.shape)
    values = np.where(signs < 0, -1.0, 1.0)
    codes = Codes(outputs[:, :, None], values[:, :, None], signs.shape[1])
    return Table(codes=codes, margin=1.0, cost=signs != 0, rivals=rivals)


def one_vs_rest_signs(n_classes: int) -> np.ndarray:
    """Two classes need only the output that is positive for the second."""
    signs = 2 * np.eye(n_classes) - 1
    return signs[:, 1:] if n_classes == 2 else signs


BINARY = table_of_signs(one_vs_rest_signs(2), rivals(2))
_FIRST_AGAINST_SECOND = table_of_signs(np.array([[1], [-1]]), rivals(2))
_ONE_SPLIT = table_of_signs(one_vs_rest_signs(2))


def one_vs_rest_table(n_classes: int) -> Table:
    if n_classes == 2:
        return BINARY
    return table_of_signs(one_vs_rest_signs(n_classes), rivals_among_all(n_classes))


@dataclass(frozen=True)
class OneVsRest(Machine):
    """Each output is a binary SVM of its class against all the others.

    min ½ Σ‖w_m‖² + C Σ_i [max(0, 1 − f_{y_i}(x_i)) + Σ_{m≠y_i} max(0, 1 + f_m(x_i))]
    """

    def table(self, classes: Classes) -> Table:
        return one_vs_rest_table(len(classes))

    def decoder(self, classes: Classes) -> Decoder:
        return Argmax(1.0 if len(classes) == 2 else 2.0)


@dataclass(frozen=True)
class OutputCodes(Machine):
    """Each column of a code M is a binary SVM, and the class whose row fits them best wins.

    min ½ Σ‖w_t‖² + C Σ_i Σ_{t: M[y_i, t] ≠ 0} max(0, 1 − M[y_i, t] f_t(x_i))

    `code` has a row of −1, 0 and +1 for each class, in sorted order; None is `default_code`.
    `decoding` is "loss", the least hinge loss, or "hamming", the fewest wrong signs.
    """

    code: Any = None
    decoding: Literal["loss", "hamming"] = "loss"

    def __post_init__(self) -> None:
        if self.decoding not in ("loss", "hamming"):
            raise ValueError(f'decoding must be "loss" or "hamming"; found {self.decoding!r}.')
        if self.code is not None:
            # Tuples, so that the machine can be compared and hashed, and the code cannot change.
            object.__setattr__(self, "code", tuple(map(tuple, _checked(self.code).tolist())))

    def matrix(self, n_classes: int) -> np.ndarray:
        if self.code is None:
            return default_code(n_classes)
        if len(self.code) != n_classes:
            raise ValueError(
                f"The code has {len(self.code)} rows, and the training rows have {n_classes} "
                "classes with any weight. Give one row for each, in sorted order."
            )
        return np.array(self.code, np.int8)

    def table(self, classes: Classes) -> Table:
        code = self.matrix(len(classes))
        return _ONE_SPLIT if len(classes) == 2 else table_of_signs(code)

    def decoder(self, classes: Classes) -> Decoder:
        if len(classes) == 2:
            return Argmax(1.0)
        return CodeLoss(self.matrix(len(classes)), self.decoding)


@dataclass(frozen=True)
class Ordinal(Machine):
    """For classes that are grades. Output t asks whether a row lies above grade t.

    min ½ Σ‖w_t‖² + C Σ_i [Σ_{t<y_i} max(0, 1 − f_t(x_i)) + Σ_{t≥y_i} max(0, 1 + f_t(x_i))]

    A miss by three grades is on the wrong side of three outputs.
    """

    needs_order = True

    def table(self, classes: Classes) -> Table:
        return _ONE_SPLIT if len(classes) == 2 else table_of_signs(_above_each_grade(classes))

    def decoder(self, classes: Classes) -> Decoder:
        return Argmax(1.0) if len(classes) == 2 else CodeLoss(_above_each_grade(classes))


def _above_each_grade(classes: Classes) -> np.ndarray:
    ranks = np.arange(len(classes)) if classes.ranks is None else classes.ranks
    return np.where(ranks[:, None] > np.sort(ranks)[:-1], 1, -1).astype(np.int8)


def _checked(code: Any) -> np.ndarray:
    matrix = np.asarray(code, dtype=object)
    if matrix.ndim != 2 or not matrix.size or not np.isin(matrix, (-1, 0, 1)).all():
        raise ValueError("A code is a matrix of −1, 0 and +1, with a row for each class.")
    matrix = matrix.astype(np.int8)
    one_sided = np.flatnonzero(np.ptp(matrix, axis=0) < 2)
    if len(one_sided):
        raise ValueError(
            f"Column {one_sided[0]} of the code needs both a −1 and a +1. A 0 leaves a class out; "
            "for a code of 0 and 1, pass 2 * code - 1."
        )
    opposed = (matrix > 0) @ (matrix < 0).T
    alike = np.argwhere(np.triu(~(opposed | opposed.T), 1))
    if len(alike):
        raise ValueError(
            f"Rows {alike[0, 0]} and {alike[0, 1]} of the code have opposite signs in no column, "
            "so nothing would tell those classes apart."
        )
    return matrix


@lru_cache(maxsize=8)
def default_code(n_classes: int) -> np.ndarray:
    """Every split of a few classes in two. For more, about 10 log₂ K random, even splits."""
    if n_classes <= _EXHAUSTIVE_UP_TO_CLASSES:
        splits = np.arange(1, 2 ** (n_classes - 1))
        code = 2 * (2 * splits >> np.arange(n_classes)[:, None] & 1) - 1
    else:
        random = np.random.default_rng(0)
        tried = (_even_splits(n_classes, random) for _ in range(_RANDOM_CODES_TRIED))
        code = max(tried, key=_least_distance)
    code = code.astype(np.int8)
    code.flags.writeable = False
    return code


def _even_splits(n_classes: int, random: np.random.Generator) -> np.ndarray:
    halves = np.resize([1.0, -1.0], n_classes)
    splits = random.permuted(np.tile(halves, (math.ceil(10 * math.log2(n_classes)), 1)), axis=1)
    # A split and its negative are one SVM.
    return np.array(list(dict.fromkeys(map(tuple, (splits * splits[:, :1]).tolist())))).T


def _least_distance(code: np.ndarray) -> float:
    agreement = code @ code.T
    np.fill_diagonal(agreement, -np.inf)
    return (code.shape[1] - agreement.max()) / 2


MAX_KSVCR_CLASSES = 100
# Support vectors lie on the tube's edge, where rounding would decide their votes. Twice the
# default `tol` puts them inside.
_PAST_THE_TUBE = 2e-3


def _votes(n_classes: int, delta: float | None = None) -> Decoder:
    if n_classes == 2:
        return Argmax(1.0)
    return Votes(pairs_of(n_classes), delta)


@dataclass(frozen=True)
class OneVsOne(Machine):
    """A binary SVM for each pair r < s, on the rows of those two classes.

    min ½‖w‖² + C Σ_{y_i=r} max(0, 1 − f(x_i)) + C Σ_{y_i=s} max(0, 1 + f(x_i))
    """

    def parts(self, classes: Classes) -> Sequence[Part]:
        if len(classes) == 2:
            return [Part(BINARY)]
        return EveryPair(Part(_FIRST_AGAINST_SECOND), len(classes))

    def decoder(self, classes: Classes) -> Decoder:
        return _votes(len(classes))


@dataclass(frozen=True)
class NuOneVsOne(OneVsOne):
    """One-vs-one in which each pair finds its own margin ρ, and is then divided by it.

    min ½‖w‖² − ν S ρ + Σ_i s_i max(0, ρ ∓ f(x_i)),  S = Σ_i s_i

    ν is at least the share of rows inside the margin, and at most that of support vectors. C only
    scales w and ρ alike.
    """

    nu: float = 0.5

    def parts(self, classes: Classes) -> Sequence[Part]:
        lightest, heaviest = classes.weights.min(), classes.weights.max()
        most = 2 * lightest / (lightest + heaviest)
        if not 0 < self.nu <= most * (1 + 1e-12):
            raise ValueError(
                f"The specified nu is infeasible: for classes of these sizes it must be above 0 "
                f"and at most {most:.4g}; found {self.nu:g}."
            )
        sign = -1 if len(classes) == 2 else 1
        part = Part(_nu_table(min(self.nu, most), sign), finds_its_margin=True)
        return [part] if len(classes) == 2 else EveryPair(part, len(classes))


@lru_cache(maxsize=2)
def _nu_table(nu: float, sign: int) -> Table:
    return Table([[[sign, -1]], [[-sign, -1]]], margin=0.0, balance=[0, -nu], intercept_only=1)


@dataclass(frozen=True)
class KSVCR(Machine):
    """One-vs-one in which each pair's output must also stay near zero on all other classes.

    Each pair's program gains C · rest_cost · Σ_{y_i∉{r,s}} max(0, |f(x_i)| − delta).
    """

    delta: float = 0.25
    rest_cost: float = 1.0

    def __post_init__(self) -> None:
        if not (0 <= self.delta < 1 and 0 <= self.rest_cost < math.inf):
            raise ValueError(
                f"K-SVCR needs 0 ≤ delta < 1 and a finite rest_cost ≥ 0; found {self}."
            )

    def parts(self, classes: Classes) -> Sequence[Part]:
        K = len(classes)
        if K == 2:
            return [Part(BINARY)]
        if K > MAX_KSVCR_CLASSES:
            raise ValueError(
                f"K-SVCR trains each pair of classes on all rows, so it takes {MAX_KSVCR_CLASSES} "
                f'classes at most; found {K:,}. Use the default machine or "ovo".'
            )
        # One table serves every pair, as a part lists its pair first and then the rest.
        table = Table(
            codes=[[[1], [-1]]] * K,
            margin=[[1, 1]] * 2 + [[-self.delta] * 2] * (K - 2),
            cost=[[1, 0], [0, 1]] + [[self.rest_cost] * 2] * (K - 2),
            rivals=[[1, 1], [0, 0]] + [[NO_RIVAL] * 2] * (K - 2),
        )
        return [
            Part(table, (*pair, *(m for m in range(K) if m not in pair)))
            for pair in combinations(range(K), 2)
        ]

    def decoder(self, classes: Classes) -> Decoder:
        return _votes(len(classes), self.delta + min(_PAST_THE_TUBE, (1 - self.delta) / 2))

"""Which values of C and gamma a search tries, and in what order."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import pairwise_distances

from allsvm.backends.rows import TrainingRows
from allsvm.kernels.gram import gram_matrix
from allsvm.kernels.kernel import Kernel
from allsvm.kernels.spaces import as_floats
from allsvm.runtime.threads import Workers
from allsvm.training.gamma import kernel_with_gamma
from allsvm.training.request import Request

# The factor between neighbouring values of the default grid. A finer one takes more fits.
_STEP = 4.0
_SAMPLE_ROWS = 256


class GridPoint(NamedTuple):
    """Places on the two axes."""

    C: int
    gamma: int


@dataclass(frozen=True)
class Axis:
    """Ascending `values`. The search begins with the places `first`, and may go on from there if it
    `grows`. `guess` is the place that is taken where no score decides.
    """

    values: Sequence[Any]
    first: range
    guess: int
    grows: bool = False

    @classmethod
    def given(cls, values: Sequence[Any]) -> "Axis":
        return cls(values, range(len(values)), (len(values) - 1) // 2)

    @classmethod
    def around(cls, value: float, first: range, limits: range) -> "Axis":
        """`first` and `limits` count steps from the power of two nearest to `value`."""
        centre = 2.0 ** round(math.log2(value)) if 1e-200 < value < 1e200 else 1.0
        guess = -limits.start
        values = [centre * _STEP**step for step in limits]
        return cls(values, range(guess + first.start, guess + first.stop), guess, grows=True)


@dataclass(frozen=True)
class Grid:
    """`gammas` is [None] where gamma is not searched."""

    Cs: Axis
    gammas: Axis

    @property
    def guess(self) -> GridPoint:
        return GridPoint(self.Cs.guess, self.gammas.guess)

    def parameters(self, point: GridPoint) -> dict[str, Any]:
        C, gamma = self.Cs.values[point.C], self.gammas.values[point.gamma]
        return {"C": C} if gamma is None else {"C": C, "gamma": gamma}

    def ranked(self, scores: Mapping[GridPoint, float]) -> list[GridPoint]:
        """Best first. A tie goes to the guess on an axis that grows, else to the smaller value."""

        def order(point: GridPoint) -> tuple[float, ...]:
            axes = zip(point, (self.Cs, self.gammas), strict=True)
            return -scores[point], sum(abs(at - a.guess) for at, a in axes if a.grows), *point

        return sorted((point for point in scores if not math.isnan(scores[point])), key=order)

    def next_points(self, scores: Mapping[GridPoint, float]) -> list[GridPoint]:
        """The first grid, then the neighbours of the leaders, until those have all been tried."""
        if not scores:
            return [GridPoint(*places) for places in product(self.Cs.first, self.gammas.first)]
        ranked = self.ranked(scores)
        # A runner-up beside the best carries the search over a dip that is only noise. One further
        # off would lead it along a flat ridge, to where C is huge and fits are slow.
        leaders = [point for point in ranked[:2] if math.dist(point, ranked[0]) < 2]
        if ranked and scores[ranked[0]] == scores[ranked[-1]]:
            # Every fit may be naming the commonest class, which only a larger C cures.
            leaders = [GridPoint(max(ranked).C, ranked[0].gamma)]
        near = {
            GridPoint(c + down, g + across)
            for (c, g), down, across in product(leaders, (-1, 0, 1), (-1, 0, 1))
            if 0 <= c + down < len(self.Cs.values) and 0 <= g + across < len(self.gammas.values)
        }
        return sorted(near - scores.keys())


def grid_for(request: Request, Cs: Any, gammas: Any) -> Grid:
    """The given values, or where those are None, values that suit the spread of the rows."""
    X, targets, kernel = request.X, request.targets, request.kernel
    rows = np.sort(targets.rows)
    rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), _SAMPLE_ROWS)).astype(int)]
    shares = targets.sample_weight[rows] / targets.sample_weight[rows].sum()
    sample = X[np.ix_(rows, rows)] if kernel.is_precomputed else as_floats(X[rows])
    gamma_axis, gamma = Axis.given([None]), None
    if not (kernel.is_linear or kernel.is_given):
        if gammas is not None:
            gamma_axis = Axis.given(_checked("gammas", gammas, ("scale", "auto")))
        # Without coef0, a polynomial's gamma only multiplies the kernel, as C does.
        elif kernel.name != "poly" or kernel.coef0 != 0:
            guess = _gamma_for(kernel.name, sample, shares)
            gamma_axis = Axis.around(guess, range(-2, 2), range(-7, 8))
        gamma = gamma_axis.values[gamma_axis.guess]
    if Cs is not None:
        return Grid(Axis.given(_checked("Cs", Cs)), gamma_axis)
    at_guess = request if gamma is None else replace(request, gamma=gamma)
    spread = _spread(kernel_with_gamma(at_guess), sample, shares)
    # Weights that sum to 1, say, are a smaller C.
    guess = 1 / (spread * min(1.0, targets.sample_weight[targets.rows].mean()))
    return Grid(Axis.around(guess, range(3), range(-6, 9)), gamma_axis)


def _checked(name: str, values: Any, words: tuple[str, ...] = ()) -> list[Any]:
    found = list(np.ravel(np.array(values, object)))
    numbers = [float(value) for value in found if isinstance(value, Real)]
    named = [value for value in found if isinstance(value, str) and value in words]
    allowed = all(value > 0 and (value < math.inf or not words) for value in numbers)
    if not found or len(numbers) + len(named) < len(found) or not allowed:
        raise ValueError(f"{name} must be a list of numbers above 0; found {values!r}.")
    return [*sorted(set(numbers)), *sorted(set(named))]


def _gamma_for(kernel: str, sample: Any, shares: np.ndarray) -> float:
    """One that suits a typical pair of rows. For RBF on standardised rows, it is "scale"."""
    sample = sample.astype(np.float64)
    if kernel in ("poly", "sigmoid"):
        typical = 2 * shares @ (sample * sample).sum(axis=1)
    else:
        metric = "manhattan" if kernel == "laplacian" else "euclidean"
        if isinstance(sample, np.ndarray):
            sample = sample - sample[0]
        distances = pairwise_distances(sample, metric=metric) ** (2 if kernel == "rbf" else 1)
        typical = shares @ distances @ shares
    return 2 / typical if typical > 0 else 1.0


def _spread(kernel: Kernel, sample: Any, shares: np.ndarray) -> float:
    """The rows' variance in the kernel's space. C times this is what shapes a fit."""
    if kernel.is_radial or kernel.name == "sigmoid":
        return 1.0
    data = TrainingRows(kernel, sample, np.arange(len(shares)))
    space = data.space(np.dtype(np.float64))
    try:
        gram = gram_matrix(space, space.embed(sample, data.rows, Workers()), Workers())
    except OverflowError:
        raise kernel.overflow() from None
    if not np.isfinite(gram).all():
        raise kernel.overflow()
    return abs(float(shares @ gram.diagonal() - shares @ gram @ shares)) or 1.0

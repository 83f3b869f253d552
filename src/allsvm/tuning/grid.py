"""Which values of C and gamma a search tries, and in what order."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from allsvm.backends.rows import TrainingRows
from allsvm.kernels.gram import gram_matrix
from allsvm.kernels.matrices import SAMPLE_ROWS, as_floats
from allsvm.runtime.threads import Workers
from allsvm.training.plan import kernel_with_gamma, typical_gamma
from allsvm.training.request import Request

# The factor between neighbouring values of the default grid. A finer one takes more fits.
_STEP = 4.0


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
    kernel, rows = request.kernel, request.targets.rows
    weights, gamma_axis = request.targets.sample_weight[rows], Axis.given([None])
    if "gamma" in kernel.parameters and gammas is not None:
        gamma_axis = Axis.given(_checked("gammas", gammas, ("scale", "auto")))
    elif "gamma" in kernel.parameters and not kernel.gamma_only_scales:
        guess = typical_gamma(kernel, request.X, rows, weights)
        gamma_axis = Axis.around(guess, first=range(-2, 2), limits=range(-7, 8))
    if Cs is not None:
        return Grid(Axis.given(_checked("Cs", Cs)), gamma_axis)
    at_guess = replace(request, gamma=gamma_axis.values[gamma_axis.guess] or request.gamma)
    # Weights that sum to 1, say, are a smaller C.
    guess = 1 / (_variance(at_guess) * min(1.0, weights.mean()))
    return Grid(Axis.around(guess, first=range(3), limits=range(-6, 9)), gamma_axis)


def _checked(name: str, values: Any, words: tuple[str, ...] = ()) -> list[Any]:
    found = list(np.ravel(np.array(values, object)))
    numbers = [float(value) for value in found if isinstance(value, Real)]
    named = [value for value in found if isinstance(value, str) and value in words]
    allowed = all(value > 0 and (value < math.inf or not words) for value in numbers)
    if not found or len(numbers) + len(named) < len(found) or not allowed:
        raise ValueError(f"{name} must be a list of numbers above 0; found {values!r}.")
    return [*sorted(set(numbers)), *sorted(set(named))]


def _variance(request: Request) -> float:
    """That of a sample of the rows, in the kernel's space. C times this is what shapes a fit."""
    if request.kernel.is_bounded:
        return 1.0
    kernel, X, rows = kernel_with_gamma(request), request.X, np.sort(request.targets.rows)
    rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), SAMPLE_ROWS), dtype=int)]
    shares = request.targets.sample_weight[rows] / request.targets.sample_weight[rows].sum()
    sample = X[np.ix_(rows, rows)] if kernel.is_precomputed else as_floats(X[rows])
    data = TrainingRows(kernel, sample, np.arange(len(shares)))
    space = data.space(np.dtype(np.float64))
    try:
        gram = gram_matrix(space, space.embed(sample, data.rows, Workers()), Workers())
    except OverflowError:
        raise kernel.overflow() from None
    if not np.isfinite(gram).all():
        raise kernel.overflow()
    return abs(float(shares @ gram.diagonal() - shares @ gram @ shares)) or 1.0

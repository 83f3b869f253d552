"""Which values of C, gamma and epsilon a search tries, and in what order."""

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
from allsvm.machines import EpsilonRegression, Machine
from allsvm.runtime.threads import Workers
from allsvm.training.plan import kernel_with_gamma, typical_gamma
from allsvm.training.request import Request
from allsvm.training.targets import Targets

# The factor between neighbouring values of the default grid. A finer one takes more fits.
_STEP = 4.0
# A regression's epsilon, as a share of the target's scale, until a search finds a better one.
USUAL_EPSILON = 0.1


class GridPoint(NamedTuple):
    """Places on the axes."""

    C: int
    gamma: int
    epsilon: int = 0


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

    def times(self, factor: float) -> "Axis":
        return replace(self, values=[factor * value for value in self.values])

    def near(self, place: int) -> range:
        return range(max(place - 1, 0), min(place + 2, len(self.values)))


_NOT_SEARCHED = Axis.given([None])


@dataclass(frozen=True)
class Grid:
    """An axis that is not searched has the one value None. Each machine has a grid of its own."""

    Cs: Axis
    gammas: Axis
    epsilons: Axis = _NOT_SEARCHED
    machine: str | Machine | None = None  # None where only the request's is searched.

    @property
    def axes(self) -> tuple[Axis, Axis, Axis]:
        return self.Cs, self.gammas, self.epsilons

    @property
    def guess(self) -> GridPoint:
        return GridPoint(*(axis.guess for axis in self.axes))

    def parameters(self, point: GridPoint) -> dict[str, Any]:
        values = (axis.values[at] for axis, at in zip(self.axes, point, strict=True))
        named = (*zip(point._fields, values, strict=True), ("machine", self.machine))
        return {name: value for name, value in named if value is not None}

    def request_at(self, point: GridPoint, request: Request) -> Request:
        changes = self.parameters(point)
        if "epsilon" in changes:
            changes["machine"] = EpsilonRegression(changes.pop("epsilon"))
        return replace(request, **changes)

    def ranked(self, scores: Mapping[GridPoint, float]) -> list[GridPoint]:
        """Best first. A tie goes to the guess on an axis that grows, else to the smaller value."""

        def order(point: GridPoint) -> tuple[float, ...]:
            axes = zip(point, self.axes, strict=True)
            return -scores[point], sum(abs(at - a.guess) for at, a in axes if a.grows), *point

        return sorted((point for point in scores if not math.isnan(scores[point])), key=order)

    def next_points(self, scores: Mapping[GridPoint, float]) -> list[GridPoint]:
        """The first grid, then the neighbours of the leaders, until those have all been tried."""
        if not scores:
            return [GridPoint(*places) for places in product(*(a.first for a in self.axes))]
        ranked = self.ranked(scores)
        # A runner-up beside the best carries the search over a dip that is only noise. One further
        # off would lead it along a flat ridge, to where C is huge and fits are slow.
        leaders = [point for point in ranked[:2] if math.dist(point, ranked[0]) < 2]
        if ranked and scores[ranked[0]] == scores[ranked[-1]]:
            # Every fit may be naming the commonest class, which only a larger C cures.
            leaders = [ranked[0]._replace(C=max(ranked).C)]
        near = {
            GridPoint(C, gamma, leader.epsilon)
            for leader in leaders
            for C, gamma in product(self.Cs.near(leader.C), self.gammas.near(leader.gamma))
            if leader.epsilon == ranked[0].epsilon and leader.epsilon in self.epsilons.first
        }
        if ranked and len(self.epsilons.values) > 1 and near <= scores.keys():
            # Epsilon matters least, so it moves only once the others have settled. A small one
            # makes fits slow, so from then on a step changes one parameter alone.
            near = {
                ranked[0]._replace(**{name: at})
                for name, axis, place in zip(GridPoint._fields, self.axes, ranked[0], strict=True)
                for at in axis.near(place)
            }
        return sorted(near - scores.keys())


def target_scale(targets: Targets) -> float:
    """The standard deviation of a regression's values, or 1 where there is none.

    With the values, C, epsilon and tol all multiplied by one number, so is the fitted function.
    """
    if targets.values is None or not np.ptp(values := targets.values[targets.rows]):
        return 1.0
    deviations = values - np.average(values, weights=targets.weights)
    largest = np.abs(deviations).max()  # Taken out, so that no square overflows or vanishes.
    return float(largest * np.average((deviations / largest) ** 2, weights=targets.weights) ** 0.5)


def grid_for(request: Request, Cs: Any, gammas: Any, epsilons: Any = None) -> Grid:
    """The given values, or where those are None, values that suit the rows and the target."""
    kernel, rows, scale = request.kernel, request.targets.rows, target_scale(request.targets)
    weights, gamma_axis = request.targets.sample_weight[rows], _NOT_SEARCHED
    epsilon_axis = _NOT_SEARCHED if request.targets.values is None else _epsilons(epsilons, scale)
    if "gamma" in kernel.parameters and gammas is not None:
        gamma_axis = Axis.given(_checked("gammas", gammas, ("scale", "auto")))
    elif "gamma" in kernel.parameters and not kernel.gamma_only_scales:
        guess = typical_gamma(kernel, request.X, rows, weights)
        gamma_axis = Axis.around(guess, first=range(-2, 2), limits=range(-7, 8))
    if Cs is not None:
        given = _checked("Cs", Cs)
        if request.targets.values is not None and math.inf in given:
            raise ValueError(f"Cs must be finite for a regression; found {Cs!r}.")
        return Grid(Axis.given(given), gamma_axis, epsilon_axis)
    at_guess = replace(request, gamma=gamma_axis.values[gamma_axis.guess] or request.gamma)
    # Weights that sum to 1, say, are a smaller C.
    guess = 1 / (_variance(at_guess) * min(1.0, weights.mean()))
    C_axis = Axis.around(guess, first=range(3), limits=range(-6, 9)).times(scale)
    return Grid(C_axis, gamma_axis, epsilon_axis)


def _epsilons(values: Any, scale: float) -> Axis:
    if values is None:
        return Axis.around(1.0, first=range(1), limits=range(-3, 2)).times(USUAL_EPSILON * scale)
    found = list(np.ravel(np.array(values, object)))
    if not found or not all(isinstance(v, Real) and 0 <= float(v) < math.inf for v in found):
        raise ValueError(f"epsilons must be a list of numbers, none negative; found {values!r}.")
    return Axis.given(sorted(set(map(float, found))))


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

"""The machines whose rows are all of one class: regression, and finding outliers."""

from dataclasses import dataclass

import numpy as np

from allsvm.machines.base import Classes, Machine
from allsvm.machines.decoders import Decoder, Values
from allsvm.machines.table import Codes, Table

_ONE_SIDE = Codes.from_dense([[[1]]])
_BOTH_SIDES = Codes.from_dense([[[1], [-1]]])
_BOTH_SIDES_OF_A_TUBE = Codes.from_dense([[[1, 1], [-1, 1]]])


@dataclass(frozen=True)
class _OfOneClass(Machine):
    def decoder(self, classes: Classes) -> Decoder:
        return Values()


@dataclass(frozen=True)
class EpsilonRegression(_OfOneClass):
    """min ½‖w‖² + C Σ_i max(0, |f(x_i) − y_i| − ε), or with that loss `squared`"""

    epsilon: float = 0.1
    squared: bool = False

    def table(self, classes: Classes) -> Table:
        offsets = -_values_of(classes)
        return Table(_BOTH_SIDES, -self.epsilon, squared=self.squared, offsets=offsets)


@dataclass(frozen=True)
class NuRegression(_OfOneClass):
    """It finds ε itself, so that at most a share ν of the rows lie outside the tube.

    min ½‖w‖² + C ν S ε + C Σ_i s_i max(0, |f(x_i) − y_i| − ε),  S = Σ_i s_i
    """

    nu: float = 0.5

    def table(self, classes: Classes) -> Table:
        offsets, balance = _values_of(classes) * [-1, 0], [0, _checked(self.nu)]
        return Table(_BOTH_SIDES_OF_A_TUBE, 0.0, offsets=offsets, balance=balance, intercept_only=1)


@dataclass(frozen=True)
class OneClass(_OfOneClass):
    """f is negative on at most a share ν of the rows. C only scales it.

    min ½‖w‖² + ν S b + Σ_i s_i max(0, −f(x_i)),  S = Σ_i s_i
    """

    nu: float = 0.5

    def table(self, classes: Classes) -> Table:
        return Table(_ONE_SIDE, 0.0, balance=_checked(self.nu))


def _values_of(classes: Classes) -> np.ndarray:
    if classes.values is None:
        raise ValueError("This machine predicts numbers, not classes. Use allsvm.svm.SVR or NuSVR.")
    return classes.values[:, None]


def _checked(nu: float) -> float:
    if not 0 < nu <= 1:
        raise ValueError(f"nu must be above 0 and at most 1; found {nu}.")
    return nu

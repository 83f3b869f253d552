"""What a kernel is: a formula, and the facts that the rest of the package asks in place of a name.

To add one, put a subclass of one of these two families in formulas/NAME.py:

    ProductKernel     k(x, z) = profile(γ x·z + coef0)
    DistanceKernel    k(x, z) = exp(−γ Σ_k term(x_k, z_k))

A row's *size* is its own part in that argument: γ‖x‖² + |coef0|, or γ Σ_k |x_k − centre_k|^power.
Rounding errors grow with it: see rounding.py.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any, ClassVar

import numpy as np
from numpy import ndarray

# Beyond this size, two rows' distance is lost in the rounding of their scaled features.
FAR_SIZE = 1e6


@dataclass(frozen=True)
class Kernel:
    """A kernel's parameters, and as class attributes its facts. `function` is a user's own."""

    gamma: float = 1.0
    degree: int = 3
    coef0: float = 0.0
    function: Callable[[Any, Any], Any] | None = None

    name: ClassVar[str]
    parameters: ClassVar[tuple[str, ...]] = ()  # Those of gamma, degree and coef0 that it reads.
    is_linear: ClassVar = False  # A model can hold w itself.
    is_given: ClassVar = False  # The user supplies its values.
    is_precomputed: ClassVar = False  # X holds its values, and a vector is a column's number.
    is_bounded: ClassVar = False  # Its values are within ±1.
    is_distance: ClassVar = False  # It is a `DistanceKernel`.
    is_radial: ClassVar = False  # It depends on x − z alone, so rows can be centred.
    is_gaussian: ClassVar = False  # lattice.py can compute it.
    compiled_profile: ClassVar[int | None] = None  # Which of profiles.py it is, for fused.py.
    uses_products: ClassVar = True  # A matrix product does most of the work.
    needs_non_negative: ClassVar = False  # Negative features are refused.
    scales_by_variance: ClassVar = True  # gamma="scale" is scikit-learn's, not `typical_gamma`.
    power: ClassVar = 2  # Features twice as large make its argument 2^power times as large.
    cost_a_feature: ClassVar = 1.0  # In multiply-adds.
    term: ClassVar[Any] = None  # See `DistanceKernel`.

    @property
    def is_indefinite(self) -> bool:
        """Whether its formula gives no promise of a convex program."""
        return False

    @property
    def gamma_only_scales(self) -> bool:
        """Whether gamma only multiplies its values, which a change of C does as well."""
        return False

    @property
    def scale(self) -> float:
        """Spaces multiply the features by this, once, so that no tile has to apply γ."""
        return math.sqrt(self.gamma)

    def profile(self, arguments: Any, xp: ModuleType) -> Any:
        """Its values, from an array of γ x·z + coef0, which it may overwrite.

        `xp` is numpy or torch. ONNX export runs this too, on the arrays of onnx_graph.py.
        """
        raise NotImplementedError

    def fast_profile(self, arguments: ndarray) -> ndarray:
        """`profile`, for tiles on the CPU."""
        return self.profile(arguments, np)

    def n_explicit(self, n_features: int) -> float:
        """How many `explicit_features` it has: infinitely many, unless it defines them."""
        return math.inf

    def explicit_features(self, X: ndarray) -> ndarray:
        """Rows whose products are its values, from dense rows in float64."""
        raise NotImplementedError

    def amplitudes(self, sizes: ndarray) -> ndarray:
        """A number for each row, such that |k(x, z)| is at most the product of theirs."""
        return np.ones(len(sizes)) if self.is_bounded else np.sqrt(sizes)

    def growth(self, sizes: ndarray, of_sum: float) -> ndarray | float:
        """The error of a value at each row, in roundings of the product of the amplitudes.

        `of_sum` is that of the sum over the features, in roundings of the row's size.
        """
        return of_sum

    def check_lowest(self, feature: float) -> None:
        """For a kernel that `needs_non_negative` features."""
        if feature < 0:
            raise ValueError(
                f"The {self.name} kernel takes no negative features; found {feature:g}. Give it "
                "counts or histograms, and do not standardise them: pass --scale none or max on "
                'the command line, and scale="none" or "max" to TableEncoder.'
            )

    def overflow(self) -> ValueError:
        return ValueError(
            f"The {self.name} kernel's values overflow or are not finite. Scale the features, "
            "for instance with StandardScaler, or lower gamma or degree."
        )


class ProductKernel(Kernel):
    """A subclass defines `profile` and `growth`.

    Unless it `is_bounded`, the profile is a power series with no negative coefficient.
    """

    def amplitudes(self, sizes: ndarray) -> ndarray:
        with np.errstate(over="ignore"):
            return super().amplitudes(sizes if self.is_bounded else self.fast_profile(sizes.copy()))

    def growth(self, sizes: ndarray, of_sum: float) -> ndarray | float:
        raise NotImplementedError


class DistanceKernel(Kernel):
    """A subclass sets `power` to 1 or 2, and defines `term(x, z)`, which is |x|^power at z = 0.

    `term` is `@compiled`, and uses only arithmetic and `abs`, so that the same lines serve for
    numbers on the CPU and for arrays in torch and ONNX.
    """

    parameters = ("gamma",)
    is_bounded = is_distance = True
    uses_products = False

    @property
    def scale(self) -> float:
        """The scaled rows' distance is an exponent of 2, whose powers are cheaper than e's."""
        return (self.gamma / math.log(2)) ** (1 / self.power)

    def growth(self, sizes: ndarray, of_sum: float) -> ndarray:
        # A vector counts only if it is near the row, and then its size is at most about √size more.
        # Rows that are further out than this are compared as they were given.
        sizes = np.minimum(sizes, 2 * FAR_SIZE)
        # The power of two is within 1.3 roundings, and an exponent's error is its relative error.
        return 1.3 + of_sum * (sizes + 0.6 * np.sqrt(sizes))

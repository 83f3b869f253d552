"""A kernel as plain data."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

KERNEL_NAMES = ("linear", "poly", "rbf", "laplacian", "sigmoid", "precomputed")


@dataclass(frozen=True)
class Kernel:
    """One of

    linear x·z, poly (γ x·z + coef0)^degree, rbf exp(−γ‖x − z‖²), laplacian exp(−γ‖x − z‖₁),
    sigmoid tanh(γ x·z + coef0), precomputed, or "callable", which is `function(X, Z)`.
    """

    name: str
    gamma: float = 1.0
    degree: int = 3
    coef0: float = 0.0
    function: Callable[[Any, Any], Any] | None = None

    @property
    def is_linear(self) -> bool:
        """Whether a model can hold w itself."""
        return self.name == "linear"

    @property
    def is_precomputed(self) -> bool:
        """Whether X holds the kernel's values, and a vector is the number of a column."""
        return self.name == "precomputed"

    @property
    def is_radial(self) -> bool:
        """Whether it depends on x − z alone, and is 1 where they are equal."""
        return self.name in ("rbf", "laplacian")

    @property
    def is_given(self) -> bool:
        """Whether the user supplies its values."""
        return self.name in ("precomputed", "callable")

    @property
    def is_indefinite(self) -> bool:
        """Whether its formula gives no promise of a convex program."""
        return self.name == "sigmoid" or (self.name == "poly" and self.coef0 < 0)

    def overflow(self) -> ValueError:
        return ValueError(
            f"The {self.name} kernel's values overflow or are not finite. Scale the features, "
            "for instance with StandardScaler, or lower gamma or degree."
        )

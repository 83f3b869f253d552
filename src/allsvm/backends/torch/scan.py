"""problem/scan.py on tensors, which compiled code cannot read. A test holds the two together."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from allsvm.problem.constraints import Constraints
from allsvm.problem.kkt import BOUND_TOLERANCE, FAR


def constraints_on_device(constraints: Constraints, put: Callable[[np.ndarray], Tensor]) -> Any:
    """`Constraints` whose arrays are tensors. Torch indexes with int64 alone."""
    *arrays, is_max = constraints
    arrays = [array.astype(np.int64) if array.dtype.kind == "u" else array for array in arrays]
    return Constraints._make([*map(put, arrays), is_max])


def scan(
    table: Any, labels: Tensor, row_costs: Tensor, alpha: Tensor, outputs: Tensor
) -> tuple[Tensor, Tensor]:
    """Each row's KKT violation, and the rows' part of the duality gap.

    `alpha` is (rows, constraints), and `outputs` (rows, working outputs) with the intercept.
    """
    shared = outputs.gather(1, table.shared_outputs[labels]) * table.shared_values[labels]
    places = table.outputs[labels]
    own = outputs.gather(1, places.flatten(1)).view(places.shape) * table.values[labels]
    gradient = table.margins[labels] - shared.sum(dim=1, keepdim=True) - own.sum(dim=2)
    costs, in_use = table.costs[labels], alpha > 0
    below = 1 - max(BOUND_TOLERANCE, 8 * torch.finfo(outputs.dtype).eps)

    def largest(values: Tensor, where: Tensor) -> Tensor:
        return values.masked_fill(~where, -FAR).amax(dim=1)

    hinges, fall = costs * gradient.clamp(min=0), largest(-gradient, in_use)
    loss = hinges.amax(dim=1) if table.is_max else hinges.sum(dim=1)
    gap = (row_costs * loss - (alpha * gradient).sum(dim=1)).sum(dtype=torch.float64)
    if not table.is_max:
        rise = largest(gradient, alpha < below * row_costs[:, None] * costs)
        return torch.maximum(rise, fall), gap
    has_room = alpha.sum(dim=1) < below * row_costs
    fall = torch.where(has_room, fall.clamp(min=0), fall)
    # What a row leaves unused is one more multiplier, and none can trade with itself.
    is_alone = in_use.sum(dim=1) + has_room == 1
    rise = largest(gradient, (costs > 0) & ~(in_use & is_alone[:, None]))
    rise = torch.where(is_alone & has_room, rise, rise.clamp(min=0))
    return (rise + fall).clamp(min=-FAR), gap

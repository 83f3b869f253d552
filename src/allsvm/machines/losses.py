"""What `loss` and `costs` do to any machine's programs."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from allsvm.machines.base import EveryPair, Part, distinct
from allsvm.machines.table import NO_RIVAL, Table

LOSSES = ("hinge", "squared_hinge")


def with_squared_loss(parts: Sequence[Part], name: str) -> Sequence[Part]:
    """`name` is the machine's, for the error."""
    for part in distinct(parts):
        for refused, cause in (
            (part.table.loss == "max", "pays only for a row's worst constraint, not for their sum"),
            (part.penalty == "l1", "is a linear program"),
        ):
            if refused:
                raise ValueError(
                    f'The machine {name} has no loss="squared_hinge", as it {cause}. '
                    'Use loss="hinge", or another machine, such as "unified".'
                )
    squared_table = cache(lambda table: table.replaced(squared=True))

    def squared(part: Part) -> Part:
        # A loss in the table's units is `score_scale` times smaller, and its square twice so.
        c_scale = part.c_scale * (1.0 if part.table.squared else part.score_scale)
        return replace(part, table=squared_table(part.table), c_scale=c_scale)

    if isinstance(parts, EveryPair):
        return replace(parts, part=squared(parts.part))
    return [squared(part) for part in parts]


def with_costs(parts: Sequence[Part], costs: np.ndarray, name: str) -> Sequence[Part]:
    """Each part `priced`."""
    if not all(_has_rivals(part.table) for part in distinct(parts)):
        raise ValueError(
            f"The machine {name} takes no costs, as it has no constraint or pair for each rival. "
            'Use another, such as "unified" or "ovo", or use class_weight.'
        )
    if isinstance(parts, EveryPair):
        return replace(parts, costs=costs)
    return [part.priced(costs) for part in parts]


def _has_rivals(table: Table) -> bool:
    return bool(table.cost[table.rivals != NO_RIVAL].any())

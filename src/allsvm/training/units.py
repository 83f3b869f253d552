"""Offsets on any scale, such as prices to predict, are solved for on a scale of about 1."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from allsvm.machines import Part, Table
from allsvm.machines.base import EveryPair

# Solvers need no help within this factor of 1, and rescaling would slow a small fit.
_NEAR_ONE = 4.0
# Offsets that vary by less than this share of their size are as good as constant.
_ROUNDING = 1e-12


def in_own_unit(parts: Sequence[Part]) -> tuple[Sequence[Part], float]:
    """Parts with the same model, and the unit that their gradients are in: a power of two."""
    if isinstance(parts, EveryPair) or all(part.table.offsets is None for part in parts):
        return parts, 1.0
    spread = max(_spread(part.table) for part in parts)
    if 1 / _NEAR_ONE < spread < _NEAR_ONE or not 1e-300 < spread < 1e300:
        return parts, 1.0
    unit = 2.0 ** round(math.log2(spread))
    tables = {table: _divided(table, unit) for table in {part.table for part in parts}}
    return [
        replace(
            part,
            table=tables[part.table],
            c_scale=part.c_scale / (1.0 if part.table.squared else unit),
            score_scale=part.score_scale * unit,
            objective_scale=part.objective_scale * unit * unit,
        )
        for part in parts
    ], unit


def _spread(table: Table) -> float:
    """The mean distance of the offsets from their mean, or the margin if that is larger."""
    margin = float(table.margin.max())
    if table.offsets is None:
        return margin
    centred = np.abs(table.offsets - table.offsets.mean(axis=0))
    spread, size = float(centred.mean(axis=0).max()), float(np.abs(table.offsets).max())
    return max(spread if spread > _ROUNDING * size else size, margin)


def _divided(table: Table, unit: float) -> Table:
    return table.replaced(
        margin=table.margin / unit,
        offsets=None if table.offsets is None else table.offsets / unit,
        balance=table.balance / (unit if table.squared else 1.0),
    )

"""How far a stage's steps have moved the outputs, under the centred kernel and with the intercept.

A *cell* is one output at one row, and a step adds a line of the Gram matrix to the cells of each
output that it touches. Where few multipliers are active, an output is read at few rows. Then the
cells are *packed*: only those that are read exist, each with a short line of its own, which is
gathered when first used. The block's scores catch up at the end of the stage.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray, uint64

from allsvm.problem.constraints import Constraints, add_beta
from allsvm.runtime.compiled import compiled, prefetch
from allsvm.runtime.lanes import BYTES, add, add_product, load, spread, store, width
from allsvm.solvers.coordinate.active import ActiveMultipliers, BlockArrays, shuffle
from allsvm.solvers.coordinate.row_step import RowScratch

# In multiply-adds: what a step costs beside its lines, and gathering one value.
PRICE_OF_A_STEP, _PRICE_OF_GATHERING = 1000, 8
# A stage is expected to add so many lines for each step of the last one.
_LINES_A_STEP = 3


class Cells(NamedTuple):
    """Output t has `sizes[t]` cells from `starts[t]` on: whole vectors, the last one padded."""

    moves: ndarray  # (cells,)
    starts: ndarray  # (working outputs + 1,)
    sizes: ndarray  # (working outputs,)
    centring: ndarray  # (padded rows,), what centring adds to each line of the Gram matrix
    scalars: ndarray  # Two numbers, in the Gram matrix's precision.
    is_packed: bool
    rows: ndarray  # (cells,), if packed
    places: ndarray  # (cells + 1,), if packed: where each line is in `lines`, then the next will be
    lines: ndarray
    first_intercept: ndarray  # As it was when the stage began, like Σβ.
    first_imbalance: ndarray


@compiled(allocates=True)
def aligned_zeros(like: ndarray, size: int) -> ndarray:
    """An array that begins on a cache line."""
    memory = np.empty(size + 16, like.dtype)
    for k in range(memory.size):
        memory[k] = 0
    first = -np.int64(memory.ctypes.data) % 64 // like.itemsize
    return memory[first : first + size]


@compiled(allocates=True)
def make_cells(
    block: BlockArrays, active: ActiveMultipliers, own: float, n_steps: int, lines: ndarray
) -> tuple[Cells, float]:
    """Sets `active.cells` too. `own` is k(c, c), and `n_steps` those of the last stage.

    They are packed if that pays and `lines` holds them all. Also returns what packing costs.
    """
    n_rows, lanes, sizes = len(block.gram), width(lines), _count_cells(block, active)
    n_cells, n_values, starts = 1e-9, 0.0, np.empty(sizes.size + 1, np.int64)
    for size in sizes:
        n_cells, n_values = n_cells + size, n_values + size * (size + -size % lanes)
    price = _PRICE_OF_GATHERING * n_values + 1.5 * n_cells * n_rows
    saving = _LINES_A_STEP * n_steps * (n_rows - n_values / n_cells)
    is_packed, starts[0] = saving > price and n_values <= lines.size, 0
    for t in range(sizes.size):
        size = sizes[t] if is_packed else n_rows
        sizes[t] = size + -size % lanes
        # An odd number of cache lines between outputs keeps them from evicting each other.
        starts[t + 1] = starts[t] + sizes[t] + (0 if is_packed else 64 // lines.itemsize)
    n_packed = starts[-1] if is_packed else 0
    rows, places = np.empty(n_packed, np.uint32), np.empty(n_packed + 1, np.int64)
    for cell in range(n_packed):
        rows[cell], places[cell] = 0, -1
    places[n_packed] = 0
    for q in range(len(active.cells)):
        for v in range(active.rows.size):
            place = active.cells[q, v] if is_packed else active.rows[v]
            active.cells[q, v] = starts[active.outputs[q, v]] + place
            if is_packed:
                rows[active.cells[q, v]] = active.rows[v]
    centring = aligned_zeros(lines, n_rows + lanes)
    for i in range(n_rows):
        centring[i] = own - block.to_centre[i]
    cells = Cells(
        aligned_zeros(lines, starts[-1]),
        starts,
        sizes,
        centring,
        aligned_zeros(lines, np.int64(2)),
        is_packed,
        rows,
        places,
        lines,
        block.intercept.copy(),
        block.imbalance.copy(),
    )
    return cells, price * is_packed


@compiled(allocates=True)
def _count_cells(block: BlockArrays, active: ActiveMultipliers) -> ndarray:
    """How many rows read each output. `active.cells` ← their places among those."""
    sizes, last_rows = np.empty(len(block.scores), np.int64), np.empty(len(block.scores), np.int64)
    for t in range(sizes.size):
        sizes[t], last_rows[t] = 0, -1
    for v in range(active.rows.size):
        for q in range(len(active.outputs)):
            t = active.outputs[q, v]
            sizes[t] += last_rows[t] != active.rows[v]
            last_rows[t], active.cells[q, v] = active.rows[v], sizes[t] - 1
    return sizes


@compiled(inner=True)
def take_step(
    table: Constraints,
    block: BlockArrays,
    active: ActiveMultipliers,
    cells: Cells,
    curvature: float,
    rho: float,
    row: RowScratch,
    n: int,
    following: int,
) -> int:
    """The row's n members go from `old` to `new`. Returns the multiply-adds spent.

    The multiplier `following` may be the next to step.
    """
    i, n_own, total = active.rows[row.members[0]], uint64(table.outputs.shape[2]), 0.0
    shift, work, of_mean = rho / curvature - block.to_centre[i], PRICE_OF_A_STEP, 0.0
    for k in range(uint64(n)):
        v, step = row.members[k], row.new[k] - row.old[k]
        active.alpha[v] = row.new[k]
        total += step
        # The shared terms come once, with the last member, and so does the mean of centred codes.
        is_last = k + uint64(1) == uint64(n)
        for q in range(uint64(len(active.cells)) if is_last else n_own):
            t = active.outputs[q, v]
            amount = active.factors[q, v] * (step if q < n_own else total)
            if table.metric[t] < 0:
                of_mean += amount
                amount = of_mean * table.metric[t] * is_last
            block.imbalance[t] += amount
            if t >= table.n_weighted:
                block.intercept[t] += rho * amount
                add_level(cells, cells.moves, t, rho * amount)
            elif amount != 0:
                block.intercept[t] += shift * curvature * amount
                ahead = active.cells[q, following] if cells.is_packed else active.rows[following]
                cell = active.cells[q, v]
                work += _add_line(block.gram, cells, i, t, cell, shift, curvature * amount, ahead)
    return work


@compiled(inner=True)
def add_level(cells: Cells, moves: ndarray, t: int, amount: float) -> None:
    """To all of output t's cells in `moves`."""
    cells.scalars[0] = amount
    for k in range(cells.starts[t], cells.starts[t] + cells.sizes[t], width(moves)):
        store(moves, k, add(load(moves, k), spread(cells.scalars, 0)))


@compiled(inner=True)
def _add_line(
    gram: ndarray, cells: Cells, i: int, t: int, cell: int, shift: float, amount: float, ahead: int
) -> int:
    """Output t moves by amount × (gram[i] + centring + shift). `cell` is its cell at row i.

    The line of the cell `ahead`, or if they are not packed of that row, is fetched meanwhile.
    Returns the number of cells.
    """
    moves, scalars, lines, n_rows = cells.moves, cells.scalars, cells.lines, len(gram)
    first, size, lanes = cells.starts[t], cells.sizes[t], width(gram)
    scalars[0], scalars[1] = amount, shift
    factor, level = spread(scalars, 0), spread(scalars, 1)
    if cells.is_packed:
        if cells.places[cell] < 0:
            _gather(gram[i], cells, cell, first, size)
        place, following = cells.places[cell], max(cells.places[ahead], 0)
        for k in range(0, size, lanes):
            _fetch(lines, following + k)
            moved = add_product(load(moves, first + k), factor, load(lines, place + k))
            store(moves, first + k, moved)
        return size
    # The padding reads on into the next line, except at the end of the matrix.
    place, following = np.int64(i) * n_rows, np.int64(ahead) * n_rows
    whole = size if place + size <= gram.size else n_rows - n_rows % lanes
    for k in range(0, whole, lanes):
        _fetch(gram, following + k)
        value = add(add(load(gram, place + k), level), load(cells.centring, k))
        store(moves, first + k, add_product(load(moves, first + k), factor, value))
    k = whole
    while k < n_rows:
        moves[first + k] += scalars[0] * (gram[i, k] + scalars[1] + cells.centring[k])
        k += 1
    return size


@compiled(inner=True)
def _fetch(array: ndarray, index: int) -> None:
    prefetch(array, index)
    if BYTES > 64:  # Then a load spans two cache lines.
        prefetch(array, index + width(array) // 2)


@compiled(inner=True)
def _gather(line: ndarray, cells: Cells, cell: int, first: int, size: int) -> None:
    cells.places[cell] = place = cells.places[-1]
    cells.places[-1] = place + size
    rows, packed, shift = cells.rows[first:], cells.lines[place:], cells.scalars[1]
    for k in range(size):
        packed[k] = line[rows[k]] + shift + cells.centring[rows[k]]


@compiled(allocates=True)
def catch_up(
    table: Constraints,
    block: BlockArrays,
    active: ActiveMultipliers,
    cells: Cells,
    curvature: float,
    old: ndarray,
) -> None:
    """Bring the block's multipliers and scores up to date. `old` is scratch, like its `alpha`."""
    for i in range(len(old) * cells.is_packed):
        for j in range(old.shape[1]):
            old[i, j] = block.alpha[i, j]
    for v in range(active.rows.size):
        block.alpha[active.rows[v], active.columns[v]] = active.alpha[v]
    if cells.is_packed:
        add_steps(table, block, old, curvature)
        return
    real = cells.moves.dtype.type
    for t in range(table.n_weighted):
        slope = real(curvature * (block.imbalance[t] - cells.first_imbalance[t]))
        level = real(block.intercept[t] - cells.first_intercept[t])
        scores, moves = block.scores[t], cells.moves[cells.starts[t] :]
        for i in range(scores.size):
            scores[i] += moves[i] - (slope * cells.centring[i] + level)


@compiled(allocates=True)
def add_steps(table: Constraints, block: BlockArrays, old: ndarray, curvature: float) -> None:
    """Bring the scores up to date from the multipliers, which were `old` when they last were."""
    order, beta = np.empty(len(old), np.uint32), np.zeros(len(block.scores))
    for k in range(order.size):
        order[k] = k
    shuffle(order, np.int64(0))  # Class by class, terms of one sign would pile up.
    for i in order:
        if not add_beta(table, block.labels[i], block.alpha[i], old[i], beta):
            continue
        for t in range(table.n_weighted):
            if beta[t]:
                line, scores = block.gram[i], block.scores[t]
                amount, beta[t] = line.dtype.type(curvature * beta[t]), 0.0
                for k in range(scores.size):
                    scores[k] += amount * line[k]

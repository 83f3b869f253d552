"""The free intercept: meeting Σβ = 0 exactly, and choosing among equally good intercepts."""

from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray
from scipy import sparse
from scipy.linalg import lapack

from allsvm.problem.program import Problem, Program
from allsvm.solvers.coordinate.steps import FULL

_NO_CONSTRAINT = -1  # The row of zeros that ends `Program.code_matrix`.
_MULTIPLIERS_TO_MOVE, _ENOUGH_FOR_A_CLASS = 1024, 16


def _products(program: Program, codes: Any, weights: ndarray) -> ndarray:
    """Σ weight · code codeᵀ, with the codes' constant."""
    matrix = (codes.T * weights) @ codes
    matrix = matrix.toarray() if sparse.issparse(matrix) else matrix
    return program.outputs_of(program.outputs_of(matrix).T)


def _solve(matrix: ndarray, right: ndarray) -> ndarray:
    """A solution of a positive semi-definite system, or of as much of it as has one."""
    factor, order, rank, _ = lapack.dpstrf(matrix, tol=1e-13 * matrix.diagonal().max())
    solution, order = np.zeros(len(right)), order[:rank] - 1
    if rank:
        solution[order] = lapack.dpotrs(factor[:rank, :rank], right[order])[0]
    return solution


def balancing_factors(program: Program, mass: ndarray) -> ndarray:
    """Factors ≥ 0, near 1, for each constraint's summed multipliers `mass`, that make Σβ = 0."""
    codes, amounts = program.code_matrix[:-1], mass.ravel()
    factors = np.ones(len(amounts))
    for _ in range(50):
        imbalance = program.outputs_of((amounts * factors) @ codes)
        if np.abs(imbalance).max() <= 1e-13 * amounts.sum():
            return factors.reshape(mass.shape)
        levels = program.outputs_of(_solve(_products(program, codes, amounts * factors), imbalance))
        factors *= np.where(amounts > 0, np.maximum(0, 1 - codes @ levels), 1)
    return np.zeros_like(mass)


class _Free(NamedTuple):
    """Multipliers that can move `room` either way. Under "max", `partner` may pay for the move."""

    rows: ndarray
    columns: ndarray
    partner: ndarray
    room: ndarray

    def codes(self, problem: Problem) -> Any:
        """What a move of each adds to Σβ."""
        matrix = problem.program.code_matrix
        first = problem.labels[self.rows] * problem.program.n_constraints
        codes = matrix[first + self.columns]
        if not problem.program.constraints.is_max:
            return codes
        return codes - matrix[np.where(self.partner < 0, _NO_CONSTRAINT, first + self.partner)]


def _partners(problem: Problem, alpha: ndarray) -> tuple[ndarray, ndarray]:
    """Under "max": each row's largest multiplier if the row is full, and what it can give."""
    unused = problem.bounds - alpha.sum(axis=1)
    full = unused <= (1 - FULL) * problem.bounds
    return np.where(full, alpha.argmax(axis=1), -1), np.where(full, alpha.max(axis=1), unused)


def _free(problem: Problem, alpha: ndarray) -> _Free:
    constraints = problem.program.constraints
    rows, columns = np.divmod(np.flatnonzero(alpha.ravel() > 0), alpha.shape[1])
    amounts = alpha[rows, columns]
    if constraints.is_max:
        partners, spare = _partners(problem, alpha)
        partner = partners[rows]
        share = spare[rows] / np.bincount(rows)[rows]
        room = np.where(columns == partner, 0, np.minimum(amounts, share))
    else:
        partner = np.full(len(rows), -1)
        caps = problem.bounds[rows] * constraints.costs[problem.labels[rows], columns]
        room = np.minimum(amounts, caps - amounts)
    free = room > 0
    return _Free(rows[free], columns[free], partner[free], room[free])


def _roomiest(free: _Free, groups: ndarray, count: int) -> _Free:
    """The `count` with most room in each group."""
    order = np.argsort(groups + 1 / (2 + free.room / free.room.mean()))
    rank = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    few = np.sort(order[rank < count])
    return _Free(*(column[few] for column in free))


def balance(problem: Problem, alpha: ndarray, imbalance: ndarray) -> tuple[ndarray, ndarray]:
    """Spread what is left of Σβ over free multipliers. Returns their rows and those rows' alpha.

    A multiplier that was off its bound only by that imbalance lands on the bound.
    """
    program, free = problem.program, _free(problem, alpha)
    if len(free.rows) > _MULTIPLIERS_TO_MOVE:
        # Each one moved costs a kernel column, so take the roomiest few of each constraint.
        kinds = problem.labels[free.rows] * program.n_constraints + free.columns
        n_kinds = int(np.count_nonzero(np.bincount(kinds)))
        free = _roomiest(free, kinds, 1 + _MULTIPLIERS_TO_MOVE // n_kinds)
        if n_kinds > _MULTIPLIERS_TO_MOVE:
            free = _roomiest(free, problem.labels[free.rows], _ENOUGH_FOR_A_CLASS)
    if not len(free.rows):
        return free.rows, alpha[:0]
    codes = free.codes(problem)
    levels = _solve(_products(program, codes, free.room), program.outputs_of(imbalance))
    shares = codes @ program.outputs_of(levels)
    moves = -free.room * np.clip(shares, -1, 1)

    rows, places = np.unique(free.rows, return_inverse=True)
    old = alpha[rows]
    new = old.copy()
    new[places, free.columns] += moves
    paid = free.partner >= 0
    np.subtract.at(new, (places[paid], free.partner[paid]), moves[paid])
    caps = problem.bounds[rows, None] * program.constraints.costs[problem.labels[rows]]
    rounding = 1e-6 * np.abs(new - old) + 1e-12 * old
    return rows, np.where(new <= rounding, 0.0, np.where(caps - new <= rounding, caps, new))


def open_directions(problem: Problem, alpha: ndarray) -> ndarray:
    """A basis (outputs, q) of the intercept's moves that no free multiplier forbids."""
    program, free = problem.program, _free(problem, alpha)
    pinned = _products(program, free.codes(problem), np.ones(len(free.rows)))
    reach = program.code_span
    levels, directions = np.linalg.eigh(reach.T @ pinned @ reach)
    return reach @ directions[:, levels <= 1e-10 * levels.max(initial=0.0)]


def move_to_centre(
    problem: Problem, alpha: ndarray, gradient: ndarray, directions: ndarray, spare: float
) -> ndarray:
    """The intercept's move to the analytic centre of its optimal set: a midpoint, for two classes.

    No violation grows by more than `spare`.
    """
    walls, distances = _walls(problem, alpha, gradient)
    lengths = np.sqrt((walls * walls).sum(axis=1))
    # Parallel walls count once, by the nearest, or many rows would push harder than few.
    probe = np.random.default_rng(0).normal(size=(directions.shape[1], 2))
    headings = walls @ (directions @ probe)
    sizes = np.hypot(*headings.T)
    facing = np.flatnonzero(sizes > 1e-7 * lengths)
    if not len(facing):
        return np.zeros(len(directions))
    distances = np.maximum(distances, 0) + spare
    facing = facing[np.argsort(distances[facing] / sizes[facing], kind="stable")]
    keys = headings[facing] / sizes[facing, None] if directions.shape[1] > 1 else None
    keys = np.sign(headings[facing, :1]) if keys is None else np.round(keys, 9) + 0.0
    nearest = facing[np.unique(keys, axis=0, return_index=True)[1]]
    walls, distances = walls[nearest], distances[nearest]

    move = np.zeros(len(directions))
    for _ in range(200):  # Damped Newton steps on Σ log(distance).
        inverse = 1 / (distances + walls @ move)
        slope = directions.T @ (inverse @ walls)
        step = _solve(
            directions.T @ _products(problem.program, walls, inverse**2) @ directions, slope
        )
        decrement = np.sqrt(max(0.0, step @ slope))
        if decrement < 1e-7:
            return move
        move += directions @ step / (1 + decrement)
        if np.abs(move).max() > 1e3 * (1 + distances.max()):
            break
    return np.zeros(len(directions))  # The set is unbounded, and has no centre.


def _walls(problem: Problem, alpha: ndarray, gradient: ndarray) -> tuple[Any, ndarray]:
    """The intercept's optimal set, as distance + wall · move ≥ 0."""
    program, labels = problem.program, problem.labels
    J, matrix = program.n_constraints, program.code_matrix
    caps = problem.bounds[:, None] * program.constraints.costs[labels]
    own = labels[:, None] * J + np.arange(J)
    none = np.full(own.shape, matrix.shape[0] - 1)
    if program.constraints.is_max:
        partner = _partners(problem, alpha)[0]
        full = (partner >= 0) & (problem.bounds > 0)
        level = np.where(full, gradient[np.arange(len(labels)), partner], 0.0)
        paying = np.where(full, labels * J + partner, none[:, 0])
        below = (alpha == 0) & (caps > 0)
        plus = np.concatenate([own[below], none[full, 0]])
        minus = np.concatenate([np.broadcast_to(paying[:, None], own.shape)[below], paying[full]])
        distances = np.concatenate([(level[:, None] - gradient)[below], level[full]])
    else:
        below, bounded = alpha == 0, (caps > 0) & ((alpha == 0) | (alpha == caps))
        plus, minus = np.where(below, own, none)[bounded], np.where(below, none, own)[bounded]
        distances = np.where(below, -gradient, gradient)[bounded]
    kinds, places = np.unique(plus * matrix.shape[0] + minus, return_inverse=True)
    nearest = np.full(len(kinds), np.inf)
    np.minimum.at(nearest, places, distances)
    return matrix[kinds // matrix.shape[0]] - matrix[kinds % matrix.shape[0]], nearest

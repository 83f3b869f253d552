"""Choosing among equally good intercepts.

w is unique, but where few multipliers are free a whole polytope of intercepts is optimal. Its
analytic centre does not depend on the solver's path. With two classes that is the midpoint.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy import ndarray

from allsvm.problem.moves import NONE, Moves, fill_free_products, partners_of
from allsvm.problem.problem import ALL_BUT_FULL, Problem
from allsvm.problem.program import Program
from allsvm.problem.state import State
from allsvm.runtime.linalg import solve_semidefinite
from allsvm.solvers.intercept.balance import factorise_semidefinite


def with_centred_intercept(problem: Problem, state: State, scores: ndarray, slack: float) -> State:
    """A state with the same `alpha`, in which no violation is larger by more than `slack`."""
    program, intercept = problem.program, state.intercept.copy()
    # A solver may end at a corner of the polytope, held there by a multiplier that is all but full.
    problem = replace(problem, row_costs=problem.row_costs * (1 - ALL_BUT_FULL))
    if problem.fit_intercept and (directions := _open_directions(problem, state.alpha)).size:
        normals, distances = _facets(problem, state.alpha, problem.gradients(scores, intercept))
        normals, distances = _nearest(normals, np.maximum(distances, 0) + slack, directions)
        if len(distances):
            intercept += program.working_of(_to_centre(program, normals, distances, directions))
    return State(state.alpha, intercept)


def _open_directions(problem: Problem, alpha: ndarray) -> ndarray:
    """A basis (outputs, q) of the intercept's moves that change no free multiplier's gradient."""
    table, span = problem.constraints, problem.program.code_span
    pinned = np.empty((len(span), len(span)))
    fill_free_products(table, problem.labels, problem.row_costs, alpha, pinned)
    if factorise_semidefinite(pinned.copy(), 1e-10) >= span.shape[1]:
        return span[:, :0]
    levels, directions = np.linalg.eigh(span.T @ pinned @ span)
    return span @ directions[:, levels <= 1e-10 * levels.max(initial=0.0)]


def _facets(problem: Problem, alpha: ndarray, gradient: ndarray) -> tuple[Any, ndarray]:
    """The polytope, as distance + normal · move ≥ 0: no multiplier at a bound may want to leave."""
    upper, partners = problem.upper_bounds(), partners_of(problem, alpha)
    is_at_upper = (alpha >= upper) & (upper > 0)
    if problem.constraints.is_max:  # A full row could give up some of its partner.
        is_at_upper = np.arange(alpha.shape[1]) == partners[:, None]
    rows, columns = np.nonzero((alpha == 0) & (upper > 0) | is_at_upper)
    signs = np.where(is_at_upper[rows, columns], -1.0, 1.0)
    moves = Moves(rows, columns, np.where(signs > 0, partners[rows], NONE))
    distances = -signs * moves.slopes(gradient)
    # Rows of one class have the same few normals, and only the nearest of each matters.
    n_columns = alpha.shape[1] + 1
    kinds = (problem.labels[rows] * n_columns + columns) * n_columns + moves.partners + 1
    _, firsts, places = np.unique(2 * kinds + (signs > 0), return_index=True, return_inverse=True)
    nearest = np.full(len(firsts), np.inf)
    np.minimum.at(nearest, places, distances)
    return (moves.at(firsts).codes(problem).T * signs[firsts]).T, nearest


def _nearest(normals: Any, distances: ndarray, directions: ndarray) -> tuple[Any, ndarray]:
    """Of facets that are parallel within `directions`, the nearest. Many would push too hard."""
    # Two random projections tell headings apart as surely as all would, and keep normals sparse.
    probe = np.random.default_rng(0).normal(size=(directions.shape[1], 2))
    headings = normals @ (directions @ probe)
    sizes = np.hypot(*headings.T)
    facing = np.flatnonzero(sizes > 1e-7 * np.sqrt((normals * normals).sum(axis=1)))
    facing = facing[np.argsort(distances[facing] / sizes[facing], kind="stable")]
    keys = np.round(headings[facing] / sizes[facing, None], 9) + 0.0
    keys = keys if directions.shape[1] > 1 else np.sign(keys[:, :1])
    nearest = facing[np.unique(keys, axis=0, return_index=True)[1]]
    return (normals if isinstance(normals, ndarray) else normals.tocsr())[nearest], distances[
        nearest
    ]


def _to_centre(program: Program, normals: Any, distances: ndarray, directions: ndarray) -> ndarray:
    """The move that maximises Σ log(distance), by damped Newton steps."""
    move = np.zeros(len(directions))
    for _ in range(200):
        inverse = 1 / (distances + normals @ move)
        slope = directions.T @ (inverse @ normals)
        hessian = directions.T @ program.code_products(normals, inverse**2) @ directions
        step = solve_semidefinite(hessian, slope)
        decrement = np.sqrt(max(0.0, step @ slope))
        if decrement < 1e-7:
            return move
        move += directions @ step / (1 + decrement)
        if np.abs(move).max() > 1e3 * (1 + distances.max()):
            break
    return np.zeros(len(directions))  # The polytope is unbounded, and has no centre.

"""The dual on some of the terms and some of the weights, written out for HiGHS.

    max Σ_n α_n r_n     with   0 ≤ α_n ≤ cost_n
                               |Σ_i β_it x_ik| ≤ penalty          for each given weight w_tk
                               Σ_i β_i = 0                        with an intercept
                               Σ_{n of row i} α_n / cost_n ≤ 1    if a row pays only for its worst

The weights are the multipliers of the second line, and the intercept those of the third.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from allsvm.runtime.deadline import check_time
from allsvm.runtime.threads import tasks
from allsvm.solvers.lp.highs import LinearProgram, RowRange, minimise
from allsvm.solvers.lp.hinge_terms import HingeTerms
from allsvm.solvers.lp.merged_rows import MergedRows

# The least penalty, beside a typical cost, that does not vanish in HiGHS's tolerance.
SLIGHT_PENALTY = 1e-5


class Iterate(NamedTuple):
    """α (terms,), the weights (outputs, columns) and the intercept (outputs,)."""

    alpha: np.ndarray
    weights: np.ndarray
    intercept: np.ndarray


def solve_restricted(
    terms: HingeTerms,
    rows: MergedRows,
    is_given: np.ndarray,
    penalty: float,
    fit_intercept: bool,
    is_late: Callable[[], bool],
) -> Iterate | None:
    """The weights that are not `is_given` (outputs, columns) are zero. None as for `minimise`."""
    weights, intercept = np.zeros(is_given.shape), np.zeros(len(is_given))
    if not len(terms.rows):
        return Iterate(np.empty(0), weights, intercept)
    # HiGHS's tolerances are absolute, so α is measured in `unit`, and each column in its scale.
    unit = float(np.median(terms.costs))
    if penalty:
        unit = float(np.clip(penalty / rows.scales.max(), SLIGHT_PENALTY * unit, unit))

    ranges, codes = [], terms.codes.T.tocsr()
    for output, columns in enumerate(map(np.flatnonzero, is_given)):
        to_beta = terms.by_row(codes[[output]].toarray()[0])
        for some in (columns[task] for task in tasks(len(columns), terms.n_rows)):
            check_time()
            sums = sparse.csc_array(rows.features[:, some] / rows.scales[some]).T @ to_beta
            limits = penalty / (unit * rows.scales[some])
            ranges.append(_between(-limits, sums, limits))
    if fit_intercept:
        ranges.append(_between(0.0, codes, 0.0))
    if terms.is_max:
        ranges.append(_between(-np.inf, terms.by_row(unit / terms.costs), 1.0))
    optimum = minimise(LinearProgram(-terms.margins, terms.costs / unit, ranges), is_late)
    if optimum is None:
        return None

    weights[is_given], others = np.split(-optimum.multipliers, [np.count_nonzero(is_given)])
    if fit_intercept:
        intercept = others[: len(intercept)]
    return Iterate(np.clip(unit * optimum.x, 0, terms.costs), weights / rows.scales, intercept)


def _between(low: np.ndarray | float, A: sparse.csr_array, high: np.ndarray | float) -> RowRange:
    return RowRange(
        np.full(A.shape[0], low), np.full(A.shape[0], high), A.indptr, A.indices, A.data
    )

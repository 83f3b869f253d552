"""The last step of choosing a block, among those that the workers offer."""

import numpy as np

from allsvm.backends.base import Block, BlockRequest
from allsvm.backends.scored_rows import ScoredRows
from allsvm.problem.program import Problem
from allsvm.runtime.threads import Workers


def block_among(
    candidates: Block, request: BlockRequest, problem: Problem, alpha: np.ndarray
) -> Block:
    """`candidates` joins the blocks that each part of the rows would give for this request."""
    rows = candidates.rows
    if not len(rows) or not np.isfinite(candidates.scores).all():
        raise OverflowError
    # Numbered afresh, so that no step takes longer with more rows in all.
    numbers, keep = np.arange(len(rows)), np.flatnonzero(np.isin(rows, request.keep))
    scored = ScoredRows(numbers, problem.at(rows), alpha.take(rows, axis=0).T, candidates.scores)
    scored.scan(request.intercept, Workers())
    block = scored.block(request._replace(keep=keep))
    return candidates._replace(rows=rows[block.rows], scores=block.scores)

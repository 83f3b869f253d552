"""The last step of choosing a block, for a backend whose rows are not in this process."""

import numpy as np

from allsvm.backends.base import Block, BlockRequest
from allsvm.backends.cpu.cache import ColumnCache
from allsvm.backends.cpu.shard import Shard
from allsvm.kernels.spaces import Space
from allsvm.problem.program import Problem
from allsvm.runtime.threads import Workers

# Candidates for each row of a block, which may grow a little to take all that matter.
CANDIDATES_A_ROW = 2


def block_among(
    candidates: Block, request: BlockRequest, problem: Problem, alpha: np.ndarray, space: Space
) -> Block:
    """The worst violators are one more shard, so the block is chosen by the CPU backend's rule."""
    rows, scores = candidates.rows, candidates.scores
    if not len(rows) or not np.isfinite(scores).all():
        raise OverflowError
    shard = Shard(
        space,
        problem.program.constraints,
        rows,
        rows,  # No points are needed.
        problem.labels[rows],
        problem.bounds[rows],
        alpha.take(rows, axis=0).T,
        scores,
        ColumnCache(np.empty(0), len(rows), 0),
    )
    shard.scan(request.intercept, Workers())
    kept = np.flatnonzero(np.isin(rows, request.keep))  # `places_of` grows with all the rows.
    places = shard.worst(kept, request.size, candidates.violation)
    return candidates._replace(rows=rows[places], scores=scores.take(places, axis=1))

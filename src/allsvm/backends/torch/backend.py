"""The rows, their scores and the kernel cache on a torch device. Only the block leaves it."""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from allsvm.backends.base import Backend, Block, BlockRequest, Scale, changes_from_zero
from allsvm.backends.cpu.cache import ColumnCache
from allsvm.backends.rows import TrainingRows
from allsvm.backends.scored_rows import tie_break
from allsvm.backends.torch.space import DeviceModel, DeviceSpace, device_of, full_precision
from allsvm.kernels.features import Features
from allsvm.kernels.ordering import shuffled_order
from allsvm.model.model import Model
from allsvm.problem.constraints import Constraints
from allsvm.problem.kkt import BOUND_TOLERANCE, FAR
from allsvm.problem.problem import Problem
from allsvm.problem.state import Change
from allsvm.runtime.threads import Workers

Result = TypeVar("Result")

# A larger cache computes fewer columns again, and leaves less for the GPU's other users.
_SHARE_OF_FREE_MEMORY = 0.8
# Tiles, and the temporary arrays of a scan, that may be alive at once.
_TILES_OF_HEADROOM = 6


def cache_room(space: DeviceSpace, value_bytes: int, budget: int, automatic: bool) -> int:
    """Bytes for the cache: on a GPU, most of its free memory, within any budget asked for."""
    if space.device.type != "cuda":
        return budget
    torch.cuda.empty_cache()  # What torch holds in reserve does not count as free.
    free = _SHARE_OF_FREE_MEMORY * torch.cuda.mem_get_info(space.device)[0]
    room = max(0, int(free) - _TILES_OF_HEADROOM * value_bytes * space.values_a_tile)
    return room if automatic else min(budget, room)


class TorchBackend(Backend):
    """See `Backend`; use it in a `with`. The cache outlives a `reset`, and yields to any need."""

    def __init__(
        self, data: TrainingRows, backend: str, cache_bytes: int, cache_is_automatic: bool
    ) -> None:
        self.data, self.device, self.workers = data, device_of(backend), Workers()
        self.cache_bytes, self.cache_is_automatic = cache_bytes, cache_is_automatic
        self._precision = ""
        self._stack = ExitStack()
        self._cached_values, self._most_cached_values = 0, sys.maxsize

    def __enter__(self) -> Self:
        self._stack.enter_context(full_precision(self.device))
        self._stack.callback(self._release, "points")
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def _release(self, *others: str) -> None:
        """Free the state's tensors, and those of these `others` among the attributes."""
        self._cached_values = 0
        for name in ("cache", "scores", "alpha", *others):
            self.__dict__.pop(name, None)
        if self.device.type == "cuda":
            torch.cuda.empty_cache()  # Or torch would keep the cache's memory from other programs.

    def prepare(self, dtype: np.dtype) -> Scale:
        data, kernel = self.data, self.data.kernel
        if self._precision != dtype.name:
            self._release("points")
            self._precision, self._host_space = dtype.name, data.space(dtype)
            self.space = DeviceSpace(data, dtype, self.device)
            self.points = self.space.embed(data.X, data.rows)
        # The host's space knows a kernel's range and rounding, from the norms of its own points.
        norms = self.points.norms.cpu().numpy() * kernel.uses_products
        norms *= kernel.scale**2 if data.has_far_rows else 1
        points = Features(np.empty((len(norms), 0), dtype), None, norms)
        return Scale.of(self._host_space, points, is_split=True)._replace(depth=data.X.shape[1])

    def reset(self, problem: Problem, alpha: np.ndarray) -> None:
        self.problem, self._host_alpha = problem, alpha
        self._despite_full_memory(self._reset, then=lambda: None)

    def _despite_full_memory(
        self, first: Callable[[], Result], then: Callable[[], Result] | None = None
    ) -> Result:
        """`first()`. If memory runs out, that again or `then()`, with an ever smaller cache.

        Memory that was free may be taken by another program, or lie beyond this one's quota.
        """
        has_failed = False
        while True:
            try:
                if not has_failed:
                    return first()
                self._release()
                self._reset()
                return (then or first)()
            except torch.OutOfMemoryError as error:
                if not self._cached_values:
                    error.add_note('The fit needs more even without a cache. Use backend="cpu".')
                    raise
            # Only here, after the handler, has the traceback let go of the old cache.
            half = self._cached_values // 2
            self._most_cached_values = half if half >= len(self.labels) else 0
            has_failed = True

    def _reset(self) -> None:
        problem, alpha, put = self.problem, self._host_alpha, self.space.put
        arrays, flags = problem.constraints[:-3], problem.constraints[-3:]
        # torch indexes with int64 alone.
        wide = [array.astype(np.int64) if array.dtype.kind == "u" else array for array in arrays]
        self.constraints = Constraints._make([*map(put, wide), *flags])
        self.labels, self.row_costs = put(problem.labels), put(problem.row_costs)
        self.alpha = put(alpha.copy())
        self.scores = put(problem.first_scores(np.dtype(np.float64)))
        self._tie_break = put(tie_break(np.arange(len(alpha))))
        if not hasattr(self, "cache"):
            self._cached_values = min(self._cache_values(), self._most_cached_values)
            memory = torch.empty(self._cached_values, dtype=self.space.dtype, device=self.device)
            self.cache = ColumnCache(memory, len(alpha), len(alpha))
        for change in changes_from_zero(problem, alpha):
            self._add(change)

    def _cache_values(self) -> int:
        if self.data.kernel.is_linear:
            return 0
        size = self.scores.element_size()
        room = cache_room(self.space, size, self.cache_bytes, self.cache_is_automatic)
        return min(room // size, len(self.labels) ** 2)

    def _add(self, change: Change) -> None:
        """scores += betaᵀ @ k(changed rows, all rows), from the cache where it has them."""
        order = shuffled_order(len(change.rows))
        rows, beta = change.rows[order], change.beta[order]
        space, n_rows = self.space, len(self.labels)
        if space.kernel.is_linear:
            vectors = self.points.at(space.put(rows))
            # In float64: large multipliers mostly cancel in w.
            moves = space.put(beta.T, torch.float64) @ vectors.features.double()
            self.scores += moves.to(space.dtype) @ self.points.features.T
            return
        columns: Any = self.cache.columns
        slots = self.cache.find(rows)
        found = slots >= 0
        lines, amounts = space.put(slots[found]), space.put(beta[found].T)
        for some, span in space.tiles(len(lines), n_rows):
            self.scores[:, span] += amounts[:, some] @ columns[:, span].index_select(0, lines[some])
        new = rows[~found]
        vectors, amounts = self.points.at(space.put(new)), space.put(beta[~found].T)
        lines = space.put(self.cache.claim(new))
        for some, span in space.tiles(len(new), n_rows):
            tile = space.tile(vectors.at(some), self.points.at(span))
            self.scores[:, span] += amounts[:, some] @ tile
            columns[:, span].index_copy_(0, lines[some], tile[: len(lines[some])])

    def step(self, change: Change | None, request: BlockRequest) -> Block:
        # The solver's multipliers already hold the change, so a new state does too.
        return self._despite_full_memory(
            lambda: self._step(change, request), then=lambda: self._step(None, request)
        )

    def _step(self, change: Change | None, request: BlockRequest) -> Block:
        put = self.space.put
        if change is not None and len(change.rows):
            self.alpha[put(change.rows)] = put(change.alpha)
            self._add(change)
        intercept = put(request.intercept)
        scanned = []
        for span in self.space.batches(len(self.labels), self.problem.constraints.outputs[0].size):
            state = self.labels[span], self.row_costs[span], self.alpha[span]
            scanned.append(scan(self.constraints, *state, self.scores[:, span].T + intercept))
        violations = torch.cat([worst for worst, _ in scanned])
        priority = (violations * self._tie_break).index_fill_(0, put(request.keep), torch.inf)
        rows = priority.topk(min(request.size, len(priority)), sorted=False).indices.sort().values
        return Block(
            rows=rows.cpu().numpy(),
            scores=self.scores.index_select(1, rows).cpu().numpy(),
            violation=max(0.0, float(violations.max())),
            slackness=float(sum(slackness for _, slackness in scanned)),
            is_complete=True,
        )

    def gram(self, rows: np.ndarray) -> np.ndarray:
        def compute() -> np.ndarray:
            points = self.points.at(self.space.put(rows))
            return self.space.tile(points, points).cpu().numpy()

        return self._despite_full_memory(compute)

    def all_scores(self) -> np.ndarray:
        return self.scores.cpu().numpy()

    def correct(self, errors: np.ndarray) -> None:
        # A state that is built again has other errors.
        self._despite_full_memory(lambda: self.scores.sub_(self.space.put(errors)), lambda: None)

    def evaluate(self, model: Model, rows: np.ndarray) -> np.ndarray:
        arguments = self.data.X, np.asarray, self.data.rows[rows]
        return self._despite_full_memory(lambda: DeviceModel(model, self.device)(*arguments))


def scan(
    table: Any, labels: Tensor, row_costs: Tensor, alpha: Tensor, outputs: Tensor
) -> tuple[Tensor, Tensor]:
    """Each row's KKT violation, and the rows' part of the duality gap.

    It is problem/scan.py for tensors, which compiled code cannot read; a test compares the two.
    `table` is a `Constraints` of tensors, `alpha` is (rows, constraints), and `outputs` is
    (rows, working outputs) with the intercept.
    """
    shared = outputs.gather(1, table.shared_outputs[labels]) * table.shared_values[labels]
    places = table.outputs[labels]
    own = outputs.gather(1, places.flatten(1)).view(places.shape) * table.values[labels]
    gradient = table.margins[labels] - shared.sum(dim=1, keepdim=True) - own.sum(dim=2)
    costs, in_use = table.costs[labels], alpha > 0
    below = 1 - max(BOUND_TOLERANCE, 8 * torch.finfo(outputs.dtype).eps)

    def largest(values: Tensor, where: Tensor) -> Tensor:
        return values.masked_fill(~where, -FAR).amax(dim=1)

    if table.is_squared:
        bounds = row_costs[:, None] * costs
        softened = torch.where(bounds > 0, alpha / (2 * bounds), 0)
        losses = bounds * gradient.clamp(min=0) ** 2 - alpha * (gradient - softened / 2)
        rise, fall = largest(gradient - softened, bounds > 0), largest(softened - gradient, in_use)
        return torch.maximum(rise, fall), losses.sum(dtype=torch.float64)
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

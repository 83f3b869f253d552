"""The rows, their scores and the kernel cache on a torch device. Only the block leaves it."""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Self, TypeVar

import numpy as np
import torch

from allsvm.backends.base import Backend, Block, BlockRequest, Scale
from allsvm.backends.candidates import CANDIDATES_A_ROW, block_among
from allsvm.backends.cpu.cache import ColumnCache
from allsvm.backends.rows import TrainingRows
from allsvm.backends.torch.device import device_of, full_precision
from allsvm.backends.torch.model import DeviceModel
from allsvm.backends.torch.space import DeviceSpace
from allsvm.kernels.expansion import shuffled_order
from allsvm.kernels.features import Features
from allsvm.model.model import Model
from allsvm.problem.kkt import FAR, weights_of
from allsvm.problem.program import Constraints, Problem
from allsvm.problem.state import Change
from allsvm.runtime.threads import Workers, spans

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
        self._dtype: np.dtype | None = None
        self._stack = ExitStack()
        self._cached_values, self._most_cached_values = 0, sys.maxsize

    def __enter__(self) -> Self:
        self._stack.enter_context(full_precision(self.device))
        self._stack.callback(self._release)
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def _release(self) -> None:
        self.__dict__.pop("points", None)
        self._release_state()

    def _release_state(self) -> None:
        self._cached_values = 0
        for name in ("cache", "scores", "alpha"):
            self.__dict__.pop(name, None)
        if self.device.type == "cuda":
            torch.cuda.empty_cache()  # Or torch would keep the cache's memory from other programs.

    def prepare(self, dtype: np.dtype) -> Scale:
        data, kernel = self.data, self.data.kernel
        if self._dtype is None or self._dtype != dtype:
            self._release()
            self._dtype, self._host_space = dtype, data.space(dtype)
            self.space = DeviceSpace(kernel, data.shift, data.has_far_rows, dtype, self.device)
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
        self, first: Callable[[], Result], then: Callable[[], Result]
    ) -> Result:
        """`first()`, or if the device runs out of memory, `then()` with an ever smaller cache.

        Memory that was free may be taken by another program, or lie beyond this one's quota.
        """

        def again() -> Result:
            self._release_state()
            self._reset()
            return then()

        attempt = first
        while True:
            try:
                return attempt()
            except torch.OutOfMemoryError as error:
                if not self._cached_values:
                    error.add_note('The fit needs more even without a cache. Use backend="cpu".')
                    raise
            # Only here, after the handler, has the traceback let go of the old cache.
            half = self._cached_values // 2
            self._most_cached_values = half if half >= len(self.labels) else 0
            attempt = again

    def _reset(self) -> None:
        problem, alpha = self.problem, self._host_alpha
        program, put = problem.program, self.space.put
        *arrays, is_max = program.constraints
        arrays = [array.astype(np.int64) if array.dtype.kind == "u" else array for array in arrays]
        self.constraints = Constraints._make([*map(put, arrays), is_max])
        self.labels, self.bounds = put(problem.labels), put(problem.bounds)
        self.alpha = put(alpha.copy())
        self.scores = self.space.zeros(program.n_working, len(alpha))
        # Spreads equal violators, as all rows are at the start, evenly over the classes.
        self._tie_break = put(1 + 0.01 * (np.arange(len(alpha)) * 0.6180339887498949 % 1))
        if not hasattr(self, "cache"):
            self._cached_values = min(self._cache_values(), self._most_cached_values)
            memory = torch.empty(self._cached_values, dtype=self.space.dtype, device=self.device)
            self.cache = ColumnCache(memory, len(alpha), len(alpha))
        support, weights = self._support()
        for span in spans(len(support), 4096):
            self._add(support[span], weights[span])

    def _cache_values(self) -> int:
        if self.data.kernel.is_linear:
            return 0
        size = self.scores.element_size()
        room = cache_room(self.space, size, self.cache_bytes, self.cache_is_automatic)
        return min(room // size, len(self.labels) ** 2)

    def _support(self) -> tuple[np.ndarray, np.ndarray]:
        problem = self.problem
        support = np.flatnonzero(self._host_alpha.any(axis=1))
        support = support[shuffled_order(len(support))]
        weights = np.zeros((len(support), problem.program.n_working))
        alpha = self._host_alpha[support]
        weights_of(problem.program.packed, problem.labels[support], alpha, weights)
        return support, weights

    def _add(self, rows: np.ndarray, weights: np.ndarray) -> None:
        """scores += weightsᵀ @ k(rows, all rows), from the cache where it has them."""
        space, n_rows = self.space, len(self.labels)
        if space.kernel.is_linear:
            vectors = self.points.at(space.put(rows))
            # In float64: large multipliers mostly cancel in w.
            moves = space.put(weights.T, torch.float64) @ vectors.features.double()
            self.scores += moves.to(space.dtype) @ self.points.features.T
            return
        columns: Any = self.cache.columns
        slots = self.cache.find(rows)
        found = slots >= 0
        lines, amounts = space.put(slots[found]), space.put(weights[found].T)
        for some, span in space.tiles(len(lines), n_rows):
            self.scores[:, span] += amounts[:, some] @ columns[:, span].index_select(0, lines[some])
        new = rows[~found]
        vectors, amounts = self.points.at(space.put(new)), space.put(weights[~found].T)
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
            order = shuffled_order(len(change.rows))
            self._add(change.rows[order], change.weights[order])
        intercept = put(request.intercept)
        entries = self.problem.program.constraints.outputs[0].size
        pieces = self.space.batches(len(self.labels), entries)
        scanned = [self._scan(span, intercept) for span in pieces]
        violations = torch.cat([worst for worst, _ in scanned])
        priority = (violations * self._tie_break).index_fill_(0, put(request.keep), torch.inf)
        count = min(CANDIDATES_A_ROW * request.size, len(priority))
        rows = priority.topk(count, sorted=False).indices.sort().values
        candidates = Block(
            rows.cpu().numpy(),
            self.scores.index_select(1, rows).cpu().numpy(),
            max(0.0, float(violations.max())),
            float(sum(slackness for _, slackness in scanned)),
            True,
        )
        return block_among(candidates, request, self.problem, self._host_alpha, self._host_space)

    def _scan(self, span: slice, intercept: Any) -> tuple[Any, Any]:
        """Each row's largest KKT violation, as `scan.scan` defines it, and the rows' slackness."""
        table: Any = self.constraints
        y, alpha, bounds = self.labels[span], self.alpha[span], self.bounds[span, None]
        scores = self.scores[:, span].T + intercept
        shared = scores.gather(1, table.shared_outputs[y]) * table.shared_values[y]
        outputs = table.outputs[y]
        own = scores.gather(1, outputs.flatten(1)).view(outputs.shape) * table.values[y]
        gradient = table.margins[y] - shared.sum(dim=1, keepdim=True) - own.sum(dim=2)
        caps, used = bounds * table.costs[y], alpha > 0
        nearly = 1 - (1e-6 if scores.dtype == torch.float32 else 1e-9)

        def largest(values: Any, where: Any) -> Any:
            return values.masked_fill(~where, -FAR).amax(dim=1)

        fall = largest(-gradient, used)
        if not table.is_max:
            worst = torch.maximum(largest(gradient, alpha < nearly * caps), fall)
            slackness = caps * gradient.clamp(min=0) - alpha * gradient
            return worst, slackness.sum(dtype=torch.float64)
        unused, high = largest(gradient, ~used & (caps > 0)), largest(gradient, used)
        slackness = bounds[:, 0] * torch.maximum(unused, high).clamp(min=0)
        slackness -= (alpha * gradient).sum(dim=1)
        # What a row leaves unused is one more multiplier, whose gradient is zero.
        spare = alpha.sum(dim=1) < nearly * bounds[:, 0]
        high, fall = (torch.where(spare, side.clamp(min=0), side) for side in (high, fall))
        unused = torch.where(spare, unused, unused.clamp(min=0))
        rise = torch.where(used.sum(dim=1) + spare == 1, unused, torch.maximum(unused, high))
        return (rise + fall).clamp(min=-FAR), slackness.sum(dtype=torch.float64)

    def gram(self, rows: np.ndarray) -> np.ndarray:
        def compute() -> np.ndarray:
            points = self.points.at(self.space.put(rows))
            return self.space.tile(points, points).cpu().numpy()

        return self._despite_full_memory(compute, then=compute)

    def measure(self) -> np.ndarray:
        return self.scores.cpu().numpy()

    def correct(self, errors: np.ndarray) -> None:
        def subtract() -> None:
            self.scores -= self.space.put(errors)

        self._despite_full_memory(subtract, then=lambda: None)  # A new state has other errors.

    def evaluate(self, model: Model, rows: np.ndarray) -> np.ndarray:
        def compute() -> np.ndarray:
            return DeviceModel(model, self.device).outputs_at(self.data.X, self.data.rows[rows])

        return self._despite_full_memory(compute, then=compute)

"""A fit's state in a file, so that a fit that was killed can go on."""

import hashlib
import os
import time
import warnings
import zlib
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from scipy import sparse

from allsvm.errors import InputError
from allsvm.kernels.given import values_of
from allsvm.kernels.matrices import sample_of
from allsvm.problem.program import program_of
from allsvm.problem.state import State
from allsvm.runtime.archive import read_archive, reporting_damage, require, write_archive
from allsvm.runtime.atomic import NO_ROOM
from allsvm.solvers.settings import Round
from allsvm.training.one_part import WarmStart, WarmStarts
from allsvm.training.plan import Plan
from allsvm.training.user_arrays import per_row

_KIND = "allsvm checkpoint"
# Between two writes, in seconds, and the most that writing may take. More often loses less work.
_LEAST_PAUSE, _SHARE_OF_TIME = 1.0, 0.03
# The fields of a `WarmStart` that are stored. Each is one array, with the parts end to end.
_ARRAYS = {"places": np.int64, "amounts": np.float64, "intercept": np.float64}


def warn_of_unsaved(path: Path, error: OSError) -> None:
    warnings.warn(
        f"The checkpoint {path} could not be written: {error.strerror or error}. The fit goes on, "
        "but if it is killed before a later write succeeds, it resumes from an earlier state.",
        stacklevel=2,
    )


class Checkpoint:
    """Hears of each round, and writes the state often, and once more when it is closed.

    `starts` has what the file holds for each part. It stays valid while the optimum is the same,
    so the limits, `tol`, the precision and the backend may differ from run to run.
    """

    def __init__(self, path: str | os.PathLike[str], plan: Plan) -> None:
        self.path, self._plan, X, targets = Path(path), plan, plan.data.X, plan.targets
        # Row by row, so that it does not depend on where the rows live, or in which chunks.
        of_data = _digest(X.shape, per_row(X, _row_checksums), targets.codes, targets.sample_weight)
        self._digests = {"data": of_data, "settings": _settings_digest(plan)}
        self.starts: list[WarmStart | None] = [None] * len(plan.parts)
        self._unsaved: dict[int, State] = {}
        self._has_warned = False
        if self.path.is_file() and self.path.stat().st_size:
            self._read()
        self._write(is_first=True)

    def close(self) -> None:
        if self._unsaved:
            self._write()

    def __call__(self, now: Round) -> None:
        self._unsaved[now.part] = now.state
        if time.monotonic() >= self._due:
            self._write()

    def finish(self, starts: WarmStarts) -> None:
        self._unsaved.clear()
        self.starts = list(starts)
        self._write()

    def _write(self, is_first: bool = False) -> None:
        began = time.monotonic()
        try:
            self._write_file()
        except OSError as error:
            # A wrong path is better found now than in an hour. Later, the fit is worth more.
            if is_first and error.errno not in NO_ROOM:
                raise
            if not self._has_warned:
                self._has_warned = True
                warn_of_unsaved(self.path, error)
        ended = time.monotonic()
        self._due = ended + max(_LEAST_PAUSE, (ended - began) / _SHARE_OF_TIME)

    def _write_file(self) -> None:
        # Any multipliers are a valid start, even those of a part that another thread is changing.
        for part, state in self._unsaved.items():
            self.starts[part] = WarmStart.of(state, self._plan.request.C)
        self._unsaved.clear()
        saved = {number: start for number, start in enumerate(self.starts) if start is not None}
        arrays = {"parts": np.array(list(saved), np.int64)}
        for name, dtype in _ARRAYS.items():
            each = [getattr(start, name) for start in saved.values()]
            arrays[name] = np.concatenate([np.empty(0, dtype), *each])
            arrays[f"{name}_ends"] = np.cumsum([len(one) for one in each], dtype=np.int64)
        write_archive(self.path, self._digests, arrays, _KIND)

    def _read(self) -> None:
        way_out = "Name another file, or remove this one to start again."
        try:
            digests, arrays = read_archive(self.path, _KIND)
            with reporting_damage(self.path):
                other = [key for key, digest in self._digests.items() if digests[key] != digest]
                if not other:
                    return self._take(arrays)
        except InputError:
            cause = "is damaged, or is not a checkpoint of this version of allsvm"
            raise InputError(f"{self.path} {cause}. {way_out}") from None
        raise InputError(f"The checkpoint {self.path} was made from other {other[0]}. {way_out}")

    def _take(self, arrays: dict[str, np.ndarray]) -> None:
        """Compiled loops will trust these shapes and indices."""
        plan, fields = self._plan, []
        for name, dtype in _ARRAYS.items():
            require(arrays[name].dtype == dtype and np.isfinite(arrays[name]).all(), name)
            fields.append(np.split(arrays[name], arrays[f"{name}_ends"])[:-1])
        for number, places, amounts, intercept in zip(arrays["parts"], *fields, strict=True):
            part, program = plan.parts[number], program_of(plan.parts[number].table)
            shape = len(plan.rows_of(part)[0]), program.n_constraints
            are_inside = (places >= 0) & (places < shape[0] * shape[1]) & (amounts >= 0)
            require(are_inside.all() and len(places) == len(amounts), "multipliers")
            require(part.penalty == "l1" or intercept.shape == (program.n_working,), "intercept")
            self.starts[number] = WarmStart(shape, places, amounts, intercept, plan.request.C)


def _digest(*arrays: Any) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(f"{np.shape(array)}".encode())
        digest.update(np.asarray(array, np.float64).tobytes())
    return digest.hexdigest()


def _row_checksums(X: Any) -> np.ndarray:
    if X.dtype == object:
        rows: Any = (joblib.hash(row).encode() for row in X)
    elif sparse.issparse(X):
        entries = np.column_stack([X.indices, X.data]).astype(np.float64, copy=False)
        rows = np.split(entries, X.indptr[1:-1])
    else:
        rows = np.ascontiguousarray(X, np.float64)
    return np.fromiter(map(zlib.crc32, rows), np.uint32, X.shape[0])


def _settings_digest(plan: Plan) -> str:
    request, kernel = plan.request, plan.data.kernel
    gamma = np.float32(kernel.gamma)  # "scale" is a sum, whose last digits depend on its order.
    numbers = [request.C, gamma, kernel.degree, kernel.coef0, request.fit_intercept]
    described = [list(kernel.name.encode()), numbers, plan.targets.class_weight]
    if kernel.function is not None:  # A function is known only by its values.
        some = plan.data.X[sample_of(plan.targets.rows, 8)]
        described.append(np.float32(values_of(kernel.function, some, some)))
    if plan.draw is not None:
        described.append(plan.draw.landmarks)
    for table in dict.fromkeys(part.table for part in plan.parts):
        codes = table.codes
        described += [codes.outputs, codes.values, table.margin, table.cost]
        described.append([codes.centred, table.loss == "max"])
        if not table.is_plain:
            described += [
                [table.squared, table.intercept_only, *table.balance],
                np.zeros(0) if table.offsets is None else table.offsets,
            ]
    for part in plan.parts:
        described.append([part.c_scale, part.penalty == "l1", *(part.classes or ())])
    return _digest(*described)

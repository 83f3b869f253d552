"""A fit's state in a file of arrays and JSON, so that a fit that was killed can go on."""

import hashlib
import json
import os
import time
import warnings
import zipfile
import zlib
from pathlib import Path
from typing import Any, Self

import joblib
import numpy as np
from scipy import sparse

from allsvm.errors import InputError
from allsvm.problem.program import program_of
from allsvm.problem.state import State
from allsvm.runtime.atomic import NO_ROOM, atomic_write
from allsvm.solvers.settings import Round
from allsvm.training.arrays import per_row
from allsvm.training.plan import Plan
from allsvm.training.warm_start import WarmStart, WarmStarts

_FORMAT = {"format": "allsvm checkpoint", "version": 1}
_LEAST_PAUSE = 1.0
_SHARE_OF_TIME = 0.03


def warn_of_unsaved(path: Path, error: OSError) -> None:
    warnings.warn(
        f"The checkpoint {path} could not be written: {error.strerror or error}. The fit goes on, "
        "but if it is killed before a later write succeeds, it resumes from an earlier state.",
        stacklevel=2,
    )


class Checkpoint:
    """Hears of each round, and writes the state often, and once more however the `with` ends.

    `starts` has what the file held for each part. It stays valid while the optimum is the same, so
    the limits, `tol`, the precision and the backend may differ from run to run.
    """

    def __init__(self, path: str | os.PathLike[str], plan: Plan) -> None:
        self.path, self._C = Path(path), plan.request.C
        self._identity = {"data": _data_digest(plan), "settings": _settings_digest(plan)}
        self._live: dict[int, State] = {}
        self.starts: list[WarmStart | None] = [None] * len(plan.parts)
        if self.path.is_file() and self.path.stat().st_size:
            self._read(plan)
        self._saved = list(self.starts)
        self._has_warned = False
        self._write(is_first=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._write()

    def __call__(self, now: Round) -> None:
        self._live[now.part] = now.state
        if time.monotonic() >= self._due:
            self._write()

    def finish(self, starts: WarmStarts) -> None:
        self._live.clear()
        self._saved = list(starts)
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
        for part, state in self._live.items():
            self._saved[part] = WarmStart.of(state, self._C)
        self._live.clear()
        saved = {part: start for part, start in enumerate(self._saved) if start is not None}
        header = json.dumps({**_FORMAT, **self._identity})
        starts, empty = saved.values(), np.empty(0, np.int64)
        with atomic_write(self.path) as file:
            np.savez(
                file,
                header=np.frombuffer(header.encode(), np.uint8),
                parts=np.array(list(saved), np.int64),
                counts=np.array([len(start.places) for start in starts], np.int64),
                places=np.concatenate([empty, *(start.places for start in starts)]),
                amounts=np.concatenate([empty, *(start.amounts for start in starts)]),
                sizes=np.array([len(start.intercept) for start in starts], np.int64),
                intercepts=np.concatenate([empty, *(start.intercept for start in starts)]),
            )

    def _read(self, plan: Plan) -> None:
        way_out = "Name another file, or remove this one to start again."
        try:
            with self.path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
                header = dict(json.loads(arrays["header"].tobytes()))
                if any(header[key] != value for key, value in _FORMAT.items()):
                    raise ValueError
                other = [key for key, value in self._identity.items() if header[key] != value]
                if not other:
                    self._take(arrays, plan)
        except PermissionError:
            raise
        except (zipfile.BadZipFile, zlib.error, *_DAMAGE):
            raise InputError(
                f"{self.path} is damaged, or is not a checkpoint of this version of allsvm. "
                + way_out
            ) from None
        if other:
            raise InputError(
                f"The checkpoint {self.path} was made from other {other[0]}. {way_out}"
            )

    def _take(self, arrays: Any, plan: Plan) -> None:
        def cut(name: str, lengths: str, dtype: Any) -> list[np.ndarray]:
            whole = arrays[name].astype(dtype, casting="safe")
            if not np.isfinite(whole).all():
                raise ValueError
            return np.split(whole, np.cumsum(arrays[lengths]))[:-1]

        for number, places, amounts, intercept in zip(
            arrays["parts"],
            cut("places", "counts", np.int64),
            cut("amounts", "counts", np.float64),
            cut("intercepts", "sizes", np.float64),
            strict=True,
        ):
            program = program_of(plan.parts[number].table)
            shape = (len(plan.rows_of(plan.parts[number])[0]), program.n_constraints)
            inside = (places >= 0) & (places < shape[0] * shape[1]) & (amounts >= 0)
            if not inside.all() or len(places) != len(amounts):
                raise ValueError
            if plan.parts[number].penalty == "l2" and intercept.shape != (program.n_working,):
                raise ValueError
            self.starts[number] = WarmStart(shape, places, amounts, intercept, plan.request.C)


_DAMAGE = (ValueError, LookupError, TypeError, AttributeError, EOFError, RuntimeError, OSError)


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


def _data_digest(plan: Plan) -> str:
    """Row by row, so that it does not depend on where the rows live, or in which chunks."""
    targets = plan.targets
    return _digest(
        plan.data.X.shape,
        per_row(plan.data.X, _row_checksums),
        targets.codes,
        targets.sample_weight,
    )


def _settings_digest(plan: Plan) -> str:
    kernel = plan.data.kernel
    # gamma="scale" is a sum, whose last digits depend on its order.
    numbers = [
        plan.request.C,
        np.float32(kernel.gamma),
        kernel.degree,
        kernel.coef0,
        plan.request.fit_intercept,
    ]
    described = [list(kernel.name.encode()), numbers, plan.targets.class_weight]
    if kernel.function is not None:
        some = plan.data.X[plan.targets.rows[:: -(-len(plan.targets.rows) // 8)]]
        values = kernel.function(some, some)
        described.append(np.float32(values.toarray() if sparse.issparse(values) else values))
    if plan.approximation is not None:
        described.append(plan.approximation.landmarks)
    for table in dict.fromkeys(part.table for part in plan.parts):
        codes = table.codes
        described += [codes.outputs, codes.values, table.margin, table.cost]
        described.append([codes.constant, table.loss == "max"])
    for part in plan.parts:
        described.append([part.c_scale, part.penalty == "l1", *(part.classes or ())])
    return _digest(*described)

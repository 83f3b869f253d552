"""What `train --checkpoint` keeps beside the solver's own state, so that no long step is redone."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import joblib

from allsvm.data.readers.dataset import Dataset
from allsvm.data.table_encoder import TableEncoder
from allsvm.errors import InputError
from allsvm.estimators.svc import SVC
from allsvm.runtime.atomic import atomic_write
from allsvm.training.checkpoint import warn_of_unsaved

_MAY_DIFFER = ("backend", "cache_size", "n_jobs", "verbose", "max_iter", "max_time")


class Journal:
    """The results of finished steps, in CHECKPOINT.steps. With no checkpoint it keeps nothing."""

    def __init__(
        self, checkpoint: str | None, rows: Dataset, encoder: TableEncoder, svc: SVC, search: object
    ) -> None:
        """A resumed run must share all of these, but for the hardware and the budget of `svc`."""
        self._checkpoint, self._budget = checkpoint, (svc.max_iter, svc.max_time)
        self._steps: dict[str, Any] = {}
        if checkpoint is None:
            return
        self._path = Path(f"{checkpoint}.steps")
        shared = {
            name: value for name, value in svc.get_params().items() if name not in _MAY_DIFFER
        }
        settings = repr((encoder.get_params(), shared, search))
        fingerprint = joblib.hash((rows.X, rows.y, rows.groups, settings), coerce_mmap=True)
        if self._path.exists():
            try:
                self._steps = dict(json.loads(self._path.read_bytes()))
            except (ValueError, TypeError):
                raise InputError(f"{self._path} is damaged. Remove it to start again.") from None
        if self._steps.setdefault("fingerprint", fingerprint) != fingerprint:
            raise InputError(
                f"The checkpoint {checkpoint} was made from other data or settings. Name another "
                f"file, or remove it and {self._path} to start again."
            )

    def checkpoint(self, step: str) -> str | None:
        """The solver's file for this step."""
        return self._checkpoint and self._checkpoint + f".{step}" * bool(step)

    def remembered(self, step: str, compute: Callable[[], Any]) -> Any:
        """The JSON-able result of a step, computed only if no earlier run finished it."""
        if self._checkpoint is None:
            return compute()
        key = f"{step} {self._budget}"  # Another budget may have cut this step short.
        if key not in self._steps:
            self._steps[key] = compute()
            try:
                with atomic_write(self._path) as file:
                    file.write(json.dumps(self._steps).encode())
            except OSError as error:
                warn_of_unsaved(self._path, error)
            else:
                Path(str(self.checkpoint(step))).unlink(missing_ok=True)
        return self._steps[key]

    def close(self) -> None:
        """Call once the whole run has succeeded."""
        if self._checkpoint is not None:
            self._path.unlink(missing_ok=True)

"""What `train --checkpoint` keeps beside the solver's own state, so that no long step is redone."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import joblib

from allsvm.errors import InputError
from allsvm.runtime.atomic import atomic_write
from allsvm.training.checkpoint import warn_of_unsaved


class Journal:
    """The results of finished steps, in CHECKPOINT.steps. With no checkpoint it keeps nothing."""

    def __init__(self, checkpoint: str | None, *identity: Any) -> None:
        """`identity` is the data and the settings, which a resumed run must share."""
        self._checkpoint = checkpoint
        self._steps: dict[str, Any] = {}
        if checkpoint is None:
            return
        self._path = Path(f"{checkpoint}.steps")
        fingerprint = joblib.hash(identity, coerce_mmap=True)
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
        if step not in self._steps:
            self._steps[step] = compute()
            try:
                with atomic_write(self._path) as file:
                    file.write(json.dumps(self._steps).encode())
            except OSError as error:
                warn_of_unsaved(self._path, error)
            else:
                Path(str(self.checkpoint(step))).unlink(missing_ok=True)
        return self._steps[step]

    def close(self) -> None:
        """Call once the whole run has succeeded."""
        if self._checkpoint is not None:
            self._path.unlink(missing_ok=True)

"""Shows a Dask scheduler that a fit is running.

A scheduler sees only tasks, and calls to actors are none. Without a task it closes at its idle
timeout, and an adaptive cluster starts no worker and retires those that hold the shards.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from distributed import Status, get_worker, secede

_SECONDS_BETWEEN_LOOKS = 0.02


@contextmanager
def kept_busy(client: Any, address: str | None = None) -> Iterator[None]:
    """Keep a task that takes no thread running on this worker, or on any."""
    future = client.submit(allsvm_fit, workers=address, pure=False)
    try:
        yield
    finally:
        future.release()


@contextmanager
def kept_busy_for_a_fit(client: Any) -> Iterator[None]:
    """Lets the tasks end, too: a worker that is closed while one runs logs a warning."""
    with kept_busy(client):
        yield
    time.sleep(4 * _SECONDS_BETWEEN_LOOKS)


def allsvm_fit() -> None:
    """Named for the dashboard. Ends once no client wants it, so also when the driver is killed."""
    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    secede()
    while task.state != "cancelled" and worker.status not in (Status.closing, Status.closed):
        time.sleep(_SECONDS_BETWEEN_LOOKS)

"""A progress bar that shows the gap closing."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from allsvm.solvers.settings import Round


@contextmanager
def progress_bar(tol: float) -> Iterator[Callable[[Round], None]]:
    """Yields the callback that moves a bar on standard error."""
    columns = (TextColumn("Training"), BarColumn(20), TimeElapsedColumn())
    bar = Progress(*columns, TextColumn("{task.description}"), console=Console(stderr=True))
    task = bar.add_task("", total=1.0)
    done = 0.0

    def show(now: Round) -> None:
        nonlocal done
        # The violation falls about geometrically from 1 to `tol`.
        share = math.log(max(now.violation, tol)) / math.log(min(tol, 0.5))
        done = max(done, (now.part + min(max(share, 0.0), 1.0)) / now.n_parts)
        place = f"part {now.part + 1}/{now.n_parts}" if now.n_parts > 1 else f"round {now.number}"
        text = f"{place}  gap {now.gap:.1e}  violation {now.violation:.1e}"
        bar.update(task, completed=done, description=text)

    with bar:
        yield show
        bar.update(task, completed=1.0)

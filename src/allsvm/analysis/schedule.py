"""Running a comparison's contestants one after another, and sharing the time among them."""

import time
import warnings
from collections.abc import Iterator

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from allsvm.analysis.contestant import Contestant, Experiment, fit_and_score
from allsvm.estimators.svc import SVC
from allsvm.runtime.messages import shortened


def run_all(
    experiment: Experiment, contestants: list[Contestant], deadline: float, verbose: bool | None
) -> None:
    """Fill in each contestant's results, or its failure. A warning is passed on only once."""
    console = Console(stderr=True)
    is_watched = console.is_terminal or console.is_jupyter
    columns = TextColumn("Comparing"), BarColumn(20), TimeElapsedColumn()
    step = TextColumn("{task.description}", markup=False)
    hidden = verbose is False or not is_watched
    with Progress(*columns, step, console=console, transient=True, disable=hidden) as bar:
        task, n_folds = bar.add_task("", total=len(contestants)), len(experiment.folds)
        with warnings.catch_warnings(record=True) as caught:
            for number, entry in enumerate(contestants):
                # Nearly twice a fair share, since what a quick machine leaves goes to the next.
                share = 2 / (len(contestants) - number + 1)
                for fold in _run(experiment, entry, deadline, share):
                    text = f"{shortened(entry.name)}, fold {fold + 1} of {n_folds}"
                    bar.update(task, completed=number + fold / n_folds, description=text)
                    if verbose and not is_watched:
                        console.print(text, markup=False, highlight=False)
    for warning in {str(warning.message): warning for warning in caught}.values():
        warnings.warn(warning.message, stacklevel=3)


def _run(experiment: Experiment, entry: Contestant, deadline: float, share: float) -> Iterator[int]:
    """Yields each fold's number as it starts. All take `share` of the time until `deadline`."""
    began, count = time.monotonic(), len(experiment.folds)
    own_deadline = began + (deadline - began) * share
    keeps_time = isinstance(entry.estimator, SVC)
    try:
        for done, fold in enumerate(experiment.folds):
            now = time.monotonic()
            needs = (now - began) / max(done, 1) * (count - done)
            if now + needs > deadline and not (done and keeps_time):
                raise TimeoutError("There was no time left for it. Raise the time budget.")
            yield done
            seconds = (own_deadline - now) / (count - done)
            entry.outcomes.append(fit_and_score(experiment, entry, fold, seconds))
    except Exception as error:  # Whatever one contestant does, the others' results are kept.
        entry.outcomes, entry.failure = [], str(error) or type(error).__name__

"""`allsvm.compare`: who takes part, and how the time is shared among them."""

import math
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from sklearn.base import clone, is_classifier
from sklearn.metrics import get_scorer
from sklearn.utils import check_random_state, indexable
from sklearn.utils.validation import column_or_1d

from allsvm.analysis.folds import outer_folds
from allsvm.analysis.label_copies import note_label_copies
from allsvm.analysis.result import Comparison
from allsvm.analysis.trial import Contestant, Study, chance_scores, run_trial
from allsvm.data.table_encoder import TableEncoder
from allsvm.errors import DataNote
from allsvm.estimators.parameters import check_parameters
from allsvm.estimators.scoring import needs_probabilities
from allsvm.estimators.svc import SVC
from allsvm.machines import Machine, Unified, resolve
from allsvm.plots.classifiers import by_name
from allsvm.plots.style import shortened
from allsvm.training.arrays import in_one_order, on_host
from allsvm.training.targets import Targets, checked_targets
from allsvm.tuning.copies import find_copies, find_copies_in_table
from allsvm.tuning.folds import checked_groups

# The quickest first, so that the time they leave passes on to the slow ones. The linear programs
# are left out: with a nonlinear kernel, one of their fits costs more than another's whole search.
DEFAULT_MACHINES = (
    "unified",
    "weston-watkins",
    "vapnik",
    "guermeur",
    "bredensteiner-bennett",
    "bayes",
    "crammer-singer",
    "ovo",
    "ovr",
    "lee-lin-wahba",
    "ecoc",
    "k-svcr",
)
BUDGET_SECONDS = 540.0


def compare(
    X: Any,
    y: Any,
    machines: Mapping[str, Any] | Sequence[Any] = DEFAULT_MACHINES,
    *,
    cv: Any = 5,
    repeats: int = 1,
    groups: Any = None,
    scoring: str | Callable[..., float] | None = "accuracy",
    C: float | None = None,
    gamma: float | str | None = None,
    estimator: Any = None,
    encoder: Any = "auto",
    max_time: float | None = BUDGET_SECONDS,
    random_state: Any = 0,
    verbose: bool | None = None,
) -> Comparison:
    """Tune each machine inside the training folds, and score them all on the same held-out rows.

    Parameters
    ----------
    machines : a list, or a dict by name
        Names and `Machine` objects are tuned. Any scikit-learn classifier may join as a baseline,
        and is fitted as it is. By default, every machine but the two linear programs.
    cv : a number of shuffled, stratified folds, a scikit-learn splitter, or (train, test) pairs
    repeats : how many times to shuffle that number of folds anew, for a steadier verdict
    groups : (rows,), such as the patient. No split, outer or inner, parts a group.
        Nor do shuffled folds part a row from its copies.
    scoring : a scikit-learn scorer or its name, which tuning maximises too
    C : fit every machine at this one C and one gamma, with no search, as the paper does
    gamma : keep this gamma. Without `C`, only C is then tuned.
    estimator : an `SVC` that gives the kernel and the other parameters
    encoder : a transformer that each fold learns from its own training rows, or None
        "auto" is a `TableEncoder`, which standardises numbers and encodes categories.
    max_time : seconds for the whole comparison, or None. The result names what was cut short.
    verbose : whether to show progress. By default, on a terminal and in a notebook.
    """
    began = time.monotonic()
    if max_time is not None and not max_time > 0:
        raise ValueError(f"max_time must be None or seconds above 0; found {max_time!r}.")
    X, y, groups = in_one_order(X, y, groups)
    y = column_or_1d(y)
    X, y, groups = indexable(on_host(X), y, groups)
    targets = checked_targets(y, None, None, len(y))
    groups = None if groups is None else checked_groups(groups, len(y))
    is_seed = isinstance(random_state, int | np.integer | None)
    seed = int(random_state or 0) if is_seed else check_random_state(random_state).randint(2**30)
    svc = _template(estimator, C, gamma, seed)
    if isinstance(encoder, str) and encoder == "auto":
        encoder = None if callable(svc.kernel) else TableEncoder()
    if svc.kernel == "precomputed":
        copies = find_copies(np.asarray(X), targets, is_kernel=True)
    else:
        encoder, copies = _survey(encoder, X, y, targets)
    folds = outer_folds(cv, repeats, X, y, groups, copies, seed)
    scoring = scoring or "accuracy"
    study = Study(X, y, groups, copies, folds, encoder, get_scorer(scoring), seed)
    if needs_probabilities(study.scorer):
        svc.set_params(probability=True)
    tuning = {"scoring": scoring, "gammas": None if gamma is None else [gamma]}
    entries = _contestants(by_name(machines), svc, tuning if C is None else None)

    deadline = began + (max_time or math.inf)
    with _progress(len(entries), verbose) as show, _each_warning_once():
        for done, entry in enumerate(entries):
            # Nearly twice a fair share, since what a quick machine leaves goes to those after it.
            _run(study, entry, deadline, 2 / (len(entries) - done + 1), show)
    if not any(entry.trials for entry in entries):
        raise ValueError(f"No machine finished. {entries[0].name}: {entries[0].failure}")
    return Comparison(
        entries,
        y,
        groups,
        copies,
        folds,
        chance_scores(study),
        scoring if isinstance(scoring, str) else "score",
        kernel=svc.kernel if isinstance(svc.kernel, str) else "custom",
        fixed_C=C,
        n_classes=len(targets.classes),
        seconds=time.monotonic() - began,
    )


def _template(estimator: Any, C: float | None, gamma: float | str | None, seed: int) -> Any:
    svc = SVC(random_state=seed) if estimator is None else clone(estimator)
    if not isinstance(svc, SVC):
        raise ValueError("estimator must be an allsvm.SVC. Put other classifiers among machines.")
    svc.set_params(**{name: v for name, v in {"C": C, "gamma": gamma}.items() if v is not None})
    check_parameters(svc)
    return svc.set_params(verbose=False, warm_start=False)


def _survey(encoder: Any, X: Any, y: np.ndarray, targets: Targets) -> tuple[Any, Any]:
    """The encoder for the folds, and the copies of rows, which may differ in a column left out."""
    if encoder is None:
        note_label_copies(X, y)
        return None, find_copies(X, targets)
    is_table, is_ours = isinstance(X, pd.DataFrame), isinstance(encoder, TableEncoder)
    if is_ours and is_table and encoder.kinds and set(encoder.kinds) <= set(X.columns):
        copies = find_copies_in_table(X, encoder.kinds, targets)
    else:
        fitted = clone(encoder).fit(X, y)
        with warnings.catch_warnings(action="ignore", category=DataNote):
            copies = find_copies(fitted.transform(X), targets)
        if is_ours:  # Chosen once, so that no fold keeps a date that a model of all rows would not.
            encoder = clone(encoder).set_params(kinds=fitted.kinds_ or None)
    if is_ours:
        first = (encoder.origin or {}).get("index_base", 0)
        is_named = is_table and X.columns.inferred_type == "string"
        note_label_copies(X.loc[:, X.columns.isin(encoder.kinds)] if is_named else X, y, first)
    return encoder, copies


def _contestants(
    named: dict[str, Any], svc: Any, tuning: dict[str, Any] | None
) -> list[Contestant]:
    """Tuning C makes the unified machines one, so the first of them stands for the others."""
    machines: list[Contestant] = []
    baselines = []
    for name, given in named.items():
        if not isinstance(given, str | Machine):
            if isinstance(given, type) or not (hasattr(given, "fit") and is_classifier(given)):
                raise ValueError(f"{given!r} is not a machine, its name or a classifier object.")
            baselines.append(Contestant(name, given))
            continue
        machine = resolve(given)
        family = next((other for other in machines if isinstance(other.machine, Unified)), None)
        if tuning is not None and family is not None and isinstance(machine, Unified):
            family.twins[name] = machine
            continue
        model = clone(svc).set_params(machine=machine)
        machines.append(Contestant(name, model, machine, tuning))
    # Baselines last: nothing can stop one in mid-fit, so it could spend the others' time.
    return machines + baselines


def _run(
    study: Study,
    entry: Contestant,
    deadline: float,
    share: float,
    show: Callable[[str, float], None],
) -> None:
    """Fill in the entry's trials, within its `share` of the time until `deadline`."""
    began, count = time.monotonic(), len(study.folds)
    own_deadline = began + (deadline - began) * share
    keeps_time = isinstance(entry.estimator, SVC)
    try:
        for done, fold in enumerate(study.folds):
            now = time.monotonic()
            needs = (now - began) / max(done, 1) * (count - done)
            if now + needs > deadline and not (done and keeps_time):
                raise TimeoutError("There was no time left for it. Raise the time budget.")
            show(f"{shortened(entry.name)}, fold {done + 1} of {count}", 0)
            seconds = (own_deadline - now) / (count - done)
            entry.trials.append(run_trial(study, entry, fold, seconds))
            show("", 1 / count)
    except Exception as error:  # Whatever one contestant does, the others' results are kept.
        show("", 1 - len(entry.trials) / count)
        entry.trials, entry.failure = [], str(error) or type(error).__name__


@contextmanager
def _progress(total: int, verbose: bool | None) -> Iterator[Callable[[str, float], None]]:
    console = Console(stderr=True)
    is_watched = console.is_terminal or console.is_jupyter
    columns = TextColumn("Comparing"), BarColumn(20), TimeElapsedColumn()
    step = TextColumn("{task.description}", markup=False)
    hidden = verbose is False or not is_watched
    with Progress(*columns, step, console=console, transient=True, disable=hidden) as bar:
        task = bar.add_task("", total=total)

        def show(text: str, advance: float) -> None:
            bar.update(task, advance=advance, description=text or None)
            if text and verbose and not is_watched:
                console.print(text, markup=False, highlight=False)

        yield show


@contextmanager
def _each_warning_once() -> Iterator[None]:
    with warnings.catch_warnings(record=True) as caught:
        yield
    for warning in {str(warning.message): warning for warning in caught}.values():
        warnings.warn(warning.message, stacklevel=4)

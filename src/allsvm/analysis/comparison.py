"""`allsvm.compare`: who takes part, how they share the time, and the object that it returns."""

import math
import os
import textwrap
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from scipy import sparse
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.utils import check_random_state, indexable
from sklearn.utils.validation import column_or_1d

from allsvm.analysis import report, wording
from allsvm.analysis.experiment import Contestant, Experiment, fit_and_score, outer_folds
from allsvm.analysis.results import Results
from allsvm.analysis.text_table import text_table
from allsvm.data.readers.label_copies import note_label_copies
from allsvm.data.table_encoder import TableEncoder
from allsvm.errors import DataNote
from allsvm.estimators.input_checks import check_parameters
from allsvm.estimators.scoring import (
    NEG_MEAN_MISS,
    default_scoring,
    needs_probabilities,
    safest_class,
    scorer_for,
)
from allsvm.estimators.svc import SVC
from allsvm.kernels.named import kernel_class
from allsvm.machines import Machine, Unified, resolve
from allsvm.plots.classifiers import by_name
from allsvm.runtime.atomic import atomic_write
from allsvm.runtime.messages import shortened
from allsvm.training.targets import Targets, checked_targets, ordered_categories
from allsvm.training.user_arrays import in_one_order, on_host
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


class Comparison(Results):
    """Print it, or leave it last in a notebook's cell. `to_html` writes the full report.

    Attributes
    ----------
    table : DataFrame, with a row for each machine, the best first
    scores : DataFrame of each machine's score on each fold
    verdict : the conclusion, in plain words
    best : the machine with the highest mean score, however slight its lead
    winner : `best` if it really beats chance and every other machine, else None
    chance : the mean score of guessing. NaN, and not tested, if the scorer cannot score a guess.
    folds : the (train, test) rows of each outer fold
    """

    @property
    def verdict(self) -> str:
        return " ".join(wording.verdict(self))

    @property
    def notes(self) -> list[str]:
        """What a reader of the table should know."""
        return wording.notes(self)

    def to_html(self, path: str | os.PathLike[str] | None = None, *, title: str = "") -> str:
        """The report, as one self-contained page. It is also written to `path`, if given."""
        page = report.page(self, title)
        if path is not None:
            with atomic_write(path) as file:
                file.write(page.encode(errors="replace"))
        return page

    def __repr__(self) -> str:
        rows = wording.cells(self)
        table = text_table(["", *rows.columns[1:]], rows.to_numpy())
        paragraphs = self.verdict, wording.method(self), *self.notes
        first, *rest = (textwrap.fill(text, 100) for text in paragraphs)
        terms = [f"{term} = {meaning}" for term, meaning in wording.glossary(self)]
        terms = [textwrap.fill(text, 100, subsequent_indent="  ") for text in terms]
        return "\n".join([first, "", *table, "", *rest, "", *terms])

    def _repr_html_(self) -> str:
        return report.summary(self)


def compare(
    X: Any,
    y: Any,
    machines: Mapping[str, Any] | Sequence[Any] = DEFAULT_MACHINES,
    *,
    cv: Any = 5,
    repeats: int = 1,
    groups: Any = None,
    scoring: str | Callable[..., float] | None = None,
    C: float | None = None,
    gamma: float | str | None = None,
    estimator: SVC | None = None,
    encoder: BaseEstimator | str | None = "auto",
    max_time: float | None = BUDGET_SECONDS,
    random_state: Any = 0,
    verbose: bool | None = None,
) -> Comparison:
    """Tune each machine inside the training folds, and score them all on the same held-out rows.

    Parameters
    ----------
    machines : a list, or a dict by name
        Names and `Machine` objects are tuned. Any scikit-learn classifier may join as a baseline,
        and is fitted as it is. By default, those of `DEFAULT_MACHINES`.
    cv : a number of shuffled, stratified folds, a scikit-learn splitter, or (train, test) pairs
    repeats : how many times to shuffle that number of folds anew, for a steadier verdict
    groups : (rows,), such as the patient. No split, outer or inner, parts a group.
        Nor do shuffled folds part a row from its copies.
    scoring : a scikit-learn scorer or its name, which tuning maximises too
        None is accuracy, but "neg_mean_cost" with costs, and "neg_mean_miss" where y is an ordered
        category and the ordinal machine takes part.
    C : fit every machine at this one C and one gamma, with no search, as the paper does
    gamma : keep this gamma. Without `C`, only C is then tuned.
    estimator : an `SVC` that gives the kernel and the other parameters
    encoder : a transformer that each fold learns from its own training rows, or None
        "auto" is a `TableEncoder`, which scales numbers and encodes categories.
    max_time : seconds for the whole comparison, or None. The result names what was cut short.
    verbose : whether to show progress. By default, on a terminal and in a notebook.
    """
    began = time.monotonic()
    if max_time is not None and not max_time > 0:
        raise ValueError(f"max_time must be None or seconds above 0; found {max_time!r}.")
    X, y, groups = in_one_order(X, y, groups)
    as_given, y = y, column_or_1d(np.asarray(y))
    X, y, groups = indexable(on_host(X), y, groups)
    groups = None if groups is None else checked_groups(groups, len(y))
    is_seed = isinstance(random_state, int | np.integer | None)
    seed = int(random_state or 0) if is_seed else check_random_state(random_state).randint(2**30)
    svc = _template(estimator, C, gamma, seed)
    named = by_name(machines)
    ours = [given for given in named.values() if isinstance(given, str | Machine)]
    scoring = scoring or default_scoring(svc, [] if ordered_categories(as_given) is None else ours)
    targets = checked_targets(as_given, None, None, len(y), svc.costs, scoring == NEG_MEAN_MISS)
    if targets.costs is not None:  # By label, as a fold may lack a class.
        svc.set_params(costs=pd.DataFrame(targets.costs, targets.classes, targets.classes))
    kernel = kernel_class(svc.kernel)
    if isinstance(encoder, str) and encoder == "auto":
        scale = "max" if kernel.needs_non_negative and not sparse.issparse(X) else "auto"
        encoder = None if kernel.is_given else TableEncoder(scale=scale)
    if kernel.is_precomputed:
        copies = find_copies(np.asarray(X), targets, is_kernel=True)
    else:
        encoder, copies = _settle_columns(encoder, X, y, targets)
    folds = outer_folds(cv, repeats, X, y, groups, copies, seed)
    scorer = scorer_for(scoring, targets)
    experiment = Experiment(X, y, targets.grades, groups, copies, folds, encoder, scorer, seed)
    if needs_probabilities(experiment.scorer):
        svc.set_params(probability=True)
    tuning = {"scoring": scoring, "gammas": None if gamma is None else [gamma]}
    contestants = _contestants(named, svc, tuning if C is None else None)

    _run_all(experiment, contestants, began + (max_time or math.inf), verbose)
    if not any(entry.outcomes for entry in contestants):
        raise ValueError(f"No machine finished. {contestants[0].name}: {contestants[0].failure}")
    return Comparison(
        contestants,
        y,
        groups,
        copies,
        folds,
        experiment.chance_scores(safest_class(scoring, targets)),
        scoring if isinstance(scoring, str) else "score",
        kernel=svc.kernel if isinstance(svc.kernel, str) else "custom",
        loss=svc.loss,
        fixed_C=C,
        n_classes=len(targets.classes),
        seconds=time.monotonic() - began,
    )


def _template(estimator: SVC | None, C: float | None, gamma: float | str | None, seed: int) -> SVC:
    svc = SVC(random_state=seed) if estimator is None else clone(estimator)
    if not isinstance(svc, SVC):
        raise ValueError("estimator must be an allsvm.SVC. Put other classifiers among machines.")
    svc.set_params(**{name: v for name, v in {"C": C, "gamma": gamma}.items() if v is not None})
    check_parameters(svc)
    return svc.set_params(verbose=False, warm_start=False)


def _settle_columns(
    encoder: BaseEstimator | None, X: Any, y: np.ndarray, targets: Targets
) -> tuple[BaseEstimator | None, np.ndarray | None]:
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
    named: dict[str, Any], svc: SVC, tuning: dict[str, Any] | None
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
            family.equivalents[name] = machine
            continue
        model = clone(svc).set_params(machine=machine)
        machines.append(Contestant(name, model, machine, tuning))
    # Baselines last: nothing can stop one in mid-fit, so it could spend the others' time.
    return machines + baselines


def _run_all(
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

"""The fits behind `train`: on all rows for the model, and on parts of them for its scores."""

import json
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from statistics import median_low
from typing import Any, NamedTuple

import joblib
import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from allsvm.analysis.scores import rare_classes, score_predictions
from allsvm.cli import terminal
from allsvm.cli.machine_choice import choose_machine, set_aside_other_machine
from allsvm.cli.stakes import Stakes
from allsvm.data.feature_encoding import FeatureMatrix
from allsvm.data.readers.dataset import Dataset
from allsvm.data.table_encoder import TableEncoder
from allsvm.errors import DataNote, InputError
from allsvm.estimators.tuned import TunedSVC
from allsvm.runtime.atomic import atomic_write
from allsvm.runtime.messages import counted, listed, note
from allsvm.training.checkpoint import warn_of_unsaved
from allsvm.tuning.copies import copies_note, find_copies_in_table
from allsvm.tuning.folds import Split, keeps_whole, splits_apart

_MAY_DIFFER = ("backend", "cache_size", "n_jobs", "verbose", "max_iter", "max_time")
N_FOLDS = 5
MOST_ROWS_FOR_FOLDS = 5_000


class Journal:
    """Finished searches and folds, kept in CHECKPOINT.steps so that a resumed run redoes none."""

    def __init__(
        self, checkpoint: str | None, rows: Dataset, encoder: TableEncoder, svm: Any, search: object
    ) -> None:
        """A resumed run must share all of these, but for the hardware and the budget of `svm`."""
        self._checkpoint, self._budget = checkpoint, (svm.max_iter, svm.max_time)
        self._steps: dict[str, Any] = {}
        if checkpoint is None:
            return
        self._path = Path(f"{checkpoint}.steps")
        shared = svm.get_params() | dict.fromkeys(_MAY_DIFFER)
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
            for fold in range(1, N_FOLDS + 1):  # A report may have fitted a finished fold again.
                Path(str(self.checkpoint(f"fold{fold}"))).unlink(missing_ok=True)


class Fitted(NamedTuple):
    """A model, and what was chosen on the way to it, as --json gives that."""

    model: Pipeline
    tuning: dict[str, Any] | None
    machine_choice: dict[str, Any] | None


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Everything that is learned from rows, so that a fold can learn it from its own.

    This one is a classifier's.
    """

    encoder: TableEncoder
    estimator: Any
    scoring: str  # of the search, and of the choice of a machine
    search: dict[str, Any] | None  # the other parameters of TunedSVC or TunedSVR
    journal: Journal
    stakes: Stakes = field(default_factory=Stakes)
    chooses_machine: bool = False

    def fit(self, rows: Dataset, step: str = "") -> Fitted:
        """`step` names a fold, and is empty for all rows."""
        encoder, estimator = clone(self.encoder), self._suited(clone(self.estimator), rows)
        X = encoder.fit_transform(rows.X)
        if step:
            estimator.set_params(verbose=False)
        found = choice = None
        if self.chooses_machine:
            choose = partial(self._choose_machine, estimator, X, rows)
            choice = self.journal.remembered(f"machine {step}", choose)
            estimator.set_params(machine=choice["machine"])
        if self.search is not None:
            search = partial(self._search, estimator, X, rows)
            found = self.journal.remembered(f"search {step}", search)
            estimator.set_params(**found["best_params"])
        name, fitted = self._fitted(estimator, encoder, X, rows, step)
        model = Pipeline([("encoder", encoder), (name, fitted.set_params(verbose=False))])
        return Fitted(model, found, choice)

    def _suited(self, svc: Any, rows: Dataset) -> Any:
        classes = np.unique(rows.y)  # A fold can lack some.
        if isinstance(svc.class_weight, dict):
            svc.class_weight = {label: svc.class_weight[label] for label in classes}
        return svc.set_params(costs=self.stakes.cost_matrix(classes))

    def _choose_machine(self, svc: Any, X: FeatureMatrix, rows: Dataset) -> dict[str, Any]:
        """Before any search, as one for each machine would take twice as long."""
        grids = self.search or {}
        middle = {
            name: median_low(grids[f"{name}s"]) for name in ("C", "gamma") if f"{name}s" in grids
        }
        svc = clone(svc).set_params(**middle)
        with _status(svc, "Trying two machines"):
            return choose_machine(svc, X, self.stakes.graded(rows.y), rows.groups, self.scoring)

    def _fitted(
        self, svc: Any, encoder: TableEncoder, X: FeatureMatrix, rows: Dataset, step: str
    ) -> tuple[str, Any]:
        """The last step of the model's pipeline."""
        checkpoint, y = self.journal.checkpoint(step), self.stakes.graded(rows.y)
        fit = partial(svc.fit, X, y, groups=rows.groups, checkpoint=checkpoint)
        try:
            return "svc", fit()
        except InputError:
            if self.chooses_machine and set_aside_other_machine(checkpoint, svc, X, y):
                return "svc", fit()
            raise

    def _search(self, estimator: Any, X: FeatureMatrix, rows: Dataset) -> dict[str, Any]:
        with _status(estimator, "Searching for the best settings"):
            search, best = self._searched(clone(estimator).set_params(verbose=False), X, rows)
        return {
            "best_params": best,
            "best_score": float(search.best_score_),
            "scoring": self.scoring,
            "points": len(search.cv_results_["params"]),
        }

    def _searched(self, svc: Any, X: FeatureMatrix, rows: Dataset) -> tuple[Any, dict[str, Any]]:
        """The finished search, and its best point as the options would give it."""
        assert self.search is not None
        search = TunedSVC(svc, scoring=self.scoring, refit=False, **self.search)
        return search, search.fit(X, self.stakes.graded(rows.y), groups=rows.groups).best_params_

    def for_scoring(self, fitted: Any) -> "Recipe":
        """Without the cost of probabilities, unless the `fitted` SVC predicts by them."""
        overrules = fitted.calibration_ is not None and fitted.calibration_.overrules
        estimator = clone(self.estimator).set_params(probability=bool(overrules))
        return replace(self, estimator=estimator)

    def predict_fold(self, training: Dataset, tested: Dataset, fit: "FoldFit") -> list[Any]:
        """As JSON can hold them."""
        if len(set(training.y)) == 1:
            return [str(training.y[0])] * len(tested.y)
        return fit().predict(tested.X).tolist()

    def scores_of(self, found: "HeldOut") -> dict[str, Any]:
        """Under the names that --json gives them."""
        if rare := rare_classes(found.dataset.y, found.units, found.n_folds):
            unit = "distinct rows" if found.dataset.groups is None else "groups"
            note(
                f"The score is unreliable for {counted(len(rare), 'class', 'classes')} with fewer "
                f"{'rows' if found.units is None else unit} than the {found.n_folds} folds: "
                f"{listed(rare)}."
            )
        return score_predictions(found.y, found.predicted, found.units_of_rows)


def _status(estimator: Any, text: str) -> AbstractContextManager[object]:
    return terminal.status(text) if estimator.verbose else nullcontext()


# Gives the model of a fold's training rows.
FoldFit = Callable[[], Pipeline]


@dataclass(frozen=True)
class HeldOut:
    """Predictions of rows by models that never saw them."""

    dataset: Dataset
    splits: list[Split]  # those that were scored: all of `n_folds`, or the first
    n_folds: int
    predicted: np.ndarray  # for the `rows`
    units: np.ndarray | None  # (rows of the data set,), the groups or copies that no split parts
    how: dict[str, str]
    fits: list[FoldFit]  # of the `splits`

    @property
    def rows(self) -> np.ndarray:
        return np.concatenate([test for _, test in self.splits])

    @property
    def y(self) -> np.ndarray:
        return self.dataset.y[self.rows]

    @property
    def units_of_rows(self) -> np.ndarray | None:
        return None if self.units is None else self.units[self.rows]

    def models_and_rows(self) -> Iterator[tuple[Pipeline, Dataset]]:
        """Each split's model, and the rows that it never saw. One that was not kept is refitted."""
        for fit, (training, test) in zip(self.fits, self.splits, strict=True):
            if len(set(self.dataset.y[training])) > 1:
                yield fit(), self.dataset.rows(test)


def held_out(recipe: Recipe, dataset: Dataset, seed: int, keeps_models: bool = False) -> HeldOut:
    """Repeats the recipe on parts of the rows, to predict the others."""
    targets = dataset.targets()
    copies = find_copies_in_table(dataset.X, dataset.schema.kinds, targets)
    splits = splits_apart(targets, dataset.groups, copies, N_FOLDS, seed)
    units = copies if dataset.groups is None else dataset.groups
    if copies is not None:
        note(copies_note(copies, keeps_whole(splits, copies)))
    # With few groups, the one or two in a hold-out would say little about the others.
    few_groups = units is not None and len(np.unique(units)) <= 50
    n_folds, use_folds = len(splits), len(dataset.y) <= MOST_ROWS_FOR_FOLDS or few_groups
    splits = splits[: n_folds if use_folds else 1]

    def fit_fold(training: np.ndarray, step: str) -> Pipeline:
        with _without_notes():
            return recipe.fit(dataset.rows(training), step).model

    def predict_fold(split: Split, fit: FoldFit) -> list[Any]:
        with _without_notes():
            return recipe.predict_fold(dataset.rows(split[0]), dataset.rows(split[1]), fit)

    predicted, fits = [], list[FoldFit]()
    for fold, split in enumerate(splits, 1):
        fit = partial(fit_fold, split[0], step := f"fold{fold}")
        fits.append(cache(fit) if keeps_models else fit)
        doing = "Checking on " + (f"fold {fold} of {n_folds}" if use_folds else "a hold-out")
        with terminal.status(doing):
            predicted += recipe.journal.remembered(step, partial(predict_fold, split, fits[-1]))

    if use_folds:
        nested = "nested " if recipe.search is not None else ""
        method, words = "cross-validation", f"{nested}{n_folds}-fold cross-validation"
    else:
        method, words = "hold-out", f"a hold-out of {counted(len(splits[0][1]), 'row')}"
    by = "by group, " if dataset.groups is not None else "stratified, " * (targets.values is None)
    how = {"method": method, "description": f"{words} (shuffled, {by}seed {seed})"}
    return HeldOut(dataset, splits, n_folds, np.array(predicted), units, how, fits)


def _without_notes() -> AbstractContextManager[object]:
    """A note would be of categories that only this fold lacks."""
    return warnings.catch_warnings(action="ignore", category=DataNote)

"""The fits behind `train`: on all rows for the model, and on parts of them for its scores."""

import json
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from sklearn.base import clone, is_regressor
from sklearn.pipeline import Pipeline

from allsvm.analysis.scores import rare_classes, score_predictions
from allsvm.cli import terminal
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


@dataclass(frozen=True)
class Recipe:
    """Everything that is learned from rows, so that a fold can learn it from its own.

    This one is a classifier's.
    """

    encoder: TableEncoder
    estimator: Any
    search: dict[str, Any] | None  # the parameters of TunedSVC or TunedSVR
    journal: Journal

    def fit(self, rows: Dataset, step: str = "") -> tuple[Pipeline, dict[str, Any] | None]:
        """The model, and what the search found. `step` names a fold, and is empty for all rows."""
        encoder, estimator = clone(self.encoder), self._suited(clone(self.estimator), rows)
        X = encoder.fit_transform(rows.X)
        if step:
            estimator.set_params(verbose=False)
        found = None
        if self.search is not None:
            search = partial(self._search, estimator, X, rows)
            found = self.journal.remembered(f"search {step}", search)
            estimator.set_params(**found["best_params"])
        name, fitted = self._fitted(estimator, encoder, X, rows, step)
        return Pipeline([("encoder", encoder), (name, fitted.set_params(verbose=False))]), found

    def _suited(self, svc: Any, rows: Dataset) -> Any:
        if isinstance(svc.class_weight, dict):  # A fold can lack a class.
            svc.class_weight = {label: svc.class_weight[label] for label in np.unique(rows.y)}
        return svc

    def _fitted(
        self, svc: Any, encoder: TableEncoder, X: FeatureMatrix, rows: Dataset, step: str
    ) -> tuple[str, Any]:
        """The last step of the model's pipeline."""
        checkpoint = self.journal.checkpoint(step)
        return "svc", svc.fit(X, rows.y, groups=rows.groups, checkpoint=checkpoint)

    def _search(self, estimator: Any, X: FeatureMatrix, rows: Dataset) -> dict[str, Any]:
        with terminal.status("Searching for C and gamma") if estimator.verbose else nullcontext():
            search, best = self._searched(clone(estimator).set_params(verbose=False), X, rows)
        return {
            "best_params": best,
            "best_score": float(search.best_score_),
            "scoring": search.scoring or ("r2" if is_regressor(search) else "accuracy"),
            "points": len(search.cv_results_["params"]),
        }

    def _searched(self, svc: Any, X: FeatureMatrix, rows: Dataset) -> tuple[Any, dict[str, Any]]:
        """The finished search, and its best point as the options would give it."""
        assert self.search is not None
        search = TunedSVC(svc, refit=False, **self.search).fit(X, rows.y, groups=rows.groups)
        return search, search.best_params_

    def for_scoring(self, fitted: Any) -> "Recipe":
        """Without the cost of probabilities, unless the `fitted` SVC predicts by them."""
        overrules = fitted.calibration_ is not None and fitted.calibration_.overrules
        estimator = clone(self.estimator).set_params(probability=bool(overrules))
        return replace(self, estimator=estimator)

    def held_out_scores(self, dataset: Dataset, seed: int) -> dict[str, Any]:
        """Those of models that never saw the rows that they predict, and how those were chosen."""
        classes = np.unique(dataset.y)

        def predict(training: Dataset, tested: Dataset, step: str) -> list[int]:
            if len(set(training.y)) == 1:
                return [int(np.searchsorted(classes, training.y[0]))] * len(tested.y)
            return np.searchsorted(classes, self.fit(training, step)[0].predict(tested.X)).tolist()

        found = held_out(self, dataset, seed, predict)
        if rare := rare_classes(dataset.y, found.units, found.n_folds):
            unit = "distinct rows" if dataset.groups is None else "groups"
            note(
                f"The score is unreliable for {counted(len(rare), 'class', 'classes')} with fewer "
                f"{'rows' if found.units is None else unit} than the {found.n_folds} folds: "
                f"{listed(rare)}."
            )
        y, predicted = dataset.y[found.rows], classes[found.predicted]
        return score_predictions(y, predicted, found.units_of_rows) | {"validation": found.how}


@dataclass(frozen=True)
class HeldOut:
    """Predictions of rows by models that never saw them."""

    splits: list[Split]  # those that were scored: all of `n_folds`, or the first
    n_folds: int
    predicted: list[Any]  # for the `rows`
    units: np.ndarray | None  # (rows of the data set,), the groups or copies that no split parts
    how: dict[str, str]

    @property
    def rows(self) -> np.ndarray:
        return np.concatenate([test for _, test in self.splits])

    @property
    def units_of_rows(self) -> np.ndarray | None:
        return None if self.units is None else self.units[self.rows]


def held_out(
    recipe: Recipe, dataset: Dataset, seed: int, predict: Callable[[Dataset, Dataset, str], Any]
) -> HeldOut:
    """`predict` takes the rows to train on, those to predict and the step, and gives a list."""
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

    def predict_fold(split: Split, step: str) -> Any:
        return predict(dataset.rows(split[0]), dataset.rows(split[1]), step)

    predicted = []
    for fold, split in enumerate(splits, 1):
        step = f"fold{fold}"
        doing = "Checking on " + (f"fold {fold} of {n_folds}" if use_folds else "a hold-out")
        # A note would be of categories that only this fold lacks.
        with terminal.status(doing), warnings.catch_warnings(action="ignore", category=DataNote):
            predicted += recipe.journal.remembered(step, partial(predict_fold, split, step))

    if use_folds:
        nested = "nested " if recipe.search is not None else ""
        method, words = "cross-validation", f"{nested}{n_folds}-fold cross-validation"
    else:
        method, words = "hold-out", f"a hold-out of {counted(len(splits[0][1]), 'row')}"
    by = "by group, " if dataset.groups is not None else "stratified, " * (targets.values is None)
    how = {"method": method, "description": f"{words} (shuffled, {by}seed {seed})"}
    return HeldOut(splits, n_folds, predicted, units, how)

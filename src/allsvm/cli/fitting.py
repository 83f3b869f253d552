"""The fits behind `train`: on all rows for the model, and on parts of them for its accuracy."""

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
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from allsvm.analysis.scores import rare_classes, score_predictions
from allsvm.cli import terminal
from allsvm.data.feature_encoding import FeatureMatrix
from allsvm.data.readers.dataset import Dataset
from allsvm.data.table_encoder import TableEncoder
from allsvm.errors import DataNote, InputError
from allsvm.estimators.svc import SVC
from allsvm.estimators.tuned import TunedSVC
from allsvm.runtime.atomic import atomic_write
from allsvm.runtime.messages import counted, listed, note
from allsvm.training.checkpoint import warn_of_unsaved
from allsvm.training.targets import checked_targets
from allsvm.tuning.copies import copies_note, find_copies_in_table
from allsvm.tuning.folds import keeps_whole, splits_apart

_MAY_DIFFER = ("backend", "cache_size", "n_jobs", "verbose", "max_iter", "max_time")
N_FOLDS = 5
MOST_ROWS_FOR_FOLDS = 5_000


class Journal:
    """Finished searches and folds, kept in CHECKPOINT.steps so that a resumed run redoes none."""

    def __init__(
        self, checkpoint: str | None, rows: Dataset, encoder: TableEncoder, svc: SVC, search: object
    ) -> None:
        """A resumed run must share all of these, but for the hardware and the budget of `svc`."""
        self._checkpoint, self._budget = checkpoint, (svc.max_iter, svc.max_time)
        self._steps: dict[str, Any] = {}
        if checkpoint is None:
            return
        self._path = Path(f"{checkpoint}.steps")
        shared = svc.get_params() | dict.fromkeys(_MAY_DIFFER)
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
    """Everything that is learned from rows, so that a fold can learn it from its own."""

    encoder: TableEncoder
    svc: SVC
    search: dict[str, Any] | None  # the parameters of TunedSVC
    journal: Journal

    def fit(self, rows: Dataset, step: str = "") -> tuple[Pipeline, dict[str, Any] | None]:
        """The model, and what the search found. `step` names a fold, and is empty for all rows."""
        encoder, svc = clone(self.encoder), clone(self.svc)
        X = encoder.fit_transform(rows.X)
        if step:
            svc.set_params(verbose=False)
        if isinstance(svc.class_weight, dict):  # A fold can lack a class.
            svc.class_weight = {label: svc.class_weight[label] for label in np.unique(rows.y)}
        found = None
        if self.search is not None:
            found = self.journal.remembered(f"search {step}", lambda: self._search(svc, X, rows))
            svc.set_params(**found["best_params"])
        svc.fit(X, rows.y, groups=rows.groups, checkpoint=self.journal.checkpoint(step))
        return Pipeline([("encoder", encoder), ("svc", svc.set_params(verbose=False))]), found

    def for_scoring(self, fitted: SVC) -> "Recipe":
        """Without the cost of probabilities, unless the `fitted` SVC predicts by them."""
        overrules = fitted.calibration_ is not None and fitted.calibration_.overrules
        return replace(self, svc=clone(self.svc).set_params(probability=bool(overrules)))

    def _search(self, svc: SVC, X: FeatureMatrix, rows: Dataset) -> dict[str, Any]:
        assert self.search is not None
        search = TunedSVC(clone(svc).set_params(verbose=False), refit=False, **self.search)
        with terminal.status("Searching for C and gamma") if svc.verbose else nullcontext():
            search.fit(X, rows.y, groups=rows.groups)
        return {
            "best_params": search.best_params_,
            "best_score": float(search.best_score_),
            "scoring": self.search["scoring"] or "accuracy",
            "points": len(search.cv_results_["params"]),
        }


def held_out_scores(recipe: Recipe, dataset: Dataset, seed: int) -> dict[str, Any]:
    """The scores of models that never saw the rows that they predict, and how those were chosen."""
    targets = checked_targets(dataset.y, None, None, len(dataset.y))
    copies = find_copies_in_table(dataset.X, dataset.schema.kinds, targets)
    splits = splits_apart(targets, dataset.groups, copies, N_FOLDS, seed)
    units = copies if dataset.groups is None else dataset.groups
    if copies is not None:
        note(copies_note(copies, keeps_whole(splits, copies)))
    n_folds, classes = len(splits), np.unique(dataset.y)
    # With few groups, the one or two in a hold-out would say little about the others.
    few_groups = units is not None and len(np.unique(units)) <= 50
    use_folds = len(dataset.y) <= MOST_ROWS_FOR_FOLDS or few_groups
    tested = [test for _, test in splits[: n_folds if use_folds else 1]]

    def predict_fold(fold: int) -> list[int]:
        training = dataset.rows(splits[fold][0])
        if len(set(training.y)) == 1:
            return [int(np.searchsorted(classes, training.y[0]))] * len(tested[fold])
        model, _ = recipe.fit(training, f"fold{fold + 1}")
        return np.searchsorted(classes, model.predict(dataset.rows(tested[fold]).X)).tolist()

    predicted = []
    for fold in range(len(tested)):
        step = "Checking on " + (f"fold {fold + 1} of {n_folds}" if use_folds else "a hold-out")
        # A note would be of categories that only this fold lacks.
        with terminal.status(step), warnings.catch_warnings(action="ignore", category=DataNote):
            predicted += recipe.journal.remembered(f"fold{fold + 1}", partial(predict_fold, fold))

    if rare := rare_classes(dataset.y, units, n_folds):
        unit = "rows" if units is None else "distinct rows" if dataset.groups is None else "groups"
        note(
            f"The score is unreliable for {counted(len(rare), 'class', 'classes')} with fewer "
            f"{unit} than the {n_folds} folds: {listed(rare)}."
        )
    if use_folds:
        nested = "nested " if recipe.search is not None else ""
        method, words = "cross-validation", f"{nested}{n_folds}-fold cross-validation"
    else:
        method, words = "hold-out", f"a hold-out of {counted(len(tested[0]), 'row')}"
    by = "by group" if dataset.groups is not None else "stratified"
    how = {"method": method, "description": f"{words} (shuffled, {by}, seed {seed})"}
    rows = np.concatenate(tested)
    groups = None if units is None else units[rows]
    return score_predictions(dataset.y[rows], classes[predicted], groups) | {"validation": how}

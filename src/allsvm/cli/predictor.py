"""A fitted model's answers for rows from a file, and their scores."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from allsvm.cli.options import Doubt, given_flags, refuse_for_regression
from allsvm.cli.saved_model import Rows, SavedModel
from allsvm.data.kinds import TypedRows
from allsvm.data.readers.batches import Batch
from allsvm.data.readers.labels import spelled_as_known
from allsvm.errors import InputError
from allsvm.model.familiar_region import FamiliarRegion
from allsvm.model.model import Finish
from allsvm.model.readout import classes_at
from allsvm.modelfile.contents import read_parts
from allsvm.modelfile.parts import Parts
from allsvm.runtime.messages import note
from allsvm.runtime.resources import thread_count

_NO_DOUBT = Doubt()


def predictor_of(model: Any) -> "ClassPredictor | ValuePredictor":
    """Of an estimator or a pipeline."""
    from allsvm.modelfile.pipelines import parts_of

    parts = parts_of(model)
    return _predictor(parts, parts.estimator.parameters["n_jobs"], _NO_DOUBT)


def load_predictor(
    path: str, n_jobs: int | None = None, doubt: Doubt = _NO_DOUBT
) -> "ClassPredictor | ValuePredictor":
    if n_jobs == 0:
        raise InputError("--n-jobs takes a count of cores, or -1 for all.")
    return _predictor(read_parts(path), n_jobs, doubt)


def _predictor(parts: Parts, n_jobs: int | None, doubt: Doubt) -> "ClassPredictor | ValuePredictor":
    kind = ValuePredictor if parts.estimator.task == "values" else ClassPredictor
    return kind(parts, n_jobs, doubt)


class _Predictor(SavedModel):
    def __init__(self, parts: Parts, n_jobs: int | None, doubt: Doubt) -> None:
        super().__init__(parts)
        self.n_jobs, self.threads, self.doubt = n_jobs, thread_count(n_jobs), doubt

    @cached_property
    def model(self) -> Any:
        """The estimator or the pipeline, for the commands that need scikit-learn anyway."""
        from allsvm.modelfile.pipelines import model_of

        model = model_of(self.parts)
        estimator = model[-1] if self.parts.names else model
        estimator.set_params(n_jobs=self.n_jobs)
        if hasattr(estimator, "decision_function_shape"):
            estimator.set_params(decision_function_shape="ovr")
        return model

    @property
    def estimator(self) -> Any:
        return self.model[-1] if self.parts.names else self.model

    def named(self, X: TypedRows) -> TypedRows:
        """For `model`: under the very names that it was fitted with, which a schema tidies."""
        if self.parts.encoding is None and isinstance(X, pd.DataFrame):
            return X.set_axis(self.parts.number_names, axis="columns")
        return X

    def _note_training_rows(self, batch: Batch, y: np.ndarray, rows: Rows, known: Any) -> None:
        """`known` are the features of all training rows, or None for those that the model holds."""
        from allsvm.cli import digest

        model = self.parts.estimator.model
        if known is None and not (model.kernel.is_linear or model.kernel.is_given):
            known = model.vectors if model.vectors.shape[0] else None
        digest.note_training_rows(self.parts.origin, batch, y, rows.features, known)


class ValuePredictor(_Predictor):
    def __init__(self, parts: Parts, n_jobs: int | None, doubt: Doubt) -> None:
        refuse_for_regression(*given_flags(doubt, "threshold", "min_proba"))
        super().__init__(parts, n_jobs, doubt)

    def answers(self, batch: Batch) -> "ValueAnswers":
        return ValueAnswers(self, self.rows_of(batch))

    def score(self, batch: Batch, y: np.ndarray, known: Any = None) -> dict[str, Any]:
        from allsvm.analysis.regression_scores import score_values
        from allsvm.cli.model_facts import target_fact

        mean = target_fact(self.parts.origin, "target_mean")
        answers = self.answers(batch)
        self._note_training_rows(batch, y, answers.rows, known)
        scores = score_values(y, answers.values, y.mean() if mean is None else mean)
        return scores | answers.decided_scores("mae", np.abs(y - answers.values))


class ClassPredictor(_Predictor):
    def __init__(self, parts: Parts, n_jobs: int | None, doubt: Doubt) -> None:
        super().__init__(parts, n_jobs, doubt)
        self.classes = np.array(self.schema.classes)
        self.has_probabilities = parts.estimator.has_probabilities
        if doubt.min_proba is not None:
            self.require_probabilities("--min-proba")
        if doubt.threshold is not None and not parts.estimator.is_own:
            raise InputError("--threshold needs an allsvm.SVC, not an estimator of allsvm.svm.")

    def require_probabilities(self, option: str) -> None:
        if not self.has_probabilities:
            raise InputError(f"{option} needs probabilities. Train again with --probability.")

    def answers(self, batch: Batch) -> "ClassAnswers":
        return ClassAnswers(self, self.rows_of(batch))

    def score(self, batch: Batch, y: np.ndarray, known: Any = None) -> dict[str, Any]:
        from allsvm.analysis.scores import score_predictions

        y, answers = spelled_as_known(y, self.schema.classes), self.answers(batch)
        self._note_training_rows(batch, y, answers.rows, known)
        predicted = self.classes[answers.winners]
        return score_predictions(y, predicted) | answers.decided_scores("accuracy", y == predicted)


@dataclass(frozen=True)
class Answers:
    """What the model says of some rows. Each part is computed when first asked for."""

    predictor: _Predictor
    rows: Rows

    def _evaluate(self, finish: Finish) -> np.ndarray:
        return self.rows.model.evaluate(self.rows.X, finish, self.predictor.threads)

    @cached_property
    def region(self) -> FamiliarRegion | None:
        """None, with a note, if the model cannot tell."""
        estimator = self.predictor.parts.estimator
        if estimator.region is None:
            cause = "an earlier version of allsvm saved it. Train it again to have rows checked"
            if estimator.model.kernel.is_precomputed:
                cause = "its kernel is precomputed"
            note(f"This model cannot tell which rows are unlike its training rows, as {cause}.")
        return estimator.region

    @cached_property
    def is_unfamiliar(self) -> np.ndarray:
        if self.region is None:
            return np.zeros(self.rows.X.shape[0], bool)
        return ~self.region.is_familiar(self.rows.features, self.predictor.threads)

    @cached_property
    def decided(self) -> np.ndarray:
        """Whether the options of doubt let each row have an answer."""
        decided = self._are_clear()
        return decided & ~self.is_unfamiliar if self.predictor.doubt.abstain else decided

    def _are_clear(self) -> np.ndarray:
        return np.ones(self.rows.X.shape[0], bool)

    def decided_scores(self, name: str, by_row: np.ndarray) -> dict[str, Any]:
        """If any row may be declined: the share that is not, and the mean of `by_row` in those."""
        if not self.predictor.doubt:
            return {}
        mean = by_row[self.decided].mean() if self.decided.any() else None
        return {"share_decided": self.decided.mean(), f"{name}_decided": mean}


class ValueAnswers(Answers):
    @cached_property
    def values(self) -> np.ndarray:
        return self._evaluate(np.ravel)


class ClassAnswers(Answers):
    @property
    def _readout(self) -> Any:
        return self.predictor.parts.estimator.readout

    @cached_property
    def winners(self) -> np.ndarray:
        """Positions among the model's classes."""
        model, readout = self.rows.model, self._readout
        if not (readout.follows_decoder and model.decoder.finds_sure_winners):
            return self._evaluate(readout.winners)
        positions = np.arange(len(model.present))
        return classes_at(model, self.rows.X, positions, readout.winners, self.predictor.threads)

    @cached_property
    def scores(self) -> np.ndarray:
        """With two classes, each one's lead over the other, as in `decision_function`."""
        scores = self._evaluate(self._readout.scores)
        return scores - scores[:, ::-1] if scores.shape[1] == 2 else scores

    @cached_property
    def probabilities(self) -> np.ndarray:
        return self._evaluate(self._readout.probabilities)

    def ranked(self, most: int) -> tuple[np.ndarray, np.ndarray]:
        """The likeliest classes' positions, (rows, most), and their probabilities or scores."""
        has_probabilities = self.predictor.parts.estimator.has_probabilities
        values = self.probabilities if has_probabilities else self.scores
        # Scores settle the order where probabilities round to one value.
        order = np.lexsort((-self.scores, -values), axis=1)[:, :most]
        return order, np.take_along_axis(values, order, axis=1)

    def _are_clear(self) -> np.ndarray:
        are_clear, doubt = super()._are_clear(), self.predictor.doubt
        estimator = self.predictor.parts.estimator
        if estimator.is_own and (doubt.abstain or doubt.threshold is not None):
            threshold = 1 if doubt.threshold is None else doubt.threshold
            tol = estimator.parameters["tol"]
            are_clear &= self._evaluate(lambda out: self._readout.is_decided(out, threshold, tol))
        if doubt.min_proba is not None:
            are_clear &= self.probabilities.max(axis=1) >= doubt.min_proba
        return are_clear

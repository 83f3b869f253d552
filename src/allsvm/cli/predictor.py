"""A fitted model applied to rows from a file."""

import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.linalg import norm
from sklearn.base import is_regressor

from allsvm.analysis.regression_scores import score_values
from allsvm.analysis.scores import score_predictions
from allsvm.cli.digest import note_training_rows
from allsvm.cli.model_facts import target_fact
from allsvm.cli.options import Doubt, given_flags, refuse_for_regression
from allsvm.data.kinds import TypedRows
from allsvm.data.readers.batches import Batch
from allsvm.data.readers.dataset import Schema, labels_of
from allsvm.data.readers.labels import spelled_as_known
from allsvm.errors import InputError
from allsvm.modelfile.model_file import encoder_and_svc, load

_NO_DOUBT = Doubt()


def predictor_of(model: Any, doubt: Doubt = _NO_DOUBT) -> "ClassPredictor | ValuePredictor":
    if not is_regressor(model):
        return ClassPredictor(model, doubt)
    refuse_for_regression(*given_flags(doubt))
    return ValuePredictor(model)


def load_predictor(
    path: str, n_jobs: int | None = None, doubt: Doubt = _NO_DOUBT
) -> "ClassPredictor | ValuePredictor":
    predictor = predictor_of(load(path), doubt)
    predictor.estimator.set_params(n_jobs=n_jobs)
    if hasattr(predictor.estimator, "decision_function_shape"):
        predictor.estimator.set_params(decision_function_shape="ovr")
    return predictor


class _Predictor:
    """An estimator, with or without a table encoder before it."""

    def __init__(self, model: Any) -> None:
        self.model, (self.encoder, self.estimator) = model, encoder_and_svc(model)
        self.schema = Schema.of(self.encoder, self.estimator)

    def named(self, X: TypedRows) -> TypedRows:
        """Under the very names that a bare estimator was fitted with, which a schema tidies."""
        if self.encoder is None and isinstance(X, pd.DataFrame):
            return X.set_axis(self.estimator.feature_names_in_, axis="columns")
        return X

    def _ready_for(self, batch: Batch) -> tuple[Any, TypedRows]:
        """An estimator, and the batch's rows as it takes them."""
        kernel = self.estimator.model_.kernel
        X = self.named(batch.X) if self.encoder is None else self.encoder.transform(batch.X)
        if batch.extra is None or not kernel.is_distance:
            return self.estimator, X
        # Features that are zero in all training rows add the same to each distance, so one
        # column, of their norm, stands for them all. Other kernels multiply them by zero.
        length = norm(batch.extra, kernel.power, axis=1)
        return self._one_feature_wider, sparse.hstack([X, length[:, None]], format="csr")

    @cached_property
    def _one_feature_wider(self) -> Any:
        wider = copy.copy(self.estimator)
        vectors = sparse.csr_array(wider.model_.vectors, copy=True)
        vectors.resize(vectors.shape[0], vectors.shape[1] + 1)
        wider.model_ = replace(wider.model_, vectors=vectors)
        if wider.model_.centre is not None:
            wider.model_ = replace(wider.model_, centre=np.append(wider.model_.centre, 0.0))
        wider.n_features_in_ += 1
        return wider


class ValuePredictor(_Predictor):
    def values(self, batch: Batch) -> np.ndarray:
        estimator, X = self._ready_for(batch)
        return estimator.predict(X)

    def score(self, batch: Batch, y: np.ndarray) -> dict[str, Any]:
        note_training_rows(self.encoder, batch.X, y, batch.table.source)
        mean = target_fact(self.encoder, "target_mean")
        return score_values(y, self.values(batch), y.mean() if mean is None else mean)


class ClassPredictor(_Predictor):
    def __init__(self, model: Any, doubt: Doubt) -> None:
        super().__init__(model)
        self.classes, self.doubt = np.array(self.schema.classes), doubt
        if doubt.min_proba is not None:
            self.require_probabilities("--min-proba")
        by_margin = given_flags(doubt, "abstain", "threshold")
        if by_margin and not hasattr(self.estimator, "is_decided"):
            raise InputError(f"{by_margin[0]} needs an allsvm.SVC, not an estimator of allsvm.svm.")

    @property
    def has_probabilities(self) -> bool:
        return hasattr(self.estimator, "predict_proba")

    def require_probabilities(self, option: str) -> None:
        if not self.has_probabilities:
            raise InputError(f"{option} needs probabilities. Train again with --probability.")

    def score(self, batch: Batch, y: np.ndarray) -> dict[str, Any]:
        y, answers = spelled_as_known(y, self.schema.classes), self.answers(batch)
        note_training_rows(self.encoder, batch.X, y, batch.table.source)
        predicted = self.classes[answers.winners]
        scores = score_predictions(y, predicted)
        if self.doubt:
            decided = answers.decided
            scores["share_decided"] = decided.mean()
            scores["accuracy_decided"] = (y == predicted)[decided].mean() if decided.any() else None
        return scores

    def answers(self, batch: Batch) -> "Answers":
        return Answers(*self._ready_for(batch), self.doubt)


@dataclass(frozen=True)
class Answers:
    """What the model says of some rows. Each part is computed when first asked for."""

    svc: Any
    X: TypedRows
    doubt: Doubt

    @cached_property
    def winners(self) -> np.ndarray:
        """Positions among the model's classes."""
        return pd.Index(labels_of(self.svc)).get_indexer(self.svc.predict(self.X))

    @cached_property
    def scores(self) -> np.ndarray:
        scores = self.svc.decision_function(self.X)
        return scores if scores.ndim == 2 else np.column_stack([-scores, scores])

    @cached_property
    def probabilities(self) -> np.ndarray:
        return self.svc.predict_proba(self.X)

    def ranked(self, most: int) -> tuple[np.ndarray, np.ndarray]:
        """The likeliest classes' positions, (rows, most), and their probabilities or scores."""
        values = self.probabilities if hasattr(self.svc, "predict_proba") else self.scores
        # Scores settle the order where probabilities round to one value.
        order = np.lexsort((-self.scores, -values), axis=1)[:, :most]
        return order, np.take_along_axis(values, order, axis=1)

    @cached_property
    def decided(self) -> np.ndarray:
        decided, doubt = np.ones(self.X.shape[0], bool), self.doubt
        if doubt.abstain or doubt.threshold is not None:
            decided &= self.svc.is_decided(
                self.X, 1 if doubt.threshold is None else doubt.threshold
            )
        if doubt.min_proba is not None:
            decided &= self.probabilities.max(axis=1) >= doubt.min_proba
        return decided

"""A fitted model, applied to rows read from a file."""

import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.linalg import norm
from sklearn.pipeline import Pipeline

from allsvm.analysis.scores import score_predictions
from allsvm.cli import digest
from allsvm.data.frames import TypedRows
from allsvm.data.readers.batches import Batch
from allsvm.data.readers.labels import spelled_as_known
from allsvm.data.readers.schema import Schema
from allsvm.errors import InputError
from allsvm.estimators.svc import SVC
from allsvm.modelfile.model_file import encoder_and_svc, load


@dataclass(frozen=True)
class Doubt:
    """Say "can't tell" below this lead, in margins, or below this probability."""

    threshold: float | None = None
    min_proba: float | None = None

    def __bool__(self) -> bool:
        return self.threshold is not None or self.min_proba is not None


class Predictor:
    """An SVC, with or without a table encoder before it."""

    def __init__(self, model: SVC | Pipeline) -> None:
        self.model, (self.encoder, self.svc) = model, encoder_and_svc(model)
        self.schema = Schema.of(self.encoder, self.svc)
        self.classes = np.array(self.schema.classes)

    @classmethod
    def load(cls, path: str, n_jobs: int | None = None) -> Self:
        predictor = cls(load(path))
        predictor.svc.set_params(n_jobs=n_jobs, decision_function_shape="ovr")
        return predictor

    def require_probabilities(self, option: str) -> None:
        if not self.svc.probability:
            raise InputError(f"{option} needs probabilities. Train again with --probability.")

    def doubt(self, abstain: bool, threshold: float | None, min_proba: float | None) -> Doubt:
        if min_proba is not None:
            self.require_probabilities("--min-proba")
        return Doubt(1 if abstain and threshold is None else threshold, min_proba)

    def named(self, X: TypedRows) -> TypedRows:
        """Under the very names that a bare SVC was fitted with, which a schema tidies."""
        if self.encoder is None and isinstance(X, pd.DataFrame):
            return X.set_axis(self.svc.feature_names_in_, axis="columns")
        return X

    def score(self, batch: Batch, y: np.ndarray, doubt: Doubt | None = None) -> dict[str, Any]:
        y, answers = spelled_as_known(y, self.schema.classes), self.answers(batch)
        digest.note_training_rows(self.encoder, batch.X, y, batch.table.source)
        predicted = self.classes[answers.winners]
        scores = score_predictions(y, predicted)
        if doubt:
            decided = answers.decided(doubt)
            scores["share_decided"] = decided.mean()
            scores["accuracy_decided"] = (y == predicted)[decided].mean() if decided.any() else None
        return scores

    def answers(self, batch: Batch) -> "Answers":
        svc = self.svc
        X = self.named(batch.X) if self.encoder is None else self.encoder.transform(batch.X)
        if batch.extra is not None and svc.model_.kernel.is_distance:
            # Features that are zero in all training rows add the same to each distance, so one
            # column, of their norm, stands for them all. Other kernels multiply them by zero.
            length = norm(batch.extra, svc.model_.kernel.power, axis=1)
            X, svc = sparse.hstack([X, length[:, None]], format="csr"), self._one_feature_wider
        return Answers(svc, X)

    @cached_property
    def _one_feature_wider(self) -> SVC:
        svc = copy.copy(self.svc)
        vectors = sparse.csr_array(svc.model_.vectors, copy=True)
        vectors.resize(vectors.shape[0], vectors.shape[1] + 1)
        svc.model_ = replace(svc.model_, vectors=vectors)
        if svc.model_.centre is not None:
            svc.model_ = replace(svc.model_, centre=np.append(svc.model_.centre, 0.0))
        svc.n_features_in_ += 1
        return svc


@dataclass(frozen=True)
class Answers:
    """What the model says of some rows. Each part is computed when first asked for."""

    svc: SVC
    X: TypedRows

    @cached_property
    def winners(self) -> np.ndarray:
        """Positions among the model's classes."""
        return pd.Index(self.svc.classes_).get_indexer(self.svc.predict(self.X))

    @cached_property
    def scores(self) -> np.ndarray:
        scores = self.svc.decision_function(self.X)
        return scores if scores.ndim == 2 else np.column_stack([-scores, scores])

    @cached_property
    def probabilities(self) -> np.ndarray:
        return self.svc.predict_proba(self.X)

    def ranked(self, most: int) -> tuple[np.ndarray, np.ndarray]:
        """The likeliest classes' positions, (rows, most), and their probabilities or scores."""
        values = self.probabilities if self.svc.probability else self.scores
        # Scores settle the order where probabilities round to one value.
        order = np.lexsort((-self.scores, -values), axis=1)[:, :most]
        return order, np.take_along_axis(values, order, axis=1)

    def decided(self, doubt: Doubt) -> np.ndarray:
        decided = np.ones(self.X.shape[0], bool)
        if doubt.threshold is not None:
            decided &= self.svc.is_decided(self.X, doubt.threshold)
        if doubt.min_proba is not None:
            decided &= self.probabilities.max(axis=1) >= doubt.min_proba
        return decided

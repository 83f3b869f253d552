"""A fitted model, applied to rows read from a file."""

import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.linalg import norm

import allsvm
from allsvm.data.readers.schema import Batch, Schema
from allsvm.errors import InputError


@dataclass(frozen=True)
class Doubt:
    """When to say "can't tell"."""

    abstain: bool = False
    threshold: float | None = None
    min_proba: float | None = None

    @property
    def uses_margin(self) -> bool:
        return self.abstain or self.threshold is not None

    def __bool__(self) -> bool:
        return self.uses_margin or self.min_proba is not None


class Predictor:
    """An SVC, with or without a table encoder before it."""

    def __init__(self, model: Any) -> None:
        self.schema = Schema.of(model)
        self.encoder: Any = model[0] if hasattr(model, "steps") else None
        self.svc: Any = model[-1] if hasattr(model, "steps") else model
        self.classes = np.array([str(label) for label in self.svc.classes_.tolist()])

    @classmethod
    def load(cls, path: str, n_jobs: int | None = None) -> Self:
        predictor = cls(allsvm.load(path))
        predictor.svc.set_params(n_jobs=n_jobs, decision_function_shape="ovr")
        return predictor

    def require_probabilities(self, option: str) -> None:
        if not self.svc.probability:
            raise InputError(f"{option} needs probabilities. Train again with --probability.")

    def answers(self, batch: Batch) -> "Answers":
        X, svc = batch.X, self.svc
        if self.encoder is not None:
            X = self.encoder.transform(X)
        elif isinstance(X, pd.DataFrame):
            X = X.set_axis(svc.feature_names_in_, axis="columns")
        if batch.extra is not None and svc.model_.kernel.is_radial:
            # Features that are zero in all training rows add the same to each distance, so one
            # column, of their norm, stands for them all. Other kernels multiply them by zero.
            length = norm(batch.extra, 2 if svc.kernel == "rbf" else 1, axis=1)
            X, svc = sparse.hstack([X, length[:, None]], format="csr"), self._one_feature_wider
        return Answers(svc, X, self.classes)

    @cached_property
    def _one_feature_wider(self) -> Any:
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

    svc: Any
    X: Any
    classes: np.ndarray

    @cached_property
    def winners(self) -> np.ndarray:
        """Positions in `classes`."""
        return pd.Index(self.svc.classes_).get_indexer(self.svc.predict(self.X))

    @cached_property
    def scores(self) -> np.ndarray:
        scores = self.svc.decision_function(self.X)
        return scores if scores.ndim == 2 else np.column_stack([-scores, scores])

    @cached_property
    def probabilities(self) -> np.ndarray:
        return self.svc.predict_proba(self.X)

    def decided(self, doubt: Doubt) -> np.ndarray:
        decided = np.ones(self.X.shape[0], bool)
        if doubt.uses_margin:
            decided &= self.svc.is_decided(
                self.X, 1 if doubt.threshold is None else doubt.threshold
            )
        if doubt.min_proba is not None:
            decided &= self.probabilities.max(axis=1) >= doubt.min_proba
        return decided

"""A model's plain parts, applied to rows from a file. Only a pipeline's steps need scikit-learn."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from allsvm.data.readers.batches import Batch
from allsvm.data.readers.dataset import Schema
from allsvm.errors import InputError
from allsvm.model.model import Model
from allsvm.modelfile.parts import Parts
from allsvm.runtime.messages import note


@dataclass(frozen=True)
class Rows:
    """A batch's `features`, and the `model` and `X` that give their outputs."""

    features: Any
    model: Model
    X: Any


class SavedModel:
    def __init__(self, parts: Parts) -> None:
        self.parts, self._steps = parts, None
        if parts.steps:
            from allsvm.modelfile.steps import ArraySteps

            self._steps = ArraySteps(parts.steps)

    @cached_property
    def schema(self) -> Schema:
        parts, estimator = self.parts, self.parts.estimator
        if parts.encoding is not None:
            schema = Schema.of_encoding(parts.encoding, parts.origin or {})
        else:
            can_fill = self._steps is not None and self._steps.fill_nan
            filling = "by the model's SimpleImputer" if can_fill else None
            schema = Schema.of_numbers(parts.number_names, parts.n_numbers, filling)
        kind = schema.target_kind or "number" if estimator.task == "values" else None
        classes = [str(label) for label in estimator.labels.tolist()]
        return replace(schema, classes=classes, target_kind=kind)

    def rows_of(self, batch: Batch) -> Rows:
        model, features = self.parts.estimator.model, self._features(batch)
        if batch.extra is None or not model.kernel.is_distance:
            return Rows(features, model, features)
        if self._steps is not None:
            note("The model's steps have no place for those features, so they are left out.")
            return Rows(features, model, features)
        # Features that are zero in all training rows add the same to each distance, so one
        # column, of their norm, stands for them all. Other kernels multiply them by zero.
        power = model.kernel.power
        length = np.asarray(abs(batch.extra).power(power).sum(axis=1)) ** (1 / power)
        X = sparse.hstack([features, length.reshape(-1, 1)], format="csr")
        return Rows(features, self._one_feature_wider, sparse.csr_array(X))

    def _features(self, batch: Batch) -> Any:
        """A finite float array, or a canonical CSR matrix."""
        X: Any = batch.X
        if self.parts.encoding is not None:
            X = self.parts.encoding.encode(X)
        if self._steps is not None:
            X = self._steps(X if sparse.issparse(X) else np.asarray(X))
        if not sparse.issparse(X):
            values = X = np.asarray(X, np.float64)
        elif self.parts.estimator.model.kernel.is_precomputed:
            values = X = X.toarray()
        else:
            X = sparse.csr_array(X, dtype=np.float64, copy=True)
            X.sum_duplicates()
            values = X.data
        if not np.isfinite(values).all():
            raise InputError(f"{batch.table.source} has a number too large for this model.")
        return X

    @cached_property
    def _one_feature_wider(self) -> Model:
        model = self.parts.estimator.model
        vectors = sparse.csr_array(model.vectors, copy=True)
        vectors.resize(vectors.shape[0], vectors.shape[1] + 1)
        centre = None if model.centre is None else np.append(model.centre, 0.0)
        return replace(model, vectors=vectors, centre=centre)

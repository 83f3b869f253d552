"""A fitted model applied to rows from a file, which may turn out to be its training rows.

It knows those by a digest. Each distinct row adds 1 or −1 to one of a few counters, chosen by its
hash (a count sketch). No row can be read back, but the product of two digests estimates how many
rows they share.
"""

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
from allsvm.cli.options import Doubt
from allsvm.data.kinds import TypedRows
from allsvm.data.readers.batches import Batch
from allsvm.data.readers.dataset import Dataset, Schema
from allsvm.data.readers.labels import spelled_as_known
from allsvm.data.table_encoder import TableEncoder
from allsvm.errors import InputError
from allsvm.estimators.svc import SVC
from allsvm.modelfile.model_file import encoder_and_svc, load
from allsvm.runtime.messages import note
from allsvm.training.targets import checked_targets
from allsvm.training.user_arrays import per_row
from allsvm.tuning.copies import find_copies_in_table, row_hashes

_NO_DOUBT = Doubt()
_COUNTERS = 256
# Among fewer distinct rows, two samples may match in part by luck.
_LEAST_ROWS = 16


class Predictor:
    """An SVC, with or without a table encoder before it."""

    def __init__(self, model: SVC | Pipeline, doubt: Doubt = _NO_DOUBT) -> None:
        self.model, (self.encoder, self.svc) = model, encoder_and_svc(model)
        self.schema = Schema.of(self.encoder, self.svc)
        self.classes, self.doubt = np.array(self.schema.classes), doubt
        if doubt.min_proba is not None:
            self.require_probabilities("--min-proba")

    @classmethod
    def load(cls, path: str, n_jobs: int | None = None, doubt: Doubt = _NO_DOUBT) -> Self:
        predictor = cls(load(path), doubt)
        predictor.svc.set_params(n_jobs=n_jobs, decision_function_shape="ovr")
        return predictor

    def require_probabilities(self, option: str) -> None:
        if not self.svc.probability:
            raise InputError(f"{option} needs probabilities. Train again with --probability.")

    def named(self, X: TypedRows) -> TypedRows:
        """Under the very names that a bare SVC was fitted with, which a schema tidies."""
        if self.encoder is None and isinstance(X, pd.DataFrame):
            return X.set_axis(self.svc.feature_names_in_, axis="columns")
        return X

    def score(self, batch: Batch, y: np.ndarray) -> dict[str, Any]:
        y, answers = spelled_as_known(y, self.schema.classes), self.answers(batch)
        _note_training_rows(self.encoder, batch.X, y, batch.table.source)
        predicted = self.classes[answers.winners]
        scores = score_predictions(y, predicted)
        if self.doubt:
            decided = answers.decided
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
        return Answers(svc, X, self.doubt)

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
    doubt: Doubt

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


def keep_digest(encoder: TableEncoder, dataset: Dataset) -> None:
    """Put the digest where the model file keeps it."""
    X, y = dataset.X, dataset.y
    rows, counts = _distinct_rows(X, y)
    # Rows that recur by chance recur in new data too, but seldom as many times each.
    by_count = len(rows) < len(y) and (
        find_copies_in_table(X, dataset.schema.kinds, checked_targets(y, None, None, len(y)))
        is None
    )
    counters = _counters(rows + counts if by_count else rows)
    digest = {"counters": counters.tolist(), "by_count": by_count}
    encoder.origin = {**(encoder.origin or {}), "digest": digest}


def _note_training_rows(
    encoder: TableEncoder | None, X: TypedRows, y: np.ndarray, source: str
) -> None:
    digest = (getattr(encoder, "origin", None) or {}).get("digest")
    if not isinstance(digest, dict) or not isinstance(kept := digest.get("counters"), list):
        return
    if len(kept) != _COUNTERS or not all(type(n) is int and abs(n) < 2**53 for n in kept):
        return  # The model file has been altered.
    rows, counts = _distinct_rows(X, y)
    counters, n_rows = _counters(rows + counts if digest.get("by_count") else rows), len(rows)
    trained = np.array(kept, np.float64)
    error = np.sqrt((trained @ trained) * n_rows / _COUNTERS)
    if counters.tolist() == kept:
        which = f"{source} holds the rows that the model was trained on"
    elif n_rows >= _LEAST_ROWS and counters @ trained > max(n_rows / 2, 5 * error):
        which = f"Most rows of {source} are rows that the model was trained on"
    else:
        return
    note(f"{which}, so this score is too good. It does not tell how the model does on new data.")


def _distinct_rows(X: TypedRows, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The hash of each distinct row, not yet encoded, with its label; and how often it occurs."""
    if isinstance(X, pd.DataFrame):
        features = pd.util.hash_pandas_object(X, index=False).to_numpy()
    else:
        features = per_row(X, row_hashes)
    rows, counts = np.unique(features + pd.util.hash_array(y.astype(object)), return_counts=True)
    return rows, counts.astype(np.uint64)


def _counters(keys: np.ndarray) -> np.ndarray:
    hashes = pd.util.hash_array(keys).view(np.int64)
    return np.bincount(hashes % _COUNTERS, np.where(hashes < 0, -1, 1), _COUNTERS).astype(np.int64)

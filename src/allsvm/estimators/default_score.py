"""The `score` of every classifier and regressor."""

from collections.abc import Callable
from copy import copy
from typing import Any

from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score, r2_score

from allsvm.backends.optional import optional_backend
from allsvm.training.user_arrays import in_one_order, is_lazy


class HasDefaultScore:
    """scikit-learn's own would compute a Dask table's predictions and labels apart."""

    predict: Callable[..., Any]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """By weight, the share of rows whose class `predict` gets right, or a regression's R²."""
        if is_lazy(X):
            single: Any = copy(self)
            single.n_jobs = 1  # Dask shares out the chunks.
            together = optional_backend("dask.rows").predicted_together
            predicted, y, sample_weight = together(single.predict, X, y, sample_weight)
        else:
            predicted = self.predict(X)
        predicted, y, weights = in_one_order(predicted, y, sample_weight)
        metric = accuracy_score if isinstance(self, ClassifierMixin) else r2_score
        return metric(y, predicted, sample_weight=weights)

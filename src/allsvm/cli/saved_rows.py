"""A file's rows and labels as the estimator of a saved model takes them."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from allsvm.cli import from_options
from allsvm.cli.dialect import dialect_of
from allsvm.cli.options import FileOptions, LabelOptions
from allsvm.data.readers.batches import read_batches
from allsvm.data.readers.labels import spelled_as_known


def labelled_rows(
    saved: Any, path: str, reading: FileOptions, columns: LabelOptions
) -> tuple[Any, np.ndarray]:
    """`saved` is a predictor. The labels are of the type that the estimator was fitted with."""
    batch, y = from_options.load_test_set(path, saved.schema, reading, columns)
    y = y if saved.schema.target_kind else spelled_as_known(y, saved.schema.classes)
    saved.score(batch, y)  # For its notes: of training rows, or of a model that only guesses.
    if not saved.schema.target_kind:
        own = np.asarray(getattr(saved.estimator, "classes_", [-1, 1])).tolist()
        classes = dict(zip(saved.schema.classes, own, strict=True))
        labels = y.tolist()
        are_known = classes.keys() >= set(labels)
        y = np.array([classes.get(label, label) for label in labels], None if are_known else object)
    return saved.named(batch.X), y


def all_rows(saved: Any, path: str, reading: FileOptions) -> Any:
    parts = [batch.X for batch in read_batches(path, saved.schema, dialect_of(reading))]
    if sparse.issparse(parts[0]):
        return sparse.vstack(parts, format="csr")
    return saved.named(pd.concat(parts) if hasattr(parts[0], "iloc") else np.concatenate(parts))

"""Where a model's support vectors stood in a training file that also had rows without a label."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from allsvm.data.readers.dataset import Dataset


def keep_row_numbers(model: Any, dataset: Dataset) -> None:
    """Put them where the model file keeps them, unless the pipeline's own numbers are right."""
    encoder, svm, has_label = model[0], model[-1], dataset.has_label
    if has_label is not None and not has_label.all() and svm.kernel != "linear":
        rows = np.flatnonzero(has_label)[svm.support_]
        encoder.origin = {**(encoder.origin or {}), "support_rows": rows.tolist()}


def number_as_in_file(reasons: Iterable[Any], svm: Any, origin: dict[str, Any] | None) -> None:
    """Changes the index of each one's `support_vectors`."""
    rows = (origin or {}).get("support_rows")
    if isinstance(rows, list) and all(type(row) is int for row in rows):
        numbers = dict(zip(svm.support_.tolist(), rows, strict=False))
        for row in reasons:
            row.support_vectors.rename(index=numbers, inplace=True)

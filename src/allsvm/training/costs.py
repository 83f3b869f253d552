"""A user's `costs`: the price of predicting one class for another."""

from typing import Any

import numpy as np

from allsvm.runtime.messages import listed, shown
from allsvm.training.user_arrays import on_host


def checked_costs(costs: Any, classes: np.ndarray) -> np.ndarray:
    """Shape (true, predicted), in the order of `classes`. A DataFrame may have more labels."""
    labels, is_labelled = classes.tolist(), hasattr(costs, "columns")
    if is_labelled and not hasattr(costs, "index"):
        raise ValueError("costs has no labels for its rows. Pass a pandas DataFrame, or a matrix.")
    if is_labelled:
        costs = costs.iloc[
            _places(labels, costs.index.tolist(), "row"),
            _places(labels, costs.columns.tolist(), "column"),
        ]
    try:
        matrix = np.array(on_host(costs), np.float64)
    except (TypeError, ValueError):
        raise ValueError(
            "costs must be a matrix of numbers, or a DataFrame of them by label, with a row for "
            "each true class and a column for each predicted one."
        ) from None
    if matrix.shape != (len(labels), len(labels)):
        raise ValueError(
            f"costs has shape {matrix.shape}, and y has {len(labels)} classes: {listed(labels)}. "
            "Give a row and a column for each, in that order, or a DataFrame by label, which may "
            "have classes that y lacks."
        )
    for is_wrong, rule in (
        (~np.isfinite(matrix), "Every cost must be a finite number"),
        (matrix < 0, "No cost may be negative"),
        (
            np.diag(matrix.diagonal() != 0),
            "A right answer must cost 0: take its cost off all of that row",
        ),
    ):
        if is_wrong.any():
            true, predicted = np.argwhere(is_wrong)[0]
            raise ValueError(
                f"costs has {matrix[true, predicted]:g} for predicting {shown(labels[predicted])} "
                f"where the class is {shown(labels[true])}. {rule}."
            )
    if not matrix.any():
        raise ValueError("costs is 0 for every mistake, which leaves nothing to learn.")
    return matrix


def _places(labels: list[Any], names: list[Any], axis: str) -> list[int]:
    """A label is also found by its text, as a CSV file's header holds nothing else."""
    places = {name: place for place, name in enumerate(names)}
    if len(places) < len(names):
        repeated = next(name for place, name in enumerate(names) if places[name] != place)
        raise ValueError(f"costs has more than one {axis} for {shown(repeated)}. Keep one.")
    places = {str(name): place for name, place in places.items()} | places
    if missing := [label for label in labels if not {label, str(label)} & places.keys()]:
        raise ValueError(
            f"costs has no {axis} for {listed(missing)}. Its {axis}s are {listed(names)}. Label "
            "its index with the true classes, and its columns with the predicted ones."
        )
    return [places[label if label in places else str(label)] for label in labels]

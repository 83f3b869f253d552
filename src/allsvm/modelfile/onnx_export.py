"""A fitted model as an ONNX graph of core operators, from raw features to labels."""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from allsvm.data.feature_encoding import FeatureEncoding
from allsvm.errors import InputError
from allsvm.kernels.arrays import ArraySpace
from allsvm.kernels.kernel import Kernel
from allsvm.model.coupling import coupled_by_steps, pair_chances
from allsvm.model.model import Model
from allsvm.model.probabilities import LEAST_LEAD
from allsvm.model.readout import ScoreReadout, VoteReadout
from allsvm.modelfile.onnx_categories import one_hot
from allsvm.modelfile.onnx_graph import Graph, GraphArray
from allsvm.modelfile.parts import Parts, PlainEstimator
from allsvm.runtime.messages import listed


def onnx_model_of(parts: Parts, dtype: np.dtype) -> Any:
    graph, estimator = Graph(dtype), parts.estimator
    features, metadata = _features(graph, parts)
    if parts.steps:
        from allsvm.modelfile.onnx_steps import transformed  # Only these need skl2onnx.

        for step in parts.steps:
            features = transformed(step, features)
    labels = exportable_labels(estimator.labels)
    by_class = [len(labels)] * (estimator.task == "classes")
    for name, value in answers_of(estimator, features, labels).items():
        if name == "label":
            graph.output(name, value, ["rows"], labels.dtype)
        else:
            graph.output(name, value, ["rows", *by_class])
    if by_class:
        metadata["classes"] = labels.tolist()
    return graph.as_model({key: json.dumps(value) for key, value in metadata.items()})


def exportable_labels(classes: np.ndarray) -> np.ndarray:
    if classes.dtype.kind in "biuf":
        return classes
    if not all(isinstance(label, str) for label in classes.tolist()):
        raise InputError(f"Labels of type {classes.dtype} cannot be exported to ONNX.")
    return classes.astype(object)


def _features(graph: Graph, parts: Parts) -> tuple[GraphArray, dict[str, Any]]:
    """What the encoding makes of the inputs, and the names of their columns."""
    encoding = parts.encoding
    if encoding is None:
        names = parts.number_names
        return graph.input("X", ["rows", parts.n_numbers]), {"X": names} if names else {}
    if not encoding.kinds:
        return encoded(encoding, graph.input("X", ["rows", encoding.n_features_in]), []), {}
    columns, X, categories = {}, None, []
    if encoding.numeric_columns:
        columns["X"] = encoding.numeric_columns
        X = graph.input("X", ["rows", len(columns["X"])])
    if encoding.categories:
        columns["categories"] = list(encoding.categories)
        words = graph.input("categories", ["rows", len(encoding.categories)], object)
        categories = [words.columns([place]) for place in range(len(encoding.categories))]
    return encoded(encoding, X, categories), columns


def encoded(encoding: FeatureEncoding, X: Any, categories: list[GraphArray]) -> GraphArray:
    """X has the numeric columns, or is None. Each of `categories` is one column of strings."""
    if encoding.vocabularies:
        raise InputError(
            f"A text column cannot be exported to ONNX: {listed(encoding.vocabularies)}. "
            "Serve this model with allsvm.load."
        )
    if not encoding.kinds:
        return X / encoding.scale if len(encoding.scale) else X
    graph, blocks = (categories[0] if X is None else X).graph, []
    if X is not None:
        filled = graph("Where", X.is_nan(), encoding.fill, X)
        blocks.append((filled - encoding.offset) / encoding.scale)
    for column, known in zip(categories, encoding.categories.values(), strict=True):
        blocks.append(one_hot(column, known, encoding.rules))
    return graph("Concat", *blocks, axis=1)


def answers_of(estimator: PlainEstimator, X: GraphArray, labels: np.ndarray) -> dict[str, Any]:
    """By the name of the graph's output. `labels` stand for the estimator's, in their order."""
    graph, outputs = X.graph, _outputs(estimator.model, _checked(X, estimator.model.kernel))
    if estimator.task == "values":
        return {"value": outputs.reshape(-1)}
    readout = estimator.readout
    read: Any = _by_votes if isinstance(readout, VoteReadout) else _by_scores
    winners, shares = read(readout, outputs, estimator.has_probabilities)
    known = graph.array(labels[readout.model.present], keep_dtype=True)
    scores = outputs.reshape(-1) if estimator.task == "outliers" else readout.scores(outputs)
    answers = {"label": graph("Gather", known, winners), "scores": scores}
    if shares is not None:
        answers["probabilities"] = readout.model.with_absent_classes(shares, 0.0)
    return answers


def _checked(X: GraphArray, kernel: Kernel) -> GraphArray:
    """What `predict` refuses, the graph must too: `ArgMax` gives NaN scores the first class."""
    is_valid = X.graph("Less", abs(X), np.inf)
    X = X.refused_unless(is_valid, "a feature is NaN or infinite")
    if not kernel.needs_non_negative:
        return X
    return X.refused_unless(X.graph("GreaterOrEqual", X, 0.0), "a feature is negative")


def _outputs(model: Model, X: GraphArray) -> Any:
    kernel, vectors, n_outputs = model.kernel, model.vectors, len(model.intercept)
    if kernel.is_linear:
        sums = X @ vectors.T
    elif vectors.shape[0] == 0:
        sums = _zeros(X, n_outputs)
    elif kernel.is_precomputed:
        sums = X.columns(vectors) @ model.coefficients.T
    else:
        # Rounded first, so that the graph takes off its rows just what is taken off the vectors.
        shift = None if model.shift is None else model.shift.astype(X.graph.dtype)
        space = _GraphSpace(kernel, shift, model.has_far_rows, X.graph.dtype, np)
        tile = space.tile(space.points(X), space.points(vectors.astype(np.float64)))
        sums = tile @ model.coefficients.T
    return replace(sums + model.intercept, shape=("rows", n_outputs))


def _zeros(X: GraphArray, n_columns: int) -> GraphArray:
    """With as many rows as X."""
    return X.columns([0]) @ np.zeros((1, n_columns))


class _GraphSpace(ArraySpace):
    def distances(self, X: GraphArray, Z: Any) -> GraphArray:
        """A loop in the graph adds one feature's terms at a time."""
        graph, count = X.graph, Z.shape[0]
        own = f"{graph.prefix}step."
        step = Graph(graph.dtype, own, graph.opset)
        total = step.input(f"{own}total", ["rows", count])
        x, z = step.input(f"{own}x", ["rows", 1]), step.input(f"{own}z", [count])
        step.output(f"{own}sum", total + self.kernel.term.py_func(x, z), ["rows", count])
        columns, body = graph("Unsqueeze", graph("Transpose", X), [2]), step.as_graph("step")
        return graph("Scan", _zeros(X, count), columns, Z.T, body=body, num_scan_inputs=2)


def _winners(ranking: GraphArray) -> GraphArray:
    return ranking.graph("ArgMax", ranking, axis=1, keepdims=0)


def _by_votes(readout: VoteReadout, outputs: Any, with_shares: bool) -> tuple[GraphArray, Any]:
    """The winners' positions among the classes that are present, and those classes' chances."""
    winners = _winners(readout.ranking(outputs))
    if not with_shares:
        return winners, None
    chances = pair_chances(outputs, readout.sigmoids)
    return winners, coupled_by_steps(chances, int(readout.model.present.sum()))


def _by_scores(readout: ScoreReadout, outputs: Any, with_shares: bool) -> tuple[GraphArray, Any]:
    """As `_by_votes`. `deciding_scores` and `Calibration.probabilities` do the same."""
    graph, model, calibration = outputs.graph, readout.model, readout.calibration
    scores: Any = model.decoder.scores(outputs)
    if calibration is None:
        return _winners(scores), None
    logits: Any = calibration.logits(model.decoder, outputs)
    winners = _winners(logits if calibration.overrules else scores)
    if not with_shares:
        return winners, None
    if not calibration.lifts:
        return winners, graph("Softmax", logits, axis=1)
    wins = graph("Equal", graph("Unsqueeze", winners, [1]), np.arange(model.present.sum()))
    lifted = graph("Where", wins, LEAST_LEAD, logits - logits.max(axis=1, keepdims=True))
    return winners, graph("Softmax", lifted, axis=1)

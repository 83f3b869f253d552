"""A fitted model as an ONNX graph of core operators, from raw features to labels."""

import json
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from allsvm.data.table_encoder import TableEncoder
from allsvm.errors import InputError
from allsvm.kernels.arrays import ArraySpace
from allsvm.model.coupling import coupled_by_steps, pair_chances
from allsvm.model.model import Model
from allsvm.model.probabilities import LEAST_LEAD
from allsvm.modelfile.onnx_graph import Graph, GraphArray
from allsvm.svm import OneClassSVM
from allsvm.svm.classifiers import OneVsOneFace


def onnx_model_of(encoder: TableEncoder | None, svc: Any, dtype: np.dtype) -> Any:
    graph = Graph(dtype)
    features, metadata = _features(graph, encoder, svc)
    outputs: Any = _outputs(svc.model_, features)
    if is_classifier(svc):
        labels = _labels(svc.classes_)
        (_add_votes if isinstance(svc, OneVsOneFace) else _add_answers)(svc, outputs, labels)
        metadata["classes"] = labels.tolist()
    elif isinstance(svc, OneClassSVM):
        scores = outputs.reshape(-1)
        is_inlier = graph("Greater", scores, 0.0)
        graph.output("label", graph("Where", is_inlier, 1, -1), ["rows"], np.int64)
        graph.output("scores", scores, ["rows"])
    else:
        graph.output("value", outputs.reshape(-1), ["rows"])
    return graph.as_model({key: json.dumps(value) for key, value in metadata.items()})


def _labels(classes: np.ndarray) -> np.ndarray:
    if classes.dtype.kind in "biuf":
        return classes
    if not all(isinstance(label, str) for label in classes.tolist()):
        raise InputError(f"Labels of type {classes.dtype} cannot be exported to ONNX.")
    return classes.astype(object)


def _features(
    graph: Graph, encoder: TableEncoder | None, svc: Any
) -> tuple[GraphArray, dict[str, Any]]:
    """What the encoder makes of the inputs, and the names of their columns."""
    if encoder is None or not encoder.kinds_:
        X = graph.input("X", ["rows", svc.n_features_in_])
        names = vars(svc).get("feature_names_in_")
        scaled = X / encoder.scale_ if encoder is not None and len(encoder.scale_) else X
        return scaled, {} if names is None else {"X": list(names)}
    blocks, columns = [], {}
    if encoder.numeric_columns_:
        columns["X"] = encoder.numeric_columns_
        X = graph.input("X", ["rows", len(columns["X"])])
        filled = graph("Where", graph("Equal", X, X), X, encoder.fill_)
        blocks.append((filled - encoder.offset_) / encoder.scale_)
    if known := list(encoder.categories_.values()):
        columns["categories"] = list(encoder.categories_)
        words = graph.input("categories", ["rows", len(known)], object)
        for place, values in enumerate(known):
            column = graph("Gather", words, [place], axis=1)
            blocks.append(graph.as_number(graph("Equal", column, np.array(values, object))))
    return graph("Concat", *blocks, axis=1), columns


def _outputs(model: Model, X: GraphArray) -> GraphArray:
    kernel, vectors, n_outputs = model.kernel, model.vectors, len(model.intercept)
    if kernel.is_linear:
        sums = X @ vectors.T
    elif vectors.shape[0] == 0:
        sums = _zeros(X, n_outputs)
    elif kernel.is_precomputed:
        sums = X.graph("Gather", X, vectors.astype(np.int64), axis=1) @ model.coefficients.T
    else:
        space = _GraphSpace(kernel, model.shift, model.has_far_rows, X.graph.dtype, np)
        tile = space.tile(space.points(X), space.points(vectors.astype(np.float64)))
        sums = tile @ model.coefficients.T
    return replace(sums + model.intercept, shape=("rows", n_outputs))


def _zeros(X: GraphArray, n_columns: int) -> GraphArray:
    """With as many rows as X."""
    return X.graph("Gather", X, [0], axis=1) @ np.zeros((1, n_columns))


class _GraphSpace(ArraySpace):
    def distances(self, X: GraphArray, Z: Any) -> GraphArray:
        """A loop in the graph adds one feature's terms at a time."""
        graph, count = X.graph, Z.shape[0]
        step = Graph(graph.dtype, prefix="step.")
        total = step.input("step.total", ["rows", count])
        x, z = step.input("step.x", ["rows", 1]), step.input("step.z", [count])
        step.output("step.sum", total + self.kernel.term.py_func(x, z), ["rows", count])
        columns, body = graph("Unsqueeze", graph("Transpose", X), [2]), step.as_graph("step")
        return graph("Scan", _zeros(X, count), columns, Z.T, body=body, num_scan_inputs=2)


def _add_label(ranking: GraphArray, labels: np.ndarray) -> GraphArray:
    """Returns the winners' numbers."""
    graph = ranking.graph
    winners = graph("ArgMax", ranking, axis=1, keepdims=0)
    known = graph.array(labels, keep_dtype=True)
    graph.output("label", graph("Gather", known, winners), ["rows"], labels.dtype)
    return winners


def _add_votes(svc: Any, outputs: Any, labels: np.ndarray) -> None:
    graph, model, shape = outputs.graph, svc.model_, ["rows", len(labels)]
    _add_label(svc._readout.ranking(outputs), labels[model.present])
    graph.output("scores", svc._readout.scores(outputs), shape)
    if svc._wants_probabilities and svc.probA_.size:
        shares = coupled_by_steps(pair_chances(outputs, svc._sigmoids), int(model.present.sum()))
        graph.output("probabilities", model.with_absent_classes(shares, 0.0), shape)


def _add_answers(svc: Any, outputs: Any, labels: np.ndarray) -> None:
    """The graph's outputs. `SVC.predict` and `Calibration.probabilities` do the same."""
    graph, model, calibration = outputs.graph, svc.model_, getattr(svc, "calibration_", None)
    shape = ["rows", len(labels)]
    ranking = scores = model.decoder.scores(outputs)
    if calibration is not None:
        logits = calibration.logits(model.decoder, outputs)
        ranking = logits if calibration.overrules else scores
    winners = _add_label(ranking, labels[model.present])
    graph.output("scores", model.with_absent_classes(scores), shape)
    if calibration is not None and svc.probability:
        wins = graph("Equal", graph("Unsqueeze", winners, [1]), np.arange(model.present.sum()))
        lifted = graph("Where", wins, LEAST_LEAD, logits - graph("ReduceMax", logits, [1]))
        shares = graph("Softmax", lifted, axis=1)
        graph.output("probabilities", model.with_absent_classes(shares, 0.0), shape)

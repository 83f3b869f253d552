"""A fitted model as an ONNX graph of core operators, from raw features to labels."""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from allsvm.data.table_encoder import TableEncoder
from allsvm.errors import InputError
from allsvm.estimators.svc import SVC
from allsvm.kernels.arrays import ArraySpace
from allsvm.model.model import Model
from allsvm.model.probabilities import LEAST_LEAD
from allsvm.modelfile.onnx_graph import Graph, GraphArray


def onnx_model_of(encoder: TableEncoder | None, svc: SVC, dtype: np.dtype) -> Any:
    graph, labels = Graph(dtype), _labels(svc.classes_)
    features, metadata = _features(graph, encoder, svc)
    _add_answers(svc, _outputs(svc.model_, features), labels)
    metadata["classes"] = labels.tolist()
    return graph.as_model({key: json.dumps(value) for key, value in metadata.items()})


def _labels(classes: np.ndarray) -> np.ndarray:
    if classes.dtype.kind in "biuf":
        return classes
    if not all(isinstance(label, str) for label in classes.tolist()):
        raise InputError(f"Labels of type {classes.dtype} cannot be exported to ONNX.")
    return classes.astype(object)


def _features(
    graph: Graph, encoder: TableEncoder | None, svc: SVC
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


def _add_answers(svc: SVC, outputs: Any, labels: np.ndarray) -> None:
    """The graph's outputs. `SVC.predict` and `Calibration.probabilities` do the same."""
    graph, model, calibration = outputs.graph, svc.model_, svc.calibration_
    shape = ["rows", len(labels)]
    ranking = scores = model.decoder.scores(outputs)
    if calibration is not None:
        logits = calibration.logits(model.decoder, outputs)
        ranking = logits if calibration.overrules else scores
    winners = graph("ArgMax", ranking, axis=1, keepdims=0)
    known = graph.array(labels[model.present], keep_dtype=True)
    graph.output("label", graph("Gather", known, winners), ["rows"], labels.dtype)
    graph.output("scores", model.with_absent_classes(scores), shape)
    if svc.probability and calibration is not None:
        wins = graph("Equal", graph("Unsqueeze", winners, [1]), np.arange(model.present.sum()))
        lifted = graph("Where", wins, LEAST_LEAD, logits - graph("ReduceMax", logits, [1]))
        shares = graph("Softmax", lifted, axis=1)
        graph.output("probabilities", model.with_absent_classes(shares, 0.0), shape)

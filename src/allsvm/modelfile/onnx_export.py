"""A fitted model as an ONNX graph of core operators, from raw features to labels."""

import json
import os
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from allsvm.data.cells import listed
from allsvm.errors import InputError
from allsvm.kernels.rounding import sizes_of
from allsvm.kernels.spaces import centre_of
from allsvm.machines import Argmax, CodeLoss, Decoder, Votes
from allsvm.model.model import Model
from allsvm.model.probabilities import LEAST_LEAD, MOST_LOG_ODDS
from allsvm.modelfile.model_file import encoder_and_svc
from allsvm.runtime.atomic import atomic_write
from allsvm.runtime.threads import Workers

if TYPE_CHECKING:
    from allsvm.modelfile.onnx_graph import Graph


def export_onnx(
    model: Any, path: str | os.PathLike[str] | None = None, *, precision: str = "float64"
) -> Any:
    """The `onnx.ModelProto` of anything that `save` takes, also written to `path` if one is given.

    Its inputs are `X`, the raw numbers, and `categories`, strings, if the table had any. Its
    outputs are `label`, `scores`, and `probabilities` if the model has them. `precision` is that of
    `X` and of all arithmetic: "float64" or "float32".
    """
    try:
        from allsvm.modelfile.onnx_graph import Graph
    except ModuleNotFoundError:
        raise InputError(
            'Export needs the package "onnx". In a clone of allsvm, run: pip install ".[onnx]"'
        ) from None
    if precision not in ("float64", "float32"):
        raise InputError(f'precision must be "float64" or "float32"; found {precision!r}.')
    encoder, svc = encoder_and_svc(model)
    if svc.model_.kernel.function is not None:
        raise InputError("A callable kernel cannot be exported to ONNX. Use a built-in kernel.")
    if encoder is not None and encoder.vocabularies_:
        raise InputError(
            f"A text column cannot be exported to ONNX: {listed(encoder.vocabularies_)}. "
            "Serve this model with allsvm.load."
        )
    graph, labels = Graph(np.dtype(precision)), _labels(svc.classes_)
    features, metadata = _features(graph, encoder, svc)
    _answers(graph, svc, _outputs(graph, svc.model_, features), labels)
    metadata["classes"] = labels.tolist()
    exported = graph.as_model({key: json.dumps(value) for key, value in metadata.items()})
    if path is not None:
        with atomic_write(path) as file:
            file.write(exported.SerializeToString())
    return exported


def _labels(classes: np.ndarray) -> np.ndarray:
    if classes.dtype.kind in "biuf":
        return classes
    if not all(isinstance(label, str) for label in classes.tolist()):
        raise InputError(f"Labels of type {classes.dtype} cannot be exported to ONNX.")
    return classes.astype(object)


def _features(op: "Graph", encoder: Any, svc: Any) -> tuple[str, dict[str, Any]]:
    """What the encoder makes of the inputs, and the names of their columns."""
    if encoder is None or not encoder.kinds_:
        X, names = op.input("X", ["rows", svc.n_features_in_]), vars(svc).get("feature_names_in_")
        scaled = op("Div", X, encoder.scale_) if encoder is not None and len(encoder.scale_) else X
        return scaled, {} if names is None else {"X": list(names)}
    blocks, columns = [], {}
    if encoder.numeric_columns_:
        columns["X"] = encoder.numeric_columns_
        X = op.input("X", ["rows", len(columns["X"])])
        filled = op("Where", op("Equal", X, X), X, encoder.fill_)
        blocks.append(op("Div", op("Sub", filled, encoder.offset_), encoder.scale_))
    if known := list(encoder.categories_.values()):
        columns["categories"] = list(encoder.categories_)
        words = op.input("categories", ["rows", len(known)], object)
        for place, values in enumerate(known):
            column = op("Gather", words, [place], axis=1)
            blocks.append(op.as_number(op("Equal", column, np.array(values, object))))
    return op("Concat", *blocks, axis=1), columns


def _outputs(op: "Graph", model: Model, X: str) -> str:
    if model.kernel.is_linear:
        sums = op("MatMul", X, model.vectors.T)
    elif model.vectors.shape[0] == 0:
        sums = op("MatMul", op("Gather", X, [0], axis=1), np.zeros((1, len(model.intercept))))
    else:
        sums = op("MatMul", _kernel_values(op, model, X), model.coefficients.T)
    return op("Add", sums, model.intercept)


def _kernel_values(op: "Graph", model: Model, X: str) -> str:
    kernel, vectors = model.kernel, model.vectors
    if kernel.is_precomputed:
        return op("Gather", X, vectors.astype(np.int64), axis=1)
    vectors, gamma = vectors.astype(np.float64), float(kernel.gamma)
    rows, centre = np.arange(vectors.shape[0]), model.centre
    if kernel.is_radial:
        # Centred first: ‖x‖² + ‖z‖² − 2x·z cancels far from the origin.
        centre = centre_of(vectors, rows) if centre is None else centre
        if kernel.name != "rbf" or sizes_of(kernel, vectors, rows, centre, Workers()).has_far_rows:
            return op("Exp", op("Mul", _distances(op, X, vectors, kernel.name == "rbf"), -gamma))
        if sparse.issparse(vectors):
            ones = sparse.csr_array(np.ones((vectors.shape[0], 1)))
            vectors = sparse.csr_array(vectors - ones @ sparse.csr_array(centre[None]))
        else:
            vectors = vectors - centre
        X = op("Sub", X, centre)
        own = op("ReduceSum", op("Mul", X, X), [1])
        squares = op(
            "Add", op("Sub", own, op("MatMul", X, 2 * vectors.T)), (vectors**2).sum(axis=1)
        )
        return op("Exp", op("Mul", op("Relu", squares), -gamma))
    argument = op("Add", op("MatMul", X, gamma * vectors.T), float(kernel.coef0))
    if kernel.name == "sigmoid":
        return op("Tanh", argument)
    return op("Pow", argument, float(kernel.degree))


def _distances(op: "Graph", X: str, vectors: Any, squared: bool) -> str:
    """Summed a feature at a time, as rows × vectors × features values might not fit in memory."""
    count, step = vectors.shape[0], type(op)(op.dtype, prefix="step.")
    total = step.input("step.total", ["rows", count])
    x, z = step.input("step.x", ["rows", 1]), step.input("step.z", [count])
    apart = step("Sub", x, z)
    term = step("Mul", apart, apart) if squared else step("Abs", apart)
    step.output("step.sum", step("Add", total, term), ["rows", count])
    zeros = op("MatMul", op("Gather", X, [0], axis=1), np.zeros((1, count)))
    columns = op("Unsqueeze", op("Transpose", X), [2])
    return op("Scan", zeros, columns, vectors.T, body=step.as_graph("step"), num_scan_inputs=2)


def _answers(op: "Graph", svc: Any, outputs: str, labels: np.ndarray) -> None:
    model, shape = svc.model_, ["rows", len(labels)]
    calibration = svc.calibration_
    sigmoids = calibration and calibration.sigmoids
    scores, evidence = _decoded(op, model.decoder, outputs, len(model.intercept), sigmoids)
    ranking = scores
    if calibration is not None:
        evidence = op("Sub", evidence, op("ReduceMean", evidence, [1]))
        temperature = np.asarray(calibration.temperature, np.float64)
        offsets = np.asarray(calibration.offsets, np.float64)
        logits = op("Add", op("Div", evidence, temperature), offsets)
        ranking = logits if calibration.overrules else scores
    winners = op("ArgMax", ranking, axis=1, keepdims=0)
    known = op.constant(labels[model.present], as_it_is=True)
    op.output("label", op("Gather", known, winners), ["rows"], labels.dtype)

    def with_absent_classes(values: str, filler: Any) -> str:
        if model.present.all():
            return values
        places = np.where(model.present, np.cumsum(model.present) - 1, model.present.sum())
        padded = op("Concat", values, filler(op("ReduceMin", values, [1])), axis=1)
        return op("Gather", padded, places.astype(np.int64), axis=1)

    def below(lowest: str) -> str:
        return op("Sub", op("Sub", lowest, 1.0), op("Abs", lowest))

    op.output("scores", with_absent_classes(scores, below), shape)
    if svc.probability and calibration is not None:
        logits = op("Sub", logits, op("ReduceMax", logits, [1]))
        wins = op("Equal", op("Unsqueeze", winners, [1]), np.arange(model.present.sum()))
        shares = op("Softmax", op("Where", wins, LEAST_LEAD, logits), axis=1)
        op.output("probabilities", with_absent_classes(shares, lambda x: op("Mul", x, 0.0)), shape)


def _decoded(
    op: "Graph", decoder: Decoder, f: str, n_outputs: int, sigmoids: np.ndarray | None
) -> tuple[str, str]:
    """The decoder's `scores`, and the calibration's `evidence` before it is centred."""
    if isinstance(decoder, Argmax):
        scores = op("Mul", f, [-0.5, 0.5]) if n_outputs == 1 else f
        return scores, scores
    if isinstance(decoder, CodeLoss):
        plus, minus = map(op.constant, decoder.sides)
    else:
        plus, minus = map(op.constant, decoder.sides)

    def tally(for_plus: str, for_minus: str) -> str:
        return op("Add", op("MatMul", for_plus, plus), op("MatMul", for_minus, minus))

    def count(*conditions: str) -> str:
        return tally(*map(op.as_number, conditions))

    def tie_break(sums: str) -> str:
        return op("Div", sums, op("Mul", op("Add", op("Abs", sums), 1.0), 3.0))

    if isinstance(decoder, Votes) and sigmoids is not None:
        log_odds = op("Add", op("Mul", f, sigmoids[0]), sigmoids[1])
        log_odds = op("Clip", log_odds, -MOST_LOG_ODDS, MOST_LOG_ODDS)
        against = tally(op("Exp", op("Neg", log_odds)), op("Exp", log_odds))
        evidence = op("Neg", op("Log", op("Add", against, 1.0)))
    else:
        evidence = op("Neg", tally(op("Relu", op("Sub", 1.0, f)), op("Relu", op("Add", 1.0, f))))
    if isinstance(decoder, Votes):
        if decoder.delta is None:
            votes = count(op("GreaterOrEqual", f, 0.0), op("Less", f, 0.0))
        else:
            delta = float(decoder.delta)
            neither = op("LessOrEqual", op("Abs", f), delta)
            votes = count(op("Greater", f, delta), op("Less", f, -delta))
            votes = op("Sub", votes, count(neither, neither))
        return op("Add", votes, tie_break(tally(f, op("Neg", f)))), evidence
    if decoder.decoding == "loss":
        return evidence, evidence
    wrong = count(op("LessOrEqual", f, 0.0), op("Greater", f, 0.0))
    return op("Sub", op("Div", tie_break(evidence), float(n_outputs)), wrong), evidence

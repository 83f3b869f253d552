"""What skl2onnx needs to convert our estimators and encoder, with its own names and options."""

from typing import Any

import numpy as np
from onnx import TensorProto, helper
from skl2onnx import update_registered_converter
from skl2onnx._parse import _parse_sklearn_classifier
from skl2onnx.common.data_types import (
    DoubleTensorType,
    FloatTensorType,
    Int64TensorType,
    StringTensorType,
)
from sklearn.base import is_classifier

from allsvm.data.cells import tidy
from allsvm.data.table_encoder import TableEncoder
from allsvm.errors import InputError
from allsvm.estimators.tuned import TunedSVC
from allsvm.modelfile.onnx_export import answers_of, encoded, exportable_labels
from allsvm.modelfile.onnx_graph import Graph, GraphArray
from allsvm.modelfile.pipelines import ESTIMATORS, parts_of
from allsvm.runtime.messages import listed
from allsvm.svm import LinearSVC
from allsvm.svm.tuned import TunedSVR

# The first in which `Unsqueeze` and `ReduceSum` take their axes as an input.
_LEAST_OPSET = 13
_CLASSIFIER_OPTIONS = {
    "zipmap": [True, False, "columns"],
    "raw_scores": [True, False],
    "nocl": [True, False],
    "output_class_labels": [False, True],
}


def register() -> None:
    for kind in (*ESTIMATORS.values(), TunedSVC, TunedSVR):
        more = {"parser": _parse_classifier, "options": _CLASSIFIER_OPTIONS}
        update_registered_converter(
            kind,
            f"{kind.__module__}.{kind.__name__}",
            _describe_answers,
            _convert_estimator,
            **(more if is_classifier(kind()) else {}),
        )
    update_registered_converter(
        TableEncoder, "allsvm.TableEncoder", _describe_features, _convert_encoder
    )


def _parse_classifier(scope: Any, model: Any, inputs: Any, custom_parsers: Any = None) -> Any:
    """As for scikit-learn's SVC, only probabilities are zipped with their classes."""
    zipmap = scope.get_options(model, {"zipmap": True})["zipmap"]
    zipmap = parts_of(model).estimator.has_probabilities and zipmap
    scope.add_options(id(model), {"zipmap": zipmap})
    outputs = _parse_sklearn_classifier(scope, model, inputs, custom_parsers)
    if zipmap is True:  # `ZipMap` takes only float32.
        outputs[-1].type.element_type.value_type = FloatTensorType()
    return outputs


def _option(operator: Any, name: str) -> Any:
    """Off unless it was set, as the estimator in a wrapper never meets `_parse_classifier`."""
    model = operator.raw_operator
    return is_classifier(model) and operator.scope_inst.get_options(model, {name: False})[name]


def _has_one_score(operator: Any) -> bool:
    """As skl2onnx gives the namesake, and its wrappers expect."""
    model = operator.raw_operator
    is_binary = isinstance(model, LinearSVC) and len(model.classes_) == 2
    return is_binary and not _option(operator, "raw_scores")


def _tensor_type(operator: Any) -> Any:
    has_doubles = any(isinstance(each.type, DoubleTensorType) for each in operator.inputs)
    return DoubleTensorType if has_doubles else FloatTensorType


def _labels(operator: Any) -> np.ndarray:
    """skl2onnx's are int64 or strings."""
    labels = exportable_labels(parts_of(operator.raw_operator).estimator.labels)
    if _option(operator, "nocl"):
        return np.arange(len(labels))
    if labels.dtype == object:
        return labels
    if labels.astype(np.int64).tolist() != labels.tolist():
        raise InputError("skl2onnx takes labels that are int64 or text. Use allsvm.export_onnx.")
    return labels.astype(np.int64)


def _describe_answers(operator: Any) -> None:
    n_rows, tensor = operator.inputs[0].get_first_dimension(), _tensor_type(operator)
    if not is_classifier(operator.raw_operator):  # A regression has only the last.
        types = [Int64TensorType([n_rows, 1]), tensor([n_rows, 1])][-len(operator.outputs) :]
    else:
        labels = _labels(operator)
        label = StringTensorType if labels.dtype == object else Int64TensorType
        tensor = FloatTensorType if _option(operator, "zipmap") is True else tensor
        types = [label([n_rows]), tensor([n_rows, 1 if _has_one_score(operator) else len(labels)])]
    for output, kind in zip(operator.outputs, types, strict=True):
        output.type = kind


def _convert_estimator(scope: Any, operator: Any, container: Any) -> None:
    model, graph = operator.raw_operator, _graph_for(scope, operator, container)
    X = _joined([GraphArray(graph, each.full_name) for each in operator.inputs])
    estimator = parts_of(model).estimator
    widths = [each.get_second_dimension() for each in operator.inputs]
    if all(widths) and sum(widths) != estimator.width:
        raise InputError(
            f"skl2onnx gives the {type(model).__name__} {sum(widths)} features, and it was fitted "
            f"on {estimator.width}. Check the input's shape. If that is right, skl2onnx overlooks "
            "an option of a step, such as SimpleImputer's add_indicator: use allsvm.export_onnx."
        )
    answers = answers_of(estimator, X, _labels(operator))
    if not is_classifier(model):
        results = [answer.reshape(-1, 1) for answer in answers.values()]
    else:
        scores = answers["scores"]
        if len(model.classes_) == 2:  # −decision_function, then decision_function.
            scores = scores - scores.columns([1, 0])
            scores = scores.columns([1]) if _has_one_score(operator) else scores
        if not _option(operator, "raw_scores"):
            scores = answers.get("probabilities", scores)
        if _option(operator, "zipmap") is True:
            scores = graph("Cast", scores, to=TensorProto.FLOAT)
        results = [answers["label"], scores]
    _hand_over(graph, results, operator, container)


def _describe_features(operator: Any) -> None:
    shape = [operator.inputs[0].get_first_dimension(), operator.raw_operator.n_features_out_]
    operator.outputs[0].type = _tensor_type(operator)(shape)


def _convert_encoder(scope: Any, operator: Any, container: Any) -> None:
    """Its input is one matrix of numbers, or else a column for each of the table's, by name."""
    encoding, graph = operator.raw_operator.encoding_, _graph_for(scope, operator, container)
    given = {tidy(each.raw_name): GraphArray(graph, each.full_name) for each in operator.inputs}
    width = operator.inputs[0].get_second_dimension()
    if len(given) == 1 and width == encoding.n_features_in:
        [X] = given.values()
        if not encoding.kinds:
            return _hand_over(graph, [encoded(encoding, _joined([X]), [])], operator, container)
        given = {name: X.columns([place]) for place, name in enumerate(encoding.columns)}
    if missing := [name for name in encoding.kinds if name not in given]:
        raise InputError(f"The TableEncoder needs an input of that name for {listed(missing)}.")
    numbers = [given[name] for name in encoding.numeric_columns]
    words = [graph("Cast", given[name], to=TensorProto.STRING) for name in encoding.categories]
    features = encoded(encoding, _joined(numbers) if numbers else None, words)
    return _hand_over(graph, [features], operator, container)


def _graph_for(scope: Any, operator: Any, container: Any) -> Graph:
    if container.target_opset < _LEAST_OPSET:
        name = type(operator.raw_operator).__name__
        raise InputError(f"This {name} needs target_opset={_LEAST_OPSET} or higher.")
    dtype = np.dtype(np.float64 if _tensor_type(operator) is DoubleTensorType else np.float32)
    return Graph(dtype, scope.get_unique_variable_name("allsvm") + "_", container.target_opset)


def _joined(blocks: list[GraphArray]) -> GraphArray:
    graph = blocks[0].graph
    return graph("Concat", *map(graph.as_number, blocks), axis=1)


def _hand_over(graph: Graph, results: list[GraphArray], operator: Any, container: Any) -> None:
    for constant in graph.constants:
        content = constant
        if constant.data_type == TensorProto.STRING:  # It would copy only a tensor's raw bytes.
            content = list(constant.string_data)
        container.add_initializer(constant.name, constant.data_type, list(constant.dims), content)
    for node in graph.nodes:
        attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        ends = list(node.input), list(node.output)
        container.add_node(node.op_type, *ends, name=node.name or None, **attributes)
    for result, output in zip(results, operator.outputs, strict=True):
        container.add_node("Identity", result.name, output.full_name)

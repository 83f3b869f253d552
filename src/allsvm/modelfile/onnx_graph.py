"""An ONNX graph that is written by running NumPy code on stand-ins for its arrays."""

import math
from dataclasses import dataclass
from functools import partialmethod
from typing import Any

import numpy as np
import onnx
from numpy.lib.mixins import NDArrayOperatorsMixin
from onnx import compose, helper, numpy_helper
from scipy import sparse

from allsvm.errors import InputError

OPSET = 19
# Protocol Buffers hold 2 GiB at most.
MAX_BYTES = 2_000_000_000

_COMPARISONS = {
    np.greater: "Greater",
    np.greater_equal: "GreaterOrEqual",
    np.less: "Less",
    np.less_equal: "LessOrEqual",
}
_OPERATORS = _COMPARISONS | {
    np.absolute: "Abs",
    np.add: "Add",
    np.divide: "Div",
    np.exp: "Exp",
    np.log: "Log",
    np.matmul: "MatMul",
    np.maximum: "Max",
    np.minimum: "Min",
    np.multiply: "Mul",
    np.negative: "Neg",
    np.power: "Pow",
    np.sqrt: "Sqrt",
    np.subtract: "Sub",
    np.tanh: "Tanh",
}
_REWRITTEN = {np.exp2: lambda x: np.exp(x * math.log(2)), np.log1p: lambda x: np.log(x + 1)}


@dataclass(eq=False)
class GraphArray(NDArrayOperatorsMixin):
    """An array of floats in a graph. A ufunc on it adds a node, and a comparison gives 0 or 1.

    Its `shape` is known only where it has been stated.
    """

    graph: "Graph"
    name: str
    shape: tuple[int | str, ...] = ()

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, out: Any = None) -> Any:
        if ufunc in _REWRITTEN:
            result = _REWRITTEN[ufunc](*operands)
        else:
            result = self.graph(_OPERATORS[ufunc], *map(_as_float, operands))
            result = self.graph.as_number(result) if ufunc in _COMPARISONS else result
        for target in out or ():
            target.name = result.name
        return result

    def clip(self: Any, lowest: float, highest: float, out: Any = None) -> Any:
        return np.minimum(np.maximum(self, lowest), highest, out=out)

    def columns(self, places: Any) -> "GraphArray":
        return self.graph("Gather", self, np.asarray(places, np.int64), axis=1)

    def is_nan(self) -> "GraphArray":
        """As booleans. `IsNaN` is missing for float64 in older runtimes."""
        return self.graph("Not", self.graph("Equal", self, self))

    def refused_unless(self, holds: "GraphArray", cause: str) -> "GraphArray":
        """The same matrix, but a run fails unless `holds` is true in each cell.

        ONNX has no assertion. An index out of bounds is an error, whose message names the node.
        """
        graph = self.graph
        fails = graph.as_number(graph("Not", holds)).max(axis=1, keepdims=True)
        places = graph("Cast", fails, to=onnx.TensorProto.INT64)
        return self + graph("Gather", [0.0], places, name=graph.prefix + cause)

    def reshape(self, *shape: int) -> "GraphArray":
        return self.graph("Reshape", self, shape)

    def _reduce(self, operator: str, axis: int, keepdims: bool = False) -> "GraphArray":
        if self.graph.opset < 18 and operator != "ReduceSum":
            return self.graph(operator, self, axes=[axis], keepdims=int(keepdims))
        return self.graph(operator, self, [axis], keepdims=int(keepdims))

    sum = partialmethod(_reduce, "ReduceSum")
    mean = partialmethod(_reduce, "ReduceMean")
    min = partialmethod(_reduce, "ReduceMin")
    max = partialmethod(_reduce, "ReduceMax")


def _as_float(value: Any) -> Any:
    is_kept = isinstance(value, GraphArray) or sparse.issparse(value)
    return value if is_kept else np.asarray(value, np.float64)


class Graph:
    """Call it to add a node. Numbers, arrays and sparse matrices become constants when used."""

    def __init__(self, dtype: np.dtype, prefix: str = "", opset: int = OPSET) -> None:
        self.dtype, self.prefix, self.opset = dtype, prefix, opset
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self.outputs: list[onnx.ValueInfoProto] = []
        self.n_bytes = 0
        # By identity, so that a matrix that is used twice is stored once.
        self._stored: dict[int, tuple[Any, GraphArray]] = {}

    def __call__(self, operator: str, *operands: Any, **attributes: Any) -> GraphArray:
        names = [self.array(value).name for value in operands]
        result = f"{self.prefix}{operator}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [result], **attributes))
        return GraphArray(self, result)

    def array(self, value: Any, keep_dtype: bool = False) -> GraphArray:
        """The value itself, or a constant of it. Floats take the graph's precision."""
        if isinstance(value, GraphArray):
            return value
        if id(value) in self._stored:
            return self._stored[id(value)][1]
        value = value if sparse.issparse(value) else np.asarray(value)
        dtype = self.dtype if value.dtype.kind == "f" and not keep_dtype else value.dtype
        self._count(dtype.itemsize * math.prod(map(int, value.shape)))
        array = value.astype(dtype).toarray() if sparse.issparse(value) else value.astype(dtype)
        constant = GraphArray(self, f"{self.prefix}constant{len(self.constants)}")
        self.constants.append(numpy_helper.from_array(array, constant.name))
        self._stored[id(value)] = value, constant
        return constant

    def include(self, other: onnx.GraphProto, X: GraphArray) -> GraphArray:
        """The one output of another graph, whose one input is X."""
        other = compose.add_prefix_graph(other, f"{self.prefix}part{len(self.nodes)}.")
        self.nodes.append(helper.make_node("Identity", [X.name], [other.input[0].name]))
        self.nodes += other.node
        self.constants += other.initializer
        self._count(sum(constant.ByteSize() for constant in other.initializer))
        return GraphArray(self, other.output[0].name)

    def _count(self, n_bytes: int) -> None:
        self.n_bytes += n_bytes
        if self.n_bytes > MAX_BYTES:
            raise InputError(
                f"As dense arrays this model takes {self.n_bytes / 1e9:,.1f} GB or more, and an "
                f"ONNX file holds {MAX_BYTES / 1e9:g} GB."
            )

    def as_number(self, condition: GraphArray) -> GraphArray:
        return self("Cast", condition, to=helper.np_dtype_to_tensor_dtype(self.dtype))

    def input(self, name: str, shape: list[Any], dtype: Any = None) -> GraphArray:
        self.inputs.append(self._described(name, shape, dtype))
        return GraphArray(self, name)

    def output(self, name: str, value: GraphArray, shape: list[Any], dtype: Any = None) -> None:
        self.nodes.append(helper.make_node("Identity", [value.name], [name]))
        self.outputs.append(self._described(name, shape, dtype))

    def _described(self, name: str, shape: list[Any], dtype: Any) -> onnx.ValueInfoProto:
        kind = helper.np_dtype_to_tensor_dtype(self.dtype if dtype is None else np.dtype(dtype))
        return helper.make_tensor_value_info(name, kind, shape)

    def as_graph(self, name: str) -> onnx.GraphProto:
        return helper.make_graph(self.nodes, name, self.inputs, self.outputs, self.constants)

    def as_model(self, metadata: dict[str, str]) -> onnx.ModelProto:
        # The oldest file version that has this opset, which the most runtimes read.
        model = helper.make_model_gen_version(
            self.as_graph("allsvm"),
            opset_imports=[helper.make_opsetid("", OPSET)],
            producer_name="allsvm",
        )
        helper.set_model_props(model, metadata)
        return model

"""A few conveniences for writing an ONNX graph as formulas."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from scipy import sparse

from allsvm.errors import InputError

# The first in which `Equal` compares strings.
OPSET = 19
# Protocol Buffers hold 2 GiB at most.
MAX_BYTES = 2_000_000_000


class Graph:
    """A value is its name. Numbers, arrays and sparse matrices become constants when used."""

    def __init__(self, dtype: np.dtype, prefix: str = "") -> None:
        self.dtype, self.prefix = dtype, prefix
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.inputs: list[Any] = []
        self.outputs: list[Any] = []
        self.n_bytes = 0

    def __call__(self, operator: str, *operands: Any, **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self.constant(value) for value in operands]
        result = f"{self.prefix}{operator}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [result], **attributes))
        return result

    def constant(self, value: Any, as_it_is: bool = False) -> str:
        """Floats take the graph's precision."""
        value = value if sparse.issparse(value) else np.asarray(value)
        dtype = self.dtype if value.dtype.kind == "f" and not as_it_is else value.dtype
        self.n_bytes += dtype.itemsize * int(np.prod(value.shape, dtype=np.float64))
        if self.n_bytes > MAX_BYTES:
            raise InputError(
                f"As dense arrays this model takes {self.n_bytes / 1e9:,.1f} GB or more, and an "
                f"ONNX file holds {MAX_BYTES / 1e9:g} GB."
            )
        array = value.astype(dtype).toarray() if sparse.issparse(value) else value.astype(dtype)
        name = f"{self.prefix}constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(array, name))
        return name

    def as_number(self, condition: str) -> str:
        return self("Cast", condition, to=helper.np_dtype_to_tensor_dtype(self.dtype))

    def input(self, name: str, shape: list[Any], dtype: Any = None) -> str:
        self.inputs.append(self._described(name, shape, dtype))
        return name

    def output(self, name: str, value: str, shape: list[Any], dtype: Any = None) -> None:
        self.nodes.append(helper.make_node("Identity", [value], [name]))
        self.outputs.append(self._described(name, shape, dtype))

    def _described(self, name: str, shape: list[Any], dtype: Any) -> Any:
        kind = helper.np_dtype_to_tensor_dtype(self.dtype if dtype is None else np.dtype(dtype))
        return helper.make_tensor_value_info(name, kind, shape)

    def as_graph(self, name: str) -> Any:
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

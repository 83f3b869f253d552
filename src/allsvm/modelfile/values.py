"""Python values as JSON and arrays, and back. Only the types listed here can ever be built."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from allsvm import machines
from allsvm.errors import InputError
from allsvm.kernels.kernel import Kernel
from allsvm.kernels.named import make_kernel
from allsvm.machines import Argmax, Classes, CodeLoss, Machine, Table, Values, Votes
from allsvm.model.familiar_region import Clusters, FamiliarRegion
from allsvm.model.model import Certificate, Model
from allsvm.model.probabilities import Calibration
from allsvm.model.support import Support
from allsvm.model.votes import PlainVotes
from allsvm.runtime.archive import ARRAY_KINDS, require


@dataclass(frozen=True, repr=False)
class AbsentMachine(Machine):
    """Stands for a user's own machine in a loaded model, which predicts without it."""

    description: str

    def __repr__(self) -> str:
        return ascii(str(self.description))[1:-1]

    def table(self, classes: Classes) -> Table:
        raise ValueError(
            f"A model file does not hold the code of the machine {self!r}. To fit again, pass "
            "that machine to set_params."
        )


# These classes' names and fields are part of the file format.
_PARTS = (Model, Argmax, CodeLoss, Votes, Certificate, Calibration, AbsentMachine)
_PARTS_OF_REGIONS = (FamiliarRegion, Clusters)
_PARTS_OF_FACES = (Values, PlainVotes, Support)
_MACHINES = (type(machines.resolve(name)) for name in machines.NAMES)
_RECORDS: dict[str, Any] = {
    kind.__name__: kind for kind in (*_PARTS, *_PARTS_OF_REGIONS, *_PARTS_OF_FACES, *_MACHINES)
}


class Packer:
    """Gathers `arrays`, each once however often it is met."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self._names: dict[int, str] = {}

    def pack_all(self, values: Mapping[str, Any], prefix: str) -> dict[str, Any]:
        return {name: self.pack(value, f"{prefix}.{name}") for name, value in values.items()}

    def pack(self, value: Any, name: str) -> Any:
        """A JSON object has one key, which gives the type. `name` is where the value stands."""
        if isinstance(value, np.generic) and value.dtype.kind in "biufU":
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": str(value)}
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, list | tuple):
            items = [self.pack(item, f"{name}.{place}") for place, item in enumerate(value)]
            return items if isinstance(value, list) else {"tuple": items}
        if isinstance(value, Mapping):
            return {"dict": self.pack([list(pair) for pair in value.items()], name)}
        if isinstance(value, np.ndarray | np.generic):
            return self._pack_array(value, name)
        if sparse.issparse(value):
            matrix = value.tocsr()
            parts = {part: getattr(matrix, part) for part in ("data", "indices", "indptr")}
            return {"csr": self.pack_all(parts | {"shape": list(matrix.shape)}, name)}
        if value is pd.NA:
            return {"NA": None}
        if isinstance(value, pd.DataFrame):
            labels = {"index": value.index.tolist(), "columns": value.columns.tolist()}
            return {"DataFrame": self.pack_all(labels | {"data": value.to_numpy(float)}, name)}
        if isinstance(value, np.random.RandomState):
            return {"RandomState": self.pack(list(value.get_state())[1:], name)}
        if isinstance(value, Kernel):
            return {"Kernel": self.pack_all({"name": value.name} | vars(value), name)}
        if type(value) in _RECORDS.values():
            content = {field.name: getattr(value, field.name) for field in fields(value)}
            return {type(value).__name__: self.pack_all(content, name)}
        if isinstance(value, Machine):
            return self.pack(AbsentMachine(repr(value)), name)
        raise InputError(
            f"A model file holds only plain data, and {name} is a {type(value).__name__}."
        )

    def _pack_array(self, array: Any, name: str) -> Any:
        if array.dtype.kind in "OT" and array.ndim == 1:
            tag = "objects" if array.dtype.kind == "O" else "strings"
            return {tag: self.pack(array.tolist(), name)}
        if array.dtype.kind not in ARRAY_KINDS:
            raise InputError(f"A model file cannot hold {name}, an array of {array.dtype}.")
        name = self._names.setdefault(id(array), name)
        self.arrays[name] = array
        return {"array" if isinstance(array, np.ndarray) else "scalar": name}


def unpack_all(packed: Any, arrays: Mapping[str, np.ndarray]) -> dict[str, Any]:
    require(isinstance(packed, dict), "a record has no fields")
    return {name: unpack(value, arrays) for name, value in packed.items()}


def unpack(packed: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """The inverse of `Packer.pack`. Records are not checked here, but sparse matrices are."""
    if isinstance(packed, list):
        return [unpack(item, arrays) for item in packed]
    if not isinstance(packed, dict):
        return packed
    [(tag, content)] = packed.items()
    match tag:
        case "float":
            return float(content)
        case "array":
            return arrays[content]
        case "scalar":
            return arrays[content][()]
        case "tuple":
            return tuple(unpack(content, arrays))
        case "dict":
            return dict(unpack(content, arrays))
        case "objects":
            return np.fromiter(unpack(content, arrays), object)
        case "strings":
            return np.array([str(item) for item in content], "T")
        case "NA":
            return pd.NA
        case "RandomState":
            return _random_state(*unpack(content, arrays))
    builders: dict[str, Any] = _RECORDS | {"csr": _csr, "Kernel": _kernel, "DataFrame": _frame}
    require(tag in builders, f"it names the unknown type {tag}")
    return builders[tag](**unpack_all(content, arrays))


def _csr(data: Any, indices: Any, indptr: Any, shape: Any) -> sparse.csr_array:
    """SciPy's own check passes some matrices that its loops then read out of bounds."""
    n_rows, n_columns = shape
    require(
        all(isinstance(part, np.ndarray) and part.ndim == 1 for part in (data, indices, indptr))
        and data.dtype in (np.float32, np.float64)
        and {indices.dtype.name, indptr.dtype.name} <= {"int32", "int64"}
        and type(n_rows) is type(n_columns) is int
        and len(indptr) == n_rows + 1 > 0
        and indptr[0] == 0
        and (indptr[:-1] <= indptr[1:]).all()
        and indptr[-1] <= len(data) == len(indices)
        and ((indices >= 0) & (indices < n_columns)).all(),
        "a sparse matrix is inconsistent",
    )
    return sparse.csr_array((data, indices, indptr), shape=(n_rows, n_columns))


def _frame(index: Any, columns: Any, data: Any) -> pd.DataFrame:
    are_lists = isinstance(index, list) and isinstance(columns, list)
    require(are_lists and isinstance(data, np.ndarray), "a table is invalid")
    return pd.DataFrame(data, index, columns)


def _kernel(name: Any, gamma: Any, degree: Any, coef0: Any, function: Any) -> Kernel:
    require(isinstance(name, str) and function is None, "the model's kernel is invalid")
    return make_kernel(name, gamma, degree, coef0)


def _random_state(key: Any, place: Any, has_normal: Any, normal: Any) -> np.random.RandomState:
    require(np.shape(key) == (624,) and 0 <= place <= 624, "random_state is invalid")
    state = np.random.RandomState()
    state.set_state(("MT19937", key, place, has_normal, normal))
    return state

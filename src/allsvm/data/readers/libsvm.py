"""LIBSVM's sparse text format: `label index:value index:value ...`."""

import re
from collections.abc import Iterable, Iterator
from typing import NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from allsvm.data.cell_values import LARGEST_NUMBER
from allsvm.data.cells import matches
from allsvm.data.raw_table import RawTable
from allsvm.data.readers.streams import CHUNK_CHARACTERS
from allsvm.errors import InputError
from allsvm.runtime.messages import shown

LIBSVM = "LIBSVM"  # as a table's `form`
MAX_INDEX = 2**24
_LINE = re.compile(r"\s*([^\s:;]+\s+)?(qid:\S+\s+)?\d+:[^\s:,;]*(\s+\d+:|\s*$)")
_PAIR = r"^\d{1,18}:[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_PRECOMPUTED = (
    "holds a precomputed kernel (LIBSVM's -t 4), and the command line takes only features. In "
    'Python, fit allsvm.SVC(kernel="precomputed") to the values after index 0.'
)


def is_libsvm(head: list[str]) -> bool:
    """Whether most lines are in this format. A lone label is a row of zeros, and tells nothing."""
    lines = [line[:2000].partition("#")[0].strip() for line in head]
    telling = [line for line in lines if re.search(r"[\s:,;]", line)]
    if telling and len(telling[0].split()) > 1 and ":" not in telling[0]:
        return False  # a header, over a column of times
    return 2 * sum(_LINE.match(line) is not None for line in telling) > len(telling)


def refuse_kernel(X: sparse.csr_matrix, source: str) -> None:
    """In LIBSVM's precomputed form, feature 0 numbers the rows and feature j is K(row, row j)."""
    n_rows = X.shape[0]
    serials = X[:, 0].toarray().ravel()
    is_serial = (serials % 1 == 0) & (serials >= 1) & (serials < X.shape[1])
    if n_rows < 2 or not is_serial.all() or len(np.unique(serials)) < n_rows:
        return
    # The file may hold only some rows of the kernel, and then its symmetry tells.
    corner = X[:100][:, serials[:100].astype(int)].toarray()
    if X.shape[1] == n_rows + 1 or (corner.any() and np.allclose(corner, corner.T, rtol=1e-3)):
        raise InputError(f"{source} {_PRECOMPUTED}")


def read_libsvm(lines: Iterable[str], source: str) -> Iterator[RawTable]:
    numbers, labels, features, size = [], [], [], 0
    for number, line in enumerate(lines, 1):
        line = line.partition("#")[0].strip()
        if not line or line.startswith("```"):
            continue
        label, rest = [*line.split(None, 1), ""][:2]
        if ":" in label:
            label, rest = "", line
        elif "," in label:
            raise InputError(f"{source}, line {number}: expected one label, found {shown(label)}.")
        if rest.startswith("qid:"):
            rest = [*rest.split(None, 1), ""][1]
        numbers.append(number)
        labels.append(label)
        features.append(rest)
        size += len(line) + 50  # Each row has a cost of its own, however short.
        if size >= CHUNK_CHARACTERS:
            yield _chunk(source, np.array(numbers), labels, features)
            numbers, labels, features, size = [], [], [], 0
    if numbers:
        yield _chunk(source, np.array(numbers), labels, features)


def _chunk(source: str, lines: np.ndarray, labels: list[str], features: list[str]) -> RawTable:
    split = pc.utf8_split_whitespace(pa.array(features, pa.large_string()))
    present = pc.not_equal(split.flatten(), "")
    tokens = split.flatten().filter(present)
    rows = pc.list_parent_indices(split).filter(present).to_numpy()

    def refuse(faulty: np.ndarray, complaint: str) -> NoReturn:
        at = int(np.argmax(faulty))
        token = tokens[at].as_py()
        index = re.match(r"(\d{1,18}):", token)
        where = f"{source}, line {lines[rows[at]]}" + (f", column {index[1]}" if index else "")
        raise InputError(f"{where}: {complaint.format(shown(token))}")

    if not (valid := matches(tokens, _PAIR)).all():
        if tokens[int(np.argmin(valid))].as_py() == "0:?":
            raise InputError(f"{source} {_PRECOMPUTED}")
        refuse(~valid, "expected index:number, found {}. Fix it, or remove it to mean zero.")
    pairs = pc.split_pattern(tokens, ":")
    indices = pc.cast(pc.list_element(pairs, 0), pa.int64()).to_numpy()
    values = pc.cast(pc.list_element(pairs, 1), pa.float64()).to_numpy()
    if (faulty := indices > MAX_INDEX).any():
        refuse(faulty, f"the index of {{}} is over the limit of {MAX_INDEX:,}.")
    if (faulty := np.abs(values) > LARGEST_NUMBER).any():
        refuse(faulty, "the value of {} is too large.")
    shape = len(lines), int(indices.max(initial=0)) + 1
    X = sparse.csr_matrix((values, (rows, indices)), shape=shape)
    if X.nnz < len(values):
        repeats = np.ones(len(values), bool)
        repeats[np.unique(rows * shape[1] + indices, return_index=True)[1]] = False
        refuse(repeats, "{} repeats an index of this line.")
    column = {"label": pa.array(labels, pa.large_string())}
    return RawTable(column, lines, source, "line", LIBSVM, has_header=False, matrix=X)

"""Labels in a file of their own, matched to the data's rows by an id or by their order."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from allsvm.data import cells
from allsvm.data.columns import find_column
from allsvm.data.raw_table import RawTable
from allsvm.data.readers import transposed
from allsvm.data.readers.formats import Dialect, read_whole
from allsvm.data.readers.layout import LABEL_NAMES
from allsvm.data.spelling import name_key, tidy
from allsvm.errors import InputError
from allsvm.runtime.messages import shown


def labels_from_file(
    path: str, data: RawTable, target: str | None, encoding: str | None
) -> RawTable:
    """One label for each row of `data`, as a table of one column."""
    table = read_whole(path, Dialect(encoding), [target] if target else [])
    if not table.columns:
        raise InputError(f"{table.source} holds no labels.")
    name = find_column(table, target) if target else list(table.columns)[-1]
    key = next(iter(table.columns))
    chosen = replace(table, columns={name: table.columns[name]}, matrix=None)
    shared = [other for other in data.columns if name_key(other) == name_key(key)]
    if key != name and shared and table.has_header and data.has_header:
        return _joined(chosen, table.text(key), data, shared[0])

    if len(table.columns) == 1 and table.place_name == "line" and table.matrix is None:
        chosen = _with_first_line_settled(chosen, len(data))
    if len(chosen) != len(data):
        raise InputError(
            f"{table.source} has {len(chosen):,} labels, but {data.source} has {len(data):,} rows."
            + transposed.hint(data)
        )
    return chosen


def _with_first_line_settled(table: RawTable, n_rows: int) -> RawTable:
    """In a lone column a heading looks like a label, so the count of rows has the last word."""
    ((name, column),) = table.columns.items()
    if table.has_header and len(table) == n_rows - 1 and name.lower() not in LABEL_NAMES:
        column = pa.concat_arrays([pa.array([name], column.type), column])
        return replace(table, columns={"label": column}, places=np.append(1, table.places))
    if not table.has_header and len(table) == n_rows + 1:
        first, *others = column.to_pylist()
        if first == "0" and first not in others:  # pandas heads an unnamed column with 0.
            return table.rows(np.arange(len(table)) > 0)
    return table


def _joined(labels: RawTable, keys: pa.Array, data: RawTable, key: str) -> RawTable:
    """Both files have an id column, so their rows need not be in one order."""
    offered = cells.each_distinct(keys, tidy)
    wanted = cells.each_distinct(data.text(key), tidy)
    if offered.equals(wanted):
        return labels
    if pc.count_distinct(offered).as_py() < len(offered):
        raise InputError(
            f"{labels.source}: column {shown(key)} repeats an id, so cannot be joined."
        )
    rows = pc.index_in(wanted, offered)
    data.refuse_any(key, rows.is_null().to_numpy(False), f"{{}} has no label in {labels.source}.")
    taken = {name: column.take(rows) for name, column in labels.columns.items()}
    return replace(labels, columns=taken, places=labels.places[rows.to_numpy()])

"""Recognising a table that has a sample in each column, as tables of genes often do."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from allsvm.data import cells
from allsvm.data.number_cells import is_number
from allsvm.data.raw_table import RawTable
from allsvm.data.readers.layout import LABEL_NAMES, is_numeric
from allsvm.data.spelling import name_key
from allsvm.errors import InputError
from allsvm.runtime.messages import shown

WAY_OUT = (
    "transpose the table so that each sample is a row, with Paste Special in a spreadsheet or "
    ".T in pandas"
)
_FEWEST_SAMPLES = 4


def hint(table: RawTable) -> str:
    """A sentence for an error that such a table would also cause."""
    return f" If the samples are in columns, {WAY_OUT}." if _has_named_rows(table) else ""


def check_samples_are_rows(table: RawTable, target: str | None) -> None:
    """Refuse a table whose classes are in a row, unless a column is named as holding them."""
    names = list(table.columns)
    keys = {name_key(target)} if target else LABEL_NAMES
    if (target or "").isdecimal() or not _has_named_rows(table):
        return
    if keys.intersection(map(name_key, names[1:] if target else names[-1:])):
        return
    last = table.text(names[-1])
    words = np.flatnonzero(~is_number(last) & cells.without_missing(last).is_valid())
    if len(words) > max(1, len(table) / 2):
        return
    headings = cells.each_distinct(table.text(names[0]), name_key)
    named = np.flatnonzero(pc.is_in(headings, pa.array(keys, headings.type)))
    rows = [
        [column[0].as_py() for column in map(table.rows(slice(at, at + 1)).text, names)]
        for at in {*named[:3].tolist(), *words[:3].tolist()}
    ]
    for heading, *labels in filter(None, [*table.preamble, *rows]):
        if len(labels) == len(names) - 1 and _are_classes(labels, name_key(heading) in keys):
            row = f"the row {shown(heading)}" if heading.strip() else "a row without a name"
            raise InputError(
                f"{table.source} seems to have its samples in columns, as {row} "
                f"holds classes. If so, {WAY_OUT}. If not, name the labels with --target."
            )


def check_names_are_headings(table: RawTable, features: Sequence[str]) -> None:
    """Refuse a later file that has the model's features down its first column."""
    first = next(iter(table.columns.values()))
    if len(features) < 2 or set(features) <= set(table.columns) or first.type != pa.large_string():
        return
    if len(set(features).intersection(first.to_pylist())) > len(features) / 2:
        raise InputError(f"{table.source} has its samples in columns. To read it, {WAY_OUT}.")


def _has_named_rows(table: RawTable) -> bool:
    if len(table.columns) <= _FEWEST_SAMPLES or table.form == "NumPy":
        return False
    first = next(iter(table.columns.values()))
    if not (pa.types.is_string(first.type) or pa.types.is_large_string(first.type)):
        return False
    return len(first.unique()) > 0.9 * len(first) and is_number(first[:200]).mean() < 0.5


def _are_classes(labels: Sequence[str], is_named: bool) -> bool:
    counts = Counter(label.strip() for label in labels)
    if is_named:
        return 1 < len(counts) <= 0.6 * len(labels)
    are_words = not any(is_numeric(text) or text.lower() in cells.MISSING_NUMBER for text in counts)
    return are_words and len(counts) > 1 and min(counts.values()) > 1

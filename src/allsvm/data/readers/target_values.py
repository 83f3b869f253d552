"""A regression's target: a column that is read by the same rules as a numeric feature."""

import shlex
from collections.abc import Collection
from dataclasses import replace
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from allsvm.data import cells
from allsvm.data.cell_values import LARGEST_NUMBER, decimal_mark, plain_numbers
from allsvm.data.cells import matches, without_missing
from allsvm.data.kinds import as_numbers, kind_of, numeric_kind_of, read_values
from allsvm.data.raw_table import RawTable
from allsvm.data.readers.layout import transposed_hint
from allsvm.errors import InputError, NoLabelsError
from allsvm.runtime.messages import counted, listed, note, shown

# The kinds of column that a target can be, and what its values are counted in.
TARGET_UNITS = {"number": "", "percent": "as fractions", "duration": "in seconds"}
# Enough of the other columns to prove a file's decimal mark, where any do.
_WITNESS_COLUMNS = 200
# Among fewer rows, one may hold most of the variance by chance.
_ROWS_TO_TELL_AN_OUTLIER = 50


def read_target(
    table: RawTable, name: str, marks: Collection[str] | None, kind: str | None = None
) -> tuple[np.ndarray, str]:
    """The values, with NaN where a row has none, and their kind: a fitted model's, if it is given.

    `marks` are the user's words or numbers for none.
    """
    table = _without_marks(table, name, marks or ())
    if kind is None:
        kind = _kind_of_target(table, name)
    _prove_decimal_mark(table, name)
    values = as_numbers(read_values(table, {name: kind})[name])
    is_missing = np.isnan(values)
    if is_missing.all():
        raise NoLabelsError(
            f"{table.source}: column {shown(name)} has no values. Pass --target or --labels."
        )
    if count := int(is_missing.sum()):
        note(
            f"Left out {counted(count, 'row')} with no value in {shown(name)}, the first at "
            f"{table.place_name} {table.places[is_missing][0]} of {table.source}."
        )
    return values, kind


def _without_marks(table: RawTable, name: str, marks: Collection[str]) -> RawTable:
    if not marks:
        return table
    keys = cells.each_distinct(table.text(name), _mark_key)
    is_marked = pc.is_in(keys, pa.array(map(_mark_key, marks), keys.type))
    column = table.columns[name]
    column = pc.if_else(is_marked, pa.scalar(None, column.type), column)
    return replace(table, columns=table.columns | {name: column})


def _mark_key(text: str) -> str:
    """-999 and -999,00 are one mark, as are 9.9 and 9,90."""
    text = cells.tidy(text).replace("−", "-")
    number = plain_numbers(pa.array([text.replace(",", ".")]))
    return cells.loose(text) if number is None else str(number[0] + 0.0)  # The sum makes −0 into 0.


def _kind_of_target(table: RawTable, name: str) -> str:
    kind, where = numeric_kind_of(table, name), f"{table.source}: column {shown(name)}"
    way_out = "Name the column of numbers with --target"
    if kind == "date":
        raise InputError(f"{where} holds dates. {way_out}, such as the days until each date.")
    if kind_of(table, name) == "category":
        present = without_missing(table.text(name)).drop_null()
        # A number with its unit is refused later, with the option that reads it.
        if len(present) and matches(present, r"^\W*\d").mean() < 0.5:
            raise InputError(
                f"{where} holds words, not numbers: {listed(present.unique().to_pylist(), 3)}. "
                f"{way_out}, or leave out --regress if these are classes.{transposed_hint(table)}"
            )
    return kind


def _prove_decimal_mark(table: RawTable, name: str) -> None:
    """The features are read later, and only they may show what the target's 1,500 means."""
    column = without_missing(table.text(name))
    if decimal_mark(column) or not matches(column, r"[.,]\d{3}").any():
        return
    for other in islice(table.columns, _WITNESS_COLUMNS):
        is_written = table.columns[other].type == pa.large_string()
        is_numeric = is_written and kind_of(table, other) == "number"
        if is_numeric and (mark := decimal_mark(without_missing(table.text(other)))):
            table.notation.proven_marks.add(mark)


def check_varies(table: RawTable, name: str, values: np.ndarray) -> None:
    """Refuse a training target of one value, and note one that a regression will serve badly."""
    where, distinct = f"{table.source}, column {shown(name)}", np.unique(values[~np.isnan(values)])
    if len(distinct) == 1:
        raise InputError(
            f"{where} has only the value {distinct[0]:.12g}, so there is nothing to predict. "
            "If the target is in another column, name it with --target."
        )
    if np.ptp(distinct) < 1 / LARGEST_NUMBER:
        raise InputError(
            f"{where} varies by under {1 / LARGEST_NUMBER:g}. Give it in larger numbers."
        )
    squares = np.nan_to_num((values - np.nanmean(values)) / np.ptp(distinct)) ** 2
    n_rows, row = np.count_nonzero(~np.isnan(values)), int(squares.argmax())
    if len(distinct) == 2:
        note(f"{where} has only two values. If they are classes, leave out --regress.")
    elif n_rows >= _ROWS_TO_TELL_AN_OUTLIER:
        is_far = values == values[row]
        # A code for "missing", such as -999, may stand in many rows.
        spread = np.nanvar(np.where(is_far, np.nan, values) / np.ptp(distinct))
        if squares[is_far].sum() > 0.9 * squares.sum() and squares[row] > 100 * spread:
            cell = table.text(name)[row].as_py().strip()
            note(
                f"{where}: {shown(cell)}, at {table.place_name} {table.places[row]}, lies so far "
                "from the other values that it sets the target's scale and the scores. If it is a "
                f"slip or means no value, pass --unlabelled={shlex.quote(cell)}."
            )

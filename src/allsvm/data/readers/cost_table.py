"""A table of what each mistake costs: a row for each true class, a column for each prediction."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from allsvm.data.cell_values import read_numbers
from allsvm.data.cells import match_values, tidy
from allsvm.data.raw_table import RawTable
from allsvm.data.readers.formats import Dialect, read_whole
from allsvm.errors import InputError
from allsvm.runtime.messages import listed, note, shown
from allsvm.training.costs import checked_costs

# By the true label, and then the predicted one.
Costs = dict[str, dict[str, float]]

_LAYOUT = (
    "A table of costs has the true classes down its first column, and the predicted classes along "
    "its first row."
)


def read_costs(path: str, dialect: Dialect, classes: Sequence[str]) -> Costs:
    """Labels are spelled as the `classes` are. The table may have more than those."""
    try:
        table = read_whole(path, replace(dialect, header=True, names=classes))
    except InputError as error:  # The reader knows only the data's option.
        raise InputError(str(error).replace("--sheet", "--costs-sheet")) from None
    if len(table.columns) < 2:
        raise InputError(f"{table.source} is no table of costs. {_LAYOUT}")
    of_labels = _label_column(table, classes)
    labels = _labels_in(table, "row", table.text(of_labels).to_pylist(), classes)
    headings = [name for name in table.columns if name != of_labels]
    predicted = _labels_in(table, "column", headings, labels)
    names = [headings[predicted.index(label)] for label in labels]
    if others := [name for name in headings if name not in names]:
        note(f"{table.source}: left out {listed(others)}, as no row is for such a class.")

    columns = read_numbers(table, dict.fromkeys(names, "number"), training=False)
    matrix = np.empty((len(labels), len(labels)))
    for at, name in enumerate(names):
        is_blank, is_right = np.isnan(columns[name]), np.arange(len(labels)) == at
        table.refuse_any(name, is_blank & ~is_right, "the cost is missing. Give one, 0 if need be.")
        matrix[:, at] = np.where(is_blank, 0.0, columns[name])
    try:
        checked_costs(matrix, np.array(labels))
    except ValueError as error:
        raise InputError(f"{table.source}{str(error).removeprefix('costs')}") from None
    rows = zip(labels, matrix.tolist(), strict=True)
    return {true: dict(zip(labels, row, strict=True)) for true, row in rows}


def _label_column(table: RawTable, classes: Sequence[str]) -> str:
    """The first, unless another has more of the classes and none for its heading."""

    def n_classes_in(name: str) -> int:
        return len(set(match_values(map(tidy, table.text(name).to_pylist()), classes)) - {-1})

    first, *others = table.columns
    pairs = zip(others, match_values(others, classes), strict=True)
    return max([first, *(name for name, at in pairs if at < 0)], key=n_classes_in)


def _labels_in(table: RawTable, axis: str, texts: list[str], known: Sequence[str]) -> list[str]:
    """The texts, spelled as the `known` labels, of which each must be there once."""
    texts = [tidy(text) for text in texts]
    pairs = zip(texts, match_values(texts, known), strict=True)
    labels = [text if at < 0 else known[at] for text, at in pairs]
    if missing := [label for label in known if label not in labels]:
        raise InputError(
            f"{table.source} has no {axis} for {listed(missing)}; it has {listed(texts)}. {_LAYOUT}"
        )
    if repeated := [label for at, label in enumerate(labels) if label in labels[:at]]:
        raise InputError(f"{table.source} has two {axis}s for {shown(repeated[0])}. Keep one.")
    return labels

"""Class labels: which rows have one, and whether they are classes."""

import shlex
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from allsvm.data import cells
from allsvm.data.cell_values import (
    DATE,
    DURATION,
    decimal_mark,
    parse_numbers,
    plain_numbers,
    without_percent,
)
from allsvm.data.cells import match_values, spelled_alike, tidy, undecorated
from allsvm.data.raw_table import RawTable
from allsvm.data.readers.layout import transposed_hint
from allsvm.errors import InputError, NoLabelsError
from allsvm.machines import MAX_CLASSES
from allsvm.runtime.messages import counted, listed, note, shown

MAX_LABEL_LENGTH = 200
# Up to this many different numbers are classes, such as grades or digits, however they are spread.
_FEW_CLASSES = 20
# Up to this many whole numbers may be ordered classes, such as a shell's rings, so get only a note.
_FEW_STEPS = 30
_REGRESS = "For that, use train --regress."


def read_labels(table: RawTable, name: str) -> np.ndarray:
    """The column as an array of str, trimmed, with "" where the label is blank."""

    def label(text: str) -> str:
        text = tidy(text)
        return "" if text.lower() in cells.SHEET_ERRORS else text

    distinct = cells.each_distinct(table.text(name), label).dictionary_encode()
    codes = distinct.indices.to_numpy()
    if len(set(distinct.dictionary.to_pylist()) - cells.BLANK) > MAX_CLASSES:
        raise InputError(
            f"{table.source}: column {shown(name)} has {len(distinct.dictionary):,} different "
            f"labels, and the limit is {MAX_CLASSES:,} classes. It looks like an id or a number "
            f"to predict. {_REGRESS} Or name the column of classes with --target."
            + transposed_hint(table)
        )
    too_long = pc.utf8_length(distinct.dictionary).to_numpy() > MAX_LABEL_LENGTH
    table.refuse_any(
        name,
        too_long[codes],
        f"the label {{}} has over {MAX_LABEL_LENGTH} characters. If this is not the column of "
        "classes, name that with --target.",
    )
    return np.array(distinct.dictionary.to_pylist(), dtype=str)[codes]


def labelled_rows(
    y: np.ndarray, table: RawTable, marks: Collection[str] | None, classes: Collection[str] = ()
) -> np.ndarray:
    """Which rows have a label. `marks` are the user's words for none; `classes` are a model's."""
    labels = set(y.tolist())
    found = sorted(labels.intersection(_marks(labels, marks)) - {"", *classes})
    labelled = ~np.isin(y, ["", *found])
    or_marks = f" or {listed(found)}" * bool(found)
    if not labelled.any():
        raise NoLabelsError(
            f"{table.source}: every label is blank{or_marks}. Pass --target or --labels."
        )
    if count := int((~labelled).sum()):
        is_assumed = bool(found) and not marks and not classes
        note(
            f"Left out {counted(count, 'row')} with a blank label{or_marks}, the first at "
            f"{table.place_name} {table.places[~labelled][0]} of {table.source}."
            + ' If that is a class, pass --unlabelled "".'
            * is_assumed
        )
    kept = sorted(labels - {"", *found})
    if not marks and not classes and (odd := [x for x in kept if x.lower() in cells.MISSING]):
        note(
            f"The label {shown(odd[0])} counts as a class. If it means that a row has no label, "
            f"pass --unlabelled {shlex.quote(odd[0])}."
        )
    return labelled


def _marks(labels: set[str], given: Collection[str] | None) -> set[str]:
    """Beside numbers, NA is no label. Beside words it may be North America."""
    if given and "" in given:
        return set(given)
    missing = {label for label in labels if label.lower() in cells.MISSING_NUMBER - {"none"}}
    values = plain_numbers(pa.array(labels - missing, pa.large_string()))
    are_numbers = values is not None and len(set(values.tolist())) == len(values) > 1
    return (missing if are_numbers else cells.BLANK | {"N/A", "n/a"}).union(given or ())


def checked_classes(y: np.ndarray, where: str, label_case: str | None) -> np.ndarray:
    """Training labels, once it is clear that they are classes and how case is meant."""
    counts = Counter(y.tolist())
    by_case = cells.grouped((label for label, _ in counts.most_common()), _spelling_key)
    clashes = [group for group in by_case.values() if len(group) > 1]
    if clashes and label_case is None:
        raise InputError(
            f"{where}: the labels {' and '.join(map(shown, clashes[0]))} differ only in letter "
            "case, width or a full stop. Pass --label-case merge if they are one class, or "
            "--label-case keep if not."
        )
    if label_case == "merge":
        y = np.array([by_case[_spelling_key(label)][0] for label in y.tolist()], dtype=str)
        counts = Counter(y.tolist())
    if len(counts) < 2:
        raise InputError(
            f"{where} has only the class {listed(counts)}, and a classifier needs two. "
            "If the classes are in another column, name it with --target."
        )
    for group in spelled_alike(counts):
        if len(set(map(_spelling_key, group))) > 1:
            note(
                f"The labels {listed(group)} look alike, but count as different classes. "
                "If they are one, spell them alike."
            )
    return y


def _spelling_key(label: str) -> str:
    return undecorated(label).casefold()


def mostly_differ(n_values: int, n_rows: int) -> bool:
    return n_rows >= 20 and n_values > 0.6 * n_rows


def check_not_measured(y: np.ndarray, where: str, hint: str) -> None:
    """Refuse labels that are an id or a measurement. `hint` ends the message."""
    labels, counts = np.unique(y, return_counts=True)
    texts = _without_unit(without_percent(pa.array(labels.tolist(), pa.large_string())))
    values = parse_numbers(texts, decimal_mark(texts) or ".")
    is_number = np.isfinite(values)
    all_differ = mostly_differ(len(labels), len(y))
    found = f"{where} has {len(labels):,} different labels in {len(y):,} rows"
    way_out = "the column of classes with --target, or pass --as-classes if these are classes."
    if is_number.mean() > 0.8 and (all_differ or len(labels) > _FEW_CLASSES):
        order = np.argsort(values[is_number])
        values, counts = values[is_number][order], counts[is_number][order]
        is_measured = _is_measurement(values, counts)
        # Equal sizes come from a design, such as three photographs of each subject.
        is_likely_meant = len(values) <= _FEW_STEPS or counts.min() == counts.max()
        if all_differ or (values % 1).any() or (is_measured and not is_likely_meant):
            raise InputError(
                f"{found}, from {values[0]:g} to {values[-1]:g}. It looks like a number to "
                f"predict. {_REGRESS} Or name {way_out}{hint}"
            )
        if is_measured or not _count_from_start(values):
            note(f"{found}. They count as classes, not as a number to predict. {_REGRESS}")
    elif len(labels) > _FEW_CLASSES and cells.matches(texts, DURATION).mean() > 0.8:
        raise InputError(f"{found}. They look like a time to predict. {_REGRESS} Or name {way_out}")
    elif len(labels) > _FEW_CLASSES and cells.matches(texts, DATE).mean() > 0.8:
        raise InputError(f"{found}, and they are dates. Name {way_out}")
    elif all_differ:
        raise InputError(f"{found}, like an id. Name {way_out}{hint}")


def _without_unit(texts: pa.Array) -> pa.Array:
    """Such as "12 kg" as "12", where all end alike. Classes such as "12A" and "12B" do not."""
    units = pc.replace_substring_regex(texts, r"^[-+]?[\d.,]+ ?", "").unique()
    return (
        pc.replace_substring_regex(texts, r"^([-+]?[\d.,]+).*", r"\1") if len(units) == 1 else texts
    )


def _count_from_start(values: np.ndarray) -> bool:
    """Whether these sorted numbers are most of 0, 1, 2 and so on, as classes are numbered."""
    return bool(values[0] in (-1, 0, 1) and len(values) >= 0.9 * values[-1])


def _is_measurement(values: np.ndarray, counts: np.ndarray) -> bool:
    """By the histogram of the sorted values, as the size of a class owes nothing to its number."""
    numbered = _count_from_start(values)
    if not numbered and counts.mean() < 5:
        return True
    # Some data sets number their classes in order of size.
    are_by_size = numbered and abs(counts.argmax() / (len(counts) - 1) - 0.5) >= 0.45
    if counts.max() < 4 * counts.min() or are_by_size:
        return False
    ranks = pd.Series(counts).rank().to_numpy() - (len(counts) + 1) / 2
    # By chance, the correlation of neighbours has a standard deviation of 1 / √len(counts).
    return bool(ranks[1:] @ ranks[:-1] / (ranks @ ranks) > min(0.5, 4 / np.sqrt(len(counts))))


def spelled_as_known(y: np.ndarray, classes: Sequence[str]) -> np.ndarray:
    """A test file's labels in the model's spelling, so that "1" counts as "+1"."""
    distinct, codes = np.unique(y, return_inverse=True)
    pairs = list(zip(distinct.tolist(), match_values(distinct.tolist(), classes), strict=True))
    if unknown := [label for label, at in pairs if at < 0]:
        note(f"The model has no class {listed(unknown)}, so those rows count as errors.")
    if respelled := [
        (label, classes[at]) for label, at in pairs if at >= 0 and label != classes[at]
    ]:
        written, known = zip(*respelled, strict=True)
        note(f"The labels {listed(written)} were read as the model's {listed(known)}.")
    return np.array([label if at < 0 else classes[at] for label, at in pairs])[codes]

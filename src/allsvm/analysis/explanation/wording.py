"""An explanation in words and rows of bars, for the terminal, the picture and the page alike."""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any, NamedTuple

import pandas as pd

from allsvm.analysis.explanation.findings import Findings
from allsvm.analysis.explanation.reasons import Reasons
from allsvm.analysis.plain_words import percent, score_name
from allsvm.analysis.text_table import text_table
from allsvm.runtime.messages import counted, shortened

MOST_BARS, _MOST_REASONS = 15, 8
_BAR_LETTERS = 20


class Bar(NamedTuple):
    label: str
    length: float
    spread: float  # 0 if there is none
    text: str  # the figures


class Section(NamedTuple):
    """`title` says what the bars are, and `meaning` what their length is."""

    title: str
    meaning: str
    bars: list[Bar]

    @property
    def text(self) -> str:
        return f"{self.title}: {self.meaning}"

    @property
    def longest(self) -> float:
        return max((abs(bar.length) for bar in self.bars), default=0) or 1.0

    def table(self) -> list[str]:
        marks = [
            ("#" if bar.length > 0 else "-") * round(_BAR_LETTERS * abs(bar.length) / self.longest)
            for bar in self.bars
        ]
        rows = [[f"  {shortened(bar.label, 44)}", bar.text] for bar in self.bars]
        lines = text_table(["", ""], rows)[1:] if rows else []
        return [f"{line}  {mark}".rstrip() for line, mark in zip(lines, marks, strict=True)]


def sections(findings: Findings, first_row: int = 0, most: int = MOST_BARS) -> list[Section]:
    """Rows are numbered from `first_row`."""
    of_rows = (part for row in findings.rows for part in row_sections(row, first_row))
    return [*importance_sections(findings, most), *of_rows]


def importance_sections(findings: Findings, most: int = MOST_BARS) -> list[Section]:
    is_share = findings.scoring in ("accuracy", "balanced_accuracy")
    name = score_name(findings.scoring).replace("r2", "R²")
    if findings.scoring.startswith("neg_"):
        moves = f"the {name} of {abs(findings.score):.4g} rises"
    else:
        name = name if findings.has_labels else f"{name} against the model's own answers"
        start = percent(findings.score) if is_share else f"{findings.score:.3f}"
        moves = f"the {name} of {start} falls" if findings.has_labels else f"the {name} falls"
    how = f"how far {moves}{', in points,' * is_share} when"

    def section(title: str, what: str, table: pd.DataFrame) -> Section:
        shown = table.head(most) * (100 if is_share else 1)
        text = (lambda value: f"{value:z.1f}") if is_share else _digits_for(shown.importance)
        title += f" (the first {most})" * (len(table) > most)
        bars = [
            Bar(str(label), fall, spread, f"{text(fall)} ± {text(spread)}")
            for label, fall, spread in shown.itertuples()
        ]
        return Section(title, f"{how} {what} shuffled among {findings.n_rows:,} rows", bars)

    found = (
        section("Columns", "one column's values are", findings.columns),
        section("Runs of neighbouring columns", "a whole run is", findings.bands),
        section("Words", "one word is", findings.words),
    )
    shown = [one for one in found if one.bars]
    return shown[1:] if shown[1:] and _none_matters_alone(findings) else shown


def _none_matters_alone(findings: Findings) -> bool:
    return not (findings.importance > 0).any()


def row_sections(row: Reasons, first_row: int = 0) -> list[Section]:
    if row.rival is None:
        title, towards = f"predicted {row.lead:.6g}", "raises (+) or lowers (-) the prediction"
    else:
        own, rival = (f'"{shortened(label)}"' for label in (row.prediction, row.rival))
        title, towards = f"{own} rather than {rival}", f"speaks for {own} (+) or {rival} (-)"
    title = f"Row {row.row + first_row:,}, {title}"
    title += ", but unlike the training rows" * (row.is_familiar is False)

    def section(what: str, table: pd.DataFrame, label: Callable[[Any], str]) -> Section:
        shown = table.head(_MOST_REASONS)
        text = _digits_for(shown.effect, "+")
        bars = [Bar(label(one), one.effect, 0, text(one.effect)) for one in shown.itertuples()]
        return Section(title, f"how much {what} {towards}", bars)

    def training_row(vector: Any) -> str:
        label = "" if vector.label is None else f" ({shortened(vector.label, 20)})"
        return f"training row {vector.Index + first_row:,}{label}"

    found = [
        section("each value, against other rows' values,", row.columns, _with_value),
        section("each word", row.words, lambda word: word.Index),
        section("each training row that the model keeps", row.support_vectors, training_row),
    ]
    if len(row.words) and len(row.columns) == 1:  # The text is all that there is.
        del found[0]
    return [one for one in found if one.bars] or found[:1]


def notes(findings: Findings) -> list[str]:
    found = [
        "Importance says what this model relies on, not what causes the outcome. Columns that "
        "repeat each other share it, so each may look small. After ± is its spread over the "
        "shuffles."
    ]
    if (n_measured := len(findings.falls.columns)) < findings.falls.n_columns:
        found.append(
            f"Of {counted(findings.falls.n_columns, 'column')}, only the {n_measured} that seem to "
            "move the model's scores the most were measured one by one."
        )
    if _none_matters_alone(findings):
        found.append("Shuffling any one column does not lower the score.")
    if not findings.has_labels:
        found.append(
            "With no labels, a column counts by how much it changes the answers, right or wrong."
        )
    return found


def _with_value(column: Any) -> str:
    value = column.value
    if value is None:
        return str(column.Index)
    if pd.isna(value) or value == "":
        value = "(blank)"
    elif isinstance(value, Real) and not isinstance(value, bool):
        value = f"{value:.6g}"
    return f"{shortened(column.Index, 22)} = {shortened(str(value).removesuffix(' 00:00:00'), 19)}"


def _digits_for(values: pd.Series, sign: str = "") -> Callable[[float], str]:
    """The same decimals for all, and three digits of the largest."""
    largest = values.abs().max()
    decimals = 2 - math.floor(math.log10(largest)) if 0 < largest < math.inf else 1
    form = f"{sign}z,.{max(0, decimals)}f" if -9 < decimals < 7 else f"{sign}.2e"
    return lambda value: format(value, form)

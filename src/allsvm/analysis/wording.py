"""A comparison in words and formatted cells, for the terminal, the notebook and the page alike."""

import math
import textwrap
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from allsvm.analysis.folds import INNER_FOLDS
from allsvm.data.cells import listed
from allsvm.machines import Unified
from allsvm.plots.style import shortened
from allsvm.theory import equivalent_C
from allsvm.tuning.copies import copies_note
from allsvm.tuning.folds import keeps_whole

if TYPE_CHECKING:
    from allsvm.analysis.result import Comparison

SHARES = ("accuracy", "balanced_accuracy")  # shown as percentages


def verdict(result: "Comparison") -> list[str]:
    """The conclusion in one sentence, and then what qualifies it."""
    rows = result.table.loc[[entry.name for entry in result.ranked]]
    leaders, worse = rows[rows.standing != "worse"], rows[rows.standing == "worse"]
    best, name = _and([result.best]), metric(result)
    top, bottom = (score(result, leaders.score.iloc[at]) for at in (0, -1))
    span = f"{name} {top}" if top == bottom else f"{name} {bottom} to {top}"
    if not result.beats_chance:
        sentences = [
            "There is no winner: no machine does clearly better than chance.",
            f"The highest {name} is {top}, and guessing gives {score(result, result.chance)}.",
        ]
    elif len(rows) == 1:
        sentences = [f"Only {best} has a result, with {span}."]
    elif result.winner:
        sentences = [f"The winner is {best} ({span}): its lead over every other machine is real."]
    elif len(leaders) == 1:
        sentences = [f"There is no winner yet, though {best} leads ({span})."]
    else:
        who = _and(leaders.index) if len(worse) or len(rows) == 2 else f"the {len(rows)} machines"
        sentences = [f"There is no real difference between {who} ({span})."]
        radius = (leaders.difference_high - leaders.difference).median()
        gap = f"{100 * radius:.1f} points" if result.scoring in SHARES else f"{radius:.3f}"
        sentences.append(f"On these folds, a gap under about {gap} could be luck.")
        if len(worse):
            sentences.append(f"Really worse than {best}: {_and(worse.index)}.")
    if len(short := rows.index[rows.cut_short]):
        sentences.append(f"The time budget cut short {_and(short)}, which might do better.")
    if failed := [entry.name for entry in result.entries if not entry.trials]:
        sentences.append(f"There is no result for {_and(failed)}.")
    return sentences


def notes(result: "Comparison") -> list[str]:
    table, found = result.table, []
    for entry in result.entries:
        name = shortened(entry.name, 60)
        if entry.failure:
            found.append(f"{name} has no result: {shortened(entry.failure, 400)}")
        elif short := sum(trial.cut_short for trial in entry.trials):
            found.append(f"{name} ran out of time in {short} of {len(entry.trials)} folds.")
        elif not table.converged[entry.name]:
            found.append(f"{name} did not converge in every fold.")
    for entry in (entry for entry in result.ranked if entry.twins):
        twins = _and((f"{name} at {figure(table.C[name])}" for name in entry.twins), most=99)
        found.append(
            f"{_and([entry.name])} at C = {figure(table.C[entry.name])} is also {twins}. They are "
            "one machine with C rescaled, so it was solved once."
        )
    family = [(e.name, e.machine) for e in result.ranked if isinstance(e.machine, Unified)]
    if (C := result.fixed_C) is not None and math.isfinite(C) and len(family) > 1:
        Cs = (
            f"{figure(equivalent_C(C, machine, Unified(), result.n_classes))} for {name}"
            for name, machine in family
        )
        found.append(
            "The unified machines differ only in what C means. The default machine would be the "
            f"same model at C = {_and(Cs, most=99)}."
        )
    if result.n_classes == 2:
        found.append("With two classes, the quadratic machines are all the one binary SVM.")
    if result.copies is not None:
        found.append(copies_note(result.copies, keeps_whole(result.folds, result.copies)))
    units = np.arange(len(result.y)) if result.groups is None else result.groups
    sizes = pd.Series(units).groupby(result.y).nunique()
    if len(rare := sizes.index[sizes < min(len(result.folds), 5)]):
        unit = "rows" if result.groups is None else "groups"
        names = listed(shortened(label, 60) for label in rare)
        found.append(f"The score is unreliable for classes with fewer {unit} than folds: {names}.")
    return found


def method(result: "Comparison") -> str:
    rows = f"{len(result.y):,} rows in {result.n_classes:,} classes"
    folds = f"the same {len(result.folds)} folds"
    if result.groups is not None:
        folds += f", which keep each of the {len(np.unique(result.groups)):,} groups whole"
    how = f"was tuned on {INNER_FOLDS} folds within the training rows"
    if result.fixed_C is not None:
        how = f"was fitted at C = {figure(result.fixed_C)}"
    if all(entry.machine is None for entry in result.entries):
        how = "was fitted as given"
    else:
        how += f", with the {result.kernel} kernel"
    chance = "" if math.isnan(result.chance) else f"Guessing gives {score(result, result.chance)}. "
    return (
        f"{rows}, scored on {folds}. Each machine {how}. {chance}Intervals are 95%, and allow for "
        "the folds' overlap."
    )


def cells(result: "Comparison") -> pd.DataFrame:
    """The table as text, with a row for each contestant that finished."""
    scale, digits = (100, 1) if result.scoring in SHARES else (1, 3)

    def line(row: Any) -> dict[str, str]:
        low, high, behind = (
            f"{scale * value:z.{digits}f}" for value in (row.low, row.high, row.difference)
        )
        radius = f"{scale * (row.difference_high - row.difference):.{digits}f}"
        return {
            "machine": shortened(row.Index, 40) + " *" * row.cut_short,
            metric(result): f"{score(result, row.score)} ({low} to {high})",
            "from the best": "best"
            if row.standing == "best"
            else f"{behind} ± {radius} {row.standing}",
            "vectors": "" if math.isnan(row.support_vectors) else f"{row.support_vectors:,.0f}",
            "fit": duration(row.fit_seconds),
            "predict": duration(row.predict_seconds),
            "C": figure(row.C),
            "gamma": figure(row.gamma),
            "gap": "" if math.isnan(row.gap) else f"{max(row.gap, 0):.0e}",
        }

    rows = result.table.loc[[entry.name for entry in result.ranked]]
    return pd.DataFrame([line(row) for row in rows.itertuples()], rows.index)


def as_text(result: "Comparison") -> str:
    with pd.option_context("display.unicode.east_asian_width", True):
        table = cells(result).set_index("machine").rename_axis(None).to_string()
    first, *rest = (textwrap.fill(p, 100) for p in (result.verdict, method(result), *result.notes))
    return "\n".join([first, "", table, "", *rest])


def metric(result: "Comparison") -> str:
    return result.scoring.replace("_", " ") if result.scoring in SHARES else result.scoring


def score(result: "Comparison", value: float) -> str:
    return f"{value:.1%}" if result.scoring in SHARES else f"{value:z.3f}"


def figure(value: float) -> str:
    """Three significant digits, or every digit of a whole number of everyday size."""
    return "" if math.isnan(value) else f"{value:.0f}" if 999 < value < 1e7 else f"{value:.3g}"


def duration(seconds: float) -> str:
    value, unit = (seconds, "s") if seconds >= 0.995 else (1000 * seconds, "ms")
    return f"{value:.{int(value < 9.95)}f} {unit}"


def _and(names: Iterable[str], most: int = 6) -> str:
    *others, last = shown = [shortened(name, 60) for name in names]
    if len(shown) > most:
        others, last = shown[: most - 1], f"{len(shown) - most + 1} others"
    return f"{', '.join(others)} and {last}" if others else last

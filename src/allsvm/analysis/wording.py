"""A comparison in words and formatted cells, for the terminal, the notebook and the page alike."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from allsvm.analysis.experiment import INNER_FOLDS
from allsvm.analysis.plain_words import SETTING_MEANINGS
from allsvm.analysis.results import SHARES, Results
from allsvm.analysis.scores import rare_classes
from allsvm.machines import Unified, resolve
from allsvm.machines.words import KERNEL_WORDS, MACHINE_WORDS
from allsvm.runtime.messages import listed, shortened
from allsvm.theory import equivalent_C
from allsvm.tuning.copies import copies_note
from allsvm.tuning.folds import keeps_whole

_TERMS = {
    "fold": "a part of the rows, set aside to score machines that were trained on the rest",
    "from the best": "the difference on the same folds: “worse” if it is beyond luck, and “tied” "
    "if these rows cannot tell the two apart",
    "rows kept": "the training rows on which the model rests (support vectors); fewer is faster",
    "fit, predict": "the time to train once, without the search, and to answer for one fold",
    **{name: SETTING_MEANINGS[name] for name in ("C", "gamma")},
}


def verdict(results: Results) -> list[str]:
    """The conclusion in one sentence, and then what qualifies it."""
    rows = results.table.loc[[entry.name for entry in results.ranked]]
    leaders, worse = rows[rows.standing != "worse"], rows[rows.standing == "worse"]
    best, name = _and([results.best]), results.metric
    top, bottom = (results.text(leaders.score.iloc[at]) for at in (0, -1))
    span = f"{name} {top}" if top == bottom else f"{name} {bottom} to {top}"
    if not results.beats_chance:
        sentences = [
            "There is no winner: no machine does clearly better than chance.",
            f"The best score is {top} ({name}), and guessing gives {results.text(results.chance)}.",
        ]
    elif len(rows) == 1:
        sentences = [f"Only {best} has a result, with {span}."]
    elif results.winner:
        sentences = [f"The winner is {best} ({span}): its lead over every other machine is real."]
    elif len(leaders) == 1:
        sentences = [f"There is no winner yet, though {best} leads ({span})."]
    else:
        who = _and(leaders.index) if len(worse) or len(rows) == 2 else f"the {len(rows)} machines"
        sentences = [f"There is no real difference between {who} ({span})."]
        radius = (leaders.difference_high - leaders.difference).median()
        luck = results.digits(radius) + " points" * (results.scoring in SHARES)
        sentences.append(f"On these folds, a difference under about {luck} could be luck.")
        if len(worse):
            sentences.append(f"Really worse than {best}: {_and(worse.index)}.")
    if len(short := rows.index[rows.cut_short]):
        sentences.append(f"The time budget cut short {_and(short)}, which might do better.")
    if failed := [entry.name for entry in results.contestants if not entry.outcomes]:
        sentences.append(f"There is no result for {_and(failed)}.")
    return sentences


def notes(results: Results) -> list[str]:
    table, found = results.table, []
    for entry in results.contestants:
        name = shortened(entry.name, 60)
        if entry.failure:
            found.append(f"{name} has no result: {shortened(entry.failure, 400)}")
        elif short := sum(fold.cut_short for fold in entry.outcomes):
            found.append(f"{name} ran out of time in {short} of {len(entry.outcomes)} folds.")
        elif not table.converged[entry.name]:
            found.append(f"{name} stopped short of its best fit in some folds.")
    for entry in (entry for entry in results.ranked if entry.equivalents):
        others = _and((f"{name} at {figure(table.C[name])}" for name in entry.equivalents), most=99)
        found.append(
            f"{_and([entry.name])} at C = {figure(table.C[entry.name])} is also {others}. They are "
            "one machine with C rescaled, so it was solved once."
        )
    family = [(e.name, e.machine) for e in results.ranked if isinstance(e.machine, Unified)]
    if (C := results.fixed_C) is not None and math.isfinite(C) and len(family) > 1:
        Cs = (
            f"{figure(equivalent_C(C, machine, Unified(), results.n_classes, results.loss))} "
            f"for {name}"
            for name, machine in family
        )
        found.append(
            "The unified machines differ only in what C means. The default machine would be the "
            f"same model at C = {_and(Cs, most=99)}."
        )
    if results.n_classes == 2:
        found.append("With two classes, most machines are the same SVM under other names.")
    if results.copies is not None:
        found.append(copies_note(results.copies, keeps_whole(results.folds, results.copies)))
    if rare := rare_classes(results.y, results.groups, min(len(results.folds), 5)):
        unit = "rows" if results.groups is None else "groups"
        names = listed(shortened(label, 60) for label in rare)
        found.append(f"The score is unreliable for classes with fewer {unit} than folds: {names}.")
    return found


def method(results: Results) -> str:
    rows = f"{len(results.y):,} rows in {results.n_classes:,} classes"
    folds = f"the same {len(results.folds)} folds"
    if results.groups is not None:
        folds += f", which keep each of the {len(np.unique(results.groups)):,} groups whole"
    how = f"was tuned on {INNER_FOLDS} folds within the training rows"
    if results.fixed_C is not None:
        how = f"was fitted at C = {figure(results.fixed_C)}"
    if all(entry.machine is None for entry in results.contestants):
        how = "was fitted as given"
    else:
        how += f", with the {results.kernel} kernel"
        how += f" ({KERNEL_WORDS[results.kernel]})" if results.kernel in KERNEL_WORDS else ""
    chance = f"Guessing gives {results.text(results.chance)}. " * (not math.isnan(results.chance))
    return (
        f"{rows}, scored on {folds}. Each machine {how}. {chance}Ranges in brackets show how far "
        "a score could be off by luck (95% intervals)."
    )


def glossary(results: Results) -> list[tuple[str, str]]:
    """The names and terms in the table and the notes, each with its meaning."""
    words = {repr(resolve(name)): text for name, text in MACHINE_WORDS.items()}
    words["None"] = "another classifier, fitted as given"
    named = (
        (shortened(entry.name, 40), words.get(repr(entry.machine))) for entry in results.ranked
    )
    return [*((name, text) for name, text in named if text), *_TERMS.items()]


def cells(results: Results) -> pd.DataFrame:
    """The table as text, with a row for each contestant that finished."""

    def line(row: Any) -> dict[str, str]:
        low, high, behind = map(results.digits, (row.low, row.high, row.difference))
        behind += f" ± {results.digits(row.difference_high - row.difference)} {row.standing}"
        return {
            "machine": shortened(row.Index, 40) + " *" * row.cut_short,
            results.metric: f"{results.text(row.score)} ({low} to {high})",
            "from the best": "best" if row.standing == "best" else behind,
            "rows kept": "" if math.isnan(row.support_vectors) else f"{row.support_vectors:,.0f}",
            "fit": duration(row.fit_seconds),
            "predict": duration(row.predict_seconds),
            "C": figure(row.C),
            "gamma": figure(row.gamma),
        }

    rows = results.table.loc[[entry.name for entry in results.ranked]]
    return pd.DataFrame([line(row) for row in rows.itertuples()], rows.index)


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

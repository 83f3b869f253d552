"""What the commands print of a data set, a model and its scores."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from decimal import ROUND_CEILING, Context
from typing import Any

from allsvm.analysis.plain_words import (
    SETTING_MEANINGS,
    explained,
    machine_meaning,
    percent,
    score_name,
    size,
)
from allsvm.analysis.scores import commonest_confusions, mostly_missed
from allsvm.analysis.text_table import text_table
from allsvm.cli import terminal
from allsvm.data.readers.dataset import Dataset, Schema
from allsvm.data.readers.target_values import TARGET_UNITS
from allsvm.machines.words import KERNEL_WORDS
from allsvm.runtime.messages import counted, first_few, listed, shown

_LARGEST_MATRIX = 12
_KIND_NOUNS = {
    "number": "numeric",
    "percent": "of percentages",
    "date": "of dates",
    "duration": "of durations",
    "category": "categorical",
    "text": "of text",
}
_FLAGS = {"C": "-c", "gamma": "-g", "epsilon": "--epsilon"}
_SCALINGS = {
    "standard": "standardised",
    "range": "scaled to [-1, 1]",
    "max": "divided by their maxima",
    "none": "as they are",
}


def show_dataset(dataset: Dataset) -> None:
    """Say in a few lines how the file was read."""
    rows, schema = counted(len(dataset.y), "row"), dataset.schema
    if dataset.groups is not None:
        rows += f" in {counted(len(set(dataset.groups)), 'group')}"
    terminal.field("Read", f"{dataset.source}: {rows} ({dataset.form})")
    if schema.target_kind:
        y = dataset.y
        values = f"from {y.min():.12g} to {y.max():.12g}, mean {y.mean():.6g}"
        terminal.field("Target", f"{target_place(schema)}: {values}")
    else:
        sizes = Counter(dataset.y.tolist()).most_common()
        classes = first_few((f"{label} ({size:,})" for label, size in sizes), 6)
        classes += f", down to {counted(sizes[-1][1], 'row')}" * (len(sizes) > 6)
        where = f" in column {shown(schema.label)}" if schema.label else ""
        terminal.field("Classes", f"{len(sizes):,}{where}: {classes}")
    parts = []
    for kind, noun in _KIND_NOUNS.items():
        if names := [name for name in schema.kinds if schema.kinds[name] == kind]:
            parts.append(f"{len(names):,} {noun} ({listed(names, 3)})")
    terminal.field("Columns", "; ".join(parts) or f"{schema.width:,} numeric")


def target_place(schema: Schema) -> str:
    """Where a regression's target is, and what it counts in."""
    parts = [
        schema.label and f"column {shown(schema.label)}",
        TARGET_UNITS[str(schema.target_kind)],
    ]
    return ", ".join(filter(None, parts)) or "numbers"


def show_model(summary: dict[str, Any]) -> None:
    machine, kernel, classes = summary["machine"], summary["kernel"], summary.get("classes", ())
    parts = [explained(f"{machine} machine", machine_meaning(machine, len(classes)))]
    parts.append(explained(f"{kernel} kernel", KERNEL_WORDS.get(kernel)))
    if summary.get("loss") == "squared_hinge":
        parts.append("squared hinge loss (large errors count more)")
    parts += ["class weights"] * bool(summary.get("class_weight"))
    parts += ["probabilities"] * bool(summary.get("probability"))
    made = _SCALINGS[summary["scale"]]
    if steps := ", ".join(summary["steps"]):
        made = f"made by {steps}" if summary["scale"] == "none" else f"{made}, then through {steps}"
    features = f"{counted(summary['features'], 'feature')}, {made}"
    target = "; target standardised" * bool(summary.get("target_scale"))
    terminal.field("Model", f"{', '.join(parts)}; {features}{target}")
    terminal.field(
        "Settings",
        ", ".join(
            explained(f"{name} = {summary[name]:.6g}", meaning)
            for name, meaning in SETTING_MEANINGS.items()
            if summary.get(name) is not None
        ),
    )
    if grades := summary.get("grades"):
        terminal.field("Grades", f"lowest first: {listed(grades, 20)}")
    if costs := summary.get("costs"):
        mistakes = [(c, t, p) for t, row in costs.items() for p, c in row.items() if t != p]
        (least, *_), (most, true, predicted) = min(mistakes), max(mistakes)
        dearest = f", for predicting {shown(predicted)} when it is {shown(true)}"
        span = f"from {size(least)} up to {size(most)}{dearest}" if least < most else size(most)
        terminal.field("Costs", f"a mistake costs {span}")


def training_rows(summary: dict[str, Any]) -> str | None:
    """What to say of a file of this model, if it holds any."""
    n_rows = summary["training_rows"]
    held = [counted(n_rows, "training row")] * bool(n_rows)
    if summary["terms"]:
        held.append("the training texts' words and pairs of words, which give many texts away")
    return f"holds {' and '.join(held)}" if held else None


def show_size(summary: dict[str, Any]) -> None:
    held = training_rows(summary) or "holds no training rows"
    terminal.field("Size", f"{_support(summary)}; the file {held}")


def _support(summary: dict[str, Any]) -> str:
    if summary["kernel"] == "linear" or summary["support_vectors"] is None:
        return "the model is a weighted sum of the features"
    rows = counted(summary["support_vectors"], "row")
    return f'the model predicts by likeness to {rows}, its "support vectors"'


def show_certificate(summary: dict[str, Any]) -> None:
    if (proof := summary["certificate"]) is None:
        return
    text = "converged" if proof["converged"] else "NOT converged"
    if math.isfinite(proof["dual"]) and math.isfinite(proof["primal"]):
        # Rounded up, so that it stays a bound.
        gap = Context(2, ROUND_CEILING).create_decimal(max(100 * proof["gap"], 1e-4))
        how_far = "proven within {:f}% of" if proof["converged"] else "it may be {:f}% short of"
        text += f": {how_far.format(gap.normalize())} the best fit that these settings allow"
    terminal.field("Training", text + ", for the approximate kernel" * proof["approximate"])


def show_fit(report: dict[str, Any]) -> None:
    if (choice := report["machine_choice"]) and len(report["classes"]) > 2:
        name = {"ovo": "one-vs-one (-m ovo)"}.get(choice["machine"], choice["machine"])
        terminal.field("Chose", f"{name}, as {choice['reason']}")
    if found := report["tuning"]:
        best = " ".join(f"{_FLAGS[name]} {v:.6g}" for name, v in found["best_params"].items())
        judged = f"the best {score_name(found['scoring'])} of {found['points']} tried"
        terminal.field("Tuned", f"{best}, {judged}")
    show_model(report)
    seconds = f"{report['fit_seconds']:.2f} s" + " with the search" * bool(found)
    terminal.field(
        "Fitted", f"all {counted(report['rows'], 'row')} in {seconds}; {_support(report)}"
    )
    show_certificate(report)
    if report["model"] is not None:
        held = training_rows(report)
        terminal.field("Saved", report["model"] + f", which {held}" * bool(held))


def show_scores(scores: dict[str, Any], scored_on: str) -> None:
    terminal.field("Scored on", scored_on)
    (_show_errors if "r2" in scores else _show_accuracy)(scores)


def _show_errors(scores: dict[str, Any]) -> None:
    low, high = scores["r2_interval"]
    interval = "" if math.isnan(low) else f"95% interval {_r2(low)} to {_r2(high)}; "
    guessing, words = scores["guessing_the_mean"], "guessing the mean gives"
    if math.isnan(scores["r2"]):
        terminal.field("R2", "undefined, as these rows have one value")
    else:
        share = f"{_r2(scores['r2'])}, the share of the variation that it explains"
        terminal.field("R2", f"{share} ({interval}{words} {_r2(guessing['r2'])})")
    for name, meaning in (("mae", "the mean error"), ("rmse", "in which large errors count more")):
        error, guessed = size(scores[name]), size(guessing[name])
        terminal.field(name.upper(), f"{error}, {meaning} ({words} {guessed})")
    _show_decided(scores, "MAE", size)


def _show_decided(scores: dict[str, Any], name: str, as_text: Callable[[float], str]) -> None:
    if (share := scores.get("share_decided")) is not None:
        score = scores[f"{name.lower()}_decided"]
        on_those = f", with {name} {as_text(score)} on those" if share else ""
        terminal.field("Decided", f"{percent(share)} of the rows{on_those}")


def _show_accuracy(scores: dict[str, Any]) -> None:
    low, high = map(percent, scores["accuracy_interval"])
    terminal.field(
        "Accuracy",
        f"{percent(scores['accuracy'])} (95% interval {low} to {high}; always naming the "
        f"commonest class gives {percent(scores['majority_share'])})",
    )
    balanced = percent(scores["balanced_accuracy"])
    terminal.field("Balanced", f"{balanced} (the accuracy if all classes were equally common)")
    for name, unit in (("mean_cost", "a row"), ("mean_miss", "grades")):
        if name in scores:
            guessed = size(scores[f"{name}_of_guessing"])
            text = f"{size(scores[name])} {unit} (always naming the safest class gives {guessed})"
            terminal.field(name.replace("_", " ").capitalize(), text)
    _show_decided(scores, "accuracy", percent)
    if missed := mostly_missed(scores):
        rows = scores["per_class"]
        parts = [
            f"{label} ({percent(rows[label]['recall'])} of {counted(rows[label]['rows'], 'row')})"
            for label in missed
        ]
        terminal.field("Missed", f"mostly missed, with the share found: {first_few(parts)}")


def show_classes(scores: dict[str, Any], whole: bool) -> None:
    """Each class's scores, then the confusions. `whole` asks for their matrix, however large."""
    rows = (
        [label, f"{row['rows']:,}", percent(row["precision"]), percent(row["recall"])]
        for label, row in scores["per_class"].items()
    )
    terminal.say()
    terminal.say(
        "Precision: how often that prediction is right. Recall: the share of its rows found."
    )
    show_table(["class", "rows", "precision", "recall"], rows)
    labels, counts = scores["confusion_matrix"]["labels"], scores["confusion_matrix"]["counts"]
    terminal.say()
    if whole or len(labels) <= _LARGEST_MATRIX:
        terminal.say("Confusion matrix: each row is a true class, each column a prediction.")
        names = headings = labels
        if sum(len(label) + 2 for label in labels) > 64 and max(map(len, labels)) > 4:
            headings = [f"[{at}]" for at in range(1, len(labels) + 1)]
            names = [f"{key} {label}" for key, label in zip(headings, labels, strict=True)]
        rows = ([name, *(n or "." for n in row)] for name, row in zip(names, counts, strict=True))
        show_table(["", *headings], rows)
        return
    terminal.say("The commonest confusions (--confusion prints the whole matrix):")
    worst = ((c.actual, c.predicted, c.rows) for c in commonest_confusions(counts, labels, 10))
    show_table(["true class", "predicted", "rows"], worst, n_left=2)


def show_table(header: Sequence[str], rows: Iterable[Iterable[object]], n_left: int = 1) -> None:
    for number, line in enumerate(text_table(header, rows, n_left)):
        terminal.say(line, "" if number else "bold")


def _r2(score: float) -> str:
    if 0.999 < score < 1:  # Only a perfect score may read 1.
        return f"{min(score, 0.99999):.5f}"
    return f"{score:z.3f}"

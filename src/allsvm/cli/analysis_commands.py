"""The commands that look at machines and save no model: `compare` and `plot`."""

# ruff: noqa: B008 (an option is declared as its default)
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any

from allsvm.cli import options, terminal
from allsvm.cli.options import REQUIRED, option
from allsvm.cli.picture_files import bare_figure, picture_format, save_picture
from allsvm.errors import InputError
from allsvm.runtime.messages import printable

_contest, _picture, _svm = map(
    options.panel, ("The comparison", "The picture", options.MODEL_PANEL)
)

# The module, the class and its parameters.
_BASELINES: dict[str, tuple[str, str, dict[str, Any]]] = {
    "logistic": ("linear_model", "LogisticRegression", {"max_iter": 1000}),
    "forest": ("ensemble", "RandomForestClassifier", {}),
    "boosting": ("ensemble", "HistGradientBoostingClassifier", {}),
    "neighbours": ("neighbors", "KNeighborsClassifier", {}),
}


@dataclass(frozen=True)
class ContestOptions(options.SVMOptions):
    C: float | None = _svm("-c -C --cost C", "Fit all at this C, with no search. Default: tuned.")
    gamma: str | None = _svm("--gamma -g GAMMA", "A number. Default: tuned, but scale with -c.")
    max_time: float | None = _contest(
        "--max-time SECONDS", "The budget for all of it, or inf. Default: 540."
    )


def compare(
    data: options.DataPath,
    *,
    output: str | None = option("--output -o FILE", "Write an HTML report."),
    json: bool = options.JSON,
    machines: list[str] | None = _contest(
        "--machines --machine -m NAMES",
        "Such as unified,ovo (one-vs-one),ovr (one-vs-rest); or all. Default: the usual twelve.",
    ),
    baselines: list[str] | None = _contest(
        "--baseline NAMES", f"Add untuned classifiers: {', '.join(_BASELINES)}."
    ),
    scoring: str | None = _contest(
        "--scoring NAME",
        "accuracy, balanced_accuracy, f1_macro... Default: mean_cost with --costs, mean_miss for "
        "grades, else accuracy.",
    ),
    folds: int = _contest("--folds --cv N", "Folds to score on.", default=5, min=2),
    repeats: int = _contest("--repeats N", "Times to shuffle the folds.", default=1, min=1),
    columns: options.ColumnOptions,
    stakes: options.StakeOptions,
    svm: ContestOptions,
    reading: options.FileOptions,
) -> None:
    """Say which machine suits a labelled file, and whether the difference is real."""
    import pandas as pd

    from allsvm.analysis import comparison, wording
    from allsvm.cli import display, from_options

    if output == "-":
        raise InputError("The report is written to a file. Name one after -o, such as report.html.")
    options.check_output(output, data, columns.labels, stakes.costs)
    by_grade = stakes.order is not None and stakes.costs is None
    usual = ["ordinal"] * by_grade + list(comparison.DEFAULT_MACHINES)
    names = from_options.machine_names(machines, has_order=by_grade) or usual
    others = {name: _baseline(name, svm) for name in from_options.words(baselines)}
    scoring = scoring and from_options.scoring_of(scoring)

    dataset = from_options.load_dataset(data, reading, columns, describe=not json)
    at_stake = from_options.stakes_of(stakes, dataset, reading, names, scoring)
    costs = at_stake.costs and pd.DataFrame(at_stake.costs).T
    svc = from_options.svc_of(replace(svm, max_time=None), dataset, costs=costs)
    result = comparison.compare(
        dataset.X,
        at_stake.graded(dataset.y),
        {name: name for name in names} | others,
        cv=folds,
        repeats=repeats,
        groups=dataset.groups,
        scoring=scoring or at_stake.scoring,
        C=svm.C,
        gamma=svm.gamma and svc.gamma,
        estimator=svc,
        encoder=from_options.encoder_of(dataset, columns.scale, svc),
        max_time=comparison.BUDGET_SECONDS if svm.max_time is None else svm.max_time,
        random_state=svm.seed,
    )

    if json:
        terminal.notes += result.notes
        facts = ("verdict", "winner", "best", "scoring", "chance", "seconds")
        rows, scores = result.table.reset_index().to_dict("records"), result.scores.to_dict("list")
        more = {"machines": rows, "fold_scores": scores, "report": output}
        terminal.print_json({name: getattr(result, name) for name in facts} | more)
    else:
        cells = wording.cells(result)
        terminal.field("Method", wording.method(result))
        terminal.say()
        display.show_table(list(cells.columns), cells.to_numpy())
        terminal.say()
        for term, meaning in wording.glossary(result):
            terminal.say(meaning, heading=f"{printable(term)} = ")
        terminal.say()
        for note in result.notes:
            terminal.field("Note", note)
        terminal.field("Verdict", result.verdict)
    if output is not None:  # Last, so that a full disk does not lose the result.
        result.to_html(output, title=Path(dataset.source).name)
    if not json:
        terminal.field("Report", output or "pass -o report.html for one, with pictures")


def _baseline(name: str, svm: options.SVMOptions) -> Any:
    if name not in _BASELINES:
        raise InputError(f"Unknown --baseline {name}. Choose from {', '.join(_BASELINES)}.")
    module, kind, parameters = _BASELINES[name]
    model = getattr(import_module(f"sklearn.{module}"), kind)(**parameters)
    return model.set_params(random_state=svm.seed) if hasattr(model, "random_state") else model


def plot(
    data: options.DataPath,
    *,
    output: str = option("--output -o FILE", "A .png, .svg or .pdf file.", default=REQUIRED),
    machines: list[str] | None = _picture(
        "--machines --machine -m NAMES", "Several are drawn side by side."
    ),
    model: str | None = _picture("--model FILE", "Draw this saved model, and fit none."),
    features: list[str] | None = _picture(
        "--features X,Y", "Two columns for the axes. Default: a projection."
    ),
    lines: list[str] | None = _picture("--line W1,W2,B", "Also draw the line w1·x + w2·y + b = 0."),
    order: str | None = _picture("--order LIST", "The grades, lowest first, for -m ordinal."),
    gap: bool = _picture("--gap", "Draw how a fit nears the best possible, not the regions."),
    columns: options.ColumnOptions,
    svm: options.SVMOptions,
    reading: options.FileOptions,
) -> None:
    """Draw the rows and the region of each class, or how a fit nears the best possible."""
    from sklearn.base import is_classifier
    from sklearn.pipeline import make_pipeline

    from allsvm import plots
    from allsvm.cli import from_options
    from allsvm.cli.predictor import load_predictor
    from allsvm.cli.saved_rows import labelled_rows
    from allsvm.plots import style

    picture_format(output)
    options.check_output(output, data, columns.labels, model)
    names = from_options.machine_names(machines, has_order=order is not None) or ["unified"]
    if model and (machines or gap or svm != options.SVMOptions()):
        raise InputError(
            "--model is drawn as it is. Leave out --gap, --machine and the SVM's options."
        )
    if gap and (len(names) > 1 or features or lines):
        raise InputError(
            "--gap draws one machine on all features. Leave out --features and --line."
        )
    drawn = [_line(text) for text in lines or []]

    if model:
        saved = load_predictor(model)
        if not is_classifier(saved.estimator):
            raise InputError(f"plot draws the regions of classes, and {model} is no classifier.")
        estimator, (X, y) = saved.model, labelled_rows(saved, data, reading, columns)
    else:
        dataset = from_options.load_dataset(data, reading, columns)
        svc = from_options.svc_of(svm, dataset, machine=names[0])
        if features and dataset.schema.kinds:
            kinds = dict.fromkeys(_axes(features, dataset.X), "number")
            dataset = replace(dataset, schema=replace(dataset.schema, kinds=kinds))
        estimator = make_pipeline(from_options.encoder_of(dataset, columns.scale, svc), svc)
        stakes = from_options.stakes_of(options.StakeOptions(order=order), dataset, reading, names)
        X, y = dataset.X, stakes.graded(dataset.y)
    view: dict[str, Any] = {"features": features and _axes(features, X), "lines": drawn}
    with terminal.status("Drawing"):
        axes = (
            style.panels(len(names), bare_figure) if names[1:] else [bare_figure(style.SIZE).gca()]
        )
        if gap:
            plots.closing_gap(estimator, X, y, ax=axes[0])
        elif len(names) == 1:
            plots.decision_regions(estimator, X, y, ax=axes[0], **view)
        else:
            plots.side_by_side(names, X, y, estimator=estimator, ax=axes, **view)
        save_picture(axes[0].figure, output)
    terminal.field("Saved", output)


def _axes(features: list[str], X: Any) -> list[Any]:
    """The two columns' names, or their positions where they have none."""
    from allsvm.data.raw_table import find_columns, table_of

    if hasattr(X, "columns"):
        return find_columns(table_of(X.iloc[:0]), features)
    words = ",".join(features).replace(" ", "").split(",")
    if not all(word.isdecimal() and 1 <= int(word) <= X.shape[1] for word in words):
        raise InputError(f"--features takes two positions from 1 to {X.shape[1]:,} for this file.")
    return [int(word) - 1 for word in words]


def _line(text: str) -> tuple[tuple[float, float], float]:
    try:
        w1, w2, b = map(float, text.split(","))
    except ValueError:
        raise InputError(f"--line takes three numbers, such as 1,-2,0.5; found {text}.") from None
    return (w1, w2), b

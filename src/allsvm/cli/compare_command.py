"""`allsvm compare`."""

from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer

from allsvm.cli import paths, terminal
from allsvm.cli.options import ColumnOptions, DataPath, FileOptions, Json, SVMOptions, panel
from allsvm.errors import InputError

_contest, _svm = panel("The comparison"), panel("The SVM")

# The module, the class and its parameters.
_BASELINES: dict[str, tuple[str, str, dict[str, Any]]] = {
    "logistic": ("linear_model", "LogisticRegression", {"max_iter": 1000}),
    "forest": ("ensemble", "RandomForestClassifier", {}),
    "boosting": ("ensemble", "HistGradientBoostingClassifier", {}),
    "neighbours": ("neighbors", "KNeighborsClassifier", {}),
}


@dataclass(frozen=True)
class ContestOptions(SVMOptions):
    C: Annotated[
        float | None,
        _svm("-c -C --cost", "C", "Fit all at this C, with no search. Default: tuned."),
    ] = None
    gamma: Annotated[
        str | None, _svm("--gamma -g", "GAMMA", "A number. Default: tuned, but scale with -c.")
    ] = None
    max_time: Annotated[
        float | None,
        _contest("--max-time", "SECONDS", "The budget for all of it, or inf. Default: 540."),
    ] = None


def compare(
    data: DataPath,
    *,
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="FILE", help="Write an HTML report.")
    ] = None,
    json: Json = False,
    machines: Annotated[
        list[str] | None,
        _contest(
            "--machines --machine -m",
            "NAMES",
            "Such as unified,ovo,ovr; or all. Default: all but the slow k-rlp and m-rlp.",
        ),
    ] = None,
    baselines: Annotated[
        list[str] | None,
        _contest("--baseline", "NAMES", f"Add untuned classifiers: {', '.join(_BASELINES)}."),
    ] = None,
    scoring: Annotated[
        str, _contest("--scoring", "NAME", "accuracy, balanced_accuracy, f1_macro...")
    ] = "accuracy",
    folds: Annotated[int, _contest("--folds --cv", "N", "Folds to score on.", min=2)] = 5,
    repeats: Annotated[int, _contest("--repeats", "N", "Times to shuffle the folds.", min=1)] = 1,
    columns: ColumnOptions,
    svm: ContestOptions,
    reading: FileOptions,
) -> None:
    """Say which machine suits a labelled file, and whether the difference is real."""
    from allsvm.analysis import comparison, wording
    from allsvm.cli import display, from_options

    if output == "-":
        raise InputError("The report is written to a file. Name one after -o, such as report.html.")
    if output is not None:
        paths.check_output(output, data, columns.labels)
    names = from_options.machine_names(machines) or comparison.DEFAULT_MACHINES
    others = {name: _baseline(name, svm) for name in from_options.words(baselines)}
    scoring = from_options.scoring_of(scoring)

    dataset = from_options.load_dataset(data, reading, columns, describe=not json)
    svc = from_options.svc_of(replace(svm, max_time=None), dataset)
    result = comparison.compare(
        dataset.X,
        dataset.y,
        {name: name for name in names} | others,
        cv=folds,
        repeats=repeats,
        groups=dataset.groups,
        scoring=scoring,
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
        for note in result.notes:
            terminal.field("Note", note)
        terminal.field("Verdict", result.verdict)
    if output is not None:  # Last, so that a full disk does not lose the result.
        result.to_html(output, title=Path(dataset.source).name)
    if not json:
        terminal.field("Report", output or "pass -o report.html for one, with pictures")


def _baseline(name: str, svm: SVMOptions) -> Any:
    if name not in _BASELINES:
        raise InputError(f"Unknown --baseline {name}. Choose from {', '.join(_BASELINES)}.")
    module, kind, parameters = _BASELINES[name]
    model = getattr(import_module(f"sklearn.{module}"), kind)(**parameters)
    return model.set_params(random_state=svm.seed) if hasattr(model, "random_state") else model

"""`allsvm plot`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from allsvm.cli import paths, terminal
from allsvm.cli.options import ColumnOptions, DataPath, FileOptions, SVMOptions, panel
from allsvm.errors import InputError
from allsvm.runtime.atomic import atomic_write

_picture = panel("The picture")
_FORMATS = ("png", "svg", "pdf")


def plot(
    data: DataPath,
    *,
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="FILE", help="A .png, .svg or .pdf file.")
    ],
    machines: Annotated[
        list[str] | None,
        _picture("--machines --machine -m", "NAMES", "Several are drawn side by side."),
    ] = None,
    model: Annotated[
        str | None, _picture("--model", "FILE", "Draw this saved model, and fit none.")
    ] = None,
    features: Annotated[
        list[str] | None,
        _picture("--features", "X,Y", "Two columns for the axes. Default: a projection."),
    ] = None,
    lines: Annotated[
        list[str] | None, _picture("--line", "W1,W2,B", "Also draw the line w1·x + w2·y + b = 0.")
    ] = None,
    gap: Annotated[
        bool, _picture("--gap", None, "Draw the gap closing over a fit, not the regions.")
    ] = False,
    columns: ColumnOptions,
    svm: SVMOptions,
    reading: FileOptions,
) -> None:
    """Draw decision regions, margins and support vectors, or the gap closing over a fit."""
    import numpy as np
    from matplotlib.figure import Figure
    from sklearn.pipeline import make_pipeline

    from allsvm import plots
    from allsvm.cli import from_options
    from allsvm.cli.predictor import Predictor
    from allsvm.data.readers.labels import spelled_as_known
    from allsvm.plots import regions

    form = Path(output).suffix[1:].lower()
    if form not in _FORMATS:
        raise InputError(f"Cannot write {output}: the name must end in .png, .svg or .pdf.")
    paths.check_output(output, data, columns.labels, model)
    names = from_options.machine_names(machines) or ["unified"]
    if model and (machines or gap or svm != SVMOptions()):
        raise InputError(
            "--model is drawn as it is. Leave out --gap, --machine and the SVM's options."
        )
    if gap and (len(names) > 1 or features or lines):
        raise InputError(
            "--gap draws one machine on all features. Leave out --features and --line."
        )
    drawn = [_line(text) for text in lines or []]

    if model:
        saved = Predictor.load(model)
        batch, y = from_options.load_test_set(data, saved.schema, reading, columns)
        classes = dict(zip(saved.schema.classes, saved.svc.classes_.tolist(), strict=True))
        labels = spelled_as_known(y, saved.schema.classes).tolist()
        y = np.array([classes.get(label, label) for label in labels], object)
        estimator, X = saved.model, saved.named(batch.X)
    else:
        dataset = from_options.load_dataset(data, reading, columns)
        svc = from_options.svc_of(svm, dataset, machine=names[0])
        if features and dataset.schema.kinds:
            kinds = dict.fromkeys(_axes(features, dataset.X), "number")
            dataset = replace(dataset, schema=replace(dataset.schema, kinds=kinds))
        estimator = make_pipeline(from_options.encoder_of(dataset, columns.scale, svc), svc)
        X, y = dataset.X, dataset.y
    view: dict[str, Any] = {"features": features and _axes(features, X), "lines": drawn}
    size = regions.panel_size(len(names)) if len(names) > 1 else (7.6, 5.2)
    figure = Figure(size, layout="constrained")
    with terminal.status("Drawing"):
        if gap:
            plots.closing_gap(estimator, X, y, ax=figure.subplots())
        elif len(names) == 1:
            plots.decision_regions(estimator, X, y, ax=figure.subplots(), **view)
        else:
            grid = regions.panel_grid(len(names))
            axes = [figure.add_subplot(*grid, at + 1) for at in range(len(names))]
            plots.side_by_side(names, X, y, estimator=estimator, ax=axes, **view)
        with atomic_write(output) as file:
            figure.savefig(file, format=form, dpi=150)
    terminal.field("Saved", output)


def _axes(features: list[str], X: Any) -> list[Any]:
    """The two columns' names, or their positions where they have none."""
    from allsvm.data.columns import find_columns
    from allsvm.data.frames import table_of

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

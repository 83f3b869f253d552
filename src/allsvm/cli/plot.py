"""`allsvm plot`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from allsvm.cli import terminal
from allsvm.cli.compare import machine_names
from allsvm.cli.options import ColumnOptions, DataPath, FileOptions, SVMOptions, panel
from allsvm.errors import InputError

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
    from matplotlib.figure import Figure

    from allsvm import plots
    from allsvm.cli import inputs
    from allsvm.plots import regions
    from allsvm.runtime.atomic import atomic_write

    form = Path(output).suffix[1:].lower()
    if form not in _FORMATS:
        raise InputError(f"Cannot write {output}: the name must end in .png, .svg or .pdf.")
    inputs.check_output(output, data, columns.labels, model)
    names = machine_names(machines) or ["unified"]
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
        estimator, X, y = _saved(model, data, reading, columns)
    else:
        estimator, X, y = _unfitted(data, reading, columns, svm, features)
        estimator[-1].set_params(machine=names[0])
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


def _unfitted(
    data: str,
    reading: FileOptions,
    columns: ColumnOptions,
    svm: SVMOptions,
    features: list[str] | None,
) -> tuple[Any, Any, Any]:
    from sklearn.pipeline import make_pipeline

    from allsvm.cli import inputs

    dataset = inputs.load_dataset(data, reading, columns)
    inputs.describe_dataset(dataset)
    encoder = dataset.schema.encoder(columns.scale)
    if features and dataset.schema.kinds:
        encoder.set_params(kinds=dict.fromkeys(_axes(features, dataset.X), "number"))
    return make_pipeline(encoder, inputs.svc_of(svm, dataset)), dataset.X, dataset.y


def _saved(
    path: str, data: str, reading: FileOptions, columns: ColumnOptions
) -> tuple[Any, Any, Any]:
    import numpy as np
    import pandas as pd

    import allsvm
    from allsvm.cli import inputs, scores
    from allsvm.data.readers.dataset import read_test_set
    from allsvm.data.readers.schema import Schema

    model = allsvm.load(path)
    batch, y = read_test_set(
        data, Schema.of(model), inputs.dialect_of(reading), inputs.roles_of(columns)
    )
    classes = {str(label): label for label in model.classes_.tolist()}
    labels = [classes.get(label, label) for label in scores.as_known(y, list(classes)).tolist()]
    X = batch.X
    if isinstance(X, pd.DataFrame) and not hasattr(model, "steps"):
        X = X.set_axis(model.feature_names_in_, axis="columns")
    return model, X, np.array(labels, object)


def _axes(features: list[str], X: Any) -> list[Any]:
    """The two columns' names, or their positions where they have none."""
    from allsvm.data.columns import find_columns
    from allsvm.data.table import Table

    if hasattr(X, "columns"):
        return find_columns(Table.of(X.iloc[:0]), features)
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

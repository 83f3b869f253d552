"""`allsvm evaluate`."""

from typing import Annotated

import typer

from allsvm.cli import options, terminal
from allsvm.runtime.messages import counted


def evaluate(
    model: options.ModelPath,
    data: options.DataPath,
    *,
    abstain: options.Abstain = False,
    threshold: options.Threshold = None,
    min_proba: options.MinProba = None,
    confusion: Annotated[
        bool, typer.Option("--confusion", help="Print the confusion matrix, however large.")
    ] = False,
    json: options.Json = False,
    columns: options.LabelOptions,
    reading: options.FileOptions,
    n_jobs: options.Jobs = None,
) -> None:
    """Score a model on labelled rows: accuracy, precision, recall and confusions."""
    from allsvm.cli import display, from_options
    from allsvm.cli.predictor import Predictor

    predictor = Predictor.load(model, n_jobs)
    doubt = predictor.doubt(abstain, threshold, min_proba)
    with terminal.status(f"Scoring {data}"):
        batch, y = from_options.load_test_set(data, predictor.schema, reading, columns)
        report = predictor.score(batch, y, doubt)
    if json:
        terminal.print_json(report)
        return

    terminal.field("Scored on", f"{counted(len(y), 'row')} of {batch.table.source}")
    display.show_accuracy(report)
    if doubt:
        share, accuracy = report["share_decided"], report["accuracy_decided"]
        on_those = f", with accuracy {display.percent(accuracy)} on those" if share else ""
        terminal.field("Decided", f"{display.percent(share)} of the rows{on_those}")
    display.show_missed(report)
    display.show_classes(report)
    display.show_confusion(report, whole=confusion)

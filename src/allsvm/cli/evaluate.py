"""`allsvm evaluate`."""

from typing import Annotated

import typer

from allsvm.cli import terminal
from allsvm.cli.options import (
    Abstain,
    DataPath,
    FileOptions,
    Jobs,
    Json,
    LabelOptions,
    MinProba,
    ModelPath,
    Threshold,
)
from allsvm.cli.terminal import count, percent


def evaluate(
    model: ModelPath,
    data: DataPath,
    *,
    abstain: Abstain = False,
    threshold: Threshold = None,
    min_proba: MinProba = None,
    confusion: Annotated[
        bool, typer.Option("--confusion", help="Print the confusion matrix, however large.")
    ] = False,
    json: Json = False,
    columns: LabelOptions,
    reading: FileOptions,
    n_jobs: Jobs = None,
) -> None:
    """Score a model on labelled rows: accuracy, precision, recall and confusions."""
    from allsvm.cli import digest, inputs, scores
    from allsvm.cli.predictor import Doubt, Predictor
    from allsvm.data.readers.dataset import read_test_set

    predictor = Predictor.load(model, n_jobs)
    if min_proba is not None:
        predictor.require_probabilities("--min-proba")
    with terminal.status(f"Scoring {data}"):
        dialect, roles = inputs.dialect_of(reading), inputs.roles_of(columns)
        batch, y = read_test_set(data, predictor.schema, dialect, roles)
        y = scores.as_known(y, predictor.classes.tolist())
        answers = predictor.answers(batch)
        digest.note_training_rows(predictor.encoder, batch.X, y, batch.table.source)
        predicted = predictor.classes[answers.winners]
        report = scores.score(y, predicted)
        if doubt := Doubt(abstain, threshold, min_proba):
            decided = answers.decided(doubt)
            right = (y == predicted)[decided]
            report["share_decided"] = decided.mean()
            report["accuracy_decided"] = right.mean() if len(right) else None
    if json:
        terminal.print_json(report)
        return

    terminal.field("Scored on", f"{count(len(y), 'row')} of {batch.table.source}")
    scores.show_accuracy(report)
    if doubt:
        terminal.field(
            "Decided",
            f"{percent(report['share_decided'])} of the rows"
            + f", with accuracy {percent(report['accuracy_decided'])} on those" * bool(len(right)),
        )
    scores.show_missed(report)
    scores.show_classes(report)
    scores.show_confusion(report, whole=confusion)

"""`allsvm predict`."""

from typing import Annotated

import typer

from allsvm.cli import paths, terminal
from allsvm.cli.options import Abstain, DataPath, FileOptions, Jobs, MinProba, ModelPath, Threshold
from allsvm.errors import InputError
from allsvm.runtime.messages import counted


def predict(
    model: ModelPath,
    data: DataPath,
    *,
    output: Annotated[
        str | None,
        typer.Option("--output", "-o", metavar="FILE", help="Default: standard output."),
    ] = None,
    keep: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Copy a column, such as an id.")
    ] = None,
    proba: Annotated[bool, typer.Option("--proba", help="Add each class's probability.")] = False,
    top: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Add the N likeliest classes.")
    ] = None,
    abstain: Abstain = False,
    threshold: Threshold = None,
    min_proba: MinProba = None,
    unknown_label: Annotated[
        str, typer.Option(metavar="TEXT", help='What to write for "can\'t tell". Default: nothing.')
    ] = "",
    verbatim: Annotated[
        bool, typer.Option("--verbatim", help="Put no apostrophe before a label such as =1+1.")
    ] = False,
    reading: FileOptions,
    n_jobs: Jobs = None,
) -> None:
    """Write CSV with a prediction for each row of a file, in order."""
    import numpy as np

    from allsvm.cli import csv_output, from_options
    from allsvm.cli.predictor import Predictor
    from allsvm.data.columns import find_columns
    from allsvm.data.readers.batches import read_batches

    output = None if output == "-" else output
    if output is not None:
        paths.check_output(output, model, data)
    predictor = Predictor.load(model, n_jobs)
    if proba:
        predictor.require_probabilities("--proba")
    doubt = predictor.doubt(abstain, threshold, min_proba)
    if doubt and unknown_label in predictor.classes:
        raise InputError(f"--unknown-label {unknown_label} is one of the model's classes.")
    guard = csv_output.FormulaGuard(csv_output.is_file(output), verbatim)
    labels = np.array([*predictor.classes.tolist(), unknown_label], dtype=object)

    n_rows = n_undecided = 0
    with csv_output.row_writer(output) as write:
        batches = read_batches(data, predictor.schema, from_options.dialect_of(reading))
        for batch in (part for whole in batches for part in whole.parts(2**21 // len(labels))):
            answers = predictor.answers(batch)
            decided = answers.decided(doubt)
            result = {"prediction": guard(labels[np.where(decided, answers.winners, -1)].tolist())}
            if top:
                measure = "probability" if predictor.svc.probability else "score"
                positions, values = answers.ranked(top)
                for at in range(positions.shape[1]):
                    result[f"top_{at + 1}"] = guard(labels[positions[:, at]].tolist())
                    result[f"top_{at + 1}_{measure}"] = _figures(values[:, at].tolist())
            if proba:
                for label, column in zip(predictor.classes, answers.probabilities.T, strict=True):
                    result[f"probability_{label}"] = _figures(column.tolist())
            kept = {}
            for name in find_columns(batch.table, keep or []):
                heading = f"input_{name}" if name in result else name
                kept[heading] = guard(batch.table.text(name).to_pylist())
            if not n_rows:
                write([guard([*kept, *result])])
            write(zip(*kept.values(), *result.values(), strict=True))
            n_rows += len(decided)
            n_undecided += int((~decided).sum())
    if output is not None:
        undecided = f", {n_undecided:,} of them undecided," if doubt else ""
        written = counted(n_rows, "prediction")
        terminal.say(f"Wrote {written}{undecided} to {output}.", stderr=True)


def _figures(values: list[float]) -> list[str]:
    return [f"{value:.8g}" for value in values]

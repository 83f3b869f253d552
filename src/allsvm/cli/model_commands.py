"""The commands that take a saved model: `predict`, `evaluate`, `info` and `export`."""

# ruff: noqa: B008 (an option is declared as its default)
from typing import Literal

import allsvm
from allsvm.cli import options, terminal
from allsvm.cli.options import REQUIRED, option
from allsvm.errors import InputError
from allsvm.runtime.messages import counted, listed, shown


def predict(
    model: options.ModelPath,
    data: options.DataPath,
    *,
    output: str | None = option("--output -o FILE", "Default: standard output."),
    keep: list[str] | None = option("--keep COLUMN", "Copy a column, such as an id."),
    proba: bool = option("--proba", "Add each class's probability."),
    top: int | None = option("--top N", "Add the N likeliest classes.", min=1),
    doubt: options.Doubt,
    unknown_label: str = option(
        "--unknown-label TEXT", 'What to write for "can\'t tell". Default: nothing.', default=""
    ),
    verbatim: bool = option("--verbatim", "Put no apostrophe before a label such as =1+1."),
    reading: options.FileOptions,
    n_jobs: int | None = options.JOBS,
) -> None:
    """Write CSV with a prediction for each row of a file, in order."""
    import numpy as np

    from allsvm.cli import from_options
    from allsvm.cli.predictor import Predictor
    from allsvm.data.raw_table import find_columns
    from allsvm.data.readers.batches import read_batches

    output = None if output == "-" else output
    options.check_output(output, model, data)
    predictor = Predictor.load(model, n_jobs, doubt)
    if proba:
        predictor.require_probabilities("--proba")
    if doubt and unknown_label in predictor.classes:
        raise InputError(f"--unknown-label {unknown_label} is one of the model's classes.")
    guard = terminal.FormulaGuard(terminal.is_file(output), verbatim)
    labels = np.array([*predictor.classes.tolist(), unknown_label], dtype=object)

    n_rows = n_undecided = 0
    with terminal.row_writer(output) as write:
        batches = read_batches(data, predictor.schema, from_options.dialect_of(reading))
        for batch in (part for whole in batches for part in whole.parts(2**21 // len(labels))):
            answers = predictor.answers(batch)
            decided = answers.decided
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


def evaluate(
    model: options.ModelPath,
    data: options.DataPath,
    *,
    doubt: options.Doubt,
    confusion: bool = option("--confusion", "Print the confusion matrix, however large."),
    json: bool = options.JSON,
    columns: options.LabelOptions,
    reading: options.FileOptions,
    n_jobs: int | None = options.JOBS,
) -> None:
    """Score a model on labelled rows: accuracy, precision, recall and confusions."""
    from allsvm.cli import display, from_options
    from allsvm.cli.predictor import Predictor

    predictor = Predictor.load(model, n_jobs, doubt)
    with terminal.status(f"Scoring {data}"):
        batch, y = from_options.load_test_set(data, predictor.schema, reading, columns)
        report = predictor.score(batch, y)
    if json:
        terminal.print_json(report)
    else:
        display.show_scores(report, f"{counted(len(y), 'row')} of {batch.table.source}")
        display.show_classes(report, whole=confusion)


def info(model: options.ModelPath, json: bool = options.JSON) -> None:
    """Describe a saved model: its settings, its classes and the columns that it needs."""
    from allsvm.analysis.scores import natural_order
    from allsvm.cli import display
    from allsvm.cli.predictor import Predictor

    predictor = Predictor.load(model)
    schema, encoder = predictor.schema, predictor.encoder
    report = display.summarise(predictor.svc, encoder)
    if hasattr(predictor.svc, "support_vectors_"):  # A linear model's file of version 1 has them.
        report["training_rows"] = predictor.svc.support_vectors_.shape[0]
    if json:
        report |= {"label": schema.label, "columns": schema.kinds}
        report["categories"] = encoder.categories_ if encoder else {}
        terminal.print_json(report | {"parameters": predictor.svc.get_params(deep=False)})
        return

    display.show_model(report)
    size = counted(report["support_vectors"], "support vector")
    held = display.training_rows(report) or "holds no training rows"
    terminal.field("Size", f"{size}; the file {held}")
    display.show_certificate(report)
    classes = sorted(predictor.classes.tolist(), key=natural_order)
    where = f" in column {shown(schema.label)}" if schema.label else ""
    terminal.field("Classes", f"{len(classes):,}{where}: {listed(classes, 60)}")
    if not schema.kinds:
        terminal.field("Columns", f"{schema.width:,} numeric, by position")
        return

    details = {}
    if encoder is not None:
        details = {name: listed(values, 5) for name, values in encoder.categories_.items()}
        details |= {name: f"{len(weights):,} terms" for name, weights in encoder.idf_.items()}
    terminal.say()
    names = list(schema.kinds)
    rows = ([name, schema.kinds[name], details.get(name, "")] for name in names[:40])
    display.show_table(["column", "kind", ""], rows, n_left=3)
    if len(names) > 40:
        terminal.say(f"and {len(names) - 40:,} more, which --json lists")


def export(
    model: options.ModelPath,
    *,
    output: str = option("--output -o FILE", "The ONNX file to write.", default=REQUIRED),
    precision: Literal["float64", "float32"] = option(
        "--precision TYPE",
        "Of the input and the arithmetic: float64 or float32.",
        default="float64",
    ),
) -> None:
    """Write a saved model as ONNX, with its scaling and labels, to run without Python."""
    from allsvm.cli import display
    from allsvm.modelfile.model_file import encoder_and_svc

    options.check_output(output, model)
    loaded = allsvm.load(model)
    graph = allsvm.export_onnx(loaded, output, precision=precision).graph
    encoder, svc = encoder_and_svc(loaded)
    kinds = {} if encoder is None else encoder.kinds_
    units = {
        "date": " (days since 1970)",
        "duration": " (in seconds)",
        "percent": " (as a fraction)",
    }
    held = display.training_rows(display.summarise(svc, encoder))
    terminal.field("Wrote", f"{output}, which {held}" if held else output)
    for entry in graph.input:
        is_text = entry.name == "categories"
        width = counted(entry.type.tensor_type.shape.dim[1].dim_value, "column")
        names = [n + units.get(k, "") for n, k in kinds.items() if (k == "category") == is_text]
        columns = f": {listed(names, 40)}" if names else ""
        kind = "string" if is_text else precision
        terminal.field("Input", f"{entry.name}, {kind}, {width}{columns}")
    terminal.field("Outputs", ", ".join(entry.name for entry in graph.output))

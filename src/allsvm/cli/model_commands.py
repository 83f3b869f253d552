"""The commands that take a saved model: `predict`, `evaluate`, `info` and `export`."""

# ruff: noqa: B008 (an option is declared as its default)
from functools import partial
from typing import Any, Literal

import allsvm
from allsvm.cli import options, terminal
from allsvm.cli.options import REQUIRED, option
from allsvm.cli.startup import importing
from allsvm.errors import InputError
from allsvm.runtime.messages import counted, listed, shown


def predict(
    model: options.ModelPath,
    data: options.DataPath,
    *,
    output: str | None = option(
        "--output -o FILE", "A .csv, .tsv or .xlsx file. Default: standard output."
    ),
    keep: list[str] | None = option("--keep COLUMN", "Copy a column, such as an id."),
    proba: bool = option("--proba", "Add each class's probability."),
    top: int | None = option("--top N", "Add the N likeliest classes.", min=1),
    familiarity: bool = option("--familiarity", "Add how like the training rows each row is."),
    doubt: options.Doubt,
    unknown_label: str = option(
        "--unknown-label TEXT", 'What to write for "can\'t tell". Default: nothing.', default=""
    ),
    verbatim: bool = option("--verbatim", "Put no apostrophe before a label such as =1+1."),
    reading: options.FileOptions,
    n_jobs: int | None = options.JOBS,
) -> None:
    """Write a prediction for each row of a file, in order, and count the unusual rows."""
    with importing():
        from allsvm.cli.dialect import dialect_of
        from allsvm.cli.prediction_columns import ClassColumns, familiarity_columns, value_columns
        from allsvm.cli.predictor import ValuePredictor, load_predictor
        from allsvm.cli.tables import table_writer
        from allsvm.cli.unfamiliar_rows import UnfamiliarRows
        from allsvm.data.raw_table import find_columns
        from allsvm.data.readers.batches import read_batches

    output = None if output == "-" else output
    options.check_output(output, model, data)
    predictor = load_predictor(model, n_jobs, doubt)
    columns: Any = partial(value_columns, unknown_label=unknown_label)
    if isinstance(predictor, ValuePredictor):
        options.refuse_for_regression(proba and "--proba", bool(top) and "--top")
        if unknown_label and not doubt:
            raise InputError("A regression takes --unknown-label only with --abstain.")
    else:
        columns = ClassColumns(predictor, proba, top, unknown_label)

    unfamiliar, size = UnfamiliarRows(predictor), 2**21 // (len(predictor.schema.classes) + 1)
    n_undecided = 0
    with table_writer(output, verbatim) as write:
        batches = read_batches(data, predictor.schema, dialect_of(reading))
        for batch in (part for whole in batches for part in whole.parts(size)):
            answers = predictor.answers(batch)
            result = columns(answers) | (familiarity_columns(answers) if familiarity else {})
            kept = {}
            for name in find_columns(batch.table, keep or []):
                heading = f"input_{name}" if name in result else name
                kept[heading] = batch.table.text(name).to_pylist()
            write(kept | result)
            unfamiliar.count(answers)
            n_undecided += int((~answers.decided).sum())
    unfamiliar.note(are_declined=doubt.abstain)
    if output is not None:
        undecided = f", {n_undecided:,} of them undecided," if doubt else ""
        written = counted(unfamiliar.n_rows, "prediction")
        terminal.say(f"Wrote {written}{undecided} to {output}.", stderr=True)


def evaluate(
    model: options.ModelPath,
    data: options.DataPath,
    *,
    doubt: options.Doubt,
    confusion: bool = option("--confusion", "Print the confusion matrix, however large."),
    json: bool = options.JSON,
    stakes: options.StakeOptions,
    columns: options.LabelOptions,
    reading: options.FileOptions,
    n_jobs: int | None = options.JOBS,
) -> None:
    """Score a model on labelled rows: accuracy and confusions, or a regression's errors."""
    with importing():
        from allsvm.cli import display, from_options
        from allsvm.cli.predictor import ValuePredictor, load_predictor
        from allsvm.cli.stakes import Stakes

    predictor = load_predictor(model, n_jobs, doubt)
    if is_regression := isinstance(predictor, ValuePredictor):
        options.refuse_for_regression(confusion and "--confusion", *options.given_flags(stakes))
    classes, dialect = predictor.schema.classes, from_options.dialect_of(reading)
    at_stake = Stakes.of(predictor.parts.estimator.fitted).with_options(stakes, classes, dialect)
    with terminal.status(f"Scoring {data}"):
        batch, y = from_options.load_test_set(data, predictor.schema, reading, columns)
        report = predictor.score(batch, y)
    report |= at_stake.scores(report)
    if json:
        terminal.print_json(report)
    else:
        display.show_scores(report, f"{counted(len(y), 'row')} of {batch.table.source}")
        if not is_regression:
            display.show_classes(report, whole=confusion)


def info(model: options.ModelPath, json: bool = options.JSON) -> None:
    """Describe a saved model: its settings, what it predicts and the columns that it needs."""
    with importing():
        from allsvm.analysis.scores import natural_order
        from allsvm.cli import display
        from allsvm.cli.model_facts import facts_of
        from allsvm.cli.predictor import load_predictor

    predictor = load_predictor(model)
    schema, encoding, estimator = (
        predictor.schema,
        predictor.parts.encoding,
        predictor.parts.estimator,
    )
    # A linear model's file of version 1 holds rows too.
    report = facts_of(predictor.parts) | {"training_rows": estimator.training_rows}
    report["familiarity"] = estimator.region is not None
    if json:
        report |= {"label": schema.label, "columns": schema.kinds}
        report["categories"] = encoding.categories if encoding else {}
        terminal.print_json(report | {"parameters": estimator.parameters})
        return

    display.show_model(report)
    display.show_size(report)
    display.show_certificate(report)
    if schema.target_kind:
        mean, scale = report["target_mean"], report["target_scale"]
        known = (
            f": mean {mean:.6g}, standard deviation {scale:.6g}"
            if scale and mean is not None
            else ""
        )
        terminal.field("Target", display.target_place(schema) + known)
    else:
        classes = sorted(schema.classes, key=natural_order)
        where = f" in column {shown(schema.label)}" if schema.label else ""
        terminal.field("Classes", f"{len(classes):,}{where}: {listed(classes, 60)}")
    if not schema.kinds:
        terminal.field("Columns", f"{schema.width:,} numeric, by position")
        return

    details = {}
    if encoding is not None:
        details = {name: listed(values, 5) for name, values in encoding.categories.items()}
        details |= {name: f"{len(weights):,} terms" for name, weights in encoding.idf.items()}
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
    with importing():
        from allsvm.cli import display
        from allsvm.cli.model_facts import facts_of
        from allsvm.modelfile.pipelines import parts_of

    options.check_output(output, model)
    loaded = allsvm.load(model)
    graph = allsvm.export_onnx(loaded, output, precision=precision).graph
    parts = parts_of(loaded)
    kinds = dict.fromkeys(parts.number_names, "number")
    kinds = kinds if parts.encoding is None else parts.encoding.kinds
    units = {
        "date": " (days since 1970)",
        "duration": " (in seconds)",
        "percent": " (as a fraction)",
    }
    held = display.training_rows(facts_of(parts))
    terminal.field("Wrote", f"{output}, which {held}" if held else output)
    for entry in graph.input:
        is_text = entry.name == "categories"
        width = counted(entry.type.tensor_type.shape.dim[1].dim_value, "column")
        names = [n + units.get(k, "") for n, k in kinds.items() if (k == "category") == is_text]
        columns = f": {listed(names, 40)}" if names else ""
        kind = "string" if is_text else precision
        terminal.field("Input", f"{entry.name}, {kind}, {width}{columns}")
    terminal.field("Outputs", ", ".join(entry.name for entry in graph.output))

"""The commands that take a saved model: `predict`, `evaluate`, `info` and `export`."""

# ruff: noqa: B008 (an option is declared as its default)
from typing import Literal

import allsvm
from allsvm.cli import options, terminal
from allsvm.cli.options import REQUIRED, option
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
    from allsvm.cli import from_options
    from allsvm.cli.prediction_columns import ClassColumns, ValueColumns
    from allsvm.cli.predictor import ValuePredictor, load_predictor
    from allsvm.data.raw_table import find_columns
    from allsvm.data.readers.batches import read_batches

    output = None if output == "-" else output
    options.check_output(output, model, data)
    predictor = load_predictor(model, n_jobs, doubt)
    guard = terminal.FormulaGuard(terminal.is_file(output), verbatim)
    columns: ClassColumns | ValueColumns
    if isinstance(predictor, ValuePredictor):
        given = {"--proba": proba, "--top": top, "--unknown-label": unknown_label}
        options.refuse_for_regression(*(flag for flag in given if given[flag]))
        columns = ValueColumns(predictor)
    else:
        columns = ClassColumns(predictor, guard, proba, top, unknown_label)

    n_rows, size = 0, 2**21 // (len(predictor.schema.classes) + 1)
    with terminal.row_writer(output) as write:
        batches = read_batches(data, predictor.schema, from_options.dialect_of(reading))
        for batch in (part for whole in batches for part in whole.parts(size)):
            result = columns.of(batch)
            kept = {}
            for name in find_columns(batch.table, keep or []):
                heading = f"input_{name}" if name in result else name
                kept[heading] = guard(batch.table.text(name).to_pylist())
            if not n_rows:
                write([guard([*kept, *result])])
            write(zip(*kept.values(), *result.values(), strict=True))
            n_rows += len(batch.table)
    if output is not None:
        undecided = ""
        if doubt and isinstance(columns, ClassColumns):
            undecided = f", {columns.n_undecided:,} of them undecided,"
        written = counted(n_rows, "prediction")
        terminal.say(f"Wrote {written}{undecided} to {output}.", stderr=True)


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
    """Score a model on labelled rows: accuracy and confusions, or a regression's errors."""
    from allsvm.cli import display, from_options
    from allsvm.cli.predictor import ValuePredictor, load_predictor

    predictor = load_predictor(model, n_jobs, doubt)
    if is_regression := isinstance(predictor, ValuePredictor):
        options.refuse_for_regression(confusion and "--confusion")
    with terminal.status(f"Scoring {data}"):
        batch, y = from_options.load_test_set(data, predictor.schema, reading, columns)
        report = predictor.score(batch, y)
    if json:
        terminal.print_json(report)
    else:
        display.show_scores(report, f"{counted(len(y), 'row')} of {batch.table.source}")
        if not is_regression:
            display.show_classes(report, whole=confusion)


def info(model: options.ModelPath, json: bool = options.JSON) -> None:
    """Describe a saved model: its settings, what it predicts and the columns that it needs."""
    from allsvm.analysis.scores import natural_order
    from allsvm.cli import display
    from allsvm.cli.model_facts import summarise
    from allsvm.cli.predictor import load_predictor

    predictor = load_predictor(model)
    schema, encoder, estimator = predictor.schema, predictor.encoder, predictor.estimator
    report = summarise(estimator, encoder)
    if hasattr(estimator, "support_vectors_"):  # A linear model's file of version 1 has them.
        report["training_rows"] = estimator.support_vectors_.shape[0]
    if json:
        report |= {"label": schema.label, "columns": schema.kinds}
        report["categories"] = encoder.categories_ if encoder else {}
        terminal.print_json(report | {"parameters": estimator.get_params(deep=False)})
        return

    display.show_model(report)
    count = report["support_vectors"]
    size = "one weight for each feature" if count is None else counted(count, "support vector")
    held = display.training_rows(report) or "holds no training rows"
    terminal.field("Size", f"{size}; the file {held}")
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
    from allsvm.cli.model_facts import summarise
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
    held = display.training_rows(summarise(svc, encoder))
    terminal.field("Wrote", f"{output}, which {held}" if held else output)
    for entry in graph.input:
        is_text = entry.name == "categories"
        width = counted(entry.type.tensor_type.shape.dim[1].dim_value, "column")
        names = [n + units.get(k, "") for n, k in kinds.items() if (k == "category") == is_text]
        columns = f": {listed(names, 40)}" if names else ""
        kind = "string" if is_text else precision
        terminal.field("Input", f"{entry.name}, {kind}, {width}{columns}")
    terminal.field("Outputs", ", ".join(entry.name for entry in graph.output))

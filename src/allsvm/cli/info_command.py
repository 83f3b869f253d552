"""`allsvm info`."""

from allsvm.cli import terminal
from allsvm.cli.options import Json, ModelPath
from allsvm.runtime.messages import counted, listed, shown


def info(model: ModelPath, json: Json = False) -> None:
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

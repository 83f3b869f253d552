"""`allsvm info`."""

from allsvm.cli import terminal
from allsvm.cli.options import Json, ModelPath


def info(model: ModelPath, json: Json = False) -> None:
    """Describe a saved model: its settings, its classes and the columns that it needs."""
    from allsvm.cli import summary
    from allsvm.cli.predictor import Predictor
    from allsvm.data.cells import listed, natural_order, shown

    predictor = Predictor.load(model)
    schema, encoder = predictor.schema, predictor.encoder
    report = summary.summarise(predictor.svc, encoder)
    if hasattr(predictor.svc, "support_vectors_"):  # A linear model's file of version 1 has them.
        report["training_rows"] = predictor.svc.support_vectors_.shape[0]
    if json:
        details = {"label": schema.label, "columns": schema.kinds}
        details["categories"] = encoder.categories_ if encoder else {}
        terminal.print_json(report | details | {"parameters": predictor.svc.get_params(deep=False)})
        return

    summary.show_model(report)
    size = terminal.count(report["support_vectors"], "support vector")
    held = summary.training_rows(report) or "holds no training rows"
    terminal.field("Size", f"{size}; the file {held}")
    summary.show_certificate(report)
    classes = sorted(predictor.classes.tolist(), key=natural_order)
    where = f" in column {shown(schema.label)}" if schema.label else ""
    terminal.field("Classes", f"{len(classes):,}{where}: {listed(classes, 60)}")
    if not schema.kinds:
        terminal.field("Columns", f"{schema.width:,} numeric, by position")
        return

    def detail(name: str) -> str:
        if schema.kinds[name] == "category":
            return listed(encoder.categories_[name], 5)
        return f"{len(encoder.idf_[name]):,} terms" if schema.kinds[name] == "text" else ""

    terminal.say()
    names = list(schema.kinds)
    rows = ([name, schema.kinds[name], detail(name)] for name in names[:40])
    terminal.table(["column", "kind", ""], rows, n_left=3)
    if len(names) > 40:
        terminal.say(f"and {len(names) - 40:,} more, which --json lists")

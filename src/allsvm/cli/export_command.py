"""`allsvm export`."""

from typing import Annotated, Literal

import typer

import allsvm
from allsvm.cli import paths, terminal
from allsvm.cli.options import ModelPath
from allsvm.runtime.messages import counted, listed


def export(
    model: ModelPath,
    *,
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="FILE", help="The ONNX file to write.")
    ],
    precision: Annotated[
        Literal["float64", "float32"],
        typer.Option(metavar="TYPE", help="Of the input and the arithmetic: float64 or float32."),
    ] = "float64",
) -> None:
    """Write a saved model as ONNX, with its scaling and labels, to run without Python."""
    from allsvm.cli import display
    from allsvm.modelfile.model_file import encoder_and_svc

    paths.check_output(output, model)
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
        terminal.field(
            "Input", f"{entry.name}, {'string' if is_text else precision}, {width}{columns}"
        )
    terminal.field("Outputs", ", ".join(entry.name for entry in graph.output))

"""`allsvm train`."""

import time
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import allsvm
from allsvm.cli import options, terminal
from allsvm.cli.options import option
from allsvm.errors import InputError
from allsvm.runtime.messages import counted

_tuning, _solver = options.panel("Tuning"), options.panel("Solver")


@dataclass(frozen=True)
class TuningOptions:
    tune: bool = _tuning("--tune", "Search for C and gamma. One given by -c or -g stays fixed.")
    scoring: str | None = _tuning(
        "--scoring NAME", "What to maximise: accuracy, balanced_accuracy, f1_macro..."
    )
    c_grid: str | None = _tuning("--c-grid LIST", "Such as 1,10,100. Default: fits the data.")
    gamma_grid: str | None = _tuning("--gamma-grid LIST", "Likewise for gamma.")


def train(
    data: options.DataPath,
    *,
    output: str | None = option("--output -o MODEL", "Where to save the model."),
    test: str | None = option("--test FILE", "Score on this file, not on held-out rows."),
    test_labels: str | None = option("--test-labels FILE", "Its labels, if in a file apart."),
    validate: bool = option(
        "--validate/--no-validate", "Whether to fit again, to score on held-out rows.", default=True
    ),
    probability: bool = option("--probability --proba", "Calibrate probabilities as well."),
    json: bool = options.JSON,
    tuning: TuningOptions,
    columns: options.ColumnOptions,
    machine: options.MachineOptions,
    svm: options.SVMOptions,
    backend: str | None = _solver(
        "--backend NAME", "cpu, torch, torch:cuda:1 or dask. Default: cpu."
    ),
    scheduler: str | None = _solver("--scheduler ADDRESS", "Fit on this Dask scheduler's workers."),
    checkpoint: str | None = _solver(
        "--checkpoint FILE", "Save progress here, and resume from it."
    ),
    reading: options.FileOptions,
) -> None:
    """Fit a model to a labelled file, and say how well it does on rows that it did not see."""
    from allsvm.analysis.scores import mostly_missed
    from allsvm.cli import display, fitting, from_options
    from allsvm.cli.predictor import Predictor, keep_digest
    from allsvm.data.readers.labels import note_label_copies

    sources = [data, test, columns.labels, test_labels]
    options.check_output(output, *sources, checkpoint)
    options.check_output(checkpoint, *sources)
    if output == "-":
        raise InputError("A model is saved to a file, not to standard output. Name one after -o.")
    if test and options.is_same_file(test, data):
        raise InputError("--test names the training file. Leave it out to score on held-out rows.")
    if test_labels and not test:
        raise InputError("--test-labels needs --test.")
    if scheduler and backend not in (None, "dask"):
        raise InputError(f"--scheduler means --backend dask. Leave out --backend {backend}.")
    chosen, search = from_options.machine_of(machine), _search_parameters(tuning, svm)

    dataset = from_options.load_dataset(data, reading, columns, describe=not json)
    note_label_copies(dataset.X, dataset.y, dataset.schema.index_base)
    if test:  # Read now, so that a fault in it does not come to light after a long fit.
        # Where both files have their labels in a column, the schema knows its name.
        target = columns.target if test_labels or columns.labels else None
        labels = replace(columns, labels=test_labels, target=target)
        test_batch, test_y = from_options.load_test_set(test, dataset.schema, reading, labels)
    backend = "dask" if scheduler else backend or "cpu"
    more = {"machine": chosen, "probability": probability, "backend": backend}
    svc = from_options.svc_of(svm, dataset, verbose=terminal.is_interactive(), **more)
    encoder = from_options.encoder_of(dataset, columns.scale, svc)
    journal = fitting.Journal(checkpoint, dataset, encoder, svc, search)
    recipe = fitting.Recipe(encoder, svc, search, journal)

    with _cluster(scheduler):
        start = time.perf_counter()
        model, found = recipe.fit(dataset)
        report = {"rows": len(dataset.y), **display.summarise(model[-1], model[0])}
        report |= {"fit_seconds": time.perf_counter() - start, "tuning": found, "model": output}
        if output or test:
            keep_digest(model[0], dataset)
        if output is not None:
            allsvm.save(model, output)
        if not json:
            display.show_fit(report)

        if test:
            report |= Predictor(model).score(test_batch, test_y)
            where = f"{counted(len(test_y), 'row')} of {test_batch.table.source}"
            report["validation"] = {"method": "test file", "description": where}
        elif validate:
            report |= fitting.held_out_scores(recipe.for_scoring(model[-1]), dataset, svm.seed)
        else:
            report |= {"accuracy": None, "balanced_accuracy": None, "validation": None}
    journal.close()

    if report["validation"]:
        report["mostly_missed"] = mostly_missed(report)
    if json:
        terminal.print_json(report)
        return
    if report["validation"]:
        display.show_scores(report, report["validation"]["description"])
    if search is None and svm.C is None and svm.gamma is None:
        terminal.field("Not tuned", "--tune often does better than these default settings")
    if output is None:
        terminal.field("Not saved", "pass -o MODEL to keep the model")


def _search_parameters(tuning: TuningOptions, svm: options.SVMOptions) -> dict[str, Any] | None:
    from allsvm.cli.from_options import number, scoring_of

    if not tuning.tune:
        if tuning != TuningOptions():
            raise InputError("--scoring, --c-grid and --gamma-grid need --tune.")
        return None
    search: dict[str, Any] = {"scoring": tuning.scoring and scoring_of(tuning.scoring)}
    for name, flag, grid, fixed in (
        ("Cs", "c", tuning.c_grid, svm.C),
        ("gammas", "gamma", tuning.gamma_grid, svm.gamma),
    ):
        if grid is not None and fixed is not None:
            raise InputError(f"Give either -{flag[0]} or --{flag}-grid, not both.")
        if (values := grid if fixed is None else str(fixed)) is not None:
            expectation = f"With --tune, -{flag[0]} and --{flag}-grid take numbers"
            search[name] = [number(value, expectation) for value in values.split(",")]
    return search


def _cluster(scheduler: str | None) -> AbstractContextManager[Any]:
    if scheduler is None:
        return nullcontext()
    try:
        from distributed import Client
    except ImportError:
        raise InputError(
            '--scheduler needs Dask. In a clone of allsvm, run: pip install ".[dask]"'
        ) from None
    with terminal.status(f"Connecting to {scheduler}"):
        return Client(scheduler)

"""`allsvm train`."""

import time
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Annotated, Any

import typer

import allsvm
from allsvm.cli import terminal
from allsvm.cli.options import (
    ColumnOptions,
    DataPath,
    FileOptions,
    Json,
    MachineOptions,
    SVMOptions,
    panel,
)
from allsvm.cli.terminal import count
from allsvm.errors import InputError

_tuning, _solver = panel("Tuning"), panel("Solver")


@dataclass(frozen=True)
class TuningOptions:
    tune: Annotated[
        bool, _tuning("--tune", None, "Search for C and gamma. One given by -c or -g stays fixed.")
    ] = False
    scoring: Annotated[
        str | None,
        _tuning("--scoring", "NAME", "What to maximise: accuracy, balanced_accuracy, f1_macro..."),
    ] = None
    c_grid: Annotated[
        str | None, _tuning("--c-grid", "LIST", "Such as 1,10,100. Default: fits the data.")
    ] = None
    gamma_grid: Annotated[str | None, _tuning("--gamma-grid", "LIST", "Likewise for gamma.")] = None


def train(
    data: DataPath,
    *,
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="MODEL", help="Where to save the model.")
    ] = None,
    test: Annotated[
        str | None, typer.Option(metavar="FILE", help="Score on this file, not on held-out rows.")
    ] = None,
    test_labels: Annotated[
        str | None, typer.Option(metavar="FILE", help="Its labels, if in a file apart.")
    ] = None,
    validate: Annotated[
        bool, typer.Option(help="Whether to fit again, to score on held-out rows.")
    ] = True,
    probability: Annotated[
        bool, typer.Option("--probability", "--proba", help="Calibrate probabilities as well.")
    ] = False,
    json: Json = False,
    tuning: TuningOptions,
    columns: ColumnOptions,
    machine: MachineOptions,
    svm: SVMOptions,
    backend: Annotated[
        str | None, _solver("--backend", "NAME", "cpu, torch, torch:cuda:1 or dask. Default: cpu.")
    ] = None,
    scheduler: Annotated[
        str | None, _solver("--scheduler", "ADDRESS", "Fit on this Dask scheduler's workers.")
    ] = None,
    checkpoint: Annotated[
        str | None, _solver("--checkpoint", "FILE", "Save progress here, and resume from it.")
    ] = None,
    reading: FileOptions,
) -> None:
    """Fit a model to a labelled file, and say how well it does on rows that it did not see."""
    from allsvm.analysis.label_copies import note_label_copies
    from allsvm.cli import digest, fitting, inputs, scores, summary
    from allsvm.cli.journal import Journal
    from allsvm.cli.predictor import Predictor
    from allsvm.data.readers.dataset import read_test_set

    sources = [data, test, columns.labels, test_labels]
    for path, others in ((output, [*sources, checkpoint]), (checkpoint, sources)):
        if path is not None:
            inputs.check_output(path, *others)
    if output == "-":
        raise InputError("A model is saved to a file, not to standard output. Name one after -o.")
    if test and inputs.is_same_file(test, data):
        raise InputError("--test names the training file. Leave it out to score on held-out rows.")
    if test_labels and not test:
        raise InputError("--test-labels needs --test.")
    if scheduler and backend not in (None, "dask"):
        raise InputError(f"--scheduler means --backend dask. Leave out --backend {backend}.")
    chosen, search = inputs.machine_of(machine), _search_parameters(tuning, svm)

    dataset = inputs.load_dataset(data, reading, columns)
    if not json:
        inputs.describe_dataset(dataset)
    note_label_copies(dataset.X, dataset.y, dataset.schema.index_base)
    if test:  # Read now, so that a fault in it does not come to light after a long fit.
        roles = inputs.roles_of(replace(columns, labels=test_labels))
        if not test_labels and not columns.labels:
            roles = replace(roles, target=None)  # The schema knows the label's name.
        test_batch, test_y = read_test_set(test, dataset.schema, inputs.dialect_of(reading), roles)
    backend = "dask" if scheduler else backend or "cpu"
    more = {"machine": chosen, "probability": probability, "backend": backend}
    svc = inputs.svc_of(svm, dataset, verbose=terminal.is_interactive(), **more)
    # A run may resume with another budget, on other hardware.
    settings = replace(svm, max_time=None, max_iter=-1, cache_size=None, n_jobs=None)
    identity = (
        dataset.X,
        dataset.y,
        dataset.groups,
        repr((columns.scale, machine, settings, search)),
    )
    journal = Journal(checkpoint, *identity)
    recipe = fitting.Recipe(dataset.schema.encoder(columns.scale), svc, search, journal)

    with _cluster(scheduler):
        start = time.perf_counter()
        model, found = recipe.fit(dataset)
        report = {"rows": len(dataset.y), **summary.summarise(model[-1], model[0])}
        report |= {"fit_seconds": time.perf_counter() - start, "tuning": found, "model": output}
        if output or test:
            digest.keep(model[0], dataset)
        if output is not None:
            allsvm.save(model, output)
        if not json:
            _show_fit(report)

        if test:
            predictor = Predictor(model)
            predicted = predictor.classes[predictor.answers(test_batch).winners]
            test_y = scores.as_known(test_y, predictor.classes.tolist())
            digest.note_training_rows(model[0], test_batch.X, test_y, test_batch.table.source)
            report |= scores.score(test_y, predicted)
            where = f"{count(len(test_y), 'row')} of {test_batch.table.source}"
            report["validation"] = {"method": "test file", "description": where}
        elif validate:
            report |= fitting.held_out_scores(recipe.for_scoring(model[-1]), dataset, svm.seed)
        else:
            report |= {"accuracy": None, "balanced_accuracy": None, "validation": None}
    journal.close()

    if report["validation"]:
        report["mostly_missed"] = scores.mostly_missed(report)
    if json:
        terminal.print_json(report)
        return
    if report["validation"]:
        terminal.field("Scored on", report["validation"]["description"])
        scores.show_accuracy(report)
        scores.show_missed(report)
    if search is None and svm.C is None and svm.gamma is None:
        terminal.field("Not tuned", "--tune often does better than these default settings")
    if output is None:
        terminal.field("Not saved", "pass -o MODEL to keep the model")


def _search_parameters(tuning: TuningOptions, svm: SVMOptions) -> dict[str, Any] | None:
    from allsvm.cli.inputs import number, scoring_of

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


def _show_fit(report: dict[str, Any]) -> None:
    from allsvm.cli import summary

    if found := report["tuning"]:
        best = " ".join(f"-{name[0].lower()} {v:.6g}" for name, v in found["best_params"].items())
        terminal.field("Tuned", f"{best}, the best {found['scoring']} of {found['points']} tried")
    summary.show_model(report)
    vectors = count(report["support_vectors"], "support vector")
    seconds = f"{report['fit_seconds']:.2f} s" + " with the search" * bool(found)
    terminal.field("Fitted", f"all {count(report['rows'], 'row')} in {seconds}; {vectors}")
    summary.show_certificate(report)
    if report["model"] is not None:
        held = summary.training_rows(report)
        terminal.field("Saved", report["model"] + f", which {held}" * bool(held))

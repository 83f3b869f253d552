"""`allsvm train`."""

import math
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import allsvm
from allsvm.cli import options, terminal
from allsvm.cli.options import option
from allsvm.errors import InputError
from allsvm.runtime.messages import counted

_regression, _tuning, _solver = map(options.panel, ("Regression", "Tuning", options.SPEED_PANEL))


@dataclass(frozen=True)
class TuningOptions:
    tune: bool = _tuning(
        "--tune",
        "Search for the best -c and -g. Slower, and often more accurate. One that you give stays.",
    )
    scoring: str | None = _tuning(
        "--scoring NAME",
        "What to judge by: accuracy, balanced_accuracy, f1_macro, mean_cost, mean_miss, r2, mae... "
        "Default: mean_cost with --costs, mean_miss for grades, else accuracy or r2.",
    )
    c_grid: str | None = _tuning(
        "--c-grid LIST", "The values of -c to try, such as 1,10,100. Default: suited to the data."
    )
    gamma_grid: str | None = _tuning("--gamma-grid LIST", "Likewise for -g.")


@dataclass(frozen=True)
class RegressionOptions:
    regress: bool = _regression("--regress", "Predict a number, not a class.")
    epsilon: float | None = _regression(
        "--epsilon X",
        "Errors up to this cost nothing. In the target's units. Default: a tenth of its standard "
        "deviation, or searched for with --tune.",
    )


def train(
    data: options.DataPath,
    *,
    output: str | None = option("--output -o MODEL", "Where to save the model."),
    page: str | None = option(
        "--report PAGE", "Write one HTML page for a colleague: scores, importances and caveats."
    ),
    test: str | None = option("--test FILE", "Score on this file, not on held-out rows."),
    test_labels: str | None = option("--test-labels FILE", "Its labels, if in a file apart."),
    validate: bool = option(
        "--validate/--no-validate", "Whether to fit again, to score on held-out rows.", default=True
    ),
    probability: bool = option(
        "--probability --proba", "Learn probabilities too, for predict --proba."
    ),
    json: bool = options.JSON,
    regression: RegressionOptions,
    tuning: TuningOptions,
    columns: options.ColumnOptions,
    stakes: options.StakeOptions,
    machine: options.MachineOptions,
    svm: options.SVMOptions,
    backend: str | None = _solver(
        "--backend NAME",
        "Where to train: cpu, torch (a GPU; torch:cuda:1 names one) or dask. Default: cpu.",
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
    from allsvm.cli.digest import keep_digest
    from allsvm.cli.machine_choice import without_trial
    from allsvm.cli.model_facts import facts_of
    from allsvm.cli.predictor import predictor_of
    from allsvm.cli.regression import RegressionRecipe
    from allsvm.cli.row_numbers import keep_row_numbers
    from allsvm.data.readers.label_copies import note_label_copies, note_target_copies
    from allsvm.modelfile.pipelines import parts_of

    _check_outputs(output, checkpoint, page, data, test, columns.labels, test_labels, stakes.costs)
    if page and not (validate or test):
        raise InputError("--report needs held-out rows. Leave out --no-validate, or give --test.")
    if test and options.is_same_file(test, data):
        raise InputError("--test names the training file. Leave it out to score on held-out rows.")
    if test_labels and not test:
        raise InputError("--test-labels needs --test.")
    if scheduler and backend not in (None, "dask"):
        raise InputError(f"--scheduler means --backend dask. Leave out --backend {backend}.")
    regress = regression.regress
    _check_regression(regression, probability, columns, stakes, machine, svm)
    chosen, reason = from_options.machine_of(machine, stakes)
    search = _search_parameters(tuning, svm, regress)
    scoring = tuning.scoring and from_options.scoring_of(tuning.scoring, regress)

    dataset = from_options.load_dataset(data, reading, columns, not json, regress)
    note_copies = note_target_copies if regress else note_label_copies
    note_copies(dataset.X, dataset.y, dataset.schema.index_base)
    if test:  # Read now, so that a fault in it does not come to light after a long fit.
        # Where both files have their labels in a column, the schema knows its name.
        target = columns.target if test_labels or columns.labels else None
        labels = replace(columns, labels=test_labels, target=target)
        test_batch, test_y = from_options.load_test_set(test, dataset.schema, reading, labels)
    backend = "dask" if scheduler else backend or "cpu"
    more = {"machine": chosen or "unified", "probability": probability, "backend": backend}
    estimator_of = from_options.svr_of if regress else from_options.svc_of
    estimator = estimator_of(svm, dataset, verbose=terminal.is_interactive(), **more)
    encoder = from_options.encoder_of(dataset, columns.scale, estimator)
    recipe_of: Callable[..., fitting.Recipe]
    own: dict[str, Any]
    if regress:
        recipe_of = RegressionRecipe
        own = {"scoring": scoring or "r2", "epsilon": regression.epsilon, "seed": svm.seed}
    else:
        recipe_of = fitting.Recipe
        at_stake = from_options.stakes_of(stakes, dataset, reading, [chosen], scoring)
        scoring = scoring or at_stake.scoring
        own = {"scoring": scoring, "stakes": at_stake, "chooses_machine": chosen is None}
    journal = fitting.Journal(checkpoint, dataset, encoder, estimator, (search, own))
    recipe = recipe_of(encoder=encoder, estimator=estimator, search=search, journal=journal, **own)

    with _cluster(scheduler):
        start = time.perf_counter()
        model, found, choice = recipe.fit(dataset)
        report = {"rows": len(dataset.y), **facts_of(parts_of(model))}
        report |= {"fit_seconds": time.perf_counter() - start, "tuning": found, "model": output}
        report["machine_choice"] = without_trial(report["machine"], reason) if reason else choice
        if output or test:
            keep_digest(model[0], dataset)
        if output is not None:
            keep_row_numbers(model, dataset)
            allsvm.save(model, output)
        if not json:
            display.show_fit(report)

        if test:
            report |= predictor_of(model).score(test_batch, test_y, model[0].transform(dataset.X))
            where = f"{counted(len(test_y), 'row')} of {test_batch.table.source}"
            report["validation"] = {"method": "test file", "description": where}
            trials = [(model, test_batch.X, test_y)]
        elif validate:
            repeated = recipe if page else recipe.for_scoring(model[-1])
            held_out = fitting.held_out(repeated, dataset, svm.seed, keeps_models=bool(page))
            report |= recipe.scores_of(held_out) | {"validation": held_out.how}
            if page:
                trials = [(fit, rows.X, rows.y) for fit, rows in held_out.models_and_rows()]
        else:
            scores = ("r2", "mae", "rmse") if regress else ("accuracy", "balanced_accuracy")
            report |= dict.fromkeys((*scores, "validation"))
    journal.close()

    if report["validation"] and not regress:
        report |= recipe.stakes.scores(report) | {"mostly_missed": mostly_missed(report)}
    if report["validation"] and not json:
        display.show_scores(report, report["validation"]["description"])
    if page:  # After the scores, so that a full disk does not lose them.
        from allsvm.cli.report_page import write_report

        write_report(page, dataset, report, trials, svm.seed)
    if json:
        terminal.print_json(report | {"report": page})
        return
    if page:
        terminal.field("Report", page)
    if search is None and svm.C is None and svm.gamma is None:
        terminal.field("Not tuned", "--tune often does better than these default settings")
    if output is None:
        terminal.field("Not saved", "pass -o MODEL to keep the model")


def _check_outputs(
    output: str | None, checkpoint: str | None, page: str | None, *sources: str | None
) -> None:
    options.check_output(output, *sources, checkpoint)
    options.check_output(checkpoint, *sources)
    options.check_output(page, *sources, checkpoint, output)
    if output == "-":
        raise InputError("A model is saved to a file, not to standard output. Name one after -o.")
    if page == "-":
        raise InputError("The report is written to a file. Name one, such as --report page.html.")


def _check_regression(
    regression: RegressionOptions,
    probability: bool,
    columns: options.ColumnOptions,
    stakes: options.StakeOptions,
    machine: options.MachineOptions,
    svm: options.SVMOptions,
) -> None:
    if not regression.regress:
        if regression.epsilon is not None:
            raise InputError("--epsilon needs --regress.")
        return
    options.refuse_for_regression(
        probability and "--probability",
        *options.given_flags(columns, "label_case", "as_classes"),
        *options.given_flags(stakes),
        *options.given_flags(machine),
        *options.given_flags(svm, "loss", "class_weight", "fit_intercept", "precision"),
    )
    if svm.kernel in ("laplacian", "chi2"):
        raise InputError(
            f"A regression has no --kernel {svm.kernel}. Use rbf, linear, poly or sigmoid."
        )
    if not 0 <= (regression.epsilon or 0) < math.inf:
        raise InputError("--epsilon takes a number that is not negative.")
    if not 0 < (1 if svm.C is None else svm.C) < math.inf:
        raise InputError("With --regress, -c takes a finite number above 0.")
    if not 0 < svm.tol < math.inf:  # The estimator's own message would show it scaled.
        raise InputError("--tol takes a number above 0.")


def _search_parameters(
    tuning: TuningOptions, svm: options.SVMOptions, regress: bool
) -> dict[str, Any] | None:
    from allsvm.cli.from_options import number

    if not tuning.tune:
        if tuning != TuningOptions():
            raise InputError("--scoring, --c-grid and --gamma-grid need --tune.")
        return None
    search: dict[str, Any] = {}
    for name, flag, grid, fixed in (
        ("Cs", "c", tuning.c_grid, svm.C),
        ("gammas", "gamma", tuning.gamma_grid, svm.gamma),
    ):
        if grid is not None and fixed is not None:
            raise InputError(f"Give either -{flag[0]} or --{flag}-grid, not both.")
        if (values := grid if fixed is None else str(fixed)) is not None:
            expectation = f"With --tune, -{flag[0]} and --{flag}-grid take numbers"
            search[name] = [number(value, expectation) for value in values.split(",")]
    if regress and not all(0 < C < math.inf for C in search.get("Cs", ())):
        raise InputError("With --regress, --c-grid takes finite numbers above 0.")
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

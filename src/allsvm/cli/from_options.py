"""From options to a data set and an estimator. Import this inside a command: it is slow to load."""

from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from sklearn.metrics import get_scorer_names

from allsvm import machines
from allsvm.cli import display, terminal
from allsvm.cli.dialect import dialect_of
from allsvm.cli.options import (
    ColumnOptions,
    FileOptions,
    LabelOptions,
    MachineOptions,
    StakeOptions,
    SVMOptions,
)
from allsvm.cli.stakes import Stakes
from allsvm.data.cells import match_values
from allsvm.data.kinds import NUMERIC_KINDS, as_numbers
from allsvm.data.readers.batches import Batch, read_test_set
from allsvm.data.readers.dataset import Dataset, Schema, read_dataset
from allsvm.data.readers.grades import numbers_in_order
from allsvm.data.readers.roles import Roles
from allsvm.data.table_encoder import TableEncoder
from allsvm.errors import InputError
from allsvm.estimators.scoring import NEG_MEAN_COST, NEG_MEAN_MISS, scores_values
from allsvm.estimators.svc import SVC
from allsvm.kernels.named import kernel_class
from allsvm.runtime.messages import listed, shown
from allsvm.svm import SVR

_SHORT_SCORINGS = {"mae": "neg_mean_absolute_error", "rmse": "neg_root_mean_squared_error"}


def _roles_of(columns: LabelOptions) -> Roles:
    given = {name: value for name, value in asdict(columns).items() if value is not None}
    given.pop("scale", None)
    return Roles(**given)


def load_dataset(
    path: str,
    reading: FileOptions,
    columns: ColumnOptions,
    describe: bool = True,
    regress: bool = False,
) -> Dataset:
    roles = replace(_roles_of(columns), regress=regress)
    with terminal.status(f"Reading {path}"):
        dataset = read_dataset(path, dialect_of(reading), roles)
    if describe:
        display.show_dataset(dataset)
    return dataset


def load_test_set(
    path: str, schema: Schema, reading: FileOptions, columns: LabelOptions
) -> tuple[Batch, np.ndarray]:
    return read_test_set(path, schema, dialect_of(reading), _roles_of(columns))


def encoder_of(dataset: Dataset, scale: str, svm: SVC | SVR) -> TableEncoder:
    """An unfitted encoder whose features suit the kernel. A sparse file's never change sign."""
    X, kinds = dataset.X, dataset.schema.kinds
    if kinds and kernel_class(svm.kernel).needs_non_negative:
        needs = f"The {svm.kernel} kernel needs features that are not negative"
        if scale in ("standard", "range"):
            raise InputError(f"{needs}, and --scale {scale} makes some so. Pass --scale max.")
        numeric = [name for name, kind in kinds.items() if kind in NUMERIC_KINDS]
        if signed := [name for name in numeric if (as_numbers(np.asarray(X[name])) < 0).any()]:
            raise InputError(f"{needs}, unlike {listed(signed)}. Use --ignore, or another kernel.")
        scale = "max" if scale == "auto" else scale
    return dataset.schema.encoder(scale)


def machine_of(
    options: MachineOptions, stakes: StakeOptions
) -> tuple[str | machines.Machine | None, str | None]:
    """The machine, or None if the options leave it open; and why, if they only imply it."""
    name = options.machine and options.machine.lower().replace("_", "-")
    if name is not None:
        machines.resolve(name)
    if given := {key: value for key in "ABD" if (value := getattr(options, key)) is not None}:
        if name not in (None, "unified"):
            raise InputError(f"-A, -B and -D define a unified machine. Leave out --machine {name}.")
        return machines.Unified(**given), None if name else "-A, -B and -D define a unified machine"
    if name is None and stakes.order is not None and stakes.costs is None:
        return "ordinal", "--order says that the classes are grades"
    return name, None


def machine_names(given: list[str] | None, has_order: bool = False) -> list[str]:
    """The word "all" stands for those that need no order, unless the classes have one."""
    every = [name for name in machines.NAMES if has_order or not machines.resolve(name).needs_order]
    names = [name for word in words(given) for name in (every if word == "all" else [word])]
    for name in names:
        machines.resolve(name)
    return list(dict.fromkeys(names))


def stakes_of(
    options: StakeOptions,
    dataset: Dataset,
    reading: FileOptions,
    chosen: Iterable[str | machines.Machine | None],
    scoring: str | None = None,
) -> Stakes:
    """Labels that are numbers give the order, if the `chosen` machines or the score need one."""
    classes = np.unique(dataset.y).tolist()
    stakes = Stakes().with_options(options, classes, dialect_of(reading))
    if scoring == NEG_MEAN_COST and stakes.costs is None:
        raise InputError("--scoring mean_cost needs --costs.")
    needs_order = any(machines.resolve(machine).needs_order for machine in chosen if machine)
    if stakes.grades is None and (needs_order or scoring == NEG_MEAN_MISS):
        return replace(stakes, grades=numbers_in_order(classes))
    return stakes


def words(given: list[str] | None) -> list[str]:
    """The names in a repeated or comma-separated option."""
    return " ".join(given or []).replace(",", " ").replace("_", "-").lower().split()


def svc_of(options: SVMOptions, dataset: Dataset, **more: Any) -> SVC:
    """An unfitted SVC. `more` are further parameters of it, such as `machine`."""
    return SVC(**_parameters(options, dataset) | more)


def svr_of(options: SVMOptions, dataset: Dataset, **more: Any) -> SVR:
    """An unfitted SVR, with those of the options that it takes."""
    parameters, svr = _parameters(options, dataset) | more, SVR()
    return svr.set_params(**{k: parameters[k] for k in svr.get_params().keys() & parameters.keys()})


def _parameters(options: SVMOptions, dataset: Dataset) -> dict[str, Any]:
    if not 0 <= options.seed < 2**32:
        raise InputError(f"--seed takes a whole number from 0 to {2**32 - 1}.")
    parameters = asdict(options)
    parameters["loss"] = options.loss.replace("-", "_")
    parameters["random_state"] = parameters.pop("seed")
    has_text = "text" in dataset.schema.kinds.values()
    parameters["kernel"] = options.kernel or ("linear" if has_text else "rbf")
    if options.gamma not in (None, "scale", "auto"):
        parameters["gamma"] = number(options.gamma, "--gamma takes a number, scale or auto")
    if options.class_weight not in (None, "balanced"):
        parameters["class_weight"] = _class_weights(options.class_weight, dataset.y)
    return {name: value for name, value in parameters.items() if value is not None}


def scoring_of(name: str, regress: bool = False) -> str:
    scoring = name.replace("-", "_")
    if regress:
        scoring = _SHORT_SCORINGS.get(scoring, scoring)
        if scoring not in get_scorer_names() or not scores_values(scoring):
            raise InputError(
                f"--scoring {name} is no score of a regression. Use r2, mae, rmse or the name of "
                "one of scikit-learn's."
            )
    if (negated := f"neg_{scoring.removeprefix('neg_')}") in (NEG_MEAN_COST, NEG_MEAN_MISS):
        return negated
    if scoring not in get_scorer_names():
        raise InputError(
            f"Unknown --scoring {name}. Use accuracy, balanced_accuracy, f1_macro, mean_cost, "
            "mean_miss, "
            "matthews_corrcoef or another name of a scikit-learn scorer."
        )
    return scoring


def number(text: str, expectation: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(f"{expectation}, not {shown(text)}.") from None


def _class_weights(text: str, y: np.ndarray) -> dict[str, float]:
    classes = np.unique(y).tolist()
    weights = dict.fromkeys(classes, 1.0)
    label = ""
    for part in text.split(","):
        if "=" not in part:  # A comma within a label.
            label += part + ","
            continue
        end, _, weight = part.rpartition("=")
        label = (label + end).strip()
        (position,) = match_values([label], classes)
        if position < 0:
            raise InputError(f"--class-weight: {shown(label)} is none of {listed(classes)}.")
        weights[classes[position]] = number(weight, "--class-weight takes a number after each =")
        label = ""
    if label:
        raise InputError(f"--class-weight takes balanced or a list such as {classes[0]}=2.")
    return weights

"""From options to a data set and an estimator. Import this inside a command: it is slow to load."""

import os
from collections import Counter
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import get_scorer_names

import allsvm
from allsvm import machines
from allsvm.cli import terminal
from allsvm.cli.options import ColumnOptions, FileOptions, LabelOptions, MachineOptions, SVMOptions
from allsvm.cli.terminal import count
from allsvm.data import read_as
from allsvm.data.cells import listed, shown
from allsvm.data.columns import match_values
from allsvm.data.readers.dataset import Dataset, Roles, read_dataset
from allsvm.data.readers.formats import Dialect
from allsvm.errors import InputError

_KIND_NOUNS = {
    "number": "numeric",
    "percent": "of percentages",
    "date": "of dates",
    "duration": "of durations",
    "category": "categorical",
    "text": "of text",
}


def dialect_of(reading: FileOptions) -> Dialect:
    mark = reading.decimal and {"point": ".", "comma": ","}.get(reading.decimal, reading.decimal)
    meanings = {}
    for given in reading.read_as or []:
        text, equals, meaning = given.rpartition("=")
        if not equals:
            raise InputError(f"--read-as takes TEXT=NUMBER, such as BDL=0, not {shown(given)}.")
        meanings[text] = meaning
    return replace(Dialect(**asdict(reading)), decimal=mark, read_as=read_as.checked(meanings))


def roles_of(columns: LabelOptions) -> Roles:
    given = {name: value for name, value in asdict(columns).items() if value is not None}
    given.pop("scale", None)
    return Roles(**given)


def load_dataset(path: str, reading: FileOptions, columns: ColumnOptions) -> Dataset:
    """The training rows. `dataset.schema.encoder(columns.scale)` turns its X into features."""
    with terminal.status(f"Reading {path}"):
        return read_dataset(path, dialect_of(reading), roles_of(columns))


def describe_dataset(dataset: Dataset) -> None:
    """Say in a few lines how the file was read."""
    rows = count(len(dataset.y), "row")
    if dataset.groups is not None:
        rows += f" in {count(len(set(dataset.groups)), 'group')}"
    terminal.field("Read", f"{dataset.source}: {rows} ({dataset.form})")
    sizes = Counter(dataset.y.tolist()).most_common()
    classes = ", ".join(f"{label} ({size:,})" for label, size in sizes[:6])
    if len(sizes) > 6:
        classes += f" and {len(sizes) - 6} more, down to {count(sizes[-1][1], 'row')}"
    label = dataset.schema.label
    where = f" in column {shown(label)}" if label else ""
    terminal.field("Classes", f"{len(sizes):,}{where}: {classes}")
    terminal.field("Columns", describe_columns(dataset.schema.kinds, dataset.schema.width))


def describe_columns(kinds: dict[str, str], width: int) -> str:
    parts = []
    for kind, noun in _KIND_NOUNS.items():
        if names := [name for name in kinds if kinds[name] == kind]:
            parts.append(f"{len(names):,} {noun} ({listed(names, 3)})")
    return "; ".join(parts) or f"{width:,} numeric"


def machine_of(options: MachineOptions) -> str | machines.Machine:
    name = options.machine.lower().replace("_", "-")
    machines.resolve(name)
    given = {key: value for key in "ABD" if (value := getattr(options, key)) is not None}
    if given and name != "unified":
        raise InputError(f"-A, -B and -D define a unified machine. Leave out --machine {name}.")
    return machines.Unified(**given) if given else name


def svc_of(options: SVMOptions, dataset: Dataset, **more: Any) -> Any:
    """An unfitted SVC. `more` are further parameters of it, such as `machine`."""
    if not 0 <= options.seed < 2**32:
        raise InputError(f"--seed takes a whole number from 0 to {2**32 - 1}.")
    parameters = asdict(options)
    parameters["random_state"] = parameters.pop("seed")
    has_text = "text" in dataset.schema.kinds.values()
    parameters["kernel"] = options.kernel or ("linear" if has_text else "rbf")
    if options.gamma not in (None, "scale", "auto"):
        parameters["gamma"] = number(options.gamma, "--gamma takes a number, scale or auto")
    if options.class_weight not in (None, "balanced"):
        parameters["class_weight"] = _class_weights(options.class_weight, dataset.y)
    return allsvm.SVC(**{k: v for k, v in parameters.items() if v is not None} | more)


def scoring_of(name: str) -> str:
    scoring = name.replace("-", "_")
    if scoring not in get_scorer_names():
        raise InputError(
            f"Unknown --scoring {name}. Use accuracy, balanced_accuracy, f1_macro, "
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


def is_same_file(path: str, other: str) -> bool:
    first, second = Path(path), Path(other)
    if first.is_file() and second.is_file():
        return first.samefile(second)
    return first.resolve() == second.resolve()


def check_output(path: str, *inputs: str | None) -> None:
    """Refuse, before any long work, an output that cannot be written or would replace an input."""
    output = Path(path)
    for other in filter(None, inputs):
        if is_same_file(path, other):
            raise InputError(f"Writing {path} would overwrite {other}. Choose another name.")
    if output.is_dir():
        raise InputError(f"Cannot write {path}: it is a folder.")
    if output.exists() and not os.access(output, os.W_OK):
        raise InputError(f"Cannot write {path}: it is read-only.")
    folder = output.resolve().parent
    if (output.is_file() or not output.exists()) and not os.access(folder, os.W_OK | os.X_OK):
        raise InputError(f"Cannot write {path}: its folder is missing or read-only.")

"""The options that commands share, and checks of the files that they name.

A group of options is a dataclass. A command takes it as one parameter, `reading: FileOptions`,
and `for_typer` spreads its fields out.
"""

import functools
import os
from collections.abc import Callable
from dataclasses import Field, dataclass, field, fields, is_dataclass
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from allsvm.errors import InputError
from allsvm.kernels.formulas import FORMULA_NAMES

REQUIRED = Parameter.empty  # as an option's default


def option(usage: str, help: str, default: object = None, **more: Any) -> Any:
    """`usage` is the flags and then the name of the value, if any, as in "--kernel -k NAME"."""
    flags = [word for word in usage.split() if word.startswith("-")]
    metavar = next((word for word in usage.split() if word not in flags), None)
    if metavar is None and "/" not in usage:  # A switch without an opposite starts as off.
        default = False
    declaration = typer.Option(*flags, metavar=metavar, help=help, **more)
    return field(default=default, metadata={"typer": declaration, "flag": flags[0]})


def panel(title: str) -> Callable[..., Any]:
    """A maker of options that --help lists under one title."""
    return functools.partial(option, rich_help_panel=title)


def for_typer(command: Callable[..., None]) -> Callable[..., None]:
    """The command with a parameter for each option, those of its groups included."""
    parameters: list[Parameter] = []
    groups: dict[str, Any] = {}
    for name, given in signature(command).parameters.items():
        if is_dataclass(given.annotation):
            groups[name] = given.annotation
            parameters += [_parameter(f.name, f.type, f) for f in fields(given.annotation)]
        elif isinstance(given.default, Field):
            parameters.append(_parameter(name, given.annotation, given.default))
        else:
            parameters.append(given)

    @functools.wraps(command)
    def spread(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{f.name: values.pop(f.name) for f in fields(group)})
        command(**values)

    spread.__dict__["__signature__"] = Signature(parameters)
    spread.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return spread


def _parameter(name: str, kind: Any, made: Field[Any]) -> Parameter:
    annotation = Annotated[kind, made.metadata["typer"]]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=made.default, annotation=annotation)


MODEL_PANEL, SPEED_PANEL = "The model", "Time and memory"
_file, _column, _stakes = map(panel, ("Reading the file", "Columns", "Costs and grades"))
_svm, _solver = panel(MODEL_PANEL), panel(SPEED_PANEL)

KernelName = Literal[FORMULA_NAMES]  # type: ignore[valid-type]
DataPath = Annotated[
    str,
    typer.Argument(
        metavar="DATA", help="CSV, TSV, Excel, Parquet, .npz or LIBSVM file; - for standard input."
    ),
]
ModelPath = Annotated[str, typer.Argument(metavar="MODEL", help="A file saved by allsvm train.")]
JSON = option("--json", "Print the report as JSON.")
JOBS = _solver("--n-jobs -j N", "Cores to use. Default: all.")


@dataclass(frozen=True)
class FileOptions:
    sheet: str | None = _file("--sheet NAME", "The workbook's sheet.")
    encoding: str | None = _file("--encoding NAME", "For text that is not UTF-8, UTF-16 or cp1252.")
    separator: str | None = _file(
        "--separator --sep CHAR", "A character, tab or space. Default: found."
    )
    decimal: Literal["point", "comma", ".", ","] | None = _file(
        "--decimal point|comma", "The decimal mark. Default: found."
    )
    header: bool | None = _file("--header/--no-header", "Whether columns have names.")
    day_first: bool | None = _file("--day-first/--month-first", "How to read 01/02/2024.")
    first_year: int | None = _file(
        "--first-year YEAR", "1930 reads two-digit years as 1930 to 2029."
    )
    read_as: list[str] | None = _file(
        "--read-as TEXT=NUMBER",
        "What text among numbers stands for: BDL=0, n.d.=missing, or `<X=X/2` for any number "
        "X. Repeat it. The model keeps it.",
    )


@dataclass(frozen=True)
class LabelOptions:
    target: str | None = _column(
        "--target COLUMN", "What to predict, by name or position. Default: the last."
    )
    labels: str | None = _column("--labels FILE", "Labels in a file apart.")
    unlabelled: list[str] | None = _column(
        "--unlabelled LABEL", 'One more label that means none, as ? does. "" makes ? a class.'
    )


@dataclass(frozen=True)
class ColumnOptions(LabelOptions):
    ignore: list[str] | None = _column("--ignore COLUMN", "Leave out. Repeat it, or give a,b,c.")
    text: list[str] | None = _column("--text COLUMN", "Free text, to learn from its words.")
    categorical: list[str] | None = _column(
        "--categorical COLUMN", "Codes, though they look numeric."
    )
    numeric: list[str] | None = _column(
        "--numeric COLUMN", "Keep a number or date that is left out."
    )
    group: str | None = _column(
        "--group COLUMN",
        "Such as the patient. Rows of one group are never both trained on and scored.",
    )
    label_case: Literal["merge", "keep"] | None = _column(
        "--label-case merge|keep", 'Whether "Van" and "van" are one class or two.'
    )
    as_classes: bool = _column("--as-classes", "The labels are classes, though they look measured.")
    scale: Literal["auto", "standard", "range", "max", "none"] = _column(
        "--scale HOW",
        "How columns are put on one scale: standard (mean 0, deviation 1), range (-1 to 1), max "
        "(zeros stay) or none. auto is standard, but none for a sparse file and "
        "max for the chi2 kernel.",
        default="auto",
    )


@dataclass(frozen=True)
class StakeOptions:
    costs: str | None = _stakes(
        "--costs FILE",
        "A table of what each mistake costs, with a row for each true class and a column for each "
        "predicted one.",
    )
    costs_sheet: str | None = _stakes("--costs-sheet NAME", "That workbook's sheet.")
    order: str | None = _stakes(
        "--order LIST",
        "The classes are grades, lowest first, as in low,medium,high. A near miss is then better "
        "than a far one.",
    )


@dataclass(frozen=True)
class SVMOptions:
    """All that defines a fit but the machine, which `compare` takes in the plural."""

    C: float | None = _svm(
        "-c -C --cost C",
        "How hard the model tries to get every training row right. Higher fits them more tightly, "
        "and inf allows no error. Default: 1.",
    )
    kernel: KernelName | None = _svm(
        "--kernel -k NAME",
        "The shape of the boundaries: rbf (smooth curves), linear (straight), poly, laplacian, "
        "sigmoid, or chi2 (for counts). Default: rbf, but linear with --text.",
    )
    gamma: str | None = _svm(
        "--gamma -g GAMMA",
        "How sharply the boundaries may bend: a number, scale (from the data's spread) or auto "
        "(1 / features). Default: scale.",
    )
    degree: int = _svm("--degree N", "The highest power in the poly kernel.", default=3)
    coef0: float = _svm("--coef0 X", "The constant in the poly and sigmoid kernels.", default=0.0)
    fit_intercept: bool = _svm(
        "--intercept/--no-intercept", "Whether each score has a constant term.", default=True
    )
    class_weight: str | None = _svm(
        "--class-weight WEIGHTS",
        "How much each class's rows count: balanced, which lifts the rare classes, or a list such "
        "as van=2,bus=1.",
    )
    loss: Literal["hinge", "squared_hinge", "squared-hinge"] = _svm(
        "--loss NAME",
        "How a training row's error counts: by its size (hinge), or by the square of that "
        "(squared_hinge).",
        default="hinge",
    )
    n_components: int | None = _solver(
        "--n-components M",
        "For very large files: build an approximate model on M of the rows, such as 1000.",
    )
    tol: float = _solver(
        "--tol X", "How near to the best fit training must come. Smaller is slower.", default=1e-3
    )
    max_iter: int = _solver(
        "--max-iter N", "Stop each fit after N rounds.", default=-1, show_default=False
    )
    max_time: float | None = _solver("--max-time SECONDS", "Stop each fit after this long.")
    cache_size: float | None = _solver(
        "--cache-size MB", "Memory that training may use to go faster. Default: a quarter of all."
    )
    precision: Literal["auto", "float32", "float64"] = _solver(
        "--precision TYPE", "Of the arithmetic: auto, float32 or float64.", default="auto"
    )
    shrinking: bool = _solver(
        "--shrinking/--no-shrinking", "Go faster by skipping rows that have settled.", default=True
    )
    n_jobs: int | None = JOBS
    seed: int = _solver("--seed N", "Of the splits and any sampling.", default=0)


@dataclass(frozen=True)
class MachineOptions:
    machine: str | None = _svm(
        "--machine -m NAME",
        "How the classes are told apart: unified (all at once), ovo (one-vs-one: pair by pair), "
        "ovr (one-vs-rest: each against all others) or ordinal (for grades). Default: unified, "
        "unless ovo is clearly better on your data; ordinal with --order. Variants from the "
        "literature: weston-watkins, vapnik, guermeur, bredensteiner-bennett, bayes, "
        "crammer-singer, lee-lin-wahba, ats, atm, adm, mmr, reinforced, ecoc, k-svcr, k-rlp, "
        "m-rlp.",
    )
    A: float | None = _svm(
        "-A --A A", "Unified machine: the penalty on each class's weights. Default: 1."
    )
    B: float | None = _svm(
        "-B --B B", "Unified machine: the penalty on their differences. Default: 0."
    )
    D: float | None = _svm(
        "-D --D D", "Unified machine: the lead that a row's class should have. Default: 1."
    )


@dataclass(frozen=True)
class Doubt:
    """When a model is to say "can't tell"."""

    abstain: bool = option(
        "--abstain", 'Say "can\'t tell" for rows unlike the training data, and for close calls.'
    )
    threshold: float | None = option(
        "--threshold X",
        "How clearly a class must win for --abstain. 1, the default, is the lead that training "
        "aims for; less answers more rows.",
        min=0,
    )
    min_proba: float | None = option(
        "--min-proba P", 'Say "can\'t tell" below this probability.', min=0, max=1
    )

    def __bool__(self) -> bool:
        return self != Doubt()


def given_flags(group: Any, *names: str) -> list[str]:
    """The flags of the group's options that are not at their defaults: of `names`, or of all."""
    flags = []
    for each in fields(group):
        value = getattr(group, each.name)
        if each.name in (names or [each.name]) and value != each.default:
            flags.append(each.metadata["flag"].split("/")[-1 if value is False else 0])
    return flags


def refuse_for_regression(*flags: str | bool | None) -> None:
    """Those that are not false are options that the user gave, and that only a classifier takes."""
    if given := [str(flag) for flag in flags if flag]:
        raise InputError(
            f"A regression does not take {', '.join(given)}, which only a classifier has. "
            f"Leave {'them' if given[1:] else 'it'} out."
        )


def check_output(path: str | None, *inputs: str | None) -> None:
    """Refuse, before any long work, an output that cannot be written or would replace an input."""
    if path is None:
        return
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


def is_same_file(path: str, other: str) -> bool:
    first, second = Path(path), Path(other)
    if first.is_file() and second.is_file():
        return first.samefile(second)
    return first.resolve() == second.resolve()

"""The arguments and options that commands share.

A group of options is a dataclass. A command takes it as one parameter, `reading: FileOptions`,
and `with_option_groups` spreads its fields out for Typer.
"""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from typing import Annotated, Any, Literal

import typer

from allsvm.kernels.formulas import FORMULA_NAMES


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    parameters: list[inspect.Parameter] = []
    groups = {}
    for name, parameter in inspect.signature(command).parameters.items():
        group = parameter.annotation
        if isinstance(group, type) and is_dataclass(group):
            fields = inspect.signature(group).parameters
            groups[name] = group, fields
            parameters += fields.values()
        else:
            parameters.append(parameter)

    @functools.wraps(command)
    def spread(**values: Any) -> None:
        for name, (group, fields) in groups.items():
            values[name] = group(**{field: values.pop(field) for field in fields})
        command(**values)

    keywords = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
    spread.__dict__["__signature__"] = inspect.Signature(keywords)
    spread.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return spread


def panel(title: str) -> Callable[..., Any]:
    """A maker of options that --help lists under one title: `option(flags, metavar, help)`."""

    def option(flags: str, metavar: str | None, help: str, **more: Any) -> Any:
        return typer.Option(
            *flags.split(), metavar=metavar, help=help, rich_help_panel=title, **more
        )

    return option


_file, _column, _svm, _solver = map(panel, ("Reading the file", "Columns", "The SVM", "Solver"))

_KERNELS = ", ".join(FORMULA_NAMES)
KernelName = Literal[FORMULA_NAMES]  # type: ignore[valid-type]
DataPath = Annotated[
    str,
    typer.Argument(
        metavar="DATA", help="CSV, TSV, Excel, Parquet, .npz or LIBSVM file; - for standard input."
    ),
]
ModelPath = Annotated[str, typer.Argument(metavar="MODEL", help="A file saved by allsvm train.")]
Json = Annotated[bool, typer.Option("--json", help="Print the report as JSON.")]
Jobs = Annotated[int | None, _solver("--n-jobs -j", "N", "Cores to use. Default: all.")]
Abstain = Annotated[
    bool, typer.Option("--abstain", help='Say "can\'t tell" for rows inside the margin.')
]
Threshold = Annotated[
    float | None,
    typer.Option(
        min=0, metavar="MARGINS", help="The lead that --abstain demands, in margins. Default: 1."
    ),
]
MinProba = Annotated[
    float | None,
    typer.Option(min=0, max=1, metavar="P", help='Say "can\'t tell" below this probability.'),
]


@dataclass(frozen=True)
class FileOptions:
    sheet: Annotated[str | None, _file("--sheet", "NAME", "The workbook's sheet.")] = None
    encoding: Annotated[
        str | None, _file("--encoding", "NAME", "For text that is not UTF-8, UTF-16 or cp1252.")
    ] = None
    separator: Annotated[
        str | None, _file("--separator --sep", "CHAR", "A character, tab or space. Default: found.")
    ] = None
    decimal: Annotated[
        Literal["point", "comma", ".", ","] | None,
        _file("--decimal", "point|comma", "The decimal mark. Default: found."),
    ] = None
    header: Annotated[
        bool | None, _file("--header/--no-header", None, "Whether columns have names.")
    ] = None
    day_first: Annotated[
        bool | None, _file("--day-first/--month-first", None, "How to read 01/02/2024.")
    ] = None
    first_year: Annotated[
        int | None,
        _file("--first-year", "YEAR", "1930 reads two-digit years as 1930 to 2029."),
    ] = None
    read_as: Annotated[
        list[str] | None,
        _file(
            "--read-as",
            "TEXT=NUMBER",
            "What text among numbers stands for: BDL=0, n.d.=missing, or `<X=X/2` for any number "
            "X. Repeat it. The model keeps it.",
        ),
    ] = None


@dataclass(frozen=True)
class LabelOptions:
    target: Annotated[
        str | None,
        _column("--target", "COLUMN", "The labels, by name or position. Default: the last."),
    ] = None
    labels: Annotated[str | None, _column("--labels", "FILE", "Labels in a file apart.")] = None
    unlabelled: Annotated[
        list[str] | None,
        _column(
            "--unlabelled",
            "LABEL",
            'One more label that means none, as ? does. "" makes ? a class.',
        ),
    ] = None


@dataclass(frozen=True)
class ColumnOptions(LabelOptions):
    ignore: Annotated[
        list[str] | None, _column("--ignore", "COLUMN", "Leave out. Repeat it, or give a,b,c.")
    ] = None
    text: Annotated[
        list[str] | None, _column("--text", "COLUMN", "Free text, to learn from its words.")
    ] = None
    categorical: Annotated[
        list[str] | None, _column("--categorical", "COLUMN", "Codes, though they look numeric.")
    ] = None
    numeric: Annotated[
        list[str] | None, _column("--numeric", "COLUMN", "Keep a number or date that is left out.")
    ] = None
    group: Annotated[
        str | None,
        _column("--group", "COLUMN", "Such as the patient. No split parts a group. Not a feature."),
    ] = None
    label_case: Annotated[
        Literal["merge", "keep"] | None,
        _column("--label-case", "merge|keep", 'Whether "Van" and "van" are one class or two.'),
    ] = None
    as_classes: Annotated[
        bool, _column("--as-classes", None, "The labels are classes, though they look measured.")
    ] = False
    scale: Annotated[
        Literal["auto", "standard", "range", "max", "none"],
        _column(
            "--scale",
            "HOW",
            "standard, range (-1 to 1), max (zeros stay) or none. auto is standard, but none for a "
            "sparse file and max for the chi2 kernel.",
        ),
    ] = "auto"


@dataclass(frozen=True)
class SVMOptions:
    """All that defines a fit but the machine, which `compare` takes in the plural."""

    C: Annotated[
        float | None,
        _svm("-c -C --cost", "C", "The cost of an error; inf is the hard margin. Default: 1."),
    ] = None
    kernel: Annotated[
        KernelName | None,
        _svm("--kernel -k", "NAME", f"{_KERNELS}. Default: rbf, but linear with --text."),
    ] = None
    gamma: Annotated[
        str | None, _svm("--gamma -g", "GAMMA", "A number, scale or auto. Default: scale.")
    ] = None
    degree: Annotated[int, _svm("--degree", "N", "Of the poly kernel.")] = 3
    coef0: Annotated[float, _svm("--coef0", "X", "Of the poly and sigmoid kernels.")] = 0.0
    fit_intercept: Annotated[
        bool, _svm("--intercept/--no-intercept", None, "Whether each output has an intercept.")
    ] = True
    class_weight: Annotated[
        str | None, _svm("--class-weight", "WEIGHTS", "balanced, or a list such as van=2,bus=1.")
    ] = None
    n_components: Annotated[
        int | None,
        _solver("--n-components", "M", "Approximate the kernel with M rows, for very large files."),
    ] = None
    tol: Annotated[float, _solver("--tol", "X", "The largest KKT violation to accept.")] = 1e-3
    max_iter: Annotated[
        int, _solver("--max-iter", "N", "Stop each fit after N rounds.", show_default=False)
    ] = -1
    max_time: Annotated[
        float | None, _solver("--max-time", "SECONDS", "Stop each fit after this long.")
    ] = None
    cache_size: Annotated[
        float | None, _solver("--cache-size", "MB", "Default: a quarter of the memory.")
    ] = None
    precision: Annotated[
        Literal["auto", "float32", "float64"],
        _solver("--precision", "TYPE", "Of kernel values: auto, float32 or float64."),
    ] = "auto"
    shrinking: Annotated[
        bool, _solver("--shrinking/--no-shrinking", None, "Set aside rows that have settled.")
    ] = True
    n_jobs: Jobs = None
    seed: Annotated[int, _solver("--seed", "N", "Of the splits and any sampling.")] = 0


@dataclass(frozen=True)
class MachineOptions:
    machine: Annotated[
        str,
        _svm(
            "--machine -m",
            "NAME",
            "unified, weston-watkins, vapnik, guermeur, bredensteiner-bennett, bayes, "
            "crammer-singer, lee-lin-wahba, ovr, ovo, ecoc, k-svcr, k-rlp or m-rlp.",
        ),
    ] = "unified"
    A: Annotated[
        float | None, _svm("-A --A", "A", "Unified machine: the penalty on each w. Default: 1.")
    ] = None
    B: Annotated[
        float | None, _svm("-B --B", "B", "Unified machine: on their differences. Default: 0.")
    ] = None
    D: Annotated[float | None, _svm("-D --D", "D", "Unified machine: margin. Default: 1.")] = None

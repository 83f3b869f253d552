"""The command line. A command imports what is slow to load only once it runs."""

import os
import sys
from collections.abc import Sequence
from typing import Annotated, Any

import typer

import allsvm
from allsvm.cli import terminal
from allsvm.cli.analysis_commands import compare, plot
from allsvm.cli.explain_command import explain
from allsvm.cli.model_commands import evaluate, export, info, predict
from allsvm.cli.options import for_typer
from allsvm.cli.train_command import train
from allsvm.cli.warmup_command import warmup
from allsvm.runtime.memory import unreserved

# The base of all usage errors, which older versions of Typer do not export.
_UsageError: Any = typer.BadParameter.__base__


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return the exit status. An error is one line on standard error."""
    arguments = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if unreserved() < sys.maxsize:  # Arrow's own allocator reserves 1 GB, which `ulimit -v` counts.
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    application = typer.Typer(
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode="markdown",
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    application.callback()(_allsvm)
    for command in (train, predict, evaluate, explain, compare, plot, info, export, warmup):
        application.command()(for_typer(command))
    try:
        with terminal.session():
            status = application(arguments, prog_name="allsvm", standalone_mode=False)
            sys.stdout.flush()
            return status or 0
    except _UsageError as error:
        terminal.complain(error.format_message())
        return error.exit_code
    except BrokenPipeError:  # The reader has gone, as `head` does.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        terminal.complain(f"{error.filename}: {error.strerror}." if error.filename else str(error))
    except MemoryError:
        terminal.complain("Out of memory. Use fewer rows or columns, or a smaller --cache-size.")
    except (ValueError, ImportError) as error:
        terminal.complain(str(error))
    except KeyboardInterrupt:
        return 130
    return 1


def _print_version(asked: bool) -> None:
    if asked:
        terminal.say(f"allsvm {allsvm.__version__}")
        raise typer.Exit


def _allsvm(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Support vector machines. Start with: allsvm train data.csv --tune -o my.allsvm"""

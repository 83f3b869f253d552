"""Runs a script or a module as `python` would, with allsvm's estimators in `sklearn.svm`."""

import argparse
import runpy
import sys
from importlib.util import find_spec
from pathlib import Path

from allsvm.accel.switch import patch


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m allsvm.accel",
        usage="%(prog)s (SCRIPT | -m MODULE) [ARGUMENT ...]",
        description=__doc__,
    )
    parser.add_argument("-m", dest="is_module", action="store_true", help="run a module")
    parser.add_argument("command", nargs=argparse.REMAINDER, help="what to run, and its arguments")
    options = parser.parse_args()
    if not options.command:
        parser.error("name a script, or a module after -m")
    sys.argv, target = options.command, options.command[0]
    if options.is_module:
        if not _has_package(target):
            parser.error(f"there is no module named {target}")
        patch()
        runpy.run_module(target, run_name="__main__", alter_sys=True)
        return
    script = Path(target).absolute()
    if not script.exists():
        parser.error(f"there is no file {target}")
    if not sys.flags.safe_path:  # `python -m` put the working directory there.
        sys.path[0] = str(script.resolve().parent)
    patch()
    runpy.run_path(str(script), run_name="__main__")


def _has_package(name: str) -> bool:
    """To find more than its top level would run code before the patch."""
    return bool(package := name.partition(".")[0]) and find_spec(package) is not None


if __name__ == "__main__":
    main()

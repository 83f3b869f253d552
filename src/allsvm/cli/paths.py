"""Checks of the files that a command is to write."""

import os
from pathlib import Path

from allsvm.errors import InputError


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


def is_same_file(path: str, other: str) -> bool:
    first, second = Path(path), Path(other)
    if first.is_file() and second.is_file():
        return first.samefile(second)
    return first.resolve() == second.resolve()

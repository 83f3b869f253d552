"""Imports the backends whose packages may not be installed."""

from importlib import import_module
from types import ModuleType

from allsvm.errors import InputError


def optional_backend(module: str) -> ModuleType:
    """A module of `allsvm.backends` whose name begins with that of the extra that it needs."""
    try:
        return import_module(f"allsvm.backends.{module}")
    except ModuleNotFoundError as error:
        extra = module.partition(".")[0]
        raise InputError(
            f'The {extra} backend needs the package "{error.name}". In a clone of allsvm, run: '
            f'pip install ".[{extra}]"'
        ) from None

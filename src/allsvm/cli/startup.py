"""A quicker start for the commands whose time goes on imports."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def importing() -> Iterator[None]:
    """Spares modules, which live until the exit, the garbage collector's searches.

    Those take a fifth of a small prediction. A program that calls `main` is left as it is.
    """
    if "pandas" in sys.modules or not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()

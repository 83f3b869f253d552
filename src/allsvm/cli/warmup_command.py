"""The command that compiles ahead of time."""

import time

from allsvm.cli import terminal


def warmup() -> None:
    """Compile now whatever the install could not, so that no later run waits for it."""
    from allsvm.warmup.processes import warm_up

    began = time.monotonic()
    with terminal.status("Compiling"):
        warm_up()
    terminal.say(f"Ready, after {time.monotonic() - began:.0f} s.")

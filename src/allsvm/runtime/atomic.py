"""Writing a file so that a crash or a full disk leaves the earlier one intact."""

import errno
import glob
import os
import secrets
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

if sys.platform != "win32":
    import fcntl

FilePath = str | os.PathLike[str]

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_PAUSES_AFTER_TRIES = (0.01, 0.03, 0.1, 0.3, 0.5, 1.0, 0.0)


@contextmanager
def atomic_write(path: FilePath) -> Iterator[BinaryIO]:
    """Yield a binary file that takes the place of `path` only if the block ends without an error.

    A symbolic link is followed, and an earlier file's permissions are kept. The drafts that killed
    processes left of this file are removed.
    """
    if Path(path).exists() and not Path(path).is_file():
        # A device or a pipe, such as /dev/stdout, must be written to and never replaced.
        with Path(path).open("wb") as file:
            yield file
        return

    target = Path(path).resolve()
    stem = target.with_name(f".{target.name[:40]}.")
    _remove_abandoned_drafts(stem)
    try:
        with _locked_draft(stem) as draft:
            with draft.open("wb") as file:
                if target.exists():
                    shutil.copymode(target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
                if sys.platform == "win32":
                    draft.touch()
            _replace(target, draft)
    except OSError as error:
        if error.errno in NO_ROOM or str(error.filename).startswith(str(stem)):
            error.filename = os.fspath(path)
        raise


@contextmanager
def _locked_draft(stem: Path) -> Iterator[Path]:
    """A new, empty file that no other save takes for abandoned. It ends with the `with`."""
    with ExitStack() as stack:
        while True:
            draft = Path(f"{stem}{secrets.token_hex(4)}.part")
            holder = stack.enter_context(draft.open("xb"))
            stack.callback(draft.unlink, missing_ok=True)
            if sys.platform == "win32":
                holder.close()  # Windows renames no open file.
            else:
                with suppress(OSError):  # Where there are no locks, no draft is removed either.
                    fcntl.flock(holder, fcntl.LOCK_EX)
            if draft.exists():  # Another save may have come just before the lock.
                break
        yield draft


def _remove_abandoned_drafts(stem: Path) -> None:
    for draft in stem.parent.glob(f"{glob.escape(stem.name)}{'[0-9a-f]' * 8}.part"):
        with suppress(OSError):
            if sys.platform == "win32":
                # Windows removes no open file, and a live draft is closed for seconds at most.
                if time.time() - draft.stat().st_mtime > 5 * sum(_PAUSES_AFTER_TRIES):
                    draft.unlink()
            elif draft.is_file():
                with draft.open("rb") as file:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    draft.unlink()


def _replace(target: Path, draft: Path) -> None:
    """Windows replaces no file that is open, as it may be for a moment to a virus scanner."""
    for pause in _PAUSES_AFTER_TRIES:
        with suppress(PermissionError):
            draft.replace(target)
            return
        time.sleep(pause)
    raise PermissionError(
        errno.EACCES,
        "cannot be replaced, and is unchanged. Close any program that has it open, or name "
        "another file",
        str(draft),
    )

import errno
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

from allsvm.runtime import atomic
from allsvm.runtime.atomic import atomic_write


def test_a_failed_write_leaves_the_earlier_file_and_no_draft(tmp_path):
    path = tmp_path / "model"
    path.write_bytes(b"earlier")
    with pytest.raises(OSError, match="full"), atomic_write(path) as file:
        file.write(b"half")
        raise OSError(errno.ENOSPC, "the disk is full")
    assert path.read_bytes() == b"earlier"
    assert list(tmp_path.iterdir()) == [path]


def test_a_link_is_followed_and_a_private_file_stays_private(tmp_path):
    path, link = tmp_path / "model", tmp_path / "link"
    path.write_bytes(b"earlier")
    path.chmod(0o600)
    link.symlink_to(path)
    with atomic_write(link) as file:
        file.write(b"later")
    assert link.is_symlink()
    assert path.read_bytes() == b"later"
    assert path.stat().st_mode & 0o777 == 0o600


def test_an_error_names_the_file_that_was_asked_for(tmp_path):
    path = tmp_path / "absent" / "model"
    with pytest.raises(FileNotFoundError) as caught, atomic_write(path):
        pass
    assert caught.value.filename == str(path)


KILLED_SAVE = """
import os, sys
from allsvm.runtime.atomic import atomic_write
with atomic_write(sys.argv[1]) as file:
    os._exit(9)
"""


def save(path, content):
    with atomic_write(path) as file:
        file.write(content)


@pytest.mark.parametrize("name", ["model", "[a]*.csv", "long" * 60])
def test_the_next_save_clears_its_own_abandoned_drafts_and_no_other_file(tmp_path, name):
    others = {tmp_path / ".other.0123abcd.part", tmp_path / f".{name[:40]}.download.part"}
    for other in others:
        other.touch()
    subprocess.run([sys.executable, "-c", KILLED_SAVE, tmp_path / name])
    assert len(list(tmp_path.iterdir())) == 3
    save(tmp_path / name, b"whole")
    assert set(tmp_path.iterdir()) == {tmp_path / name, *others}


def test_the_draft_of_a_running_save_is_left_alone(tmp_path):
    path = tmp_path / "model"
    with atomic_write(path) as slow:
        save(path, b"quick")
        slow.write(b"slow")
    assert path.read_bytes() == b"slow"


def test_saves_of_one_file_from_many_threads_all_succeed(tmp_path):
    path = tmp_path / "model"
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(save, [path] * 200, [b"whole"] * 200))
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"whole"


@pytest.fixture
def windows(monkeypatch):
    """Takes the branches for Windows, and gives the refusals to replace a file that are to come."""
    refusals, replace = [], Path.replace

    def unless_open(draft, target):
        if refusals:
            raise refusals.pop()
        replace(draft, target)

    monkeypatch.setattr(Path, "replace", unless_open)
    monkeypatch.setattr(atomic, "sys", SimpleNamespace(platform="win32"), raising=False)
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    return refusals


def test_a_file_that_is_open_for_a_moment_is_replaced(tmp_path, windows):
    windows += [PermissionError(errno.EACCES, "Access is denied")] * 3
    save(tmp_path / "model", b"later")
    assert (tmp_path / "model").read_bytes() == b"later"


def test_a_file_that_stays_open_is_named_and_kept(tmp_path, windows):
    path = tmp_path / "model"
    path.write_bytes(b"earlier")
    windows += [PermissionError(errno.EACCES, "Access is denied")] * 100
    with pytest.raises(PermissionError, match="Close any program") as caught:
        save(path, b"later")
    assert caught.value.filename == str(path)
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"earlier"


def test_on_windows_a_draft_that_was_just_written_is_left_alone(tmp_path, windows):
    old, new = tmp_path / ".model.0123abcd.part", tmp_path / ".model.4567abcd.part"
    old.touch()
    new.touch()
    os.utime(old, (0, time.time() - 60))
    save(tmp_path / "model", b"whole")
    assert new.exists() and not old.exists()

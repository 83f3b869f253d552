import contextlib
import errno
import json
import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import blobs
from scipy import sparse
from sklearn.metrics.pairwise import laplacian_kernel, rbf_kernel

from allsvm import SVC, save
from allsvm.errors import InputError

KILLED_FIT = """
import os, signal, sys
import numpy as np
from allsvm import SVC
from allsvm.training import checkpoint

checkpoint._LEAST_PAUSE, checkpoint._SHARE_OF_TIME = 0, np.inf
def die(now):
    if now.number == int(sys.argv[1]):
        os.kill(os.getpid(), signal.SIGKILL)
SVC().fit(np.load("X.npy"), np.load("y.npy"), checkpoint="state", callback=die)
"""


def test_a_killed_fit_resumes_where_it_was(tmp_path):
    X, y = blobs(5000, 4, spread=1.5)
    np.save(tmp_path / "X.npy", X)
    np.save(tmp_path / "y.npy", y)
    whole = SVC().fit(X, y)
    last = whole.n_iter_[0] - 3
    assert (
        subprocess.run([sys.executable, "-c", KILLED_FIT, str(last)], cwd=tmp_path).returncode == -9
    )
    resumed = SVC().fit(X, y, checkpoint=tmp_path / "state")
    assert resumed.certificate_.converged and resumed.n_iter_[0] < last
    np.testing.assert_allclose(resumed.decision_function(X), whole.decision_function(X), atol=1e-2)


@pytest.mark.parametrize("parameters", [{"machine": "ovo"}, {"n_components": 40}], ids=str)
def test_an_interrupted_fit_keeps_its_last_state(tmp_path, parameters):
    X, y = blobs(3000, 4, spread=1.5)
    path, heard = tmp_path / "state", []
    whole = SVC(n_jobs=1, **parameters).fit(X, y, callback=heard.append)

    def interrupt(now):
        if (now.part, now.number) == (heard[-1].part, heard[-1].number):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        SVC(n_jobs=1, **parameters).fit(X, y, checkpoint=path, callback=interrupt)
    resumed = SVC(**parameters).fit(X, y, checkpoint=path)
    assert resumed.n_iter_.sum() < whole.n_iter_.sum()
    assert np.mean(resumed.predict(X) == whole.predict(X)) > 0.995


@pytest.mark.parametrize("machine", ["crammer-singer", "lee-lin-wahba", "k-svcr", "k-rlp"])
def test_a_finished_checkpoint_serves_other_limits_and_a_tighter_tol(tmp_path, machine):
    X, y = blobs()
    X, path = sparse.csr_array(X * (X > 0)), tmp_path / "state"
    path.touch()
    SVC(machine=machine).fit(X, y, checkpoint=path)
    resumed = SVC(machine=machine, tol=1e-6, max_time=60, cache_size=5).fit(X, y, checkpoint=path)
    expected = SVC(machine=machine, tol=1e-6).fit(X, y).certificate_.primal
    assert resumed.certificate_.primal == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({}, {"C": 2}),
        ({}, {"gamma": 0.3}),
        ({}, {"kernel": "laplacian"}),
        ({}, {"machine": "vapnik"}),
        ({"machine": "vapnik"}, {"machine": "crammer-singer"}),
        ({}, {"fit_intercept": False}),
        ({}, {"class_weight": {0: 2}}),
        ({}, {"n_components": 9}),
        ({"n_components": 9}, {"n_components": 9, "random_state": 1}),
        ({"kernel": rbf_kernel}, {"kernel": laplacian_kernel}),
    ],
)
def test_other_settings_are_refused_and_the_file_is_kept(tmp_path, first, second):
    path = tmp_path / "state"
    SVC(**first).fit(*blobs(), checkpoint=path)
    before = path.read_bytes()
    with pytest.raises(InputError, match="other settings"):
        SVC(**second).fit(*blobs(), checkpoint=path)
    assert path.read_bytes() == before


def test_other_data_is_refused(tmp_path):
    (X, y), path = blobs(), tmp_path / "state"
    SVC().fit(X, y, checkpoint=path)
    nudged = X.copy()
    nudged[37, 2] += 1e-9
    for other in ((nudged, y), (X, np.roll(y, 1)), (X[:-1], y[:-1]), (X, y, 1 + y)):
        with pytest.raises(InputError, match="other data"):
            SVC().fit(*other, checkpoint=path)


def test_another_file_is_never_overwritten(tmp_path):
    (tmp_path / "data.csv").write_text("a,b\n1,2\n")
    np.savez(tmp_path / "arrays.npz", header=np.array([{}]))
    save(SVC().fit(*blobs()), tmp_path / "model.allsvm")
    for path in tmp_path.iterdir():
        before = path.read_bytes()
        with pytest.raises(InputError, match="not a checkpoint"):
            SVC().fit(*blobs(), checkpoint=path)
        assert path.read_bytes() == before


def test_a_path_that_cannot_be_written_fails_before_the_first_round(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        SVC().fit(*blobs(), checkpoint=tmp_path / "absent" / "state", callback=pytest.fail)


@pytest.mark.parametrize("writes_that_fit", [0, 2])
def test_a_full_disk_gives_one_warning_and_the_whole_fit(tmp_path, monkeypatch, writes_that_fit):
    (X, y), path, room = blobs(3000), tmp_path / "state", [None] * writes_that_fit

    def sync(_):
        if not room:
            raise OSError(errno.ENOSPC, "No space left on device")
        room.pop()

    with monkeypatch.context() as patch, pytest.warns(match="No space left") as caught:
        patch.setattr(os, "fsync", sync)
        patch.setattr("allsvm.training.checkpoint._LEAST_PAUSE", 0)
        patch.setattr("allsvm.training.checkpoint._SHARE_OF_TIME", np.inf)
        model = SVC().fit(X, y, checkpoint=path)
    assert len(caught) == 1 and list(tmp_path.iterdir()) == [path] * bool(writes_that_fit)
    np.testing.assert_array_equal(model.dual_coef_, SVC().fit(X, y).dual_coef_)
    assert SVC().fit(X, y, checkpoint=path).certificate_.converged


@settings(derandomize=True, deadline=None, max_examples=60)
@given(place=st.floats(0, 0.999), byte=st.none() | st.integers(0, 255))
def test_a_damaged_file_gives_the_model_or_our_error(tmp_path_factory, place, byte):
    path = tmp_path_factory.mktemp("damaged") / "state"
    expected = SVC().fit(*blobs(), checkpoint=path).certificate_.primal
    with np.load(path, allow_pickle=False) as arrays:
        assert json.loads(arrays["allsvm.json"])["format"] == "allsvm checkpoint"
    content = path.read_bytes()
    at = int(place * len(content))
    path.write_bytes(content[:at] + (b"" if byte is None else bytes([byte]) + content[at + 1 :]))
    with contextlib.suppress(InputError):
        found = SVC().fit(*blobs(), checkpoint=path).certificate_.primal
        assert found == pytest.approx(expected, rel=1e-2)

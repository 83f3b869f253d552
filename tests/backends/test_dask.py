"""On a real cluster of two processes, on loopback."""

import os
import pickle
import signal
import time

import numpy as np
import pandas as pd
import pytest
from backend_checks import (
    JOINT_MACHINES,
    assert_matches_the_cpu,
    assert_predicts_without,
    weighted_rows,
)
from reference import blobs
from scipy import sparse

from allsvm import SVC

distributed = pytest.importorskip("distributed")

import dask.array as da  # noqa: E402
import dask.dataframe as dd  # noqa: E402

from allsvm.backends.dask.backend import DaskBackend  # noqa: E402
from allsvm.backends.dask.rows import DaskRows  # noqa: E402


@pytest.fixture(scope="module")
def cluster():
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as started:
        yield started


@pytest.fixture
def client(cluster):
    with distributed.Client(cluster) as connected:
        connected.wait_for_workers(2, timeout=120)
        yield connected


def eventually(condition):
    return any(condition() or time.sleep(0.05) for _ in range(200))


@pytest.mark.parametrize("machine", JOINT_MACHINES)
def test_each_joint_machine_reaches_the_cpus_optimum(client, machine):
    X, y, weights = weighted_rows()
    model = SVC(machine=machine, backend="dask").fit(X, y, weights)
    assert_matches_the_cpu(model, X, y, weights)


@pytest.mark.parametrize(
    "parameters",
    [{"kernel": "linear"}, {"cache_size": 0.1, "fit_intercept": False}, {"tol": 1e-5}],
    ids=str,
)
def test_kernels_and_settings_reach_the_cpus_optimum(client, parameters):
    X, y, weights = weighted_rows()
    model = SVC(backend="dask", **parameters).fit(da.from_array(X, 300), y, weights)
    assert_matches_the_cpu(model, X, y, weights)


def test_sparse_rows_and_tiny_problems_reach_the_cpus_optimum(client):
    X, y = blobs(1200, 3, 30)
    for rows, labels in ((sparse.csr_array(X * (X > 1.8)), y), (X[:6], np.arange(6) % 2)):
        assert_matches_the_cpu(SVC(backend="dask").fit(rows, labels), rows, labels)


def test_a_warm_start_needs_no_more_rounds(client):
    X, y, weights = weighted_rows()
    model = SVC(backend="dask", warm_start=True).fit(X, y, weights)
    assert model.fit(X, y, weights).n_iter_[0] <= 1
    assert_matches_the_cpu(model, X, y, weights)


@pytest.mark.parametrize("form", ["array", "table"])
def test_collections_are_not_gathered_and_predictions_are_lazy(client, form, monkeypatch):
    X, y = blobs(3000, spread=0.5)
    y, fetched, fetch = np.array(list("abc"))[y], [], DaskRows.__getitem__
    rows, labels = da.from_array(X, ((1000, 0, 1500, 500), (3, 1))), da.from_array(y, 700)
    if form == "table":
        X = pd.DataFrame(X, columns=list("wxyz"))
        table = dd.from_pandas(X.assign(label=y), npartitions=5)
        rows, labels = table[list("wxyz")], table["label"]
    monkeypatch.setattr(
        DaskRows, "__getitem__", lambda self, at: fetched.extend(at) or fetch(self, at)
    )
    monkeypatch.setattr("allsvm.training.familiarity.sample._MOST_ROWS", 100)
    model = SVC(backend="dask").fit(rows, labels)
    assert len(set(fetched) - set(model.support_)) <= 256 + 100  # The two samples.
    assert_matches_the_cpu(model, X, y)
    for method in (model.predict, model.is_decided, model.is_familiar):
        assert isinstance(method(rows), da.Array)
        np.testing.assert_array_equal(method(rows).compute(), method(X))
    scores = model.decision_function(rows).compute()
    np.testing.assert_allclose(scores, model.decision_function(X), atol=1e-5)
    assert model.score(rows, labels) == model.score(X, y)
    with pytest.raises(ValueError, match="feature"):
        model.predict(rows[list("xwyz")] if form == "table" else rows[:, :3])


def test_another_backend_gathers_a_table_with_its_column_names():
    X, y = blobs()
    table = dd.from_pandas(pd.DataFrame(X, columns=list("wxyz")), npartitions=2)
    model = SVC().fit(table, y)
    assert list(model.feature_names_in_) == list("wxyz")
    np.testing.assert_array_equal(model.predict(table).compute(), SVC().fit(X, y).predict(X))


def test_bad_rows_in_a_chunk_are_named(client):
    X, y = blobs()
    with pytest.raises(ValueError, match="inconsistent numbers"):
        SVC(backend="dask").fit(da.from_array(X, 20), y[1:])
    X[50, 1] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        SVC(backend="dask").fit(da.from_array(X, 20), y)


@pytest.mark.filterwarnings("ignore:The fit stopped")
def test_bytes_in_a_round_do_not_grow_with_the_rows(client, monkeypatch):
    ask, totals = DaskBackend._ask_each, []

    def counted(backend, method, arguments):
        answers = ask(backend, method, arguments)
        totals[-1] += len(pickle.dumps((arguments, answers)))
        return answers

    def most_in_a_round(n_rows):
        totals[:] = [0]
        model = SVC(backend="dask", max_iter=5, cache_size=10)
        model.fit(*blobs(n_rows, 3, 4, spread=3), callback=lambda _: totals.append(0))
        return max(totals[1:-1])

    monkeypatch.setattr(DaskBackend, "_ask_each", counted)
    # Blocks reach their full size at 50,000 rows.
    assert most_in_a_round(150_000) < 1.2 * most_in_a_round(50_000)


def test_the_workers_hold_nothing_after_a_fit(client):
    X, y = blobs(200)
    SVC(backend="dask").fit(da.from_array(X, 50), y)
    assert eventually(
        lambda: not any(client.run(lambda dask_worker: len(dask_worker.state.tasks)).values())
    )


@pytest.mark.parametrize("during_a_call", [False, True])
def test_a_killed_worker_changes_nothing(client, during_a_call, monkeypatch):
    X, y, weights = weighted_rows()
    victims, wait = [min(client.run(os.getpid).values())], DaskBackend._wait

    def kill_and_wait(backend, answer):
        if victims:
            os.kill(victims.pop(), signal.SIGKILL)
        return wait(backend, answer)

    def kill(now):
        if now.number == 3 and during_a_call:
            os.kill(victims[0], signal.SIGSTOP)  # So that the next call is left unanswered.
            monkeypatch.setattr(DaskBackend, "_wait", kill_and_wait)
        elif now.number == 3:
            os.kill(victims.pop(), signal.SIGKILL)

    rows = X if during_a_call else da.from_array(X, 400)
    model = SVC(backend="dask").fit(rows, y, weights, callback=kill)
    assert not victims
    assert_matches_the_cpu(model, X, y, weights)


def cluster_in_this_process(n_workers):
    return distributed.LocalCluster(
        n_workers=n_workers,
        processes=False,
        threads_per_worker=1,
        host="tcp://127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    )


def pause_in_the_second_round(now):
    if now.number == 2:
        time.sleep(1.5)


def test_a_scheduler_is_idle_only_once_the_fit_has_ended():
    X, y, weights = weighted_rows()
    with cluster_in_this_process(n_workers=1) as cluster, distributed.Client(cluster):

        def slow(now):
            cluster.scheduler.idle_timeout = 0.5
            pause_in_the_second_round(now)

        model = SVC(backend="dask").fit(X, y, weights, callback=slow)
        cluster.scheduler.idle_timeout = None
        assert cluster.scheduler.status.name == "running"
        assert eventually(lambda: cluster.scheduler.idle_since)
    assert_matches_the_cpu(model, X, y, weights)


def test_an_adaptive_cluster_starts_a_worker_and_keeps_it_for_the_fit(monkeypatch):
    monkeypatch.setattr("allsvm.backends.dask.backend._WAIT_FOR_A_WORKER", 20)
    (X, y, weights), seen = weighted_rows(), set()
    with cluster_in_this_process(n_workers=0) as cluster, distributed.Client(cluster) as client:

        def slow(now):
            pause_in_the_second_round(now)
            seen.add(tuple(client.nthreads()))

        cluster.adapt(minimum=0, maximum=1, interval="100ms")
        model = SVC(backend="dask").fit(X, y, weights, callback=slow)
        assert [len(workers) for workers in seen] == [1]
        assert eventually(lambda: not client.nthreads())
    assert_matches_the_cpu(model, X, y, weights)


@pytest.mark.filterwarnings("ignore:The fit stopped")
def test_a_checkpoint_from_the_cluster_resumes_on_the_cpu(client, tmp_path):
    X, y, _ = weighted_rows()
    SVC(backend="dask").fit(da.from_array(X, 400), y, checkpoint=tmp_path / "state")
    assert SVC().fit(X, y, checkpoint=tmp_path / "state").n_iter_[0] <= 1


def test_the_model_predicts_with_the_plain_install(client, tmp_path):
    X, y = blobs()
    model = SVC(backend="dask").fit(da.from_array(X, 20), y)
    assert_predicts_without(["dask", "distributed"], model, X, tmp_path)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"machine": "k-svcr"}, "'k-svcr'"),
        ({"kernel": "precomputed"}, "precomputed"),
        ({}, "Client"),
    ],
)
def test_what_it_cannot_run_is_refused_by_name(parameters, message):
    with pytest.raises(ValueError, match=message):
        SVC(backend="dask", **parameters).fit(*blobs(30, 3, 30))


@pytest.mark.parametrize("shrinking", [True, False])
def test_workers_park_far_rows_and_reach_the_same_optimum(client, monkeypatch, shrinking):
    X, y = blobs(8000, 4, 80, spread=3.2)
    step, complete = DaskBackend.step, []

    def watched(backend, change, request):
        block = step(backend, change, request)
        complete.append(block.is_complete)
        return block

    monkeypatch.setattr(DaskBackend, "step", watched)
    model = SVC(10, backend="dask", shrinking=shrinking).fit(X, y)
    assert complete[-1] and all(complete) != shrinking
    expected = SVC(10, shrinking=False).fit(X, y).decision_function(X)
    np.testing.assert_allclose(model.decision_function(X), expected, atol=5e-3)


@pytest.mark.parametrize("stray", [0.0, 0.3], ids=["whole", "one stray value"])
def test_a_dask_array_of_whole_numbers_is_multiplied_as_integers(client, monkeypatch, stray):
    X, y = blobs(1500, 3, 40, spread=3)
    X, spaces, prepare = (X > 0).astype(float), [], DaskBackend.prepare
    X[1001, 7] += stray

    def watched(backend, dtype):
        scale = prepare(backend, dtype)
        spaces.append(type(backend.space).__name__)
        return scale

    monkeypatch.setattr(DaskBackend, "prepare", watched)
    model = SVC(backend="dask").fit(da.from_array(X, (400, 40)), y)
    assert spaces[0] == ("FeatureSpace" if stray else "LatticeSpace")
    expected = SVC(precision="float64").fit(X, y).decision_function(X)
    np.testing.assert_allclose(model.decision_function(X), expected, atol=5e-3)

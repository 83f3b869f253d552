"""A shuffled Dask table orders its rows anew each time that it is computed."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure
from reference import blobs

from allsvm import SVC, plots

distributed = pytest.importorskip("distributed")

import dask  # noqa: E402
import dask.dataframe as dd  # noqa: E402

from allsvm.training.user_arrays import in_one_order  # noqa: E402

FEATURES = list("wxyz")
X, Y = blobs(600, spread=0.5)
TABLE = pd.DataFrame(X, columns=FEATURES).assign(
    label=np.array(list("abc"))[Y], weight=1.0 + Y, key=np.arange(600) % 17, row=np.arange(600)
)


def at_random(part):
    return part.sample(frac=1, random_state=np.random.default_rng())


def reordered(how):
    table = dd.from_pandas(TABLE, npartitions=4)
    if how == "merge":
        keys = dd.from_pandas(pd.DataFrame({"key": np.arange(17), "other": 0}), npartitions=3)
        table = table.merge(keys, on="key", shuffle_method="disk", broadcast=False)
    elif how == "shuffle":
        table = table.shuffle("key", shuffle_method="disk")
    # Whatever the scheduler happens to do, no two computations then agree.
    return table.map_partitions(at_random)


@pytest.fixture(scope="module")
def cluster():
    with distributed.LocalCluster(
        n_workers=1, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None
    ) as started:
        yield started


@pytest.fixture
def client(cluster):
    with distributed.Client(cluster) as connected:
        yield connected


@pytest.fixture(scope="module")
def in_memory():
    return SVC(tol=1e-5).fit(TABLE[FEATURES], TABLE["label"], TABLE["weight"])


@pytest.mark.parametrize("how", ["shuffle", "merge", "own function"])
@pytest.mark.parametrize("backend", ["cpu", "dask"])
def test_rows_keep_their_labels_and_weights(request, in_memory, how, backend):
    if backend == "dask":
        request.getfixturevalue("client")
    rows, new = reordered(how), TABLE[FEATURES]
    model = SVC(tol=1e-5, backend=backend).fit(rows[FEATURES], rows["label"], rows["weight"])
    np.testing.assert_allclose(
        model.decision_function(new), in_memory.decision_function(new), atol=1e-3
    )
    expected = model.score(new, TABLE["label"], TABLE["weight"])
    assert model.score(rows[FEATURES], rows["label"], rows["weight"]) == pytest.approx(expected)


def test_a_picture_keeps_rows_with_their_labels():
    rows = reordered("shuffle")
    ax = plots.decision_regions(
        SVC(), rows[["w", "x"]], rows["label"], resolution=5, ax=Figure().subplots()
    )
    first_class = next(c for c in ax.collections if isinstance(c, PathCollection))
    assert set(first_class.get_offsets()[:, 0]) == set(X[Y == 0, 0])


def test_delayed_values_are_computed_too(in_memory):
    model = SVC(tol=1e-5).fit(
        *(dask.delayed(TABLE)[name] for name in (FEATURES, "label", "weight"))
    )
    np.testing.assert_array_equal(model.intercept_, in_memory.intercept_)


def test_groups_stay_with_rows_that_stay_on_the_cluster(client):
    rows = reordered("shuffle")
    remote, groups = in_one_order(rows[FEATURES], rows["row"], backend="dask")
    np.testing.assert_array_equal(remote[np.arange(600)], X[groups])


def test_predictions_of_a_shuffled_table_keep_its_index(in_memory):
    rows = dd.from_pandas(TABLE, npartitions=4).shuffle("key")
    expected = in_memory.predict(TABLE[FEATURES])
    assert in_memory.predict(rows[FEATURES]).compute().sort_index().tolist() == expected.tolist()
    both = rows.assign(predicted=in_memory.predict(rows[FEATURES])).compute()
    assert both["predicted"].tolist() == expected[both["row"]].tolist()
    scores = in_memory.decision_function(rows[FEATURES]).compute().sort_index()
    np.testing.assert_allclose(scores, in_memory.decision_function(TABLE[FEATURES]), atol=1e-5)


def test_a_callable_kernel_gets_a_lazy_tables_columns():
    def kernel(rows, others):
        return rows[FEATURES].to_numpy() @ others[FEATURES].to_numpy().T

    rows, labels = TABLE[[*FEATURES, "label"]], TABLE["label"]
    lazy = dd.from_pandas(rows, npartitions=2)
    predicted = SVC(kernel=kernel).fit(lazy, lazy["label"]).predict(lazy).compute()
    assert np.mean(predicted == SVC(kernel="linear").fit(X, labels).predict(X)) > 0.99


@pytest.mark.parametrize("method", ["disk", "p2p"])
def test_labels_from_another_run_of_the_shuffle_are_refused(client, method):
    with dask.config.set({"dataframe.shuffle.method": method}):
        rows = dd.from_pandas(TABLE, npartitions=4).shuffle("key")
        for features, labels in (
            (rows[FEATURES], TABLE["label"]),
            (rows[FEATURES].values, rows["weight"].values),
        ):
            with pytest.raises(ValueError, match="orders may differ.*persist"):
                SVC().fit(features, labels)
        rows = rows.persist()
    model = SVC().fit(rows[FEATURES].values, rows["label"].compute())
    assert model.score(X, TABLE["label"]) > 0.9


def test_rows_that_are_lost_and_come_back_in_another_order_end_the_fit(client, cluster):
    rows = reordered("own function")
    remote, _ = in_one_order(rows[FEATURES], rows["label"], backend="dask")
    distributed.wait(remote._chunks)
    [name] = cluster.workers
    cluster.sync(cluster.workers.pop(name).close)
    cluster.sync(cluster._correct_state)
    with pytest.raises(RuntimeError, match="no longer match their labels"):
        remote[np.arange(600)]

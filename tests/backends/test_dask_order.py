"""A shuffled Dask table orders its rows anew each time that it is computed."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure
from reference import blobs
from sklearn.base import clone, is_classifier
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from allsvm import SVC, TunedSVR, plots, svm

distributed = pytest.importorskip("distributed")

import dask.array  # noqa: E402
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


@pytest.mark.parametrize(
    "estimator",
    [
        svm.SVC(),
        svm.NuSVR(),
        svm.LinearSVC(penalty="l1"),
        TunedSVR(Cs=[1], gammas=[0.1], epsilons=[0.1], cv=2),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_every_kind_of_estimator_fits_and_scores_rows_with_their_own_targets(estimator):
    rows, target = reordered("own function"), "label" if is_classifier(estimator) else "weight"
    rows = rows[rows["row"] >= 150]  # The first partition is empty.
    table, model = TABLE[150:], clone(estimator).fit(rows[FEATURES], rows[target])
    expected = model.score(table[FEATURES], table[target], table["key"])
    assert expected > 0.8
    assert model.score(rows[FEATURES], rows[target], rows["key"]) == pytest.approx(expected)


KEYS = pd.DataFrame({"key": np.arange(17), "other": 0})
MERGES = {
    "tasks": lambda t: t.merge(dd.from_pandas(KEYS, 3), shuffle_method="tasks", broadcast=False),
    "broadcast": lambda table: table.merge(dd.from_pandas(KEYS, 3), broadcast=True),
    "one partition": lambda table: dd.merge(KEYS, table),
}


@pytest.mark.parametrize("merge", MERGES)
def test_a_pipeline_refuses_a_merged_table_until_it_is_persisted(merge, in_memory, tmp_path):
    """Dask reads several files as one if few columns are wanted, and merges them in other order."""
    dd.from_pandas(TABLE, npartitions=8).to_parquet(tmp_path)
    rows, pipeline = (
        MERGES[merge](dd.read_parquet(tmp_path)),
        make_pipeline(StandardScaler(), SVC()),
    )
    with pytest.raises(ValueError, match="orders may differ.*persist"):
        pipeline.fit(rows[FEATURES], rows["label"])
    both = rows.assign(predicted=in_memory.predict(rows[FEATURES])).compute()
    assert both["predicted"].tolist() == in_memory.predict(both[FEATURES]).tolist()
    rows = rows.persist()
    assert pipeline.fit(rows[FEATURES], rows["label"]).score(rows[FEATURES], rows["label"]) > 0.9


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


@pytest.mark.parametrize("kind", [SVC, svm.SVC], ids=["allsvm", "allsvm.svm"])
def test_a_callable_kernel_gets_a_lazy_tables_columns(kind):
    def kernel(rows, others):
        return rows[FEATURES].to_numpy() @ others[FEATURES].to_numpy().T

    rows, labels = TABLE[[*FEATURES, "label"]], TABLE["label"]
    lazy = dd.from_pandas(rows, npartitions=2)
    predicted = kind(kernel=kernel).fit(lazy, lazy["label"]).predict(lazy).compute()
    assert np.mean(predicted == kind(kernel="linear").fit(X, labels).predict(X)) > 0.99


@pytest.mark.parametrize("kind", [SVC, svm.SVC], ids=["allsvm", "allsvm.svm"])
@pytest.mark.parametrize("rows", [np.arange(60), np.arange(120).reshape(60, 2, 1)], ids=np.ndim)
def test_a_callable_kernel_gets_a_lazy_array_of_any_shape(kind, rows):
    def kernel(*both):
        return rbf_kernel(*(X[each.reshape(len(each), -1)[:, 0]] for each in both))

    lazy, model = dask.array.from_array(rows, 25), kind(kernel=kernel).fit(rows, Y[:60])
    np.testing.assert_array_equal(model.predict(lazy).compute(), model.predict(rows))
    scores = model.decision_function(lazy).compute()
    np.testing.assert_allclose(scores, model.decision_function(rows), atol=1e-6)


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

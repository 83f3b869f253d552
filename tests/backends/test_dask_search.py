"""A search or a comparison keeps the rows of a shuffled Dask table with their labels."""

from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest

from allsvm import SVC, TunedSVC, compare

distributed = pytest.importorskip("distributed")
dd = pytest.importorskip("dask.dataframe")

CLASSES = np.arange(120) % 2
POINTS = 10 * CLASSES[:, None] + np.random.default_rng(0).normal(size=(120, 2))
TABLE = pd.DataFrame(POINTS, columns=["u", "v"]).assign(label=CLASSES, site=np.arange(120) % 3)


def selections():
    rows = dd.from_pandas(TABLE, npartitions=2).shuffle("site", shuffle_method="disk")
    rows = rows.map_partitions(
        lambda part: part.iloc[np.random.default_rng().permutation(len(part))]
    )
    return rows[["u", "v"]], rows["label"], 1.0 + rows["label"], rows["site"]


@pytest.mark.parametrize("backend", ["cpu", "dask"])
def test_classes_far_apart_are_tuned_and_refitted_without_an_error(backend):
    X, y, weights, groups = selections()
    options = {
        "n_workers": 1,
        "processes": False,
        "dashboard_address": None,
        "protocol": "inproc://",
    }
    with distributed.Client(**options) if backend == "dask" else nullcontext():
        tuned = TunedSVC(SVC(backend=backend), Cs=[1], gammas=[0.1]).fit(X, y, weights, groups)
        assert tuned.best_score_ == tuned.score(X, y, weights) == 1
    assert tuned.n_splits_ == 3


def test_and_compared_without_one():
    X, y, _, groups = selections()
    assert compare(X, y, ["unified"], C=1, groups=groups).table.score.iloc[0] == 1

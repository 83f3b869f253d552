from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command_line import run_fixture  # noqa: F401
from sklearn.metrics.pairwise import chi2_kernel
from sklearn.preprocessing import MaxAbsScaler
from sklearn.svm import SVC

import allsvm

y = np.arange(80) % 2
COUNTS = np.random.default_rng(0).poisson(np.array([[9, 30, 5], [5, 40, 9]])[y]) + 1
TABLE = pd.DataFrame(COUNTS, columns=list("abc")).assign(label=y)


@pytest.fixture(autouse=True)
def _files(tmp_path):
    TABLE.to_csv(tmp_path / "counts.csv", index=False)


def test_a_table_is_divided_by_its_maxima_so_a_later_smaller_count_is_still_valid(run):
    later = np.random.default_rng(1).integers(0, 12, (30, 3))
    pd.DataFrame(later, columns=list("abc")).to_csv("later.csv", index=False)
    run("train counts.csv -k chi2 -g 2 --tol 1e-6 -o model")
    scaler = MaxAbsScaler().fit(COUNTS)
    X = scaler.transform(COUNTS)
    peer = SVC(kernel="precomputed", tol=1e-6).fit(chi2_kernel(X, gamma=2), y)
    expected = peer.decision_function(chi2_kernel(scaler.transform(later), X, gamma=2))
    found = run("predict model later.csv --top 1").csv["top_1_score"].astype(float)
    np.testing.assert_allclose(found, np.abs(expected), atol=1e-3)


def test_a_negative_column_and_a_scaling_that_shifts_are_refused_by_name(run):
    TABLE.assign(b=-TABLE.b).to_csv("signed.csv", index=False)
    assert '"b"' in run("train signed.csv -k chi2", fails=True).err
    assert "--scale max" in run("train counts.csv -k chi2 --scale range", fails=True).err


def test_compare_scales_for_it_unasked():
    result = allsvm.compare(COUNTS, y, ["unified"], C=1, estimator=allsvm.SVC(kernel="chi2"))
    assert result.beats_chance


@pytest.mark.parametrize("view", ["-k chi2", "-k chi2 --features a,c", "--model model"])
def test_a_picture_may_reach_below_zero(run, view):
    run("train counts.csv -k chi2 --no-validate -o model")
    run(f"plot counts.csv {view} -o regions.svg")
    assert "boundary" in Path("regions.svg").read_text()

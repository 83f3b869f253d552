"""Which training rows a file holds, found by searching its bytes, and what the commands say."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command_line import run_fixture  # noqa: F401
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.datasets import make_blobs

import allsvm
from allsvm import SVC

X, y = make_blobs(60, n_features=3, centers=3, cluster_std=3, random_state=0)


def rows_in(path):
    """The count of those that have any value in it."""
    content = Path(path).read_bytes()
    return sum(any(value.tobytes() in content for value in row) for row in X)


@pytest.mark.parametrize("machine", ["unified", "ovo", "m-rlp"])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_linear_models_file_holds_no_training_rows(machine, form, tmp_path):
    model = loaded = SVC(kernel="linear", machine=machine, probability=True).fit(form(X), y)
    for _ in range(2):
        allsvm.save(loaded, tmp_path / "model")
        assert not rows_in(tmp_path / "model")
        loaded = allsvm.load(tmp_path / "model")
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X), strict=True)
    lacking = {name for name in vars(model) if name[0] != "_" and not hasattr(loaded, name)}
    assert lacking == {"support_vectors_"}


def test_the_commands_write_no_training_row_of_a_linear_model(run):
    pytest.importorskip("onnx")
    pd.DataFrame(X).add_prefix("x").assign(kind=y).to_csv("rows.csv", index=False)
    run("train rows.csv -k linear --scale none --no-validate -o model")
    assert "training row" not in run("export model -o model.onnx").out
    assert rows_in("model") == rows_in("model.onnx") == 0
    assert "holds no training rows" in run("info model").out


@pytest.mark.parametrize(
    "parameters",
    [{}, {"n_components": 9}, {"machine": "m-rlp"}, {"kernel": "poly", "degree": 2}],
    ids=str,
)
def test_the_commands_say_how_many_training_rows_a_file_holds(parameters, run):
    pytest.importorskip("onnx")
    allsvm.save(SVC(**parameters).fit(X, y), "model")
    assert 0 < (held := rows_in("model")) < len(X)
    for command in ("export model -o model.onnx", "info model"):
        assert f"holds {held} training rows" in run(command).out

"""The files in models/ were saved by earlier releases, beside what those predicted. Never rewrite
them: if one fails, users' own files will too."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command_line import run_fixture  # noqa: F401

import allsvm
from allsvm.runtime.archive import VERSION

FOLDER = Path(__file__).with_name("models")
RECORDED = json.loads((FOLDER / "predictions.json").read_text(encoding="utf-8"))


def rows_for(name):
    rows = RECORDED[name]["rows"]
    return pd.DataFrame(rows) if isinstance(rows, dict) else np.array(rows)


@pytest.mark.parametrize("name", RECORDED)
def test_an_old_file_predicts_as_it_did_and_does_so_when_saved_again(name, tmp_path):
    recorded, X = RECORDED[name], rows_for(name)
    allsvm.save(allsvm.load(FOLDER / name), tmp_path / name)
    for model in (allsvm.load(FOLDER / name), allsvm.load(tmp_path / name)):
        assert model.predict(X).tolist() == recorded["predict"]
        for method in recorded.keys() & {"decision_function", "predict_proba"}:
            np.testing.assert_allclose(getattr(model, method)(X), recorded[method], atol=1e-6)


@pytest.mark.parametrize("name", [name for name in RECORDED if "table" not in name])
def test_an_old_file_exports_as_it_predicted(name):
    onnxruntime, recorded = pytest.importorskip("onnxruntime"), RECORDED[name]
    exported = allsvm.export_onnx(allsvm.load(FOLDER / name))
    session = onnxruntime.InferenceSession(exported.SerializeToString())
    labels, _, *probabilities = session.run(None, {"X": np.asarray(rows_for(name), float)})
    assert labels.tolist() == recorded["predict"]
    if "predict_proba" in recorded:
        np.testing.assert_allclose(probabilities[0], recorded["predict_proba"], atol=1e-5)


def test_a_linear_file_of_version_1_opens_with_its_training_rows_and_info_counts_them(run):
    path = FOLDER / "v1-table.allsvm"
    svc = allsvm.load(path)[-1]
    assert svc.support_vectors_.shape == (len(svc.support_), svc.n_features_in_)
    assert f"holds {len(svc.support_)} training rows" in run("info", path).out


def test_every_version_of_the_format_has_files():
    assert {name.split("-")[0] for name in RECORDED} == {f"v{n + 1}" for n in range(VERSION)}

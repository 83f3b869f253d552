import json
import sys

import numpy as np
import pandas as pd
import pytest
from command_line import VEHICLE, run_fixture  # noqa: F401
from scipy import sparse
from sklearn.datasets import make_blobs
from sklearn.pipeline import make_pipeline

import allsvm
from allsvm import SVC, TableEncoder, machines
from allsvm.errors import InputError

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

ALL, CODES = make_blobs(260, n_features=3, centers=4, cluster_std=4, random_state=1)
X, y, NEW = ALL[:60] / 5, np.array(["a", "é", "01", "日本"])[CODES[:60]], ALL[60:] / 5


def answers(exported, **inputs):
    onnx.checker.check_model(exported, full_check=True)
    assert {node.domain for node in exported.graph.node} == {""}
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(exported.SerializeToString(), options)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, inputs), strict=True))


def assert_agrees(model, rows, found, tolerance=1e-9):
    scores = model.decision_function(rows)
    theirs = found["scores"] if scores.ndim == 2 else np.diff(found["scores"])[:, 0]
    assert found["label"].tolist() == model.predict(rows).tolist()
    np.testing.assert_allclose(theirs, scores, tolerance, tolerance)
    assert ("probabilities" in found) == hasattr(model, "predict_proba")
    if "probabilities" in found:
        np.testing.assert_allclose(found["probabilities"], model.predict_proba(rows), 0, tolerance)


@pytest.mark.parametrize(
    "parameters",
    [{"machine": name} for name in ("unified", "ovo", "k-svcr", "ecoc", "m-rlp")]
    + [{"kernel": name} for name in ("linear", "laplacian")]
    + [
        {"kernel": "poly", "coef0": 1, "degree": 3},
        {"kernel": "sigmoid", "gamma": 0.01, "coef0": -0.5, "C": 30},
        {
            "machine": machines.OutputCodes(
                [[1, 1, 0], [1, -1, 0], [-1, 0, 1], [-1, 0, -1]], "hamming"
            )
        },
        {"machine": "ovo", "class_weight": {"a": 0}},
        {"machine": "m-rlp", "C": 1e-6},
        {"n_components": 10},
        {"machine": "ats", "loss": "squared_hinge"},
        {"costs": np.triu(np.ones((4, 4)), 1) * 5 + 1 - np.eye(4)},
    ],
    ids=str,
)
@pytest.mark.parametrize(("precision", "tolerance"), [("float64", 1e-9), ("float32", 1e-3)])
@pytest.mark.filterwarnings("ignore:The kernel is not positive")
def test_onnxruntime_gives_our_answers(parameters, precision, tolerance):
    model = SVC(probability=True, **parameters).fit(X, y)
    found = answers(allsvm.export_onnx(model, precision=precision), X=NEW.astype(precision))
    assert_agrees(model, NEW, found, tolerance)


@pytest.mark.parametrize("machine", ["unified", "ovo", "ovr"])
def test_probabilities_that_overrule_the_machine_do_so_in_the_graph_and_the_file(machine, tmp_path):
    rows, labels = make_blobs([150, 20, 20], cluster_std=2, random_state=1)
    model = SVC(0.01, machine=machine, probability=True).fit(rows, labels)
    assert set(model.decision_function(rows).argmax(axis=1)) < set(model.predict(rows))
    allsvm.save(model, tmp_path / "model")
    found = answers(allsvm.export_onnx(allsvm.load(tmp_path / "model")), X=rows)
    assert_agrees(model, rows, found, 1e-4)


@pytest.mark.parametrize("labels", [y == "a", np.int8(3) * (y == "a") - 1, 2.0**40 + (y == "a")])
def test_labels_keep_their_type(labels):
    model = SVC(probability=True).fit(X, labels)
    found = answers(allsvm.export_onnx(model), X=NEW)
    assert_agrees(model, NEW, found)
    assert found["label"].dtype == labels.dtype


def test_grades_keep_their_order():
    grades = pd.Categorical(y, ["é", "01", "日本", "a"], ordered=True)
    model = SVC(machine="ordinal", probability=True).fit(X, grades)
    assert_agrees(model, NEW, answers(allsvm.export_onnx(model), X=NEW))


def test_features_far_from_the_origin_lose_no_digits():
    model = SVC(gamma=1).fit(X + 1e7, y)
    assert_agrees(model, NEW + 1e7, answers(allsvm.export_onnx(model), X=NEW + 1e7))


def test_a_precomputed_kernel_takes_its_values_against_all_training_rows():
    model = SVC(kernel="precomputed").fit(X @ X.T, y)
    assert_agrees(model, NEW @ X.T, answers(allsvm.export_onnx(model), X=NEW @ X.T))


@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "linear"])
def test_a_model_of_sparse_rows_takes_dense_ones(kernel):
    model = make_pipeline(TableEncoder(scale="range"), SVC(kernel=kernel))
    model.fit(sparse.csr_array(X * (X > 0.3)), y)
    assert_agrees(model, sparse.csr_array(NEW), answers(allsvm.export_onnx(model), X=NEW))


@pytest.mark.filterwarnings("ignore::allsvm.errors.DataNote")
def test_scaling_missing_values_and_categories_are_in_the_graph():
    table = pd.DataFrame({"kind": np.resize(["é", "b", ""], 60), "u": 50 * X[:, 0], "v": X[:, 1]})
    model = make_pipeline(TableEncoder(), SVC()).fit(table, y)
    table.loc[0, "u"], table.loc[1, "kind"] = np.nan, "unseen"
    exported = allsvm.export_onnx(model)
    columns = {entry.key: json.loads(entry.value) for entry in exported.metadata_props}
    assert columns == {"X": ["u", "v"], "categories": ["kind"], "classes": sorted(set(y))}
    inputs = {"X": table[["u", "v"]].to_numpy(), "categories": table[["kind"]].to_numpy(object)}
    assert_agrees(model, table, answers(exported, **inputs))


@pytest.mark.filterwarnings("ignore::allsvm.errors.DataNote")
@pytest.mark.parametrize(
    ("known", "later"),
    [
        ([" Self-emp", " ?", " State"], ["Self-emp ", "?", "", "NA", "nan", "STATE", "state"]),
        (["NA", "", "EU"], ["na", "N/A", "#N/A", "eu", "EU.", "AS"]),
        (["AA", "Aa", "aa"], ["aA", " Aa", "?"]),
        (["True", "False"], ["TRUE", "false"]),
        (["1", "2", "c7"], ["1.0", "2.0", "C7"]),
    ],
)
def test_a_category_may_be_spelled_as_predict_takes_it(known, later):
    table = pd.DataFrame({"kind": np.resize(known, 60)})
    model = make_pipeline(TableEncoder(categorical=["kind"]), SVC()).fit(table, table.kind)
    table = pd.DataFrame({"kind": known + later})
    found = answers(allsvm.export_onnx(model), categories=table.to_numpy(object))
    assert_agrees(model, table, found)


@pytest.mark.parametrize(
    ("kernel", "value", "cause"),
    [("rbf", np.nan, "NaN"), ("linear", np.inf, "infinite"), ("chi2", -0.5, "negative")],
)
def test_a_row_that_predict_refuses_gets_no_label(kernel, value, cause):
    model, rows = SVC(kernel=kernel).fit(abs(X), y), abs(NEW)
    rows[7, 1] = value
    with pytest.raises(ValueError):
        model.predict(rows)
    with pytest.raises(Exception, match=f"a feature is .*{cause}"):
        answers(allsvm.export_onnx(model), X=rows)


def test_float32_rows_beside_a_clock_get_our_answers_in_float32():
    rows = np.column_stack([X, 1.7e9 + 128 * (np.arange(60) % 4)]).astype(np.float32)
    model = SVC(gamma="auto").fit(rows, y)
    found = answers(allsvm.export_onnx(model, precision="float32"), X=rows)
    assert_agrees(model, rows, found, 1e-2)


def test_what_cannot_be_exported_is_refused_by_name(tmp_path):
    words = pd.DataFrame({"review": np.resize(["so good", "so bad"], 60)})
    wide = sparse.csr_array((np.ones(60), (np.arange(60), np.arange(60))), (60, 6_000_000))
    for model, cause in (
        (SVC(kernel=lambda a, b: a @ b.T).fit(X, y), "callable kernel"),
        (make_pipeline(TableEncoder(text=["review"]), SVC()).fit(words, y), "text column.*review"),
        (SVC(kernel="poly", gamma=1).fit(wide, y), "holds 2 GB"),
    ):
        with pytest.raises(InputError, match=cause):
            allsvm.export_onnx(model, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_a_plain_install_is_told_what_to_add(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    for module in ("onnx_export", "onnx_graph"):
        monkeypatch.delitem(sys.modules, f"allsvm.modelfile.{module}", raising=False)
    with pytest.raises(InputError, match=r"\.\[onnx\]"):
        allsvm.export_onnx(SVC().fit(X, y))


def test_the_command_exports_what_train_saved(run):
    run("train -o model --probability", VEHICLE)
    assert "18 columns" in run("export model -o model.onnx").out
    rows = pd.read_csv(VEHICLE).iloc[:, :-1].to_numpy(np.float64)
    found = answers(onnx.load("model.onnx"), X=rows)
    assert found["label"].tolist() == run("predict model", VEHICLE).csv["prediction"].tolist()
    run("export model -o model", fails=True)

import numpy as np
import pandas as pd
import pytest
import sklearn.svm
from numpy.testing import assert_allclose
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_blobs
from sklearn.decomposition import TruncatedSVD
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import allsvm
from allsvm import SVC, TableEncoder, TunedSVC, TunedSVR, svm
from allsvm.errors import InputError

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
skl2onnx = pytest.importorskip("skl2onnx")
allsvm.register_skl2onnx()

X, CODES = make_blobs(60, n_features=3, centers=3, cluster_std=4, random_state=1)
X, y = X / 5, np.array(["a", "é", "01"])[CODES]
TABLE = pd.DataFrame({"u": X[:, 0], "kind": np.resize(["p", "q", "r"], 60), "v w": 9 * X[:, 1]})
each_type = pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("float64", 1e-9)])


def answers(model, rows, **more):
    """By the name of the output."""
    converted = skl2onnx.to_onnx(model, rows[:1], **more)
    onnx.checker.check_model(converted, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(converted.SerializeToString(), options)
    is_table = isinstance(rows, pd.DataFrame)
    given = [rows[[name]].to_numpy() for name in rows] if is_table else [rows]
    inputs = dict(zip((each.name for each in session.get_inputs()), given, strict=True))
    names = [each.name for each in session.get_outputs()]
    return dict(zip(names, session.run(None, inputs), strict=True))


@each_type
@pytest.mark.parametrize(
    "estimator",
    [
        SVC(kernel="laplacian", machine="ovo", probability=True),
        TunedSVC(SVC(probability=True), Cs=[1], gammas=[0.5], cv=2),
        svm.NuSVC(probability=True),
    ],
)
def test_probabilities_come_zipped_with_their_classes(estimator, dtype, tolerance):
    model = make_pipeline(TruncatedSVD(2), estimator).fit(X, y)
    found = answers(model, X.astype(dtype))
    assert found["output_label"].tolist() == model.predict(X).tolist()
    chances = pd.DataFrame(found["output_probability"])[model.classes_]
    assert_allclose(chances, model.predict_proba(X), atol=max(tolerance, 1e-6))


@each_type
def test_options_give_plain_probabilities_scores_or_columns(dtype, tolerance):
    model, rows = make_pipeline(SVC(probability=True)).fit(X, CODES - 1), X.astype(dtype)
    plain = answers(model, rows, options={"zipmap": False}, target_opset=13)
    assert plain["label"].tolist() == model.predict(X).tolist()
    assert plain["probabilities"].dtype == dtype
    assert_allclose(plain["probabilities"], model.predict_proba(X), atol=tolerance)
    options = {"zipmap": False, "raw_scores": True, "output_class_labels": True}
    raw = answers(model, rows, options={SVC: options})
    assert_allclose(raw["probabilities"], model.decision_function(X), atol=tolerance)
    assert raw["class_labels"].tolist() == [-1, 0, 1]
    numbered = answers(model[0], rows, options={"zipmap": False, "nocl": True})
    assert numbered["label"].tolist() == (model.predict(X) + 1).tolist()
    _, *columns = answers(model, rows, options={"zipmap": "columns"}).values()
    assert_allclose(np.column_stack(columns), model.predict_proba(X), atol=tolerance)


@pytest.mark.parametrize(
    ("name", "target"),
    [("SVC", y), ("LinearSVC", y), ("LinearSVC", CODES > 0), ("OneClassSVM", y)]
    + [(name, X[:, 0]) for name in ("SVR", "NuSVR", "LinearSVR")],
)
@pytest.mark.filterwarnings("ignore:Attribute `prob")
def test_a_graph_can_stand_in_for_that_of_the_namesake(name, target):
    rows = (X + 0.1).astype(np.float32)
    options = {"zipmap": False} if name == "SVC" else None
    found, wanted = (
        answers(getattr(home, name)(tol=1e-6, max_iter=10**5).fit(X, target), rows, options=options)
        for home in (svm, sklearn.svm)
    )
    assert list(found) == list(wanted)
    for key, value in wanted.items():
        assert (found[key].shape, found[key].dtype) == (value.shape, value.dtype)
        if key == "label":
            assert found[key].tolist() == value.tolist()
        else:
            assert_allclose(found[key], value, atol=2e-3)


@pytest.mark.parametrize(
    "first",
    [
        make_column_transformer((StandardScaler(), ["u"]), (OneHotEncoder(), ["kind"])),
        TableEncoder(),
    ],
)
def test_a_table_goes_in_as_one_input_for_each_column(first):
    table = TABLE.astype({"u": "float32", "v w": "float32", "kind": object})
    model = make_pipeline(first, TunedSVR(Cs=[1], gammas=[0.5], cv=2)).fit(table, X[:, 2])
    assert_allclose(answers(model, table)["variable"][:, 0], model.predict(table), atol=1e-4)


def test_an_encoder_of_an_array_takes_that_array():
    model = make_pipeline(TableEncoder(ignore=["2"]), SVC()).fit(X, y)
    assert_allclose(answers(model, X)["probabilities"], model.decision_function(X), atol=1e-9)


@pytest.mark.parametrize(
    ("model", "labels"),
    [
        (CalibratedClassifierCV(svm.SVC(), cv=2), y),
        (CalibratedClassifierCV(SVC(), cv=2), CODES > 0),
        (CalibratedClassifierCV(svm.LinearSVC(), cv=2), CODES > 0),
        (GridSearchCV(SVC(probability=True), {"C": [1, 9]}, cv=2), y),
    ],
)
def test_scikit_learns_wrappers_convert_around_ours(model, labels):
    found = answers(model.fit(X, labels), X.astype(np.float32), options={"zipmap": False})
    assert_allclose(found["probabilities"], model.predict_proba(X), atol=1e-4)


def test_two_classes_have_their_scores_in_their_own_order():
    model = svm.SVC().fit(X, y == "a")
    found, lead = answers(model, X), model.decision_function(X)
    assert found["label"].tolist() == model.predict(X).astype(int).tolist()
    assert_allclose(found["probabilities"], np.column_stack([-lead, lead]), atol=1e-9)


def test_what_cannot_be_converted_is_refused_by_name():
    with pytest.raises(InputError, match="callable kernel"):
        skl2onnx.to_onnx(SVC(kernel=lambda a, b: a @ b.T).fit(X, y), X)
    with pytest.raises(InputError, match="gives the SVC 1 features, and it was fitted on 3"):
        skl2onnx.to_onnx(SVC().fit(X, y), X[:, :1])
    with pytest.raises(InputError, match="SVC needs target_opset=13"):
        skl2onnx.to_onnx(SVC().fit(X, y), X, target_opset=12)

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command_line import run_fixture  # noqa: F401
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import dump_svmlight_file, make_blobs
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import (
    MaxAbsScaler,
    MinMaxScaler,
    Normalizer,
    QuantileTransformer,
    RobustScaler,
    StandardScaler,
)

import allsvm
from allsvm import SVC, TableEncoder, TunedSVC, svm
from allsvm.errors import InputError
from allsvm.runtime import archive

onnxruntime = pytest.importorskip("onnxruntime")
pytest.importorskip("skl2onnx")
pytestmark = pytest.mark.filterwarnings("ignore:Skipping features", "ignore:Currently, when")

ALL, CODES = make_blobs(90, n_features=4, centers=3, cluster_std=4, random_state=2)
X, y = ALL[:50].round(1), np.array(["ash", "elm", "oak"])[CODES[:50]]
# These reach past the training rows, and have a row of zeros.
NEW = np.vstack([2 * ALL[50:].round(1), np.zeros(4)])
CLIPPING = {"clip": True} if "clip" in MaxAbsScaler().get_params() else {}


def with_holes(rows, hole=np.nan, last=slice(None)):
    rows = rows.copy()
    rows[::5, 0] = rows[1::7, 2] = rows[last, 3] = hole
    return rows


def session_of(exported):
    assert {node.domain for node in exported.graph.node} == {""}
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(exported.SerializeToString(), options)


def assert_deploys(model, rows, path, **inputs):
    """The pipeline itself gives the answers that its file and its graph must give."""
    allsvm.save(model, path)
    loaded, scores = allsvm.load(path), model.decision_function(rows)
    assert_allclose(loaded.decision_function(rows), scores, 0, 1e-12)
    inputs = inputs or {"X": np.asarray(rows, float)}
    labels, found = session_of(allsvm.export_onnx(loaded)).run(["label", "scores"], inputs)
    assert_allclose(found, scores, 1e-7, 1e-7)
    assert labels.tolist() == model.predict(rows).tolist()
    return loaded


@pytest.mark.parametrize(
    "step",
    [
        StandardScaler(),
        StandardScaler(with_mean=False),
        StandardScaler(with_std=False),
        StandardScaler(with_mean=False, with_std=False),
        MinMaxScaler((-2, 3)),
        MinMaxScaler((-2, 3), clip=True),
        MaxAbsScaler(),
        MaxAbsScaler(**CLIPPING),
        RobustScaler(quantile_range=(10, 90), unit_variance=True),
        RobustScaler(with_centering=False),
        RobustScaler(with_scaling=False),
        *map(Normalizer, ["l1", "l2", "max"]),
        PCA(2),
        PCA(0.9, whiten=True),
        PCA(3, svd_solver="randomized", random_state=np.random.RandomState(0)),
    ],
    ids=lambda step: type(step).__name__,
)
def test_a_file_and_a_graph_agree_with_each_step(step, tmp_path):
    model = make_pipeline(step, SVC()).fit(X, y)
    loaded = assert_deploys(model, NEW, tmp_path / "model")
    assert repr(loaded[0]).split(" at ")[0] == repr(step).split(" at ")[0]
    narrow = session_of(allsvm.export_onnx(model, precision="float32"))
    [scores] = narrow.run(["scores"], {"X": NEW.astype(np.float32)})
    assert_allclose(scores, model.decision_function(NEW), atol=1e-3)


@pytest.mark.parametrize("keeps_empty", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {"strategy": "mean", "add_indicator": True},
        {"strategy": "median", "missing_values": pd.NA},
        {"strategy": "most_frequent", "missing_values": -1, "add_indicator": True},
        {"strategy": "constant", "fill_value": 0.3},
    ],
    ids=str,
)
def test_a_file_and_a_graph_agree_with_each_imputer(options, keeps_empty, tmp_path):
    hole = -1 if options["strategy"] == "most_frequent" else np.nan
    imputer = SimpleImputer(keep_empty_features=keeps_empty, **options)
    model = make_pipeline(imputer, SVC(gamma=0.05)).fit(with_holes(X, hole), y)
    later = with_holes(NEW, hole, last=3)
    later[2, 1] = hole  # Training had none here, so it gets no mark.
    assert_deploys(model, later, tmp_path / "model")


def test_a_scaler_may_pass_holes_and_an_empty_column_on_to_an_imputer(tmp_path):
    model = make_pipeline(StandardScaler(), MinMaxScaler(clip=True), SimpleImputer(), SVC())
    with pytest.warns(RuntimeWarning):
        model.fit(with_holes(X), y)
    assert_deploys(model, with_holes(NEW, last=3), tmp_path / "model")


def test_whitening_a_component_without_variance_divides_by_no_zero(tmp_path):
    rows, later = X * [1, 1, 1, 0], NEW * [1, 1, 1, 0]
    model = make_pipeline(PCA(whiten=True, svd_solver="covariance_eigh"), SVC()).fit(rows, y)
    assert model[0].explained_variance_[-1] == 0
    assert_deploys(model, later, tmp_path / "model")


STEPS = [StandardScaler, MinMaxScaler, MaxAbsScaler, RobustScaler, Normalizer, SimpleImputer, PCA]


@settings(derandomize=True, deadline=None, max_examples=8, database=None)
@given(kinds=st.permutations(STEPS))
def test_steps_may_come_in_any_order(kinds, tmp_path_factory):
    model = make_pipeline(*(kind() for kind in kinds), SVC()).fit(X, y)
    assert_deploys(model, NEW, tmp_path_factory.getbasetemp() / "steps")


@pytest.mark.filterwarnings("error")
def test_names_outputs_and_skipped_steps_come_back_after_an_encoder(tmp_path):
    table = pd.DataFrame(X, columns=list("abcd")).assign(kind=np.resize(["é", "b"], 50))
    steps = {"first": None, "table": TableEncoder(), "none": "passthrough", "pca": PCA(3)}
    model = Pipeline([*steps.items(), ("inner", make_pipeline(Normalizer(), SVC()))])
    for step in (steps["table"], steps["pca"], model[-1][0]):
        step.set_output(transform="pandas")
    model.fit(table, y)
    inputs = {"X": X, "categories": table[["kind"]].to_numpy(object)}
    loaded = assert_deploys(model, table, tmp_path / "model", **inputs)
    assert list(loaded.named_steps) == [*steps, "inner.normalizer", "inner.svc"]
    pd.testing.assert_frame_equal(loaded[:4].transform(table), model[:4].transform(table))


@pytest.mark.parametrize(
    "model",
    [
        GridSearchCV(make_pipeline(StandardScaler(), SVC()), {"svc__C": [1, 9]}, cv=2),
        make_pipeline(StandardScaler(), GridSearchCV(svm.SVC(), {"C": [1, 9]}, cv=2)),
        make_pipeline(StandardScaler(), TunedSVC(Cs=[1, 9], gammas=[0.1], cv=2)),
    ],
)
def test_a_search_stands_for_its_best_estimator(model, tmp_path):
    assert len(assert_deploys(model.fit(X, y), NEW, tmp_path / "model")) == 2


class OwnScaler(StandardScaler):
    def transform(self, X):
        return 2 * super().transform(X)


@pytest.mark.parametrize(
    "steps",
    [[QuantileTransformer(n_quantiles=9)], [OwnScaler()], [StandardScaler(), TableEncoder()]],
)
@pytest.mark.parametrize("write", [allsvm.save, allsvm.export_onnx])
def test_any_other_step_is_refused_by_name(steps, write, tmp_path):
    model = make_pipeline(*steps, SVC()).fit(X, y)
    with pytest.raises(InputError, match=f"{type(steps[-1]).__name__}, is not supported"):
        write(model, tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_a_callable_strategy_is_exported_but_not_saved(tmp_path):
    rows = with_holes(X, last=3)
    model = make_pipeline(SimpleImputer(strategy=np.max), SVC()).fit(rows, y)
    [labels] = session_of(allsvm.export_onnx(model)).run(["label"], {"X": rows})
    assert labels.tolist() == model.predict(rows).tolist()
    with pytest.raises(InputError, match="SimpleImputer with a callable strategy"):
        allsvm.save(model, tmp_path / "model")


def test_the_commands_take_a_pipeline_and_match_its_columns_by_name(run):
    table = pd.DataFrame(with_holes(X, last=3), columns=["a", "b ", "c", "d"])
    steps = SimpleImputer(add_indicator=True), StandardScaler(copy=False), PCA(3)
    model = make_pipeline(*steps, SVC(probability=True)).set_output(transform="pandas")
    allsvm.save(model.fit(table, y), "model")
    table.iloc[:, ::-1].assign(kind=y).to_csv("rows.csv", index=False)
    result = run("predict model rows.csv --proba")
    assert "filled in by the model's SimpleImputer" in result.err
    assert result.csv.prediction.tolist() == model.predict(table).tolist()
    assert_allclose(result.csv.iloc[:, 1:].astype(float), model.predict_proba(table), atol=1e-7)
    assert run("evaluate model rows.csv --json").json["accuracy"] == model.score(table, y)
    assert "SimpleImputer, StandardScaler, PCA" in run("info model").out
    assert '4 columns: "a"' in run("export model -o model.onnx").out
    session = onnxruntime.InferenceSession(Path("model.onnx").read_bytes())
    assert json.loads(session.get_modelmeta().custom_metadata_map["X"]) == list(table)


@pytest.mark.parametrize("step", [MaxAbsScaler(), StandardScaler()])
def test_a_sparse_file_goes_through_the_steps(step, run):
    model = make_pipeline(step, svm.SVR()).fit(X, CODES[:50])
    allsvm.save(model, "model")
    dump_svmlight_file(sparse.csr_matrix(NEW), np.zeros(len(NEW)), "rows.txt", zero_based=False)
    assert_allclose(run("predict model rows.txt").csv.prediction.astype(float), model.predict(NEW))


def test_a_missing_number_is_refused_by_line_where_no_step_fills_it(run):
    allsvm.save(make_pipeline(PCA(), SVC()).fit(pd.DataFrame(X, columns=list("abcd")), y), "model")
    Path("rows.csv").write_text("a,b,c,d\n1,2,3,4\n1,,3,4\n")
    assert 'line 3, column "b"' in run("predict model rows.csv", fails=True).err


def test_a_parameter_of_a_later_scikit_learn_is_refused_only_if_it_is_on(tmp_path):
    model, path = make_pipeline(Normalizer(), SVC()).fit(X, y), tmp_path / "model"
    allsvm.save(model, path)
    content, arrays = archive.read_archive(path)
    parameters = dict(content["steps"][0]["dict"])["parameters"]["dict"]
    parameters.append(["fancy", False])
    archive.write_archive(path, content, arrays)
    assert_array_equal(allsvm.load(path).predict(NEW), model.predict(NEW))
    parameters[-1][1] = True
    archive.write_archive(path, content, arrays)
    with pytest.raises(InputError, match="'fancy'.*Upgrade scikit-learn"):
        allsvm.load(path)

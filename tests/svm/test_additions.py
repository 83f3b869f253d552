"""What the estimators have beyond their namesakes: limits, backends, files and ONNX."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import sklearn.svm
from reference import blobs, clouds
from scipy import sparse
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.pipeline import make_pipeline

import allsvm
from allsvm import svm
from allsvm.errors import InputError
from allsvm.modelfile import model_file

X, LABELS = blobs(80, 4)
NAMES = np.array(["elm", "ash", "oak", "fir"])[LABELS]
VALUES = np.sin(X[:, 0]) + X[:, 1]
MODELS = [
    svm.SVC(probability=True),
    svm.SVC(kernel="linear", break_ties=True),
    svm.NuSVC(kernel="poly", coef0=1),
    svm.SVR(),
    svm.NuSVR(kernel="linear"),
    svm.OneClassSVM(),
    svm.LinearSVC(),
    svm.LinearSVC(penalty="l1"),
    svm.LinearSVR(),
]


def each_of(models):
    return pytest.mark.parametrize("model", models, ids=repr)


def fitted(model, rows=X, y=None):
    return clone(model).fit(rows, VALUES if is_regressor(model) else NAMES if y is None else y)


def scores_of(model, rows):
    return model.predict(rows) if is_regressor(model) else model.decision_function(rows)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.allsvm"


@each_of(MODELS)
def test_a_file_and_a_pickle_keep_outputs_and_attributes(model, path):
    for rows in (X, sparse.csr_matrix(np.pad(X, ((0, 0), (0, 500))))):
        model = fitted(model, rows)
        allsvm.save(model, path)
        for copy in (allsvm.load(path), pickle.loads(pickle.dumps(model))):
            assert type(copy) is type(model) and copy.get_params() == model.get_params()
            assert copy.certificate_ == model.certificate_
            assert (scores_of(copy, rows) == scores_of(model, rows)).all()
            assert (copy.predict(rows) == model.predict(rows)).all()
            for name in ("dual_coef_", "coef_", "intercept_", "n_support_", "probA_", "offset_"):
                if hasattr(model, name):
                    assert type(getattr(copy, name)) is type(getattr(model, name))
                    assert (getattr(copy, name) != getattr(model, name)).sum() == 0


@pytest.mark.parametrize("kind", svm.ESTIMATORS)
def test_a_linear_models_file_holds_no_training_rows_and_lacks_nothing_else(kind, path):
    model = fitted(kind(kernel="linear") if hasattr(kind(), "kernel") else kind())
    attributes = {name for name in dir(model) if name[0] != "_" and hasattr(model, name)}
    allsvm.save(model, path)
    content, loaded = path.read_bytes(), allsvm.load(path)
    assert not any(value.tobytes() in content for value in X.flat)
    lacking = {name for name in attributes if not hasattr(loaded, name)}
    assert lacking == attributes & {"support_vectors_"}


def test_a_callable_kernel_is_neither_saved_nor_exported(path):
    model = fitted(svm.SVR(kernel=lambda X, Z: X @ Z.T))
    for write in (allsvm.save, allsvm.export_onnx):
        with pytest.raises(InputError, match="callable kernel"):
            write(model, path)


@pytest.mark.parametrize(
    "model, name, spoil",
    [
        (svm.SVC(), "_support", lambda support: replace(support, counts=support.counts + 1)),
        (svm.SVC(probability=True), "_sigmoids", lambda sigmoids: sigmoids[:, 1:]),
        (svm.SVR(), "model_", lambda model: replace(model, vectors=model.vectors[1:])),
        (svm.LinearSVC(loss="hinge"), "coef_", lambda coef: coef[:, 1:]),
    ],
)
def test_a_file_whose_parts_disagree_is_refused(model, name, spoil, path, monkeypatch):
    model = fitted(model)
    setattr(model, name, spoil(getattr(model, name)))
    with monkeypatch.context() as patches:
        patches.setattr(model_file, "check_fitted", lambda *parts: None)
        allsvm.save(model, path)
    with pytest.raises(InputError, match="invalid"):
        allsvm.load(path)


@pytest.mark.parametrize("n_classes", [2, 4])
@each_of(MODELS)
def test_onnx_gives_a_saved_pipelines_answers(model, n_classes, path):
    runtime = pytest.importorskip("onnxruntime")
    table = pd.DataFrame(X * [1, 10, 100, 1] + 5, columns=list("abcd"))
    allsvm.save(
        fitted(make_pipeline(allsvm.TableEncoder(), model), table, LABELS % n_classes), path
    )
    model, table = allsvm.load(path), table + 0.01
    session = runtime.InferenceSession(allsvm.export_onnx(model).SerializeToString())
    names = [output.name for output in session.get_outputs()]
    answers = dict(zip(names, session.run(None, {"X": table.to_numpy()}), strict=True))
    wanted = {"value" if is_regressor(model) else "label": model.predict(table)}
    if not is_regressor(model):
        wanted["scores"] = model.decision_function(table)
    if is_classifier(model) and n_classes == 2:
        answers["scores"] = np.diff(answers["scores"])[:, 0]
    if hasattr(model, "predict_proba"):
        wanted["probabilities"] = model.predict_proba(table)
    assert answers.keys() == wanted.keys()
    for name, value in wanted.items():
        np.testing.assert_allclose(answers[name], value, atol=1e-9, err_msg=name)


def test_onnx_couples_the_probabilities_of_many_classes():
    runtime = pytest.importorskip("onnxruntime")
    rows, y = clouds(600, 5, 40)
    model = svm.SVC(probability=True).fit(rows, y)
    for precision in ("float64", "float32"):
        graph = allsvm.export_onnx(model, precision=precision).SerializeToString()
        inputs = {"X": rows[:50].astype(precision)}
        [found] = runtime.InferenceSession(graph).run(["probabilities"], inputs)
        np.testing.assert_allclose(found, model.predict_proba(rows[:50]), atol=1e-4)


@pytest.mark.parametrize("estimator", svm.ESTIMATORS)
def test_a_fit_that_is_out_of_time_warns_and_predicts(estimator):
    rows, y = clouds(12_000, 10, 3, spread=0.3)
    with pytest.warns(ConvergenceWarning, match="max_time") as caught:
        model = estimator(max_time=1e-9).fit(rows, y)
    assert caught[0].filename == __file__
    assert not model.certificate_.converged
    assert np.isfinite(scores_of(model, rows)).all()


def test_a_max_iter_that_is_enough_for_the_namesake_is_enough():
    steps = int(sklearn.svm.SVR(C=100).fit(X, VALUES).n_iter_)
    assert svm.SVR(C=100, max_iter=steps).fit(X, VALUES).certificate_.converged
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert svm.SVR(C=100, max_iter=0).fit(X, VALUES).fit_status_ == 1


@pytest.mark.parametrize("estimator", svm.ESTIMATORS)
def test_an_interrupted_fit_leaves_the_last_model(estimator):
    def interrupt(now):
        raise KeyboardInterrupt

    model = estimator().fit(X, LABELS)
    before = scores_of(model, X)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X[:, :2], LABELS, callback=interrupt)
    assert (scores_of(model, X) == before).all()


def test_verbose_shows_a_bar(capsys):
    svm.SVR(verbose=1).fit(X, VALUES)
    assert "Training" in capsys.readouterr().err


@each_of([svm.SVC(), svm.SVR(), svm.NuSVR(), svm.OneClassSVM()])
def test_components_as_many_as_the_rows_give_the_exact_model(model):
    model = clone(model).set_params(tol=1e-5)
    exact, rough = fitted(model), fitted(model.set_params(n_components=len(X)))
    assert rough.certificate_.approximate
    np.testing.assert_allclose(scores_of(rough, X), scores_of(exact, X), atol=0.01)


@pytest.mark.parametrize("backend", ["torch:cpu", "dask"])
def test_another_backend_gives_the_same_models(backend):
    pytest.importorskip("distributed" if backend == "dask" else "torch")
    from campaign import two_workers
    from dask.array import from_array

    rows = from_array(X, 30) if backend == "dask" else X
    with two_workers():
        for estimator in svm.ESTIMATORS:
            here = fitted(estimator(tol=1e-5), X, LABELS % 2)
            there = fitted(estimator(tol=1e-5, backend=backend), rows, LABELS % 2)
            np.testing.assert_allclose(scores_of(there, rows), scores_of(here, X), atol=1e-3)


@pytest.mark.parametrize("n_classes", [3, 4])
@each_of([svm.SVC(probability=True), svm.LinearSVC(), svm.LinearSVC(multi_class="crammer_singer")])
def test_a_class_without_weight_keeps_its_column_and_never_wins(model, n_classes):
    y = LABELS % n_classes
    model = clone(model).set_params(**{"gamma": 0.3} if hasattr(model, "gamma") else {})
    weighted, without = clone(model).fit(X, y, y != 1), clone(model).fit(X[y != 1], y[y != 1])
    assert (weighted.predict(X) == without.predict(X)).all()
    assert weighted.decision_function(X).shape == (len(X), n_classes)
    if hasattr(model, "predict_proba"):
        assert not weighted.predict_proba(X)[:, 1].any()


def test_a_refit_forgets_what_was_derived():
    model = svm.SVC(kernel="linear").fit(X, LABELS)
    assert (len(model.coef_), len(model.dual_coef_), model.support_vectors_.shape[1]) == (6, 3, 4)
    model.fit(X[:, :2], LABELS % 2)
    assert (len(model.coef_), len(model.dual_coef_), model.support_vectors_.shape[1]) == (1, 1, 2)


def test_a_linear_model_predicts_from_the_coef_that_it_is_given():
    model = svm.LinearSVC()
    with pytest.raises(NotFittedError):
        model.predict(X)
    model.coef_, model.intercept_, model.classes_ = np.eye(4), np.arange(4.0), np.arange(4)
    for rows in (X, X.tolist(), sparse.csr_array(X), np.tile(X, (1000, 1))):
        assert (model.predict(rows)[:80] == (X + np.arange(4)).argmax(axis=1)).all()


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, lambda X: np.tile(X, (1000, 1))])
def test_a_linear_model_refuses_nan_even_in_a_feature_without_weight(form):
    model = svm.LinearSVC().fit(X * [0, 1, 1, 1], LABELS)
    with pytest.raises(ValueError, match="NaN"):
        model.predict(form(X * [np.nan, 1, 1, 1]))


def test_a_toy_gets_the_answer_of_the_textbook():
    model = svm.SVC(kernel="linear").fit([[-2, -1], [-1, -1], [1, 1], [1, 2]], [0, 0, 1, 1])
    np.testing.assert_allclose(model.dual_coef_, [[-0.25, 0.25]], rtol=1e-10)


@pytest.mark.parametrize("loss", ["epsilon_insensitive", "squared_epsilon_insensitive"])
def test_a_linear_regression_finds_the_line_of_a_tiny_target(loss):
    slopes = 1e-6 * np.arange(1, X.shape[1] + 1)
    model = svm.LinearSVR(loss=loss).fit(X, X @ slopes)
    np.testing.assert_allclose(model.coef_, slopes, rtol=0.02)
    assert model.fit(X, 5 + 1e-8 * X @ slopes).certificate_.converged


@pytest.mark.parametrize("kind, scaled", [("SVR", {"epsilon": 1e-6}), ("NuSVR", {})])
def test_a_kernel_regression_finds_the_optimum_for_a_tiny_target(kind, scaled):
    model = getattr(svm, kind)(C=1e-5, **scaled).fit(X, 1e-5 * VALUES)
    expected = getattr(sklearn.svm, kind)(tol=1e-6).fit(X, VALUES).predict(X)
    np.testing.assert_allclose(1e5 * model.predict(X), expected, atol=0.05 * VALUES.std())

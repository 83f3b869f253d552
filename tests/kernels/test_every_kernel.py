"""What any file in `kernels/formulas/` gets with no other edit: torch, ONNX and the model file."""

import numpy as np
import pytest
from reference import histograms

import allsvm
from allsvm import SVC
from allsvm.kernels.formulas import FORMULA_NAMES
from allsvm.kernels.named import kernel_class

DISTANCES = [name for name in FORMULA_NAMES if kernel_class(name).is_distance]
CASES = [(name, 0.0) for name in FORMULA_NAMES] + [(name, 1e9) for name in DISTANCES]


@pytest.fixture(params=CASES, ids=str)
def case(request):
    """A model and its rows, a few of which are far out, and near each other."""
    (name, far), (X, y) = request.param, histograms(60)
    X[:9, 0] += far
    model = SVC(10, kernel=name, gamma=0.5, coef0=0.25, tol=1e-6).fit(X, y)
    return model, X, y


pytestmark = pytest.mark.filterwarnings("ignore:The kernel is not positive")


def test_a_saved_model_scores_alike(case, tmp_path):
    model, X, _ = case
    allsvm.save(model, tmp_path / "model")
    loaded = allsvm.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.decision_function(X), model.decision_function(X))


def test_onnxruntime_gives_the_cpus_scores(case):
    (model, X, _), onnxruntime = case, pytest.importorskip("onnxruntime")
    session = onnxruntime.InferenceSession(allsvm.export_onnx(model).SerializeToString())
    [scores] = session.run(["scores"], {"X": X})
    np.testing.assert_allclose(scores, model.decision_function(X), atol=1e-9)


def test_torch_gives_the_cpus_scores_and_optimum(case):
    pytest.importorskip("torch")
    model, X, y = case
    scores, optimum = model.decision_function(X), model.certificate_.primal
    model.set_params(backend="torch")
    np.testing.assert_allclose(model.decision_function(X), scores, atol=1e-9)
    if not model.model_.kernel.is_indefinite:
        assert model.fit(X, y).certificate_.primal == pytest.approx(optimum, rel=1e-4)

"""What holds for every machine, whatever it minimises."""

from dataclasses import dataclass

import numpy as np
import pytest
from reference import blobs
from sklearn.utils.estimator_checks import check_estimator

from allsvm import SVC, load, save, theory
from allsvm.machines import (
    KSVCR,
    NAMES,
    Machine,
    OutputCodes,
    Table,
    Unified,
    own_minus_rival,
    resolve,
)

# The other unified machines are the default one with C and the scores rescaled.
DISTINCT = [name for name in NAMES if not isinstance(resolve(name), Unified)] + ["bayes"]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("machine", DISTINCT)
def test_scikit_learns_checks_pass(machine):
    results = check_estimator(SVC(machine=machine, tol=1e-10), on_fail=None)
    failed = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    if machine == "ordinal":  # That check's labels are words with no order.
        assert "needs the order" in str(failed.pop("check_classifiers_classes"))
    assert failed == {}


@pytest.mark.parametrize("machine", DISTINCT)
def test_a_class_without_weight_is_as_if_absent(machine):
    X, y = blobs(60, 4)
    expected = SVC(machine=machine, tol=1e-8).fit(X[y != 1], y[y != 1])
    model = SVC(machine=machine, tol=1e-8).fit(X, y, sample_weight=y != 1)
    scores = model.decision_function(X)
    np.testing.assert_allclose(scores[:, [0, 2, 3]], expected.decision_function(X), atol=1e-6)
    assert (scores.argmin(axis=1) == 1).all()
    assert np.array_equal(model.is_decided(X), expected.is_decided(X))


@pytest.mark.parametrize("machine", DISTINCT)
def test_a_precomputed_kernel_gives_the_same_scores(machine):
    X, y = blobs(40, 3)
    gram, settings = (X @ X.T + 1) ** 2, {"machine": machine, "tol": 1e-8}
    expected = SVC(kernel="poly", degree=2, gamma=1, coef0=1, **settings).fit(X, y)
    found = SVC(kernel="precomputed", **settings).fit(gram, y).decision_function(gram)
    np.testing.assert_allclose(found, expected.decision_function(X), atol=1e-5)


@pytest.mark.parametrize("machine", DISTINCT)
def test_a_warm_start_ends_where_a_cold_one_does(machine):
    X, y = blobs(60, 4)
    warm = SVC(5.0, machine=machine, tol=1e-8, warm_start=True).fit(X, y)
    cold = SVC(0.5, machine=machine, tol=1e-8).fit(X, y)
    found = warm.set_params(C=0.5).fit(X, y).decision_function(X)
    np.testing.assert_allclose(found, cold.decision_function(X), atol=1e-5)


@dataclass(frozen=True)
class WideMargin(Machine):
    """A user's own machine."""

    def table(self, classes):
        return Table(own_minus_rival(len(classes)), margin=3.0, loss="max")


@pytest.mark.parametrize(("n_classes", "kernel"), [(2, "rbf"), (4, "rbf"), (4, "linear")])
@pytest.mark.parametrize(
    "machine", [*NAMES, OutputCodes(decoding="hamming"), KSVCR(0.1, 2.0), WideMargin()], ids=str
)
def test_a_saved_model_loads_as_it_was(machine, n_classes, kernel, tmp_path):
    X, y = blobs(40, n_classes)
    model = SVC(machine=machine, kernel=kernel).fit(X, y)
    save(model, tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert np.array_equal(loaded.decision_function(X), model.decision_function(X))
    assert np.array_equal(loaded.is_decided(X), model.is_decided(X))
    assert np.array_equal(loaded.margin_widths_, model.margin_widths_, equal_nan=True)
    assert loaded.certificate_ == model.certificate_
    assert isinstance(machine, WideMargin) or loaded.machine == machine
    if isinstance(resolve(machine), Unified):
        assert np.array_equal(theory.multipliers(loaded), theory.multipliers(model))

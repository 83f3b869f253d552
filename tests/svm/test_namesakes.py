"""Each estimator beside its namesake in scikit-learn."""

import inspect
import warnings

import numpy as np
import pytest
import sklearn.svm
from optimality import dense, gram_of
from reference import blobs, clouds
from scipy import sparse
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.metrics import log_loss
from sklearn.utils.estimator_checks import check_estimator

from allsvm import svm

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

KERNEL_ESTIMATORS = [svm.SVC, svm.NuSVC, svm.SVR, svm.NuSVR, svm.OneClassSVM]
ADDED = {"n_jobs", "max_time", "backend", "n_components"}


def namesake_of(model):
    parameters = {name: value for name, value in model.get_params().items() if name not in ADDED}
    return getattr(sklearn.svm, type(model).__name__)(**parameters)


def problem_for(model, n_classes, form):
    X, labels = blobs(90, n_classes)
    X *= abs(X) > 0.3
    y = np.sin(X[:, 0]) + X[:, 1] if is_regressor(model) else np.array(list("dbca"))[labels]
    if form == "precomputed":
        X = gram_of(X, X, {"kernel": "rbf", "gamma": 0.3})
    if form == "sparse":  # So wide that the rows stay sparse for the solver.
        X = sparse.csr_matrix(np.pad(X, ((0, 0), (0, 400))))
    return X, y, np.resize([1.0, 0.3, 2.5, 1.2, 0.7], len(y))


def assert_same_kind(ours, theirs, what):
    assert type(ours) is type(theirs), what
    assert np.shape(ours) == np.shape(theirs), what
    assert getattr(ours, "dtype", None) == getattr(theirs, "dtype", None), what


def assert_same(ours, theirs, what, atol):
    assert_same_kind(ours, theirs, what)
    if sparse.issparse(ours) or np.asarray(ours).dtype.kind == "f":
        np.testing.assert_allclose(dense(ours), dense(theirs), 1e-3, atol, err_msg=what)
    else:
        np.testing.assert_array_equal(ours, theirs, err_msg=what)


def assert_same_face(ours, theirs, X, atol=1e-4):
    names = {name for name in dir(theirs) if name.endswith("_") and not name.startswith("_")}
    names |= {"_dual_coef_", "_intercept_", "_sparse"}  # Converters read these.
    # Steps are not rounds, and for sparse rows of one class LIBSVM's count is not of its vectors.
    unlike = {"n_iter_", "n_support_" if sparse.issparse(X) and not is_classifier(ours) else ""}
    for name in sorted(name for name in names if hasattr(theirs, name)):
        assert_same_kind(getattr(ours, name), getattr(theirs, name), name)
        if name not in unlike:
            assert_same(getattr(ours, name), getattr(theirs, name), name, atol)
    for name in ("decision_function", "score_samples"):
        assert hasattr(ours, name) == hasattr(theirs, name)
        if hasattr(theirs, name):
            assert_same(getattr(ours, name)(X), getattr(theirs, name)(X), name, atol)
    # Moved a little, as training rows can lie exactly on a boundary.
    assert_same(ours.predict(1.01 * X), theirs.predict(1.01 * X), "predict", atol)


@pytest.mark.parametrize("estimator", svm.ESTIMATORS)
def test_parameters_and_defaults_are_the_namesakes(estimator):
    ours = inspect.signature(estimator).parameters
    theirs = inspect.signature(getattr(sklearn.svm, estimator.__name__)).parameters
    added = ADDED - {"n_components"} if estimator is svm.NuSVC else ADDED
    assert ours.keys() - theirs.keys() - {"probability"} == added
    for name, parameter in theirs.items():
        assert (ours[name].default, ours[name].kind) == (parameter.default, parameter.kind)


@pytest.mark.parametrize("form", ["dense", "sparse", "precomputed", "poly", "linear", "callable"])
@pytest.mark.parametrize("estimator", KERNEL_ESTIMATORS)
def test_a_weighted_fit_has_the_namesakes_attributes_and_outputs(estimator, form):
    kernel = {"dense": "rbf", "sparse": "rbf", "callable": lambda X, Z: (X @ Z.T / 4 + 1) ** 3}
    model = estimator(kernel=kernel.get(form, form), coef0=1, tol=1e-9)
    if estimator is svm.NuSVC and form == "linear":
        model.set_params(nu=0.8)
    variants = [(2, {})]
    if is_classifier(model):
        variants += [(4, {"class_weight": "balanced"}), (3, {"decision_function_shape": "ovo"})]
    for n_classes, parameters in variants:
        X, y, weights = problem_for(model, n_classes, form)
        X = X + 3 if form == "linear" else X  # About the origin, a one-class w would be zero.
        ours = clone(model).set_params(**parameters).fit(X, y, weights)
        assert_same_face(ours, namesake_of(ours).fit(X, y, weights), X, atol=2e-3)


@pytest.mark.parametrize("form", ["dense", "sparse"])
@pytest.mark.parametrize(
    "model",
    [
        svm.LinearSVC(class_weight={"d": 3}),
        svm.LinearSVC(loss="hinge", intercept_scaling=2.5, class_weight={"b": 0.2}),
        svm.LinearSVC(fit_intercept=False),
        svm.LinearSVC(multi_class="crammer_singer", class_weight={"d": 2}),
        svm.LinearSVC(penalty="l1", random_state=0),
        svm.LinearSVR(epsilon=0.1),
        svm.LinearSVR(loss="squared_epsilon_insensitive", fit_intercept=False),
    ],
    ids=lambda model: "".join(repr(model).split()),
)
def test_a_weighted_linear_fit_has_the_namesakes_attributes_and_outputs(model, form):
    for n_classes in (2, 4):
        X, y, weights = problem_for(model, n_classes, form)
        ours = clone(model).set_params(tol=1e-8, max_iter=10**6).fit(X, y, weights)
        assert_same_face(ours, namesake_of(ours).fit(X, y, weights), X)


@pytest.mark.parametrize("break_ties", [False, True])
def test_tied_votes_go_the_namesakes_way(break_ties):
    X, y = clouds(400, 3, 8, spread=0.3)
    others = np.random.default_rng(1).normal(size=(3000, 3))
    ours = svm.SVC(tol=1e-6, break_ties=break_ties).fit(X, y)
    theirs = namesake_of(ours).fit(X, y)
    before = ours.predict(others)
    assert (before != theirs.predict(others)).sum() <= 1
    for model in (ours, theirs):
        model.set_params(break_ties=not break_ties)
    assert (ours.predict(others) != theirs.predict(others)).sum() <= 1
    assert (ours.predict(others) != before).sum() > 20


@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize("estimator", [svm.SVC, svm.NuSVC])
def test_probabilities_have_a_log_loss_as_low_as_the_namesakes(estimator, n_classes):
    X, y = clouds(2400, 6, n_classes, spread=0.8)
    ours = estimator(probability=True, random_state=0).fit(X[:400], y[:400])
    theirs = namesake_of(ours).fit(X[:400], y[:400])
    losses = [log_loss(y[400:], model.predict_proba(X[400:])) for model in (ours, theirs)]
    assert losses[0] <= 1.03 * losses[1]
    np.testing.assert_allclose(ours.probA_, theirs.probA_, rtol=0.35)

    # With the same sigmoids, only the coupling is compared. LIBSVM's stops early.
    ours.probA_[:], ours.probB_[:] = theirs.probA_, theirs.probB_
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=0.01)


@pytest.mark.parametrize(
    "model",
    [
        svm.SVC(C=0),
        svm.SVC(kernel="chi2"),
        svm.SVC(class_weight="even"),
        svm.SVC(probability=2),
        svm.NuSVC(nu=1.5),
        svm.NuSVC(nu=1.0),
        svm.SVR(epsilon=-1),
        svm.NuSVR(gamma="big"),
        svm.OneClassSVM(max_iter=-2),
        svm.LinearSVC(loss="log"),
        svm.LinearSVC(loss="hinge", dual=False),
        svm.LinearSVC(penalty="l1", loss="hinge"),
        svm.LinearSVC(intercept_scaling=0),
        svm.LinearSVR(dual=False),
        svm.LinearSVR(epsilon=-1),
    ],
    ids=repr,
)
def test_a_bad_parameter_gets_the_namesakes_kind_of_error(model):
    X, y = blobs(31)
    with pytest.raises(ValueError) as theirs:
        namesake_of(model).fit(X, y)
    with pytest.raises(ValueError) as ours:
        model.fit(X, y)
    assert ours.type is theirs.type


def test_a_bad_added_parameter_gets_that_kind_too():
    for name, value in ("n_jobs", 0), ("max_time", -1), ("backend", "gpu"), ("n_components", 0.5):
        with pytest.raises(TypeError, match=name):
            svm.SVR(**{name: value}).fit(*blobs())


@pytest.mark.parametrize("model", [kind() for kind in svm.ESTIMATORS], ids=repr)
def test_check_estimator_fails_only_where_the_namesake_does(model):
    def failures(estimator):
        with warnings.catch_warnings(action="ignore"):
            results = check_estimator(estimator, on_fail=None, on_skip=None)
        assert len(results) > 40
        return {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}

    ours = failures(model)
    theirs = failures(namesake_of(model)) if ours else {}
    assert {name: error for name, error in ours.items() if name not in theirs} == {}

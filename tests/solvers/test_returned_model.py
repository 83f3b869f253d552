"""The certificate is about the model that is returned, on rows that round badly."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from optimality import gram_of, judged
from reference import clouds, unified_primal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import linear_kernel, rbf_kernel

from allsvm import SVC, export_onnx
from allsvm.backends.rows import TrainingRows
from allsvm.kernels.named import make_kernel
from allsvm.kernels.rounding import Terms, bound_of
from allsvm.runtime.threads import Workers


def assert_proved(model, X, y):
    proof = model.certificate_
    assert proof.converged
    for verdict in judged(model, X, y):
        assert verdict.violation <= proof.violation + 1e-9 and proof.violation <= model.tol
        assert proof.dual <= verdict.objective <= proof.primal * (1 + 1e-12)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("machine", ["unified", "ovo"])
def test_a_clocks_epoch_does_not_change_a_linear_models_scores(machine, form):
    X, y = clouds(1200, 5, 3)
    near, far = (np.c_[X, start + np.linspace(0, 86400, len(X))] for start in (0, 1.7e9))
    expected = SVC(kernel="linear", machine=machine).fit(near, y)
    model = SVC(kernel="linear", machine=machine).fit(form(far), y)
    assert_proved(model, far, y)
    found = model.set_params(decision_function_shape="ovo").decision_function(far)
    expected = expected.set_params(decision_function_shape="ovo").decision_function(near)
    np.testing.assert_allclose(found, expected, atol=0.05)


@pytest.mark.parametrize("value", [99, 999, -1e5])
@pytest.mark.parametrize("machine", ["unified", "ovo"])
def test_a_few_far_cells_are_optimal_too(machine, value):
    X, y = clouds(1500 if machine == "unified" else 1800, 30, 3, 0.3)
    X[[10, 700, 1400], [0, 1, 2]] = value
    assert_proved(SVC(10, gamma=1 / 30, machine=machine).fit(X, y), X, y)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
def test_raw_heavy_tailed_features_are_solved(kernel, form):
    X, y = clouds(1200, 5, 3)
    X = np.exp(6 * X) * ((-np.inf, 1)[form is sparse.csr_array] < X)
    assert_proved(SVC(kernel=kernel, gamma=0.2).fit(form(X), y), X, y)


def test_heavy_tails_score_the_same_in_onnx():
    runtime = pytest.importorskip("onnxruntime")
    X, y = clouds(300, 5, 3)
    model = SVC(gamma=0.2).fit(X := np.exp(6 * X), y)
    session = runtime.InferenceSession(export_onnx(model).SerializeToString())
    expected = gram_of(X, model.support_vectors_, model.get_params()) @ model.dual_coef_.T
    found = session.run(["scores"], {"X": X})[0]
    np.testing.assert_allclose(found, expected + model.intercept_, atol=1e-6)


def test_a_class_too_light_to_have_a_row_near_its_margin_gets_the_optimum():
    X, y = clouds(3000, 5, 2)
    model = SVC(kernel="linear", class_weight={0: 1e-5}).fit(X, y)
    optimum, _ = unified_primal(X, y, 1.0, weights=np.where(y, 1, 1e-5))
    assert_proved(model, X, y)
    assert model.certificate_.primal == pytest.approx(optimum, rel=2e-3)


def test_components_of_unscaled_rows_are_certified_as_the_model_scores_them():
    X, y = clouds(3000, 5, 3)
    X *= [1, 10, 100, 1000, 1e4]
    model = SVC(gamma=0.2, n_components=100, class_weight={0: 1e-5}).fit(X, y)
    assert_proved(model, X, y)


def test_the_bounds_allow_for_the_rounding_of_crowded_landmarks_at_two_far_sites():
    X, y = clouds(1500, 2, 5)
    X += 100 * (X[:, :1] > 0)
    assert_proved(SVC(0.15, gamma=0.5, n_components=150, tol=1e-6).fit(X, y), X, y)


@pytest.mark.parametrize("C", [100, 1e6, np.inf])
def test_the_primal_is_the_models_own_objective_and_the_gap_is_narrow(C):
    X, y = clouds(400, 10, 3)
    model = SVC(C, gamma=0.1).fit(X, y)
    scores, beta = model.decision_function(X), model.dual_coef_
    short = (1 + scores - scores[np.arange(len(y)), y, None])[~np.eye(3, dtype=bool)[y]]
    loss = C * short[short > 0].sum() if short.max() > 0 else 0.0
    objective = np.trace(beta @ rbf_kernel(model.support_vectors_, gamma=0.1) @ beta.T) + loss
    assert model.certificate_.primal == pytest.approx(objective, rel=1e-6)
    assert model.certificate_.gap < 0.008


def test_a_callable_that_rounds_coarsely_is_not_called_converged():
    X, y = clouds(1500, 5, 3)
    with pytest.warns(ConvergenceWarning, match="rounding"):
        model = SVC(10, kernel=linear_kernel).fit((X + 10).astype(np.float32), y)
    assert not model.certificate_.converged


def test_a_slightly_unsymmetric_kernel_meets_tol_as_it_is_given():
    X, y = clouds(600, 5, 3)
    gram = rbf_kernel(X) + np.random.default_rng(0).normal(0, 1e-3, (600, 600))
    model = SVC(kernel="precomputed").fit(gram, y)
    assert max(verdict.violation for verdict in judged(model, gram, y)) <= 1e-3


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    name=st.sampled_from(["rbf", "laplacian", "poly", "chi2"]),
    width=st.sampled_from([2, 20, 200, 1500]),
    gamma=st.floats(-6, 1),
    tails=st.floats(0, 2),
    n_kinds=st.sampled_from([3, 30, 600]),
    seed=st.integers(0, 999),
)
def test_the_bound_on_float32_holds_at_every_row(name, width, gamma, tails, n_kinds, seed):
    random = np.random.default_rng(seed)
    kinds = random.normal(size=(n_kinds, width)) * np.exp(tails * random.normal(size=(n_kinds, 1)))
    kinds = abs(kinds) if name == "chi2" else kinds
    picks = random.integers(n_kinds, size=600)
    # Copies have weights of one sign, as copies with one label do.
    weights = np.where(picks % 2, 1.0, -1.0)[:, None] * random.uniform(0.5, 1, (600, 1))
    kernel, X, rows = make_kernel(name, 10**gamma / width, 2, 1.0), kinds[picks], np.arange(600)
    data = TrainingRows(kernel, X, rows)
    model = data.kernel_model(weights, "float32", Workers())
    exact = gram_of(X, X, {**vars(kernel), "kernel": name}) @ weights
    terms = Terms(data.sizes(Workers()), weights)
    roundings = terms.deviations(model.depth) + terms.of_totals(abs(exact[:, 0]))
    errors = abs(data.outputs_of(model, rows, Workers()) - exact)[:, 0]
    assert (errors <= bound_of(roundings, np.dtype(np.float32))).all()


@pytest.mark.parametrize("C", [1e-4, 1e-2, 1.0])
def test_multipliers_that_were_once_far_larger_leave_no_rounding_in_a_pairs_proof(C):
    X, y = clouds(600, 90, 3, 0.5)
    X = 3000 * (X + 4000 * (X[:, :1] > 0))
    assert_proved(SVC(C, kernel="linear", machine="ovo").fit(X, y), X, y)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_row_that_pays_for_its_worst_rival_stays_within_its_cost():
    """Beside a clock, the kernel's differences are lost in rounding, and gradients are huge."""
    X, y = clouds(600, 5, 5)
    X[:, 0] = 1.7e9 + np.random.default_rng(1).uniform(0, 100, len(X))
    model = SVC(1000, kernel="poly", gamma=0.1, machine="crammer-singer", max_iter=1, max_time=0.3)
    paid = [0.0]
    with pytest.warns(ConvergenceWarning):
        model.fit(X, y, callback=lambda now: paid.append(now.state.alpha.sum(axis=1).max()))
    assert max(paid) <= 1000 * (1 + 1e-8)

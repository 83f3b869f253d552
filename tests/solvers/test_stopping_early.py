"""A fit that is stopped ends soon, with the best model that it met and a true certificate."""

import os
import signal
import threading
import time
from functools import partial
from importlib import import_module

import numpy as np
import pytest
import svm_optimality
from optimality import judged
from reference import clouds
from sklearn.datasets import make_classification
from sklearn.metrics.pairwise import rbf_kernel

from allsvm import SVC, svm
from allsvm.solvers.newton.face import solve_face
from allsvm.solvers.newton.quadratic import Quadratic
from allsvm.solvers.settings import Settings

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def slow_kernel(X, Z):
    time.sleep(2e-6 * len(X) * len(Z))
    return rbf_kernel(X, Z)


# Each takes many times as long as the tests allow, if any phase ignores the limit.
LONG_FITS = {
    "pairs": (partial(clouds, 30000, 40, 300, 0.3), {"machine": "ovo"}),
    "components": (partial(clouds, 30000, 40, 3, 0.3), {"n_components": 6000}),
    "wide": (partial(clouds, 2400, 15000, 3, 0.1), {"kernel": "laplacian", "n_jobs": 1}),
    "callable": (partial(clouds, 2400, 5, 3), {"kernel": slow_kernel}),
}


def warmed_up(name):
    rows, parameters = LONG_FITS[name]
    X, y = rows()
    SVC(**parameters | {"max_iter": 2}).fit(X[:1100, :40], y[:1100] % 3)
    return X, y, parameters


@pytest.mark.parametrize("name", LONG_FITS)
def test_every_phase_heeds_max_time(name):
    X, y, parameters = warmed_up(name)
    began = time.monotonic()
    model = SVC(max_time=0.2, **parameters).fit(X, y)
    assert time.monotonic() - began < 3
    assert not model.certificate_.converged and len(model.predict(X[:2])) == 2


@pytest.mark.skipif(os.name == "nt", reason="needs signals")
@pytest.mark.parametrize("name", ["components", "wide"])
def test_every_phase_heeds_ctrl_c(name):
    X, y, parameters = warmed_up(name)
    timer, began = threading.Timer(0.7, os.kill, (os.getpid(), signal.SIGINT)), time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        SVC(**parameters | {"n_jobs": 2}).fit(X, y)
        timer.join()
    assert time.monotonic() - began < 3


def test_more_rounds_never_give_a_worse_model():
    X, y = make_classification(20000, 50, n_informative=20, random_state=0)
    models = [SVC(kernel="linear", max_iter=n).fit(X, y) for n in (1, 2, 4, 8, 16)]
    objectives = [next(judged(model, X, y)).objective for model in models]
    assert objectives == sorted(objectives, reverse=True)
    assert objectives[-1] < 0.85 * len(y)  # The zero model's is C for each row.
    assert [model.certificate_.primal for model in models] == pytest.approx(objectives)


def test_a_warm_start_is_among_the_models_met():
    X, y = make_classification(6000, 30, n_informative=10, random_state=0)
    model = SVC(kernel="linear", warm_start=True).fit(X, y)
    optimum = model.certificate_.primal
    assert model.set_params(max_iter=1, tol=1e-9).fit(X, y).certificate_.primal <= optimum * 1.001


@pytest.mark.parametrize("parameters", [{}, {"machine": "ovo"}, {"kernel": "linear"}], ids=str)
def test_a_warm_start_that_there_is_no_time_to_score_keeps_its_model(parameters, monkeypatch):
    X, y = clouds(300, 5, 3)
    model = SVC(warm_start=True, **parameters).fit(X, y)
    expected = model.decision_function(X)
    monkeypatch.setattr(Settings, "is_overdue", lambda _: True)
    assert not model.set_params(max_time=1e-9).fit(X, y).certificate_.converged
    np.testing.assert_allclose(model.decision_function(X), expected, atol=1e-6)


@pytest.mark.parametrize(
    "parameters", [{"C": 3000, "gamma": 0.01}, {"C": 1, "gamma": 0.2}], ids=str
)
def test_the_certificate_is_true_wherever_the_time_runs_out(parameters, monkeypatch):
    X, y = clouds(1300, 5, 3)
    for patience in range(0, 60, 3):
        looks = iter(range(patience))
        monkeypatch.setattr(Settings, "is_overdue", lambda _, n=looks: next(n, None) is None)
        model = SVC(max_time=100, n_jobs=1, **parameters).fit(X, y)
        for verdict in judged(model, X, y):
            assert model.certificate_.dual <= verdict.objective <= model.certificate_.primal
            assert verdict.violation <= model.certificate_.violation + 1e-9


@pytest.mark.parametrize("estimator", [svm.SVR, svm.NuSVR])
def test_a_regression_that_stops_within_smo_is_no_worse_than_the_zero_model(estimator, monkeypatch):
    X, _ = clouds(600, 6, 4)
    y = X[:, 1] * X[:, 2] + np.random.default_rng(1).normal(size=len(X))
    monkeypatch.setattr(Settings, "is_late", lambda _: True)
    monkeypatch.setattr(Settings, "is_overdue", lambda _: False)
    model = estimator(C=1e4, kernel="poly", gamma=1.0, max_time=1e-3).fit(X + 3, y)
    objective = next(svm_optimality.judged(model, X + 3, y)).objective
    assert objective <= model.certificate_.primal * (1 + 1e-9) < 1.001e4 * np.abs(y).sum()


def test_newtons_step_heeds_the_clock_between_bends_and_has_lost_no_ground(monkeypatch):
    random, n = np.random.default_rng(0), 60
    rows, slope = random.normal(size=(n, n)), 5 * random.normal(size=n)
    program = Quadratic(rows @ rows.T / n, slope, np.full(n, 0.5), np.arange(n), np.ones(n))
    whole = solve_face(lambda: False, program)
    monkeypatch.setattr("allsvm.solvers.newton.face.WORK_BETWEEN_CHECKS", 0)
    np.testing.assert_array_equal(solve_face(lambda: False, program), whole)
    assert 0 < program.gain(solve_face(lambda: True, program)) < program.gain(whole)


@pytest.mark.parametrize("steps", ["coordinate.ascend", "newton.take_steps"])
def test_a_late_round_begins_no_more_of_its_one_vs_rest_programs(steps, monkeypatch):
    X, y = clouds(3000, 20, 30, 0.3)
    module, name = steps.split(".")
    take, calls = getattr(import_module(f"allsvm.solvers.primal.{module}"), name), []

    def counted(*arguments):
        calls.append(None)
        return take(*arguments)

    monkeypatch.setattr(f"allsvm.solvers.primal.{steps}", counted)
    monkeypatch.setattr(Settings, "is_late", lambda _: bool(calls))
    model = SVC(100, kernel="linear", machine="ovr", max_time=100, n_jobs=1).fit(X, y)
    assert len(calls) == 1
    assert next(judged(model, X, y)).objective <= model.certificate_.primal

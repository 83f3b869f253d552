"""Each test runs on torch's CPU device, and on a CUDA device where there is one."""

import itertools
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from backend_checks import (
    JOINT_MACHINES,
    assert_matches_the_cpu,
    assert_predicts_without,
    weighted_rows,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import blobs, features_of, unified_primal
from scipy import sparse
from sklearn.metrics.pairwise import rbf_kernel

from allsvm import SVC, NotSeparableError
from allsvm.backends.base import BlockRequest
from allsvm.backends.cpu.backend import CpuBackend
from allsvm.backends.rows import TrainingRows
from allsvm.kernels.named import make_kernel
from allsvm.machines import Table
from allsvm.problem.problem import Problem
from allsvm.problem.program import program_of
from allsvm.problem.state import State
from allsvm.runtime.threads import Workers

torch = pytest.importorskip("torch")

from allsvm.backends.torch import backend as torch_backend  # noqa: E402
from allsvm.backends.torch import space as torch_space  # noqa: E402
from allsvm.backends.torch.backend import scan  # noqa: E402

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request):
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # Its threads spin, and crawl when other tests share the cores.
    yield request.param
    torch.set_num_threads(threads)


@pytest.mark.parametrize("machine", JOINT_MACHINES)
def test_each_joint_machine_reaches_the_cpus_optimum(device, machine):
    X, y, weights = weighted_rows()
    model = SVC(machine=machine, backend=f"torch:{device}").fit(X, y, weights)
    assert_matches_the_cpu(model, X, y, weights)


@pytest.mark.parametrize(
    "parameters",
    [
        {"kernel": "linear"},
        {"kernel": "poly", "coef0": 1, "degree": 2},
        {"kernel": "laplacian", "fit_intercept": False},
        {"cache_size": 0.2},
        {"cache_size": 0.001},
        {"precision": "float64", "tol": 1e-5},
    ],
    ids=str,
)
def test_kernels_and_settings_reach_the_cpus_optimum(device, parameters, monkeypatch):
    monkeypatch.setitem(torch_space._VALUES_A_TILE, device, 2**14)  # Many tiles, and ragged ones.
    X, y, weights = weighted_rows()
    X = X + 1e6 * (parameters.get("kernel") != "poly")
    model = SVC(backend=f"torch:{device}", gamma=0.1, **parameters).fit(X, y, weights)
    assert_matches_the_cpu(model, X, y, weights)


def test_scores_are_those_of_the_primal(device):
    X, y = blobs()
    model = SVC(3, gamma=0.2, tol=1e-7, backend=f"torch:{device}").fit(X, y)
    optimum, scores = unified_primal(features_of(rbf_kernel(X, gamma=0.2)), y, 3)
    assert model.certificate_.primal == pytest.approx(optimum, rel=1e-6)
    np.testing.assert_allclose(model.decision_function(X) - model.intercept_, scores, atol=1e-5)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(seed=st.integers(0, 10**6), loss=st.sampled_from(["sum", "max"]))
def test_any_table_and_state_give_the_cpus_violation_and_block(device, seed, loss):
    random = np.random.default_rng(seed)
    X, y = blobs(40, seed=seed)
    costs = random.choice([0, 1, 2], (3, 4)) + [1, 0, 0, 0]
    table = Table(random.integers(-1, 2, (3, 4, 3)), random.normal(size=(3, 4)), costs, loss)
    problem = Problem(program_of(table), np.sort(y), random.choice([0, 0.5, 1.0], 40), True)
    start = State(random.choice([0, 0, 0.1, 5], (40, 4)), random.normal(size=3))
    state, data = start.feasible_for(problem), TrainingRows(make_kernel("rbf"), X, np.argsort(y))
    blocks = []
    with torch_backend.TorchBackend(data, f"torch:{device}", 2**20, False) as on_device:
        for backend in (on_device, CpuBackend(data, Workers(), 2**20)):
            backend.prepare(np.dtype(np.float64))
            backend.reset(problem, state.alpha)
            blocks.append(
                backend.step(None, BlockRequest(state.intercept, np.array([3]), 40, False))
            )
        outputs = on_device.scores.T + on_device.space.put(state.intercept)
        rows = on_device.labels, on_device.row_costs, on_device.alpha
        by_row = scan(on_device.constraints, *rows, outputs)[0].cpu().numpy()
    ours, theirs = blocks
    by_rule = problem.violations(state.alpha, problem.gradients(theirs.scores, state.intercept))
    np.testing.assert_allclose(by_row.clip(-1e6), by_rule.max(axis=1).clip(-1e6), atol=1e-9)
    assert (ours.violation, ours.slackness) == pytest.approx((theirs.violation, theirs.slackness))
    assert 3 in ours.rows and np.array_equal(ours.rows, theirs.rows)
    np.testing.assert_allclose(ours.scores, theirs.scores, atol=1e-12)


def precision_switches():
    """The newer two, and the older two, which torch refuses to read where they disagree."""
    readers = [
        lambda: torch.backends.cuda.matmul.fp32_precision,
        lambda: torch.backends.mkldnn.matmul.fp32_precision,
        lambda: torch.backends.cuda.matmul.allow_tf32,
        torch.get_float32_matmul_precision,
    ]
    for read in readers:
        try:
            yield read()
        except RuntimeError:
            yield "mixed"


@pytest.mark.parametrize("switch", ["medium", "allow_tf32", "tf32", "medium tf32", "autocast"])
def test_reduced_precision_in_the_process_changes_nothing_and_is_kept(device, switch):
    X, y = blobs(1200, 3, 64, spread=4)
    model = SVC(10, backend=f"torch:{device}", precision="float32")
    expected = model.fit(X, y).decision_function(X)
    libraries = torch.backends.cuda.matmul, torch.backends.mkldnn.matmul
    try:
        if "medium" in switch:
            torch.set_float32_matmul_precision("medium")
        if switch == "allow_tf32":
            torch.backends.cuda.matmul.allow_tf32 = True
        if switch == "tf32":
            torch.backends.fp32_precision = "tf32"
        if switch == "medium tf32":
            torch.backends.mkldnn.matmul.fp32_precision = "tf32"
        before, during = list(precision_switches()), set()
        with torch.autocast(device, enabled=switch == "autocast"):
            model.fit(X, y, callback=lambda _: during.update(precision_switches()))
            np.testing.assert_allclose(model.decision_function(X), expected, atol=1e-5)
        assert during <= {"ieee", "none", False, "highest"}
        assert list(precision_switches()) == before
    finally:
        torch.set_float32_matmul_precision("highest")
        for setting in (torch.backends, *libraries):
            setting.fp32_precision = "none"


@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16", "int32"])
def test_tensors_are_accepted_and_left_unchanged(device, dtype):
    X, y = blobs(200)
    rows = torch.tensor(4 * X, device=device).to(getattr(torch, dtype))
    rows.requires_grad_(rows.is_floating_point())
    X, labels = rows.detach().cpu().double().numpy().copy(), torch.tensor(y, device=device)
    expected = SVC().fit(X, y).decision_function(X)
    for backend in ("cpu", f"torch:{device}"):
        model = SVC(backend=backend).fit(rows, labels, torch.ones(200, device=device))
        np.testing.assert_allclose(model.decision_function(rows), expected, atol=1e-2)
        assert model.score(rows, labels) == model.score(X, y)
    np.testing.assert_array_equal(rows.detach().cpu().double(), X)


def test_prediction_checks_its_rows_and_takes_any_form(device):
    X, y = blobs()
    model = SVC(backend=f"torch:{device}").fit(X, y)
    with pytest.raises(ValueError, match="NaN"):
        model.predict(torch.full((2, 4), torch.nan, device=device))
    with pytest.raises(ValueError, match="3 features"):
        model.predict(torch.zeros((2, 3), device=device))
    frozen = np.asfortranarray(X[::-1])[::-1]
    frozen.flags.writeable = False
    for rows in (sparse.csr_array(X), pd.DataFrame(X), frozen, X.tolist()):
        np.testing.assert_allclose(model.decision_function(rows), model.decision_function(X))


def test_overflow_and_overlap_raise_as_on_the_cpu(device):
    X, y = blobs(spread=3)
    with pytest.raises(ValueError, match="poly kernel's values overflow"):
        SVC(kernel="poly", degree=200, gamma=5, backend=f"torch:{device}").fit(X, y)
    with pytest.raises(NotSeparableError):
        SVC(np.inf, kernel="linear", backend=f"torch:{device}").fit(X, y)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"machine": "ovo"}, "'ovo'"),
        ({"machine": "m-rlp"}, "'m-rlp'"),
        ({"kernel": rbf_kernel}, "callable kernel"),
        ({"backend": "torch:cuda:99"}, "torch:cuda:99"),
    ],
)
def test_what_it_cannot_run_is_refused_by_name(parameters, message):
    with pytest.raises(ValueError, match=message):
        SVC(**{"backend": "torch", **parameters}).fit(*blobs())


@pytest.mark.parametrize(("budget", "automatic"), [(2**20, True), (2**40, False), (2**20, False)])
def test_a_gpus_cache_is_sized_by_its_free_memory(monkeypatch, budget, automatic):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (8 * 2**30, 80 * 2**30))
    space = SimpleNamespace(device=torch.device("cuda"), values_a_tile=2**26)
    room = torch_backend.cache_room(space, 4, budget, automatic)
    assert room == budget if budget == 2**20 and not automatic else 4 * 2**30 < room < 7 * 2**30


def test_a_cache_that_the_device_refuses_is_made_smaller(device, monkeypatch):
    empty, granted = torch.empty, []

    def within_a_quota(n_values, **options):
        if n_values > 100_000:
            raise torch.OutOfMemoryError
        granted.append(n_values)
        return empty(n_values, **options)

    monkeypatch.setattr(torch, "empty", within_a_quota)
    X, y, weights = weighted_rows()
    assert_matches_the_cpu(SVC(backend=f"torch:{device}").fit(X, y, weights), X, y, weights)
    assert granted[0] > 50_000


@pytest.mark.parametrize("failing", [{1}, {2}, {4, 5, 9}, range(3, 1000)], ids=str)
def test_the_cache_yields_when_memory_runs_out_during_a_fit(device, monkeypatch, failing):
    tile, calls = torch_space.DeviceSpace.tile, itertools.count(1)

    def crowded(*arguments):
        if next(calls) in failing:
            raise torch.OutOfMemoryError
        return tile(*arguments)

    monkeypatch.setattr(torch_space.DeviceSpace, "tile", crowded)
    (X, y, weights), model = weighted_rows(), SVC(backend=f"torch:{device}")
    if len(failing) > 100:
        with pytest.raises(torch.OutOfMemoryError, match="even without a cache"):
            model.fit(X, y, weights)
    else:
        assert_matches_the_cpu(model.fit(X, y, weights), X, y, weights)


@pytest.mark.parametrize("failing", ["embed", "tile"])
def test_a_device_without_room_leaves_a_prediction_to_the_cpu(device, monkeypatch, failing):
    def crowded(*_):
        raise torch.OutOfMemoryError

    X, y = blobs()
    model = SVC(backend=f"torch:{device}", tol=1e-6).fit(X, y)
    monkeypatch.setattr(torch_space.DeviceSpace, failing, crowded)
    scores = model.decision_function(torch.tensor(X, device=device))
    np.testing.assert_allclose(scores, SVC(tol=1e-6).fit(X, y).decision_function(X), atol=1e-4)


@needs_gpu
def test_a_fit_gives_the_devices_memory_back():
    X, y = blobs(20_000)
    SVC(backend="torch").fit(X[:2000], y[:2000])
    before = torch.cuda.memory_reserved()
    SVC(backend="torch").fit(X, y)
    assert torch.cuda.memory_reserved() < before + 2**27


def test_the_model_predicts_with_the_plain_install(device, tmp_path):
    X, y = blobs()
    model = SVC(backend=f"torch:{device}").fit(X, y)
    model.predict(X)
    assert_predicts_without(["torch"], model, X, tmp_path)

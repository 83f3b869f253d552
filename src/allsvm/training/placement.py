"""Where a fit and a prediction run: `backend` and `n_components`, and what each cannot do."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_random_state

from allsvm.errors import InputError
from allsvm.machines import Part, resolve
from allsvm.runtime.memory import memory
from allsvm.runtime.resources import cache_bytes, thread_count
from allsvm.runtime.threads import Workers, spans
from allsvm.training.dispatch import Resources, optional_backend
from allsvm.training.inputs import Targets, checked_features, is_lazy, is_narrow_map
from allsvm.training.nystroem import Approximation, draw_landmarks
from allsvm.training.train import Job

Finish = Callable[[np.ndarray], np.ndarray]

MAX_COMPONENTS = 20_000
_SHARE_OF_FREE_MEMORY = 0.9


def threads_for(estimator: Any) -> int:
    """A `LocalCluster` sets OMP_NUM_THREADS=1 for its workers in the driver's own environment."""
    is_driver = estimator.backend == "dask" and estimator.n_jobs is None
    return thread_count(-1 if is_driver else estimator.n_jobs)


def cluster_kept_busy(estimator: Any) -> AbstractContextManager[None]:
    """For a whole fit, so that a Dask cluster also outlasts the phases that run on the driver."""
    if estimator.backend == "dask":
        with suppress(InputError):  # A missing cluster is reported after what it could not run.
            client = optional_backend("dask.rows").current_client()
            return optional_backend("dask.busy").kept_busy_for_a_fit(client)
    return nullcontext()


def resources_for(estimator: Any, workers: Workers) -> Resources:
    budget = cache_bytes(estimator.cache_size, workers.count)
    automatic = isinstance(estimator.cache_size, str)
    if not automatic and estimator.backend != "cpu":  # This memory does not limit another's.
        budget = int(estimator.cache_size * 2**20)
    return Resources(workers, budget, estimator.shrinking, estimator.backend, automatic)


def approximation_for(estimator: Any, targets: Targets) -> Approximation | None:
    """None for an exact fit, as that of the linear kernel always is."""
    if estimator.n_components is None or estimator.kernel == "linear":
        return None
    seed = 0 if estimator.random_state is None else estimator.random_state
    random = check_random_state(seed)
    landmarks, candidates = draw_landmarks(targets.weights, estimator.n_components, random)
    in_float64 = estimator.precision == "float64" or estimator.tol < 1e-4
    whitened = resolve(estimator.machine).parts(targets.for_machine())[0].penalty == "l2"
    threads = thread_count(estimator.n_jobs)
    return Approximation(landmarks, threads, in_float64, whitened, candidates if whitened else None)


def check_supported(estimator: Any, job: Job, parts: Sequence[Part]) -> None:
    """Refuse, by name, what the backend or the approximation cannot run."""
    backend, kernel = estimator.backend, job.kernel
    if backend == "cpu" and job.approximation is None:
        return
    machine = f"the machine {estimator.machine!r}"
    is_lp = any(part.penalty == "l1" for part in parts)
    if backend == "cpu":
        if kernel.is_indefinite and not is_lp:
            raise ValueError(
                f"n_components cannot approximate this {kernel.name} kernel, which is not positive "
                "semi-definite. Leave it out."
            )
        _check_room_for_features(job, parts)
        return
    for refused, what in (
        (job.approximation is not None, "n_components"),
        (is_lp, f"{machine}, a linear program"),
        (len(parts) > 1, f"{machine}, which is {len(parts)} separate programs"),
        (kernel.is_given, f"a {kernel.name} kernel"),
        (backend != "dask" and sparse.issparse(job.X), "sparse input"),
    ):
        if refused:
            raise ValueError(f'backend="{backend}" cannot run {what}. Use backend="cpu".')


def _check_room_for_features(job: Job, parts: Sequence[Part]) -> None:
    assert job.approximation is not None
    count, sizes = len(job.approximation.landmarks), np.bincount(job.targets.labels)
    if count > MAX_COMPONENTS:
        raise ValueError(f"n_components can be {MAX_COMPONENTS:,} at most; found {count:,}.")
    # A part that sees only some classes works on a copy of their rows.
    copied = sorted(sizes[list(part.classes or ())].sum() for part in parts)
    n_rows = int(sizes.sum() + sum(copied[-job.approximation.threads :]))
    room = _SHARE_OF_FREE_MEMORY * memory().free
    if 4 * count * n_rows > room:
        raise ValueError(
            f"n_components={count} needs {4e-9 * count * n_rows:,.1f} GB for these rows, and "
            f"there is room for {room / 1e9:,.1f}. Use {int(room / (4 * n_rows))} components at "
            "most, or fewer rows."
        )


def evaluate(estimator: Any, X: Any, finish: Finish) -> Any:
    """`finish` of the model's outputs at the rows of X: a lazy array for a Dask collection."""
    if type(X) is not np.ndarray:
        if is_lazy(X):
            return _evaluate_lazily(estimator, X, finish)
        if is_narrow_map(X) and X.size > 2**22:
            pieces = spans(len(X), max(1, 2**21 // X.shape[1]))
            return np.concatenate([evaluate(estimator, np.asarray(X[at]), finish) for at in pieces])
    model = estimator.model_
    if estimator.backend.startswith("torch") and _has_torch():
        on_device = optional_backend("torch.model").evaluator(model, estimator.backend, X)
        if on_device is not None:
            return on_device(checked_features(estimator, X, reset=False, keep_tensor=True), finish)
    X = checked_features(estimator, X, reset=False)
    return model.evaluate(X, finish, thread_count(estimator.n_jobs))


@cache
def _has_torch() -> bool:
    return find_spec("torch") is not None


def _evaluate_lazily(estimator: Any, X: Any, finish: Finish) -> Any:
    rows = optional_backend("dask.rows")
    example = checked_features(estimator, rows.example_row(X), reset=False)
    return rows.evaluate_by_chunk(X, estimator.model_, finish, example)

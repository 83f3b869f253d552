"""What every backend must do."""

import subprocess
import sys

import numpy as np
from reference import blobs
from sklearn.base import clone

import allsvm

JOINT_MACHINES = ["unified", "guermeur", "crammer-singer", "lee-lin-wahba", "ovr", "ecoc"]
JOINT_MACHINES += ["ats", "atm", "adm", "mmr", "reinforced", "ordinal"]


def weighted_rows(n_rows=1700):
    X, y = blobs(n_rows, 4, 5, spread=1.2)
    return X, y, np.random.default_rng(0).choice([0, 0.5, 1, 2], n_rows, p=[0.05, 0.3, 0.4, 0.25])


def assert_matches_the_cpu(model, X, y, weights=None):
    """Both certificates bound one optimum, and the scores agree."""
    on_cpu = clone(model).set_params(backend="cpu", warm_start=False).fit(X, y, weights)
    ours, theirs = model.certificate_, on_cpu.certificate_
    assert ours.converged and ours.gap < 10 * model.tol
    assert max(ours.dual, theirs.dual) <= min(ours.primal, theirs.primal) * (1 + 1e-9)
    expected = on_cpu.decision_function(X)
    np.testing.assert_allclose(
        model.decision_function(X), expected, atol=20 * model.tol * max(1, expected.std())
    )


def assert_predicts_without(packages, model, X, folder):
    """From its file and from a pickle, in a process that cannot import these packages."""
    import pickle

    allsvm.save(model, folder / "model.allsvm")
    (folder / "model.pickle").write_bytes(pickle.dumps(model))
    np.save(folder / "X.npy", X)
    script = f"""
import importlib.machinery, pickle, sys

class Without(importlib.machinery.PathFinder):
    @classmethod
    def find_spec(cls, name, *rest):
        return None if name in {packages!r} else super().find_spec(name, *rest)

sys.meta_path[sys.meta_path.index(importlib.machinery.PathFinder)] = Without
import allsvm, numpy as np
models = allsvm.load("model.allsvm"), pickle.load(open("model.pickle", "rb"))
np.save("scores.npy", [model.decision_function(np.load("X.npy")) for model in models])
assert not set({packages!r}) & set(sys.modules)
try:
    models[1].fit([[0.0], [1.0]], [0, 1])
except ValueError as error:
    print(error)
"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert f'pip install ".[{packages[0]}]"' in done.stdout
    for scores in np.load(folder / "scores.npy"):
        np.testing.assert_allclose(scores, model.decision_function(X), atol=1e-4)

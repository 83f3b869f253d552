"""`predict` and `info` work from a file's plain parts, and answer as the estimators do."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from command_line import run_fixture  # noqa: F401
from numpy.testing import assert_allclose
from sklearn.datasets import make_blobs
from sklearn.pipeline import make_pipeline

import allsvm
from allsvm import SVC, TableEncoder, svm

X, CODES = make_blobs(60, n_features=2, centers=3, cluster_std=4, random_state=1)
y = np.array(["ash", "elm", "oak"])[CODES]
TABLE = pd.DataFrame(X, columns=["u", "v"]).assign(
    kind=np.resize(["é", "b"], 60), note=np.resize(["so big", "very, very wee", "big"], 60)
)
SLOW = ("sklearn", "matplotlib", "bs4", "openpyxl", "scipy.stats", "scipy.optimize")
SLOW += ("allsvm.solvers", "allsvm.estimators", "allsvm.tuning", "allsvm.training.train")


def imported_by(code, *packages):
    script = f"{code}\nimport sys\nprint('MODULES', *sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return sorted(set(done.stdout.split("MODULES")[-1].split()) & set(packages))


def test_predict_and_info_import_neither_scikit_learn_nor_the_solvers(run):
    TABLE.to_csv("rows.csv", index=False)
    lines = ["from allsvm.cli import main"]
    for number, (estimator, target, options) in enumerate(
        [
            (SVC(probability=True, machine="ovo"), y, ["--proba", "--abstain"]),
            (SVC(kernel="linear"), y, ["--top", "2"]),
            (svm.SVR(), X[:, 0], []),
        ]
    ):
        model = make_pipeline(TableEncoder(text=["note"]), estimator).fit(TABLE, target)
        allsvm.save(model, f"model{number}")
        lines.append(f"assert main({['predict', f'model{number}', 'rows.csv', *options]}) == 0")
        lines.append(f"assert main(['info', 'model{number}']) == 0")
    assert imported_by("\n".join(lines), *SLOW) == []


def test_help_imports_no_numerical_package():
    code = "from allsvm.cli import main\nmain(['--help'])\nmain(['train', '--help'])"
    assert imported_by(code, "numpy", "pandas", "numba", "scipy") == []


def test_the_estimators_import_nothing_for_files_or_pictures():
    code = "from allsvm import SVC\nfrom allsvm.svm import SVC"
    others = ("matplotlib", "bs4", "typer", "jinja2", "highspy", "allsvm.data", "allsvm.modelfile")
    assert imported_by(code, *others) == []


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "model",
    [
        SVC(probability=True, decision_function_shape="ovo"),
        SVC(machine="ovo"),
        svm.SVC(probability=True),
        svm.NuSVC(break_ties=True),
        svm.LinearSVC(),
        svm.LinearSVC(penalty="l1"),
        svm.OneClassSVM(),
    ],
    ids=str,
)
def test_the_command_gives_the_estimators_answers(model, n_classes, run):
    allsvm.save(model.fit(X, np.unique(y)[CODES % n_classes]), "model")
    TABLE[["u", "v"]].to_csv("rows.csv", index=False)
    found = run("predict model rows.csv --top 1").csv
    assert found.prediction.tolist() == list(map(str, model.predict(X)))
    values = getattr(model, "predict_proba", model.decision_function)(X)
    best = np.abs(values) if values.ndim == 1 else values.max(axis=1)
    assert_allclose(found.iloc[:, -1].astype(float), best, 1e-6)
    assert "Size" in run("info model").out

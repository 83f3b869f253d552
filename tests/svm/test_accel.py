"""allsvm.accel, and scikit-learn's own tests of its SVMs under it."""

import pickle
import subprocess
import sys
from fnmatch import fnmatchcase
from xml.etree import ElementTree

import pytest
import sklearn.calibration
import sklearn.svm
from reference import blobs

from allsvm import accel, svm

# Those of scikit-learn's tests that may fail, by the reason. Some exist only in some versions.
KNOWN_DIFFERENCES = {
    "probability=True is kept, so nothing warns that it will go.": [
        "test_probability_raises_futurewarning*",
        "test_svc_nusvc_probA_probB_deprecated*",
    ],
    "One or two rounds solve the problem, so max_iter has nothing to warn of.": [
        "test_libsvm_convergence_warnings*",
        "test_linear_svm_convergence_warnings*",
        "test_timeout*",
    ],
    "It wants numbers that are equal to the last bit, and ours agree to twelve digits.": [
        "test_libsvm_parameters",
        "test_custom_kernel_not_array_input*",
    ],
    "It wants a kernel in two forms to agree far within tol, and they take different steps.": [
        "test_precomputed",
        "test_svc_clone_with_callable_kernel",
    ],
    "It changes private attributes of LIBSVM's wrapper.": [
        "test_tweak_params",
        "test_svc_raises_error_internal_representation",
    ],
    "The same error, in other words.": ["test_svc_nonfinite_params*"],
    "A kernel function that returns the wrong shape is refused by fit, not only by predict.": [
        "test_svr_errors"
    ],
    "A model of dense rows also predicts sparse ones, where scikit-learn refuses.": [
        "test_bad_input*"
    ],
    "With this nu the optimum is w = 0. LIBSVM divides by rounding errors, and we say so.": [
        "test_n_iter_libsvm*NuSVC*"
    ],
    "All scores are intercepts, so the tie that it wants depends on the solver's last digits.": [
        "test_svc_ovr_tie_breaking*"
    ],
}


def run_accelerated(*arguments, folder):
    command = [sys.executable, "-m", "allsvm.accel", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_nine_in_ten_of_scikit_learns_tests_pass_and_the_rest_are_known(tmp_path):
    modules = ["sklearn.svm.tests.test_svm", "sklearn.svm.tests.test_sparse"]
    options = ["-q", "--tb=line", "-p", "no:cacheprovider", "--junitxml=report.xml"]
    done = run_accelerated("-m", "pytest", *options, "--pyargs", *modules, folder=tmp_path)
    cases = list(ElementTree.parse(tmp_path / "report.xml").iter("testcase"))
    failed = [case.get("name") for case in cases if {"failure", "error"} & {c.tag for c in case}]
    n_skipped = sum(case.find("skipped") is not None for case in cases)
    known = [pattern for patterns in KNOWN_DIFFERENCES.values() for pattern in patterns]
    unknown = [name for name in failed if not any(fnmatchcase(name, each) for each in known)]
    assert not unknown, done.stdout
    assert len(failed) + n_skipped <= 0.1 * len(cases) and len(cases) > 200
    assert "test_tweak_params" in failed, "They ran on scikit-learn's own classes."


def test_patch_and_unpatch_exchange_the_classes_and_leave_models_whole():
    X, y = blobs()
    theirs = sklearn.svm.SVC().fit(X, y)
    accel.load_ipython_extension(None)
    try:
        accel.patch()
        assert all(getattr(sklearn.svm, name) is getattr(svm, name) for name in svm.__all__)
        assert sklearn.calibration.LinearSVC is svm.LinearSVC
        assert type(pickle.loads(pickle.dumps(theirs))) is type(theirs)
        pickled = pickle.dumps(sklearn.svm.SVC().fit(X, y))
    finally:
        accel.unpatch()
    assert sklearn.svm.SVC is type(theirs)
    assert sklearn.calibration.LinearSVC is sklearn.svm.LinearSVC is not svm.LinearSVC
    assert pickle.loads(pickled).certificate_.converged


SCRIPT = """
import sys
from joblib import Parallel, delayed
from sklearn.svm import SVC
import allsvm.accel, neighbour

def home():
    from sklearn.svm import SVR
    return SVR.__module__

def in_workers(task):
    return {name.split(".")[0] for name in Parallel(2)(delayed(task)() for _ in range(4))}

print(__name__, sys.argv[1:], SVC.__module__.split(".")[0], in_workers(neighbour.home))
allsvm.accel.unpatch()
print(in_workers(home))
allsvm.accel.patch()
print(in_workers(home))
sys.exit(3)
"""


def test_a_script_gets_its_arguments_its_neighbours_and_patched_workers(tmp_path):
    (folder := tmp_path / "project").mkdir()
    (folder / "script.py").write_text(SCRIPT)
    (folder / "neighbour.py").write_text(
        "from sklearn.svm import NuSVC\ndef home(): return NuSVC.__module__"
    )
    done = run_accelerated("project/script.py", "-m", "--help", folder=tmp_path)
    assert done.stdout.splitlines() == [
        "__main__ ['-m', '--help'] allsvm {'allsvm'}",
        "{'sklearn'}",
        "{'allsvm'}",
    ], done.stderr
    assert done.returncode == 3


@pytest.mark.parametrize("arguments", [[], ["absent.py"], ["-m", "absent"]])
def test_nothing_to_run_is_a_usage_error(arguments, tmp_path):
    done = run_accelerated(*arguments, folder=tmp_path)
    assert done.returncode == 2 and "usage:" in done.stderr

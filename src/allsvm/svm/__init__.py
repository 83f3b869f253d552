"""The estimators of `sklearn.svm`, which solve the same programs sooner and with a certificate.

Each is a subclass of its namesake, whose parameters and attributes it has. Each adds:

n_jobs : int or None
    Threads. None takes every core that the process may use, or OMP_NUM_THREADS.
max_time : float or None
    A limit in seconds. A fit that reaches it warns, and is usable.
backend : "cpu", "torch", "torch:DEVICE" or "dask"
    `SVC` and `NuSVC` leave the CPU only with two classes.
n_components : int or None
    Approximate the kernel with this many Nyström features. A linear model ignores it, and `NuSVC`
    lacks it.
certificate_
    `primal` and `dual` bounds on the optimum, their `gap`, the `violation`, and `converged`.
familiarity(X), is_familiar(X)
    Whether rows are like the training rows.

`verbose` shows a progress bar. `max_iter` and `n_iter_` count rounds, each of many steps.
"""

from sklearn.svm import l1_min_c

from allsvm.svm.classifiers import SVC, NuSVC
from allsvm.svm.linear import LinearSVC, LinearSVR
from allsvm.svm.one_output import SVR, NuSVR, OneClassSVM

ESTIMATORS = (SVC, NuSVC, SVR, NuSVR, OneClassSVM, LinearSVC, LinearSVR)

__all__ = ["SVC", "SVR", "LinearSVC", "LinearSVR", "NuSVC", "NuSVR", "OneClassSVM", "l1_min_c"]

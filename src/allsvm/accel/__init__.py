"""Puts the estimators of `allsvm.svm` in the place of `sklearn.svm`'s, with no edit to a script.

python -m allsvm.accel script.py        or -m module
%load_ext allsvm.accel                  in IPython and Jupyter
allsvm.accel.patch()                    before any `from sklearn.svm import ...`
"""

from typing import Any

from allsvm.accel.switch import patch, unpatch

__all__ = ["patch", "unpatch"]


def load_ipython_extension(shell: Any) -> None:
    patch()


def unload_ipython_extension(shell: Any) -> None:
    unpatch()

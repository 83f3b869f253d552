"""A newcomer's first fits, with the `SVC` of each module that is named, such as sklearn.svm."""

import sys
from importlib import import_module

from sklearn.datasets import load_breast_cancer, load_digits, load_iris, make_classification
from sklearn.model_selection import cross_val_score, train_test_split
from sklearn.preprocessing import scale

tables = [
    load_iris(return_X_y=True),
    load_breast_cancer(return_X_y=True),
    make_classification(4000, 20, n_informative=10, n_classes=4, class_sep=3, random_state=0),
]
pixels, digits = load_digits(return_X_y=True)
problems = [(scale(X), y) for X, y in tables] + [(pixels, digits), (pixels / 16, digits > 4)]

for module in sys.argv[1:]:
    SVC = import_module(module).SVC
    for X, y in problems:
        X, X_new, y, y_new = train_test_split(X, y, random_state=0)
        for kernel in "rbf", "linear", "poly":
            assert SVC(kernel=kernel).fit(X, y).score(X_new, y_new) > 0.8
    assert cross_val_score(SVC(), pixels.astype("uint8"), digits, n_jobs=2).mean() > 0.9

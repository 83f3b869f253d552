"""The support vectors of an estimator of `allsvm.svm`, as plain data."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Support:
    """What scikit-learn's attributes are derived from, when they are first read.

    counts : (classes that had weight,), of the support vectors
    vectors : (support vectors, features), or None in a linear model from a file
    coefficients : (outputs, support vectors), dense or CSR
    is_sparse : whether X was
    """

    counts: np.ndarray
    vectors: Any
    coefficients: Any
    is_sparse: bool

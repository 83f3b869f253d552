"""The survey's workloads. A seed draws the data, its size and scaling, and the parameters."""

import math
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import datasets
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import MinMaxScaler, StandardScaler, normalize
from workloads import Workload

FEWEST_ROWS, MOST_ROWS, MOST_LINEAR_ROWS, MOST_TEST_ROWS = 300, 30_000, 200_000, 5_000
KERNELS = {"rbf": 0.55, "linear": 0.2, "poly": 0.2, "sigmoid": 0.05}
FILES = [
    "abalone",
    "adult",
    "california",
    "cpuact",
    "debian-sections",
    "diamonds",
    "dna",
    "house-votes",
    "letter",
    "magic",
    "mammography",
    "pendigits",
    "satimage",
    "shuttle",
    "usps",
    "vehicle",
]
# The features of these share a unit, so they may go unscaled.
ONE_UNIT = {"dna", "house-votes", "letter", "pendigits", "satimage", "usps", "blobs", "moons"}
NEVER_SCALED = {"debian-sections", "embeddings"}


def _blobs(n_rows, random):
    n_features, n_classes = random.integers(2, 51), random.integers(2, 21)
    spread, seed = random.uniform(1, 10), random.integers(2**31)
    return datasets.make_blobs(
        n_rows, n_features, centers=int(n_classes), cluster_std=spread, random_state=seed
    )


def _moons(n_rows, random):
    noise, seed = random.uniform(0.1, 0.4), random.integers(2**31)
    return datasets.make_moons(n_rows, noise=noise, random_state=seed)


def _classification(n_rows, random, redundant):
    n_features = int(random.integers(20, 101))
    return datasets.make_classification(
        n_rows,
        n_features,
        n_informative=2 * n_features // 5,
        n_redundant=2 * n_features // 5 * redundant,
        n_classes=int(random.choice([2, 2, 3, 5, 10])),
        random_state=random.integers(2**31),
    )


def _noise(n_rows, random):
    X = random.normal(size=(n_rows, random.integers(5, 51)))
    return X, random.integers(random.integers(2, 6), size=n_rows)


def _clouds(n_rows, random, n_features, n_classes, distance):
    centres = distance / math.sqrt(2 * n_features) * random.normal(size=(n_classes, n_features))
    y = random.integers(n_classes, size=n_rows)
    return centres[y] + random.normal(size=(n_rows, n_features)), y


def _embeddings(n_rows, random):
    shape = random.choice([128, 384, 768]), random.integers(2, 51)
    X, y = _clouds(n_rows, random, *shape, distance=random.uniform(4, 8))
    return normalize(X), y


def _wide(n_rows, random):
    return _clouds(n_rows, random, 40_000, random.integers(2, 6), distance=random.uniform(6, 12))


# name: (a function of the number of rows, the most training rows)
GENERATED = {
    "blobs": (_blobs, MOST_LINEAR_ROWS),
    "moons": (_moons, MOST_LINEAR_ROWS),
    "classification": (partial(_classification, redundant=False), MOST_LINEAR_ROWS),
    "redundant": (partial(_classification, redundant=True), MOST_LINEAR_ROWS),
    "noise": (_noise, MOST_LINEAR_ROWS),
    "embeddings": (_embeddings, 50_000),
    "wide": (_wide, FEWEST_ROWS),
}


@lru_cache(maxsize=1)
def draw(seed: int, folder: Path, estimator: str = "SVC") -> tuple[str, Workload]:
    """A description and the workload. `folder` holds the `FILES`, as .csv or .csv.gz."""
    random = np.random.default_rng(seed)
    source = str(random.choice([*FILES, *GENERATED]))
    kernel = str(random.choice(list(KERNELS), p=list(KERNELS.values())))
    kernel = "linear" if estimator.startswith("Linear") else kernel
    # The kernel peers of the other estimators would all be stopped on more rows.
    takes_many = kernel == "linear" and estimator in ("SVC", "LinearSVC", "LinearSVR")
    most, is_regression = MOST_LINEAR_ROWS if takes_many else MOST_ROWS, estimator.endswith("R")
    X, y, n_rows = _rows(source, most, random, folder, is_regression)
    scaling = _scaling(source, random)
    if source == "debian-sections":
        X = TfidfVectorizer(sublinear_tf=True).fit(X[:n_rows]).transform(X)
    elif scaling != "unscaled":
        scaler = StandardScaler() if scaling == "standard" else MinMaxScaler((-1, 1))
        X = np.ascontiguousarray(scaler.fit(X[:n_rows]).transform(X))
    parameters = _parameters(kernel, X[:n_rows], random)
    parameters = _for_estimator(parameters, estimator, y[:n_rows], random)
    if is_regression:
        y = _values(y, random)
    shown = (f"{k}={v:.3g}" if isinstance(v, float) else f"{k}={v}" for k, v in parameters.items())
    size = f"{n_rows}×{X.shape[1]}"
    size += f", {len(np.unique(y[:n_rows]))} classes" if estimator.endswith("C") else ""
    name = f"{source} {size}, {scaling}, {' '.join(shown)}"
    return name, Workload(X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:], parameters)


def _log_uniform(low, high, random):
    return math.exp(random.uniform(math.log(low), math.log(high)))


def _rows(source, most, random, folder, keeps_values):
    """X, y, and how many of their rows are for training. The rest are for testing."""
    if source in GENERATED:
        make, available = GENERATED[source]
        n_rows = round(_log_uniform(FEWEST_ROWS, min(most, available), random))
        return *make(n_rows + min(n_rows, MOST_TEST_ROWS), random), n_rows
    X, y = from_file(source, folder, random, keeps_values)
    available = len(y) - min(len(y) // 5, MOST_TEST_ROWS)
    n_rows = round(_log_uniform(FEWEST_ROWS, min(most, available), random))
    taken = random.permutation(len(y))[: n_rows + MOST_TEST_ROWS]
    return X[taken], y[taken], n_rows


def from_file(name, folder, random, keeps_values=False):
    """X and y. A `target` is cut into a random number of quantiles, unless it `keeps_values`."""
    path = next(folder.glob(f"{name}.csv*"))
    table = pd.read_csv(path, keep_default_na=False, na_values=[""])
    if "target" in table and keeps_values:
        y = table.pop("target").to_numpy(np.float64)
    elif "target" in table:
        n_classes = int(random.integers(5, 13))
        y = pd.qcut(table.pop("target"), n_classes, labels=False, duplicates="drop").to_numpy()
    else:
        y = pd.factorize(table.pop("class"), sort=True)[0]
    if "text" in table:
        return table["text"].fillna("").to_numpy(object), y
    table = pd.get_dummies(table).astype(np.float64)
    return np.ascontiguousarray(table.fillna(table.median())), y


def _scaling(source, random):
    scaling = str(random.choice(["standard", "range", "unscaled"], p=[0.7, 0.15, 0.15]))
    if source in NEVER_SCALED:
        return "unscaled"
    return "standard" if scaling == "unscaled" and source not in ONE_UNIT else scaling


def _parameters(kernel, X, random):
    C = 1.0 if random.random() < 1 / 3 else _log_uniform(0.01, 1000, random)
    parameters = {"kernel": kernel, "C": C}
    if kernel == "poly":
        parameters |= {"degree": int(random.integers(2, 4)), "coef0": float(random.integers(2))}
    if kernel != "linear" and random.random() < 0.5:
        variance = X.multiply(X).mean() - X.mean() ** 2 if sparse.issparse(X) else X.var()
        parameters["gamma"] = _log_uniform(0.1, 10, random) / float(X.shape[1] * variance)
    if random.random() < 0.2:
        parameters["class_weight"] = "balanced"
    return parameters


def _for_estimator(parameters, estimator, y, random):
    """ν is 0.5 in half of the draws, but never over 0.9 of what the classes' sizes allow."""
    if estimator == "SVC":
        return parameters
    unknown = {"kernel"} if estimator.startswith("Linear") else set()
    unknown |= set() if estimator == "LinearSVC" else {"class_weight"}
    unknown |= {"C"} if estimator in ("NuSVC", "OneClassSVM") else set()
    parameters = {name: value for name, value in parameters.items() if name not in unknown}
    if estimator in ("NuSVC", "NuSVR", "OneClassSVM"):
        parameters["nu"] = 0.5 if random.random() < 0.5 else _log_uniform(0.05, 0.7, random)
    if estimator == "NuSVC":
        counts = np.unique(y, return_counts=True)[1]
        most = 2 * counts.min() / (counts.min() + counts.max())
        parameters["nu"] = min(parameters["nu"], 0.9 * float(most))
    return parameters


def _values(y, random):
    """Standardised. Classes become a random value each, plus noise."""
    if y.dtype.kind != "f":
        y = random.normal(size=y.max() + 1)[y]
        y = y + 0.3 * y.std() * random.normal(size=len(y))
    return (y - y.mean()) / y.std()

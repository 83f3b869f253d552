"""Which equal rows are copies of one observation, and which are equal by chance.

Chance makes near copies too: rows that differ in one cell. Two yes/no columns or a party-line vote
give many of those, and a file pasted twice gives none. Nor does chance repeat many rows exactly
as often as each other.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer

from allsvm.kernels.given import as_given
from allsvm.runtime.deadline import check_time
from allsvm.runtime.threads import tasks
from allsvm.training.targets import Targets, unlabelled
from allsvm.training.user_arrays import is_on_cluster, on_host, per_row, row_width

# Too few rows, or values in a column, to tell much from.
_FEW = 16
# New data is sure to repeat a row that stands out with this share of it, such as a blank reading.
_COMMON_SHARE = 0.1
# More rows would judge a share more closely, and take longer.
_SAMPLE_ROWS = 1000


def find_copies(X: Any, targets: Targets, is_kernel: bool = False) -> np.ndarray | None:
    """`copy_numbers`, or None if no row has a copy."""
    copies = copy_numbers(X, targets, is_kernel)
    return copies if len(np.unique(copies)) < len(copies) else None


def find_copies_in_table(X: Any, kinds: Mapping[str, str], targets: Targets) -> np.ndarray | None:
    """By the feature columns of a table that is not yet encoded. `kinds` is empty for a matrix."""
    return find_copies(_table_as_numbers(X[list(kinds)], kinds) if kinds else X, targets)


def count_copies_of(known: Any, X: Any) -> int:
    """How many rows of X are copies of `known` rows. Both are features, dense or sparse."""
    with np.errstate(over="ignore"):  # Two programs may read a number's last digit differently.
        known, X = (rows.astype(np.float32) for rows in (known, X))
    if not np.isin(per_row(X, row_hashes), per_row(known, row_hashes)).any():
        return 0
    if sparse.issparse(known) or sparse.issparse(X):
        both = sparse.vstack([sparse.csr_array(known), sparse.csr_array(X)], format="csr")
    else:
        both = np.vstack([known, X])
    copies = copy_numbers(both, unlabelled(None, both.shape[0]))
    return int(np.isin(copies[known.shape[0] :], copies[: known.shape[0]]).sum())


def copy_numbers(X: Any, targets: Targets, is_kernel: bool = False) -> np.ndarray:
    """A number for each row, which only its copies share. It goes by content, not by position.

    Labels are not compared: a copy with another label misleads a score as well.
    """
    X, rows = X if is_kernel else _as_numbers(X), np.sort(targets.rows)
    keys = _first_at_distance_zero(X, rows) if is_kernel else per_row(X, row_hashes)[rows]
    _, first, kinds, counts = np.unique(keys, True, True, True)
    is_common = counts > max(_FEW, _COMMON_SHARE * len(rows), 2 * np.median(counts))
    surplus = np.where(is_common, 0, counts - 1)
    distinct = rows[first]
    if surplus.any() and (
        _are_categories(X, distinct, int(targets.present.sum()))
        or _may_be_chance(X, distinct, surplus, is_kernel)
    ):
        surplus[:] = 0
    numbers = len(counts) + np.arange(X.shape[0])
    numbers[rows] = np.where(surplus[kinds] == counts[kinds] - 1, kinds, numbers[rows])
    return numbers


def copies_note(copies: np.ndarray, are_kept_whole: bool) -> str:
    count = len(copies) - len(np.unique(copies))
    found = "1 row is a copy of another" if count == 1 else f"{count:,} rows are copies of others"
    if are_kept_whole:
        return f"{found}. No split has a row on one side and its copy on the other."
    return (
        f"{found}, and the given groups or splits put copies on both sides. The score holds only "
        "for new data that repeats these rows."
    )


def row_hashes(rows: Any) -> np.ndarray:
    """Whole-number sums, which no rounding can part. Dense and sparse rows hash alike."""
    if sparse.issparse(rows):
        return _cell_hashes(rows) @ np.ones(rows.shape[1], np.uint64)
    return _bits(rows) @ _factors(np.arange(rows.shape[1]))


def _bits(values: np.ndarray) -> np.ndarray:
    raw = np.add(values, 0.0, dtype=np.float64).view(np.uint64)  # The sum makes −0 into 0.
    # Stirred, as whole numbers and signs differ only in high bits, which a product would lose.
    raw ^= raw >> 32
    raw *= np.uint64(0x9E3779B97F4A7C15)
    return raw ^ (raw >> 29)


def _factors(columns: np.ndarray) -> np.ndarray:
    return pd.util.hash_array(columns.astype(np.int64) + 1) | 1


def _cell_hashes(rows: Any) -> sparse.csr_array:
    hashes = _bits(rows.data) * _factors(rows.indices)
    return sparse.csr_array((hashes, rows.indices, rows.indptr), rows.shape)


def _as_numbers(X: Any) -> Any:
    """Rows of any form as a matrix whose rows are equal where theirs are."""
    X = on_host(as_given(X))
    if sparse.issparse(X):
        return sparse.csr_array(X)
    if is_on_cluster(X):
        return X
    try:
        if isinstance(X, pd.DataFrame):
            return _table_as_numbers(X, {})
        array = np.asarray(X)
        rows = array.reshape(len(array), -1)
        if array.dtype.kind in "biuf":
            return rows
        if array.ndim == 1:
            return pd.util.hash_array(pd.factorize(array)[0])[:, None]
        return _table_as_numbers(pd.DataFrame(rows), {})
    except (TypeError, ValueError):  # Objects that only a user's own kernel can compare.
        return np.arange(len(X))[:, None]


def _table_as_numbers(table: pd.DataFrame, kinds: Mapping[Any, str]) -> Any:
    if all(dtype == np.float64 for dtype in table.dtypes):
        return table.to_numpy()
    numbers, widths = np.ones(table.shape), np.ones(table.shape[1], np.int64)
    places = np.zeros(table.shape, np.int64)
    for at, (name, column) in enumerate(table.items()):
        if kinds.get(name) == "text":  # Like a measurement, a text does not recur by luck.
            numbers[:, at] = pd.util.hash_array(_by_words(column))
        elif column.dtype.kind in "biuf":
            numbers[:, at] = column.to_numpy(np.float64, na_value=np.nan)
        elif column.dtype.kind in "mM":
            numbers[:, at] = column.astype("int64")
        else:
            places[:, at], values = pd.factorize(column, use_na_sentinel=False)
            widths[at] = len(values)
    if (widths == 1).all():
        return numbers
    # Categories are one-hot encoded, as their values have no order.
    places += np.cumsum(widths) - widths
    starts = np.arange(len(table) + 1) * table.shape[1]
    return sparse.csr_array((numbers.ravel(), places.ravel(), starts), (len(table), widths.sum()))


def _by_words(texts: pd.Series) -> np.ndarray:
    """A number for each text, the same for texts that differ only in case and punctuation."""
    codes, distinct = pd.factorize(texts, use_na_sentinel=False)
    words = CountVectorizer().build_analyzer()
    return pd.factorize(pd.Series([" ".join(words(str(text))) for text in distinct]))[0][codes]


def _are_categories(X: Any, distinct: np.ndarray, n_classes: int) -> bool:
    """Whether the rows are a handful of kinds, of which each would be missed if held out."""
    if len(distinct) < 2 * n_classes or len(distinct) >= _FEW:
        return len(distinct) < 2 * n_classes
    values = np.sort(sparse.csr_array(X[distinct]).astype(np.float64).toarray(), axis=0)
    n_values = 1 + np.count_nonzero(np.diff(values, axis=0), axis=0)
    return int(np.sum(n_values >= 5)) < 2


def _may_be_chance(X: Any, distinct: np.ndarray, surplus: np.ndarray, is_kernel: bool) -> bool:
    """Whether near copies are at least half as common as equal rows."""
    if not is_kernel and _has_spike(surplus) and not _fills_grid(X, distinct):
        return False
    equal_share = max(np.mean(surplus > 0), surplus.sum() / (surplus.sum() + len(distinct)))
    near_share = _near_share_in_kernel if is_kernel else _near_share
    return bool(2 * near_share(X, _spaced(np.repeat(distinct, surplus)), distinct) >= equal_share)


def _has_spike(surplus: np.ndarray) -> bool:
    """Whether far more rows occur k times than k − 1 and k + 1 times.

    In a random sample from any distribution the counts are a mixture of Poisson's, so the middle
    number is at most about 1.2 times the geometric mean of the other two.
    """
    rows = np.append(np.bincount(surplus), 0)
    neighbours = np.sqrt((rows[:-2] + 4.0) * (rows[2:] + 4.0))
    return bool((rows[1:-1] >= np.maximum(_FEW, 2 * neighbours)).any())


def _fills_grid(X: Any, distinct: np.ndarray) -> bool:
    """Whether most combinations of the columns' values occur, as in a replicated experiment."""
    sample = X[_spaced(distinct)]
    least = _least_values(sample)
    cells = sparse.csc_array(sample if least is None else sample - least)
    cells.eliminate_zeros()
    combinations, levels, is_set = 1, 0, np.zeros(cells.shape[0], bool)
    for column in np.flatnonzero(np.diff(cells.indptr)):
        at = slice(*cells.indptr[column : column + 2])
        # Neighbours that are never set together are one category, one-hot encoded.
        if is_set[cells.indices[at]].any():
            combinations, levels = combinations * (levels + (not is_set.all())), 0
            is_set[:] = False
        is_set[cells.indices[at]] = True
        levels += len(np.unique(cells.data[at]))
        if combinations * (levels + (not is_set.all())) >= 2 * len(distinct):
            return False
    return True


def _least_values(sample: Any) -> np.ndarray | None:
    """Counted from these, a one-hot category is one cell, even when scaled. None if sparse."""
    return None if sparse.issparse(sample) else np.fmin.reduce(sample).astype(np.float64)


def _spaced(rows: np.ndarray) -> np.ndarray:
    return rows[:: 1 + len(rows) // _SAMPLE_ROWS]


def _near_share(X: Any, repeated: np.ndarray, distinct: np.ndarray) -> float:
    """The share of the `repeated` rows' cells in which alone some other row differs from them.

    In a column of many values it must differ by one step, as rows share the others by mere luck.
    """
    sample = X[_spaced(distinct)]
    least = _least_values(sample)

    def cells_of(rows: Any) -> sparse.csr_array:
        cells = sparse.csr_array(rows if least is None else rows - least, copy=least is None)
        cells.eliminate_zeros()
        return cells

    def without_each_cell(cells: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
        hashes = _cell_hashes(cells)
        whole = hashes @ np.ones(cells.shape[1], np.uint64)
        return np.repeat(whole, np.diff(cells.indptr)) - hashes.data, whole

    cells = cells_of(X[repeated])
    rests, _ = without_each_cell(cells)
    places, wanted = pd.factorize(rests)
    index, found, wholes = pd.Index(wanted), np.zeros(len(wanted) + 1, np.int64), []
    for at in tasks(len(distinct), row_width(sample)):
        check_time()
        others, whole = without_each_cell(cells_of(X[distinct[at]]))
        np.add.at(found, index.get_indexer(np.concatenate([others, whole])), 1)
        wholes.append(whole)
    is_near, rows = found[places] > 1, pd.Index(np.concatenate(wholes)).unique()
    by_column = cells_of(sample).tocsc()
    for column in np.unique(cells.indices[is_near]):
        values = by_column.data[slice(*by_column.indptr[column : column + 2])]
        values = np.unique(np.append(values[np.isfinite(values)], 0.0))
        if len(values) > _FEW:
            own = is_near & (cells.indices == column)
            steps = _bits(_neighbours(cells.data[own], values)) * _factors(np.array([column]))
            is_found = rows.get_indexer((rests[own] + steps).ravel()) >= 0
            is_near[own] = is_found.reshape(2, -1).any(axis=0) & (not _is_measured(values))
    return float(is_near.mean()) if len(rests) else 1.0


def _neighbours(numbers: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Shape (2, numbers): the next below and above among the sorted values, or else infinity."""
    places = [np.searchsorted(values, numbers) - 1, np.searchsorted(values, numbers, "right")]
    return np.append(values, np.inf)[np.array(places)]


def _is_measured(values: np.ndarray) -> bool:
    """Whether the sorted values have room for far more between them, so none recurs by luck."""
    gaps = np.diff(values)
    return bool(np.median(gaps) > 10 * gaps.min())


def _kernel_distances(K: Any, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Squared distances, with rounding errors taken for 0."""
    lengths = K[rows, rows][:, None] + K[others, others]
    distances = np.abs(lengths - 2 * K[np.ix_(rows, others)])
    rounding = 64 * np.finfo(np.result_type(K.dtype, np.float32)).eps
    return np.where(distances > rounding * np.abs(lengths), distances, 0.0)


def _first_at_distance_zero(K: Any, rows: np.ndarray) -> np.ndarray:
    batches = tasks(len(rows), len(rows))
    return np.concatenate([_kernel_distances(K, rows[at], rows).argmin(axis=1) for at in batches])


def _near_share_in_kernel(K: Any, repeated: np.ndarray, distinct: np.ndarray) -> float:
    """A kernel shows no cells. But a row of categories has several nearest rows, equally far."""
    distances = _kernel_distances(K, repeated, distinct)
    distances[distances == 0] = np.inf
    nearest = np.partition(distances, 1, axis=1)[:, :2]
    # Where all rows are equally far apart, as under a narrow kernel, none is near.
    is_near = nearest[:, 0] < 0.999 * np.median(distances, axis=1)
    return float(np.mean(is_near & (nearest[:, 1] <= (1 + 1e-5) * nearest[:, 0])))

"""Kernels of products on dense rows: product, profile and weighted sum in one compiled pass.

Rows go through a strip at a time and vectors a chunk at a time, so that a kernel value never leaves
the core's own cache unless it is to be kept.
"""

import threading
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from allsvm.kernels.loops import Entries
from allsvm.kernels.profiles import ONE, STEP, apply_profile, is_monomial, takes_norms
from allsvm.runtime.compiled import compiled, prefetch
from allsvm.runtime.lanes import (
    BYTES,
    SQUARE,
    add,
    add_product,
    add_product_by_vnni,
    aligned,
    exponent,
    load,
    multiply,
    spread,
    store,
    transpose,
    width,
    zeros,
)
from allsvm.runtime.processor import HAS_VNNI

# A panel is as many rows as there are lanes, stored feature by feature.
_PANELS_A_STRIP = 4
ROWS_A_STRIP = _PANELS_A_STRIP * BYTES // 4  # In float32.
# Six vectors against a panel keep twelve registers busy, and a chunk is a multiple of that.
VECTORS_A_CHUNK = 96
# So many are summed apart: added one by one to the larger total, they would round more.
FEATURES_A_SUM, CHUNKS_A_SUM = 64, 16
_of_this_thread = threading.local()


@dataclass(frozen=True, eq=False)
class Picked:
    """`points[places]`, which `expand` reads as rows with no copy. Only an array index copies."""

    points: Any
    places: ndarray

    @classmethod
    def of(cls, points: Any, places: ndarray) -> "Picked":
        is_picked = isinstance(points, cls)
        return cls(points.points, points.places[places]) if is_picked else cls(points, places)

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, rows: slice | ndarray) -> Any:
        places = self.places[rows]
        return Picked(self.points, places) if isinstance(rows, slice) else self.points[places]


def tile(vectors: Any, rows: Any, factor: Any, out: ndarray, offset: int = 0) -> None:
    """out[a, offset + i] ← k(vector a, row i)"""
    none = Entries(
        np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, out.dtype), VECTORS_A_CHUNK
    )
    expand(vectors, rows, factor, none, offset, out[:0], np.arange(len(vectors)), out)


def expand(
    vectors: Any,
    rows: Any,
    factor: ndarray,
    entries: Entries,
    offset: int,
    scores: ndarray,
    lines: ndarray,
    kept: ndarray,
) -> None:
    """scores[t, offset + i] += Σ_a weight[a, t] · k(vector a, row i), with the k of `factor`

    The kernel values of vector a < len(lines) are also written to `kept[lines[a], offset:]`.
    """
    picks = rows.places if isinstance(rows, Picked) else np.arange(len(rows))
    rows = rows.points if isinstance(rows, Picked) else rows
    strip = _strip(rows.dense.shape[1], entries.chunk, len(scores), rows.dense.dtype, scores.dtype)
    points = vectors.dense, vectors.norms, rows.dense, rows.norms, picks
    _expand(*points, factor, entries, offset, scores, lines, kept, strip)


class _Strip(NamedTuple):
    """Scratch for a strip of rows."""

    panels: ndarray  # Their features.
    norms: ndarray
    values: ndarray  # (vectors of a chunk, rows), flat
    sums: ndarray  # (outputs, rows), flat
    has_vnni: bool  # Of this process, which need not be the one that made the machine code.


def _strip(depth: int, chunk: int, n_outputs: int, given: np.dtype, dtype: np.dtype) -> _Strip:
    """Each thread keeps its own: a Dask worker hands freed memory back, and faults it in again."""
    shape, room, strip = getattr(_of_this_thread, "kept", (None, 0, None))
    if strip is None or shape != (depth, chunk, given, dtype) or room < n_outputs:
        line = ROWS_A_STRIP * 4 // dtype.itemsize
        sizes = depth * line, line, chunk * line, n_outputs * line
        panels, norms, values, sums = aligned(dtype, *sizes)
        strip = _Strip(panels.view(given), norms.view(given), values, sums, HAS_VNNI)
        _of_this_thread.kept = (depth, chunk, given, dtype), n_outputs, strip
    return strip


@compiled(inner=True)
def pack(
    features: ndarray,
    norms: ndarray,
    picks: ndarray,
    first: int,
    count: int,
    panels: ndarray,
    panel_norms: ndarray,
) -> None:
    """Fill panels with rows `picks[first:]`. The last row fills what is left of its panel."""
    lanes, depth = width(panels), features.shape[1]
    for i in range(0, count + -count % lanes, SQUARE):
        place = i // lanes * lanes * depth + i % lanes
        has_squares = depth >= SQUARE and i + SQUARE <= count
        for left in range(0, depth if has_squares else 0, SQUARE):
            k = min(left, depth - SQUARE)  # The last square overlaps the one before.
            # Eight short runs at once are more than the processor foresees.
            for later in range(first + i + SQUARE, min(first + i + 2 * SQUARE, picks.size)):
                prefetch(features, picks[np.uint64(later)] * depth + k)
            transpose(features, picks[first + i :], k, panels, place + k * lanes, lanes)
        for j in range(SQUARE):
            row = np.uint64(picks[np.uint64(first + min(i + j, count - 1))])
            panel_norms[np.uint64(i + j)] = norms[row]
            for k in range(0 if has_squares else depth):
                panels[np.uint64(place + j + k * lanes)] = features[row, np.uint64(k)]


@compiled(inner=True)
def _products(
    add_to: Any, panels: ndarray, at: int, features: ndarray, six: tuple, first: int, last: int
) -> tuple:
    """Those of a panel's rows with six vectors, over some of the features."""
    (a, b, c, d, e, f), lanes, depth = six, width(panels), features.shape[1]
    sa = sb = sc = sd = se = sf = zeros(panels)
    for k in range(first, last):
        x = load(panels, (at + k) * lanes)
        sa = add_to(sa, x, spread(features, a * depth + k))
        sb = add_to(sb, x, spread(features, b * depth + k))
        sc = add_to(sc, x, spread(features, c * depth + k))
        sd = add_to(sd, x, spread(features, d * depth + k))
        se = add_to(se, x, spread(features, e * depth + k))
        sf = add_to(sf, x, spread(features, f * depth + k))
    return sa, sb, sc, sd, se, sf


@compiled(inner=True)
def store_arguments(
    features: ndarray,
    norms: ndarray,
    six: tuple,
    rows: tuple,
    factor: ndarray,
    values: ndarray,
    places: tuple,
    shift: int,
    has_vnni: bool,
) -> None:
    """What `apply_profile` takes, for six vectors and one panel of `rows`.

    That of vector `six[k]` and packed row i goes to `values.flat[places[k] + shift + i]`.
    """
    panels, panel_norms, panel = rows
    lanes, depth = width(panels), features.shape[1]
    are_whole, at = not panels.dtype.type(0.5), panel * depth
    run = depth if are_whole else FEATURES_A_SUM  # Whole numbers round nothing.
    if are_whole and has_vnni:
        totals = _products(add_product_by_vnni, panels, at, features, six, 0, depth)
    else:
        totals = _products(add_product, panels, at, features, six, 0, min(run, depth))
    ta, tb, tc, td, te, tf = totals
    for part in range(run, depth, run):
        more = _products(add_product, panels, at, features, six, part, min(part + run, depth))
        ta, tb, tc = add(ta, more[0]), add(tb, more[1]), add(tc, more[2])
        td, te, tf = add(td, more[3]), add(te, more[4]), add(tf, more[5])
    na = nb = nc = nd = ne = nf = zeros(panels)
    if takes_norms(factor):
        own = load(panel_norms, panel * lanes)
        na, nb = add(own, spread(norms, six[0])), add(own, spread(norms, six[1]))
        nc, nd = add(own, spread(norms, six[2])), add(own, spread(norms, six[3]))
        ne, nf = add(own, spread(norms, six[4])), add(own, spread(norms, six[5]))
    at, step = shift + panel * lanes, spread(factor, STEP)
    store(values, places[0] + at, exponent(ta, na, step))
    store(values, places[1] + at, exponent(tb, nb, step))
    store(values, places[2] + at, exponent(tc, nc, step))
    store(values, places[3] + at, exponent(td, nd, step))
    store(values, places[4] + at, exponent(te, ne, step))
    store(values, places[5] + at, exponent(tf, nf, step))


@compiled(inner=True)
def _kernel_values(
    features: ndarray,
    norms: ndarray,
    factor: ndarray,
    first: int,
    count: int,
    strip: _Strip,
    n_panels: int,
) -> None:
    """strip.values[a, i] ← k(vector `first + a`, the strip's row i)"""
    panels, panel_norms, values, _, has_vnni = strip
    lanes, depth, last = width(panels), features.shape[1], first + count - 1
    line, ahead = _PANELS_A_STRIP * lanes, 6 * depth // _PANELS_A_STRIP
    ahead *= depth > FEATURES_A_SUM  # Narrower vectors stay in the cache, and need no fetching.
    places = 0, line, 2 * line, 3 * line, 4 * line, 5 * line
    for a in range(first, first + count, 6):
        b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
        six, shift = (a, b, c, d, min(a + 4, last), min(a + 5, last)), (a - first) * line
        for panel in range(n_panels):
            start = (a + 6) * depth + panel * ahead
            for place in range(start, start + ahead, 64 // features.itemsize):
                prefetch(features, place)
            rows = panels, panel_norms, panel
            store_arguments(features, norms, six, rows, factor, values, places, shift, has_vnni)
        # A strip that is not full leaves gaps, which the range steps over.
        end = shift + min(6, last + 1 - a) * line
        run = end - shift if n_panels == _PANELS_A_STRIP else n_panels * lanes
        for start in range(shift, end, max(run, line)):
            apply_profile(factor, values, start, start + run)


@compiled(inner=True)
def _monomials(lists: ndarray, factor: ndarray, strip: _Strip, depth: int, n_panels: int) -> None:
    """strip.values[a, i] ← the product of row i's features `lists[a]`. Feature `depth` is 1."""
    panels, lanes, one = strip.panels, width(strip.panels), spread(factor, ONE)
    none, last = zeros(panels), n_panels - 1
    b, c, d = min(1, last) * depth, min(2, last) * depth, min(3, last) * depth
    for a in range(len(lists)):
        p = q = r = s = one
        for place in range(lists.shape[1]):
            k = int(lists[a, place])
            if k < depth:
                # `exponent` changes no float. It lets this compile for whole numbers too.
                p = multiply(p, exponent(load(panels, k * lanes), none, one))
                q = multiply(q, exponent(load(panels, (b + k) * lanes), none, one))
                r = multiply(r, exponent(load(panels, (c + k) * lanes), none, one))
                s = multiply(s, exponent(load(panels, (d + k) * lanes), none, one))
        at = a * _PANELS_A_STRIP * lanes
        store(strip.values, at, p)
        store(strip.values, at + lanes, q)
        store(strip.values, at + 2 * lanes, r)
        store(strip.values, at + 3 * lanes, s)


@compiled(inner=True)
def _copy(source: ndarray, start: int, target: ndarray, at: int, count: int) -> None:
    """target.flat[at:] ← source.flat[start : start + count]"""
    whole = count - count % width(source)
    for i in range(0, whole, width(source)):
        store(target, at + i, load(source, start + i))
    for i in range(whole, count):
        target.flat[at + i] = source.flat[start + i]


@compiled(inner=True)
def _add_terms(
    values: ndarray, entries: Entries, group: int, sums: ndarray, at: int, n_panels: int
) -> None:
    """sums[at:] += Σ weight · values[member], over the entries of one chunk and output."""
    starts, members, weights, _ = entries
    lanes, begin, end = width(sums), starts[group], starts[group + 1]
    if begin == end:
        return
    # Summed apart: added one by one to the larger total, small terms would be rounded.
    p = q = r = s = zeros(sums)
    if n_panels < _PANELS_A_STRIP:
        for left in range(0, n_panels * lanes, lanes):
            total = zeros(sums)
            for k in range(begin, end):
                place = members[np.uint64(k)] * _PANELS_A_STRIP * lanes + left
                total = add_product(total, spread(weights, k), load(values, place))
            store(sums, at + left, add(total, load(sums, at + left)))
        return
    for k in range(begin, end):
        weight, place = spread(weights, k), members[np.uint64(k)] * _PANELS_A_STRIP * lanes
        p = add_product(p, weight, load(values, place))
        q = add_product(q, weight, load(values, place + lanes))
        r = add_product(r, weight, load(values, place + 2 * lanes))
        s = add_product(s, weight, load(values, place + 3 * lanes))
    store(sums, at, add(p, load(sums, at)))
    store(sums, at + lanes, add(q, load(sums, at + lanes)))
    store(sums, at + 2 * lanes, add(r, load(sums, at + 2 * lanes)))
    store(sums, at + 3 * lanes, add(s, load(sums, at + 3 * lanes)))


@compiled
def _expand(
    vectors: ndarray,
    vector_norms: ndarray,
    rows: ndarray,
    row_norms: ndarray,
    picks: ndarray,
    factor: ndarray,
    entries: Entries,
    offset: int,
    scores: ndarray,
    lines: ndarray,
    kept: ndarray,
    strip: _Strip,
) -> None:
    lanes, n_vectors, n_outputs = width(scores), vector_norms.size, scores.shape[0]
    values, sums, line = strip.values, strip.sums, _PANELS_A_STRIP * lanes
    chunk, stride = entries.chunk, min(line, picks.size + -picks.size % lanes)
    sums[: n_outputs * stride] = 0
    for first in range(0, picks.size, line):
        n_rows = min(line, picks.size - first)
        n_panels = -(-n_rows // lanes)
        pack(rows, row_norms, picks, first, n_rows, strip.panels, strip.norms)
        for head in range(0, n_vectors, chunk):
            count = min(chunk, n_vectors - head)
            if is_monomial(factor):
                _monomials(vectors[head : head + count], factor, strip, rows.shape[1], n_panels)
            else:
                _kernel_values(vectors, vector_norms, factor, head, count, strip, n_panels)
            for a in range(min(count, lines.size - head)):
                target = lines[head + a] * kept.shape[1] + offset + first
                _copy(values, a * line, kept, target, n_rows)
            for t in range(n_outputs):
                _add_terms(
                    values, entries, head // chunk * n_outputs + t, sums, t * stride, n_panels
                )
            if (head + count) % (CHUNKS_A_SUM * chunk) and head + count < n_vectors:
                continue
            for t in range(n_outputs):
                source, line_of_scores = sums[t * stride :], scores[t, offset + first :]
                for i in range(n_rows):
                    line_of_scores[i], source[i] = line_of_scores[i] + source[i], 0

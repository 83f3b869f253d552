"""Columns of text cells, as Arrow arrays of strings, and the marks for a missing value."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

SHEET_ERRORS = {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#nv"}
# These are never a category. The others in MISSING can be: NA is also North America.
BLANK = {"", "?", "NaN", "<NA>", "\\N", *map(str.upper, SHEET_ERRORS)}
MISSING = {"na", "n/a", "n.a.", "nat", "null", *map(str.lower, BLANK)}
# Among categories these can be real values, such as the "-" strand.
MISSING_NUMBER = {"-", "--", "–", "—", ".", "none", "missing", "-nan", *MISSING}


def each_distinct(cells: pa.Array, change: Callable[[str], str]) -> pa.Array:
    distinct = cells.dictionary_encode()
    changed = [change(text) for text in distinct.dictionary.to_pylist()]
    return pa.array(changed, pa.large_string()).take(distinct.indices)


def matches(cells: pa.Array, pattern: str) -> np.ndarray:
    found = pc.match_substring_regex(cells, pattern)
    return found.fill_null(False).to_numpy(zero_copy_only=False)


def contains(cells: pa.Array, text: str) -> bool:
    return bool(pc.any(pc.match_substring(cells, text)).as_py())


def without_missing(cells: pa.Array) -> pa.Array:
    """The cells trimmed, and null where they stand for a missing number or date."""
    cells = pc.utf8_trim(cells, " \t\r\n\0\u00a0")
    missing = pc.is_in(pc.ascii_lower(cells), pa.array(MISSING_NUMBER, cells.type))
    return pc.if_else(missing, None, cells)

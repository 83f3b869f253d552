"""Text cells, as Arrow strings: the marks of a missing value, and when two spellings are one."""

import re
import shlex
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from allsvm.errors import InputError
from allsvm.runtime.messages import shown

SHEET_ERRORS = {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#nv"}
# These are never a category. The others in MISSING can be: NA is also North America.
BLANK = {"", "?", "NaN", "<NA>", "\\N", *map(str.upper, SHEET_ERRORS)}
MISSING = {"na", "n/a", "n.a.", "nat", "null", *map(str.lower, BLANK)}
# Among categories these can be real values, such as the "-" strand.
MISSING_NUMBER = {"-", "--", "–", "—", ".", "none", "missing", "-nan", *MISSING}
MAX_CATEGORIES = 10_000
# From the full-width letters of East Asian text to ASCII.
USUAL_WIDTH = {0xFF01 + i: 0x21 + i for i in range(94)}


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


def tidy(text: str) -> str:
    """Text without the differences that cannot be seen: spacing, and how accents are stored."""
    return " ".join(re.sub("[\0\u200b\ufeff]", "", unicodedata.normalize("NFC", text)).split())


def undecorated(text: str) -> str:
    """Text in letters of the usual width, without a final full stop."""
    return re.sub(r"(?<=\w)\.$", "", text.translate(USUAL_WIDTH))


def loose(text: str) -> str:
    """A key shared by the spellings of one value: "Red" and "red."; "1", "01", "+1" and "1.0"."""
    key = unicodedata.normalize("NFKC", text).casefold().removesuffix(".")
    if whole := re.fullmatch(r"(?:\+|(-))?(\d+)(?:[.,]0*)?", key):
        return (whole[1] or "") + (whole[2].lstrip("0") or "0")
    return {"true": "1", "false": "0"}.get(key, key)


def name_key(name: str) -> str:
    """A column's name without its letter case, and the way its words or its number are written."""
    if re.fullmatch(r"\s*\d{1,12}([.,]\d+)?([eE][-+]?\d+)?\s*", name):
        return str(float(name.strip().replace(",", ".")))
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", tidy(name)).casefold())


def spelled_alike(values: Iterable[str]) -> list[list[str]]:
    """The groups of distinct values that may be one value, spelled in several ways."""
    return [group for group in grouped(values, loose).values() if len(group) > 1]


def grouped(values: Iterable[str], key: Callable[[str], str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for value in values:
        groups[key(value)].append(value)
    return groups


def match_values(values: Iterable[str], known: Sequence[str]) -> list[int]:
    """Each value's position in `known`, exactly or else by its only other spelling; else -1."""
    exact = {value: position for position, value in enumerate(known)}
    alike: dict[str, int] = {}
    for value, position in exact.items():
        key = loose(value)
        alike[key] = -1 if key in alike else position
    return [exact[v] if v in exact else alike.get(loose(v), -1) for v in values]


def match_categories(values: Sequence[str], known: Sequence[str]) -> list[int]:
    """As `match_values`. A new spelling of "missing" also matches training's own."""
    # A blank cell must not become North America.
    marks = [value for value in known if value.lower() in MISSING - {"na", "nat"}]
    mark = "" if "" in marks else marks[0] if len(marks) == 1 else None
    missing = -1 if mark is None else known.index(mark)
    pairs = zip(values, match_values(values, known), strict=True)
    return [missing if at < 0 and value.lower() in MISSING else at for value, at in pairs]


def distinct_categories(name: str, values: pa.Array) -> list[str]:
    """Sorted. Of "red" and "red." only the commoner stays, and the other then matches it."""
    spellings = values.value_counts().to_pylist()
    spellings.sort(key=lambda found: (found["counts"], found["values"]))
    categories = sorted({undecorated(s["values"]): s["values"] for s in spellings}.values())
    if len(categories) > MAX_CATEGORIES:
        raise InputError(
            f"Column {shown(name)} has {len(categories):,} categories, and the limit is "
            f"{MAX_CATEGORIES:,}. Pass --text {shlex.quote(name)} if it holds free text, or leave "
            "it out with --ignore."
        )
    return categories

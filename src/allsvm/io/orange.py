"""Orange's tables, whose header has a row of types and a row of roles below the names."""

import re
from collections.abc import Sequence
from itertools import zip_longest

_TYPES = {"discrete", "continuous", "string", "text", "time", "basket", "d", "c", "s", "t"}
_ROLES = {"class": "class", "c": "class"} | dict.fromkeys(
    ("meta", "m", "ignore", "i", "weight", "w"), "other"
)


def header_length(rows: Sequence[Sequence[str]]) -> int:
    """How many of a file's first rows, empty ones included, are such a header; 0 if none is."""
    if len(rows) < 3:
        return 0
    types = [cell.strip() for cell in rows[1]]
    # In place of "discrete", a column may list its values.
    if not any(types) or not all(cell in _TYPES or " " in cell or not cell for cell in types):
        return 0
    pairs = (pair for row in rows[3:] for pair in zip(types, row, strict=False))
    if any(kind == cell != "" for kind, cell in pairs):
        return 0  # The letters are data.
    flags = " ".join(rows[2]).split()
    has_roles = all(flag in _ROLES or re.fullmatch(r"\S+=\S*", flag) for flag in flags)
    if not has_roles:
        return 2 * bool({"discrete", "continuous"}.intersection(types))
    return 3 * ("class" in flags or ("" in map(str.strip, rows[2]) and bool(_TYPES & set(types))))


def roles(preamble: Sequence[Sequence[str]], names: Sequence[str]) -> dict[str, str]:
    """The columns that the header says are no features, each as "class" or "other"."""
    if len(preamble) != 3 or header_length(preamble) != 3:
        return {}
    return {
        name: _ROLES[flag]
        for name, flags in zip_longest(names, preamble[2][: len(names)], fillvalue="")
        for flag in flags.split()
        if flag in _ROLES
    }

"""Orange's tables, whose header has a row of types and a row of roles below the names."""

import re
from collections.abc import Sequence
from itertools import zip_longest

from allsvm.data.readers.layout import Layout

_MOST_TITLES = 6
_TYPES = {"discrete", "continuous", "string", "text", "time", "basket", "d", "c", "s", "t"}
_ROLES = {"class": "class", "c": "class"} | dict.fromkeys(
    ("meta", "m", "ignore", "i", "weight", "w"), "other"
)


def declared_layout(rows: Sequence[Sequence[str]]) -> Layout | None:
    """Where such a header stands among a file's first rows that are not empty, if it has one."""
    for at in range(1, min(len(rows) - 1, _MOST_TITLES + 2)):
        types = [cell.strip() for cell in rows[at]]
        has_roles = _are_types_and_roles(types, rows[at + 1])
        is_sure = _is_spelled_out(types) or (has_roles and "class" in rows[at + 1])
        only_types = len(types) > 1 and set(types) <= _TYPES and (is_sure or len(rows) > 20)
        if (has_roles or only_types) and all(rows[at - 1][:2]):
            end = at + 1 + has_roles
            pairs = (pair for row in rows[end:] for pair in zip(types, row, strict=False))
            # Words that come again in their columns are data.
            if (is_sure and has_roles) or not any(kind == cell != "" for kind, cell in pairs):
                return Layout(at - 1, end, len(rows[at - 1]))
    return None


def _is_spelled_out(types: Sequence[str]) -> bool:
    return "discrete" in types or "continuous" in types


def _are_types_and_roles(types: Sequence[str], below: Sequence[str]) -> bool:
    if _is_spelled_out(types) and "class" in below:
        return True
    # In place of "discrete", a column may list its values.
    if not all(cell in _TYPES or " " in cell or not cell for cell in types):
        return False
    flags = " ".join(below).split()
    are_roles = all(flag in _ROLES or re.fullmatch(r"\S+=\S*", flag) for flag in flags)
    has_gap = "" in below or len(below) < len(types)
    return are_roles and ("class" in flags or (has_gap and not _TYPES.isdisjoint(types)))


def declared_roles(preamble: Sequence[Sequence[str]], names: Sequence[str]) -> dict[str, str]:
    """The columns that the header says are no features, each as "class" or "other"."""
    if len(preamble) < 3 or not _are_types_and_roles(*preamble[-2:]):
        return {}
    return {
        name: _ROLES[flag]
        for name, flags in zip_longest(names, preamble[-1][: len(names)], fillvalue="")
        for flag in flags.split()
        if flag in _ROLES
    }

"""Finding columns: those that a user names, and those of a later table that a model needs."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from allsvm.data.raw_table import RawTable
from allsvm.data.spelling import name_key, tidy
from allsvm.errors import InputError
from allsvm.runtime.messages import listed, shown


def find_columns(table: RawTable, wanted: Iterable[str]) -> list[str]:
    """The columns that a user means, each by name, by position from 1, or in a list "a,b"."""
    found = []
    for name in [wanted] if isinstance(wanted, str) else map(str, wanted):
        if "," in name and tidy(name) not in table.columns:
            found += find_columns(table, name.split(","))
        else:
            found.append(find_column(table, name))
    return found


def find_column(table: RawTable, name: str) -> str:
    if tidy(name) in table.columns:
        return tidy(name)
    alike = [other for other in table.columns if name_key(other) == name_key(name)]
    if len(alike) == 1:
        return alike[0]
    if alike:
        raise InputError(f"{table.source}: {shown(name)} could be any of {listed(alike)}.")
    if re.fullmatch(r"[0-9]{1,6}", name) and 1 <= int(name) <= len(table.columns):
        return list(table.columns)[int(name) - 1]
    raise InputError(
        f"{table.source} has no column {shown(name)}. It has {listed(table.columns, 20)}."
    )


def match_positions(table: RawTable, layouts: Sequence[Sequence[str]]) -> dict[str, str]:
    """For a table without names: its columns under the first layout that has as many."""
    for names in layouts:
        if len(names) == len(table.columns):
            return dict(zip(names, table.columns, strict=True))
    counts = " or ".join(str(count) for count in sorted({len(names) for names in layouts}))
    raise InputError(
        f"{table.source} has {len(table.columns)} columns and no names to match them by. The model "
        f"needs {counts}, in the order of training: {listed(layouts[0])}."
    )


def match_columns(table: RawTable, wanted: Sequence[str]) -> dict[str, str]:
    """For each wanted name, the table's column: exactly first, then in another letter case."""
    present = list(table.columns)
    if present == list(wanted):
        return {name: name for name in wanted}
    wanted_keys, present_keys = _keys(wanted), _keys(present)
    wanted_by_key, present_by_key = defaultdict(list), defaultdict(list)
    for name, key in wanted_keys.items():
        wanted_by_key[key].append(name)
    for name, key in present_keys.items():
        present_by_key[key].append(name)
    if missing := [name for name in wanted if wanted_keys[name] not in present_by_key]:
        raise InputError(
            f"{table.source} lacks the column{'s' * (len(missing) > 1)} {listed(missing)} that "
            f"the model was trained on. It has {listed(present)}."
        )
    order = [key for key in present_keys.values() if key in wanted_by_key]
    in_training_order = order == list(wanted_keys.values())

    found: dict[str, str] = {}
    for key, names in wanted_by_key.items():
        offered = present_by_key[key]
        repeated = any(_stem(name, table.columns) != name for name in offered)
        exact = [] if repeated and offered != names else [n for n in names if n in table.columns]
        found.update(zip(exact, exact, strict=True))
        names, offered = ([n for n in group if n not in found] for group in (names, offered))
        if names and not offered:
            raise InputError(f"{table.source} lacks the column {listed(names)}.")
        if names and (len(names) != len(offered) or (len(names) > 1 and not in_training_order)):
            raise InputError(
                f"{table.source}: cannot tell which of {listed(offered)} is the model's "
                f"{listed(names)}. Name the columns exactly as in training, each once."
            )
        found.update(zip(names, offered, strict=False))
    return {name: found[name] for name in wanted}


def _stem(name: str, names: Collection[str]) -> str:
    """A repeated heading without the number that `column_names` gave it."""
    stem = re.sub(r" \(\d+\)$", "", name)
    return stem if stem in names else name


def _keys(names: Sequence[str]) -> dict[str, str]:
    known = set(names)
    return {name: name_key(_stem(name, known)) for name in names}

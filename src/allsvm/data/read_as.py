"""What the user says that cells such as "<0.5", "12 kg" and "BDL" stand for among numbers."""

import math
import re
import shlex
from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from allsvm.data.cells import matches, name_key, tidy
from allsvm.errors import InputError
from allsvm.runtime.messages import shown

_X = re.compile(r"(?<![^\W\d])[Xx](?![^\W\d])")
_NUMBER = r"[-+−]?[.,]?\d(?:[\d.,]*\d)?(?:[eE][-+]?\d+)?(?: ?%)?"
_SPACE = r"[\s\pZ]*"
_RANGE = re.compile(
    r"((?:0|[1-9]\d{0,2})(?:\.\d+)?) ?(?:[-–]|to) ?([1-9]\d{0,2}(?:\.\d+)?)(?: \D{1,12})?"
)


def checked(read_as: Mapping[str, float | str | None] | None) -> dict[str, str]:
    """The user's mapping with each meaning as text. Raises InputError for one that is invalid."""
    if not isinstance(read_as, Mapping | None):
        raise InputError(f'read_as is a dict such as {{"BDL": 0}}, not {shown(read_as)}.')
    meanings = {
        tidy(str(text)): "missing" if meaning is None else str(meaning)
        for text, meaning in (read_as or {}).items()
    }
    for text, meaning in meanings.items():
        cell = text.rpartition(":")[2]
        if not cell or re.fullmatch(_NUMBER, cell):
            raise InputError(f"--read-as is for cells that are not numbers, unlike {shown(cell)}.")
        if _parsed(meaning)[0] and not _has_x(text):
            raise InputError(f'--read-as: {shown(text)} has no X for its number, as "<X" has.')
    return meanings


def _has_x(text: str) -> bool:
    """A lone X is a word, such as a cross in a form."""
    return len(_X.findall(text)) == 1 and len(text) > 1


def _parsed(meaning: str) -> tuple[float, float]:
    """The factor on the cell's own number, or 0 and the constant that replaces the cell."""
    meaning = meaning.replace(" ", "").lower()
    if meaning in ("missing", "nan", ""):
        return 0.0, math.nan
    scaled = re.fullmatch(r"x(?:([*/])(.+))?", meaning)
    try:
        number = float(scaled[2] or 1) if scaled else float(meaning)
        factor = 1 / number if scaled and scaled[1] == "/" else number
    except (ValueError, ZeroDivisionError):
        number = factor = math.nan
    if not math.isfinite(number + factor):
        raise InputError(
            f"--read-as: a cell stands for a number, missing, X, X/2 or X*2, not {shown(meaning)}."
        )
    return (factor, 0.0) if scaled else (0.0, number)


def _pattern(text: str) -> str:
    """Spacing never matters. Letter case matters only beside a number, as in 5 m and 5 M."""

    def literal(part: str) -> str:
        return _SPACE + "".join(re.escape(letter) + _SPACE for letter in part.replace(" ", ""))

    if _has_x(text):
        before, after = _X.split(text)
        return f"^{literal(before)}({_NUMBER}){literal(after)}$"
    return f"^(?i:{literal(text)})$"


def rewritten(
    column: pa.Array, name: str, meanings: Mapping[str, str]
) -> tuple[pa.Array, np.ndarray, np.ndarray]:
    """The column with each cell that has a meaning cut down to its number, or to 0.

    Also `factors` and `constants`, (rows,): a cell stands for `factor * number + constant`.
    """
    rules = []
    for text, meaning in meanings.items():
        owner, colon, own_text = text.partition(":")
        is_own = bool(colon) and name_key(owner) == name_key(name)
        rules.append((not is_own, own_text.strip() if is_own else text, meaning))
    factors, constants = np.ones(len(column)), np.zeros(len(column))
    # The narrowest rule wins: one for this column, and then one without X.
    for _, text, meaning in sorted(rules, key=lambda rule: (rule[0], _has_x(rule[1]))):
        pattern = _pattern(text)
        if (found := matches(column, pattern)).any():
            factor, constants[found] = _parsed(meaning)
            factors[found] = factor
            column = pc.replace_substring_regex(column, pattern, r"\1" if factor else "0")
    return column, factors, constants


def have_meanings(texts: list[str], meanings: Mapping[str, str]) -> np.ndarray:
    """Which of these cells stand for a number in some column."""
    forms = {form for text in meanings for form in (text, text.split(":", 1)[-1].strip())}
    return matches(pa.array(texts, pa.large_string()), "|".join(map(_pattern, forms)))


def advice(faulty: Iterable[str], in_python: bool) -> str:
    """How to give these cells a meaning, as a clause. Empty if they are too long to be marks."""
    examples = {}
    for cell in map(tidy, faulty):
        text = re.sub(rf"{_NUMBER}( ?)", r"X\1", cell, count=1)
        text = re.sub(r"X(?=[^\W\d])", "X ", text) if text != cell else text
        # Digits after the number make a date or a code, unless they are a unit's power, as in m2.
        has_digits = re.search(r"\d", re.sub(r"(?<=[^\W\dx]|\^)[23]$", "", text))
        if ends := _RANGE.fullmatch(cell):
            examples[cell] = f"{(float(ends[1]) + float(ends[2])) / 2:.12g}"
        elif len(cell) <= 30 and not has_digits and (text == cell or _has_x(text)):
            examples[text] = "0" if text == cell else "X/2" if text[0] in "<≤" else "X"
    if not examples:
        return ""
    chosen = dict(list(examples.items())[:6])
    options = " ".join(f"--read-as {shlex.quote('='.join(pair))}" for pair in chosen.items())
    return (
        f", or say what it stands for (a number, or missing), as in "
        f"{f'read_as={chosen}' if in_python else options}"
    )

"""Notes for the user, and the user's own text made fit to stand in a message or a picture."""

import re
import warnings
from collections.abc import Iterable

from allsvm.errors import DataNote

_CONTROL = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def note(message: str) -> None:
    warnings.warn(message, DataNote, stacklevel=2)


def shown(text: object) -> str:
    """A user's text in quotes, cut short enough for a message."""
    text = str(text)
    return f'"{text[:57]}..."' if len(text) > 60 else f'"{text}"'


def listed(texts: Iterable[object], most: int = 6) -> str:
    """The first few texts, each in quotes."""
    return first_few(map(shown, texts), most)


def first_few(parts: Iterable[str], most: int = 6) -> str:
    """Such as "a, b and 3 more"."""
    parts = list(parts)
    rest = f" and {len(parts) - most:,} more" if len(parts) > most else ""
    return ", ".join(parts[:most]) + rest


def counted(number: int, noun: str, plural: str = "") -> str:
    """Such as "1 row" or "1,200 rows"."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def printable(text: object) -> str:
    """With each control character spelled out, so that a terminal shows it and does not obey it."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), str(text))


def shortened(name: object, most: int = 32) -> str:
    """One printable line. The middle goes, as long names often differ only at the end."""
    text = "".join(letter if letter.isprintable() else " " for letter in str(name))
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-(most // 2) + 1 :]}"

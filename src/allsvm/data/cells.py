"""What the text in a table's cells means: numbers, dates, categories and missing values.

Each function takes a whole column, as an Arrow array of strings.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

SHEET_ERRORS = {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#nv"}
# These are never a category. The others in MISSING can be: NA is also North America.
BLANK = {"", "?", "NaN", "<NA>", "\\N", *map(str.upper, SHEET_ERRORS)}
MISSING = {"na", "n/a", "n.a.", "nat", "null", *map(str.lower, BLANK)}
# Among categories these can be real values, such as the "-" strand.
MISSING_NUMBER = {"-", "--", "–", "—", ".", "none", "missing", "-nan", *MISSING}

_USUAL_WIDTH = {0xFF01 + i: 0x21 + i for i in range(94)}
_PLAIN_CHARACTERS = _USUAL_WIDTH | str.maketrans(
    "−–\u00a0\u202f\u2009\u3000’", "--    '", "\u200b\ufeff"
)
_CURRENCY = "[$€£¥₹]"
_TIME = r"([ T,]+\d{1,2}:\d\d.*)?$"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_YEAR_LAST = r"^(\d{1,2})[-/.](\d{1,2})[-/.](?:\d{4}|\d\d)\b"
DATE = (
    r"(?i)^([12]\d{3}[-/.]\d{1,2}[-/.]\d{1,2}|\d{1,2}[-/.]\d{1,2}[-/.][12]\d{3}"
    r"|\d{1,2}/\d{1,2}/\d\d|[0-3]\d\.[01]\d\.\d\d"
    rf"|\d{{1,2}}\.?[- ]{_MONTH}[- ,]+\d{{2,4}}|{_MONTH} \d{{1,2}},? \d{{4}}){_TIME}"
)
# The parts of a date before and after a year of two digits, as in 1/2/65 and 2-Jan-65 10:30.
_SHORT_YEAR = rf"(?i)^(\d\d?(?:[-/.]\d\d?[-/.]|\.?[- ]{_MONTH}[- ,]+))(\d\d)({_TIME[:-1]})$"
DURATION = r"^(?:(?P<days>-?\d{1,6}) days?,? \+?)?(?P<clock>-?\d{1,6}:[0-5]\d:[0-5]\d(?:\.\d+)?)$"
# A measurement with something attached that we cannot read: "12 kg", "<0.5", "1:30".
QUANTITY = r"^[<>~≤≥]? ?[-+]?\d[\d.,:]* ?([^\d\s]{1,8}[23]?)?$"
# Letters and a whole number, as in "B/7 1194", "c536" and "2208-AAHSF" but not "about 7".
CODE = r"^([A-Z][A-Z\d./ -]*\d|[A-Za-z]+[-_/#]?\d|\d+([-_/]\d+)*(-[a-z]|[-_/ ]?[A-Z]))[\w/-]*$"


def _number_pattern(decimal: str) -> str:
    group = "[, ']" if decimal == "." else "[. ']"
    whole = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{3}})+|[1-9]\d?(,\d\d)+,\d{{3}})"
    return rf"^[-+]?({whole}([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?$"


def shown(text: object) -> str:
    """A user's text in quotes, cut short enough for a message."""
    text = str(text)
    return f'"{text[:57]}..."' if len(text) > 60 else f'"{text}"'


def listed(texts: Iterable[object], most: int = 6) -> str:
    texts = list(texts)
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(map(shown, texts[:most])) + rest


def natural_order(label: str) -> list[str | int]:
    """A sort key that puts "2" before "10"."""
    parts = re.split("([0-9]+)", label)
    return [int(part) if at % 2 else part for at, part in enumerate(parts)]


def tidy(text: str) -> str:
    """Text without the differences that cannot be seen: spacing, and how accents are stored."""
    return " ".join(re.sub("[\0\u200b\ufeff]", "", unicodedata.normalize("NFC", text)).split())


def undecorated(text: str) -> str:
    """Text in letters of the usual width, without a final full stop."""
    return re.sub(r"(?<=\w)\.$", "", text.translate(_USUAL_WIDTH))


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


def categories(cells: pa.Array, version: int) -> pa.Array:
    """The cells as categories; a missing value is the empty one."""

    def category(text: str) -> str:
        text = tidy(text)
        if text in BLANK or text.lower() in (MISSING if version == 1 else SHEET_ERRORS):
            return ""
        return text.lower() if text.lower() in ("true", "false") else text

    return each_distinct(cells, category)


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


def plain_numbers(cells: pa.Array) -> np.ndarray | None:
    """The cells' values if all are written as a program would write them, else None."""
    try:
        if len(cells) > 1000:  # Arrow goes on past a failure, and each one is slow.
            pc.cast(cells[:200], pa.float64())
        return pc.cast(cells, pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None


def respelled(cells: pa.Array) -> pa.Array:
    """Numbers with a leading ASCII minus and no currency sign: "(12 €)" becomes "-12"."""
    if not matches(cells, r"[^-+\d.,eE]|-$").any():
        return cells
    if not pc.all(pc.string_is_ascii(cells)).as_py():
        cells = each_distinct(cells, lambda text: text.translate(_PLAIN_CHARACTERS))
    for pattern, replacement in (
        (rf"^([-+(]?){_CURRENCY} ?| ?{_CURRENCY}(\)?)$", r"\1\2"),
        (r"^\(([\d.,' ]+)\)$|^([\d.,' ]+)-$", r"-\1\2"),
    ):
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    return cells


def without_percent(cells: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(cells, r"[ \x{a0}\x{202f}]?%$", "")


def is_number(cells: pa.Array) -> np.ndarray:
    """Which cells are numbers under either decimal mark."""
    cells = respelled(cells)
    return matches(cells, f"{_number_pattern('.')}|{_number_pattern(',')}|(?i)^[-+]?inf(inity)?$")


def decimal_mark(cells: pa.Array) -> str | None:
    """The decimal mark that these numbers prove, if any: "1,5" proves one, "1,500" does not."""
    for sample in (cells[:500], cells[500:]):
        if contains(sample, ".") or contains(sample, ","):
            sample = respelled(sample)
            point, comma = (matches(sample, _number_pattern(mark)).sum() for mark in ".,")
            if point != comma:
                return "." if point > comma else ","
    return None


def numbers(cells: pa.Array, decimal: str) -> np.ndarray:
    """The values of cells that have this decimal mark; NaN where a cell is no such number."""
    if not contains(cells, "," if decimal == "." else "."):
        values = plain_numbers(pc.replace_substring(cells, ",", "."))
        if values is not None:
            return values
    cells = respelled(cells)
    cells = pc.if_else(matches(cells, _number_pattern(decimal)), cells, None)
    cells = pc.replace_substring_regex(cells, "[, ']" if decimal == "." else "[. ']", "")
    return pc.cast(pc.replace_substring(cells, ",", "."), pa.float64()).to_numpy(False)


def durations(cells: pa.Array) -> np.ndarray:
    """Cells such as "1:30:00" and "2 days 01:30:00" as timedelta64[us]; NaT for other cells."""
    parts = cells.to_pandas().astype("string").str.extract(DURATION)
    days = pd.to_timedelta(parts["days"].fillna("0").astype(int), unit="D", errors="coerce")
    return (days + pd.to_timedelta(parts["clock"], errors="coerce")).to_numpy("timedelta64[us]")


def day_and_month_fields(cells: pa.Array) -> np.ndarray:
    """The first two fields of dates such as 31/01/2024, (rows, 2); NaN for other cells."""
    return cells.to_pandas().astype("string").str.extract(_YEAR_LAST).astype(float).to_numpy()


def short_years(cells: pa.Array) -> np.ndarray:
    """Each date's year if it has only two digits; NaN for other cells."""
    found = pc.if_else(matches(cells, _SHORT_YEAR), cells, None)
    digits = pc.replace_substring_regex(found, _SHORT_YEAR, r"\3")
    return pc.cast(digits, pa.float64()).to_numpy(False)


def with_full_years(cells: pa.Array, first_year: int) -> pa.Array:
    """The dates with each two-digit year as one of the hundred years from `first_year`."""
    years = short_years(cells)
    full = pa.array(first_year + (years - first_year) % 100, from_pandas=True).cast(cells.type)
    before, after = (pc.replace_substring_regex(cells, _SHORT_YEAR, at) for at in (r"\1", r"\4"))
    joined = pc.binary_join_element_wise(before, full, after, pa.scalar("", cells.type))
    return pc.coalesce(joined, cells)


def dates(cells: pa.Array, day_first: bool) -> np.ndarray:
    """The cells as UTC datetime64[us]; NaT where a cell is no date."""
    cells = pc.if_else(matches(cells, DATE), cells, None)
    text = cells.to_pandas()
    year_last = matches(cells, _YEAR_LAST)
    found = np.full(len(cells), "NaT", "datetime64[us]")
    # Apart, because pandas would apply dayfirst to 2024/01/02 as well.
    for rows, swap in ((year_last, day_first), (~year_last, False)):
        parsed = pd.to_datetime(
            text[rows], format="mixed", dayfirst=swap, utc=True, errors="coerce"
        )
        found[rows] = parsed.dt.tz_localize(None).to_numpy("datetime64[us]")
    return found

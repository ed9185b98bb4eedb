"""Dates as people write them."""

import re
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from bridge.streams import ZONE_NAME

ISO_DATE = r"\d{4}-\d\d-\d\d"
_ZONE = r"[Zz]|UTC|[+-]\d\d(?::?[0-5]\d)?"
ISO_INSTANT = rf"{ISO_DATE}[Tt ]\d\d:\d\d(:\d\d([.,]\d+)?)? ?(({_ZONE}){ZONE_NAME})?"

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:size]: at + 1 for at, name in enumerate(_MONTH_NAMES.split()) for size in (3, 9)} | {"sept": 9}
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})\.?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6},? )?"
_CLOCK = (
    r"(?:(?:,? +|[T:-])(?P<hour>\d\d?)(?P<mark>[:.])(?P<minute>\d\d)(?P<seconds>[:.]\d\d(?:[.,]\d+)?)?"
    rf"(?:[ {chr(0x202F)}]?(?P<half>[ap])m)? ?(?:(?P<zone>(?:GMT|UTC)?(?:{_ZONE})|GMT){ZONE_NAME})?)?"
)
# With dots, a two-digit year needs two digits throughout, so that 1.2.10 stays a version number.
_SPELLINGS = (
    r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
    r"(?P<first>\d\d?)[-/.](?P<second>\d\d?)[-/.](?P<year>\d{4})",
    r"(?P<first>\d\d?)/(?P<second>\d\d?)/(?P<year>\d\d)",
    r"(?P<first>\d\d)\.(?P<second>\d\d)\.(?P<year>\d\d)",
    r"(?P<year>\d{4})[年년] ?(?P<month>\d\d?)[月월] ?(?P<day>\d\d?)[日일]",
    rf"{_WEEKDAY}{_DAY}[- /]?{_MONTH}[- /]?(?P<year>\d{{4}}|\d\d)",
    rf"{_WEEKDAY}{_MONTH} +{_DAY},? (?P<year>\d{{4}})",
)
# ISO 8601's basic form, and that of `date` and C's ctime.
_WITH_OWN_CLOCK = (
    r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)T(?P<hour>\d\d)(?P<minute>\d\d)"
    rf"(?P<seconds>\d\d(?:[.,]\d+)?)?(?P<zone>{_ZONE})?",
    rf"{_WEEKDAY}{_MONTH} +{_DAY}{_CLOCK} (?P<year>\d{{4}})",
)
_FORMS = [re.compile(form, re.I | re.ASCII) for form in (*(one + _CLOCK for one in _SPELLINGS), *_WITH_OWN_CLOCK)]
ANY_DATE = re.sub(r"\?P<\w+>", "?:", rf"(?i)(({'|'.join(_SPELLINGS)}){_CLOCK}|{'|'.join(_WITH_OWN_CLOCK)})")
_PIVOT = 69  # as in POSIX


@dataclass(frozen=True)
class SpeltDate:
    readings: dict[str, str]
    """Its ISO form under each order of day and month that can be meant."""
    short_year: bool
    numbers: tuple[int, int, int] | None
    """As they are written, if the first or the last may be the year."""


def read_date(cell: str, year_first: bool = False) -> SpeltDate | None:
    """With `year_first`, the one reading is `ymd`."""
    parts = next((match.groupdict() for form in _FORMS if (match := form.fullmatch(cell))), None)
    if parts is None:
        return None
    short_year, numbers = len(parts["year"]) == 2, None
    if short_year and len(parts.get("first", "")) == 2 and int(parts["second"]) <= 12 and 0 < int(parts["year"]) <= 31:
        numbers = int(parts["first"]), int(parts["second"]), int(parts["year"])
    if short_year and year_first:
        month_part, year_part = parts.pop("second", None) or parts["month"], parts.pop("first", None) or parts["day"]
        parts |= {"year": year_part, "month": month_part, "day": parts["year"]}
    year, clock = int(parts["year"]), ""
    year += 0 if not short_year else 1900 if year >= _PIVOT else 2000
    if parts["hour"]:
        hour, seconds, mark = int(parts["hour"]), parts["seconds"] or ":00", parts.get("mark")
        if mark and mark != seconds[0]:  # 8.30 may be hours, and 8:30.25 minutes
            return None
        if parts.get("half"):
            if hour > 12:
                return None
            hour = hour % 12 + 12 * (parts["half"] in "pP")
        zone = re.sub(r"^(GMT|UTC)(?=.)", "", (parts["zone"] or "").upper()).replace("GMT", "Z")
        clock = f"T{hour:02}:{parts['minute']}:{seconds.lstrip(':.')}{zone}"
    if "first" in parts:
        first, second = int(parts["first"]), int(parts["second"])
        meant = {"dmy": (second, first), "mdy": (first, second)}
    else:
        month = _MONTHS.get(parts["month"].lower()) or int(parts["month"])
        meant = dict.fromkeys(("ymd",) if year_first else ("dmy", "mdy"), (month, int(parts["day"])))
    readings = {order: f"{year:04}-{month:02}-{day:02}{clock}" for order, (month, day) in meant.items() if month <= 12}
    return SpeltDate(readings, short_year, numbers)


def respell_compact_dates(cells: pa.Array) -> pa.Array:
    """20240131 as 2024-01-31. Only a field's type can tell that such a number is a date."""
    return pc.replace_substring_regex(cells, r"^(1[89]\d\d|2[01]\d\d)(\d\d)(\d\d)$", r"\1-\2-\3")


def respell_dates(cells: pa.Array, order: str) -> pa.Array:
    """Dates in ISO form. Every other cell is left as it is, for the value check to refuse."""
    encoded = pc.dictionary_encode(cells)
    distinct = encoded.dictionary.to_pylist()
    spelt = [date.readings.get(order, cell) if (date := read_date(cell, order == "ymd")) else cell for cell in distinct]
    return pa.array(spelt, pa.string()).take(encoded.indices)

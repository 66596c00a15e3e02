"""Dates as people spell them."""

import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DAY_AND_MONTH = r"(\d\d?)([/.-])(\d\d?)\2(?:\d{4}|\d\d)"
_TIME = r"(?:(?:T|,? )\d\d?:\d\d.*)?"
_DATE = re.compile(
    rf"(?!\d\.\d+\.\d\d$|\d+\.\d\.\d\d$)"  # 1.2.10 is a version
    rf"(?:{_DAY_AND_MONTH}|\d{{4}}[/.-]\d\d?[/.-]\d\d?|(?:19|20)\d\d-(?:0[1-9]|1[0-2])"
    rf"|\d\d?\.?[ /-]?{_MONTH}[ /-]?(?:\d{{4}}|\d\d)|{_MONTH}[ -](?:\d\d?,? )?\d{{4}}){_TIME}",
    re.IGNORECASE,
)
_NUMERIC = re.compile(_DAY_AND_MONTH + _TIME)
_ISO = re.compile(r"\d{4}-\d\d-\d\d")
_PLAIN_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?)?", re.ASCII)
_SERIAL = re.compile(r"\d{5}(?:\.\d+)?")
_SERIAL_ZERO = np.datetime64("1899-12-30", "us")

_TIMES = ["", "T%H:%M", "T%H:%M:%S", "T%H:%M:%S.%f", "T%H:%M:%S%z", "T%H:%M:%S.%f%z"] + [
    gap + time + zone
    for gap in (" ", ", ")
    for time in ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p")
    for zone in ("", "%z")
]
_NAMED_MONTHS = [
    spelling.replace("%b", month)
    for spelling in (
        *("%d %b %Y", "%d %b %y", "%d-%b-%Y", "%d-%b-%y", "%d/%b/%Y", "%d%b%Y", "%d. %b %Y"),
        *("%b %d, %Y", "%b %d %Y", "%b %Y", "%b-%Y"),
    )
    for month in ("%b", "%B")
]
# Flourishes that strptime does not take, each with what stands in for it.
_FLOURISHES: list[tuple[re.Pattern[str], Any]] = [
    (re.compile(pattern, re.IGNORECASE), plain)
    for pattern, plain in (
        (r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ", ""),
        (r"(?<=\d)(?:st|nd|rd|th)\b", ""),
        (r"Sept\b", "Sep"),
        (r" (?:UTC|GMT)$", "+00:00"),
        (
            r" (?:UTC|GMT)([+-]\d\d?)(?::?(\d\d))?$",
            lambda m: f"{m[1][0]}{m[1][1:]:0>2}:{m[2] or '00'}",
        ),
    )
]
_MOST_SPELLINGS = 12  # in one column; bounds the work on cells that only look like dates

Dates = NDArray[np.datetime64]


def _plain(cell: str) -> str:
    for flourish, plain in _FLOURISHES:
        cell = flourish.sub(plain, cell)
    return cell


def is_date(cell: str) -> bool:
    return bool(_DATE.fullmatch(_plain(cell)))


def has_zone(cell: str) -> bool:
    return bool(re.search(r":\d\d(\.\d+)? ?([AP]M)?(Z|[+-]\d\d(:?\d\d)?)$", _plain(cell)))


def may_be_serials(name: str, values: NDArray[np.float64]) -> bool:
    """Whether a column of numbers has the name and the range of dates that lost their format."""
    if not re.search(r"date|datum|fecha|дата|when|day$", name, re.IGNORECASE):
        return False
    low, high = np.nanmin(values), np.nanmax(values)
    return bool(20_000 < low <= high < 70_000 or 19_000_000 < low <= high < 21_000_000)


def evident_day_first(cells: Iterable[str]) -> bool | None:
    """Whether the day comes first, going by the cells with a part above 12."""
    votes = 0
    for parts in filter(None, map(_NUMERIC.fullmatch, cells)):
        votes += (int(parts[1]) > 12) - (int(parts[3]) > 12)
    return None if votes == 0 else votes > 0


def is_ambiguous(cell: str) -> bool:
    """Whether swapping day and month gives another date."""
    parts = _NUMERIC.fullmatch(cell)
    return parts is not None and 12 >= int(parts[1]) != int(parts[3]) <= 12


def _format_of(cell: str, day_first: bool) -> str | None:
    order = ("%d", "%m") if day_first else ("%m", "%d")
    days = [mark.join(("%Y", "%m", "%d")) for mark in "-/."]
    days += [mark.join((*order, year)) for mark in "/.-" for year in ("%Y", "%y")]
    days += [*_NAMED_MONTHS, "%Y-%m", *(["%Y%m%d"] if len(cell) == 8 else [])]
    for spelling in (day + time for day in days for time in (_TIMES[1:] if ":" in cell else [""])):
        try:
            datetime.strptime(cell, spelling)
        except ValueError:
            continue
        return spelling
    return None


def _convert(cells: NDArray[np.object_], spelling: str) -> Dates:
    cells = np.where((cells == "now") | (cells == "today"), "", cells)  # pandas would read a clock
    moments = pd.to_datetime(cells, format=spelling, errors="coerce", utc=True, cache=False)
    return moments.tz_localize(None).as_unit("us").to_numpy()


def parse(cells: Sequence[str], day_first: bool) -> tuple[Dates, str]:
    """The moment of each cell, in UTC if it has a zone, or NaT; and the first cell's format."""
    if any(_plain(cell) != cell for cell in cells[:: 1 + len(cells) // 1000]):
        cells = list(map(_plain, cells))
    texts = np.array(cells, dtype=object)
    values = np.full(len(texts), np.datetime64("NaT", "us"))
    left, spellings = np.arange(len(texts)), []
    for _ in range(_MOST_SPELLINGS):
        if not len(left):
            break
        cell = texts[left[0]]
        spelling = _format_of(cell, day_first)
        if spelling:
            spellings.append(spelling)
        if _SERIAL.fullmatch(cell):  # a spreadsheet's count of days
            serials = left[[bool(_SERIAL.fullmatch(text)) for text in texts[left]]]
            seconds = np.round(texts[serials].astype(float) * 86400)
            values[serials] = _SERIAL_ZERO + seconds.astype("timedelta64[s]")
        elif spelling:
            values[left] = _convert(texts[left], spelling)
        elif _ISO.match(cell):
            isos = left[[bool(_ISO.match(text)) for text in texts[left]]]
            values[isos] = _convert(texts[isos], "ISO8601")
        left = left[1:][np.isnat(values[left[1:]])]
    return values, spellings[0] if spellings else ""


def iso_format(cells: set[str]) -> str | None:
    """The format of these cells, if all are ISO dates or times of one length and without a zone."""
    if len(set(map(len, cells))) == 1 and all(map(_PLAIN_ISO.fullmatch, cells)):
        return _format_of(next(iter(cells)), day_first=False)
    return None


def parse_iso(cells: NDArray[np.bytes_], length: int) -> Dates | None:
    """Parse such cells without making a Python string of each. None if any is of another form."""
    cells = np.ascontiguousarray(cells, dtype=f"S{length + 1}")
    letters = cells.view(np.uint8).reshape(-1, length + 1)
    letters = letters[letters[:, 0] != 0]
    shapes = np.where(letters - ord("0") < 10, 0xFF, letters)
    if len(letters) and not (
        _PLAIN_ISO.fullmatch(letters[0].tobytes().rstrip(b"\0").decode("latin-1"))
        and (shapes == shapes[0]).all()
    ):
        return None
    try:
        return cells.astype("datetime64[us]")
    except ValueError:
        return None


def spell(values: Dates, spelling: str = "") -> list[str]:
    """The moments as text, in ISO form unless a format is given. NaT is an empty cell."""
    moments = pd.Series(values)
    if "%z" in spelling:
        moments = moments.dt.tz_localize("UTC")
    texts = moments.dt.strftime(spelling) if spelling else moments.astype(str)
    return texts.where(moments.notna(), "").tolist()

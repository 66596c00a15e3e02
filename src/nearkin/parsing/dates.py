"""Dates as people spell them."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta, timezone, tzinfo
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nearkin.parsing import numbers
from nearkin.parsing.labels import GAPS

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DAY_AND_MONTH = r"(\d\d?)([/.-])(\d\d?)\2(?:\d{4}|\d\d)"
_TIME = r"(?:(?:T|,? )\d\d?:\d\d.*)?"
_DATE = re.compile(
    rf"(?!\d\.\d+\.\d\d$|\d+\.\d\.\d\d$)"  # 1.2.10 is a version
    rf"(?:{_DAY_AND_MONTH}|\d{{4}}[/.-]\d\d?[/.-]\d\d?|[12]\d{{3}}-(?:0[1-9]|1[0-2])"
    rf"|\d\d?\.?[ /-]?{_MONTH}[ /-]?(?:\d{{4}}|\d\d)|{_MONTH}[ -](?:\d\d?,? )?\d{{4}}){_TIME}",
    re.IGNORECASE,
)
_NUMERIC = re.compile(_DAY_AND_MONTH + _TIME)
_ISO = re.compile(r"\d{4}-\d\d-\d\d")
_PLAIN_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?)?", re.ASCII)
_ZERO_DATE = re.compile(r"0+([/.-])0+\1(?:0+)(?:[ T][0:.]+)?")  # as databases write a gap
_END_OF_DAY = re.compile(r"(?<=[T ])24(?=:00(?::00(?:\.0+)?)?(?![:.\d]))")
_DOTTED = re.compile(r"\d\d?\.\d\d\.\d\d")
# The abbreviations of RFC 822 and Central Europe's, in hours from UTC.
_ZONE_HOURS = {"EDT": -4, "EST": -5, "CDT": -5, "CST": -6, "MDT": -6, "MST": -7, "PDT": -7}
_ZONE_HOURS |= {"PST": -8, "CET": 1, "CEST": 2, "UTC": 0, "GMT": 0}
_ZONE_NAME = f"({'|'.join(_ZONE_HOURS)})"
_OFFSET = re.compile(
    r":\d\d(?:\.\d+)? ?(?i:[AP]M)? ?"
    rf"(?:Z|(?:UTC|GMT)?([+-])(\d\d?)(?::?(\d\d))?|{_ZONE_NAME})(?: \d{{4}})?$"
)
# One zone for each of the widespread rules of daylight saving time.
_SEASONAL_ZONES = [
    *(f"Europe/{city}" for city in ("London", "Berlin", "Helsinki", "Moscow")),
    *(f"America/{city}" for city in ("New_York", "Chicago", "Denver", "Los_Angeles", "Anchorage")),
    *(f"America/{city}" for city in ("Halifax", "Mexico_City", "Santiago", "Sao_Paulo")),
    *("Australia/Sydney", "Australia/Adelaide", "Pacific/Auckland", "Asia/Jerusalem"),
]
_DATE_NAME = re.compile(
    r"(?i:(?<![^\W_])(?:date|datum|fecha|дата|birthday)|datum|^day$|^when$)(?![a-z])|Date(?![a-z])"
)
_SERIAL = re.compile(r"\d{5}(?:\.\d+)?")
_MONTH_DAYS = np.array([0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31, 0])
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
# Parts that strptime does not take, each with its replacement.
_REPLACEMENTS: list[tuple[re.Pattern[str], Any]] = [
    (re.compile(pattern, re.IGNORECASE), plain)
    for pattern, plain in (
        (r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ", ""),
        (r"(?<=\d)(?:st|nd|rd|th)\b", ""),
        (r"Sept\b", "Sep"),
        (r"^([a-z]{3}) +(\d\d?) (\d\d:\d\d:\d\d(?: \S+)?) (\d{4})$", r"\1 \2 \4 \3"),  # as ctime
        (r"^(\d{4})[年년] ?(\d\d?)[月월] ?(\d\d?)[日일]", r"\1/\2/\3"),
        (r"(?<=\d)(?:,? at |(?<=[a-z]\d{4}):)(?=\d\d?:\d\d)", " "),  # or SAS's 05JAN2024:09:00
        (r"(?<=:\d\d) ?([ap])\.?m\b\.?", r" \1m"),
        (r" (?=[+-]\d\d:?\d\d$)", ""),
        (r" (?:utc|gmt)$", "+00:00"),
        (rf" (?-i:{_ZONE_NAME})$", lambda m: f"{_ZONE_HOURS[m[1]]:+03}:00"),
        (
            r" (?:UTC|GMT)([+-]\d\d?)(?::?(\d\d))?$",
            lambda m: f"{m[1][0]}{m[1][1:]:0>2}:{m[2] or '00'}",
        ),
    )
]
_YEARS_AHEAD = 5  # how far into the future a two-digit year may lie
_MAX_SPELLINGS = 12  # in one column; bounds the work on cells that only look like dates

Dates = NDArray[np.datetime64]


def _plain(cell: str) -> str:
    for pattern, plain in _REPLACEMENTS:
        cell = pattern.sub(plain, cell)
    return cell


def is_date(cell: str) -> bool:
    return bool(_DATE.fullmatch(_plain(cell)))


def is_gap(cell: str) -> bool:
    return cell in GAPS or bool(_ZERO_DATE.fullmatch(cell))


def are_dotted_dates_or_versions(cells: Sequence[str]) -> bool:
    """Whether cells that could be times of day, as 18.05.10 could, are more likely not."""
    if not all(map(_DOTTED.fullmatch, cells)):
        return False
    return all(cell[1] == "." for cell in cells) or not np.isnat(parse(cells, True)[0]).any()


def has_zone(cell: str) -> bool:
    return bool(_OFFSET.search(cell[-24:]))


def _offset_seconds(cell: str) -> int | None:
    if not (found := _OFFSET.search(cell[-24:])):
        return None
    if found[4]:
        return 3600 * _ZONE_HOURS[found[4]]
    seconds = 3600 * int(found[2] or 0) + 60 * int(found[3] or 0)
    return -seconds if found[1] == "-" else seconds


def usual_zone(cells: Sequence[str], moments: Dates) -> str | None:
    """A zone whose clock shows what the cells show, or else their commonest offset from UTC."""
    some = np.flatnonzero(~np.isnat(moments))
    some = some[np.argsort(moments[some])][:: len(some) // 1000 + 1]
    offsets = {at: s for at in some.tolist() if (s := _offset_seconds(cells[at])) is not None}
    if 2 * len(offsets) < len(some) or not offsets:  # a few offsets say nothing of the others
        return None
    counts = Counter(sorted(offsets.values()))
    if len(counts) == 2:
        utc = pd.DatetimeIndex(moments[list(offsets)])
        for zone in _SEASONAL_ZONES:
            with suppress(KeyError):  # the system has no table of zones
                clock = utc.tz_localize("UTC").tz_convert(zone).tz_localize(None)
                if (clock - utc).total_seconds().tolist() == list(offsets.values()):
                    return zone
    return str(timezone(timedelta(seconds=counts.most_common(1)[0][0])))


def zone_name(zone: tzinfo | None) -> str | None:
    """A name that pandas can look up again. A zone that has none is shown as UTC."""
    if zone is None:
        return None
    offset = zone.utcoffset(None)
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)  # zoneinfo's, or pytz's
    return name or ("UTC" if offset is None else str(timezone(offset)))


def localize(clock: pd.DatetimeIndex, zone: str | None) -> pd.DatetimeIndex:
    """Readings of a zone's clock as moments. An hour that occurs twice is the first."""
    first = np.ones(len(clock), bool)
    return clock.tz_localize(zone or "UTC", ambiguous=first, nonexistent=timedelta(hours=1))


def from_utc(values: pd.Series, zone: str | None) -> pd.Series:
    """Dates that are in UTC, though they show no zone, in this zone if there is one."""
    return values.dt.tz_localize("UTC").dt.tz_convert(zone) if zone else values


def in_zone(cells: Sequence[str], parsed: Dates, zone: str | None) -> pd.DatetimeIndex:
    """What `parse` gave for these cells, where those without an offset show the zone's clock."""
    moments = pd.DatetimeIndex(parsed).tz_localize("UTC").tz_convert(zone or "UTC")
    if zone in (None, "UTC"):
        return moments
    return moments.where(list(map(has_zone, cells)), localize(pd.DatetimeIndex(parsed), zone))


def if_exact(cell: str, moment: Any) -> Any:
    """The moment that a cell was read as, unless that lost its zone or some of its digits."""
    if numbers.is_plain(cell):
        return numbers.if_exact(cell, ".")
    is_lossy = has_zone(cell) or re.search(r":\d\d\.\d{6}0*[1-9]", cell)
    return cell if moment is None or is_lossy else moment


def is_date_name(name: str) -> bool:
    return bool(_DATE_NAME.search(name))


def are_day_numbers(name: str, values: Any) -> bool:
    """Whether a column of numbers is named as a date, and holds only 20240131 or 45322."""
    if not is_date_name(name) or not len(days := pd.Series(pd.unique(values)).dropna()):
        return False
    if days.between(20_000, 70_000).all():  # a spreadsheet's count of days, from 1954 to 2091
        return True
    if not days.between(10_000_000, 29_999_999).all() or (days % 1).any():
        return False
    return not np.isnat(_convert(days.astype(int).astype(str).to_numpy(object), "%Y%m%d")).any()


def evident_day_first(cells: Iterable[str]) -> bool | None:
    """Whether the day comes first, going by the cells with a part above 12."""
    votes = 0
    for parts in filter(None, map(_NUMERIC.fullmatch, cells)):
        votes += (int(parts[1]) > 12) - (int(parts[3]) > 12)
    return None if votes == 0 else votes > 0


def choose_day_first(cells: Sequence[str], chosen: bool | None, *hints: bool | None) -> bool | None:
    """The order that was chosen, or else that the cells show, or else that of the first hint."""
    cells = [cell for cell in cells if not cell[:4].isdecimal()]
    is_dotted = bool(cells) and "." in cells[0][:3]  # nobody writes mm.dd.yyyy
    choices = chosen, evident_day_first(cells), *hints, is_dotted or None
    return next((choice for choice in choices if cells and choice is not None), None)


def is_ambiguous(cell: str) -> bool:
    """Whether swapping day and month gives another date."""
    parts = _NUMERIC.fullmatch(cell)
    return parts is not None and 12 >= int(parts[1]) != int(parts[3]) <= 12


def _format_of(cell: str, day_first: bool) -> str | None:
    order = ("%d", "%m") if day_first else ("%m", "%d")
    days = [mark.join(("%Y", "%m", "%d")) for mark in "-/."]
    days += [mark.join((*order, year)) for mark in "/.-" for year in ("%Y", "%y")]
    days += [*_NAMED_MONTHS, "%Y-%m", *(["%Y%m%d"] if len(cell) == 8 else [])]
    clock = re.search(r"(?:T|,? )\d\d?:", cell)
    at = clock.start() if clock else len(cell)
    day, time = _first_format(cell[:at], days), _first_format(cell[at:], _TIMES)
    return None if day is None or time is None else day + time


def _first_format(text: str, spellings: list[str]) -> str | None:
    for spelling in spellings:
        with suppress(ValueError):
            datetime.strptime(text, spelling)
            return spelling
    return None


def _convert(cells: NDArray[np.object_], spelling: str) -> Dates:
    cells = np.where((cells == "now") | (cells == "today"), "", cells)  # pandas would read a clock
    try:
        moments = pd.to_datetime(cells, format=spelling, errors="coerce", utc=True, cache=False)
    except (ValueError, re.error):  # a format that a file declared, and that is none
        return np.full(len(cells), np.datetime64("NaT", "us"))
    return moments.tz_localize(None).as_unit("us").to_numpy()


def parse(
    cells: Sequence[str], day_first: bool, middle: int | None = None, declared: str = ""
) -> tuple[Dates, str]:
    """The moment of each cell, in UTC if it has a zone, or NaT; and the first cell's format.

    A two-digit year is put within 50 years of the `middle` one, or else near the column's others.
    """
    texts = np.array(cells, dtype=object)
    values: Dates = np.full(len(texts), np.datetime64("NaT", "us"))
    lacks_century, next_day = np.zeros((2, len(texts)), bool)
    left, spellings = np.arange(len(texts)), []
    for turn in range(_MAX_SPELLINGS):
        if turn == 1:  # most columns are done by now, without this slow step
            plain = [_END_OF_DAY.subn("00", _plain(text)) for text in texts[left]]
            texts[left], next_day[left] = [text for text, _ in plain], [n for _, n in plain]
        if not len(left):
            break
        cell = texts[left[0]]
        if spelling := declared or _format_of(cell, day_first):
            spellings.append(spelling)
            values[left], lacks_century[left] = _convert(texts[left], spelling), "%y" in spelling
        elif _SERIAL.fullmatch(cell):  # a spreadsheet's count of days
            serials = left[[bool(_SERIAL.fullmatch(text)) for text in texts[left]]]
            seconds = np.round(texts[serials].astype(float) * 86400)
            values[serials] = _SERIAL_ZERO + seconds.astype("timedelta64[s]")
            spellings.append("serial")
        elif _ISO.match(cell):
            isos = left[[bool(_ISO.match(text)) for text in texts[left]]]
            values[isos] = _convert(texts[isos], "ISO8601")
        left = left[1:] if turn else left  # the first cell is tried again in plain form
        left = left[np.isnat(values[left])]
        lacks_century[left] = False
    if (lacks_century := lacks_century & ~np.isnat(values)).any():
        values = _in_century(values, lacks_century, middle)
    return values + next_day * np.timedelta64(1, "D"), spellings[0] if spellings else ""


def _years(values: Dates) -> NDArray[np.int64]:
    return values[~np.isnat(values)].astype("datetime64[Y]").astype(np.int64) + 1970


def middle_year(values: Dates) -> int | None:
    """The middle of the dates' span, or the present if a far date such as 9999-12-31 is in it."""
    known = values[~np.isnat(values)]
    if not len(known):
        return None
    first, last = _years(np.array([known.min(), known.max()])).tolist()
    return (first + last + 1) // 2 if last - first < 100 else datetime.now().year - 45


def _in_century(values: Dates, lacks_century: NDArray[np.bool_], middle: int | None) -> Dates:
    years, now = _years(values[lacks_century]), datetime.now().year
    middle = middle or middle_year(values[~lacks_century])
    if middle is None:
        # The shortest span begins after the widest gap, and ends as late as is plausible.
        seen = np.unique(years % 100)
        gaps = np.diff(seen, append=seen[0] + 100)
        end, span = seen[gaps.argmax()], 100 - gaps.max()
        latest = min(now + _YEARS_AHEAD, now + span)
        middle = int(latest - (latest - end) % 100 - span // 2)
    months = values[lacks_century].astype("datetime64[M]")
    centuries = (middle + 49 - years) // 100
    moved = months + centuries * np.timedelta64(1200, "M")
    moments = moved + (values[lacks_century] - months)
    moments[moments.astype("datetime64[M]") != moved] = "NaT"  # 29 February 1900
    values[lacks_century] = moments
    return values


def from_iso(values: pd.Series) -> pd.DatetimeIndex | None:
    """Date objects, or ISO text with one offset or none, in one quick call. None for others."""
    first = values.iloc[0]
    if pd.isna(first):
        first = values.iloc[values.notna().argmax()]
    if not isinstance(first, str) or _ISO.match(first):
        cells = values.to_numpy(object, na_value=None)
        with suppress(ValueError, TypeError):
            if not ((cells == "now") | (cells == "today")).any():  # pandas would read a clock
                moments = pd.to_datetime(cells, format="ISO8601")
                # For mixed offsets, pandas 2 gives objects where pandas 3 raises.
                return moments if isinstance(moments, pd.DatetimeIndex) else None
    return None


def iso_format(cells: set[str]) -> str | None:
    """The format of these cells, if all are ISO dates or times of one length and without a zone."""
    if len(set(map(len, cells))) == 1 and all(map(_PLAIN_ISO.fullmatch, cells)):
        return _format_of(min(cells), day_first=False)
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
    # NumPy crashes if it meets an impossible date while it has released the GIL, so none may pass.
    century, year, month, day, *clock = (
        (letters[:, at] - ord("0")) * np.int32(10) + (letters[:, at + 1] - ord("0"))
        for at in (0, 2, 5, 8, 11, 14, 17)
        if at < length
    )
    is_leap = np.where(year, year, century) % 4 == 0
    last_day = _MONTH_DAYS.take(month, mode="clip") + (is_leap & (month == 2))
    in_range = (part < limit for part, limit in zip(clock, (24, 60, 60), strict=False))
    if not all(map(np.all, (century + year > 0, day > 0, day <= last_day, *in_range))):
        return None
    return cells.astype("datetime64[us]")


def spell(values: Dates | pd.DatetimeIndex | pd.Series, spelling: str = "") -> list[str]:
    """The moments as text, in ISO form unless a format is given. NaT is an empty cell."""
    moments = pd.Series(values)
    if spelling == "serial":
        return numbers.spell(
            ((moments.dt.tz_localize(None) - _SERIAL_ZERO) / np.timedelta64(1, "D")).tolist()
        )
    if "%z" in spelling and moments.dt.tz is None:
        moments = moments.dt.tz_localize("UTC")
    texts = moments.dt.strftime(spelling) if spelling else moments.astype(str)
    if spelling.endswith("%z"):
        texts = texts.str[:-2] + ":" + texts.str[-2:]
    return texts.where(moments.notna(), "").tolist()

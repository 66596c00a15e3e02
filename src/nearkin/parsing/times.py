"""Times of day and durations as people spell them. Both are read as seconds."""

import datetime
import re
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

DAY = 86_400

_TIME = re.compile(
    r"(?P<hour>\d\d?)(?:(?P<mark>[:.])(?P<minute>[0-5]\d)"
    r"(?:(?P=mark)(?P<second>[0-5]\d(?:[.,]\d+)?))?)?"
    r"(?P<half>\s?[ap]\.?m\.?)?(?(second)(?:Z|[+-]\d\d:?\d\d)?)",  # 10:00-11:00 is a range
    re.IGNORECASE,
)
_PAST_A_DAY = re.compile(r"(?:2[5-9]|[3-9]\d|\d{3,}|24(?!:00)):[0-5]\d(?::[0-5]\d)?(?:\.\d+)?")
_SECONDS_IN = {
    spelling: seconds
    for seconds, spellings in {
        7 * DAY: "w wk wks week weeks",
        DAY: "d day days",
        3600: "h hr hrs hour hours",
        60: "m min mins minute minutes",
        1: "s sec secs second seconds",
        0.001: "ms",
    }.items()
    for spelling in spellings.split()
}
_TERM = re.compile(r"(\d+(?:[.,]\d+)?) ?([a-z]+)\.?,? ?(?:and )?")
_CLOCK = r"\d+:[0-5]\d(?::[0-5]\d(?:\.\d+)?)?"
_DURATION = re.compile(rf"(?P<minus>-?)(?P<terms>(?:{_TERM.pattern})*)\+?(?P<clock>{_CLOCK})?")
_ISO_DURATION = re.compile(r"P(?:\d+[WD])*(?:T(?:[\d.]+[HMS])+)?")

# How a column spells its durations. These stand in the place of a number's unit.
DURATION_FORMATS = HOURS_MINUTES, CLOCK, DAYS_CLOCK, WORDS = "h:mm", "h:mm:ss", "d h:mm:ss", "h m"


def time_of_day(cell: str) -> float:
    """Seconds since midnight by the clock that the cell shows, or NaN."""
    parts = _TIME.fullmatch(cell)
    if not parts or not (parts["half"] or parts["second"] or parts["mark"] == ":"):
        return np.nan
    hour = int(parts["hour"])
    if parts["half"]:
        if hour > 12:
            return np.nan
        hour = hour % 12 + 12 * ("p" in parts["half"].lower())
    second = float((parts["second"] or "0").replace(",", "."))
    seconds = 3600 * hour + 60 * int(parts["minute"] or 0) + second
    return seconds % DAY if seconds <= DAY else np.nan


def is_time(cell: str) -> bool:
    return time_of_day(cell) >= 0


def are_within_a_day(cells: Iterable[str]) -> bool:
    """Whether none is a reading such as 26:30, which only a duration can have."""
    return not any(map(_PAST_A_DAY.fullmatch, cells))


def parse(cells: Iterable[str]) -> NDArray[np.float64]:
    return np.array(list(map(time_of_day, cells)), np.float64)


def as_objects(seconds: NDArray[np.float64]) -> NDArray[np.object_]:
    """Each as a `datetime.time`, and NaN as None."""
    distinct, which = np.unique(seconds, return_inverse=True)
    midnight = datetime.datetime(2000, 1, 1)
    values = [
        None if s != s else (midnight + datetime.timedelta(seconds=s % DAY)).time()
        for s in distinct.tolist()
    ]
    return np.array(values, object)[which]


def spell(values: Iterable[datetime.time | None], examples: Iterable[str]) -> list[str]:
    """The times in the manner of a column's own cells. None is an empty cell."""
    known = list(filter(None, map(_TIME.fullmatch, examples)))
    like = max(known, key=lambda parts: (bool(parts["minute"]), len(parts["second"] or "")))
    mark, half, decimals = like["mark"] or ":", like["half"], (like["second"] or "")[2:]
    hours = [parts["hour"] for parts in known]
    is_padded = min(hours)[0] == "0" if half else True
    width = min(map(len, hours)) if is_padded else 1

    def text(value: datetime.time) -> str:
        cell = f"{(value.hour % 12 or 12) if half else value.hour:0{width}}"
        if like["minute"] or value.minute:
            cell += f"{mark}{value.minute:02}"
        if like["second"]:
            fraction = decimals[:1] + f"{value.microsecond:06}"
            cell += f"{mark}{value.second:02}{fraction[: len(decimals)]}"
        swap = str.maketrans("aA", "pP") if value.hour >= 12 else str.maketrans("pP", "aA")
        return cell + (half or "").translate(swap)

    return ["" if value is None else text(value) for value in values]


def _split_duration(cell: str) -> tuple[bool, list[tuple[str, str]], str] | None:
    """Whether it is negative, its amounts with their units, and its part such as 2:30:00."""
    if _ISO_DURATION.fullmatch(cell):
        cell = cell[1:].replace("T", "").lower()
    elif re.search("[A-Za-z]{2}", cell):  # a lone capital is no unit of time: 3D, 6M
        cell = cell.lower()
    if len(cell) > 60 or not (parts := _DURATION.fullmatch(cell)):
        return None
    terms = _TERM.findall(parts["terms"])
    is_known = all(unit in _SECONDS_IN for _, unit in terms) and (terms or parts["clock"])
    return (bool(parts["minus"]), terms, parts["clock"] or "") if is_known else None


def duration(cell: str, spelling: str = CLOCK) -> float:
    """The seconds in 2h 50m, 26:00:00, 1 days 02:00:00 or PT2H50M; or NaN."""
    if not (parts := _split_duration(cell)):
        return np.nan
    is_negative, terms, clock = parts
    if clock.count(":") == 1 and (terms or spelling != CLOCK):  # beside 1:02:03, 59:30 is minutes
        clock += ":00"
    named = sum(float(amount.replace(",", ".")) * _SECONDS_IN[unit] for amount, unit in terms)
    rest = sum(float(part or 0) * 60**power for power, part in enumerate(clock.split(":")[::-1]))
    if is_negative and terms:  # Python and pandas write -1 days +23:00:00 for an hour ago
        return rest - named
    return -rest if is_negative else named + rest


def duration_format(cells: Sequence[str]) -> str | None:
    """How these cells spell durations, if most do. With one unit, as in 45 min, they do not."""
    found = list(filter(None, map(_split_duration, cells)))
    if 2 * len(found) <= len(cells):
        return None
    units = {unit for _, terms, _ in found for _, unit in terms}
    if colons := max(clock.count(":") for *_, clock in found):
        return DAYS_CLOCK if units else CLOCK if colons == 2 else HOURS_MINUTES
    if "m" in units and {1, 3600}.isdisjoint(map(_SECONDS_IN.get, units)):  # months, or metres
        return None
    return WORDS if len(units) > 1 else None


def spell_duration(seconds: float, spelling: str) -> str:
    step = 60 if spelling == HOURS_MINUTES else 1
    whole = round(seconds / step) * step
    if spelling == DAYS_CLOCK:
        days, whole = divmod(whole, DAY)
        start = f"{days} days " + "+" * (days < 0)
    else:
        start, whole = "-" * (whole < 0), abs(whole)
    hour, minute, second = whole // 3600, whole // 60 % 60, whole % 60
    if spelling == WORDS:
        amounts = zip((hour, minute, second), "hms", strict=True)
        return start + (" ".join(f"{n}{unit}" for n, unit in amounts if n) or "0s")
    return f"{start}{hour:02}:{minute:02}" + (f":{second:02}" if step == 1 else "")

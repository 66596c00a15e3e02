"""Numbers as people spell them: decimal commas, thousands separators, currencies and units."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from decimal import Decimal
from itertools import starmap
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nearkin.parsing import times
from nearkin.parsing.labels import GAPS

_EXPONENT = r"(?:[eE][+-]?\d+)?"


def _number(decimal: str, thousands: str) -> re.Pattern[str]:
    lakhs = r"[1-9]\d?(?:,\d\d)+,\d{3}|" if thousands == "," else ""
    whole = rf"{lakhs}[1-9]\d{{0,2}}(?:[{thousands} '’]\d{{3}})+|\d+"
    return re.compile(rf"[+-]?(?:(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+){_EXPONENT}")


_NUMBER = {".": _number(".", ","), ",": _number(",", ".")}
_TO_PYTHON = {".": str.maketrans("", "", ", '’"), ",": str.maketrans(",", ".", ". '’")}
_PLAIN = {
    mark: re.compile(rf"(?!0\d\d+$)[+-]?(?:\d+[{mark}]?\d*|[{mark}]\d+){_EXPONENT}", re.ASCII)
    for mark in ".,"
}
_EITHER_MARK = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_DEBIT = re.compile(r"[\d.,' ]+[.,]\d\d+-")  # as banks write it; a bare 2- is a school mark
_CURRENCY = r"(?:[A-Z]{0,2}\$|[€£¥₹₽]|(?:USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|Rs\.?)(?= |$))"
_LOSS = re.compile(rf"({_CURRENCY} ?)? *\((.*)\)")  # as accountants write it
_WITH_UNIT = re.compile(
    rf"([+-]?)({_CURRENCY} ?)?([+-]?[.,]?\d(?:[\d.,'’ ]*\d)?)"
    r"( ?(?:[%$€£¥₹₽]|°?[^\W\d_][\w/]{0,8}|°))?"
)
_NO_VALUE = re.compile(r"0\d\d+$|.{400}|.*[eE][+-]?\d{4}")  # a code, or beyond any float
TOP_CODED = re.compile(r"\d+\+")  # as in an age of 90+
_POWERS = {"k": 3, "thousand": 3, "m": 6, "mn": 6, "mm": 6, "mio": 6, "million": 6}
_POWERS |= {"b": 9, "bn": 9, "billion": 9, "t": 12, "tn": 12, "trillion": 12}

Unit = tuple[str, str]  # the text before and after a number, or "" and a duration's format
NO_UNIT: Unit = ("", "")
PERCENT: Unit = ("", "%")
FEW_CODES = 12  # so few distinct whole numbers could as well be labels


class Formatted(str):
    """A number with a unit as text, and as the value and format that show it so in a sheet."""

    value: float
    shown_as: str

    @classmethod
    def of(cls, text: str, value: float, shown_as: str) -> Self:
        cell = cls(text)
        cell.value, cell.shown_as = value, shown_as
        return cell


def percentage(share: float, shown_as: str = "0.0#%") -> Formatted:
    """0.087 as 8.7%."""
    return Formatted.of(f"{Decimal(repr(share)).scaleb(2):f}%", share, shown_as)


def normalise(cell: str) -> str:
    """Turn full-width digits, no-break spaces and other minus signs into their ASCII forms."""
    if cell.endswith(")") and (loss := _LOSS.fullmatch(cell)):
        cell = f"-{loss[1] or ''}{loss[2]}"
    elif cell.endswith("-") and _DEBIT.fullmatch(cell):
        cell = "-" + cell[:-1]
    return cell if cell.isascii() else unicodedata.normalize("NFKC", cell).replace("−", "-")


def is_number(cell: str) -> bool:
    return bool(_NUMBER["."].fullmatch(cell) or _NUMBER[","].fullmatch(cell))


def is_plain(cell: str, decimal: str = ".") -> bool:
    """Whether a CSV parser can be left to read the cell. A code such as 007 cannot."""
    return bool(_PLAIN[decimal].fullmatch(cell))


def is_ambiguous(cell: str) -> bool:
    """Whether the cell, like 1.234, is one number with a decimal point and another with a comma."""
    return bool(_EITHER_MARK.fullmatch(cell))


def evident_decimal(cells: Iterable[str]) -> str | None:
    """The decimal mark of most of the cells that can be read in only one way."""
    votes = 0
    for cell in cells:
        if "." in cell or "," in cell:
            votes += bool(_NUMBER["."].fullmatch(cell)) - bool(_NUMBER[","].fullmatch(cell))
    return None if votes == 0 else "." if votes > 0 else ","


def decimal_of_prices(cells: Iterable[str]) -> str | None:
    """The mark that the cells with a currency show, by their digits or else by the currency."""
    split = (split_unit(cell) for cell in cells if "." in cell or "," in cell)
    prices = [(number, unit) for number, unit in split if is_currency(unit)]
    by_sign = "." if any(starmap(is_grouped_price, prices)) else None
    return evident_decimal(number for number, _ in prices) or by_sign


def is_grouped_price(number: str, unit: Unit) -> bool:
    """Whether the number is dollars or pounds, as in $1,234, so that its comma groups thousands."""
    return "," in number and unit[0].strip() in ("$", "US$", "£")


def usual_decimal(cell: str, column: Sequence[str], separator: str | None) -> str | None:
    """The likely mark in a cell such as 1.234, where its file shows none; None if it is unclear."""
    mark = "." if "." in cell else ","
    if separator not in (";", "\t", "|"):
        return "." if mark == "." or separator in (",", None) else None
    # A program that writes 1.200 for a decimal would write 950.000 too, and not 950.
    if any(text.lstrip("+-0").isdecimal() for text in column):
        return None
    if separator != ";":
        return "." if mark == "." else None
    # Large amounts often end in 0. A comma needs more of them, as semicolons suggest a decimal one.
    allowed_round = 0 if mark == "." else max(1, len(column) // 2)
    return mark if sum(text.endswith("0") for text in column) <= allowed_round else None


def parse(cells: Sequence[str], decimal: str) -> NDArray[np.float64]:
    """The value of each cell, and NaN where it is not a finite number."""
    matches, table = _NUMBER[decimal].fullmatch, _TO_PYTHON[decimal]
    values = np.array([float(c.translate(table)) if matches(c) else np.nan for c in cells])
    return np.where(np.isinf(values), np.nan, values)


def split_unit(cell: str) -> tuple[str, Unit]:
    """Take "$1,200" or "39.1 mm" apart. Any other cell comes back whole."""
    parts = _WITH_UNIT.fullmatch(cell)
    if not parts or is_number(cell) or not is_number(parts[3]):
        return cell, NO_UNIT
    before, after = parts[2] or "", parts[4] or ""
    if before and (power := _POWERS.get(after.strip().lower())):
        return f"{parts[1]}{parts[3]}e{power}", (before, "")
    return parts[1] + parts[3], PERCENT if after == " %" else (before, after)


def is_currency(unit: Unit) -> bool:
    """Whether the unit is a currency sign alone, which says nothing of a number's scale."""
    return bool(re.fullmatch(_CURRENCY, "".join(unit).strip()))


def shared_unit(cells: Sequence[str]) -> Unit:
    """The unit that these distinct cells carry, if any. Some may be bare numbers."""
    cells = [cell for cell in cells if any(map(str.isdigit, cell))]
    if spelling := times.duration_format(cells):
        return "", spelling
    units = Counter(split_unit(cell)[1] for cell in cells if not is_number(cell))
    unit, count = units.most_common(1)[0] if units else (NO_UNIT, 0)
    is_word = not unit[0] and any(map(str.isalpha, unit[1]))
    # A few values with letters stuck on are labels: 3G, 4G, 5G. A rare word is a stray.
    are_labels = unit[1][:1].isalpha() and count <= FEW_CODES and "." not in "".join(cells)
    is_rare = 2 * count <= len(cells) and is_word and count <= FEW_CODES
    is_multiple = is_word and unit[1] in ("K", "k", "M") and count < len(cells)  # 1.5K beside 950
    return NO_UNIT if are_labels or is_rare or is_multiple or 2 * count <= units.total() else unit


def without_unit(cells: Sequence[str], unit: Unit) -> list[str]:
    """The numbers alone. A cell such as "null kg" or "kg" has none, and becomes empty."""
    if unit[1] in times.DURATION_FORMATS:
        return _as_seconds(cells, unit[1])
    wanted = "".join(unit).replace(" ", "")

    def bare(cell: str) -> str:
        rest = cell.removeprefix(unit[0].strip()).removesuffix(unit[1].strip()).strip()
        if rest == "-" != cell and is_currency(unit):  # the zero of a sheet's accounting format
            return "0"
        if rest in GAPS:
            return ""
        number, found = split_unit(cell)
        if not wanted and found[1] in ("K", "k", "M") and not found[0]:
            return f"{number}e{_POWERS[found[1].lower()]}"
        is_own = "".join(found).replace(" ", "") == wanted
        return number if is_own else rest if is_number(rest) and cell.endswith(unit[1]) else cell

    return list(map(bare, cells))


def _as_seconds(cells: Sequence[str], spelling: str) -> list[str]:
    """Durations as numbers that either decimal mark reads alike."""
    seconds = [0.0 if cell == "0" else times.duration(cell, spelling) for cell in cells]
    # A bare 45 could be in any unit, so it is marked as no number.
    return [
        "" if cell in GAPS else f"{round(value * 1e9)}e-9" if value == value else f"{cell}?"
        for cell, value in zip(cells, seconds, strict=True)
    ]


def without_top_codes(cells: Iterable[str]) -> list[str]:
    return [cell[:-1] if cell[-1:] == "+" and TOP_CODED.fullmatch(cell) else cell for cell in cells]


def if_exact(cell: str, decimal: str, with_unit: bool = False) -> Any:
    """The cell as an int or a float if that keeps all that it says, and otherwise as it is."""
    number, unit = split_unit(normalise(cell.strip()))
    if not _NUMBER[decimal].fullmatch(number) or _NO_VALUE.match(number):
        return cell
    written = Decimal(number.translate(_TO_PYTHON[decimal]))
    _, digits, exponent = written.as_tuple()
    is_whole = exponent == 0 and decimal not in number
    if not is_whole and Decimal(f"{float(written):.{len(digits) - 1}e}") != written:
        return cell
    if unit == NO_UNIT:
        return int(written) if is_whole else float(written)
    if not with_unit or len(digits) > 15:
        return cell
    places = "0." + "0" * -int(exponent) if int(exponent) < 0 else "0"
    if unit == PERCENT:
        return Formatted.of(cell, float(written.scaleb(-2)), places + "%")
    return Formatted.of(cell, float(written), f'"{unit[0]}"{places}"{unit[1]}"'.replace('""', ""))


def is_inert(cell: str) -> bool:
    """Whether a cell that starts as a formula does is only a number, or signs alone."""
    number = split_unit(normalise(cell))
    has_word = any(map(str.isalpha, number[1][1]))
    return not cell.strip("=+@-") or cell == "-inf" or (is_number(number[0]) and not has_word)


def with_gaps(whole: NDArray[Any], gaps: NDArray[np.bool_]) -> Any:
    """Whole numbers with gaps: as floats if those hold them, and else as pandas' integers."""
    if whole.min(initial=0) > -(2**53) and whole.max(initial=0) < 2**53:
        return np.where(gaps, np.nan, whole)
    return pd.arrays.IntegerArray(whole, gaps)


def long_integers(cells: Sequence[str], decimal: str) -> NDArray[Any] | None:
    """The cells as 64-bit integers, if all are such. An empty one is 0."""
    whole = [if_exact(re.sub(rf"[{decimal}]0*$", "", cell) or "0", decimal) for cell in cells]
    if not all(type(value) is int for value in whole):
        return None
    signed = min(whole) >= -(2**63) and max(whole) < 2**63
    fits = signed or (min(whole) >= 0 and max(whole) < 2**64)
    return np.array(whole, np.int64 if signed else np.uint64) if fits else None


def spell(values: Iterable[float | None], decimal: str = ".", unit: Unit = NO_UNIT) -> list[str]:
    """The shortest text that reads back as each value. NaN is an empty cell."""
    if unit[1] in times.DURATION_FORMATS:
        return ["" if v is None or v != v else times.spell_duration(v, unit[1]) for v in values]
    texts = [
        "" if value is None or value != value else str(value).removesuffix(".0") for value in values
    ]
    if decimal == "." and unit == NO_UNIT:
        return texts
    return [text and unit[0] + text.replace(".", decimal) + unit[1] for text in texts]

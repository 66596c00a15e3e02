"""Numbers as people spell them: decimal commas, thousands separators, currencies and units."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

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
_WITH_UNIT = re.compile(
    r"([+-]?)((?:[A-Z]{0,2}\$|[€£¥₹₽]) ?)?([+-]?[.,]?\d(?:[\d.,'’ ]*\d)?)"
    r"( ?(?:[%$€£¥₹₽]|°?[^\W\d_][\w/]{0,7}|°))?"
)

Unit = tuple[str, str]  # the text before and after a number
NO_UNIT: Unit = ("", "")


def normalise(cell: str) -> str:
    """Turn full-width digits, no-break spaces and other minus signs into their ASCII forms."""
    if cell.startswith("(") and cell.endswith(")"):  # as accountants write a loss
        cell = "-" + cell[1:-1]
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
    return parts[1] + parts[3], (parts[2] or "", parts[4] or "")


def shared_unit(cells: Sequence[str]) -> Unit:
    """The unit that most of these distinct cells carry, if any."""
    unit, count = Counter(split_unit(cell)[1] for cell in cells).most_common(1)[0]
    # A few values with letters stuck on are labels: 3G, 4G, 5G.
    labels = unit[1][:1].isalpha() and count <= 12
    return NO_UNIT if labels or 2 * count <= len(cells) else unit


def without_unit(cells: Sequence[str], unit: Unit) -> list[str]:
    wanted = "".join(unit).replace(" ", "")
    parts = map(split_unit, cells)
    return [
        number if "".join(found).replace(" ", "") == wanted else cell
        for cell, (number, found) in zip(cells, parts, strict=True)
    ]


def spell(values: Iterable[float], decimal: str = ".", unit: Unit = NO_UNIT) -> list[str]:
    """The shortest text that reads back as each value. NaN is an empty cell."""
    texts = ["" if value != value else repr(value).removesuffix(".0") for value in values]
    if decimal == "." and unit == NO_UNIT:
        return texts
    return [text and unit[0] + text.replace(".", decimal) + unit[1] for text in texts]

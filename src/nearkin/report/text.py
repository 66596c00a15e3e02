"""Values as short, harmless text, for the terminal, the page and the plots."""

import math
import re
from datetime import datetime, time
from typing import SupportsInt

SCORE_NAMES = {
    "mean_cost": "Mean cost",
    "error": "Error",
    "auc": "AUC",
    "brier": "Brier score",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R²",
    "coverage": "90% coverage",
}
# Control characters, those that reorder or break a line, and those that XML forbids.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str, keep: str = "") -> str:
    """The text with each control character, but those in `keep`, spelled as an escape."""
    return _UNSAFE.sub(lambda c: c[0] if c[0] in keep else ascii(c[0])[1:-1], text)


def shortened(text: str, most: int) -> str:
    """At most `most` characters. The end stays, as that is where long names tend to differ."""
    tail = most // 3
    return text if len(text) <= most else text[: most - tail - 1] + "…" + text[-tail:]


def figure(value: float, digits: int = 3) -> str:
    """A measured number, to about this many significant digits."""
    if not math.isfinite(value):
        return "–"
    if value and not 1e-4 <= abs(value) < 1e12:
        return f"{value:.{digits}g}"
    whole = math.floor(math.log10(abs(value))) + 1 if value else digits
    return f"{value:,.{max(digits - whole, 0)}f}"


def percent(share: float) -> str:
    if not math.isfinite(share):
        return "–"
    if 0.9995 <= share < 1 - 1e-12:
        return ">99.9%"
    return f"{figure(100 * share, 2)}%" if 0 < abs(share) < 0.001 else f"{share:.1%}"


def score_text(name: str, value: float) -> str:
    if name in ("auc", "r2") and math.isfinite(value):
        return f"{value:.3f}"
    if name in ("error", "coverage"):
        return percent(value)
    return figure(value, 4 if value >= 1 else 3)


def cell_text(value: object) -> str:
    """A cell or a label in its own units."""
    if value is None or value != value:
        return "–"
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d}" if value.time() == time() else f"{value:%Y-%m-%d %H:%M:%S}"
    if isinstance(value, time):
        return f"{value:%H:%M:%S}" if value.second else f"{value:%H:%M}"
    if isinstance(value, float):
        return f"{value:.0f}" if 1e6 <= abs(value) < 1e15 else f"{value:.7g}"
    return printable(str(value))


def counted(count: SupportsInt, noun: str, plural: str = "") -> str:
    return f"{int(count):,} {noun if count == 1 else plural or noun + 's'}"

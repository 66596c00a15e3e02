"""Guesses from its cells whether a column of text holds numbers, dates, times or labels."""

import re
from collections.abc import Callable

import numpy as np

from nearkin.parsing import Kind, dates, labels, numbers, times
from nearkin.parsing.cells import DistinctCells
from nearkin.parsing.labels import GAPS, quoted
from nearkin.parsing.numbers import FEW_CODES

SAMPLED = 400  # distinct cells that decide a column's kind; all of them are then held to it
_NO_VALUE_WORDS = {"unknown", "missing", "none", "error", "nil", "tbd", "nd", "??"}
_NO_VALUE_WORDS |= {"not available"}
_LONGEST_VALUE = 400
_DIGIT = re.compile(r"\d")
_NO_NUMBER = re.compile(r"0\d\d+|\d{21,}")  # padded, or longer than any count
_DURATION_NAME = re.compile(r"duration|elapsed|runtime|length|pace|(?<![a-z])lap", re.IGNORECASE)
_LETTERED_CODE = re.compile(r"(?=.*[A-Z])[^a-z]*\d{3}[^a-z]*")


def guess_kind(cells: DistinctCells, name: str) -> tuple[Kind, str]:
    """The kind, and the end of a sentence on why, if cells that look like numbers are labels."""
    if not any(map(_DIGIT.search, cells.sample(10 * SAMPLED))):
        return "category", ""
    counts, step = cells.counts(), len(cells.texts) // SAMPLED + 1
    # The commonest cells, and a spread of the others.
    common = counts > counts.sum() / SAMPLED
    sample = np.union1d(np.flatnonzero(common), np.arange(0, len(counts), step)).tolist()
    sample = [at for at in sample if cells.texts[at] not in GAPS]
    rows = (counts * np.where(common, 1, step))[sample]
    texts = [numbers.normalise(cells.texts[at][:_LONGEST_VALUE]) for at in sample]

    def prevail(test: Callable[[str], object]) -> bool:
        passed = np.array(list(map(test, texts)), bool)
        return 2 * rows[passed].sum() > rows.sum() or passed.sum() > max(FEW_CODES, (~passed).sum())

    if prevail(times.is_time) and not _DURATION_NAME.search(name):
        clocks = [text for text in cells.texts if text[:1].isdecimal()]
        if times.are_within_a_day(clocks) and not dates.are_dotted_dates_or_versions(clocks):
            return "time", ""
    if prevail(dates.is_date):
        return "date", ""
    unit = numbers.shared_unit(texts)
    if unit != numbers.NO_UNIT or len(texts) > FEW_CODES or "." in "".join(texts):  # not 3M, 6M
        texts = numbers.without_unit(texts, unit)
    found = [text for text in texts if numbers.is_number(text)]
    words = {t: n for t, n in zip(texts, rows, strict=True) if t and not numbers.is_number(t)}
    if not found:
        return "category", ""
    if all(map(str.isdecimal, found)):
        if code := next(filter(_NO_NUMBER.fullmatch, cells.texts), None):
            return "category", f"holds codes such as {code!r}, so it is not read as numbers."
        if max(map(int, found)) >= 2**64:
            return "category", "holds whole numbers too long for anything but codes."
        if not words and dates.are_day_numbers(name, np.array(found, float)):
            return "date", ""
    if _are_strays(words, found, rows.sum()):
        return "number", ""
    if 10 * (rows.sum() - sum(words.values())) < 3 * rows.sum():
        return "category", ""
    return (
        "category",
        f"is read as labels, as it holds both numbers and {quoted(next(iter(words)))}.",
    )


def _are_strays(words: dict[str, int], found: list[str], rows: int) -> bool:
    """Whether the words, with their counts, are faults among the numbers and not their equals."""
    are_whole = all(text.lstrip("+-").isdecimal() for text in found)
    if not words or (len(found) > 1 and set(map(labels.fold, words)) <= _NO_VALUE_WORDS):
        return True
    if are_whole and len(found) <= FEW_CODES:  # as in 0, 1, 2, 3+ or 2, 4, more
        is_lone = sum(words.values()) == 1 and rows > 2
        return is_lone and not re.search(r"\d", "".join(words))
    if are_whole and 2 * sum(map(bool, map(_LETTERED_CODE.fullmatch, words))) > len(words) > 1:
        return False  # as in invoices 536378 and C536379
    return len(found) >= len(words) or (len(found) > FEW_CODES and 2 * sum(words.values()) < rows)

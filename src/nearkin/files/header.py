"""Finds the row of column names among a file's first rows, if it has one."""

from itertools import pairwise

import numpy as np

from nearkin.files.options import Expected, ReadOptions
from nearkin.parsing import dates, numbers
from nearkin.parsing.cells import (
    Row,
    by_column,
    filled,
    holds,
    is_value,
    is_word,
    used_width,
    value_columns,
)
from nearkin.parsing.labels import fold_name

MAX_TITLE_LINES = 60
_MAX_SUBHEADERS = 2  # survey tools put each question and its code under the names


def locate(
    rows: list[Row], width: int, options: ReadOptions, expected: Expected | None
) -> tuple[int | None, int]:
    """The positions of the header, or None, and of the first row of data."""
    sample = _FirstRows(rows, width)
    used = [index for index, row in enumerate(rows) if any(row)]
    first = used[0]
    if options.skip_lines is None:
        first = next((index for index in used if not sample.is_title(rows[index])), first)
    at = _known_header(rows, expected) if expected else None
    if at is None:
        at = sample.header()
        if (
            expected
            and at is not None
            and not sample.value_columns
            and _holds_levels(rows[at], expected)
        ):
            at = None
    if options.skip_lines is not None and at not in (None, first):
        at = first
    if options.header is not None:
        at = None if not options.header else first if at is None else at
    if at is None:
        return None, first
    first = at + 1
    while first < min(at + 1 + _MAX_SUBHEADERS, len(rows) - 1) and sample.is_units(rows[first]):
        first += 1
    return at, first


def fit_header(header: Row, data: list[Row]) -> Row:
    """Give the header one cell for each column that the rows use."""
    lengths = {len(row) for row in data}
    if header[0] == "#" and len(header) not in lengths and len(header) - 1 in lengths:
        return header[1:]  # NumPy saves its header as a comment
    if lengths == {len(header) + 1} and any(row[-1] for row in data):
        firsts = [row[0] for row in data]
        # Small numbers that repeat could be the first halves of numbers with decimal commas.
        are_counted = all(map(str.isdecimal, firsts)) and len(set(firsts)) == len(data) > 2
        if are_counted or not any(map(numbers.is_number, firsts)):
            return ["", *header]  # R leaves the column of row names out of the header
    return header[: max(used_width(row[: len(header)]) for row in (header, *data))]


def _known_header(rows: list[Row], expected: Expected) -> int | None:
    """The row that holds most of a model's column names."""
    wanted = {fold_name(name) for name in expected.kinds if not is_value(name)}
    matches = [len(wanted.intersection(map(fold_name, row))) for row in rows[:MAX_TITLE_LINES]]
    if 2 * max(matches) >= len(wanted) > 0:
        return matches.index(max(matches))
    # Names that are numbers count only if the row is the training file's header, whole.
    names = list(expected.conventions.get("columns", ()))
    others = [name for name in names if name != expected.target]
    first = next(index for index, row in enumerate(rows) if any(row))
    return first if expected.conventions.get("header") and rows[first] in (names, others) else None


def _holds_levels(row: Row, expected: Expected) -> bool:
    levels = {fold_name(level) for known in expected.levels.values() for level in known}
    return any(fold_name(cell) in levels for cell in row)


def _is_series(row: Row) -> bool:
    """Whether the row's numbers are names such as 0, 1, 2 or 1880, 1890, 1895, in either order."""
    cells = [cell for cell in row if is_value(cell)]
    if len(cells) < 2 or not all(cell.isdecimal() and len(cell) < 6 for cell in cells):
        return False
    steps = {int(after) - int(before) for before, after in pairwise(cells)}
    if min(steps) * max(steps) <= 0:
        return False
    are_years = all(len(cell) == 4 for cell in cells) and max(map(abs, steps)) <= 100
    return are_years or (len(cells) > 2 and len(steps) == 1)


class _FirstRows:
    def __init__(self, rows: list[Row], width: int) -> None:
        self.rows, self.width = rows, width
        self.columns = by_column(rows)
        self.value_columns = value_columns(self.columns)
        # The columns of labels that repeat, where a name is the one cell that does not.
        self.label_columns = [
            position
            for position in sorted(set(range(len(self.columns))).difference(self.value_columns))
            if 2 * len(set(self.columns[position])) <= len(self.columns[position]) + 2
        ]

    def header(self) -> int | None:
        """The best row of names above the data: past blank lines, of the right length, fullest."""
        rows = self.rows
        usual = sorted(map(filled, rows))[len(rows) * 3 // 4]
        best, rank, paragraph, data = None, (0, False, 0), 0, 0
        for index, row in enumerate(rows[:MAX_TITLE_LINES]):
            if not any(row):
                paragraph, data = paragraph + 1, 0  # what looked like data were export details
            elif 2 * filled(row) <= usual - (usual < 4) or (best is not None and row == rows[best]):
                continue
            elif not data and self._may_replace(best, index) and self._is_names(index):
                contender = (paragraph, len(row) == self.width, len(set(row) - {""}))
                if best is None or contender > rank:
                    best, rank = index, contender
            elif len(row) > 0.7 * self.width and (filled(row) > 0.7 * usual or is_value(row[0])):
                data += 1
                if data > 3:
                    break
        return best

    def _may_replace(self, best: int | None, index: int) -> bool:
        """Whether a row is fit to be tried as the header, if an earlier one already is."""
        if best is None:
            return True
        if not self.value_columns:
            return filled(self.rows[best]) < 0.7 * self.width or len(self.rows[best]) != self.width
        row, below = self.rows[index], self.rows[index + 1 : index + 4]
        are_names = not any(map(is_value, self._in_value_columns(row))) or _is_series(row)
        return (
            are_names
            and not self._looks_like_units(row)
            and any(map(self._in_value_columns, below))
        )

    def _in_value_columns(self, row: Row) -> Row:
        return [row[at] for at in self.value_columns if at < len(row) and row[at]]

    def _has_usual_labels(self, row: Row) -> bool:
        """Whether the row has labels, and other rows below it have them too."""
        below = [other for other in self.rows[self.rows.index(row) :] if other != row]
        label_columns = [at for at in self.label_columns if at < len(row) == self.width and row[at]]
        return bool(label_columns) and all(holds(below, at, row[at]) for at in label_columns)

    def _is_names(self, index: int) -> bool:
        """Whether a row is unlike the ones below it, in the way that column names are."""
        row, below = self.rows[index], self.rows[index + 1 :]
        copies = below.count(row)
        headers = 1 + (copies if self.value_columns or 10 * copies < len(below) else 0)
        repeats = [
            self.columns[at].count(row[at]) > headers
            for at in self.label_columns
            if at < len(row) and row[at]
        ]
        are_new = 2 * sum(repeats) < len(repeats) or not any(repeats)
        # Without a name for the first column, no name stands above a last column of values.
        if not self.value_columns or (self.value_columns == [len(row)] and len(row) > 1):
            return are_new and any(map(is_word, row))
        cells = {at: row[at] for at in self.value_columns if at < len(row) and row[at]}
        words = sum(
            is_word(cell) or self._is_name_like(cell, self.columns[at])
            for at, cell in cells.items()
        )
        if words and 2 * words >= len(cells):
            return words > 1 or are_new
        if any(repeats) or not below:
            return False
        if _is_series(row):
            # Among small whole numbers, a row of 1, 2, 3 is data like any other.
            if [*cells.values()][:2] in (["0", "1"], ["1", "2"]):
                is_data = all(self.columns[at].count(cell) > 1 for at, cell in cells.items())
            else:
                usual = sum(self._is_usual(at, cell) for at, cell in cells.items())
                are_years = len(cells) > 3 and min(map(len, cells.values())) == 4
                is_data = 2 * usual > len(cells) and not are_years
            return not is_data and sum(map(_is_series, below[:5])) < min(len(below), 2)
        return bool(repeats) and (words > 0 or self._is_axis(cells))

    def _is_usual(self, position: int, cell: str) -> bool:
        """Whether a number lies within the range of the others in its column, or not far off."""
        others = list(self.columns[position][:200])
        if cell in others:
            others.remove(cell)
        [value], values = numbers.parse([cell], "."), numbers.parse(others, ".")
        values = values[~np.isnan(values)]
        margin = np.ptp(values) / len(values) if len(values) else 0
        return bool(len(values) and values.min() - margin <= value <= values.max() + margin)

    @staticmethod
    def _is_name_like(cell: str, column: Row) -> bool:
        """Whether the cell is a name such as 5m, 2nd or 2020-01, above plain numbers."""
        if dates.is_date(cell):
            return numbers.is_number(column[-1])
        unit = numbers.split_unit(cell)[1]
        return unit not in (numbers.NO_UNIT, numbers.split_unit(column[-1])[1])

    def _is_axis(self, cells: dict[int, str]) -> bool:
        """Whether the cells rise, as wavelengths do, and all lie above their columns' values."""
        names = numbers.parse(list(cells.values()), ".")
        if len(names) < 3 or len(self.rows) < 10 or not (names[1:] > names[:-1]).all():
            return False
        return all(
            (numbers.parse(self.columns[at][-50:], ".") >= name).sum() <= 1
            for at, name in zip(cells, names, strict=True)
        )

    def is_title(self, row: Row) -> bool:
        """Whether a row at the top of a file is text about the table."""
        if row[0].startswith("#") and len(row) != self.width:
            return True
        sparse = filled(row) == 1 < self.width - 1 or 2 * len(row) <= self.width
        return sparse and is_word(row[0]) and not self._has_usual_labels(row)

    def _looks_like_units(self, row: Row) -> bool:
        return any(cell[0] in "([%°" for cell in self._in_value_columns(row)[:50])

    def is_units(self, row: Row) -> bool:
        """Whether the row under the header gives the columns' units, or more about them."""
        cells = self._in_value_columns(row)
        if not cells or any(map(is_value, row)) or self._has_usual_labels(row):
            return False
        words = list(filter(is_word, cells))
        if not words:
            return set(row) == {"-"}
        return len(words) > 1 or words[0][0] in "([%°" or 2 * filled(row) <= len(row)

"""Finds, from the first lines of a text, how its cells are separated and where its table starts."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, zip_longest

from nearkin.errors import InputError
from nearkin.files import dates, numbers
from nearkin.files.labels import MISSING_MARKS, MISSING_WORDS, fold_name
from nearkin.files.options import WHITESPACE, Expected, ReadOptions
from nearkin.limits import check_columns

csv.field_size_limit(2**31 - 1)

_MOST_TITLE_LINES = 60
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)
_SEPARATORS = ("\t", ";", "|", ",", WHITESPACE)  # the rarer in ordinary text, the earlier

Row = list[str]


@dataclass(frozen=True)
class Dialect:
    """How a line splits into cells."""

    separator: str = ","
    quote: str = '"'
    padded: bool = False  # spaces may stand between a separator and an opening quote
    escape: str | None = None

    def split(self, lines: Iterable[str], strict: bool = False) -> Iterator[tuple[int, Row]]:
        """Each row of cells, after the number of lines that have been used up."""
        if self.separator == WHITESPACE:
            lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
        reader = csv.reader(
            lines,
            delimiter=self.separator,
            quotechar=self.quote,
            escapechar=self.escape,
            skipinitialspace=self.padded or self.separator == WHITESPACE,
            strict=strict,
        )
        return ((reader.line_num, row) for row in reader)

    def join(self, row: Row) -> str:
        line = io.StringIO()
        csv.writer(line, delimiter=self.separator, quotechar=self.quote).writerow(row)
        return line.getvalue().removesuffix("\r\n") + "\n"


@dataclass(frozen=True)
class Layout:
    """The shape of a table in a text."""

    dialect: Dialect
    header: Row | None
    width: int
    start: int  # how many lines stand above the first row of data
    titles: list[tuple[int, str]]  # the number and text of those that are not the header
    sample: list[Row]  # by column: its first cells, without padding or missing ones
    comment: str | None = None

    def __post_init__(self) -> None:
        self.sample.extend([] for _ in range(self.width - len(self.sample)))


def split_lines(text: str) -> list[str]:
    return io.StringIO(text, newline=None).readlines()  # str.splitlines also splits at form feeds


def is_value(cell: str) -> bool:
    """Whether the cell is a number or a date, as opposed to a word."""
    return numbers.is_number(numbers.split_unit(cell)[0]) or dates.is_date(cell)


def is_word(cell: str) -> bool:
    return cell not in MISSING_WORDS and cell not in MISSING_MARKS and not is_value(cell)


def value_columns(columns: Sequence[Row]) -> list[int]:
    """The positions of the columns that hold mostly numbers or dates."""
    return [
        position
        for position, cells in enumerate(columns)
        if cells and 2 * sum(map(is_value, cells[-25:])) >= len(cells[-25:])
    ]


def by_column(rows: Sequence[Row]) -> list[Row]:
    columns = zip_longest(*rows, fillvalue="")
    return [[cell for cell in column if cell not in MISSING_WORDS] for column in columns]


def filled(row: Row) -> int:
    return len(row) - row.count("")


def reach(row: Row) -> int:
    """The length of the row without its trailing empty cells."""
    return next((end for end in range(len(row), 0, -1) if row[end - 1]), 0)


def dialect_for(separator: str, text: str) -> Dialect:
    edge = r"[ \t]" if separator == WHITESPACE else re.escape(separator)
    singles, doubles = (
        len(re.findall(rf"(?:^|{edge}) *{quote}[^{quote}\n]*{quote} *(?=$|{edge})", text, re.M))
        for quote in "'\""
    )
    quote = "'" if singles > doubles and singles >= text.count("'") / 3 else '"'
    return Dialect(separator, quote, padded=f"{separator} {quote}" in text)


def _plausibility(dialect: Dialect, lines: list[str]) -> float:
    """Rows of one length and cells that are numbers both speak for a separator."""
    rows = [row for _, row in dialect.split(lines) if "".join(row).strip()]
    lengths = Counter(len(row) for row in rows if len(row) > 1)
    if not lengths or (2 * lengths.total() < len(rows) and len(rows[-1]) == 1):
        return 0
    width, alike = lengths.most_common(1)[0]
    cells = [cell.strip() for row in rows[-20:] for cell in row[:50]]
    values = sum(map(is_value, cells)) / len(cells)
    evenness = (alike + lengths.total()) / (2 * len(rows))
    if dialect.separator != WHITESPACE:
        return evenness + values + 0.3 * (1 - 1 / width)
    is_prose = alike < 0.8 * len(rows) and values < 0.3
    unsplit = sum(cell[-1:] in (",", ";", "|") for cell in cells) / len(cells)
    return 0 if is_prose or unsplit > 0.3 else evenness + values - 0.1


def _find_dialect(lines: list[str]) -> Dialect:
    lines = lines[: _MOST_TITLE_LINES + 100]
    text = "".join(lines)
    dialects = [dialect_for(separator, text[:100_000]) for separator in _SEPARATORS]
    scores = [_plausibility(dialect, lines) for dialect in dialects]
    return dialects[scores.index(max(scores))] if max(scores) else dialect_for(",", text)


def _counts_up(row: Row) -> bool:
    """Whether the row's numbers are names such as 0, 1, 2 or 1990, 1995, 2000."""
    cells = [cell for cell in row if is_value(cell)]
    if len(cells) < 2 or not all(cell.isdecimal() and len(cell) < 6 for cell in cells):
        return False
    steps = {int(after) - int(before) for before, after in pairwise(cells)}
    if all(1900 <= int(cell) <= 2100 for cell in cells):
        return min(steps) > 0
    return len(cells) > 2 and steps == {1} and int(cells[0]) <= 1


def _is_header(row: Row, below: list[Row], columns: list[Row], valued: list[int]) -> bool:
    """Whether a row is unlike the ones below it, in the way that column names are."""
    cells = [row[position] for position in valued if position < len(row) and row[position]]
    words = sum(map(is_word, cells))
    # In a column of labels that repeat, the name is the one cell that does not.
    copies = below.count(row)
    headers = copies if valued or 10 * copies < len(below) else 0  # the header, repeated
    worded = set(range(len(columns))).difference(valued)
    repeats = [
        sum(other[position : position + 1] == [cell] for other in below) > headers
        for position, (cell, column) in enumerate(zip(row, columns, strict=False))
        if cell and position in worded and 2 * len(set(column)) <= len(column) + 2
    ]
    if not valued:
        return 2 * sum(repeats) < len(repeats) or not any(repeats)
    if words and 2 * words >= len(cells):
        return words > 1 or not any(repeats) or 2 * sum(repeats) < len(repeats)
    if any(repeats):
        return False
    if _counts_up(row):
        # Among small whole numbers, a row of 1, 2, 3 is data like any other.
        familiar = all(columns[at].count(row[at]) > 1 for at in valued if at < len(row))
        return bool(below) and not familiar and not any(map(_counts_up, below[:5]))
    return (
        words > 0
        and (bool(repeats) or is_word(row[0]) or is_word(row[-1]))
        and words > (len(cells) > 4 and not repeats)
    )


def _find_header(rows: list[Row], columns: list[Row], valued: list[int]) -> int | None:
    """The fullest row of names that has no row of data above it."""
    best, most, fullest = None, 0, 0
    usual = sorted(map(filled, rows))[len(rows) * 3 // 4]
    for index, row in enumerate(rows[:_MOST_TITLE_LINES]):
        names, count = len(set(row) - {""}), filled(row)
        stands_out = count > fullest if best is None else count >= fullest and names > most
        if (
            stands_out
            and 2 * count > usual - (usual < 4)
            and _is_header(row, rows[index + 1 :], columns, valued)
        ):
            best, most = index, names
        elif best is not None and count >= usual and any(map(is_value, row)):
            break
        # Lines above a blank one may be details of the export, however like data they look.
        fullest = max(fullest, count) if count or best is not None or index > 12 else 0
    return best


def _find_known_header(rows: list[Row], expected: Expected) -> int | None:
    wanted = {fold_name(name) for name in expected.kinds if not is_value(name)}
    matches = [len(wanted.intersection(map(fold_name, row))) for row in rows[:_MOST_TITLE_LINES]]
    return matches.index(max(matches)) if 2 * max(matches) >= len(wanted) > 0 else None


def _is_units(row: Row, valued: list[int]) -> bool:
    cells = [row[position] for position in valued if position < len(row) and row[position]]
    words = [cell for cell in cells if is_word(cell)]
    if not words or any(map(is_value, row)):
        return False
    return len(words) > 1 or words[0][0] in "([" or 2 * filled(row) <= len(row)


def find_layout(text: str, source: str, options: ReadOptions, expected: Expected | None) -> Layout:
    """Work out the layout from `text`, the first whole lines of a file."""
    lines = split_lines(text)
    skipped, separator = options.skip_lines or 0, options.separator
    if lines and (declared := _SEPARATOR_LINE.fullmatch(lines[0])):
        skipped, separator = max(skipped, 1), separator or declared[1]
    body = lines[skipped:]
    dialect = dialect_for(separator, text[:100_000]) if separator else _find_dialect(body)
    ends, rows = [skipped], []
    for used, row in dialect.split(body):
        ends.append(skipped + used)
        rows.append([cell.strip() for cell in row])
    if not any(map(any, rows)):
        raise InputError(f"{source} is empty" + (f" after line {skipped}." if skipped else "."))

    check_columns(max(map(len, rows)))
    columns = by_column(rows)
    valued = value_columns(columns)
    width = Counter(len(row) for row in reversed(rows) if any(row)).most_common(1)[0][0]
    first = next(index for index, row in enumerate(rows) if any(row))
    if options.skip_lines is None:
        first = next(
            (i for i, row in enumerate(rows) if any(row) and not _is_title(row, width)), first
        )
    at = _find_known_header(rows, expected) if expected else None
    if at is None:
        at = _find_header(rows, columns, valued)
        if expected and at is not None and not valued and _holds_levels(rows[at], expected):
            at = None
    if options.header is False or (options.skip_lines is not None and at != first):
        at = None
    if options.header and at is None:
        at = first

    header = None if at is None else rows[at]
    if at is not None:
        first = at + 1
        if first + 1 < len(rows) and _is_units(rows[first], valued):
            first += 1
    data = [row for row in rows[first:] if any(row)]
    if header is not None:
        header = _fit_header(header, data)
    titles = [
        (number + 1, line.strip())
        for number, line in enumerate(lines[: ends[first]])
        if line.strip(f' \t\n"{dialect.separator}')
        and not (at is not None and ends[at] <= number < ends[at + 1])
    ]
    width = width if header is None else len(header)
    layout = Layout(dialect, header, width, ends[first], titles, by_column(data)[:width])
    if header is None and not expected:  # a separator after each row's last cell is no column
        layout = replace(layout, width=min(width, max(map(reach, data))))
    return layout


def _is_title(row: Row, width: int) -> bool:
    """Whether a row at the top of a file is text about the table."""
    sparse = filled(row) == 1 < width - 1 or 2 * len(row) <= width
    return (row[0].startswith("#") and len(row) != width) or (sparse and is_word(row[0]))


def _holds_levels(row: Row, expected: Expected) -> bool:
    levels = {fold_name(level) for known in expected.levels.values() for level in known}
    return any(fold_name(cell) in levels for cell in row)


def _fit_header(header: Row, data: list[Row]) -> Row:
    """Give the header one cell for each column that the rows use."""
    if len(data) > 2 and {len(row) for row in data} == {len(header) + 1}:
        firsts = {row[0] for row in data}
        if len(firsts) == len(data) and any(row[-1] for row in data):
            return ["", *header]  # R leaves the column of row names out of the header
    return header[: max(reach(header), *(reach(row[: len(header)]) for row in data), 0)]

"""Small questions about rows of text cells, asked while looking for a table in a file."""

from collections.abc import Sequence
from itertools import zip_longest

from nearkin.files import dates, numbers
from nearkin.files.labels import MISSING_MARKS, MISSING_WORDS

Row = list[str]


def is_value(cell: str) -> bool:
    """Whether the cell is a number or a date, as opposed to a word."""
    number = numbers.normalise(cell) if cell.endswith("-") else cell
    return numbers.is_number(number) or dates.is_date(cell) or numbers.split_unit(cell)[0] != cell


def is_word(cell: str) -> bool:
    return cell not in MISSING_WORDS and cell not in MISSING_MARKS and not is_value(cell)


def value_columns(columns: Sequence[Row]) -> list[int]:
    """The positions of the columns that hold mostly numbers or dates."""
    depth = 25 if len(columns) < 500 else 5
    ends = (cells[-depth:] for cells in columns)
    return [at for at, end in enumerate(ends) if end and 2 * sum(map(is_value, end)) >= len(end)]


def by_column(rows: Sequence[Row]) -> list[Row]:
    columns = zip_longest(*rows, fillvalue="")
    return [[cell for cell in column if cell not in MISSING_WORDS] for column in columns]


def holds(rows: Sequence[Row], position: int, cell: str) -> bool:
    return any(row[position].strip() == cell for row in rows if position < len(row))


def filled(row: Row) -> int:
    return len(row) - row.count("")


def reach(row: Row) -> int:
    """The length of the row without its trailing empty cells."""
    return next((end for end in range(len(row), 0, -1) if row[end - 1]), 0)

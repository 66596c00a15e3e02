"""Cuts delimited text into pieces, and makes sure that each line of a piece is a row of data."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from nearkin.errors import InputError
from nearkin.files.cells import Row, filled, holds, is_value, is_word, reach, value_columns
from nearkin.files.labels import fold_name, quoted
from nearkin.files.layout import Layout, split_lines
from nearkin.files.options import WHITESPACE
from nearkin.files.source import Text

_TAIL = 1 << 15  # the end of a file is cut off and sifted for a footer
_BLOCK = 1 << 18  # bytes that stay in the cache while they are counted
_LONGEST_CELL = 1 << 20  # of those with line breaks
_TOTAL = re.compile(
    r"(grand |sub)?totals?|sum|summe|gesamt|totale?|totaal|suma|итого|всего|合计|合計", re.I
)
_REMARK = re.compile(r"[*#©`]|(sources?|notes?|copyright)\b|\S+( \S+){4}", re.I)


@dataclass
class Piece:
    """Whole rows of a text, in UTF-8."""

    data: bytes
    last: bool = False
    first_line: int = 0  # of the piece; the other line numbers here count from it
    length: int = 0  # in lines, before any were skipped
    starts: NDArray[np.int64] | None = None  # the line of each row, unless each line is a row
    skipped: list[tuple[int, str]] = field(default_factory=list)  # "" for an empty row
    short: list[tuple[int, int]] = field(default_factory=list)  # line and number of cells

    def count(self, character: str) -> int:
        return count(self.data, character)

    def lines(self) -> NDArray[np.int64]:
        return self.first_line + (np.arange(self.length) if self.starts is None else self.starts)


def count(data: bytes, character: str) -> int:
    """As bytes.count, but several times faster, and other threads run meanwhile."""
    letters = np.frombuffer(data, np.uint8)
    blocks = (letters[start : start + _BLOCK] for start in range(0, len(letters), _BLOCK))
    return int(sum(np.count_nonzero(block == ord(character)) for block in blocks))


def _outside_quotes(data: bytes, end: int, quote: str) -> int:
    """The last start of a line up to `end` that is not within a quoted cell."""
    mark = quote.encode()
    if mark not in data or not count(data[:end], quote) % 2:
        return end
    start = end
    while start > max(end - _LONGEST_CELL, 0):
        stop, start = start, data.rfind(b"\n", 0, start - 1) + 1
        if data.count(mark, start, stop) % 2:
            return start
    return end  # the odd quote was a stray, as in 5" disk


def cut(head: str, text: Text, size: int, layout: Layout) -> Iterator[Piece]:
    """The pieces of `head` followed by the rest of `text`."""
    line = layout.start + 1
    data = "".join(split_lines(head)[layout.start :]).encode()
    while True:
        more = text.read(size)
        if len(more) < _TAIL:
            data, more = data + more, b""
        end = len(data) if more else data.rfind(b"\n", 0, max(len(data) - _TAIL, 0)) + 1
        end = _outside_quotes(data, end, layout.dialect.quote)
        if end:
            piece = Piece(data[:end], first_line=line)
            piece.length = piece.count("\n")
            line += piece.length
            yield piece
        data = data[end:] + more
        if not more:
            data += b"\n" if data and not data.endswith(b"\n") else b""
            yield Piece(data, last=True, first_line=line, length=count(data, "\n"))
            return


@dataclass
class Sieve:
    """Tells rows of data from empty rows, titles, repeated headers and footers."""

    layout: Layout
    source: str

    @cached_property
    def _valued(self) -> list[int]:
        return value_columns(self.layout.sample)

    @cached_property
    def _header(self) -> Row:
        return [fold_name(cell) for cell in self.layout.header or []]

    def sift(self, piece: Piece) -> None:
        """Leave only rows of data in the piece, each with one cell for every column."""
        dialect, width = self.layout.dialect, self.layout.width
        lines = split_lines(piece.data.decode())
        ends, rows = [0], []
        for used, row in dialect.split(self._without_comments(lines)):
            ends.append(used)
            rows.append(row)
        footer = self._footer_start(rows) if piece.last else len(rows)
        kept, starts = [], []
        for index, row in enumerate(rows):
            start, end = ends[index], ends[index + 1]
            text = lines[start] if end == start + 1 else "".join(lines[start:end])
            if end > start + 1 or end == len(lines):
                self._check_quotes(lines[start:end], piece.first_line + start)
            if not "".join(row).strip():
                if not (self.layout.comment and text.lstrip().startswith(self.layout.comment)):
                    piece.skipped.append((start, ""))
            elif index >= footer or self.is_header(row) or self._is_title(rows, index):
                piece.skipped.append((start, text.strip()))
            else:
                if len(row) != width:
                    text = self._fit(row, piece, start)
                kept.append(text)
                starts.append(start)
        piece.data, piece.starts = "".join(kept).encode(), np.array(starts, dtype=np.int64)

    def is_header(self, row: Row) -> bool:
        header = self._header
        if not header or len(row) < len(header):
            return False
        if row[0] != (self.layout.header or row)[0] and not row[0].strip(" \ufeff")[:1].isalpha():
            return False  # most rows end here, before the slower folding
        if fold_name(row[0].lstrip("\ufeff")) != header[0]:
            return False
        named = not all(map(is_value, header))  # or it could as well be a row of numbers
        return named and [fold_name(cell) for cell in row[1 : len(header)]] == header[1:]

    def _without_comments(self, lines: list[str]) -> list[str]:
        mark = self.layout.comment
        return (
            ["\n" if line.lstrip().startswith(mark) else line for line in lines] if mark else lines
        )

    def _check_quotes(self, lines: list[str], line: int) -> None:
        dialect = self.layout.dialect
        closed = len(list(dialect.split([*lines, "\n"]))) == 2
        # An unclosed quote runs on to the next one, and takes whole rows with it.
        inside = [cell.strip() for cell in lines[-1].split(dialect.separator)]
        began = lines[0].count(dialect.separator) + 1  # a cell that breaks early leaves too few
        took_rows = len(lines) > 1 and began >= len(inside) == self.layout.width > 1
        if not closed or (took_rows and (self._has_values(inside) or not self._is_strict(lines))):
            raise InputError(
                f"{self.source}, line {line}: a quote ({dialect.quote}) is not closed in "
                f"{quoted(lines[0].strip())}. Close it, or remove it."
            )

    def _is_strict(self, lines: list[str]) -> bool:
        try:
            return bool(list(self.layout.dialect.split(lines, strict=True)))
        except csv.Error:
            return False

    def _is_title(self, rows: list[Row], index: int) -> bool:
        """Whether a row is a line of text between two parts of the table."""
        row, width = rows[index], self.layout.width
        if len(row) == width and (width == 1 or row[-1]):
            return False
        cells = [cell.strip() for cell in row]
        if not is_word(cells[0]):
            return False
        if cells[0].startswith("#") and len(row) != width:
            return True
        if filled(cells) > 1 and (
            self.layout.dialect.separator != WHITESPACE or self._has_values(cells)
        ):
            return False
        following = next((other for other in rows[index + 1 : index + 5] if any(other)), [])
        return self.is_header(following) or (0 in self._valued and width > 2 and filled(cells) == 1)

    def _has_values(self, cells: Row) -> bool:
        values = [is_value(cells[at]) for at in self._valued if at < len(cells) and cells[at]]
        return 2 * sum(values) > len(values)

    def _footer_start(self, rows: list[Row]) -> int:
        start = len(rows)
        for index in range(len(rows) - 1, -1, -1):
            cells = [cell.strip() for cell in rows[index]]
            if not any(cells):
                continue
            if not (self._is_remark(cells, rows[:index]) or self._is_total(cells, rows[:index])):
                break
            start = index
        return start

    def _is_remark(self, cells: Row, above: list[Row]) -> bool:
        width = self.layout.width
        first = next(filter(None, cells))
        if not is_word(first) or width == 1:
            return False
        at = cells.index(first)
        if len(cells) == width and holds(above, at, first):
            return False
        apart = not all(map(any, above[-5:]))
        if self._has_values(cells):
            return apart and 2 * len(cells) <= width
        if len(cells) != width and (self._valued or len(cells) == 1):
            return (
                apart or len(cells) == 1 or ":" in first or bool(_REMARK.match(" ".join(cells[:2])))
            )
        if filled(cells) > 1:
            return False
        misplaced = at in self._valued and width > 2
        return apart or misplaced or bool(_REMARK.match(first))

    def _is_total(self, cells: Row, above: list[Row]) -> bool:
        words = [(at, cell) for at, cell in enumerate(cells) if is_word(cell)]
        if len(words) != 1 or len(above) < 2 or not self._valued:
            return False
        at, word = words[0]
        if holds(above, at, word):
            return False
        if word.lower().rstrip(":") in ("average", "mean"):  # these are common labels too
            return not any(above[-1]) or self._is_total(above[-1], above[:-1])
        return bool(_TOTAL.fullmatch(word.rstrip(":. ")))

    def _fit(self, row: Row, piece: Piece, start: int) -> str:
        dialect, width = self.layout.dialect, self.layout.width
        gaps_show = dialect.separator != WHITESPACE
        if reach([cell.strip() for cell in row]) > width or not gaps_show:
            raise self.ragged(piece.first_line + start, len(row))
        if len(row) < width:
            piece.short.append((start, len(row)))
        return dialect.join((row + [""] * width)[:width])

    def ragged(self, line: int, cells: int) -> InputError:
        width, separator = self.layout.width, self.layout.dialect.separator
        between = "spaces" if separator == WHITESPACE else repr(separator)
        fix = "Put quotes around a cell that holds the separator"
        if cells < width:
            fix = "Write ? for each missing cell"
        return InputError(
            f"{self.source}, line {line}: the row has {cells} cell{'s' * (cells != 1)}, but the "
            f"table has {width} column{'s' * (width != 1)}, separated by {between}. {fix}, or "
            "give --separator or --skip-lines if the table was misread."
        )

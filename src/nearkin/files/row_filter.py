"""Tells rows of data from empty rows, titles, repeated headers and footers."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, tee

from nearkin.files.blocks import TextBlock
from nearkin.files.layout import Layout, csv
from nearkin.parsing.cells import Row, filled, holds, is_value, is_word, used_width, value_columns
from nearkin.parsing.labels import fold_name, quoted
from nearkin.utils.errors import InputError

_TOTAL = re.compile(
    r"((grand |sub)?totals?|sum|summe|gesamt|totale?|totaal|suma|итого|всего|合计|合計)[:. ]*", re.I
)
_REMARK = re.compile(r"[*#©`]|(sources?|notes?|copyright)\b|\S+( \S+){4}", re.I)


@dataclass
class RowFilter:
    layout: Layout
    source: str

    @cached_property
    def _value_columns(self) -> list[int]:
        return value_columns(self.layout.sample)

    @cached_property
    def _header(self) -> Row:
        return [fold_name(cell) for cell in self.layout.header or []]

    def apply(self, block: TextBlock) -> None:
        """Leave only rows of data in the block, each with one cell for every column."""
        found = list(self._records(block))
        rows = [row for _, _, row, _ in found]
        footer = self._footer_start(rows) if block.last else len(rows)
        block.rows = []
        for index, (start, text, row, count) in enumerate(found):
            if not row:
                block.empty.append((len(block.rows), text.encode(), count))
            elif index >= footer or self._is_header(row) or self._is_title(rows, index):
                block.skipped.append((start, text.strip()))
            else:
                if len(row) != self.layout.width:
                    text = self._fit(row, block, start)
                block.rows.append(text.encode())
                block.starts.append(start)
                block.ends_in_total = block.last and self._total_label(row, rows, index) is not None
        block.data = b"\n".join([*block.rows, b""])

    def _records(self, block: TextBlock) -> Iterator[tuple[int, str, Row, int]]:
        """Each row's line, text and cells. A run of like empty rows is one, with its length."""
        lines, copies = tee(io.StringIO(block.data.decode(), newline=""))
        start, blank, count = 0, "", 0
        for used, row in self.layout.dialect.split(lines):
            taken = list(islice(copies, used - start))
            text = "".join(taken).removesuffix("\n").removesuffix("\r")
            if len(taken) > 1 or (row and row[-1][-1:] in ("\n", "\r")):
                self._check_quotes(taken, block.first_line + start)
            is_empty = not "".join(row).strip()
            if count and not (is_empty and text == blank):
                yield start, blank, [], count
                count = 0
            if is_empty:
                blank, count = text, count + 1
            else:
                yield start, text, row, 1
            start = used
        if count:
            yield start, blank, [], count

    def _is_header(self, row: Row) -> bool:
        header = self._header
        if not header or len(row) < len(header):
            return False
        if row[0] != (self.layout.header or row)[0] and not row[0].strip(" \ufeff")[:1].isalpha():
            return False  # most rows end here, before the slower folding
        if fold_name(row[0].lstrip("\ufeff")) != header[0]:
            return False
        named = not all(map(is_value, header))  # or it could as well be a row of numbers
        return named and [fold_name(cell) for cell in row[1 : len(header)]] == header[1:]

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
        if filled(cells) > 1 and (not self.layout.dialect.is_spaced or self._has_values(cells)):
            return False
        following = next(filter(None, rows[index + 1 : index + 5]), [])
        misplaced = 0 in self._value_columns and width > 2 and filled(cells) == 1
        return misplaced or self._is_header(following)

    def _has_values(self, cells: Row) -> bool:
        values = [
            is_value(cells[at]) for at in self._value_columns if at < len(cells) and cells[at]
        ]
        return 2 * sum(values) > len(values)

    def _footer_start(self, rows: list[Row]) -> int:
        start = len(rows)
        for index in range(len(rows) - 1, -1, -1):
            if cells := [cell.strip() for cell in rows[index]]:
                if not (self._is_remark(cells, rows[:index]) or self._is_summary(rows, index)):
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
        apart = not all(above[-5:])
        if self._has_values(cells):
            return apart and 2 * len(cells) <= width
        if len(cells) != width and (self._value_columns or len(cells) == 1):
            return (
                apart or len(cells) == 1 or ":" in first or bool(_REMARK.match(" ".join(cells[:2])))
            )
        if filled(cells) > 1:
            return False
        misplaced = at in self._value_columns and width > 2
        return apart or misplaced or bool(_REMARK.match(first))

    def _is_summary(self, rows: list[Row], index: int) -> bool:
        """Whether a row is a total or an average that cannot be data, whatever its numbers."""
        row = rows[index]
        if (at := self._total_label(row, rows, index)) is not None:
            return at in self._value_columns or len(row) < self.layout.width
        words = [cell.strip(" :").lower() for cell in row if is_word(cell.strip())]
        if words not in (["average"], ["mean"]) or index < 2 or not self._value_columns:
            return False
        # These are common labels too, so they must stand apart or under the total.
        return (
            not rows[index - 1] or self._total_label(rows[index - 1], rows, index - 1) is not None
        )

    def _total_label(self, row: Row, rows: list[Row], index: int) -> int | None:
        """The position of the row's only word, if that says "total" and no row above has it."""
        if not self._value_columns or not any(_TOTAL.fullmatch(cell.strip()) for cell in row):
            return None
        at, *others = [at for at, cell in enumerate(row) if is_word(cell.strip())]
        return None if others or holds(rows[:index], at, row[at].strip()) else at

    def _fit(self, row: Row, block: TextBlock, start: int) -> str:
        dialect, width = self.layout.dialect, self.layout.width
        if used_width([cell.strip() for cell in row]) > width or dialect.is_spaced:
            raise self.ragged(block.first_line + start, len(row))
        if len(row) < width:
            block.short.append((start, len(row)))
        return dialect.join((row + [""] * width)[:width]).removesuffix("\n")

    def ragged(self, line: int, cells: int) -> InputError:
        width, dialect = self.layout.width, self.layout.dialect
        between = "spaces" if dialect.is_spaced else repr(dialect.separator)
        fix = "Put quotes around a cell that holds the separator"
        if cells < width:
            fix = "Write ? for each missing cell"
        return InputError(
            f"{self.source}, line {line}: the row has {cells} cell{'s' * (cells != 1)}, but the "
            f"table has {width} column{'s' * (width != 1)}, separated by {between}. {fix}, or "
            "give --separator or --skip-lines if the table was misread."
        )

"""Delimited text out. Where it can, it passes on the input's own lines."""

import io
import re
from typing import IO

from nearkin.files.delimited import TextRows
from nearkin.files.options import WHITESPACE
from nearkin.files.outputs import Output, OutputColumn
from nearkin.files.rows import Origin
from nearkin.parsing import numbers
from nearkin.parsing.labels import FORMULA_START, quoted
from nearkin.utils.errors import InputError


class TextOutput(Output):
    def __init__(
        self, stream: IO[bytes], separator: str, rewritten: Origin | None, notes: list[str]
    ) -> None:
        """`rewritten` is the input, if the output takes its place and so keeps its form."""
        form = rewritten or Origin("", None, separator=separator)
        self.separator = "\t" if form.separator in (WHITESPACE, None) else form.separator
        self.stream, self.rewritten, self.notes, self.started = stream, rewritten, notes, False
        self.newline = form.newline.encode()
        self.text = None
        if form.encoding not in ("utf-8", "ascii"):
            self.text = io.TextIOWrapper(stream, form.encoding, newline="", write_through=True)

    def write(self, columns: list[OutputColumn]) -> None:
        rows = columns[0].table.rows if columns[0].table else None
        own = [column for column in columns if column.table]
        added = columns[len(own) :]
        from_text = rows is not None and rows.origin.format == "text"
        lines = rows.verbatim(self.separator) if from_text and isinstance(rows, TextRows) else None
        if not self.started and (added or (rows and rows.origin.header is not None)):
            names = [self._fields(c, [c.name], not (from_text and c.table)) for c in columns]
            if lines and self.rewritten and self.rewritten.top:
                names[: len(own)] = [[self.rewritten.top.encode()]]
            self._put(self._lines(names))
        self.started = True
        if lines:
            cells = [self._with_fills(lines, own)]
        else:
            cells = [self._fields(column, column.text(), not from_text) for column in own]
        lines = self._lines(cells + [self._fields(c, c.text(), True) for c in added])
        if self.rewritten and isinstance(rows, TextRows):
            for row, line, count in reversed(rows.empty_rows):
                lines[row:row] = [self.newline.join([line] * count)]
        self._put(lines)

    def _with_fills(self, lines: list[bytes], columns: list[OutputColumn]) -> list[bytes]:
        separator = self.separator.encode()
        other = b"[^%s]*" % re.escape(separator)
        field = re.compile(rb'%s("(?:[^"]|"")*"%s|%s)' % (re.escape(separator), other, other))

        def split(line: bytes) -> list[bytes]:
            """The cells with their quotes, which the csv module would remove."""
            return field.findall(separator + line) if b'"' in line else line.split(separator)

        changed: dict[int, list[bytes]] = {}
        for column in columns:
            if column.table and (fills := column.fills) is not None:
                new = self._fields(column, column.table.spell(column.input_name, fills), False)
                for row, cell in zip(fills.index.tolist(), new, strict=True):
                    if row not in changed:
                        changed[row] = split(lines[row])
                    changed[row][column.position] = cell
        for row, cells in changed.items():
            lines[row] = separator.join(cells)
        return lines

    def _fields(self, column: OutputColumn, cells: list[str], escape: bool) -> list[bytes]:
        if "\0" in (joined := "".join(cells)) and escape:
            raise InputError(
                f"Column {quoted(column.name)} holds a NUL character, which text cannot. "
                "Write to a .parquet file."
            )
        is_numeric = column.added is not None and column.added.dtype.kind in "fi"
        if escape and not is_numeric and re.search("[=+@-]", joined):
            cells = [self._escaped(cell, column.name) for cell in cells]
        special = re.compile(f'["\r\n{re.escape(self.separator)}]').search
        if special("".join(cells)):
            cells = ['"' + c.replace('"', '""') + '"' if special(c) else c for c in cells]
        return list(map(str.encode, cells))

    def _escaped(self, cell: str, name: str) -> str:
        """The cell, after an apostrophe if a spreadsheet would run it as a formula."""
        if not FORMULA_START.match(cell) or numbers.is_inert(cell.strip()):
            return cell
        note = f"In column {quoted(name)}, text that a spreadsheet would run has a leading '."
        if note not in self.notes:
            self.notes.append(note)
        return "'" + cell

    def _lines(self, columns: list[list[bytes]]) -> list[bytes]:
        if len(columns) == 1:  # an empty cell alone would be taken for a blank line
            return [cell or b'""' for cell in columns[0]]
        return list(map(self.separator.encode().join, zip(*columns, strict=True)))

    def _put(self, lines: list[bytes]) -> None:
        data = self.newline.join([*lines, b""])
        if self.newline == b"\r":  # which reading turned into \n within cells too
            data = data.replace(b"\n", b"\r")
        self.text.write(data.decode()) if self.text else self.stream.write(data)

    def close(self, complete: bool) -> None:
        if self.text:
            self.text.detach()

"""Cuts delimited text into blocks of whole rows."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from nearkin.files.layout import Dialect, Layout, split_lines
from nearkin.files.source import Text

_TAIL = 1 << 15  # the end of a file is cut off and searched for a footer
_CACHED = 1 << 18  # bytes that stay in the cache while they are counted
MAX_CELL_BYTES = 1 << 25  # past this, an opening quote is taken never to close


@dataclass
class TextBlock:
    """Whole rows of a text, in UTF-8."""

    data: bytes
    first_line: int  # of the block; the other line numbers here count from it
    last: bool = False
    length: int = 0  # in lines, before any were skipped
    # Once `RowFilter` has been through it:
    rows: list[bytes] | None = None  # without their line ends
    starts: list[int] = field(default_factory=list)  # the line of each row
    skipped: list[tuple[int, str]] = field(default_factory=list)  # line and text
    empty: list[tuple[int, bytes, int]] = field(default_factory=list)  # next row, text, how many
    short: list[tuple[int, int]] = field(default_factory=list)  # line and number of cells
    ends_in_total: bool = False  # its last row is labelled so

    def count(self, character: str) -> int:
        """As bytes.count, but several times faster, and other threads run meanwhile."""
        letters = np.frombuffer(self.data, np.uint8)
        parts = (letters[start : start + _CACHED] for start in range(0, len(letters), _CACHED))
        return int(sum(np.count_nonzero(part == ord(character)) for part in parts))

    def lines(self) -> NDArray[np.int64]:
        starts = np.arange(self.length) if self.rows is None else np.array(self.starts, np.int64)
        return self.first_line + starts


def _open_quote(data: bytes, end: int, dialect: Dialect) -> int | None:
    """Where the quoted cell that is still open at `end` began, if there is one.

    An odd run of quotes at the start of a cell opens or closes one. Anywhere else it closes one or
    is a stray, as in 5" disk. Either way no cell is open after it, so the search can stop there.
    """
    mark, toggles = dialect.quote.encode(), []
    starts = (b"", b"\n", b"\r", dialect.separator.encode(), b"\t" if dialect.is_spaced else b"")
    while (last := data.rfind(mark, 0, end)) >= 0:
        end = last
        while data[end - 1 : end] == mark:
            end -= 1
        if (last - end) % 2 == 0:
            before = data[max(end - 100, 0) : end]
            if (before.rstrip(b" ") if dialect.padded else before)[-1:] not in starts:
                break
            toggles.append(end)
    return toggles[0] if len(toggles) % 2 else None


def _row_start(data: bytes, end: int, dialect: Dialect) -> int:
    """The last start of a row up to `end`, which is the start of a line."""
    while (opening := _open_quote(data, end, dialect)) is not None:
        if end - opening > MAX_CELL_BYTES:
            break
        end = data.rfind(b"\n", 0, opening) + 1
    return end


def cut(head: str, text: Text, size: int, layout: Layout) -> Iterator[TextBlock]:
    """The blocks of `head` followed by the rest of `text`."""
    line = layout.start + 1
    data = "".join(split_lines(head)[layout.start :]).encode()
    while True:
        more = text.read(size)
        if len(more) < _TAIL:
            data, more = data + more, b""
        end = len(data) if more else data.rfind(b"\n", 0, max(len(data) - _TAIL, 0)) + 1
        if end := _row_start(data, end, layout.dialect):
            block = TextBlock(data[:end], line)
            text.refuse_nul(block.data, line)
            block.length = block.count("\n")
            if b"\r" in block.data:  # which alone ends a line too
                block.length += block.count("\r") - block.data.count(b"\r\n")
            line += block.length
            yield block
        data = data[end:] + more
        if not more:
            text.refuse_nul(data, line)
            yield TextBlock(data + b"\n" if data[-1:] not in b"\r\n" else data, line, last=True)
            return

"""Parses delimited text. Clean blocks go straight to pandas, and only odd ones are filtered."""

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import infer_dtype, union_categoricals

from nearkin.files.blocks import TextBlock
from nearkin.files.layout import Dialect, Layout, split_lines
from nearkin.files.row_filter import RowFilter
from nearkin.files.rows import Origin, Rows
from nearkin.parsing import dates, numbers
from nearkin.parsing.cells import is_word
from nearkin.parsing.labels import MISSING_MARKS, MISSING_WORDS, fold_name, quoted
from nearkin.utils.errors import InputError
from nearkin.utils.threads import run_chunks

_SAMPLE_CELLS = 40_000
_CHUNK_BYTES = 1 << 24
# Older versions drop the digits past the 17th, even if all before them are zeros.
_EXACT_FLOATS = {"float_precision": "round_trip"} if pd.__version__[:3] < "3.1" else {}

Parsed = tuple[TextBlock, pd.DataFrame]


class Parser:
    """Turns blocks into frames, with numbers parsed in the columns that start with plain ones."""

    def __init__(
        self,
        layout: Layout,
        origin: Origin,
        kinds: dict[str, str],
        missing: set[str],
        n_jobs: int | None,
    ) -> None:
        self.layout, self.origin, self.n_jobs = layout, origin, n_jobs
        self.filter = RowFilter(layout, origin.source)
        self.text_types: dict[int, Any] = {}  # the columns kept as text, and how pandas holds each
        self.iso_lengths: dict[int, int] = {}  # the columns of ISO dates, and the length of each
        for position, column in enumerate(layout.sample[: layout.width]):
            cells = column[: max(_SAMPLE_CELLS // layout.width, 10)]
            distinct, kind = set(cells) - missing, kinds.get(origin.names[position])
            plain = [
                numbers.is_plain(cell, origin.decimal or ".") for cell in distinct - MISSING_MARKS
            ]
            if kind in (None, "number", "ignored") and all(plain) and (plain or not distinct):
                continue
            if kind in (None, "date") and not missing and (spelling := dates.iso_format(distinct)):
                self.iso_lengths[position], origin.date_formats[position] = len(cells[0]), spelling
            elif 2 * len(distinct) < len(cells):
                self.text_types[position] = "category"
            else:  # left to itself, pandas makes strings faster than when it is asked for them
                self.text_types[position] = None if any(map(is_word, cells[:5])) else "str"
        self.dtypes = {at: dtype for at, dtype in self.text_types.items() if dtype}
        self.dtypes |= {at: f"S{length + 1}" for at, length in self.iso_lengths.items()}
        words = sorted(MISSING_WORDS | MISSING_MARKS | missing)
        others = self.text_types.keys() | self.iso_lengths.keys()
        by_column = {at: words for at in range(layout.width) if at not in others}
        self.missing = by_column if others else words  # pandas prepares each list anew for a block
        self.trims_rows = False

    def read(self, block: TextBlock, **settings: Any) -> pd.DataFrame:
        dialect = self.layout.dialect
        return pd.read_csv(
            io.BytesIO(block.data),
            sep=r"\s+" if dialect.is_spaced else dialect.separator,
            quotechar=dialect.quote,
            skipinitialspace=dialect.padded,
            header=None,
            names=range(self.layout.width),
            index_col=False,
            keep_default_na=False,
            skip_blank_lines=False,
            low_memory=False,
            **settings,
        )

    def parse(self, block: TextBlock) -> Parsed:
        if not block.last and self._starts_well(block):
            with suppress(pd.errors.ParserError):  # the filter names the line
                frame = self.read_typed(block)
                if self._is_clean(block, frame):
                    return block, frame
        self.filter.apply(block)
        with suppress(pd.errors.ParserError):
            if len(frame := self.read_typed(block)) == len(block.starts):
                return block, frame
        raise InputError(
            f"{self.origin.source} cannot be split into cells after line {block.first_line}. "
            "Check its quotes, or give --separator."
        )

    def read_typed(self, block: TextBlock) -> pd.DataFrame:
        settings = {"na_values": self.missing, "decimal": self.origin.decimal or "."}
        frame = self.read(block, dtype=self.dtypes, **settings, **_EXACT_FLOATS)
        # Where all the cells look like numbers or booleans, pandas has respelled them.
        respelled = [at for at in self.text_types if not _holds_text(frame[at])]
        if respelled:
            cells = self.read(block, usecols=respelled, dtype="str", na_filter=False)
            frame[respelled] = cells.astype({at: self.text_types[at] or "str" for at in respelled})
        for position, length in self.iso_lengths.items():
            moments = dates.parse_iso(frame[position].to_numpy(), length)
            frame[position] = None if moments is None else moments  # None: left for later, as text
        return frame

    def _starts_well(self, block: TextBlock) -> bool:
        """pandas refuses a row with too many cells unless it is the first, which it cuts short."""
        line = split_lines(block.data[: block.data.find(b"\n") + 1].decode())
        return [len(row) for _, row in self.layout.dialect.split(line)] == [self.layout.width]

    def _is_clean(self, block: TextBlock, frame: pd.DataFrame) -> bool:
        """Whether every line is certainly a full row of data."""
        if len(frame) != block.length:
            return False
        width = self.layout.width
        # A repeated header leaves its name in every column, and so none of them numbers.
        named = [(at, cell) for at, cell in enumerate(self.layout.header or []) if is_word(cell)]
        if named and not any(frame[at].dtype.kind in "iufM" for at, _ in named):
            at, name = named[-1]
            cells = (fold_name(str(cell)) for cell in frame[at].unique())
            if at in self.iso_lengths or fold_name(name) in cells:
                return False
        gaps = _gaps(frame[width - 1])
        if not gaps.any():
            return True
        dialect = self.layout.dialect
        if dialect.is_spaced or block.count(dialect.separator) != len(frame) * (width - 1):
            return False
        for position in range(width - 2, 0, -1):  # titles and empty rows fill one cell at most
            gaps = gaps & _gaps(frame[position])
            if not gaps.any():
                return True
        return False

    def map(self, function: Callable[[Any], Any], items: Sequence[Any], size: int) -> list[Any]:
        """On threads, for items that come to `size` bytes. The first item's error is raised."""
        results: list[Any] = [None] * len(items)

        def work(start: int, stop: int) -> None:
            for at in range(start, stop):
                try:
                    results[at] = function(items[at])
                except InputError as error:
                    results[at] = error

        run_chunks(work, len(items), 4 * size / max(len(items), 1), self.n_jobs)
        for error in (result for result in results if isinstance(result, InputError)):
            raise error
        return results

    def chunks(self, blocks: Iterable[TextBlock], size: int | None) -> Iterator["TextRows"]:
        """Group the blocks' rows into chunks of at least `size`, or into one for None."""
        if size is None:
            # Once glibc has seen a block this large freed, it reuses the parser's buffers from
            # block to block instead of mapping new pages. That saves a fifth of the time.
            bytes(31 << 20)
            blocks = list(blocks)
            yield TextRows(self, self.map(self.parse, blocks, sum(len(b.data) for b in blocks)))
            return
        parts: list[Parsed] = []
        count = held = 0
        for block, frame in map(self.parse, blocks):
            # Adding the last block to its neighbour keeps a footer from becoming a chunk.
            if len(frame) and not block.last and (count >= size or held >= _CHUNK_BYTES):
                yield TextRows(self, parts)
                parts, count, held = [], 0, 0
            parts.append((block, frame))
            count, held = count + len(frame), held + len(block.data)
        yield TextRows(self, parts)


def _holds_text(column: pd.Series) -> bool:
    values = column.cat.categories if column.dtype == "category" else column
    return infer_dtype(values, skipna=False) == "string"


def _gaps(column: pd.Series) -> NDArray[np.bool_]:
    gaps = column.isna()
    return (gaps if column.dtype.kind in "iufM" else gaps | column.isin(["", " "])).to_numpy()


class TextRows(Rows):
    def __init__(self, parser: Parser, parts: list[Parsed]) -> None:
        self.parser, self.origin, self.parts = parser, parser.origin, parts
        self.blocks = [block for block, frame in parts if len(frame)]
        self.size = sum(len(block.data) for block in self.blocks)
        frames = [[column for _, column in frame.items()] for _, frame in parts if len(frame)]
        columns = list(enumerate(zip(*frames, strict=True)))
        self.columns = dict(enumerate(parser.map(self._join, columns, self.size // 10)))
        self.notes = [*self._note_skipped(), *self._note_short()]

    def _join(self, column: tuple[int, Sequence[pd.Series]]) -> Any:
        position, parts = column
        if self.parser.text_types.get(position) == "category":
            return pd.Series(union_categoricals(parts))
        if position in self.parser.text_types:
            return pd.concat(parts, ignore_index=True)
        if not all(part.dtype.kind in "ifM" for part in parts):
            return None
        values = np.concatenate([part.to_numpy() for part in parts])
        if values.dtype.kind == "f":
            largest = max(np.fmax.reduce(values), -np.fmin.reduce(values))
            # Left as text: whole numbers too long for a float, a column of nothing but marks
            # such as "-", which may be labels, and a 1.200 whose point may group thousands.
            if not largest < 2**53 or self._may_group_by_points:
                return None
        return values

    @cached_property
    def _may_group_by_points(self) -> bool:
        unsettled = self.origin.decimal is None and self.origin.separator in (";", "\t", "|")
        return unsettled and any(b"." in block.data for block in self.blocks)

    def parsed(self, position: int) -> Any:
        return None if position in self.parser.text_types else self.columns.get(position)

    def text(self, positions: Sequence[int]) -> list[pd.Series]:
        parser = self.parser
        unread = [at for at in positions if at not in parser.text_types]
        if not self.blocks:
            return [pd.Series([], dtype=object) for _ in positions]
        if unread:
            settings = {"usecols": unread, "dtype": object, "na_filter": False}
            frames = parser.map(lambda b: parser.read(b, **settings), self.blocks, self.size)
            cells = pd.concat(frames, ignore_index=True)
        return [self.columns[at] if at in parser.text_types else cells[at] for at in positions]

    def lines(self) -> NDArray[np.int64]:
        lines = [np.empty(0, np.int64), *(block.lines() for block in self.blocks)]
        return self.origin.number(np.concatenate(lines))

    def values(self, position: int) -> list[Any] | None:
        return [row[position] for row in self._sheet_rows] if self.origin.sheet else None

    @cached_property
    def _sheet_rows(self) -> list[list[Any]]:
        return [self.origin.sheet[line - 1] for line in self.lines().tolist()]

    def verbatim(self, separator: str) -> list[bytes] | None:
        """Each row's own text, if that is already valid CSV with this separator."""
        if self.parser.layout.dialect != Dialect(separator):
            return None
        return [
            row for b in self.blocks for row in (b.data.splitlines() if b.rows is None else b.rows)
        ]

    @property
    def empty_rows(self) -> list[tuple[int, bytes, int]]:
        """For each run of them: the position of the next row, their text, and how many they are."""
        firsts = np.cumsum([0, *(len(frame) for _, frame in self.parts)]).tolist()
        blocks = zip(firsts, self.parts, strict=False)
        return [(first + row, *run) for first, (b, _) in blocks for row, *run in b.empty]  # type: ignore[misc]

    def without_total(self) -> "TextRows | None":
        *parts, (block, _) = self.parts
        if not (block.ends_in_total and block.rows):
            return None
        skipped = [(block.starts[-1], block.rows[-1].decode()), *block.skipped]
        rows, starts = block.rows[:-1], block.starts[:-1]
        data = b"\n".join([*rows, b""])
        rest = replace(block, data=data, rows=rows, starts=starts, skipped=sorted(skipped))
        return TextRows(self.parser, [*parts, (rest, self.parser.read_typed(rest))])

    def _note_skipped(self) -> Iterator[str]:
        origin, blocks = self.origin, [block for block, _ in self.parts]
        if texts := [(b.first_line + line, text) for b in blocks for line, text in b.skipped]:
            yield skipped_note(texts, origin)
        if empty := sum(count for block in blocks for _, _, count in block.empty):
            yield f"Skipped {empty:,} empty row{'s' * (empty > 1)}."

    def _note_short(self) -> Iterator[str]:
        short = [(b.first_line + line, cells) for b in self.blocks for line, cells in b.short]
        if not short:
            return
        # Some programs leave out a row's trailing empty cells. They do it to every such row,
        # whereas a lone short row has lost a cell, and nobody knows which.
        parser, last = self.parser, self.parser.layout.width - 1
        empty = int((self.text([last])[0] == "").sum())
        rows = len(self.lines())
        if not (parser.trims_rows or empty == rows > 1 or empty == len(short) > 1):
            raise parser.filter.ragged(*short[0])
        parser.trims_rows = True
        yield (
            f"{len(short):,} rows end early, first on line {short[0][0]}; "
            "their last cells are read as missing."
        )


def skipped_note(lines: list[tuple[int, str]], origin: Origin) -> str:
    """Says which lines are not data, and keeps the file from being rewritten without them."""
    shown = [
        f"{origin.line_word} {origin.number(line)}, {quoted(text)}" for line, text in lines[:5]
    ]
    origin.extras = origin.extras or shown[0]
    rest = f"; and {len(lines) - 5:,} more" if len(lines) > 5 else ""
    return f"Skipped as not data: {'; '.join(shown)}{rest}."

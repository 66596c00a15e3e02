"""Parses delimited text. Clean pieces go straight to pandas, and only odd ones are sifted."""

import io
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import union_categoricals

from nearkin.errors import InputError
from nearkin.files import dates, numbers
from nearkin.files.cells import is_word
from nearkin.files.labels import MISSING_WORDS, fold_name, quoted
from nearkin.files.layout import Layout, split_lines
from nearkin.files.options import WHITESPACE
from nearkin.files.pieces import Piece, Sieve
from nearkin.files.rows import Origin, Rows

_MOST_THREADS = 4
_SAMPLE_CELLS = 40_000
_CHUNK_BYTES = 1 << 24


class Parser:
    """Turns pieces into frames, with numbers parsed in the columns that start with plain ones."""

    def __init__(self, layout: Layout, origin: Origin, kinds: dict[str, str], missing: set[str]):
        self.layout, self.origin = layout, origin
        self.sieve = Sieve(layout, origin.source)
        self.text_types: dict[int, Any] = {}  # the columns kept as text, and how pandas holds each
        self.stamps: dict[int, int] = {}  # the columns of ISO dates, and the length of each
        for position, column in enumerate(layout.sample[: layout.width]):
            cells = column[: max(_SAMPLE_CELLS // layout.width, 10)]
            distinct, kind = set(cells) - missing, kinds.get(origin.names[position])
            if kind not in ("category", "date") and all(
                numbers.is_plain(cell, origin.decimal or ".") for cell in distinct
            ):
                continue
            if kind in (None, "date") and not missing and (spelling := dates.iso_format(distinct)):
                self.stamps[position], origin.date_formats[position] = len(cells[0]), spelling
            elif 2 * len(distinct) < len(cells):
                self.text_types[position] = "category"
            else:  # left to itself, pandas makes strings faster than when it is asked for them
                self.text_types[position] = None if any(map(is_word, cells[:5])) else "str"
        self.dtypes = {at: dtype for at, dtype in self.text_types.items() if dtype}
        self.dtypes |= {at: f"S{length + 1}" for at, length in self.stamps.items()}
        words = sorted(MISSING_WORDS | missing)
        others = self.text_types.keys() | self.stamps.keys()
        by_column = {at: words for at in range(layout.width) if at not in others}
        self.missing = by_column if others else words  # pandas prepares each list anew for a piece
        self.trims_rows = False

    def read(self, piece: Piece, **settings: Any) -> pd.DataFrame:
        dialect = self.layout.dialect
        return pd.read_csv(
            io.BytesIO(piece.data),
            sep=r"\s+" if dialect.separator == WHITESPACE else dialect.separator,
            quotechar=dialect.quote,
            escapechar=dialect.escape,
            skipinitialspace=dialect.padded,
            header=None,
            names=range(self.layout.width),
            index_col=False,
            keep_default_na=False,
            skip_blank_lines=False,
            low_memory=False,
            **settings,
        )

    def parse(self, piece: Piece) -> tuple[Piece, pd.DataFrame]:
        if not piece.last and not self.layout.comment and self._starts_well(piece):
            with suppress(pd.errors.ParserError):  # the sieve names the line
                frame = self._read_typed(piece)
                if self._is_clean(piece, frame):
                    return piece, frame
        self.sieve.sift(piece)
        try:
            return piece, self._read_typed(piece)
        except pd.errors.ParserError as error:
            raise InputError(
                f"{self.origin.source} cannot be split into cells after line {piece.first_line}: "
                f"{error}. Check its quotes, or give --separator."
            ) from None

    def _read_typed(self, piece: Piece) -> pd.DataFrame:
        decimal = self.origin.decimal or "."
        frame = self.read(piece, dtype=self.dtypes, na_values=self.missing, decimal=decimal)
        # Where all the cells look like numbers or booleans, pandas has respelled them.
        dtypes = {at: frame[at].dtype for at in self.text_types}
        respelled = [
            position
            for position, dtype in dtypes.items()
            if (dtype.categories.dtype if dtype == "category" else dtype) != "str"
        ]
        if respelled:
            cells = self.read(piece, usecols=respelled, dtype="str", na_filter=False)
            frame[respelled] = cells.astype({at: self.text_types[at] or "str" for at in respelled})
        for position, length in self.stamps.items():
            moments = dates.parse_iso(frame[position].to_numpy(), length)
            frame[position] = None if moments is None else moments  # None: left for later, as text
        return frame

    def _starts_well(self, piece: Piece) -> bool:
        """pandas refuses a row with too many cells unless it is the first, which it cuts short."""
        line = split_lines(piece.data[: piece.data.find(b"\n") + 1].decode())
        return [len(row) for _, row in self.layout.dialect.split(line)] == [self.layout.width]

    def _is_clean(self, piece: Piece, frame: pd.DataFrame) -> bool:
        """Whether every line is certainly a full row of data."""
        if len(frame) != piece.length:
            return False
        width = self.layout.width
        # A repeated header leaves its name in every column, and so none of them numbers.
        named = [(at, cell) for at, cell in enumerate(self.layout.header or []) if is_word(cell)]
        if named and not any(frame[at].dtype.kind in "iufM" for at, _ in named):
            at, name = named[-1]
            if at in self.stamps or fold_name(name) in map(fold_name, map(str, frame[at].unique())):
                return False
        gaps = self._gaps(frame[width - 1])
        if not gaps.any():
            return True
        separator = self.layout.dialect.separator
        if separator == WHITESPACE or piece.count(separator) != len(frame) * (width - 1):
            return False
        for position in range(width - 2, 0, -1):  # titles and empty rows fill one cell at most
            gaps = gaps & self._gaps(frame[position])
            if not gaps.any():
                return True
        return False

    @staticmethod
    def _gaps(column: pd.Series) -> NDArray[np.bool_]:
        if column.dtype.kind in "iufMO" and column.dtype not in ("str", "category"):
            return column.isna().to_numpy()
        if column.dtype == "category":
            blank = np.flatnonzero(column.cat.categories.isin(["", " "]))
            return np.isin(column.cat.codes.to_numpy(), [-1, *blank])
        return column.isin(["", " ", np.nan]).to_numpy()

    def chunks(self, pieces: Iterable[Piece], size: int | None) -> Iterator["TextRows"]:
        """Group the pieces' rows into chunks of at least `size`, or into one for None."""
        if size is None:
            # Once glibc has seen a block this large freed, it reuses the parser's buffers from
            # piece to piece instead of mapping new pages. That saves a fifth of the time.
            bytes(31 << 20)
            with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
                rows = TextRows(self, list(pool.map(self.parse, pieces)), pool.map)
            yield rows
            return
        parts: list[tuple[Piece, pd.DataFrame]] = []
        for piece, frame in map(self.parse, pieces):
            # Adding the last piece to its neighbour keeps a footer from becoming a chunk.
            count, held = sum(len(f) for _, f in parts), sum(len(p.data) for p, _ in parts)
            if count and not piece.last and (count >= size or held >= _CHUNK_BYTES):
                yield TextRows(self, parts)
                parts = []
            parts.append((piece, frame))
        yield TextRows(self, parts)


class TextRows(Rows):
    def __init__(
        self, parser: Parser, parts: list[tuple[Piece, pd.DataFrame]], each: Callable = map
    ) -> None:
        self.parser, self.origin = parser, parser.origin
        self.pieces = [piece for piece, frame in parts if len(frame)]
        frames = [[column for _, column in frame.items()] for _, frame in parts if len(frame)]
        self.columns = dict(enumerate(each(self._join, enumerate(zip(*frames, strict=True)))))
        self.notes = [*self._note_skipped([piece for piece, _ in parts]), *self._note_short()]

    def _join(self, column: tuple[int, Sequence[pd.Series]]) -> Any:
        position, parts = column
        if self.parser.text_types.get(position) == "category":
            return pd.Series(union_categoricals(parts))
        if position in self.parser.text_types:
            return pd.concat(parts, ignore_index=True)
        if all(part.dtype.kind in "ifM" for part in parts):
            return np.concatenate([part.to_numpy() for part in parts])
        return None

    def parsed(self, position: int) -> NDArray[np.generic] | None:
        return None if position in self.parser.text_types else self.columns.get(position)

    def text(self, positions: Sequence[int]) -> list[pd.Series]:
        unread = [at for at in positions if at not in self.parser.text_types]
        if not self.pieces:
            return [pd.Series([], dtype=object) for _ in positions]
        if unread:
            settings = {"usecols": unread, "dtype": object, "na_filter": False}
            frames = [self.parser.read(piece, **settings) for piece in self.pieces]
            cells = pd.concat(frames, ignore_index=True)
        return [self.columns[at] if at in self.parser.text_types else cells[at] for at in positions]

    def lines(self) -> NDArray[np.int64]:
        lines = [np.empty(0, np.int64), *(piece.lines() for piece in self.pieces)]
        return self.origin.number(np.concatenate(lines))

    def verbatim(self, separator: str) -> list[bytes] | None:
        dialect = self.parser.layout.dialect
        if dialect != type(dialect)(separator):
            return None
        lines: list[bytes] = []
        for piece in self.pieces:
            lines += piece.data.splitlines()
        return lines if len(lines) == len(self.lines()) else None

    def _note_skipped(self, pieces: list[Piece]) -> Iterator[str]:
        origin = self.origin
        skipped = [(p.first_line + line, text) for p in pieces for line, text in p.skipped]
        texts = [(line, text) for line, text in skipped if text]
        if texts:
            origin.extras = origin.extras or f"line {texts[0][0]}, {quoted(texts[0][1])}"
            yield skipped_note(texts, origin)
        if empty := len(skipped) - len(texts):
            yield f"Skipped {empty:,} empty row{'s' * (empty > 1)}."

    def _note_short(self) -> Iterator[str]:
        short = [(p.first_line + line, cells) for p in self.pieces for line, cells in p.short]
        if not short:
            return
        # Some programs leave out a row's trailing empty cells. They do it to every such row,
        # whereas a lone short row has lost a cell, and nobody knows which.
        parser, last = self.parser, self.parser.layout.width - 1
        empty = int((self.text([last])[0] == "").sum())
        rows = len(self.lines())
        if not (parser.trims_rows or empty == rows > 1 or empty == len(short) > 1):
            raise parser.sieve.ragged(*short[0])
        parser.trims_rows = True
        yield (
            f"{len(short):,} rows end early, first on line {short[0][0]}; "
            "their last cells are read as missing."
        )


def skipped_note(lines: list[tuple[int, str]], origin: Origin) -> str:
    shown = "; ".join(
        f"{origin.line_word} {origin.number(line)}, {quoted(text)}" for line, text in lines[:5]
    )
    rest = f"; and {len(lines) - 5:,} more" if len(lines) > 5 else ""
    return f"Skipped as not data: {shown}{rest}."

"""Reads a table from a file, whole or in chunks."""

import io
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd

from nearkin.errors import InputError
from nearkin.files import dates, formats, labels, numbers
from nearkin.files.columns import Column, Typist
from nearkin.files.delimited import Parser, skipped_note
from nearkin.files.labels import MISSING_WORDS, find_name, find_names, listed, quoted
from nearkin.files.layout import Layout, find_layout, split_lines
from nearkin.files.options import Expected, ReadOptions
from nearkin.files.pieces import cut
from nearkin.files.rows import Origin, Rows
from nearkin.files.source import STDIN, Text, open_bytes, peek
from nearkin.files.table import Table
from nearkin.limits import check_columns
from nearkin.storage.archive import is_archive
from nearkin.storage.atomic import StrPath

CHUNK_ROWS = 50_000
_HEAD = 1 << 16  # characters that show the layout, unless that is too few lines
_PIECE = 1 << 23  # characters parsed at a time
_DEFAULTS = ReadOptions()


def read_table(
    path: StrPath,
    options: ReadOptions = _DEFAULTS,
    *,
    keep: Iterable[str | None] = (),
    expected: Expected | None = None,
) -> Table:
    """Read a local file, or standard input for "-".

    Delimited text, a workbook, ARFF or Parquet, gzipped or not, is told by its contents.
    The columns named in `keep` (target, group, time; None is passed over) must exist, and are
    never ignored. With `expected`, the model's columns get its names, kinds and labels, and
    all the others are ignored, whatever they hold. Any fault of the file is an InputError.
    """
    [table] = _Reading(path, options, [name for name in keep if name], expected).tables(None)
    return table


def read_chunks(
    path: StrPath, options: ReadOptions = _DEFAULTS, *, expected: Expected, rows: int = CHUNK_ROWS
) -> Iterator[Table]:
    """As `read_table`, in one or more chunks of roughly `rows` rows, and in bounded memory.

    A fault in the file is raised when its chunk is reached. A workbook is held whole.
    """
    return _Reading(path, options, [], expected).tables(rows)


def _piece_size(rows: int | None, width: int) -> int:
    size = _PIECE if rows is None else min(_PIECE // 4, max(rows * 40, _HEAD))
    return max(size, width * 2000)  # pandas pays for each column of each piece


class _Reading:
    def __init__(
        self, path: StrPath, options: ReadOptions, keep: list[str], expected: Expected | None
    ) -> None:
        piped = os.fspath(path) == STDIN
        self.origin = Origin("Standard input", None) if piped else Origin(str(path), Path(path))
        self.options, self.keep, self.expected = options, keep, expected
        self.trained = expected.conventions if expected else {}
        self.missing = {*map(labels.tidy, options.missing), *self.trained.get("missing", ())}
        self.notes: list[str] = []
        self.evident: str | None = None
        self.typist: Typist | None = None

    def tables(self, size: int | None) -> Iterator[Table]:
        first, said = 0, set()
        for rows in self._chunks(size):
            count = len(rows.lines())
            if not count:
                raise InputError(f"{self.origin.source} has no rows of data.")
            typist = self.typist or self._prepare()
            read = [typist.read(rows, position) for position in range(len(self.origin.names))]
            columns = [column for column, _ in read]
            frame = pd.DataFrame({column.name: values for column, values in read}, copy=False)
            frame.index = pd.RangeIndex(first, first + count)
            notes = [*self.notes, *rows.notes, *self._note_ignored(columns)]
            notes = [note for note in notes if note not in said]
            said.update(notes)
            first += count
            yield Table(frame, columns, notes, self._conventions(columns), rows)

    def _chunks(self, size: int | None) -> Iterator[Rows]:
        origin = self.origin
        with open_bytes(origin.path, origin.source) as stream:
            magic, stream = peek(stream, 4)
            if magic == formats.PARQUET_MAGIC:
                yield from formats.parquet_chunks(stream, origin, size)
            elif origin.path and is_archive(origin.path):
                raise InputError(f"{origin.source} is a model, not a table.")
            elif magic in formats.WORKBOOK_MAGIC:
                sheet, self.notes = formats.sheet_as_csv(stream, self.options.sheet, origin)
                origin.line_word, origin.extras = "row", "its formatting, formulas and other sheets"
                self.options = replace(self.options, separator=",")
                yield from self._text_chunks(
                    Text(io.BytesIO(sheet.encode()), origin.source, "utf-8"), size, is_sheet=True
                )
            else:
                text = Text(
                    stream, origin.source, self.options.encoding, self.trained.get("encoding")
                )
                origin.encoding = text.encoding
                if not self.options.encoding and not text.encoding.startswith(("utf", "ascii")):
                    self.notes.append(
                        f"Read as {text.encoding} text. If letters look wrong, give --encoding."
                    )
                yield from self._text_chunks(text, size)

    def _text_chunks(self, text: Text, size: int | None, is_sheet: bool = False) -> Iterator[Rows]:
        origin = self.origin
        head = self._head(text)
        if formats.ARFF_START.match(head):
            while not formats.ARFF_DATA.search(head[:-1000]) and (more := self._head(text)):
                head += more
            layout = formats.arff_layout(head, origin)
            origin.extras = "its ARFF header"
        else:
            layout = find_layout(head, origin.source, self.options, self.expected)
        if layout.titles:
            line, title = layout.titles[0]
            origin.extras = origin.extras or f"line {line}, {quoted(title)}"
            self.notes.append(skipped_note(layout.titles, origin))
        origin.header, origin.separator = layout.header, layout.dialect.separator
        if layout.header is None:
            layout = self._name_by_position(layout)
        else:
            origin.names = labels.distinct_names(layout.header)
        typist = self._prepare()
        origin.decimal = self._decimal(layout)
        origin.decimal = self.options.decimal or ("." if is_sheet else origin.decimal)
        typist.file_day_first = dates.evident_day_first(chain.from_iterable(layout.sample[:200]))
        parser = Parser(layout, origin, typist.kinds, self.missing)
        piece = _piece_size(size, layout.width)
        yield from parser.chunks(cut(head, text, piece, layout), size)

    def _decimal(self, layout: Layout) -> str | None:
        """The mark that the first rows show; the training file's, if this one is like it."""
        cells = {cell for column in layout.sample for cell in column[:100]}
        self.evident = numbers.evident_decimal(cells)
        alike = self.evident in (None, self.trained.get("evident_decimal"))
        if alike and self.trained.get("separator") == self.origin.separator:
            return self.trained.get("decimal")
        return self.evident

    def _head(self, text: Text) -> str:
        source, wanted = self.origin.source, (self.options.skip_lines or 0) + 30
        data = text.read(_HEAD)
        while data.count(b"\n") < wanted and (more := text.read(len(data))):
            data += more
        head = "".join(split_lines(data.decode()))
        if head.startswith("\ufeff") and self.origin.encoding == "utf-8":
            self.origin.encoding = "utf-8-sig"
        if re.match(r"\s*(<(\?xml|!doctype|html)|\[?\s*\{\s*\"|%PDF)", head, re.IGNORECASE):
            raise InputError(f"{source} is HTML, XML, JSON or PDF. Save its table as CSV.")
        return head.removeprefix("\ufeff")

    def _name_by_position(self, layout: Layout) -> Layout:
        origin, expected = self.origin, self.expected
        origin.names = [str(position + 1) for position in range(layout.width)]
        if not expected:
            if self.options.header is None:
                self.notes.append(
                    f"No header was found, so the columns are 1 to {layout.width}. "
                    "If the first row holds names, give --header."
                )
            return layout
        trained = list(self.trained.get("columns", ()))
        without_target = [name for name in trained if name != expected.target]
        needed = [name for name in trained if name in expected.kinds] or list(expected.kinds)
        for width in {layout.width: 0, layout.width - (not layout.sample[-1]): 0}:
            for names in (trained, without_target, needed):
                if len(names) == width:
                    origin.names = names
                    return replace(layout, width=width)
        if not set(expected.kinds) <= set(origin.names):
            raise InputError(
                f"{origin.source} has no header that names the model's columns, and its "
                f"{layout.width} columns cannot be matched by position to the "
                f"{len(without_target or needed)} of {listed(without_target or needed)}."
            )
        return layout

    def _prepare(self) -> Typist:
        """Settle the columns' names, and the kinds that do not depend on their cells."""
        origin, options = self.origin, self.options
        check_columns(len(origin.names))
        if self.expected:
            self._adopt_names(self.expected)
            kinds = dict.fromkeys(origin.names, "ignored") | dict(self.expected.kinds)
            keep = set()
        else:
            keep = {find_name(name, origin.names, origin.source) for name in self.keep}
            flagged: dict[str, str] = {}
            for flag in ("number", "category", "date", "ignore"):
                for name in find_names(getattr(options, flag), origin.names, origin.source):
                    if flag == "ignore" and name in keep:
                        continue
                    if flagged.setdefault(name, flag) != flag:
                        raise InputError(
                            f"Column {name!r} has both --{flagged[name]} and --{flag}."
                        )
            kinds = origin.declared | {n: f + "d" * (f == "ignore") for n, f in flagged.items()}
            origin.declared = {n: kind for n, kind in origin.declared.items() if n not in flagged}
        self.typist = Typist(
            origin, options, self.expected, kinds, keep, MISSING_WORDS | self.missing
        )
        return self.typist

    def _adopt_names(self, expected: Expected) -> None:
        origin = self.origin
        typed = set(origin.names)
        spare = [name for name in origin.names if name not in expected.kinds]
        absent = [name for name in expected.kinds if name not in typed]
        found, wanted = (labels.group(names, labels.fold_name) for names in (spare, absent))
        renamed = {
            found[key][0]: names[0]
            for key, names in wanted.items()
            if len(names) == 1 == len(found.get(key, ()))
        }
        if expected.by_position and len(origin.names) == len(absent) == len(expected.kinds):
            renamed = dict(zip(origin.names, expected.kinds, strict=True))
        origin.names = [renamed.get(name, name) for name in origin.names]
        if absent := [name for name in absent if name not in renamed.values()]:
            raise InputError(
                f"{origin.source} lacks {listed(absent)}, {expected.reason}."
                + (f" Its other columns are {listed(spare)}." if spare else "")
            )

    def _note_ignored(self, columns: list[Column]) -> Iterator[str]:
        for reason in ("row numbers", "identifiers", "free text", "empty"):
            if names := [column.name for column in columns if column.reason == reason]:
                flag = "" if reason == "empty" else " --number or --category keeps a column."
                yield f"Left out of the features as {reason}: {listed(names)}.{flag}"

    def _conventions(self, columns: list[Column]) -> dict[str, Any]:
        marks = (column.decimal for column in columns if column.decimal)
        return {
            "columns": self.origin.names,
            "header": self.origin.header is not None,
            "separator": self.origin.separator,
            "encoding": self.origin.encoding,
            "decimal": self.origin.decimal or next(marks, None),
            "evident_decimal": self.evident,
            "missing": sorted(self.missing),
            "day_first": {c.name: c.day_first for c in columns if c.day_first is not None},
            "unit": {c.name: list(c.unit) for c in columns if c.unit != numbers.NO_UNIT},
        }

"""Reads a table from a file, whole or in chunks."""

import io
import math
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nearkin.files import arff, formats, workbook
from nearkin.files.blocks import cut
from nearkin.files.columns import Column, TypeInferrer
from nearkin.files.delimited import Parser, skipped_note
from nearkin.files.layout import Layout, find_layout, split_lines
from nearkin.files.options import Expected, ReadOptions
from nearkin.files.rows import Origin, Rows
from nearkin.files.source import STDIN, Text, open_bytes, peek
from nearkin.files.table import Table
from nearkin.parsing import PLAIN_NUMBERS, ZONES, dates, labels, numbers
from nearkin.parsing.conventions import Conventions
from nearkin.parsing.labels import find_name, find_names, listed
from nearkin.utils.atomic import StrPath
from nearkin.utils.errors import InputError
from nearkin.utils.limits import check_columns

CHUNK_ROWS = 50_000
_HEAD = 1 << 16  # characters that show the layout, unless that is too few lines
_MAX_HEAD = 1 << 26
_FILLED_LINE = re.compile(rb"^[^%\r\n]", re.MULTILINE)
_BLOCK = 1 << 23  # characters parsed at a time
_DEFAULTS = ReadOptions()


def read_table(
    path: StrPath,
    options: ReadOptions = _DEFAULTS,
    *,
    keep: Iterable[str | None] = (),
    numeric: Iterable[str] = (),
    expected: Expected | None = None,
    sparse: bool = False,
) -> Table:
    """Read a table, whose format is told by its contents.

    Parameters
    ----------
    path : path
        A local file, or "-" for standard input.
    options : ReadOptions, optional
        Settles what the file leaves open.
    keep : iterable of str or None, optional
        Columns that must exist and are never left out, such as the target.
    numeric : iterable of str, optional
        Columns in which any cell that is neither a number nor missing is an error.
    expected : Expected, optional
        A model's columns, which then get its names, kinds and labels. All others are ignored.
    sparse : bool, default=False
        Whether the features of a wide LIBSVM or sparse ARFF file go to `Table.matrix`.

    Returns
    -------
    Table
        The rows, and how each column was read.

    Raises
    ------
    InputError
        For any fault of the file.
    """
    reader = _Reader(path, options, expected, list(filter(None, keep)), list(numeric), sparse)
    [table] = reader.tables(None)
    return table


def read_chunks(
    path: StrPath, options: ReadOptions = _DEFAULTS, *, expected: Expected, rows: int = CHUNK_ROWS
) -> Iterator[Table]:
    """Read a table in chunks, in bounded memory where its format allows.

    Parameters
    ----------
    path : path
        A local file, or "-" for standard input.
    options : ReadOptions, optional
        Settles what the file leaves open.
    expected : Expected
        The columns to read, with their kinds. All others are ignored.
    rows : int, default=50000
        Roughly how many a chunk holds.

    Yields
    ------
    Table
        A fault in the file is raised when its chunk is reached.
    """
    return _Reader(path, options, expected, [], []).tables(rows)


def _block_size(rows: int | None, width: int) -> int:
    size = _BLOCK if rows is None else min(_BLOCK // 4, max(rows * 40, _HEAD))
    return max(size, width * 2000)  # pandas pays for each column of each block


def _amounts(column: Column, values: Any) -> np.ndarray:
    """A column's numbers, with NaN for a gap. One that is left out may hold the total too."""
    are_numbers = column.mean is not None or (
        column.kind == "ignored" and values.dtype.kind in "if"
    )
    return np.asarray(values, float) if are_numbers else np.full(1, np.nan)


def _sum_and_count(column: Column, values: Any) -> tuple[float, int]:
    if column.mean is not None:  # which spares a pass over the values
        count = len(values) - column.missing
        return column.mean * count, count
    amounts = _amounts(column, values)
    with np.errstate(over="ignore", invalid="ignore"):
        return np.nansum(amounts), int(np.count_nonzero(amounts == amounts))


def _is_total(read: list[tuple[Column, Any]], sums: np.ndarray) -> bool:
    """Whether the last row's numbers are the sums of those above. Some may be means instead."""
    verdicts = []
    for (column, values), (total, count) in zip(read, sums, strict=True):
        *above, last = _amounts(column, values).tolist()
        # A number that also stands above, as in a column of flags, shows nothing.
        if last == last and last not in above and count > 2:
            is_sum = math.isclose(last, total - last, rel_tol=0.005)  # the cells may be rounded
            is_mean = math.isclose(last, (total - last) / (count - 1), rel_tol=0.05)
            verdicts.append(1 if is_sum else 0 if is_mean or column.kind == "ignored" else -1)
    return 1 in verdicts and sum(verdicts) >= 0


class _Reader:
    def __init__(
        self,
        path: StrPath,
        options: ReadOptions,
        expected: Expected | None,
        keep: list[str],
        numeric: list[str],
        sparse: bool = False,
    ) -> None:
        piped = os.fspath(path) == STDIN
        self.origin = Origin("Standard input", None) if piped else Origin(str(path), Path(path))
        self.options, self.expected, self.keep, self.numeric = options, expected, keep, numeric
        self.sparse = sparse
        self.trained: Conventions = expected.conventions if expected else {}
        self.labels = {*map(labels.tidy, options.keep), *self.trained.get("keep", ())}
        self.missing = {*map(labels.tidy, options.missing), *self.trained.get("missing", ())}
        self.notes: list[str] = []
        self.evident_decimal: str | None = None
        self.inferrer: TypeInferrer | None = None

    def tables(self, size: int | None) -> Iterator[Table]:
        first, shown_notes = 0, set()
        positional = [*self.expected.kinds] if self.expected and self.expected.by_position else []
        sums: Any = 0  # of the chunks so far: each column's sum, and the count of its numbers
        for rows in self._chunks(size):
            if not len(rows.lines()):
                raise InputError(f"{self.origin.source} has no rows of data.")
            if self.expected and self.expected.sparse_width and rows.matrix is None:
                form = "ARFF" if "attributes" in self.trained else "LIBSVM"
                raise InputError(f"The model is sparse, so {self.origin.source} must be {form}.")
            inferrer, extras = self.inferrer or self._prepare(), self.origin.extras
            read = inferrer.read(rows)
            sums = sums + np.array([_sum_and_count(*column) for column in read])
            if first + len(rows.lines()) > 2 and (above := rows.without_total()):
                if _is_total(read, sums) and len(above.lines()):
                    rows, read = above, inferrer.read(above)
                else:
                    self.origin.extras = extras
            columns = [column for column, _ in read]
            frame = pd.DataFrame({column.name: values for column, values in read}, copy=False)
            numeric = (column.name for column in columns if column.kind == "number")
            if named_as_dates := list(filter(dates.is_date_name, numeric)):
                frame.attrs[PLAIN_NUMBERS] = named_as_dates
            if zones := {column.name: column.zone for column in columns if column.zone}:
                frame.attrs[ZONES] = zones
            frame.index = pd.RangeIndex(first, first + len(rows.lines()))
            notes = [*self.notes, *rows.notes, *self._note_ignored(columns)]
            notes = [note for note in notes if note not in shown_notes]
            shown_notes.update(notes)
            first += len(frame)
            yield Table(frame, columns, notes, self._conventions(columns), rows, positional)

    def _chunks(self, size: int | None) -> Iterator[Rows]:
        origin, options = self.origin, self.options
        with open_bytes(origin.path, origin.source) as stream:
            head, stream = peek(stream, formats.SIGNATURE_BYTES)
            origin.format = formats.format_of(head)
            if origin.format == "Parquet":
                from nearkin.files.parquet import parquet_chunks

                yield from parquet_chunks(stream, origin, size)
            elif origin.format == "workbook":
                sheet, self.notes = workbook.read_sheet(stream.read(), options.sheet, origin)
                yield from self._text_chunks(Text(io.BytesIO(sheet), origin.source, "utf-8"), size)
            elif origin.format != "text":
                yield from formats.frame_chunks(
                    stream, origin, options, self.expected, size, self.sparse
                )
            else:
                text = Text(stream, origin.source, options.encoding, self.trained.get("encoding"))
                origin.encoding = text.encoding
                if not options.encoding and not text.encoding.startswith(("utf", "ascii")):
                    self.notes.append(
                        f"Read as {text.encoding} text. If letters look wrong, give --encoding."
                    )
                yield from self._text_chunks(text, size)

    def _text_chunks(self, text: Text, size: int | None) -> Iterator[Rows]:
        origin, is_sheet = self.origin, self.origin.format == "workbook"
        head = self._head(text)
        if not is_sheet and arff.START.match(head):
            named = [*self.keep, *self.options.ignore] if self.sparse else None
            yield from arff.arff_chunks(text.lines(head), origin, size, self.expected, named)
            return
        layout = find_layout(head, origin, self.options, self.expected)
        if layout.titles:
            self.notes.append(skipped_note(layout.titles, origin))
        origin.header, origin.separator = layout.header, layout.dialect.separator
        ending = split_lines(head)[max(layout.start - 1, 0)][-2:]
        origin.newline = "\r" if text.is_old_mac else ending if ending == "\r\n" else "\n"
        origin.top = layout.top
        if layout.header is None:
            layout = self._name_by_position(layout)
        else:
            origin.names = labels.distinct_names(layout.header)
        origin.declared = {
            n: k for at, n in enumerate(origin.names) if (k := layout.declared.get(at))
        }
        inferrer = self._prepare()
        shown = self._decimal(layout)
        origin.decimal = self.options.decimal or ("." if is_sheet else shown)
        inferrer.file_day_first = dates.evident_day_first(chain.from_iterable(layout.sample[:200]))
        parser = Parser(layout, origin, inferrer.kinds, self.missing, self.options.jobs)
        yield from parser.chunks(cut(head, text, _block_size(size, layout.width), layout), size)

    def _decimal(self, layout: Layout) -> str | None:
        """The mark that the first rows show; the training file's, if this one is like it."""
        cells = {cell for column in layout.sample for cell in column[:100]}
        self.evident_decimal = numbers.evident_decimal(cells)
        alike = self.evident_decimal in (None, self.trained.get("evident_decimal"))
        alike &= self.trained.get("separator") == self.origin.separator
        shown = self.trained.get("decimal") if alike else self.evident_decimal
        return shown or numbers.decimal_of_prices(cells)

    def _head(self, text: Text) -> str:
        """The first lines: enough to show the layout, past any empty ones and comments."""
        wanted = (self.options.skip_lines or 0) + 30
        data = text.read(_HEAD)
        while len(_FILLED_LINE.findall(data)) < wanted and len(data) < _MAX_HEAD:
            if not (more := text.read(len(data))):
                break
            data += more
        text.refuse_nul(data, 1)
        head = data.decode()
        if head.startswith("\ufeff") and self.origin.encoding == "utf-8":
            self.origin.encoding = "utf-8-sig"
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
        ends_empty = not layout.sample[-1]  # as after a separator at the end of each row
        for width in layout.width, layout.width - ends_empty:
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

    def _prepare(self) -> TypeInferrer:
        """Settle the columns' names, and the kinds that do not depend on their cells."""
        origin, options = self.origin, self.options
        check_columns(len(origin.names))
        if self.expected:
            self._match_names(self.expected)
        keep = {find_name(name, origin.names, origin.source) for name in self.keep}
        lenient = {*find_names(options.number, origin.names, origin.source)}
        if self.expected:
            kinds = dict.fromkeys(origin.names, "ignored") | dict(self.expected.kinds)
            lenient.update(self.trained.get("lenient", ()))
        else:
            flagged = {find_name(n, origin.names, origin.source): "number" for n in self.numeric}
            for flag in ("number", "category", "text", "date", "ignore"):
                for name in find_names(getattr(options, flag), origin.names, origin.source):
                    if flag == "ignore" and name in keep:
                        continue
                    if flagged.setdefault(name, flag) != flag:
                        raise InputError(
                            f"Column {name!r} has both --{flagged[name]} and --{flag}."
                        )
            origin.declared = {
                name: kind
                for name, kind in origin.declared.items()
                if name not in flagged and not (kind == "ignored" and name in keep)
            }
            flagged = {n: "ignored" if flag == "ignore" else flag for n, flag in flagged.items()}
            kinds = origin.declared | flagged
        words = self.missing, self.labels
        self.inferrer = TypeInferrer(origin, options, self.expected, kinds, keep, *words, lenient)
        return self.inferrer

    def _match_names(self, expected: Expected) -> None:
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
        for reason in ("row numbers", "identifiers", "empty"):
            if names := [column.name for column in columns if column.reason == reason]:
                flag = "" if reason == "empty" else " --number, --category or --text keeps one."
                yield f"Left out of the features as {reason}: {listed(names)}.{flag}"

    def _conventions(self, columns: list[Column]) -> Conventions:
        marks = (column.decimal for column in columns if column.decimal)
        return {
            "columns": self.origin.names,
            "header": self.origin.header is not None,
            "separator": self.origin.separator,
            "encoding": self.origin.encoding,
            "decimal": self.origin.decimal or next(marks, None),
            "evident_decimal": self.evident_decimal,
            "missing": sorted(self.missing),
            "keep": sorted(self.labels),
            "lenient": sorted(self.inferrer.lenient if self.inferrer else ()),
            "middle_year": {c.name: c.middle_year for c in columns if c.middle_year},
            "day_first": {c.name: c.day_first for c in columns if c.day_first is not None},
            "zone": {c.name: c.zone for c in columns if c.zone},
            "unit": {c.name: list(c.unit) for c in columns if c.unit != numbers.NO_UNIT},
            **self.origin.sparse,
        }

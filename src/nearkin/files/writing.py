"""Writes tables: a file's own cells as typed, with new columns or filled gaps."""

import gzip
import io
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import pandas as pd

from nearkin.errors import InputError
from nearkin.files.labels import fold_name
from nearkin.files.options import WHITESPACE
from nearkin.files.outputs import Output, ParquetOutput, Part, WorkbookOutput, spell
from nearkin.files.rows import Origin
from nearkin.files.source import STDIN
from nearkin.files.table import Table
from nearkin.storage.atomic import StrPath, atomic_write

_UNWRITABLE = {".xls", ".xlsm", ".xlsb", ".ods", ".arff", ".json", ".zip", ".bz2", ".xz", ".nkn"}


class TextOutput(Output):
    def __init__(self, stream: IO[bytes], separator: str, encoding: str = "utf-8") -> None:
        self.stream, self.separator, self.encoding = stream, separator, encoding
        self.header = True
        self.text: io.TextIOWrapper | None = None

    def write(self, part: Part) -> None:
        if self.header:
            self._put_columns([self._fields([name]) for name in part.names])
            self.header = False
        # Passing the input's lines through is several times faster than spelling them again.
        table = part.table if part.filled is None else None
        lines = table.rows.verbatim(self.separator) if table else None
        typed = [lines] if lines else list(map(self._fields, part.cells()))
        self._put_columns(typed + [self._fields(spell(values)) for values in part.added])

    def _fields(self, cells: list[str]) -> list[bytes]:
        special = re.compile(f'["\r\n{re.escape(self.separator)}]').search
        if special("".join(cells)):
            cells = ['"' + c.replace('"', '""') + '"' if special(c) else c for c in cells]
        return list(map(str.encode, cells))

    def _put_columns(self, columns: list[list[bytes]]) -> None:
        if len(columns) == 1:  # an empty cell alone would be taken for a blank line
            columns = [[cell or b'""' for cell in columns[0]]]
        lines = map(self.separator.encode().join, zip(*columns, strict=True))
        self._put(b"\n".join([*lines, b""]))

    def _put(self, data: bytes) -> None:
        if self.encoding in ("utf-8", "ascii"):
            self.stream.write(data)
            return
        self.text = self.text or io.TextIOWrapper(self.stream, self.encoding, write_through=True)
        try:
            self.text.write(data.decode())
        except UnicodeEncodeError as error:
            raise InputError(
                f"The input's encoding, {self.encoding}, has no {error.object[error.start]!r}. "
                "Write to another file."
            ) from None

    def close(self, complete: bool) -> None:
        if self.text:
            self.text.detach()


class TableWriter:
    """Takes a table's chunks in order. `open_writer` makes one."""

    def __init__(self, output: Output, path: Path | None) -> None:
        self._output, self._path = output, path
        self._names: list[str] | None = None
        self.added_names: dict[str, str] = {}
        """What each new column is called in the output, once a chunk has been written."""

    def write(
        self,
        table: Table | None = None,
        added: Mapping[str, Any] | pd.DataFrame | None = None,
        filled: pd.DataFrame | None = None,
    ) -> None:
        """Write the table's cells as typed, followed by the `added` columns.

        `added` maps names to one value per row; alone, it is written as a table of its own.
        A name that the table already has gets a suffix: `prediction_2`.
        `filled` holds some of the table's columns, row for row. Its values go into the
        table's missing cells only, spelled as the file spells that column.
        """
        columns = {} if added is None else {str(n): pd.Series(v) for n, v in added.items()}
        origin = table.rows.origin if table else None
        in_place = origin is not None and self._is_same_file(origin)
        if origin and in_place and origin.extras:
            raise InputError(
                f"Writing over {origin.source} would lose {origin.extras}. Write to another file."
            )
        if self._names is None:
            self._names = self._name_columns(origin, list(columns))
            if origin and isinstance(self._output, TextOutput):
                self._output.header = origin.header is not None or bool(columns)
                if in_place and origin.separator:
                    separator = "\t" if origin.separator == WHITESPACE else origin.separator
                    self._output.separator, self._output.encoding = separator, origin.encoding
        self._output.write(Part(self._names, table, list(columns.values()), filled))

    def _is_same_file(self, origin: Origin) -> bool:
        return bool(
            self._path and origin.path and self._path.exists() and self._path.samefile(origin.path)
        )

    def _name_columns(self, origin: Origin | None, added: list[str]) -> list[str]:
        names = list(origin.names) if origin else []
        taken = set(map(fold_name, names))
        if origin and origin.header and not isinstance(self._output, ParquetOutput):
            names = list(origin.header)
        for wanted in added:
            name, copy = wanted, 1
            while fold_name(name) in taken or name in self.added_names.values():
                copy += 1
                name = f"{wanted}_{copy}"
            self.added_names[wanted] = name
        return names + list(self.added_names.values())


@contextmanager
def open_writer(path: StrPath | None = None) -> Iterator[TableWriter]:
    """Write a table to `path`, or as CSV to standard output for None or "-".

    The suffix picks the format: .xlsx, .parquet, .tsv, otherwise CSV, and .gz on top of text.
    The file is replaced only if the block succeeds, so `path` may be the file being read.
    That file keeps its separator and encoding, and is refused if anything in it would be lost.
    """
    target = None if path is None or str(path) == STDIN else Path(path)
    name = target.name.lower() if target else ""
    suffix = Path(name.removesuffix(".gz")).suffix
    if suffix in _UNWRITABLE or name.endswith((".xlsx.gz", ".parquet.gz")):
        raise InputError(f"Cannot write {path}. Use .csv, .tsv, .csv.gz, .xlsx or .parquet.")
    if target and target.is_dir():
        raise InputError(f"Cannot write {path}: it is a folder.")
    if target and not target.parent.is_dir():
        raise InputError(f"Cannot write {path}: the folder {target.parent} does not exist.")
    with ExitStack() as stack:
        sys.stdout.flush()
        stream: Any = stack.enter_context(atomic_write(target)) if target else sys.stdout.buffer
        if name.endswith(".gz"):
            stream = stack.enter_context(gzip.GzipFile("", "wb", 3, stream, mtime=0))
        output: Output
        if suffix == ".xlsx":
            output = WorkbookOutput(stream)
        elif suffix in (".parquet", ".pq"):
            output = ParquetOutput(stream)
        else:
            output = TextOutput(stream, "\t" if suffix in (".tsv", ".tab") else ",")
        try:
            yield TableWriter(output, target)
        except BaseException:
            output.close(complete=False)
            raise
        output.close(complete=True)
        stream.flush()

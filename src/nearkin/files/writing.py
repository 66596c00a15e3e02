"""Writes tables: a file's own cells as they were, with new columns or filled gaps."""

import gzip
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import pandas as pd

from nearkin.files.outputs import Output, OutputColumn
from nearkin.files.rows import Origin
from nearkin.files.source import STDIN, examine
from nearkin.files.table import Table
from nearkin.files.text_output import TextOutput
from nearkin.files.workbook import WorkbookOutput
from nearkin.parsing.labels import fold_name
from nearkin.utils.atomic import StrPath, atomic_write, check_writable
from nearkin.utils.errors import InputError

_FORMATS = {".xlsx": "workbook", ".parquet": "Parquet", ".pq": "Parquet"}
_UNWRITABLE = {".xls", ".xlsm", ".xlsb", ".ods", ".arff", ".json", ".jsonl", ".dta", ".sav"}
_UNWRITABLE |= {".zip", ".bz2", ".xz", ".nkn"}


class TableWriter:
    """Takes a table's chunks in order. `open_writer` makes one.

    Attributes
    ----------
    added_names : dict
        What each new column is called in the output, once a chunk has been written.
    notes : list of str
        Sentences for the user on how the cells were written.
    """

    def __init__(self, stream: IO[bytes], path: Path | None, stack: ExitStack) -> None:
        self._stream, self._path, self._stack = stream, path, stack
        self._output: Output | None = None
        self.added_names: dict[str, str] = {}
        self.notes: list[str] = []

    def write(
        self,
        table: Table | None = None,
        added: Mapping[str, Any] | pd.DataFrame | None = None,
        filled: pd.DataFrame | None = None,
    ) -> None:
        """Write the table's cells as they were read, followed by new columns.

        Parameters
        ----------
        table : Table, optional
            A table or a chunk. Without it, `added` is written as a table of its own.
        added : mapping or DataFrame, optional
            New columns, with one value a row. A name that is taken gets a suffix: `prediction_2`.
        filled : DataFrame, optional
            Some of the table's columns, row for row. Its values go into the table's gaps only.
        """
        new = {} if added is None else {str(n): pd.Series(v) for n, v in added.items()}
        origin = table.rows.origin if table else None
        in_place = bool(origin and origin.path and _is_same_file(self._path, origin.path))
        if origin and in_place and origin.extras:
            raise InputError(
                f"Writing over {origin.source} would lose {origin.extras}. Write to another file."
            )
        if self._output is None:
            self._name_added(origin, list(new))
            self._output = output = self._open(origin if in_place else None)
            self._stack.push(lambda error, *_: output.close(complete=not error))
        columns = []
        if table and origin:
            # Few programs read Parquet with a blank name or one name twice.
            is_renamed = origin.format != "Parquet" and self._format == "Parquet"
            shown = origin.names if is_renamed else origin.header or origin.names
            for at, name in enumerate(origin.names):
                columns.append(OutputColumn(shown[at], table, at, _fills(table, name, filled)))
            if table.rows.weights is not None and not self.notes:
                self.notes.append(f"The row weights of {origin.source} are not written.")
        columns += [OutputColumn(self.added_names[name], added=new[name]) for name in new]
        try:
            self._output.write(columns)
        except UnicodeEncodeError as error:
            raise InputError(
                f"The output's encoding, {error.encoding}, has no {error.object[error.start]!r}. "
                "Write to another file."
            ) from None

    def _open(self, rewritten: Origin | None) -> Output:
        """A file that is rewritten keeps its format. Any other gets the one that its name says."""
        name = self._path.name.lower() if self._path else ""
        found, gzipped = examine(self._path) if self._path else (None, False)
        wanted = self._format = rewritten.format if rewritten else _format_named(self._path)
        if found not in (None, "text", wanted):
            raise InputError(
                f"The table would replace the {found} file {self._path}. Give it another name."
            )
        stream: Any = self._stream
        if gzipped if rewritten else name.endswith(".gz"):
            stream = self._stack.enter_context(gzip.GzipFile("", "wb", 3, stream, mtime=0))
        if wanted == "Parquet":
            from nearkin.files.parquet import ParquetOutput

            return ParquetOutput(stream)
        if wanted == "workbook":
            return WorkbookOutput(stream)
        separator = "\t" if name.removesuffix(".gz").endswith((".tsv", ".tab")) else ","
        return TextOutput(stream, separator, rewritten, self.notes)

    def _name_added(self, origin: Origin | None, added: list[str]) -> None:
        taken = set(map(fold_name, origin.names if origin else ()))
        for wanted in added:
            name, copy = wanted, 1
            while fold_name(name) in taken or name in self.added_names.values():
                copy += 1
                name = f"{wanted}_{copy}"
            self.added_names[wanted] = name


def _format_named(path: Path | None) -> str:
    name = path.name.lower() if path else ""
    suffix = Path(name.removesuffix(".gz")).suffix
    if suffix in _UNWRITABLE or (suffix in _FORMATS and name.endswith(".gz")):
        raise InputError(f"Cannot write {path}. Use .csv, .tsv, .csv.gz, .xlsx or .parquet.")
    return _FORMATS.get(suffix, "text")


def _is_same_file(output: Path | None, source: Path) -> bool:
    return bool(output and output.is_file() and output.samefile(source))


def _fills(table: Table, name: str, filled: pd.DataFrame | None) -> pd.Series | None:
    if filled is None or name not in filled or not table.column(name).missing:
        return None
    values = filled[name].reset_index(drop=True)
    values = values[table.gaps(name) & values.notna()]
    return values if len(values) else None


@contextmanager
def open_writer(path: StrPath | None = None) -> Iterator[TableWriter]:
    """Open a file to write a table to. It is replaced only if the block succeeds.

    Parameters
    ----------
    path : path, optional
        The suffix picks the format: .xlsx, .parquet, .tsv, otherwise CSV, and .gz on top of text.
        It may be the file being read, which then keeps its own format, and is refused if anything
        in it would be lost. None or "-" is CSV on standard output.

    Yields
    ------
    TableWriter
    """
    target = None if path is None or str(path) == STDIN else Path(path)
    if target:
        if not target.is_file():  # or else it may be the input, which keeps its format
            _format_named(target)
        require_writable(target)
    with ExitStack() as stack:
        sys.stdout.flush()
        stream = stack.enter_context(atomic_write(target)) if target else sys.stdout.buffer
        yield TableWriter(stream, target, stack)
    sys.stdout.flush()


def require_writable(path: StrPath) -> None:
    try:
        check_writable(path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None

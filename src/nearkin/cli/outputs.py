"""Where results are written, and the checks that keep them from replacing data."""

import io
import os
import stat
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import pandas as pd

from nearkin.cli import terminal
from nearkin.errors import InputError
from nearkin.files.source import STDIN
from nearkin.files.tables import Table, open_writer
from nearkin.report.text import counted, printable
from nearkin.storage.archive import is_archive

TABLE_SUFFIXES = {".csv", ".tsv", ".tab", ".txt", ".data", ".gz", ".arff", ".parquet", ".pq"}
TABLE_SUFFIXES |= {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
MISLEADING_SUFFIXES = {".csv", ".tsv", ".xlsx", ".parquet", ".pdf", ".png", ".docx"}


def check_output(path: str, what: str, *inputs: str | None) -> None:
    """Refuse, before the work and not after it, a bad place for a model or a report."""
    target = Path(path)
    if path == STDIN:
        raise InputError(f"The {what} needs a file name.")
    if target.is_dir():
        raise InputError(f"Cannot write {path}: it is a folder. Name a file in it.")
    if not target.parent.is_dir():
        raise InputError(f"Cannot write {path}: the folder {target.parent} does not exist.")
    if not target.exists() and not os.access(target.parent, os.W_OK):
        raise InputError(f"Cannot write {path}: the folder {target.parent} is read-only.")
    holds_table = target.is_file() and target.suffix.lower() in TABLE_SUFFIXES
    if any(is_same_file(path, other) for other in inputs) or (holds_table and not is_archive(path)):
        raise InputError(f"The {what} would replace the data in {path}. Give it another name.")
    if target.suffix.lower() in MISLEADING_SUFFIXES and not is_archive(path):
        usual = ".nkn" if what == "model" else ".html"
        raise InputError(f"The {what} cannot be a {target.suffix} file. Name it with {usual}.")
    if what != "model" and is_archive(path):
        raise InputError(f"The {what} would replace the model in {path}. Give it another name.")


def is_same_file(output: str | None, source: str | None) -> bool:
    """Whether both are one regular file, by whatever link or redirection."""
    if output is None or source is None:
        return False
    try:
        written = os.fstat(sys.stdout.fileno()) if output == STDIN else Path(output).stat()
        read = os.fstat(sys.stdin.fileno()) if source == STDIN else Path(source).stat()
        return stat.S_ISREG(read.st_mode) and os.path.samestat(written, read)
    except OSError:
        return False


class Results:
    """A table of results, in chunks: to a file, or to standard output as CSV or as JSON."""

    def __init__(self, path: str | None, as_json: bool, key: str, streamed: str) -> None:
        """`streamed` is the file that is being read meanwhile."""
        self.path = None if path == STDIN else path
        self.as_json, self.key, self.rows = as_json, key, 0
        if self.path and is_archive(self.path):
            raise InputError(f"The results would replace the model in {path}. Use another name.")
        if self.path is None and is_same_file(STDIN, streamed):
            raise InputError(f"Standard output goes into {streamed} itself. Use -o instead.")
        if streamed == STDIN and is_same_file(self.path, STDIN):
            raise InputError(f"To rewrite {path}, name it as the input instead of piping it in.")

    @property
    def on_screen(self) -> bool:
        return self.path is None and sys.stdout.isatty()

    @contextmanager
    def open(self) -> Iterator["Results"]:
        screen = io.TextIOWrapper(_Screen(sys.stdout)) if self.on_screen else None  # type: ignore[type-var]
        with redirect_stdout(screen or sys.stdout), open_writer(self.path) as self._writer:
            yield self

    def write(
        self,
        table: Table | None,
        added: Mapping[str, Any] | None = None,
        filled: pd.DataFrame | None = None,
    ) -> None:
        """As `TableWriter.write`. JSON holds the new columns, or else the filled table."""
        frame = pd.DataFrame(added) if added or not table else table.frame
        if self.as_json and self.path is None:
            records = (frame if filled is None else frame.assign(**filled)).to_dict("records")
            opening = "," if self.rows else f'{{"{self.key}": ['
            sys.stdout.write(opening + terminal.to_json(records)[1:-1])
        else:
            self._writer.write(table, added, filled)
            for wanted, name in self._writer.added_names.items():
                if name != wanted:
                    terminal.note(f"The table has a column {wanted!r}, so the new one is {name!r}.")
        self.rows += len(frame)

    def finish(self, summary: dict[str, Any]) -> None:
        """Say what was written, once the file is in place."""
        if self.as_json and self.path is None:
            print("], " + terminal.to_json(summary | {"notes": terminal.notes()})[1:])
        elif self.as_json:
            terminal.show_json(summary | {"output": self.path})
        elif self.path:
            terminal.tell(f"Wrote {counted(self.rows, 'row')} to {self.path}.")


class _Screen(io.RawIOBase):
    """Passes whole lines of UTF-8 to a terminal, with the cells' control characters disarmed."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._stream.write(printable(bytes(data).decode(), keep="\n\t"))
        return len(data)

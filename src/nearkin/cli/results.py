"""Where results are written, and the checks that keep them from replacing data."""

import io
import os
import stat
import sys
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import pandas as pd

from nearkin.cli import terminal
from nearkin.files.source import STDIN, examine
from nearkin.files.tables import Table, open_writer
from nearkin.files.writing import require_writable
from nearkin.persistence.archive import is_archive
from nearkin.report.text import counted, printable
from nearkin.utils.atomic import as_private_as
from nearkin.utils.errors import InputError

MISLEADING_SUFFIXES = {".csv", ".tsv", ".xlsx", ".parquet", ".pdf", ".png", ".docx"}


def check_output(path: str, what: str) -> None:
    """Refuse, before the work and not after it, a bad place for a "model" or a "report"."""
    if path == STDIN:
        raise InputError(f"The {what} needs a file name.")
    require_writable(path)
    found = examine(Path(path))[0]
    if found not in (None, what):
        held = found if found in ("model", "report") else "data"
        raise InputError(f"The {what} would replace the {held} in {path}. Give it another name.")
    if not found and (suffix := Path(path).suffix).lower() in MISLEADING_SUFFIXES:
        usual = ".nkn" if what == "model" else ".html"
        raise InputError(f"The {what} cannot be a {suffix} file. Name it with {usual}.")


def as_private_as_inputs(*paths: str | None) -> AbstractContextManager[None]:
    """Within the block, no output is more readable than the files whose rows it shows."""
    found = (_status(path, sys.stdin) for path in paths if path)
    return as_private_as(status for status in found if status and stat.S_ISREG(status.st_mode))


def _status(path: str, standard: Any) -> os.stat_result | None:
    try:
        return os.fstat(standard.fileno()) if path == STDIN else Path(path).stat()
    except (OSError, ValueError):
        return None


def is_same_file(output: str | None, source: str | None) -> bool:
    """Whether both are one regular file, by whatever link or redirection."""
    if output is None or source is None:
        return False
    written, read = _status(output, sys.stdout), _status(source, sys.stdin)
    return bool(written and read and stat.S_ISREG(read.st_mode) and os.path.samestat(written, read))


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
    def open(self, *inputs: str | None) -> Iterator["Results"]:
        """`inputs` are the files whose rows the results show."""
        screen = io.TextIOWrapper(_Screen(sys.stdout)) if self.on_screen else None  # type: ignore[type-var]
        with (
            as_private_as_inputs(*inputs),
            redirect_stdout(screen or sys.stdout),
            open_writer(self.path) as self._writer,
        ):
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
            terminal.note(*self._writer.notes)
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
    """Passes whole lines of UTF-8 to a terminal, with control characters spelled as escapes."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._stream.write(printable(bytes(data).decode(), keep="\n\t"))
        return len(data)

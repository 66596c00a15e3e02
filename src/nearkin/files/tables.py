"""Tables to and from files. docs/reading-files.md has the rules, and an example."""

from nearkin.files.columns import Column
from nearkin.files.options import Expected, ReadOptions
from nearkin.files.reading import read_chunks, read_table
from nearkin.files.table import Table
from nearkin.files.writing import TableWriter, open_writer

__all__ = [
    "Column",
    "Expected",
    "ReadOptions",
    "Table",
    "TableWriter",
    "open_writer",
    "read_chunks",
    "read_table",
]

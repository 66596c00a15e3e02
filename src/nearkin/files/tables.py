"""Tables to and from files: the names that the other layers use.

table = read_table("train.csv", ReadOptions(day_first=True), keep=["price"])
features, target = table.frame[table.features("price")], table.frame[table.column("price").name]

expected = Expected(kinds, levels, table.conventions, target="price")
with open_writer("out.csv") as writer:
    for chunk in read_chunks("new.csv", expected=expected):
        writer.write(chunk, {"prediction": predict(chunk.frame)})
"""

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

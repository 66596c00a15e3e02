"""The rows and columns that `explain` and `compare` are asked about."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd

from nearkin.cli import terminal
from nearkin.cli.ids import typed_ids
from nearkin.cli.numbers import whole_number
from nearkin.cli.parameters import at_least
from nearkin.cli.saved import note_unseen, read_for
from nearkin.files.tables import ReadOptions, Table
from nearkin.neighbors.ids import find_ids
from nearkin.neighbors.model import Model
from nearkin.parsing.labels import find_names, quoted
from nearkin.report.text import cell_text, counted
from nearkin.table.unusable import UnusableColumns
from nearkin.utils.errors import InputError


@dataclass(frozen=True)
class RowChoice:
    """One row by its number or by its id, or else all."""

    row: int | None
    id: str | None

    def __post_init__(self) -> None:
        if self.row is not None and self.id is not None:
            raise InputError("Give --row or --id, not both.")
        if self.row is not None and self.row < 1:
            raise InputError(f"Rows count from 1, so there is no --row {self.row}.")


@dataclass(frozen=True)
class Queries:
    frame: pd.DataFrame  # indexed by position in the file
    cells: np.ndarray
    ids: np.ndarray | None  # as typed, if the file has the model's id column

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def numbers(self) -> np.ndarray:
        return self.frame.index.to_numpy() + 1

    def name(self, at: int) -> str:
        """Its id, or else a name that cannot be taken for a training row's."""
        own = "" if self.ids is None else self.ids[at]
        return cell_text(own) or f"Subject {self.numbers[at]}"

    def take(self, rows: slice | np.ndarray) -> "Queries":
        ids = None if self.ids is None else self.ids[rows]
        return Queries(self.frame.iloc[rows], self.cells[rows], ids)

    def split(self, size: int) -> Iterator["Queries"]:
        return (self.take(slice(start, start + size)) for start in range(0, len(self), size))


def read_queries(
    model: Model, data: str, options: ReadOptions, choice: RowChoice
) -> Iterator[Queries]:
    """The chosen row as one batch, or all rows in as many as it takes."""
    if choice.id is not None and model.schema.id_column is None:
        raise InputError("The model has no id column. Give --row N, or fit it with --id COL.")
    said: set[str] = set()
    unusable, seen, found = UnusableColumns(model.schema, model.training.cells), 0, list[int]()
    for chunk in read_for(model, data, options):
        ids, seen = typed_ids(chunk, model.schema.id_column), seen + len(chunk)
        rows = _chosen(model, chunk, ids, choice)
        if not len(rows):
            continue
        cells = model.schema.encode(chunk.inputs)
        unusable.add(cells)
        queries = Queries(chunk.frame, cells, ids).take(rows)
        found += queries.numbers[:2].tolist()
        if choice.id is not None and len(found) > 1:
            raise InputError(
                f"Rows {found[0]} and {found[1]} of {chunk.source} both have the id "
                f"{quoted(choice.id)}. Choose one with --row N."
            )
        note_unseen(model, queries.frame, queries.cells, said)
        _note_training_rows(model, queries)
        yield queries
        if choice.row is not None:
            break
    terminal.note(*unusable.messages())
    if not found and choice.id is not None:
        raise InputError(f"No row of {chunk.source} has the id {quoted(choice.id)}.")
    if not found:
        raise InputError(
            f"There is no --row {choice.row}: {chunk.source} has {counted(seen, 'row')}."
        )


def _chosen(model: Model, chunk: Table, ids: np.ndarray | None, choice: RowChoice) -> np.ndarray:
    if choice.row is not None:
        return np.flatnonzero(chunk.frame.index == choice.row - 1)
    if choice.id is None:
        return np.arange(len(chunk))
    if ids is None:
        name = quoted(str(model.schema.id_column))
        raise InputError(f"{chunk.source} lacks the id column {name}. Give --row N.")
    return np.flatnonzero(ids == choice.id.strip())


def _note_training_rows(model: Model, queries: Queries) -> None:
    if queries.ids is not None and (find_ids(model.ids, queries.ids) >= 0).any():
        terminal.note(
            "A row has the id of a training row. If it is that row, its prediction rests partly "
            "on its own target. To leave it out, use nearkin update --remove."
        )


def shown_columns(typed: list[str], model: Model, default: int) -> int | list[str]:
    """`--columns` is one count, or names. A column named by a number needs a comma after it."""
    if not typed:
        return default
    count = None
    with suppress(ValueError):
        count = whole_number(typed[0]) if len(typed) == 1 else None
    if count is not None:
        at_least(1, count, "--columns")
        return count
    names = [name for name, kind in model.schema.kinds.items() if kind != "ignored"]
    lists = [text if text in names else text.removesuffix(",") for text in typed]
    return list(dict.fromkeys(find_names(lists, names, "The model")))

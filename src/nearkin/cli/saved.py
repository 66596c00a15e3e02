"""A saved model, and new files as it needs them read. Nothing here imports scikit-learn."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nearkin.cli import terminal
from nearkin.files.tables import Expected, ReadOptions, Table, read_chunks
from nearkin.neighbors.model import Model
from nearkin.parsing import dates
from nearkin.parsing.labels import listed, quoted
from nearkin.persistence.archive import is_archive
from nearkin.persistence.models import SavedModel
from nearkin.table.category import UNSEEN, CategoryColumn, level_text
from nearkin.table.date import DateColumn
from nearkin.table.number import NumberColumn
from nearkin.utils.errors import InputError
from nearkin.utils.threads import thread_count

OUTPUT_CELLS = 2_000_000  # probabilities held at a time


def open_model(path: str, data: str, jobs: int | None = None) -> Model:
    if is_archive(data):
        raise InputError(f"{data} is a model. Name the model first, and then the table.")
    if not Path(path).exists():
        raise InputError(f"{path} does not exist. Make a model with: nearkin fit")
    thread_count(jobs)
    model = SavedModel.read(path).model
    # The threads are those of this run, and not of the fit.
    return replace(model, search_options=replace(model.search_options, n_jobs=jobs))


def read_for(model: Model, data: str, options: ReadOptions) -> Iterator[Table]:
    columns = model.schema.columns
    expected = Expected(
        {column.name: column.kind for column in columns},
        {c.name: list(map(level_text, c.levels)) for c in columns if isinstance(c, CategoryColumn)},
        _conventions(model) | model.provenance.conventions,
        model.provenance.target,
        by_position=not model.schema.named,
    )
    rows = min(50_000, OUTPUT_CELLS // model.training.n_outputs)
    for chunk in read_chunks(data, options, expected=expected, rows=rows):
        terminal.note(*chunk.notes)
        yield chunk


def _conventions(model: Model) -> dict[str, Any]:
    """What the model itself knows of a file's spelling, even if it was fitted on a frame."""
    ends = model.training.extremes()[:2, model.schema.own].T
    known: dict[str, Any] = defaultdict(dict, lenient=[])
    for column, own in zip(model.schema.columns, ends, strict=True):
        name = column.name
        if isinstance(column, NumberColumn) and not np.isnan(own).any():
            known["largest"][name], known["unit"][name] = np.abs(own).max(), column.unit
            known["lenient"] += [name] * column.lenient
            if not model.provenance.conventions:
                known["column_decimal"][name] = column.decimal
        elif isinstance(column, DateColumn):
            known["middle_year"][name] = dates.middle_year(own.astype("datetime64[s]"))
            known["day_first"][name], known["zone"][name] = column.day_first, column.zone
    return dict(known)


def note_unseen(model: Model, table: Table, cells: np.ndarray, said: set[str]) -> None:
    """Name the labels that training never saw, once for each column that is not in `said`."""
    for column, at in zip(model.schema.columns, model.schema.own, strict=True):
        name = column.name
        if (
            column.kind == "category"
            and name not in said
            and (unseen := cells[:, at] == UNSEEN).any()
        ):
            said.add(name)
            labels = listed(table.frame[name][unseen].unique().tolist(), 3)
            terminal.note(f"Column {quoted(name)} has labels that training never saw: {labels}.")


def training_rows(model: Model) -> np.ndarray:
    """Each training row's number in its file, which may have had rows without a target."""
    left_out = model.provenance.left_out
    return np.delete(np.arange(len(model.training.cells) + len(left_out)), left_out) + 1

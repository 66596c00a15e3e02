"""A saved model, and new files as it needs them read. Nothing here imports scikit-learn."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from nearkin.cli import terminal
from nearkin.cli.ids import shown_ids
from nearkin.files.tables import Expected, ReadOptions, Table, read_chunks
from nearkin.neighbors.model import Model
from nearkin.parsing import dates
from nearkin.parsing.conventions import Conventions
from nearkin.parsing.labels import listed, quoted
from nearkin.persistence.archive import is_archive
from nearkin.persistence.models import SavedModel
from nearkin.report.cases import RowNames
from nearkin.table.category import UNSEEN, CategoryColumn, level_text
from nearkin.table.date import DateColumn
from nearkin.table.number import NumberColumn
from nearkin.table.unusable import UnusableColumns
from nearkin.utils.errors import InputError
from nearkin.utils.threads import thread_count

OUTPUT_CELLS = 2_000_000  # probabilities held at a time


def require_model(path: str) -> None:
    if not Path(path).exists():
        raise InputError(f"{path} does not exist. Make a model with: nearkin fit")


def open_model(path: str, data: str, jobs: int | None = None, also: Collection[str] = ()) -> Model:
    """`also` names the kinds that will do beside those that predict."""
    if is_archive(data):
        raise InputError(f"{data} is a model. Name the model first, and then the table.")
    require_model(path)
    thread_count(jobs)
    model = SavedModel.read(path, also).model
    model.require_one_target("The command line")
    # The threads are those of this run, and not of the fit.
    return replace(model, search_options=replace(model.search_options, n_jobs=jobs))


def expected_by(model: Model) -> Expected:
    columns = model.schema.columns
    model.schema.refuse_precomputed("Reading a file")
    return Expected(
        {column.name: column.kind for column in columns},
        {c.name: list(map(level_text, c.levels)) for c in columns if isinstance(c, CategoryColumn)},
        _conventions(model),
        model.provenance.target,
        by_position=not model.schema.named,
        sparse_width=None if columns else model.schema.width,
    )


def read_for(model: Model, data: str, options: ReadOptions) -> Iterator[Table]:
    rows = min(50_000, OUTPUT_CELLS // model.training.n_outputs)
    for chunk in read_chunks(data, options, expected=expected_by(model), rows=rows):
        terminal.note(*chunk.notes)
        yield chunk


def _conventions(model: Model) -> Conventions:
    """The training file's, and what the model itself knows, even if it was fitted on a frame."""
    ends = dict(
        zip(model.schema.names, model.training.extremes()[:2, model.schema.own].T, strict=True)
    )
    columns, of_file = model.schema.columns, model.provenance.conventions
    numbers = [c for c in columns if isinstance(c, NumberColumn) and not c.empty]
    days = [c for c in columns if isinstance(c, DateColumn)]
    return {
        "lenient": [c.name for c in numbers if c.lenient],
        "unit": {c.name: list(c.unit) for c in numbers},
        "column_decimal": {} if of_file else {c.name: c.decimal for c in numbers},
        "largest": {c.name: np.abs(ends[c.name]).max() for c in numbers},
        "day_first": {c.name: c.day_first for c in days},
        "middle_year": {c.name: dates.middle_year(ends[c.name].astype("M8[s]")) for c in days},
        "zone": {c.name: c.zone for c in days},
        **of_file,
    }


def note_unusable(model: Model, rows: pd.DataFrame) -> None:
    """Name the columns that are empty, or hold only new labels, in all these rows."""
    unusable = UnusableColumns(model.schema, model.training.cells)
    unusable.add(model.schema.encode(rows))
    terminal.note(*unusable.messages())


def note_unseen(model: Model, frame: pd.DataFrame, cells: np.ndarray, said: set[str]) -> None:
    """Name the labels that training never saw, once for each column that is not in `said`."""
    for column, at in zip(model.schema.columns, model.schema.own, strict=True):
        name = column.name
        if (
            column.kind == "category"
            and name not in said
            and (unseen := cells[:, at] == UNSEEN).any()
        ):
            said.add(name)
            labels = listed(frame[name][unseen].unique().tolist(), 3)
            terminal.note(f"Column {quoted(name)} has labels that training never saw: {labels}.")


def training_rows(model: Model) -> np.ndarray:
    """Each training row's number from 1: in its file, or else among the rows that are left."""
    if model.first_id is not None:
        return shown_ids(model)
    left_out = model.provenance.left_out  # the file's rows without a target
    return np.delete(np.arange(len(model.ids) + len(left_out)), left_out) + 1


def row_names(model: Model) -> RowNames:
    return RowNames(shown_ids(model), are_numbers=model.first_id is not None)

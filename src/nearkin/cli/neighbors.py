"""`nearkin neighbors`."""

from collections.abc import Callable, Iterator
from typing import Any, cast

import numpy as np
import pandas as pd

import nearkin
from nearkin.auto.metric import LearnedMetricIndex
from nearkin.auto.predictor import KrigingEnsemble
from nearkin.cli import flags, terminal
from nearkin.cli.ids import typed_ids
from nearkin.cli.parameters import at_least, given
from nearkin.cli.results import Results, is_same_file
from nearkin.cli.saved import expected_by, note_unseen, open_model
from nearkin.cli.training_job import expected_like
from nearkin.cli.unlabelled import Unlabelled
from nearkin.files.source import STDIN
from nearkin.files.tables import Expected, ReadOptions, Table, read_chunks
from nearkin.neighbors.index import EmbeddedIndex
from nearkin.neighbors.model import Model
from nearkin.neighbors.problem import Problem
from nearkin.parsing.labels import unused_name
from nearkin.parsing.numbers import NO_UNIT
from nearkin.persistence.models import SEARCHES
from nearkin.search.searcher import without_own_rows
from nearkin.utils.errors import InputError
from nearkin.utils.limits import check_result_size
from nearkin.utils.validation import check_k

DEFAULT_K = 5
LINES_AT_A_TIME = 100_000

Found = tuple[np.ndarray, np.ndarray]  # distances and rows
Search = Callable[[Table | None], Found]  # of a batch of queries, or of the rows themselves


def list_neighbors(
    data: str,
    queries: str | None,
    id_column: str | None,
    model_path: str | None,
    options: ReadOptions,
    k: int | None,
    distance: flags.DistanceFlags,
    output: str | None,
    as_json: bool,
) -> None:
    at_least(1, k, "-k")
    if data == queries == STDIN:
        raise InputError("Only one of DATA and --queries can be standard input.")
    if is_same_file(output, data) or is_same_file(output, queries):
        raise InputError(f"The neighbours would replace the data in {output}. Use another name.")
    if model_path and (given(distance) or options.ignore):
        flag = next(iter(given(distance)), "ignore").replace("_", "-")
        raise InputError(f"--model sets the columns and their metric. Leave out --{flag}.")
    results = Results(output, as_json, "neighbors", streamed=queries or data)
    model = open_model(model_path, data, options.jobs, SEARCHES) if model_path else None
    expected = expected_by(model) if model else None
    stored = Unlabelled.read(data, id_column, options, expected)
    usual_id = model.schema.id_column if model and not id_column else None
    if usual_id and typed_ids(stored.table, usual_id) is not None:
        stored = stored.with_ids(usual_id)
    table, id_column, ids = stored.table, stored.id_column, stored.ids
    others = len(table) - (queries is None)
    k = check_k(k or max(1, min(DEFAULT_K, others)), others, "-k")

    first, shown = 0, table.frame if as_json and output is None else _own_cells(table)
    if id_column:
        shown = shown.drop(columns=id_column)
    with terminal.working("Searching", hidden=results.on_screen) as advance, results.open(data):
        search = _by_model(model, table, k) if model else _by_flags(stored, distance, options, k)
        for batch in _batches(
            queries, options, expected or expected_like(table, stored.features), k
        ):
            distances, rows = search(batch)
            own = ids if batch is None else typed_ids(batch, id_column)
            for start in range(0, len(rows), step := LINES_AT_A_TIME // k + 1):
                part = slice(start, start + step)
                named = {} if own is None else {"query_id": own[part].repeat(k)}
                named |= {} if ids is None else {"id": ids[rows[part].ravel()]}
                lines = _lines(shown, first + start, distances[part], rows[part], named)
                results.write(None, lines)
            first += len(rows)
            advance(len(rows))
    results.finish({"queries": first, "k": k})


def _by_flags(
    stored: Unlabelled, distance: flags.DistanceFlags, options: ReadOptions, k: int
) -> Search:
    index = nearkin.NearestNeighbors(k, n_jobs=options.jobs, **stored.parameters(distance))
    index.fit(stored.inputs)
    return lambda batch: cast(Found, index.kneighbors(None if batch is None else batch.inputs))


def _by_model(model: Model, table: Table, k: int) -> Search:
    """The table's rows are searched, and not those that the model holds."""
    index: EmbeddedIndex | LearnedMetricIndex
    if isinstance(model.predictor, KrigingEnsemble):
        schema, cells = model.schema, model.schema.encode(table.inputs)
        note_unseen(model, table.frame, cells, set())
        index = LearnedMetricIndex(model.predictor, cells, model.search_options.n_jobs)
    else:  # its metric can tell new labels apart
        schema, cells = model.schema.extend(table.inputs)
        rows = Problem.without_target(schema, cells).training
        [index] = model.predictor.indexes(rows, model.search_options)

    def search(batch: Table | None) -> Found:
        if batch is not None:
            return index.nearest_rows(schema.encode(batch.inputs), k)
        check_result_size(len(cells), k)
        return without_own_rows(*index.nearest_rows(cells, k + 1))

    return search


def _batches(
    queries: str | None, options: ReadOptions, expected: Expected, k: int
) -> Iterator[Table | None]:
    if queries is None:
        yield None
        return
    for chunk in read_chunks(queries, options, expected=expected, rows=LINES_AT_A_TIME // k + 1):
        terminal.note(*chunk.notes)
        yield chunk


def _own_cells(table: Table) -> pd.DataFrame:
    """The table's values, but its cells in a column where those say more, as $1.5M does."""
    frame = table.frame.copy()
    for at, column in enumerate(table.columns):
        if column.unit != NO_UNIT or column.strays is not None:
            own = table.rows.values(at) or table.cells[column.name].tolist()
            frame[column.name] = pd.Series(own, dtype=object)
    return frame


def _lines(
    frame: pd.DataFrame,
    first: int,
    distances: np.ndarray,
    rows: np.ndarray,
    ids: dict[str, np.ndarray],
) -> dict[str, Any]:
    """A line for each query and neighbour, with that neighbour's cells."""
    queries, k = rows.shape
    lines = {
        "query": np.repeat(np.arange(queries) + first + 1, k),
        "rank": np.tile(np.arange(k) + 1, queries),
        "row": rows.ravel() + 1,
        "distance": distances.ravel(),
        **ids,
    }
    for name, values in frame.iloc[rows.ravel()].reset_index(drop=True).items():
        lines[unused_name(name, lines)] = values
    return lines

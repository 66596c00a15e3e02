"""`nearkin neighbors`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

import nearkin
from nearkin.cli import flags, terminal
from nearkin.cli.ids import column_ids, typed_ids
from nearkin.cli.parameters import at_least, classic_parameters
from nearkin.cli.results import Results, is_same_file
from nearkin.cli.training_job import expected_like, require_features
from nearkin.files.source import STDIN
from nearkin.files.tables import ReadOptions, Table, read_chunks, read_table
from nearkin.parsing.labels import unused_name
from nearkin.parsing.numbers import NO_UNIT
from nearkin.utils.errors import InputError
from nearkin.utils.validation import check_k

DEFAULT_K = 5
LINES_AT_A_TIME = 100_000


def list_neighbors(
    data: str,
    queries: str | None,
    id_column: str | None,
    options: ReadOptions,
    k: int | None,
    distance: flags.DistanceFlags,
    output: str | None,
    jobs: int | None,
    as_json: bool,
) -> None:
    at_least(1, k, "-k")
    if data == queries == STDIN:
        raise InputError("Only one of DATA and --queries can be standard input.")
    if is_same_file(output, data) or is_same_file(output, queries):
        raise InputError(f"The neighbours would replace the data in {output}. Use another name.")
    results = Results(output, as_json, "neighbors", streamed=queries or data)
    options = replace(options, jobs=jobs)
    table = read_table(data, replace(options, ignore=[*options.ignore, *filter(None, [id_column])]))
    terminal.note(*table.notes)
    id_column = table.column(id_column).name if id_column else None
    ids = column_ids(table, id_column, np.arange(len(table))) if id_column else None
    features = require_features(table)
    parameters = classic_parameters(distance, features, table)
    if parameters.get("feature_weights") == "learn":
        raise InputError("There is no target to learn --feature-weights from. Give COL=WEIGHT.")
    if (metric := parameters.get("metric")) == "auto" or isinstance(metric, list):
        raise InputError("There is no target to choose a --metric by. Name just one.")
    others = len(table) - (queries is None)
    k = check_k(k or max(1, min(DEFAULT_K, others)), others, "-k")

    # With k and the weights given, fitting only scales the columns, and the target is never used.
    index = nearkin.KNNRegressor(
        1, weights="uniform", text=table.texts(), n_jobs=jobs, **parameters
    )
    first, shown = 0, table.frame if as_json and output is None else _own_cells(table)
    if id_column:
        shown = shown.drop(columns=id_column)
    with terminal.working("Searching", hidden=results.on_screen) as advance, results.open(data):
        index.fit(table.frame[features], np.zeros(len(table)))
        for batch in _batches(table, features, queries, options, k):
            distances, rows = index.kneighbors(None if batch is None else batch.frame, k)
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


def _batches(
    table: Table, features: list[str], queries: str | None, options: ReadOptions, k: int
) -> Iterator[Table | None]:
    if queries is None:
        yield None
        return
    expected, rows = expected_like(table, features), LINES_AT_A_TIME // k + 1
    for chunk in read_chunks(queries, options, expected=expected, rows=rows):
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

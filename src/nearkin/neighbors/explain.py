"""The training rows behind each prediction, as a frame."""

import numpy as np
import pandas as pd

from nearkin.neighbors.decision import Decision
from nearkin.neighbors.ids import ids_at
from nearkin.neighbors.prediction import Contributions
from nearkin.neighbors.training import Training
from nearkin.neighbors.unique_rows import UniqueRows
from nearkin.table.schema import Schema
from nearkin.utils.limits import check_result_size

LEADING_COLUMNS = ("query", "row", "id", "distance", "weight", "target")
ADJUSTMENT = -1  # in place of a row


def explanation(
    schema: Schema,
    training: Training,
    ids: np.ndarray,
    decision: Decision | None,
    uniques: UniqueRows,
    shares: Contributions,
    adjusted: np.ndarray | None = None,
) -> pd.DataFrame:
    """A line for each query and contributing row, heaviest first.

    If the outputs were `adjusted` after the vote, last lines with the row -1 make up the rest.
    """
    sizes = uniques.sizes(shares.uniques)
    check_result_size(int(sizes.sum()), len(LEADING_COLUMNS) + len(schema.columns))
    rows = uniques.rows(shares.uniques)
    queries, distances = np.repeat(shares.queries, sizes), np.repeat(shares.distances, sizes)
    weights = np.repeat(shares.shares, sizes) * training.weights[rows]
    lines = [queries, rows, distances, weights, training.targets[rows]]
    if adjusted is not None:
        extra = _adjustments(adjusted, queries, weights, lines[-1], bool(decision))
        lines = [np.concatenate(pair) for pair in zip(lines, extra, strict=True)]

    queries, rows, distances, weights, _ = lines
    order = np.lexsort((rows, distances, -weights, rows == ADJUSTMENT, queries))
    queries, rows, *rest = (line[order] for line in lines)
    frame = dict(zip(LEADING_COLUMNS, [queries, rows, ids_at(ids, rows), *rest], strict=True))
    if decision:
        frame["target"] = decision.classes[frame["target"].astype(np.int64)]
    if schema.columns:
        cells = training.cells[frame["row"]]
        cells[frame["row"] == ADJUSTMENT] = np.nan
        frame |= zip(value_columns(schema), schema.decode(cells).values(), strict=True)
    return pd.DataFrame(frame, copy=False)


def _adjustments(
    outputs: np.ndarray,
    queries: np.ndarray,
    weights: np.ndarray,
    targets: np.ndarray,
    classify: bool,
) -> list[np.ndarray]:
    """For a class, the weight that it gains or loses; for a value, what is added, at weight 1."""
    n_outputs = outputs.shape[1]
    keys, parts = (
        (queries * n_outputs + targets.astype(np.int64), weights)
        if classify
        else (queries, weights * targets)
    )
    rest = outputs.ravel() - np.bincount(keys, parts, outputs.size)
    keys = np.flatnonzero(np.abs(rest) > 1e-13 * np.abs(outputs.ravel()))
    shares = (rest[keys], keys % n_outputs) if classify else (np.ones(len(keys)), rest[keys])
    return [keys // n_outputs, np.full(len(keys), ADJUSTMENT), np.full(len(keys), np.nan), *shares]


def value_columns(schema: Schema) -> list[str]:
    """The names of the input columns in an explanation: "weight" becomes "weight_", and so on."""
    taken = {*LEADING_COLUMNS, *schema.names}
    names = []
    for name in schema.names:
        if name in LEADING_COLUMNS:
            while name in taken:
                name += "_"
        names.append(name)
    return names

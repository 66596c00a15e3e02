"""The training rows behind each prediction, as a frame."""

import numpy as np
import pandas as pd

from nearkin.limits import check_result_size
from nearkin.model.decision import Decision
from nearkin.model.poll import Shares
from nearkin.model.sites import Sites
from nearkin.model.training import Training
from nearkin.schema.schema import Schema

LEADING_COLUMNS = ("query", "row", "distance", "weight", "target")


def explanation(
    schema: Schema, training: Training, decision: Decision | None, sites: Sites, shares: Shares
) -> pd.DataFrame:
    """A line for each query and contributing row, heaviest first."""
    sizes = sites.sizes(shares.sites)
    check_result_size(int(sizes.sum()), len(LEADING_COLUMNS) + len(schema.columns))
    rows = sites.rows(shares.sites)
    queries, distances = np.repeat(shares.queries, sizes), np.repeat(shares.distances, sizes)
    weights = np.repeat(shares.shares, sizes) * training.weights[rows]

    order = np.lexsort((rows, distances, -weights, queries))
    rows = rows[order]
    targets = training.targets[rows]
    labels = decision.classes[targets.astype(np.int64)] if decision else targets
    lines = dict(
        zip(
            LEADING_COLUMNS,
            (queries[order], rows, distances[order], weights[order], labels),
            strict=True,
        )
    )
    values = schema.decode(training.cells[rows]).values()
    return pd.DataFrame(lines | dict(zip(value_columns(schema), values, strict=True)))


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

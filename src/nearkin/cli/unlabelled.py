"""A table without a target, as `neighbors` and `outliers` read it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nearkin.cli import flags, terminal
from nearkin.cli.ids import column_ids
from nearkin.cli.parameters import classic_parameters
from nearkin.cli.training_job import require_features
from nearkin.files.tables import Expected, ReadOptions, Table, read_table
from nearkin.utils.errors import InputError
from nearkin.utils.typing import TableLike


@dataclass(frozen=True)
class Unlabelled:
    table: Table
    features: list[str]
    id_column: str | None = None
    ids: np.ndarray | None = None

    @classmethod
    def read(
        cls,
        data: str,
        id_column: str | None,
        options: ReadOptions,
        expected: Expected | None = None,
    ) -> "Unlabelled":
        typed = *options.number, *options.category, *options.text, *options.date
        if id_column and id_column not in typed and not expected:
            options = replace(options, ignore=[*options.ignore, id_column])
        table = read_table(data, options, expected=expected, sparse=True)
        terminal.note(*table.notes)
        label = "label" if table.rows.origin.format == "LIBSVM" else None
        features = require_features(table, label)
        rows = cls(table if expected else table.with_binary_numbers(features), features)
        return rows.with_ids(id_column) if id_column else rows

    def with_ids(self, column: str) -> "Unlabelled":
        name = self.table.column(column).name
        ids = column_ids(self.table, name, np.arange(len(self.table)))
        return replace(self, id_column=name, ids=ids)

    @property
    def inputs(self) -> TableLike:
        return self.table.frame[self.features] if self.features else self.table.inputs

    def parameters(self, distance: flags.DistanceFlags) -> dict[str, Any]:
        parameters = classic_parameters(distance, self.features, self.table)
        if parameters.get("feature_weights") == "learn":
            raise InputError("There is no target to learn --feature-weights from. Give COL=WEIGHT.")
        if (metric := parameters.get("metric")) == "auto" or isinstance(metric, list):
            raise InputError("There is no target to choose a --metric by. Name just one.")
        return parameters | {"text": [name for name in self.table.texts() if name in self.features]}

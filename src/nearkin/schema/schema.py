"""A table's columns as training saw them, and the way from any table to a matrix of cells."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from nearkin.errors import InputError
from nearkin.schema.column import Column
from nearkin.schema.source import Source
from nearkin.storage.records import require


@dataclass(frozen=True)
class Schema:
    columns: list[Column]
    named: bool  # whether tables are matched by column name

    def __post_init__(self) -> None:
        require(self.columns and len(set(self.names)) == len(self.columns), "column names")

    @classmethod
    def fit(cls, table: Any, categorical: Any = None) -> tuple["Schema", np.ndarray]:
        """The table's schema and its cells, which share no memory with it."""
        source = Source(table)
        for count, what in (source.rows, "sample(s)"), (source.width, "feature(s)"):
            if not count:
                raise InputError(
                    f"The table is empty: found 0 {what} (shape={source.rows, source.width}) "
                    "while a minimum of 1 is required."
                )
        names = source.names or [f"x{j}" for j in range(source.width)]
        if source.names:
            source.positions(names)  # refuses repeated names
        forced = set(find_columns(categorical, names, "categorical"))
        columns = [
            Column(name, "number", whole=kind == "i")
            if kind and j not in forced
            else Column.infer(name, source.column(j), j in forced)
            for j, (name, kind) in enumerate(zip(names, source.number_kinds(), strict=True))
        ]
        schema, cells = cls(columns, source.names is not None)._read(source, True, "nearkin")
        return schema._noting_empty(np.flatnonzero(np.isnan(cells[0])), cells), cells

    def extend(self, table: Any, reader: str = "the model") -> tuple["Schema", np.ndarray]:
        """The schema with the table's new levels added, and the table's cells."""
        schema, cells = self._read(Source(table), learn=True, reader=reader)
        return schema._noting_empty(
            [j for j, c in enumerate(self.columns) if c.empty], cells
        ), cells

    def encode(self, table: Any, reader: str = "the model") -> np.ndarray:
        """The table's cells, which may be the table itself. `reader` is for messages."""
        return self._read(Source(table), learn=False, reader=reader)[1]

    def decode(self, cells: np.ndarray) -> dict[str, Any]:
        return {column.name: column.decode(cells[:, j]) for j, column in enumerate(self.columns)}

    def select(self, positions: Iterable[int]) -> "Schema":
        return Schema([self.columns[j] for j in positions], self.named)

    @cached_property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @cached_property
    def is_category(self) -> np.ndarray:
        return np.array([column.kind == "category" for column in self.columns])

    @cached_property
    def _numbers(self) -> list[int]:
        return [j for j, column in enumerate(self.columns) if column.kind == "number"]

    def locate(self, source: Source, reader: str = "the model") -> list[int]:
        """Where each of the schema's columns stands in the source."""
        if self.named and source.names is not None and source.names != self.names:
            return source.positions(self.names)
        if source.width != len(self.columns):
            raise InputError(
                f"X has {source.width} features, but {reader} is expecting "
                f"{len(self.columns)} features as input."
            )
        return list(range(source.width))

    def _read(self, source: Source, learn: bool, reader: str) -> tuple["Schema", np.ndarray]:
        positions = self.locate(source, reader)
        plain = len(self._numbers) == len(positions)
        numbers = source.numbers(positions if plain else [positions[j] for j in self._numbers])
        if plain and numbers is not None:
            dtype = np.float32 if numbers.dtype == np.float32 else np.float64
            return self, self._finite(np.array(numbers, dtype, order="C", copy=learn or None))

        columns = list(self.columns)
        cells = np.empty((len(columns), source.rows))  # by column, as frames are
        if numbers is not None:
            cells[self._numbers] = numbers.T
        for j, column in enumerate(self.columns):
            if column.kind == "number" and numbers is not None:
                continue
            if learn:
                columns[j], cells[j] = column.learn(source.column(positions[j]))
            else:
                cells[j] = column.encode(source.column(positions[j]))
        schema = Schema(columns, self.named) if learn else self
        return schema, self._finite(np.ascontiguousarray(cells.T))

    def _noting_empty(self, suspects: Iterable[int], cells: np.ndarray) -> "Schema":
        columns = list(self.columns)
        for j in suspects:
            columns[j] = replace(columns[j], empty=bool(np.isnan(cells[:, j]).all()))
        return Schema(columns, self.named)

    def _finite(self, cells: np.ndarray) -> np.ndarray:
        if np.count_nonzero(infinite := np.isinf(cells)):
            row, column = np.argwhere(infinite)[0]
            raise InputError(
                f"Column {self.names[column]!r} holds infinity in row {row} (counting from 0). "
                "Make the cell missing, or finite."
            )
        return cells


def find_columns(wanted: Any, names: list[str], parameter: str) -> list[int]:
    """The positions of columns given by name, by position, or as a mask."""
    if wanted is None:
        return []
    wanted = [wanted] if isinstance(wanted, str) or not np.iterable(wanted) else list(wanted)
    if len(wanted) == len(names) and all(isinstance(item, bool | np.bool_) for item in wanted):
        return np.flatnonzero(wanted).tolist()
    position = {name: j for j, name in enumerate(names)}
    found = []
    for item in wanted:
        if str(item) in position:  # a whole number may be a name too
            found.append(position[str(item)])
        elif isinstance(item, Integral) and -len(names) <= int(item) < len(names):
            found.append(int(item) % len(names))
        else:
            raise InputError(f"`{parameter}` names {item!r}, which is not a column of the table.")
    return found

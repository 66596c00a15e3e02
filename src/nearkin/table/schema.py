"""A table's columns as training saw them, and the way from any table to a matrix of cells."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
from pandas.api.types import infer_dtype

from nearkin.parsing import Kind
from nearkin.table.adapter import TableAdapter, as_array, is_sparse
from nearkin.table.column import InputColumn
from nearkin.table.containers import take_columns
from nearkin.table.inference import infer_columns
from nearkin.table.number import NumberColumn
from nearkin.utils.errors import InputError
from nearkin.utils.limits import check_sparse_size
from nearkin.utils.validation import require, within


@dataclass(frozen=True)
class Schema:
    """In the matrix of cells, each column's own cell is followed by any further ones."""

    columns: list[InputColumn]
    named: bool  # whether tables are matched by column name
    id_column: str | None = None  # it names each row, and is none of `columns`
    id_position: int = 0  # where it stood among them

    def __post_init__(self) -> None:
        require(self.columns and len(set(self.names)) == len(self.columns), "column names")
        require(0 <= self.id_position <= len(self.columns), "id column")

    @classmethod
    def fit(
        cls,
        table: Any,
        categorical: Any = None,
        text: Any = None,
        id_column: str | int | None = None,
        booleans_as_numbers: bool = False,
    ) -> tuple["Schema", np.ndarray]:
        """The table's schema and its cells, which share no memory with it."""
        source = TableAdapter(table)
        check_not_empty(source.rows, source.width)
        names = source.names or [f"x{j}" for j in range(source.width)]
        if source.names:
            source.positions(names)  # refuses repeated names
        forced: dict[int, Kind] = dict.fromkeys(find_columns(text, names, "text"), "text")
        for j in find_columns(categorical, names, "categorical"):
            if forced.setdefault(j, "category") != "category":
                raise InputError(f"Column {names[j]!r} is in both `categorical` and `text`.")
        named, id_name, at = source.names is not None, None, 0
        if id_column is not None:
            at = _id_position(id_column, names)
            others = [j for j in range(source.width) if j != at]
            forced = {new: forced[j] for new, j in enumerate(others) if j in forced}
            id_name, names = names[at], [names[j] for j in others]
            source = TableAdapter(take_columns(source, others))
        columns = infer_columns(source, names, forced)
        for j, column in enumerate(columns if booleans_as_numbers else []):
            if column.kind == "category" and infer_dtype(source.column(j)) == "boolean":
                columns[j] = NumberColumn(column.name, whole=True)
        schema, cells = cls(columns, named, id_name, at)._read(source, True, "nearkin")
        return schema._noting_empty(np.flatnonzero(np.isnan(cells[0, schema.own])), cells), cells

    def extend(self, table: Any, reader: str = "the model") -> tuple["Schema", np.ndarray]:
        """The schema with the table's new levels added, and the table's cells."""
        schema, cells = self._read(self._adapter(table, reader), learn=True, reader=reader)
        suspects = [j for j, column in enumerate(self.columns) if column.empty]
        return schema._noting_empty(suspects, cells), cells

    def encode(self, table: Any, reader: str = "the model") -> np.ndarray:
        """The table's cells, which may be the table itself. `reader` is for messages."""
        return self._read(self._adapter(table, reader), learn=False, reader=reader)[1]

    def decode(self, cells: np.ndarray) -> dict[str, Any]:
        return {
            c.name: c.decode(cells[:, at]) for c, at in zip(self.columns, self.own, strict=True)
        }

    def select(self, positions: Iterable[int]) -> "Schema":
        return Schema([self.columns[j] for j in positions], self.named)

    def check_training(self, cells: np.ndarray) -> None:
        """Refuse cells that it cannot have made, as those of a damaged file may be."""
        require(isinstance(cells, np.ndarray) and cells.shape[1] == self.width, "columns")
        for j in np.flatnonzero(self.is_category):
            codes = cells[:, j]
            require(within(codes[~np.isnan(codes)], self.level_counts[j]), "levels")

    def require_table(self, what: str) -> None:
        """Refuse `what` for a matrix that lists no columns."""

    def refuse_precomputed(self, what: str) -> None:
        """Refuse `what` for precomputed distances."""

    @property
    def n_features(self) -> int:
        return len(self.columns)

    @cached_property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def kinds(self) -> Mapping[str, str]:
        """Each column's kind, by name. One that training found empty counts for nothing."""
        return {column.name: "ignored" if column.empty else column.kind for column in self.columns}

    @cached_property
    def weights(self) -> np.ndarray:
        """Each cell's default weight in a distance."""
        return np.array([weight for column in self.columns for weight in column.weights])

    @cached_property
    def owners(self) -> np.ndarray:
        """The position of each cell's column."""
        return np.repeat(np.arange(len(self.columns)), [len(c.weights) for c in self.columns])

    @cached_property
    def own(self) -> np.ndarray:
        """The position of each column's own cell."""
        return np.flatnonzero(np.diff(self.owners, prepend=-1))

    @cached_property
    def level_counts(self) -> np.ndarray:
        """For each cell, how many levels it numbers, or -1 if it is a quantity."""
        counts = np.full(self.width, -1)
        counts[self.own] = [-1 if c.level_count is None else c.level_count for c in self.columns]
        return counts

    @cached_property
    def is_category(self) -> np.ndarray:
        """For each cell."""
        return self.level_counts >= 0

    @property
    def width(self) -> int:
        """The number of cells in a row."""
        return len(self.owners)

    def cells_of(self, positions: list[int]) -> np.ndarray:
        """The positions of these columns' cells."""
        return np.concatenate(
            [self.own[j] + np.arange(len(self.columns[j].weights)) for j in positions]
        )

    def per_column(self, values: np.ndarray) -> np.ndarray:
        """From a number for each cell to their sum for each column."""
        return np.bincount(self.owners, values)

    @cached_property
    def _numbers(self) -> list[int]:
        return [j for j, column in enumerate(self.columns) if type(column) is NumberColumn]

    def locate(self, source: TableAdapter, reader: str = "the model") -> list[int]:
        """Where each of the schema's columns stands in the source."""
        if self.named and source.names is not None and source.names != self.names:
            return source.positions(self.names)
        if self.id_column is not None and source.width == len(self.columns) + 1:
            return [j for j in range(source.width) if j != self.id_position]
        self.check_width(source.width, reader)
        return list(range(source.width))

    def check_width(self, width: int, reader: str) -> None:
        if width != self.n_features:
            raise InputError(
                f"X has {width} features, but {reader} is expecting {self.n_features} features "
                "as input."
            )

    def locate_id(self, source: TableAdapter) -> int:
        """Where the id column stands in the source."""
        if self.named and source.names is not None and self.id_column in source.names:
            return source.positions([self.id_column])[0]
        if (self.named and source.names is not None) or source.width != len(self.columns) + 1:
            raise InputError(f"The table lacks the id column {self.id_column!r}.")
        return self.id_position

    def find(self, wanted: Any, parameter: str) -> list[int]:
        """As `find_columns`, where a position counts the training table's id column too."""
        if self.id_column is None:
            return find_columns(wanted, self.names, parameter)
        at = self.id_position
        found = find_columns(
            wanted, [*self.names[:at], self.id_column, *self.names[at:]], parameter
        )
        if at in found:
            raise InputError(f"`{parameter}` names the id column, which is no feature.")
        return [j - (j > at) for j in found]

    def _adapter(self, table: Any, reader: str) -> TableAdapter:
        if is_sparse(table):  # a dense model's rows are dense, however they come
            rows, width = as_array(table, or_sparse=True).shape
            self.check_width(width - (width > self.n_features and bool(self.id_column)), reader)
            check_sparse_size(rows, width)
            table = table.toarray()
        return TableAdapter(table)

    def _read(self, source: TableAdapter, learn: bool, reader: str) -> tuple["Schema", np.ndarray]:
        positions = self.locate(source, reader)
        plain = len(self._numbers) == len(positions)
        if not plain and not learn and (values := source.few_values()):
            return self, self._finite(self._read_few(source, positions, values))
        numbers = source.numbers(positions if plain else [positions[j] for j in self._numbers])
        if plain and numbers is not None:
            dtype = np.float32 if numbers.dtype == np.float32 else np.float64
            return self, self._finite(np.array(numbers, dtype, order="C", copy=learn or None))

        columns, lines = list(self.columns), []
        ready = {} if numbers is None else dict(zip(self._numbers, numbers.T, strict=True))
        for j, column in enumerate(self.columns):
            if j in ready:
                lines.append(ready[j])
            elif learn:
                columns[j], cells = column.learn(source.column(positions[j]))
                lines += cells
            else:
                lines += column.encode(source.column(positions[j]))
        schema = replace(self, columns=columns) if learn else self
        return schema, schema._finite(np.ascontiguousarray(np.array(lines, np.float64).T))

    def _read_few(
        self, source: TableAdapter, positions: list[int], values: list[list[object]]
    ) -> np.ndarray:
        lines: list[Any] = []
        for column, at in zip(self.columns, positions, strict=True):
            cells: list[Any] = list(map(column.plain_cells, values[at]))
            lines += column.encode(source.column(at)) if None in cells else zip(*cells, strict=True)
        return np.array(lines, np.float64).T.copy()

    def _noting_empty(self, suspects: Iterable[int], cells: np.ndarray) -> "Schema":
        columns = list(self.columns)
        for j in suspects:
            columns[j] = replace(columns[j], empty=bool(np.isnan(cells[:, self.own[j]]).all()))
        return replace(self, columns=columns)

    def _finite(self, cells: np.ndarray) -> np.ndarray:
        if np.count_nonzero(infinite := np.isinf(cells)):
            row, column = np.argwhere(infinite)[0]
            raise InputError(
                f"Column {self.names[self.owners[column]]!r} holds infinity in row {row} "
                "(counting from 0). Make the cell missing, or finite."
            )
        return cells


def check_not_empty(rows: int, width: int) -> None:
    for count, what in (rows, "sample(s)"), (width, "feature(s)"):
        if not count:
            raise InputError(
                f"The table is empty: found 0 {what} (shape={rows, width}) while a minimum of 1 "
                "is required."
            )


def _id_position(id_column: str | int, names: list[str]) -> int:
    found = find_columns(id_column, names, "id_column")
    if len(found) != 1:
        raise InputError(f"`id_column` must name one column, not {id_column!r}.")
    if len(names) == 1:
        raise InputError("The table has no column but `id_column`, which is no feature.")
    return found[0]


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

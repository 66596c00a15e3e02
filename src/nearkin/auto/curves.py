"""The Auto estimators' way from cells to points: each coordinate a sum of curves of the columns.

A curve is linear between a column's knots, and flat beyond them. A category has a knot a level.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nearkin.kernels.hashing import add_jitter
from nearkin.kernels.learn.embed import trace_curves
from nearkin.utils.threads import run_chunks
from nearkin.utils.validation import Float32Array, Float64Array, Int64Array, finite, require, within

JITTER_SIZE = 1e-4
MIN_TYPICAL_DISTANCE = 100 * JITTER_SIZE  # so that the jitter never sets the scale


class CurveBlock(NamedTuple):
    """What one column adds to some adjacent features."""

    column: int
    first: int
    table: np.ndarray  # (knots + 1, features); the last line is for a missing cell


@dataclass(frozen=True)
class Knots:
    positions: Float64Array  # one column's after another's
    starts: Int64Array  # (columns + 1,)

    def __post_init__(self) -> None:
        require(self.positions.ndim == self.starts.ndim == 1 and finite(self.positions), "knots")
        require(self.starts[0] == 0 and self.starts[-1] == len(self.positions), "knots")
        require(
            within(self.starts, len(self.positions) + 1) and (np.diff(self.starts) > 0).all(),
            "knots",
        )

    @classmethod
    def of(cls, columns: Sequence[np.ndarray]) -> "Knots":
        return cls(np.concatenate(columns), np.cumsum([0, *map(len, columns)], dtype=np.int64))

    def __len__(self) -> int:
        return len(self.starts) - 1

    def equals(self, other: "Knots") -> bool:
        same_starts = np.array_equal(self.starts, other.starts)
        return same_starts and np.array_equal(self.positions, other.positions)

    def extended(self, columns: Sequence[np.ndarray]) -> "Knots":
        return Knots.of([*np.split(self.positions, self.starts[1:-1]), *columns])

    def overshoots(self, cells: np.ndarray, reached: np.ndarray | None = None) -> np.ndarray:
        """How far each cell lies outside its column's knots, in widths of that column.

        `reached` widens the first columns, to the lowest and the highest cell of further rows.
        """
        low, high = self.positions[self.starts[:-1]], self.positions[self.starts[1:] - 1]
        if reached is not None:
            first = slice(reached.shape[1])
            low[first], high[first] = (
                np.fmin(low[first], reached[0]),
                np.fmax(high[first], reached[1]),
            )
        cells, widths = cells[:, : len(self)], np.where(high > low, high - low, np.inf)
        with np.errstate(over="ignore"):
            return np.maximum(low - cells, cells - high) / widths


@dataclass(frozen=True)
class Curves:
    knots: Knots
    blocks: Int64Array  # (blocks, 3): column, first feature, features
    values: Float32Array  # the blocks' tables, one after another
    # Unless 0, it draws a last, tiny coordinate from each row's cells. That breaks a large tie at
    # random, where the order of rows would pick those of one class from a sorted table.
    salt: int = 0

    mismatch = None

    def __post_init__(self) -> None:
        column, first, width = self.blocks.T
        require(self.blocks.ndim == 2 and self.values.ndim == 1 and finite(self.values), "curves")
        require(within(column, len(self.knots)) and 0 <= self.salt < 2**32, "curves")
        require(within(first, len(self.values)) and within(width - 1, len(self.values)), "curves")
        require((np.diff(self.knots.starts)[column] + 1) @ width == len(self.values), "curves")

    @classmethod
    def of(cls, knots: Knots, blocks: Sequence[CurveBlock]) -> "Curves":
        blocks = sorted(blocks, key=lambda block: block.column)
        layout = np.array([(b.column, b.first, b.table.shape[1]) for b in blocks], np.int64)
        tables = [block.table.ravel() for block in blocks]
        return cls(knots, layout.reshape(-1, 3), np.concatenate([[], *tables], dtype=np.float32))

    @cached_property
    def features(self) -> int:
        return int(self.blocks[:, 1:].sum(axis=1).max(initial=1)) + bool(self.salt)

    @property
    def sources(self) -> np.ndarray:
        return self.blocks[:, 0]

    def curve_blocks(self) -> list[CurveBlock]:
        """Their tables are views of `values`."""
        column, _, width = self.blocks.T
        tables = np.split(self.values, np.cumsum((np.diff(self.knots.starts)[column] + 1) * width))
        layout = zip(self.blocks.tolist(), tables, strict=False)
        return [
            CurveBlock(j, first, table.reshape(-1, width)) for (j, first, width), table in layout
        ]

    def without(self, columns: np.ndarray) -> "Curves":
        """The same features, to which these columns add nothing."""
        changed = replace(self, values=self.values.copy())
        for block in changed.curve_blocks():
            block.table[:] *= block.column not in columns
        return changed

    def separated(self) -> tuple["Curves", np.ndarray, np.ndarray]:
        """The same curves, each a feature of its own; the feature that it adds to; its column."""
        column, first, width = self.blocks.T
        blocks = np.column_stack([column, np.cumsum(width) - width, width])
        features = np.repeat(first - blocks[:, 1], width) + np.arange(width.sum())
        return replace(self, blocks=blocks, salt=0), features, np.repeat(column, width)

    def with_first_line_at(self, column: int, lines: np.ndarray) -> "Curves":
        """The same curves, where these knots of the column have the values of its first knot."""
        changed = replace(self, values=self.values.copy())
        for block in changed.curve_blocks():
            if block.column == column:
                block.table[lines] = block.table[0]
        return changed

    def __call__(self, cells: np.ndarray, n_jobs: int | None = 1) -> np.ndarray:
        """Cells beyond the columns that have knots are ignored."""
        points, width = np.zeros((len(cells), self.features), np.float32), len(self.knots)
        curves = self.knots.positions, self.knots.starts, self.blocks, self.values

        def work(start: int, stop: int) -> None:
            own = np.ascontiguousarray(cells[start:stop, :width])
            trace_curves(own, width, *curves, points[start:stop])
            if self.salt:
                add_jitter(own, width, self.salt, JITTER_SIZE, points[start:stop])

        run_chunks(work, len(cells), 10 * len(self.blocks), n_jobs)
        return points

"""The functions of each cell that its effect is made of."""

from typing import NamedTuple

import numpy as np

from nearkin.neighbors.effects.model import Axis, interpolate

QUANTILES = np.linspace(0, 1, 49)
MAX_COSINES, MAX_ONE_HOT, MAX_PAIR_FEATURES = 24, 64, 12
TABLE_CELLS = 1_000_000
CLIP = 8  # standard deviations


class Basis(NamedTuple):
    """Functions of one cell, as tables with an `Axis`'s lines. Each is 0 on average."""

    axis: Axis
    groups: list[np.ndarray]  # the functions in a group share a penalty
    pair_features: np.ndarray
    has_rare_levels: bool = False

    @property
    def table(self) -> np.ndarray:
        return np.hstack(self.groups)


def number_basis(cell: int, column: int, cells: np.ndarray, room: int) -> Basis:
    """A line in the value and one in its rank, then cosines, of which slow ones are likelier."""
    values = np.sort(cells[~np.isnan(cells[:, cell]), cell].astype(np.float64))
    knots = np.unique(values)
    if len(knots) > len(QUANTILES):
        tails = np.linspace(values[0] / 2, values[-1] / 2, 9) * 2
        knots = np.union1d(values[(QUANTILES * (len(values) - 1)).astype(np.intp)], tails)
    axis = Axis(cell, column, knots if len(knots) else np.zeros(1), max(len(knots), 1) + 1)
    positions = axis.positions(cells)
    observed = positions[positions < axis.lines - 1]
    lines = []
    waves = pair_features = np.empty((axis.lines, 0))

    def centred(table: np.ndarray) -> np.ndarray:
        table = np.vstack([table, table[-1:]])
        table -= interpolate(table, observed).mean(axis=0)
        table[-1] = 0
        return table

    if len(knots) > 1:
        scaled = knots / np.abs(knots).max()
        ranks = (values.searchsorted(knots) + values.searchsorted(knots, "right")) / 2
        plain = centred(np.column_stack([scaled - scaled[0], ranks]))
        plain /= interpolate(plain, observed).std(axis=0)
        plain[:, 0] = np.clip(plain[:, 0], -CLIP, CLIP)
        plain = centred(plain[:-1])
        both = plain.mean(axis=1, keepdims=True)
        lines.append(0.7 * plain if len(knots) > 2 and room > 1 else both)
        orders = np.arange(1, min(MAX_COSINES, room - 2, len(knots) - 2) + 1)
        along = (both[:-1] - both[0]) / np.ptp(both) + np.linspace(0, 1, len(knots))[:, None]
        waves = centred(np.cos(np.pi / 2 * orders * along))
        pair_features = np.hstack([both, (waves * 2 / orders)[:, 1:MAX_PAIR_FEATURES]])
        waves = waves / orders**1.5
    if 0 < len(values) < len(cells):
        gap = np.arange(axis.lines)[:, None] == axis.lines - 1
        lines.append(gap - (1 - len(values) / len(cells)))
    return Basis(axis, [group for group in (*lines, waves) if group.size], pair_features)


def category_basis(cell: int, column: int, cells: np.ndarray, levels: int, room: int) -> Basis:
    axis = Axis(cell, column, None, levels + 2)
    counts = np.bincount(axis.positions(cells).astype(np.intp), minlength=axis.lines)
    seen = int(np.count_nonzero(counts))
    width = min(room, MAX_ONE_HOT, seen, max(1, TABLE_CELLS // axis.lines))
    commonest = np.argsort(-counts, kind="stable")[:width]
    one_hot = (np.arange(axis.lines)[:, None] == commonest) - counts[commonest] / len(cells)
    one_hot[counts == 0] = 0  # an unseen level is typical
    pair_features = one_hot[:, : min(MAX_PAIR_FEATURES, seen - 1)]
    return Basis(axis, [one_hot] if seen > 1 else [], pair_features, seen > width + 1)

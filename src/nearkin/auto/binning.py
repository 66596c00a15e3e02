"""The features that trees split on: numbers in quantile bins, and target-encoded categories.

Target encoding follows Micci-Barreca (2001). The rows that the trees learn from are encoded out of
fold, or the trees would read each row's own target in the mean of a small level.
"""

from dataclasses import dataclass

import numpy as np

from nearkin.auto.basis import level_lines
from nearkin.auto.curves import CurveBlock, Curves, Knots
from nearkin.auto.trees import to_bins
from nearkin.table.category import UNSEEN

INNER_FOLDS = 8
ENCODING_BINS = 64
MAX_ENCODED_OUTPUTS = 4
COUNTED_LEVELS = 10  # with more, how common a level is becomes a feature too
# A level's mean over so many rows says nothing of any one row, unless one fold holds most of them.
SAFE_ROWS, SAFE_SHARE = 100, 0.3


@dataclass(frozen=True)
class Binner:
    """The part of the binning that needs no target, and is shared by the folds."""

    knots: Knots
    blocks: list[CurveBlock]
    encoded: dict[int, int]  # for each target-encoded column, the lines in its tables

    @classmethod
    def of(
        cls,
        cells: np.ndarray,
        level_counts: np.ndarray,
        columns: list[int],
        bins: int,
        outputs: int,
    ) -> "Binner":
        knots = [np.zeros(1)] * len(level_counts)
        blocks: list[CurveBlock] = []
        encoded = {}
        for j in columns:
            if level_counts[j] >= 0:
                knots[j] = np.arange(UNSEEN, level_counts[j])
                # One ordering of a few levels serves every output as well as its own would.
                if level_counts[j] > 2 * min(outputs, MAX_ENCODED_OUTPUTS):
                    encoded[j] = len(knots[j]) + 1
                    continue
            elif len(edges := _quantile_knots(cells[:, j], bins - 1)):
                knots[j] = edges
            table = np.r_[1 : len(knots[j]) + 1, 0]  # a missing cell is the lowest
            blocks.append(CurveBlock(j, len(blocks), table[:, None]))
        return cls(Knots.of(knots), blocks, encoded)

    def fit(
        self, cells: np.ndarray, targets: np.ndarray, weights: np.ndarray, folds: np.ndarray
    ) -> tuple[Curves, np.ndarray]:
        """The binning for new rows, and the bins of these rows. `targets` are (outputs, rows)."""
        blocks = list(self.blocks)
        features = [Curves.of(self.knots, blocks)(cells)] if blocks else []
        centred = targets - np.average(targets, axis=1, weights=weights)[:, None]
        for j, size in self.encoded.items():
            column = _Levels(level_lines(size - 2, cells[:, j]), size, weights, folds)
            encodings = [column.encode(target) for target in centred[:MAX_ENCODED_OUTPUTS]]
            if column.seen > COUNTED_LEVELS:
                encodings.append((column.counts, column.counts[column.lines] - 1))
            for table, own in encodings:
                edges = _quantile_knots(own, ENCODING_BINS)
                ranks = np.arange(len(edges))
                blocks.append(CurveBlock(j, len(blocks), np.interp(table, edges, ranks)[:, None]))
                features.append(np.interp(own, edges, ranks).astype(np.float32)[:, None])
        return Curves.of(self.knots, blocks), to_bins(np.hstack(features))


class _Levels:
    """A category's rows, by level and inner fold."""

    def __init__(
        self, lines: np.ndarray, size: int, weights: np.ndarray, folds: np.ndarray
    ) -> None:
        self.lines, self.counts = lines, np.bincount(lines, minlength=size)
        self.seen = int(np.count_nonzero(self.counts))
        self._keys, self._weights = lines * INNER_FOLDS + folds, weights
        self._fold_weights = self._by_fold(weights)
        self._totals = self._fold_weights.sum(axis=1)
        shared_out = self._fold_weights.max(axis=1) <= SAFE_SHARE * self._totals
        self._safe = (self.counts >= SAFE_ROWS) & shared_out

    def encode(self, residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each level's shrunken mean, and for each row that mean without the row's fold."""
        fold_sums = self._by_fold(self._weights * residuals)
        sums = fold_sums.sum(axis=1)
        smoothing = self._smoothing(sums, self._weights @ residuals**2)
        table = sums / (self._totals + smoothing)
        others = (sums[:, None] - fold_sums) / (
            self._totals[:, None] - self._fold_weights + smoothing
        )
        return table, np.where(self._safe[:, None], table[:, None], others).ravel()[self._keys]

    def _smoothing(self, sums: np.ndarray, squares: float) -> float:
        """The variance within levels over that between them, by the method of moments."""
        rows, between = len(self.lines), np.sum(sums**2 / np.maximum(self._totals, 1e-30))
        noise = max(squares - between, 0) / max(rows - self.seen, 1)
        signal = (between - self.seen * noise) / rows
        return float(np.clip(noise / max(signal, 1e-30), 0.5, 100))

    def _by_fold(self, values: np.ndarray) -> np.ndarray:
        sums = np.bincount(self._keys, values, len(self.counts) * INNER_FOLDS)
        return sums.reshape(-1, INNER_FOLDS)


def _quantile_knots(cells: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` quantiles. Those that fall on one common value are spent on the others."""
    values = np.sort(cells[~np.isnan(cells)]).astype(np.float64)
    distinct = values[np.diff(values, prepend=-np.inf) > 0]
    if len(distinct) <= count:
        return distinct
    knots = np.unique(values[np.linspace(0, len(values) - 1, count).astype(np.int64)])
    spare = np.linspace(0, len(distinct) - 1, count - len(knots)).astype(np.int64)
    return np.union1d(knots, distinct[spare])

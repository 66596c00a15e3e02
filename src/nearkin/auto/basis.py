"""Each column's knots, and its basis functions: z-scores, ranks, splines and one-hot levels."""

from dataclasses import dataclass

import numpy as np

from nearkin.auto.curves import CurveBlock, Curves, Knots
from nearkin.metric_learning.tails import inner_range
from nearkin.neighbors.training import Training
from nearkin.table.category import UNSEEN
from nearkin.table.scaling import measure

QUANTILES = np.linspace(0, 1, 33)
CLIP = 4.0  # standard deviations
TAIL_QUANTILES = np.linspace(0, 1, 9)
FEW_OUTLIERS = 4  # so few beyond the clip are left there
TRIM = 0.005  # of each tail, so that an outlier does not set the scale
FITTED_LEVELS = 48  # a category's commonest levels get a 0/1 feature each
ONE_HOT_FEATURES = 1200  # shared among the categories
TABLE_CELLS = 500_000
MAX_COLUMNS = 1000


@dataclass(frozen=True)
class ColumnBasis:
    """Tables have a line for each knot, and a last one for a missing cell. All are centred."""

    column: int
    knots: np.ndarray
    shares: np.ndarray  # of the rows that lie nearest each line
    one_hot: np.ndarray  # 0/1 features: levels, commonest first, or a number's missing cells
    z: np.ndarray  # a number's clipped z-score; a category has no such feature
    z_rank: np.ndarray  # the mean of that and of the standardised rank

    @property
    def is_category(self) -> bool:
        return not self.z.shape[1]

    @property
    def varies(self) -> bool:
        return bool(self.z.shape[1] or self.one_hot.shape[1]) or self.has_more_levels(0)

    def has_more_levels(self, max_one_hot: int) -> bool:
        """Whether so many one-hot features leave two or more levels that look alike."""
        one_hot = min(max_one_hot, self.one_hot.shape[1])
        return self.is_category and len(self.knots) - 1 > one_hot + 1

    def lines(self, cells: np.ndarray) -> np.ndarray:
        """The line of each cell of a category."""
        return level_lines(len(self.knots) - 1, cells)

    def centred(self, table: np.ndarray) -> np.ndarray:
        return table - self.shares @ table

    def spread(self, table: np.ndarray) -> float:
        return float(np.sqrt(np.sum(self.shares @ self.centred(table) ** 2)))

    def splines(self, count: int) -> np.ndarray:
        """Linear splines, scaled so that a ridge penalty on them is a random-walk prior."""
        if self.is_category or len(self.knots) < 3 or count < 2:
            return self.z[:, :0]
        z_rank = self.z_rank[:-1, 0]
        edges = z_rank
        if len(edges) > count + 1:
            by_rows = np.searchsorted(
                np.cumsum(self.shares[:-1]),
                np.arange(1, count // 2) * 2 / count * self.shares[:-1].sum(),
            )
            by_knots = np.arange(count // 2 + 2) * (len(z_rank) - 1) // (count // 2 + 1)
            edges = z_rank[np.union1d(by_rows, by_knots)]
        widths = np.diff(edges)
        steps = np.clip(self.z_rank - edges[:-1], 0, widths) / np.sqrt(widths + 1e-12)
        return self.centred(steps)


def column_bases(level_counts: np.ndarray, training: Training) -> tuple[Knots, list[ColumnBasis]]:
    """The knots of every column, and the bases of those worth using: always at least one.

    `level_counts` is negative for a number.
    """
    categories = max(1, int(np.sum(level_counts >= 0)))
    max_one_hot = min(FITTED_LEVELS, max(2, ONE_HOT_FEATURES // categories))
    bases = [
        _category(j, levels, training.cells[:, j], max_one_hot)
        if levels >= 0
        else _number(j, training.cells[:, j])
        for j, levels in enumerate(level_counts)
    ]
    knots = Knots.of([basis.knots for basis in bases])
    bases = [basis for basis in bases if basis.varies] or bases[:1]
    if len(bases) > MAX_COLUMNS:
        strongest = np.argsort([-_evidence(basis, training) for basis in bases], kind="stable")
        bases = [bases[at] for at in np.sort(strongest[:MAX_COLUMNS])]
    return knots, bases


def _evidence(basis: ColumnBasis, training: Training) -> float:
    """How far the column's first features go with the target, alone."""
    table = np.hstack([basis.z_rank, basis.one_hot[:, :2]])
    if not table.size:
        return 0.0
    curves = Curves.of(Knots.of([basis.knots]), [CurveBlock(0, 0, table)])
    features = curves(np.ascontiguousarray(training.cells[:, [basis.column]])).T
    if not training.classes:
        return float(np.sum((features @ (training.targets - training.targets.mean())) ** 2))
    classes = training.targets.astype(np.int64)
    return float(sum(np.sum(np.bincount(classes, feature) ** 2) for feature in features))


def level_lines(levels: int, cells: np.ndarray) -> np.ndarray:
    """Where each cell stands in a table that has an unseen level, the levels, and a gap."""
    return np.where(np.isnan(cells), levels + 1, cells - UNSEEN).astype(np.int64)


def _category(position: int, levels: int, cells: np.ndarray, max_one_hot: int) -> ColumnBasis:
    counts = np.bincount(level_lines(levels, cells), minlength=levels + 2)
    shares = counts / len(cells)
    seen = np.count_nonzero(counts)
    # A level seen once can help no other row.
    encoded = (
        min(max_one_hot, TABLE_CELLS // (levels + 2), np.count_nonzero(counts > 1))
        if seen > 2
        else seen - 1
    )
    commonest = np.argsort(-counts, kind="stable")[:encoded]
    one_hot = (np.arange(levels + 2)[:, None] == commonest) - shares[commonest]
    if seen == 2:
        one_hot = 2**0.5 * one_hot * (counts[:, None] > 0)  # an unseen level is like neither
    nothing = np.empty((levels + 2, 0))
    return ColumnBasis(position, np.arange(UNSEEN, levels), shares, one_hot, nothing, nothing)


def _number(position: int, cells: np.ndarray) -> ColumnBasis:
    values = np.sort(cells.astype(np.float64))
    values = values[: np.searchsorted(values, np.nan)]
    count, missing = len(values), 1 - len(values) / len(cells)
    trimmed = np.clip(values, *inner_range(values, TRIM, min_count=50)) if count else values
    centre, spread, _ = measure(trimmed, "standard")
    if not spread:
        centre, spread, _ = measure(values, "standard")

    knots, shares = np.zeros(1), np.array([1 - missing, missing])
    z = z_rank = np.empty((2, 0))
    if spread:
        knots = values[np.r_[True, values[1:] != values[:-1]]]
        tails = values[values < centre - CLIP * spread], values[values > centre + CLIP * spread]
        if len(knots) > len(QUANTILES):
            even = np.clip(centre + spread * np.arange(-CLIP, CLIP + 1), knots[0], knots[-1])
            far = [_quantiles(tail, TAIL_QUANTILES) for tail in tails if len(tail) > FEW_OUTLIERS]
            knots = np.unique(np.concatenate([_quantiles(values, QUANTILES), even, *far]))
        ends = np.searchsorted(values, knots[:-1] + np.diff(knots) / 2, "right")
        shares = np.diff(np.concatenate([[0], ends, [count, len(cells)]])) / len(cells)
        observed = shares[:-1] / (1 - missing)
        ranks = np.searchsorted(values, knots, "left") + np.searchsorted(values, knots, "right")
        z = np.clip(knots - centre, -CLIP * spread, CLIP * spread) / spread
        z += _tail_ranks(tails[1], knots) - _tail_ranks(-tails[0][::-1], -knots)
        z = _standardised(z, observed)
        z_rank = _standardised((z + _standardised(ranks, observed))[:-1, 0], observed)
    one_hot = np.full((len(shares), int(count > 0 and len(cells) - count > 1)), -missing)
    one_hot[-1] += 1
    return ColumnBasis(position, knots, shares, 2**0.5 * one_hot, z, z_rank)


def _quantiles(ascending: np.ndarray, shares: np.ndarray) -> np.ndarray:
    return ascending[(shares * (len(ascending) - 1)).astype(np.int64)]


def _tail_ranks(tail: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """From 0 to CLIP along the clipped values, so that many of them can still be told apart."""
    return (
        CLIP
        * max(0, 1 - FEW_OUTLIERS / (len(tail) or 1))
        * np.searchsorted(tail, knots)
        / (len(tail) or 1)
    )


def _standardised(line: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """As a table, in which a missing cell is at the centre."""
    line = line - shares @ line
    return np.append(line / (np.sqrt(shares @ line**2) or 1), 0)[:, None]

"""Each column's knots, and the curves over them that need no target."""

from dataclasses import dataclass

import numpy as np

from nearkin.auto.curves import CurveBlock, Curves, Knots
from nearkin.neighbors.training import Training
from nearkin.table.category import UNSEEN
from nearkin.table.scaling import measure
from nearkin.table.schema import Schema

QUANTILES = np.linspace(0, 1, 33)
CLIP = 4.0  # standard deviations
TAIL_QUANTILES = np.linspace(0, 1, 9)
FEW_OUTLIERS = 4  # so few beyond the clip are left there
TRIM = 0.005  # of each tail, so that an outlier does not set the scale
FITTED_LEVELS = 48  # a category's commonest levels get a 0/1 feature each
ALL_MARKS = 1200  # shared among the categories
TABLE_CELLS = 500_000
MAX_SHAPES = 1000


@dataclass(frozen=True)
class ColumnBasis:
    """Tables have a line for each knot, and a last one for a missing cell. All are centred."""

    column: int
    knots: np.ndarray
    shares: np.ndarray  # of the rows that lie nearest each line
    marks: np.ndarray  # 0/1 features: levels, commonest first, or a number's missing cells
    z: np.ndarray  # a number's clipped z-score; a category has no such feature
    tamed: np.ndarray  # the mean of that and of the standardised rank

    @property
    def is_category(self) -> bool:
        return not self.z.shape[1]

    @property
    def varies(self) -> bool:
        return bool(self.z.shape[1] or self.marks.shape[1]) or self.has_more_levels(0)

    def has_more_levels(self, most_marks: int) -> bool:
        """Whether this many marks leave two or more levels that they cannot tell apart."""
        marks = min(most_marks, self.marks.shape[1])
        return self.is_category and len(self.knots) - 1 > marks + 1

    def lines(self, cells: np.ndarray) -> np.ndarray:
        """The line of each cell of a category."""
        return _lines(len(self.knots) - 1, cells)

    def centred(self, table: np.ndarray) -> np.ndarray:
        return table - self.shares @ table

    def spread(self, table: np.ndarray) -> float:
        return float(np.sqrt(np.sum(self.shares @ self.centred(table) ** 2)))

    def splines(self, count: int) -> np.ndarray:
        """Steps from which, under equal priors, a random walk along the column is built."""
        if self.is_category or len(self.knots) < 3 or count < 2:
            return self.z[:, :0]
        tamed = self.tamed[:-1, 0]
        edges = tamed
        if len(edges) > count + 1:
            by_rows = np.searchsorted(
                np.cumsum(self.shares[:-1]),
                np.arange(1, count // 2) * 2 / count * self.shares[:-1].sum(),
            )
            by_knots = np.arange(count // 2 + 2) * (len(tamed) - 1) // (count // 2 + 1)
            edges = tamed[np.union1d(by_rows, by_knots)]
        widths = np.diff(edges)
        steps = np.clip(self.tamed - edges[:-1], 0, widths) / np.sqrt(widths + 1e-12)
        return self.centred(steps)


def column_bases(schema: Schema, training: Training) -> tuple[Knots, list[ColumnBasis]]:
    """The knots of every column, and the shapes of those worth using: always at least one."""
    most_marks = min(FITTED_LEVELS, max(2, ALL_MARKS // max(1, schema.is_category.sum())))
    shapes = [
        _category(j, schema.level_counts[j], training.cells[:, j], most_marks)
        if schema.is_category[j]
        else _number(j, training.cells[:, j])
        for j in range(schema.width)
    ]
    knots = Knots.of([shape.knots for shape in shapes])
    shapes = [shape for shape in shapes if shape.varies] or shapes[:1]
    if len(shapes) > MAX_SHAPES:
        strongest = np.argsort([-_evidence(shape, training) for shape in shapes], kind="stable")
        shapes = [shapes[at] for at in np.sort(strongest[:MAX_SHAPES])]
    return knots, shapes


def _evidence(shape: ColumnBasis, training: Training) -> float:
    """How far the column's first features go with the target, alone."""
    table = np.hstack([shape.tamed, shape.marks[:, :2]])
    if not table.size:
        return 0.0
    curves = Curves.of(Knots.of([shape.knots]), [CurveBlock(0, 0, table)])
    features = curves(np.ascontiguousarray(training.cells[:, [shape.column]])).T
    if not training.classes:
        return float(np.sum((features @ (training.targets - training.targets.mean())) ** 2))
    classes = training.targets.astype(np.int64)
    return float(sum(np.sum(np.bincount(classes, feature) ** 2) for feature in features))


def _lines(levels: int, cells: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(cells), levels + 1, cells - UNSEEN).astype(np.int64)


def _category(position: int, levels: int, cells: np.ndarray, most_marks: int) -> ColumnBasis:
    counts = np.bincount(_lines(levels, cells), minlength=levels + 2)
    shares = counts / len(cells)
    seen = np.count_nonzero(counts)
    # A level seen once can help no other row.
    marked = (
        min(most_marks, TABLE_CELLS // (levels + 2), np.count_nonzero(counts > 1))
        if seen > 2
        else seen - 1
    )
    commonest = np.argsort(-counts, kind="stable")[:marked]
    marks = (np.arange(levels + 2)[:, None] == commonest) - shares[commonest]
    if seen == 2:
        marks = 2**0.5 * marks * (counts[:, None] > 0)  # an unseen level is like neither
    nothing = np.empty((levels + 2, 0))
    return ColumnBasis(position, np.arange(UNSEEN, levels), shares, marks, nothing, nothing)


def _number(position: int, cells: np.ndarray) -> ColumnBasis:
    values = np.sort(cells.astype(np.float64))
    values = values[: np.searchsorted(values, np.nan)]
    count, missing = len(values), 1 - len(values) / len(cells)
    trimmed = int(TRIM * count) + (count >= 50)
    centre, spread, _ = measure(
        np.clip(values, values[trimmed], values[-1 - trimmed]) if count else values, "standard"
    )
    if not spread:
        centre, spread, _ = measure(values, "standard")

    knots, shares = np.zeros(1), np.array([1 - missing, missing])
    z = tamed = np.empty((2, 0))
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
        tamed = _standardised((z + _standardised(ranks, observed))[:-1, 0], observed)
    marks = np.full((len(shares), int(count > 0 and len(cells) - count > 1)), -missing)
    marks[-1] += 1
    return ColumnBasis(position, knots, shares, 2**0.5 * marks, z, tamed)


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

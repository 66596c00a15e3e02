"""What each view is made of, and the features that it starts from."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from nearkin.auto.additive import AdditiveModel
from nearkin.auto.basis import ColumnBasis
from nearkin.auto.boosting import TreeFit
from nearkin.auto.curves import CurveBlock, Curves, Knots
from nearkin.metric_learning.sample import LooSample

ONE_HOT_LEVELS = 12  # a category's commonest levels get a feature each
ONE_HOT_WEIGHT, AXIS_WEIGHT = 0.7, 2.0  # to start from; a number starts from 1


class ViewSpec(NamedTuple):
    columns: Literal["z", "z_rank", "effect"]  # how a column appears; "effect" is its additive term
    axes: bool  # whether a model's prediction gives features too
    smooth: bool
    informed: bool = False  # whether the additive model sets the starting weights


VIEW_SPECS = (
    ViewSpec("z", axes=False, smooth=False),
    ViewSpec("z_rank", axes=True, smooth=True),
    ViewSpec("effect", axes=True, smooth=True, informed=True),
    ViewSpec("z_rank", axes=True, smooth=False),
)
TREE_SPEC = ViewSpec("z", axes=True, smooth=False)


class Axes(NamedTuple):
    """A model's prediction as features, whose variances sum to 1."""

    blocks: list[CurveBlock]
    loo_correction: np.ndarray  # (queries, axes): what a query's own group adds to its point
    column_shares: np.ndarray

    @classmethod
    def of_additive(cls, knots: Knots, bases: list[ColumnBasis], model: AdditiveModel) -> "Axes":
        unit, columns = 1 / (model.spread + 1e-6), [basis.column for basis in bases]
        effects = model.spreads + 1e-30
        return cls(
            [CurveBlock(j, 0, unit * term) for j, term in zip(columns, model.tables, strict=True)],
            unit * model.loo_correction.sum(axis=1),
            np.bincount(columns, effects / effects.sum(), len(knots)),
        )

    @classmethod
    def of_trees(cls, knots: Knots, fit: TreeFit, sample: LooSample) -> tuple[Knots, "Axes"]:
        """The knots with a further column for each of the trees' outputs, and axes along those."""
        coordinates = fit.trees.out_of_fold[sample.positions][sample.training.voters].astype(float)
        unit = 1 / (np.sqrt(coordinates.var(axis=0).sum()) + 1e-9)
        # Wide enough that no query's coordinate is clipped.
        ranges = [np.array([line.min() - 1, 2 * line.max() + 1]) for line in coordinates.T]
        blocks = [
            CurveBlock(len(knots) + at, at, unit * np.append(ends, 0)[:, None])
            for at, ends in enumerate(ranges)
        ]
        out_of_fold_already = np.zeros((len(sample.rows), len(blocks)))
        return knots.extended(ranges), cls(blocks, out_of_fold_already, fit.importances)


@dataclass(frozen=True)
class ViewFeatures:
    """Each column's own features, then the axes."""

    smooth: bool
    knots: Knots
    blocks: list[CurveBlock]
    start: np.ndarray  # the weights to start from
    idle: np.ndarray  # whether a feature's column seems unrelated to the target
    loo_correction: np.ndarray  # (queries, features): what a query's own group adds to its point
    owners: np.ndarray  # the column of each feature before the axes
    axis_shares: np.ndarray  # each column's part in the axes

    @classmethod
    def of(
        cls,
        spec: ViewSpec,
        knots: Knots,
        bases: list[ColumnBasis],
        additive: AdditiveModel,
        axes: Axes,
    ) -> "ViewFeatures":
        effects = additive.spreads + 1e-30
        priors = np.sqrt(effects / effects.mean() + 0.1) if spec.informed else np.ones(len(bases))
        blocks: list[CurveBlock] = []
        start: list[float] = []
        owners: list[int] = []
        idle: list[bool] = []
        corrections: list[tuple[int, np.ndarray]] = []
        for j, (basis, term) in enumerate(zip(bases, additive.tables, strict=True)):
            tables = []
            if spec.columns != "effect":
                tables = [
                    (getattr(basis, spec.columns), 1.0),
                    (basis.one_hot[:, :ONE_HOT_LEVELS], ONE_HOT_WEIGHT),
                ]
            if not tables or basis.has_more_levels(ONE_HOT_LEVELS):
                rotation = _principal_axes(basis, term, 3 if basis.is_category else 2)
                corrections.append((len(start), additive.loo_correction[:, j] @ rotation))
                tables.insert(0, (term @ rotation, ONE_HOT_WEIGHT if basis.is_category else 1.0))
            for table, weight in tables:
                if width := table.shape[1]:
                    blocks.append(CurveBlock(basis.column, len(start), table))
                    start += [weight * priors[j]] * width
                    owners += [basis.column] * width
                    idle += [additive.idle[j]] * width
        if spec.axes or not start:
            blocks += [block._replace(first=len(start) + block.first) for block in axes.blocks]
            corrections.append((len(start), axes.loo_correction))
            start += [AXIS_WEIGHT] * axes.loo_correction.shape[1]
            idle += [False] * axes.loo_correction.shape[1]

        loo_correction = np.zeros((len(additive.loo_correction), len(start)), np.float32)
        for first, moves in corrections:
            loo_correction[:, first : first + moves.shape[1]] = moves
        return cls(
            spec.smooth,
            knots,
            blocks,
            np.array(start),
            np.array(idle),
            loo_correction,
            np.array(owners, np.int64),
            axes.column_shares,
        )

    @property
    def columns(self) -> np.ndarray:
        """The column of every feature, where the axes count as one more."""
        return np.pad(
            self.owners, (0, len(self.start) - len(self.owners)), constant_values=len(self.knots)
        )

    def curves(self) -> Curves:
        return Curves.of(self.knots, self.blocks)

    def weighted_curves(self, weights: np.ndarray) -> Curves:
        """Without the features whose weight is zero."""
        kept = weights > 0
        kept_before = np.r_[0, np.cumsum(kept)]
        blocks = []
        for column, first, table in self.blocks:
            span = slice(first, first + table.shape[1])
            blocks.append(
                CurveBlock(column, kept_before[first], (table * weights[span])[:, kept[span]])
            )
        return Curves.of(self.knots, [block for block in blocks if block.table.size])

    def column_shares(self, spreads: np.ndarray) -> np.ndarray:
        """From the spread of each weighted feature."""
        own = np.bincount(self.owners, spreads[: len(self.owners)], len(self.axis_shares))
        return (own + spreads[len(self.owners) :].sum() * self.axis_shares) / (spreads.sum() or 1)


def _principal_axes(basis: ColumnBasis, table: np.ndarray, count: int) -> np.ndarray:
    """The rotation onto a table's first principal components, with a spread of 1 in all."""
    rotation = np.eye(table.shape[1])
    if len(rotation) > 1:
        centred = basis.centred(table)
        variances, rotation = np.linalg.eigh(centred.T * basis.shares @ centred)
        rotation = rotation[:, variances >= 1e-3 * variances[-1]][:, -count:]
    return rotation / (basis.spread(table @ rotation) + 1e-9)

"""The recipes of the views, and the features that each one starts from."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from nearkin.auto.additive import AdditiveModel
from nearkin.auto.basis import ColumnBasis
from nearkin.auto.curves import CurveBlock, Curves, Knots

MARKED_LEVELS = 12  # a category's commonest levels get a feature each
MARK_WEIGHT, AXIS_WEIGHT = 0.7, 2.0  # to start from; a number starts from 1


class ViewSpec(NamedTuple):
    columns: Literal["z", "tamed", "effect"]  # how a column appears; "effect" is its additive curve
    axes: bool  # whether the additive model's prediction is a feature too
    smooth: bool
    informed: bool = False  # whether the additive model sets the starting weights


VIEW_SPECS = (
    ViewSpec("z", axes=False, smooth=False),
    ViewSpec("tamed", axes=True, smooth=False),
    ViewSpec("tamed", axes=True, smooth=True),
    ViewSpec("effect", axes=True, smooth=True, informed=True),
)


@dataclass(frozen=True)
class ViewFeatures:
    """Each column's own features, then the additive model's axes."""

    smooth: bool
    knots: Knots
    blocks: list[CurveBlock]
    start: np.ndarray  # the weights to start from
    idle: np.ndarray  # whether a feature's column seems unrelated to the target
    loo_correction: np.ndarray  # (queries, features): what a query's own group adds to its point
    owners: np.ndarray  # the column of each feature before the axes
    effect_shares: np.ndarray  # each column's part in the axes

    @classmethod
    def of(
        cls, spec: ViewSpec, knots: Knots, shapes: list[ColumnBasis], additive: AdditiveModel
    ) -> "ViewFeatures":
        effects = additive.spreads + 1e-30
        priors = np.sqrt(effects / effects.mean() + 0.1) ** spec.informed
        blocks: list[CurveBlock] = []
        start: list[float] = []
        owners: list[int] = []
        idle: list[bool] = []
        loo_corrections: list[tuple[int, np.ndarray]] = []
        for j, (shape, curve) in enumerate(zip(shapes, additive.tables, strict=True)):
            tables = []
            if spec.columns != "effect":
                tables = [
                    (getattr(shape, spec.columns), 1.0),
                    (shape.marks[:, :MARKED_LEVELS], MARK_WEIGHT),
                ]
            if not tables or shape.has_more_levels(MARKED_LEVELS):
                turn = _main_axes(shape, curve, 3 if shape.is_category else 2)
                loo_corrections.append((len(start), additive.loo_correction[:, j] @ turn))
                tables.insert(0, (curve @ turn, MARK_WEIGHT if shape.is_category else 1.0))
            for table, weight in tables:
                if width := table.shape[1]:
                    blocks.append(CurveBlock(shape.column, len(start), table))
                    start += [weight * priors[j]] * width
                    owners += [shape.column] * width
                    idle += [additive.idle[j]] * width
        if spec.axes or not start:
            unit = 1 / (additive.spread + 1e-6)
            blocks += [
                CurveBlock(s.column, len(start), t * unit)
                for s, t in zip(shapes, additive.tables, strict=True)
            ]
            loo_corrections.append((len(start), additive.loo_correction.sum(axis=1) * unit))
            start += [AXIS_WEIGHT] * additive.loo_correction.shape[2]
            idle += [False] * additive.loo_correction.shape[2]

        loo_correction = np.zeros((len(additive.loo_correction), len(start)), np.float32)
        for first, moves in loo_corrections:
            loo_correction[:, first : first + moves.shape[1]] = moves
        shares = np.bincount([s.column for s in shapes], effects / effects.sum(), len(knots))
        return cls(
            spec.smooth,
            knots,
            blocks,
            np.array(start),
            np.array(idle),
            loo_correction,
            np.array(owners, np.int64),
            shares,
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

    def column_shares(self, strengths: np.ndarray) -> np.ndarray:
        own = np.bincount(self.owners, strengths[: len(self.owners)], len(self.knots))
        return (own + strengths[len(self.owners) :].sum() * self.effect_shares) / (
            strengths.sum() or 1
        )


def _main_axes(shape: ColumnBasis, table: np.ndarray, most: int) -> np.ndarray:
    """The turn that gives a table's strongest directions, with a spread of 1 in all."""
    turn = np.eye(table.shape[1])
    if len(turn) > 1:
        centred = shape.centred(table)
        energies, turn = np.linalg.eigh(centred.T * shape.shares @ centred)
        turn = turn[:, energies >= 1e-3 * energies[-1]][:, -most:]
    return turn / (shape.spread(table @ turn) + 1e-9)

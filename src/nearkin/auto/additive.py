"""An additive model of the target (Hastie and Tibshirani, 1990), whose terms are coordinates.

It makes no prediction itself. When a training row is a query, the terms are corrected to what they
would be without its group, so that its target cannot leak into the tuning.
"""

from dataclasses import dataclass

import numpy as np

from nearkin.auto.basis import FITTED_LEVELS, ColumnBasis
from nearkin.auto.curves import CurveBlock, Curves, Knots
from nearkin.auto.ridge import Ridge
from nearkin.metric_learning.sample import LooSample

MAX_COEFFICIENTS = 600  # columns get fewer splines to stay near this
MAX_SPLINES = 8
MAX_AXES = 8
SPLINE_PRIOR = 0.5
LONE_EVIDENCE, JOINT_EVIDENCE = 9.0, 6.0  # squared z-scores that noise seldom reaches
LEVEL_PENALTIES = (np.inf, *2.0 ** np.arange(7, -3, -1))  # inf is first, so that a tie adds none


@dataclass(frozen=True)
class AdditiveModel:
    tables: list[np.ndarray]  # for each column, its term: (knots + 1, axes)
    # (queries, columns, axes): each term, less the same term fitted without the query's group
    loo_correction: np.ndarray
    spreads: np.ndarray  # of each curve
    spread: float  # of their sum
    idle: np.ndarray  # columns that show nothing, alone or beside the others


@dataclass(frozen=True)
class _Records:
    """The rows, merged where they share both their cells and their group."""

    cells: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    groups: np.ndarray
    queried: np.ndarray  # the record of each query

    @classmethod
    def of(cls, sample: LooSample) -> "_Records":
        uniques = sample.uniques
        starts = np.r_[True, uniques.member_groups[1:] != uniques.member_groups[:-1]]
        starts[uniques.spans["first"]] = True
        firsts, masses = np.flatnonzero(starts), uniques.members["weight"] / sample.mean_weight
        weights = np.add.reduceat(masses, firsts)
        sums = np.add.reduceat(sample.targets(uniques.member_rows) * masses[:, None], firsts)
        record_of = np.empty(len(sample.training.cells), np.int64)
        record_of[uniques.member_rows] = np.cumsum(starts) - 1
        groups = np.unique(uniques.member_groups[firsts], return_inverse=True)[1]
        cells = sample.training.cells[uniques.member_rows[firsts]]
        return cls(
            cells, sums / weights[:, None], weights / weights.mean(), groups, record_of[sample.rows]
        )


def fit_additive(
    sample: LooSample, whole: LooSample, knots: Knots, bases: list[ColumnBasis]
) -> AdditiveModel:
    """Fit on the sample's rows, and the levels of large categories on the whole table's."""
    records = _Records.of(sample)
    splines = min(MAX_SPLINES, min(MAX_COEFFICIENTS, 2 * len(records.cells)) // len(bases) - 2)
    parts = [
        part
        for basis in bases
        for part in (_linear_terms(basis, splines >= 0), SPLINE_PRIOR**0.5 * basis.splines(splines))
    ]
    designs = [np.hstack(parts[at : at + 2]) for at in range(0, len(parts), 2)]
    widths = [terms.shape[1] for terms in designs]
    firsts = np.cumsum(widths) - widths
    blocks = map(CurveBlock, (basis.column for basis in bases), firsts, designs)
    design = Curves.of(knots, list(blocks))(records.cells, sample.n_jobs).astype(np.float64)

    ridge = Ridge(design, records.targets, records.weights)
    if records.groups.max() + 1 == len(design):
        part_of = np.repeat(np.arange(len(parts)), [part.shape[1] for part in parts])
        coefficients, loo_correction = ridge.fit_rows(part_of, records.queried, firsts)
    else:
        coefficients, loo_correction = ridge.fit_groups(records.groups, records.queried, firsts)
    variances, axes = np.linalg.eigh(coefficients.T @ ridge.gram @ coefficients)
    axes = axes[:, variances >= 1e-3 * variances[-1]][:, ::-1][:, :MAX_AXES]
    tables = [
        terms @ coefficients[first : first + width] @ axes
        for terms, first, width in zip(designs, firsts, widths, strict=True)
    ]
    loo_corrections = loo_correction(axes)
    _add_target_encodings(tables, loo_corrections, whole, knots, bases, axes)
    spreads = [basis.spread(table) for basis, table in zip(bases, tables, strict=True)]
    variances = _sum_of(tables, knots, bases)(sample.query_cells).var(axis=0)
    alone = np.maximum.reduceat(ridge.lone_evidence(), firsts)
    beside = np.square(spreads) * len(design) / ridge.noise(coefficients)
    idle = (alone < 1 + LONE_EVIDENCE / len(axes) ** 0.5) & (beside < JOINT_EVIDENCE)
    return AdditiveModel(
        tables, loo_corrections, np.array(spreads), float(np.sqrt(variances.sum())), idle
    )


def _sum_of(tables: list[np.ndarray], knots: Knots, bases: list[ColumnBasis]) -> Curves:
    return Curves.of(
        knots, [CurveBlock(s.column, 0, t) for s, t in zip(bases, tables, strict=True)]
    )


def _linear_terms(basis: ColumnBasis, both_scales: bool) -> np.ndarray:
    """The part of a column's basis without splines, which is never empty."""
    lines = (
        0.7 * np.hstack([basis.z, basis.z_rank])
        if both_scales and len(basis.knots) > 2
        else basis.z_rank
    )
    terms = np.hstack([lines, basis.one_hot])
    return terms if terms.size else np.zeros((len(terms), 1))


def _add_target_encodings(
    tables: list[np.ndarray],
    loo_correction: np.ndarray,
    sample: LooSample,
    knots: Knots,
    bases: list[ColumnBasis],
    axes: np.ndarray,
) -> None:
    """Add to each level of a large category the shrunken mean of its rows' residuals."""
    large = [j for j, s in enumerate(bases) if s.has_more_levels(FITTED_LEVELS)]
    if not large:
        return
    training, queried = sample.training, sample.rows
    weights = training.weights / sample.mean_weight
    residuals = sample.targets(slice(None), axes) - _sum_of(tables, knots, bases)(
        training.cells, sample.n_jobs
    )
    for j in large:
        lines = bases[j].lines(training.cells[:, bases[j].column])
        own = np.unique(training.groups * len(bases[j].shares) + lines, return_inverse=True)[1]
        moments = np.column_stack([weights, weights[:, None] * residuals])
        totals = _sums(lines, moments, len(bases[j].shares))
        others = totals[lines[queried]] - _sums(own, moments, 0)[own[queried]]
        wanted = residuals[queried] + loo_correction.sum(axis=1)
        errors = [
            sample.importance @ ((wanted - _shrunken(others, penalty)) ** 2).sum(axis=1)
            for penalty in LEVEL_PENALTIES
        ]
        penalty = LEVEL_PENALTIES[np.argmin(errors)]
        effects = _shrunken(totals, penalty)
        tables[j] += effects
        loo_correction[:, j] += effects[lines[queried]] - _shrunken(others, penalty)
        residuals -= effects[lines]


def _sums(keys: np.ndarray, values: np.ndarray, length: int) -> np.ndarray:
    return np.column_stack([np.bincount(keys, column, length) for column in values.T])


def _shrunken(moments: np.ndarray, penalty: float) -> np.ndarray:
    return moments[:, 1:] / (moments[:, :1] + penalty)

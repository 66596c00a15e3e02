"""Builds the plain view in which small, isolated classes are found."""

from dataclasses import replace

import numpy as np

from nearkin.auto.basis import ColumnBasis, column_bases
from nearkin.auto.candidates import K
from nearkin.auto.curves import MIN_TYPICAL_DISTANCE, CurveBlock, Curves
from nearkin.auto.isolation import isolated
from nearkin.auto.kriging import View
from nearkin.metric_learning.sample import LooSample
from nearkin.neighbors.index import SearchOptions
from nearkin.table.scaling import measure

USUAL_RANK = 8  # the usual distance between neighbours is the median distance to this one
PROBES = 256
LEVEL_FEATURES = 8
FARTHEST = 1e6  # interquartile ranges; float32 must hold the squares


def isolation_view(level_counts: np.ndarray, sample: LooSample, whole: LooSample) -> View | None:
    """None if no small class lies apart from the others."""
    uniques = whole.uniques
    classes, k = uniques.totals["output"], min(K + 1, len(uniques))
    small = np.bincount(classes)[classes] < k
    if uniques.n_outputs == 1 or not small.any():
        return None
    knots, bases = column_bases(level_counts, sample.training)
    blocks, first = [], 0
    for basis in bases:
        table = _plain_table(basis, sample.unique_cells[:, basis.column])
        blocks.append(CurveBlock(basis.column, first, table))
        first += table.shape[1]
    view = View(replace(Curves.of(knots, blocks), salt=1), True, k, 0.0, 1.0)
    index = view.index(whole.training, uniques, SearchOptions(n_jobs=whole.n_jobs))

    rank = min(USUAL_RANK, len(uniques) // 4 + 1, len(uniques) - 1)
    distances = index.searcher.query(view.curves(whole.query_cells[:PROBES]), rank + 1)[0]
    view = replace(
        view, typical_distance=max(float(np.median(distances[:, rank])), MIN_TYPICAL_DISTANCE)
    )
    unique_of = np.repeat(
        np.arange(len(uniques)), uniques.spans["last_total"] - uniques.spans["first_total"]
    )
    asked = unique_of[small]
    if len(asked) > len(sample.uniques):  # too many to try
        return view
    return view if isolated(view, index, whole.unique_cells[asked]).shares.any() else None


def _plain_table(basis: ColumnBasis, cells: np.ndarray) -> np.ndarray:
    """A number on a robust scale, unclipped. Levels are random points, each about 1 apart."""
    if basis.is_category:
        size = len(basis.shares), LEVEL_FEATURES
        points = np.random.default_rng(basis.column).normal(size=size)
        return points / (2**0.5 * np.linalg.norm(points, axis=1, keepdims=True))
    centre, spread, _ = measure(cells[~np.isnan(cells)].astype(np.float64), "robust")
    with np.errstate(over="ignore"):
        line = np.clip((basis.knots - centre) / (spread or 1), -FARTHEST, FARTHEST)
    return np.append(line, 0)[:, None]

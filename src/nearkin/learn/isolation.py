"""Builds the plain view in which small, isolated classes are found."""

from dataclasses import replace

import numpy as np

from nearkin.learn.shapes import Shape, shapes_of
from nearkin.learn.study import Study
from nearkin.learn.views import K
from nearkin.model.isolation import isolated
from nearkin.model.kriging import View
from nearkin.model.space import Engine, Space
from nearkin.schema.curves import LOT_SIZE, Block, Curves
from nearkin.schema.scaling import measure
from nearkin.schema.schema import Schema

USUAL_RANK = 8  # the usual distance between neighbours is the median distance to this one
PROBES = 256
LEVEL_FEATURES = 8
FARTHEST = 1e6  # interquartile ranges; float32 must hold the squares


def isolation_views(schema: Schema, study: Study, whole: Study) -> list[View]:
    """The view, or none if no small class lies apart from the others."""
    sites = whole.sites
    classes, k = sites.totals["slot"], min(K + 1, len(sites))
    small = np.bincount(classes)[classes] < k
    if sites.slots == 1 or not small.any():
        return []
    knots, shapes = shapes_of(schema, study.training)
    blocks, first = [], 0
    for shape in shapes:
        table = _plain_table(shape, study.site_cells[:, shape.column])
        blocks.append(Block(shape.column, first, table))
        first += table.shape[1]
    view = View(replace(Curves.of(knots, blocks), salt=1), True, k, 0.0, 1.0)
    space = Space(
        whole.training, view.curves, view.metric, None, Engine(n_jobs=whole.n_jobs), sites
    )

    rank = min(USUAL_RANK, len(sites) // 4 + 1, len(sites) - 1)
    distances = space.searcher.query(view.curves(whole.query_cells[:PROBES]), rank + 1)[0]
    view = replace(view, typical_distance=max(float(np.median(distances[:, rank])), 100 * LOT_SIZE))
    site_of = np.repeat(
        np.arange(len(sites)), sites.spans["last_total"] - sites.spans["first_total"]
    )
    asked = site_of[small]
    if len(asked) > len(study.sites):  # too many to try
        return [view]
    return [view] if isolated(view, space, whole.site_cells[asked]).shares.any() else []


def _plain_table(shape: Shape, cells: np.ndarray) -> np.ndarray:
    """A number on a robust scale, unclipped. Levels are random points, each about 1 apart."""
    if shape.is_category:
        size = len(shape.shares), LEVEL_FEATURES
        points = np.random.default_rng(shape.column).normal(size=size)
        return points / (2**0.5 * np.linalg.norm(points, axis=1, keepdims=True))
    centre, spread, _ = measure(cells[~np.isnan(cells)].astype(np.float64), "robust")
    with np.errstate(over="ignore"):
        line = np.clip((shape.knots - centre) / (spread or 1), -FARTHEST, FARTHEST)
    return np.append(line, 0)[:, None]

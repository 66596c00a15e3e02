"""Splits the distance from a query to its neighbours among the columns."""

from collections.abc import Iterator

import numpy as np

from nearkin.neighbors.index import EmbeddedIndex
from nearkin.search.metrics import METRICS

BATCH_CELLS = 1 << 19


def column_distances(index: EmbeddedIndex, cells: np.ndarray, k: int) -> np.ndarray:
    """Each cell's part in the mean distance to the k nearest rows, under a classic metric."""
    return distance_parts(index, cells, *index.nearest_rows(cells, k))


def distance_parts(
    index: EmbeddedIndex, cells: np.ndarray, distances: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """Each cell's part in the mean of a query's line of distances, which are to these rows."""
    metric, embed, k = METRICS[index.metric], index.embed, rows.shape[1]
    needed, rows = np.unique(rows, return_inverse=True)
    points = embed(index.training.cells[needed])
    parts, sources = np.zeros(cells.shape), embed.sources
    for batch in batches(len(cells), k * cells.shape[1]):
        ours, theirs = embed(cells[batch])[:, None], points[rows[batch]]
        gaps = np.abs(ours - theirs)
        if embed.mismatch is not None:
            gaps = np.where(embed.mismatch > 0, np.sign(gaps) * embed.mismatch, gaps)
        if metric.unit_length:
            gaps = _unit_gaps(ours, theirs, embed.mismatch)
        if metric.name == "haversine":  # the roots of the two terms of its formula
            gaps = np.abs(np.sin(gaps / 2))
            gaps[..., 1] *= np.sqrt(np.abs(np.cos(ours[..., 0]) * np.cos(theirs[..., 0])))
        gaps = np.nan_to_num(gaps[..., : len(sources)])  # Gower's distance skips a missing cell
        shares = norm_shares(gaps, metric.exponent(index.p))
        np.add.at(parts[batch].T, sources, np.mean(shares * distances[batch, :, None], axis=1).T)
    return parts


def norm_shares(gaps: np.ndarray, power: float) -> np.ndarray:
    """Each gap's share of their norm. They are not negative."""
    largest = gaps.max(axis=-1, keepdims=True, initial=0)
    return shares_of((gaps / np.where(largest, largest, 1)) ** power)


def batches(count: int, cells_each: int) -> Iterator[slice]:
    step = max(1, BATCH_CELLS // cells_each)
    return (slice(start, start + step) for start in range(0, count, step))


def _unit_gaps(ours: np.ndarray, theirs: np.ndarray, mismatch: np.ndarray | None) -> np.ndarray:
    """The gaps between points scaled to length 1, where each known level has an axis."""
    heights = np.zeros(ours.shape[-1]) if mismatch is None else mismatch / np.sqrt(2)
    a, b = (np.where(heights, (points >= 0) * heights, points) for points in (ours, theirs))
    a, b = (np.sign(points) * np.sqrt(norm_shares(np.abs(points), 2)) for points in (a, b))
    return np.where((heights > 0) & (ours != theirs), np.hypot(a, b), np.abs(a - b))


def shares_of(parts: np.ndarray) -> np.ndarray:
    """Each line divided by its sum, unless that is 0."""
    totals = parts.sum(axis=-1, keepdims=True)
    return parts / np.where(totals, totals, 1)

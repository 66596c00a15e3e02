"""Slow and obvious nearest neighbours, to hold the search to. Imports nothing from nearkin."""

import numpy as np


def distances_to(points, query, metric="euclidean", p=None, mismatch=None):
    """The distance from one query to every row."""
    points, query = np.asarray(points, np.float64), np.asarray(query, np.float64)
    if metric == "hamming":
        return (points != query).sum(axis=1) / len(query)
    if metric == "cosine":
        lengths = np.sqrt((points**2).sum(axis=1)) * np.sqrt((query**2).sum())
        return 1 - (points * query).sum(axis=1) / np.where(lengths > 0, lengths, 1)
    if metric == "jaccard":
        either = ((points != 0) | (query != 0)).sum(axis=1)
        return ((points != 0) != (query != 0)).sum(axis=1) / np.maximum(either, 1)
    if metric == "inner_product":
        return -(points * query).sum(axis=1)
    if metric == "haversine":
        north, east = np.sin((points - query) / 2).T
        inside = north**2 + np.cos(points[:, 0]) * np.cos(query[0]) * east**2
        return 2 * np.arcsin(np.sqrt(np.minimum(inside, 1)))
    gaps = np.abs(points - query)
    if mismatch is not None:
        gaps = np.where((mismatch > 0) & (gaps > 0), mismatch, gaps)
    if metric == "masked":
        shared = (~np.isnan(gaps if mismatch is None else gaps[:, mismatch >= 0])).sum(axis=1)
        with np.errstate(all="ignore"):
            return np.sqrt(len(query) / shared * np.nansum(gaps**2, axis=1))
    if metric == "manhattan":
        return gaps.sum(axis=1)
    if metric == "chebyshev":
        return gaps.max(axis=1)
    # Dividing by a power of two changes no digit, and keeps the powers in range.
    unit = 2.0 ** np.frexp(gaps.max(axis=1))[1]
    if metric == "euclidean":
        return np.sqrt(((gaps / unit[:, None]) ** 2).sum(axis=1)) * unit
    return ((gaps / unit[:, None]) ** p).sum(axis=1) ** (1 / p) * unit


def dense_from_csr(values, columns, starts, width):
    """The table that these arrays stand for. A row's columns may be in any order, and repeat."""
    table = np.zeros((len(starts) - 1, width))
    for row in range(len(table)):
        for at in range(starts[row], starts[row + 1]):
            table[row, columns[at]] += values[at]
    return table


def nearest(points, queries, k, **metric):
    """(distances, rows) of the k nearest, by distance and then by row."""
    everything = np.array([distances_to(points, query, **metric) for query in queries])
    rows = np.argsort(everything, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(everything, rows, axis=1), rows


def within(points, query, r, **metric):
    """(distances, rows) of the rows within r of one query."""
    everything = distances_to(points, query, **metric)
    rows = np.argsort(everything, kind="stable")[: (everything <= r).sum()]
    return everything[rows], rows


def donors(points, queries, k, mismatch=None):
    """For each missing cell of the queries, the k nearest rows that have its column."""
    cells = np.argwhere(np.isnan(queries))
    distances, rows = np.full((len(cells), k), np.inf), np.full((len(cells), k), -1)
    for cell, (query, column) in enumerate(cells):
        everything = distances_to(points, queries[query], "masked", mismatch=mismatch)
        usable = np.flatnonzero(~np.isnan(everything) & ~np.isnan(points[:, column]))
        best = usable[np.argsort(everything[usable], kind="stable")[:k]]
        distances[cell, : len(best)], rows[cell, : len(best)] = everything[best], best
    return distances, rows

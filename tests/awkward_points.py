"""Seeded tables of the kinds that trip a nearest-neighbour search."""

import numpy as np


def _clusters(rng, rows, columns):
    centres = rng.normal(size=(5, columns))
    return centres[rng.integers(5, size=rows)] + 1e-9 * rng.normal(size=(rows, columns))


def _outliers(rng, rows, columns):
    points = rng.normal(size=(rows, columns))
    points[0], points[-1] = 1e30, -1e12
    return points


def _duplicates(rng, rows, columns):
    points = rng.normal(size=(rows, columns))
    repeated = rng.random(rows) < 0.9
    points[repeated] = points[rng.integers(3, size=repeated.sum())]
    return points


def _low_rank(rng, rows, columns):
    axes = rng.normal(size=(4, columns))
    return rng.normal(size=(rows, 4)) @ axes + 0.01 * rng.normal(size=(rows, columns))


def _normal_times(factor):
    return lambda rng, *shape: rng.normal(size=shape) * factor


KINDS = {
    "normal": _normal_times(1),
    "tiny": _normal_times(1e-150),
    "huge": _normal_times(1e150),
    "squares underflow": _normal_times(1e-200),
    "squares overflow": _normal_times(1e200),
    "offset": lambda rng, *shape: 1.7e9 + rng.normal(size=shape),
    "unequal spread": lambda rng, *shape: rng.normal(size=shape) * np.logspace(-6, 3, shape[1]),
    "mixed magnitudes": lambda rng, rows, columns: (
        rng.normal(size=(rows, columns)) * 10.0 ** rng.integers(-150, 150, size=(rows, 1))
    ),
    "heavy tails": lambda rng, *shape: rng.standard_cauchy(shape),
    "sorted": lambda rng, *shape: np.sort(rng.normal(size=shape), axis=0),
    "ties": lambda rng, *shape: rng.integers(3, size=shape).astype(float),
    "tenths": lambda rng, *shape: rng.integers(6, size=shape) / 10,
    "constant": lambda rng, *shape: np.full(shape, 2.5),
    "tight clusters": _clusters,
    "outliers": _outliers,
    "duplicates": _duplicates,
    "low rank": _low_rank,
}


def points_and_queries(kind, rows, columns, queries=19, seed=0):
    """Some queries are stored rows, and the others are new."""
    rng = np.random.default_rng(seed)
    table = KINDS[kind](rng, rows + queries, columns)
    new = table[rows:].copy()
    new[::4] = table[rng.integers(rows, size=len(new[::4]))]
    return table[:rows], new

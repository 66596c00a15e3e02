"""Imputation, one cell at a time."""

import math
import statistics

import naive
import numpy as np


def impute(rows, queries, k, weighting="distance_squared", categories=()):
    """The queries as lists, with each missing cell filled from the rows."""
    width = len(rows[0])
    seen = [[row[j] for row in rows if not naive.is_missing(row[j])] for j in range(width)]
    varying = [j for j in range(width) if len(set(seen[j])) > 1]
    spread = {j: statistics.pstdev(seen[j]) for j in varying if j not in categories}

    def distance(a, b):
        shared = [j for j in varying if not naive.is_missing(a[j]) and not naive.is_missing(b[j])]
        gaps = [a[j] != b[j] if j in categories else (a[j] - b[j]) / spread[j] for j in shared]
        return math.sqrt(sum(gap**2 for gap in gaps) / len(shared)) if shared else math.inf

    def value(query, j):
        if not naive.is_missing(query[j]) or not seen[j]:
            return query[j]
        distances = np.array([distance(query, row) for row in rows if not naive.is_missing(row[j])])
        if np.isinf(distances).all():
            commonest = min(statistics.multimode(seen[j]))
            return commonest if j in categories else statistics.fmean(seen[j])
        if j in categories:
            levels = np.unique(seen[j])
            return naive.predict(distances, np.array(seen[j]), k, weighting, classes=levels)[1]
        return naive.predict(distances, np.array(seen[j]), k, weighting)

    return [[value(query, j) for j in range(width)] for query in queries]

"""Linear models of sparse 0/1 features, one in each lane of a vector.

Every table has a line of LANES values for each row or feature. Fetching a line is the main cost, so
the models of all the folds take about as long as one would in scikit-learn.
"""

import numpy as np

from nearkin.kernels.jit.compile import TypedKernel, inline
from nearkin.kernels.jit.spans import Ints, Longs, Out, Singles, prefetch
from nearkin.kernels.jit.vectors import full, load, maximum, minimum, store, where

LANES = 16
INTERCEPT_SCALE = 0.25  # the square of the constant feature that the intercept multiplies
LOOKAHEAD = 32  # entries


@inline
def _fetch_ahead(table: Singles, features: Ints, at: int) -> None:
    prefetch(table, features[min(at + LOOKAHEAD, len(features) - 1)] * LANES)


@TypedKernel
def sum_by_row(features: Ints, starts: Longs, table: Singles, sums: Out[Singles]) -> None:
    for row in range(len(starts) - 1):
        total = full(np.float32(0), LANES)
        for at in range(starts[row], starts[row + 1]):
            _fetch_ahead(table, features, at)
            total += load(table, features[at] * LANES, LANES)
        store(sums, row * LANES, total)


@TypedKernel
def add_by_feature(features: Ints, starts: Longs, table: Singles, sums: Out[Singles]) -> None:
    for row in range(len(starts) - 1):
        values = load(table, row * LANES, LANES)
        for at in range(starts[row], starts[row + 1]):
            _fetch_ahead(sums, features, at)
            line = features[at] * LANES
            store(sums, line, load(sums, line, LANES) + values)


@TypedKernel
def dual_coordinate_descent(
    features: Ints,
    starts: Longs,
    order: Longs,  # the rows to visit
    squares: Singles,  # of each feature's scale
    row_scales: Singles,
    row_squares: Singles,  # each row's squared length, with both scales
    targets: Singles,
    costs: Singles,  # a row's weight over the penalty; 0 leaves the row out
    margin: float,  # a target this far from 0 costs nothing to overshoot
    duals: Out[Singles],
    coefficients: Out[Singles],  # times the features' scales
    intercepts: Out[Singles],
) -> None:
    """Minimise a squared loss or squared hinge with an L2 penalty (Hsieh et al., 2008)."""
    intercept = load(intercepts, 0, LANES)
    for visit in range(len(order)):
        row = order[visit]
        own = row * LANES
        total = full(np.float32(0), LANES)
        for at in range(starts[row], starts[row + 1]):
            _fetch_ahead(coefficients, features, at)
            prefetch(squares, features[at] * LANES)
            total += load(coefficients, features[at] * LANES, LANES)
        scale, cost = load(row_scales, own, LANES), load(costs, own, LANES)
        target, old = load(targets, own, LANES), load(duals, own, LANES)
        curvature = cost * (load(row_squares, own, LANES) + INTERCEPT_SCALE) + 1
        new = old + (cost * (target - total * scale - intercept) - old) / curvature
        new = where(target >= margin, maximum(new, 0), new)
        new = where(target <= -margin, minimum(new, 0), new)
        store(duals, own, new)
        intercept += (new - old) * INTERCEPT_SCALE
        step = (new - old) * scale
        for at in range(starts[row], starts[row + 1]):
            line = features[at] * LANES
            change = step * load(squares, line, LANES)
            store(coefficients, line, load(coefficients, line, LANES) + change)
    store(intercepts, 0, intercept)

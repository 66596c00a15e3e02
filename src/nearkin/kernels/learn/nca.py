"""Gradient steps on feature weights, so that a soft vote of fixed neighbours predicts each query.

The lanes of a vector hold one query's neighbours.
"""

from typing import Any, NamedTuple

import numpy as np

from nearkin.kernels.jit.compile import TypedKernel, inline, kernel, routine
from nearkin.kernels.jit.spans import Doubles, Longs, Out, Singles, part
from nearkin.kernels.jit.vectors import full, least, load, multiply_add, square_root, store, total

NEIGHBOURS = 32


class NcaBatch(NamedTuple):
    gaps: Singles  # (queries, features, NEIGHBOURS): differences, or their squares
    residuals: Singles  # (queries, targets, NEIGHBOURS): each neighbour's target less the query's
    masses: Singles  # (queries, NEIGHBOURS)
    importance: Doubles  # (queries,), 1 on average
    squared: bool


class AdamState(NamedTuple):
    logs: Doubles  # of the weights
    momentum: Doubles
    mean_square: Doubles
    weights: Singles  # raised to the metric's power
    gradients: Singles  # (features, NEIGHBOURS)

    @classmethod
    def starting_at(cls, logs: np.ndarray) -> "AdamState":
        singles = np.zeros(len(logs), np.float32), np.zeros(len(logs) * NEIGHBOURS, np.float32)
        return cls(logs, np.zeros_like(logs), np.zeros_like(logs), *singles)


@TypedKernel
def lay_out_gaps(
    points: Singles,
    queries: Singles,
    found: Longs,  # (queries, NEIGHBOURS)
    which: Longs,  # where each of them stands among the queries and the gaps
    is_code: Longs,  # for each feature, whether it is only equal or not
    squared: bool,
    gaps: Out[Singles],
) -> None:
    features = len(is_code)
    for line in range(len(which)):
        query = which[line] * features
        for lane in range(NEIGHBOURS):
            unique = found[line * NEIGHBOURS + lane] * features
            for j in range(features):
                gap = abs(points[unique + j] - queries[query + j])
                gap = np.float32(gap != 0) if is_code[j] else gap
                gaps[(query + j) * NEIGHBOURS + lane] = gap * gap if squared else gap


@kernel
def lay_out_targets(
    ranks: np.ndarray,
    entries: np.ndarray,
    which: np.ndarray,
    code: np.ndarray,
    centre: np.ndarray,
    residuals: np.ndarray,
) -> None:
    """Add each neighbour's mean target less `centre`, each class standing for its row of `code`."""
    for line in range(len(which)):
        for lane in range(NEIGHBOURS):
            rank = ranks[line, lane]
            for at in range(rank.first, rank.last):
                value, mass = (
                    entries[at].value / rank.weight,
                    entries[at].weight / (rank.weight * rank.rows),
                )
                for target in range(code.shape[1]):
                    coded = value * code[entries[at].output, target] - mass * centre[target]
                    residuals[which[line], target, lane] += coded


@TypedKernel
def descend(
    nca_batch: NcaBatch, state: Out[AdamState], steps: int, batch: int, rate: float, penalty: float
) -> None:
    """Adam on log(mean squared error) + penalty × the logs' squared deviations from their mean."""
    logs, features = state.logs, len(state.logs)
    level = 0.0
    for step in range(steps):
        mean = loss = 0.0
        for j in range(features):
            state.weights[j] = np.exp(logs[j] * (1 + nca_batch.squared))
            store(state.gradients, j * NEIGHBOURS, full(np.float32(0), NEIGHBOURS))
            mean += logs[j] / features
        for query in range(step * batch, (step + 1) * batch):
            loss += _add_slopes(nca_batch, state, query % len(nca_batch.importance))
        level += (loss - level) / min(step + 1, 8)
        for j in range(features):
            slope = total(_at(state.gradients, j)) * state.weights[j] / (level + 1e-6 * batch)
            slope += 2 * penalty * (logs[j] - mean)
            state.momentum[j] += (slope - state.momentum[j]) / min(step + 1, 3)
            state.mean_square[j] += (slope * slope - state.mean_square[j]) / min(step + 1, 20)
            logs[j] -= (
                rate * (1 - step / steps) * state.momentum[j] / (state.mean_square[j] ** 0.5 + 1e-9)
            )


@inline
def _at(span: Singles, position: int) -> Any:
    return load(span, position * NEIGHBOURS, NEIGHBOURS)


@routine
def _add_slopes(nca_batch: NcaBatch, state: AdamState, query: int) -> float:
    """One query's squared error, whose gradients in the weights are added to the state."""
    features, targets = len(state.logs), len(nca_batch.residuals) // len(nca_batch.masses)
    gaps = part(nca_batch.gaps, query * features * NEIGHBOURS, features * NEIGHBOURS)
    zero = full(np.float32(0), NEIGHBOURS)
    distances = zero + 1e-12
    for j in range(features):
        distances = multiply_add(_at(gaps, j), state.weights[j], distances)
    if nca_batch.squared:
        distances = square_root(distances)
    # exp(-x) as (1 + x/64)^-64, kept clear of the slow denormal range.
    shares = (zero + 1) / ((distances - least(distances)) * (1 / 64) + 1)
    for _ in range(6):
        shares = multiply_add(shares, shares, 1e-15)
    shares *= _at(nca_batch.masses, query)
    shares /= total(shares)

    blame, loss = zero, 0.0
    for target in range(targets):
        residuals = _at(nca_batch.residuals, query * targets + target)
        residual = total(shares * residuals)
        blame, loss = (
            multiply_add(residuals - residual, residual, blame),
            loss + residual * residual,
        )
    blame *= shares * (-2 * nca_batch.importance[query])
    if nca_batch.squared:
        blame /= distances
    for j in range(features):
        store(
            state.gradients,
            j * NEIGHBOURS,
            multiply_add(_at(gaps, j), blame, _at(state.gradients, j)),
        )
    return loss * nca_batch.importance[query]

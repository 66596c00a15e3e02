"""Gradient steps on feature weights, so that a soft vote of fixed neighbours predicts each query.

The lanes of a vector hold one query's neighbours.
"""

from typing import Any, NamedTuple

import numpy as np

from nearkin.kernels.compile import TypedKernel, inline, kernel, routine
from nearkin.kernels.spans import Doubles, Longs, Out, Singles, part
from nearkin.kernels.vectors import full, least, load, multiply_add, square_root, store, total

NEIGHBOURS = 32


class Lessons(NamedTuple):
    gaps: Singles  # (queries, features, NEIGHBOURS): differences, or their squares
    misses: Singles  # (queries, targets, NEIGHBOURS): each neighbour's target less the query's
    masses: Singles  # (queries, NEIGHBOURS)
    importance: Doubles  # (queries,), 1 on average
    squared: bool


class Descent(NamedTuple):
    logs: Doubles  # of the weights
    momentum: Doubles
    energy: Doubles
    weights: Singles  # raised to the metric's power
    slopes: Singles  # (features, NEIGHBOURS)

    @classmethod
    def starting_at(cls, logs: np.ndarray) -> "Descent":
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
            site = found[line * NEIGHBOURS + lane] * features
            for j in range(features):
                gap = abs(points[site + j] - queries[query + j])
                gap = np.float32(gap != 0) if is_code[j] else gap
                gaps[(query + j) * NEIGHBOURS + lane] = gap * gap if squared else gap


@kernel
def lay_out_targets(
    ranks: np.ndarray,
    entries: np.ndarray,
    which: np.ndarray,
    code: np.ndarray,
    centre: np.ndarray,
    misses: np.ndarray,
) -> None:
    """Add each neighbour's mean target less `centre`, each slot standing for its row of `code`."""
    for line in range(len(which)):
        for lane in range(NEIGHBOURS):
            rank = ranks[line, lane]
            for at in range(rank.first, rank.last):
                value, mass = (
                    entries[at].value / rank.mass,
                    entries[at].mass / (rank.mass * rank.rows),
                )
                for target in range(code.shape[1]):
                    coded = value * code[entries[at].slot, target] - mass * centre[target]
                    misses[which[line], target, lane] += coded


@TypedKernel
def descend(
    lessons: Lessons, state: Out[Descent], steps: int, batch: int, rate: float, penalty: float
) -> None:
    """Adam on log(mean squared error) + penalty × the logs' squared deviations from their mean."""
    logs, features = state.logs, len(state.logs)
    level = 0.0
    for step in range(steps):
        mean = loss = 0.0
        for j in range(features):
            state.weights[j] = np.exp(logs[j] * (1 + lessons.squared))
            store(state.slopes, j * NEIGHBOURS, full(np.float32(0), NEIGHBOURS))
            mean += logs[j] / features
        for query in range(step * batch, (step + 1) * batch):
            loss += _add_slopes(lessons, state, query % len(lessons.importance))
        level += (loss - level) / min(step + 1, 8)
        for j in range(features):
            slope = total(_at(state.slopes, j)) * state.weights[j] / (level + 1e-6 * batch)
            slope += 2 * penalty * (logs[j] - mean)
            state.momentum[j] += (slope - state.momentum[j]) / min(step + 1, 3)
            state.energy[j] += (slope * slope - state.energy[j]) / min(step + 1, 20)
            logs[j] -= (
                rate * (1 - step / steps) * state.momentum[j] / (state.energy[j] ** 0.5 + 1e-9)
            )


@inline
def _at(span: Singles, position: int) -> Any:
    return load(span, position * NEIGHBOURS, NEIGHBOURS)


@routine
def _add_slopes(lessons: Lessons, state: Descent, query: int) -> float:
    """One query's squared error, whose slopes in the weights are added to the state."""
    features, targets = len(state.logs), len(lessons.misses) // len(lessons.masses)
    gaps = part(lessons.gaps, query * features * NEIGHBOURS, features * NEIGHBOURS)
    zero = full(np.float32(0), NEIGHBOURS)
    distances = zero + 1e-12
    for j in range(features):
        distances = multiply_add(_at(gaps, j), state.weights[j], distances)
    if lessons.squared:
        distances = square_root(distances)
    # exp(-x) as (1 + x/64)^-64, kept clear of the slow denormal range.
    shares = (zero + 1) / ((distances - least(distances)) * (1 / 64) + 1)
    for _ in range(6):
        shares = multiply_add(shares, shares, 1e-15)
    shares *= _at(lessons.masses, query)
    shares /= total(shares)

    blame, loss = zero, 0.0
    for target in range(targets):
        misses = _at(lessons.misses, query * targets + target)
        miss = total(shares * misses)
        blame, loss = multiply_add(misses - miss, miss, blame), loss + miss * miss
    blame *= shares * (-2 * lessons.importance[query])
    if lessons.squared:
        blame /= distances
    for j in range(features):
        store(state.slopes, j * NEIGHBOURS, multiply_add(_at(gaps, j), blame, _at(state.slopes, j)))
    return loss * lessons.importance[query]

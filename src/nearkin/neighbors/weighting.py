"""The weight of each rank."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from nearkin.kernels.learn.ranks import TIE
from nearkin.utils.errors import InputError

Weighting = str | Callable[[np.ndarray], np.ndarray]

POWERS = {"distance": 1, "distance_squared": 2}
KERNELS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "triangular": lambda u: 1 - u,
    "epanechnikov": lambda u: 1 - u**2,
    "gaussian": lambda u: np.exp(-(u**2) / 2),
}
WEIGHTINGS = ("uniform", "geometric", *POWERS, *KERNELS)


def depends_on_k(weighting: Weighting) -> bool:
    return callable(weighting) or weighting in KERNELS


def rank_weights(weighting: Weighting, q: float, k: int, ranks: np.ndarray) -> np.ndarray:
    """Weights of the first k ranks: a row for each query, or one row that serves them all."""
    if weighting in ("uniform", "geometric"):
        return _geometric(q if weighting == "geometric" else 1.0, k)
    every = ranks["distance"]
    distances = np.ascontiguousarray(every[:, :k])
    with np.errstate(divide="ignore", invalid="ignore"):
        if callable(weighting):
            weights = _custom(weighting, distances)
        elif weighting in POWERS:
            weights = _inverse(distances, POWERS[weighting])
        else:
            beyond = np.where(every > distances[:, -1:], every, np.inf).min(axis=1, keepdims=True)
            weights = KERNELS[weighting](distances / beyond)
    return np.where(distances < np.inf, weights, 0.0)  # a rank that no row fills is at infinity


def radius_weights(weighting: Weighting, q: float, radius: float, ties: np.ndarray) -> np.ndarray:
    """Where each rank is a whole tie: the summed weight of its rows, or 0 beyond the radius."""
    distances = ties["distance"][:, :-1]
    rows = np.where(distances <= radius, ties["rows"][:, :-1], 0.0)
    if weighting == "uniform" or (weighting == "geometric" and q == 1):
        return rows
    if weighting == "geometric":  # a sum of consecutive powers
        rate = np.log(q)
        return np.exp(rate * (rows.cumsum(axis=1) - rows)) * np.expm1(rate * rows) / np.expm1(rate)
    with np.errstate(divide="ignore", invalid="ignore"):
        if callable(weighting):
            weights = np.zeros(rows.shape)
            for query in np.flatnonzero(rows[:, 0]):  # one at a time, as their lengths differ
                counts = rows[query][rows[query] > 0].astype(np.int64)
                own = _custom(weighting, distances[query, : len(counts)].repeat(counts)[None])[0]
                weights[query, : len(counts)] = np.add.reduceat(own, counts.cumsum() - counts)
            return weights
        if weighting in POWERS:
            weights = _inverse(distances, POWERS[weighting])
        else:  # a little wider, so that rows at the radius still vote if they are the only ones
            weights = KERNELS[weighting](distances / (radius * (1 + TIE) or 1))
        return np.where(rows, weights * rows, 0.0)


def _inverse(distances: np.ndarray, power: int) -> np.ndarray:
    """Relative to the nearest: no overflow, and zero distances take the whole vote."""
    return np.where(distances == 0, 1, distances[:, :1] / distances) ** power


@lru_cache(maxsize=256)
def _geometric(q: float, k: int) -> np.ndarray:
    return q ** np.arange(k, dtype=np.float64)[None]


def _custom(function: Callable[[np.ndarray], np.ndarray], distances: np.ndarray) -> np.ndarray:
    weights = np.asarray(function(distances.copy()), dtype=np.float64, order="C")
    if weights.shape != distances.shape:
        raise InputError(
            f"The weights function returned the shape {weights.shape} for distances of shape "
            f"{distances.shape}."
        )
    weights = np.where(distances < np.inf, weights, 0.0)
    if not (weights >= 0).all():
        raise InputError("The weights function returned a negative weight, or NaN.")
    infinite = np.isinf(weights)
    weights = np.where(infinite.any(axis=1, keepdims=True), infinite, weights)  # as 1/d does at 0
    largest = weights.max(axis=1, keepdims=True)
    if not largest[distances[:, 0] < np.inf].all():
        raise InputError("The weights function gave zero weight to every neighbour of a query.")
    return weights / largest

"""The table of metrics. What the rest of the package knows about one is in its entry.

"precomputed" is also a form of input, so the code that reads or stores rows asks for it by name.

To add a metric, give it a code and a branch of `measure` in kernels/search/distances.py, and an
entry in `METRICS`. docs/search.md derives the bounds.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from nearkin.kernels.search import distances
from nearkin.kernels.search.distances import CHEBYSHEV, EUCLIDEAN, MANHATTAN, MASKED
from nearkin.utils.errors import InputError
from nearkin.utils.sparse import Matrix, cell_of, values_of

LARGEST_FACTOR = 1e140  # of an inner product, so that no sum overflows


class NormBound(NamedTuple):
    """Rows at distance d lie within `stretch` × `distance_in_norm`(d) + `slack` in `norm`."""

    norm: int
    stretch: float = 1.0
    slack: float = 0.0
    ranks_alike: bool = True  # whether the norm puts rows in the order of their distances


@dataclass(frozen=True)
class Metric:
    name: str
    code: int  # its branch of `distances.measure`
    bound: Callable[[int, float, np.ndarray], NormBound]  # given the columns, p and `mismatch`
    in_index: bool = True  # whether `NeighborIndex` offers it
    in_estimators: bool = True  # whether the classic estimators do
    in_shards: bool = True  # whether `ShardedIndex` does, which builds each shard on its own

    takes_sparse: bool = False  # see `check_sparse_metric`
    takes_p: bool = False
    whitens: bool = False  # it is Euclidean once rows are whitened, and takes `metric_params`
    power: float | None = None  # the p at which Minkowski's distance is this one
    all_codes: bool = False  # every column is equal or not, as a category is
    unit_length: bool = False  # rows are scaled to length 1 first
    by_gap_pattern: bool = False  # it skips gaps, and rows with the same gaps are searched together
    embed: Callable[[np.ndarray], np.ndarray] | None = None  # the coordinates that `bound` is in
    check_rows: Callable[[Matrix, str], None] | None = None  # refuses what it cannot measure

    # For the classic estimators and the selector.
    takes_weights: bool = True  # whether `feature_weights` have a meaning
    averaged: bool = False  # a mean over the columns, and not a sum
    unscaled: bool = False  # it takes the user's own numbers, whatever `scale` is
    scale: str | None = None  # used whatever `scale` the user gives
    norm: int | None = None  # the norm of the columns' differences that it is a multiple of, if any

    def exponent(self, p: float | None) -> float:
        """The power at which columns add up: 2 for a sum of squares, infinity for a maximum."""
        if self.takes_p and p:
            return p
        return self.power or (1 if self.norm == MANHATTAN else 2)


def _within(norm: int, slack: float = 0.0) -> Callable[..., NormBound]:
    return lambda *_: NormBound(norm, slack=slack)


def _minkowski_bound(columns: int, p: float, _: np.ndarray) -> NormBound:
    """By Hölder's inequality, in the closest of the three norms."""
    norm, power = (MANHATTAN, 1) if p < 1.4 else (EUCLIDEAN, 2) if p < 4 else (CHEBYSHEV, math.inf)
    return NormBound(norm, columns ** max(0, 1 / power - 1 / p), ranks_alike=False)


def _masked_bound(columns: int, *_: Any) -> NormBound:
    return NormBound(MASKED, columns**-0.5)


def _gower_bound(_columns: int, _p: float, mismatch: np.ndarray) -> NormBound:
    weights = np.abs(mismatch)
    return NormBound(MASKED, math.sqrt(weights.max() / weights.sum()))


def _float32_sphere_bound(*_: object) -> NormBound:
    return NormBound(EUCLIDEAN, slack=2.0**-22, ranks_alike=False)


def _unit_pattern(rows: np.ndarray) -> np.ndarray:
    """Rows of length 1 that are equal wherever the given ones are not zero."""
    pattern = rows != 0
    heights = np.maximum(pattern.sum(axis=1, keepdims=True), 1) ** -0.5
    return pattern * heights.astype(np.float32)


def _on_sphere(places: np.ndarray) -> np.ndarray:
    latitude, longitude = places.T.astype(np.float64)
    radius = np.cos(latitude)
    return np.column_stack(
        [radius * np.cos(longitude), radius * np.sin(longitude), np.sin(latitude)]
    )


def _check_places(rows: Matrix, what: str) -> None:
    if rows.shape[1] != 2:
        raise InputError(
            f"The haversine metric needs two columns, latitude and longitude, not {rows.shape[1]}."
        )
    rows = rows if isinstance(rows, np.ndarray) else rows.toarray()
    limits = np.array([math.pi / 2, 2 * math.pi]) * 1.001  # a pole may be given as 1.571
    beyond = np.abs(rows) > limits
    if beyond.any():
        row, column = np.argwhere(beyond)[0]
        raise InputError(
            f"Row {row} of the {what} has the {('latitude', 'longitude')[column]} "
            f"{rows[row, column]:g}. The haversine metric takes latitude and then longitude, "
            "in radians: convert degrees with numpy.radians."
        )


def _check_factors(rows: Matrix, what: str) -> None:
    values = values_of(rows)
    if max(float(values.max(initial=0)), -float(values.min(initial=0))) > LARGEST_FACTOR:
        row, column = cell_of(rows, np.abs(values) > LARGEST_FACTOR)
        raise InputError(
            f"The {what} have {rows[row, column]:g} in row {row}, column {column}. "
            f"An inner product takes values up to {LARGEST_FACTOR:g}."
        )


def check_distances(rows: Matrix, what: str) -> None:
    if values_of(rows).min(initial=0) < 0:
        row, column = cell_of(rows, values_of(rows) < 0)
        raise InputError(
            f"The {what} have {rows[row, column]:g} in row {row}, column {column}. "
            "Negative values in data are no distances, which metric='precomputed' takes."
        )


METRICS = {
    metric.name: metric
    for metric in [
        Metric(
            "euclidean", EUCLIDEAN, _within(EUCLIDEAN), power=2, norm=EUCLIDEAN, takes_sparse=True
        ),
        Metric(
            "manhattan", MANHATTAN, _within(MANHATTAN), power=1, norm=MANHATTAN, takes_sparse=True
        ),
        Metric("chebyshev", CHEBYSHEV, _within(CHEBYSHEV), power=math.inf, norm=CHEBYSHEV),
        Metric("minkowski", distances.MINKOWSKI, _minkowski_bound, takes_p=True),
        Metric(
            "cosine",
            distances.COSINE,
            _within(EUCLIDEAN),
            unit_length=True,
            takes_sparse=True,
        ),
        Metric(
            "jaccard",
            distances.JACCARD,
            _float32_sphere_bound,
            unscaled=True,
            takes_sparse=True,
            embed=_unit_pattern,
        ),
        Metric(
            "hamming",
            distances.HAMMING,
            _within(MANHATTAN),
            all_codes=True,
            averaged=True,
            norm=MANHATTAN,
        ),
        Metric(
            "haversine",
            distances.HAVERSINE,
            _within(EUCLIDEAN, slack=1e-14),
            takes_weights=False,
            unscaled=True,
            embed=_on_sphere,
            check_rows=_check_places,
        ),
        Metric(
            "inner_product",
            distances.INNER_PRODUCT,
            _float32_sphere_bound,
            in_estimators=False,
            in_shards=False,
            takes_sparse=True,
            check_rows=_check_factors,
        ),
        # The next two have segments of their own, which use neither the code nor the bound.
        Metric(
            "mahalanobis",
            EUCLIDEAN,
            _within(EUCLIDEAN),
            in_shards=False,
            whitens=True,
            takes_weights=False,
            scale="standard",
        ),
        Metric(
            "precomputed",
            EUCLIDEAN,
            _within(EUCLIDEAN),
            in_shards=False,
            takes_weights=False,
            unscaled=True,
            takes_sparse=True,
            check_rows=check_distances,
        ),
        Metric(
            "gower",
            distances.GOWER,
            _gower_bound,
            in_index=False,
            by_gap_pattern=True,
            averaged=True,
            scale="minmax",
            norm=MANHATTAN,
        ),
        # The imputer's: Euclidean distance over the columns that both rows have.
        Metric("masked", MASKED, _masked_bound, in_index=False, in_estimators=False),
    ]
}
INDEX_METRICS = tuple(name for name, metric in METRICS.items() if metric.in_index)
ESTIMATOR_METRICS = tuple(name for name, metric in METRICS.items() if metric.in_estimators)
_BY_POWER = {metric.power: metric for metric in METRICS.values() if metric.power}
_ALIASES = {
    "l1": "manhattan",
    "cityblock": "manhattan",
    "l2": "euclidean",
    "infinity": "chebyshev",
}
# For the metrics of scikit-learn and SciPy that one of ours can stand in for.
_SUBSTITUTES = {
    "sqeuclidean": "Use 'euclidean', which finds the same rows, and square its distances",
    "seuclidean": "Use 'euclidean' on z-scores, which the estimators' scale='standard' gives",
    "correlation": "Subtract each row's mean from it, and use 'cosine' without scaling",
    "nan_euclidean": "The estimators take gaps under 'euclidean', and skip them under 'gower'",
    "dice": "Use 'jaccard', which finds the same rows",
}
_PRECOMPUTE = "For another, pass the result of sklearn.metrics.pairwise_distances as 'precomputed'"


def metric_name(given: str) -> str:
    """Our name for a metric that scikit-learn and SciPy also know by another."""
    return _ALIASES.get(given, given) if isinstance(given, str) else given


def metric_advice(metric: object) -> str:
    """What to do about a metric that is not offered."""
    substitute = _SUBSTITUTES.get(metric) if isinstance(metric, str) else None
    return substitute or _PRECOMPUTE


def equivalent_metric(metric: Metric, p: float) -> Metric:
    """The metric, or the quicker one that it equals at this p."""
    return _BY_POWER.get(p, metric) if metric.code == distances.MINKOWSKI else metric


def check_sparse_metric(metric: str, p: float | None) -> Metric:
    """Refuse a metric that takes no sparse rows, or return the one that measures them."""
    kind = equivalent_metric(METRICS[metric], 2.0 if p is None else float(p))
    if not kind.takes_sparse:
        names = "'euclidean', 'manhattan', 'cosine' or 'jaccard'"
        power = f" with p={p}" if kind.takes_p else ""
        raise InputError(
            f"A sparse matrix cannot be searched by metric={metric!r}{power}. "
            f"Use {names}, or convert it with .toarray()."
        )
    return kind


def no_params(metric_params: object) -> bool:
    return metric_params is None or (isinstance(metric_params, Mapping) and not metric_params)


def check_metric_params(metrics: Sequence[str], metric_params: object) -> None:
    """Refuse `metric_params` that all these metrics would ignore."""
    if not no_params(metric_params) and not any(METRICS[name].whitens for name in metrics):
        raise InputError(f"metric_params is only for metric='mahalanobis', not for {metrics[0]!r}.")


def check_metric(metric: Any, p: Any, known: Collection[str] = INDEX_METRICS) -> None:
    """Refuse an unknown metric, and a power that is not valid or that the metric would ignore."""
    if not isinstance(metric, str) or metric not in known:
        choices = ", ".join(map(repr, known))
        advice = f" {metric_advice(metric)}." if "precomputed" in known else ""
        raise InputError(f"metric must be one of {choices}, not {metric!r}.{advice}")
    if p is None:
        return
    if isinstance(p, bool) or not isinstance(p, Real) or not float(p) >= 1:
        raise InputError(f"p must be a number of at least 1, not {p!r}.")
    if not METRICS[metric].takes_p and METRICS[metric].power != float(p):
        raise InputError(f"p={p} has no effect with metric={metric!r}. Use metric='minkowski'.")

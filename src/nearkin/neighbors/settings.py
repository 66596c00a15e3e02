"""The classic estimators' parameters, checked, with each choice as a list of candidates."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nearkin.neighbors.index import SearchOptions
from nearkin.neighbors.problem import checked_weights
from nearkin.neighbors.weighting import WEIGHTINGS, Weighting
from nearkin.search.metrics import (
    ESTIMATOR_METRICS,
    METRICS,
    check_metric,
    check_metric_params,
    metric_advice,
    metric_name,
)
from nearkin.search.searcher import checked_algorithm
from nearkin.table.scaling import SCALES
from nearkin.table.schema import Schema
from nearkin.utils.errors import InputError
from nearkin.utils.threads import thread_count
from nearkin.utils.validation import check_k, is_count

# A vote spreads over 1 / (1 - q) rows, which about doubles at each step.
AUTO_Q = (0.5, 0.7, 0.82, 0.9, 0.95, 0.975, 0.99)
ALMOST_FLAT_Q = 0.9999  # an even vote leans to the nearer rows, and does not tie
AUTO_METRICS: list[str] = ["euclidean", "manhattan"]
K_BESIDE_RADIUS = 5  # for `kneighbors` and novelty


@dataclass(frozen=True)
class Settings:
    ks: list[int] | None  # ascending; None leaves the range to leave-one-out
    weightings: list[tuple[Weighting, float]]  # each with its q
    metrics: list[str]
    p: float | None
    scale: str | None
    feature_weights: Any
    criterion: str
    search_options: SearchOptions
    metric_params: Mapping[str, ArrayLike] | None = None
    radii: list[float] = field(default_factory=list)  # ascending; if any, they take the place of k
    outlier_label: Any = None

    @classmethod
    def parse(cls, parameters: Mapping[str, Any], classify: bool) -> "Settings":
        def candidates(name: str, valid: Callable[[Any], bool], what: str) -> list[Any] | None:
            return _candidates(name, parameters[name], valid, what)

        ks = candidates("n_neighbors", is_count, "a whole number of at least 1")
        radii = _radii(parameters.get("radius"))
        if radii and ks and len(ks) > 1:
            raise InputError("With a `radius`, there is no `n_neighbors` to choose. Drop one.")
        qs = candidates("q", lambda q: _is_real(q) and 0 < q <= 1, "above 0 and at most 1")
        # Ties are all that lets costs into a plain vote, so that vote keeps them.
        may_tie = not classify or (
            parameters["decision"] == "vote" and parameters["cost"] is not None
        )
        qs = qs or [*AUTO_Q, 1.0 if may_tie else ALMOST_FLAT_Q]
        weightings = candidates(
            "weights",
            lambda w: callable(w) or w in WEIGHTINGS,
            f"a function or one of {WEIGHTINGS}",
        )
        metrics = candidates("metric", _check_metric_name, "a metric's name")
        metrics = list(dict.fromkeys(map(metric_name, metrics or AUTO_METRICS)))
        if "precomputed" in metrics and len(metrics) > 1:
            raise InputError("`metric` cannot choose between 'precomputed' and another.")
        p = parameters["p"]
        with_p = [metric for metric in metrics if METRICS[metric].takes_p]
        if with_p and p is None:
            p = 2.0
        check_metric((with_p or metrics)[0], p, ESTIMATOR_METRICS)
        metric_params = parameters.get("metric_params")
        check_metric_params(metrics, metric_params)
        criteria = ("squared", "error") if classify else ("squared", "absolute")
        return cls(
            ks=ks and sorted(map(int, ks)),
            weightings=[
                (weighting, float(q))
                for weighting in weightings or WEIGHTINGS
                for q in (qs if weighting == "geometric" else [1])
            ],
            metrics=metrics,
            p=p and float(p),
            scale=one_of("scale", parameters["scale"], SCALES),
            feature_weights=parameters["feature_weights"],
            criterion=one_of("criterion", parameters["criterion"], criteria),
            search_options=checked_search_options(parameters["algorithm"], parameters["n_jobs"]),
            metric_params=metric_params,
            radii=radii,
            outlier_label=parameters.get("outlier_label"),
        )

    @property
    def leaves_a_choice(self) -> bool:
        extents = self.radii or self.ks
        return extents is None or len(extents) * len(self.weightings) * len(self.metrics) > 1

    def first_k(self, voters: int) -> int:
        """The k of a model for which none is chosen."""
        return self.ks[0] if self.ks else min(K_BESIDE_RADIUS, voters) if self.radii else 1

    @classmethod
    def without_target(cls, parameters: Mapping[str, Any]) -> "Settings":
        """Only the metric and the search count, and nothing is left to choose."""
        _check_metric_name(parameters["metric"])
        vote = {"n_neighbors": 1, "radius": None, "weights": "uniform", "q": 1}
        settings = cls.parse({**parameters, **vote, "criterion": "squared"}, classify=False)
        if settings.learns_weights:
            raise InputError("There is no target to learn `feature_weights` from. Give numbers.")
        return settings

    @property
    def learns_weights(self) -> bool:
        return isinstance(self.feature_weights, str) and self.feature_weights == "learn"

    def check_ks(self, voters: int) -> None:
        if self.ks:  # scikit-learn's checks look for "n_samples"
            check_k(self.ks[-1], voters, "n_neighbors", f"that can vote (n_samples = {voters})")

    def given_weights(self, schema: Schema) -> np.ndarray:
        """A weight for each column: 1 unless the user gave one."""
        given, width = self.feature_weights, schema.n_features
        if given is None or self.learns_weights:
            return np.ones(width)
        if isinstance(given, str) or not np.iterable(given):
            raise InputError(
                f"`feature_weights` must be a sequence, a mapping or 'learn', not {given!r}."
            )
        if hasattr(given, "items"):
            named = dict(given.items())
            weights = np.ones(width)
            columns = schema.find(list(named), "feature_weights")
            weights[columns] = checked_weights(list(named.values()), "feature_weights")
        else:
            weights = checked_weights(given, "feature_weights")
        if weights.shape != (width,):
            raise InputError(f"`feature_weights` has {weights.size} values, for {width} columns.")
        if not weights.any():
            raise InputError("Every value of `feature_weights` is zero.")
        return weights


def require_scaled(metrics: list[str], what: str) -> None:
    """Refuse `what` under the metrics that do not scale each column on its own."""
    for metric in metrics:
        if METRICS[metric].unscaled or METRICS[metric].whitens:
            raise InputError(f"{what} does not work with the {metric} metric. Use another.")


def checked_search_options(algorithm: Any, n_jobs: Any) -> SearchOptions:
    thread_count(n_jobs)
    return SearchOptions(checked_algorithm(algorithm), n_jobs and int(n_jobs))


def one_of(name: str, value: Any, options: tuple[Any, ...]) -> Any:
    if not isinstance(value, str | None) or value not in options:
        raise InputError(f"`{name}` must be one of {options}, not {value!r}.")
    return value


def _candidates(name: str, value: Any, valid: Callable[[Any], bool], what: str) -> list[Any] | None:
    if isinstance(value, str) and value == "auto":
        return None
    values = [value] if isinstance(value, str) or not np.iterable(value) else list(value)
    scalars = all(isinstance(item, str) or not np.iterable(item) for item in values)
    if not values or not scalars or not all(map(valid, values)):
        raise InputError(f"`{name}` must be {what}, a list of such, or 'auto', not {value!r}.")
    return list(dict.fromkeys(values))


def _radii(given: Any) -> list[float]:
    if given is None:
        return []
    values: list[Any] = [given] if isinstance(given, str) or not np.iterable(given) else list(given)
    if not values or not all(_is_real(value) and value >= 0 for value in values):
        raise InputError(f"`radius` must be a number from 0 up, or a list of such, not {given!r}.")
    return sorted(set(map(float, values)))


def _check_metric_name(metric: Any) -> bool:
    """True, or else an error that says what to use instead."""
    if not isinstance(metric, str) or metric_name(metric) not in ESTIMATOR_METRICS:
        raise InputError(
            f"`metric` must be one of {ESTIMATOR_METRICS}, not {metric!r}. {metric_advice(metric)}."
        )
    return True


def _is_real(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)

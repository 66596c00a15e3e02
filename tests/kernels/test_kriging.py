import numpy as np
import pytest
from numpy.testing import assert_allclose

from nearkin.kernels.learn.kriging import Kriging, KrigingScratch, krige
from nearkin.kernels.learn.ranks import RANK


def naive_weights(offsets, masses, smooth, signal):
    """Ordinary kriging, as one bordered system in float64."""

    def likeness(gaps):
        x = 0.4 * (gaps**2).sum(axis=-1) if smooth else 0.5 * np.abs(gaps).sum(axis=-1)
        return (1 + x / 4) ** -4

    slope = 0.5 * offsets @ offsets.T / np.mean((offsets**2).sum(axis=1))
    system = np.ones((len(masses) + 1,) * 2)
    system[:-1, :-1] = signal * (likeness(offsets[:, None] - offsets) + slope) + np.diag(1 / masses)
    system[:-1, :-1] += 1e-5 * np.diag(system.diagonal()[:-1] - 1 / masses)  # the jitter
    system[-1, -1] = 0
    return np.linalg.solve(system, np.r_[signal * likeness(offsets), 1])[:-1]


@pytest.mark.parametrize("smooth", [False, True])
@pytest.mark.parametrize(
    ("count", "k", "features"), [(1, 1, 1), (5, 7, 2), (4, 17, 20), (37, 48, 9)]
)
def test_weights_solve_the_kriging_system(count, k, features, smooth, rng):
    points, queries = (
        rng.standard_normal((60, features), "f4"),
        rng.standard_normal((count, features), "f4"),
    )
    points[:, 1::4] = 0.5  # a feature in which only the query differs
    found = np.array([rng.permutation(60)[: k + 1] for _ in range(count)])
    ranks = np.zeros((count, k + 1), RANK)
    ranks["weight"], ranks["rows"] = (
        rng.uniform(0.5, 3, ranks.shape),
        rng.integers(1, 3, ranks.shape),
    )
    ranks["distance"], ranks["first_found"] = rng.uniform(2, 4, ranks.shape), np.arange(k + 1)
    ranks["distance"][::2, 0] = 0 if k > 1 else 3
    signals, weights = np.array([0.1, 20]), np.empty((2, count, k))
    kriging = Kriging(
        k, features, smooth, typical_distance=3.0, mean_weight=2.0, duplicate_gain=4.0
    )
    krige(kriging, points, queries, found, ranks, signals, KrigingScratch.of(k, features), weights)

    ranks, found = ranks[:, :k], found[:, :k]
    masses = ranks["weight"] * ranks["rows"] / 2 * np.where(ranks["distance"], 1, 5)
    scales = np.sqrt((ranks["distance"].mean(axis=1) + 3e-3) * 3)
    offsets = (points[found] - queries[:, None]) / scales[:, None, None]
    expected = [
        [naive_weights(*case, smooth, s) for case in zip(offsets, masses, strict=True)]
        for s in signals
    ]
    assert_allclose(weights * ranks["weight"], expected, atol=2e-4)


def test_a_rank_that_no_row_fills_gets_no_weight(rng):
    points, ranks = rng.standard_normal((3, 2), "f4"), np.zeros((1, 6), RANK)
    ranks["distance"] = 1, 1, np.inf, np.inf, np.inf, np.inf
    ranks["weight"][0, :2], ranks["rows"][0, :2], ranks["first_found"][0, 1] = 1, 1, 1
    found, weights = np.array([[1, 2, -1, -1, -1, -1]]), np.empty(5)
    kriging, scratch = Kriging(5, 2, True, 1.0, 1.0, 0.0), KrigingScratch.of(5, 2)
    krige(kriging, points, points[:1], found, ranks, np.array([3.0]), scratch, weights)
    assert weights.sum() == pytest.approx(1, abs=1e-5) and not weights[2:].any()

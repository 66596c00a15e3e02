import numpy as np
import pytest
from numpy.testing import assert_allclose

from nearkin.kernels.learn.kriging import KrigingScratch, krige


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
@pytest.mark.parametrize(("count", "k", "features"), [(1, 1, 1), (5, 7, 2), (37, 48, 9)])
def test_weights_solve_the_kriging_system(count, k, features, smooth, rng):
    points, queries = (
        rng.standard_normal((60, features), "f4"),
        rng.standard_normal((count, features), "f4"),
    )
    found = np.array([rng.permutation(60)[:k] for _ in range(count)])
    masses, scales = rng.uniform(0.5, 3, (count, k)), rng.uniform(2, 4, count)
    signals, weights = np.array([0.1, 20]), np.empty((2, count, k))
    krige(
        points,
        queries,
        found,
        masses,
        scales,
        k,
        smooth,
        signals,
        KrigingScratch.of(k, features),
        weights,
    )
    offsets = (points[found] - queries[:, None]) / scales[:, None, None]
    expected = [
        [naive_weights(*case, smooth, s) for case in zip(offsets, masses, strict=True)]
        for s in signals
    ]
    assert_allclose(weights, expected, atol=2e-4)

import numpy as np
import pytest
from numpy.testing import assert_allclose

from nearkin.kernels.learn.kriging import Kriging
from nearkin.kernels.learn.local_line import LANES, MAX_TIED, SortedRows, regress_on_line
from nearkin.kernels.search.top_k import SPARE_LANES

JITTER, SIGNAL, MEAN_WEIGHT, GAIN = 1e-4, 4.0, 2.0, 3.0


def regress(points, weights, values, queries, k):
    order = np.argsort(points[:, 0])
    lines = np.pad(np.vstack([points.T, weights, values])[:, order], [(0, 0), (0, LANES)])
    rows = SortedRows(JITTER, *np.ascontiguousarray(lines))
    scratch, means = np.empty((2, k + 2 * MAX_TIED + SPARE_LANES)), np.empty((len(queries), 4))
    kriging = Kriging(k, 2, True, 1.0, MEAN_WEIGHT, GAIN)
    regress_on_line(kriging, SIGNAL, rows, queries, *scratch, means)
    return means


def naive(points, weights, values, query, k):
    distances = np.linalg.norm(points.astype(float) - query, axis=1)
    near = np.argsort(distances)[:k]
    design = np.column_stack([np.ones(k), points[near, 0].astype(float) - query[0]])
    weighted = design.T * (weights * (1 + GAIN * (distances == 0)) / MEAN_WEIGHT)[near]
    shares = np.linalg.solve(weighted @ design + np.diag([0, 1 / SIGNAL]), weighted)[0]
    return [*values[:, near] @ shares, *values[:, near] @ abs(shares) / abs(shares).sum()]


def jittered(line, rng):
    return np.column_stack([line, rng.uniform(0, JITTER, len(line))]).astype(np.float32)


@pytest.mark.parametrize(("count", "k"), [(1, 1), (9, 9), (50, 7), (3000, 256)])
@pytest.mark.parametrize(("scale", "digits"), [(1, 9), (1, 0), (JITTER, 9)])
def test_means_are_those_of_a_local_ridge_regression(count, k, scale, digits, rng):
    points = jittered(scale * rng.normal(size=count).round(digits), rng)
    queries = np.vstack([points[:5], jittered(scale * rng.normal(0, 2, 20), rng)])
    weights, values = rng.uniform(0.5, 3, count), rng.normal(size=(2, count))
    expected = [naive(points, weights, values, query, k) for query in queries]
    assert_allclose(regress(points, weights, values, queries, k), expected, atol=1e-9)


@pytest.mark.parametrize(("count", "answered"), [(MAX_TIED, True), (2 * MAX_TIED + 9, False)])
def test_it_gives_up_among_too_many_tied_rows(count, answered, rng):
    points = jittered(np.zeros(count), rng)
    means = regress(points, np.ones(count), np.ones((2, count)), points[:3], 5)
    assert_allclose(means, 1 if answered else np.nan)


def test_it_gives_up_when_the_last_neighbour_is_tied():
    points = np.array([[-1, 0], [0, 0], [1, 0]], np.float32)
    means = [regress(points, np.ones(3), np.ones((2, 3)), points[1:2], k) for k in (1, 2, 3)]
    assert_allclose(np.array(means)[:, 0, 0], [1, np.nan, 1])

import naive_search
import numpy as np
import pytest
from awkward_points import points_and_queries

from nearkin.impute.donor_search import DonorSearch

_ = np.nan


@pytest.mark.parametrize("kind", ["normal", "ties", "duplicates", "constant", "offset"])
@pytest.mark.parametrize(
    ("rows", "columns", "k"), [(1, 2, 3), (40, 3, 50), (2500, 2, 6), (2500, 12, 6)]
)
def test_against_the_oracle(kind, rows, columns, k):
    rng = np.random.default_rng(rows + columns)
    points, queries = points_and_queries(kind, rows, columns, queries=60)
    gaps = np.resize([0.1, 0.6, 0.02, 0.97, 1.0, 0.1], columns)
    points[rng.random(points.shape) < gaps] = _
    points[points[:, 0] > np.nanmax(queries[:, 0]) / 3, 1] = _  # gaps that are not at random
    queries[rng.random(queries.shape) < 0.3] = _
    queries[5] = _
    mismatch = np.resize([0.7, 0], columns) if kind == "ties" else None
    np.testing.assert_array_equal(
        DonorSearch(points, mismatch).query(queries, k),
        naive_search.donors(points, queries, k, mismatch),
    )


def test_by_hand():
    points = np.array([[1, _, 10], [2, _, _], [9, _, 90], [_, _, 5]])
    distances, rows = DonorSearch(points).query(points[[1]], 3)
    np.testing.assert_array_equal(rows, [[-1, -1, -1], [0, 2, -1]])
    np.testing.assert_array_equal(distances[1], np.sqrt([3, 3 * 49, np.inf]))


def test_nothing_missing():
    assert DonorSearch(np.ones((3, 2))).query(np.ones((2, 2)), 2)[1].shape == (0, 2)

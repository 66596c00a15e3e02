import numpy as np
import pytest
from numpy.testing import assert_allclose

from nearkin.neighbors.problem import Problem
from nearkin.neighbors.training import Training
from nearkin.select.incremental import IncrementalSearch
from nearkin.table.scaling import Scaling
from nearkin.table.schema import Schema

POWERS = {"euclidean": 2, "manhattan": 1, "chebyshev": np.inf}


@pytest.mark.parametrize("metric", POWERS)
@pytest.mark.parametrize(("rows", "k"), [(3, 3), (33, 33), (1500, 3), (1500, 20), (1500, 300)])
@pytest.mark.parametrize("chosen", [[], [0], [3], [2, 1], [0, 1, 3, 4]])
def test_neighbours_equal_a_full_sort(rng, metric, rows, k, chosen):
    X = rng.standard_t(2, (rows, 6))
    X[:, 1], X[:, 3], X[:, 4] = np.sort(X[:, 1]).round(), rng.integers(0, 5, rows), 7
    X[::3, 2] = np.nan  # which gives the column a second feature
    schema, cells = Schema.fit(X, categorical=[3])
    scaling = Scaling.fit(schema, cells, "standard")
    training = Training(cells, np.zeros(rows), np.ones(rows), np.arange(rows), 0)
    candidates, queries = [j for j in range(6) if j not in chosen], np.arange(0, rows, 29)
    found = IncrementalSearch.of(Problem(schema, training, None), scaling, metric, 1).search(
        chosen, candidates, queries, k
    )

    points = scaling(cells)
    gaps = np.abs(points[queries, None] - points)
    gaps = np.where(scaling.sources == 3, gaps > 0, gaps)
    for column, distances, neighbours in zip(candidates, *found, strict=True):
        used = np.isin(scaling.sources, [*chosen, column])
        expected = np.linalg.norm(gaps * used, POWERS[metric], axis=2)
        assert_allclose(distances, np.sort(expected)[:, :k], rtol=1e-12)
        assert_allclose(distances, np.take_along_axis(expected, neighbours, 1), rtol=1e-12)
        assert (np.diff(np.sort(neighbours)) > 0).all()

import numpy as np
import pytest

from nearkin.kernels.hashing import factorize_rows


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("width", [1, 7, 8, 9, 16, 21])
def test_identical_rows_share_a_number(rng, width, dtype):
    values = np.array([0.0, -0.0, 1, np.nan, -np.nan], dtype)
    # Rows that differ in one cell at most, so that each position has to be compared.
    cells = np.ones((600, width), dtype)
    cells[np.arange(600), rng.integers(width, size=600)] = rng.choice(values, 600)
    for columns in np.arange(width), np.arange(0, width, 2), np.zeros(width, int), np.arange(0):
        seen, numbers = {}, np.empty(len(cells), np.int64)
        keys = [tuple(None if x != x else x for x in row) for row in cells[:, columns].tolist()]
        expected = [seen.setdefault(key, len(seen)) for key in keys]
        assert factorize_rows(cells, columns, numbers) == len(seen)
        assert numbers.tolist() == expected

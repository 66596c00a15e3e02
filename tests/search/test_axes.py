import numpy as np
import pytest

from nearkin.search.axes import AXIS_LENGTH, IntegerAxes, fine_quantizer, principal_axes


@pytest.mark.parametrize("columns", [1, 15, 784, 100_000])
def test_the_largest_products_stay_within_32_bits(columns):
    quantizer = fine_quantizer(np.zeros(columns), 1)
    corners = np.array([[9.0], [-9.0]]).repeat(columns, axis=1)
    products = IntegerAxes(corners[:1], 1).project(corners, quantizer)
    expected = quantizer.levels * columns * round(AXIS_LENGTH / columns**0.5)
    np.testing.assert_allclose(products, [[expected], [-expected]], rtol=1e-7)


@pytest.mark.parametrize("rank", [0, 5, 200])
@pytest.mark.parametrize("varying", [20, 201])
def test_the_gain_is_a_close_bound_and_the_axes_span_the_sample(rank, varying):
    rng = np.random.default_rng(0)
    mixture = rng.normal(size=(rank, 201)) * 0.8 ** np.arange(rank)[:, None]
    sample = (rng.normal(size=(1000, rank)) @ mixture).astype(np.float32)
    sample[:, varying:] = 0
    axes = principal_axes(sample, 64, 8, 1)
    quantizer = fine_quantizer(np.zeros(201), 1)
    steps = axes.project(np.eye(201), quantizer).astype(np.float64) / quantizer.levels
    for chosen in (slice(-8), slice(-8, None)):
        assert np.linalg.norm(steps[:, chosen], 2) <= axes.gain(chosen) < 1.01 * AXIS_LENGTH
    assert np.linalg.norm(sample @ steps[:, :-8]) >= 0.99 * AXIS_LENGTH * np.linalg.norm(sample)

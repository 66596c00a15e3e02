from decimal import Decimal

import numpy as np
import pytest

from nearkin.report.figures import Rounding


@pytest.mark.parametrize("size", [1e-140, 1e-3, 1, 3e5, 1e140])
def test_rounded_parts_sum_to_the_rounded_sum(rng, size):
    rounding = Rounding.of(size, size, ("", ""))
    step = 10.0**rounding.exponent
    for parts in size * rng.normal(size=(50, 9)) * (rng.random((50, 9)) < 0.7):
        figures = rounding.round_parts(parts)
        assert sum(figures) == rounding.round(parts.sum())
        assert (np.abs(np.array(figures, float) - parts) < step).all()
        assert not any(np.array(figures)[parts == 0])
        assert [Decimal(rounding.text(f).replace(",", "")) for f in figures] == figures


@pytest.mark.parametrize(
    ("value", "spread", "rounded", "recorded"),
    [
        (452_345, 90_000, "$452,300", "$452,345"),
        (2020.127, 3, "$2,020.13", "$2,020.13"),
        (-0.012341, 1, "-$0.01234", "-$0.01234"),
        (0.1, 1e-17, "$0.1000", "$0.1000"),
        (1.5, 2e-10, "$1.5e+0", "$1.5e+0"),
        (0, 0, "$0", "$0"),
    ],
)
def test_digits_follow_the_size_and_the_spread(value, spread, rounded, recorded):
    rounding = Rounding.of(abs(value), spread, ("$", ""))
    assert rounding.text(rounding.round(value)) == rounded
    assert rounding.text(rounding.round_fact(value)) == recorded

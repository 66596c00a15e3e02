"""Where the bulk of some values ends, whatever a few strays do."""

import numpy as np


def inner_range(ascending: np.ndarray, share: float, min_count: int = 20) -> tuple[float, float]:
    """The ends, without this share of each tail, and one more if there are `min_count` values."""
    tail = int(share * len(ascending)) + (len(ascending) >= min_count)
    return ascending[tail], ascending[-1 - tail]

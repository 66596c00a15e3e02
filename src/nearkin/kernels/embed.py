"""From cells to the points that are searched."""

import numpy as np

from nearkin.kernels.compile import kernel


@kernel
def scale_cells(
    cells: np.ndarray, sources: np.ndarray, recipe: np.ndarray, farthest: float, points: np.ndarray
) -> bool:
    """Fill `points`, and say whether all stay within `farthest`."""
    offset, gain, if_missing, level = recipe[0], recipe[1], recipe[2], recipe[3]
    in_range = True
    for row in range(len(cells)):
        for feature in range(len(sources)):
            cell = cells[row, sources[feature]]
            change = cell - offset[feature] if np.isnan(level[feature]) else cell == level[feature]
            value = if_missing[feature] if np.isnan(cell) else change * gain[feature]
            points[row, feature] = value
            in_range &= abs(value) <= farthest
    return in_range

"""Times of day, as their seconds since midnight."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from nearkin.parsing import times
from nearkin.table.parsed import ParsedColumn

RADIANS_A_SECOND = 2 * np.pi / times.DAY


@dataclass(frozen=True)
class TimeColumn(ParsedColumn):
    """Distances are measured on a circle, so that 23:55 is near 00:05."""

    kind = "time"

    @property
    def weights(self) -> tuple[float, ...]:
        return 0.0, 0.5**0.5, 0.5**0.5

    def decode(self, cells: np.ndarray) -> np.ndarray:
        return times.as_objects(cells)

    def from_circle(self, points: np.ndarray) -> np.ndarray:
        """The own cells that lie in the direction of these further ones, such as their means."""
        return np.arctan2(*points.T) / RADIANS_A_SECOND % times.DAY

    def spell(self, cells: np.ndarray, examples: list[str]) -> list[str]:
        """In the manner of these cells of the training table."""
        return times.spell(self.decode(cells), examples)

    def _own_cells(self, values: pd.Series) -> np.ndarray:
        return self._from_text(values)

    def _parse(self, texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
        seconds = times.parse(texts)
        return seconds, np.isnan(seconds)

    def _further_cells(self, values: pd.Series, own: np.ndarray) -> list[np.ndarray]:
        # Rounded, or scaling would blow up the noise in a sine that ought to be constant.
        return [wave(own * RADIANS_A_SECOND).round(14) for wave in (np.sin, np.cos)]

"""What every kind of column does: turn its values into float cells, and cells back into values."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from nearkin.utils.errors import InputError


def is_null(value: object) -> bool:
    return (
        value is None
        or value is pd.NA
        or value is pd.NaT
        or (type(value) is float and value != value)
    )


@dataclass(frozen=True)
class InputColumn(ABC):
    """A column as training saw it. Its own cell stands for its value, and is NaN if missing.

    A kind may add further coordinates, which follow that cell and count in distances too.
    """

    kind: ClassVar[str]

    name: str
    # Training had no value, so nothing later can be of the wrong kind.
    empty: bool = field(default=False, kw_only=True)

    @property
    def level_count(self) -> int | None:
        """How many levels its own cell numbers; None if that cell is a quantity."""
        return None

    @property
    def weights(self) -> Sequence[float]:
        """The default weight of its own cell in a distance, then that of each further one."""
        return (1.0,)

    @abstractmethod
    def decode(self, cells: np.ndarray) -> Any:
        """The values that its own cells stand for, as an array that pandas accepts."""

    @abstractmethod
    def _own_cells(self, values: pd.Series) -> np.ndarray:
        """Raises ValueError or TypeError if the values are of another kind."""

    def _further_cells(self, values: pd.Series, own: np.ndarray) -> list[np.ndarray]:
        """An array of numbers for each of `weights` after the first."""
        return []

    def fillable(self, values: pd.Series, own: np.ndarray) -> np.ndarray:
        """Which values an imputer may replace. Not all that count as missing are gaps."""
        return np.isnan(own)

    def encode(self, values: pd.Series) -> list[np.ndarray]:
        """The own cells of these values, then any further ones."""
        try:
            own = self._own_cells(values)
        except (ValueError, TypeError) as error:
            if not self.empty:
                raise InputError(
                    f"Column {self.name!r} held {self.kind}s in training, but does not here: "
                    f"{error}"
                ) from error
            own = np.full(len(values), np.nan)
        return [own, *self._further_cells(values, own)]

    def plain_cells(self, value: object) -> Sequence[float] | None:
        """What `encode` gives for one value, or None if it takes `encode` to tell."""
        return None

    def learn(self, values: pd.Series) -> tuple[Self, list[np.ndarray]]:
        """The column with whatever these training values add to it, and their cells."""
        return self, replace(self, empty=False).encode(values)

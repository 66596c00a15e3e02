"""What numbers, dates and times share: their values may come as text."""

from abc import abstractmethod
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from nearkin.parsing.cells import DistinctCells
from nearkin.parsing.labels import GAPS, quoted
from nearkin.table.column import InputColumn


@dataclass(frozen=True)
class ParsedColumn(InputColumn):
    # Training had stray cells, which are neither values nor marks of a gap. They count as missing.
    lenient: bool = field(default=False, kw_only=True)

    @abstractmethod
    def _parse(self, texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """The cell for each text, and whether that text is a stray."""

    def strays(self, values: pd.Series) -> np.ndarray:
        """Which of the values are stray text."""
        is_text = are_text(values)
        distinct, strays = DistinctCells(values[is_text], GAPS), np.zeros(len(values), bool)
        strays[is_text] = distinct.spread(self._parse(distinct.texts)[1], False)
        return strays

    def fillable(self, values: pd.Series, own: np.ndarray) -> np.ndarray:
        return np.isnan(own) & ~self.strays(values) if self.lenient else np.isnan(own)

    def _from_text(self, values: pd.Series) -> np.ndarray:
        distinct = DistinctCells(values, GAPS)
        cells, strays = self._parse(distinct.texts)
        if strays.any() and not self.lenient:
            raise ValueError(f"{quoted(distinct.first(strays)[1])} is not a {self.kind}.")
        return distinct.spread(cells, np.nan)


def are_text(values: pd.Series) -> np.ndarray:
    return np.array([isinstance(value, str) for value in values.tolist()], bool)

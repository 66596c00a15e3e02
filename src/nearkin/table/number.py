"""Numbers, and durations as their seconds."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd

from nearkin.parsing import numbers
from nearkin.table.parsed import ParsedColumn, are_text
from nearkin.utils.validation import require

SECOND = pd.Timedelta(1, unit="s")


@dataclass(frozen=True)
class NumberColumn(ParsedColumn):
    kind = "number"

    whole: bool = False  # the numbers came as integers
    # How training spelled them, if as text:
    decimal: str | None = None
    prefix: str = ""
    suffix: str = ""  # or the format of a duration

    def __post_init__(self) -> None:
        require(self.decimal in (None, ".", ","), "decimal mark")

    @property
    def unit(self) -> numbers.Unit:
        return self.prefix, self.suffix

    def decode(self, cells: np.ndarray) -> np.ndarray:
        exact = self.whole and (np.abs(cells) < 2**63).all() and (cells % 1 == 0).all()
        return cells.astype(np.int64) if exact else cells

    def spell(self, cells: np.ndarray) -> list[str]:
        return numbers.spell(cells.tolist(), self.decimal or ".", self.unit)

    def plain_cells(self, value: object) -> tuple[float] | None:
        if type(value) is float or (isinstance(value, int) and abs(value) < 2**63):
            return (float(value),)
        return (np.nan,) if value is None or value is pd.NA else None

    def _own_cells(self, values: pd.Series) -> np.ndarray:
        if values.dtype.kind in "fiub":
            return values.to_numpy(np.float64, na_value=np.nan)
        if values.dtype.kind in "Mc" and values.notna().any():
            raise TypeError(f"it holds {values.dtype} values")
        if isinstance(values.dtype, pd.CategoricalDtype):
            values = values.astype(object)
        holds = pd.api.types.infer_dtype(values)
        if holds == "string":
            return self._from_text(values)
        if holds.startswith("timedelta"):
            values = pd.to_timedelta(values) / SECOND
        elif holds in ("mixed", "mixed-integer"):
            is_text = are_text(values)
            cells = values.mask(is_text).to_numpy(np.float64, na_value=np.nan, copy=True)
            cells[is_text] = self._from_text(values[is_text])
            return cells
        return values.to_numpy(np.float64, na_value=np.nan)

    def _parse(self, texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
        if self.decimal != "," and self.unit == numbers.NO_UNIT:
            with suppress(ValueError):  # plain numbers need none of the slow rules
                return np.array(texts, object).astype(np.float64), np.zeros(len(texts), bool)
        texts, unit = list(map(numbers.normalise, texts)), self.unit
        if unit == numbers.NO_UNIT and numbers.is_currency(own := numbers.shared_unit(texts)):
            unit = own
        texts = numbers.without_top_codes(numbers.without_unit(texts, unit))
        cells = numbers.parse(texts, self.decimal or numbers.evident_decimal(texts) or ".")
        return cells, np.isnan(cells) & np.array(texts, object).astype(bool)

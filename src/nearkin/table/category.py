"""Categories, as the positions of their levels."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import Any, Self

import numpy as np
import pandas as pd

from nearkin.parsing.labels import FRAME_GAPS, speller, tidy
from nearkin.table.column import InputColumn, is_null
from nearkin.utils.validation import require

UNSEEN = -1.0  # the code of a level that training never saw
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
MIDNIGHT = " 00:00:00"


@dataclass(frozen=True)
class CategoryColumn(InputColumn):
    kind = "category"

    levels: list[Any] = field(default_factory=list)
    # Text is matched as in a file: padding and case may differ, and "?" is missing.
    respell: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        require(all(isinstance(level, str | int | float) for level in self.levels), "levels")
        require(len(set(self._codes.values())) == len(self.levels), "levels")

    @property
    def level_count(self) -> int:
        return len(self.levels)

    def decode(self, cells: np.ndarray) -> np.ndarray:
        codes = np.nan_to_num(cells, nan=-1).astype(np.intp)
        return np.array([*self.levels, None], dtype=object)[codes]

    def learn(self, values: pd.Series) -> tuple[Self, list[np.ndarray]]:
        """New levels are added after the column's own."""
        codes, found = _factorize(values)
        unseen = (self._tidied(level) for level in found if self._code(level) == UNSEEN)
        new = {level_text(level): level for level in unseen}
        column = replace(self, levels=self.levels + _sorted(new.values())) if new else self
        own = column._recode(codes, found)
        return column, [own, *column._further_cells(values, own)]

    def fillable(self, values: pd.Series, own: np.ndarray) -> np.ndarray:
        """Nulls and blanks. A "?" may be an answer."""
        gaps = np.isnan(own)
        gaps[gaps] = [not (isinstance(v, str) and v.strip()) for v in values[gaps].tolist()]
        return gaps

    def with_levels(self, kept: np.ndarray) -> Self:
        """The column with only this mask of its levels."""
        return replace(self, levels=list(compress(self.levels, kept.tolist())))

    def unfitted(self) -> Self:
        """The column as inference would give it for its levels, before it has learned."""
        return replace(self, levels=_sorted(self.levels))

    def plain_cells(self, value: object) -> tuple[float, ...] | None:
        if is_null(value):
            return (np.nan,) * len(self.weights)
        return self._level_cells(value) if type(value) in (str, int, float, bool) else None

    def _level_cells(self, level: Any) -> tuple[float, ...] | None:
        return (self._code(level),)

    def _own_cells(self, values: pd.Series) -> np.ndarray:
        return self._recode(*_factorize(values))

    @cached_property
    def _codes(self) -> dict[str, int]:
        codes = {level_text(level): code for code, level in enumerate(self.levels)}
        # Booleans and their 0 and 1 turn into each other on the way through arrays.
        for one, other in ("True", "1"), ("False", "0"), ("1", "True"), ("0", "False"):
            if one in codes:
                codes.setdefault(other, codes[one])
        # So do a date and its midnight.
        for text in list(filter(ISO_DATE.match, codes)):
            day = text[:10]
            if text in (day, day + MIDNIGHT):
                codes.setdefault(day + MIDNIGHT if text == day else day, codes[text])
        return codes

    @cached_property
    def _speller(self) -> Callable[[str], str]:
        return speller(map(level_text, self.levels))

    def _tidied(self, level: Any) -> Any:
        return tidy(level) if self.respell and isinstance(level, str) else level

    def _code(self, level: Any) -> float:
        code = self._codes.get(level_text(level), UNSEEN)
        if code != UNSEEN or not self.respell:
            return code
        text = tidy(level_text(level))
        return np.nan if text in FRAME_GAPS else self._codes.get(self._speller(text), UNSEEN)

    def _recode(self, codes: np.ndarray, found: list[Any]) -> np.ndarray:
        return np.array([*map(self._code, found), np.nan])[codes]


@dataclass(frozen=True)
class OrderedColumn(CategoryColumn):
    """Distances are measured between the levels' ranks. A level outside the order has none."""

    order: list[str] = field(default_factory=list)  # as `level_text`, with unused levels too

    @property
    def weights(self) -> tuple[float, float]:
        return 0.0, 1.0

    @cached_property
    def _ranks(self) -> dict[str, int]:
        return {text: rank for rank, text in enumerate(self.order)}

    def _further_cells(self, values: pd.Series, own: np.ndarray) -> list[np.ndarray]:
        codes, found = _factorize(values)
        return [np.array([*map(self._rank, found), np.nan])[codes]]

    def _level_cells(self, level: Any) -> tuple[float, float]:
        return self._code(level), self._rank(level)

    def _rank(self, level: Any) -> float:
        return self._ranks.get(level_text(self._tidied(level)), np.nan)


def level_text(level: Any) -> str:
    """A level's identity: 1, 1.0 and "1" are one level, as a file cannot tell them apart."""
    return str(int(level) if isinstance(level, float) and level.is_integer() else level)


def _sorted(levels: Iterable[Any]) -> list[Any]:
    """So that the order of the rows leaves no trace."""
    return sorted(levels, key=lambda level: (isinstance(level, str), level))


def _factorize(values: pd.Series) -> tuple[np.ndarray, list[Any]]:
    codes, found = pd.factorize(values)
    if set(map(type, levels := found.tolist())) <= {str}:  # the usual case, in a single step
        return codes, levels
    plain = (level.item() if isinstance(level, np.generic) else level for level in levels)
    return codes, [level if isinstance(level, str | int | float) else str(level) for level in plain]

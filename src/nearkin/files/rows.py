"""Rows as a file holds them, before each column is given a kind."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray


@dataclass
class Origin:
    """What is known of a file as a whole."""

    source: str  # as messages name it
    path: Path | None
    names: list[str] = field(default_factory=list)
    header: list[str] | None = None  # as typed
    separator: str | None = None  # None unless the file is delimited text
    encoding: str = "utf-8"
    decimal: str | None = None  # the mark that the file's first rows show, if any
    declared: dict[str, str] = field(default_factory=dict)  # kinds that the format states
    date_formats: dict[int, str] = field(default_factory=dict)  # of columns parsed as dates
    extras: str = ""  # what the file holds beside the table, which a rewrite would lose
    line_word: str = "line"
    row_starts: NDArray[np.int64] | None = None  # for a sheet: each row's line in its CSV form

    def number(self, lines: Any) -> Any:
        """Lines of the parsed text as a user counts them."""
        return lines if self.row_starts is None else self.row_starts.searchsorted(lines, "right")


class Rows(ABC):
    """Some consecutive rows of a file."""

    origin: Origin
    notes: list[str]

    @abstractmethod
    def parsed(self, position: int) -> NDArray[np.generic] | None:
        """A column's numbers or dates, if they needed no interpretation."""

    @abstractmethod
    def text(self, positions: Sequence[int]) -> list[pd.Series]:
        """Some columns' cells exactly as typed."""

    @abstractmethod
    def lines(self) -> NDArray[np.int64]:
        """Where each row starts in the file, counted from 1."""

    def verbatim(self, separator: str) -> list[bytes] | None:
        """Each row's own line, if those are already valid CSV with this separator."""
        return None

    def native(self, position: int) -> object | None:
        """A column as the Arrow array that the file holds, if it holds one."""
        return None

"""Rows as a file holds them, before each column is given a kind."""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nearkin.parsing.conventions import Conventions

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass
class Origin:
    """What is known of a file as a whole."""

    source: str  # as messages name it
    path: Path | None
    format: str = "text"
    names: list[str] = field(default_factory=list)
    header: list[str] | None = None  # as typed
    declared: dict[str, str] = field(default_factory=dict)  # kinds that the format states
    date_formats: dict[int, str] = field(default_factory=dict)  # by position, where known
    zones: dict[int, str | None] = field(default_factory=dict)  # of dates that are parsed as UTC
    orders: dict[str, list[str]] = field(default_factory=dict)  # the levels of ordered categories
    extras: str = ""  # what the file holds beside the table, which a rewrite would lose
    sheet: list[list[Any]] = field(default_factory=list)  # a workbook's cells, in their own types
    row_starts: NDArray[np.int64] | None = None  # for a sheet: each row's line in its CSV form
    omits_zeros: bool = False  # as LIBSVM and sparse ARFF do
    binary: set[str] = field(default_factory=set)  # ARFF's attributes of the type {0,1}
    sparse: Conventions = field(default_factory=lambda: Conventions())  # how `Rows.matrix` is read
    # Of delimited text:
    separator: str | None = None
    encoding: str = "utf-8"
    newline: str = "\n"
    decimal: str | None = None  # the mark that the file's first rows show, if any
    top: str = ""  # the lines above the first row, as typed, if they can be written back so

    @property
    def line_word(self) -> str:
        return "line" if self.format in ("text", "ARFF") else "row"

    @property
    def has_nulls(self) -> bool:
        """Whether the format marks a gap in a way of its own, so that NA is just a word."""
        return self.format not in ("text", "workbook")

    def number(self, lines: Any) -> Any:
        """Lines of the parsed text as a user counts them."""
        return lines if self.row_starts is None else self.row_starts.searchsorted(lines, "right")


class Rows(ABC):
    """Some consecutive rows of a file."""

    origin: Origin
    notes: list[str]
    weights: NDArray[np.float64] | None = None  # where the format gives rows a weight
    matrix: "csr_array | None" = None  # a wide file's features, which are none of its columns

    @abstractmethod
    def parsed(self, position: int) -> Any:
        """A column's numbers or dates as an array, if they needed no interpretation."""

    @abstractmethod
    def text(self, positions: Sequence[int]) -> list[pd.Series]:
        """Some columns' cells exactly as typed."""

    @abstractmethod
    def lines(self) -> NDArray[np.int64]:
        """Where each row starts in the file, counted from 1."""

    def values(self, position: int) -> list[Any] | None:
        """A column's cells in their own types, with None for nulls; or None if all is text."""
        return None

    def nulls(self, position: int) -> NDArray[np.bool_] | None:
        """Which of a column's cells are null, in a format where no other cell may be filled."""
        return None

    def without_total(self) -> "Rows | None":
        """These rows less the last, if that is labelled as a total."""
        return None


class FrameRows(Rows):
    """Rows that a library has read into a frame."""

    def __init__(self, frame: pd.DataFrame, origin: Origin, lines: NDArray[np.int64]) -> None:
        self.frame, self.origin, self._lines, self.notes = frame, origin, lines, []

    def parsed(self, position: int) -> Any:
        column = self.frame.iloc[:, position]
        if column.dtype.kind == "M":
            return column.to_numpy("datetime64[us]")
        return column.to_numpy() if column.dtype.kind in "if" else None

    def text(self, positions: Sequence[int]) -> list[pd.Series]:
        columns = (objects(self.frame.iloc[:, position]) for position in positions)
        return [pd.Series(list(map(cell_text, cells)), dtype=object) for cells in columns]

    def lines(self) -> NDArray[np.int64]:
        return self._lines

    def nulls(self, position: int) -> NDArray[np.bool_] | None:
        return (
            self.frame.iloc[:, position].isna().to_numpy() if self.origin.format == "JSON" else None
        )

    def values(self, position: int) -> list[Any] | None:
        return None if self.origin.format == "ARFF" else objects(self.frame.iloc[:, position])


def objects(column: pd.Series) -> list[Any]:
    """The values as Python's own, with None for gaps."""
    if column.dtype in (np.float16, np.float32):  # whose 0.1 is spelled so only in their own type
        return [None if value != value else value for value in column.to_numpy()]
    return column.astype(object).where(column.notna(), None).tolist()


def cell_text(cell: Any) -> str:
    """A cell of any type as the text that says all of it. A null is empty."""
    if isinstance(cell, float | np.floating):
        return str(cell).removesuffix(".0")
    if isinstance(cell, Decimal):
        return f"{cell:f}"
    if isinstance(cell, list | tuple | dict):
        return json.dumps(cell, ensure_ascii=False, default=cell_text)
    return "" if cell is None else str(cell)

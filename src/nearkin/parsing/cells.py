"""Small questions about rows and columns of text cells."""

from collections.abc import Callable, Sequence, Set
from itertools import zip_longest
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nearkin.parsing import dates, numbers
from nearkin.parsing.labels import GAPS, MISSING_WORDS, tidy

Row = list[str]


def is_value(cell: str) -> bool:
    """Whether the cell is a number or a date, as opposed to a word."""
    number = numbers.normalise(cell) if cell.endswith("-") else cell
    return numbers.is_number(number) or dates.is_date(cell) or numbers.split_unit(cell)[0] != cell


def is_word(cell: str) -> bool:
    return cell not in GAPS and not is_value(cell)


def value_columns(columns: Sequence[Row]) -> list[int]:
    """The positions of the columns that hold mostly numbers or dates."""
    depth = 25 if len(columns) < 500 else 5
    ends = (cells[-depth:] for cells in columns)
    return [at for at, end in enumerate(ends) if end and 2 * sum(map(is_value, end)) >= len(end)]


def by_column(rows: Sequence[Row]) -> list[Row]:
    columns = zip_longest(*rows, fillvalue="")
    return [[cell for cell in column if cell not in MISSING_WORDS] for column in columns]


def holds(rows: Sequence[Row], position: int, cell: str) -> bool:
    return any(row[position].strip() == cell for row in rows if position < len(row))


def filled(row: Row) -> int:
    return len(row) - row.count("")


def used_width(row: Row) -> int:
    """The length of the row without its trailing empty cells."""
    return next((end for end in range(len(row), 0, -1) if row[end - 1]), 0)


class DistinctCells:
    """A column of text: its distinct cells without padding, and which one each row holds."""

    def __init__(self, column: pd.Series, missing: Set[str]) -> None:
        if isinstance(column.dtype, pd.CategoricalDtype):
            self.codes, typed = column.cat.codes.to_numpy(), column.cat.categories
        else:
            self.codes, typed = pd.factorize(column)
        self.texts: list[str] = typed.tolist()
        if is_mixed := pd.api.types.infer_dtype(typed) != "string":
            self.texts = [str(c).removesuffix(".0" * isinstance(c, float)) for c in self.texts]
        tidied = list(map(str.strip, self.texts))
        if not all(map(str.isascii, tidied)):
            tidied = list(map(tidy, tidied))
        if is_mixed or tidied != self.texts or not missing.isdisjoint(tidied):
            self.respell([None if text in missing else text for text in tidied])

    def respell(self, texts: list[str | None]) -> None:
        """Replace each distinct cell, by None to make it missing."""
        codes, distinct = pd.factorize(np.array(texts, dtype=object))
        self.codes, self.texts = np.append(codes, -1)[self.codes], distinct.tolist()

    def drop(self, is_missing: Callable[[str], bool]) -> None:
        if any(map(is_missing, self.texts)):
            self.respell([None if is_missing(text) else text for text in self.texts])

    def sample(self, size: int) -> list[str]:
        return self.texts[:: len(self.texts) // size + 1]

    def counts(self) -> NDArray[np.int64]:
        return np.bincount(np.add(self.codes, 1, dtype=np.intp), minlength=len(self.texts) + 1)[1:]

    def spread(self, values: NDArray[Any], gap: object) -> NDArray[Any]:
        """From a value for each distinct cell to one for each row."""
        return np.append(values, np.array(gap, dtype=values.dtype))[self.codes]

    def first(self, chosen: NDArray[np.bool_]) -> tuple[int, str]:
        """The first row that holds one of the chosen distinct cells, and that cell."""
        row = int(np.argmax(self.spread(chosen, False)))
        return row, self.texts[self.codes[row]]

    def where(self, test: Callable[[str], bool]) -> NDArray[np.bool_]:
        return np.fromiter(map(test, self.texts), bool, len(self.texts))

    def categorical(self) -> pd.Categorical:
        categories = pd.Index(self.texts, dtype="str")
        return pd.Categorical.from_codes(self.codes, categories=categories, validate=False)

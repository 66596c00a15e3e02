"""A table as it was read from a file."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nearkin.files.columns import Column
from nearkin.files.rows import Rows, objects
from nearkin.parsing import dates, numbers, times
from nearkin.parsing.conventions import Conventions
from nearkin.parsing.labels import find_name, tidy

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(eq=False)
class Table:
    """The rows of a file, or one chunk of them.

    Attributes
    ----------
    frame : DataFrame
        Every row and column, ignored ones too, as int64 or float64, datetime64 in UTC,
        `datetime.time`, categories or text. The index counts the file's rows from 0, across chunks.
        Its `attrs` name the dates' own time zones, from which a model takes local hours.
    columns : list of Column
        How each column was read.
    notes : list of str
        Sentences for the user on how the file was read. Chunks do not repeat them.
    conventions : dict
        How the file spells things, as JSON values. Keep it with a model, for `Expected`.
    """

    frame: pd.DataFrame
    columns: list[Column]
    notes: list[str]
    conventions: Conventions
    rows: Rows = field(repr=False)
    # For a model that takes its columns by position: those, in its order.
    _positional: list[str] = field(default_factory=list, repr=False)

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def source(self) -> str:
        """The file, as messages name it."""
        return self.rows.origin.source

    @cached_property
    def _by_name(self) -> dict[str, Column]:
        return {column.name: column for column in self.columns}

    def column(self, name: str) -> Column:
        """Find a column.

        Parameters
        ----------
        name : str
            In any case, and with spaces for underscores. An unknown name is an `InputError`.

        Returns
        -------
        Column
        """
        known = self._by_name
        return known.get(name) or known[find_name(name, list(known), self.source)]

    def features(self, *others: str | None) -> list[str]:
        """Name the columns that are not ignored.

        Parameters
        ----------
        *others : str or None
            Further columns to leave out, such as the target.

        Returns
        -------
        list of str
        """
        left_out = {self.column(name).name for name in others if name is not None}
        return [c.name for c in self.columns if c.kind != "ignored" and c.name not in left_out]

    def with_binary_numbers(self, names: Iterable[str]) -> "Table":
        """Take a sparse ARFF file's {0,1} attributes as numbers, as those of a wide file are.

        Parameters
        ----------
        names : iterable of str
            The columns that may change. One whose kind was set by a flag does not.

        Returns
        -------
        Table
        """
        origin = self.rows.origin
        chosen = origin.binary.intersection(names, origin.declared)
        if not origin.omits_zeros or not chosen:
            return self
        cells = {name: v.astype(float) if name in chosen else v for name, v in self.frame.items()}
        frame = pd.DataFrame(cells, copy=False)
        frame.attrs = self.frame.attrs
        columns = [replace(c, kind="number") if c.name in chosen else c for c in self.columns]
        return replace(self, frame=frame, columns=columns)

    def texts(self) -> list[str]:
        """The names of the text columns, for an estimator's `text`."""
        return [column.name for column in self.columns if column.kind == "text"]

    @cached_property
    def lines(self) -> NDArray[np.int64]:
        """The line of the file, from 1, on which each row starts."""
        return self.rows.lines()

    @cached_property
    def cells(self) -> pd.DataFrame:
        """The frame's cells as text, exactly as typed. It is read on first use."""
        columns = self.rows.text(range(len(self.columns)))
        cells = {name: c.to_numpy(object) for name, c in zip(self.frame, columns, strict=True)}
        return pd.DataFrame(cells, index=self.frame.index, dtype=object)

    @property
    def weights(self) -> NDArray[np.float64] | None:
        """Each row's weight, if the file gives any, as ARFF can."""
        return self.rows.weights

    @property
    def matrix(self) -> "csr_array | None":
        """The features of a file that was kept sparse. `frame` then holds its other columns."""
        return self.rows.matrix

    @property
    def inputs(self) -> "pd.DataFrame | csr_array":
        """What a model takes: `matrix` if there is one, and else `frame`."""
        if self.matrix is not None:
            return self.matrix
        return self.frame[self._positional] if self._positional else self.frame

    def gaps(self, name: str) -> NDArray[np.bool_]:
        """Find the missing cells that may be filled: not strays, nor words beside real nulls.

        Parameters
        ----------
        name : str
            The column.

        Returns
        -------
        ndarray of bool, of shape (n_rows,)
        """
        column, missing = self.column(name), self.frame[name].isna().to_numpy()
        nulls = self.rows.nulls(position := self.frame.columns.get_loc(name))
        if nulls is not None and (missing & ~nulls).any():
            text = self.rows.text([position])[0].astype(str).str.strip()
            is_asked = text.isin(self.conventions["missing"]) | text.map(numbers.is_number)
            missing = missing & (nulls | is_asked.to_numpy(bool))
        return missing if column.strays is None else missing & ~column.strays

    def spell(self, name: str, values: Iterable[Any]) -> list[str]:
        """Write new values as the file would in that column: 1,5 or 31/01/2024.

        Parameters
        ----------
        name : str
            The column.
        values : iterable
            Of the type that `frame` has there.

        Returns
        -------
        list of str
        """
        column, series = self.column(name), pd.Series(values)
        if column.kind == "date":
            moments = dates.from_utc(pd.to_datetime(series), column.zone)
            return dates.spell(moments, column.date_format)
        if column.kind == "time":
            return times.spell(objects(series), self.cells[name].str.strip().unique())
        if column.kind == "number":
            decimal = column.decimal or self.rows.origin.decimal or "."
            return numbers.spell(objects(series), decimal, column.unit)
        [cells] = self.rows.text([self.frame.columns.get_loc(column.name)])
        typed = {tidy(cell): cell.strip() for cell in cells.dropna().unique()}
        return [typed.get(label, label) for label in series.astype(str).where(series.notna(), "")]

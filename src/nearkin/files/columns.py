"""Gives each column of a file its kind and values. Text is examined once per distinct cell."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nearkin.files.options import Expected, ReadOptions
from nearkin.files.rows import Origin, Rows, cell_text
from nearkin.parsing import Kind, dates, identifiers, labels, numbers, times
from nearkin.parsing.cells import DistinctCells, is_word
from nearkin.parsing.conventions import ByColumn
from nearkin.parsing.kinds import SAMPLED, guess_kind
from nearkin.parsing.labels import GAPS, MISSING_WORDS, listed, quoted
from nearkin.parsing.text import kind_of_labels
from nearkin.utils.errors import InputError

_MANY_ROWS = 100_000


@dataclass
class Column:
    """How a column was read.

    Attributes
    ----------
    name : str
        Unique within the table.
    kind : {"number", "date", "time", "category", "text", "ignored"}
        What it holds.
    missing : int
        The number of missing cells.
    mean : float or None
        The mean of a column of numbers.
    reason : str
        Why it is ignored: "row numbers", "identifiers", "empty" and so on.
    """

    name: str
    kind: Kind
    missing: int = 0
    mean: float | None = None
    reason: str = ""
    # How its numbers or dates are spelled, where the cells or a flag showed it:
    decimal: str | None = None
    unit: numbers.Unit = numbers.NO_UNIT
    day_first: bool | None = None
    middle_year: int | None = None  # two-digit years lie within 50 of it
    date_format: str = ""
    zone: str | None = None  # of their local clock; the values are then in UTC
    strays: NDArray[np.bool_] | None = field(default=None, repr=False)  # the rows that have one


class _StrayError(InputError):
    """Cells among numbers that are none."""


@dataclass
class TypeInferrer:
    """Types the chunks of one file, and holds later chunks to the conventions of earlier ones."""

    origin: Origin
    options: ReadOptions
    expected: Expected | None
    kinds: dict[str, str]  # those that a flag, a model or the format has settled
    keep: set[str]  # the columns that are never left out
    missing: set[str]  # the user's own words for a gap
    labels: set[str]  # the words that the user says are no gap
    lenient: set[str]  # the columns whose stray cells count as missing
    file_day_first: bool | None = None
    settled: dict[tuple[str, str], Any] = field(default_factory=dict)

    def read(self, rows: Rows) -> list[tuple[Column, Any]]:
        """Each column's description and values."""
        names = self.origin.names
        parsed = [self._usable(rows.parsed(at), name) for at, name in enumerate(names)]
        unread = [at for at, values in enumerate(parsed) if values is None]
        texts = dict(zip(unread, rows.text(unread), strict=True))
        read, strays = [], {}
        for at, name in enumerate(names):
            try:
                read.append(_ColumnReader(self, rows, at).read(parsed[at], texts.pop(at, None)))
            except _StrayError as error:
                strays[name] = str(error)
        if not strays:
            return read
        message = next(iter(strays.values()))
        if len(strays) > 1:
            others, every = listed(list(strays)[1:], 100), quoted(",".join(strays), 10_000)
            message += f" There are such cells in {others} too: --number {every} settles them all."
        raise InputError(message)

    def trained(self, convention: ByColumn, name: str) -> Any:
        """What the training file showed of a column, if anything."""
        return self.expected and self.expected.conventions.get(convention, {}).get(name)

    def _usable(self, values: Any, name: str) -> Any:
        if values is None:
            return None
        kind, is_date = self.kinds.get(name), values.dtype.kind == "M"
        if kind not in (None, "ignored", "date" if is_date else "number"):
            return None
        suffix = (self.trained("unit", name) or numbers.NO_UNIT)[1]
        # A bare number would be taken in the wrong unit, or with the wrong decimal mark.
        is_unsafe = suffix in (times.HOURS_MINUTES, times.CLOCK, times.WORDS)
        is_unsafe |= self.trained("column_decimal", name) == ","
        if suffix == "%" or (is_unsafe and self.origin.format == "text"):
            return None
        if kind is None and not is_date and dates.are_day_numbers(name, values):
            return None
        is_finite = values.dtype.kind != "f" or kind == "ignored" or not np.isinf(values).any()
        return values if is_finite else None


class _ColumnReader:
    """Reads one column of one chunk."""

    def __init__(self, file: TypeInferrer, rows: Rows, position: int) -> None:
        self.file, self.rows, self.position = file, rows, position
        self.origin, self.expected = file.origin, file.expected
        self.name = self.origin.names[position]
        self.column, self.kind = Column(self.name, "category"), file.kinds.get(self.name)
        is_chosen = self.kind and self.name not in self.origin.declared
        # No index of LIBSVM names the rows, however its values look.
        is_index = self.origin.format == "LIBSVM"
        self.may_drop = not (is_chosen or is_index or self.expected or self.name in file.keep)

    def read(self, values: Any, text: pd.Series | None) -> tuple[Column, Any]:
        column = self.column
        if text is None:
            column.kind = "date" if values.dtype.kind == "M" else "number"
            column.date_format = self.origin.date_formats.get(self.position, "")
            own_zone = self.origin.zones.get(self.position)
            if column.kind == "date":
                column.zone = self._zone(own_zone)
            if column.zone and not own_zone:
                values = (
                    dates.localize(pd.DatetimeIndex(values), column.zone).tz_convert(None).values
                )
        else:
            values = self._from_text(text)
        if column.kind == "number" and self.file.missing:
            values = self._without_missing_numbers(values)
        with np.errstate(over="ignore", invalid="ignore"):
            self._describe(values)
        return column, values

    def _without_missing_numbers(self, values: Any) -> Any:
        """A number that the user says is a gap is one however a cell spells it."""
        words, decimal = list(self.file.missing), self.column.decimal or self.origin.decimal
        codes = numbers.parse(words, decimal or ".")
        codes = np.where(np.isnan(codes), numbers.parse(words, "."), codes)
        gaps = np.isin(np.asarray(values), codes)
        if not gaps.any():
            return values
        if isinstance(values, np.ndarray) and values.dtype.kind in "iu":
            return numbers.with_gaps(values, gaps)
        return pd.Series(values).mask(gaps).values

    def _from_text(self, text: pd.Series) -> Any:
        column, gaps = self.column, self.file.missing | {""}
        if self.may_drop and len(text) > _MANY_ROWS and text.iloc[:1000].is_unique:
            # Spares hashing a long column of identifiers. Were over a tenth of its cells repeats,
            # a sample of this size would hold some forty equal pairs.
            rows = np.random.default_rng(0).choice(len(text), int(20 * len(text) ** 0.5), False)
            some = DistinctCells(text.take(np.sort(rows)), gaps)
            if len(some.texts) == len(some.codes) and all(map(is_word, some.texts[:SAMPLED])):
                is_id = kind_of_labels(some, self.name) == "ignored"
                column.reason = "identifiers" if is_id else ""
        if self.kind != "ignored" and not column.reason:
            cells = DistinctCells(text, gaps)
            column.kind, remark = (self.kind, "") if self.kind else guess_kind(cells, self.name)  # type: ignore[assignment]
            if column.kind == "number":
                return self._numbers(cells)
            if column.kind == "date":
                return self._dates(cells)
            if column.kind == "time":
                return self._times(cells)
            if self.may_drop:
                found = kind_of_labels(cells, self.name)
                column.kind = "category" if (found, self.kind) == ("text", "category") else found
                column.reason = "identifiers" if column.kind == "ignored" else ""
            if not column.reason:
                if remark and column.kind == "category":
                    self._note(f"Column {quoted(self.name)} {remark}")
                values = self._labels(cells)
                if column.kind == "text":  # pandas 2 would spell a gap as "nan"
                    return pd.Series(values).astype("str").where(pd.notna(values))
                return values
        stripped = text.astype("str").where(text.notna()).str.strip()
        return stripped.mask(stripped.isin(gaps if self.origin.has_nulls else gaps | MISSING_WORDS))

    def _describe(self, values: Any) -> None:
        column, origin = self.column, self.origin
        floats = np.asarray(values) if column.kind == "number" else np.empty(0)
        total = floats.sum(dtype=float) if column.kind == "number" else np.nan
        if np.isnan(total):
            gaps = np.asarray(pd.isna(values))
            column.missing = int(np.count_nonzero(gaps))
            total = np.where(gaps, 0, floats).sum(dtype=float) if column.kind == "number" else 0
        if self.kind == "ignored":
            column.reason = "not used by the model" if self.expected else "asked for"
        elif (
            column.missing == len(values) and not self.expected and self.name not in self.file.keep
        ):
            column.reason = "empty"
        elif column.kind == "number" and self.may_drop:
            unnamed = self.position == 0 and origin.header is not None and not origin.header[0]
            column.reason = identifiers.among_numbers(floats, self.name, unnamed, len(origin.names))
        if column.reason:
            column.kind = "ignored"
        elif column.kind == "date" and not self.expected:
            column.middle_year = dates.middle_year(values)
        elif column.kind == "number" and column.missing < len(values):
            column.mean = float(total / (len(values) - column.missing))

    def _numbers(self, cells: DistinctCells) -> Any:
        column, is_lenient = self.column, self.name in self.file.lenient
        cells.drop(GAPS.__contains__)
        texts = list(map(numbers.normalise, cells.texts))
        scale = self._find_unit(texts)
        if column.unit == numbers.PERCENT and scale == 1:
            self._refuse_bare_shares(cells, texts)
        if column.unit != numbers.NO_UNIT or not all(map(numbers.is_number, texts)):
            texts = numbers.without_unit(texts, column.unit)
        if column.unit[1] in times.DURATION_FORMATS:
            self._note(f"Column {quoted(self.name)} is read as durations, in seconds.")
        elif column.unit != numbers.NO_UNIT:
            unit = quoted("".join(column.unit).strip())
            self._note(f"Column {quoted(self.name)} is read as numbers, without its {unit}.")
        if not is_lenient and (top := next(filter(numbers.TOP_CODED.fullmatch, texts), None)):
            texts = numbers.without_top_codes(texts)
            self._note(f"In column {quoted(self.name)}, read {top!r} as {top[:-1]}.")
        # A number that the file holds as one is spelled with a point, whatever its text cells have.
        own = self.rows.values(self.position) or ()
        held = {cell_text(cell) for cell in own if type(cell) is not str}
        is_held = cells.where(held.__contains__)
        column.decimal = self._decimal(
            cells, np.where(is_held, "", texts).tolist() if held else texts
        )
        values = numbers.parse(texts, column.decimal or ".") / scale
        if column.decimal == "," and held:
            values[is_held] = numbers.parse(texts, ".")[is_held] / scale
        gaps = np.isnan(values)
        if (bad := gaps & np.array(list(map(bool, texts)), bool)).any():
            if not is_lenient or (bad.all() and not self.expected):
                raise self._refusal(cells, bad, "number")
            column.strays, (row, cell) = cells.spread(bad, False), cells.first(bad)
            self._note(
                f"In column {quoted(self.name)}, {column.strays.sum():,} of the cells are not "
                f"numbers and count as missing, such as {quoted(cell)} ({self._line(row)})."
            )
        whole = None
        if (np.abs(values) >= 2**53).any():  # which a float would round
            whole = numbers.long_integers(np.where(gaps, "", texts).tolist(), column.decimal or ".")
        elif (values[~gaps] % 1 == 0).all():
            whole = np.where(gaps, 0, values).astype(np.int64)
        if whole is None:
            return cells.spread(values, np.nan)
        whole, gaps = cells.spread(whole, 0), cells.spread(gaps, True)
        return numbers.with_gaps(whole, gaps) if gaps.any() else whole

    def _refuse_bare_shares(self, cells: DistinctCells, texts: list[str]) -> None:
        """Among percentages, numbers without the sign are in percent only if one is above 1."""
        sizes = np.abs(np.fmin(numbers.parse(texts, "."), numbers.parse(texts, ",")))
        if (sizes > 0).any() and not (sizes > 1).any():
            row, cell = cells.first(sizes > 0)
            raise InputError(
                f"{self._place(row)}: {quoted(cell)} could be a share or a percentage. Give the "
                "column's cells a percent sign, or a percent format in an .xlsx workbook."
            )

    def _find_unit(self, texts: list[str]) -> float:
        """Settle the column's unit. Returns what its numbers must be divided by."""
        column, own = self.column, numbers.shared_unit(texts[:: len(texts) // SAMPLED + 1])
        column.unit = tuple(self._trained("unit") or numbers.NO_UNIT) if self.expected else own  # type: ignore[assignment]
        if column.unit == ("", " %"):
            column.unit = numbers.PERCENT
        if column.unit == numbers.NO_UNIT and numbers.is_currency(own):
            column.unit = self.file.settled.setdefault((self.name, "currency"), own)
        if (own, column.unit) != (numbers.PERCENT, numbers.NO_UNIT):
            return 1
        # A model that learned from bare numbers shows by their size whether 15% was 15 or 0.15.
        largest = self._trained("largest")
        if largest is None or 1 < largest < 10:
            return 1
        column.unit = own
        return 100 if largest <= 1 else 1

    def _decimal(self, cells: DistinctCells, texts: list[str]) -> str | None:
        key, settled = (self.name, "decimal"), self.file.settled
        unclear = np.fromiter(map(numbers.is_ambiguous, texts), bool, len(texts))
        decimal = settled.get(key) or numbers.evident_decimal(texts)
        if not unclear.any():
            return settled.setdefault(key, decimal) if decimal else None
        decimal = decimal or self.file.options.decimal or self._trained("column_decimal")
        settled[key] = decimal or self._likely_decimal(cells, texts, unclear)
        return settled[key]

    def _likely_decimal(
        self, cells: DistinctCells, texts: list[str], unclear: NDArray[np.bool_]
    ) -> str:
        """The mark of a column whose own numbers show none. Raises where the clues fall short."""
        origin, (row, cell) = self.origin, cells.first(unclear)
        number = texts[cells.codes[row]]
        trained = self.expected and self.expected.conventions.get("decimal")
        follows_model = trained == origin.decimal == ","
        if follows_model or not numbers.is_grouped_price(number, self.column.unit):
            decimal = origin.decimal or numbers.usual_decimal(number, texts, origin.separator)
        elif origin.decimal == ",":  # the currency and the other columns disagree
            decimal = None
        else:
            return "."
        if not decimal:
            mark, word, other = (".", "point", ",") if "." in number else (",", "comma", ".")
            raise InputError(
                f"{self._place(row)}: {quoted(cell)} could have a decimal {word} or a thousands "
                f"{word}. Give --decimal {mark} for the one or --decimal {other} for the other."
            )
        if "," in number or decimal == "," or (origin.separator, origin.decimal) == (";", None):
            value = numbers.spell(numbers.parse([number], decimal).tolist())[0]
            other = "." if decimal == "," else ","
            self._note(
                f"{quoted(cell)} ({self._line(row)}, column {quoted(self.name)}) is ambiguous, "
                f"and is read as {value}. For the other reading, give --decimal {other}"
            )
        return decimal

    def _dates(self, cells: DistinctCells) -> dates.Dates:
        column, key, file = self.column, (self.name, "day_first"), self.file
        cells.drop(dates.is_gap)
        texts = cells.texts
        declared = self.origin.date_formats.get(self.position, "") if self.origin.has_nulls else ""
        candidates = [] if declared else texts
        chosen = file.settled.get(key, file.options.day_first)
        day_first = dates.choose_day_first(
            candidates, chosen, file.file_day_first, self._trained("day_first")
        )
        if day_first is None and any(map(dates.is_ambiguous, candidates)):
            row, cell = cells.first(cells.where(dates.is_ambiguous))
            raise InputError(
                f"{self._place(row)}: {quoted(cell)} could have the day or the month first. "
                "Give --day-first or --month-first."
            )
        if day_first is not None:
            column.day_first = file.settled[key] = day_first
        middle = self._trained("middle_year") or file.settled.get((self.name, "middle_year"))
        values, column.date_format = dates.parse(texts, bool(day_first), middle, declared)
        file.settled[self.name, "middle_year"] = middle or dates.middle_year(values)
        if "%y" in column.date_format and not np.isnat(values).any():
            first, last = np.array([values.min(), values.max()]).astype("datetime64[Y]")
            self._note(f"The years in column {quoted(self.name)} are read as {first} to {last}.")
        if np.isnat(values).any():
            raise self._refusal(cells, np.isnat(values), "date")
        column.zone = self._zone(dates.usual_zone(texts, values))
        if column.zone:
            values = dates.in_zone(texts, values, column.zone).tz_convert(None).to_numpy()
        return cells.spread(values, "NaT")

    def _zone(self, own: str | None) -> str | None:
        return self._trained("zone") if self.expected else own

    def _times(self, cells: DistinctCells) -> pd.Series:
        cells.drop(GAPS.__contains__)
        seconds = times.parse(cells.texts)
        if np.isnan(seconds).any():
            raise self._refusal(cells, np.isnan(seconds), "time of day")
        return pd.Series(cells.spread(times.as_objects(seconds), None), dtype=object)

    def _labels(self, cells: DistinctCells) -> pd.Categorical:
        if words := MISSING_WORDS.intersection(cells.texts):
            cells.drop((words - self._real_labels(cells, words)).__contains__)
        if self.expected and self.name in self.expected.levels:
            key, settled = (self.name, "speller"), self.file.settled
            if key not in settled:
                settled[key] = labels.speller(self.expected.levels[self.name])
            cells.respell(list(map(settled[key], cells.texts)))
        elif self.name not in self.origin.declared and (
            slips := labels.usual_spellings(dict(zip(cells.texts, cells.counts(), strict=True)))
        ):
            cells.respell([slips.get(text, text) for text in cells.texts])
            self._note(f"In column {quoted(self.name)}, read {labels.respellings(slips)}.")
        if (order := self.origin.orders.get(self.name)) and not self.expected:
            return cells.categorical().set_categories(list(dict.fromkeys(order)), ordered=True)
        return cells.categorical()

    def _real_labels(self, cells: DistinctCells, words: frozenset[str]) -> set[str]:
        """Those of the usual words for a gap that are labels here, as NA is beside EU and AS."""
        if self.expected and self.name in self.expected.levels:
            return self.file.labels | set(self.expected.levels[self.name])
        if self.origin.has_nulls:
            return set(words)
        real = set(self.file.labels)
        for word in words - real:
            if not (share := labels.share_like(word, cells.texts)):
                continue
            if share < 1 or self._is_gap_elsewhere(word):
                raise InputError(
                    f"{self._place(cells.first(cells.where(word.__eq__))[0])}: {word!r} could be "
                    "a missing cell, or a code like the others in its column. Give "
                    f"--missing {word} for the one or --keep {word} for the other."
                )
            self._note(f"In column {quoted(self.name)}, {word!r} is a label like the others.")
            real.add(word)
        return real

    def _is_gap_elsewhere(self, word: str) -> bool:
        if (key := (word, "gap")) not in self.file.settled:
            columns = self.rows.text(range(len(self.origin.names)))
            texts = (DistinctCells(column, {""}).texts for column in columns)
            self.file.settled[key] = any(
                word in t and not labels.share_like(word, t) for t in texts
            )
        return self.file.settled[key]

    def _refusal(self, cells: DistinctCells, bad: NDArray[np.bool_], kind: str) -> InputError:
        row, cell = cells.first(bad)
        count, name = int(cells.counts()[bad].sum()), quoted(self.name)
        more = f" (nor are {count - 1:,} more cells)" if count > 1 else ""
        is_stray = bool(count == 1 or not bad.all() or self.expected)
        flags = [f"--missing {quoted(cell)} to read it as a missing cell"] if is_stray else []
        if is_stray and kind == "number":
            flags.append(f"--number {name} to read all such cells so")
        if not self.expected:
            flags.append(f"--category {name} to read the column as labels")
            flags += [] if self.name in self.file.keep else [f"--ignore {name}"]
        fix, error = "Correct it, or give " + ", or ".join(flags), InputError
        if kind == "date" and self.column.day_first is not None and dates.is_date(cell):
            kind += f" with the {'day' if self.column.day_first else 'month'} first"
            fix = "Correct it, or give --day-first or --month-first"
        elif kind == "number" and is_stray:
            error = _StrayError
            if numbers.is_number(cell) and self.column.decimal:
                kind += f" with {self.column.decimal!r} as the decimal mark"
        elif kind == "number" and self.name in self.file.keep:
            fix = "No cell of that column is one, so check --task and the column's name"
        return error(f"{self._place(row)}: {quoted(cell)} is not a {kind}{more}. {fix}.")

    def _trained(self, convention: ByColumn) -> Any:
        return self.file.trained(convention, self.name)

    def _line(self, row: int) -> str:
        return f"{self.origin.line_word} {self.rows.lines()[row]}"

    def _place(self, row: int) -> str:
        return f"{self.origin.source}, {self._line(row)}, column {quoted(self.name)}"

    def _note(self, note: str) -> None:
        self.rows.notes.append(note)

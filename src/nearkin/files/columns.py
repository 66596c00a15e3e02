"""Gives each column its kind and its values. Text is examined once per distinct cell."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nearkin.errors import InputError
from nearkin.files import dates, identifiers, labels, numbers
from nearkin.files.cells import is_word
from nearkin.files.labels import MISSING_MARKS, MISSING_WORDS, quoted
from nearkin.files.options import Expected, Kind, ReadOptions
from nearkin.files.rows import Origin, Rows

_GLANCE = 400  # distinct cells that decide a column's kind; all of them are then held to it
_MANY_ROWS = 100_000
_FEW = 12  # distinct numbers that could as well be codes
_EXCUSES = {"unknown", "missing", "none", "error", "nil", "tbd", "nd", "not available", "??"}
_PADDED_CODE = re.compile(r"0\d\d+")


@dataclass
class Column:
    """How a column was read."""

    name: str
    kind: Kind
    missing: int = 0
    mean: float | None = None  # for numbers
    reason: str = ""  # why it is ignored: "row numbers", "identifiers", "free text", ...
    # How its numbers or dates are spelled, where the cells or a flag showed it:
    decimal: str | None = None
    unit: numbers.Unit = numbers.NO_UNIT
    day_first: bool | None = None
    date_format: str = ""
    in_utc: bool = False  # its dates had a zone, which they were converted from


class Cells:
    """A column of text: its distinct cells without padding, and which one each row holds."""

    def __init__(self, column: pd.Series, missing: frozenset[str]) -> None:
        if isinstance(column.dtype, pd.CategoricalDtype):
            self.codes, typed = column.cat.codes.to_numpy(), column.cat.categories
        else:
            self.codes, typed = pd.factorize(column)
        self.texts: list[str] = typed.tolist()
        tidied = list(map(str.strip, self.texts))
        if not all(map(str.isascii, tidied)):
            tidied = list(map(labels.tidy, tidied))
        if tidied != self.texts or not missing.isdisjoint(tidied):
            self.respell([None if text in missing else text for text in tidied])

    def respell(self, texts: list[str | None]) -> None:
        """Replace each distinct cell, by None to make it missing."""
        codes, distinct = pd.factorize(np.array(texts, dtype=object))
        self.codes, self.texts = np.append(codes, -1)[self.codes], distinct.tolist()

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

    def drop_marks(self) -> None:
        if not MISSING_MARKS.isdisjoint(self.texts):
            self.respell([None if text in MISSING_MARKS else text for text in self.texts])

    def categorical(self) -> pd.Categorical:
        categories = pd.Index(self.texts, dtype="str")
        return pd.Categorical.from_codes(self.codes, categories=categories, validate=False)


@dataclass
class Typist:
    """Types the chunks of one file, and holds later chunks to the conventions of earlier ones."""

    origin: Origin
    options: ReadOptions
    expected: Expected | None
    kinds: dict[str, str]  # those that a flag, a model or the format has settled
    keep: set[str]
    missing: frozenset[str] = MISSING_WORDS
    file_day_first: bool | None = None
    settled: dict[tuple[str, str], Any] = field(default_factory=dict)

    def read(self, rows: Rows, position: int) -> tuple[Column, Any]:
        """One column's description and values."""
        name = self.origin.names[position]
        kind = self.kinds.get(name)
        self._rows, self._column = rows, Column(name, "category")
        column = self._column
        values: Any = rows.parsed(position)
        if values is not None and self._can_take(values, kind):
            column.kind = "date" if values.dtype.kind == "M" else "number"
            column.date_format = self.origin.date_formats.get(position, "")
            column.in_utc = bool(getattr(getattr(rows.native(position), "type", 0), "tz", None))
        else:
            values = self._from_text(rows.text([position])[0], kind)
        with np.errstate(over="ignore", invalid="ignore"):
            self._describe(values, position)
        return column, values

    def _from_text(self, text: pd.Series, kind: str | None) -> Any:
        column = self._column
        may_drop = not kind and column.name not in self.keep
        if may_drop and len(text) > _MANY_ROWS and text.iloc[:1000].is_unique:
            # If a tenth of the rows repeated a cell, this many would show it some forty times.
            rows = np.random.default_rng(0).choice(len(text), int(20 * len(text) ** 0.5), False)
            some = Cells(text.take(np.sort(rows)), self.missing)
            if len(some.texts) == len(some.codes) and all(map(is_word, some.texts[:_GLANCE])):
                column.reason = identifiers.among_labels(some.texts, len(some.texts), column.name)
        if kind != "ignored" and not column.reason:
            cells = Cells(text, self.missing)
            column.kind = kind or self._guess(cells)  # type: ignore[assignment]
            if may_drop and column.kind == "category" and cells.texts:
                count = int(np.count_nonzero(cells.codes >= 0))
                column.reason = identifiers.among_labels(cells.texts, count, column.name)
            if not column.reason:
                read = {"number": self._numbers, "date": self._dates, "category": self._labels}
                return read[column.kind](cells)
        stripped = text.astype("str").str.strip()
        return stripped.mask(stripped.isin(self.missing))

    def _can_take(self, values: NDArray[Any], kind: str | None) -> bool:
        if kind not in (None, "ignored", "date" if values.dtype.kind == "M" else "number"):
            return False
        if self.origin.separator is None and any(map(numbers.is_number, self.missing)):
            return False
        return values.dtype.kind != "f" or kind == "ignored" or not np.isinf(values).any()

    def _describe(self, values: Any, position: int) -> None:
        column, origin = self._column, self.origin
        total = values.sum(dtype=float) if column.kind == "number" else np.nan
        if np.isnan(total):
            gaps = np.asarray(pd.isna(values))
            column.missing = int(np.count_nonzero(gaps))
            total = np.where(gaps, 0, values).sum(dtype=float) if column.kind == "number" else 0
        if self.kinds.get(column.name) == "ignored":
            column.reason = "not used by the model" if self.expected else "asked for"
        elif not self.expected and column.name not in self.keep:
            if column.missing == len(values):
                column.reason = "empty"
            elif column.kind == "number" and column.name not in self.kinds.keys() - origin.declared:
                unnamed = position == 0 and origin.header is not None and not origin.header[0]
                column.reason = identifiers.among_numbers(
                    values, column.name, unnamed, len(origin.names)
                )
        if column.reason:
            column.kind = "ignored"
        elif column.kind == "number" and column.missing < len(values):
            column.mean = float(total / (len(values) - column.missing))
            if column.name not in self.kinds and dates.may_be_serials(column.name, values):
                self._note(
                    f"Column {quoted(column.name)} is read as numbers. "
                    "If they are a spreadsheet's dates, or yyyymmdd, give --date."
                )

    def _guess(self, cells: Cells) -> Kind:
        counts = cells.counts()
        # The commonest cells, and a spread of the others.
        common = np.flatnonzero(counts > counts.sum() / _GLANCE)
        glance = np.union1d(common, np.arange(0, len(counts), len(counts) // _GLANCE + 1))
        glance = np.array([at for at in glance if cells.texts[at] not in MISSING_MARKS], dtype=int)
        if not len(glance):
            return "category"
        texts = [numbers.normalise(cells.texts[at]) for at in glance]
        weights = counts[glance] * np.where(np.isin(glance, common), 1, len(counts) // _GLANCE + 1)
        dated = np.array([dates.is_date(text) for text in texts])
        if weights[dated].sum() > weights.sum() / 2 or (dated.sum() > _FEW and (~dated).sum() <= 3):
            return "date"
        texts = numbers.without_unit(texts, numbers.shared_unit(texts))
        numeric = np.array([numbers.is_number(text) for text in texts])
        share = weights[numeric].sum() / weights.sum()
        name = quoted(self._column.name)
        digits = [text for text, number in zip(texts, numeric, strict=True) if number]
        code = next(filter(_PADDED_CODE.fullmatch, digits), None)
        if code and all(map(str.isdecimal, digits)):
            self._note(f"Column {name} holds codes such as {code!r}, so it is not read as numbers.")
            return "category"
        measured = len(digits) > _FEW or not all(text.lstrip("-").isdecimal() for text in digits)
        lone_word = weights[~numeric].sum() == 1 and share > 0.5
        few_words = (~numeric).sum() <= max(3, len(digits) / 10) and len(digits) >= (~numeric).sum()
        words = {
            labels.fold(text) for text, number in zip(texts, numeric, strict=True) if not number
        }
        fractions = sum(not text.lstrip("-").isdecimal() for text in digits) > _FEW
        excuses = len(digits) > 1 and words <= _EXCUSES
        if (
            share >= 0.9
            or lone_word
            or excuses
            or (measured and few_words)
            or (fractions and share > 0.5)
        ):
            return "number"
        if share >= 0.3 or sum(numbers.split_unit(t)[1] != numbers.NO_UNIT for t in texts) > _FEW:
            row, word = cells.first(np.isin(np.arange(len(counts)), glance[~numeric]))
            self._note(
                f"Column {name} is read as text, since its numbers are mixed with words such as "
                f"{quoted(word)} ({self._line(row)}). --number and --missing can change that."
            )
        return "category"

    def _numbers(self, cells: Cells) -> NDArray[Any]:
        column = self._column
        cells.drop_marks()
        texts = list(map(numbers.normalise, cells.texts))
        if self.expected:
            column.unit = tuple(self._trained("unit") or numbers.NO_UNIT)  # type: ignore[assignment]
        elif texts:
            column.unit = numbers.shared_unit(texts[:: len(texts) // _GLANCE + 1])
        if column.unit != numbers.NO_UNIT:
            texts = numbers.without_unit(texts, column.unit)
            unit = quoted("".join(column.unit).strip())
            self._note(f"Column {quoted(column.name)} is read as numbers, without its {unit}.")
        column.decimal = self._decimal(cells, texts)
        values = numbers.parse(texts, column.decimal or ".")
        if np.isnan(values).any():
            self._refuse(cells, np.isnan(values), "number")
        if cells.codes.min(initial=0) >= 0 and ((values % 1 == 0) & (abs(values) < 2**53)).all():
            return values.astype(np.int64)[cells.codes]
        return cells.spread(values, np.nan)

    def _decimal(self, cells: Cells, texts: list[str]) -> str | None:
        key, origin = (self._column.name, "decimal"), self.origin
        unclear = np.fromiter(map(numbers.is_ambiguous, texts), bool, len(texts))
        decimal = self.settled.get(key) or numbers.evident_decimal(texts)
        if not unclear.any():
            return self.settled.setdefault(key, decimal) if decimal else None
        decimal = decimal or self.options.decimal
        if not decimal:
            row, cell = cells.first(unclear)
            place = f"{self._line(row)}, column {quoted(self._column.name)}"
            usual = "." if "." in cell else {",": ".", None: ".", ";": ","}.get(origin.separator)
            decimal = origin.decimal or usual
            if not decimal:
                raise InputError(
                    f"{origin.source}, {place}: {quoted(cell)} could have a decimal comma or a "
                    "thousands comma. Give --decimal , for the one or --decimal . for the other."
                )
            if "," in cell or decimal == ",":
                value = numbers.spell(numbers.parse([texts[cells.codes[row]]], decimal).tolist())[0]
                other = "." if decimal == "," else ","
                self._note(
                    f"{quoted(cell)} ({place}) is ambiguous, and is read as {value}. "
                    f"For the other reading, give --decimal {other}"
                )
        self.settled[key] = decimal
        return decimal

    def _dates(self, cells: Cells) -> dates.Dates:
        column, key = self._column, (self._column.name, "day_first")
        cells.drop_marks()
        texts = cells.texts
        candidates = [text for text in texts if not text[:4].isdecimal()]
        choices = (
            self.settled.get(key),
            self.options.day_first,
            dates.evident_day_first(candidates),
            self.file_day_first,
            self._trained("day_first"),
            True if candidates and "." in candidates[0][:3] else None,  # nobody writes mm.dd.yyyy
        )
        day_first = next((choice for choice in choices if choice is not None), None)
        if day_first is None and any(map(dates.is_ambiguous, candidates)):
            row, cell = cells.first(cells.where(dates.is_ambiguous))
            raise InputError(
                f"{self.origin.source}, {self._line(row)}, column {quoted(column.name)}: "
                f"{quoted(cell)} could have the day or the month first. "
                "Give --day-first or --month-first."
            )
        if candidates and day_first is not None:
            column.day_first = self.settled[key] = day_first
        values, column.date_format = dates.parse(texts, bool(day_first))
        column.in_utc = bool(texts) and dates.has_zone(texts[0])
        if np.isnat(values).any():
            self._refuse(cells, np.isnat(values), "date")
        return cells.spread(values, "NaT")

    def _labels(self, cells: Cells) -> pd.Categorical:
        name = self._column.name
        if self.expected and name in self.expected.levels:
            key = (name, "speller")
            if key not in self.settled:
                self.settled[key] = labels.speller(self.expected.levels[name])
            cells.respell(list(map(self.settled[key], cells.texts)))
        elif slips := labels.usual_spellings(
            dict(zip(cells.texts, cells.counts().tolist(), strict=True))
        ):
            cells.respell([slips.get(text, text) for text in cells.texts])
            shown = [f"{quoted(slip)} as {quoted(usual)}" for slip, usual in slips.items()]
            rest = f" and {len(shown) - 3:,} more" if len(shown) > 3 else ""
            self._note(f"In column {quoted(name)}, read {', '.join(shown[:3])}{rest}.")
        return cells.categorical()

    def _refuse(self, cells: Cells, bad: NDArray[np.bool_], kind: str) -> NoReturn:
        row, cell = cells.first(bad)
        name, count = quoted(self._column.name), int(cells.counts()[bad].sum())
        more = f" (nor are {count - 1:,} more cells)" if count > 1 else ""
        fix = self._fix(cell, is_stray=count == 1 or not bad.all())
        if kind == "date" and self._column.day_first is not None and dates.is_date(cell):
            kind += f" with the {'day' if self._column.day_first else 'month'} first"
            fix = "Correct it, or give --day-first or --month-first"
        elif kind == "number" and numbers.is_number(cell) and self._column.decimal:
            kind += f" with {self._column.decimal!r} as the decimal mark"
        raise InputError(
            f"{self.origin.source}, {self._line(row)}, column {name}: "
            f"{quoted(cell)} is not a {kind}{more}. {fix}."
        )

    def _fix(self, cell: str, is_stray: bool) -> str:
        """The flags that could settle a bad cell, which is no stray if the others are bad too."""
        column = self._column.name
        if not is_stray and column in self.keep and self.kinds.get(column) == "number":
            return "No cell of that column is one, so check --task and the column's name"
        flags = []
        if is_stray or self.expected:
            flags.append(f"--missing {quoted(cell)} to read it as a missing cell")
        if not self.expected:
            flags.append(f"--category {quoted(column)} to read the column as labels")
            flags += [] if column in self.keep else [f"--ignore {quoted(column)}"]
        return "Correct it, or give " + ", or ".join(flags)

    def _trained(self, convention: str) -> Any:
        conventions = self.expected.conventions if self.expected else {}
        return conventions.get(convention, {}).get(self._column.name)

    def _line(self, row: int) -> str:
        return f"{self.origin.line_word} {self._rows.lines()[row]}"

    def _note(self, note: str) -> None:
        self._rows.notes.append(note)

"""Decides a column's kind from its type, and that of text by the rules that files are read by."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from itertools import chain

import pandas as pd

from nearkin.parsing import PLAIN_NUMBERS, Kind, dates, labels, numbers, times
from nearkin.parsing.cells import DistinctCells
from nearkin.parsing.identifiers import is_id_name
from nearkin.parsing.kinds import SAMPLED, guess_kind
from nearkin.parsing.labels import FRAME_GAPS, GAPS, listed, quoted
from nearkin.parsing.text import DISTINCT_SHARE, MIN_ROWS, kind_of_labels
from nearkin.table.adapter import TableAdapter
from nearkin.table.category import CategoryColumn, OrderedColumn, level_text
from nearkin.table.column import InputColumn
from nearkin.table.date import DateColumn, ambiguous_order
from nearkin.table.ignored import IgnoredColumn
from nearkin.table.number import NumberColumn
from nearkin.table.parsed import ParsedColumn
from nearkin.table.text import TextColumn
from nearkin.table.time import TimeColumn
from nearkin.utils.errors import InputError, warn

NUMBER_TYPES = {"integer", "floating", "mixed-integer-float", "decimal", "empty"}
DATE_TYPES = {"datetime64", "datetime", "date", "period"}
TEXT_TYPES = {"string", "mixed", "mixed-integer"}

DayFirst = Callable[[], bool | None]  # the order that a table's dates show, worked out on demand


def infer_columns(
    source: TableAdapter, names: list[str], forced: dict[int, Kind]
) -> list[InputColumn]:
    """Each column of the right kind, or the one forced on it. It has yet to `learn`."""
    number_kinds = source.number_kinds()
    plain = (
        source.table.attrs.get(PLAIN_NUMBERS, ()) if isinstance(source.table, pd.DataFrame) else ()
    )
    forced = {**{j: "number" for j, name in enumerate(names) if name in plain}, **forced}

    @cache
    def day_first() -> bool | None:
        heads = (source.column(j).iloc[:200] for j, kind in enumerate(number_kinds) if not kind)
        return dates.evident_day_first(str(cell).strip() for cell in chain.from_iterable(heads))

    columns = [
        NumberColumn(name, whole=kind == "i")
        if kind and j not in forced and not dates.is_date_name(name)
        else infer_column(name, source.column(j), forced.get(j), day_first)
        for j, (name, kind) in enumerate(zip(names, number_kinds, strict=True))
    ]
    ignored = [column.name for column in columns if isinstance(column, IgnoredColumn)]
    if len(ignored) == len(columns):
        return [TextColumn(name, respell=True) for name in names]
    if ignored:
        warn(
            f"Ignored as identifiers, since nearly every row has its own code: {listed(ignored)}. "
            "To use such a column, name it in `categorical` or `text`."
        )
    return columns


def infer_column(
    name: str, values: pd.Series, forced: Kind | None, day_first: DayFirst
) -> InputColumn:
    holds = pd.api.types.infer_dtype(values)
    if holds == "complex":
        raise InputError(f"Complex data not supported: column {name!r} holds complex numbers.")
    if holds.startswith("mixed"):
        _refuse_nested_cells(name, values)
    if holds == "categorical" and values.cat.ordered and forced != "text":
        return OrderedColumn(name, order=list(map(level_text, values.cat.categories.tolist())))
    if forced == "category":
        return CategoryColumn(name)
    if forced == "text":
        is_plain = holds == "string"
        return (
            _labels(TextColumn, name, DistinctCells(values, FRAME_GAPS))
            if is_plain
            else TextColumn(name)
        )
    if holds in NUMBER_TYPES:
        if not forced and holds != "decimal" and dates.are_day_numbers(name, values):
            return DateColumn(name, day_numbers=True)
        return NumberColumn(name, whole=holds == "integer")
    if holds.startswith("timedelta"):
        return NumberColumn(name, suffix=times.DAYS_CLOCK)
    if holds in DATE_TYPES:
        first = values.iloc[values.notna().argmax()]
        zone = getattr(values.dtype, "tz", None) or getattr(first, "tzinfo", None)
        return DateColumn(name, dates.zone_name(zone))
    if holds == "time":
        return TimeColumn(name)
    if holds in TEXT_TYPES:
        return _from_text(name, values, holds != "string", day_first)
    return CategoryColumn(name)


def _from_text(name: str, values: pd.Series, is_mixed: bool, day_first: DayFirst) -> InputColumn:
    if not is_mixed and (moments := dates.from_iso(values)) is not None:
        middle_year = dates.middle_year(moments.tz_localize(None).to_numpy())
        return DateColumn(name, dates.zone_name(moments.tz), None, middle_year)
    cells = DistinctCells(values, FRAME_GAPS)
    if not cells.texts:
        return NumberColumn(name)
    kind = guess_kind(cells, name)[0]
    if kind == "number" and not is_mixed and _are_codes(name, values, cells):
        kind = "category"
    if kind != "category":
        cells.drop(dates.is_gap if kind == "date" else GAPS.__contains__)
        if kind == "date":
            parsed: ParsedColumn = _dates(name, cells, day_first)
        else:
            parsed = TimeColumn(name) if kind == "time" else _numbers(name, cells)
        strays = parsed.strays(pd.Series(cells.texts, dtype=object))
        if not strays.any():
            return parsed
        are_codes = (
            isinstance(parsed, NumberColumn)
            and parsed.whole
            and (~strays).sum() <= numbers.FEW_CODES
        )
        if strays.mean() < 0.5 and not are_codes:
            warn(
                f"Column {name!r} holds {kind}s, but also {quoted(cells.first(strays)[1])}. Such "
                f"cells count as missing ({cells.counts()[strays].sum():,} of them). If it holds "
                "labels, name it in `categorical`."
            )
            return replace(parsed, lenient=True)
        cells = DistinctCells(values, FRAME_GAPS)
    if is_mixed:
        return CategoryColumn(name)
    kind = kind_of_labels(cells, name)
    if kind == "ignored":
        return IgnoredColumn(name)
    if kind == "text":
        return _labels(TextColumn, name, cells)
    column = _labels(CategoryColumn, name, cells)
    _warn_of_respelled(column, values)
    return column


def _warn_of_respelled(column: CategoryColumn, values: pd.Series) -> None:
    """Name the values that are no level of their own, as their difference may be meant."""
    typed = values.value_counts().index
    typed = typed[typed.str.strip() != ""]
    usual, changes = dict[float, str](), dict[str, str | None]()
    for text, code in zip(typed, column.encode(pd.Series(typed))[0].tolist(), strict=True):
        if code != code or usual.setdefault(code, text) != text:
            changes[text] = usual.get(code)
    if changes:
        warn(
            f"In column {column.name!r}, read {labels.respellings(changes)}. To keep each "
            "spelling as a label of its own, name the column in `categorical`."
        )


def _are_codes(name: str, values: pd.Series, cells: DistinctCells) -> bool:
    """Whether these are whole numbers that were made text on purpose, as postcodes are."""
    rows = cells.counts().sum()
    if not all(map(str.isdecimal, cells.texts)) or rows < values.count():
        return False
    are_amounts = rows >= MIN_ROWS and len(cells.texts) > DISTINCT_SHARE * rows
    return not are_amounts or is_id_name(name) or len(set(map(len, cells.texts))) == 1


def _labels(kind: type[CategoryColumn], name: str, cells: DistinctCells) -> CategoryColumn:
    slips = labels.usual_spellings(dict(zip(cells.texts, cells.counts().tolist(), strict=True)))
    return kind(name, sorted(set(cells.texts).difference(slips)), respell=True)


def _numbers(name: str, cells: DistinctCells) -> NumberColumn:
    texts = list(map(numbers.normalise, cells.sample(10 * SAMPLED)))
    unit = numbers.shared_unit(texts[:: len(texts) // SAMPLED + 1])
    texts = numbers.without_top_codes(numbers.without_unit(texts, unit))
    decimal = numbers.evident_decimal(texts)
    if not decimal and any(map(numbers.is_ambiguous, texts)):
        decimal = "."  # as in a file that commas separate
    whole = not (numbers.parse(texts, decimal or ".") % 1 > 0).any()
    return NumberColumn(name, whole, decimal, *unit)


def _dates(name: str, cells: DistinctCells, table_day_first: DayFirst) -> DateColumn:
    texts = cells.texts
    if all(map(numbers.is_number, texts)):
        return DateColumn(name, day_numbers=True)
    day_first = dates.choose_day_first(texts, None)
    if dates.evident_day_first(texts) is None and any(map(dates.is_ambiguous, texts)):
        day_first = dates.choose_day_first(texts, None, table_day_first())
        if day_first is None:
            unclear = next(filter(dates.is_ambiguous, texts))
            raise InputError(f"In column {name!r}, {ambiguous_order(unclear)}")
    moments = dates.parse(texts, bool(day_first))[0]
    return DateColumn(name, dates.usual_zone(texts, moments), day_first, dates.middle_year(moments))


def _refuse_nested_cells(name: str, values: pd.Series) -> None:
    for value in values:
        if not pd.api.types.is_scalar(value):
            raise TypeError(
                f"Column {name!r} holds a {type(value).__name__}, but each cell of the argument "
                "must be a string, a date or a number."
            )

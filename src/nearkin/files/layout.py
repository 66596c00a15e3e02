"""Finds, from the first lines of a text, how its cells are separated and where its table starts."""

import importlib.util
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from nearkin.files.header import MAX_TITLE_LINES, fit_header, locate
from nearkin.files.options import WHITESPACE, Expected, ReadOptions
from nearkin.files.rows import Origin
from nearkin.parsing import dates
from nearkin.parsing.cells import Row, by_column, is_value, is_word, used_width
from nearkin.parsing.labels import MISSING_WORDS, fold_name
from nearkin.utils.errors import InputError
from nearkin.utils.limits import check_columns

# A copy of the csv module's core, so that lifting its limit on a cell changes no other program's.
_spec: Any = importlib.util.find_spec("_csv")
csv: Any = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(csv)
csv.field_size_limit(2**31 - 1)

_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)
_BARE_NUMBER = re.compile(r"[+-]?\d+(\.\d{3})*(,\d+)?")
# A line with another separator, whose commas all stand between digits.
_DECIMAL_COMMAS = re.compile(r"(?=[^;\t]*[;\t])[^,]*+(?:(?<=\d),\d[^,]*+)+")
_ORANGE_TYPES = {"d": "category", "discrete": "category", "c": "number", "continuous": "number"}
_ORANGE_TYPES |= dict.fromkeys(["s", "string", "text", "t", "time"], "")  # left to the cells
_ORANGE_ROLES = re.compile(r"(?:(?:class|meta|ignore|weight|[cmiw]|\S+=\S+)(?: +|$))*")
_ORANGE_UNUSED = {"meta", "m", "ignore", "i", "weight", "w"}
_SEPARATORS = ("\t", ";", "|", ",", WHITESPACE)  # the rarer in ordinary text, the earlier


@dataclass(frozen=True)
class Dialect:
    """How a line splits into cells."""

    separator: str = ","
    quote: str = '"'
    padded: bool = False  # spaces may stand between a separator and an opening quote

    @property
    def is_spaced(self) -> bool:
        return self.separator == WHITESPACE

    def split(self, lines: Iterable[str], strict: bool = False) -> Iterator[tuple[int, Row]]:
        """Each row of cells, after the number of lines that have been used up."""
        if self.is_spaced:
            lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
        reader = csv.reader(
            lines,
            delimiter=self.separator,
            quotechar=self.quote,
            skipinitialspace=self.padded or self.is_spaced,
            strict=strict,
        )
        return ((reader.line_num, row) for row in reader)

    def join(self, row: Row) -> str:
        line = io.StringIO()
        csv.writer(line, delimiter=self.separator, quotechar=self.quote).writerow(row)
        return line.getvalue().removesuffix("\r\n") + "\n"


@dataclass(frozen=True)
class Layout:
    """The shape of a table in a text."""

    dialect: Dialect
    header: Row | None
    width: int
    start: int  # how many lines stand above the first row of data
    titles: list[tuple[int, str]]  # the number and text of those that are not the header
    sample: list[Row]  # by column: its first cells, without padding or missing ones
    declared: dict[int, str] = field(default_factory=dict)  # kinds, by position
    top: str = ""  # the lines up to the header's end, if it has a cell for each column

    def __post_init__(self) -> None:
        self.sample.extend([] for _ in range(self.width - len(self.sample)))


def split_lines(text: str) -> list[str]:
    return io.StringIO(text, newline="").readlines()  # str.splitlines also splits at form feeds


def dialect_for(separator: str, text: str) -> Dialect:
    if '"' not in text and "'" not in text:
        return Dialect(separator)
    edge = r"[ \t]" if separator == WHITESPACE else re.escape(separator)
    singles, doubles = (
        len(re.findall(rf"(?:^|{edge}) *{quote}[^{quote}\n]*{quote} *(?=\r|$|{edge})", text, re.M))
        for quote in "'\""
    )
    quote = "'" if singles > doubles and singles >= text.count("'") / 3 else '"'
    padded = text.count(f"{separator} {quote}") > text.count(f"{separator}{quote}")
    return Dialect(separator, quote, padded)


def _plausibility(dialect: Dialect, lines: list[str]) -> float:
    """Rows of one length and cells that are numbers both speak for a separator."""
    rows = [row for _, row in dialect.split(lines) if "".join(row).strip()]
    lengths = Counter(len(row) for row in rows if len(row) > 1)
    if not lengths or (2 * lengths.total() <= len(rows) and len(rows[-1]) == 1):
        return 0
    width, alike = lengths.most_common(1)[0]
    cells = [cell.strip() for row in rows[-20:] for cell in row[:50]]
    values = sum(map(is_value, cells)) / len(cells)
    evenness = (alike + lengths.total()) / (2 * len(rows))
    # Spaces would split a title too, and so outdo tabs.
    titled = dialect.separator == "\t" and len(rows[0]) == 1 and all(map(is_word, rows[1]))
    evenness += 0.4 * (len(rows[titled]) == width)  # a header is split as its rows are
    if dialect.separator == ",":
        evenness -= sum(bool(_DECIMAL_COMMAS.fullmatch(line)) for line in lines) / len(rows)
    if not dialect.is_spaced:
        return evenness + values + 0.3 * (1 - 1 / width)
    is_short = len(rows[0]) < width and not rows[0][0].startswith("#")
    texts = list(map(" ".join, rows))
    if dates.is_date(texts[-1]) or (is_short and all(map(is_value, texts[1:]))):
        return 0  # one column, with a space before the time or between thousands
    # Texts with equally many words split evenly too, but then no row names that many columns.
    names = rows[:1] if not values else (r for r in rows[:MAX_TITLE_LINES] if all(map(is_word, r)))
    is_named = any(len(row) == width or 1 < len(row) == width - 1 for row in names)
    is_prose = alike < 0.8 * len(rows) and values < 0.3
    is_prose |= is_short and not is_named and values <= 0.5
    unsplit = sum(cell[-1:] in (",", ";", "|") for cell in cells) / len(cells)
    return 0 if is_prose or unsplit > 0.3 else evenness + values - 0.1


def _is_one_column(lines: list[str], expected: Expected | None) -> bool:
    """Whether the lines are numbers such as 1,5, which a comma would cut in two."""
    first, *rest = [line.strip() for line in lines if line.strip()] or [""]
    if not all(map(_BARE_NUMBER.fullmatch, set(rest) - MISSING_WORDS)):
        return False
    if expected and _BARE_NUMBER.fullmatch(first):
        return len(expected.kinds) == 1 and expected.conventions.get("decimal") == ","
    return not re.search(r"[,;|\t]", first)


def _find_dialect(lines: list[str], expected: Expected | None) -> Dialect:
    lines = [line.rstrip("\r\n") + "\n" for line in lines[: MAX_TITLE_LINES + 100]]
    if any("," in line for line in lines) and _is_one_column(lines, expected):
        return Dialect(";")
    text = "".join(lines)[:100_000]
    dialects = [dialect_for(separator, text) for separator in _SEPARATORS]
    scores = [_plausibility(dialect, lines) for dialect in dialects]
    if expected and lines:  # a row or two say little, but the model's own columns do
        width = len(expected.conventions.get("columns", expected.kinds))
        names = set(map(fold_name, expected.kinds))
        for at, dialect in enumerate(dialects):
            row = next(dialect.split(lines))[1]
            fits = len(row) in (width, width - 1) and len(row) > 1
            scores[at] += fits * (dialect.separator == expected.conventions.get("separator"))
            scores[at] += 3 * names.issubset(map(fold_name, row))
    return dialects[scores.index(max(scores))] if max(scores) else dialect_for(",", text)


def _is_prose(line: str, separator: str) -> bool:
    """Whether a line is a comment, or a sentence with a space after each separator."""
    spaced = line.count(f"{separator} ")
    return line.startswith("#") or line.count(" ") > spaced == line.count(separator) > 0


def _orange_kinds(types: Row, roles: Row) -> dict[int, str] | None:
    """The kinds that Orange's two lines under the names declare, if these are such lines."""
    kinds = {at: _ORANGE_TYPES.get(cell) for at, cell in enumerate(types)}
    listed = [at for at, cell in enumerate(types) if " " in cell]  # a category by its levels
    if not any(kind is not None for kind in kinds.values()) or not all(
        [
            *(kind is not None or at in listed or not types[at] for at, kind in kinds.items()),
            *map(_ORANGE_ROLES.fullmatch, roles),
        ]
    ):
        return None
    if all(len(cell) == 1 for cell in roles):  # a row of letter codes
        return None
    unused = [at for at, cell in enumerate(roles) if _ORANGE_UNUSED.intersection(cell.split())]
    kinds |= dict.fromkeys(listed, "category") | dict.fromkeys(unused, "ignored")
    return {at: kind for at, kind in kinds.items() if kind}


def find_layout(
    text: str, origin: Origin, options: ReadOptions, expected: Expected | None
) -> Layout:
    """Work out the layout from `text`, the first whole lines of a file."""
    lines = split_lines(text)
    skipped, separator = options.skip_lines or 0, options.separator
    if lines and (stated := _SEPARATOR_LINE.fullmatch(lines[0])):
        skipped, separator = max(skipped, 1), separator or stated[1]
    body = lines[skipped:]
    if origin.format == "workbook":  # whose text we wrote ourselves
        dialect = Dialect()
    elif separator:
        dialect = dialect_for(separator, text[:100_000])
    else:
        dialect = _find_dialect(body, expected)
    ends, rows = [skipped], []
    for used, row in dialect.split(body):
        ends.append(skipped + used)
        rows.append([cell.strip() for cell in row])
    if not any(map(any, rows)):
        after = f" after line {skipped}" if skipped else ""
        raise InputError(f"{origin.source} is empty{after}.")

    check_columns(max(map(len, rows)))
    width = Counter(len(row) for row in reversed(rows) if any(row)).most_common(1)[0][0]
    has_three_lines = dialect.separator == "\t" and len(rows) > 2 and options.header is not False
    declared = _orange_kinds(rows[1], rows[2]) if has_three_lines else None
    at, first = locate(rows, width, options, expected) if declared is None else (0, 3)
    if at is not None and first > at + 1 and options.skip_lines is None and not expected:
        above, below = (_is_prose(lines[ends[n]], dialect.separator) for n in (at, at + 1))
        if above and not below and all(rows[at + 1][1:]):
            at += 1  # a title that splits as the rows do, so that the names passed for units
    data = [row for row in rows[first:] if any(row)]
    header = None if at is None else fit_header(rows[at], data)
    titles = [
        (number + 1, line.strip())
        for number, line in enumerate(lines[: ends[first]])
        if line.strip(f' \t\r\n"{dialect.separator}')
        and not (at is not None and ends[at] <= number < ends[at + 1])
    ]
    if header is not None:
        width = len(header)
    elif not expected:  # a separator after each row's last cell is no column
        width = min(width, max(map(used_width, data)))
    is_whole = at is not None and len(rows[at]) == width and first == at + 1
    top = "".join(lines[: ends[first]]).rstrip("\r\n") if is_whole else ""
    sample = by_column(data)[:width]
    start = ends[first] if titles or header else skipped  # so that empty rows are kept track of
    return Layout(dialect, header, width, start, titles, sample, declared or {}, top)

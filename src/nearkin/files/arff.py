"""Weka's ARFF. SciPy's reader lacks strings, sparse rows and row weights."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from nearkin.files.options import Expected
from nearkin.files.rows import FrameRows, Origin, Rows
from nearkin.parsing import numbers
from nearkin.parsing.labels import distinct_names, find_names, quoted
from nearkin.utils.errors import InputError
from nearkin.utils.limits import check_dense_size, stays_sparse

if TYPE_CHECKING:
    from scipy.sparse import csr_array

START = re.compile(r"(?:\s*+%.*+)*+\s*@relation\s", re.IGNORECASE)
_TOKEN = re.compile(
    r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|%.*|[{},]|[^\s{},%]+(?:(?<=\d)%(?=[,}]|\s*$))?"""
)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
# Java's SimpleDateFormat, in which ARFF declares dates, and strptime.
_DATE_FIELD = re.compile(r"'[^']*'|([A-Za-z])\1*")
_DIRECTIVES = {"yy": "%y", "y": "%Y", "MMMM": "%B", "MMM": "%b", "M": "%m", "d": "%d", "D": "%j"}
_DIRECTIVES |= {"EEEE": "%A", "E": "%a", "H": "%H", "h": "%I", "m": "%M", "s": "%S", "S": "%f"}
_DIRECTIVES |= {"a": "%p", "Z": "%z", "X": "%z", "z": "%Z"}
_KINDS = {"numeric": "number", "real": "number", "integer": "number", "date": "date"}
_KINDS |= {"string": "text", "{": "category"}

Lines = Iterator[tuple[int, list[str]]]  # the number and the tokens of each
Row = list[str] | dict[int, str]  # every cell, or some by their positions


def arff_chunks(
    text: Iterator[str],
    origin: Origin,
    size: int | None,
    expected: Expected | None,
    named: list[str] | None,
) -> Iterator[Rows]:
    """A wide file stays sparse but for the `named` columns. If that is None, it does not."""
    tokenised = (
        (number, [token for token in _TOKEN.findall(line) if token[0] != "%"])
        for number, line in enumerate(text, 1)
    )
    lines = ((number, tokens) for number, tokens in tokenised if tokens)
    origin.format, origin.extras = "ARFF", "its ARFF header"
    zeros, numeric = _read_header(lines, origin)
    chunk = list(islice(lines, size))
    origin.omits_zeros = any(tokens[0] == "{" for _, tokens in chunk)
    own, columns = list(range(len(zeros))), None
    may_stay_sparse = (
        named is not None and origin.omits_zeros and stays_sparse(len(chunk), len(numeric))
    )
    if "attributes" in expected.conventions if expected else may_stay_sparse:
        own, columns = _set_apart(origin, numeric, expected, named or [])
    while True:
        check_dense_size(len(chunk), len(own))
        read = [_row(tokens, zeros, f"{origin.source}, line {number}") for number, tokens in chunk]
        cells = [
            row if len(own) == len(row) and isinstance(row, list) else _picked(row, own, zeros)
            for row, _ in read
        ]
        frame = pd.DataFrame(cells, range(len(cells)), range(len(own)), dtype=object)
        rows = FrameRows(frame, origin, np.array([number for number, _ in chunk]))
        if any(weight != 1 for _, weight in read):
            rows.weights = np.array([weight for _, weight in read])
        if columns is not None:
            rows.matrix = _matrix([row for row, _ in read], columns, rows)
        yield rows
        if not (chunk := list(islice(lines, size))):
            return


def _set_apart(
    origin: Origin, numeric: list[int], expected: Expected | None, named: list[str]
) -> tuple[list[int], dict[int, int]]:
    """The attributes that stay columns, and the matrix's column for those that go into it."""
    names = origin.names
    apart = set(expected.kinds if expected else find_names(named, names, origin.source))
    position = {names[at]: at for at in numeric if names[at] not in apart}
    attributes = expected.conventions["attributes"].split("\n") if expected else list(position)
    columns = {position[name]: j for j, name in enumerate(attributes) if name in position}
    if not columns:
        raise InputError(f"{origin.source} has none of the model's attributes.")
    own = [at for at, name in enumerate(names) if name not in position]
    origin.sparse = {"attributes": "\n".join(attributes)}
    origin.names = origin.header = [names[at] for at in own]
    origin.declared = {name: origin.declared[name] for name in origin.names}
    origin.date_formats = {own.index(at): form for at, form in origin.date_formats.items()}
    return own, columns


def _pairs(row: Row) -> dict[int, str]:
    return row if isinstance(row, dict) else dict(enumerate(row))


def _picked(row: Row, own: list[int], zeros: list[str]) -> list[str]:
    pairs = _pairs(row)
    return [pairs.get(at, zeros[at]) for at in own]


def _matrix(read: list[Row], columns: dict[int, int], rows: Rows) -> "csr_array":
    from scipy.sparse import csr_array

    values, indices, starts = [], [], [0]
    for row, line in zip(read, rows.lines(), strict=True):
        for at, cell in _pairs(row).items():
            if at not in columns:
                continue
            try:
                values.append(float(cell))
            except ValueError:
                raise InputError(
                    f"{rows.origin.source}, line {line}: attribute {at} holds {quoted(cell or '?')}"
                    ", but a file this wide must hold numbers. Fill it in, or give --method auto."
                ) from None
            indices.append(columns[at])
        starts.append(len(values))
    shape = len(read), rows.origin.sparse["attributes"].count("\n") + 1
    return csr_array((values, indices, starts), shape, np.float64).sorted_indices()


def _read_header(lines: Lines, origin: Origin) -> tuple[list[str], list[int]]:
    """Tell `origin` the names and kinds.

    Returns what each column holds where a row omits it, and which hold numbers or just 0 and 1.
    """
    numeric: list[int] = []
    header: list[str] = []
    kinds: list[str] = []
    zeros: list[str] = []
    for number, (keyword, *rest) in lines:
        if keyword.lower() == "@data" and header:
            origin.header, origin.names = header, distinct_names(header)
            origin.declared = dict(zip(origin.names, kinds, strict=True))
            origin.binary = {origin.names[at] for at in numeric if kinds[at] == "category"}
            return zeros, numeric
        if keyword.lower() != "@attribute":
            continue
        name, kind, detail = [*map(_unquoted, rest[:3]), "", "", ""][:3]
        if (kind := kind.lower()) not in _KINDS:
            raise InputError(
                f"{origin.source}, line {number}: {quoted(name)} is of the ARFF type "
                f"{quoted(kind)}, which is not read. Save the data as a plain table."
            )
        if kind == "date" and detail:
            pattern = " ".join(map(_unquoted, rest[2:]))
            origin.date_formats[len(header)] = _DATE_FIELD.sub(_directive, pattern)
        if _KINDS[kind] == "number" or list(map(_unquoted, rest[1:])) == list("{0,1}"):
            numeric.append(len(header))
        header.append(name)
        kinds.append(_KINDS[kind])
        zeros.append(detail if kind == "{" else "0" if _KINDS[kind] == "number" else "")
    raise InputError(f"{origin.source} is ARFF, but lacks its @attribute or @data lines.")


def _row(tokens: list[str], zeros: list[str], place: str) -> tuple[Row, float]:
    """A row's cells, with ? as an empty one, and its weight."""
    weight = 1.0
    if len(tokens) > 3 and tokens[-3::2] == ["{", "}"] and numbers.is_plain(tokens[-2]):
        weight, tokens = float(tokens[-2]), tokens[: -4 if tokens[-4] == "," else -3]
    if not 0 <= weight < np.inf:
        raise InputError(f"{place}: a row's weight must be a number from 0 up.")
    cells = ["" if token == "?" else _unquoted(token) for token in tokens if token != ","]
    if tokens[:1] + tokens[-1:] == ["{", "}"]:
        pairs = cells[1:-1]
        indices = [int(at) if at.isdecimal() and len(at) < 9 else len(zeros) for at in pairs[::2]]
        if len(pairs) % 2 or max(indices, default=0) >= len(zeros):
            raise InputError(f"{place}: a sparse row holds pairs of a column's index and a value.")
        return dict(zip(indices, pairs[1::2], strict=True)), weight
    if "," in tokens and tokens[1::2] != [","] * (len(zeros) - 1):  # bare spaces, or empty cells
        line = " ".join("\0" if t == "," else "" if t == "?" else _unquoted(t) for t in tokens)
        cells = [cell.strip() for cell in line.split("\0")]
    if len(cells) != len(zeros):
        raise InputError(f"{place}: the row has {len(cells)} cells, for {len(zeros)} attributes.")
    return cells, weight


def _unquoted(token: str) -> str:
    if len(token) < 2 or not token[0] == token[-1] in "'\"":
        return token
    return re.sub(r"\\(.)", lambda found: _ESCAPES.get(found[1], found[1]), token[1:-1])


def _directive(field: re.Match[str]) -> str:
    return _DIRECTIVES.get(field[0]) or _DIRECTIVES.get(field[1]) or field[0].strip("'")

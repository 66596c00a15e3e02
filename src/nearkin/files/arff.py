"""Weka's ARFF. SciPy's reader lacks strings, sparse rows and row weights."""

import re
from collections.abc import Iterator
from itertools import islice

import numpy as np
import pandas as pd

from nearkin.files.rows import FrameRows, Origin, Rows
from nearkin.parsing import numbers
from nearkin.parsing.labels import distinct_names, quoted
from nearkin.utils.errors import InputError
from nearkin.utils.limits import check_sparse_size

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


def arff_chunks(text: Iterator[str], origin: Origin, size: int | None) -> Iterator[Rows]:
    tokenised = (
        (number, [token for token in _TOKEN.findall(line) if token[0] != "%"])
        for number, line in enumerate(text, 1)
    )
    lines = ((number, tokens) for number, tokens in tokenised if tokens)
    origin.format, origin.extras = "ARFF", "its ARFF header"
    zeros = _read_header(lines, origin)
    chunk = list(islice(lines, size))
    while True:
        check_sparse_size(len(chunk), len(zeros))
        read = [_row(tokens, zeros, f"{origin.source}, line {number}") for number, tokens in chunk]
        frame = pd.DataFrame([row for row, _ in read], columns=range(len(zeros)), dtype=object)
        rows = FrameRows(frame, origin, np.array([number for number, _ in chunk]))
        if any(weight != 1 for _, weight in read):
            rows.weights = np.array([weight for _, weight in read])
        yield rows
        if not (chunk := list(islice(lines, size))):
            return


def _read_header(lines: Lines, origin: Origin) -> list[str]:
    """Tell `origin` the names and kinds. Returns what each column holds where a row omits it."""
    header: list[str] = []
    kinds: list[str] = []
    zeros: list[str] = []
    for number, (keyword, *rest) in lines:
        if keyword.lower() == "@data" and header:
            origin.header, origin.names = header, distinct_names(header)
            origin.declared = dict(zip(origin.names, kinds, strict=True))
            return zeros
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
        header.append(name)
        kinds.append(_KINDS[kind])
        zeros.append(detail if kind == "{" else "0" if _KINDS[kind] == "number" else "")
    raise InputError(f"{origin.source} is ARFF, but lacks its @attribute or @data lines.")


def _row(tokens: list[str], zeros: list[str], place: str) -> tuple[list[str], float]:
    """A row's cells, with ? as an empty one, and its weight."""
    weight = 1.0
    if len(tokens) > 3 and tokens[-3::2] == ["{", "}"] and numbers.is_plain(tokens[-2]):
        weight, tokens = float(tokens[-2]), tokens[: -4 if tokens[-4] == "," else -3]
    if not 0 <= weight < np.inf:
        raise InputError(f"{place}: a row's weight must be a number from 0 up.")
    cells = ["" if token == "?" else _unquoted(token) for token in tokens if token != ","]
    if tokens[:1] + tokens[-1:] == ["{", "}"]:
        row, pairs = zeros.copy(), cells[1:-1]
        indices = [int(at) if at.isdecimal() and len(at) < 9 else len(row) for at in pairs[::2]]
        if len(pairs) % 2 or max(indices, default=0) >= len(row):
            raise InputError(f"{place}: a sparse row holds pairs of a column's index and a value.")
        for at, cell in zip(indices, pairs[1::2], strict=True):
            row[at] = cell
        return row, weight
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

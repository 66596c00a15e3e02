"""Tells a file's format by its first bytes, and reads those that are one library call."""

import io
import json
import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import IO, Any

import numpy as np
import pandas as pd

from nearkin.files.options import Expected, ReadOptions
from nearkin.files.rows import FrameRows, Origin, Rows
from nearkin.parsing import numbers
from nearkin.parsing.labels import distinct_names
from nearkin.utils.errors import InputError
from nearkin.utils.limits import check_dense_size, check_sparse_size, stays_sparse

SIGNATURE_BYTES = 1 << 16
_BOM, _NUMBER = rb"(?:\xef\xbb\xbf)?", rb"[-+.\d][-+.\deE]*"
_SIGNATURES = {
    "Parquet": rb"PAR1(?![\w,;|\t\r\n])",
    "model": rb"PK\x03\x04.{26}nearkin\.json",
    "report": rb"\s*<!doctype html>.{0,1000}?nearkin</title>",
    "workbook": rb"PK\x03\x04|\xd0\xcf\x11\xe0",
    "Stata": rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01",
    "JSON": _BOM + rb'\s*(?:\[\s*[\[{]|\{\s*")',
    # Times of day, as in "1 09:30", are no pairs of an index and a value.
    "LIBSVM": _BOM
    + rb"(?!.*(?:\d:0\d|\s0\d:)|(?:\S+ \d\d?:\d\d\s+){2}(?:\S+ \d\d?:\d\d\s+)*+\S*\Z)"
    rb"(?:#[^\n]*\n|%s\s*\n)*+%s(?:[ \t]+(?:qid|\d+):%s)++[ \t]*(?:[#\r\n]|[\d:]*\Z)"
    % (_NUMBER, _NUMBER, _NUMBER),
    "SPSS": rb"\$FL[23]@",
    "SAS": rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}",
    "R data": rb"RD[AX][23]\n|X\n\0\0\0",
    "Feather": rb"ARROW1\0|FEA1\0",
    "SQLite": rb"SQLite format 3\0",
    "HDF5": rb"\x89HDF",
    "MATLAB": rb"MATLAB \d\.\d MAT",
    "NumPy": rb"\x93NUMPY",
    "pickle": rb"\x80[\x04\x05]\x95",
    "ORC or Avro": rb"ORC[\0-\x08\x0a\x11]|Obj\x01",
    "PDF": rb"%PDF",
    "HTML or XML": _BOM + rb"\s*<(?i:\?xml|!doctype|html|table)",
    "compressed": rb"BZh\d1A|\xfd7zXZ|7z\xbc\xaf|\(\xb5/\xfd|Rar!\x1a",
}
_SIGNATURE = re.compile(b"|".join(b"(%s)" % pattern for pattern in _SIGNATURES.values()), re.S)


def format_of(head: bytes) -> str:
    """The format's name, or "text" if it has no signature."""
    found = _SIGNATURE.match(head)
    return list(_SIGNATURES)[found.lastindex - 1] if found and found.lastindex else "text"


def frame_chunks(
    stream: IO[bytes],
    origin: Origin,
    options: ReadOptions,
    expected: Expected | None,
    size: int | None,
    sparse: bool,
) -> Iterator[Rows]:
    """The rows of a format that is read whole. Any other is refused by its name."""
    readers: dict[str, Callable[[bytes], Any]] = {
        "Stata": lambda data: (_stata(data), None),
        "JSON": lambda data: (_json(data), None),
        "LIBSVM": lambda data: _libsvm(data, origin, options.zero_based, expected, sparse),
    }
    if origin.format in ("model", "report"):
        raise InputError(f"{origin.source} is a {origin.format}, not a table.")
    if origin.format not in readers:
        fix = "Unpack it first" if origin.format == "compressed" else "Save its table as CSV"
        raise InputError(f"{origin.source} is a {origin.format} file, which is not read. {fix}.")
    data = stream.read()
    try:
        frame, matrix = readers[origin.format](data)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # the libraries raise all kinds on a damaged file
        raise InputError(f"{origin.source} cannot be read as {origin.format}: {error}") from None
    origin.header, origin.extras = list(frame), f"its {origin.format} format"
    origin.names = distinct_names(origin.header)
    for name, dtype in zip(origin.names, frame.dtypes, strict=True):
        if isinstance(dtype, pd.CategoricalDtype):
            origin.declared[name] = "category"
    step = size or len(frame) or 1
    for start in range(0, len(frame) or 1, step):
        part = frame.iloc[start : start + step]
        rows = FrameRows(part, origin, start + 1 + np.arange(len(part)))
        rows.matrix = None if matrix is None else matrix[start : start + step]
        yield rows


def _stata(data: bytes) -> pd.DataFrame:
    try:
        return pd.read_stata(io.BytesIO(data))
    except ValueError:  # two codes share a label, so they keep their numbers
        return pd.read_stata(io.BytesIO(data), convert_categoricals=False)


def _json(data: bytes) -> pd.DataFrame:
    # pandas' own reader rounds long integers and decimals.
    lines = [data] if data.lstrip(b"\xef\xbb\xbf \t\r\n")[:1] == b"[" else data.splitlines()
    try:
        records = [json.loads(line, parse_float=_exact) for line in lines if line.strip()]
    except json.JSONDecodeError as error:
        at = next(n for n, line in enumerate(lines) if error.doc.strip().encode() in line)
        raise ValueError(f"{error.msg}, line {at + error.lineno}. {_RECORDS}") from None
    is_one = len(records) == 1 and isinstance(records[0], dict)
    wraps_table = is_one and any(isinstance(cell, list | dict) for cell in records[0].values())
    records = records[0] if isinstance(records[0], list) and len(records) == 1 else records
    if wraps_table or not all(isinstance(record, dict) for record in records):
        raise ValueError(_RECORDS)
    if re.search(rb"\\u[dD]", data):  # half of an emoji is no text that a file can hold
        json.dumps(records, ensure_ascii=False, default=str).encode()
    check_sparse_size(len(records), len(set().union(*records)))
    return pd.DataFrame(records, dtype=object)


def _exact(number: str) -> float | Decimal:
    is_rounded = len(number) > 16 and isinstance(numbers.if_exact(number, "."), str)
    return Decimal(number) if is_rounded else float(number)


_RECORDS = "It must be a list of records, or have one record on each line."


def _libsvm(
    data: bytes, origin: Origin, zero_based: bool | None, expected: Expected | None, sparse: bool
) -> tuple[pd.DataFrame, Any]:
    """Columns are named by their index, so that files which omit different ones agree."""
    from scipy.sparse import csr_array
    from sklearn.datasets import load_svmlight_file

    data = data.removeprefix(b"\xef\xbb\xbf").replace(b"\r", b"\n")
    points, labels = load_svmlight_file(io.BytesIO(data), zero_based=True)
    needed = [int(name) for name in (expected.kinds if expected else ()) if name.isdecimal()]
    first = int(0 not in points.indices and 0 not in needed)
    stop = max([points.shape[1] - 1, *needed]) + 1
    origin.omits_zeros, wide = True, stays_sparse(len(labels), stop - first)
    names = []
    if expected and (expected.sparse_width or expected.by_position):
        if "attributes" in expected.conventions:
            raise InputError(f"The model is sparse, so {origin.source} must be ARFF.")
        names = [name for name in expected.kinds if name != "label"]
        width = expected.sparse_width or len(names)
        if "first_index" in expected.conventions:
            first = expected.conventions["first_index"]
        else:
            first = _first_index(points.indices, width, zero_based, origin.source)
        stop = first + width
    elif needed and wide:
        stop = max(needed) + 1
    points.resize(len(labels), stop)
    if expected.sparse_width if expected else sparse and wide:
        origin.sparse = {"first_index": first}
        return pd.DataFrame({"label": labels}), csr_array(points[:, first:])
    check_dense_size(len(labels), stop - first)
    names = ["label", *(names or map(str, range(first, stop)))]
    return pd.DataFrame(np.column_stack([labels, points[:, first:].toarray()]), columns=names), None


def _first_index(indices: np.ndarray, width: int, zero_based: bool | None, source: str) -> int:
    """The index of the first column of a model that knows its columns only by position."""
    if 0 in indices:
        if zero_based is False:
            raise InputError(f"{source} has the index 0, so it is not --one-based.")
        return 0
    if zero_based is not None:
        return int(not zero_based)
    if len(indices) and indices.max() != width:
        raise InputError(
            f"{source} does not show whether its indices count from 0 or from 1: they run from "
            f"{indices.min()} to {indices.max()}, and the model has {width:,} columns. Give "
            "--zero-based, as scikit-learn writes by default, or --one-based, as LIBSVM does."
        )
    return 1

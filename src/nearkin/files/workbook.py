"""Workbooks, in through calamine and out through XlsxWriter."""

import datetime
import io
import math
import re
import tempfile
import zipfile
import zlib
from decimal import Decimal
from functools import cache
from typing import IO, TYPE_CHECKING, Any
from xml.etree import ElementTree

import numpy as np

from nearkin.files.layout import Dialect
from nearkin.files.outputs import Output, OutputColumn
from nearkin.files.rows import Origin, cell_text
from nearkin.parsing import numbers
from nearkin.parsing.labels import fold, listed, quoted
from nearkin.utils.errors import InputError

if TYPE_CHECKING:
    from xlsxwriter.format import Format
    from xlsxwriter.worksheet import Worksheet

MAX_ROWS, MAX_COLUMNS, MAX_CELL_LENGTH = 1_048_576, 16_384, 32_767
_DAMAGE = zipfile.BadZipFile, zlib.error, EOFError, ElementTree.ParseError, KeyError
_MAX_EMPTY_CELLS = 2_000_000  # calamine allocates the whole rectangle around a sheet's cells
_FILLED_CELL = re.compile(rb'c (?=[^>]*?r="([A-Z]+)(\d+)")(?:(?=[^>]*?\bs="(\d+)"))?[^>]*+(?<!/)>')


def read_sheet(data: bytes, wanted: str | None, origin: Origin) -> tuple[bytes, list[str]]:
    """One sheet as comma-separated text, and notes. Its own cells go to `origin`."""
    import python_calamine as calamine

    @cache
    def load(name: str) -> tuple[Any, dict[tuple[int, int], str]]:
        percentages = _survey_xlsx(data, name, origin) if b"xl/workbook.xml" in data else {}
        return book.get_sheet_by_name(name, load_merged_cells=not is_ods), percentages

    is_ods = b"opendocument.spreadsheet" in data[:100]
    try:
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(data))
        names = book.sheet_names
        if wanted is None:
            shown = [s.name for s in book.sheets_metadata if s.visible == s.visible.Visible]
            sizes = {name: load(name)[0].height * load(name)[0].width for name in shown}
            # The first sheet holds the table, unless it is a mere cover page.
            names = [name for name in shown if sizes[name]] or names[:1]
            names.sort(key=lambda name: 10 * sizes.get(name, 0) < max(sizes.values(), default=0))
        else:
            numbered = [name for at, name in enumerate(names, 1) if str(at) == wanted]
            names = [name for name in names if fold(name) == fold(wanted)] or numbered
        if not names:
            raise InputError(
                f"{origin.source} has no sheet {wanted!r}. It has {listed(book.sheet_names, 20)}."
            )
        sheet, percentages = load(names[0])
        top, left = sheet.start or (0, 0)
        rows = [[] for _ in range(top)] + sheet.to_python(empty_as_none=True, preserve_errors=True)
    except (calamine.CalamineError, *_DAMAGE) as error:
        raise InputError(
            f"{origin.source} is not a workbook that can be read ({error}). "
            "If it is a zip archive, unpack it first."
        ) from None
    for cells in rows:
        if calamine.CellError in set(map(type, cells)):
            cells[:] = [getattr(cell, "value", cell) for cell in cells]  # such as #DIV/0!
    for (row, column), shown_as in percentages.items():
        is_inside = top <= row < len(rows) and 0 <= column - left < sheet.width
        if is_inside and type(cell := rows[row][column - left]) in (int, float):
            rows[row][column - left] = numbers.percentage(cell, shown_as)
    for (first, column), (last, _) in [] if is_ods else sheet.merged_cell_ranges:
        if top <= first < len(rows) and 0 <= column - left < sheet.width:
            for below in rows[first + 1 : last + 1]:
                below[column - left] = rows[first][column - left]
    lines = [Dialect().join(list(map(_text, row))) for row in rows]
    origin.sheet, origin.extras = rows, "its formatting, formulas and other sheets"
    origin.row_starts = np.cumsum([1, *(len(line.encode().splitlines()) for line in lines)])
    notes = [f"Read sheet {quoted(names[0])}; --sheet picks another: {listed(names[1:])}."]
    return "".join(lines).encode(), notes if len(names) > 1 else []


def _text(cell: Any) -> str:
    return str(cell).upper() if isinstance(cell, bool) else cell_text(cell)


def _survey_xlsx(data: bytes, sheet: str, origin: Origin) -> dict[tuple[int, int], str]:
    """The format of each cell that is shown as a percentage, which calamine does not tell.

    Refuses a sheet that calamine would fill with a vast number of empty cells.
    """
    from xlsxwriter.utility import xl_cell_to_rowcol

    archive = zipfile.ZipFile(io.BytesIO(data))

    def find(part: str, path: str) -> list[dict[str, str]]:
        xml = archive.read(f"xl/{part}") if f"xl/{part}" in archive.namelist() else "<none/>"
        nodes = ElementTree.fromstring(xml).iterfind(f".//{{*}}{path}")
        return [{key.split("}")[-1]: text for key, text in node.items()} for node in nodes]

    ids = {node["name"]: node["id"] for node in find("workbook.xml", "sheet")}
    links = {n["Id"]: n["Target"] for n in find("_rels/workbook.xml.rels", "Relationship")}
    link = links[ids[sheet]]
    cells = _FILLED_CELL.findall(archive.read(link[1:] if link[0] == "/" else f"xl/{link}"))
    if not cells:
        return {}
    widest = max({letters for letters, _, _ in cells}, key=lambda name: (len(name), name))
    corner = (widest + cells[-1][1]).decode()
    last_row, last_column = xl_cell_to_rowcol(corner)
    if (last_row - int(cells[0][1]) + 2) * (last_column + 1) > _MAX_EMPTY_CELLS + 20 * len(cells):
        raise InputError(
            f"{origin.source}: sheet {quoted(sheet)} reaches {corner}, but is nearly empty. "
            "Clear the cells that lie far outside its table."
        )
    codes = {"9": "0%", "10": "0.00%"}
    codes |= {node["numFmtId"]: node["formatCode"] for node in find("styles.xml", "numFmts/")}
    styles = (codes.get(node.get("numFmtId", ""), "") for node in find("styles.xml", "cellXfs/"))
    # A quoted or escaped percent sign is only shown, and does not scale the number.
    scaled = {b"%d" % at: s for at, s in enumerate(styles) if "%" in re.sub(r'".*?"|[\\_].', "", s)}
    return {
        xl_cell_to_rowcol((letters + row).decode()): scaled[style]
        for letters, row, style in (cells if scaled else ())
        if style in scaled
    }


class _AllDigits(float):
    """XlsxWriter formats a number with 16 digits, and some need 17."""

    def __format__(self, _: str) -> str:
        return repr(self)


class WorkbookOutput(Output):
    def __init__(self, stream: IO[bytes]) -> None:
        import xlsxwriter

        self.stream, self.packed, self.row = stream, io.BytesIO(), 0
        self.scratch = tempfile.TemporaryDirectory()
        settings = {"constant_memory": True, "tmpdir": self.scratch.name, "use_zip64": True}
        self.book = xlsxwriter.Workbook(self.packed, settings)
        self.sheet = self.book.add_worksheet()
        self.style = cache(lambda code: self.book.add_format({"num_format": code}))

    def write(self, columns: list[OutputColumn]) -> None:
        cells = [column.typed() for column in columns]
        if self.row + len(cells[0]) + (not self.row) > MAX_ROWS or len(columns) > MAX_COLUMNS:
            raise InputError(
                f"A sheet holds at most {MAX_ROWS:,} rows and {MAX_COLUMNS:,} columns. "
                "Write to .csv or .parquet instead."
            )
        for position, column in enumerate([] if self.row else columns):
            self._put_text((0, position), column.name, column.name)
        self.row, text = max(self.row, 1), cache(lambda position: columns[position].text())
        for at, row in enumerate(zip(*cells, strict=True)):
            for position, cell in enumerate(row):
                if cell is not None and not self._put_value(place := (self.row, position), cell):
                    self._put_text(place, text(position)[at], columns[position].name)
            self.row += 1

    def _put_value(self, place: tuple[int, int], cell: Any) -> bool:
        """Write the cell in its own type, unless it is text or a sheet would round or shift it."""
        if isinstance(cell, bool):
            self.sheet.write_boolean(*place, cell)
        elif isinstance(cell, numbers.Formatted):
            self.sheet.write_number(*place, _AllDigits(cell.value), self.style(cell.shown_as))
        elif _is_sheet_number(cell):
            self.sheet.write_number(*place, _AllDigits(cell))
        elif shown_as := _time_format(cell):
            self.sheet.write_datetime(*place, cell, self.style(shown_as))
        else:
            return False
        return True

    def _put_text(self, place: tuple[int, int], text: str, name: str) -> None:
        if len(text) > MAX_CELL_LENGTH:
            raise InputError(
                f"Row {place[0]} has {len(text):,} characters in column {quoted(name)}, and a "
                f"sheet's cell holds {MAX_CELL_LENGTH:,}. Write to .csv or .parquet instead."
            )
        write_text(self.sheet, place, text)

    def close(self, complete: bool) -> None:
        with self.scratch:
            if complete:
                self.book.close()
                self.stream.write(self.packed.getbuffer())
            else:
                self.sheet._opt_close()


def write_text(
    sheet: "Worksheet", place: tuple[int, int], text: str, style: "Format | None" = None
) -> None:
    """Write text as it is: never as a formula, a link or markup."""
    if text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter takes this for markup
        sheet.write_rich_string(*place, text[:1], text[1:2], text[2:], *filter(None, [style]))
    elif text:
        sheet.write_string(*place, text, style)


def _is_sheet_number(cell: Any) -> bool:
    """A sheet shows 15 digits, and has no infinity."""
    if isinstance(cell, int | Decimal):
        return -(10**15) < cell < 10**15 and Decimal(f"{cell:.15g}") == cell
    return isinstance(cell, float | np.floating) and math.isfinite(cell)


def _time_format(cell: Any) -> str:
    """How a sheet shows a date, time or duration, if it can hold this one."""
    if not isinstance(cell, datetime.date | datetime.time | datetime.timedelta):
        return ""
    parts = ("microsecond", "microseconds", "nanosecond", "nanoseconds")
    if getattr(cell, "tzinfo", None) or any(getattr(cell, part, 0) % 1000 for part in parts):
        return ""
    if isinstance(cell, datetime.timedelta):
        return "[h]:mm:ss" if 0 <= cell.days < 59 else ""  # later days meet 29 February 1900
    if isinstance(cell, datetime.time):
        return "hh:mm:ss"
    if not 1900 < cell.year <= 9999:
        return ""
    has_time = isinstance(cell, datetime.datetime) and cell.time() != datetime.time.min
    return "yyyy-mm-dd hh:mm:ss" if has_time else "yyyy-mm-dd"

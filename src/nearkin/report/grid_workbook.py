"""A workbook of grids, laid out to be read and printed. It holds values, and no formulas."""

import io
from decimal import Decimal
from functools import cache

import pandas as pd
import xlsxwriter
from xlsxwriter.format import Format
from xlsxwriter.worksheet import Worksheet

from nearkin.files.workbook import write_text
from nearkin.neighbors.conformal import USUAL_COVERAGE
from nearkin.report.figures import PLAIN_EXPONENTS, SHARES, Rounding
from nearkin.report.grid import Grid
from nearkin.report.text import cell_text, shortened

LONGEST_CELL = 200
WIDTHS = range(11, 29)  # of a column, in characters
NOTE = (
    "Beside each value is what the model adds for the subject's difference from it. The remainder "
    "is what all other records add, with any rounding."
)
STYLES: dict[str, dict[str, object]] = {
    "title": {"bold": True, "font_size": 14},
    "note": {"font_color": "#5b6675"},
    "warning": {"font_color": "#b8480f"},
    "header": {"bold": True, "font_color": "white", "bg_color": "#2563a8"},
    "cell": {"bottom": 1, "bottom_color": "#e1e5ea", "valign": "top", "text_wrap": True},
    "right": {"align": "right"},
    "across": {"align": "center_across"},
    "indented": {"align": "left", "indent": 1},
    "subject": {"bg_color": "#eaf1fa"},
    "first": {"left": 1, "left_color": "#aab2bd"},
    "bold": {"bold": True},
    "total": {"bold": True, "top": 1},
}


class _Sheet:
    """Writes text only as text, and sizes each column to its cells."""

    def __init__(self, book: xlsxwriter.Workbook, name: str) -> None:
        self.sheet: Worksheet = book.add_worksheet(name)
        self.row, self._book, self._widths = 0, book, dict[int, int]()
        self._format = cache(self._add_format)
        self.sheet.hide_gridlines(2)
        self.sheet.ignore_errors({"number_stored_as_text": "A1:XFD1048576"})
        self.sheet.set_landscape()
        self.sheet.fit_to_pages(1, 0)

    def text(self, column: int, text: str, styles: str = "cell") -> None:
        text, style = shortened(text, LONGEST_CELL), self._format(styles, "@")
        self.sheet.write_blank(self.row, column, None, style)
        write_text(self.sheet, (self.row, column), text, style)
        if "cell" in styles:
            self._widen(column, text)

    def figure(
        self, column: int, figure: Decimal, rounding: Rounding, styles: str, signed: bool = False
    ) -> None:
        style = self._format(styles, _number_format(rounding, signed))
        self.sheet.write_number(self.row, column, float(figure / rounding.factor), style)
        self._widen(column, rounding.text(figure, signed))

    def _widen(self, column: int, text: str) -> None:
        width = min(max(len(text) + 2, WIDTHS[0]), WIDTHS[-1])
        if width > self._widths.get(column, 0):
            self._widths[column] = width
            self.sheet.set_column(column, column, width)

    def _add_format(self, styles: str, code: str) -> Format:
        merged = {key: value for name in styles.split() for key, value in STYLES[name].items()}
        return self._book.add_format(merged | {"num_format": code})


def render_workbook(grids: list[Grid], lines: pd.DataFrame) -> bytes:
    """`lines` are the unrounded figures, as the CSV has them."""
    packed = io.BytesIO()
    with xlsxwriter.Workbook(packed, {"in_memory": True}) as book:
        if len(grids) > 1:
            _write_summary(_Sheet(book, "Summary"), grids)
        sheet, ends = _Sheet(book, "Grids"), []
        for grid in grids:
            _write_grid(sheet, grid)
            ends.append(sheet.row)
        sheet.sheet.set_h_pagebreaks(ends[:-1])
        _write_lines(book, lines)
    return packed.getvalue()


def _write_summary(sheet: _Sheet, grids: list[Grid]) -> None:
    is_class = grids[0].label is not None
    bounds = [f"{USUAL_COVERAGE:.0%} interval {end}" for end in ("from", "to")]
    titles = (
        ["Prediction", "Explained class", "Probability"] if is_class else ["Prediction", *bounds]
    )
    alignments = ["", *["right"] * 4, "indented", ""]
    for column, title in enumerate(["Subject", *titles, "Remainder", "Comparables", "Note"]):
        sheet.text(column, title, f"cell header {alignments[column]}")
    for grid in grids:
        sheet.row += 1
        texts = [cell_text(grid.predicted_class), cell_text(grid.label)] if is_class else []
        sheet.text(0, grid.subject)
        for column, text in enumerate(texts, 1):
            sheet.text(column, text, "cell right")
        for column, figure in enumerate([grid.prediction, *(grid.interval or ())], 1 + len(texts)):
            sheet.figure(column, figure, grid.rounding, "cell")
        sheet.figure(4, grid.remainder, grid.rounding, "cell", signed=True)
        names = ", ".join(comparable.name for comparable in grid.comparables)
        sheet.text(5, names, "cell indented")
        sheet.text(6, "Unlike any training row" if grid.warning else "", "cell warning")
    sheet.sheet.set_column(5, 5, 60)
    sheet.sheet.freeze_panes(1, 1)
    sheet.sheet.repeat_rows(0)


def _write_grid(sheet: _Sheet, grid: Grid) -> None:
    """Each comparable takes two columns: its values, and their adjustments."""
    rounding, columns = grid.rounding, range(2, 2 + 2 * len(grid.comparables), 2)
    headings = {"title": f"{grid.subject}: {grid.target} {grid.summary}", "note": NOTE}
    for style, text in (headings | {"warning": grid.warning or ""}).items():
        sheet.text(0, text, style)
        sheet.row += 1

    def start(name: str, subject: str = "", styles: str = "") -> None:
        sheet.text(0, name, f"cell {styles}")
        sheet.text(1, subject, f"cell right subject {styles}")

    start("", grid.subject, "header")
    for column, comparable in zip(columns, grid.comparables, strict=True):
        sheet.text(column, comparable.name, "cell across first header")
        sheet.text(column + 1, "", "cell across header")
    sheet.row += 1
    start(grid.target, styles="bold")
    for column, comparable in zip(columns, grid.comparables, strict=True):
        sheet.text(column, comparable.label or "", "cell right first bold")
        sheet.figure(column + 1, comparable.target, rounding, "cell bold")
    for line in grid.lines:
        sheet.row += 1
        start(line.name, line.subject)
        for column, entry in zip(columns, line.entries, strict=True):
            sheet.text(column, entry.value, "cell right first")
            sheet.figure(column + 1, entry.adjustment, rounding, "cell", signed=True)
    for title, styles, shown_as, figures in [
        ("Adjusted", "total", rounding, [comparable.adjusted for comparable in grid.comparables]),
        ("Weight", "", SHARES, [comparable.weight for comparable in grid.comparables]),
    ]:
        sheet.row += 1
        start(title, styles=styles)
        for column, figure in zip(columns, figures, strict=True):
            sheet.text(column, "", f"cell first {styles}")
            sheet.figure(column + 1, figure, shown_as, f"cell {styles}")
    sheet.row += 1
    for (title, figure, signed), styles in zip(grid.totals, ["", "", "total"], strict=True):
        sheet.row += 1
        sheet.text(0, title, f"cell {styles}")
        sheet.figure(1, figure, rounding, f"cell subject {styles}", signed)
    sheet.row += 3


def _write_lines(book: xlsxwriter.Workbook, lines: pd.DataFrame) -> None:
    sheet, header = book.add_worksheet("Data"), book.add_format(STYLES["header"])
    for column, (name, values) in enumerate(lines.items()):
        write_text(sheet, (0, column), shortened(cell_text(name), LONGEST_CELL), header)
        sheet.set_column(column, column, min(max(len(name) + 2, WIDTHS[0]), WIDTHS[-1]))
        for row, value in enumerate(values.tolist(), 1):
            if isinstance(value, float) or (type(value) is int and abs(value) < 10**15):
                sheet.write_number(row, column, value)
            else:
                write_text(sheet, (row, column), shortened(cell_text(value), LONGEST_CELL))
    sheet.freeze_panes(1, 0)
    sheet.set_landscape()
    sheet.fit_to_pages(1, 0)


def _number_format(rounding: Rounding, signed: bool) -> str:
    if rounding is SHARES:
        code = "0.0%"
    elif rounding.exponent in PLAIN_EXPONENTS:
        prefix, suffix = ("".join("\\" + c for c in text) for text in rounding.unit)
        code = prefix + ("#,##0." + "0" * rounding.decimals).rstrip(".") + suffix
    else:
        code = "0.000E+00"
    return f'+{code};-{code};"–"' if signed else code

"""`nearkin explain`."""

from dataclasses import asdict

import pandas as pd

from nearkin.cli import terminal
from nearkin.cli.parameters import at_least
from nearkin.cli.saved import note_unusable, open_model, read_for, training_rows
from nearkin.cli.terminal import Cell, Styled
from nearkin.files.tables import ReadOptions
from nearkin.neighbors.model import Model
from nearkin.report.cases import Case
from nearkin.report.text import cell_text, counted, figure, percent
from nearkin.utils.errors import InputError

LONGEST_TEXT = 64  # fits a terminal of 80 columns, beside the row's number


def explain_row(
    model_path: str,
    data: str,
    options: ReadOptions,
    row: int | None,
    top: int,
    columns: int,
    as_json: bool,
) -> None:
    if row is not None and row < 1:
        raise InputError(f"Rows count from 1, so there is no --row {row}.")
    at_least(1, top, "--top")
    at_least(1, columns, "--columns")
    model = open_model(model_path, data)
    query = _find_row(model, data, options, row)
    with terminal.working("Explaining"):
        case = Case.of(model, query, training_rows(model), top)
    if as_json:
        terminal.show_json({"row": row or 1, "novel": case.is_novel} | asdict(case))
    else:
        _show(case, row or 1, model.provenance.target or "target", columns)


def _find_row(model: Model, data: str, options: ReadOptions, row: int | None) -> pd.DataFrame:
    seen = 0
    for chunk in read_for(model, data, options):
        if row is None and len(chunk) > 1:
            raise InputError(f"{chunk.source} has several rows. Choose one with --row N.")
        if (at := (row or 1) - 1 - seen) < len(chunk):
            note_unusable(model, chunk.frame)
            return chunk.frame.iloc[[at]]
        seen += len(chunk)
    raise InputError(f"There is no --row {row}: {chunk.source} has {counted(seen, 'row')}.")


def _show(case: Case, row: int, target: str, columns: int) -> None:
    terminal.show(f"Prediction for row {row}: {case.summary}", "bold")
    if case.probabilities and max(case.probabilities.values()) > (
        case.probabilities[case.prediction] + 1e-6
    ):
        terminal.show("It is not the likeliest class, but the one of least expected cost.")
    if case.is_novel:
        terminal.show(
            f"This row is unlike any training row: {percent(case.novelty or 0)} of them have "
            "closer neighbours. Trust the prediction less.",
            "yellow",
        )
    names = list(case.values)[:columns]
    query = ["query", "", "", "", *(cell_text(case.values[name]) + " " for name in names)]
    lines: list[list[Cell]] = [[Styled(text, "bold cyan") for text in query]]
    for near in case.neighbors:
        values: list[Cell] = [
            Styled(cell_text(near.values[name]) + "*", "yellow")
            if name in near.differs
            else cell_text(near.values[name]) + " "
            for name in names
        ]
        weight, distance = percent(near.weight), figure(near.distance)
        lines.append([f"row {near.row}", weight, distance, cell_text(near.target), *values])
    header = ["", "Weight", "Distance", target, *(name + " " for name in names)]
    terminal.show_table(header, lines, longest=LONGEST_TEXT)
    terminal.show()
    terminal.show(
        "* differs from the query: another label or text, or by over half a standard deviation."
    )
    for sentence in case.remainder:
        terminal.show(sentence)
    if hidden := len(case.values) - len(names):
        terminal.show(f"--columns {len(case.values)} shows {counted(hidden, 'more column')}.")

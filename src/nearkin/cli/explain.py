"""`nearkin explain`."""

from dataclasses import asdict

from nearkin.cli import terminal
from nearkin.cli.parameters import at_least
from nearkin.cli.queries import Queries, RowChoice, read_queries, shown_columns
from nearkin.cli.saved import open_model, row_names, training_rows
from nearkin.cli.terminal import Cell, Styled
from nearkin.files.tables import ReadOptions
from nearkin.neighbors.ids import id_text
from nearkin.report.cases import Case, novelty_sentence
from nearkin.report.text import cell_text, counted, figure, percent
from nearkin.utils.errors import InputError

LONGEST_TEXT = 64  # fits a terminal of 80 columns, beside the row's number
SHOWN_COLUMNS = 20


def explain_row(
    model_path: str,
    data: str,
    options: ReadOptions,
    choice: RowChoice,
    top: int,
    columns: list[str],
    as_json: bool,
) -> None:
    at_least(1, top, "--top")
    model = open_model(model_path, data)
    shown = shown_columns(columns, model, SHOWN_COLUMNS)
    found: list[Queries] = []
    for batch in read_queries(model, data, options, choice):
        if found or len(batch) > 1:
            raise InputError("The table has several rows. Choose one with --row N or --id VALUE.")
        found.append(batch)
    [query], names = found, row_names(model)
    with terminal.working("Explaining"):
        case = Case.of(model, query.frame, query.cells, training_rows(model), names.values, top)
    row, own_id = query.numbers[0], None if query.ids is None else query.ids[0] or None
    if as_json:
        terminal.show_json({"row": row, "id": own_id, "novel": case.is_novel} | asdict(case))
        return
    terminal.show(f"Prediction for {own_id or f'row {row}'}: {case.summary}", "bold")
    _show(case, model.provenance.target or "target", shown, "row " * names.are_numbers)


def _show(case: Case, target: str, columns: int | list[str], id_prefix: str) -> None:
    if case.probabilities and max(case.probabilities.values()) > (
        case.probabilities[case.prediction] + 1e-6
    ):
        terminal.show("It is not the likeliest class, but the one of least expected cost.")
    if case.is_novel:
        terminal.show(novelty_sentence(case.novelty_columns), "yellow")
    names = list(case.values)[:columns] if isinstance(columns, int) else columns
    query = ["query", "", "", "", *(cell_text(case.values[name]) + " " for name in names)]
    lines: list[list[Cell]] = [[Styled(text, "bold cyan") for text in query]]
    for neighbor in case.neighbors:
        values: list[Cell] = [
            Styled(cell_text(neighbor.values[name]) + "*", "yellow")
            if name in neighbor.differs
            else cell_text(neighbor.values[name]) + " "
            for name in names
        ]
        weight, distance = percent(neighbor.weight), figure(neighbor.distance)
        name = id_prefix + id_text(neighbor.id)
        lines.append([name, weight, distance, cell_text(neighbor.target), *values])
    header = ["", "Weight", "Distance", target, *(name + " " for name in names)]
    terminal.show_table(header, lines, longest=LONGEST_TEXT)
    terminal.show()
    if names:
        terminal.show(
            "* differs from the query: another label or text, or by over half a standard deviation."
        )
    for sentence in case.remainder:
        terminal.show(sentence)
    if hidden := len(case.values) - len(names):
        terminal.show(f"--columns {len(case.values)} shows {counted(hidden, 'more column')}.")

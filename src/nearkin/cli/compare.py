"""`nearkin compare`."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path

import pandas as pd

from nearkin.cli import terminal
from nearkin.cli.parameters import at_least, find_class
from nearkin.cli.queries import Queries, RowChoice, read_queries, shown_columns
from nearkin.cli.results import Results, as_private_as_inputs, check_output, is_same_file
from nearkin.cli.saved import open_model, row_names, training_rows
from nearkin.cli.terminal import Cell, Styled
from nearkin.files.source import examine
from nearkin.files.tables import ReadOptions
from nearkin.files.workbook import MAX_COLUMNS
from nearkin.files.writing import require_writable
from nearkin.neighbors.model import Model
from nearkin.parsing.numbers import NO_UNIT
from nearkin.report.figures import SHARES
from nearkin.report.grid import Comparer, Entry, Grid
from nearkin.report.text import counted, shortened
from nearkin.utils.atomic import atomic_write
from nearkin.utils.errors import InputError

SHOWN_COLUMNS = 12
LAYOUTS = {".html": "page", ".htm": "page", ".xlsx": "workbook"}
MAX_ROWS = {"page": 200, "workbook": 1_000}
MAX_COMPARABLES = 20  # of a row, on a page or in a workbook
MAX_WORKBOOK_CELLS = 1_000_000  # adjustments, all of which are in memory at once
CELLS_AT_A_TIME = 1_000_000


@dataclass(frozen=True)
class CompareRequest:
    choice: RowChoice
    k: int
    label: str | None
    columns: list[str]
    output: str | None
    as_json: bool

    @property
    def layout(self) -> str | None:
        return LAYOUTS.get(Path(self.output or "").suffix.lower())

    def check(self, data: str) -> None:
        """Refuse what cannot work, before any file is read."""
        at_least(1, self.k, "-k")
        if not (path := self.output):
            return
        if is_same_file(path, data):
            raise InputError(f"The comparables would replace the data in {path}. Use another name.")
        if Path(path).suffix.lower() in (".pdf", ".png", ".docx"):
            raise InputError(f"Cannot write {path}. Write an .html page, and print that.")
        if self.layout and self.k > MAX_COMPARABLES:
            raise InputError(
                f"A {self.layout} holds at most {MAX_COMPARABLES} comparables a row. "
                "Lower -k, or write to .csv."
            )
        if self.layout == "page":
            check_output(path, "report")
        elif self.layout:
            require_writable(path)
            if (found := examine(Path(path))[0]) not in (None, "text", "workbook"):
                raise InputError(
                    f"The workbook would replace the {found} file {path}. Give it another name."
                )


def compare_file(
    model_path: str, data: str, options: ReadOptions, request: CompareRequest, jobs: int | None
) -> None:
    request.check(data)
    model = open_model(model_path, data, jobs)
    model.schema.require_table("nearkin compare")
    target = model.provenance.target or "target"
    prefix, suffix = model.provenance.conventions.get("unit", {}).get(target, NO_UNIT)
    comparer = Comparer(
        model,
        row_names(model),
        target,
        (prefix, suffix),
        request.k,
        shown_columns(request.columns, model, SHOWN_COLUMNS),
        _label(model, request.label),
    )
    batches = read_queries(model, data, replace(options, jobs=jobs), request.choice)
    if request.layout:
        with as_private_as_inputs(model_path, data):
            _write_layout(comparer, batches, request)
        return
    if not (request.output or request.as_json):
        first = list(islice(batches, 2))
        if sum(map(len, first)) == 1:
            with terminal.working("Comparing"):
                [grid] = _grids(comparer, first[0], _compare(comparer, first[0]))
            show_grid(grid)
            return
        batches = chain(first, batches)
    results, queries = Results(request.output, request.as_json, "comparables", streamed=data), 0
    step = CELLS_AT_A_TIME // (request.k * len(model.schema.columns)) + 1
    working = terminal.working("Comparing", hidden=results.on_screen)
    with working as advance, results.open(model_path, data):
        for part in (part for batch in batches for part in batch.split(step)):
            results.write(None, dict(_as_written(comparer, part, _compare(comparer, part)).items()))
            queries += len(part)
            advance(len(part))
    results.finish({"queries": queries})


def _label(model: Model, typed: str | None) -> Hashable:
    if typed is None:
        return None
    if model.decision is None:
        raise InputError("--label is for classes, and this is a regression.")
    return find_class(typed, model.decision.classes, "--label")


def _compare(comparer: Comparer, queries: Queries) -> pd.DataFrame:
    return comparer.model.compare(queries.cells, comparer.k, comparer.label)


def _grids(comparer: Comparer, queries: Queries, lines: pd.DataFrame) -> Iterator[Grid]:
    subjects = [queries.name(at) for at in range(len(queries))]
    return comparer.grids(queries.cells, queries.frame, subjects, lines)


def _as_written(comparer: Comparer, queries: Queries, lines: pd.DataFrame) -> pd.DataFrame:
    """With rows counted from 1, the queries' ids, and the class whose probability is explained."""
    model, at, rows = comparer.model, lines["query"].to_numpy(), lines["row"].to_numpy()
    lines = lines.assign(
        query=queries.numbers[at], row=training_rows(model)[rows], id=comparer.names.values[rows]
    )
    if queries.ids is not None:
        lines.insert(1, "query_id", queries.ids[at])
    if model.decision:
        is_given = comparer.label is not None
        lines["label"] = comparer.label if is_given else model.predict(queries.cells)[at]
    return lines


def _write_layout(comparer: Comparer, batches: Iterable[Queries], request: CompareRequest) -> None:
    assert request.layout and request.output
    most, held = MAX_ROWS[request.layout], list[Queries]()
    if request.layout == "workbook":
        width = len(comparer.model.schema.columns)
        if width > MAX_COLUMNS - 20:
            raise InputError(f"A sheet has no room for {width:,} columns. Write to .csv.")
        most = min(most, MAX_WORKBOOK_CELLS // (request.k * width))
    for batch in batches:
        held.append(batch)
        if sum(map(len, held)) > most:
            raise InputError(
                f"A {request.layout} holds at most {counted(most, 'row')}, and the table has more. "
                "Choose one with --row or --id, or write all to .csv."
            )
    with terminal.working("Comparing"), atomic_write(request.output) as stream:
        compared = [(batch, _compare(comparer, batch)) for batch in held]
        grids = [grid for pair in compared for grid in _grids(comparer, *pair)]
        if request.layout == "page":
            from nearkin.report.grid_page import render_grids

            stream.write(render_grids(grids, len(comparer.model.training.voters)).encode())
        else:
            from nearkin.report.grid_workbook import render_workbook

            lines = pd.concat([_as_written(comparer, *pair) for pair in compared])
            stream.write(render_workbook(grids, lines))
    if request.as_json:
        terminal.show_json({"queries": len(grids), "output": request.output})
    else:
        terminal.tell(f"Wrote the comparables of {counted(len(grids), 'row')} to {request.output}.")


def show_grid(grid: Grid) -> None:
    figure, comparables = grid.rounding.text, grid.comparables
    terminal.show(f"Prediction for {grid.subject}: {grid.summary}", "bold")
    if grid.warning:
        terminal.show(grid.warning, "yellow")

    def cell(entry: Entry) -> Cell:
        if entry.difference is None and not entry.adjustment:
            return Styled("same", "dim")
        cause = entry.difference or (entry.value and f"vs {shortened(entry.value, 20)}")
        return f"{cause}{': ' * bool(cause)}{figure(entry.adjustment, signed=True)}"

    targets = [
        (f"{shortened(c.label, 20)}: " if c.label else "") + figure(c.target) for c in comparables
    ]
    adjusted = [figure(c.adjusted) for c in comparables]
    lines: list[list[Cell]] = [
        [grid.target, "", *targets],
        *([line.name, line.subject, *map(cell, line.entries)] for line in grid.lines),
        [Styled(text, "bold") for text in ("Adjusted", "", *adjusted)],
        ["Weight", "", *(SHARES.text(c.weight) for c in comparables)],
    ]
    terminal.show_table(["", grid.subject, *(c.name for c in comparables)], lines, longest=48)
    totals = ([title, figure(value, signed)] for title, value, signed in grid.totals)
    terminal.show_table([grid.measure, ""], totals)
    terminal.show()
    terminal.show(f"A cell is how {grid.subject} differs, and what the model adds for that.")
    terminal.show("The remainder is what the other training rows add, with any rounding.")

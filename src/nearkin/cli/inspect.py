"""`nearkin inspect`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from nearkin.cli import terminal
from nearkin.files.options import WHITESPACE
from nearkin.files.tables import Column, ReadOptions, Table, read_table
from nearkin.parsing.labels import listed, quoted
from nearkin.persistence.archive import is_archive, read_archive
from nearkin.report.text import cell_text, counted, figure, percent
from nearkin.utils.limits import MAX_LISTED_CLASSES

if TYPE_CHECKING:
    from nearkin.neighbors.decision import Decision
    from nearkin.neighbors.model import Model


def inspect_file(path: str, options: ReadOptions, as_json: bool) -> None:
    if is_archive(path) or path.endswith(".nkn"):
        facts, show = _describe_archive(path), _show_model
    else:
        table = read_table(path, options)
        terminal.note(*table.notes)
        facts, show = _describe_table(table), _show_table
    (terminal.show_json if as_json else show)(facts)


def _describe_table(table: Table) -> dict[str, Any]:
    origin = table.rows.origin
    return {
        "rows": len(table),
        "columns": [_describe_column(table, column) for column in table.columns],
        "header": origin.header is not None,
        "separator": origin.separator if origin.format == "text" else None,
        "decimal": table.conventions["decimal"],
    }


def _describe_column(table: Table, column: Column) -> dict[str, Any]:
    facts: dict[str, Any] = {"name": column.name, "kind": column.kind, "missing": column.missing}
    values = table.local_frame[column.name]
    if column.kind == "ignored":
        return facts | {"reason": column.reason}
    if column.kind in ("category", "text"):
        counts = values.value_counts()
        counts = counts[counts > 0]
        return facts | {"levels": len(counts), "commonest": counts.index[:5].tolist()}
    if column.kind == "time":
        return facts | {"min": str(values.dropna().min()), "max": str(values.dropna().max())}
    extremes = {"min": values.min(), "max": values.max()}
    return facts | ({"mean": column.mean} if column.kind == "number" else {}) | extremes


def _show_table(facts: dict[str, Any]) -> None:
    parts = [f"{counted(facts['rows'], 'row')} and {counted(len(facts['columns']), 'column')}"]
    if separator := facts["separator"]:
        words = {WHITESPACE: "whitespace", "\t": "tabs"}
        parts.append(f"separated by {words.get(separator, quoted(separator))}")
    if facts["decimal"] == ",":
        parts.append("with decimal commas")
    terminal.show(", ".join(parts) + ".")
    lines = (
        [
            column["name"],
            column["kind"],
            f"{column['missing']:,}",
            figure(column["mean"], 4) if column.get("mean") is not None else "",
            _contents(column),
        ]
        for column in facts["columns"]
    )
    terminal.show_table(["Column", "Kind", "Missing", "Mean", "Holds"], lines, left=(0, 1, 4))


def _contents(column: dict[str, Any]) -> str:
    if column["kind"] == "text":
        return f"{counted(column['levels'], 'text')}: {quoted(column['commonest'][0], 26)}"
    if "levels" in column:
        more = ", …" * (column["levels"] > 3)
        return f"{counted(column['levels'], 'label')}: {', '.join(column['commonest'][:3])}{more}"
    return column.get("reason") or f"{cell_text(column['min'])} to {cell_text(column['max'])}"


def _describe_archive(path: str) -> dict[str, Any]:
    from nearkin.persistence.models import SavedModel

    with read_archive(path) as archive:
        if archive.kind == "NeighborIndex":
            return {"kind": archive.kind}
        return {"kind": archive.kind} | describe_model(SavedModel.restore(archive).model)


def describe_model(model: "Model") -> dict[str, Any]:
    facts: dict[str, Any] = {
        "method": model.predictor.method,
        "task": "classification" if model.decision else "regression",
        "target": model.provenance.target,
        "source": model.provenance.source,
        "rows": len(model.training.cells),
        "columns": [
            {"name": name, "kind": kind, "importance": importance}
            for (name, kind), importance in zip(
                model.schema.kinds.items(), model.importances(), strict=True
            )
        ],
    }
    if decision := model.decision:
        facts |= {"classes": decision.classes, "class_sizes": decision.sizes}
        facts |= _describe_costs(decision)
    if selection := model.provenance.selection:
        facts["selection"] = asdict(selection)
    return facts | model.predictor.tuned_parameters()


def _describe_costs(decision: "Decision") -> dict[str, Any]:
    import numpy as np

    cost, labels = decision.cost, decision.classes.tolist()
    if cost is None:
        return {"cost": None, "costs": None}
    every = np.arange(len(labels))
    matrix = cost[every[:, None], every] if len(labels) <= MAX_LISTED_CLASSES else None
    lines = [{"true": labels[i], "predicted": labels[j], "cost": c} for i, j, c in cost.unusual()]
    return {"cost": matrix, "costs": lines}


def show_settings(facts: dict[str, Any]) -> None:
    """A few lines on what `describe_model` found."""
    target = f" for {quoted(facts['target'])}" if facts["target"] else ""
    size = f"{counted(facts['rows'], 'row')} and {counted(len(facts['columns']), 'feature')}"
    terminal.show(f"{facts['method'].title()} {facts['task']} model{target}: {size}.", "bold")
    if "selection" in facts:
        terminal.show(f"Selected: {listed(facts['selection']['selected'], 20)}.")
    if facts["method"] == "classic":
        q, p = (f" ({name} = {facts[name]:g})" if facts[name] else "" for name in "qp")
        terminal.show(
            f"k = {facts['n_neighbors']}, {facts['weights']} weights{q}, {facts['metric']} "
            f"distance{p}."
        )
    else:
        strongest = sorted(facts["columns"], key=lambda column: -column["importance"])[:3]
        shares = (f"{quoted(column['name'])} {column['importance']:.0%}" for column in strongest)
        terminal.show(f"Strongest features: {', '.join(shares)}.")


def _show_model(facts: dict[str, Any]) -> None:
    if "method" not in facts:
        terminal.show(f"A {facts['kind']}, for use from Python with nearkin.load.")
        return
    show_settings(facts)
    if facts["source"]:
        terminal.show(f"It holds the training rows of {facts['source']}.")
    lines = ([c["name"], c["kind"], percent(c["importance"])] for c in facts["columns"])
    terminal.show_table(["Feature", "Kind", "Importance"], lines, left=(0, 1))
    if "classes" not in facts:
        return
    labels = list(map(cell_text, facts["classes"].tolist()))
    sizes = (f"{size:,}" for size in facts["class_sizes"])
    terminal.show_table(["Class", "Rows"], zip(labels, sizes, strict=True))
    if (costs := facts["costs"]) is not None:
        lines = ([cell_text(c["true"]), cell_text(c["predicted"]), f"{c['cost']:g}"] for c in costs)
        terminal.show_table(["True", "Predicted", "Cost"], lines, left=(0, 1))
        terminal.show("Any other mistake costs 1.")

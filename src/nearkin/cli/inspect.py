"""`nearkin inspect`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nearkin.cli import terminal
from nearkin.files.options import WHITESPACE
from nearkin.files.tables import Column, ReadOptions, Table, read_table
from nearkin.parsing.dates import from_utc
from nearkin.parsing.labels import listed, quoted
from nearkin.persistence.archive import is_archive, read_archive
from nearkin.report.text import cell_text, counted, figure, percent
from nearkin.utils.limits import MAX_LISTED_CLASSES

if TYPE_CHECKING:
    from nearkin.neighbors.decision import Decision
    from nearkin.neighbors.model import Model


def inspect_file(path: str, options: ReadOptions, as_json: bool) -> None:
    if is_archive(path) or path.endswith(".nkn"):
        _inspect_archive(path, as_json)
        return
    table = read_table(path, options, sparse=True)
    terminal.note(*table.notes)
    if as_json:
        terminal.show_json(_table_json(table))
    else:
        _show_table(table)


def _separator(table: Table) -> str | None:
    return table.rows.origin.separator if table.rows.origin.format == "text" else None


def _labels(table: Table, column: Column) -> list[str]:
    """The commonest first."""
    counts = table.frame[column.name].value_counts()
    return counts.index[counts > 0].tolist()


def _extremes(table: Table, column: Column) -> tuple[object, object]:
    values = from_utc(table.frame[column.name].dropna(), column.zone)
    low, high = values.min(), values.max()
    return (str(low), str(high)) if column.kind == "time" else (low, high)


def _table_json(table: Table) -> dict[str, object]:
    result: dict[str, object] = {
        "rows": len(table),
        "columns": [_column_json(table, column) for column in table.columns],
        "header": table.conventions["header"],
        "separator": _separator(table),
        "decimal": table.conventions["decimal"],
    }
    if (matrix := table.matrix) is not None:
        result["sparse"] = {"columns": matrix.shape[1], "entries": matrix.nnz}
    return result


def _column_json(table: Table, column: Column) -> dict[str, object]:
    common = {"name": column.name, "kind": column.kind, "missing": column.missing}
    if column.kind == "ignored":
        return {**common, "reason": column.reason}
    if column.kind in ("category", "text"):
        labels = _labels(table, column)
        return {**common, "levels": len(labels), "commonest": labels[:5]}
    low, high = _extremes(table, column)
    mean = {"mean": column.mean} if column.kind == "number" else {}
    return {**common, **mean, "min": low, "max": high}


def _show_table(table: Table) -> None:
    parts = [f"{counted(len(table), 'row')} and {counted(len(table.columns), 'column')}"]
    if (matrix := table.matrix) is not None:
        entries = counted(matrix.nnz, "entry", "entries")
        parts.append(f"beside {counted(matrix.shape[1], 'sparse column')} with {entries}")
    if separator := _separator(table):
        words = {WHITESPACE: "whitespace", "\t": "tabs"}
        parts.append(f"separated by {words.get(separator, quoted(separator))}")
    if table.conventions["decimal"] == ",":
        parts.append("with decimal commas")
    terminal.show(", ".join(parts) + ".")
    lines = (
        [
            column.name,
            column.kind,
            f"{column.missing:,}",
            "" if column.mean is None else figure(column.mean, 4),
            _contents(table, column),
        ]
        for column in table.columns
    )
    terminal.show_table(["Column", "Kind", "Missing", "Mean", "Holds"], lines, left=(0, 1, 4))


def _contents(table: Table, column: Column) -> str:
    if column.kind == "ignored":
        return column.reason
    if column.kind not in ("category", "text"):
        return " to ".join(map(cell_text, _extremes(table, column)))
    labels = _labels(table, column)
    if column.kind == "text":
        return f"{counted(len(labels), 'text')}: {quoted(labels[0], 26)}"
    return f"{counted(len(labels), 'label')}: {', '.join(labels[:3])}{', …' * (len(labels) > 3)}"


def _inspect_archive(path: str, as_json: bool) -> None:
    from nearkin.persistence.models import WITHOUT_TARGET, SavedModel

    with read_archive(path) as archive:
        kind = archive.kind
        model = None if kind in WITHOUT_TARGET else SavedModel.restore(archive).model
    several = ""
    if model and model.training.n_targets > 1:  # which no other command reads
        several, model = f" of {model.training.n_targets} targets", None
    if as_json:
        terminal.show_json({"kind": kind, **(model_json(model) if model else {})})
    elif model:
        _show_model(model)
    else:
        terminal.show(f"A {kind}{several}, for use from Python with nearkin.load.")


class Feature(NamedTuple):
    name: str
    kind: str
    importance: float


class MistakeCost(NamedTuple):
    true: object
    predicted: object
    cost: float


def _features(model: "Model") -> list[Feature]:
    if not model.schema.columns:
        return []
    kinds = model.schema.kinds.items()
    return [Feature(*pair, share) for pair, share in zip(kinds, model.importances(), strict=True)]


def _mistakes(decision: "Decision") -> list[MistakeCost]:
    """Those that do not cost 1."""
    labels, cost = decision.classes.tolist(), decision.cost
    unusual = [] if cost is None else cost.unusual()
    return [MistakeCost(labels[i], labels[j], value) for i, j, value in unusual]


def _task(model: "Model") -> str:
    return "classification" if model.decision else "regression"


def model_json(model: "Model") -> dict[str, object]:
    result: dict[str, object] = {
        "method": model.predictor.method,
        "task": _task(model),
        "target": model.provenance.target,
        "source": model.provenance.source,
        "rows": len(model.training.cells),
        "features": model.schema.n_features,
        "columns": [feature._asdict() for feature in _features(model)],
    }
    if decision := model.decision:
        result |= {"classes": decision.classes, "class_sizes": decision.sizes}
        result |= {"cost": None, "costs": None}
        if decision.cost is not None:
            result["costs"] = [mistake._asdict() for mistake in _mistakes(decision)]
            if len(every := np.arange(len(decision.classes))) <= MAX_LISTED_CLASSES:
                result["cost"] = decision.cost[every[:, None], every]
    if selection := model.provenance.selection:
        result["selection"] = asdict(selection)
    return result | model.predictor.tuned_parameters()


def show_settings(model: "Model") -> None:
    """A few lines on what was fitted."""
    provenance, rows = model.provenance, len(model.training.cells)
    target = f" for {quoted(provenance.target)}" if provenance.target else ""
    size = f"{counted(rows, 'row')} and {counted(model.schema.n_features, 'feature')}"
    terminal.show(f"{model.predictor.method.title()} {_task(model)} model{target}: {size}.", "bold")
    if provenance.selection:
        terminal.show(f"Selected: {listed(provenance.selection.selected, 20)}.")
    if tuning := model.predictor.describe_tuning():
        terminal.show(tuning)
    else:
        strongest = sorted(_features(model), key=lambda feature: -feature.importance)[:3]
        shares = (f"{quoted(feature.name)} {feature.importance:.0%}" for feature in strongest)
        terminal.show(f"Strongest features: {', '.join(shares)}.")


def _show_model(model: "Model") -> None:
    show_settings(model)
    if source := model.provenance.source:
        terminal.show(f"It holds the training rows of {source}.")
    lines = ([f.name, f.kind, percent(f.importance)] for f in _features(model))
    if model.schema.columns:
        terminal.show_table(["Feature", "Kind", "Importance"], lines, left=(0, 1))
    if not (decision := model.decision):
        return
    labels = map(cell_text, decision.classes.tolist())
    sizes = (f"{size:,}" for size in decision.sizes)
    terminal.show_table(["Class", "Rows"], zip(labels, sizes, strict=True))
    if decision.cost is not None:
        lines = (
            [cell_text(m.true), cell_text(m.predicted), f"{m.cost:g}"] for m in _mistakes(decision)
        )
        terminal.show_table(["True", "Predicted", "Cost"], lines, left=(0, 1))
        terminal.show("Any other mistake costs 1.")

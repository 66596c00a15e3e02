"""`nearkin update`."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

import nearkin
from nearkin.cli import terminal
from nearkin.cli.ids import column_ids, read_ids, shown_ids
from nearkin.cli.results import as_private_as_inputs, check_output
from nearkin.cli.saved import expected_by, note_unseen, require_model
from nearkin.cli.training_job import known_rows, target_array
from nearkin.estimators.base import SupervisedEstimator
from nearkin.files.source import STDIN
from nearkin.files.tables import ReadOptions, Table, read_table
from nearkin.neighbors.ids import find_ids, id_text, rows_of
from nearkin.neighbors.model import Model
from nearkin.parsing.labels import listed, quoted
from nearkin.report.text import counted
from nearkin.table.category import level_text
from nearkin.utils.errors import InputError
from nearkin.utils.threads import thread_count


@dataclass(frozen=True)
class UpdateRequest:
    add: str | None
    remove: str | None
    refit: bool
    target: str | None

    def __post_init__(self) -> None:
        if self.add is None and self.remove is None and not self.refit:
            raise InputError("There is nothing to do. Give --add, --remove or --refit.")
        if self.add == self.remove == STDIN:
            raise InputError("Only one of --add and --remove can be standard input.")


@dataclass(frozen=True)
class NewRows:
    features: pd.DataFrame | np.ndarray  # with the model's id column, if it has one
    ids: np.ndarray  # that column, or empty
    target: np.ndarray
    weights: np.ndarray | None


def update_model(
    path: str,
    request: UpdateRequest,
    options: ReadOptions,
    output: str | None,
    jobs: int | None,
    as_json: bool,
) -> None:
    """Nothing is written unless every step succeeds."""
    output = output or path
    require_model(path)
    stamp = _file_stamp(output)
    estimator = _open(path, jobs)
    check_output(output, "model")
    old = estimator.model_
    gone = old.ids[:0]
    if request.remove is not None:
        gone = old.ids[rows_of(shown_ids(old), read_ids(request.remove, options.encoding))]
    new = None if request.add is None else _read(old, request.add, request.target, options)

    with terminal.working("Updating"), as_private_as_inputs(path, request.add):
        # Replaced rows go first, to free their ids. Others go last, so that some row is left.
        replaced = find_ids(new.ids if new else gone[:0], gone) >= 0
        estimator.remove(gone[replaced])
        if new:
            _add(estimator, new)
        estimator.remove(gone[~replaced])
        if request.refit:
            estimator._refit()
        if _file_stamp(output) != stamp:
            raise InputError(f"{output} changed meanwhile, so nothing was written. Try again.")
        estimator.save(output)

    model, added = estimator.model_, len(new.target) if new else 0
    _note_changes(old, model, added, request.refit)
    if as_json:
        counts = {"rows": len(model.ids), "added": added, "removed": len(gone)}
        terminal.show_json({"model": output, **counts, "refit": request.refit})
    else:
        _show(model, output, added, len(gone), request.refit)


def _file_stamp(path: str) -> tuple[int, int] | None:
    """It changes when another process saves to this path."""
    status = Path(path).stat() if Path(path).is_file() else None
    return status and (status.st_ino, status.st_mtime_ns)


def _open(path: str, jobs: int | None) -> SupervisedEstimator:
    estimator = nearkin.load(path)
    if not isinstance(estimator, SupervisedEstimator):
        raise InputError(f"{path} holds a {type(estimator).__name__}, which predicts no target.")
    estimator.model_.require_one_target("The command line")
    if jobs is not None:
        thread_count(jobs)
        model = estimator.set_params(n_jobs=jobs).model_
        estimator.model_ = replace(model, search_options=replace(model.search_options, n_jobs=jobs))
    return estimator


def _read(model: Model, data: str, target: str | None, options: ReadOptions) -> NewRows:
    schema, id_column = model.schema, model.schema.id_column
    if (target := target or model.provenance.target) is None:
        raise InputError("The model does not know the name of its target. Give --target COL.")
    if target in (*schema.names, id_column):
        raise InputError(f"{quoted(target)} is an input of the model, so it cannot be the target.")
    expected, kind = expected_by(model), _target_kind(model)
    kinds, levels = {**expected.kinds, target: kind}, dict(expected.levels)
    if model.decision and kind == "category":
        levels[target] = list(map(level_text, model.decision.classes.tolist()))
    if id_column is not None:
        kinds[id_column] = "ignored"
    table = read_table(data, options, expected=replace(expected, kinds=kinds, levels=levels))
    terminal.note(*table.notes)

    rows = known_rows(table, target)
    weights = None if table.weights is None else table.weights[rows]
    if table.matrix is not None:
        if id_column is not None:
            raise InputError(
                "Rows cannot be added to a sparse model with an id column. Fit it anew."
            )
        return NewRows(
            table.matrix[rows], model.ids[:0], _targets(model, table, target, rows), weights
        )
    features = table.frame[schema.names].iloc[rows].reset_index(drop=True)
    note_unseen(model, features, schema.encode(features), set())
    ids = model.ids[:0]
    if id_column is not None:
        ids = column_ids(table, id_column, rows)
        ids = ids if model.ids.dtype.kind in "iu" else np.array(list(map(id_text, ids)), object)
        features.insert(schema.id_position, id_column, pd.Series(ids, dtype=ids.dtype))
    if not schema.named:
        features = features.to_numpy(object)
    return NewRows(features, ids, _targets(model, table, target, rows), weights)


def _target_kind(model: Model) -> str:
    if model.provenance.target_kind in ("number", "date"):
        return model.provenance.target_kind
    return (
        "category"
        if model.decision and model.decision.classes.dtype.kind not in "fiu"
        else "number"
    )


def _targets(model: Model, table: Table, name: str, rows: np.ndarray) -> np.ndarray:
    """A label that is spelled as one of the model's classes is that class."""
    values = target_array(table.frame[name].iloc[rows], model.decision is not None)
    if model.decision is None or model.decision.classes.dtype.kind in "fiu":
        return values
    known = {level_text(label): label for label in model.decision.classes.tolist()}
    return np.array([known.get(text, text) for text in map(str, values.tolist())], object)


def _add(estimator: SupervisedEstimator, new: NewRows) -> None:
    model, given = estimator.model_, estimator.get_params().get("class_weight")
    if not (model.decision and isinstance(given, str)):
        estimator._partial_fit(new.features, new.target, new.weights)
        return
    # The classes keep the weights that balanced them in the fit.
    totals = np.bincount(model.training.targets.astype(np.int64), estimator._given_weights(model))
    sizes = zip(model.decision.classes.tolist(), totals, model.decision.sizes, strict=False)
    estimator.set_params(class_weight={label: total / n for label, total, n in sizes if n})
    estimator._partial_fit(new.features, new.target, new.weights)
    estimator.set_params(class_weight=given)


def _note_changes(old: Model, model: Model, added: int, refit: bool) -> None:
    if old.decision and model.decision:
        known = set(old.decision.classes.tolist())
        if new := [str(label) for label in model.decision.classes.tolist() if label not in known]:
            terminal.note(f"The model has new classes: {listed(new)}.")
    if added and refit and np.bincount(old.training.groups).max() > 1:
        terminal.note(
            "The model holds no names of groups, so each added row was tuned as a group of its "
            "own. If they share groups, run nearkin fit --group on all the rows instead."
        )


def _show(model: Model, path: str, added: int, removed: int, refit: bool) -> None:
    if removed:
        terminal.show(f"Removed {counted(removed, 'row')}.")
    if added:
        ends = " to ".join(map(id_text, shown_ids(model)[sorted({-added, -1})]))
        numbered = f", numbered {ends}" if model.schema.id_column is None else ""
        terminal.show(f"Added {counted(added, 'row')}{numbered}.")
    if refit:
        terminal.show("Learned everything anew from the rows that the model now holds.")
    elif removed:
        terminal.show("Summaries that were learned from the removed rows remain until --refit.")
    terminal.show(f"Saved to {path}, which holds {counted(len(model.ids), 'row')}.")

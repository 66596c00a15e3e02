"""`nearkin predict`, which holds one chunk of its input at a time."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nearkin.cli import terminal
from nearkin.cli.parameters import at_least
from nearkin.cli.results import Results
from nearkin.cli.saved import note_unseen, open_model, read_for
from nearkin.files.tables import ReadOptions
from nearkin.neighbors.model import Model
from nearkin.neighbors.out_of_range import numbering_queries
from nearkin.table.unusable import UnusableColumns
from nearkin.utils.errors import InputError


@dataclass(frozen=True)
class Extras:
    """What to add beside the prediction."""

    proba: bool
    interval: float | None
    novelty: bool
    reasons: int | None

    def check(self, model: Model) -> None:
        at_least(1, self.reasons, "--reasons")
        if self.reasons:
            model.schema.require_table("--reasons")
        if self.proba and not model.decision:
            raise InputError(
                "--proba is for classes, and this is a regression. Try --interval 0.9."
            )
        if self.interval is not None and model.decision:
            raise InputError(
                "--interval is for regressions, and this model has classes. Try --proba."
            )
        if self.interval is not None and not 0 < self.interval < 1:
            raise InputError(
                f"--interval takes a share between 0 and 1, such as 0.9, not {self.interval:g}."
            )

    def columns(self, model: Model, cells: np.ndarray) -> dict[str, Any]:
        raw = model.predict_raw(cells)
        columns = {"prediction": model.decide(raw)}
        if self.proba and model.decision:
            for label, shares in zip(model.decision.classes, raw.outputs.T, strict=True):
                columns[f"probability_{label}"] = shares
        if self.interval is not None:
            columns["lower"], columns["upper"] = model.interval(raw, self.interval).T
        if self.novelty:
            columns["novelty"] = model.novelty(raw)
        return columns | (_reasons(model, cells, self.reasons) if self.reasons else {})


def _reasons(model: Model, cells: np.ndarray, count: int) -> dict[str, np.ndarray]:
    """The columns that moved each prediction most, and how far. One that did not is no reason."""
    effects = model.explain_columns(cells).to_numpy()[:, 1:]
    names, columns = np.array(model.schema.names, object), dict[str, np.ndarray]()
    for rank, chosen in enumerate(np.argsort(-np.abs(effects), kind="stable").T[:count], 1):
        effect = effects[np.arange(len(effects)), chosen]
        columns[f"reason_{rank}"] = np.where(effect != 0, names[chosen], np.array(None))
        columns[f"effect_{rank}"] = effect
    return columns


def predict_file(
    model_path: str,
    data: str,
    options: ReadOptions,
    extras: Extras,
    output: str | None,
    jobs: int | None,
    as_json: bool,
) -> None:
    model = open_model(model_path, data, jobs)
    extras.check(model)
    results = Results(output, as_json, "predictions", streamed=data)
    said: set[str] = set()
    unusable = UnusableColumns(model.schema, model.training.cells)
    with terminal.working("Predicting", hidden=results.on_screen) as advance, results.open(data):
        for chunk in read_for(model, data, replace(options, jobs=jobs)):
            cells = model.schema.encode(chunk.inputs)
            unusable.add(cells)
            note_unseen(model, chunk.frame, cells, said)
            with numbering_queries(chunk.frame.index.to_numpy() + 1, f"in {chunk.source}"):
                results.write(chunk, extras.columns(model, cells))
            advance(len(chunk))
    terminal.note(*unusable.messages())
    results.finish({"rows": results.rows})

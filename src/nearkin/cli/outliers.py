"""`nearkin outliers`."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

import nearkin
from nearkin.cli import flags, terminal
from nearkin.cli.parameters import at_least
from nearkin.cli.results import Results
from nearkin.cli.unlabelled import Unlabelled
from nearkin.files.tables import ReadOptions
from nearkin.neighbors.ids import id_text
from nearkin.parsing.labels import listed
from nearkin.report.text import counted
from nearkin.utils.errors import InputError

EXPLAINED_SHARE = 0.1  # of the rows, the oddest, and any further outliers
USUAL_ROWS = 200  # that show what each column adds to a usual score
LEAST_BLAME = 0.25  # beside that of the first reason
OWN_COLUMN = re.compile(r"(outlier_score|outlier|reason_\d+)(_\d+)?")


def find_outliers(
    data: str,
    id_column: str | None,
    options: ReadOptions,
    settings: dict[str, Any],
    reasons: int,
    distance: flags.DistanceFlags,
    output: str | None,
    as_json: bool,
) -> None:
    """`settings` are the detector's further parameters, or None for their defaults."""
    at_least(1, settings["n_neighbors"], "-k")
    at_least(0, reasons, "--reasons")
    results = Results(output, as_json, "scores", streamed=data)
    with results.open(data):
        rows = _without_earlier_results(Unlabelled.read(data, id_column, options))
        if len(rows.table) < 2:
            raise InputError(f"{rows.table.source} has one row, and none to compare it with.")
        given = {name: value for name, value in settings.items() if value is not None}
        detector = nearkin.KNNOutlierDetector(**rows.parameters(distance), **given)
        with terminal.working("Scoring"):
            is_outlier = detector.fit_predict(rows.inputs) < 0
            scores = -detector.score_samples(None)
            added = {"outlier_score": scores, "outlier": is_outlier}
            oddest = np.argsort(-scores, kind="stable")
            if rows.features and reasons:
                count = max(int(np.ceil(EXPLAINED_SHARE * len(scores))), is_outlier.sum())
                added |= _reasons(detector, scores, oddest, count, reasons)
        named = {} if rows.ids is None or not as_json or output else {"id": rows.ids}
        results.write(rows.table, named | added)

    outliers = oddest[: is_outlier.sum()]
    if not as_json:
        names = outliers[:5] + 1 if rows.ids is None else rows.ids[outliers[:5]]
        prefix = "row " if rows.ids is None else ""
        shown = ", ".join(prefix + id_text(name) for name in names)
        first = f" Oddest first: {shown}{', …' if len(outliers) > 5 else '.'}" if shown else ""
        terminal.tell(f"Found {counted(len(outliers), 'outlier')} in {len(scores):,} rows.{first}")
    summary = {"rows": len(scores), "threshold": -detector.offset_}
    results.finish(summary | {"outliers": (outliers + 1).tolist()})


def _without_earlier_results(rows: Unlabelled) -> Unlabelled:
    """A file that was scored, corrected and saved must not be judged by its old scores."""
    earlier = list(filter(OWN_COLUMN.fullmatch, rows.features))
    if not {"outlier_score", "outlier"} <= set(earlier) or earlier == rows.features:
        return rows
    terminal.note(f"Left out of the features as earlier results: {listed(earlier)}.")
    return replace(rows, features=[name for name in rows.features if name not in earlier])


def _reasons(
    detector: "nearkin.KNNOutlierDetector",
    scores: np.ndarray,
    oddest: np.ndarray,
    explained: int,
    count: int,
) -> dict[str, np.ndarray]:
    """The columns that add most to the oddest rows' scores, beyond what they add to any row's."""
    model = detector.model_

    def parts(rows: np.ndarray) -> np.ndarray:
        return model.explain_novelty(model.training.cells[rows]).to_numpy() * scores[rows, None]

    usual = np.median(parts(oddest[:: len(oddest) // USUAL_ROWS + 1]), axis=0)
    excess = parts(oddest[:explained]) - usual
    excess[excess < LEAST_BLAME * excess.max(axis=1, keepdims=True)] = 0
    names, columns = np.array(model.schema.names, object), dict[str, np.ndarray]()
    for rank, chosen in enumerate(np.argsort(-excess, kind="stable").T[:count], 1):
        blamed = excess[np.arange(explained), chosen] > 0
        columns[f"reason_{rank}"] = np.full(len(scores), None)
        columns[f"reason_{rank}"][oddest[:explained][blamed]] = names[chosen[blamed]]
    return columns

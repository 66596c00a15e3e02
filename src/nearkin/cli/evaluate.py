"""`nearkin evaluate`."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nearkin.cli import terminal
from nearkin.cli.held_out_file import against_file
from nearkin.cli.ids import typed_ids
from nearkin.cli.parameters import at_least
from nearkin.cli.results import Results, as_private_as_inputs, check_output, is_same_file
from nearkin.cli.saved import note_unusable
from nearkin.cli.terminal import Cell, Styled
from nearkin.cli.training_job import TrainingJob
from nearkin.evaluation.cross_validate import Examples, HeldOut
from nearkin.evaluation.metrics import confusion, recall
from nearkin.files.source import STDIN
from nearkin.files.tables import Table
from nearkin.neighbors.model import Model
from nearkin.parsing.labels import quoted
from nearkin.report.cases import RowNames
from nearkin.report.evaluator import CHECK_TITLES, Evaluator, Outcome
from nearkin.report.findings import Findings
from nearkin.report.splitter import Split, Splitter
from nearkin.report.text import SCORE_NAMES, cell_text, percent, score_text
from nearkin.utils.atomic import atomic_write
from nearkin.utils.errors import InputError
from nearkin.utils.limits import MAX_LISTED_CLASSES
from nearkin.utils.validation import check_k

MAX_SHOWN_CLASSES = 30  # in a confusion matrix on the terminal


def check_request(
    data: str, test: str | None, folds: int | None, report: str | None, predictions: str | None
) -> None:
    if test is not None and folds is not None:
        raise InputError("Give --test or --folds, not both.")
    if data == test == STDIN:
        raise InputError("Only one of DATA and --test can be standard input.")
    at_least(2, folds, "--folds")
    if report is not None:
        check_output(report, "report")
    if predictions == STDIN:
        raise InputError("--predictions needs a file name, as the scores go to standard output.")
    if is_same_file(predictions, data) or is_same_file(predictions, test):
        raise InputError(
            f"The predictions would replace the data in {predictions}. Use another name."
        )
    if report and predictions and Path(report).resolve() == Path(predictions).resolve():
        raise InputError("--report and --predictions name the same file.")


def evaluate_job(
    job: TrainingJob,
    test: str | None,
    folds: int | None,
    report: str | None,
    predictions: str | None,
    as_json: bool,
) -> None:
    times = job.table.frame[job.time].iloc[job.rows] if job.time else None
    may_skip = folds is None and predictions is None
    splitter = Splitter(job.examples, job.config.seed, job.group, times, may_skip)
    if test is None:
        split, table, positions = splitter.into_folds(folds), job.table, job.rows
    else:
        split, table, rows = against_file(job, test)
        positions = np.r_[job.rows, rows]
    job.note_suspect_columns()
    if split.skipped:
        count = len(split.folds) + split.skipped
        terminal.note(
            f"The table is large enough to score on {len(split.folds)} of its {count} folds. "
            f"To test every row, give --folds {count}."
        )

    def fit(examples: Examples) -> Model:
        model = job.config.fit(examples).model_
        if test and examples.matrix is None:
            note_unusable(model, split.examples.features.iloc[len(job.examples) :])
        return model

    evaluator = Evaluator(fit, terminal.note, partial(_check_k, job), terminal.working)
    names, unit = _row_names(job, table, positions), job.table.column(job.target).unit
    findings = Findings(names, job.target, unit, len(split.folds)) if report else None
    with as_private_as_inputs(job.data, test), ExitStack() as stack:
        if predictions:  # opened first, so that a bad place is refused before the work
            results = Results(predictions, False, "predictions", job.data)
            stack.enter_context(results.open(job.data, test))
        outcome = evaluator.run(split, None if test or job.time else splitter, findings)
        if predictions:
            results.write(table, _predictions(outcome, positions, len(table)))
        if report and findings:
            _write_report(report, job, outcome, findings)

    written = {"report": report, "predictions": predictions}
    files = {name: path for name, path in written.items() if path}
    if as_json:
        beside = {name: _as_json(job, check) | files for name, check in outcome.checks.items()}
        terminal.show_json(_as_json(job, outcome) | files | beside)
        return
    _show(job, outcome)
    if files:
        terminal.show()
    for name, path in files.items():
        terminal.show(f"{name.title()}: {path}")


def _row_names(job: TrainingJob, tested: Table, positions: np.ndarray) -> RowNames:
    """The rows of a test file, which follow the job's own, need not have ids."""
    if job.id_column is None:
        return RowNames(positions + 1, are_numbers=True)
    rows = positions[len(job.ids) :]
    ids = typed_ids(tested, job.id_column) if len(rows) else None
    names = [(ids is not None and ids[row]) or f"Row {row + 1}" for row in rows]
    return RowNames(np.array([*job.ids.tolist(), *names], object), are_numbers=False)


def _predictions(outcome: Outcome, positions: np.ndarray, rows: int) -> dict[str, pd.Series]:
    """New columns for the whole tested table, which are empty where a row was not tested."""
    lines = outcome.predictions()
    lines["fold"] += 1
    # As objects, or whole numbers would become floats beside a gap.
    lines = lines.astype({"fold": object, "prediction": object})
    return dict(lines.set_axis(positions[lines.index]).reindex(range(rows)).items())


def _show(job: TrainingJob, outcome: Outcome) -> None:
    terminal.show(f"{job.config.method.title()} method, on {outcome.tested}.")
    _show_scores(outcome)
    if job.examples.classify:
        _show_classes(outcome.held)
    if outcome.selected:
        folds = len(outcome.split.folds)
        lines = ([name, f"{n} of {folds}"] for name, n in outcome.selected.most_common())
        terminal.show_table(["Selected", "Folds"], lines)
    for name, check in outcome.checks.items():
        terminal.show()
        terminal.show(f"{CHECK_TITLES[name]}: {check.tested}.")
        _show_scores(check)


def _check_k(job: TrainingJob, split: Split) -> None:
    k = job.config.classic.get("n_neighbors", "auto")
    fewest = min(len(fold.train) for fold in split.folds)
    if k != "auto":
        check_k(int(np.max(k)), fewest, "-k", "in the smallest training set of a fold")


def _write_report(path: str, job: TrainingJob, outcome: Outcome, findings: Findings) -> None:
    from nearkin.report.page import Heading, render_report

    with terminal.working("Drawing the report"), atomic_write(path) as stream:
        loo_results = job.config.over_k_and_q().fit(job.examples).loo_results_
        source = Path(job.table.source).name
        heading = Heading(job.target, source, job.config.method, terminal.notes())
        stream.write(render_report(heading, outcome, findings, loo_results).encode())


def _as_json(job: TrainingJob, result: Outcome) -> dict[str, Any]:
    split, held, found = result.split, result.held, result.scores
    fields = {
        "task": job.task,
        "target": job.target,
        "method": job.config.method,
        "protocol": split.protocol,
        "folds": len(split.folds),
        "rows": split.size,
        "tested": len(held.rows),
        "features": list(split.examples.features),
        **{name: score.value for name, score in found.items()},
        "intervals": {name: score.interval for name, score in found.items() if score.interval},
        "constant": {name: score.constant for name, score in found.items()},
        "constant_guess": {name: s.guess for name, s in found.items() if s.guess is not None},
    }
    if split.examples.classify:
        classes = split.examples.classes.tolist()
        fields |= {"classes": classes, "recall": dict(zip(classes, recall(held)[1], strict=True))}
        if len(classes) <= MAX_LISTED_CLASSES:
            fields["confusion"] = confusion(held.true, held.predicted, len(classes))
    if result.selected:
        fields["selected"] = dict(result.selected.most_common())
    return fields | {"notes": terminal.notes()}


def _show_scores(result: Outcome) -> None:
    classify = result.split.examples.classify
    lines: list[list[Cell]] = []
    for name, score in result.scores.items():
        interval = " to ".join(score_text(name, bound) for bound in score.interval or ())
        guess = ""
        if score.guess is not None:
            guess = quoted(str(score.guess)) if classify else score_text("", float(score.guess))
        value = Styled(score_text(name, score.value), "" if lines else "bold cyan")
        constant = score_text(name, score.constant)
        lines.append([SCORE_NAMES[name], value, interval, constant, guess and f"always {guess}"])
    terminal.show_table(["", "Held out", "95% interval", "Constant guess", ""], lines, left=(0, 4))


def _show_classes(held: HeldOut) -> None:
    labels = list(map(cell_text, held.examples.classes.tolist()))
    sizes, recalls = recall(held)
    lines: list[list[Cell]] = [
        [label, f"{size:,}", percent(share)]
        for label, size, share in zip(labels, sizes, recalls, strict=True)
    ]
    header = ["True class", "Rows", "Recall"]
    if len(labels) > MAX_SHOWN_CLASSES:
        worst = np.argsort(-sizes * (1 - recalls), kind="stable")[:MAX_SHOWN_CLASSES]
        terminal.show_table(header, [lines[i] for i in worst])
        terminal.show(f"These are the most mistaken of {len(labels):,} classes. --json has all.")
        return
    for i, counts in enumerate(confusion(held.true, held.predicted, len(labels))):
        lines[i] += [
            Styled(f"{n:,}", "green" if i == j else "" if n else "dim")
            for j, n in enumerate(counts)
        ]
    terminal.show_table([*header, *(f"as {label}" for label in labels)], lines)

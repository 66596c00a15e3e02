"""`nearkin evaluate`."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from nearkin.cli import terminal
from nearkin.cli.parameters import at_least
from nearkin.cli.results import as_private_as_inputs, check_output
from nearkin.cli.splits import (
    Split,
    against_file,
    into_earlier_and_later,
    into_folds,
    into_folds_of_distinct_rows,
)
from nearkin.cli.terminal import Cell, Styled
from nearkin.cli.training_job import TrainingJob
from nearkin.evaluation.cross_validate import HeldOut, hold_out
from nearkin.evaluation.leakage import is_duplicate
from nearkin.evaluation.metrics import Score, confusion, recall, scores
from nearkin.files.source import STDIN
from nearkin.parsing.labels import quoted
from nearkin.report.findings import Findings
from nearkin.report.text import SCORE_NAMES, cell_text, counted, percent, score_text
from nearkin.utils.errors import InputError
from nearkin.utils.limits import MAX_LISTED_CLASSES
from nearkin.utils.validation import check_k

MAX_SHOWN_CLASSES = 30  # in a confusion matrix on the terminal
MUCH_WORSE = 1.25  # the ratio of the loss on later rows to that on shuffled ones
CHECK_TITLES = {"later": "On later rows", "without_duplicates": "Without duplicates"}


@dataclass(frozen=True)
class Evaluation:
    split: Split
    held: HeldOut
    selected: Counter[str]  # how many folds chose each feature

    @cached_property
    def scores(self) -> dict[str, Score]:
        return scores(self.held)


def check_request(data: str, test: str | None, folds: int | None, report: str | None) -> None:
    if test is not None and folds is not None:
        raise InputError("Give --test or --folds, not both.")
    if data == test == STDIN:
        raise InputError("Only one of DATA and --test can be standard input.")
    at_least(2, folds, "--folds")
    if report is not None:
        check_output(report, "report")


def evaluate_job(
    job: TrainingJob, test: str | None, folds: int | None, report: str | None, as_json: bool
) -> None:
    split = into_folds(job, folds) if test is None else against_file(job, test)
    _check_k(job, split)
    job.note_suspect_columns()
    findings = Findings(split.row_numbers, len(split.folds)) if report else None
    result = _run_folds(job, split, "Evaluating folds", findings)
    is_shuffled = not (test or job.time)
    found = {
        "later": _on_later_rows(job, result) if is_shuffled else None,
        "without_duplicates": _without_duplicates(job, result, is_shuffled),
    }
    checks = {name: check for name, check in found.items() if check}
    main = next(iter(result.scores.values()))
    if main.value >= main.constant:
        terminal.note("The model does no better than a constant guess.")

    if report and findings:
        with as_private_as_inputs(job.data, test):
            _write_report(report, job, result, checks, findings)
    if as_json:
        beside = {name: _as_json(job, check, report) for name, check in checks.items()}
        terminal.show_json(_as_json(job, result, report) | beside)
        return
    terminal.show(f"{job.config.method.title()} method, on {_tested(result)}.")
    _show_scores(result)
    if split.examples.classify:
        _show_classes(result.held)
    if result.selected:
        lines = ([name, f"{n} of {len(split.folds)}"] for name, n in result.selected.most_common())
        terminal.show_table(["Selected", "Folds"], lines)
    for name, check in checks.items():
        terminal.show()
        terminal.show(f"{CHECK_TITLES[name]}: {_tested(check)}.")
        _show_scores(check)
    if report:
        terminal.show()
        terminal.show(f"Report: {report}")


def _run_folds(
    job: TrainingJob, split: Split, title: str, findings: Findings | None = None
) -> Evaluation:
    parts, selected = [], Counter[str]()
    fitted = hold_out(lambda rows: job.config.fit(rows).model_, split.examples, split.folds)
    with terminal.working(title, len(split.folds)) as advance:
        for fold, (model, part) in zip(split.folds, fitted, strict=True):
            parts.append(part)
            if selection := model.provenance.selection:
                selected.update(selection.selected)
            if findings:
                findings.add(model, fold.train, part)
            advance(1)
    return Evaluation(split, HeldOut.join(parts), selected)


def _on_later_rows(job: TrainingJob, shuffled: Evaluation) -> Evaluation | None:
    """The result on the latest rows, if a feature is a date."""
    if (times := job.examples.times) is None:
        return None
    split = into_earlier_and_later(job, times)
    try:
        _check_k(job, split)
        later = _run_folds(job, split, "Evaluating on later rows")
    except InputError as error:
        terminal.note(f"There is no score on later rows. {error}")
        return None
    name, usual = next(iter(shuffled.scores.items()))
    score = later.scores[name]
    assert score.interval and usual.interval
    if score.value > MUCH_WORSE * usual.value and score.interval[0] > usual.interval[1]:
        terminal.note(
            f"The model is much worse on later rows: {SCORE_NAMES[name]} "
            f"{score_text(name, score.value)}, against {score_text(name, usual.value)} on shuffled "
            f"ones. If new rows will have a later {quoted(times.name)}, go by the later score."
        )
    return later


def _without_duplicates(
    job: TrainingJob, result: Evaluation, is_shuffled: bool
) -> Evaluation | None:
    """The result on rows that equal no training row, if any tested row does equal one."""
    split = result.split
    repeated = is_duplicate(split.examples, split.folds)
    if not repeated.any():
        return None
    tested = counted(len(repeated), "test row")
    finding = f"There is an exact duplicate in training for {repeated.sum():,} of {tested}"
    try:
        if is_shuffled:  # with enough copies every row has one in training, so split anew
            split = into_folds_of_distinct_rows(job, len(split.folds))
            _check_k(job, split)
            distinct = _run_folds(job, split, "Evaluating without duplicates")
        elif repeated.all():
            raise InputError("No other row is left to test.")
        else:
            split = replace(split, protocol=f"{split.protocol}, less those with a duplicate")
            distinct = replace(result, split=split, held=result.held.take(~repeated))
    except InputError as error:
        terminal.note(f"{finding}, and there is no score without duplicates. {error}")
        return None
    terminal.note(
        f"{finding}. If those are copies of one record, go by the score without duplicates."
    )
    return distinct


def _tested(result: Evaluation) -> str:
    return f"{counted(len(result.held.rows), 'held-out row')} ({result.split.protocol})"


def _check_k(job: TrainingJob, split: Split) -> None:
    k = job.config.classic.get("n_neighbors", "auto")
    fewest = min(len(fold.train) for fold in split.folds)
    if k != "auto":
        check_k(int(np.max(k)), fewest, "-k", "in the smallest training set of a fold")


def _write_report(
    path: str,
    job: TrainingJob,
    result: Evaluation,
    checks: dict[str, Evaluation],
    findings: Findings,
) -> None:
    from nearkin.report.page import Check, Heading, write_page

    with terminal.working("Drawing the report"):
        grid = job.config.over_k_and_q().fit(job.examples).loo_results_
        heading = Heading(
            job.target,
            Path(job.table.source).name,
            job.config.method,
            result.split.protocol,
            terminal.notes(),
        )
        others = [Check(n, CHECK_TITLES[n], _tested(c), c.scores) for n, c in checks.items()]
        write_page(path, heading, result.held, findings, grid, others)


def _as_json(job: TrainingJob, result: Evaluation, report: str | None) -> dict[str, Any]:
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
    if report:
        fields["report"] = report
    return fields | {"notes": terminal.notes()}


def _show_scores(result: Evaluation) -> None:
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

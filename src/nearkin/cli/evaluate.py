"""`nearkin evaluate`."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from nearkin.cli import terminal
from nearkin.cli.assignment import Assignment
from nearkin.cli.outputs import check_output
from nearkin.cli.parameters import at_least
from nearkin.cli.splits import Split, against_file, into_folds
from nearkin.cli.terminal import Cell, Styled
from nearkin.errors import InputError
from nearkin.files.labels import quoted
from nearkin.files.source import STDIN
from nearkin.learn.evaluation import HeldOut, hold_out
from nearkin.learn.leaks import twin_share
from nearkin.learn.scores import Score, confusion, recall, scores
from nearkin.limits import MOST_LISTED_CLASSES
from nearkin.report.findings import Findings
from nearkin.report.text import SCORE_NAMES, cell_text, counted, percent, score_text

MANY_TWINS = 0.05
MOST_SHOWN_CLASSES = 30  # in a confusion matrix on the terminal


def check_request(data: str, test: str | None, folds: int | None, report: str | None) -> None:
    if test is not None and folds is not None:
        raise InputError("Give --test or --folds, not both.")
    if data == test == STDIN:
        raise InputError("Only one of DATA and --test can be standard input.")
    at_least(2, folds, "--folds")
    if report is not None:
        check_output(report, "report")


def evaluate_assignment(
    assignment: Assignment, test: str | None, folds: int | None, report: str | None, as_json: bool
) -> None:
    split = into_folds(assignment, folds) if test is None else against_file(assignment, test)
    _check_k(assignment, split)
    assignment.note_suspect_columns()
    _note_twins(split)
    findings = Findings(split.row_numbers, len(split.folds)) if report else None
    parts, chosen = [], Counter[str]()
    trials = hold_out(lambda rows: assignment.recipe.fit(rows).model_, split.examples, split.folds)
    with terminal.working("Evaluating folds", len(split.folds)) as advance:
        for fold, (model, part) in zip(split.folds, trials, strict=True):
            parts.append(part)
            chosen.update(model.about.get("selection", {}).get("selected", ()))
            if findings:
                findings.add(model, fold.train, part)
            advance(1)
    held = HeldOut.join(parts)
    found = scores(held)
    if next(iter(found.values())).value >= next(iter(found.values())).constant:
        terminal.note("The model does no better than a constant guess.")

    if report and findings:
        _write_report(report, assignment, split, held, findings)
    if as_json:
        selected = {"selected": dict(chosen.most_common())} if chosen else {}
        page = {"report": report} if report else {}
        terminal.show_json(_as_json(assignment, split, held, found) | selected | page)
        return
    terminal.show(
        f"{assignment.recipe.method.title()} method, on {counted(len(held.rows), 'held-out row')} "
        f"({split.protocol})."
    )
    _show_scores(found, split.examples.classify)
    if split.examples.classify:
        _show_classes(held)
    if chosen:
        lines = ([name, f"{n} of {len(parts)}"] for name, n in chosen.most_common())
        terminal.show_table(["Selected", "Folds"], lines)
    if report:
        terminal.show()
        terminal.show(f"Report: {report}")


def _check_k(assignment: Assignment, split: Split) -> None:
    k = assignment.recipe.classic.get("n_neighbors", "auto")
    fewest = min(len(fold.train) for fold in split.folds)
    if k != "auto" and np.max(k) > fewest:
        raise InputError(f"-k {np.max(k)} is more than the {fewest} rows that train a fold.")


def _note_twins(split: Split) -> None:
    if (share := twin_share(split.examples, split.folds)) >= MANY_TWINS:
        terminal.note(
            f"{share:.0%} of the test rows have an exact twin in training. If those are "
            "duplicates of one record, the score is too good: remove them, or give --group."
        )


def _write_report(
    path: str, assignment: Assignment, split: Split, held: HeldOut, findings: Findings
) -> None:
    from nearkin.report.page import Heading, write_page

    with terminal.working("Drawing the report"):
        grid = assignment.recipe.over_k_and_q().fit(assignment.examples).loo_results_
        heading = Heading(
            assignment.target,
            Path(assignment.table.source).name,
            assignment.recipe.method,
            split.protocol,
            terminal.notes(),
        )
        write_page(path, heading, held, findings, grid)


def _as_json(
    assignment: Assignment, split: Split, held: HeldOut, found: dict[str, Score]
) -> dict[str, Any]:
    result = {
        "task": assignment.task,
        "target": assignment.target,
        "method": assignment.recipe.method,
        "protocol": split.protocol,
        "folds": len(split.folds),
        "rows": len(assignment.examples),
        "tested": len(held.rows),
        "features": list(split.examples.features),
        **{name: score.value for name, score in found.items()},
        "intervals": {name: score.interval for name, score in found.items() if score.interval},
        "constant": {name: score.constant for name, score in found.items()},
        "constant_guess": {name: s.guess for name, s in found.items() if s.guess is not None},
    }
    if split.examples.classify:
        classes = split.examples.classes.tolist()
        result |= {"classes": classes, "recall": dict(zip(classes, recall(held)[1], strict=True))}
        if len(classes) <= MOST_LISTED_CLASSES:
            result["confusion"] = confusion(held.true, held.predicted, len(classes))
    return result


def _show_scores(found: dict[str, Score], classify: bool) -> None:
    lines: list[list[Cell]] = []
    for name, score in found.items():
        interval = " to ".join(score_text(name, bound) for bound in score.interval or ())
        guess = ""
        if score.guess is not None:
            guess = quoted(str(score.guess)) if classify else score_text("", score.guess)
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
    if len(labels) > MOST_SHOWN_CLASSES:
        worst = np.argsort(-sizes * (1 - recalls), kind="stable")[:MOST_SHOWN_CLASSES]
        terminal.show_table(header, [lines[i] for i in worst])
        terminal.show(f"These are the most mistaken of {len(labels):,} classes. --json has all.")
        return
    for i, counts in enumerate(confusion(held.true, held.predicted, len(labels))):
        lines[i] += [
            Styled(f"{n:,}", "green" if i == j else "" if n else "dim")
            for j, n in enumerate(counts)
        ]
    terminal.show_table([*header, *(f"as {label}" for label in labels)], lines)

"""One offline HTML page about an evaluation."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from markupsafe import Markup
from matplotlib.axes import Axes

from nearkin.evaluation.cross_validate import COVERAGES, HeldOut
from nearkin.neighbors.conformal import USUAL_COVERAGE
from nearkin.report import canvas, plots, text
from nearkin.report.evaluator import CHECK_TITLES, Outcome
from nearkin.report.findings import Findings
from nearkin.report.templates import render

HALF, WHOLE = (4.9, 3.3), (10.3, 4.2)  # inches


class Heading(NamedTuple):
    target: str
    source: str | None
    method: str
    notes: list[str]


class Panel(NamedTuple):
    name: str
    title: str
    caption: str
    draw: Callable[[Axes], object]
    size: tuple[float, float] = HALF

    @property
    def is_wide(self) -> bool:
        return self.size[0] > HALF[0]

    @property
    def svg(self) -> Markup:
        return Markup(canvas.svg(self.draw, self.size, self.name))  # matplotlib escapes its text


def render_report(
    heading: Heading, outcome: Outcome, findings: Findings, loo_results: pd.DataFrame
) -> str:
    """`loo_results` are those of a classic model of the same rows."""
    held = outcome.held
    task_panels = _class_panels(held) if held.examples.classify else _value_panels(held)
    by_column = held.examples.matrix is None
    panels = [
        *task_panels,
        *(_feature_panels(findings) if by_column else ()),
        _map_panel(loo_results),
    ]
    if sum(not panel.is_wide for panel in panels) % 2:  # fill the last row of the grid
        panels[-1] = panels[-1]._replace(size=(WHOLE[0], 2.8))
    return render(
        "page.html",
        heading=heading,
        outcome=outcome,
        check_titles=CHECK_TITLES,
        panels=[*panels, *(_scatter_panels(held, findings) if by_column else ())],
        mistakes=findings.mistakes if by_column else None,
    )


def _class_panels(held: HeldOut) -> Iterator[Panel]:
    classes, cost = held.examples.classes, held.examples.costs
    caption = "Held-out rows by class. Blue is right and orange is wrong."
    if cost is not None:
        caption += " × gives the cost of each such mistake."
    if len(classes) > plots.MAX_CLASSES:
        caption += f" These are the {plots.MAX_CLASSES} most confused of {len(classes):,} classes."
    yield Panel(
        "confusion",
        "Confusion matrix",
        caption,
        lambda ax: plots.confusion(
            classes[held.true], classes[held.predicted], classes=classes, cost=cost, ax=ax
        ),
        HALF if len(classes) <= 8 else (WHOLE[0], 2 + 0.17 * min(len(classes), plots.MAX_CLASSES)),
    )
    if len((known := held.of_known_classes()).rows):
        yield _calibration_panel(known)


def _calibration_panel(held: HeldOut) -> Panel:
    classes = held.examples.classes
    # A stray label does not make a choice between two classes one among three.
    present = np.union1d(held.true, np.flatnonzero(held.is_known.all(axis=0)))
    if len(present) == 2:
        rarer = present[np.bincount(held.true, minlength=len(classes))[present].argmin()]
        held = held.take(held.is_known[:, rarer])
        chosen, event = np.full(len(held.rows), rarer), f"“{text.cell_text(classes[rarer])}”"
    else:
        chosen, event = held.outputs.argmax(axis=1), "each row's likeliest class"
    return Panel(
        "calibration",
        "Calibration",
        f"The probability given to {event}, against how often it was true. On the diagonal, "
        "probabilities mean what they say. Bars are 95% intervals.",
        lambda ax: plots.calibration(
            held.true == chosen, held.outputs[np.arange(len(chosen)), chosen], ax=ax
        ),
    )


def _value_panels(held: HeldOut) -> Iterator[Panel]:
    yield Panel(
        "residuals",
        "Residuals",
        "A row above the line was predicted too low, and one below it too high.",
        lambda ax: plots.residuals(held.true, held.predicted, ax=ax),
    )
    if len((measured := held.with_intervals()).rows):
        covered = measured.covered.mean(axis=0)
        yield Panel(
            "calibration",
            "Calibration of intervals",
            f"The {USUAL_COVERAGE:.0%} intervals held "
            f"{covered[COVERAGES.index(USUAL_COVERAGE)]:.1%} of the held-out values. "
            "On the diagonal, intervals mean what they say.",
            lambda ax: plots.coverage(COVERAGES, covered, ax=ax),
        )


def _feature_panels(findings: Findings) -> Iterator[Panel]:
    shares = findings.importances
    yield Panel(
        "importances",
        "Feature importances",
        "How much the held-out error rises when a column is shuffled, as a share of all such rises."
        if findings.shuffled
        else "Each column's share of the distance between rows, as a mean over the folds.",
        lambda ax: plots.importances(shares, shares.index, ax=ax),
    )
    if selections := findings.selections:
        names = selections[0].order if len(selections) == 1 else None
        yield Panel(
            "selection",
            "Selection curve",
            "A line for each fold, with a dot on the last feature kept. These scores chose the "
            "features, so they are optimistic.",
            lambda ax: [plots.selection_curve(s.scores, names, ax=ax) for s in selections],
        )


def _map_panel(grid: pd.DataFrame) -> Panel:
    best = grid.iloc[grid["score"].argmin()]
    return Panel(
        "loo-map",
        "Leave-one-out over k and q",
        "A classic model of all training rows and features: k neighbours vote, each weighing q "
        f"times the one before. Darker is better; the dot is k\xa0=\xa0{best['n_neighbors']}, "
        f"q\xa0=\xa0{best['q']:g}. These scores are not held out.",
        lambda ax: plots.loo_map(grid, ax=ax),
    )


def _scatter_panels(held: HeldOut, findings: Findings) -> Iterator[Panel]:
    """One panel, or none if every feature is text, which has no axis to lie along."""
    examples = held.examples
    names = [name for name in findings.importances.index if name not in findings.text_columns]
    if not names:
        return
    features = examples.features[names[:2]].iloc[held.rows]
    predicted = examples.classes[held.predicted] if examples.classify else held.predicted
    caption = (
        "Each dot has the colour of its true class. A ring marks a mistake, in the colour of the "
        "predicted class."
        if examples.classify
        else "Each dot has the colour of its true value, in a ring of the predicted one. Where the "
        "ring stands out, the prediction was far off."
    )
    yield Panel(
        "true-and-predicted",
        "True and predicted, over the strongest features"
        + (" other than text" if findings.text_columns else ""),
        caption + " Columns of few values are spread out, and a large table is sampled.",
        lambda ax: plots.true_and_predicted(
            features, examples.target[held.rows], predicted, classify=examples.classify, ax=ax
        ),
        WHOLE,
    )

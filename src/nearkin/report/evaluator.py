"""An evaluation and its further checks, as the command and `nearkin.evaluate` both run them."""

from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from nearkin.evaluation.cross_validate import Examples, HeldOut, hold_out
from nearkin.evaluation.leakage import is_duplicate
from nearkin.evaluation.metrics import Score, scores
from nearkin.neighbors.model import Model
from nearkin.parsing.labels import quoted
from nearkin.report.findings import Findings
from nearkin.report.splitter import Split, Splitter
from nearkin.report.text import SCORE_NAMES, counted, score_text
from nearkin.utils.errors import InputError

MUCH_WORSE = 1.25  # the ratio of the loss on later rows to that on shuffled ones
CHECK_TITLES = {"later": "On later rows", "without_duplicates": "Without duplicates"}

# From a title and a count of steps to a block, which gets a way to count those that are done.
Progress = Callable[[str, int], AbstractContextManager[Callable[[int], None]]]


@dataclass(frozen=True)
class Outcome:
    split: Split
    held: HeldOut
    selected: Counter[str]  # how many folds chose each feature
    checks: dict[str, "Outcome"] = field(default_factory=dict)  # by the keys of CHECK_TITLES

    @cached_property
    def scores(self) -> dict[str, Score]:
        return scores(self.held)

    @property
    def tested(self) -> str:
        return f"{counted(len(self.held.rows), 'held-out row')} ({self.split.protocol})"

    def predictions(self) -> pd.DataFrame:
        """A line for each held-out row, indexed by its position among the examples."""
        held, examples = self.held, self.held.examples
        sizes = [len(fold.test) for fold in self.split.folds]
        columns = {"fold": np.repeat(np.arange(len(sizes)), sizes), "prediction": held.predicted}
        if examples.classify:
            columns["prediction"] = examples.classes[held.predicted]
            for label, shares in zip(examples.classes, held.outputs.T, strict=True):
                columns[f"probability_{label}"] = shares
        else:
            columns["lower"], columns["upper"] = held.bounds.T
        return pd.DataFrame(columns, held.rows).sort_index()


@dataclass(frozen=True)
class Evaluator:
    fit: Callable[[Examples], Model]
    note: Callable[[str], None]
    check: Callable[[Split], None] = lambda split: None  # may refuse folds before any is fitted
    progress: Progress = lambda title, steps: nullcontext(lambda done: None)

    def run(self, split: Split, shuffler: Splitter | None, findings: Findings | None) -> Outcome:
        """`shuffler` made the folds, unless they follow time or test on another table."""
        outcome = self._run_folds(split, "Evaluating folds", findings)
        found = {
            "later": self._on_later_rows(outcome, shuffler) if shuffler else None,
            "without_duplicates": self._without_duplicates(outcome, shuffler),
        }
        main = next(iter(outcome.scores.values()))
        if main.value >= main.constant:
            self.note("The model does no better than a constant guess.")
        return replace(outcome, checks={name: check for name, check in found.items() if check})

    def _run_folds(self, split: Split, title: str, findings: Findings | None = None) -> Outcome:
        self.check(split)
        parts, selected = [], Counter[str]()
        fitted = hold_out(self.fit, split.examples, split.folds)
        with self.progress(title, len(split.folds)) as advance:
            for fold, (model, part) in zip(split.folds, fitted, strict=True):
                parts.append(part)
                if selection := model.provenance.selection:
                    selected.update(selection.selected)
                if findings and model.schema.columns:  # all findings are by column
                    findings.add(model, fold.train, part)
                advance(1)
        return Outcome(split, HeldOut.join(parts), selected)

    def _on_later_rows(self, shuffled: Outcome, shuffler: Splitter) -> Outcome | None:
        """The outcome on the latest rows, if a feature is a date."""
        if (times := shuffler.examples.times) is None:
            return None
        split = shuffler.into_earlier_and_later(times)
        try:
            later = self._run_folds(split, "Evaluating on later rows")
        except InputError as error:
            self.note(f"There is no score on later rows. {error}")
            return None
        name, usual = next(iter(shuffled.scores.items()))
        score = later.scores[name]
        assert score.interval and usual.interval
        if score.value > MUCH_WORSE * usual.value and score.interval[0] > usual.interval[1]:
            self.note(
                f"The model is much worse on later rows: {SCORE_NAMES[name]} "
                f"{score_text(name, score.value)}, against {score_text(name, usual.value)} on "
                f"shuffled ones. If new rows will have a later {quoted(times.name)}, go by the "
                "later score."
            )
        return later

    def _without_duplicates(self, outcome: Outcome, shuffler: Splitter | None) -> Outcome | None:
        """The outcome on rows that equal no training row, if any tested row does equal one."""
        split = outcome.split
        repeated = is_duplicate(split.examples, split.folds)
        if not repeated.any():
            return None
        tested = counted(len(repeated), "test row")
        finding = f"There is an exact duplicate in training for {repeated.sum():,} of {tested}"
        try:
            if shuffler:  # with enough copies every row has one in training, so split anew
                split = shuffler.into_folds_of_distinct_rows(len(split.folds) + split.skipped)
                distinct = self._run_folds(split, "Evaluating without duplicates")
            elif repeated.all():
                raise InputError("No other row is left to test.")
            else:
                split = replace(split, protocol=f"{split.protocol}, less those with a duplicate")
                distinct = replace(outcome, split=split, held=outcome.held.take(~repeated))
        except InputError as error:
            self.note(f"{finding}, and there is no score without duplicates. {error}")
            return None
        self.note(
            f"{finding}. If those are copies of one record, go by the score without duplicates."
        )
        return distinct

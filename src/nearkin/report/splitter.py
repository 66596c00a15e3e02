"""Which rows an evaluation holds out, with the words that say so."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from nearkin.evaluation.cross_validate import Examples
from nearkin.evaluation.leakage import distinct_rows
from nearkin.evaluation.splits import Fold, enough_folds, forward_folds, later_fold, shuffled_folds
from nearkin.neighbors.training import strata_of
from nearkin.parsing.labels import quoted
from nearkin.report.text import counted
from nearkin.utils.errors import InputError

DEFAULT_FOLDS = 5


@dataclass(frozen=True)
class Split:
    examples: Examples
    folds: list[Fold]
    protocol: str
    size: int  # how many rows of the training table take part
    skipped: int = 0  # further folds, which are not run as these test enough rows


@dataclass(frozen=True)
class Splitter:
    examples: Examples
    seed: int
    group: str | None  # the name of the examples' groups
    times: pd.Series | None  # if given, each fold trains on earlier rows only
    may_skip: bool = False  # whether to stop once enough rows are tested

    def into_folds(self, count: int | None) -> Split:
        examples, units = self.examples, int(self.examples.units.max()) + 1
        skipped = 0
        if self.times is not None:
            count = min(count or DEFAULT_FOLDS, len(examples))
            folds = forward_folds(self.times.to_numpy(), examples.units, count, self.seed)
            earlier = quoted(self.times.name)
            protocol = f"{counted(len(folds), 'fold')}, each trained on earlier {earlier}"
        else:
            if units < (count or 2):
                what = counted(units, "group" if self.group else "row")
                raise InputError(f"{count or 2} folds need more than {what}. Use fewer.")
            strata, count = strata_of(examples.truth, examples.classify), count or DEFAULT_FOLDS
            every = shuffled_folds(strata, examples.units, min(count, units), self.seed)
            folds = enough_folds(every, strata, examples.units) if self.may_skip else every
            skipped, protocol = len(every) - len(folds), f"{len(every)} stratified folds"
            protocol = f"{len(folds)} of {protocol}" if skipped else protocol
        if self.group:
            protocol += f", with no {quoted(self.group)} on both sides"
        return Split(examples, folds, protocol, len(examples), skipped)

    def into_folds_of_distinct_rows(self, count: int) -> Split:
        """The folds that the table would get if no two of its rows were equal in every feature."""
        rows = distinct_rows(self.examples, self.seed)
        distinct = self.examples.take(rows)
        units = int(distinct.units.max()) + 1
        if units < 2:
            raise InputError("Nothing would be left to train on.")
        split = replace(self, examples=distinct).into_folds(min(count, units))
        folds = [Fold(rows[fold.train], rows[fold.test]) for fold in split.folds]
        return replace(split, examples=self.examples, folds=folds)

    def into_earlier_and_later(self, times: pd.Series) -> Split:
        units = self.examples.units
        fold = later_fold(times.to_numpy(), units, self.seed)
        protocol = f"trained on {counted(len(fold.train), 'row')} of earlier {quoted(times.name)}"
        if self.group:
            shared = "the same" if np.isin(units[fold.test], units[fold.train]).any() else "no"
            protocol += f", with {shared} {quoted(self.group)} on both sides"
        return Split(self.examples, [fold], protocol, len(np.r_[fold]))

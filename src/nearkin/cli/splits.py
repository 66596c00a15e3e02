"""Which rows `nearkin evaluate` holds out."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from nearkin.cli import terminal
from nearkin.cli.training_job import (
    TrainingJob,
    expected_like,
    known_rows,
    target_array,
    target_values,
)
from nearkin.evaluation.cross_validate import Examples
from nearkin.evaluation.leakage import distinct_rows
from nearkin.evaluation.splits import Fold, forward_folds, later_fold, shuffled_folds
from nearkin.files.tables import Table, read_table
from nearkin.neighbors.training import strata_of
from nearkin.parsing.labels import listed, quoted
from nearkin.report.text import counted
from nearkin.utils.errors import InputError

DEFAULT_FOLDS = 5


@dataclass(frozen=True)
class Split:
    examples: Examples
    folds: list[Fold]
    row_numbers: np.ndarray  # each example's, in its own file
    protocol: str
    size: int  # how many rows of the training file take part


def into_folds(job: TrainingJob, count: int | None) -> Split:
    return _split_rows(job, job.examples, count)


def into_folds_of_distinct_rows(job: TrainingJob, count: int) -> Split:
    """The folds that the table would get if no two of its rows were equal in every feature."""
    rows = distinct_rows(job.examples, job.config.seed)
    distinct = job.examples.take(rows)
    units = int(distinct.units.max()) + 1
    if units < 2:
        raise InputError("Nothing would be left to train on.")
    split = _split_rows(job, distinct, min(count, units))
    folds = [Fold(rows[fold.train], rows[fold.test]) for fold in split.folds]
    return replace(split, examples=job.examples, folds=folds)


def into_earlier_and_later(job: TrainingJob, times: pd.Series) -> Split:
    units = job.examples.units
    fold = later_fold(times.to_numpy(), units, job.config.seed)
    protocol = f"trained on {counted(len(fold.train), 'row')} of earlier {quoted(times.name)}"
    if job.group:
        is_shared = np.isin(units[fold.test], units[fold.train]).any()
        protocol += f", with {'the same' if is_shared else 'no'} {quoted(job.group)} on both sides"
    return Split(job.examples, [fold], job.rows + 1, protocol, len(np.r_[fold]))


def _split_rows(job: TrainingJob, examples: Examples, count: int | None) -> Split:
    seed, units = job.config.seed, int(examples.units.max()) + 1
    if job.time:
        times = job.table.frame[job.time].to_numpy()[job.rows]
        folds = forward_folds(times, examples.units, min(count or DEFAULT_FOLDS, len(times)), seed)
        protocol = f"{counted(len(folds), 'fold')}, each trained on earlier {quoted(job.time)}"
    else:
        if units < (count or 2):
            what = counted(units, "group" if job.group else "row")
            raise InputError(f"{count or 2} folds need more than {what}. Use fewer, or --test.")
        strata = strata_of(examples.truth, examples.classify)
        folds = shuffled_folds(strata, examples.units, count or min(DEFAULT_FOLDS, units), seed)
        protocol = f"{len(folds)} stratified folds"
    if job.group:
        protocol += f", with no {quoted(job.group)} on both sides"
    return Split(examples, folds, job.rows + 1, protocol, len(examples))


def against_file(job: TrainingJob, path: str) -> Split:
    """One fold: the training file's examples, followed by those of the test file."""
    train, names = job.examples, list(job.examples.features)
    expected = expected_like(job.table, [*names, job.target], job.target)
    table = read_table(path, job.options, expected=expected)
    terminal.note(*table.notes)
    rows = known_rows(table, job.target)
    values = job.table.frame[job.target].iloc[job.rows], table.frame[job.target].iloc[rows]
    groups = None
    if train.groups is not None:
        groups = np.r_[train.groups, train.groups.max() + 1 + _test_groups(job, table, rows)]
    if job.time in names:
        _note_overlap_in_time(job, table)
    both = replace(
        train,
        features=_stacked(train.features, table.local_frame[names].iloc[rows]),
        target=target_array(target_values(job.table, pd.concat(values)), train.classify),
        groups=groups,
        weights=None if train.weights is None else np.r_[train.weights, np.ones(len(rows))],
    )
    if train.classify:
        if both.target.dtype != train.target.dtype:
            raise InputError(f"The classes are whole numbers, but not those of {table.source}.")
        if unseen := np.setdiff1d(both.classes, train.classes).tolist():
            terminal.note(
                f"{table.source} has classes that training lacks, so they are never predicted: "
                f"{listed(list(map(str, unseen)))}."
            )
    fold = Fold(np.arange(len(train)), np.arange(len(train), len(both)))
    protocol = f"trained on {counted(len(train), 'row')}, tested on {table.source}"
    return Split(both, [fold], np.r_[job.rows, rows] + 1, protocol, len(train))


def _stacked(train: pd.DataFrame, test: pd.DataFrame) -> pd.DataFrame:
    """Categories stay such, and keep any order, though the two frames have other levels."""
    both = pd.concat([train, test], ignore_index=True)
    for name in train.select_dtypes("category"):
        own = train[name].cat
        levels = own.categories.union(test[name].cat.categories, sort=False)
        both[name] = both[name].astype(pd.CategoricalDtype(levels, own.ordered))
    return both


def _test_groups(job: TrainingJob, table: Table, rows: np.ndarray) -> np.ndarray:
    if job.group is None or job.group not in table.frame:
        return np.arange(len(rows))
    names = table.cells[job.group].iloc[rows].str.strip()
    if shared := names.isin(set(job.table.cells[job.group].str.strip()) - {""}).sum():
        terminal.note(
            f"{counted(shared, 'test row')} of {len(rows):,} share a {quoted(job.group)} "
            "with the training rows, so the score is too good for new groups."
        )
    return pd.factorize(names)[0]


def _note_overlap_in_time(job: TrainingJob, table: Table) -> None:
    assert job.time
    last = job.table.frame[job.time].to_numpy()[job.rows].max()
    if early := np.count_nonzero(table.frame[job.time].to_numpy() < last):
        terminal.note(
            f"{counted(early, 'test row')} of {len(table):,} come before the last training row, "
            "so this is no test on the future."
        )

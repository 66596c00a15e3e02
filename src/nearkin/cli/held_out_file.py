"""The rows of `nearkin evaluate --test`."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.sparse import vstack

from nearkin.cli import terminal
from nearkin.cli.training_job import (
    TrainingJob,
    expected_like,
    known_rows,
    target_array,
    target_values,
)
from nearkin.evaluation.splits import Fold
from nearkin.files.tables import Table, read_table
from nearkin.parsing.labels import listed, quoted
from nearkin.report.splitter import Split
from nearkin.report.text import counted
from nearkin.utils.errors import InputError


def against_file(job: TrainingJob, path: str) -> tuple[Split, Table, np.ndarray]:
    """One fold: the training file's examples, followed by those of the test file.

    Also returns that file's table, and its examples' positions in it.
    """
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
        features=_stacked(train.features, table.frame[names].iloc[rows]),
        target=target_array(target_values(job.table, pd.concat(values)), train.classify),
        groups=groups,
        weights=None if train.weights is None else np.r_[train.weights, np.ones(len(rows))],
        matrix=None if table.matrix is None else vstack([train.matrix, table.matrix[rows]], "csr"),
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
    return Split(both, [fold], protocol, len(train)), table, rows


def _stacked(train: pd.DataFrame, test: pd.DataFrame) -> pd.DataFrame:
    """Categories stay such, and keep any order, though the two frames have other levels."""
    both = pd.concat([train, test], ignore_index=True)
    both.attrs = train.attrs  # with the dates' time zones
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

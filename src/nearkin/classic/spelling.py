"""Adds the cells by which a name stays near its misspellings."""

from dataclasses import replace

import numpy as np
import pandas as pd

from nearkin.neighbors.problem import Problem
from nearkin.table.text import TextColumn


def with_spelling(problem: Problem) -> Problem:
    """The problem with those cells in each column of short texts."""
    schema, training = problem.schema, problem.training
    spelled = {
        j: column.with_spelling()
        for j, column in enumerate(schema.columns)
        if isinstance(column, TextColumn) and column.is_short
    }
    if not spelled:
        return problem
    columns, parts = list(schema.columns), np.split(training.cells, schema.own[1:], axis=1)
    for j, column in spelled.items():
        by_level = np.column_stack(column.encode(pd.Series([*column.levels, None], dtype=object)))
        columns[j] = column
        parts[j] = by_level[np.nan_to_num(parts[j][:, 0], nan=-1).astype(np.intp)]
    training = replace(training, cells=np.ascontiguousarray(np.hstack(parts)))
    return replace(problem, schema=replace(schema, columns=columns), training=training)

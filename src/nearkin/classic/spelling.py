"""Adds the cells by which a name stays near its misspellings."""

from dataclasses import replace

import numpy as np

from nearkin.neighbors.problem import Problem
from nearkin.table.category import level_text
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
        by_level = column.spelling_cells([level_text(level) for level in column.levels])
        codes, known = parts[j][:, :1], parts[j][:, : 1 + len(column.spreads)]
        cells = by_level[np.nan_to_num(codes[:, 0]).astype(np.intp)]
        columns[j], parts[j] = column, np.hstack([known, np.where(np.isnan(codes), np.nan, cells)])
    training = replace(training, cells=np.ascontiguousarray(np.hstack(parts)))
    return replace(problem, schema=replace(schema, columns=columns), training=training)

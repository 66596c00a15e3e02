"""Ids as the command line reads and shows them."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from nearkin.files.source import STDIN, Text, open_bytes
from nearkin.files.tables import Table
from nearkin.neighbors.model import Model
from nearkin.parsing.labels import fold_name, quoted
from nearkin.utils.errors import InputError

PLAIN_INTEGER = re.compile("0|-?[1-9][0-9]{0,18}")  # which keeps its spelling as a number


def column_ids(table: Table, name: str, rows: np.ndarray) -> np.ndarray:
    """These rows' cells as typed, or as integers if that changes no spelling."""
    texts = pd.Series(_typed(table, table.frame.columns.get_loc(name))[rows], rows, object)
    gaps, repeats = texts.isin(["", *table.conventions["missing"]]), texts.duplicated()
    if gaps.any():
        raise InputError(f"Row {gaps.idxmax() + 1} of {table.source} has no id in {quoted(name)}.")
    if repeats.any():
        text = texts[second := repeats.idxmax()]
        raise InputError(
            f"Rows {(texts == text).idxmax() + 1} and {second + 1} of {table.source} both have "
            f"{quoted(text)} in {quoted(name)}. Each row needs an id of its own."
        )
    if all(map(PLAIN_INTEGER.fullmatch, texts)):
        texts = pd.Series(map(int, texts), dtype=object).infer_objects()
    return texts.to_numpy(copy=True)


def typed_ids(table: Table, name: str | None) -> np.ndarray | None:
    """The ids of queries, which may repeat or be blank. None if the table lacks the column."""
    if name is None or fold_name(name) not in map(fold_name, table.frame):
        return None
    return _typed(table, table.frame.columns.get_loc(table.column(name).name))


def _typed(table: Table, position: int) -> np.ndarray:
    return np.array([cell.strip() for cell in table.rows.text([position])[0].tolist()], object)


def shown_ids(model: Model) -> np.ndarray:
    """Ids by order of arrival count from 1 here, even those of a model from Python."""
    return model.ids + 1 if model.first_id == 0 else model.ids


def read_ids(path: str, encoding: str | None) -> list[str]:
    """The lines of a file that are not blank."""
    source = "Standard input" if path == STDIN else path
    with open_bytes(None if path == STDIN else Path(path), source) as stream:
        lines = Text(stream, source, encoding).lines("\n")
        return [text for line in lines if (text := line.lstrip("\ufeff").strip())]

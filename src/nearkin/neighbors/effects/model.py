"""What each column adds to a target: smooth curves, and a few interactions of two columns.

It is a generalised additive model with pairs (Lou et al., 2013), and serves explanations alone. A
pair's part is shared between its two columns as Shapley values would share it.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import expit

from nearkin.table.category import UNSEEN

ALL_ROWS = -1  # in place of a fold: the fit that left no row out


@dataclass(frozen=True)
class Link:
    """From the target to the scale on which effects add up, and back."""

    kind: Literal["identity", "log", "logit"]
    unit: float = 1.0
    offset: float = 0.0  # in units

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """For a regression's targets."""
        values = values / self.unit + self.offset
        return np.log(values) if self.kind == "log" else values

    def inverse(self, scores: np.ndarray) -> np.ndarray:
        if self.kind == "logit":
            return expit(scores)
        return ((np.exp(scores) if self.kind == "log" else scores) - self.offset) * self.unit


@dataclass(frozen=True)
class Axis:
    """A cell's place in a table that has a line for each knot or level, then one for a gap."""

    cell: int
    column: int
    knots: np.ndarray | None  # None for a category
    lines: int

    def positions(self, cells: np.ndarray) -> np.ndarray:
        values = cells[:, self.cell].astype(np.float64)
        if self.knots is None:
            found = values - UNSEEN
        else:  # halved, so that no difference overflows
            found = np.interp(values / 2, self.knots / 2, np.arange(len(self.knots)))
        return np.where(np.isfinite(found) & ~np.isnan(values), found, self.lines - 1)


def interpolate(table: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """The table's lines at these positions, as (positions, the table's width)."""
    below = positions.astype(np.intp)
    lines = table[below]
    if (fractions := positions - below).any():
        lines += fractions[:, None] * np.diff(table, axis=0, append=table[-1:])[below]
    return lines


class Term(NamedTuple):
    axis: Axis
    table: np.ndarray  # (lines, folds + 1): the effect, which is 0 on average
    features: np.ndarray  # (lines, features) for interactions, each 0 on average
    spread: float  # the standard deviation of its effect, with its part in interactions


class Pair(NamedTuple):
    first: int  # among the terms
    second: int
    products: np.ndarray  # (folds + 1, the first's leading features, the second's)

    def __call__(self, first: np.ndarray, second: np.ndarray, folds: np.ndarray) -> np.ndarray:
        """Its effect, from the two terms' features for rows in the order of their folds."""
        _, height, width = self.products.shape
        effects = np.empty(len(folds))
        starts = np.flatnonzero(np.r_[True, folds[1:] != folds[:-1]])
        for rows in map(slice, starts, [*starts[1:], None]):
            left = first[rows, :height] @ self.products[folds[rows.start]]
            effects[rows] = np.einsum("ij,ij->i", left, second[rows, :width])
        return effects


@dataclass(frozen=True)
class Effects:
    """It is fitted once without each fold of the rows, and last with all of them."""

    link: Link
    intercepts: np.ndarray  # (folds + 1,)
    terms: list[Term]
    pairs: list[Pair]
    score_range: tuple[float, float]
    n_columns: int

    def negated(self) -> "Effects":
        """Those for the other of two classes."""
        terms = [term._replace(table=-term.table) for term in self.terms]
        pairs = [pair._replace(products=-pair.products) for pair in self.pairs]
        low, high = self.score_range
        return Effects(self.link, -self.intercepts, terms, pairs, (-high, -low), self.n_columns)

    def changes(
        self, queries: np.ndarray, rows: np.ndarray, folds: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """From each of a query's rows to the query, by the fit without that row's fold.

        `folds` is (queries, k), and `rows` has the cells for each of those in turn. Returns the
        rows' scores, and the change in them that is due to each column, as (queries, k, columns).
        """
        order = np.argsort(folds, axis=None, kind="stable")
        places = np.argsort(order).reshape(folds.shape)
        query_of, rows, folds = order // folds.shape[1], rows[order], folds.ravel()[order]
        scores, changes = self.intercepts[folds], np.zeros((self.n_columns, len(folds)))
        paired, features = {at for pair in self.pairs for at in pair[:2]}, {}
        for at, (axis, table, own_features, _) in enumerate(self.terms):
            ends = axis.positions(rows), axis.positions(queries)[query_of]
            start, end = (_lookup(table, positions, folds) for positions in ends)
            scores += start
            changes[axis.column] += end - start
            if at in paired:
                features[at] = [interpolate(own_features, positions) for positions in ends]
        for pair in self.pairs:
            (a0, a1), (b0, b1) = features[pair.first], features[pair.second]
            scores += pair(a0, b0, folds)
            changes[self.terms[pair.first].axis.column] += pair(a1 - a0, b0 + b1, folds) / 2
            changes[self.terms[pair.second].axis.column] += pair(a0 + a1, b1 - b0, folds) / 2
        return scores[places], changes.T[places]

    def parts(self, cells: np.ndarray) -> np.ndarray:
        """What each column adds to the typical score, as (rows, columns)."""
        parts = np.zeros((self.n_columns, len(cells)))
        positions = [term.axis.positions(cells) for term in self.terms]
        for (axis, table, *_), own in zip(self.terms, positions, strict=True):
            parts[axis.column] += _lookup(table, own, ALL_ROWS)
        for pair in self.pairs:
            both = [interpolate(self.terms[at].features, positions[at]) for at in pair[:2]]
            half = pair(both[0], both[1], np.full(len(cells), ALL_ROWS)) / 2
            for at in pair[:2]:
                parts[self.terms[at].axis.column] += half
        return parts.T

    def dissimilarities(self, queries: np.ndarray, rows: np.ndarray, of: np.ndarray) -> np.ndarray:
        """From each query to the rows at its line of positions in `of`.

        It is the gross adjustment, plus each cell's gap times how much that cell matters. So two
        towns are not alike only because their prices are.
        """
        total = np.zeros(of.shape)
        for axis, table, features, spread in self.terms:
            ours, theirs = axis.positions(queries), axis.positions(rows)
            lines = [table[:, ALL_ROWS]]
            if axis.knots is None:
                total += spread * (theirs[of] != ours[:, None])
            elif features.size:
                lines.append(spread * features[:, 0])
            for line in lines:
                here, there = (np.interp(at, np.arange(len(line)), line) for at in (ours, theirs))
                total += np.abs(there[of] - here[:, None])
        return total

    def in_target_units(self, scores: np.ndarray, changes: np.ndarray) -> np.ndarray:
        """Changes from these scores, scaled alike so that they sum to the target's change."""
        totals = changes.sum(axis=-1)
        start, end = (np.clip(ends, *self.score_range) for ends in (scores, scores + totals))
        middle, half = (start + end) / 2, np.maximum(np.abs(end - start) / 2, 1e-6)
        slopes = (self.link.inverse(middle + half) - self.link.inverse(middle - half)) / (2 * half)
        return changes * slopes[..., None]


def _lookup(table: np.ndarray, positions: np.ndarray, folds: np.ndarray | int) -> np.ndarray:
    below = positions.astype(np.intp)
    values = table[below, folds]
    above = table[np.minimum(below + 1, len(table) - 1), folds]
    return values + (positions - below) * (above - values)

"""Free text, names and titles: a level for each distinct text, and coordinates from its n-grams."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Self

import numpy as np
import pandas as pd

from nearkin.table.category import CategoryColumn, _factorize, level_text
from nearkin.table.lsa import fit_lsa, sample_texts
from nearkin.table.ngrams import SPELLING_WIDTH, NgramMap, Ngrams, map_chunks, spelling
from nearkin.utils.validation import Float32Array, Float64Array, finite, require

LEVEL_WEIGHT = 0.25  # small, as equal texts have equal coordinates anyway
MIN_SPREAD = 1e-3
MAX_SHORT_LENGTH = 64  # of the median text; long texts all have much the same letters
SPELLING_SHARE = 0.8  # of the mean squared distance


@dataclass(frozen=True)
class TextScores:
    """Linear predictions of a target from a text's extended n-grams."""

    linear: NgramMap
    intercepts: Float32Array
    # (levels, scores), from models that never saw the level. A query with a known text gets these
    # too, so that it has the same cells as the training rows with that text.
    out_of_fold: Float32Array

    def __post_init__(self) -> None:
        shape = (self.linear.width,)
        require(self.intercepts.shape == self.out_of_fold.shape[1:] == shape, "text scores")
        require(finite(self.intercepts, self.out_of_fold), "text scores")

    def __call__(self, texts: Sequence[str], levels: np.ndarray) -> np.ndarray:
        """`levels` has each text's position among the levels, or -1."""
        known = (levels >= 0) & (levels < len(self.out_of_fold))
        scores = np.empty((len(texts), self.linear.width))
        scores[known] = self.out_of_fold[levels[known]]
        if new := [texts[at] for at in np.flatnonzero(~known).tolist()]:
            scores[~known] = self.linear(Ngrams.of(new, extended=True)) + self.intercepts
        return scores


@dataclass(frozen=True)
class TextColumn(CategoryColumn):
    """Its further cells are the direction of a text's projection, each divided by its spread.

    Their weights restore the spreads, so the distance between two texts is the same whether or
    not cells are standardised, and has the mean square of one standardised column's. Any cells
    for its spelling, which are alike in that, and any scores follow them.
    """

    kind = "text"

    projection: NgramMap | None = None  # set by the first `learn`, and then kept
    spreads: Float64Array = field(default_factory=lambda: np.empty(0))  # of those in use
    spelling_spreads: Float64Array = field(default_factory=lambda: np.empty(0))
    scores: TextScores | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        width = self.projection.width if self.projection else 0
        require(self.spreads.ndim == 1 and len(self.spreads) <= width, "spreads")
        require(self.spelling_spreads.shape in [(0,), (SPELLING_WIDTH * bool(width),)], "spreads")
        for spreads in self.spreads, self.spelling_spreads:
            require(((spreads >= MIN_SPREAD) & (spreads <= 2)).all(), "spreads")
        require(width or not self.scores, "text scores")

    @property
    def weights(self) -> Sequence[float]:
        share = SPELLING_SHARE if len(self.spelling_spreads) else 0
        topics, letters = (
            (spreads * np.sqrt(part) / np.sqrt(np.sum(spreads**2))).tolist()
            for spreads, part in [(self.spreads, 1 - share), (self.spelling_spreads, share)]
        )
        scores = self.scores.linear.width if self.scores else 0
        return LEVEL_WEIGHT, *topics, *letters, *[1.0] * scores

    @property
    def is_short(self) -> bool:
        lengths = [len(level_text(level)) for level in self.levels]
        return bool(lengths and np.median(lengths) <= MAX_SHORT_LENGTH)

    def learn(self, values: pd.Series) -> tuple[Self, list[np.ndarray]]:
        if self.projection:
            return super().learn(values)
        known, (own,) = super().learn(values)
        ngrams = Ngrams.of(sample_texts(sorted(map(level_text, known.levels))))
        projection = fit_lsa(ngrams)
        spreads = _spreads(_directions(projection(ngrams)))
        column = replace(known, projection=projection, spreads=spreads)
        return column, [own, *column._further_cells(values, own)]

    def with_spelling(self) -> Self:
        """The column with cells that keep a text near its misspellings."""
        texts = sample_texts(sorted(map(level_text, self.levels)))
        return replace(self, spelling_spreads=_spreads(_directions(spelling(texts))))

    def spelling_cells(self, texts: Sequence[str]) -> np.ndarray:
        return _directions(spelling(texts)) / self.spelling_spreads

    def with_levels(self, kept: np.ndarray) -> Self:
        if scores := self.scores:
            out_of_fold = scores.out_of_fold[kept[: len(scores.out_of_fold)]]
            scores = replace(scores, out_of_fold=out_of_fold)
        return replace(self, levels=list(compress(self.levels, kept.tolist())), scores=scores)

    def unfitted(self) -> Self:
        nothing = np.empty(0)
        return replace(
            super().unfitted(),
            projection=None,
            spreads=nothing,
            spelling_spreads=nothing,
            scores=None,
        )

    def plain_cells(self, value: object) -> None:
        return None

    def _further_cells(self, values: pd.Series, own: np.ndarray) -> list[np.ndarray]:
        if not (projection := self.projection):
            return []
        codes, found = _factorize(values)
        levels = np.full(len(found), -1)
        levels[codes[own >= 0]] = own[own >= 0]
        # Another spelling of a level, such as 1 for True, gets that level's cells.
        texts = [
            level_text(level if code < 0 else self.levels[code])
            for level, code in zip(found, levels, strict=True)
        ]
        cells = np.full((len(self.weights) - 1, len(texts) + 1), np.nan)
        used = len(self.spreads)
        spelled = used + len(self.spelling_spreads)

        def work(run: slice) -> None:
            directions = _directions(projection(Ngrams.of(texts[run])))
            cells[:used, run] = (directions[:, :used] / self.spreads).T
            if spelled > used:
                cells[used:spelled, run] = self.spelling_cells(texts[run]).T
            if self.scores:
                cells[spelled:, run] = self.scores(texts[run], levels[run]).T

        map_chunks(work, texts, n_jobs=1)
        codes = np.where(np.isnan(own), -1, codes)  # a mark of a gap is no text
        return [line[codes] for line in cells]


def _directions(vectors: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors / np.where(lengths, lengths, 1)


def _spreads(directions: np.ndarray) -> np.ndarray:
    """Standard deviations, as if there were one more text, in a random direction."""
    count, width = directions.shape
    squares = count * directions.var(axis=0) if count else np.zeros(width)
    return np.maximum(np.sqrt((squares + 1 / width) / (count + 1)), MIN_SPREAD)

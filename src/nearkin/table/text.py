"""Free text, names and titles: a level for each distinct text, and coordinates from its n-grams."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from nearkin.table.category import CategoryColumn, _factorize, level_text
from nearkin.table.lsa import SAMPLE_CHARACTERS, fit_lsa, sample_texts
from nearkin.table.ngrams import NgramMap, Ngrams, for_chunks
from nearkin.utils.validation import Float64Array, finite, require

LEVEL_WEIGHT = 0.25  # small, as equal texts have equal coordinates anyway
MIN_SPREAD = 1e-3


@dataclass(frozen=True)
class TextColumn(CategoryColumn):
    """Its further cells are the direction of a text's projection, each divided by its spread.

    Their weights restore the spreads, so the distance between two texts is the same whether or
    not cells are standardised, and has the mean square of one standardised column's.
    """

    kind = "text"

    projection: NgramMap | None = None  # set by the first `learn`, and then kept
    spreads: Float64Array = field(default_factory=lambda: np.empty(0))

    def __post_init__(self) -> None:
        super().__post_init__()
        width = self.projection.width if self.projection else 0
        require(self.spreads.shape == (width,) and finite(self.spreads), "spreads")
        require(((self.spreads >= MIN_SPREAD) & (self.spreads <= 2)).all(), "spreads")

    @property
    def weights(self) -> Sequence[float]:
        return LEVEL_WEIGHT, *(self.spreads / np.sqrt(np.sum(self.spreads**2))).tolist()

    def learn(self, values: pd.Series) -> tuple[Self, list[np.ndarray]]:
        if self.projection:
            return super().learn(values)
        texts = sorted({level_text(level) for level in _factorize(values)[1]})
        sample = sample_texts(texts, SAMPLE_CHARACTERS)
        ngrams = Ngrams.of(sample)
        projection = fit_lsa(ngrams)
        spreads = _spreads(_directions(projection(ngrams)))
        return replace(self, projection=projection, spreads=spreads).learn(values)

    def coordinates(self, ngrams: Ngrams) -> np.ndarray:
        """The further cells of the texts that have these n-grams."""
        assert self.projection
        return _directions(self.projection(ngrams)) / self.spreads

    def _further_cells(self, values: pd.Series, own: np.ndarray) -> list[np.ndarray]:
        if not self.projection:
            return []
        codes, found = _factorize(values)
        # Another spelling of a level, such as 1 for True, gets that level's cells.
        levels = (self._codes.get(level_text(level)) for level in found)
        texts = [
            level_text(level if code is None else self.levels[code])
            for level, code in zip(found, levels, strict=True)
        ]
        cells = np.full((len(self.weights) - 1, len(texts) + 1), np.nan)

        def work(run: slice, ngrams: Ngrams) -> None:
            cells[:, run] = self.coordinates(ngrams).T

        for_chunks(work, texts, n_jobs=1)
        return [line[codes] for line in cells]


def _directions(vectors: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors / np.where(lengths, lengths, 1)


def _spreads(directions: np.ndarray) -> np.ndarray:
    """Standard deviations, as if there were one more text, in a random direction."""
    count, width = directions.shape
    squares = count * directions.var(axis=0) if count else np.zeros(width)
    return np.maximum(np.sqrt((squares + 1 / width) / (count + 1)), MIN_SPREAD)

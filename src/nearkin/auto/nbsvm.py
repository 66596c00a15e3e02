"""Linear models of n-grams that are scaled by their naive Bayes log-count ratios.

After NBSVM (Wang and Manning, 2012), with a ridge regression in place of the SVM for values.
LANES models are fitted at once, and every table has a column for each.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from nearkin.kernels.learn import linear
from nearkin.kernels.learn.linear import LANES
from nearkin.table.ngrams import Ngrams, Vocabulary, map_chunks

SMOOTHING = 0.25  # added to both counts of a ratio
MIN_RELEVANCE = 0.2  # added to the size of a log ratio, so that no n-gram is lost
PENALTIES = (0.7, 2.8, 11.2)
EPOCHS = 4


class NgramMatrix(NamedTuple):
    """A sparse 0/1 matrix, with a row for each text and a column for each of `Vocabulary.idf`."""

    positions: np.ndarray
    starts: np.ndarray

    @classmethod
    def of(cls, texts: Sequence[str], vocabulary: Vocabulary, n_jobs: int | None) -> "NgramMatrix":
        def work(run: slice) -> tuple[np.ndarray, np.ndarray]:
            ngrams = Ngrams.of(texts[run], extended=True)
            return vocabulary.find(ngrams.hashes), np.diff(ngrams.starts)

        positions, lengths = zip(*map_chunks(work, texts, n_jobs), strict=True)
        return cls(np.concatenate(positions), np.r_[0, np.concatenate(lengths).cumsum()])

    def sum_by_text(self, table: np.ndarray) -> np.ndarray:
        sums = _zeros(len(self.starts) - 1)
        linear.sum_by_row(*self, table, sums)
        return sums

    def sum_by_ngram(self, table: np.ndarray, ngrams: int) -> np.ndarray:
        sums = _zeros(ngrams)
        linear.add_by_feature(*self, _singles(table), sums)
        return sums

    def inverse_lengths(self, squares: np.ndarray) -> np.ndarray:
        """What scales each text to length 1, given the squares of the n-grams' values."""
        sums = self.sum_by_text(squares)
        return 1 / np.sqrt(np.where(sums, sums, 1))


@dataclass(frozen=True)
class LinearModels:
    squares: np.ndarray  # of each n-gram's value in a text, before the text is scaled to length 1
    coefficients: np.ndarray  # times those values
    intercepts: np.ndarray

    def __call__(self, matrix: NgramMatrix) -> np.ndarray:
        sums = matrix.sum_by_text(self.coefficients)
        return sums * matrix.inverse_lengths(self.squares) + self.intercepts


def fit_path(
    matrix: NgramMatrix,
    idf: np.ndarray,
    shares: np.ndarray,
    weights: np.ndarray,
    classify: bool,
    seed: int,
) -> Iterator[LinearModels]:
    """The models for each penalty in turn. They predict the difference from their mean target.

    `shares` are from 0 to 1: the part of a text's rows that is in a class, or its value's quantile.
    """
    squares = _squared_values(matrix, idf, shares, weights)
    row_scales = matrix.inverse_lengths(squares)
    learned = _singles(squares)
    learned[-2:] = 0  # n-grams outside the vocabulary only add to a text's length
    row_squares = matrix.sum_by_text(learned) * row_scales**2
    targets = 2 * shares - 1 if classify else ndtri(shares)
    means = np.average(targets, axis=0, weights=weights).astype(np.float32)
    problem = learned, row_scales, row_squares, _singles(targets)
    margin = 1.0 if classify else np.inf
    for penalty in PENALTIES:
        random, costs = np.random.default_rng(seed), _singles(weights / penalty)
        duals, coefficients, intercepts = _zeros(len(shares)), _zeros(len(idf)), means.copy()
        for _ in range(EPOCHS):
            order = random.permutation(len(shares))
            linear.dual_coordinate_descent(
                *matrix, order, *problem, costs, margin, duals, coefficients, intercepts
            )
        yield LinearModels(squares, coefficients, intercepts - means)


def _squared_values(
    matrix: NgramMatrix, idf: np.ndarray, shares: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    inside = matrix.sum_by_ngram(weights * shares, len(idf))
    outside = matrix.sum_by_ngram(weights * (1 - shares), len(idf))
    for counts in inside, outside:
        counts[-2:] = 0
        counts += SMOOTHING
        counts /= counts.sum(axis=0, dtype=np.float64)
    return _singles((np.abs(np.log(inside / outside)) + MIN_RELEVANCE) * idf[:, None] ** 2)


def _zeros(lines: int) -> np.ndarray:
    """A table whose lines each fill one cache line."""
    space = np.zeros((lines + 1) * LANES, np.float32)
    skipped = -space.ctypes.data // space.itemsize % LANES
    return space[skipped : skipped + lines * LANES].reshape(lines, LANES)


def _singles(table: np.ndarray) -> np.ndarray:
    copy = _zeros(len(table))
    copy[:] = table
    return copy

"""Linear models of n-grams that are scaled by their naive Bayes log-count ratios.

After NBSVM (Wang and Manning, 2012), with a ridge regression in place of the SVM for values.
LANES models are fitted at once, and every table has a column for each.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from nearkin.kernels.learn import linear
from nearkin.kernels.learn.linear import LANES
from nearkin.table.ngrams import NgramMap, Ngrams, Vocabulary, map_chunks
from nearkin.utils.threads import run_chunks

SMOOTHING = 0.1  # added to both counts of a ratio
MIN_RATIO = 0.5  # added to the size of a log ratio, so that no n-gram is lost
PENALTIES = (0.25, 1.0, 4.0, 16.0)
EPOCHS = 4
ENTRY_NANOSECONDS = 30
OTHER_NGRAMS = slice(-2, None)  # those outside the vocabulary only add to a text's length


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


class Block(NamedTuple):
    """LANES models: for a few outputs in turn, those of every fold."""

    coefficients: np.ndarray  # times the n-grams' values
    intercepts: np.ndarray


@dataclass(frozen=True)
class FoldModels:
    """For each output and fold, a model that was fitted without that fold."""

    squares: np.ndarray  # of each n-gram's value in a text, before the text is scaled to length 1
    blocks: list[Block]
    n_outputs: int
    n_folds: int

    def out_of_fold(self, matrix: NgramMatrix, folds: np.ndarray) -> np.ndarray:
        """The outputs for these texts, each from the models of its own fold."""
        scales = matrix.inverse_lengths(self.squares)
        outputs = [
            _own_fold(matrix.sum_by_text(coefficients) * scales + intercepts, folds, self.n_folds)
            for coefficients, intercepts in self.blocks
        ]
        return np.hstack(outputs)[:, : self.n_outputs]

    def mean(self, vocabulary: Vocabulary) -> tuple[NgramMap, np.ndarray]:
        """The folds' mean model: its linear part, and its intercepts."""
        coefficients, intercepts = (
            np.hstack([self._mean_of_folds(table) for table in tables])[..., : self.n_outputs]
            for tables in zip(*self.blocks, strict=True)
        )
        values = np.sqrt(self.squares.mean(axis=1))
        coefficients = (coefficients / values[:, None])[: len(vocabulary)]
        return NgramMap(Vocabulary(vocabulary.hashes, values), coefficients), intercepts

    def _mean_of_folds(self, table: np.ndarray) -> np.ndarray:
        return table.reshape(*table.shape[:-1], -1, self.n_folds).mean(axis=-1)


def fit_folds(
    matrix: NgramMatrix,
    idf: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    folds: np.ndarray,
    n_folds: int,
    classify: bool,
    seed: int,
    n_jobs: int | None,
) -> FoldModels:
    """Fit models that predict how far a text lies from the mean of the texts that they saw.

    `targets` is (texts, outputs): the share of a text's rows that is in a class, or a single column
    of values, of which only the order matters. `n_folds` divides LANES.
    """
    held_out = folds[:, None] == np.arange(LANES) % n_folds
    fitted, scored = (_singles(weights[:, None] * part) for part in (~held_out, held_out))
    n_outputs, per_block = targets.shape[1], LANES // n_folds
    n_blocks = -(-n_outputs // per_block)

    def shares(block: int) -> np.ndarray:
        if not classify:
            return quantiles(targets[:, 0], fitted)
        return targets[:, (block * per_block + np.arange(LANES) // n_folds) % n_outputs]

    # The outputs share the mean of their ratios, so that a text has one vector for all of them.
    ratios = sum(_log_ratios(matrix, len(idf), shares(at), fitted) for at in range(n_blocks))
    ratios = np.reshape(ratios, (len(idf), per_block, n_folds)).mean(axis=1) / n_blocks
    squares = _singles(np.tile((ratios + MIN_RATIO) * idf[:, None] ** 2, per_block))
    solver = _Solver.of(matrix, squares, fitted, scored, classify, seed)
    penalty, first = solver.tune(shares(0))
    blocks = {0: first}

    def work(start: int, stop: int) -> None:
        for at in range(start + 1, stop + 1):
            blocks[at] = solver.solve(shares(at), penalty)[1]

    run_chunks(work, n_blocks - 1, ENTRY_NANOSECONDS * len(matrix.positions), n_jobs)
    return FoldModels(squares, [blocks[at] for at in range(n_blocks)], n_outputs, n_folds)


def quantiles(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each value's mid-rank, between 0 and 1, under each column of weights."""
    ranks = np.unique(values, return_inverse=True)[1]
    shares = np.column_stack([np.bincount(ranks, column) for column in weights.T])
    shares = shares / shares.sum(axis=0)
    least = 0.5 / len(values)
    return np.clip(shares.cumsum(axis=0) - shares / 2, least, 1 - least)[ranks]


@dataclass(frozen=True)
class _Solver:
    matrix: NgramMatrix
    squares: np.ndarray
    text_scales: np.ndarray
    text_squares: np.ndarray
    fitted: np.ndarray  # the weights of the texts that each model is fitted to
    scored: np.ndarray  # and of those that it is scored on
    classify: bool
    seed: int

    @classmethod
    def of(
        cls,
        matrix: NgramMatrix,
        squares: np.ndarray,
        fitted: np.ndarray,
        scored: np.ndarray,
        classify: bool,
        seed: int,
    ) -> "_Solver":
        scales, known = matrix.inverse_lengths(squares), _singles(squares)
        known[OTHER_NGRAMS] = 0
        text_squares = matrix.sum_by_text(known) * scales**2
        return cls(matrix, known, scales, text_squares, fitted, scored, classify, seed)

    def tune(self, shares: np.ndarray) -> tuple[float, Block]:
        """Raise the penalty for as long as the out-of-fold error falls."""
        least, first = self.solve(shares, PENALTIES[0])
        best = PENALTIES[0], first
        for penalty in PENALTIES[1:]:
            error, block = self.solve(shares, penalty)
            if error >= least:
                break
            least, best = error, (penalty, block)
        return best

    def solve(self, shares: np.ndarray, penalty: float) -> tuple[float, Block]:
        """The out-of-fold error, and the models."""
        targets = _singles(2 * shares - 1 if self.classify else ndtri(shares))
        margin = 1.0 if self.classify else np.inf
        means = np.average(targets, axis=0, weights=self.fitted.astype(float)).astype(np.float32)
        texts = self.squares, self.text_scales, self.text_squares, targets, self.fitted / penalty
        duals, coefficients = _zeros(len(targets)), _zeros(len(self.squares))
        intercepts, random = means.copy(), np.random.default_rng(self.seed)
        for _ in range(EPOCHS):
            order = random.permutation(len(targets))
            linear.dual_coordinate_descent(
                *self.matrix, order, *texts, margin, duals, coefficients, intercepts
            )
        outputs = self.matrix.sum_by_text(coefficients) * self.text_scales + intercepts
        error = np.sum(self.scored * (outputs.clip(-margin, margin) - targets) ** 2)
        # A fold's mean target is low where its own texts are high, which would give them away.
        return float(error), Block(coefficients, intercepts - means)


def _log_ratios(
    matrix: NgramMatrix, ngrams: int, shares: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """The size of the log of each n-gram's frequency inside a class over that outside it."""
    inside, outside = (matrix.sum_by_ngram(weights * part, ngrams) for part in (shares, 1 - shares))
    for counts in inside, outside:
        counts[OTHER_NGRAMS] = 0
        counts += SMOOTHING
        counts /= counts.sum(axis=0, dtype=np.float64)
    return np.abs(np.log(inside / outside))


def _own_fold(lanes: np.ndarray, folds: np.ndarray, n_folds: int) -> np.ndarray:
    return lanes.reshape(len(lanes), -1, n_folds)[np.arange(len(lanes)), :, folds]


def _zeros(lines: int) -> np.ndarray:
    """A table whose lines each fill one cache line."""
    space = np.zeros((lines + 1) * LANES, np.float32)
    skipped = -space.ctypes.data // space.itemsize % LANES
    return space[skipped : skipped + lines * LANES].reshape(lines, LANES)


def _singles(table: np.ndarray) -> np.ndarray:
    copy = _zeros(len(table))
    copy[:] = table
    return copy

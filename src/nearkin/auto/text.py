"""Gives each text column further cells: out-of-fold predictions of the target from its n-grams.

The unit is the distinct text. Its scores come from the models of its fold, which saw no row with
that text, nor any row of those rows' groups. A new text gets the mean of the folds' models.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from nearkin.auto.nbsvm import LinearModels, NgramMatrix, fit_path
from nearkin.kernels.hashing import scramble
from nearkin.kernels.learn.linear import LANES
from nearkin.neighbors.problem import Problem
from nearkin.neighbors.training import Training
from nearkin.table.category import level_text
from nearkin.table.lsa import sample_texts
from nearkin.table.ngrams import NgramMap, Ngrams, Vocabulary, map_chunks, text_sizes
from nearkin.table.text import TextColumn, TextScores
from nearkin.utils.threads import run_chunks

MAX_SCORES = 8
MIN_TEXTS = 10
MIN_FOLDS = 4
MAX_NGRAMS = 2**18
VOCABULARY_CHARACTERS = 5_000_000
MAX_TRAINING_CHARACTERS = 32_000_000  # the models learn from a sample of any more
# Characters times models. More scores get fewer folds to stay within it.
MAX_WORK = 128_000_000
CHANCE = 3.5  # standard errors; texts predict each other, which widens the spread by up to 1.4
MODELS_NANOSECONDS = 1e8


def with_text_scores(problem: Problem, seed: int, n_jobs: int | None) -> Problem:
    """The problem with scores in each text column where they beat chance."""
    schema, training = problem.schema, problem.training
    columns, positions, lines = list(schema.columns), [], []
    for j, column in enumerate(schema.columns):
        if isinstance(column, TextColumn) and not column.scores:
            codes = np.nan_to_num(training.cells[:, schema.own[j]], nan=-1).astype(np.int64)
            texts = [level_text(level) for level in column.levels]
            if scores := _fit_scores(texts, codes, training, seed, n_jobs):
                columns[j] = replace(column, scores=scores)
                positions += [schema.own[j] + len(column.weights)] * scores.linear.width
                lines.append(np.where(codes[:, None] < 0, np.nan, scores.out_of_fold[codes]))
    if not lines:
        return problem
    cells = np.insert(training.cells, positions, np.hstack(lines), axis=1)
    return replace(
        problem, schema=replace(schema, columns=columns), training=replace(training, cells=cells)
    )


def _fit_scores(
    texts: list[str], codes: np.ndarray, training: Training, seed: int, n_jobs: int | None
) -> TextScores | None:
    rows = np.flatnonzero((codes >= 0) & (training.weights > 0))
    clusters = _clusters(codes[rows], training.groups[rows], len(texts))
    rows = rows[clusters[codes[rows]] >= 0]
    levels = np.unique(codes[rows])
    # Levels are sorted, so their order does not depend on that of the rows.
    levels = np.random.default_rng(seed).permutation(levels)
    sizes = text_sizes(texts)
    sample = levels[sizes[levels].cumsum() <= MAX_TRAINING_CHARACTERS]
    if len(sample) < MIN_TEXTS or not np.ptp(clusters[sample]):
        return None
    targets, weights = _text_targets(codes[rows], training.take(rows), sample)
    if not np.ptp(targets, axis=0).any():
        return None

    width, n_folds = targets.shape[1], LANES
    while n_folds > MIN_FOLDS and width > LANES // n_folds:
        if sizes[sample].sum() * width * n_folds <= MAX_WORK:
            break
        n_folds //= 2
    folds = _folds(clusters, sample, n_folds)
    sampled = [texts[level] for level in sample]
    ngrams = Ngrams.of(sample_texts(sampled, VOCABULARY_CHARACTERS), extended=True)
    vocabulary = Vocabulary.fit(ngrams, MAX_NGRAMS, min_texts=2)
    del ngrams
    matrix = NgramMatrix.of(sampled, vocabulary, n_jobs)
    learner = _Learner(matrix, vocabulary, folds[sample], n_folds, weights, training.classes > 0)
    models, held_out = learner.fit(targets, seed, n_jobs)
    if _z_score(held_out, targets, weights) < CHANCE:
        return None

    scores = np.zeros((len(texts), width), np.float32)
    scores[sample] = held_out
    others = np.setdiff1d(np.flatnonzero(clusters >= 0), sample)
    other_texts = [texts[level] for level in others]

    def work(run: slice) -> None:
        matrix = NgramMatrix.of(other_texts[run], vocabulary, n_jobs)
        outputs = [_own_fold(part(matrix), folds[others[run]], n_folds) for part in models]
        scores[others[run]] = np.hstack(outputs)[:, :width]

    map_chunks(work, other_texts, n_jobs)
    return TextScores(*_mean_model(models, vocabulary, n_folds, width), scores)


def _clusters(codes: np.ndarray, groups: np.ndarray, levels: int) -> np.ndarray:
    """For each level, a number that it shares with those that must be in its fold.

    Texts are linked by the groups that they are in. If that links most of them, as a common "ok"
    would, the texts that are in several groups get -1: they are not learned from, and score 0.
    """
    shape = (levels + groups.max(initial=0) + 1,) * 2
    links = sparse.csr_array((np.ones(len(codes), bool), (codes, levels + groups)), shape)
    clusters = connected_components(links, directed=False)[1][:levels]
    if not levels or np.bincount(clusters).max() <= levels / 2:
        return clusters
    shared = np.diff(links.indptr[: levels + 1]) > 1
    clusters = groups.max(initial=0) + 1 + np.arange(levels)
    clusters[codes] = groups
    return np.where(shared, -1, clusters)


def _folds(clusters: np.ndarray, sample: np.ndarray, n_folds: int) -> np.ndarray:
    """Each level's fold. The sample's clusters are dealt in turn, the largest first."""
    found, firsts, sizes = np.unique(clusters[sample], return_index=True, return_counts=True)
    fold_of = np.zeros(clusters.max() + 1, np.int64)
    fold_of[found[np.lexsort((firsts, -sizes))]] = np.arange(len(found)) % n_folds
    return fold_of[clusters]


def _text_targets(
    codes: np.ndarray, training: Training, levels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The mean targets of these levels' rows, as (levels, scores), and their weights."""
    weights = training.weights / training.weights.max()
    totals = np.bincount(codes, weights)[levels]
    if training.classes:
        columns = (line[training.targets.astype(np.int64)] for line in _class_code(training))
    else:
        columns = (line for line in [training.targets])
    means = [np.bincount(codes, weights * line)[levels] / totals for line in columns]
    # Rows with one text share its error, so they count for less than as many texts would.
    totals /= np.sqrt(np.bincount(codes)[levels])
    return np.column_stack(means), totals / totals.mean()


def _class_code(training: Training) -> np.ndarray:
    """For each score, the classes that it is to tell from the rest, as (scores, classes)."""
    present = np.flatnonzero(training.class_sizes())
    if len(present) <= MAX_SCORES:
        chosen = present[-1:] if len(present) == 2 else present
        return chosen[:, None] == np.arange(training.classes)
    # A random output code (Dietterich and Bakiri, 1995)
    bits = scramble(np.arange(MAX_SCORES * training.classes, dtype=np.uint64))
    return (bits % 2 == 1).reshape(MAX_SCORES, -1)


@dataclass(frozen=True)
class _Learner:
    """Fits a model for each score and fold. A score's folds take adjacent lanes."""

    matrix: NgramMatrix
    vocabulary: Vocabulary
    folds: np.ndarray
    n_folds: int
    weights: np.ndarray
    classify: bool

    def fit(
        self, targets: np.ndarray, seed: int, n_jobs: int | None
    ) -> tuple[list[LinearModels], np.ndarray]:
        """The models, and their out-of-fold scores."""
        width, each = targets.shape[1], LANES // self.n_folds
        padded = np.pad(targets, ((0, 0), (0, -width % each)), "wrap")
        fits = {}

        def work(start: int, stop: int) -> None:
            for at in range(start, stop):
                fits[at] = self._fit_lanes(padded[:, at * each : (at + 1) * each], seed)

        run_chunks(work, padded.shape[1] // each, MODELS_NANOSECONDS, n_jobs)
        models, scores = zip(*(fits[at] for at in sorted(fits)), strict=True)
        return list(models), np.hstack(scores)[:, :width]

    def _fit_lanes(self, targets: np.ndarray, seed: int) -> tuple[LinearModels, np.ndarray]:
        """Raises the penalty for as long as the out-of-fold scores gain."""
        weights = self.weights[:, None] * (self.folds[:, None] != np.arange(LANES) % self.n_folds)
        shares = np.repeat(targets, self.n_folds, axis=1)
        if not self.classify:
            shares = _quantiles(targets[:, 0], weights)
        best, path = -np.inf, []
        for models in fit_path(
            self.matrix, self.vocabulary.idf, shares, weights, self.classify, seed
        ):
            scores = _own_fold(models(self.matrix), self.folds, self.n_folds)
            fit = _correlation(scores, _own_fold(shares, self.folds, self.n_folds), self.weights)
            if fit <= best:
                break
            best, path = fit, [(models, scores)]
        return path[0]


def _quantiles(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each value's mid-rank from 0 to 1, under each column of weights."""
    ranks = np.unique(values, return_inverse=True)[1]
    shares = np.column_stack([np.bincount(ranks, column / column.sum()) for column in weights.T])
    least = 0.5 / len(values)
    return np.clip(shares.cumsum(axis=0) - shares / 2, least, 1 - least)[ranks]


def _own_fold(lanes: np.ndarray, folds: np.ndarray, n_folds: int) -> np.ndarray:
    return lanes.reshape(len(lanes), -1, n_folds)[np.arange(len(lanes)), :, folds]


def _centred(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return values - np.average(values, axis=0, weights=weights)


def _correlation(scores: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> float:
    left, right = (
        _centred(part, weights) * np.sqrt(weights)[:, None] for part in (scores, targets)
    )
    return float(np.sum(left * right) / (np.sqrt(np.sum(left**2) * np.sum(right**2)) or 1))


def _z_score(scores: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> float:
    """The scores' covariance with the targets, over its spread if the targets were shuffled."""
    if targets.shape[1] == 1:
        targets = _quantiles(targets[:, 0], weights[:, None])
    left, right = _centred(scores, weights) * weights[:, None], _centred(targets, weights)
    variance = np.sum((left.T @ left) * (right.T * weights @ right)) / weights.sum()
    return float(np.sum(left * right) / (np.sqrt(variance) or 1))


def _mean_model(
    models: list[LinearModels], vocabulary: Vocabulary, n_folds: int, width: int
) -> tuple[NgramMap, np.ndarray]:
    def over_folds(tables: list[np.ndarray]) -> np.ndarray:
        means = [table.reshape(len(table), -1, n_folds).mean(axis=2) for table in tables]
        return np.hstack(means)[:, :width]

    values = np.sqrt(over_folds([part.squares for part in models]).mean(axis=1))
    coefficients = over_folds([part.coefficients for part in models]) / values[:, None]
    intercepts = over_folds([part.intercepts[None] for part in models])[0]
    return NgramMap(Vocabulary(vocabulary.hashes, values), coefficients[:-2]), intercepts

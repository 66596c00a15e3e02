"""Gives each text column further cells: out-of-fold predictions of the target from its n-grams.

The unit is the distinct text. Its scores come from the models of its fold, which saw no row with
that text, nor any row of those rows' groups. A new text gets the mean of the folds' models.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from nearkin.auto.nbsvm import NgramMatrix, fit_folds, quantiles
from nearkin.kernels.hashing import scramble
from nearkin.kernels.learn.linear import LANES
from nearkin.neighbors.problem import Problem
from nearkin.neighbors.training import Training
from nearkin.table.category import level_text
from nearkin.table.lsa import sample_texts
from nearkin.table.ngrams import Ngrams, Vocabulary, map_chunks, text_sizes
from nearkin.table.text import TextColumn, TextScores

MAX_SCORES = 16
MIN_TEXTS = 10
MIN_FOLDS = 4
MAX_NGRAMS = 2**18
VOCABULARY_CHARACTERS = 5_000_000
MAX_TRAINING_CHARACTERS = 32_000_000  # the models learn from a sample of any more
# Characters times models. More scores get fewer folds to stay within it.
MAX_WORK = 128_000_000
CHANCE = 3.5  # standard errors; texts predict each other, which widens the spread by up to 1.4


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
    data = targets, weights, folds[sample], n_folds, training.classes > 0
    models = fit_folds(matrix, vocabulary.idf, *data, seed, n_jobs)
    scores = np.zeros((len(texts), width), np.float32)
    scores[sample] = models.out_of_fold(matrix, folds[sample])
    if _z_score(scores[sample], targets, weights) < CHANCE:
        return None

    others = np.setdiff1d(np.flatnonzero(clusters >= 0), sample)
    other_texts = [texts[level] for level in others]

    def work(run: slice) -> None:
        matrix = NgramMatrix.of(other_texts[run], vocabulary, n_jobs)
        scores[others[run]] = models.out_of_fold(matrix, folds[others[run]])

    map_chunks(work, other_texts, n_jobs)
    return TextScores(*models.mean(vocabulary), scores)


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


def _z_score(scores: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> float:
    """The scores' covariance with the targets, over its spread if the targets were shuffled."""
    if targets.shape[1] == 1:
        targets = quantiles(targets[:, 0], weights[:, None])
    left, right = (part - np.average(part, axis=0, weights=weights) for part in (scores, targets))
    left *= weights[:, None]
    variance = np.sum((left.T @ left) * (right.T * weights @ right)) / weights.sum()
    return float(np.sum(left * right) / (np.sqrt(variance) or 1))

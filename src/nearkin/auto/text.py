"""Gives each text column further cells: out-of-fold predictions of the target from its n-grams.

The unit is the distinct text. Its scores come from the models of its fold, which saw no row with
that text, nor any row of those rows' groups. A new text gets the mean of the folds' models.
"""

import operator
from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from nearkin.auto.nbsvm import NgramMatrix, fit_folds, quantiles
from nearkin.kernels.hashing import scramble
from nearkin.kernels.learn.linear import LANES
from nearkin.metric_learning.significance import CHANCE
from nearkin.neighbors.problem import Problem
from nearkin.neighbors.training import Training
from nearkin.table.category import level_text
from nearkin.table.ngrams import Ngrams, Vocabulary, map_chunks, text_sizes
from nearkin.table.text import TextColumn, TextScores

MAX_SCORES = 16
KEPT_COMPONENTS = 8
MIN_TEXTS = 10
MIN_WEIGHT = 1e-9  # of the mean; the models are fitted in single precision
WORD_WEIGHT = 2.5  # as runs of characters outnumber words
MIN_FOLDS = 4
MAX_NGRAMS = 2**18
VOCABULARY_CHARACTERS = 5_000_000
MAX_TRAINING_CHARACTERS = 32_000_000  # the models learn from a sample of any more
# Characters times models. More scores get fewer folds to stay within it.
MAX_WORK = 64_000_000


def with_text_scores(problem: Problem, seed: int, n_jobs: int | None) -> Problem:
    """The problem with scores in each text column where they beat chance.

    Such a column keeps only its first LSA coordinates, as the others then add little but noise.
    """
    schema, training = problem.schema, problem.training
    columns, parts = list(schema.columns), np.split(training.cells, schema.own[1:], axis=1)
    for j, column in enumerate(schema.columns):
        if isinstance(column, TextColumn) and not column.scores:
            codes = np.nan_to_num(parts[j][:, 0], nan=-1).astype(np.int64)
            texts = [level_text(level) for level in column.levels]
            if scores := _fit_scores(texts, codes, training, seed, n_jobs):
                spreads = column.spreads[:KEPT_COMPONENTS]
                columns[j] = replace(column, spreads=spreads, scores=scores)
                cells = np.where(codes[:, None] < 0, np.nan, scores.out_of_fold[codes])
                parts[j] = np.hstack([parts[j][:, : 1 + len(spreads)], cells])
    if all(map(operator.is_, columns, schema.columns)):
        return problem
    training = replace(training, cells=np.ascontiguousarray(np.hstack(parts)))
    return replace(problem, schema=replace(schema, columns=columns), training=training)


def _fit_scores(
    texts: list[str], codes: np.ndarray, training: Training, seed: int, n_jobs: int | None
) -> TextScores | None:
    """`codes` has each row's position among the texts, or -1."""
    rows = np.flatnonzero((codes >= 0) & (training.weights > 0))
    if len(rows) < MIN_TEXTS:
        return None
    clusters = _clusters(codes[rows], training.groups[rows], len(texts))
    # Levels are sorted, so their order does not depend on that of the rows.
    levels = np.random.default_rng(seed).permutation(np.unique(codes[rows]))
    levels = levels[clusters[levels] >= 0]
    ends = text_sizes(texts)[levels].cumsum()
    sample = levels[ends <= MAX_TRAINING_CHARACTERS]
    if len(sample) < MIN_TEXTS or not np.ptp(clusters[sample]):
        return None
    targets, weights = _text_targets(codes, training, rows, sample)
    if not np.ptp(targets, axis=0).any():
        return None

    n_folds = _fold_count(targets.shape[1], ends[len(sample) - 1])
    folds = _folds(clusters, sample, n_folds)
    sampled = [texts[level] for level in sample]
    vocabulary = _vocabulary(sampled[: np.count_nonzero(ends <= VOCABULARY_CHARACTERS)])
    matrix = NgramMatrix.of(sampled, vocabulary, n_jobs)
    data = targets, weights, folds[sample], n_folds, training.classes > 0
    models = fit_folds(matrix, vocabulary.idf, *data, seed, n_jobs)
    scores = np.zeros((len(texts), targets.shape[1]), np.float32)
    scores[sample] = models.out_of_fold(matrix, folds[sample])
    if _z_score(scores[sample], targets, weights) < CHANCE:
        return None

    others = np.setdiff1d(np.flatnonzero(clusters >= 0), sample)
    other_texts = [texts[level] for level in others]

    def work(run: slice) -> None:
        chunk = NgramMatrix.of(other_texts[run], vocabulary, n_jobs)
        scores[others[run]] = models.out_of_fold(chunk, folds[others[run]])

    map_chunks(work, other_texts, n_jobs)
    return TextScores(*models.mean(vocabulary), scores)


def _vocabulary(texts: list[str]) -> Vocabulary:
    ngrams = Ngrams.of(texts, extended=True)
    return Vocabulary.fit(ngrams, MAX_NGRAMS, min_texts=2, word_weight=WORD_WEIGHT)


def _fold_count(n_scores: int, characters: int) -> int:
    """Any models up to LANES cost no more than one."""
    n_folds = LANES
    while n_folds > MIN_FOLDS and n_scores * n_folds > max(LANES, MAX_WORK / characters):
        n_folds //= 2
    return n_folds


def _clusters(codes: np.ndarray, groups: np.ndarray, levels: int) -> np.ndarray:
    """For each level, a number that it shares with those that must be in its fold.

    Texts are linked by the groups that they are in. If that links most of them, as a common "ok"
    would, the texts that are in several groups get -1: they are not learned from, and score 0.
    """
    shape = (levels + groups.max() + 1,) * 2
    links = sparse.csr_array((np.ones(len(codes), bool), (codes, levels + groups)), shape)
    clusters = connected_components(links, directed=False)[1][:levels]
    if np.bincount(clusters).max() <= levels / 2:
        return clusters
    shared = np.diff(links.indptr[: levels + 1]) > 1
    clusters = groups.max() + 1 + np.arange(levels)
    clusters[codes] = groups
    return np.where(shared, -1, clusters)


def _folds(clusters: np.ndarray, sample: np.ndarray, n_folds: int) -> np.ndarray:
    """Each level's fold. The sample's clusters are dealt in turn, the largest first."""
    found, firsts, sizes = np.unique(clusters[sample], return_index=True, return_counts=True)
    fold_of = np.zeros(clusters.max() + 1, np.int64)
    fold_of[found[np.lexsort((firsts, -sizes))]] = np.arange(len(found)) % n_folds
    return fold_of[clusters]


def _text_targets(
    codes: np.ndarray, training: Training, rows: np.ndarray, levels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The mean targets of these levels over these rows, as (levels, scores), and their weights."""
    # In a fixed order, as the last bit of a sum can decide a rank.
    rows = rows[np.lexsort((training.weights[rows], training.targets[rows]))]
    codes, targets, weights = codes[rows], training.targets[rows], training.weights[rows]
    weights = weights / weights.max()
    lines = _class_code(training)[:, targets.astype(np.int64)] if training.classes else [targets]
    totals = np.bincount(codes, weights)[levels]
    means = [np.bincount(codes, weights * line)[levels] / totals for line in lines]
    # Rows with one text share its error, so they count for less than as many texts would.
    totals /= np.sqrt(np.bincount(codes)[levels])
    return np.column_stack(means), np.maximum(totals / totals.mean(), MIN_WEIGHT)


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

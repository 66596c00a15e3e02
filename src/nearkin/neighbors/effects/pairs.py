"""Finds the pairs of cells that interact, by score tests that a few outliers cannot pass."""

import numpy as np

from nearkin.neighbors.effects.basis import MAX_PAIR_FEATURES

CANDIDATE_PAIRS, MAX_PRODUCTS = 16, 250
PAIR_WIDTHS = 1, 4, 7, MAX_PAIR_FEATURES  # how many of each cell's features a pair may use
PAIR_EVIDENCE = 3.5  # standard deviations beyond chance


def products_of(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (first[:, :, None] * second[:, None, :]).reshape(len(first), -1)


def interactions(features: list[np.ndarray], residuals: np.ndarray) -> list[tuple[int, int, int]]:
    """Pairs of cells, each with how many of their features to multiply.

    They are taken greedily, while their products go with what the earlier ones leave unexplained.
    """
    chosen: list[tuple[int, int, int]] = []
    room = MAX_PRODUCTS
    for a, b in _candidate_pairs(features, residuals):
        best, best_evidence, width = None, PAIR_EVIDENCE, 0
        for tried in PAIR_WIDTHS:
            products = products_of(features[a][:, :tried], features[b][:, :tried])
            if products.shape[1] > room:
                break
            moved = products * residuals[:, None]
            score, scatter = moved.sum(axis=0), moved.T @ moved
            statistic = score @ np.linalg.solve(_ridged(scatter), score)
            if (evidence := _normal_deviate(statistic, len(score))) > best_evidence:
                best, best_evidence, width = (products, score), float(evidence), tried
            elif tried > PAIR_WIDTHS[0]:
                break
        if best:
            products, score = best
            residuals = residuals - products @ np.linalg.solve(
                _ridged(products.T @ products), score
            )
            chosen.append((a, b, width))
            room -= len(score)
    return chosen


def _candidate_pairs(features: list[np.ndarray], residuals: np.ndarray) -> list[tuple[int, int]]:
    """The likeliest pairs first, by a quick test that takes the products to be independent."""
    paired = [at for at, block in enumerate(features) if block.size]
    if len(paired) < 2:
        return []
    blocks = [features[at][:, : PAIR_WIDTHS[1]] for at in paired]
    widths = np.array([block.shape[1] for block in blocks])
    starts, every = np.cumsum(widths) - widths, np.hstack(blocks, dtype=np.float32)
    moved = every * (residuals / (np.abs(residuals).max() or 1)).astype(np.float32)[:, None]
    squares = (every.T @ moved) ** 2 / (np.square(every).T @ np.square(moved) + 1e-20)
    sums = np.add.reduceat(np.add.reduceat(squares, starts, axis=0), starts, axis=1)
    evidence = np.triu(_normal_deviate(sums, np.outer(widths, widths)), 1)
    best = np.argsort(-evidence, axis=None, kind="stable")[:CANDIDATE_PAIRS]
    firsts, seconds = np.divmod(best[evidence.ravel()[best] > PAIR_EVIDENCE / 2], len(paired))
    return [(paired[a], paired[b]) for a, b in zip(firsts, seconds, strict=True)]


def _normal_deviate(chi_squared: np.ndarray, degrees: np.ndarray | int) -> np.ndarray:
    """By the cube root, which is nearly normal (Wilson and Hilferty, 1931)."""
    return (np.cbrt(chi_squared / degrees) - 1) * np.sqrt(4.5 * degrees)


def _ridged(gram: np.ndarray) -> np.ndarray:
    return gram + np.diag(1e-4 * gram.diagonal() + 1e-30)

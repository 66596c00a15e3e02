"""Fits the columns' effects from a model's training rows, when an explanation first needs them.

Nothing here depends on a seed. Penalties are set by the evidence (MacKay, 1992), which takes the
effect of a column that does not matter to nearly zero.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve, lapack
from scipy.special import expit

from nearkin.neighbors.effects import ALL_ROWS, Axis, Effects, Link, Pair, Term, interpolate
from nearkin.neighbors.training import Training

FOLDS = 10
MAX_ROWS, MAX_DESIGN_CELLS = 20_000, 8_000_000  # a larger table is sampled
MAX_CELLS, MAX_FEATURES = 300, 600
QUANTILES = np.linspace(0, 1, 49)
MAX_COSINES, MAX_ONE_HOT = 24, 64
PAIRED_CELLS, CANDIDATE_PAIRS, MAX_PRODUCTS = 100, 16, 250
PAIR_WIDTHS = 1, 4, 7, 12  # how many of each cell's features an interaction may use
PAIR_EVIDENCE = 3.5  # standard deviations beyond chance
ROUNDS = 5
HYPERPRIOR = 0.5  # in coefficients; pulls the variance of each group toward zero
LOG_SHIFT = 0.05  # of the mean; keeps targets near zero from looking far apart
TAIL_SHARE = 0.01
LEVEL_PENALTIES = (np.inf, *4.0 ** np.arange(3, -2, -1))  # the first of equals adds nothing


class _Basis(NamedTuple):
    """Functions of one cell, as tables with an `Axis`'s lines. Each is 0 on average."""

    axis: Axis
    groups: list[np.ndarray]  # the functions in a group share a penalty
    pair_features: np.ndarray
    has_rare_levels: bool = False

    @property
    def table(self) -> np.ndarray:
        return np.hstack(self.groups)


@dataclass(frozen=True)
class _Sample:
    rows: np.ndarray  # in the order of their folds
    weights: np.ndarray
    targets: np.ndarray
    folds: np.ndarray
    log_odds: float = 0.0  # what sampling by class has taken from a score

    def by_fold(self) -> Iterator[slice]:
        ends = np.searchsorted(self.folds, np.arange(FOLDS + 1))
        return map(slice, ends[:-1], ends[1:])


def row_folds(training: Training) -> np.ndarray:
    """Each row's fold, which its group and its duplicates share."""
    return (training.fold_keys(0) % np.uint64(FOLDS)).astype(np.int64)


def fit_effects(
    training: Training,
    folds: np.ndarray,
    level_counts: np.ndarray,
    columns: np.ndarray,
    importances: np.ndarray,
    label: int | None,
) -> Effects:
    """The effects on a value, or on the probability of the class `label`.

    The arrays give each cell's levels (negative for a number), column, and weight in the model.
    """
    used = np.argsort(-importances, kind="stable")[: min(MAX_CELLS, np.count_nonzero(importances))]
    budget = min(MAX_ROWS, MAX_DESIGN_CELLS // min(MAX_FEATURES, 1 + MAX_COSINES * len(used)))
    sample = _sample(training, folds, label, budget)
    cells = training.cells[sample.rows]
    room = max(1, min(MAX_FEATURES, 4 * len(cells)) // max(len(used), 1))
    bases = [
        _number(j, columns[j], cells, room)
        if level_counts[j] < 0
        else _category(j, columns[j], cells, level_counts[j], 2 * room)
        for j in used.tolist()
    ]
    bases = [basis for basis in bases if basis.groups]
    positions = [basis.axis.positions(cells) for basis in bases]
    blocks = list(map(interpolate, (basis.table for basis in bases), positions))
    sizes = [1, *(group.shape[1] for basis in bases for group in basis.groups)]
    design = np.hstack([np.ones((len(cells), 1)), *blocks])

    fit = _Regression(design, sizes, sample)
    link = fit.choose_link(training, label is not None)
    features = list(map(interpolate, (b.pair_features for b in bases[:PAIRED_CELLS]), positions))
    pairs = _interactions(features, fit.residuals())
    factors = [(features[a][:, :width], features[b][:, :width]) for a, b, width in pairs]
    if pairs:
        fit.extend([_products(*both) for both in factors])
    coefficients = fit.cross_fitted()

    widths = [block.shape[1] for block in blocks]
    shapes = [(first.shape[1], second.shape[1]) for first, second in factors]
    intercepts, *parts = np.split(coefficients, np.cumsum([1, *widths, *map(np.prod, shapes)]))
    terms = [
        Term(basis.axis, basis.table @ part, basis.pair_features)
        for basis, part in zip(bases, parts, strict=False)
    ]
    products = [
        Pair(a, b, part.T.reshape(-1, *shape))
        for (a, b, _), shape, part in zip(pairs, shapes, parts[len(bases) :], strict=False)
    ]
    scores = fit.design @ coefficients
    for basis, term, lines in zip(bases, terms, positions, strict=True):
        if basis.has_rare_levels:
            levels = fit.level_effects(lines.astype(np.intp), basis.axis.lines, scores)
            term.table[:] += levels
            scores += levels[lines.astype(np.intp)]
    variances = np.array(
        [interpolate(t.table[:, -1:], at).var() for t, at in zip(terms, positions, strict=True)]
    )
    for pair, both in zip(products, factors, strict=True):
        variances[[pair.first, pair.second]] += pair(*both, np.full(len(cells), ALL_ROWS)).var() / 2
    terms = [t._replace(spread=s) for t, s in zip(terms, np.sqrt(variances), strict=True)]
    bounds = (-30.0, 30.0) if label is not None else (fit.targets.min(), fit.targets.max())
    intercepts = intercepts[0] + sample.log_odds
    return Effects(link, intercepts, terms, products, bounds, int(columns.max()) + 1)


def _sample(training: Training, folds: np.ndarray, label: int | None, size: int) -> _Sample:
    """For a class, as many rows of it as of the others, where there are enough of them."""
    voters, rng = training.voters, np.random.default_rng(0)
    targets, strata = training.targets, [voters]
    if label is not None:
        targets = (targets == label).astype(np.float64)
        strata = [voters[targets[voters] == value] for value in (0, 1)]
        size = max(size // max(training.classes, 4), 500)
    drawn = [rng.choice(rows, min(size, len(rows)), replace=False) for rows in strata]
    rates = [
        (len(part) or 1) / (len(whole) or 1) for part, whole in zip(drawn, strata, strict=True)
    ]
    rows = np.sort(np.concatenate(drawn))
    rows = rows[np.argsort(folds[rows], kind="stable")]
    weights = training.weights[rows] / training.weights[rows].max()
    log_odds = float(np.log(rates[0] / rates[-1]))
    return _Sample(rows, weights / weights.mean(), targets[rows], folds[rows], log_odds)


def _number(cell: int, column: int, cells: np.ndarray, room: int) -> _Basis:
    """A line in the value and one in its rank, then cosines, of which slow ones are likelier."""
    values = np.sort(cells[~np.isnan(cells[:, cell]), cell].astype(np.float64))
    knots = np.unique(values)
    if len(knots) > len(QUANTILES):
        tails = np.linspace(values[0] / 2, values[-1] / 2, 9) * 2
        knots = np.union1d(values[(QUANTILES * (len(values) - 1)).astype(np.intp)], tails)
    axis = Axis(cell, column, knots if len(knots) else np.zeros(1), max(len(knots), 1) + 1)
    positions = axis.positions(cells)
    observed = positions[positions < axis.lines - 1]
    lines, waves = [], np.empty((axis.lines, 0))

    def centred(table: np.ndarray) -> np.ndarray:
        table = np.vstack([table, table[-1:]])
        table -= interpolate(table, observed).mean(axis=0)
        table[-1] = 0
        return table

    if len(knots) > 1:
        scaled = knots / np.abs(knots).max()
        ranks = (values.searchsorted(knots) + values.searchsorted(knots, "right")) / 2
        plain = centred(np.column_stack([scaled - scaled[0], ranks]))
        plain /= interpolate(plain, observed).std(axis=0)
        plain[:, 0] = np.clip(plain[:, 0], -8, 8)
        plain = centred(plain[:-1])
        both = plain.mean(axis=1, keepdims=True)
        lines.append(0.7 * plain if len(knots) > 2 and room > 1 else both)
        orders = np.arange(1, min(MAX_COSINES, room - 2, len(knots) - 2) + 1)
        along = (both[:-1] - both[0]) / np.ptp(both) + np.linspace(0, 1, len(knots))[:, None]
        waves = centred(np.cos(np.pi / 2 * orders * along))
        pair_features = np.hstack([both, (waves * 2 / orders)[:, 1 : PAIR_WIDTHS[-1]]])
        waves = waves / orders**1.5
    else:
        pair_features = waves
    if 0 < len(values) < len(cells):
        gap = np.arange(axis.lines)[:, None] == axis.lines - 1
        lines.append(gap - (1 - len(values) / len(cells)))
    return _Basis(axis, [group for group in (*lines, waves) if group.size], pair_features)


def _category(cell: int, column: int, cells: np.ndarray, levels: int, room: int) -> _Basis:
    axis = Axis(cell, column, None, levels + 2)
    counts = np.bincount(axis.positions(cells).astype(np.intp), minlength=axis.lines)
    seen = int(np.count_nonzero(counts))
    width = min(room, MAX_ONE_HOT, seen, max(1, MAX_DESIGN_CELLS // 8 // axis.lines))
    commonest = np.argsort(-counts, kind="stable")[:width]
    one_hot = (np.arange(axis.lines)[:, None] == commonest) - counts[commonest] / len(cells)
    one_hot[counts == 0] = 0  # an unseen level is typical
    pair_features = one_hot[:, : min(PAIR_WIDTHS[-1], seen - 1)]
    return _Basis(axis, [one_hot] if seen > 1 else [], pair_features, seen > width + 1)


def _products(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (first[:, :, None] * second[:, None, :]).reshape(len(first), -1)


def _interactions(features: list[np.ndarray], residuals: np.ndarray) -> list[tuple[int, int, int]]:
    """Pairs of cells, each with how many of their features to multiply.

    They are taken greedily, while their products go with what the earlier ones leave unexplained.
    """
    chosen: list[tuple[int, int, int]] = []
    room = MAX_PRODUCTS
    for a, b in _candidate_pairs(features, residuals):
        best, best_evidence, width = None, PAIR_EVIDENCE, 0
        for tried in PAIR_WIDTHS:
            products = _products(features[a][:, :tried], features[b][:, :tried])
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


class _Regression:
    """Ridge or logistic regression, with a penalty for each group of the design's columns.

    The first group is the intercept.
    """

    def __init__(self, design: np.ndarray, sizes: list[int], sample: _Sample) -> None:
        self.design, self.sizes, self.sample = design, sizes, sample
        self.targets, self.classify = sample.targets, False
        self.coefficients, self.penalties = np.zeros(design.shape[1]), np.empty(0)
        self.grams: list[np.ndarray] = []  # one for each fold

    def choose_link(self, training: Training, classify: bool) -> Link:
        """Fit. A target that is never negative gets the log if that predicts it better."""
        self.classify = classify
        if classify:
            self._fit()
            return Link("logit")
        unit = float(np.abs(training.target_range()).max()) or 1.0
        values = _winsorized(self.sample.targets / unit)
        identity = Link("identity", unit, -float(values.mean()))
        links = [identity]
        if (lowest := training.target_range()[0] / unit) >= 0 and values.mean() > 0:
            links.append(Link("log", unit, max(LOG_SHIFT * values.mean() - lowest, 0)))
        fits = []
        for link in links:
            self.targets = link(values * unit)
            self._fit()
            scores = np.clip(
                self.design @ self.coefficients, self.targets.min(), self.targets.max()
            )
            error = self.sample.weights @ np.abs(link.inverse(scores) / unit - values)
            fits.append((error, link, self.targets, self.coefficients, self.penalties))
        _, link, self.targets, self.coefficients, self.penalties = min(fits, key=lambda f: f[0])
        return link

    def extend(self, blocks: list[np.ndarray]) -> None:
        """Fit again, with further groups of columns."""
        self.design, self.grams = np.hstack([self.design, *blocks]), []
        self.sizes = self.sizes + [block.shape[1] for block in blocks]
        self.coefficients = np.pad(self.coefficients, (0, sum(self.sizes) - len(self.coefficients)))
        self._fit()

    def residuals(self) -> np.ndarray:
        """Weighted, and in the target's units."""
        scores = self.design @ self.coefficients
        return self.sample.weights * (self.targets - (expit(scores) if self.classify else scores))

    def cross_fitted(self) -> np.ndarray:
        """The coefficients without each fold, then with all rows, as (columns, folds + 1)."""
        moments = self._moments(self.design @ self.coefficients)
        gram, moment = sum(self.grams) + np.diag(self.penalties), sum(moments)
        left_out = zip([*self.grams, 0 * gram], [*moments, 0 * moment], strict=True)
        return np.column_stack([cho_solve(cho_factor(gram - g), moment - m) for g, m in left_out])

    def level_effects(self, lines: np.ndarray, size: int, scores: np.ndarray) -> np.ndarray:
        """Each level's shrunken mean residual, as (lines, folds + 1). `scores` has those fits'."""
        folds, table = self.sample.folds, np.zeros((2, size, FOLDS + 1))
        for fold in range(FOLDS + 1):
            weights, working = self._working(scores[:, fold])
            weights = weights * (folds != fold)
            table[0, :, fold] = np.bincount(lines, weights * (working - scores[:, fold]), size)
            table[1, :, fold] = np.bincount(lines, weights, size)
        own = scores[np.arange(len(folds)), folds]
        weights, working = self._working(own)
        sums, totals = table[:, lines, folds]
        errors = [weights @ (working - own - sums / (totals + p)) ** 2 for p in LEVEL_PENALTIES]
        return table[0] / (table[1] + LEVEL_PENALTIES[np.argmin(errors)])

    def _working(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weights and targets of the least-squares step from these scores."""
        if not self.classify:
            return self.sample.weights, self.targets
        chances = expit(scores)
        variances = np.maximum(chances * (1 - chances), 1e-3)
        return self.sample.weights * variances, scores + (self.targets - chances) / variances

    def _moments(self, scores: np.ndarray) -> list[np.ndarray]:
        """Each fold's, for a step from these scores. The Gram matrices are brought up to date."""
        weights, working = self._working(scores)
        folds = list(self.sample.by_fold())
        if self.classify or not self.grams:
            rooted = (self.design[rows] * np.sqrt(weights[rows, None]) for rows in folds)
            self.grams = [part.T @ part for part in rooted]
        return [(weights * working)[rows] @ self.design[rows] for rows in folds]

    def _fit(self) -> None:
        group_of = np.repeat(np.arange(len(self.sizes)), self.sizes)
        noise = 1.0 if self.classify else max(self.targets.var(), 1e-30)
        prior = noise / np.sqrt(len(self.sizes))  # the variance of a coefficient
        variances, floor = np.full(len(self.sizes), prior), 1e-4 * noise
        for _ in range(ROUNDS):
            self.penalties = (noise / variances)[group_of]
            self.penalties[0] = 1e-2 if self.classify else 1e-6
            moment = sum(self._moments(self.design @ self.coefficients))
            factor = cho_factor(sum(self.grams) + np.diag(self.penalties))
            self.coefficients = cho_solve(factor, moment)
            determined = 1 - self.penalties * lapack.dpotri(factor[0])[0].diagonal()
            if not self.classify:
                squares = self.residuals() @ (self.targets - self.design @ self.coefficients)
                noise = max(squares / max(len(self.design) - determined.sum(), 1), floor)
            sizes = np.bincount(group_of, self.coefficients**2)
            variances = (sizes + 1e-9 * prior) / (np.bincount(group_of, determined) + HYPERPRIOR)
            variances = np.minimum(variances, 100 * prior)


def _winsorized(values: np.ndarray) -> np.ndarray:
    low, high = np.quantile(values, [TAIL_SHARE, 1 - TAIL_SHARE], method="nearest")
    return (
        np.clip(values, low - 2 * (high - low), high + 2 * (high - low)) if low < high else values
    )

"""Ridge and logistic regression, with penalties set by the evidence (MacKay, 1992).

That takes the effect of a column that does not matter to nearly zero.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve, lapack
from scipy.special import expit

from nearkin.neighbors.effects.model import Link
from nearkin.neighbors.training import Training

FOLDS = 10
ROUNDS = 5
HYPERPRIOR = 0.5  # in coefficients; pulls the variance of each group toward zero
LOG_SHIFT = 0.05  # of the mean; keeps targets near zero from looking far apart
TAIL_SHARE = 0.01
LEVEL_PENALTIES = (np.inf, *4.0 ** np.arange(3, -2, -1))  # the first of equals adds nothing


@dataclass(frozen=True)
class Sample:
    rows: np.ndarray  # in the order of their folds
    weights: np.ndarray
    targets: np.ndarray
    folds: np.ndarray
    log_odds: float = 0.0  # what sampling by class has taken from a score

    def by_fold(self) -> Iterator[slice]:
        ends = np.searchsorted(self.folds, np.arange(FOLDS + 1))
        return map(slice, ends[:-1], ends[1:])


class Regression:
    """Ridge or logistic regression, with a penalty for each group of the design's columns.

    The first group is the intercept.
    """

    def __init__(self, design: np.ndarray, sizes: list[int], sample: Sample) -> None:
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

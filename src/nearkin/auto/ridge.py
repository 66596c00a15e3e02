"""Ridge regression, with penalties set by the evidence (MacKay, 1992), and exact leave-one-out."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import cho_solve, cholesky, lapack

PENALTIES = 0.3 * 10.0 ** np.arange(6)
RELEVANCE_ROUNDS = 2  # of automatic relevance determination
RELEVANCE_PRIOR = 0.5  # pulls each part's penalty toward the common one
GROUP_FOLDS = 8

# Given axes of the targets: each column's term, less that term without the query's group.
LooCorrection = Callable[[np.ndarray], np.ndarray]


class Ridge:
    """Both fits take the positions of the `queried` rows, and where each column's terms start."""

    def __init__(self, design: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> None:
        """Takes over `design`. The targets are centred."""
        design -= weights @ design / weights.sum()
        self.design, self.targets, self.weights = design, targets, weights
        self.gram, self.moments = self._sums(slice(None))
        self._sum_of_squares = weights @ (targets**2).sum(axis=1)

    def fit_rows(
        self, part_of: np.ndarray, queried: np.ndarray, starts: np.ndarray
    ) -> tuple[np.ndarray, LooCorrection]:
        """For independent rows: each part's penalty by the evidence, and exact leave-one-out."""
        common = min(PENALTIES, key=self._deviance)
        penalties = np.full(len(self.gram), common)
        for step in range(RELEVANCE_ROUNDS + 1):
            lower = lapack.dpotri(_factor(self.gram, penalties), lower=True)[0]
            inverse = lower + np.tril(lower, -1).T
            coefficients = inverse @ self.moments
            if step < RELEVANCE_ROUNDS:
                used = np.bincount(part_of, 1 - penalties * inverse.diagonal()) + RELEVANCE_PRIOR
                size = (
                    np.bincount(part_of, (coefficients**2).sum(axis=1))
                    * common
                    / self.noise(coefficients)
                )
                penalties = np.maximum(common * used / (size + RELEVANCE_PRIOR), 1e-3)[part_of]

        own, weights = self.design[queried], self.weights[queried]
        leverage = np.add.reduceat(own @ inverse * own, starts, axis=1) * weights[:, None]
        left_out = (self.targets[queried] - own @ coefficients) / np.maximum(
            1 - leverage.sum(axis=1, keepdims=True), 1e-6
        )
        return coefficients, lambda axes: (
            leverage[:, :, None] * (left_out @ axes)[:, None]
        ).astype(np.float32)

    def fit_groups(
        self, groups: np.ndarray, queried: np.ndarray, starts: np.ndarray
    ) -> tuple[np.ndarray, LooCorrection]:
        """For rows in groups, where the evidence would count each group many times: by folds."""
        folds = groups % GROUP_FOLDS
        errors, fits = np.zeros(len(PENALTIES)), []
        for fold in range(folds.max() + 1):
            gram, moments = self._sums(folds == fold)
            fits.append([_solve(self.gram - gram, self.moments - moments, p) for p in PENALTIES])
            errors += [np.vdot(fit, gram @ fit - 2 * moments) for fit in fits[-1]]
        best = int(errors.argmin())
        coefficients = _solve(self.gram, self.moments, PENALTIES[best])

        def loo_correction(axes: np.ndarray) -> np.ndarray:
            changes = np.array([(coefficients - fit[best]) @ axes for fit in fits])
            own = self.design[queried]
            moves = [
                np.add.reduceat(own * changes[folds[queried], :, axis], starts, axis=1)
                for axis in range(axes.shape[1])
            ]
            return np.stack(moves, axis=2, dtype=np.float32)

        return coefficients, loo_correction

    def lone_evidence(self) -> np.ndarray:
        """The squared z-score of each of the design's columns, were it the only one."""
        return (self.moments**2).sum(axis=1) / (self.gram.diagonal() + 1e-9)

    def noise(self, coefficients: np.ndarray) -> float:
        """The variance that the coefficients leave unexplained."""
        return (self._sum_of_squares - np.vdot(coefficients, self.moments) + 1e-9) / len(
            self.design
        )

    def _sums(self, rows: np.ndarray | slice) -> tuple[np.ndarray, np.ndarray]:
        roots = np.sqrt(self.weights[rows])[:, None]
        design = self.design[rows] * roots
        return design.T @ design, design.T @ (self.targets[rows] * roots)

    def _deviance(self, penalty: float) -> float:
        """Minus twice the log evidence for one common penalty."""
        rows, width = self.design.shape
        factor = _factor(self.gram, penalty)
        explained = np.vdot(
            cho_solve((factor, True), self.moments, check_finite=False), self.moments
        )
        volume = 2 * np.log(factor.diagonal()).sum() - width * np.log(penalty)
        return rows * np.log(self._sum_of_squares - explained + 1e-9) + volume


def _factor(gram: np.ndarray, penalties: np.ndarray | float) -> np.ndarray:
    system = gram.copy()
    system.flat[:: len(gram) + 1] += penalties
    return cholesky(system.T, lower=True, overwrite_a=True, check_finite=False)


def _solve(gram: np.ndarray, moments: np.ndarray, penalty: float) -> np.ndarray:
    return cho_solve((_factor(gram, penalty), True), moments, check_finite=False)

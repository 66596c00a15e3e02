"""Cross-fits gradient-boosted trees (Friedman, 2001), to find steps and interactions.

The learner is our own, as each library's misses something that nearkin promises. LightGBM,
XGBoost and scikit-learn's use OpenMP, which can hang after a fork or needs a system library, and
scikit-learn's trees can be saved without pickle only through private attributes. CatBoost's
oblivious trees are the model for ours.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nearkin.auto.binning import INNER_FOLDS, Binner
from nearkin.auto.trees import BoostedTrees, CrossFittedTrees, add_to_scores, inverse_link, to_bins
from nearkin.kernels.learn.trees import (
    LOGISTIC,
    MAX_BINS,
    POISSON,
    SOFTMAX,
    SQUARED,
    TreeScratch,
    TreeSettings,
    grow_trees,
)
from nearkin.metric_learning.sample import LooSample
from nearkin.utils.threads import run_chunks

MAX_ROWS, MAX_CELLS = 160_000, 8_000_000  # a larger table is sampled
MAX_OUTPUTS = 12  # rarer classes are learned as one
STAGE_TREES, MAX_STAGES = 20, 30
PATIENCE, MIN_GAIN = 2, 5e-4  # stages without so much relative gain end the fit
# The rate starts low, as noisy targets stop early, and rises for those that have much to learn.
FIRST_RATE, RATE_STEP, MAX_RATE = 0.12, 0.006, 0.22
NOISE = 15.0
MAX_PENALTY = 12.0  # in rows; a small table has less
ROW_SHARE, MIN_SAMPLED_ROWS = 0.4, 1000
FEATURE_SHARE, MAX_SAMPLED_FEATURES = 0.6, 32  # half as many where each has several outputs
LOOKAHEAD_STAGES = 4  # the fit is given up if so many more like the last would not be enough
IMPORTANCE_ROWS = 256


@dataclass(frozen=True)
class TreeFit:
    trees: CrossFittedTrees
    error: float  # the out-of-fold squared error, relative to the prior's
    importances: np.ndarray  # each column's share in the coordinates


def fit_trees(
    sample: LooSample, level_counts: np.ndarray, columns: list[int], n_folds: int, max_error: float
) -> TreeFit | None:
    """Trees on these columns, or None if their relative error will not get below `max_error`."""
    training = sample.training
    keys = training.fold_keys(sample.seed)
    rows, shares = training.sample(min(MAX_ROWS, MAX_CELLS // len(columns)), sample.seed)
    order = np.lexsort((shares, training.targets[rows], keys[rows]))  # not the table's own order
    rows, weights = rows[order], shares[order] * len(rows)
    # Cutting the keys at their quantiles makes the folds equal in size, as far as groups allow.
    folds = np.searchsorted(keys[rows[np.arange(1, n_folds) * len(rows) // n_folds]], keys, "right")
    used = np.unique(folds[rows])
    loss, targets = _loss_and_targets(sample, rows, weights)
    variance = np.cov(targets, aweights=weights, ddof=0).reshape(len(targets), -1).trace()
    if len(used) < 2 or variance < 1e-12:
        return None

    merged = _merged_classes_error(sample.prior) if training.classes > MAX_OUTPUTS else 0.0

    def relative_error(squares: float) -> float:
        return merged + (1 - merged) * squares / (variance * len(rows))

    cells, inner = training.cells[rows], (keys[rows] % np.uint64(INNER_FOLDS)).astype(np.int64)
    bins = int(np.clip(len(rows) // 16, 16, MAX_BINS))
    binner = Binner.of(cells, level_counts, columns, bins, len(targets))
    boosters = [
        _Booster(binner, cells, targets, weights, inner, folds[rows] == fold, loss) for fold in used
    ]
    errors = _boost(boosters, sample, relative_error, max_error)
    if min(errors) >= max_error:
        return None

    models = [booster.model(int(np.argmin(errors)) + 1) for booster in boosters]
    out_of_fold = np.empty((len(folds), len(targets)), np.float32)
    model_of = np.searchsorted(used, folds).clip(max=len(used) - 1)
    for at, model in enumerate(models):
        own = np.flatnonzero(model_of == at)
        out_of_fold[own] = model(training.cells[own], sample.n_jobs)
    importances = _permutation_importances(models[0], sample.query_cells[:IMPORTANCE_ROWS])
    return TreeFit(CrossFittedTrees(models, out_of_fold), min(errors), importances)


def _loss_and_targets(
    sample: LooSample, rows: np.ndarray, weights: np.ndarray
) -> tuple[int, np.ndarray]:
    """The targets are (outputs, rows), and of about unit size. The commonest class comes first."""
    values = sample.training.targets[rows]
    if sample.training.classes:
        labels = values.astype(np.int64)
        sizes = np.bincount(labels, weights)
        outputs = min(int(np.count_nonzero(sizes)), MAX_OUTPUTS)
        ranks = np.argsort(np.argsort(-sizes, kind="stable")).clip(max=outputs - 1)
        one_hot = (ranks[labels] == np.arange(outputs)[:, None]).astype(np.float64)
        return (LOGISTIC, one_hot[1:]) if outputs == 2 else (SOFTMAX, one_hot)
    if sample.is_skewed:
        return POISSON, values[None] / sample.prior
    return SQUARED, sample.targets(rows).T


def _merged_classes_error(prior: np.ndarray) -> float:
    """The share of the prior's squared error that lies among the classes learned as one."""
    rare = np.sort(prior)[: 1 - MAX_OUTPUTS]
    return float((rare.sum() - rare @ rare / (rare.sum() or 1)) / (1 - prior @ prior))


def _boost(
    boosters: list["_Booster"],
    sample: LooSample,
    relative_error: Callable[[float], float],
    max_error: float,
) -> list[float]:
    """Grow all folds in step, so that one stopping point serves them. The error at each stage."""
    errors: list[float] = []

    def work(start: int, stop: int) -> None:
        for at in range(start, stop):
            boosters[at].grow((sample.seed * MAX_STAGES + len(errors)) * len(boosters) + at)

    while len(errors) < MAX_STAGES:
        run_chunks(work, len(boosters), boosters[0].stage_nanoseconds, sample.n_jobs)
        errors.append(relative_error(sum(booster.held_out_error() for booster in boosters)))
        stalled = min(errors[-PATIENCE:]) > (1 - MIN_GAIN) * min(errors[:-PATIENCE], default=np.inf)
        last_ratio = min(errors[-1] / [1.0, *errors][-2], 1)
        if stalled or min(errors) * last_ratio**LOOKAHEAD_STAGES >= max_error:
            break
    return errors


class _Booster:
    """One fold's model while it grows."""

    def __init__(
        self,
        binner: Binner,
        cells: np.ndarray,
        targets: np.ndarray,
        weights: np.ndarray,
        inner_folds: np.ndarray,
        held_out: np.ndarray,
        loss: int,
    ) -> None:
        kept = ~held_out
        own, own_weights = targets[:, kept], weights[kept] / weights[kept].mean()
        encoded = np.sqrt(own) if loss == POISSON else own
        self._binning, self._bins = binner.fit(cells[kept], encoded, own_weights, inner_folds[kept])
        self._bin_counts = self._bins.max(axis=1).astype(np.int32) + 1
        self._targets = np.ascontiguousarray(own, np.float32)
        self._weights = own_weights.astype(np.float32)
        self._held_bins = to_bins(self._binning(cells[held_out]))
        self._held_targets, self._held_weights = targets[:, held_out], weights[held_out]

        # Every fold starts from the same mean, or its start would tell of the rows that it lacks.
        self._intercepts = _link(np.average(targets, axis=1, weights=weights), loss)
        self._scores = np.repeat(self._intercepts[:, None], kept.sum(), axis=1)
        self._held_scores = np.repeat(self._intercepts[:, None], held_out.sum(), axis=1)
        features, rows = self._bins.shape
        most_features = MAX_SAMPLED_FEATURES // min(len(targets), 2)
        self._settings = TreeSettings(
            loss,
            len(targets),
            depth=int(np.clip(np.log2(len(cells)) - 6.5 - (len(targets) > 2), 3, 8)),
            rate=FIRST_RATE,
            penalty=min(MAX_PENALTY, 2 + rows / 500),
            sampled_rows=float(max(ROW_SHARE * rows, MIN_SAMPLED_ROWS)),
            sampled_features=min(int(np.ceil(FEATURE_SHARE * features)), most_features),
            noise=NOISE,
        )
        self._scratch = TreeScratch.of(self._settings, rows, features, self._bin_counts.max())
        self._stages: list[tuple[np.ndarray, np.ndarray]] = []
        self.stage_nanoseconds = 2.0 * STAGE_TREES * self._scores.size * features

    def grow(self, seed: int) -> None:
        rate = min(FIRST_RATE + RATE_STEP * len(self._stages), MAX_RATE)
        settings = self._settings._replace(rate=rate)
        splits = np.empty((STAGE_TREES, settings.depth, 2), np.int64)
        values = np.empty((STAGE_TREES, settings.outputs, 2**settings.depth), np.float32)
        data = self._bins.view(np.int8), self._bin_counts, self._targets, self._weights
        grow_trees(*data, settings, seed, self._scratch, self._scores, splits, values)
        add_to_scores(self._held_bins, splits, values, self._held_scores)
        self._stages.append((splits, values))

    def held_out_error(self) -> float:
        residuals = inverse_link(self._held_scores, self._settings.loss) - self._held_targets
        return float(np.sum(residuals**2 @ self._held_weights))

    def model(self, stages: int) -> BoostedTrees:
        splits, values = map(np.concatenate, zip(*self._stages[:stages], strict=True))
        return BoostedTrees(self._binning, splits, values, self._intercepts, self._settings.loss)


def _link(means: np.ndarray, loss: int) -> np.ndarray:
    if loss != SQUARED:
        means = np.log(means / (1 - means) if loss == LOGISTIC else means)
    return means.astype(np.float32)


def _permutation_importances(model: BoostedTrees, cells: np.ndarray) -> np.ndarray:
    """Shares of the coordinates' squared change when a column's cells pass to other rows."""
    bins, (columns, features, _) = to_bins(model.binning(cells)), model.binning.blocks.T
    means, moves = model.from_bins(bins), np.zeros(cells.shape[1])
    for column in np.unique(columns[np.isin(features, model.splits[..., 0])]):
        own, permuted = features[columns == column], bins.copy()
        permuted[own] = np.roll(bins[own], 1, axis=1)
        moves[column] = np.sum((model.from_bins(permuted) - means) ** 2)
    return moves / (moves.sum() or 1)

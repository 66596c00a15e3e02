"""Each step of Auto's learning against a slow, obvious version of it."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose

from nearkin.auto import ridge
from nearkin.auto.additive import fit_additive
from nearkin.auto.basis import column_bases
from nearkin.auto.calibration_fit import SHARPENING_PENALTY, SHARPENINGS, SHRINKS, calibrate
from nearkin.auto.curves import CurveBlock, Curves, Knots
from nearkin.kernels.learn.nca import NEIGHBOURS, AdamState, NcaBatch, descend
from nearkin.metric_learning.sample import LooSample
from nearkin.neighbors.conformal import Distribution
from nearkin.neighbors.problem import Problem, Task
from nearkin.table.schema import Schema


def sample_of(rows, target, classify=False, weights=None, groups=None, categorical=None):
    schema, cells = Schema.fit(rows, categorical)
    problem = Problem.validate(Task(classify), schema, cells, target, weights, groups)
    return schema, LooSample.of(problem.training, 0, 1)[0]


def nca_loss(logs, gaps, residuals, masses, importance, squared):
    power = 2 if squared else 1
    distances = np.einsum("qfn,f->qn", gaps, np.exp(power * logs)) ** (1 / power)
    votes = masses * np.exp(-distances)
    errors = np.einsum("qtn,qn->qt", residuals, votes / votes.sum(axis=1, keepdims=True))
    return np.log(importance @ (errors**2).sum(axis=1))


@pytest.mark.parametrize("squared", [False, True])
@pytest.mark.parametrize("targets", [1, 3])
def test_the_nca_gradient_matches_finite_differences(squared, targets, rng):
    queries, features, penalty = 40, 5, 0.05
    gaps = rng.uniform(0, 0.4, (queries, features, NEIGHBOURS)).astype(np.float32)
    residuals = rng.normal(size=(queries, targets, NEIGHBOURS)) + 10 * (gaps[:, :targets] - 0.15)
    masses = rng.uniform(0.2, 1, (queries, NEIGHBOURS)).astype(np.float32)
    batch = gaps, residuals.astype(np.float32), masses, rng.uniform(0.5, 1.5, queries), squared
    logs = rng.normal(0, 0.3, features)

    def objective(logs):
        return nca_loss(logs, *batch) + penalty * np.sum((logs - logs.mean()) ** 2)

    expected = [(objective(logs + h) - objective(logs - h)) / 2e-5 for h in 1e-5 * np.eye(features)]
    state = AdamState.starting_at(logs.copy())
    descend(NcaBatch(*batch), state, 1, queries, 0.1, penalty)
    # Adam's first momentum is the gradient. The kernel's exponential is good to about 1%.
    assert_allclose(state.momentum, expected, atol=0.02 * np.abs(expected).max())
    assert_allclose(state.logs, logs - 0.1 * np.sign(expected), atol=1e-6)


def ridge_fit(design, targets, weights, penalties):
    system = design.T * weights @ design + penalties * np.eye(design.shape[1])
    return np.linalg.solve(system, design.T * weights @ targets)


@pytest.mark.parametrize("grouped", [False, True])
def test_the_leave_one_out_correction_matches_a_refit(grouped, rng):
    design, weights = rng.normal(size=(60, 7)), rng.uniform(0.5, 2, 60)
    design -= np.average(design, axis=0, weights=weights)
    targets = rng.normal(design @ rng.normal(size=(7, 2)))
    asked, firsts, axes = np.array([3, 17, 59]), np.array([0, 2, 3]), rng.normal(size=(2, 2))
    model = ridge.Ridge(design.copy(), targets, weights)
    if grouped:
        groups = rng.permutation(60) % 20
        coefficients, correction = model.fit_groups(groups, asked, firsts)
        units = groups % ridge.GROUP_FOLDS
    else:
        coefficients, correction = model.fit_rows(np.array([0, 0, 1, 2, 2, 3, 3]), asked, firsts)
        units = np.arange(60)

    # The normal equations give away the penalties that were chosen.
    penalties = design.T * weights @ (targets - design @ coefficients) / coefficients
    assert_allclose(penalties[:, 0], penalties[:, 1], rtol=1e-6)
    for row, found in zip(asked, correction(axes), strict=True):
        kept = units != units[row]
        refit = ridge_fit(design[kept], targets[kept], weights[kept], penalties[:, 0])
        terms = design[row, :, None] * (coefficients - refit) @ axes
        assert_allclose(
            found, [span.sum(axis=0) for span in np.split(terms, firsts[1:])], atol=1e-6
        )


@pytest.mark.parametrize("grouped", [False, True])
def test_target_encoding_forgets_the_row_and_its_group(grouped, rng):
    level, groups = np.arange(1200) % 300, np.arange(1200) % 600 if grouped else np.arange(1200)
    values = rng.normal(rng.normal(size=300)[level], 0.5)
    schema, sample = sample_of(level[:, None], values, groups=groups, categorical=[0])
    knots, bases = column_bases(schema.level_counts, sample.training)
    additive = fit_additive(sample, sample, knots, bases)
    encoded = Curves.of(knots, [CurveBlock(0, 0, additive.tables[0])])(sample.query_cells)
    corrected = (encoded - additive.loo_correction[:, 0])[:, 0]
    others = [values[(level == level[row]) & (groups != groups[row])].mean() for row in sample.rows]
    # A level with no one-hot feature is encoded by a linear function of the other rows' mean.
    encoded_only = ~(bases[0].one_hot[bases[0].lines(sample.query_cells[:, 0])] > 0).any(axis=1)
    assert abs(np.corrcoef(corrected[encoded_only], np.array(others)[encoded_only])[0, 1]) > 0.9995


def test_curves_match_numpy_interpolation(rng):
    knots = [np.sort(rng.normal(size=count)) for count in (1, 2, 40)]
    spans = (2, 0, 3), (0, 1, 1), (1, 2, 2), (2, 3, 1)
    blocks = [
        CurveBlock(j, at, rng.normal(size=(len(knots[j]) + 1, width))) for j, at, width in spans
    ]
    cells = rng.normal(0, 2, (300, 3))
    cells[:40, 2], cells[40], cells[41] = knots[2], -1e300, 1e300
    cells[rng.random(cells.shape) < 0.1] = np.nan
    expected = np.zeros((300, 4))
    for j, first, table in blocks:
        for at, curve in enumerate(table.T):
            line = np.interp(cells[:, j], knots[j], curve[:-1])
            expected[:, first + at] += np.where(np.isnan(cells[:, j]), curve[-1], line)
    assert_allclose(Curves.of(Knots.of(knots), blocks)(cells), expected, atol=1e-5)


@pytest.mark.parametrize("confidence", [0.5, 1, 3])
def test_class_calibration_has_the_least_log_loss(confidence, rng):
    logits, weights = rng.normal(0, 1.5, (500, 3)), rng.uniform(0.5, 2, 500)
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    _, sample = sample_of(logits, labels, True, weights)
    outputs = np.exp(confidence * logits[sample.rows])
    outputs /= outputs.sum(axis=1, keepdims=True)
    prior = np.bincount(labels, weights) / weights.sum()

    def adjusted(shrink, sharpen):
        shares = ((1 - shrink) * outputs + shrink * prior) ** sharpen
        return shares / shares.sum(axis=1, keepdims=True)

    def loss(choice):
        own = adjusted(*choice)[np.arange(500), labels[sample.rows]]
        penalty = SHARPENING_PENALTY * np.log(choice[1]) ** 2
        return penalty - weights[sample.rows] @ np.log(own) / weights.mean()

    best = min(product(SHRINKS, SHARPENINGS), key=loss)
    assert_allclose(calibrate(sample, outputs, may_be_chance=False)(outputs), adjusted(*best))


def test_value_calibration_is_least_squares_through_the_mean(rng):
    said, weights = rng.uniform(-1, 1, 500), rng.uniform(0.5, 2, 500)
    values = rng.normal(0.6 * said)
    _, sample = sample_of(said[:, None], values, weights=weights)
    mean, roots = np.average(values, weights=weights), np.sqrt(weights)
    slope = np.linalg.lstsq(((said - mean) * roots)[:, None], (values - mean) * roots)[0]
    calibration = calibrate(sample, said[sample.rows, None], may_be_chance=False)
    assert_allclose(calibration(said[:, None])[:, 0], mean + slope * (said - mean))


@pytest.mark.parametrize(("count", "rank"), [(8, 8), (9, 9), (10, 10), (19, 18), (100, 91)])
def test_intervals_take_the_conformal_rank(count, rank, rng):
    scores = rng.permutation(count) + 1.0
    assert Distribution.of(scores, np.ones(count)).covering(0.9) == rank

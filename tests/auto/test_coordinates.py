"""The calendar, the trees' coordinates, the linear view and stacking, against obvious versions."""

from dataclasses import replace
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

from nearkin import AutoKNNRegressor
from nearkin.auto import binning, boosting
from nearkin.auto.calendar import DAY_OF_MONTH, DAY_OF_YEAR, HOUR, MONTH, WEEKDAY, calendar_parts
from nearkin.auto.candidates import SMALL_ROWS, TREES_ALONE, TREES_AND_COLUMNS, VIEW_COUNT
from nearkin.auto.curves import CurveBlock, Curves, Knots
from nearkin.auto.kriging import MAX_NEIGHBOURS
from nearkin.auto.linear_view import LinearView
from nearkin.auto.stacking import SharePrior, stack
from nearkin.auto.trees import inverse_link
from nearkin.kernels.learn.trees import POISSON, SOFTMAX, SQUARED
from nearkin.metric_learning.sample import LooSample
from nearkin.neighbors.index import SearchOptions
from nearkin.neighbors.training import Training
from nearkin.neighbors.unique_rows import UniqueRows


def sample_of(cells, values, weights=None, groups=None):
    weights = np.ones(len(cells)) if weights is None else weights
    groups = np.arange(len(cells)) if groups is None else groups
    return LooSample.of(Training(cells, values, weights, groups, 0), 0, 1)[1]


@pytest.mark.parametrize("zone", [None, "America/New_York", "Asia/Kathmandu"])
def test_calendar_parts_are_those_of_the_local_clock(zone, rng):
    seconds = rng.integers(-(10**9), 4 * 10**9, 300).astype(float)
    moments = [
        datetime.fromtimestamp(second, ZoneInfo(zone) if zone else UTC) for second in seconds
    ]
    expected = [
        [m.hour + m.minute / 60 + m.second / 3600, m.weekday(), m.day - 1, m.month - 1]
        for m in moments
    ]
    parts = calendar_parts(np.append(seconds, np.nan), zone)
    assert_allclose(parts[:-1, :4], expected, atol=1e-9)
    assert np.isnan(parts[-1]).all()


def test_a_holiday_has_one_number_in_leap_years_too():
    days = np.array(["2023-12-25", "2024-12-25", "2024-12-26"], "M8[s]").astype(float)
    first, second, next_day = calendar_parts(days, None)[:, DAY_OF_YEAR]
    assert first == second == next_day - 1


@pytest.mark.parametrize(
    ("periods", "step", "parts"),
    [
        (100, "h", [HOUR]),
        (150, "h", [HOUR, WEEKDAY]),
        (450, "D", [WEEKDAY, DAY_OF_MONTH]),
        (460, "D", [WEEKDAY, DAY_OF_MONTH, MONTH, DAY_OF_YEAR]),
        (30, "MS", [WEEKDAY, MONTH, DAY_OF_YEAR]),
    ],
)
def test_only_parts_that_vary_and_come_round_are_used(periods, step, parts, rng):
    frame = pd.DataFrame({"when": pd.date_range("2020-01-01", periods=periods, freq=step)})
    (calendar,) = AutoKNNRegressor().fit(frame, rng.normal(size=periods)).model_.predictor.calendars
    assert calendar.parts.tolist() == parts


def test_target_encoding_leaves_out_the_fold_of_a_row_in_a_small_level(rng):
    lines = np.r_[rng.integers(0, 40, 400), np.full(binning.SAFE_ROWS * 2, 40)]
    folds, weights = rng.integers(0, binning.INNER_FOLDS, 600), rng.uniform(0.5, 1.5, 600)
    values = rng.normal(rng.normal(size=41)[lines])
    table, own = binning._Levels(lines, 42, weights, folds).encode(values)

    def shrunken_mean(rows, smoothing):
        return weights[rows] @ values[rows] / (weights[rows].sum() + smoothing)

    smoothing = weights[:400] @ (values[:400] * (lines[:400] == 0)) / table[0]
    smoothing -= weights[lines == 0].sum()
    assert 0.5 <= smoothing < 2  # the variances within and between levels are both 1
    assert_allclose(table, [shrunken_mean(lines == line, smoothing) for line in range(42)])
    others = [(lines == lines[row]) & (folds != folds[row]) for row in range(400)]
    assert_allclose(own[:400], [shrunken_mean(rows, smoothing) for rows in others], atol=1e-12)
    assert_allclose(own[400:], table[40])


@pytest.mark.parametrize("grouped", [False, True])
def test_no_target_reaches_the_coordinates_of_its_own_row_or_group(grouped, rng, monkeypatch):
    monkeypatch.setattr(boosting, "MAX_STAGES", 1)  # the stopping point is shared by the folds
    cells = np.column_stack([rng.normal(size=600), rng.integers(0, 60, (600, 2))])
    values, groups = np.sin(cells[:, 0]) + cells[:, 1] % 2, np.arange(600) // (5 if grouped else 1)
    sample = sample_of(cells, values, groups=groups)

    def coordinates(values):
        changed = replace(sample, training=replace(sample.training, targets=values))
        fit = boosting.fit_trees(changed, np.array([-1, 60, 60]), [0, 1, 2], 4, 1.0)
        return fit.trees.out_of_fold[:, 0]

    # Two rows of a fold exchange their targets, which keeps the mean and the variance.
    keys = sample.training.fold_keys(0)
    fold = np.argsort(keys, kind="stable")[:100]
    pair = fold[[values[fold].argmin(), values[fold].argmax()]]
    swapped = values.copy()
    swapped[pair] = values[pair[::-1]]
    before, after = coordinates(values), coordinates(swapped)
    own = np.isin(groups, groups[pair])
    assert_allclose(after[own], before[own], atol=1e-5)
    assert np.abs(after - before).max() > 1e-2


@pytest.mark.parametrize(("shift", "loss"), [(0, POISSON), (-1, SQUARED), (50, SQUARED)])
def test_prices_get_a_log_link(shift, loss, rng):
    cells = rng.normal(size=(500, 2))
    sample = sample_of(cells, np.exp(cells[:, 0]) + shift)
    fit = boosting.fit_trees(sample, np.array([-1, -1]), [0, 1], 4, 1.0)
    assert fit.trees.folds[0].loss == loss
    assert fit.importances[0] > 0.9


def test_trees_give_up_when_they_cannot_reach_the_error_asked(rng):
    cells = rng.normal(size=(500, 2))
    sample = sample_of(cells, cells[:, 0] + rng.normal(size=500))
    assert 0.4 < boosting.fit_trees(sample, np.array([-1, -1]), [0, 1], 4, 0.7).error < 0.7
    assert boosting.fit_trees(sample, np.array([-1, -1]), [0, 1], 4, 0.4) is None


def test_the_linear_view_is_a_local_ridge_regression(rng):
    cells, queries = rng.normal(size=(200, 2)), rng.normal(size=(20, 2))
    values, weights = rng.normal(cells[:, 0]), rng.uniform(0.5, 2, 200)
    sample, ends = sample_of(cells, values, weights), np.array([-9.0, 9.0])
    blocks = [CurveBlock(j, j, np.append(ends, 0)[:, None]) for j in range(2)]
    view = LinearView(replace(Curves.of(Knots.of([ends] * 2), blocks), salt=1), True, 30, 4.0, 1.0)
    index = view.index(sample.training, sample.uniques, SearchOptions())

    def naive(query):
        near = np.argsort(np.linalg.norm(cells - query, axis=1))[:30]
        design = np.column_stack([np.ones(30), cells[near] - query])
        weighted = design.T * weights[near]
        return np.linalg.solve(weighted @ design + np.diag([0, 1, 1]) / 4, weighted @ values[near])[
            0
        ]

    predicted = view.predict(index, queries, 1.0, 0.0).outputs[:, 0]
    assert_allclose(predicted, list(map(naive, queries)), atol=1e-4)


@pytest.mark.parametrize("classify", [False, True])
def test_sorted_rows_give_the_linear_view_what_a_search_does(classify, rng):
    line = np.r_[rng.normal(size=1500).round(2), np.full(9000, 5)]  # too many ties to sweep
    cells = np.column_stack([line, np.r_[rng.integers(2, size=1500), 2:9002]])
    values = rng.normal(line) > 0 if classify else rng.normal(line)
    weights = rng.uniform(0.5, 2, len(line))
    training = Training(cells, values.astype(float), weights, np.arange(len(line)), 2 * classify)
    ends = np.array([-9.0, 9.0])
    curves = Curves.of(Knots.of([ends] * 2), [CurveBlock(0, 0, np.append(ends, 0)[:, None])])
    view = LinearView(replace(curves, salt=1), True, MAX_NEIGHBOURS, 4.0, 1.0)
    index = view.index(training, UniqueRows.collapse(training, np.arange(2)), SearchOptions())
    queries = np.vstack([cells[:20], cells[-3:], rng.normal(0, 2, (30, 2))])
    swept, searched = (
        view.predict(index, queries, 1.2, 0.3),
        view.contributions(index, queries, 1.2, 0.3)[1],
    )
    assert np.isnan(swept.mean_distance).all()
    assert_allclose(swept.outputs, searched.outputs, atol=1e-6)
    assert classify or np.allclose(swept.spread, searched.spread)


def test_stacking_follows_much_evidence_and_drops_a_useless_view(rng):
    values = rng.normal(size=2000)
    sample, share_prior = sample_of(values[:, None], values), SharePrior(2, (1, 1), anchor=0)
    truth = values[sample.rows, None]
    first, second = rng.normal(0, 0.1, (2, 2000, 1))
    # Independent errors of variances 1 and 2 are best mixed 2 to 1. The third adds nothing new.
    outputs = {0: truth + first, 1: truth + 2**0.5 * second, 2: truth + 1.5 * first}
    shares = stack(sample, outputs, share_prior)
    assert_array_equal(np.flatnonzero(shares), [0, 1])
    assert_allclose(shares[:2], [2 / 3, 1 / 3], atol=0.04)
    # With no evidence, shares are those of the prior, which are the errors to the power -2.
    prior = np.array([1, 2, 2.25]) ** -2
    shares = stack(sample, outputs, share_prior, independence=1e-9)
    assert_allclose(shares[:3], prior / prior.sum(), atol=0.04)


def test_a_poor_anchor_keeps_a_share_that_costs_little(rng):
    values = rng.normal(size=2000)
    sample = sample_of(values[:, None], values)
    truth = values[sample.rows, None]
    outputs = {0: rng.normal(truth, 0.5), 1: rng.normal(truth, 0.1)}
    shares = stack(sample, outputs, SharePrior(2, (1, 1), anchor=0))
    assert 0 < shares[0] < 0.01 and np.isclose(shares[0] + shares[1], 1)


@pytest.mark.parametrize(("rows", "kept"), [(SMALL_ROWS, True), (SMALL_ROWS + 1, False)])
def test_a_tenth_share_repays_its_search_only_in_a_small_table(rows, kept, rng):
    values = rng.normal(size=rows)
    sample = sample_of(values[:, None], values)
    truth = values[sample.rows, None]
    errors = rng.normal(0, 0.1, len(truth))[:, None]
    outputs = {0: truth + errors, 1: truth - 9 * errors}
    assert bool(stack(sample, outputs, SharePrior(2, (1, 1), anchor=0))[1]) == kept


@pytest.mark.parametrize(("good", "has_share"), [(TREES_ALONE, True), (TREES_AND_COLUMNS, False)])
def test_the_anchor_needs_no_share_beside_the_view_of_trees_and_columns(good, has_share, rng):
    values = rng.normal(size=2000)
    sample = sample_of(values[:, None], values)
    truth = values[sample.rows, None]
    outputs = {0: rng.normal(truth, 0.5), good: rng.normal(truth, 0.1)}
    assert bool(stack(sample, outputs, SharePrior(2, (1, 1), anchor=0))[0]) == has_share


def test_a_view_that_only_measures_changes_no_prediction(rng, monkeypatch):
    shares = np.bincount([TREES_ALONE, TREES_AND_COLUMNS], [0.6, 0.4], VIEW_COUNT)
    monkeypatch.setattr("nearkin.auto.stacking.stack", lambda *_: shares)
    X = rng.uniform(-2, 2, (2100, 5))
    y = np.sign(X[:, :2]).prod(axis=1) + np.floor(X[:, 3]) + rng.normal(0, 0.1, len(X))
    model, new = AutoKNNRegressor().fit(X[:2000], y[:2000]), X[2000:]
    blend = model.model_.predictor.blend
    assert blend.shares[0] == 0 and blend.distance_shares[0] == 1
    assert_array_equal(model.predict(new), model.model_.predict_raw(new).outputs[:, 0])
    lines = model.explain(new).dropna(subset="row")
    assert lines["weight"].all()
    assert_allclose(lines.groupby("query")["weight"].sum(), 1, atol=1e-5)
    assert 0.3 < model.novelty(new).mean() < 0.7 < 0.99 < model.novelty(new + 9).min()
    low, high = model.predict_interval(new).T
    assert 0.8 < np.mean((low <= y[2000:]) & (y[2000:] <= high)) < 1


@pytest.mark.parametrize("other_days", [(1, 3000), (-3000, 0), (-30_000, -7000)])
def test_the_order_date_tells_the_present_and_not_a_due_signup_or_birth_date(other_days, rng):
    ordered = pd.Series(pd.date_range("2020-01-01", periods=500))
    other = ordered + pd.to_timedelta(rng.integers(*other_days, 500), unit="D")
    frame = pd.DataFrame({"other": other, "ordered": ordered})
    assert AutoKNNRegressor().fit(frame, np.arange(500)).model_.predictor.forecast.time == 1


def test_the_trees_shares_of_many_classes_are_the_same_for_a_lone_row(rng):
    scores = rng.normal(size=(4, 12, 20)).astype(np.float32)  # (folds, classes, rows)
    alone = [inverse_link(scores[..., [row]].copy(), SOFTMAX) for row in range(20)]
    assert_array_equal(np.concatenate(alone, axis=2), inverse_link(scores, SOFTMAX))
    assert_allclose(inverse_link(scores, SOFTMAX), softmax(scores, axis=1), rtol=1e-5)


def test_one_very_light_row_leaves_the_intervals_alone(rng):
    rows, weights = rng.normal(size=(1500, 2)), np.r_[1e-12, np.ones(499)]
    values = rng.normal(rows[:, 0])
    model = AutoKNNRegressor().fit(rows[:500], values[:500], weights)
    low, high = model.predict_interval(rows[500:]).T
    assert 0.85 < np.mean((low <= values[500:]) & (values[500:] <= high)) < 0.95
    assert 0.4 < model.novelty(rows[500:]).mean() < 0.6

"""Copies count once, at any number. Repeated observations remain evidence."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from nearkin import AutoKNNClassifier, AutoKNNRegressor, KNNRegressor

COLUMNS = {
    "three continuous": lambda rng, count: rng.normal(size=(count, 3)),
    "one continuous": lambda rng, count: rng.normal(size=(count, 1)),
    "a sparse grid": lambda rng, count: rng.integers(0, 10, (count, 3)) / 3 - 1.5,
    "a crowded grid": lambda rng, count: rng.integers(0, 5, (count, 3)) / 1.5 - 1.3,
    "three flags": lambda rng, count: rng.integers(0, 2, (count, 3)) * 2.0 - 1,
}
COPIES = {
    "2": 2,
    "8": 8,
    "200": 200,
    "one row 2,500 times": np.r_[2500, np.ones(299, int)],
    "1 to 11": np.arange(300) % 11 + 1,
}


def noisy(columns, rng, count):
    rows = COLUMNS[columns](rng, count)
    return rows, rows[:, 0] + rng.normal(size=count)


def coverage(model, rows, values):
    low, high = model.predict_interval(rows).T
    return np.mean((low <= values) & (values <= high))


def rmse(predicted, true):
    return np.sqrt(np.mean((predicted - true) ** 2))


@pytest.mark.parametrize("copies", COPIES)
@pytest.mark.parametrize("columns", COLUMNS)
def test_intervals_and_novelty_hold_for_fresh_rows(columns, copies, rng):
    (rows, values), fresh = noisy(columns, rng, 300), noisy(columns, rng, 1000)
    copied = np.repeat(np.arange(300), COPIES[copies])
    model = AutoKNNRegressor().fit(rows[copied], values[copied])
    assert coverage(model, *fresh) == pytest.approx(0.9, abs=0.05)
    assert rmse(model.predict(fresh[0]), fresh[1]) < 1.1
    assert model.novelty(fresh[0]).mean() == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize(
    ("columns", "copies"),
    [("three continuous", copies) for copies in COPIES]
    + [(columns, "8") for columns in list(COLUMNS)[1:]],
)
def test_probabilities_are_as_good_as_without_copies(columns, copies, rng):
    (rows, values), (fresh, true) = noisy(columns, rng, 300), noisy(columns, rng, 1000)

    def brier(taken):
        model = AutoKNNClassifier().fit(rows[taken], values[taken] > 0)
        return np.mean((model.predict_proba(fresh)[:, 1] - (true > 0)) ** 2)

    assert brier(np.repeat(np.arange(300), COPIES[copies])) < brier(slice(None)) + 0.01


@pytest.mark.parametrize("groups", [None, np.arange(300) // 3])
def test_copies_change_no_prediction_for_fresh_rows(groups, rng):
    (rows, values), (fresh, _) = (noisy("three continuous", rng, count) for count in (300, 50))
    copied, weights = np.repeat(np.arange(300), COPIES["1 to 11"]), rng.uniform(1, 2, 300)
    plain = AutoKNNRegressor().fit(rows, values, weights, groups)
    model = AutoKNNRegressor().fit(
        rows[copied], values[copied], weights[copied], None if groups is None else groups[copied]
    )
    assert_allclose(model.predict_interval(fresh), plain.predict_interval(fresh), atol=0.01)


@pytest.mark.parametrize("times", [2, 3, 8, 40])
@pytest.mark.parametrize("noise", [0.001, 0.3])
def test_replicates_serve_new_uniques_and_new_measurements(times, noise, rng):
    rows = rng.normal(size=(1300, 3))
    means = rows[:, 0] + rng.normal(size=1300)
    measured = np.repeat(np.arange(300), times)
    model = AutoKNNRegressor().fit(rows[measured], rng.normal(means[measured], noise))
    again = rng.normal(means, noise)
    assert coverage(model, rows[300:], again[300:]) == pytest.approx(0.9, abs=0.06)
    assert coverage(model, rows[:300], again[:300]) > 0.83
    assert (
        rmse(model.predict(rows[:300]), again[:300]) < 1.1 * noise * (1 + 1 / times) ** 0.5 + 0.02
    )


@pytest.mark.parametrize("levels", [3, 29, 30])
@pytest.mark.parametrize("noise", [0, 0.3, 3])
def test_a_balanced_category_gives_its_levels_means(levels, noise, rng):
    means, level = np.linspace(-1.7, 1.7, levels), np.arange(100 * levels) % levels
    table = pd.DataFrame({"level": level.astype(str)})
    model = AutoKNNRegressor().fit(table, rng.normal(means[level], noise))
    assert rmse(model.predict(table[:levels]), means) < 0.02 + 0.15 * noise
    assert coverage(model, table[:1000], rng.normal(means[level[:1000]], noise)) > 0.85


TIED_TARGETS = {
    "mostly zero": lambda rng, unique: (
        rng.exponential(1 + unique) * (rng.random(len(unique)) < 0.3)
    ),
    "a list price": lambda rng, unique: (
        10.0 * unique - 5 * rng.random(len(unique)) * (rng.random(len(unique)) < 0.3)
    ),
    "rounded": lambda rng, unique: 20 * unique + rng.poisson(0.5, len(unique)),
}


@pytest.mark.parametrize("target", TIED_TARGETS)
def test_targets_that_tie_by_nature_keep_their_counts(target, rng):
    unique = rng.integers(0, 6, 3000)
    values = TIED_TARGETS[target](rng, unique)
    predicted = AutoKNNRegressor().fit(unique[:, None], values).predict(np.arange(6)[:, None])
    assert_allclose(predicted, np.bincount(unique, values) / np.bincount(unique), atol=0.25)


def test_a_rare_class_among_repeated_rows_keeps_its_rate(rng):
    rows = rng.normal(size=(500, 3))[rng.integers(0, 500, 10_000)]
    model = AutoKNNClassifier().fit(rows, rng.random(10_000) < 0.005)
    assert model.predict_proba(rows[:500])[:, 1].mean() == pytest.approx(0.005, rel=0.4)


def test_a_full_table_without_noise_is_learned_exactly(rng):
    rows = rng.integers(0, 2, (400, 4))
    values = rng.normal(size=16)[rows @ [1, 2, 4, 8]]
    assert_allclose(AutoKNNRegressor().fit(rows, values).predict(rows), values, atol=0.02)


def test_one_row_and_its_copies():
    assert AutoKNNRegressor().fit(np.ones((50, 2)), np.full(50, 3)).predict([[0, 1]]) == 3


@pytest.mark.parametrize("copies", COPIES)
@pytest.mark.parametrize("columns", COLUMNS)
def test_classic_intervals_and_novelty_hold_for_fresh_rows(columns, copies, rng):
    (rows, values), fresh = noisy(columns, rng, 300), noisy(columns, rng, 1000)
    copied = np.repeat(np.arange(300), COPIES[copies])
    model = KNNRegressor().fit(rows[copied], values[copied])
    assert coverage(model, *fresh) == pytest.approx(0.9, abs=0.05)
    assert model.novelty(fresh[0]).mean() < 0.6


@pytest.mark.parametrize("copied", [100, 120])
def test_classic_intervals_hold_with_a_few_copies(copied, rng):
    (rows, values), fresh = (noisy("three continuous", rng, count) for count in (1000, 2000))
    taken = np.r_[:1000, :copied]
    assert coverage(KNNRegressor(1).fit(rows[taken], values[taken]), *fresh) > 0.85

"""The right answer on both sides of each threshold in Auto's learning."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nearkin
from nearkin import AutoKNNClassifier, AutoKNNRegressor
from nearkin.metric_learning import sample as sample


def held_out_score(kind, rows, target, count, **parameters):
    return (
        kind().fit(rows[:count], target[:count], **parameters).score(rows[count:], target[count:])
    )


def with_distant_classes(rng, centres, size, common=200, gap=3):
    labels = np.r_[np.arange(common) % 2, 2 + np.arange(len(centres)).repeat(size)]
    bulk = rng.normal(size=(common, centres.shape[1]))
    bulk[:, 0] += gap * labels[:common]
    return np.r_[bulk, rng.normal(centres.repeat(size, axis=0), 0.3)], labels


@pytest.mark.parametrize("size", [1, 2, 3, 10, 48, 49])
@pytest.mark.parametrize("gap", [0, 3])
@pytest.mark.parametrize("in_line", [False, True])
def test_a_query_beside_a_distant_class_gets_it(size, gap, in_line, rng):
    centres = (
        np.outer(20 + 10 * np.arange(10), [0, 0, 0, 1]) if in_line else rng.normal(0, 30, (10, 4))
    )
    model = AutoKNNClassifier().fit(*with_distant_classes(rng, centres, size, gap=gap))
    assert_array_equal(model.predict(rng.normal(centres, 0.3)), 2 + np.arange(10))
    assert model.predict(rng.normal(size=(200, 4))).max() < 2


@pytest.mark.parametrize("size", [1, 48, 49, 60])
def test_distant_classes_in_a_long_table(size, rng):
    centres = np.array([[0, 30], [0, 40], [0, 50]])
    model = AutoKNNClassifier().fit(*with_distant_classes(rng, centres, size, common=12_000))
    assert_array_equal(model.predict(centres), [2, 3, 4])


def test_lone_classes_that_only_categories_set_apart(rng):
    codes = np.r_[rng.integers(0, 3, (200, 4)), np.arange(3, 13).repeat(4).reshape(10, 4)]
    table = pd.DataFrame(codes).astype(str)
    labels = np.r_[(codes[:200, 0] > 0) ^ (rng.random(200) < 0.2), 2:12]
    assert_array_equal(AutoKNNClassifier().fit(table, labels).predict(table[200:]), labels[200:])


def test_a_lone_class_is_explained_and_saved(rng, tmp_path):
    centres = rng.normal(0, 30, (10, 4))
    model = AutoKNNClassifier().fit(*with_distant_classes(rng, centres, 1))
    lines, chances = model.explain(centres), model.predict_proba(centres)
    assert_array_equal(lines.groupby("query").row.first(), 200 + np.arange(10))
    assert_allclose(lines.groupby(["query", "target"]).weight.sum().unstack(), chances, atol=1e-9)
    assert chances.min() > 0
    model.save(tmp_path / "model.nkn")
    assert_array_equal(nearkin.load(tmp_path / "model.nkn").predict_proba(centres), chances)


def test_a_small_class_may_lie_in_several_distant_places(rng):
    rows, labels = with_distant_classes(rng, rng.normal(0, 30, (12, 4)), 1)
    labels[200:] = 2 + np.arange(12) % 3
    assert_array_equal(
        AutoKNNClassifier().fit(rows, labels).predict(rows[200:] + 0.2), labels[200:]
    )


def test_one_noisy_row_of_a_small_table_is_not_an_isolated_class(rng):
    rows = (np.arange(32)[:, None] >> np.arange(5)) % 2
    chances = AutoKNNClassifier().fit(rows, rng.permutation(32) % 2).predict_proba(rows)
    assert chances.max() < 0.7


def test_stray_labels_among_other_rows_claim_no_ground(rng):
    rows = rng.normal(size=(2400, 3))
    labels = (rows[:, 0] > 0).astype(int)
    labels[:10] = 2 + np.arange(10)
    predicted = AutoKNNClassifier().fit(rows[:400], labels[:400]).predict(rows[400:])
    assert np.mean(predicted > 1) < 0.005


@pytest.mark.parametrize("count", [19, 20, 32, 33, 34, 48, 49, 50, 51, 2000, 2001])
def test_numbers_of_rows(count, rng):
    rows = rng.normal(size=(count + 300, 2))
    assert held_out_score(AutoKNNRegressor, rows, rng.normal(rows[:, 0], 0.1), count) > 0.8


@pytest.mark.parametrize("count", [600, 601, 3000])
def test_a_sampled_table_still_uses_every_row(count, rng, monkeypatch):
    monkeypatch.setattr(sample, "POOL_ROWS", 600)
    monkeypatch.setattr(sample, "QUERY_ROWS", 300)
    rows = rng.normal(size=(count + 1000, 3))
    values = rng.normal(rows[:, 0] * rows[:, 1], 0.3)
    model = AutoKNNRegressor().fit(rows[:count], values[:count])
    low, high = model.predict_interval(rows[count:]).T
    assert np.mean((low <= values[count:]) & (values[count:] <= high)) == pytest.approx(
        0.9, abs=0.05
    )
    assert model.score(rows[count:], values[count:]) > 0.85
    assert model.explain(rows[count:]).row.nunique() > 0.95 * count


@pytest.mark.parametrize("levels", [2, 3, 13, 14, 49, 50, 700, 710])
def test_numbers_of_levels(levels, rng):
    level = rng.integers(0, levels, 8 * levels + 500)
    table = pd.DataFrame({"level": level.astype(str), "idle": rng.normal(size=len(level))})
    values = rng.normal(np.linspace(-1.7, 1.7, levels)[level], 0.2)
    assert held_out_score(AutoKNNRegressor, table, values, len(level) - 400) > 0.9


@pytest.mark.parametrize("levels", [5, 6, 11, 12, 13, 14])
def test_levels_that_matter_only_with_another_column(levels, rng):
    level, number = rng.integers(0, levels, 900), rng.normal(size=900)
    table = pd.DataFrame({"level": level.astype(str), "number": number})
    assert held_out_score(AutoKNNRegressor, table, (-1) ** level * number, 500) > 0.85


@pytest.mark.parametrize("columns", [7, 8, 9])
def test_columns_that_matter_only_together(columns, rng):
    rows = rng.normal(size=(900, columns))
    assert held_out_score(AutoKNNClassifier, rows, rows[:, 0] * rows[:, 1] > 0, 600) > 0.93


@pytest.mark.parametrize("distinct", [33, 34])
def test_numbers_of_distinct_values(distinct, rng):
    value = rng.integers(0, distinct, 1000)
    rows, values = np.c_[value, rng.normal(size=1000)], rng.normal(size=distinct)[value]
    assert held_out_score(AutoKNNRegressor, rows, values, 700) > 0.95


@pytest.mark.parametrize("classes", [8, 9, 10, 32, 33])
def test_numbers_of_classes(classes, rng):
    labels = np.arange(8 * classes + 300) % classes
    rows = rng.normal(rng.normal(size=(classes, 6))[labels], 0.15)
    assert held_out_score(AutoKNNClassifier, rows, labels, 8 * classes) > 0.96


@pytest.mark.parametrize("share", [0.004, 0.006, 0.009, 0.011, 0.04])
@pytest.mark.parametrize("sign", [-1, 1])
def test_values_beyond_the_clip_and_the_fence_are_told_apart(share, sign, rng):
    number = sign * np.where(
        rng.random(9000) < share, rng.uniform(10, 100, 9000), rng.normal(size=9000)
    )
    rows = np.c_[number, rng.normal(size=9000)]
    assert held_out_score(AutoKNNRegressor, rows, rng.normal(number, 0.1), 4000) > 0.95


@pytest.mark.parametrize("wild", [1, 4, 5, 20])
def test_wild_cells_leave_the_rest_of_their_column_usable(wild, rng):
    rows = rng.normal(size=(1300, 2))
    values = rows[:, 0].copy()
    rows[:wild, 0] = 10.0 ** rng.uniform(6, 12, wild)
    assert held_out_score(AutoKNNRegressor, rows, values, 1000) > 0.97


@pytest.mark.parametrize("columns", [150, 151, 300, 301])
def test_a_curve_is_found_however_few_splines_each_column_gets(columns, rng):
    rows = rng.normal(size=(600, columns))
    assert held_out_score(AutoKNNRegressor, rows, np.abs(rows[:, 0]), 400) > 0.9


@pytest.mark.parametrize("grouped", [1, 2, 200])
def test_one_group_among_single_rows(grouped, rng):
    rows, groups = rng.normal(size=(700, 12)), np.maximum(np.arange(400), grouped - 1)
    values = rng.normal(rows[:, 0] + np.abs(rows[:, 1]), 0.2)
    assert held_out_score(AutoKNNRegressor, rows, values, 400, groups=groups) > 0.9


@pytest.mark.parametrize("slope", [0, 0.2, 0.4, 0.6, 1])
def test_a_doubtful_signal_is_neither_invented_nor_lost(slope, rng):
    rows = rng.normal(size=(3000, 5))
    score = held_out_score(AutoKNNRegressor, rows, rng.normal(slope * rows[:, 0]), 400)
    assert score > slope**2 / (1 + slope**2) - 0.07

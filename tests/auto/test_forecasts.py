"""Queries that are later than every training row."""

import multiprocessing
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nearkin
from nearkin import AutoKNNClassifier, AutoKNNRegressor, ModelFileError
from nearkin.auto.calendar import MONTH
from nearkin.persistence.archive import read_archive, write_archive

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

PAST, FUTURE = slice(600), slice(600, None)
SECOND, DAY = pd.Timedelta(seconds=1), pd.Timedelta(days=1)


def table(rng, days=60, rows=750, zone=None):
    """The first 600 rows span so many days."""
    dates = pd.date_range("2021-03-01", periods=rows, freq=days * DAY / 599, tz=zone, unit="ns")
    return pd.DataFrame({"date": dates.floor("s"), "x": rng.normal(size=rows)})


def demand(X, rng):
    busy = (X["date"].dt.hour >= 12) != (X["date"].dt.day_of_week >= 5)
    return 4.0 * busy + X["x"] + rng.normal(0, 0.3, len(X))


def error(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


def coverage(model, X, y):
    low, high = model.predict_interval(X).T
    return np.mean((low <= y) & (y <= high))


def answers(model, X):
    return np.column_stack([model.predict(X), model.predict_interval(X), model.novelty(X)])


@pytest.fixture(scope="module")
def fitted():
    rng = np.random.default_rng(0)
    X = table(rng, zone="America/New_York")  # summer time starts in the second week
    y = demand(X, rng)
    model = AutoKNNRegressor(n_jobs=1).fit(X[PAST], y[PAST])
    assert model.model_.predictor.trees
    return model, X, y


@pytest.fixture
def mixed(fitted, rng):
    """Earlier, later and undated queries, in no order."""
    queries = fitted[1].iloc[rng.permutation(np.arange(580, 620))].copy()
    queries.iloc[::9, 0] = pd.NaT
    return queries


@pytest.mark.parametrize("weeks", [0, 520])
def test_hours_and_weekends_are_forecast_and_time_passing_is_not_novel(fitted, weeks):
    model, X, y = fitted
    later = X[FUTURE].assign(date=X["date"] + 7 * weeks * DAY)
    assert error(model, later, y[FUTURE]) < 0.6
    assert 0.83 < coverage(model, later, y[FUTURE]) < 0.99
    assert np.mean(model.novelty(later) > 0.99) < 0.1
    assert model.novelty(later.assign(x=50.0)).min() > 0.99


def test_the_zone_of_a_query_does_not_matter(fitted, mixed):
    elsewhere = mixed.assign(date=mixed["date"].dt.tz_convert("Asia/Tokyo"))
    assert_array_equal(answers(fitted[0], elsewhere), answers(fitted[0], mixed))


def test_a_mixed_batch_is_answered_and_explained_row_by_row(fitted, mixed):
    model = fitted[0]
    alone = np.vstack([answers(model, mixed[at : at + 1]) for at in range(len(mixed))])
    assert_allclose(answers(model, mixed), alone, atol=1e-6)
    lines = model.explain(mixed)
    sums = (lines["weight"] * lines["target"]).groupby(lines["query"]).sum()
    assert_allclose(sums, alone[:, 0], atol=1e-6)


@pytest.mark.parametrize("days", [280, 365, 450, 465, 800])
def test_a_forecast_keeps_the_latest_level_however_long_the_past(days, rng):
    X = table(rng, days)
    y = 3.0 * (X.index > 330) + X["x"] + rng.normal(0, 0.5, len(X))
    model = AutoKNNRegressor().fit(X[PAST], y[PAST])
    assert abs(np.mean(model.predict(X[FUTURE]) - y[FUTURE])) < 0.6


@pytest.mark.parametrize("days", [465, 800])
def test_seasons_that_have_repeated_are_forecast(days, rng):
    X = table(rng, days)
    y = 2 * np.sin(X["date"].dt.day_of_year / 58) + X["x"] + rng.normal(0, 0.3, len(X))
    assert error(AutoKNNRegressor().fit(X[PAST], y[PAST]), X[FUTURE], y[FUTURE]) < 0.8


def test_a_class_that_appears_late_is_forecast(rng):
    X = table(rng, days=350)
    y = np.where(X["x"] < 0, "none", np.where(X.index > 420, "new", "old"))
    assert AutoKNNClassifier().fit(X[PAST], y[PAST]).score(X[FUTURE], y[FUTURE]) > 0.9


@pytest.mark.parametrize("stray", ["2099-12-31", "1900-01-01"])
def test_a_stray_date_changes_neither_what_is_later_nor_what_repeats(stray, rng):
    X = table(rng)
    y = 3.0 * (X.index > 200) + X["x"] + rng.normal(0, 0.3, len(X))
    X.loc[400, "date"] = pd.Timestamp(stray)
    model = AutoKNNRegressor().fit(X[PAST], y[PAST])
    assert np.mean(model.novelty(X[FUTURE]) > 0.99) < 0.1
    assert error(model, X[FUTURE], y[FUTURE]) < 0.6
    predictor = model.model_.predictor
    assert predictor.forecast.latest == X["date"][599].timestamp()
    assert MONTH not in predictor.calendars[0].parts


@pytest.mark.parametrize(
    ("moment", "count", "latest"), [(190, 2, 190), (210, 2, 100), (210, 3, 210)]
)
def test_only_a_few_far_moments_are_strays(moment, count, latest, rng):
    X = pd.DataFrame({"day": np.r_[:101, [moment] * count], "x": rng.normal(size=101 + count)})
    model = AutoKNNRegressor(time="day").fit(X, X["x"])
    assert model.model_.predictor.forecast.latest == latest


@pytest.mark.parametrize("rows_per_moment", [1, 60])
def test_time_may_be_a_counter_or_a_year(rows_per_moment, rng):
    X = pd.DataFrame({"t": np.arange(750) // rows_per_moment, "x": rng.normal(size=750)})
    y = X.index / 200 + X["x"] + rng.normal(0, 0.3, 750)
    timed, plain = (AutoKNNRegressor(time=time).fit(X[PAST], y[PAST]) for time in ("t", None))
    assert coverage(timed, X[FUTURE], y[FUTURE]) > 0.85 > coverage(plain, X[FUTURE], y[FUTURE])
    assert np.mean(timed.novelty(X[FUTURE]) > 0.99) < 0.1


def test_columns_that_move_with_time_and_a_birth_date_are_not_novel(rng):
    X = table(rng)
    X = X.assign(total=X.index, born=pd.Timestamp("1950") + rng.integers(18_000, size=750) * DAY)
    y = demand(X, rng) + X.index / 300
    model = AutoKNNRegressor().fit(X[PAST], y[PAST])
    assert np.mean(model.novelty(X[FUTURE]) > 0.99) < 0.1
    assert error(model, X[FUTURE], y[FUTURE]) < 1


def test_forecasts_for_new_groups_are_covered(rng):
    X = table(rng)
    groups = rng.integers(60, size=750) + 60 * (X.index >= 600)
    X[["p", "q", "r"]] = rng.normal(size=(120, 3))[groups]
    y = X["x"] + rng.normal(0, 2, 120)[groups] + rng.normal(0, 0.3, 750)
    model = AutoKNNRegressor().fit(X[PAST], y[PAST], groups=groups[PAST])
    assert coverage(model, X[FUTURE], y[FUTURE]) > 0.8


@pytest.mark.parametrize("count", [2, 3, 4, 5])
def test_a_few_groups_still_allow_a_forecast(count, rng):
    X = table(rng, rows=100)
    model = AutoKNNRegressor().fit(X[:80], X["x"][:80], groups=np.arange(80) % count)
    assert model.model_.predictor.forecast
    assert error(model, X[80:], X["x"][80:]) < 0.5


@pytest.mark.parametrize("rows", [2, 3, 6, 40])
@pytest.mark.parametrize("distinct_dates", [1, 2, 40])
def test_tiny_tables_and_constant_targets(rows, distinct_dates, rng, tmp_path):
    X = table(rng, rows=rows).assign(empty=np.nan, constant=1)
    X["date"] = X["date"].to_numpy()[np.arange(rows) % distinct_dates]
    later = X.assign(date=X["date"].max() + SECOND)
    for y in np.full(rows, 2.0), X["x"]:
        AutoKNNRegressor().fit(X, y).save(tmp_path / "model.nkn")
        found = answers(nearkin.load(tmp_path / "model.nkn"), later)
        assert np.isfinite(found).all()
        assert y.min() <= found[:, 0].min() <= found[:, 0].max() <= y.max()


def test_saving_pickling_and_threads_change_nothing(fitted, mixed, tmp_path):
    model, X, y = fitted
    model.save(tmp_path / "model.nkn")
    threaded = AutoKNNRegressor(n_jobs=3).fit(X[PAST], y[PAST])
    for other in nearkin.load(tmp_path / "model.nkn"), pickle.loads(pickle.dumps(model)), threaded:
        assert_array_equal(answers(other, mixed), answers(model, mixed))


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_can_fit(fitted):
    _, X, y = fitted

    def forecast():
        return AutoKNNRegressor(n_jobs=2).fit(X[PAST], y[PAST]).predict(X[FUTURE])

    expected = forecast()
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_array_equal(forecast(), expected)
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_the_command_forecasts_without_scikit_learn(fitted, mixed, tmp_path):
    model, queries, output = (tmp_path / name for name in ("model.nkn", "in.csv", "out.csv"))
    fitted[0].save(model)
    mixed.to_csv(queries, index=False)
    command = [sys.executable, "-X", "importtime", "-m", "nearkin", "predict"]
    done = subprocess.run(
        [*command, model, queries, "-o", output], capture_output=True, text=True, check=True
    )
    assert "nearkin.auto.trees" in done.stderr
    assert "sklearn" not in done.stderr
    assert_allclose(pd.read_csv(output)["prediction"], fitted[0].predict(mixed), atol=1e-4)


def values_in(node):
    """Every (mapping, key) that holds an array or a number. Of a list, only the first item's."""
    if isinstance(node, list) and node:
        yield from values_in(node[0])
    for key, value in node.items() if isinstance(node, dict) else ():
        if isinstance(value, np.ndarray | int | float):
            yield node, key
        yield from values_in(value)


def damaged(value):
    if not isinstance(value, np.ndarray):
        return [-1, 10**9, np.nan, None]
    extremes = [np.nan, 1e30, 0] if value.dtype.kind == "f" else [-1, 10**9, 0]
    return [value[1:], value[..., 1:], value[None], *(np.full_like(value, x) for x in extremes)]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("part", ["trees", "forecast", "calendars"])
def test_damaged_files_are_refused_or_harmless(fitted, mixed, part, tmp_path):
    path, refused = tmp_path / "model.nkn", 0
    fitted[0].save(path)
    with read_archive(path) as (kind, state, _):
        pass
    for node, key in list(values_in(state["model"]["predictor"][part])):
        stored = node[key]
        for value in damaged(stored):
            node[key] = value
            write_archive(path, kind, state)
            try:
                model = nearkin.load(path)
            except ModelFileError:
                refused += 1
            else:
                assert np.isfinite(answers(model, mixed)).all(), key
        node[key] = stored
    assert refused > 5

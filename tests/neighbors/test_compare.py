"""The comparables grid, the columns' parts of a prediction, and their shares of novelty."""

import functools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits
from sklearn.metrics import r2_score

from nearkin import AutoKNNClassifier, AutoKNNRegressor, KNNClassifier, KNNRegressor, load

ESTIMATORS = [KNNRegressor, AutoKNNRegressor, KNNClassifier, AutoKNNClassifier]
WORDS = ["sunny", "quiet", "damp", "small", "grand", "garden", "flat", "house", "near", "park"]


def every_kind(rows, seed):
    rng = np.random.default_rng(seed)
    grades = pd.CategoricalDtype(["low", "middle", "high"], ordered=True)
    X = pd.DataFrame(
        {
            "area": np.where(rng.random(rows) < 0.1, np.nan, rng.integers(5, 15, rows) * 10),
            "sold": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(rng.integers(0, 30, rows) * 25, "D"),
            "opens": [f"{hour}:30" for hour in rng.integers(10, 16, rows)],
            "town": rng.choice(np.array(["Ely", "Rye", "Wem", None]), rows),
            "grade": pd.Series(rng.choice(grades.categories, rows), dtype=grades),
            "notes": [" ".join(rng.choice(WORDS, 2)) for _ in range(rows)],
            "blank": np.nan,
        }
    )
    y = X.area.fillna(90) + 40 * (X.town == "Ely") + 20 * X.grade.cat.codes
    y += 50 * X.notes.str.contains("grand") + rng.normal(0, 5, rows)
    return X, y


@functools.cache
def fitted(kind):
    X, y = every_kind(400, 0)
    if kind in (KNNClassifier, AutoKNNClassifier):
        y = pd.qcut(y, 3, labels=["cheap", "fair", "dear"]).astype(str)
    return kind(text=["notes"], n_jobs=1).fit(X, y), X, y


def adjustments(grid):
    return grid.filter(like="adjust_").rename(columns=lambda name: name.removeprefix("adjust_"))


def explained(model, X, label):
    if not hasattr(model, "classes_"):
        return model.predict(X)
    labels = model.predict(X) if label is None else np.full(len(X), label)
    return model.predict_proba(X)[labels[:, None] == model.classes_]


def labels_of(model):
    return [None, "fair"] if hasattr(model, "classes_") else [None]


@pytest.mark.parametrize("kind", ESTIMATORS)
@pytest.mark.parametrize("k", [1, 5, 70])
def test_the_grid_sums_to_the_prediction(kind, k):
    model, X, y = fitted(kind)
    queries = every_kind(30, k)[0]
    queries.loc[0, ["town", "notes"]] = "Unseen", "unheard words"
    for label in labels_of(model):
        grid = model.compare(queries, k, label)
        assert list(grid) == [
            *["query", "row", "id", "distance", "weight", "target"],
            *[f"adjust_{name}" for name in X],
            *["adjusted", "remainder", "prediction"],
        ]
        assert grid["query"].tolist() == np.arange(30).repeat(k).tolist()
        assert not grid.duplicated(["query", "row"]).any() and grid.notna().all(axis=None)
        weights = grid.weight.to_numpy().reshape(30, k)
        assert (weights > 0).all() and (np.diff(weights) <= 0).all()
        np.testing.assert_allclose(weights.sum(axis=1), 1)
        targets = y.to_numpy()[grid.row]
        if hasattr(model, "classes_"):
            targets = targets == (label or model.predict(queries).repeat(k))
        np.testing.assert_array_equal(grid.target, targets)
        np.testing.assert_allclose(
            grid.adjusted, targets + adjustments(grid).sum(axis=1), atol=1e-9
        )
        prediction = explained(model, queries, label).repeat(k)
        np.testing.assert_array_equal(grid.prediction, prediction)
        means = (grid.weight * grid.adjusted).groupby(grid["query"]).transform("sum")
        np.testing.assert_allclose(means + grid.remainder, prediction, atol=1e-9)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_equal_cells_adjust_by_exactly_zero(kind):
    model, X, _ = fitted(kind)
    queries = pd.concat([X[:20], every_kind(60, 1)[0]], ignore_index=True)
    grid = model.compare(queries)
    ours, theirs = queries.iloc[grid["query"]].reset_index(), X.iloc[grid.row].reset_index()
    for name, amounts in adjustments(grid).items():
        equal = (ours[name] == theirs[name]) | (ours[name].isna() & theirs[name].isna())
        assert equal.any() and (amounts[equal] == 0).all(), name
        assert name not in ("area", "notes") or (amounts[~equal] != 0).all()
    assert grid.row[:100:5].tolist() == list(range(20))  # a row is its own best comparable


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_the_columns_sum_to_the_prediction(kind):
    model, X, _ = fitted(kind)
    queries = every_kind(50, 2)[0]
    for label in labels_of(model):
        parts = model.explain_columns(queries, label)
        assert list(parts) == ["base", *X] and (parts.blank == 0).all()
        np.testing.assert_allclose(parts.sum(axis=1), explained(model, queries, label), atol=1e-9)
    assert parts.base.nunique() == 1


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_novelty_names_its_cause(kind):
    model, X, _ = fitted(kind)
    queries = X[:3].copy()
    queries.loc[0, "area"], queries.loc[1, "sold"] = 2000, pd.Timestamp("1990-01-01")
    shares = model.explain_novelty(queries)
    assert list(shares) == list(X) and (shares >= 0).all(axis=None)
    np.testing.assert_allclose(shares.sum(axis=1), 1)
    assert shares.idxmax(axis=1)[:2].tolist() == ["area", "sold"]


def curved(rows):
    """Rows, and each column's true effect."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(rows, 4)), columns=["line", "wave", "bowl", "idle"])
    X["level"] = rng.choice(list("abc"), rows)
    levels = X.level.map({"a": 0.0, "b": 2.0, "c": -1.0})
    return X, np.column_stack([3 * X.line, 2 * np.sin(2 * X.wave), X.bowl**2, 0 * X.idle, levels])


def noise(rows, size):
    return np.random.default_rng(1).normal(0, size, rows)


@pytest.mark.parametrize("kind", [KNNRegressor, AutoKNNRegressor])
def test_known_effects_are_recovered(kind):
    X, effects = curved(1200)
    model = kind(n_jobs=1).fit(X[:1000], effects[:1000].sum(axis=1) + noise(1000, 1))
    grid = model.compare(X[1000:])
    truth = effects[1000 + grid["query"]] - effects[grid.row]
    assert r2_score(truth.ravel(), adjustments(grid).to_numpy().ravel()) > 0.93
    assert grid.adjust_idle.abs().mean() < 0.1 * grid.adjust_line.abs().mean()
    parts = model.explain_columns(X[1000:]).drop(columns="base").to_numpy()
    assert r2_score((effects - effects.mean(axis=0))[1000:].ravel(), parts.ravel()) > 0.93


def test_a_dear_row_gets_larger_adjustments_if_effects_multiply():
    X, effects = curved(1200)
    prices = 1e5 * np.exp(effects.sum(axis=1) / 5)
    model = KNNRegressor().fit(X[:1000], prices[:1000] * np.exp(noise(1000, 0.1)))
    grid = model.compare(X[1000:])
    truth = prices[1000 + grid["query"]] - prices[grid.row]
    dear = grid.prediction > grid.prediction.median()
    for half in dear, ~dear:
        assert r2_score(truth[half], adjustments(grid).sum(axis=1)[half]) > 0.9


def test_an_effect_takes_its_sign_from_another_column():
    X = curved(1200)[0]
    model = KNNRegressor().fit(X[:1000], (X.line * X.wave)[:1000] + noise(1000, 0.3))
    grid = model.compare(X[1000:])
    ours, theirs = X[["line", "wave"]].to_numpy()[[1000 + grid["query"], grid.row]]
    truth = (ours - theirs) * (ours + theirs)[:, ::-1] / 2
    assert r2_score(truth, grid[["adjust_line", "adjust_wave"]]) > 0.9


def test_known_effects_on_a_probability_are_recovered():
    X, effects = curved(3200)
    chances = 1 / (1 + np.exp(-effects.sum(axis=1) / 2))
    model = KNNClassifier().fit(X[:3000], np.random.default_rng(2).random(3000) < chances[:3000])
    yes, no = (model.compare(X[3000:], label=label) for label in (True, False))
    truth = chances[3000 + yes["query"]] - chances[yes.row]
    assert r2_score(truth, adjustments(yes).sum(axis=1)) > 0.85
    np.testing.assert_allclose(no.adjusted, 1 - yes.adjusted, atol=1e-8)


def test_levels_too_many_for_a_feature_each_have_effects():
    rng = np.random.default_rng(0)
    towns, effects = rng.integers(0, 300, 3000), rng.normal(size=300)
    X = pd.DataFrame({"town": pd.Categorical(towns), "x": rng.normal(size=3000)})
    grid = KNNRegressor().fit(X, effects[towns] + noise(3000, 0.3)).compare(X[:200], 20)
    assert (
        r2_score(effects[towns[grid["query"]]] - effects[towns[grid.row]], grid.adjust_town) > 0.9
    )


def test_a_rows_own_target_stays_out_of_its_adjustments():
    X, effects = curved(300)
    X["street"] = pd.Categorical(np.arange(300) // 2)
    y = effects.sum(axis=1) + noise(150, 3).repeat(2)
    query = X[:1].assign(street=7)
    grids = [
        KNNRegressor(5).fit(X, y + 8 * sign * (X.index == 0)).compare(query, 10).set_index("row")
        for sign in (-1, 1)
    ]
    assert grids[1].adjusted[0] - grids[0].adjusted[0] == pytest.approx(16, abs=0.5)


@pytest.mark.parametrize("kind", [KNNClassifier, AutoKNNClassifier])
def test_little_remains_where_a_sure_class_and_its_comparables_agree(kind):
    X, y = load_digits(return_X_y=True)
    grid = kind(n_jobs=1).fit(X[:400], y[:400]).compare(X[400:600])
    queries = grid.groupby("query")[["target", "prediction", "remainder"]].min()
    sure = queries[(queries.target == 1) & (queries.prediction > 0.95)]
    assert len(sure) > 50 and sure.remainder.abs().quantile(0.9) < 0.08


@pytest.mark.parametrize("copies", [1, 2])
def test_a_rows_own_class_stays_out_of_the_models_part_in_its_adjustments(copies):
    X, y = load_digits(return_X_y=True)
    X, y, query = X[:300].repeat(copies, axis=0), y[:300].repeat(copies), X[300:301]
    row = KNNClassifier(6, weights="distance").fit(X, y).compare(query).row[0]
    relabelled = np.where(np.arange(len(y)) // copies == row // copies, (y[row] + 1) % 10, y)
    grids = [
        KNNClassifier(6, weights="distance").fit(X, labels).compare(query, label=y[row])
        for labels in (y, relabelled)
    ]
    assert grids[0].adjusted[0] - grids[1].adjusted[0] == pytest.approx(1, abs=0.05)


def test_a_column_without_weight_adjusts_nothing():
    X, effects = curved(300)
    model = KNNRegressor(feature_weights={"line": 0}).fit(X, effects.sum(axis=1))
    assert not model.compare(X[:9]).adjust_line.any()
    assert not model.explain_columns(X[:9]).line.any()


@pytest.mark.parametrize("kind", [KNNRegressor, AutoKNNRegressor])
def test_comparables_are_rows_of_explain_and_follow_updates(kind):
    X, effects = curved(200)
    X.index, y = [f"P{row}" for row in range(200)], effects.sum(axis=1)
    model = (KNNRegressor(5) if kind is KNNRegressor else kind()).fit(X[:150], y[:150])
    grid = model.compare(X[150:])
    both = grid.merge(model.explain(X[150:]), on=["query", "row", "id", "target"])
    assert len(both) > 0.98 * len(grid)
    np.testing.assert_allclose(both.distance_x, both.distance_y)
    model.partial_fit(X[150:], y[150:]).remove(set(grid.id[:5]))
    later = model.compare(X[150:])
    assert later.id[::5].tolist() == X.index[150:].tolist() and not later.id.isin(grid.id[:5]).any()


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("kind", ESTIMATORS)
@pytest.mark.parametrize(
    ("X", "y", "weights"),
    [
        ([[1.0, 2.0]], [3], None),
        ([[1.0, 2.0]] * 9, [0, 1, 1] * 3, None),
        ([[row, np.nan] for row in range(9)], [4] * 9, None),
        ([[row * 1e200, row % 2 * 1e-200] for row in range(9)], [0, 0, 10**15] * 3, None),
        ([[row // 3, 0.0] for row in range(9)], [0, 1, 2] * 3, [0, 1e-30, 1] * 3),
    ],
)
def test_degenerate_tables(kind, X, y, weights):
    model, queries = kind().fit(X, y, weights), np.array([X[0], [5, np.nan]])
    voters = len(y) if weights is None else np.count_nonzero(weights)
    grid = model.compare(queries, 7)
    assert len(grid) == 2 * min(7, voters) and np.isfinite(grid).all(axis=None)
    assert (grid.weight > 0).all() and not grid.duplicated(["query", "row"]).any()
    np.testing.assert_allclose(
        model.explain_columns(queries).sum(axis=1),
        explained(model, queries, None),
        atol=1e-9 * max(y),
    )
    assert model.explain_novelty(queries).sum(axis=1).round(6).isin([0, 1]).all()


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev", "cosine", "gower"])
def test_shares_of_novelty_against_plain_arithmetic(metric):
    rng = np.random.default_rng(0)
    X, queries = rng.normal(size=(50, 3)), rng.normal(size=(6, 3))
    model = KNNRegressor(4, metric=metric, scale=None).fit(X, X[:, 0])
    shares = model.explain_novelty(queries)
    distances, rows = model.kneighbors(queries)
    if metric == "cosine":
        X, queries = (rows / np.linalg.norm(rows, axis=1)[:, None] for rows in (X, queries))
    gaps = np.abs(queries[:, None] - X[rows])
    parts = {
        "manhattan": gaps,
        "gower": gaps / np.ptp(X, axis=0),
        "chebyshev": gaps == gaps.max(axis=2, keepdims=True),
    }.get(metric, gaps**2)
    expected = (parts * (distances / parts.sum(axis=2))[..., None]).sum(axis=1)
    np.testing.assert_allclose(shares, expected / expected.sum(axis=1, keepdims=True))


def test_bad_arguments_and_taken_names():
    X = pd.DataFrame({"base": [0, 1, 2, 3], "base_": [1, 0, 1, 0]})
    values, classes = KNNRegressor(2).fit(X, [1, 2, 3, 4]), KNNClassifier(2).fit(X, list("aabb"))
    assert list(values.explain_columns(X)) == ["base", "base__", "base_"]
    with pytest.raises(ValueError, match="`label` is for classifiers"):
        values.compare(X, label=1)
    with pytest.raises(ValueError, match="'c'"):
        classes.explain_columns(X, label="c")
    with pytest.raises(ValueError, match="n_neighbors must be a whole number"):
        classes.compare(X, 0)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_a_version_1_file_is_explained(kind):
    saved = Path(__file__).parents[1] / "persistence/saved"
    model, queries = load(saved / f"v1-{kind.__name__}.nkn"), pd.read_csv(saved / "queries.csv")
    grid, prediction = model.compare(queries), explained(model, queries, None)
    means = (grid.weight * grid.adjusted).groupby(grid["query"]).sum().to_numpy()
    np.testing.assert_allclose(means + grid.remainder[::5], prediction, atol=1e-9)
    np.testing.assert_allclose(model.explain_columns(queries).sum(axis=1), prediction, atol=1e-9)
    assert adjustments(grid).any(axis=None)

"""Many ties, levels, classes and gaps: the naive method's results, for near linear work."""

import tracemalloc

import naive
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nearkin
from nearkin import GreedySelector, InputError, KNNClassifier, KNNRegressor
from nearkin.neighbors import group_exclusion, ranking, rare_levels
from nearkin.neighbors import index as index
from nearkin.search import gower

KS = [8, 16]
METRICS = ["euclidean", "manhattan", "hamming", "gower", "cosine", "chebyshev"]


def levels(rng, rows, count):
    return "L" + rng.integers(0, count, rows).astype(str).astype(object)


def people(rng, rows):
    """Identifiers, large and skewed categories, and small ones."""
    return pd.DataFrame(
        {
            "postcode": levels(rng, rows, rows // 5),
            "sex": levels(rng, rows, 2),
            "name": pd.Categorical(rng.permutation(rows).astype(str)),
            "employer": np.where(rng.random(rows) < 0.5, "none", levels(rng, rows, rows // 4)),
            "school": np.where(rng.random(rows) < 0.1, None, levels(rng, rows, rows // 8)),
            "children": rng.integers(0, 3, rows),
            "income": np.where(rng.random(rows) < 0.3, np.nan, rng.normal(size=rows)),
        }
    )


def distances(table, queries, metric, **settings):
    categories = [j for j, name in enumerate(table) if table[name].dtype.kind not in "if"]
    rows = table.to_numpy()
    measure = naive.distance_function(rows, categories, metric=metric, **settings)
    return np.array([[measure(query, row) for row in rows] for query in queries.to_numpy()])


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("seed", range(30))
def test_merged_levels_follow_the_tie_rule(seed, monkeypatch):
    monkeypatch.setattr(rare_levels, "SMALL_TIE", -np.inf)
    monkeypatch.setattr(rare_levels, "BATCH_CELLS", 300)
    monkeypatch.setattr(index, "SHARED_GAPS", 2)
    monkeypatch.setattr(gower, "MIN_ROWS", 3)
    monkeypatch.setattr(gower, "MIN_QUERIES", 2)
    monkeypatch.setattr(group_exclusion, "INDEXING_COST", [20, 0.1][seed % 4 < 2])
    rng, metric = np.random.default_rng(seed), METRICS[seed % 6]
    columns = [
        ["postcode", "sex"],
        ["name"],
        ["postcode", "employer", "school"],
        ["employer", "school", "children"],
        ["postcode", "sex", "income"],
    ][seed % 5]
    table, queries = people(rng, 40)[columns], people(rng, 48)[columns][:12]
    weights, classes = rng.choice([1, 2.5], 40), np.arange(3) if rng.random() < 0.6 else None
    targets = rng.normal(size=40) if classes is None else rng.permutation(40) % 3
    groups = rng.integers(0, 6, 40) if rng.random() < 0.5 else None
    kind = KNNRegressor if classes is None else KNNClassifier
    model = kind([1, 4, 39], weights=["geometric", "triangular"], q=0.8, metric=metric)
    model.fit(table, targets, weights, groups)

    vote = {"q": 0.8, "row_weights": weights, "classes": classes}
    matrix = distances(table, table, metric)
    expected = [
        naive.leave_one_out(matrix, targets, "squared", groups, k=k, weighting=name, **vote)
        for k, name in model.loo_results_[["n_neighbors", "weights"]].to_numpy()
    ]
    assert_allclose(model.loo_results_.score, expected, atol=1e-9)
    expected = [
        naive.predict(d, targets, model.n_neighbors_, model.weights_, **vote)
        for d in distances(table, queries, metric)
    ]
    if classes is None:
        assert_allclose(model.predict(queries), expected, atol=1e-9)
    else:
        assert_allclose(model.predict_proba(queries), [p for p, _ in expected], atol=1e-9)
        assert_array_equal(model.predict(queries), [label for _, label in expected])


def test_merged_levels_follow_appended_rows(rng):
    table, values = people(rng, 1000)[["postcode", "sex"]], rng.normal(size=1000)
    model = KNNRegressor(9, q=0.8).fit(table[:800], values[:800])
    model.predict(table)
    model.partial_fit(table[800:], values[800:])
    expected = KNNRegressor(9, q=0.8).fit(table, values).predict(table)
    assert_allclose(model.predict(table[:1]), expected[:1])
    assert_allclose(model.predict(table), expected)


@pytest.mark.parametrize(
    ("estimator", "columns"),
    [
        (KNNClassifier(KS), ["postcode", "sex"]),
        (KNNRegressor(KS), ["name"]),
        (KNNRegressor(KS, metric="cosine"), ["postcode", "children"]),
        (KNNClassifier(KS, metric="hamming"), ["postcode", "employer", "school", "income"]),
        (KNNClassifier(KS, metric="gower"), ["postcode", "employer", "school"]),
        (KNNClassifier(KS, metric="gower"), ["sex", "income"]),
        (GreedySelector(KNNClassifier(KS)), ["postcode", "sex", "name"]),
    ],
)
def test_the_uniques_visited_for_a_row_do_not_grow(estimator, columns, rng, monkeypatch):
    collect, visited = ranking.collect, []

    def counted(arrays, found, *rest):
        visited.append(found.size)
        return collect(arrays, found, *rest)

    def work(rows):
        visited.clear()
        table = people(rng, rows)[columns]
        estimator.fit(table, rng.integers(0, 2, rows))
        if hasattr(estimator, "predict"):
            estimator.predict(table)
        return sum(visited) / rows

    monkeypatch.setattr(ranking, "collect", counted)
    assert work(4000) < 2 * work(1000)


@pytest.mark.parametrize("algorithm", ["auto", "brute", "kd_tree"])
@pytest.mark.parametrize("metric", ["cosine", "gower"])
@pytest.mark.parametrize("gaps", [False, True])
def test_bounds_lose_no_neighbour(metric, algorithm, gaps, rng, monkeypatch):
    table, queries = people(rng, 1500), people(rng, 2000)
    for frame in table, queries:
        frame[["u", "v"]] = rng.normal(size=(len(frame), 2))
    table = table if gaps else table.fillna({"school": "L0", "income": 0})
    weights = [1, 3, 0.1, 1, 1, 0.5, 8, 5, 1]
    model = KNNRegressor(6, q=1, metric=metric, feature_weights=weights, algorithm=algorithm)
    found, rows = model.fit(table, np.zeros(1500)).kneighbors(queries)
    some = np.r_[0, np.flatnonzero(queries.income.isna())[:2]]
    matrix = distances(table, queries.iloc[some], metric, weights=weights)
    assert_allclose(found[some], np.sort(matrix)[:, :6], atol=1e-12)
    monkeypatch.setattr(gower, "MIN_ROWS", 10**9)
    every = model.fit(table, np.zeros(1500)).kneighbors(queries[:300], 1500)
    assert_array_equal([found[:300], rows[:300]], np.array(every)[:, :, :6])


def test_cosine_needs_no_column_for_each_level(rng):
    table = people(rng, 4000)[["name", "income"]]
    model = KNNRegressor(3, q=1, metric="cosine")
    model.fit(table, np.arange(4000)).predict(table)  # compiling is not counted
    assert peak_bytes(lambda: model.fit(table, np.arange(4000)).predict(table)) < 2 * 4000**2


def test_gower_is_the_mean_over_shared_columns():
    table = pd.DataFrame({"x": [0, 10, None, 4], "c": ["a", "b", "a", None], "z": [0, 4, 1, None]})
    queries = pd.DataFrame({"x": [5, None], "c": ["a", "b"], "z": [None, None]})
    model = KNNRegressor(4, q=1, metric="gower").fit(table, range(4))
    expected = [[0.25, 0.75, 0, 0.1], [1, 0, 1, 1]]  # the last pair shares no column
    assert_allclose(model.kneighbors_graph(queries, mode="distance").toarray(), expected)


def test_the_selector_scores_gower_with_gaps_as_a_fit_does(rng):
    table, values = people(rng, 200)[["income", "school", "children"]], rng.normal(size=200)
    model = KNNRegressor([3, 9], metric="gower")
    selector = GreedySelector(model, patience=None).fit(table, values)
    scores = [model.fit(table.iloc[:, selector.order_[:n]], values).loo_score_ for n in (1, 2, 3)]
    assert_allclose(selector.scores_, scores)


class TestCosts:
    @pytest.mark.parametrize("seed", range(12))
    def test_decisions_are_those_of_the_whole_matrix(self, seed):
        rng, classes = np.random.default_rng(seed), np.arange(6)
        rows, labels = rng.integers(0, 9, (30, 1)), np.arange(30) % 6
        listed = rng.random((6, 6)) < [0.1, 0.5, 1][seed % 3]
        matrix = np.where(listed, rng.choice([0, 1e-20, 2e-20, 3, 4e4], (6, 6)), 1 - np.eye(6))
        cost = {(i, j): matrix[i, j] for i, j in np.argwhere(listed).tolist()}
        vote = {"weighting": "geometric", "q": [0.9, 1e-6][seed % 2], "classes": classes}
        model = KNNClassifier([1, 5, 12], q=vote["q"], cost=cost, criterion="error")
        model.fit(rows, labels)
        gaps = np.abs(rows - rows.T)
        scores = [
            naive.leave_one_out(gaps, labels, "error", k=k, cost=matrix, **vote) for k in (1, 5, 12)
        ]
        assert_allclose(model.loo_results_.score, scores)
        expected = [
            naive.predict(d, labels, model.n_neighbors_, cost=matrix, **vote)[1] for d in gaps
        ]
        assert_array_equal(model.predict(rows), expected)

    @pytest.mark.parametrize("criterion", ["squared", "error"])
    def test_one_cost_takes_no_matrix(self, criterion, rng, tmp_path):
        rows, labels = rng.normal(size=(3000, 2)), np.arange(3000)

        def work(count):
            model = KNNClassifier([1, 2], cost={(0, 1): 5}, criterion=criterion)
            model.fit(rows[:count], labels[:count]).save(tmp_path / "model.nkn")
            nearkin.load(tmp_path / "model.nkn").predict(rows[:10])

        work(10)  # compiling is not counted
        assert peak_bytes(lambda: work(3000)) < 3000**2
        assert (tmp_path / "model.nkn").stat().st_size < 200 * 3000

    @pytest.mark.parametrize(
        "cost",
        [
            {("rare", "a"): 5, ("rare", "b"): 5},
            {("a", "b"): 2, ("b", "rare"): 3, ("rare", "a"): 4},
            pd.DataFrame(3 - 3 * np.eye(3), ["a", "b", "rare"], ["a", "b", "rare"]),
        ],
    )
    def test_a_fold_may_lack_a_class(self, cost):
        model = KNNClassifier(1, cost=cost).fit([[0], [1]], ["a", "b"])
        assert model.predict([[0], [1]]).tolist() == ["a", "b"]

    @pytest.mark.parametrize("cost", [{("a", "bb"): 2}, {("a", "b"): 5, ("bb", "a"): 2}])
    def test_a_possible_typo_is_refused(self, cost):
        with pytest.raises(InputError, match="class 'bb'"):
            KNNClassifier(cost=cost).fit([[0], [1]], ["a", "b"])

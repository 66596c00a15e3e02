"""Seeded random tables, full of ties, gaps and categories, against the naive method."""

import naive
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nearkin import KNNClassifier, KNNRegressor
from nearkin.neighbors import group_exclusion, ranking

WEIGHTINGS = [
    "uniform",
    "geometric",
    "distance",
    "distance_squared",
    "triangular",
    "epanechnikov",
    "gaussian",
]
METRICS = ["euclidean", "manhattan", "chebyshev", "minkowski", "hamming", "gower", "cosine"]


def random_table(rng, rows, tied):
    frame = pd.DataFrame(
        rng.integers(0, 3, (rows, 2)) if tied else rng.normal(size=(rows, 2)), columns=["a", "b"]
    )
    frame["gaps"] = np.where(rng.random(rows) < 0.2, np.nan, rng.integers(0, 2, rows) * 7.5)
    frame["colour"] = rng.choice(np.array(["red", "blue", None]), rows)
    frame["constant"] = 4.0
    return frame


class Case:
    def __init__(self, seed, rows=30):
        rng = np.random.default_rng(seed)
        self.rng, tied = rng, seed % 4 != 0
        self.table, self.queries = random_table(rng, rows, tied), random_table(rng, 8, tied)
        self.queries.loc[0, "colour"] = "never seen"
        self.classify = seed % 3 != 0
        self.targets = (
            rng.permutation(np.arange(rows) % 3) if self.classify else rng.normal(size=rows)
        )
        self.row_weights = rng.choice([0, 1, 1, 2.5], rows) if rng.random() < 0.5 else np.ones(rows)
        self.groups = rng.integers(0, 9, rows) if rng.random() < 0.4 else None
        metric = METRICS[rng.integers(len(METRICS))]
        self.parameters = {
            "metric": metric,
            "p": 3 if metric == "minkowski" else None,
            "scale": ["standard", "minmax", "robust", None][rng.integers(4)],
            "feature_weights": rng.choice([0, 0.5, 1, 2], 5) + np.eye(5)[0] if seed % 2 else None,
        }
        self.vote = {"row_weights": self.row_weights}
        if self.classify:
            cost = rng.integers(1, 4, (3, 3)) * (1 - np.eye(3)) if rng.random() < 0.6 else None
            by_cost = rng.random() < 0.7
            self.parameters |= {"cost": cost, "decision": "expected_cost" if by_cost else "vote"}
            self.vote |= {"classes": np.arange(3), "cost": cost, "by_cost": by_cost}

    def fit(self, rows=slice(None), columns=slice(None), **parameters):
        parameters = self.parameters | parameters
        if parameters["feature_weights"] is not None:
            parameters["feature_weights"] = parameters["feature_weights"][columns]
        estimator = (KNNClassifier if self.classify else KNNRegressor)(**parameters)
        groups = None if self.groups is None else self.groups[rows]
        return estimator.fit(
            self.table.iloc[rows, columns], self.targets[rows], self.row_weights[rows], groups
        )

    def distances(self, queries):
        rows, given = self.table.to_numpy(), self.parameters
        measure = naive.distance_function(
            rows[self.row_weights > 0],
            [3],
            given["scale"],
            given["metric"],
            given["p"],
            given["feature_weights"],
        )
        return np.array([[measure(query, row) for row in rows] for query in queries.to_numpy()])

    def outputs(self, model):
        return (model.predict_proba if self.classify else model.predict)(self.queries)


@pytest.mark.parametrize("seed", range(84))
def test_votes_and_decisions(seed):
    case = Case(seed)
    k, weighting = int(case.rng.integers(1, 12)), WEIGHTINGS[seed % 7]
    model = case.fit(n_neighbors=k, weights=weighting, q=0.7)
    expected = [
        naive.predict(d, case.targets, k, weighting, 0.7, **case.vote)
        for d in case.distances(case.queries)
    ]
    if case.classify:
        assert_array_equal(model.predict(case.queries), [label for _, label in expected])
        expected = [chances for chances, _ in expected]
    assert_allclose(case.outputs(model), expected, atol=1e-9)


@pytest.mark.parametrize("seed", range(24))
def test_every_leave_one_out_cell(seed, monkeypatch):
    monkeypatch.setattr(group_exclusion, "INDEXING_COST", [20, 0.3][seed % 5 < 3])
    case = Case(seed, rows=20)
    criterion = ["squared", "error" if case.classify else "absolute"][seed % 2]
    ks = [1, 2, 5, np.count_nonzero(case.row_weights)]
    model = case.fit(n_neighbors=ks, weights=WEIGHTINGS, q=[0.5, 0.9], criterion=criterion)
    matrix, results = case.distances(case.table), model.loo_results_
    assert len(results) == 4 * 8
    expected = [
        naive.leave_one_out(
            matrix,
            case.targets,
            criterion,
            case.groups,
            k=line.n_neighbors,
            weighting=line.weights,
            q=line.q,
            **case.vote,
        )
        for line in results.itertuples()
    ]
    assert_allclose(results.score, expected, atol=1e-9)
    assert model.loo_score_ == pytest.approx(min(expected))


@pytest.mark.parametrize("seed", range(12))
def test_own_predictions_give_the_score(seed):
    case = Case(seed)
    model = case.fit(criterion="error" if case.classify else "squared")
    predicted = model.predict(None)
    if case.classify:
        cost = case.parameters["cost"]
        losses = (1 - np.eye(3) if cost is None else cost)[case.targets, predicted]
    else:
        losses = (predicted - case.targets) ** 2
    assert np.average(losses, weights=case.row_weights) == pytest.approx(model.loo_score_)


@pytest.mark.parametrize("seed", range(18))
def test_order_algorithm_threads_and_batches_change_nothing(seed, monkeypatch):
    case = Case(seed, rows=300)
    model = case.fit(algorithm="brute", n_jobs=1)
    outputs, labels = case.outputs(model), model.predict(case.queries)
    monkeypatch.setattr(ranking, "BATCH_CELLS", 2000)
    monkeypatch.setattr(ranking, "BLOCK_CELLS", 300)
    other = case.fit(
        case.rng.permutation(300), case.rng.permutation(5), algorithm="kd_tree", n_jobs=3
    )
    assert (other.n_neighbors_, other.q_) == (model.n_neighbors_, model.q_)
    assert_allclose(other.loo_results_.score, model.loo_results_.score, atol=1e-12)
    assert_allclose(case.outputs(other), outputs, atol=1e-12)
    assert_allclose(
        [other.predict(case.queries[i : i + 1])[0] for i in range(8)], labels, atol=1e-12
    )


@pytest.mark.parametrize("seed", range(14))
def test_explanations_add_up_to_the_prediction(seed):
    case = Case(seed)
    model = case.fit(n_neighbors=4, weights=WEIGHTINGS[seed % 7], q=0.8)
    lines = model.explain(case.queries)
    assert_array_equal(lines.target, case.targets[lines.row])
    assert_allclose(
        lines.distance, case.distances(case.queries)[lines["query"], lines.row], atol=1e-12
    )
    targets = np.eye(3)[lines.target] if case.classify else lines[["target"]].to_numpy()
    totals = pd.DataFrame(targets * lines[["weight"]].to_numpy()).groupby(lines["query"]).sum()
    assert_allclose(totals.squeeze(), case.outputs(model), atol=1e-12)
    assert (lines.groupby("query").weight.diff().dropna() <= 0).all()
    shown = case.table.iloc[lines.row].reset_index(drop=True)
    pd.testing.assert_frame_equal(lines.iloc[:, 6:], shown, check_dtype=False)


@pytest.mark.parametrize("seed", range(8))
def test_kneighbors(seed):
    case = Case(seed)
    model = case.fit(n_neighbors=5)
    for queries in case.queries, None:
        matrix = case.distances(case.table if queries is None else queries)
        matrix[:, case.row_weights == 0] = np.inf
        if queries is None:
            np.fill_diagonal(matrix, np.inf)
        distances, rows = model.kneighbors(queries)
        assert_allclose(distances, np.sort(matrix)[:, :5], atol=1e-12)
        assert_allclose(np.take_along_axis(matrix, rows, 1), distances, atol=1e-12)
        assert (np.diff(rows)[np.diff(distances) == 0] > 0).all()
        graph = model.kneighbors_graph(queries, mode="distance").toarray()
        assert_allclose(np.take_along_axis(graph, rows, 1), distances)


def test_cosine(rng):
    rows, targets, queries = (
        rng.normal(3, size=(40, 4)),
        rng.normal(size=40),
        rng.normal(size=(5, 4)),
    )
    measure = naive.distance_function(rows, scale=None, metric="cosine")
    expected = [
        naive.predict([measure(q, row) for row in rows], targets, 4, "distance") for q in queries
    ]
    model = KNNRegressor(4, weights="distance", metric="cosine", scale=None).fit(rows, targets)
    assert_allclose(model.predict(queries), expected)


def test_cosine_gives_each_level_its_own_axis():
    table = pd.DataFrame({"size": [1.0, 2.0], "colour": ["red", "blue"]})
    model = KNNRegressor(2, metric="cosine", scale=None, q=1).fit(table, [0, 1])
    assert_allclose(model.kneighbors(table[:1])[0], [[0, 1 - 2 / np.sqrt(1.5 * 4.5)]], atol=1e-12)

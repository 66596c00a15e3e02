"""`NearestNeighbors` and the graph transformers."""

import pickle

import naive
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import neighbors
from sklearn.cluster import DBSCAN, SpectralClustering
from sklearn.manifold import TSNE, Isomap
from sklearn.metrics import pairwise_distances
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import nearkin
from nearkin import (
    InputError,
    KNeighborsTransformer,
    KNNRegressor,
    NearestNeighbors,
    RadiusNeighborsTransformer,
)

KINDS = [NearestNeighbors, KNeighborsTransformer, RadiusNeighborsTransformer]


@parametrize_with_checks([kind() for kind in KINDS])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.fixture
def mixed(rng):
    return pd.DataFrame(
        {
            "key": [f"K-{n}" for n in range(60)],
            "size": np.where(rng.random(60) < 0.1, np.nan, rng.normal(size=60)),
            "colour": rng.choice(["red", "green", None], 60),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, 60), "D"),
            "title": [
                " ".join(w) for w in rng.choice(["old", "oak", "ash", "elm", "lane"], (60, 4))
            ],
        }
    )


def assert_same_graph(ours, theirs):
    assert ours.shape == theirs.shape
    assert_array_equal(ours.indptr, theirs.indptr)
    assert_array_equal(ours.indices, theirs.indices)
    assert_allclose(ours.data, theirs.data, atol=1e-7)


@pytest.mark.parametrize(
    ("metric", "more"),
    [
        ("euclidean", {}),
        ("cityblock", {}),
        ("chebyshev", {}),
        ("minkowski", {"p": 3}),
        ("cosine", {}),
        ("haversine", {}),
        ("mahalanobis", {"metric_params": {"VI": np.array([[2.0, 0.5], [0.5, 1.0]])}}),
        ("precomputed", {}),
    ],
)
def test_equals_scikit_learn(metric, more, rng):
    rows, queries = rng.uniform(-1, 1, (80, 2)), rng.uniform(-1, 1, (15, 2))
    if metric == "precomputed":
        rows, queries = pairwise_distances(rows), pairwise_distances(queries, rows)
    given = {"n_neighbors": 4, "radius": 0.3, "metric": metric, **more}
    ours = NearestNeighbors(scale=None, **given).fit(rows)
    theirs = neighbors.NearestNeighbors(algorithm="brute", **given).fit(rows)
    for asked in queries, None:
        assert_allclose(ours.kneighbors(asked), theirs.kneighbors(asked), atol=1e-7)
        found = ours.radius_neighbors(asked)
        for own, other in zip(
            found, theirs.radius_neighbors(asked, sort_results=True), strict=True
        ):
            assert (own.dtype, own.shape) == (other.dtype, other.shape)
            assert_allclose(np.concatenate(own), np.concatenate(other), atol=1e-7)
        for mode in "distance", "connectivity":
            assert_same_graph(*(m.kneighbors_graph(asked, mode=mode) for m in (ours, theirs)))
        assert_same_graph(
            *(m.radius_neighbors_graph(asked, 0.5, "distance", True) for m in (ours, theirs))
        )


@pytest.mark.parametrize("mode", ["distance", "connectivity"])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])
def test_the_transformers_equal_scikit_learns(mode, container, rng):
    rows = container(rng.normal(size=(50, 3)))
    ours = KNeighborsTransformer(3, mode=mode, scale=None)
    theirs = neighbors.KNeighborsTransformer(n_neighbors=3, mode=mode)
    assert_same_graph(ours.fit_transform(rows), theirs.fit_transform(rows))
    assert_array_equal(ours.get_feature_names_out(), theirs.get_feature_names_out())
    graphs = (
        RadiusNeighborsTransformer(1, mode=mode, scale=None).fit_transform(rows),
        neighbors.RadiusNeighborsTransformer(radius=1, mode=mode).fit_transform(rows),
    )
    assert_same_graph(*(graph.sorted_indices() for graph in graphs))


@pytest.mark.parametrize("seed", range(5))
def test_ties_and_duplicates_follow_the_oracle(seed):
    rows = np.random.default_rng(seed).integers(0, 3, (40, 3)).tolist()
    distance = naive.distance_function(rows, [1])
    matrix = np.array([[distance(a, b) for b in rows] for a in rows]).round(9)
    np.fill_diagonal(matrix, np.inf)
    search = NearestNeighbors(6, radius=1.0, categorical=[1]).fit(rows)
    distances, found = search.kneighbors()
    assert_allclose(distances, np.sort(matrix)[:, :6], atol=1e-8)
    assert_allclose(np.take_along_axis(matrix, found, 1), distances, atol=1e-8)
    assert (np.diff(found)[np.diff(distances) == 0] > 0).all()
    for line, within in zip(matrix, search.radius_neighbors(return_distance=False), strict=True):
        assert sorted(within) == np.flatnonzero(line <= 1).tolist()


def test_a_mixed_table_has_the_classic_distances(mixed):
    search = NearestNeighbors(id_column="key", text="title").fit(mixed)
    classic = KNNRegressor(5, id_column="key", text="title").fit(mixed, np.arange(60))
    assert list(search.column_kinds_.values()) == ["number", "category", "date", "text", "ignored"]
    assert_array_equal(search.ids_, mixed["key"])
    for queries in None, mixed[::-7].drop(columns="key"):
        assert_array_equal(search.kneighbors(queries), classic.kneighbors(queries))
    assert_same_graph(*(m.radius_neighbors_graph(radius=2.0) for m in (search, classic)))


@pytest.mark.parametrize("kind", KINDS)
def test_saves_and_loads_whole(kind, mixed, tmp_path):
    search = kind(3, id_column="key", text=["title"], feature_weights={"size": 2}).fit(mixed)
    search.save(tmp_path / "search.nkn")
    for other in nearkin.load(tmp_path / "search.nkn"), pickle.loads(pickle.dumps(search)):
        assert type(other) is kind
        assert other.get_params() == search.get_params()
        assert_array_equal(other.ids_, search.ids_)
        assert_array_equal(other.kneighbors(mixed), search.kneighbors(mixed))


def test_graphs_lead_into_clustering_and_embedding(rng):
    side = np.arange(80) % 2
    table = pd.DataFrame({"x": rng.normal(20 * side), "y": rng.normal(size=80), "side": side > 0})
    for steps in (
        (RadiusNeighborsTransformer(1.5), DBSCAN(1.5, metric="precomputed")),
        (
            KNeighborsTransformer(41),
            SpectralClustering(
                2, affinity="precomputed_nearest_neighbors", n_neighbors=41, random_state=0
            ),
        ),
    ):
        labels = make_pipeline(*steps).fit_predict(table)
        assert_array_equal(labels != labels[0], side)
    for last in (
        Isomap(n_neighbors=45, metric="precomputed"),
        TSNE(metric="precomputed", init="random", perplexity=14, max_iter=400, random_state=0),
    ):
        points = make_pipeline(KNeighborsTransformer(45), last).fit_transform(table)
        assert_array_equal(side[NearestNeighbors(1).fit(points).kneighbors()[1][:, 0]], side)


def test_k_and_the_radius_may_change_after_fitting():
    search = NearestNeighbors(9, scale=None, algorithm="ball_tree").fit([[0], [1], [3]])
    with pytest.raises(InputError, match="9"):
        search.kneighbors([[0]])
    search.set_params(n_neighbors=2, radius=3)
    assert search.kneighbors([[3]], return_distance=False).tolist() == [[2, 1]]
    assert search.radius_neighbors([[0]], return_distance=False)[0].tolist() == [0, 1, 2]
    assert search.radius_neighbors([[0]], np.nextafter(3, 0))[1][0].tolist() == [0, 1]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("column", [list, np.array, pd.Series, lambda v: pl.Series("town", v)])
def test_a_lone_column_of_texts(column):
    search = NearestNeighbors(1).fit(column(["Ashby", "Ashton", "Bexley", "Buxton"]))
    for other in column, list, lambda values: pd.Series(values, name="other"):
        assert search.kneighbors(other(["buxten", "Ashbey"]))[1].tolist() == [[3], [0]]


def test_names_with_a_typo_are_found(data_folder, rng):
    names = pd.read_csv(data_folder / "field" / "game-sales.csv.gz")[["Name"]].dropna()
    wanted = names["Name"].drop_duplicates().sample(500, random_state=0).tolist()
    places = rng.integers(0, list(map(len, wanted)))
    typos = [name[:at] + "x" + name[at + 1 :] for name, at in zip(wanted, places, strict=True)]
    found = NearestNeighbors(1).fit(names).kneighbors(pd.DataFrame({"Name": typos}))[1]
    assert np.mean(names["Name"].to_numpy()[found[:, 0]] == wanted) >= 0.97


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"n_neighbors": "auto"}, "whole number"),
        ({"n_neighbors": 0}, "whole number"),
        ({"radius": -1}, "at least 0"),
        ({"radius": np.nan}, "at least 0"),
        ({"metric": "auto"}, "must be one of"),
        ({"metric": ["euclidean", "manhattan"]}, "must be one of"),
        ({"feature_weights": "learn"}, "no target"),
    ],
)
def test_bad_parameters(parameters, message):
    with pytest.raises(InputError, match=message):
        NearestNeighbors(**parameters).fit([[0], [1]])


def test_a_flat_list_of_missing_texts_is_a_query():
    search = NearestNeighbors(2).fit(["Long Eaton", "Little Eaton", None, "Eaton Socon"])
    alone, beside = search.kneighbors([None]), search.kneighbors([None, "eaton"])
    assert_array_equal(alone[0], beside[0][:1])
    assert alone[1][0, 0] == 2


def test_each_query_may_have_its_own_radius():
    search = NearestNeighbors(scale=None).fit([[0], [1], [3]])
    found = search.radius_neighbors([[0], [0]], [0.5, 3], return_distance=False)
    assert [rows.tolist() for rows in found] == [[0], [0, 1, 2]]
    assert search.radius_neighbors_graph(None, [3, 0, 2]).sum(axis=1).tolist() == [[2], [0], [1]]
    with pytest.raises(InputError, match="there are 3 queries"):
        search.radius_neighbors(None, [1, 2])


def test_a_graph_need_not_store_its_diagonal(rng):
    rows = NearestNeighbors(3).fit(rng.normal(size=(20, 2)))
    search = NearestNeighbors(3, metric="precomputed").fit(rows.kneighbors_graph(mode="distance"))
    assert_array_equal(search.kneighbors(), rows.kneighbors())
    with pytest.raises(InputError, match="only 3 of the 4"):
        search.kneighbors(None, 4)

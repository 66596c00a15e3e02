import os
import subprocess
import sys
import uuid

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal

import nearkin.dask
from nearkin import AutoKNNClassifier, InputError, KNNClassifier, KNNRegressor, NeighborIndex
from nearkin.dask import ShardedIndex, ShardedModel, predict


@pytest.fixture
def mixed(rng):
    frame = pd.DataFrame(rng.integers(0, 4, (400, 2)).astype(float), columns=["a", "b"])
    frame["kind"] = rng.choice(["p", "q", None], 400)
    labels = pd.Series(np.where(frame["a"] + rng.normal(size=400) > 1.5, "high", "low"))
    frame.loc[200::7, "kind"], frame.loc[300::9, "kind"], labels[350::3] = "new", "newer", "late"
    return frame, labels


@pytest.mark.parametrize("proba", [False, True])
def test_predictions_of_frames_and_arrays(mixed, proba):
    frame, labels = mixed
    model = KNNClassifier().fit(frame, labels)
    call = model.predict_proba if proba else model.predict
    lazy = dd.from_pandas(frame[["kind", "b", "a"]].assign(row=frame.index), npartitions=4)
    result = predict(model, lazy[lazy["row"] >= 150], proba).compute()  # one partition is empty
    assert_array_equal(result, call(frame[150:]))
    assert_array_equal(result.index, frame.index[150:])

    X = frame[["a", "b"]].to_numpy()
    model.fit(X, labels)
    lazy, expected = predict(model, da.from_array(X, (150, 1)), proba), call(X)
    model.fit(X, labels[::-1])
    assert lazy.shape == expected.shape
    assert_array_equal(lazy.compute(), expected)


@pytest.mark.filterwarnings("ignore:Column .* is empty in all")
@pytest.mark.parametrize("spelled", [False, True])
def test_predictions_from_text_and_dates(rng, spelled):
    words = rng.choice(["good", "bad", "late", "parcel", "the", "came", "very", "box"], (400, 6))
    dates = pd.Series(pd.date_range("2021-03-01", periods=400, freq="17h", tz="Europe/Paris"))
    labels = (words == "good").any(axis=1) != (dates.dt.day_of_week >= 5)
    frame = pd.DataFrame({"note": list(map(" ".join, words)), "date": dates})
    if spelled:
        frame["date"] = dates.dt.strftime("%d/%m/%Y %H:%M")
    # One partition has no text, one has no dates, and one has only days that could be months.
    frame.loc[200:209, "note"], frame.loc[350:359, "date"] = None, None
    model = AutoKNNClassifier().fit(frame[:300], labels[:300])
    assert model.column_kinds_ == {"note": "text", "date": "date"}
    lazy = dd.from_pandas(frame).repartition(divisions=[0, 10, 200, 210, 350, 360, 399])
    assert_allclose(predict(model, lazy, True).compute(), model.predict_proba(frame), atol=1e-6)


@pytest.mark.parametrize("metric", ["euclidean", "chebyshev", "cosine"])
@pytest.mark.parametrize("k", [1, 12, 299])
def test_a_sharded_index_equals_one_index(rng, monkeypatch, metric, k):
    monkeypatch.setattr(nearkin.dask, "MERGED_CELLS", 0)
    monkeypatch.setattr(nearkin.dask, "MIN_QUERIES", 70)
    points, queries = rng.integers(0, 4, (300, 3)), rng.integers(0, 5, (100, 3))
    sharded = ShardedIndex(da.from_array(points, ((140, 0, 3, 157), (2, 1))), metric)
    for asked in queries, None, queries[:0]:
        assert_array_equal(sharded.query(asked, k), NeighborIndex(points, metric).query(asked, k))


def test_an_index_of_a_frame_matches_columns_by_name(mixed):
    frame = mixed[0][["a", "b"]]
    sharded = ShardedIndex(dd.from_pandas(frame, npartitions=3))
    assert_array_equal(sharded.query(frame[["b", "a"]], 3), NeighborIndex(frame).query(frame, 3))


@pytest.mark.parametrize(
    "model",
    [
        KNNClassifier(cost={("high", "low"): 3}),
        KNNClassifier(2, weights="uniform", metric="gower"),
        KNNClassifier(90, weights="triangular", class_weight={"low": 2}),
        KNNRegressor(weights="distance_squared"),
    ],
    ids=repr,
)
@pytest.mark.parametrize("jitter", [0, 0.3])
def test_a_sharded_vote_equals_one_machine_with_all_rows(rng, mixed, model, jitter):
    frame, y = mixed
    frame["constant_at_first"] = np.where(frame.index < 250, 5, rng.integers(0, 9, 400))
    frame["a"] += jitter * rng.normal(size=400)
    y = y if isinstance(model, KNNClassifier) else frame["a"] + rng.normal(size=400)
    weights = pd.Series(rng.integers(1, 4, 400)).mask(frame.index.isin(range(160, 240)), 0)
    model.fit(frame[:100], y[:100], weights[:100])
    sharded = ShardedModel(model, *(dd.from_pandas(part, 5) for part in (frame, y, weights)))
    model.partial_fit(frame[100:], y[100:], sample_weight=weights[100:])
    if isinstance(model, KNNClassifier):
        assert_allclose(sharded.predict_proba(frame), model.predict_proba(frame), atol=1e-12)
        assert_array_equal(sharded.predict(frame), model.predict(frame))
    else:
        assert_allclose(sharded.predict(frame), model.predict(frame))


def test_balanced_classes_count_every_shard(rng):
    X, y = rng.integers(0, 5, (300, 2)), np.arange(300) % 100 > np.arange(300) // 4
    model = KNNClassifier(7, q=0.9, scale=None, class_weight="balanced").fit(X[::9], y[::9])
    sharded = ShardedModel(model, da.from_array(X, 70), da.from_array(y, 200))
    assert_allclose(sharded.predict_proba(X), model.fit(X, y).predict_proba(X))


def test_bad_input_is_named(mixed):
    frame, labels = mixed
    model, lazy = KNNClassifier().fit(frame, labels), dd.from_pandas(frame, 3)
    with pytest.raises(InputError, match="Dask frame"):
        predict(model, frame)
    with pytest.raises(InputError, match="lacks these columns: 'kind'"):
        predict(model, lazy[["a", "b"]])
    with pytest.raises(InputError, match="same rows and partitions"):
        ShardedModel(model, lazy, dd.from_pandas(labels, 2))
    with pytest.raises(InputError, match=r"block 1.*row 0"):
        ShardedIndex(da.from_array(np.array([[1], [np.nan]]), 1))
    with pytest.raises(InputError, match="more than the 3 rows"):
        ShardedIndex(da.ones((4, 2), chunks=2)).query(k=4)
    for metric in "inner_product", "mahalanobis", "precomputed":
        with pytest.raises(InputError, match="metric must be one of"):
            ShardedIndex(da.ones((4, 2), chunks=2), metric)


def test_an_absent_extra_says_how_to_install_it():
    code = "import sys; sys.modules['dask'] = None; import nearkin.dask"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert 'pip install ".[dask]"' in result.stderr


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        yield client


@pytest.fixture(params=["threads", "cluster"])
def scheduler(request):
    if request.param == "cluster":
        request.getfixturevalue("client")
    return request.param


FEATURES = ["a", "b"]
SHOPS = dd.from_pandas(pd.DataFrame({"shop": range(20), "size": range(20)}), 4)
STEPS = {
    "read": lambda d: d,
    "filter": lambda d: d[(d["b"] > 0) & (d["id"] >= 100)],  # leaves empty partitions
    "repartition": lambda d: d.repartition(npartitions=3),
    "merge": lambda d: d.merge(SHOPS, on="shop"),
    "merge, filter": lambda d: d.merge(SHOPS, on="shop").query("size > 3"),
    "set_index": lambda d: d.set_index("shop"),
    "sort_values": lambda d: d.sort_values("shop"),
    "shuffle": lambda d: d.shuffle("shop"),
}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """A table, and the folder that holds it as eight Parquet files."""
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("parquet")
    table = pd.DataFrame(rng.normal(size=(400, 3)), columns=[*FEATURES, "y"])
    table = table.assign(w=rng.random(400), shop=rng.integers(0, 20, 400), id=range(400))
    dd.from_pandas(table, 8).to_parquet(folder)
    return table, folder


def fitted(table, k=3):
    return KNNRegressor(k, q=1, scale=None).fit(table[FEATURES], table["y"], table["w"])


@pytest.mark.parametrize("step", STEPS)
def test_rows_keep_their_targets_and_weights(stored, scheduler, step):
    table, d = stored[0], STEPS[step](dd.read_parquet(stored[1]))
    sharded = ShardedModel(fitted(table[:20]), d[FEATURES], d["y"], d["w"])
    expected = fitted(table.iloc[d["id"].compute()]).predict(table)
    assert_allclose(sharded.predict(table), expected)


@pytest.mark.parametrize("step", STEPS)
def test_predictions_and_row_numbers_belong_to_their_rows(stored, scheduler, step):
    table, d = stored[0], STEPS[step](dd.read_parquet(stored[1]))
    both = d.assign(said=predict(fitted(table, 1), d[FEATURES]))[["y", "said"]].compute()
    assert_allclose(both["said"], both["y"])

    points = d[FEATURES]
    if scheduler == "threads" and step not in ("read", "filter", "repartition"):
        with pytest.raises(InputError, match=r"points come from a merge.*persist"):
            ShardedIndex(points)
        with pytest.raises(InputError, match=r"queries come from a merge.*persist"):
            ShardedIndex(da.ones((4, 2))).query(points)
        points = points.persist()
    rows = points.compute()
    assert_array_equal(ShardedIndex(points).query(rows)[1][:, 0], np.arange(len(rows)))


def test_a_sort_without_ties_has_one_order(stored):
    table, d = stored[0], dd.read_parquet(stored[1])
    rows = table.sort_values("y")[FEATURES]
    index = ShardedIndex(d.set_index("y")[FEATURES])
    assert_array_equal(index.query(rows)[1][:, 0], np.arange(400))
    assert_array_equal(index.query(d[FEATURES].sort_values("a"))[1][:, 0], np.argsort(rows["a"]))
    X, y = d[[*FEATURES, "w"]].set_index("w"), d[["y", "w"]].set_index("w")["y"]
    X, y = X.repartition(npartitions=1), y.repartition(npartitions=1)
    assert_allclose(ShardedModel(fitted(table, 1), X, y).predict(table), table["y"])


@pytest.mark.parametrize("method", ["disk", "tasks"])
def test_rows_that_may_have_parted_are_refused(stored, method):
    table, model = stored[0], fitted(stored[0])
    with dask.config.set({"dataframe.shuffle.method": method}):
        d = dd.from_pandas(table, 4)
        merged = d.merge(SHOPS, on="shop")
        arrays = [part.to_dask_array(lengths=True) for part in (merged[FEATURES], merged["y"])]
        for X, y, cause in [
            (*arrays, "separate shuffles"),
            (d[[*FEATURES, "shop"]].merge(SHOPS, on="shop"), merged["y"], "separate shuffles"),
            (d.map_partitions(lambda part: part[::-1]), d["y"], "indexes differ"),
            (d[d["a"] > 0], d["y"], "a partition has 100 rows for"),
        ]:
            with pytest.raises(InputError, match=cause):
                ShardedModel(model, X, y)
        # A shuffle that only feeds a look-up moves no row.
        weights = d["shop"].map(
            d["shop"].value_counts().repartition(npartitions=1), meta=("w", int)
        )
        expected = fitted(table.assign(w=table["shop"].map(table["shop"].value_counts())))
        assert_allclose(
            ShardedModel(model, d, d["y"], weights).predict(table), expected.predict(table)
        )


def test_each_worker_gets_the_model_once(client, rng):
    class Stamped(KNNRegressor):
        def __setstate__(self, state):
            super().__setstate__(state | {"stamp": uuid.uuid4().int % 2**40})

        def predict(self, X):
            return np.full(len(X), getattr(self, "stamp", 0))

    X = rng.normal(size=(60, 2))
    model = Stamped(3, q=1).fit(X, X[:, 0])
    for table in da.from_array(X, (3, 2)), dd.from_pandas(pd.DataFrame(X), 20):
        assert 0 < len(np.unique(predict(model, table).compute())) <= 2


def test_results_survive_a_worker_that_dies_midway(client, rng, tmp_path):
    X, queries = rng.integers(0, 9, (2000, 3)).astype(float), rng.normal(4, 2, (600, 3)).round()
    y, fuse = X[:, 0] + rng.normal(size=2000), tmp_path / "fuse"

    def die_once(value):
        try:
            fuse.unlink()
        except FileNotFoundError:
            return value
        os._exit(1)

    def weights(distances):
        return die_once(1 / (1 + distances))

    model = KNNRegressor(9, weights=weights, scale=None).fit(X, y)
    expected, neighbors = model.predict(queries), NeighborIndex(X).query(queries, 5)
    rows = da.from_array(X, (300, 3))
    index, sharded = ShardedIndex(rows), ShardedModel(model, rows, da.from_array(y, 300))
    jobs = [
        (lambda: predict(model, da.from_array(queries, (50, 3))).compute(), expected),
        (lambda: sharded.predict(queries), expected),
        (lambda: index.query(da.from_array(queries).map_blocks(die_once, meta=X), 5), neighbors),
    ]
    for job, right in jobs:
        fuse.touch()
        assert_allclose(job(), right, rtol=1e-12)
        assert not fuse.exists()

"""A change to a model is atomic for the threads that use it."""

import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal, assert_equal

import nearkin
from nearkin import InputError, KNNClassifier, KNNRegressor, NeighborIndex

OLD = pd.DataFrame({"x": [0.0, 1, 2, 3, 4, 5], "c": list("uvuvuv")})
NEW = pd.DataFrame({"x": [0.4, 9.0], "c": ["late", "u"]})


def classifier():
    return KNNClassifier(2, weights="uniform").fit(OLD, list("mmzzmz"))


def regressor():
    return KNNRegressor(2, weights="uniform").fit(OLD, range(6))


def index():
    return NeighborIndex(OLD[["x"]])


def pickled(model, _):
    copy = pickle.loads(pickle.dumps(model))
    return copy.classes_, copy.predict_proba(NEW)


def saved(model, folder):
    model.save(folder / "model.nkn")
    return nearkin.load(folder / "model.nkn").loo_score_


CHANGES = {
    classifier: lambda model: model.partial_fit(NEW, ["a", "z"]),
    regressor: lambda model: model.fit(pd.concat([NEW, OLD])[["c", "x"]], np.arange(8) ** 2),
    index: lambda model: model.add(NEW[["x"]]),
}


@pytest.mark.parametrize(
    ("make", "call"),
    [
        (classifier, lambda model, _: model.predict(NEW)),
        (classifier, lambda model, _: model.predict_proba(NEW)),
        (classifier, lambda model, _: model.novelty(NEW)),
        (classifier, lambda model, _: model.explain(NEW).to_dict("list")),
        (classifier, lambda model, _: model.kneighbors(NEW)),
        (classifier, lambda model, _: model.kneighbors_graph().toarray()),
        (classifier, lambda model, _: model.loo_score_),
        (classifier, pickled),
        (classifier, saved),
        (regressor, lambda model, _: model.predict_interval(NEW)),
        (index, lambda model, _: model.query(k=2)),
        (index, lambda model, _: model.query_radius(None, 1)),
    ],
)
def test_a_change_at_any_point_of_a_call(make, call, tmp_path):
    """The change is made from a trace function, where a switch of threads could make it."""
    changed = make()
    CHANGES[make](changed)
    before, after = (pickle.dumps(call(model, tmp_path)) for model in (make(), changed))
    assert before != after

    def interrupted(step):
        model, steps = make(), 0

        def trace(frame, *_):
            nonlocal steps
            if "nearkin" not in frame.f_code.co_filename or frame.f_code.co_name.startswith("<"):
                return
            if steps == step:
                CHANGES[make](model)
            steps += 1

        sys.settrace(trace)
        try:
            result = call(model, tmp_path)
        finally:
            sys.settrace(None)
        return model, result, steps

    steps = interrupted(-1)[2]
    for step in np.unique(np.geomspace(1, steps, 25).astype(int) - 1):
        model, result, _ = interrupted(step)
        try:
            assert_equal(result, pickle.loads(before))
        except AssertionError:
            assert_equal(result, pickle.loads(after))
        assert_equal(call(model, tmp_path), pickle.loads(after))


def test_writers_lose_no_rows_while_others_read():
    model, points = KNNRegressor(1, scale=None, q=1), NeighborIndex([[-1.0]])

    def write(row):
        model.partial_fit([[row]], [row])
        points.add([[row]])
        assert model.predict([[row]]) == row
        assert points.query([[row]])[0] == 0

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(write, range(200)))
    finally:
        sys.setswitchinterval(interval)
    assert model.n_samples_fit_ == len(points) - 1 == 200


@pytest.mark.parametrize("searched", [False, True])
@pytest.mark.parametrize(
    ("table", "labels", "message"),
    [
        (NEW, ["a", None], "y is missing"),
        (NEW.assign(x=1e305), ["a", "z"], "too large to measure"),
        (NEW, ["a"], "2 rows, but the target y has 1"),
    ],
)
def test_a_failed_partial_fit_changes_nothing(table, labels, message, searched):
    model = classifier()
    if searched:
        model.predict(NEW)
    with pytest.raises(InputError, match=message):
        model.partial_fit(table, labels)
    assert_array_equal(model.predict_proba(NEW), classifier().predict_proba(NEW))
    assert model.n_samples_fit_ == len(OLD)

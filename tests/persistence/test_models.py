"""Model files: whole or refused, whatever has happened to them."""

import contextlib
import io
import json
import pickle
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nearkin
from nearkin import InputError, ModelFileError
from nearkin.persistence.archive import read_archive, write_archive

SAVED = Path(__file__).parent / "saved"
KINDS = ["KNNClassifier", "KNNRegressor", "AutoKNNClassifier", "AutoKNNRegressor", "NeighborIndex"]


def answers(model):
    """Numbers that depend on every part of a saved object."""
    queries = pd.read_csv(SAVED / "queries.csv", parse_dates=["day"])
    if isinstance(model, nearkin.NeighborIndex):
        return np.hstack(model.query(queries[["count", "size"]].fillna(0), 3))
    if hasattr(model, "classes_"):
        outputs = model.predict_proba(queries), model.predict(queries) == "low"
    else:
        outputs = model.predict(queries), model.predict_interval(queries)
    return np.column_stack([*outputs, model.novelty(queries)])


def entries(kind):
    with zipfile.ZipFile(SAVED / f"v1-{kind}.nkn") as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write(path, contents, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in contents.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize("kind", KINDS)
def test_format_version_1_opens_whole(kind, tmp_path):
    model = nearkin.load(SAVED / f"v1-{kind}.nkn")
    assert type(model).__name__ == kind
    expected = json.loads((SAVED / "v1-answers.json").read_text())[kind]
    # Auto models compute in float32, whose last bits depend on the CPU.
    assert_allclose(answers(model), expected, atol=1e-3 if "Auto" in kind else 1e-9)
    model.save(tmp_path / "again.nkn")
    assert_array_equal(answers(nearkin.load(tmp_path / "again.nkn")), answers(model))


@pytest.mark.parametrize("kind", KINDS[:-1])
def test_format_version_2_opens_whole(kind):
    """These models have every column kind and ids, and the Auto ones trees and forecasts."""
    model, queries = nearkin.load(SAVED / f"v2-{kind}.nkn"), pd.read_csv(SAVED / "v2-queries.csv")
    expected = json.loads((SAVED / "v2-answers.json").read_text())[kind]
    outputs = model.predict_proba if hasattr(model, "classes_") else model.predict_interval
    assert_allclose(outputs(queries), expected, atol=1e-3 if "Auto" in kind else 1e-6)
    assert model.ids_[-1] == "R159"


def answers_of_version_3(name, model):
    """Its name says what each file adds to the earlier formats."""
    queries = pd.read_csv(SAVED / "v2-queries.csv")
    if name.startswith(("sparse", "index")):
        queries = np.sin(np.arange(40.0)).reshape(8, 5).clip(0)
    if isinstance(model, nearkin.NeighborIndex):
        return np.hstack(model.query(queries, 3))
    if isinstance(model, nearkin.KNNOutlierDetector):
        return np.column_stack([model.decision_function(queries), model.explain_novelty(queries)])
    if not hasattr(model, "predict"):
        return np.hstack(model.kneighbors(queries))
    if hasattr(model, "classes_"):
        chances = model.predict_proba(queries)
        return np.hstack(chances) if isinstance(chances, list) else chances
    return model.predict_interval(queries)


@pytest.mark.parametrize("name", json.loads((SAVED / "v3-answers.json").read_text()))
def test_format_version_3_opens_whole(name):
    expected = json.loads((SAVED / "v3-answers.json").read_text())[name]
    found = answers_of_version_3(name, nearkin.load(SAVED / f"v3-{name}.nkn"))
    assert_allclose(found, expected, atol=1e-3 if name == "auto" else 1e-6)


def test_a_matrix_of_costs_in_format_version_1():
    model = nearkin.load(SAVED / "v1-KNNClassifier.nkn")
    high, low = (model.classes_.tolist().index(label) for label in ("high", "low"))
    assert model.model_.decision.cost.unusual() == [(high, low, 3)]


def test_scores_and_parameters_are_kept():
    model = nearkin.load(SAVED / "v1-KNNClassifier.nkn")
    assert model.cost == {("high", "low"): 3}
    assert model.loo_score_ == pytest.approx(model.loo_results_.score.min())
    assert len(model.loo_results_) == 6


@pytest.mark.parametrize("kind", KINDS)
def test_damaged_bytes_give_an_error_or_an_equal_model(kind, tmp_path, rng):
    whole, path = (SAVED / f"v1-{kind}.nkn").read_bytes(), tmp_path / "model.nkn"
    expected, refused = answers(nearkin.load(SAVED / f"v1-{kind}.nkn")), 0
    for turn in range(150):
        damaged, at = bytearray(whole), rng.integers(len(whole))
        if turn % 3:
            damaged[at] ^= 1 << rng.integers(8)
        else:
            del damaged[at : at + rng.choice([1, len(whole)])]
        path.write_bytes(damaged)
        try:
            assert_array_equal(answers(nearkin.load(path)), expected)
        except ModelFileError:
            refused += 1
    assert refused > 100


def places(node):
    """Every (container, key) in a JSON value."""
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


NUMBERS = [np.nan, np.inf, -np.inf, 1e308, -1e308, 1e150, 1e30, 1e-30, 5e-324, 0.0, -1.0, 0.5]
WHOLE_NUMBERS = [-1, 0, 1, 3, 10**9, 2**63 - 1]


def mutations(value, rng):
    """What a faulty writer could have stored instead."""
    if not isinstance(value, np.ndarray):
        numbers = NUMBERS if type(value) is float else WHOLE_NUMBERS if type(value) is int else []
        return [None, -1, 0.5, "text", [], {}, True, False, *numbers]
    found = [value[1:], value[None], value.astype(str), value[::-1]]
    for number in {"f": NUMBERS, "i": WHOLE_NUMBERS}.get(value.dtype.kind, []) * bool(value.size):
        for place in rng.integers(value.size), slice(None):
            found.append(value.copy())
            found[-1].flat[place] = np.array(number).astype(value.dtype)
    return found


def check_answers(model):
    found = answers(model)
    if isinstance(model, nearkin.NeighborIndex):
        assert (found >= 0).all()  # any finite points are valid, so a distance may overflow
        return
    assert np.isfinite(found).all()
    assert ((found[:, -1] >= 0) & (found[:, -1] <= 1)).all()
    if hasattr(model, "classes_"):
        assert (found[:, :-2] >= 0).all()
        assert_allclose(found[:, :-2].sum(axis=1), 1, atol=1e-4)
    else:
        assert (found[:, 1] <= found[:, 2]).all()


def mutated_files(name, path, rng, each):
    """Write the model again for `each` mutations of every stored value. Yields what changed."""
    nearkin.load(SAVED / f"{name}.nkn").save(path)
    with read_archive(path) as (kind, state, _):
        pass
    for node, key in list(places(state)):
        stored, options = node[key], mutations(node[key], rng)
        for option in rng.permutation(len(options))[: each * (1 + 3 * (len(options) > 8))]:
            node[key] = options[option]
            write_archive(path, kind, state)
            yield key, option
        node[key] = stored


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:X :UserWarning")
@pytest.mark.parametrize("kind", KINDS)
def test_impossible_values_are_refused(kind, tmp_path, rng):
    """The checksums hold, so only the checks of the values stand in the way."""
    for key, option in mutated_files(f"v1-{kind}", tmp_path / "model.nkn", rng, each=1):
        try:
            model = nearkin.load(tmp_path / "model.nkn")
        except ModelFileError:
            continue
        try:
            check_answers(model)
        except InputError as error:  # a column may now have another name or kind than the queries'
            assert "olumn" in str(error) or key == "groups", (key, option)  # or one group is left


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::UserWarning")
@pytest.mark.parametrize(
    "name",
    ["outliers", "values", "labels-by-radius", "sparse", "index-sparse", "index-mahalanobis"],
)
def test_impossible_values_of_version_3_are_refused(name, tmp_path, rng):
    for key, option in mutated_files(f"v3-{name}", tmp_path / "model.nkn", rng, each=1):
        with contextlib.suppress(InputError):
            found = answers_of_version_3(name, nearkin.load(tmp_path / "model.nkn"))
            assert not np.isnan(found).any(), (key, option)


@pytest.mark.parametrize(
    "content", [b"", b"a,b\n1,2\n", pickle.dumps([1]), b"PK\x05\x06" + bytes(18)]
)
def test_foreign_files(content, tmp_path):
    (tmp_path / "other").write_bytes(content)
    with pytest.raises(ModelFileError, match="not a nearkin model file"):
        nearkin.load(tmp_path / "other")


def test_a_newer_format(tmp_path):
    path = write(tmp_path / "model.nkn", {"nearkin.json": '{"format": 4}'})
    with pytest.raises(ModelFileError, match=r"version 4.*Upgrade"):
        nearkin.load(path)


def test_huge_or_pickled_arrays_are_refused_unread(tmp_path):
    def npy(descr, shape, body=b""):
        stream = io.BytesIO()
        np.lib.format.write_array_header_1_0(
            stream, {"descr": descr, "fortran_order": False, "shape": shape}
        )
        return stream.getvalue() + body

    cases = [
        (npy("<f8", (10**9, 10)), zipfile.ZIP_STORED),
        (npy("<f8", (3 * 10**6,), bytes(24 * 10**6)), zipfile.ZIP_DEFLATED),
        (npy("|O", (1,), pickle.dumps(0)[:8].ljust(8)), zipfile.ZIP_STORED),
    ]
    for array, compression in cases:
        path = write(
            tmp_path / "model.nkn", entries("KNNRegressor") | {"0.npy": array}, compression
        )
        tracemalloc.start()
        with pytest.raises(ModelFileError):
            nearkin.load(path)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 10**7


@pytest.mark.parametrize(
    "labels",
    [
        [True, False],
        [1.0, 3.0],
        ["é", "=1"],
        np.array(["b", "a"], object),
        np.array([5, 1], "u1"),
        np.array(["2020", "2021"], "M8[D]"),
    ],
)
def test_labels_keep_their_type(labels, tmp_path):
    model = nearkin.KNNClassifier().fit([[0], [1]], labels)
    model.save(tmp_path / "model.nkn")
    assert_array_equal(nearkin.load(tmp_path / "model.nkn").classes_, model.classes_, strict=True)


def test_a_failed_save_leaves_the_earlier_file(tmp_path, monkeypatch):
    path = tmp_path / "model.nkn"
    path.write_bytes(b"earlier")
    with pytest.raises(InputError, match="weights function"):
        nearkin.KNNRegressor(1, weights=np.ones_like).fit([[0], [1]], [0, 1]).save(path)

    def full_disk(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(np, "save", full_disk)
    with pytest.raises(OSError, match=r"No space.*model\.nkn"):
        nearkin.KNNRegressor().fit([[0], [1]], [0, 1]).save(path)
    assert [(each.name, each.read_bytes()) for each in tmp_path.iterdir()] == [
        ("model.nkn", b"earlier")
    ]

"""Model files: whole or refused, whatever has happened to them."""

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
from nearkin.storage.archive import read_archive, write_archive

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


def slots(node):
    """Every (container, key) in a JSON value."""
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from slots(node[key])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("kind", KINDS)
def test_inconsistent_contents_never_crash(kind, tmp_path, rng):
    """Files from a faulty writer: the checksums hold, but the parts do not fit together."""
    refused = 0
    for turn in range(200):
        with read_archive(SAVED / f"v1-{kind}.nkn") as (_, state):
            pass
        places = list(slots(state))
        arrays = [(node, key) for node, key in places if isinstance(node[key], np.ndarray)]
        node, key = (arrays if turn % 2 else places)[
            rng.integers(len(arrays if turn % 2 else places))
        ]
        if turn % 2:
            array = node[key].copy()
            if array.dtype.kind in "fi":
                array.flat[rng.integers(array.size)] = rng.choice([-1, 0, 3, 10**9])
            node[key] = [array, array, array[1:], array[None], array.astype(str)][rng.integers(5)]
        else:
            node[key] = [None, -1, 0, 10**12, 0.5, "text", [], {}, True, float("nan")][
                rng.integers(10)
            ]
        write_archive(tmp_path / "model.nkn", kind, state)
        try:
            answers(nearkin.load(tmp_path / "model.nkn"))
        except InputError:
            refused += 1
    assert refused > 80


@pytest.mark.parametrize(
    "content", [b"", b"a,b\n1,2\n", pickle.dumps([1]), b"PK\x05\x06" + bytes(18)]
)
def test_foreign_files(content, tmp_path):
    (tmp_path / "other").write_bytes(content)
    with pytest.raises(ModelFileError, match="not a nearkin model file"):
        nearkin.load(tmp_path / "other")


def test_a_newer_format(tmp_path):
    path = write(tmp_path / "model.nkn", {"nearkin.json": '{"format": 3}'})
    with pytest.raises(ModelFileError, match=r"version 3.*Upgrade"):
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

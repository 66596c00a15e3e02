"""LIBSVM and sparse ARFF files are unscaled at any width, and wide ones stay sparse."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import nearkin, refusal
from numpy.testing import assert_allclose
from scipy.sparse import csr_array
from sklearn.datasets import dump_svmlight_file

from nearkin import KNNRegressor, load
from nearkin.files.tables import read_table

COLUMNS = 12


def examples(seed, rows=60):
    rng = np.random.default_rng(seed)
    X = rng.integers(1, 50, (rows, COLUMNS)) * (rng.random((rows, COLUMNS)) < 0.4)
    X[:, 0] *= 100  # which scaling would undo
    return X, (X[:, :4].sum(axis=1) + rng.normal(size=rows)).round(2)


def write(form, path, X, y, width, order=1):
    """The columns are spread over the width. `order` -1 reverses an ARFF file's attributes."""
    places = np.linspace(0, width - 1, COLUMNS).astype(int)
    pairs = [{places[j]: row[j] for j in np.flatnonzero(row)} for row in X]
    if form == "LIBSVM":
        lines = [
            " ".join([str(label), *(f"{j + 1}:{v}" for j, v in row.items())])
            for row, label in zip(pairs, y, strict=True)
        ]
    else:
        names = ["label", *(f"w{j}" for j in range(width))][::order]
        at = {name: j for j, name in enumerate(names)}
        lines = ["@relation words", *(f"@attribute {name} numeric" for name in names), "@data"]
        for row, label in zip(pairs, y, strict=True):
            cells = {at["label"]: label} | {at[f"w{j}"]: v for j, v in row.items()}
            lines.append("{" + ",".join(f"{j} {v}" for j, v in sorted(cells.items())) + "}")
    Path(path).write_text("\n".join(lines) + "\n")


WIDE = [("LIBSVM", 50_000_000), ("ARFF", 2100)]


@pytest.mark.parametrize(("form", "width"), [("LIBSVM", 12), ("ARFF", 12), *WIDE])
def test_a_file_equals_unscaled_rows_at_any_width(form, width):
    (X, y), (queries, truth) = examples(0), examples(1, 20)
    write(form, "train", X, y, width)
    write(form, "test", queries, truth, width, order=-1)
    method = " --method classic" * (width == 12)
    assert nearkin(f"fit train --target label --json{method}").json["features"] == width
    expected = KNNRegressor(scale=None).fit(X, y)
    found = nearkin("predict train.nkn test --interval 0.9").table
    assert_allclose(found["prediction"], expected.predict(queries))
    assert_allclose(found[["lower", "upper"]], expected.predict_interval(queries))
    scores = nearkin(f"evaluate train --target label --test test --json{method}").json
    assert scores["mae"] == pytest.approx(np.abs(expected.predict(queries) - truth).mean())
    case = nearkin("explain train.nkn test --row 3 --json").json
    assert case["neighbors"][0]["row"] == expected.kneighbors(queries[2:3])[1][0, 0] + 1
    nearkin("update train.nkn --add test --refit")
    expected.fit(np.r_[X, queries], np.r_[y, truth])
    assert_allclose(load("train.nkn").predict(None), expected.predict(None))


@pytest.mark.parametrize(("form", "width"), WIDE)
def test_a_wide_file_in_the_other_commands(form, width):
    X, y = examples(0)
    write(form, "train", X, y, width)
    assert nearkin("inspect train --json").json["sparse"]["columns"] >= width
    assert "sparse columns with" in nearkin("inspect train").out
    assert "no effect" in nearkin("fit train --target label --scale minmax --metric cosine").err
    assert f"{width:,} features" in nearkin("inspect train.nkn").out
    assert "Weight" in nearkin("explain train.nkn train --row 1").out
    done = nearkin("evaluate train --target label --report page.html --predictions held.csv")
    assert done.out.startswith("Classic method") and len(read_table("held.csv")) == len(y)
    assert "sparse input" in refusal("compare train.nkn train")
    assert "--reasons" in refusal("predict train.nkn train --reasons 2")
    assert f"must be {form}" in refusal("predict train.nkn loans.csv")
    assert "too wide" in refusal("fit train --target label --feature-weights learn")
    assert "'euclidean'" in refusal("fit train --target label --metric gower")


@pytest.mark.parametrize("width", [12, 50_000_000])
def test_queries_may_have_fewer_or_more_columns(width):
    X, y = examples(0)
    write("LIBSVM", "train", X, y, width)
    nearkin("fit train --target label -k 3")
    expected = KNNRegressor(3, scale=None).fit(X, y).predict(np.eye(1, COLUMNS) * 900)
    for line in "0 1:900", "0 0:5 1:900 90000000:7":
        Path("test").write_text(line + "\n")
        assert_allclose(nearkin("predict train.nkn test").table["prediction"], expected)


def test_arff_queries_may_lack_the_target_and_other_attributes():
    X, y = examples(0)
    write("ARFF", "train", X, y, 2100)
    nearkin("fit train --target label -k 3")
    header = "@relation r\n@attribute new numeric\n@attribute {} numeric\n@data\n"
    Path("test").write_text(header.format("w0") + "{0 3,1 900}\n3,900\n")
    expected = KNNRegressor(3, scale=None).fit(X, y).predict(np.eye(1, COLUMNS) * 900)
    assert_allclose(nearkin("predict train.nkn test").table["prediction"], expected.repeat(2))
    Path("test").write_text(header.format("w0") + "{1 ?}\n")
    assert "line 5: attribute 1 holds '?'" in refusal("predict train.nkn test")
    Path("test").write_text(header.format("other") + "{1 2}\n")
    assert "none of the model's" in refusal("predict train.nkn test")


def test_the_other_attributes_of_a_wide_arff_file():
    words = [f"@attribute w{j} {{0,1}}" for j in range(2001)]
    others = ["@attribute kind {a,b}", "@attribute mood {x,y,z}"]
    header = ["@relation r", "@attribute name string", *words, *others, "@data"]
    rows = [f"{{0 n{j},{1 + j % 2} 1,{9 + j} 1{',2002 b' * (j % 2)}}}" for j in range(10)]
    Path("train").write_text("\n".join(header + rows))
    assert "features are numbers: 'mood'." in nearkin("fit train --target kind --id name").err
    assert nearkin("predict train.nkn train").table["prediction"].tolist() == list("ab" * 5)
    assert nearkin("explain train.nkn train --id n3 --json").json["neighbors"][0]["id"] == "n3"


@pytest.mark.parametrize(("width", "stays_sparse"), [(2000, False), (2001, True)])
def test_the_width_from_which_a_file_stays_sparse(width, stays_sparse):
    Path("train").write_text(f"1 1:1\n2 {width}:1\n")
    assert (read_table("train", sparse=True).matrix is not None) == stays_sparse
    assert read_table("train").frame.shape == (2, width + 1)


@pytest.mark.parametrize(("start", "end"), [("\ufeff", "\r\n"), ("", "\r")])
def test_libsvm_from_other_systems(start, end):
    Path("train").write_bytes(f"{start}1 1:3{end}2 9000:4{end}".encode())
    assert read_table("train", sparse=True).matrix.sum(axis=1).tolist() == [3, 4]


@pytest.mark.parametrize("metric", ["jaccard", "mahalanobis", "haversine", "l1"])
def test_the_further_metrics_as_flags(metric):
    X, y = examples(0)
    X = X[:, 1:3] / 50
    np.savetxt("train", np.c_[X, y], "%g", ",", header="a,b,label", comments="")
    nearkin(f"fit train --target label --metric {metric}")
    expected = KNNRegressor(metric=metric).fit(X, y).predict(X)
    assert_allclose(nearkin("predict train.nkn train --reasons 1").table["prediction"], expected)
    assert "for Python" in refusal("fit train --target label --metric precomputed")


def test_a_narrow_file_is_scaled_on_request_and_auto_refuses_a_very_wide_one():
    X, y = examples(0)
    write("LIBSVM", "train", X, y, 12)
    nearkin("fit train --target label --scale standard")
    assert_allclose(load("train.nkn").predict(None), KNNRegressor().fit(X, y).predict(None))
    write("LIBSVM", "train", X, y, 1_000_000)
    assert "classic method keeps it sparse" in refusal("fit train --target label --method auto")


def test_a_model_of_an_array_finds_its_columns_among_others():
    X, y = examples(0)
    model = KNNRegressor(3).fit(X, y)
    model.save("model.nkn")
    pd.DataFrame(X).add_prefix("x").assign(label=y).iloc[:, ::-1].to_csv("test.csv", index=False)
    assert_allclose(nearkin("predict model.nkn test.csv").table["prediction"], model.predict(X))


@pytest.mark.parametrize("form", [csr_array, np.asarray])
@pytest.mark.parametrize(("zero_based", "flag"), [(True, "--zero-based"), (False, "--one-based")])
def test_a_model_from_python_reads_libsvm_from_either_base(form, zero_based, flag):
    X, y = examples(0)
    model = KNNRegressor(3).fit(form(X), y)
    model.save("model.nkn")
    dump_svmlight_file(X, y, "test", zero_based=zero_based)
    assert_allclose(nearkin("predict model.nkn test").table["prediction"], model.predict(X))
    if zero_based:
        assert "has the index 0" in refusal("predict model.nkn test --one-based")

    X[:, 0 if zero_based else -1] = 0  # the one column that shows the base
    dump_svmlight_file(X, y, "test", zero_based=zero_based)
    assert "count from 0 or from 1" in refusal("predict model.nkn test")
    assert_allclose(nearkin(f"predict model.nkn test {flag}").table["prediction"], model.predict(X))
    nearkin(f"update model.nkn --add test --target label {flag}")
    assert_allclose(load("model.nkn").predict(X), model.partial_fit(X, y).predict(X))


@pytest.mark.parametrize("metric", ["cosine", "jaccard"])
@pytest.mark.parametrize("width", [12, 2100])
def test_binary_attributes_are_numbers_at_any_width(metric, width):
    X, y = examples(0)
    X = np.sign(X)
    write("ARFF", "train", X, y, width)
    text = re.sub(r"(w\d+) numeric", r"\1 {0,1}", Path("train").read_text())
    Path("train").write_text(text)
    expected = KNNRegressor(3, metric=metric).fit(csr_array(X), y)
    nearkin(f"fit train --target label -k 3 --metric {metric}")
    assert_allclose(nearkin("predict train.nkn train").table["prediction"], expected.predict(X))
    found = nearkin(f"neighbors train --ignore label -k 3 --metric {metric}").table
    assert_allclose(found["distance"], expected.kneighbors()[0].ravel(), atol=1e-12)


@pytest.mark.parametrize("width", [12, 2100])
def test_every_index_of_libsvm_is_a_feature_and_its_label_is_not(width):
    X, y = examples(0)
    X[:, 0] = 1 + np.arange(len(X))  # as row numbers are
    write("LIBSVM", "train", X, y, width)
    distances = KNNRegressor(3).fit(csr_array(X), y).kneighbors()[0]
    assert_allclose(nearkin("neighbors train -k 3").table["distance"], distances.ravel())

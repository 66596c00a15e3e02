"""`compare`, `predict --reasons`, and the ids and columns that `explain` takes."""

import re
import subprocess
import sys
import zipfile
from decimal import Decimal
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from browser import look_at, needs_browser
from commands import loans, nearkin, refusal
from python_calamine import CalamineWorkbook

import nearkin as library

MARKUP = ["=1+1", "</svg><img src=x>", "<r>x</r>", "http://example.com\x1b[2J"]


def sales(rows, seed):
    rng = np.random.default_rng(seed)
    area, home = rng.integers(600, 3000, rows), np.resize(MARKUP, rows)
    price = 150 * area + 30_000 * (home == MARKUP[0]) + rng.integers(0, 9_000, rows)
    return pd.DataFrame(
        {
            "parcel": [f"<b>{seed}-{n}" for n in range(rows)],
            "area": [f"{value} sqft" for value in area],
            "<i>home": home,
            "sold": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 99, rows), "D"),
            "age": np.where(rng.random(rows) < 0.2, np.nan, rng.integers(0, 90, rows)),
            "price": [f"${value:,}" for value in price],
        }
    )


@pytest.fixture
def houses():
    sales(120, 0).to_csv("sales.csv", index=False)
    sales(3, 1).drop(columns="price").to_csv("houses.csv", index=False)
    nearkin("fit sales.csv -t price --id parcel -k 8 -o m.nkn")


def number(text):
    return Decimal(re.sub("[$,%]", "", text.rpartition(" ")[2]).replace("same", "0"))


def assert_adds_up(columns, weights, mean, remainder, prediction):
    """Each column is a target, its adjustments, and their sum."""
    assert all(sum(column[:-1]) == column[-1] for column in columns)
    assert sum(weights) == 100 and mean + remainder == prediction
    exact = sum(w * column[-1] for w, column in zip(weights, columns, strict=True)) / 100
    assert abs(mean - exact) <= max(abs(mean) / 1000, Decimal("0.05"))


@pytest.mark.parametrize(("table", "target"), [("margins", "margin"), ("loans", "risk")])
def test_the_csv_is_the_models_grid_and_the_terminal_adds_up(method, table, target, monkeypatch):
    monkeypatch.setattr("nearkin.cli.compare.CELLS_AT_A_TIME", 100)
    nearkin(f"fit {table}.csv -t {target} --method {method} -o m.nkn")
    model, new = library.load("m.nkn"), pd.read_csv("new.csv")
    lines, expected = nearkin("compare m.nkn new.csv -k 3").table, model.compare(new, 3)
    assert lines["id"].equals(lines["row"])
    expected = expected.drop(columns="id").assign(query=expected["query"] + 1, row=expected.row + 1)
    pd.testing.assert_frame_equal(lines[list(expected)], expected, check_dtype=False)
    assert target == "margin" or lines["label"][::3].tolist() == model.predict(new).tolist()

    unit = 100 if target == "risk" else 1
    for row in 1, 2, 30:
        blocks = nearkin(f"compare m.nkn new.csv -k 3 --row {row} --columns 2").out.split("\n\n")
        header, *body, weights = (re.split("  +", line)[-3:] for line in blocks[1].splitlines())
        columns = [list(map(number, column)) for column in zip(*body, strict=True)]
        totals = [number(line) for line in blocks[2].splitlines()[1:]]
        assert_adds_up(columns, list(map(number, weights)), *totals)
        own = lines[lines["query"] == row]
        assert header == [f"Row {n}" for n in own["row"]] and "2 other columns" in blocks[1]
        assert [float(c[-1]) for c in columns] == pytest.approx(unit * own["adjusted"], abs=0.1)
        assert float(totals[-1]) == pytest.approx(unit * own["prediction"].iloc[0], abs=0.051)


def test_a_label_chooses_the_class_to_explain():
    nearkin("fit loans.csv -t risk -k 9")
    lines = nearkin("compare loans.nkn new.csv -k 1 --label BAD --json").json["comparables"]
    bad = nearkin("predict loans.nkn new.csv --proba").table["probability_bad"]
    assert [line["prediction"] for line in lines] == pytest.approx(bad.tolist())
    assert "the classes are" in refusal("compare loans.nkn new.csv --label ugly")


def test_rows_are_chosen_and_named_by_their_ids(houses):
    known, asked = sales(120, 0), sales(3, 1)
    lines = nearkin("compare m.nkn houses.csv --id <b>1-2 -o -").table
    assert set(lines["query"]) == {3} and set(lines["query_id"]) == {"<b>1-2"}
    assert lines["id"].tolist() == known["parcel"][lines["row"] - 1].tolist()
    shown = nearkin("compare m.nkn houses.csv -k 1 --id <b>1-2").out
    gap = int(asked["area"][2][:-5]) - int(known["area"][lines["row"][0] - 1][:-5])
    assert re.search(re.escape(f"{gap:+,} sqft: ") + r"[-+]\$\d", shown)
    assert lines["id"][0] in shown and "\x1b" not in shown

    case = nearkin("explain m.nkn houses.csv --id <b>1-2 --json").json
    assert (case["row"], case["id"]) == (3, "<b>1-2")
    assert all(near["id"] == known["parcel"][near["row"] - 1] for near in case["neighbors"])
    table = nearkin("explain m.nkn houses.csv --row 3 --columns AGE,area").out.splitlines()
    assert table[2].split()[-3:] == ["price", "age", "area"]
    assert table[4].split()[0] == case["neighbors"][0]["id"]
    assert "its own target" in nearkin("compare m.nkn sales.csv --row 1").err
    assert "its own target" not in nearkin("compare m.nkn houses.csv").err


def test_the_report_and_neighbors_name_rows_by_their_ids(houses):
    known = sales(120, 0)
    sales(9, 1).to_csv("test.csv", index=False)
    for flags, seed in ("--folds 2", 0), ("--test test.csv", 1):
        nearkin(f"evaluate sales.csv -t price --id parcel -k 3 --report r.html {flags}")
        page = Path("r.html").read_text(encoding="utf-8")
        assert page.count(f"<h3><b>&lt;b&gt;{seed}-") == 5 and page.count("<th>&lt;b&gt;0-") == 20
    for flags, asked in ("", known), ("--queries houses.csv", sales(3, 1)):
        lines = nearkin(f"neighbors sales.csv --id PARCEL --ignore price -k 2 {flags}").table
        assert lines["id"].tolist() == known["parcel"][lines["row"] - 1].tolist()
        assert lines["query_id"].tolist() == asked["parcel"].repeat(2).tolist()


def test_rows_keep_their_numbers_when_others_are_removed():
    Path("t.csv").write_text("x,y\n1.5,\n2.5,0.5\n3.5,1.5\n9.5,2.5\n")
    Path("q.csv").write_text("x\n9\n")
    Path("gone.txt").write_text("2\n")
    nearkin("fit t.csv -t y -k 1")
    nearkin("update t.nkn --remove gone.txt")
    assert nearkin("compare t.nkn q.csv -o -").table["id"].tolist() == [4, 3]
    assert nearkin("explain t.nkn q.csv --json").json["neighbors"][0]["row"] == 4


def test_mistaken_requests_are_refused_and_replace_nothing(houses):
    sales(3, 1).assign(parcel="A").to_csv("twice.csv", index=False)
    sales(3, 1).drop(columns="parcel").to_csv("unnamed.csv", index=False)
    nearkin("fit margins.csv -t margin -k 3")
    Path("mine.html").write_text("<p>Mine</p>")
    Path("model.xlsx").write_bytes(Path("m.nkn").read_bytes())
    before = {path: path.read_bytes() for path in Path().iterdir()}
    for arguments, message in {
        "m.nkn houses.csv --id nobody": "No row of houses.csv has the id 'nobody'",
        "m.nkn houses.csv --id A --row 1": "not both",
        "m.nkn houses.csv --row 4": "has 3 rows",
        "m.nkn twice.csv --id A -o out.csv": "Rows 1 and 2",
        "m.nkn unnamed.csv --id A": "lacks the id column 'parcel'",
        "margins.nkn new.csv --id 3": "no id column",
        "m.nkn houses.csv -k 0": "-k",
        "m.nkn houses.csv --columns aera": "Did you mean 'area'",
        "m.nkn houses.csv --label 3": "is for classes",
        "m.nkn houses.csv -o houses.csv": "would replace the data",
        "m.nkn houses.csv -o m.nkn": "would replace the model",
        "m.nkn houses.csv -o model.xlsx": "would replace the model",
        "m.nkn houses.csv -o mine.html": "would replace",
        "m.nkn houses.csv -o page.pdf": "Write an .html page",
        "m.nkn houses.csv -k 21 -o page.html": "at most 20 comparables",
    }.items():
        assert message in refusal(f"compare {arguments}")
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(("layout", "name"), [("page", "c.html"), ("workbook", "c.xlsx")])
def test_pages_and_workbooks_hold_few_rows_and_stay_private(houses, layout, name, monkeypatch):
    Path("m.nkn").chmod(0o600)
    monkeypatch.setattr("nearkin.cli.compare.MAX_ROWS", {layout: 3})
    assert nearkin(f"compare m.nkn houses.csv -k 20 -o {name} --json").json["queries"] == 3
    assert sys.platform == "win32" or Path(name).stat().st_mode & 0o077 == 0
    earlier = Path(name).read_bytes()
    monkeypatch.setattr("nearkin.cli.compare.MAX_ROWS", {layout: 2})
    assert f"A {layout} holds at most 2 rows" in refusal(f"compare m.nkn houses.csv -o {name}")
    assert Path(name).read_bytes() == earlier
    nearkin(f"compare m.nkn houses.csv --row 3 -o {name}")
    assert Path(name).read_bytes() != earlier


def test_the_workbook_adds_up_and_holds_no_formula(houses):
    nearkin("compare m.nkn houses.csv -o c.xlsx")
    book, lines = CalamineWorkbook.from_path("c.xlsx"), nearkin("compare m.nkn houses.csv").table
    read = partial(book.get_sheet_by_name, load_merged_cells=False)
    summary, grids, data = (sheet.to_python() for sheet in map(read, book.sheet_names))
    pd.testing.assert_frame_equal(pd.DataFrame(data[1:], columns=data[0]), lines, check_dtype=False)
    assert [line[0] for line in summary[1:]] == lines["query_id"][::5].tolist()
    assert [line[1] for line in summary[1:]] == pytest.approx(lines["prediction"][::5], abs=50)

    header, *body, weights = grids[3:11]
    assert header[2::2] == lines["id"][:5].tolist()
    columns = [[Decimal(line[j]) for line in body] for j in range(3, 12, 2)]
    weights = [100 * Decimal(str(weight)) for weight in weights[3::2]]
    assert_adds_up(columns, weights, *(Decimal(line[1]) for line in grids[12:15]))
    assert set(MARKUP[:3]) <= {cell for line in grids for cell in line}
    with zipfile.ZipFile("c.xlsx") as archive:
        sheets = b"".join(archive.read(name) for name in archive.namelist() if "sheets/" in name)
    assert b"<v>" in sheets and b"<f>" not in sheets and b"hyperlink" not in sheets


PROBE = """<!doctype html><meta charset="utf-8"><pre></pre>
<iframe src="page.html" width="720" onload="
  const page = this.contentDocument, first = page.querySelector('article');
  const all = (query, node = first) => [...node.querySelectorAll(query)];
  const box = node => node.getBoundingClientRect(), frame = box(first.querySelector('svg'));
  const middles = query => all(query).map(node => (box(node).left + box(node).right) / 2);
  const figure = cell => cell.querySelector('data')?.textContent ?? '0';
  const sticksOut = node => box(node).left < frame.left - 1 || box(node).right > frame.right;
  const rows = all('.comparables:not(.totals) tbody tr').map(row => [...row.cells].slice(2));
  document.querySelector('pre').textContent = JSON.stringify({
    text: page.body.innerText,
    subjects: all('h1', page).map(title => title.textContent),
    figures: rows.slice(0, -1).map(row => row.map(figure)),
    weights: rows.at(-1).map(cell => cell.textContent),
    totals: all('.totals td').map(cell => cell.textContent),
    drawn: [...middles('circle.adjusted'), ...middles('path.prediction'),
      ...all('.band').flatMap(band => [box(band).left, box(band).right])],
    cutOff: all('svg *').filter(sticksOut).length,
    foreign: all('script, img, link, iframe, a, i', page).length,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  })"></iframe>"""


@needs_browser
@pytest.mark.parametrize("classes", [False, True])
def test_the_page_in_a_browser(houses, folder, classes):
    if classes:
        nearkin("fit sales.csv -t <i>home --id parcel --ignore price -k 8 -o m.nkn")
    nearkin("compare m.nkn houses.csv -o page.html")
    page = look_at(folder, PROBE)
    assert page["subjects"] == sales(3, 1)["parcel"].tolist()
    assert (page["cutOff"], page["foreign"], page["overflow"]) == (0, 0, 0)
    assert MARKUP[1] in page["text"]
    columns = [list(map(number, column)) for column in zip(*page["figures"], strict=True)]
    assert_adds_up(columns, list(map(number, page["weights"])), *map(number, page["totals"]))

    lines = nearkin("compare m.nkn houses.csv --row 1 -o -").table
    values = [*lines["adjusted"], lines["prediction"][0]]
    if not classes:
        values += [*nearkin("predict m.nkn houses.csv --interval 0.9").table.iloc[0, -2:]]
    assert np.corrcoef(values, page["drawn"])[0, 1] > 0.9999


def test_comparing_imports_no_scikit_learn(houses):
    program = (
        "import sys; from nearkin.cli.app import run\n"
        "for flags in '--row 1', '-o c.html', '-o c.xlsx':\n"
        "    assert not run(f'compare m.nkn houses.csv {flags}'.split())\n"
        "assert not run('predict m.nkn houses.csv --reasons 1'.split())\n"
        "assert 'sklearn' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)


def test_reasons_are_the_largest_parts_in_every_chunk(monkeypatch):
    monkeypatch.setattr("nearkin.cli.saved.OUTPUT_CELLS", 7)
    loans().drop(columns="risk").assign(same=1.5).to_csv("t.csv", index=False)
    nearkin("fit t.csv -t margin -k 5 --number same")
    parts = library.load("t.nkn").explain_columns(pd.read_csv("t.csv")).drop(columns="base")
    table = nearkin("predict t.nkn t.csv --reasons 9").table
    assert list(table)[-2:] == ["reason_5", "effect_5"]
    for row, own in parts.iterrows():
        largest = sorted(own.items(), key=lambda pair: -abs(pair[1]))
        assert table.iloc[row, -10:-6].tolist() == pytest.approx([*largest[0], *largest[1]])
    assert table["reason_5"].isna().all()  # a constant column moves nothing
    assert "--reasons" in refusal("predict t.nkn t.csv --reasons 0")


def test_explain_keeps_negative_weight_apart_and_names_what_is_novel():
    nearkin("fit margins.csv -t margin")
    Path("q.csv").write_text("income,debt,home,noise\n50,90,own,0\n")
    weights = library.load("margins.nkn").explain(pd.read_csv("q.csv")).query("row >= 0")["weight"]
    rest = np.array(sorted(weights, key=abs)[:-5])
    shown = nearkin("explain margins.nkn q.csv").out
    assert (
        f"positive weight {rest[rest > 0].sum():.1%} and negative {rest[rest < 0].sum():.1%}"
        in shown
    )
    assert "above all in 'debt' (" in shown
    assert "above all in 'debt' (" in nearkin("compare margins.nkn q.csv").out

"""The report, as a real browser lays it out."""

import html
import re
import string

import numpy as np
import pandas as pd
import pytest
from browser import look_at, needs_browser
from commands import loans, nearkin

MARKUP = ["</svg><img src=x>", "$a^$ & =1+1"]

# The page allows no script of its own, so another page holds it in a frame and measures it.
PROBE = """<!doctype html><meta charset="utf-8"><pre></pre>
<iframe src="report.html" width="1100" onload="
  const page = this.contentDocument, all = query => [...page.querySelectorAll(query)];
  const sticksOut = text => {
    const box = text.getBoundingClientRect(), card = text.closest('.card').getBoundingClientRect();
    return box.left < card.left || box.right > card.right || box.bottom > card.bottom;
  };
  document.querySelector('pre').textContent = JSON.stringify({
    text: page.body.innerText,
    plots: Object.fromEntries(all('figure').map(figure => [figure.id, {
      height: figure.querySelector('svg').getBoundingClientRect().height,
      texts: [...figure.querySelectorAll('svg text')].map(text => text.textContent),
    }])),
    cutOff: all('svg text').filter(sticksOut).map(text => text.textContent),
    foreign: all('script, img, link, iframe, a').length,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    mistakes: all('#mistakes .comparables').length,
  })"></iframe>"""


def letters():
    rng = np.random.default_rng(0)
    codes = np.arange(520) % 26
    table = pd.DataFrame(rng.normal(size=(26, 3))[codes] + rng.normal(0, 0.3, (520, 3)))
    return table.add_prefix("x").assign(letter=np.array(list(string.ascii_uppercase))[codes])


def russian():
    names = {"income": "Доход", "debt": "Долг", "home": "Жильё", "noise": "Шум", "risk": "Риск"}
    table = loans().drop(columns="margin").rename(columns=names)
    return table.replace({"good": "надёжный", "bad": "плохой", "own": "своё"})


def marked_up():
    table = loans().drop(columns="margin").replace({"good": MARKUP[0], "bad": MARKUP[1]})
    return table.rename(columns={"debt": "<script>$x$</script>", "risk": "</title><a>"})


def texts_and_times():
    rng, table = np.random.default_rng(0), loans()
    notes = [f"{MARKUP[0]} is a {risk} risk {'very ' * 99}{n}" for n, risk in enumerate(table.risk)]
    hours = (table["debt"] + rng.normal(0, 1, 200)) % 24
    at = [f"{int(hour):02}:{int(hour % 1 * 60):02}" for hour in hours]
    return pd.DataFrame({"note": notes, "at": at, "margin": table["margin"]})


CASES = {
    "classes": (loans().drop(columns="margin"), ["--cost", "bad:good=5"], ["bad", "good"]),
    "values": (loans().drop(columns="risk"), ["--select", "--method", "classic"], []),
    "texts": (texts_and_times(), ["--select", "-k", "5", "--folds", "2"], []),
    "26 classes": (letters(), ["-k", "5"], list(string.ascii_uppercase)),
    "Cyrillic": (russian(), [], ["надёжный", "плохой"]),
    "markup": (marked_up(), ["-k", "5"], MARKUP),
}


def write_report(folder, table, flags):
    data, page = folder / "data.csv", folder / "report.html"
    table.to_csv(data, index=False)
    return nearkin("evaluate --json", data, "-t", table.columns[-1], "--report", page, *flags).json


@needs_browser
@pytest.mark.parametrize("case", CASES)
def test_the_page_in_a_browser(tmp_path, case):
    table, flags, classes = CASES[case]
    result = write_report(tmp_path, table, flags)
    page = look_at(tmp_path, PROBE)

    plots = page["plots"]
    own = {"confusion"} if classes else {"residuals", "selection"}
    assert set(plots) == own | {"calibration", "importances", "loo-map", "true-and-predicted"}
    assert all(plot["height"] > 200 for plot in plots.values())
    assert not classes or set(classes) <= set(plots["confusion"]["texts"])
    assert table.columns[1] in plots["importances"]["texts"]
    assert (page["cutOff"], page["foreign"], page["overflow"], page["mistakes"]) == ([], 0, 0, 5)
    assert f"Predicting {table.columns[-1]}" in page["text"]
    assert "shows rows of the data" in page["text"]
    assert (f"{result['error']:.1%}" if classes else f"{result['rmse']:.4g}") in page["text"]


@pytest.mark.parametrize("method", ["classic", "auto"])
def test_the_strongest_features_are_those_that_predict(tmp_path, method):
    write_report(
        tmp_path, loans()[["noise", "home", "income", "debt", "margin"]], ["--method", method]
    )
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    names = re.findall(">(noise|home|income|debt)</text>", page)
    assert set(names[:2]) == set(names[4:]) == {"income", "debt"}  # the bars, then the axes


def test_the_page_is_offline_and_leads_with_the_worst_mistake(tmp_path):
    table = loans().drop(columns="risk")
    table.loc[3, "margin"], table.loc[76, "margin"] = None, 999.5
    write_report(tmp_path, table, ["-k", "5"])
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert re.search(r"<h3><b>Row (\d+)</b> is <b>(.*?)0*</b>", page).groups() == ("77", "999.5")
    assert all(link.startswith(("#", "data:")) for link in re.findall('(?:href|src)="(.*?)"', page))


@pytest.mark.parametrize("columns", [["note", "at", "margin"], ["note", "margin"]])
def test_texts_are_shortened_and_get_no_axis(tmp_path, columns):
    write_report(tmp_path, texts_and_times()[columns], ["-k", "5", "--folds", "2"])
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    shown = re.findall('<td class="(?:subject )?text">([^<]*)', page)
    assert [len(html.unescape(text)) for text in shown] == [100] * 25
    assert all(html.unescape(text).startswith(MARKUP[0]) for text in shown)
    assert page.count(">note</text>") == 1  # its importance
    assert ('id="true-and-predicted"' in page) == (">06:00</text>" in page) == ("at" in columns)

"""Draws docs/interfaces.svg from the results of interfaces.py and commands.py.

    uv run python benchmarks/interfaces_page.py

It also rewrites the table in docs/benchmarks.md of the places where nearkin is behind.
"""

import json
import re
from pathlib import Path

import pandas as pd
from matplotlib import rc_context
from matplotlib.figure import Figure
from timing import duration

RESULTS = Path(__file__).parent / "results"
DOCS = Path(__file__).parents[1] / "docs"
STYLES = ("o", "#e0a030"), ("s", "#3b75af"), ("D", "#222222")  # for each size
GREY = "#666666"
HEADER = "| Behind on | Tables | At worst | nearkin | Peer |\n|---|---|--:|--:|--:|\n"


def read_results() -> pd.DataFrame:
    files = (RESULTS / f"{name}.json" for name in ("interfaces", "commands"))
    jobs = pd.DataFrame([job for file in files for job in json.loads(file.read_bytes())["jobs"]])
    return jobs.assign(ratio=jobs["theirs"] / jobs["ours"])


def draw(jobs: pd.DataFrame) -> Figure:
    names = jobs["job"].unique().tolist()
    figure = Figure(figsize=(8, 0.9 + 0.19 * len(names)), layout="constrained")
    axes = figure.subplots()
    for (rows, own), (marker, colour) in zip(jobs.groupby("rows"), STYLES, strict=True):
        ratios = own.groupby("job")["ratio"].median().reindex(names)
        axes.plot(ratios, range(len(names)), marker, color=colour, ms=5, label=f"{rows:,} rows")
    axes.set(xscale="log", xlabel="Times the peer's speed")
    low, high = axes.get_xlim()
    ticks = [tick for tick in (0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100) if low < tick < high]
    axes.set_xticks(ticks, [f"{tick}×" for tick in ticks])
    axes.set_yticks(range(len(names)), [name.replace("`", "") for name in names], fontsize=9)
    axes.set(xlim=(low, high), ylim=(len(names) - 0.5, -0.5))
    axes.axvspan(low, 1, color="#fbeeea", zorder=0)
    axes.axvline(1, color=GREY, linewidth=1)
    axes.minorticks_off()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    axes.grid(color="#e6e6e6")
    figure.legend(loc="outside upper right", ncols=3, frameon=False)
    return figure


def behind(jobs: pd.DataFrame) -> str:
    """A line for each job that is noticeably behind on any table, the worst first."""
    lines, slower = [], jobs[(jobs["ratio"] < 0.9) & (jobs["ours"] - jobs["theirs"] > 0.01)]
    for name, own in slower.sort_values("ratio").groupby("job", sort=False):
        kinds = own.sort_index().groupby("rows")["kind"].agg(", ".join)
        tables = "; ".join(f"{rows:,} rows: {listed}" for rows, listed in kinds.items())
        worst = own.iloc[0]
        times = f"{worst['ratio']:.1f}× | {duration(worst['ours'])} | {duration(worst['theirs'])}"
        lines.append(f"| {name} | {tables} | {times} |\n")
    return HEADER + "".join(lines)


def main() -> None:
    jobs, page = read_results(), DOCS / "benchmarks.md"
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "nearkin"}):
        draw(jobs).savefig(DOCS / "interfaces.svg", metadata={"Date": None})
    table = re.compile(re.escape(HEADER) + r"(\|.*\n)*")
    page.write_text(table.sub(behind(jobs), page.read_text(encoding="utf-8")), encoding="utf-8")


if __name__ == "__main__":
    main()

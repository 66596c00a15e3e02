"""Writes docs/search-speed.md and its picture from the results that benchmarks/search.py saved."""

import json
from pathlib import Path
from statistics import median

from matplotlib import rc_context
from matplotlib.figure import Figure
from timing import duration

RESULTS = Path(__file__).parent / "results" / "search.json"
DOCS = Path(__file__).parents[1] / "docs"
BLUE, RED, GREY = "#3b75af", "#c8452c", "#666666"
GROUPS = (
    "Up to 8 columns",
    "More columns",
    "More columns, held to AVX2",
    "Real tables and images",
    "Embeddings",
    "Embeddings, index already built",
    "Embeddings, 1 to 20 queries",
    "Small jobs and awkward data",
)

PAGE = """\
# Search speed

How many times as fast as the fastest other library `NeighborIndex` is, build included.
Each dot is a job.

![The speed-up on each job, by kind](search-speed.svg)

Below, a job is rows × columns; queries. The data is float32 and Gaussian, and k = 10, unless the
job says otherwise. [search.json](../benchmarks/results/search.json) has every time.

## Where nearkin is behind

{behind}

{close}

## Against one library

{named}

## The choice of method

`algorithm="auto"`, with its trials, against the best single method when that is forced. These are
CPU times on one thread, on shapes that the costs were not fitted to.

{choices}

## Method

    NEARKIN_DATA=... uv run --group bench python benchmarks/search.py

That command wrote this page in one run, with {threads} threads on: {machine}, {vectors}.

- Each time is the best of several warm runs, or one run where that takes seconds. The peers are
  {peers}.
  Each is tried with its brute-force search and its tree, where it has them, and faiss with and
  without BLAS. Those that a short trial shows to be far behind do not run in full.
- Embeddings are searched by cosine, against faiss. They are real sentence embeddings, and unit
  vectors whose variances fall off as 1/i.
- The AVX2 jobs hold Numba, faiss and OpenBLAS to AVX2. scikit-learn-intelex has no such switch,
  and is left out of them.
- Real tables have z-scored numbers and one 0/1 column for each category level.
- nearkin's neighbours and distances are checked against a plain float64 search, on up to 20
  queries a job. {exact}
"""


def write_page(results: dict) -> None:
    jobs = sorted((job for job in results["jobs"] if not job["one_library"]), key=speed_up)
    behind = [job for job in jobs if speed_up(job) < 1]
    close = [f"{job['name']} ({speed_up(job):.1f}×)" for job in jobs if 1 <= speed_up(job) < 1.5]
    wrong = [job["name"] for job in results["jobs"] if not job["exact"]]
    page = PAGE.format(
        behind=table(behind) if behind else "On none of these jobs.",
        close=f"Its lead is under 1.5× on {' · '.join(close)}."
        if close
        else "On every other job it is at least 1.5× as fast.",
        named=table([job for job in results["jobs"] if job["one_library"]]),
        choices=choice_table(results["choices"]),
        exact=f"They were WRONG on: {', '.join(wrong)}." if wrong else "All were exact.",
        **results["setup"],
    )
    (DOCS / "search-speed.md").write_text(page, encoding="utf-8")
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "nearkin"}):
        draw(jobs).savefig(DOCS / "search-speed.svg", metadata={"Date": None})


def speed_up(job: dict) -> float:
    return job["theirs"] / job["ours"]


def group_of(job: dict) -> str:
    few, more, avx2, real, embeddings, built, few_queries, awkward = GROUPS
    if not job["main"]:
        return awkward
    if job["metric"] == "cosine":
        return few_queries if job["queries"] <= 20 else built if job["built"] else embeddings
    if not job["name"][0].isdigit():
        return real
    return avx2 if job["avx2"] else few if job["columns"] <= 8 else more


def table(jobs: list[dict]) -> str:
    lines = ["| Job | nearkin | Peer | Time | Speed-up |", "|---|--:|---|--:|--:|"]
    for job in jobs:
        times = f"{duration(job['ours'])} | {job['peer']} | {duration(job['theirs'])}"
        lines.append(f"| {job['name']} | {times} | {speed_up(job):.1f}× |")
    return "\n".join(lines)


def choice_table(choices: list[dict]) -> str:
    lines = ["| Build | Within 1.3× | Median | Worst |", "|---|--:|--:|---|"]
    for build, avx2 in ("Native", False), ("AVX2", True):
        ratios = {choice["name"]: choice["ratio"] for choice in choices if choice["avx2"] == avx2}
        near, worst = sum(ratio <= 1.3 for ratio in ratios.values()), max(ratios, key=ratios.get)
        figures = f"{median(ratios.values()):.2f}× | {ratios[worst]:.2f}×, on {worst}"
        lines.append(f"| {build} | {near} of {len(ratios)} | {figures} |")
    return "\n".join(lines)


def draw(jobs: list[dict]) -> Figure:
    figure = Figure(figsize=(8, 3.6), layout="constrained")
    axes = figure.subplots()
    for place, group in enumerate(GROUPS):
        ratios = sorted(speed_up(job) for job in jobs if group_of(job) == group)
        colours = [BLUE if ratio >= 1 else RED for ratio in ratios]
        axes.scatter(ratios, [place] * len(ratios), 45, colours, edgecolors="white", zorder=3)
        span = f"{ratios[0]:.1f}× to {ratios[-1]:.1f}×"
        axes.text(1.01, place, span, transform=axes.get_yaxis_transform(), va="center", color=GREY)
    axes.set(xscale="log", ylim=(len(GROUPS) - 0.5, -0.5), xlabel="Times the fastest peer's speed")
    low, high = min(0.8, speed_up(jobs[0]) / 1.2), speed_up(jobs[-1]) * 1.2
    ticks = [tick for tick in (0.2, 0.5, 1, 2, 5, 10, 20, 50, 100) if low < tick < high]
    axes.set_xticks(ticks, [f"{tick}×" for tick in ticks])
    axes.set_yticks(range(len(GROUPS)), GROUPS)
    axes.set_xlim(low, high)
    axes.axvline(1, color=GREY, linewidth=1)
    axes.minorticks_off()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    axes.grid(color="#e6e6e6")
    return figure


if __name__ == "__main__":
    write_page(json.loads(RESULTS.read_text(encoding="utf-8")))

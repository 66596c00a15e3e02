"""Writes the search benchmark's page and chart."""

from importlib.metadata import version
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure
from timing import THREADS, cpu_fact, duration, machine

DOCS = Path(__file__).parents[1] / "docs"
PEERS = ("scikit-learn", "faiss-cpu", "scipy", "pykdtree", "napf")

PAGE = """\
# Search speed

How many times as fast as the fastest other library `NeighborIndex` is, build included.

![The speed-up on each job](search-speed.svg)

A job is rows × columns; queries. The data is float32 and Gaussian, and k = 10, unless the job says
otherwise.

{main}

## Awkward shapes

{awkward}

## Method

    NEARKIN_DATA=... uv run --group bench python benchmarks/search.py

That command wrote this page in one run, with {threads} threads on: {machine}, {vectors}.
On a CPU without VNNI, expect a smaller speed-up on the Euclidean scans, as the AVX2 rows show.

- Each time is the best of several warm runs of build plus query. The peers are {peers} and, where
  it is installed, scikit-learn-intelex. Each is tried with its brute-force search and its tree,
  where it has them, and faiss with and without BLAS. Those that a short trial shows to be far
  behind do not run in full.
- The AVX2 rows hold Numba, faiss and OpenBLAS to AVX2. scikit-learn-intelex has no such switch,
  and is left out of them.
- nearkin's neighbours and distances are checked against a plain float64 search, on up to 20
  queries a job. {exact} "Peer right" is the share of the true neighbours that the peer found on
  those queries.
- "Auto / best" is the time of `algorithm="auto"` over that of the better of `"brute"` and
  `"kd_tree"`.
- The cosine jobs have unit rows, and faiss searches them with `IndexFlatIP`. "Sentences" are the
  field tables' texts and their clauses under all-MiniLM-L6-v2, from `benchmarks/sentences.py`.
  "Synthetic" rows have variances that fall off as 1/i, under a random rotation. "Built" times only
  the queries, on an index that has answered them before.
- Real tables have z-scored numbers and one 0/1 column for each category level.
"""


def write_page(results: list[dict]) -> None:
    main = [result for result in results if result["main"]]
    flags = cpu_fact("flags")
    wrong = [result["name"] for result in results if not result["exact"]]
    page = PAGE.format(
        main=table(main),
        awkward=table([result for result in results if not result["main"]]),
        threads=THREADS,
        machine=machine(),
        vectors=("AVX-512" if "avx512bw" in flags else "no AVX-512")
        + (" with VNNI" if "vnni" in flags else ", no VNNI"),
        peers=", ".join(f"{name} {version(name)}" for name in PEERS),
        exact=f"They were WRONG on: {', '.join(wrong)}." if wrong else "All were exact.",
    )
    (DOCS / "search-speed.md").write_text(page, encoding="utf-8")
    draw(main)


def speed_up(result: dict) -> float:
    return result["theirs"] / result["ours"]


def table(results: list[dict]) -> str:
    lines = [
        "| Job | nearkin | Fastest peer | Time | Speed-up | Auto / best | Peer right |",
        "|---|--:|---|--:|--:|--:|--:|",
    ]
    for result in results:
        cells = [
            result["name"],
            duration(result["ours"]),
            result["peer"],
            duration(result["theirs"]),
            f"{speed_up(result):.1f}×",
            f"{result['choice']:.2f}" if "choice" in result else "",
            "" if result.get("peer_right") is None else f"{result['peer_right']:.0%}",
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def draw(results: list[dict]) -> None:
    figure = Figure(figsize=(8.5, 1 + 0.28 * len(results)), layout="constrained")
    axes = figure.subplots()
    places, ratios = range(len(results)), [speed_up(result) for result in results]
    axes.barh(places, [ratio - 1 for ratio in ratios], 0.62, left=1, color="#3b75af")
    axes.set_yticks(places, [result["name"] for result in results], fontsize=9)
    axes.set(xscale="log", ylim=(len(results) - 0.4, -0.6), xlabel="Times the fastest peer's speed")
    ticks = [tick for tick in (1, 2, 5, 10, 20, 50, 100) if tick < 1.4 * max(ratios)]
    axes.set_xticks(ticks, [f"{tick}×" for tick in ticks])
    axes.set_xlim(min(1, *ratios), 1.4 * max(ratios))
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="x", color="#dddddd")
    axes.set_axisbelow(True)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "nearkin"}):
        figure.savefig(DOCS / "search-speed.svg", metadata={"Date": None})

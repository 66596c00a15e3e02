"""Times the planner's choice, trials and build included, against the best method when it is forced.

    uv run python benchmarks/search_choice.py [WORD ...]

With words, it runs the shapes whose names hold any of them. None is one that the costs were fitted
to. Times are of the CPU, on one thread.
"""

import sys
from collections.abc import Iterator
from functools import partial

from search_methods import Shape, candidates, cpu_nanoseconds, search

from nearkin.search.geometry import Geometry
from nearkin.search.searcher import Searcher

TARGET = 1.3
ROUNDS = 4
TRIAL = 48  # queries, from which a method's time is estimated
SHAPES = [
    Shape(300, 8, 300, 5),
    Shape(1500, 25, 400),
    Shape(1500, 3, 5000),
    Shape(5000, 12, 5000, 30),
    Shape(8000, 200, 100),
    Shape(20_000, 4, 40),
    Shape(20_000, 5, 2000, 1),
    Shape(20_000, 8, 5000),
    Shape(40_000, 16, 2000, 100),
    Shape(200_000, 6, 500),
    Shape(200_000, 8, 8000),
    Shape(200_000, 12, 3000),
    Shape(100_000, 32, 5, dtype="f4"),
    Shape(60_000, 128, 1000, dtype="f4"),
    *(Shape(50_000, d, 2000, 10, "tight clusters", dtype="f4") for d in (3, 12, 32, 100)),
    Shape(4000, 20, 4000, 10, "tight clusters"),
    Shape(200_000, 16, 3000, 10, "tight clusters"),
    *(Shape(50_000, d, 3000, 10, "loose clusters") for d in (8, 40)),
    *(Shape(50_000, d, 2000, 10, "heavy tails") for d in (6, 32)),
    *(Shape(80_000, 24, 5000, 10, f"rank {rank}") for rank in (3, 7)),
    Shape(25_000, 512, 2000, 10, "rank 30", dtype="f4"),
    Shape(40_000, 10, 4000, 10, "categories"),
    *(Shape(40_000, d, 3000, metric="manhattan") for d in (6, 30)),
    Shape(40_000, 10, 3000, metric="chebyshev"),
    Shape(40_000, 100, 1000, metric="cosine", dtype="f4"),
]


def compare(shape: Shape) -> dict:
    points, queries, mismatch = shape.data()

    def planned() -> str:
        searcher = Searcher(points, shape.metric, None, mismatch, n_jobs=1)
        searcher.query(queries, shape.k)
        return next(iter(searcher._segments[0]._plans.values()))[0].name

    def forced(build: partial) -> None:
        geometry = Geometry(points, shape.metric, None, mismatch)
        search(build.func(geometry, *build.args[1:]), queries, shape.k)

    chosen = planned()
    runs, to_beat = {"planned": planned}, cpu_nanoseconds(planned)
    for name, build, _ in candidates(Geometry(points, shape.metric, None, mismatch)):
        trial = partial(search, build(), queries[:TRIAL], shape.k)
        trial()
        if cpu_nanoseconds(trial) * max(1, len(queries) / TRIAL) < 4 * to_beat or name == chosen:
            runs[name] = partial(forced, build)
    times = dict.fromkeys(runs, float("inf"))
    for turn in range(ROUNDS * (5 if to_beat < 5e6 else 1)):
        for name, run in runs.items():
            if turn < 2 or name == "planned" or times[name] < 1.5 * min(times.values()):
                times[name] = min(times[name], cpu_nanoseconds(run))
    ours = times.pop("planned")
    best = min(times, key=times.get)
    return {"name": str(shape), "chosen": chosen, "best": best, "ratio": ours / times[best]}


def choices(words: list[str]) -> Iterator[dict]:
    return (compare(s) for s in SHAPES if not words or any(word in str(s) for word in words))


def describe(result: dict) -> str:
    text = f"{result['name']:46} {result['chosen']:15} best: {result['best']:15}"
    return f"{text}{result['ratio']:.2f}×" + " MISSED" * (result["ratio"] > TARGET)


if __name__ == "__main__":
    for outcome in choices(sys.argv[1:]):
        print(describe(outcome), flush=True)

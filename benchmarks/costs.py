"""Times each method of search on this machine, and fits the planner's table of costs to that.

    uv run python benchmarks/costs.py [--write]

It prints the costs, and with --write puts them in src/nearkin/search/costs.py, in the column for
this CPU's registers. NUMBA_CPU_NAME and NUMBA_CPU_FEATURES select narrower ones.
"""

import re
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from scipy.optimize import nnls
from search_methods import Shape, candidates, cpu_nanoseconds, search

from nearkin.kernels.jit.target import REGISTER_BYTES
from nearkin.search import costs
from nearkin.search.geometry import Geometry

ROUNDS = 4
BATCH_NANOSECONDS = 10e6
INERTIA = 0.15  # the weight of each old cost, which decides those that the jobs leave open
TREE_COLUMNS = 12  # up to which a tree is timed on Gaussian rows

MANY = 3000  # queries, of which each method gets as many as fill a batch
SHAPES = [
    *(Shape(rows, d, MANY, k) for rows, d, k in [(100, 4, 5), (200, 40, 30), (1000, 20, 10)]),
    *(Shape(rows, d, MANY, k) for rows, d, k in [(3000, 2, 1), (4000, 6, 60), (2000, 100, 3)]),
    *(Shape(rows, d, MANY, k) for rows, d, k in [(500, 2, 10), (1200, 4, 10), (8000, 10, 20)]),
    *(Shape(30_000, d, MANY, k) for d, k in [(3, 100), (7, 1), (10, 10), (24, 300), (64, 5)]),
    *(Shape(300_000, d, 30_000, k) for d, k in [(2, 5), (5, 10), (9, 10)]),
    *(Shape(rows, d, MANY, dtype="f4") for rows, d in [(100_000, 48), (20_000, 400)]),
    *(Shape(rows, d, MANY, 10, "rank 4") for rows, d in [(10_000, 30), (100_000, 40)]),
    *(Shape(rows, d, MANY, 10, "loose clusters") for rows, d in [(20_000, 20), (70_000, 60)]),
    Shape(100_000, 64, MANY, 10, "rank 12", dtype="f4"),
    *(Shape(rows, d, MANY, 10, "rank 20", dtype="f4") for rows, d in [(30_000, 300), (8000, 800)]),
    *(
        Shape(rows, d, MANY, 10, "categories")
        for rows, d in [(2000, 6), (20_000, 12), (30_000, 40)]
    ),
    *(
        Shape(rows, columns, MANY, metric=metric)
        for metric in ("manhattan", "chebyshev", "cosine", "masked")
        for rows, columns in [(5000, 10), (10_000, 60)]
    ),
    *(Shape(2000, 30, MANY, metric=m) for m in ("minkowski", "gower", "hamming", "jaccard")),
    Shape(2000, 2, MANY, metric="haversine"),
]


class Estimate(float):
    """A number that remembers how much of it each of the costs makes up."""

    __array_ufunc__ = None  # so that NumPy's numbers leave the arithmetic to this class

    def __new__(cls, shares: np.ndarray) -> "Estimate":
        estimate = super().__new__(cls, shares.sum())
        estimate.shares = shares
        return estimate

    def __add__(self, other: float) -> "Estimate":
        return Estimate(self.shares + other.shares) if other else self

    def __mul__(self, factor: float) -> "Estimate":
        return Estimate(self.shares * float(factor))

    def __truediv__(self, divisor: float) -> "Estimate":
        return self * (1 / divisor)

    __radd__, __rmul__ = __add__, __mul__


def jobs(shape: Shape) -> Iterator[tuple[str, Callable[[], object], Estimate]]:
    """Each method's build and search, with what the planner takes them to cost."""
    points, queries, mismatch = shape.data()
    geometry = Geometry(points, shape.metric, 3 if shape.metric == "minkowski" else None, mismatch)
    for name, build, building_cost in candidates(geometry):
        if (
            name == "tree"
            and shape.columns > TREE_COLUMNS
            and shape.kind in ("Gaussian", "categories")
        ):
            continue
        method = build()
        if estimate := building_cost():
            yield f"building {name}, {shape}", build, estimate
        each = search(method, queries[:12], shape.k) / 12
        # A tree is only chosen for many queries, which then share what is in the cache.
        count = max(6, int(BATCH_NANOSECONDS * (5 if name == "tree" else 1) / each))
        batch = partial(search, method, queries[:count], shape.k)
        yield f"{name}, {shape}", batch, batch()


def typical_time(run: Callable[[], object]) -> float:
    """A short job is far quicker when it has just run. In use, it is something in between."""
    first = cpu_nanoseconds(run)
    return (first * min(cpu_nanoseconds(run) for _ in range(2))) ** 0.5 if first < 1e6 else first


def fit(shares: np.ndarray, times: np.ndarray) -> np.ndarray:
    """The factor for each cost that makes the relative errors least."""
    shares = shares / times[:, None]
    overall = 1 / np.median(shares.sum(axis=1))
    weights, count = np.ones(len(times)), shares.shape[1]
    for _ in range(5):  # jobs that no costs explain lose their weight
        rows = np.vstack([shares * weights[:, None], INERTIA / overall * np.eye(count)])
        factors, _ = nnls(rows, np.concatenate([weights, np.full(count, INERTIA)]))
        factors = np.maximum(factors, overall / 10)
        weights = np.maximum(1, np.abs(np.log(shares @ factors)) / 0.2) ** -0.5
    return factors


def write(fitted: dict[str, float]) -> None:
    path, column = Path(costs.__file__), costs.WIDTHS.index(REGISTER_BYTES)

    def rewritten(line: re.Match) -> str:
        row = line[2].split(", ")
        row[column] = f"{fitted[line[1]]:_g}"
        return f'"{line[1]}": ({", ".join(row)})'

    source = path.read_text(encoding="utf-8")
    path.write_text(re.sub(r'"(\w+)": \((.*)\)', rewritten, source), encoding="utf-8")


def main() -> None:
    old = dict(costs.COSTS)
    costs.COSTS.update(zip(old, map(Estimate, np.diag(list(old.values()))), strict=True))
    names, runs, estimates = zip(*(job for shape in SHAPES for job in jobs(shape)), strict=True)
    # In rounds, so that a slow spell cannot spoil every run of one job.
    times = np.min([list(map(typical_time, runs)) for _ in range(ROUNDS)], axis=0)
    shares = np.array([estimate.shares for estimate in estimates])
    factors = fit(shares, times)
    fitted = {name: float(f"{old[name] * f:.2g}") for name, f in zip(old, factors, strict=True)}
    for name, is_used in zip(old, shares.any(axis=0), strict=True):
        print(f"{name:32}{old[name]:>10g}{fitted[name]:>10g}" + "  (not timed)" * (not is_used))
    ratios = times / (shares @ factors)
    errors = np.maximum(ratios, 1 / ratios)
    print(f"\nOf {len(times)} jobs, {np.mean(errors < 1.3):.0%} are estimated within 1.3×. Worst:")
    for job in np.argsort(-errors)[:12]:
        print(f"{ratios[job]:5.2f}× the estimate: {names[job]}")
    if "--write" in sys.argv:
        write(fitted)


if __name__ == "__main__":
    main()

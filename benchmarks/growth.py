"""Time and peak memory at n and 10n, for every estimator and command, on awkward tables.

    uv run python benchmarks/growth.py [WORD ...] [--list] [--seconds S] [--gigabytes G]

Only the cases whose names hold every WORD are run, as in `growth.py KNNImputer columns`. The exit
status is 1 if any is flagged. It needs Linux.

Each run is a fork of this process, made after a small run has loaded the code. Time is processor
time, so other work on the machine matters little. Memory is what the job adds to its process at
its peak. A job's queries are fixed in number unless it fits or fills, so linear growth is 10×.
A case named "... against ..." compares two jobs at 10n, the ordinary one first.
"""

import argparse
import contextlib
import ctypes
import io
import multiprocessing
import os
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xlsxwriter
from threadpoolctl import threadpool_limits
from timing import THREADS, duration, machine

import nearkin
from nearkin.cli.app import run as run_command

QUERIES = 200
SLACK = 2.5  # allows for logarithms, caches and noise
# Smaller figures count as these, because a ratio to almost nothing means nothing.
MIN_SECONDS, MIN_MEGABYTES = 0.05, 10

Job = Callable[[], Any]
Table = Callable[[int], tuple[pd.DataFrame, np.ndarray]]


class Case(NamedTuple):
    name: str
    prepare: Callable[[int], Job]  # is not measured
    n: int
    time_ratio: float = 10  # what the job itself needs
    memory_ratio: float = 10
    rival: Callable[[int], Job] | None = None  # runs at 10n in place of the run at n


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def numbers(rows: int, columns: int = 4) -> tuple[pd.DataFrame, np.ndarray]:
    """Every table comes with a signal, from which values or classes are made."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns)).round(4)
    return pd.DataFrame(X).add_prefix("x"), X[:, 0] + X[:, 1] + rng.normal(0, 0.5, rows)


def ties(rows: int) -> tuple[pd.DataFrame, np.ndarray]:
    X, signal = numbers(rows)
    return X.round(), signal


def levels(rows: int) -> tuple[pd.DataFrame, np.ndarray]:
    """A postcode of n/5 levels, and sex: nearly half of the rows tie with each other."""
    X, signal = numbers(rows)
    postcode = X["x0"].rank(method="first") // 5
    return pd.DataFrame({"postcode": postcode.map("P{:.0f}".format), "sex": X["x1"] > 0}), signal


def gaps(rows: int) -> tuple[pd.DataFrame, np.ndarray]:
    X, signal = numbers(rows, 8)
    return X.mask(np.random.default_rng(1).random(X.shape) < np.linspace(0.1, 0.9, 8)), signal


def columns(count: int) -> tuple[pd.DataFrame, np.ndarray]:
    return numbers(60, count)


TABLES: dict[str, tuple[Table, int]] = {
    "ties": (ties, 1000),
    "levels": (levels, 500),
    "classes": (numbers, 500),
    "columns": (columns, 100),
    "gaps": (gaps, 500),
}


def labelled(kind: str, n: int, classify: bool = True) -> tuple[pd.DataFrame, np.ndarray]:
    X, signal = TABLES[kind][0](n)
    if not classify:
        return X, signal
    codes = signal.argsort().argsort() // 5 if kind == "classes" else (signal > 0) * 1
    return X, np.char.add("c", codes.astype(str))


def with_gaps(kind: str, n: int, share: float = 0.1) -> pd.DataFrame:
    X, y = labelled(kind, n)
    X = X.assign(y=y)
    return X.mask(np.random.default_rng(2).random(X.shape) < share)


def predictor(name: str, method: str, kind: str, n: int, **settings: Any) -> Job:
    X, y = labelled(kind, n, "Classifier" in name)
    model = getattr(nearkin, name)(**settings)
    if method == "fit":
        return partial(model.fit, X, y)
    return partial(getattr(model.fit(X, y), method), X[:QUERIES])


def imputer(method: str, kind: str, n: int, share: float = 0.1) -> Job:
    X, model = with_gaps(kind, n, share), nearkin.KNNImputer()
    return partial(model.fit if method == "fit" else model.fit(X).transform, X)


def selector(kind: str, n: int) -> Job:
    return partial(nearkin.GreedySelector(max_features=2).fit, *labelled(kind, n))


def index(kind: str, n: int) -> Job:
    points = TABLES[kind][0](n)[0].apply(lambda column: pd.factorize(column, sort=True)[0])
    return lambda: nearkin.NeighborIndex(points).query(points[:QUERIES], 10)


def similar_rows(kind: str, n: int) -> Job:
    X = labelled(kind, n)[0]
    return lambda: nearkin.NearestNeighbors().fit(X).kneighbors(X[:QUERIES])


def detector(kind: str, n: int) -> Job:
    return partial(nearkin.KNNOutlierDetector().fit, labelled(kind, n)[0])


def nearkin_command(line: str) -> None:
    with (
        Path(os.devnull).open("w") as nowhere,
        contextlib.redirect_stdout(nowhere),
        contextlib.redirect_stderr(io.StringIO()) as said,
    ):
        if run_command(line.split()):
            raise nearkin.InputError(said.getvalue().strip().splitlines()[-1])


COMMANDS = {
    "fit": "fit table.csv -t y -o model.nkn",
    "predict": "predict model.nkn queries.csv",
    "evaluate": "evaluate table.csv -t y --folds 2",
    "explain": "explain model.nkn queries.csv --row 1",
    "select": "select table.csv -t y --max-features 2",
    "impute": "impute holed.csv",
    "neighbors": "neighbors table.csv --ignore y --queries queries.csv -k 5",
    "outliers": "outliers table.csv --ignore y",
    "inspect": "inspect table.csv",
}


def command(name: str, kind: str, n: int) -> Job:
    X, y = labelled(kind, n)
    X.assign(y=y).to_csv("table.csv", index=False)
    X[:QUERIES].to_csv("queries.csv", index=False)
    with_gaps(kind, n).to_csv("holed.csv", index=False)
    if name in ("predict", "explain"):
        nearkin_command(COMMANDS["fit"])
    return partial(nearkin_command, COMMANDS[name])


def many_classes(n: int, **settings: Any) -> Job:
    X, y = labelled("classes", 5 * n)
    return lambda: nearkin.KNNClassifier(5, q=1, **settings).fit(X, y).predict(X[:QUERIES])


def trailing_rows(n: int) -> Job:
    job = command("predict", "ties", 300)
    with Path("queries.csv").open("a") as file:
        file.writelines(",,,\n" for _ in range(n))
    return job


def late_row(mark: str, n: int) -> Job:
    numbers(3000, n)[0].to_csv("table.csv", index=False)
    with Path("table.csv").open("a") as file:
        print(",".join([mark] * n), file=file)
    return partial(nearkin_command, COMMANDS["inspect"])


def far_cell(n: int) -> Job:
    with xlsxwriter.Workbook("table.xlsx") as book:
        sheet = book.add_worksheet()
        for row, cells in enumerate([["a", "b"], [1, 2], [3, 4]]):
            sheet.write_row(row, 0, cells)
        sheet.write_string(f"XFD{n + 1}", " ")

    def job() -> None:
        with contextlib.suppress(nearkin.InputError):  # a quick refusal will do
            nearkin_command("inspect table.xlsx")

    return job


def cases() -> Iterator[Case]:
    for kind, (_, n) in TABLES.items():
        # With gaps, each row is compared with all the others.
        filling = 10 if kind == "columns" else 100
        for name in "KNNClassifier", "KNNRegressor", "AutoKNNClassifier", "AutoKNNRegressor":
            for method in ("fit", "predict", "explain") * (kind != "classes" or "Class" in name):
                yield Case(f"{name}.{method}, {kind}", partial(predictor, name, method, kind), n)
        yield Case(f"KNNImputer.fit, {kind}", partial(imputer, "fit", kind), n)
        yield Case(f"KNNImputer.transform, {kind}", partial(imputer, "transform", kind), n, filling)
        yield Case(f"GreedySelector.fit, {kind}", partial(selector, kind), n)
        yield Case(f"NearestNeighbors.kneighbors, {kind}", partial(similar_rows, kind), n)
        yield Case(f"KNNOutlierDetector.fit, {kind}", partial(detector, kind), n)
        if kind not in ("classes", "gaps"):  # it takes neither
            yield Case(f"NeighborIndex.query, {kind}", partial(index, kind), n)
        for name in COMMANDS:
            ratio = filling if name == "impute" else 10
            yield Case(f"nearkin {name}, {kind}", partial(command, name, kind), n, ratio)

    for amount, share in ("few", 0.001), ("many", 0.3):
        for method in "fit", "transform":
            job = partial(imputer, method, "columns", share=share)
            yield Case(f"KNNImputer.{method}, 60 rows of n columns, {amount} gaps", job, 1000)
    classic = partial(predictor, "KNNClassifier", "fit", "levels")
    yield Case("KNNClassifier.fit, postcode and sex", classic, 1200)
    yield Case("GreedySelector.fit, postcode and sex", partial(selector, "levels"), 1200)
    cosine = partial(classic, metric="cosine", n_neighbors=5, q=1)
    yield Case("KNNClassifier.fit, cosine, n/5 levels", cosine, 4300)
    costly = partial(many_classes, cost={("c0", "c1"): 5})
    yield Case("KNNClassifier, n classes: one cost against none", costly, 1000, 1, 1, many_classes)
    yield Case("nearkin predict, trailing empty rows", trailing_rows, 500_000, 10, 1)
    dashes, marks = partial(late_row, "-"), partial(late_row, "?")
    yield Case("nearkin inspect, a late row of `-` against `?`", dashes, 60, 1, 1, marks)
    yield Case("nearkin inspect, a workbook with a space in column XFD", far_cell, 200, 1, 1)


def megabytes(field: str, process: int | str = "self") -> float:
    lines = Path(f"/proc/{process}/status").read_text().splitlines()
    return next((int(line.split()[1]) / 1024 for line in lines if line.startswith(field)), 0)


def cost_of(prepare: Callable[[int], Job], n: int) -> Cost | str:
    try:
        job = prepare(n)
        with contextlib.suppress(AttributeError):  # only glibc has it
            ctypes.CDLL(None).malloc_trim(0)  # or the job would reuse freed memory unseen
        Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
        before, began = megabytes("VmRSS"), time.process_time()
        job()
        return Cost(time.process_time() - began, megabytes("VmHWM") - before)
    except Exception as error:
        return f"{type(error).__name__}: {error}"[:100]


def in_child(prepare: Callable[[int], Job], n: int, caps: argparse.Namespace) -> Cost | str:
    """The job's cost, or what stopped it."""
    context = multiprocessing.get_context("fork")
    results, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(cost_of(prepare, n)))
    child.start()
    sender.close()
    deadline = time.monotonic() + caps.seconds
    try:
        while not results.poll(0.02):
            if time.monotonic() > deadline:
                return f"stopped after {caps.seconds:g} s"
            if megabytes("VmRSS", child.pid) > 1024 * caps.gigabytes:
                return f"stopped at {caps.gigabytes:g} GB"
        return results.recv()
    except EOFError:
        return "crashed"
    finally:
        child.kill()
        child.join()


def measure(case: Case, caps: argparse.Namespace) -> tuple[list[str], str]:
    """The case's figures, and what is wrong with them."""
    cost_of(case.prepare, case.n // 5)
    first = (case.rival, 10 * case.n) if case.rival else (case.prepare, case.n)
    runs = first, (case.prepare, 10 * case.n)
    figures, flag = judged(case, *(in_child(*run, caps) for run in runs))
    if flag.startswith("grows"):  # larger tables use other kernels, which may have been compiling
        return judged(case, *(in_child(*run, caps) for run in runs))
    return figures, flag


def judged(case: Case, small: Cost | str, large: Cost | str) -> tuple[list[str], str]:
    if isinstance(small, str) or isinstance(large, str):
        return [""] * 4, small if isinstance(small, str) else large
    slower = max(large.seconds, MIN_SECONDS) / max(small.seconds, MIN_SECONDS)
    larger = max(large.megabytes, MIN_MEGABYTES) / max(small.megabytes, MIN_MEGABYTES)
    excess = {"time": slower / case.time_ratio, "memory": larger / case.memory_ratio}
    grown = " and ".join(name for name, ratio in excess.items() if ratio > SLACK)
    return [
        f"{duration(small.seconds)}, {duration(large.seconds)}",
        f"{slower:.1f} ({case.time_ratio})",
        f"{small.megabytes:.0f}, {large.megabytes:.0f} MB",
        f"{larger:.1f} ({case.memory_ratio})",
    ], grown and f"grows in {grown}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("words", nargs="*")
    parser.add_argument("--list", action="store_true", help="only name the cases")
    parser.add_argument("--seconds", type=float, default=60, help="cap on each child's wall time")
    parser.add_argument("--gigabytes", type=float, default=2, help="cap on each child's memory")
    options = parser.parse_args()
    chosen = [case for case in cases() if all(word in case.name for word in options.words)]
    if not chosen:
        parser.error("No case has such a name. See --list.")
    if options.list:
        print("\n".join(case.name for case in chosen))
        return 0
    print(f"{machine()}\n")
    print("| Case | n | Time at n, 10n | Ratio (job's) | Memory at n, 10n | Ratio (job's) | Flag |")
    print("|---" * 7 + "|", flush=True)
    flags = []
    for case in chosen:
        figures, flag = measure(case, options)
        print("|", " | ".join([case.name, f"{case.n:,}", *figures, flag]), "|", flush=True)
        flags.append(flag)
    return any(flags)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    os.environ.setdefault("OMP_NUM_THREADS", str(THREADS))
    # Idle BLAS threads spin, which would count as processor time.
    with threadpool_limits(1, "blas"), tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        sys.exit(main())

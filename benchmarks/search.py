"""Times NeighborIndex beside the fastest other library on each job, and checks its neighbours.

    uv run --group bench python benchmarks/search.py [WORD ...]

With words, it runs the jobs whose names hold any of them. Without, it runs all of them and
search_choice.py, saves the results, and writes docs/search-speed.md and its picture. Real tables
come from NEARKIN_DATA, images from FASHION_MNIST, and sentence embeddings from the file that
benchmarks/sentences.py writes.
"""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from importlib.metadata import distributions
from pathlib import Path

import numpy as np
import search_choice
from search_jobs import AWKWARD, MAIN, Job, gaussian
from timing import THREADS, best_time, cpu_fact, duration, machine, timed

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import naive_search

PEERS = ("scikit-learn", "scikit-learn-intelex", "faiss-cpu", "scipy", "pykdtree", "napf")
SECONDS = 0.4  # for which a job is repeated
CHECKED = 20  # queries of each job that are held to the oracle
PREDICT = "KNNClassifier.predict on one row, 10,000 × 20"
HELD_TO_AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+fma,+bmi,+bmi2,+popcnt",
    "OPENBLAS_CORETYPE": "Haswell",
    "FAISS_OPT_LEVEL": "avx2",
    "FAISS_SIMD_LEVEL": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


def main(words: list[str]) -> None:
    jobs = [job for avx2 in (False, True) for job in in_a_process(["--jobs", *words], avx2)]
    if not words:
        from search_page import RESULTS, write_page

        print("The rest is timed by the CPU, and does not need a quiet machine.", flush=True)
        choices = [choice for avx2 in (False, True) for choice in in_a_process(["--choices"], avx2)]
        saved = {"setup": setup(), "jobs": jobs, "choices": choices}
        RESULTS.write_text(json.dumps(saved, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")
        write_page(saved)
    if not all(job["exact"] for job in jobs):
        raise SystemExit("nearkin gave a wrong neighbour.")


def setup() -> dict:
    flags, installed = cpu_fact("flags"), {each.name: each.version for each in distributions()}
    vectors = "AVX-512" if "avx512bw" in flags else "no AVX-512"
    return {
        "threads": THREADS,
        "machine": machine(),
        "vectors": vectors + (" with VNNI" if "vnni" in flags else ", no VNNI"),
        "peers": ", ".join(f"{name} {installed[name]}" for name in PEERS if name in installed),
    }


def in_a_process(arguments: list[str], avx2: bool) -> Iterator[dict]:
    """Libraries read their thread and CPU settings once, as they load."""
    settings = {name: value for name, value in os.environ.items() if "OPENBLAS" not in name}
    settings |= {"OMP_NUM_THREADS": str(THREADS), "OPENBLAS_NUM_THREADS": str(THREADS)}
    if avx2:
        settings |= HELD_TO_AVX2
    elif "avx512bw" in cpu_fact("flags"):
        settings["OPENBLAS_CORETYPE"] = "SkylakeX"  # older builds do not know newer CPUs
    command = [sys.executable, __file__, *arguments]
    with subprocess.Popen(command, env=settings, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout:
            result = json.loads(line) | {"avx2": avx2}
            print(describe(result), flush=True)
            yield result
    if process.returncode:
        raise SystemExit("The benchmark failed.")


def describe(result: dict) -> str:
    if "ratio" in result:
        return search_choice.describe(result)
    ratio = result["theirs"] / result["ours"]
    text = f"{result['name']:50} {duration(result['ours']):>9}  {result['peer']:18}"
    text += f" {duration(result['theirs']):>9} {ratio:6.1f}× of {result['target']}×"
    return text + " MISSED" * (ratio < result["target"]) + " WRONG" * (not result["exact"])


def run_jobs(words: list[str], avx2: bool) -> Iterator[dict]:
    def wanted(name: str) -> bool:
        return not words or any(word in name for word in words)

    for job in MAIN + AWKWARD:
        if job.avx2 == avx2 and wanted(job.name):
            yield run(job)
    if not avx2 and wanted(PREDICT):
        yield predict_one_row()


def run(job: Job) -> dict:
    from search_peers import peers

    from nearkin.estimators.index import NeighborIndex

    points, queries = job.data()
    own = queries is None
    asked = points if own else queries

    def nearkin(points: np.ndarray) -> Callable:
        index = NeighborIndex(points, job.metric, n_jobs=THREADS)
        if job.radius is not None:
            return lambda queries: index.query_radius(queries, job.radius)
        return lambda queries: index.query(None if queries is points else queries, job.k)

    auto = already_built(nearkin, points) if job.built else nearkin
    auto(points)(asked)  # compiles
    ours, (distances, rows) = best_time(lambda: auto(points)(asked), SECONDS, least=3)
    contenders = dict(peers(job, job.k + own, points.shape[1]))
    if job.avx2:  # intelex cannot be held to it
        contenders = {name: build for name, build in contenders.items() if "intelex" not in name}
    if job.only_peer:
        contenders = {name: build for name, build in contenders.items() if job.only_peer in name}
    if job.built:
        contenders = {name: already_built(build, points) for name, build in contenders.items()}
    peer, theirs, their_rows = fastest(contenders, points, asked)
    result = {"name": job.name, "target": job.target, "main": job in MAIN, "ours": ours}
    result |= {"peer": peer, "theirs": theirs}
    result |= {"one_library": bool(job.only_peer) and job.metric != "cosine"}
    result |= {"columns": points.shape[1], "queries": len(asked), "metric": job.metric}
    result |= {"built": job.built}
    return result | check(job, points, queries, distances, rows, their_rows)


def already_built(build: Callable, points: np.ndarray) -> Callable:
    query = build(points)
    return lambda _: query


def fastest(contenders: dict, points: np.ndarray, queries: np.ndarray) -> tuple:
    """The name, time and result of the best contender. Only the promising ones run in full."""
    estimates: dict[str, float] = {}
    for name, build in contenders.items():
        estimates[name] = estimate(build, points, queries, min(estimates.values(), default=np.inf))
    best = "", np.inf, None
    for name in sorted(estimates, key=estimates.get):
        if estimates[name] < (2 if best[1] < 0.5 else 1.3) * best[1] + 0.01:
            runs = 3 if estimates[name] < 0.7 else 2 if estimates[name] < min(2, best[1]) else 1
            job, seconds = contenders[name], min(SECONDS, 0.1 + 20 * estimates[name])
            took, result = best_time(lambda build=job: build(points)(queries), seconds, runs)
            best = min(best, (name, took, result), key=lambda entry: entry[1])
    return best


def estimate(build: Callable, points: np.ndarray, queries: np.ndarray, to_beat: float) -> float:
    """Time ever larger batches, and extend the last step to all the queries."""
    building, query = timed(lambda: build(points))
    size, last = min(32, len(queries)), 0.0
    query(queries[:1].copy())
    while True:
        took, _ = timed(lambda size=size: query(queries[:size].copy()))
        total = building + took + max(took - last, took / 4) * (len(queries) - size) / size
        # One batch alone cannot tell a fixed cost from a slow search.
        clear = took > 0.15 or (took > 0.08 and total > 8 * to_beat)
        if size == len(queries) or took > 1.5 or (clear and last):
            return total
        size, last = min(4 * size, len(queries)), took


def check(job: Job, points, queries, distances, rows, their_rows) -> dict:
    """Whether nearkin is exact on a sample of the queries, and how much of it the peer finds."""
    exact, shared, total = True, 0, 0
    wide = points.astype(np.float64)
    sample = np.unique(np.linspace(0, len(rows) - 1, CHECKED).astype(int))
    for i in sample[:: 1 + points.size // 20_000_000]:
        query = points[i] if queries is None else queries[i]
        true = naive_search.distances_to(wide, query, job.metric)
        if queries is None:
            true[i] = np.inf
        limit = job.radius or np.partition(true, job.k - 1)[job.k - 1]
        near = np.flatnonzero(true <= limit)
        near = near[np.argsort(true[near], kind="stable")][: None if job.radius else job.k]
        floor = 1e-15 * (job.metric == "cosine")  # the oracle rounds that in its own way
        exact &= np.array_equal(rows[i], near)
        exact = exact and np.allclose(distances[i], true[near], 1e-13, floor)
        if job.radius is None:
            shared += min(job.k, int(np.sum(true[their_rows[i]] <= limit * (1 + 1e-9))))
            total += job.k
    return {"exact": bool(exact), "peer_right": shared / total if total else None}


def predict_one_row() -> dict:
    from sklearn.neighbors import KNeighborsClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    from nearkin import KNNClassifier

    points, queries = gaussian(10_000, 20, 200, "f8")
    labels = (points[:, :3].sum(axis=1) > 0).astype(int)
    ours = KNNClassifier(n_neighbors=5, weights="uniform", n_jobs=THREADS).fit(points, labels)
    theirs = make_pipeline(StandardScaler(), KNeighborsClassifier(5)).fit(points, labels)
    (our_time, our_labels), (their_time, their_labels) = (
        best_time(lambda model=model: [model.predict(row[None])[0] for row in queries], least=8)
        for model in (ours, theirs)
    )
    result = {"name": PREDICT, "target": 8, "main": True, "ours": our_time / len(queries)}
    result |= {"peer": "scikit-learn", "theirs": their_time / len(queries)}
    return result | {"one_library": True, "exact": our_labels == their_labels}


if __name__ == "__main__":
    if sys.argv[1:2] == ["--jobs"]:
        held = os.environ.get("FAISS_SIMD_LEVEL") == HELD_TO_AVX2["FAISS_SIMD_LEVEL"]
        outcomes = run_jobs(sys.argv[2:], avx2=held)
    elif sys.argv[1:2] == ["--choices"]:
        outcomes = search_choice.choices(sys.argv[2:])
    else:
        sys.exit(main(sys.argv[1:]))
    for outcome in outcomes:
        print(json.dumps(outcome), flush=True)

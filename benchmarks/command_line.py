"""Times whole commands, as a user waits for them, and measures the memory of `predict`.

python benchmarks/command_line.py            start-up times, and the first demo
python benchmarks/command_line.py --memory   peak memory at 1,000,000 and 10,000,000 rows

German credit is read from the folder in NEARKIN_DATA. It needs Linux or macOS.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

BLOCK = 100_000
MAKE_BLOCK = f"""
import numpy as np, pandas as pd
rng = np.random.default_rng(0)
table = pd.DataFrame(rng.normal(size=({BLOCK}, 7)).round(4)).add_prefix("x")
table["kind"] = rng.choice(list("abcde"), {BLOCK})
table["y"] = np.where(table.x0 * table.x1 + rng.normal(0, 0.3, {BLOCK}) > 0, "yes", "no")
table.to_csv("block.csv", index=False)
table[:2000].to_csv("train.csv", index=False)
table[-100:].to_csv("small.csv", index=False)
"""


class Run(NamedTuple):
    seconds: float
    processor_seconds: float
    megabytes: float


def run(line, *more, **environment):
    """This process imports nothing large, since a child's peak memory starts at its parent's."""
    command = [sys.executable, "-m", "nearkin", *line.split(), *more]
    start = time.perf_counter()
    with tempfile.TemporaryFile() as errors:
        process = subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=errors, env=os.environ | environment
        )
        _, process.returncode, usage = os.wait4(process.pid, 0)
        if process.returncode:
            errors.seek(0)
            sys.exit(f"nearkin {line} failed:\n{errors.read().decode()}")
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return Run(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, megabytes)


def measure_time(data):
    def show(name, best):
        print(f"| {name} | {best.seconds:.2f} s | {best.processor_seconds:.2f} s |")

    def warm(line, *more):
        run(line, *more)
        return min(run(line, *more) for _ in range(5))

    print("| Command | Time | Processor time |\n|---|---|---|")
    show("`--help`", warm("--help"))
    show("`evaluate --help`", warm("evaluate --help"))
    for method in "auto", "classic":
        run(f"fit train.csv --target y --method {method}")
        show(f"`predict`, 100 rows, {method}", warm("predict train.nkn small.csv"))
    for method in ("auto", "classic") if data else ():
        line = f"evaluate --target 25 --cost 2:1=5 --method {method}"
        german = data / "classic" / "german.data-numeric"
        show(f"`evaluate`, German credit, {method}", warm(line, german))
    nothing_cached = dict.fromkeys(["NEARKIN_CACHE_DIR", "MPLCONFIGDIR"], str(Path.cwd() / "cache"))
    show("First `demo`, with empty caches", run("demo", **nothing_cached))
    show("Second `demo`", run("demo", **nothing_cached))


def measure_memory(method, fewer):
    header, body = Path("block.csv").read_bytes().split(b"\n", 1)
    run(f"fit train.csv --target y --method {method}")
    run("predict train.nkn block.csv")  # compiling would count as memory
    peaks = []
    print("| Method | Rows | Processor time | Peak memory | Ratio |\n|---|---|---|---|---|")
    for rows in fewer, 10 * fewer:
        with Path("many.csv").open("wb") as file:
            file.writelines([header + b"\n", *[body] * (rows // BLOCK)])
        _, seconds, peak = run("predict train.nkn many.csv --proba")
        peaks.append(peak)
        print(f"| {method} | {rows:,} | {seconds:.1f} s | {peak:.0f} MB | {peak / peaks[0]:.2f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--memory", action="store_true", help="needs 600 MB of disk")
    parser.add_argument("--method", default="auto", help="of the model for --memory")
    parser.add_argument("--rows", type=int, default=1_000_000, help="the smaller size for --memory")
    arguments = parser.parse_args()
    data = Path(os.environ["NEARKIN_DATA"]).resolve() if "NEARKIN_DATA" in os.environ else None
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        subprocess.run([sys.executable, "-c", MAKE_BLOCK], check=True)
        measure_memory(arguments.method, arguments.rows) if arguments.memory else measure_time(data)
    print(f"\nLoad average: {os.getloadavg()[0]:.1f}, on {os.cpu_count()} cores")

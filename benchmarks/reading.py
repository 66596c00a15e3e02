"""Times reading against pandas.read_csv, and measures the memory of a streamed pass.

python benchmarks/reading.py            time, on 1,000,000 × 20 tables
python benchmarks/reading.py --memory   peak memory at 1,000,000 and 10,000,000 rows
"""

import argparse
import gzip
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from nearkin.files.tables import Expected, open_writer, read_chunks, read_table

BLOCK = 100_000
LEVELS = {"x15": 3000, "x16": 100, "x17": 20, "x18": 5, "x19": 2}


def block(shape, rng):
    """100,000 × 20 cells."""
    frame = pd.DataFrame(rng.normal(size=(BLOCK, 20)) * 10).add_prefix("x")
    if shape != "full precision":
        frame = frame.round(4)
    if shape in ("mixed", "mixed, dates and ids"):
        for name in frame.columns[:4]:
            frame[name] = rng.integers(0, 1000, BLOCK)
        for name in frame.columns[4:8]:
            frame[name] = frame[name].mask(rng.random(BLOCK) < 0.1)
        for name, levels in LEVELS.items():
            frame[name] = rng.choice([f"level_{i}" for i in range(levels)], BLOCK)
    if shape == "mixed, dates and ids":
        frame["x0"] = np.datetime64("2015-01-01T00:00:00") + rng.integers(0, 10**8, BLOCK)
        frame["x1"] = [f"user-@-{row}" for row in range(BLOCK)]  # `save` numbers the blocks at @
    return frame


def save(path, shape, rows):
    """Write `rows` rows by repeating one block, since pandas takes long to spell them."""
    frame = block(shape, np.random.default_rng(0))
    if path.suffix == ".parquet":
        import pyarrow as pa
        import pyarrow.parquet as pq

        table = pa.Table.from_pandas(frame)
        with pq.ParquetWriter(path, table.schema) as writer:
            for _ in range(rows // BLOCK):
                writer.write_table(table)
        return
    header, body = frame.to_csv(index=False).encode().split(b"\n", 1)
    header += b"\n"
    if path.suffix == ".gz":
        header, body = gzip.compress(header), gzip.compress(body, 1)
    with path.open("wb") as file:
        file.write(header)
        for copy in range(rows // BLOCK):
            file.write(body if path.suffix == ".gz" else body.replace(b"@", b"%d" % copy))


def stream(path):
    """What `predict` does with files: read in chunks, add a column, write."""
    kinds = {f"x{i}": "number" if i < 15 else "category" for i in range(20)}
    levels = {name: [f"level_{i}" for i in range(n)] for name, n in LEVELS.items()}
    with open_writer(os.devnull) as writer:
        for chunk in read_chunks(path, expected=Expected(kinds, levels)):
            writer.write(chunk, {"prediction": chunk.frame["x19"]})


def seconds(job, path):
    """Elapsed time, and processor time, which a busy machine disturbs less."""
    start = np.array([time.perf_counter(), time.process_time()])
    job(path)
    return [time.perf_counter(), time.process_time()] - start


def measure_time(folder):
    path = folder / "table.csv"
    print("| Table | pandas.read_csv | nearkin | Ratio | Ratio of processor time |")
    print("|---|---|---|---|---|")
    for shape in ("four decimals", "full precision", "mixed, dates and ids", "mixed"):
        save(path, shape, 1_000_000)
        turns = [[seconds(job, path) for job in (pd.read_csv, read_table)] for _ in range(3)]
        peer, ours = np.min(turns, axis=0)
        elapsed, processor = ours / peer
        print(f"| {shape} | {peer[0]:.2f} s | {ours[0]:.2f} s | {elapsed:.2f} | {processor:.2f} |")
    print(f"\nRead, add a column and write the mixed table: {seconds(stream, path)[0]:.2f} s")


def peak_megabytes(path, piped):
    command = [sys.executable, __file__, "--stream", "-" if piped else path]
    with path.open("rb") as file:
        return float(subprocess.run(command, stdin=file, capture_output=True, check=True).stdout)


def measure_memory(folder):
    print("| Input | 1,000,000 rows | 10,000,000 rows | Ratio |\n|---|---|---|---|")
    for suffix, piped in ((".csv", False), (".csv.gz", True), (".parquet", False)):
        path, peaks = folder / f"table{suffix}", []
        for rows in (1_000_000, 10_000_000):
            save(path, "mixed", rows)
            peaks.append(peak_megabytes(path, piped))
        path.unlink()
        name = suffix + " on standard input" * piped
        print(f"| {name} | {peaks[0]:.0f} MB | {peaks[1]:.0f} MB | {peaks[1] / peaks[0]:.2f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--memory", action="store_true", help="needs Linux and 2 GB of disk")
    parser.add_argument("--stream", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.stream:
        stream(arguments.stream)
        # getrusage would report the parent's peak, which a child inherits.
        status = Path("/proc/self/status").read_text()
        print(int(status.split("VmHWM:")[1].split()[0]) / 1024)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            (measure_memory if arguments.memory else measure_time)(Path(scratch))

"""Feeds the reader damaged tables, and fails on anything but a result or an InputError.

python tests/files/fuzz.py [--seed 0] [--cases 3000] [--large 20]

Cases run in child processes, so that a crash is found too. Most are read with the reader's size
thresholds shrunk, which puts small files on both sides of each. `--large` ones cross the real ones.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from unittest import mock

from nearkin.files.tables import Expected, ReadOptions, open_writer, read_chunks, read_table
from nearkin.utils.errors import InputError

COLUMNS = [
    lambda r: str(r.randrange(1000)),
    lambda r: f"{r.gauss(0, 100):.3f}",
    lambda r: f"{r.randrange(10**6):,}",
    lambda r: f"{r.random() * 99:.1f}".replace(".", ","),
    lambda r: f"${r.randrange(999)}{r.choice(['', 'K', 'm'])}",
    lambda r: f"{r.random() * 99:.1f}%",
    lambda r: f"{r.randrange(99)} kg",
    lambda r: str(r.getrandbits(r.choice([53, 63, 64]))),
    lambda r: f"{r.randrange(1990, 2030)}-{r.randint(1, 12):02}-{r.randint(1, 28):02}",
    lambda r: f"2024-02-{r.randint(1, 29):02} {r.randrange(24):02}:{r.randrange(60):02}:00",
    lambda r: f"2024-02-{r.randint(1, 29):02}T10:00:00.{r.randrange(999):03}+01:00",
    lambda r: f"{r.randint(1, 28)}/{r.randint(1, 12)}/{r.randrange(100):02}",
    lambda r: f"{r.randint(1, 28)} Jan {r.randrange(1600, 2400)}",
    lambda r: f"{r.randrange(24):02}.{r.randrange(60):02}.00",
    lambda r: r.choice(["NA", "EU", "AS"]),
    lambda r: r.choice(["red", "dark blue", "two\nlines", 'say "hi"', "é", "a,b;c"]),
    lambda r: f"k{r.getrandbits(40)}",
]
ODD_CELLS = [
    *("", " ", "-", "?", "NA", "null kg", "Total", "3+", "inf", "1e999", "1e-999", "-0", "007"),
    *("0000-00-00", "2016-02-30", "2016-02-01 24:00:00", "2016-13-01 25:61:61", "0001-01-01"),
    *("9999-12-31 24:00", "31/31/31", "29/2/00", "99999", "20240131", "now", "$", "%", "(", "()"),
    *(
        "9" * 30,
        "9" * 5000,
        "1e" + "9" * 30,
        "²",
        "٣",
        "１２",
        "1.2.3",
        "1,2,3",
        "$1e5K",
        "\ufeffx",
    ),
    *("True", "=1+1", "#", "{1}", "1:2", "'", "\x0c", "\x85", "2024-01-31T10:00:00+99:99"),
]
ODD_BYTES = [
    b'"',
    b"'",
    b"\n",
    b"\r",
    b"\r\n",
    b"\0",
    b",",
    b";",
    b"\t",
    b" ",
    b"\xff",
    b"\\",
    b"\n\n",
]
SHRUNK = {
    "files.reading._HEAD": 300,
    "files.reading._block_size": lambda *_: 400,
    "files.blocks._TAIL": 150,
    "files.blocks.MAX_CELL_BYTES": 500,
    "files.source._ENCODING_BYTES": 512,
    "files.columns._MANY_ROWS": 450,
    "files.delimited._SAMPLE_CELLS": 30,
    "parsing.kinds.SAMPLED": 20,
}
SMALL_ROWS = 1, 2, 3, 9, 11, 29, 31, 59, 61, 120, 499, 501, 1500
LARGE_ROWS = 3000, 49_000, 51_000, 99_000, 101_000, 400_000


def make_file(rng, rows):
    makers, separator = rng.choices(COLUMNS, k=rng.randint(1, 6)), rng.choice(",,;\t| ")
    names = [
        rng.choice(["x", "date", "id", "", "1880", "a b"]) + str(j) for j in range(len(makers))
    ]
    pool = [[make(rng) for make in makers] for _ in range(min(rows, 5000))]
    table = [list(pool[row % len(pool)]) for row in range(rows)]
    for _ in range(rng.choice([0, 0, 1, 1, 2, 20])):
        row = rng.choice([table[0], table[-1], rng.choice(table)])
        row[rng.randrange(len(row))] = rng.choice(ODD_CELLS)

    def line(row):
        special = {separator, '"', "\n"}
        return separator.join(
            c if special.isdisjoint(c) else '"' + c.replace('"', '""') + '"' for c in row
        )

    top, bottom = (
        [line(names)] * (rng.random() < 0.9),
        rng.choice([[], [], ["", "Source: us"], [""] * 40]),
    )
    if rng.random() < 0.1:
        kinds = ["real", "string", "{NA,EU}", "date", 'date "yyyy-MM-dd"', 'date "dd/dd/yy Q"']
        top = ["@relation r", *(f"@attribute '{n}' {rng.choice(kinds)}" for n in names), "@data"]
    elif rng.random() < 0.1:
        top = ["A title", "", *top]
    lines = [*top, *map(line, table), *bottom, ""]
    encoding = rng.choice(["utf-8"] * 6 + ["utf-16", "cp1252"])
    data = bytearray(rng.choice(["\n", "\n", "\r\n", "\r"]).join(lines).encode(encoding, "replace"))
    for _ in range(rng.choice([0, 0, 0, 0, 0, 1, 2, 10])):
        at = rng.randrange(len(data) + 1)
        data[at : at + rng.choice([0, 0, 1, 30])] = rng.choice(ODD_BYTES)
    return bytes(data[: rng.randrange(len(data) + 1)] if rng.random() < 0.03 else data)


def run_case(seed, is_large, folder):
    rng, path = random.Random(seed), folder / "table"
    path.write_bytes(make_file(rng, rng.choice(LARGE_ROWS if is_large else SMALL_ROWS)))
    with ExitStack() as patches:
        for name, value in SHRUNK.items() if not is_large and rng.random() < 0.6 else ():
            patches.enter_context(mock.patch(f"nearkin.{name}", value))
        options = rng.choice([ReadOptions(), ReadOptions(decimal=".", day_first=True, keep=["NA"])])
        if rng.random() < 0.3:  # so that more odd cells reach the writers
            options = replace(options, missing=[cell for cell in ODD_CELLS if cell != "NA"][::2])
        table = read_table(path, options)
        assert table.cells.shape == table.frame.shape == (len(table.lines), len(table.columns))
        kinds = {name: table.column(name).kind for name in table.features()}
        suffix = rng.choice([".csv", ".parquet", ".csv" if is_large else ".xlsx"])
        with open_writer(folder / f"out{suffix}") as writer:
            writer.write(table, filled=table.frame[list(kinds)].ffill())
        if kinds:
            with open_writer(os.devnull) as writer:
                for chunk in read_chunks(
                    path, expected=Expected(kinds, {}, table.conventions), rows=50
                ):
                    writer.write(chunk, {"new": range(len(chunk))})


def run_child(seeds, is_large):
    warnings.simplefilter("error")
    with tempfile.TemporaryDirectory() as folder:
        for seed in seeds:
            print(seed, end=" ", flush=True)
            try:
                run_case(seed, is_large, Path(folder))
                print("read")
            except InputError:
                print("refused")
            except Exception:
                print("failed")
                print(f"Seed {seed}:", traceback.format_exc(limit=-3)[-1500:], file=sys.stderr)


def fuzz(first, count, is_large):
    """How many cases were read, refused, failed or crashed."""
    outcomes, stop = Counter(), first + count
    while first < stop:
        command = [sys.executable, __file__, "--child", str(first), str(stop), str(int(is_large))]
        lines = subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout.splitlines()
        for line in lines or ["crashed"]:
            if (outcome := line.split()[-1]) not in ("read", "refused", "failed"):
                print(f"Seed {line} crashed.", file=sys.stderr)
                outcome = "crashed"
            outcomes[outcome] += 1
        first += len(lines) or count
    return outcomes


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cases", type=int, default=3000)
    parser.add_argument("--large", type=int, default=20)
    parser.add_argument("--child", type=int, nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        run_child(range(*arguments.child[:2]), arguments.child[2])
    else:
        found = fuzz(arguments.seed, arguments.cases, False) + fuzz(
            arguments.seed, arguments.large, True
        )
        print(dict(found))
        sys.exit(bool(found["failed"] or found["crashed"]))

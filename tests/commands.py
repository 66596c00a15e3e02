"""Runs the command line inside the test's process, on a small table of loans."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple

import numpy as np
import pandas as pd

from nearkin.cli.app import run


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        def refuse(constant):
            raise AssertionError(f"{constant} is not JSON")

        return json.loads(self.out, parse_constant=refuse)

    @property
    def table(self):
        return pd.read_csv(io.StringIO(self.out))


def attempt(line, *more, terminal=False):
    """`line` is split at spaces; `more` are passed as they are."""
    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True), io.StringIO()
    out.isatty = lambda: terminal
    with redirect_stdout(out), redirect_stderr(err):
        status = run([*line.split(), *map(str, more)])
    return Outcome(status, out.buffer.getvalue().decode(), err.getvalue())


def nearkin(line, *more, **options):
    outcome = attempt(line, *more, **options)
    assert outcome.status == 0, outcome.err
    return outcome


def refusal(line, *more):
    """The one message of a command that must fail as a user's mistake."""
    outcome = attempt(line, *more)
    assert outcome.status == 2
    assert outcome.out == ""
    [message] = [line for line in outcome.err.splitlines() if line.startswith("Error: ")]
    assert outcome.err.endswith(message + "\n")
    return message


def loans(rows=200, seed=0):
    rng = np.random.default_rng(seed)
    income, debt = rng.normal(50, 10, rows).round(2), rng.normal(20, 5, rows).round(2)
    home = rng.choice(["own", "rent", "free"], rows)
    margin = income - 2 * debt + 4 * (home == "own") + rng.normal(0, 5, rows)
    return pd.DataFrame(
        {
            "income": income,
            "debt": debt,
            "home": home,
            "noise": rng.normal(size=rows).round(3),
            "risk": np.where(margin > 5, "good", "bad"),
            "margin": margin.round(3),
        }
    )

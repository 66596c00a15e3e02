"""Auto's `predict` against a default random forest's, and `nearkin evaluate` on a million rows.

    NEARKIN_DATA=... uv run --group bench python benchmarks/prediction.py predict [TABLE ...]
    uv run --group bench python benchmarks/prediction.py evaluate

`predict` times each field table's test rows, and then one of them on one thread.
"""

import argparse
import copy
import pickle
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import command_line
import pandas as pd
import polars as pl
import rivals
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OrdinalEncoder
from tables import FieldTable, load_field_tables
from timing import THREADS, best_time, duration, machine, timed

WITHOUT_TEXT = [
    *("house-sales", "bank-marketing", "bike-hourly", "bike-future", "flights"),
    *("hotel-rates", "card-default", "telescope", "transit-future"),
]


def seconds_since_1970(dates: pd.DataFrame) -> Any:
    return dates.to_numpy("M8[s]").astype(float)


def fitted_forest(table: FieldTable, folder: Path) -> Any:
    """Categories are numbered, as a forest predicts sooner from those than from one-hot columns."""
    path = folder / f"{table.name}.pickle"
    if not path.exists():
        dates = ["datetime", "datetimetz"]
        levels = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
        encoder = make_column_transformer(
            ("passthrough", make_column_selector(dtype_include="number")),
            (FunctionTransformer(seconds_since_1970), make_column_selector(dtype_include=dates)),
            (levels, make_column_selector(dtype_exclude=["number", *dates])),
        )
        kind = RandomForestClassifier if table.classify else RandomForestRegressor
        forest = make_pipeline(encoder, kind(random_state=0, n_jobs=THREADS))
        path.write_bytes(pickle.dumps(forest.fit(table.features, table.target)))
    return pickle.loads(path.read_bytes())


def auto(table: FieldTable) -> Any:
    return rivals.auto(table).fit(table.features, table.target)


def loaded_prediction(model: Any, rows: pd.DataFrame) -> float:
    """The best of a few copies, which lack the searches that the fit left built."""
    return min(timed(partial(copy.deepcopy(model).predict, rows))[0] for _ in range(3))


def compare(table: FieldTable, folder: Path) -> dict[str, float]:
    """How many times as fast as the forest's pipeline Auto is."""
    forest, model, rows = fitted_forest(table, folder), auto(table), table.test_features
    forest[-1].set_params(n_jobs=THREADS)
    theirs = best_time(lambda: forest.predict(rows), 0.3)[0]
    loaded = loaded_prediction(model, rows)
    first = timed(lambda: model.predict(rows))[0]
    again = best_time(lambda: model.predict(rows), 0.3)[0]
    found = {"forest, ms": 1e3 * theirs, "first": theirs / first, "again": theirs / again}
    found["first once loaded"] = theirs / loaded

    forest[-1].set_params(n_jobs=1)
    row = rows[:1].copy()
    theirs = best_time(lambda: forest.predict(row), 0.3)[0]
    found["forest's row, ms"] = 1e3 * theirs
    for name, frame in ("pandas row", row), ("polars row", pl.from_pandas(row)):
        found[name] = theirs / best_time(partial(model.predict, frame), 0.2)[0]
    return found


def against_forests(names: list[str], folder: Path) -> None:
    tables = load_field_tables(names)
    results = pd.DataFrame([compare(table, folder) for table in tables], [t.name for t in tables])
    results.loc["geometric mean"] = results.apply(rivals.geometric_mean)
    print(results.round(2).to_string(), end="\n\n")


def evaluate(folder: Path, other_source: str | None) -> None:
    """On the table of command_line.py, at a million rows."""
    script = command_line.MAKE_BLOCK.replace(str(command_line.BLOCK), str(10**6))
    subprocess.run([sys.executable, "-c", script], check=True, cwd=folder)
    jobs = {"as by default": ([], {}), "with --folds 5": (["--folds", "5"], {})}
    if other_source:
        jobs[f"from {other_source}"] = [], {"PYTHONPATH": other_source}
    warm = folder / "warm.csv"
    pd.read_csv(folder / "block.csv", nrows=40_000).to_csv(warm, index=False)
    for name, (flags, environment) in jobs.items():
        command_line.run("evaluate --target y --folds 2", str(warm), **environment)  # compiles
        run = command_line.run(
            "evaluate --target y", str(folder / "block.csv"), *flags, **environment
        )
        print(
            f"evaluate, {name}: {duration(run.seconds)}, {duration(run.processor_seconds)} of CPU"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["predict", "evaluate"])
    parser.add_argument("tables", nargs="*", default=WITHOUT_TEXT)
    parser.add_argument("--forests", type=Path, help="a folder that keeps the fitted forests")
    parser.add_argument("--against", help="the src folder of another version, for `evaluate`")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.job == "evaluate":
            evaluate(Path(scratch), arguments.against)
        else:
            (forests := arguments.forests or Path(scratch)).mkdir(exist_ok=True)
            against_forests(arguments.tables, forests)
    print(f"{machine()}, {THREADS} threads")

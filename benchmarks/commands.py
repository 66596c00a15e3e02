"""Every command beside a short pandas and scikit-learn script that does the nearest thing.

    uv run python benchmarks/commands.py [ROWS ...]

Both run as whole processes. It prints the script's time over the command's. Without arguments it
also writes results/commands.json, which interfaces_page.py draws.
"""

import os
import subprocess
import sys
import tempfile
from functools import cache, partial

import numpy as np
import pandas as pd
from interface_tables import COLUMNS, LARGE, MAX_QUERIES, SIZES, draw
from interfaces import report, save
from timing import timed

from nearkin.kernels.jit.cache import cache_folder

READ = "import pandas as pd, pickle; X = pd.read_csv('{}.csv'); "
KNOWN = READ.format("known") + "y = X.pop('y'); "
FOREST = "from sklearn.ensemble import RandomForestClassifier as F; model = F(n_jobs=2); "
NEAREST = (
    KNOWN + "from sklearn.neighbors import NearestNeighbors as N; Q = pd.read_csv('new.csv'){}; "
    "rows = N().fit((X - X.mean()) / X.std()).kneighbors((Q - X.mean()) / X.std())[1]; "
    "print(X.iloc[rows.ravel()].to_csv())"
)
# The command, the script, and whether the script is too slow for a large table.
JOBS = [
    ("inspect known.csv", KNOWN + "print(X.describe())", False),
    (
        "fit known.csv --target y",
        KNOWN + FOREST + "pickle.dump(model.fit(X, y), open('forest', 'wb'))",
        True,
    ),
    (
        "predict known.nkn new.csv",
        READ.format("new")
        + "print(X.assign(y=pickle.load(open('forest', 'rb')).predict(X)).to_csv())",
        True,
    ),
    (
        "evaluate known.csv --target y",
        KNOWN
        + FOREST
        + "from sklearn.model_selection import cross_val_score as c; print(c(model, X, y))",
        True,
    ),
    ("explain known.nkn new.csv --row 1", NEAREST.format("[:1]"), False),
    ("neighbors known.csv --ignore y --queries new.csv -k 5", NEAREST.format(""), False),
    ("compare known.nkn new.csv -o grid.csv", NEAREST.format(""), False),
    (
        "update known.nkn --add more.csv -o updated.nkn",
        KNOWN + FOREST + "pickle.dump(model.fit(X, y), open('forest', 'wb'))",
        True,
    ),
    (
        "outliers known.csv --ignore y -o scored.csv",
        KNOWN
        + "from sklearn.ensemble import IsolationForest as F; "
        + "X.assign(score=F(n_jobs=2).fit(X).score_samples(X)).to_csv('scored.csv')",
        False,
    ),
    (
        "select known.csv --target y -k 5 --max-features 3",
        KNOWN
        + "from sklearn import feature_selection as f, neighbors as n; "
        + "f.SequentialFeatureSelector(n.KNeighborsClassifier(), n_features_to_select=3).fit(X, y)",
        True,
    ),
    (
        "impute holed.csv -k 5 -o filled.csv",
        READ.format("holed")
        + "from sklearn.impute import KNNImputer as I; "
        + "X[:] = I().fit_transform(X); X.to_csv('filled.csv')",
        False,
    ),
]


def write_tables(count: int) -> None:
    rng = np.random.default_rng(count)
    rows, values = draw(count, rng)
    table = pd.DataFrame(rows.round(4), columns=COLUMNS)
    table.assign(y=values > 0).to_csv("known.csv", index=False)
    (table[:MAX_QUERIES] * 1.01).round(4).to_csv("new.csv", index=False)
    (table[:10] * 1.02).round(4).assign(y=values[:10] > 0).to_csv("more.csv", index=False)
    table.iloc[rng.choice(count, min(count // 2, 200), replace=False), 3] = np.nan
    table.to_csv("holed.csv", index=False)


def seconds(*arguments: str) -> float:
    """Of one run, or of a second if the first had to compile."""
    command, compiled = [sys.executable, *arguments], set(cache_folder().iterdir())
    took = timed(lambda: subprocess.run(command, check=True, capture_output=True))[0]
    return took if set(cache_folder().iterdir()) == compiled else seconds(*arguments)


def main() -> None:
    results = []
    write_tables(SIZES[0])
    seconds("-m", "nearkin", "evaluate", "known.csv", "--target", "y")  # writes the bytecode
    for count in [int(count) for count in sys.argv[1:]] or SIZES:
        write_tables(count)
        of_script = cache(partial(seconds, "-c"))  # some commands share a peer
        for command, script, slow in JOBS:
            name, is_timed = command.split()[0], not slow or count <= LARGE
            if is_timed or name == "fit":  # later commands need its model
                ours = seconds("-m", "nearkin", *command.split())
            if is_timed:
                theirs = of_script(script)
                results.append(report(f"`nearkin {name}`", count, "CSV", ours, theirs))
    save("commands", results)


if __name__ == "__main__":
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        main()

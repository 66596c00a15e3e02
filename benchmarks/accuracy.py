"""The Auto estimators against a forest, a tuned kNN and CatBoost, on every real table.

    NEARKIN_DATA=... uv run --group bench python benchmarks/accuracy.py [TABLE ...]

The slow rivals' scores are kept in results/; delete a file to have it measured again.
"""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import rivals
from tables import Table, load_tables

RESULTS = Path(__file__).parent / "results"
RATIOS = ["forest", "searched_knn", "catboost", "brier", "time"]


def kept_score(rival: str, table: Table) -> dict[str, float]:
    path = RESULTS / f"{rival}.json"
    scores = json.loads(path.read_text()) if path.exists() else {}
    if table.name not in scores:
        scores[table.name] = {"error": rivals.score(getattr(rivals, rival), table)["error"]}
        path.write_text(json.dumps(scores, indent=1) + "\n")
    return scores[table.name]


def compare(table: Table) -> dict[str, float]:
    ours, forest = rivals.score(rivals.auto, table), rivals.score(rivals.forest, table)
    theirs = {"forest": forest} | {r: kept_score(r, table) for r in ("searched_knn", "catboost")}
    return {
        "error": ours["error"],
        **{name: rivals.relative(ours["error"], s["error"]) for name, s in theirs.items()},
        "brier": ours["brier"] / forest["brier"] if table.classify else np.nan,
        "time": ours["seconds"] / forest["seconds"],
    }


def main() -> None:
    warnings.filterwarnings("ignore", "The least populated class")
    tables = load_tables(sys.argv[1:])
    for table in load_tables(["glass", "ames", "shuttle", "dna"]):  # compile the kernels
        rivals.held_out(rivals.auto, table)
    results = pd.DataFrame([compare(table) for table in tables], [t.name for t in tables])
    set_aside = np.array([table.set_aside for table in tables])
    print(results.assign(set_aside=set_aside).round(3).to_string(), end="\n\n")
    logs = np.log(results[RATIOS])
    parts = {"all": logs, "developed on": logs[~set_aside], "set aside": logs[set_aside]}
    summary = {name: np.exp(part.mean()) for name, part in parts.items()}
    print(pd.DataFrame(summary).round(3).to_string())
    print(f"Slowest: {results.time.idxmax()}, {results.time.max():.2f} of the forest")


if __name__ == "__main__":
    main()

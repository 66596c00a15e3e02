"""The Auto estimators against three boosted-tree pipelines, on tables as people bring them.

    NEARKIN_DATA=... uv run --group bench python benchmarks/field.py [TABLE ...]

The rivals' losses and times are kept in results/; delete the file to have them measured again.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

import field_rivals
import numpy as np
import pandas as pd
import rivals
from tables import FieldTable, load_field_tables

KEPT = Path(__file__).parent / "results" / "field_rivals.json"
RIVALS = "catboost", "skrub", "lightgbm"


def measured(predict: Callable[[FieldTable], np.ndarray], table: FieldTable) -> dict[str, float]:
    began = time.process_time()
    loss = table.loss(predict(table))
    return {"loss": float(f"{loss:.6g}"), "cpu_seconds": round(time.process_time() - began, 3)}


def kept_results(table: FieldTable) -> dict[str, dict[str, float]]:
    kept = json.loads(KEPT.read_text()) if KEPT.exists() else {}
    if table.name not in kept:
        kept[table.name] = {name: measured(getattr(field_rivals, name), table) for name in RIVALS}
        for name in RIVALS[1:]:  # only CatBoost's time is compared
            del kept[table.name][name]["cpu_seconds"]
        KEPT.write_text(json.dumps(kept, indent=1) + "\n")
    return kept[table.name]


def compare(table: FieldTable) -> dict[str, float | str]:
    model = rivals.auto(table)

    def predict(table: FieldTable) -> np.ndarray:
        model.fit(table.features, table.target)
        return field_rivals.outputs(model, table, table.test_features)

    ours, theirs = measured(predict, table), kept_results(table)
    best = min(theirs, key=lambda name: theirs[name]["loss"])
    result = ours | {
        "best_rival": best,
        "best": ours["loss"] / theirs[best]["loss"],
        **{name: ours["loss"] / theirs[name]["loss"] for name in RIVALS},
        "cpu": ours["cpu_seconds"] / theirs["catboost"]["cpu_seconds"],
        "novel": np.mean(model.novelty(table.test_features) > 0.99),
    }
    if not table.classify:
        result |= rivals.coverages(model, table.test_features, table.test_target)
    return result


def main() -> None:
    tables = load_field_tables(sys.argv[1:])
    for table in load_field_tables(["bike-future", "sms-spam"]):  # compile the kernels
        rivals.auto(table).fit(table.features, table.target).predict(table.test_features)
    results = pd.DataFrame([compare(table) for table in tables], [t.name for t in tables])
    set_aside = np.array([table.set_aside for table in tables])
    print(results.assign(set_aside=set_aside).round(3).to_string(), end="\n\n")
    logs = np.log(results[["best", *RIVALS, "cpu"]])
    parts = {"all": logs, "developed on": logs[~set_aside], "set aside": logs[set_aside]}
    print(pd.DataFrame({name: np.exp(part.mean()) for name, part in parts.items()}).round(3))


if __name__ == "__main__":
    main()

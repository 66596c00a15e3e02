"""The real tables under NEARKIN_DATA, and the folds that every method shares."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold

MAX_ROWS = 5000


def data_folder() -> Path:
    if "NEARKIN_DATA" not in os.environ:
        raise SystemExit("Set NEARKIN_DATA to the folder that holds tables/ and classic/.")
    return Path(os.environ["NEARKIN_DATA"])


@dataclass
class Table:
    name: str
    classify: bool
    set_aside: bool  # every third table played no part in choosing the method
    features: pd.DataFrame
    target: np.ndarray

    def folds(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Five folds, with identical rows kept together."""
        duplicates = pd.factorize(pd.util.hash_pandas_object(self.features, index=False))[0]
        splitter = StratifiedGroupKFold if self.classify else GroupKFold
        return list(
            splitter(5, shuffle=True, random_state=0).split(duplicates, self.target, duplicates)
        )


def load_tables(names: list[str] | None = None, most_rows: int | None = MAX_ROWS) -> list[Table]:
    folder = data_folder() / "tables"
    tables = []
    for position, entry in enumerate(pd.read_csv(folder / "index.csv").itertuples()):
        if names and entry.name not in names:
            continue
        frame = pd.read_csv(folder / f"{entry.name}.csv.gz", keep_default_na=False, na_values=[""])
        frame = frame.sample(frac=1, random_state=0).iloc[:most_rows].reset_index(drop=True)
        target = frame.pop("target").to_numpy()
        classify = entry.task == "classification"
        target = pd.factorize(target, sort=True)[0] if classify else target.astype(float)
        tables.append(Table(entry.name, classify, position % 3 == 2, frame, target))
    return tables


@dataclass
class FieldTable:
    """A table as people bring it. The first 80% of its rows train, and the rest test."""

    name: str
    classify: bool
    set_aside: bool
    features: pd.DataFrame
    target: np.ndarray
    test_features: pd.DataFrame
    test_target: np.ndarray

    def loss(self, outputs: np.ndarray) -> float:
        """RMSE, or the square root of the Brier score summed over classes."""
        truth = np.eye(outputs.shape[1])[self.test_target] if self.classify else self.test_target
        return float(np.sqrt(np.sum((outputs - truth) ** 2) / len(truth)))


def load_field_tables(names: list[str] | None = None) -> list[FieldTable]:
    folder = data_folder() / "field"
    tables = []
    for position, entry in enumerate(pd.read_csv(folder / "index.csv").fillna("").itertuples()):
        if names and entry.name not in names:
            continue
        frame = pd.read_csv(
            folder / f"{entry.name}.csv.gz",
            keep_default_na=False,
            na_values=[""],
            parse_dates=entry.dates.split(),
        )
        target = frame.pop("target").to_numpy()
        classify = entry.task == "classification"
        target = pd.factorize(target, sort=True)[0] if classify else target.astype(float)
        cut = int(0.8 * len(frame))
        parts = frame[:cut], target[:cut], frame[cut:], target[cut:]
        tables.append(FieldTable(entry.name, classify, position % 3 == 1, *parts))
    return tables

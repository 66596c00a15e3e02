"""What each part of the Auto estimators contributes: the scores with that part taken out.

NEARKIN_DATA=... uv run python benchmarks/parts.py
"""

import warnings
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import rivals
from tables import load_tables

from nearkin.auto import fit as auto
from nearkin.auto import views
from nearkin.auto.calibrate import uncalibrated
from nearkin.auto.features import VIEW_SPECS


def only_start(sample, points, queries, start, *_, **__):
    return start


def geometric_vote(view, points, queries, ranked, masses, signals=None):
    """In place of kriging: q ** rank, with a steeper q where the signal would be higher."""
    ratios = np.interp(
        [view.signal] if signals is None else signals, views.SIGNALS, [1, 0.95, 0.85, 0.7, 0.5]
    )
    return np.repeat(ratios[:, None, None] ** np.arange(view.k), len(masses), axis=1)


PARTS = {
    "nothing": patch.object(auto, "VIEW_SPECS", VIEW_SPECS),
    "learned feature weights": patch.object(views, "learn_weights", only_start),
    "kriging": patch.object(views.View, "weights", geometric_vote),
    "the additive model's features": patch.object(
        auto,
        "VIEW_SPECS",
        [
            spec._replace(axes=False, columns="tamed", informed=False) if at else spec
            for at, spec in enumerate(VIEW_SPECS)
        ],
    ),
    "calibration": patch.object(
        auto, "calibrate", lambda sample, *_: replace(uncalibrated(sample), shrink=0.002)
    ),
    "all views but the second": patch.object(auto, "VIEW_SPECS", VIEW_SPECS[1:2]),
}


def main() -> None:
    warnings.filterwarnings("ignore", "The least populated class")
    tables = load_tables()
    forest = [rivals.score(rivals.forest, table) for table in tables]
    print("| Without | Error | Brier score |\n|---|---|---|")
    for name, removal in PARTS.items():
        with removal:
            pairs = [
                (rivals.score(rivals.auto, t), theirs)
                for t, theirs in zip(tables, forest, strict=True)
            ]
        error = rivals.geometric_mean(rivals.relative(a["error"], b["error"]) for a, b in pairs)
        brier = rivals.geometric_mean(a["brier"] / b["brier"] for a, b in pairs if "brier" in a)
        print(f"| {name} | {error:.3f} | {brier:.3f} |", flush=True)


if __name__ == "__main__":
    main()

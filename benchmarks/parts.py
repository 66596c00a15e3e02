"""What each part of the Auto estimators contributes: the scores with that part taken out.

NEARKIN_DATA=... uv run --group bench python benchmarks/parts.py [small] [field]
"""

import sys
import warnings
from dataclasses import replace
from unittest.mock import patch

import field
import field_rivals
import numpy as np
import rivals
from tables import load_field_tables, load_tables

from nearkin.auto import candidates, fit, stacking, views
from nearkin.auto.calibration_fit import uncalibrated
from nearkin.metric_learning.sample import LooSample


def only_start(sample, points, queries, start, *_, **__):
    return start


def geometric_vote(view, points, queries, ranked, kriging, signals):
    """In place of kriging: q ** rank, with a steeper q where the signal would be higher."""
    ratios = np.interp(signals, views.SIGNALS, [1, 0.95, 0.85, 0.7, 0.5])
    ranks = ranked.ranks[:, :-1]
    weights = ratios[:, None, None] ** np.arange(view.k) * (ranks["rows"] > 0)
    totals = weights.sum(axis=2, keepdims=True)
    return weights / totals / np.where(ranks["rows"] > 0, ranks["weight"], np.inf)


def equal_shares(sample, outputs, *_):
    return np.isin(np.arange(candidates.VIEW_COUNT), list(outputs)) / len(outputs)


PLAIN_SPECS = [spec._replace(axes=False, columns="z_rank") for spec in candidates.VIEW_SPECS]
BOTH = {
    "Nothing": patch.object(candidates, "VIEW_SPECS", candidates.VIEW_SPECS),
    "Boosted trees": patch.object(candidates, "fit_trees", lambda *_: None),
}
SMALL = BOTH | {
    "Kriging, with a tuned geometric vote instead": patch.object(
        views.View, "weights", geometric_vote
    ),
    "Learned feature weights": patch.object(views, "learn_weights", only_start),
    "The additive model": patch.object(candidates, "VIEW_SPECS", PLAIN_SPECS),
    "Calibration": patch.object(
        stacking, "calibrate", lambda sample, *_: replace(uncalibrated(sample), shrink=0.002)
    ),
}
FIELD = BOTH | {
    "Calendar parts": patch.object(fit, "calendars_of", lambda *_: []),
    "Text scores": patch.object(fit, "with_text_scores", lambda problem, *_: problem),
    "The backtest": patch.object(fit.Backtest, "of", lambda *_: None),
    "Stacking, with equal shares instead": patch.object(stacking, "stack", equal_shares),
    "The log scale for skewed targets": patch.object(LooSample, "is_skewed", False),
}


def on_small_tables() -> None:
    tables = load_tables()
    forest = [rivals.score(rivals.forest, table) for table in tables]
    print("| Without | Error | Brier score |\n|---|--:|--:|")
    for name, removal in SMALL.items():
        with removal:
            pairs = list(zip([rivals.score(rivals.auto, t) for t in tables], forest, strict=True))
        error = rivals.geometric_mean(rivals.relative(a["error"], b["error"]) for a, b in pairs)
        brier = rivals.geometric_mean(a["brier"] / b["brier"] for a, b in pairs if "brier" in a)
        print(f"| {name} | {error:.3f} | {brier:.3f} |", flush=True)


def on_field_tables() -> None:
    def relative_loss(table) -> float:
        model = rivals.auto(table).fit(table.features, table.target)
        best = min(result["loss"] for result in field.kept_results(table).values())
        return table.loss(field_rivals.outputs(model, table, table.test_features)) / best

    tables = load_field_tables()
    print("| Without | Loss | On the worst table |\n|---|--:|--:|")
    for name, removal in FIELD.items():
        with removal:
            losses = list(map(relative_loss, tables))
        print(f"| {name} | {rivals.geometric_mean(losses):.3f} | {max(losses):.2f} |", flush=True)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "The least populated class")
    for name, run in ("field", on_field_tables), ("small", on_small_tables):
        if name in sys.argv[1:] or not sys.argv[1:]:
            run()

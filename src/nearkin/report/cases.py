"""One prediction beside the training rows that weigh most in it."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from nearkin.neighbors.model import Model
from nearkin.report.text import cell_text, counted, figure, percent

NOVEL = 0.99  # of training rows have closer neighbours
DIFFERENT = 0.5  # standard deviations


@dataclass(frozen=True)
class Neighbor:
    row: int
    weight: float
    distance: float
    target: Hashable
    values: dict[str, object]
    differs: list[str]  # the columns in which it is unlike the query


@dataclass(frozen=True)
class Case:
    prediction: Hashable  # a class, or a number
    probabilities: dict[Hashable, float] | None  # likeliest first
    interval: list[float] | None  # holds 90% of a regression's true values
    novelty: float | None
    values: dict[str, object]  # the query's, most important first
    neighbors: list[Neighbor]
    other_rows: int
    other_weight: float
    adjustment: (
        float | dict[Hashable, float] | None
    )  # added to the weighted sum, by class for classes

    @classmethod
    def of(cls, model: Model, query: pd.DataFrame, row_numbers: np.ndarray, top: int) -> "Case":
        """Explain a frame of one row. `row_numbers` are what to call the training rows."""
        cells = model.schema.encode(query)
        raw = model.predict_raw(cells)
        lines = model.explain(cells)
        is_row = (lines["row"] >= 0).to_numpy()
        voters = lines[is_row].sort_values("weight", key=np.abs, ascending=False, kind="stable")
        shown, others = voters.iloc[:top], voters.iloc[top:]

        columns = [model.schema.columns[j] for j in np.argsort(-model.importances(), kind="stable")]
        names = [column.name for column in columns if column.kind != "ignored"]
        rows = shown["row"].to_numpy()
        values = pd.DataFrame(model.schema.decode(model.training.cells[rows]))[names]
        differs = pd.DataFrame(_differences(model, cells[0], rows), columns=model.schema.names)
        neighbors = [
            Neighbor(row_numbers[[row]].tolist()[0], weight, distance, target, own, _named(unlike))
            for (row, weight, distance, target), own, unlike in zip(
                shown[["row", "weight", "distance", "target"]].itertuples(index=False),
                values.to_dict("records"),
                differs[names].to_dict("records"),
                strict=True,
            )
        ]
        probabilities = interval = None
        measurable = model.training.can_leave_out
        if model.decision:
            shares = zip(model.decision.classes.tolist(), raw.outputs[0].tolist(), strict=True)
            probabilities = dict(sorted(shares, key=lambda pair: -pair[1]))
        elif measurable:
            interval = model.interval(raw, 0.9)[0].tolist()
        return cls(
            prediction=model.decide(raw).tolist()[0],
            probabilities=probabilities,
            interval=interval,
            novelty=float(model.novelty(raw)[0]) if measurable else None,
            values=query[names].to_dict("records")[0],
            neighbors=neighbors,
            other_rows=len(others),
            other_weight=float(others["weight"].sum()),
            adjustment=_adjustment(lines[~is_row], model),
        )

    @property
    def is_novel(self) -> bool:
        return self.novelty is not None and self.novelty >= NOVEL

    @property
    def summary(self) -> str:
        """The prediction, with how sure it is."""
        if self.probabilities:
            likeliest = list(self.probabilities.items())[:4]
            shares = [f"{cell_text(label)}: {percent(p)}" for label, p in likeliest if p >= 0.0005]
            return f"{cell_text(self.prediction)} ({', '.join(shares)})"
        assert isinstance(self.prediction, float)
        if not self.interval:
            return figure(self.prediction, 4)
        low, high = (figure(bound, 4) for bound in self.interval)
        return f"{figure(self.prediction, 4)} (90% interval {low} to {high})"

    @property
    def remainder(self) -> list[str]:
        """Sentences on what the prediction holds beside the rows that are shown."""
        sentences = []
        if self.other_rows:
            rows = counted(self.other_rows, "more row")
            sentences.append(f"Not shown: {rows}, of weight {percent(self.other_weight)} in all.")
        if isinstance(self.adjustment, dict):
            largest = sorted(self.adjustment.items(), key=lambda pair: -abs(pair[1]))[:3]
            shifts = [f"{cell_text(c)}: {shift:+.1%}" for c, shift in largest if abs(shift) >= 5e-4]
            if shifts:
                sentences.append(f"Adjustment after the vote: {', '.join(shifts)}.")
        elif self.adjustment:
            sentences.append(f"Adjustment after the vote: {figure(self.adjustment)}.")
        if any(neighbor.weight < 0 for neighbor in self.neighbors):
            sentences.append("A negative weight corrects for how the rows differ from this one.")
        return sentences


def _named(flags: dict[str, bool]) -> list[str]:
    return [name for name, is_set in flags.items() if is_set]


def _differences(model: Model, query: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """By (row, column): another level, a gap on one side only, or a clearly different quantity."""
    schema, cells = model.schema, model.training.cells
    spread = pd.DataFrame(cells[:: len(cells) // 10_000 + 1]).std().fillna(0).to_numpy()
    distances = np.abs(cells[rows] - query)
    differs = (distances > np.where(schema.is_category, 0, DIFFERENT * spread))[:, schema.own]
    for j, column in enumerate(schema.columns):
        if column.kind == "time":  # on the circle, where 23:55 is near 00:05
            circle = schema.cells_of([j])[1:]
            differs[:, j] = np.hypot(*distances[:, circle].T) > DIFFERENT * np.hypot(
                *spread[circle]
            )
    return differs | (np.isnan(cells[rows]) != np.isnan(query))[:, schema.own]


def _adjustment(lines: pd.DataFrame, model: Model) -> float | dict[Hashable, float] | None:
    if lines.empty:
        return None
    if model.decision:
        return lines.groupby("target")["weight"].sum().to_dict()
    return float(lines["weight"] @ lines["target"])

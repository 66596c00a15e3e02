"""One prediction beside the training rows that weigh most in it."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from nearkin.neighbors.conformal import USUAL_COVERAGE
from nearkin.neighbors.ids import id_text
from nearkin.neighbors.model import Model
from nearkin.parsing.labels import quoted
from nearkin.report.text import cell_text, counted, figure, percent, printable

NOVEL = 0.99  # the novelty from which a row is called unlike any training row
DIFFERENT = 0.5  # standard deviations
MAX_CAUSES, MIN_CAUSE_SHARE = 3, 0.15  # of the columns that are named for a row's novelty


class RowNames(NamedTuple):
    """What to call each row: its id, or its number in a file."""

    values: np.ndarray
    are_numbers: bool

    def take(self, rows: np.ndarray) -> "RowNames":
        return self._replace(values=self.values[rows])

    def text(self, row: int) -> str:
        return "Row " * self.are_numbers + printable(id_text(self.values[row]))


@dataclass(frozen=True)
class Neighbor:
    row: int
    id: Hashable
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
    novelty_columns: dict[str, float]  # what makes a novel row so, with shares of its distance
    values: dict[str, object]  # the query's, most important first
    neighbors: list[Neighbor]
    other_rows: int
    other_weight: float
    other_positive_weight: float
    other_negative_weight: float
    adjustment: float | dict[Hashable, float] | None  # added to the weighted sum, by class

    @classmethod
    def of(
        cls,
        model: Model,
        query: pd.DataFrame,
        cells: np.ndarray,
        row_numbers: np.ndarray,
        ids: np.ndarray,
        top: int,
    ) -> "Case":
        """Explain a frame of one row, given its cells. `row_numbers` and `ids` are training's."""
        raw = model.predict_raw(cells)
        lines = model.explain(cells)
        is_row = (lines["row"] >= 0).to_numpy()
        voters = lines[is_row].sort_values("weight", key=np.abs, ascending=False, kind="stable")
        shown, others = voters.iloc[:top], voters.iloc[top:]

        rows = shown["row"].to_numpy()
        own_values, values, differs = _by_column(model, query, cells, rows)
        neighbors = [
            Neighbor(int(row_numbers[row]), row_id, weight, distance, target, own, _named(unlike))
            for (row, weight, distance, target), row_id, own, unlike in zip(
                shown[["row", "weight", "distance", "target"]].itertuples(index=False),
                pd.Series(ids[rows]).tolist(),
                values,
                differs,
                strict=True,
            )
        ]
        probabilities = interval = None
        measurable = model.training.can_leave_out
        if model.decision:
            shares = zip(model.decision.classes.tolist(), raw.outputs[0].tolist(), strict=True)
            probabilities = dict(sorted(shares, key=lambda pair: -pair[1]))
        elif measurable:
            interval = model.interval(raw, USUAL_COVERAGE)[0].tolist()
        novelty = float(model.novelty(raw)[0]) if measurable else None
        return cls(
            prediction=model.decide(raw).tolist()[0],
            probabilities=probabilities,
            interval=interval,
            novelty=novelty,
            novelty_columns=novelty_causes(model, cells)[0] if (novelty or 0) >= NOVEL else {},
            values=own_values,
            neighbors=neighbors,
            other_rows=len(others),
            other_weight=float(others["weight"].sum()),
            other_positive_weight=float(others["weight"].clip(lower=0).sum()),
            other_negative_weight=float(others["weight"].clip(upper=0).sum()),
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
            positive, negative = self.other_positive_weight, self.other_negative_weight
            weights = f"weight {percent(positive)} in all"
            if negative:
                weights = f"positive weight {percent(positive)} and negative {percent(negative)}"
            sentences.append(f"Not shown: {rows}, of {weights}.")
        if isinstance(self.adjustment, dict):
            largest = sorted(self.adjustment.items(), key=lambda pair: -abs(pair[1]))[:3]
            shifts = [f"{cell_text(c)}: {shift:+.1%}" for c, shift in largest if abs(shift) >= 5e-4]
            if shifts:
                sentences.append(f"Adjustment after the vote: {', '.join(shifts)}.")
        elif self.adjustment:
            sentences.append(f"Adjustment after the vote: {figure(self.adjustment)}.")
        if self.other_negative_weight or any(neighbor.weight < 0 for neighbor in self.neighbors):
            sentences.append("A negative weight corrects for how the rows differ from this one.")
        return sentences


def _by_column(
    model: Model, query: pd.DataFrame, cells: np.ndarray, rows: np.ndarray
) -> tuple[dict[str, object], list[dict[str, object]], list[dict[str, bool]]]:
    """The query's values, most important first, those of the rows, and whether each differs."""
    if not model.schema.columns:
        return {}, [{}] * len(rows), [{}] * len(rows)
    columns = [model.schema.columns[j] for j in np.argsort(-model.importances(), kind="stable")]
    names = [column.name for column in columns if column.kind != "ignored"]
    values = pd.DataFrame(model.schema.decode(model.training.cells[rows]))
    differs = pd.DataFrame(_differences(model, cells[0], rows), columns=model.schema.names)
    [own], *others = (frame[names].to_dict("records") for frame in (query, values, differs))
    return own, *others


def novelty_causes(model: Model, cells: np.ndarray) -> list[dict[str, float]]:
    """For each query, the columns that make up most of its distance from its neighbours."""
    if not model.schema.columns:
        return [{}] * len(cells)
    causes = []
    for _, shares in model.explain_novelty(cells).iterrows() if len(cells) else ():
        largest = shares.nlargest(MAX_CAUSES)
        causes.append(largest[largest >= min(MIN_CAUSE_SHARE, largest.iloc[0])].to_dict())
    return causes


def novelty_sentence(causes: dict[str, float]) -> str:
    names = ", ".join(map(quoted, causes))
    where = f", above all in {names} ({sum(causes.values()):.0%} of its distance from them)"
    return printable(
        f"This row is unlike any training row{where if causes else ''}. Trust the prediction less."
    )


def _named(flags: dict[str, bool]) -> list[str]:
    return [name for name, is_set in flags.items() if is_set]


def _differences(model: Model, query: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """By (row, column): another level, a gap on one side only, or a clearly different quantity."""
    schema, cells = model.schema, model.training.cells
    sample = pd.DataFrame(cells[:: len(cells) // 10_000 + 1])
    sizes = sample.abs().max()  # divided out, as the squares of huge cells would overflow
    spread = ((sample / sizes).std() * sizes).fillna(0).to_numpy()
    distances = np.abs(cells[rows] - query)
    differs = (distances > np.where(schema.is_category, 0, DIFFERENT * spread))[:, schema.own]
    for j, column in enumerate(schema.columns):
        if column.kind == "time":  # on the circle, where 23:55 is near 00:05
            circle = schema.cells_of([j])[1:]
            chords = np.hypot(*distances[:, circle].T)
            differs[:, j] = chords > DIFFERENT * np.hypot(*spread[circle])
    return differs | (np.isnan(cells[rows]) != np.isnan(query))[:, schema.own]


def _adjustment(lines: pd.DataFrame, model: Model) -> float | dict[Hashable, float] | None:
    if lines.empty:
        return None
    if model.decision:
        return lines.groupby("target")["weight"].sum().to_dict()
    return float(lines["weight"] @ lines["target"])

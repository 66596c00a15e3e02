"""A kind of column with several coordinates works in every estimator, and is reported as one."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

import nearkin
from nearkin.table import inference
from nearkin.table.number import NumberColumn


@dataclass(frozen=True)
class Angle(NumberColumn):
    """Degrees, which count only through their sine and cosine."""

    @property
    def weights(self):
        return 0.0, 1.0, 1.0

    def _further_cells(self, values, own):
        return [np.sin(np.radians(own)), np.cos(np.radians(own))]


@pytest.fixture
def table(monkeypatch, rng):
    infer = inference.infer_column
    monkeypatch.setattr(
        inference, "infer_column", lambda n, *a: Angle(n) if n == "angle" else infer(n, *a)
    )
    angles = pd.array(rng.uniform(0, 36_000, 300), "Float64")  # a dtype that is not read in bulk
    frame = pd.DataFrame(
        {"noise": rng.normal(size=300), "angle": angles, "k": rng.choice(["a", "b"], 300)}
    )
    return frame, np.sin(np.radians(angles.to_numpy(float)))


@pytest.mark.parametrize(
    "model", [nearkin.KNNRegressor(feature_weights="learn"), nearkin.AutoKNNRegressor()], ids=repr
)
def test_the_estimators(table, model):
    frame, target = table
    model.fit(frame[:200], target[:200])
    assert model.score(frame[200:], target[200:]) > 0.85
    assert model.feature_importances_.argmax() == 1
    assert list(model.explain(frame[:1]))[-3:] == list(frame)


def test_the_selector(table):
    assert nearkin.GreedySelector().fit(*table).get_support().tolist() == [False, True, False]


def test_the_imputer(table):
    frame, target = table
    gappy = frame.assign(target=np.where(np.arange(300) < 30, np.nan, target))
    filled, report = nearkin.KNNImputer().fit(gappy).fill(gappy)
    assert report["filled"].tolist() == [0, 0, 0, 30]
    assert np.abs(filled["target"] - target)[:30].mean() < 0.2

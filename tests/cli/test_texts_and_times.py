"""The commands on a table of texts, times of day and identifiers."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import attempt, nearkin, refusal

import nearkin as library
from nearkin.cli import saved

TOPICS = ["refund for the broken kettle", "пароль не работает", "\x1b[31m late " + "very " * 40]
FEATURES = ["at", "message"]


@pytest.fixture
def tickets(rng):
    minutes, topics = 15 * rng.integers(0, 96, 300), rng.integers(0, 3, 300)
    wait = 10 * np.cos(2 * np.pi * minutes / 1440) + 5 * topics + rng.normal(0, 0.5, 300)
    table = pd.DataFrame(
        {
            "ticket": [f"T-{n:05}" for n in rng.permutation(300)],
            "at": [f"{minute // 60:02}:{minute % 60:02}" for minute in minutes],
            "message": [f"{TOPICS[topic]} see note {rng.integers(10**6)}" for topic in topics],
            "wait": wait.round(2),
        }
    )
    table[:250].to_csv("t.csv", index=False)
    table[250:].to_csv("new.csv", index=False)
    return table


def test_predictions_in_chunks_equal_those_in_python(tickets, method, monkeypatch):
    monkeypatch.setattr(saved, "OUTPUT_CELLS", 7)
    [note] = nearkin(f"fit t.csv -t wait --json --method {method}").json["notes"]
    assert "identifiers: 'ticket'" in note  # and none that takes the times for identifiers
    result = nearkin("predict t.nkn new.csv --json").json
    predicted = [row["prediction"] for row in result["predictions"]]
    kind = library.KNNRegressor if method == "classic" else library.AutoKNNRegressor
    model = kind().fit(tickets[FEATURES][:250], tickets.wait[:250])
    assert predicted == pytest.approx(model.predict(tickets[250:]))
    assert np.std(predicted - tickets.wait[250:]) < 0.3 * tickets.wait.std()
    assert result["notes"] == []  # a new text is no unseen label


def test_explain_shortens_texts_and_compares_times_on_the_circle(tickets):
    with pytest.warns(UserWarning, match="identifiers"):
        model = library.KNNRegressor(250, weights="uniform").fit(
            tickets[:250].drop(columns="wait"), [0] * 250
        )
    model.save("t.nkn")
    tickets[:1].assign(at="23:59", message=TOPICS[2]).to_csv("one.csv", index=False)
    case = nearkin("explain t.nkn one.csv --top 250 --json").json
    assert case["values"] == {"at": "23:59:00", "message": TOPICS[2].strip()}
    hours = [(int(near["values"]["at"][:2]), "at" in near["differs"]) for near in case["neighbors"]]
    assert {hour for hour, differs in hours if not differs} == {22, 23, 0, 1}
    shown = nearkin("explain t.nkn one.csv").out
    assert "\\x1b[31m late very" in shown
    assert "very " * 12 not in shown


def test_neighbors_and_select_use_texts_and_times(tickets):
    lines = nearkin("neighbors t.csv -k 1 --queries new.csv --feature-weights wait=0").table
    assert (lines.message.str[:5] == tickets.message[250:].str[:5].to_numpy()).mean() > 0.9
    assert nearkin("select t.csv -t wait --json").json["selected"] == FEATURES


def test_impute_fills_times_and_leaves_free_text(tickets):
    Path("t.csv").write_text("x,at\n1,11:50 PM\n2,\n3,12:10 AM\n")
    assert nearkin("impute t.csv -k 2").out == "x,at\n1,11:50 PM\n2,12:00 AM\n3,12:10 AM\n"
    tickets.assign(message=tickets.message[1:]).to_csv("t.csv", index=False)
    outcome = nearkin("impute t.csv -k 2")
    assert outcome.out == Path("t.csv").read_text("utf-8")
    assert "free text or left out: 'message'" in outcome.err


def test_a_time_that_gives_the_target_away_is_noted(rng):
    minutes = rng.permutation(1440)[:200]
    at = [f"{minute // 60}:{minute % 60:02}" for minute in minutes]
    pd.DataFrame({"at": at, "y": minutes / 60}).to_csv("t.csv", index=False)
    assert "'at' alone gives the target away" in nearkin("fit t.csv -t y -k 1").err
    assert refusal("fit t.csv -t y --time at").endswith("'at' holds times of day.")


def test_times_as_classes_keep_their_spelling():
    Path("t.csv").write_text(
        "x,slot\n" + "".join(f"{x}.5,9:30 AM\n9{x}.5,2:00 PM\n" for x in range(6))
    )
    Path("new.csv").write_text("x,slot\n1,09:30\n99,14:00\n")
    nearkin("fit t.csv -t slot -k 1")
    assert nearkin("predict t.nkn new.csv").table.prediction.tolist() == ["9:30 AM", "2:00 PM"]
    result = nearkin("evaluate t.csv -t slot -k 1 --test new.csv --json").json
    assert (result["error"], result["classes"]) == (0, ["2:00 PM", "9:30 AM"])


@pytest.mark.parametrize(("count", "status"), [(10, 0), (11, 2)])
def test_only_a_few_times_are_classes_unasked(count, status):
    Path("t.csv").write_text("x,y\n" + "".join(f"{n}.5,{n % count}:30\n" for n in range(33)))
    assert attempt("fit t.csv -t y -k 1").status == status
    assert len(nearkin("fit t.csv -t y -k 1 --task classification --json").json["classes"]) == count

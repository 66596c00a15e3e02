"""The published experiments, run as a user would run them."""

import re
import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    def figures(script, *arguments):
        """The first number of each line of output, by the words before its colon."""
        monkeypatch.syspath_prepend(EXAMPLES)
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [script, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / f"{script}.py"), run_name="__main__")
        assert (tmp_path / f"{script}.png").read_bytes().startswith(b"\x89PNG")
        lines = re.findall(r"^(.+?):\D*([\d.]+\d)", capsys.readouterr().out, re.MULTILINE)
        return {name: float(number) for name, number in lines}

    return figures


def test_xor(run):
    percent = run("xor")
    assert max(percent["Published settings"], percent["Defaults"]) <= 1


def test_four_classes(run):
    percent = run("four_classes")
    assert percent["Bayes error"] == pytest.approx(8.2, abs=0.1)
    assert percent["Defaults"] <= 8.2 + 2


def test_iris(run):
    assert run("iris")["Defaults"] <= 4


@pytest.mark.parametrize(
    ("script", "most"), [("german_split", 0.55), ("german_selection", 0.6), ("german_folds", 0.58)]
)
def test_german_credit(run, data_folder, script, most):
    costs = run(script, data_folder / "classic" / "german.data-numeric")
    assert costs["Defaults"] <= most < costs["Published settings"]

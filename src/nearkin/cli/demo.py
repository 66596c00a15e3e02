"""`nearkin demo`: the real commands, on a table that comes with scikit-learn."""

import shlex
from collections.abc import Callable
from itertools import count
from pathlib import Path

import pandas as pd
from sklearn.datasets import load_breast_cancer

from nearkin.cli import terminal
from nearkin.report.text import percent
from nearkin.utils.errors import InputError

NEW_ROWS = [13, 19, 40, 49, 99]  # set aside as the patients to predict


def tour(run: Callable[[list[str]], object], output: str | None, as_json: bool) -> None:
    folder = _empty_folder(output)
    known, new, model, predictions, report = (
        str(folder / name)
        for name in ("tumours.csv", "new.csv", "tumours.nkn", "predictions.csv", "report.html")
    )
    _write_tables(known, new)
    goal = [known, "--target", "diagnosis", "--cost", "malignant:benign=5"]
    if as_json:
        run(["evaluate", *goal, "--report", report, "--json"])
        return

    terminal.show("Is a breast tumour malignant? 30 measurements of cell nuclei, from Wisconsin")
    terminal.show("(Wolberg, Street and Mangasarian). A missed cancer costs 5, a false alarm 1.")
    first = [model, new, "--row", "1"]
    steps = {
        "How good will it be on new patients?": ["evaluate", *goal, "--report", report],
        "Fit a model on all the rows.": ["fit", *goal, "-o", model],
        "Predict five new patients.": ["predict", model, new, "--proba", "-o", predictions],
        "Which patients is that based on?": ["explain", *first, "--columns", "3"],
        "How does this one differ from them?": ["compare", *first, "-k", "3", "--columns", "4"],
    }
    for number, (title, command) in enumerate(steps.items(), 1):
        terminal.show()
        terminal.show(f"{number}. {title}", "bold magenta")
        terminal.show(f"$ nearkin {shlex.join(command)}", "cyan")
        run(command)
        if predictions in command:
            _show_predictions(predictions)
    terminal.show()
    terminal.show(f"Open the report: {Path(report).resolve().as_uri()}", "bold")
    terminal.show("Then try a table of your own: nearkin evaluate DATA --target COL")


def _show_predictions(path: str) -> None:
    table = pd.read_csv(path)[["prediction", "probability_malignant"]]
    lines = ([str(row + 1), label, percent(share)] for row, label, share in table.itertuples())
    terminal.show_table(["Row", *table], lines, left=(0, 1))


def _empty_folder(output: str | None) -> Path:
    if output is None:
        names = (Path("nearkin-demo" + f"-{n}" * (n > 1)) for n in count(1))
        folder = next(name for name in names if not name.exists() and not name.is_symlink())
    elif (folder := Path(output)).exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is in use. Name a new or empty folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make {folder}: {error.strerror}. Give -o FOLDER.") from None
    return folder


def _write_tables(known: str, new: str) -> None:
    tumours = load_breast_cancer(as_frame=True)
    table = tumours.data.assign(diagnosis=tumours.target_names[tumours.target])
    table.drop(index=NEW_ROWS).to_csv(known, index=False)
    tumours.data.loc[NEW_ROWS].to_csv(new, index=False)

"""`nearkin fit` and `nearkin select`."""

from pathlib import Path

from nearkin.cli import terminal
from nearkin.cli.inspect import describe_model, show_settings
from nearkin.cli.outputs import check_output
from nearkin.cli.study import Study
from nearkin.files.labels import listed
from nearkin.files.source import STDIN
from nearkin.report.text import counted, figure

CRITERIA = {"error": "error", "absolute": "absolute error", "squared": "squared error"}


def model_path(data: str, output: str | None) -> str:
    if output is None:
        stem = Path(Path(data).name.removesuffix(".gz")).stem
        output = f"{stem if stem and data != STDIN else 'model'}.nkn"
    check_output(output, "model", data)
    return output


def fit_model(study: Study, path: str, as_json: bool) -> None:
    study.note_suspect_columns()
    with terminal.working("Fitting"):
        estimator = study.recipe.fit(study.examples)
        estimator.model_.about.update(study.about())
        estimator.save(path)
    facts = describe_model(estimator.model_)
    if as_json:
        terminal.show_json({"model": path} | facts)
        return
    show_settings(facts)
    terminal.show(f"Saved to {path}, which holds every training row.")
    terminal.show("To see how well it predicts, run nearkin evaluate with the same flags.")


def select_features(study: Study, as_json: bool) -> None:
    study.note_suspect_columns()
    with terminal.working("Selecting"):
        steps = study.recipe.select(study.examples)
    terminal.note(
        "These scores chose the features, so they are optimistic. For a held-out score, run "
        "nearkin evaluate --select."
    )
    criterion = _criterion(study)
    if as_json:
        about = {"task": study.task, "target": study.target, "criterion": criterion}
        terminal.show_json(about | steps)
        return
    kept = steps["selected"]
    terminal.show(f"Leave-one-out {criterion} after each step; lower is better.")
    terminal.show_table(
        ["Step", "Added", "Score", ""],
        (
            [str(step), name, figure(score, 4), "kept" if step <= len(kept) else ""]
            for step, (name, score) in enumerate(
                zip(steps["order"], steps["scores"], strict=True), 1
            )
        ),
        left=(1, 3),
    )
    terminal.show()
    features = counted(study.examples.features.shape[1], "feature")
    terminal.show(f"Selected {len(kept)} of {features}: {listed(kept, len(kept))}", "bold")


def _criterion(study: Study) -> str:
    name = study.recipe.classic.get("criterion", "squared")
    if name == "squared" and study.examples.classify:
        return "Brier score"
    return "mean cost" if name == "error" and study.examples.cost else CRITERIA[name]

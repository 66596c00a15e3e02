"""`nearkin fit` and `nearkin select`."""

from dataclasses import asdict
from pathlib import Path

from nearkin.cli import terminal
from nearkin.cli.inspect import model_json, show_settings
from nearkin.cli.results import as_private_as_inputs, check_output
from nearkin.cli.training_job import TrainingJob
from nearkin.files.source import STDIN
from nearkin.parsing.labels import listed
from nearkin.report.text import counted, figure

CRITERIA = {"error": "error", "absolute": "absolute error", "squared": "squared error"}


def model_path(data: str, output: str | None) -> str:
    if output is None:
        stem = Path(Path(data).name.removesuffix(".gz")).stem
        output = f"{stem if stem and data != STDIN else 'model'}.nkn"
    check_output(output, "model")
    return output


def fit_model(job: TrainingJob, path: str, as_json: bool) -> None:
    if job.time and not job.config.time:
        why = (
            "the classic method takes none" if job.config.is_classic else "its column is no feature"
        )
        terminal.note(f"--time does not change this model, as {why}.")
    job.note_suspect_columns()
    with terminal.working("Fitting"), as_private_as_inputs(job.data):
        estimator = job.config.fit(job.examples)
        estimator.model_ = job.with_provenance(estimator.model_)
        estimator.set_params(id_column=job.id_column).save(path)
    if as_json:
        terminal.show_json({"model": path} | model_json(estimator.model_))
        return
    show_settings(estimator.model_)
    terminal.show(f"Saved to {path}, which holds every training row.")
    terminal.show("To see how well it predicts, run nearkin evaluate with the same flags.")


def select_features(job: TrainingJob, as_json: bool) -> None:
    job.note_suspect_columns()
    with terminal.working("Selecting"):
        steps = job.config.select(job.examples)
    terminal.note(
        "These scores chose the features, so they are optimistic. For a held-out score, run "
        "nearkin evaluate --select."
    )
    criterion = _criterion(job)
    if as_json:
        terminal.show_json(
            {"task": job.task, "target": job.target, "criterion": criterion, **asdict(steps)}
        )
        return
    kept = steps.selected
    terminal.show(f"Leave-one-out {criterion} after each step; lower is better.")
    terminal.show_table(
        ["Step", "Added", "Score", ""],
        (
            [str(step), name, figure(score, 4), "kept" if step <= len(kept) else ""]
            for step, (name, score) in enumerate(zip(steps.order, steps.scores, strict=True), 1)
        ),
        left=(1, 3),
    )
    terminal.show()
    features = counted(job.examples.features.shape[1], "feature")
    terminal.show(f"Selected {len(kept)} of {features}: {listed(kept, len(kept))}", "bold")


def _criterion(job: TrainingJob) -> str:
    name = job.config.classic.get("criterion", "squared")
    if name == "squared" and job.examples.classify:
        return "Brier score"
    return "mean cost" if name == "error" and job.examples.cost else CRITERIA[name]

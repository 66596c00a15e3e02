"""The commands' signatures, and what becomes of errors. Each command imports its own work."""

import errno
import re
import sys
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any

from cyclopts import (
    App,
    CycloptsError,
    MissingArgumentError,
    Parameter,
    Token,
    UnusedCliTokensError,
    convert,
)

import nearkin
from nearkin.cli import flags, terminal
from nearkin.cli.numbers import whole_number
from nearkin.utils import progress
from nearkin.utils.errors import InputError, MissingExtraError

USER_ERROR = 2
# Messages from the estimators name their parameters, which are flags here.
_PARAMETER = re.compile(
    r"`(n_neighbors|weights|q|metric|p|scale|feature_weights|categorical|criterion|cost|decision"
    r"|class_weight|algorithm|patience|max_features|groups|time|contamination)`|\b(n_neighbors|n_jobs)\b(?!')"
)
_FLAGS = {"n_neighbors": "-k", "q": "-q", "p": "-p", "groups": "--group", "n_jobs": "--jobs"}


def _convert(hint: Any, tokens: Sequence[Token]) -> Any:
    """Read any flag as Cyclopts does, but for a whole number, which it would round."""
    if hint not in (int, int | None):
        return convert(hint, tokens)
    try:
        return whole_number(tokens[0].value)
    except ValueError:
        raise ValueError(f"{tokens[0].value!r} is not a whole number.") from None


app = App(
    name="nearkin",
    help="k-nearest-neighbours for tables: self-tuning, exact, and explained by real rows.",
    help_epilogue="New here? Try: nearkin demo",
    help_format="plaintext",
    version=lambda: nearkin.__version__,
    default_parameter=Parameter(negative=(), show_default=False, converter=_convert),
    group_parameters=flags.OPTIONS,
    print_error=False,
    exit_on_error=False,
    suppress_keyboard_interrupt=False,
    result_action="return_value",
)
app.register_install_completion_command(help="Install completion for bash, zsh or fish.")


def run(tokens: list[str]) -> int:
    """Run one command, and return its exit status."""
    try:
        with progress.listening(terminal.start()), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: terminal.note(str(message))
            app(tokens)
        sys.stdout.flush()
    except CycloptsError as error:
        command = " ".join(["nearkin", *(error.command_chain or ())])
        return _refuse(f"{_parsing_message(error)} See: {command} --help")
    except (InputError, MissingExtraError) as error:
        return _refuse(_PARAMETER.sub(lambda name: _flag(name[1] or name[2]), str(error)))
    except OSError as error:
        if _is_closed_pipe(error):
            return 0  # the reader has all that it wanted
        return _refuse(f"{error.filename or 'Cannot write the output'}: {error.strerror or error}.")
    except MemoryError:
        return _refuse("There is not enough memory. Use fewer rows or columns.")
    return 0


def _is_closed_pipe(error: OSError) -> bool:
    # Windows reports one as EINVAL, as it does a file's name that it does not allow.
    is_invalid = error.errno == errno.EINVAL and error.filename is None
    return isinstance(error, BrokenPipeError) or (sys.platform == "win32" and is_invalid)


def _parsing_message(error: CycloptsError) -> str:
    if isinstance(error, MissingArgumentError) and error.argument and error.keyword is None:
        return f"{error.argument.name} is missing."
    if isinstance(error, UnusedCliTokensError) and error.unused_tokens:
        return (
            f"{error.unused_tokens[0]!r} is one argument too many. Repeat an option for each "
            "value, and put quotes around a name that has spaces."
        )
    return str(error).strip()


def _flag(parameter: str) -> str:
    return _FLAGS.get(parameter, "--" + parameter.replace("_", "-"))


def _refuse(message: str) -> int:
    terminal.tell(f"Error: {message}")
    return USER_ERROR


@app.command(sort_key=0)
def demo(
    *,
    output: Annotated[str | None, Parameter(alias="-o", metavar="FOLDER")] = None,
    json: flags.Json = False,
) -> None:
    """Evaluate, fit, predict, explain and compare on a real table.

    Parameters
    ----------
    output
        A new or empty folder for the data, the model and the report (nearkin-demo).
    """
    from nearkin.cli.demo import tour

    tour(app, output, json)


@app.command(sort_key=1)
def fit(
    data: flags.Data,
    /,
    *,
    target: flags.Target,
    output: Annotated[str | None, Parameter(alias="-o", metavar="MODEL")] = None,
    time: Annotated[str | None, Parameter(metavar="COL")] = None,
    id: flags.IdColumn = None,
    json: flags.Json = False,
    jobs: flags.Jobs = None,
    goal: flags.GoalFlags = flags.NO_GOAL,
    method: flags.MethodFlags = flags.NO_METHOD,
    classic: flags.ClassicFlags = flags.NO_CLASSIC,
    reading: flags.ReadingFlags = flags.NO_READING,
) -> None:
    """Learn a model from a table, and save it.

    Parameters
    ----------
    output
        The model file. By default the table's name with .nkn, in the current folder.
    time
        The column along which new rows will come later. By default it is the latest date.
    """
    from nearkin.cli.fit import fit_model, model_path
    from nearkin.cli.training_job import TrainingJob

    path = model_path(data, output)
    job = TrainingJob.read(data, target, reading, goal, method, classic, jobs, time, id)
    fit_model(job, path, json)


@app.command(sort_key=2)
def predict(
    model: flags.ModelFile,
    data: flags.Data,
    /,
    *,
    output: flags.TableOutput = None,
    proba: bool = False,
    interval: Annotated[float | None, Parameter(metavar="SHARE")] = None,
    novelty: bool = False,
    reasons: Annotated[int | None, Parameter(metavar="N")] = None,
    json: flags.Json = False,
    jobs: flags.Jobs = None,
    spelling: flags.SpellingFlags = flags.NO_SPELLING,
) -> None:
    """Add a prediction to each row of a table.

    Parameters
    ----------
    proba
        Add each class's probability.
    interval
        Add bounds that hold this share of true values, such as 0.9.
    novelty
        Add the share of training rows whose neighbours are closer than this row's.
    reasons
        Add the N columns that moved each prediction most from the typical row's, and how far.
    """
    from nearkin.cli.predict import Extras, predict_file

    extras = Extras(proba, interval, novelty, reasons)
    predict_file(model, data, spelling.options, extras, output, jobs, json)


@app.command(sort_key=3)
def evaluate(
    data: flags.Data,
    /,
    *,
    target: flags.Target,
    test: Annotated[str | None, flags.FILE, Parameter(metavar="DATA")] = None,
    folds: Annotated[int | None, Parameter(metavar="N")] = None,
    time: Annotated[str | None, Parameter(metavar="COL")] = None,
    id: flags.IdColumn = None,
    report: Annotated[str | None, Parameter(metavar="PAGE.html")] = None,
    predictions: Annotated[str | None, flags.FILE, Parameter(metavar="OUT")] = None,
    json: flags.Json = False,
    jobs: flags.Jobs = None,
    goal: flags.GoalFlags = flags.NO_GOAL,
    method: flags.MethodFlags = flags.NO_METHOD,
    classic: flags.ClassicFlags = flags.NO_CLASSIC,
    reading: flags.ReadingFlags = flags.NO_READING,
) -> None:
    """Score a model on rows that it has never seen.

    Parameters
    ----------
    test
        Train on all of DATA, and test on this table.
    folds
        Split DATA into this many folds, and test them all. By default there are 5, and a very
        large table stops once 150,000 rows are tested.
    time
        Train on the past and test on the future, by this column of dates or numbers.
    report
        Write a page of plots and worst mistakes. It shows rows of the data.
    predictions
        Write the tested table with its held-out predictions, and probabilities or intervals.
    """
    from nearkin.cli.evaluate import check_request, evaluate_job
    from nearkin.cli.training_job import TrainingJob

    check_request(data, test, folds, report, predictions)
    job = TrainingJob.read(
        data, target, reading, goal, method, classic, jobs, time, id, splits_by_time=True
    )
    evaluate_job(job, test, folds, report, predictions, json)


@app.command(sort_key=4)
def explain(
    model: flags.ModelFile,
    data: flags.Data,
    /,
    *,
    row: Annotated[int | None, Parameter(metavar="N")] = None,
    id: flags.RowId = None,
    top: Annotated[int, Parameter(metavar="N")] = 5,
    columns: flags.ShownColumns = None,
    json: flags.Json = False,
    spelling: flags.SpellingFlags = flags.NO_SPELLING,
) -> None:
    """Show the training rows behind one prediction.

    Parameters
    ----------
    row
        The row of DATA to explain, counting from 1 below the header.
    top
        Show this many training rows (5).
    columns
        Show this many of the most important columns (20), or those of these names.
    """
    from nearkin.cli.explain import explain_row
    from nearkin.cli.queries import RowChoice

    explain_row(model, data, spelling.options, RowChoice(row, id), top, columns or [], json)


@app.command(sort_key=3.5)
def compare(
    model: flags.ModelFile,
    data: flags.Data,
    /,
    *,
    n_neighbors: Annotated[int, Parameter(alias="-k", metavar="K")] = 5,
    row: Annotated[int | None, Parameter(metavar="N")] = None,
    id: flags.RowId = None,
    output: Annotated[str | None, flags.FILE, Parameter(alias="-o", metavar="OUT")] = None,
    label: Annotated[str | None, Parameter(metavar="CLASS", allow_leading_hyphen=True)] = None,
    columns: flags.ShownColumns = None,
    json: flags.Json = False,
    jobs: flags.Jobs = None,
    spelling: flags.SpellingFlags = flags.NO_SPELLING,
) -> None:
    """Show similar training rows, adjusted column by column.

    Parameters
    ----------
    n_neighbors
        How many comparables (5).
    row
        Only this row of DATA, counting from 1 below the header.
    output
        An .html page of up to 200 rows, an .xlsx workbook of up to 1,000, or any number in a .csv,
        .tsv, .csv.gz or .parquet file. By default one row is shown as a grid, and several as CSV.
    label
        The class whose probability is explained. By default it is the predicted one.
    columns
        List this many of the most adjusted columns (12), or those of these names.
    """
    from nearkin.cli.compare import CompareRequest, compare_file
    from nearkin.cli.queries import RowChoice

    request = CompareRequest(RowChoice(row, id), n_neighbors, label, columns or [], output, json)
    compare_file(model, data, spelling.options, request, jobs)


@app.command(sort_key=4.5)
def update(
    model: flags.ModelFile,
    /,
    *,
    add: Annotated[str | None, flags.FILE, Parameter(metavar="DATA")] = None,
    remove: Annotated[str | None, flags.FILE, Parameter(metavar="IDS")] = None,
    refit: bool = False,
    target: Annotated[str | None, Parameter(alias="-t", metavar="COL")] = None,
    output: Annotated[str | None, Parameter(alias="-o", metavar="MODEL")] = None,
    json: flags.Json = False,
    jobs: flags.Jobs = None,
    spelling: flags.SpellingFlags = flags.NO_SPELLING,
) -> None:
    """Add rows to a model, or remove them.

    Parameters
    ----------
    add
        A table of new rows, with the target and any id column.
    remove
        A file with one id a line. Without an id column, ids count the rows from 1.
    refit
        Then learn everything anew from the rows that the model holds.
    target
        The target's column in DATA, if the model was saved from Python.
    output
        The new model file. By default MODEL is replaced.
    """
    from nearkin.cli.update import UpdateRequest, update_model

    request = UpdateRequest(add, remove, refit, target)
    update_model(model, request, spelling.options, output, jobs, json)


@app.command(sort_key=5)
def select(
    data: flags.Data,
    /,
    *,
    target: flags.Target,
    patience: Annotated[int | None, Parameter(metavar="D")] = None,
    max_features: Annotated[int | None, Parameter(metavar="N")] = None,
    json: flags.Json = False,
    jobs: flags.Jobs = None,
    goal: flags.GoalFlags = flags.NO_GOAL,
    classic: flags.ClassicFlags = flags.NO_CLASSIC,
    reading: flags.ReadingFlags = flags.NO_READING,
) -> None:
    """Add features one by one, and show the score after each.

    Parameters
    ----------
    patience
        Stop after this many steps without a gain (3).
    max_features
        Select at most this many features.
    """
    from nearkin.cli.fit import select_features
    from nearkin.cli.training_job import TrainingJob

    method = flags.MethodFlags(
        method="classic", select=True, patience=patience, max_features=max_features
    )
    select_features(TrainingJob.read(data, target, reading, goal, method, classic, jobs), json)


@app.command(sort_key=6)
def impute(
    data: flags.Data,
    /,
    *,
    output: flags.TableOutput = None,
    n_neighbors: Annotated[str | None, Parameter(alias="-k", metavar="K")] = None,
    weights: Annotated[str | None, Parameter(metavar="NAME")] = None,
    scale: Annotated[str | None, Parameter(metavar="NAME")] = None,
    json: flags.Json = False,
    jobs: flags.Jobs = None,
    reading: flags.ReadingFlags = flags.NO_READING,
) -> None:
    """Fill missing cells from the most similar rows.

    Parameters
    ----------
    n_neighbors
        How many rows fill a cell. By default it is chosen by hiding known cells.
    weights
        How their votes are weighted (distance_squared).
    scale
        standard (the default), minmax, robust or none.
    """
    from nearkin.cli.impute import impute_file

    settings = flags.ClassicFlags(n_neighbors=n_neighbors, weights=weights, scale=scale)
    impute_file(data, reading.options, settings, output, jobs, json)


@app.command(sort_key=7)
def neighbors(
    data: flags.Data,
    /,
    *,
    queries: Annotated[str | None, flags.FILE, Parameter(metavar="DATA")] = None,
    id: flags.IdColumn = None,
    model: Annotated[str | None, Parameter(metavar="MODEL")] = None,
    n_neighbors: Annotated[int | None, Parameter(alias="-k", metavar="K")] = None,
    output: flags.TableOutput = None,
    json: flags.Json = False,
    jobs: flags.Jobs = None,
    distance: flags.DistanceFlags = flags.NO_DISTANCE,
    reading: flags.ReadingFlags = flags.NO_READING,
) -> None:
    """List the nearest rows of each row.

    Parameters
    ----------
    queries
        The rows to find neighbours for. By default each row of DATA, itself left out.
    model
        Compare the rows of DATA by this model's columns, under the metric that it learned.
    n_neighbors
        How many neighbours (5).
    """
    from nearkin.cli.neighbors import list_neighbors

    options = replace(reading.options, jobs=jobs)
    list_neighbors(data, queries, id, model, options, n_neighbors, distance, output, json)


@app.command(sort_key=7.5)
def outliers(
    data: flags.Data,
    /,
    *,
    output: flags.TableOutput = None,
    id: flags.IdColumn = None,
    contamination: Annotated[float | None, Parameter(metavar="SHARE")] = None,
    reasons: Annotated[int, Parameter(metavar="N")] = 3,
    n_neighbors: Annotated[int | None, Parameter(alias="-k", metavar="K")] = None,
    json: flags.Json = False,
    jobs: flags.Jobs = None,
    distance: flags.OutlierDistanceFlags = flags.NO_OUTLIER_DISTANCE,
    reading: flags.ReadingFlags = flags.NO_READING,
) -> None:
    """Score how odd each row is, and name the columns to blame.

    Parameters
    ----------
    contamination
        Call this share of the rows outliers, such as 0.01. By default, those that stand far out.
    reasons
        Name up to N columns for each outlier, and for the oddest tenth of the rows (3).
    n_neighbors
        Score by the plain mean distance to this many rows.
    """
    from nearkin.cli.outliers import find_outliers

    options = replace(reading.options, jobs=jobs)
    settings = {"n_neighbors": n_neighbors, "contamination": contamination, "n_jobs": jobs}
    find_outliers(data, id, options, settings, reasons, distance, output, json)


@app.command(sort_key=8)
def inspect(
    file: Annotated[str, flags.FILE],
    /,
    *,
    json: flags.Json = False,
    reading: flags.ReadingFlags = flags.NO_READING,
) -> None:
    """Show how a table is read, or what a model holds.

    Parameters
    ----------
    file
        A table or a model.
    """
    from nearkin.cli.inspect import inspect_file

    inspect_file(file, reading.options, json)

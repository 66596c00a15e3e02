"""A training file with its target, groups and times, and how to fit a model to it."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from nearkin.cli import flags, parameters, terminal
from nearkin.cli.estimator_config import EstimatorConfig
from nearkin.cli.ids import column_ids
from nearkin.evaluation import leakage as leaks
from nearkin.evaluation.cross_validate import Examples
from nearkin.files.tables import Expected, ReadOptions, Table, read_table
from nearkin.neighbors.ids import RowIds
from nearkin.neighbors.model import Model
from nearkin.neighbors.problem import MAX_NUMBERED_CLASSES, are_whole, holds_classes
from nearkin.parsing.labels import fold_name, listed, quoted
from nearkin.report.text import counted
from nearkin.table.category import CategoryColumn
from nearkin.table.column import InputColumn
from nearkin.table.date import DateColumn
from nearkin.table.number import NumberColumn
from nearkin.utils.errors import InputError


@dataclass(frozen=True)
class TrainingJob:
    data: str  # the file, as the user named it
    table: Table
    options: ReadOptions
    target: str
    group: str | None
    time: str | None
    id_column: str | None
    ids: np.ndarray  # each example's id: by default, its row's number from 1
    rows: np.ndarray  # each example's position in the table
    examples: Examples
    config: EstimatorConfig

    @classmethod
    def read(
        cls,
        data: str,
        target: str,
        reading: flags.ReadingFlags,
        goal: flags.GoalFlags,
        method: flags.MethodFlags,
        classic: flags.ClassicFlags,
        jobs: int | None,
        time: str | None = None,
        id_column: str | None = None,
        splits_by_time: bool = False,
    ) -> "TrainingJob":
        EstimatorConfig.check(method, classic)
        classify = parameters.wants_classes(goal.task)
        if goal.cost or goal.class_weight:
            if classify is False:
                raise InputError("--cost and --class-weight are for classes, not for a regression.")
            classify = True
        options = replace(reading.options, jobs=jobs)
        # The time stays a feature, as it would be in `fit`, unless it is ignored.
        ignored = {fold_name(part) for text in options.ignore for part in (text, *text.split(","))}
        ignored_time = time if time and fold_name(time) in ignored else None
        numeric = [target] if classify is False else []
        unread = replace(options, ignore=[*options.ignore, id_column]) if id_column else options
        keep, sparse = [target, goal.group, time], method.method != "auto" and not method.select
        table = read_table(data, unread, keep=keep, numeric=numeric, sparse=sparse)
        terminal.note(*table.notes)

        target = table.column(target).name
        named = goal.group, time, id_column
        group, time, id_column = (name and table.column(name).name for name in named)
        if target == id_column:
            raise InputError(f"{quoted(target)} is the target, so it cannot name the rows too.")
        if target in (group, time):
            raise InputError(f"{quoted(target)} is the target, so it cannot split the rows too.")
        features = require_features(table, target, group, ignored_time, id_column)
        if EstimatorConfig.asks_for_classic(method, classic):
            table = table.with_binary_numbers(features)
        rows = known_rows(table, target, time if splits_by_time else None)
        ids = column_ids(table, id_column, rows) if id_column else rows + 1
        if time:
            _check_time(table, time)
        values = target_values(table, table.frame[target].iloc[rows])
        classify = _choose_task(table, values, classify)
        frame = table.frame[features]
        examples = Examples(
            frame if len(rows) == len(table) else frame.iloc[rows],
            target_array(values, classify),
            classify,
            _number_groups(table.frame[group].iloc[rows]) if group else None,
            weights=None if table.weights is None else table.weights[rows],
            matrix=None if table.matrix is None else table.matrix[rows],
        )
        class_weight = None
        if classify:
            if len(examples.classes) < 2:
                only = quoted(str(examples.classes[0]))
                raise InputError(f"The target has one class, {only}, so there is nothing to learn.")
            cost = parameters.costs(goal.cost, examples.classes)
            class_weight = parameters.class_weights(goal.class_weight, examples.classes)
            examples = replace(examples, cost=cost or None)
        config = EstimatorConfig.of(method, classic, class_weight, examples, time, jobs, table)
        return cls(
            data,
            table,
            options,
            target,
            group,
            time,
            id_column or None,
            ids,
            rows,
            examples,
            config,
        )

    @property
    def task(self) -> str:
        return "classification" if self.examples.classify else "regression"

    def with_provenance(self, model: Model) -> Model:
        """The model with what it needs to know of its training file."""
        columns = [_with_spelling(column, self.table) for column in model.schema.columns]
        schema = replace(model.schema, columns=columns, id_column=self.id_column)
        model = model.with_ids(RowIds(self.ids, len(self.table) + 1, None if self.id_column else 1))
        return replace(model, schema=schema, prebuilt=model.built_indexes).with_provenance(
            source=self.table.source,
            target=self.target,
            target_kind=self.table.column(self.target).kind,
            conventions=self.table.conventions,
            left_out=np.setdiff1d(np.arange(len(self.table)), self.rows, True).tolist(),
        )

    def note_suspect_columns(self) -> None:
        terminal.note(*leaks.notes(self.examples, self.time, "give --group {}", "give --ignore {}"))


def _check_time(table: Table, name: str) -> None:
    if (kind := table.column(name).kind) not in ("date", "number"):
        what = "times of day" if kind == "time" else "text. If those are dates, give --date too"
        raise InputError(f"--time needs dates or numbers, but {quoted(name)} holds {what}.")


def _with_spelling(column: InputColumn, table: Table) -> InputColumn:
    """The column with its file's spelling, so that the model reads a frame of such text too."""
    read = table.column(column.name)
    if isinstance(column, NumberColumn):
        prefix, suffix = read.unit
        is_lenient = column.name in table.conventions["lenient"]
        return replace(
            column, decimal=read.decimal, prefix=prefix, suffix=suffix, lenient=is_lenient
        )
    if isinstance(column, DateColumn):
        are_numbers = read.date_format in ("serial", "%Y%m%d")
        return replace(
            column, day_first=read.day_first, middle_year=read.middle_year, day_numbers=are_numbers
        )
    return replace(column, respell=True) if isinstance(column, CategoryColumn) else column


def require_features(table: Table, *others: str | None) -> list[str]:
    """The names of the feature columns: none, if the features are the table's `matrix`."""
    features = table.features(*others)
    if table.matrix is not None:
        if features := [name for name in features if table.rows.origin.format == "ARFF"]:
            terminal.note(f"Left out, as a wide file's features are numbers: {listed(features)}.")
        return []
    if features:
        return features
    raise InputError(
        f"{table.source} has no column left to use as a feature. "
        "See how it was read with: nearkin inspect"
    )


def expected_like(table: Table, names: list[str], target: str | None = None) -> Expected:
    """What it takes to read these columns of another file as they were read in this one."""
    kinds = {name: table.column(name).kind for name in names}
    levels = {
        name: table.frame[name].dropna().unique().tolist()
        for name in names
        if kinds[name] in ("category", "text")
    }
    reason = f"which {table.source} has. Add what is lacking, or leave a feature out with --ignore"
    width = None if table.matrix is None else table.matrix.shape[1]
    return Expected(kinds, levels, table.conventions, target, reason=reason, sparse_width=width)


def known_rows(table: Table, *needed: str | None) -> np.ndarray:
    """The positions of the rows that have these cells, with a note on the others."""
    known = np.ones(len(table), bool)
    for name in filter(None, needed):
        gaps = table.frame[name].isna().to_numpy() & known
        known &= ~gaps
        if not known.any():
            raise InputError(f"No row of {table.source} has a value for {quoted(name)}.")
        if gaps.any():
            terminal.note(
                f"Left out {counted(gaps.sum(), 'row')} of {table.source} with {quoted(name)} "
                f"missing, starting at row {gaps.argmax() + 1}."
            )
    return np.flatnonzero(known)


def target_values(table: Table, values: pd.Series) -> pd.Series:
    """Times of day are labels to a target, and are spelled as in the training table."""
    if table.column(values.name).kind != "time":
        return values
    return pd.Series(table.spell(values.name, values), name=values.name)


def target_array(values: pd.Series, classify: bool) -> np.ndarray:
    """Numbers to regress on, or labels: whole numbers where all are such, and otherwise text."""
    if not classify:
        return values.to_numpy(np.float64)
    if values.dtype.kind not in "fiu":
        return values.astype(str).to_numpy(object)
    if are_whole(values):
        return values.to_numpy(np.int64)
    return np.array([repr(value).removesuffix(".0") for value in values.tolist()], object)


def _choose_task(table: Table, values: pd.Series, classify: bool | None) -> bool:
    """Whether to classify, which is printed with its reason."""
    kind, name, distinct = table.column(values.name).kind, quoted(values.name), values.nunique()
    are_few_times = kind == "time" and classify is None and distinct <= MAX_NUMBERED_CLASSES
    if kind in ("date", "time") and not (classify or are_few_times):
        raise InputError(
            f"The target {name} holds {kind}s. Predict a number, such as days or hours, or "
            "give --task classification."
        )
    hint = ""
    if classify is None:
        classify = holds_classes(values)
        if kind == "number" and are_whole(values):
            hint = f" --task {'regression' if classify else 'classification'} changes that."
    if classify:
        classes = counted(distinct, "class", "classes")
        terminal.tell(f"Task: classification of {name}, with {classes}.{hint}")
        if distinct > max(len(values) / 2, 20):
            terminal.note(f"Most classes of {name} have just one row. Is it the right target?")
    else:
        terminal.tell(f"Task: regression on {name}, with {counted(distinct, 'value')}.{hint}")
    return classify


def _number_groups(values: pd.Series) -> np.ndarray:
    groups, names = pd.factorize(values)
    if gaps := np.count_nonzero(groups < 0):
        groups[groups < 0] = len(names) + np.arange(gaps)
        terminal.note(
            f"{quoted(values.name)} is missing in {counted(gaps, 'row')}. Each is its own group."
        )
    if not groups.any():
        raise InputError(f"--group {quoted(values.name)} puts every row in one group.")
    return groups

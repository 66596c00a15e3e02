"""How the flags say that a model is to be fitted, whichever rows it is then given."""

from dataclasses import dataclass, replace
from typing import Any

import nearkin
from nearkin.cli import flags
from nearkin.cli.parameters import at_least, classic_parameters, given
from nearkin.evaluation.cross_validate import Examples
from nearkin.files.tables import Table
from nearkin.neighbors.provenance import Selection
from nearkin.utils.errors import InputError


@dataclass(frozen=True)
class EstimatorConfig:
    is_classic: bool
    classic: dict[str, Any]  # the classic parameters that were given
    class_weight: Any
    selection: dict[str, int] | None  # the selector's parameters
    time: str | None  # the feature along which new rows will come later
    seed: int
    jobs: int | None
    text: list[str]  # the columns that the whole file showed to be text, whatever a fold shows

    @staticmethod
    def check(method: flags.MethodFlags, classic: flags.ClassicFlags) -> None:
        """Refuse flags that cannot work, before any file is read."""
        if method.method == "auto" and (named := list(given(classic))):
            raise InputError(f"`{named[0]}` belongs to the classic method. Drop --method auto.")
        if not method.select and (method.patience, method.max_features) != (None, None):
            raise InputError("--patience and --max-features are for selection. Add --select.")
        at_least(1, method.patience, "--patience")
        at_least(1, method.max_features, "--max-features")
        if not 0 <= method.seed < 2**32:
            raise InputError(f"--seed takes 0 to {2**32 - 1}, not {method.seed}.")

    @staticmethod
    def asks_for_classic(method: flags.MethodFlags, classic: flags.ClassicFlags) -> bool:
        return method.method == "classic" or bool(given(classic))

    @classmethod
    def of(
        cls,
        method: flags.MethodFlags,
        classic: flags.ClassicFlags,
        class_weight: Any,
        examples: Examples,
        time: str | None,
        jobs: int | None,
        table: Table,
    ) -> "EstimatorConfig":
        parameters = classic_parameters(classic, list(examples.features), table)
        if "decision" in parameters and not examples.classify:
            raise InputError("--decision is for classes, and this is a regression.")
        limits = {"patience": method.patience, "max_features": method.max_features}
        selection = {name: n for name, n in limits.items() if n} if method.select else None
        is_classic = cls.asks_for_classic(method, classic) or table.matrix is not None
        time = time if time in examples.features and not is_classic else None
        text = table.texts()
        return cls(is_classic, parameters, class_weight, selection, time, method.seed, jobs, text)

    @property
    def method(self) -> str:
        return "classic" if self.is_classic else "auto"

    def fit(self, examples: Examples) -> Any:
        """The fitted estimator. With selection, its model knows only the chosen columns."""
        selection = None if self.selection is None else self.select(examples)
        if selection:
            if self.time and self.time not in selection.selected:
                selection = replace(selection, selected=[*selection.selected, self.time])
            examples = replace(examples, features=examples.features[selection.selected])
        estimator = self._estimator(examples, self.is_classic)
        estimator.fit(examples.inputs(), examples.target, **examples.fit_parameters)
        estimator.model_ = estimator.model_.with_provenance(selection=selection)
        return estimator

    def select(self, examples: Examples) -> Selection:
        selector = nearkin.GreedySelector(self._estimator(examples, True), **self.selection or {})
        selector.fit(examples.features, examples.target, **examples.fit_parameters)
        order = examples.features.columns[selector.order_].tolist()
        return Selection(order, selector.scores_.tolist(), order[: selector.get_support().sum()])

    def over_k_and_q(self) -> "EstimatorConfig":
        """The classic method with these settings, but with every k and q to choose from."""
        free = "n_neighbors", "q", "weights", "radius"
        fixed = {name: value for name, value in self.classic.items() if name not in free}
        return replace(self, is_classic=True, classic=fixed, selection=None)

    def _estimator(self, examples: Examples, is_classic: bool) -> Any:
        parameters: dict[str, Any] = (
            dict(self.classic) if is_classic else {"random_state": self.seed, "time": self.time}
        )
        if isinstance(weights := parameters.get("feature_weights"), dict):
            parameters["feature_weights"] = _only(weights, examples.features.columns)
        if examples.classify:
            parameters["cost"] = examples.cost
            parameters["class_weight"] = _only(self.class_weight, examples.classes.tolist())
        parameters["text"] = [name for name in self.text if name in examples.features] or None
        family = "KNN" if is_classic else "AutoKNN"
        role = "Classifier" if examples.classify else "Regressor"
        return getattr(nearkin, family + role)(**parameters, n_jobs=self.jobs)


def _only(weights: Any, present: Any) -> Any:
    """Weights by name, less those of columns or classes that these rows lack."""
    if not isinstance(weights, dict):
        return weights
    return {name: weight for name, weight in weights.items() if name in present} or None

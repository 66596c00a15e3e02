"""Prediction, search and the classic vote on a Dask cluster. Needs the `dask` extra.

Models and shards are results of tasks, never scattered data, so the scheduler can build them again
when a worker dies.
"""

import copy
import pickle
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pandas as pd

from nearkin.classic import sharded_vote
from nearkin.classic.sharded import ShardPlan, ShardSummary
from nearkin.estimators.base import SupervisedEstimator
from nearkin.estimators.classic import ClassicEstimator
from nearkin.estimators.index import NeighborIndex
from nearkin.neighbors.prediction import RawPrediction
from nearkin.neighbors.settings import require_scaled
from nearkin.search.metrics import INDEX_METRICS, METRICS, check_metric
from nearkin.search.searcher import checked_algorithm, without_own_rows
from nearkin.table.arrays import as_rows, column_names
from nearkin.utils.errors import InputError, import_extra
from nearkin.utils.limits import check_result_size
from nearkin.utils.typing import TableLike
from nearkin.utils.validation import check_k

if TYPE_CHECKING:
    from dask.array import Array
    from dask.dataframe import DataFrame, Series

dask = import_extra("dask", "dask")
da = import_extra("dask.array", "dask")
dd = import_extra("dask.dataframe", "dask")
cloudpickle = import_extra("cloudpickle", "dask")

__all__ = ["ShardedIndex", "ShardedModel", "predict"]

MERGED_CELLS = 1 << 22  # neighbours that one task merges
MIN_QUERIES = 1024  # in a batch
MIN_BATCHES = 4  # so that no worker waits while another merges
# Dask's names for the tasks that end a shuffle of a frame, as in a merge, sort or set_index.
SHUFFLE = re.compile("(disk|task|simple|p2p)shuffle|hashjoin")

DaskTable: TypeAlias = "Array | DataFrame"
DaskColumn: TypeAlias = "Array | Series"
Neighbors = tuple[np.ndarray, np.ndarray]
Partition = tuple[Any, Any, Any]  # a block of X, with its targets and weights


class _Shard:
    """A block of indexed rows. It reports its size, so that Dask moves queries to it instead."""

    def __init__(self, content: Any, rows: int, nbytes: int) -> None:
        self.content, self.rows, self.nbytes = content, rows, nbytes

    def __len__(self) -> int:
        return self.rows

    def __sizeof__(self) -> int:
        return self.nbytes


def predict(
    model: SupervisedEstimator, frame: DaskTable, proba: bool = False
) -> "DaskTable | DaskColumn":
    """Predict lazily with a fitted estimator, which each worker gets once.

    Parameters
    ----------
    model : classifier or regressor
        Any fitted one of nearkin's.
    frame : Dask frame or array of shape (n_queries, n_features)
        The rows to predict.
    proba : bool, default=False
        Whether to give a classifier's probabilities.

    Returns
    -------
    predictions : Dask array, series or frame
        An array for an array. For a frame, a series named "prediction", or with `proba` a frame
        with a column for each class.

    Examples
    --------
    >>> import dask.array as da
    >>> from nearkin import KNNRegressor
    >>> from nearkin.dask import predict
    >>> model = KNNRegressor(1).fit([[0], [10]], [5, 7])
    >>> predict(model, da.from_array([[1], [2], [9]], chunks=2)).compute().tolist()
    [5.0, 5.0, 7.0]
    """
    if not isinstance(model, SupervisedEstimator):
        raise InputError(f"The model must be a nearkin classifier or regressor, not {model!r}.")
    model._model.require_one_target("nearkin.dask.predict")
    schema, decision = model._model.schema, model._model.decision
    if proba and not decision:
        raise InputError("`proba` is for classifiers, and this model predicts numbers.")
    frame, shared = _by_rows(frame, "table"), _shared(model)
    if isinstance(frame, dd.DataFrame):
        schema.encode(frame._meta)  # a missing column is an error now, and not hours later
        meta = _predict_partition(frame._meta, model, proba)
        return frame.map_partitions(_predict_partition, shared, proba, meta=meta)
    meta = _predict_block(np.empty((0, frame.shape[1])), model, proba)
    if proba:
        chunks = frame.chunks[0], meta.shape[1:]
        return frame.map_blocks(_predict_block, shared, proba, chunks=chunks, meta=meta)
    return frame.map_blocks(_predict_block, shared, proba, drop_axis=1, meta=meta)


def _predict_block(block: Any, model: Any, proba: bool) -> np.ndarray:
    return model.predict_proba(block) if proba else model.predict(block).ravel()


def _predict_partition(partition: pd.DataFrame, model: Any, proba: bool) -> Any:
    outputs = _predict_block(partition, model, proba)
    if proba:
        return pd.DataFrame(outputs, partition.index, model.classes_)
    dtype = "str" if outputs.dtype.kind in "OU" else outputs.dtype
    return pd.Series(outputs, partition.index, dtype, "prediction")


class ShardedIndex:
    """A `NeighborIndex` over a Dask [1]_ collection, with each block of rows indexed on a worker.

    Parameters
    ----------
    points : Dask frame or array of shape (n_samples, n_features)
        The rows to search. A frame's columns are later matched by name.
    metric : str, default="euclidean"
        "euclidean", "manhattan", "chebyshev", "minkowski", "cosine", "jaccard", "hamming" or
        "haversine", as in `NeighborIndex`.
    p : float, default=None
        The power of "minkowski", at least 1. None is 2.
    algorithm : {"auto", "brute", "kd_tree"}, default="auto"
        How to search. It changes the speed and never the result.
    n_jobs : int, default=None
        The number of threads of each search. None is every core that its worker may use.

    Attributes
    ----------
    n_shards_ : int
        The number of blocks that hold any rows.

    References
    ----------
    .. [1] M. Rocklin, "Dask: Parallel Computation with Blocked Algorithms and Task Scheduling",
       Proceedings of the 14th Python in Science Conference, 2015.

    Examples
    --------
    >>> import dask.array as da
    >>> from nearkin.dask import ShardedIndex
    >>> index = ShardedIndex(da.from_array([[0, 0], [3, 4], [6, 8]], chunks=2))
    >>> index.query([[6, 4]], k=2)
    (array([[3., 4.]]), array([[1, 2]]))
    """

    def __init__(
        self,
        points: DaskTable,
        metric: str = "euclidean",
        p: float | None = None,
        algorithm: str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        check_metric(metric, p, [name for name in INDEX_METRICS if METRICS[name].in_shards])
        algorithm = checked_algorithm(algorithm)
        points = _by_rows(points, "points")
        self._names = column_names(points)
        build, parts = dask.delayed(_index_block), _blocks(points)
        if _shuffled_on_disk(parts[0]):
            parts = [dask.delayed(_in_fixed_order)(part, "points") for part in parts]
        blocks = dask.persist(
            *(build(part, at, metric, p, algorithm, n_jobs) for at, part in enumerate(parts))
        )
        sizes = np.array(dask.compute(*map(dask.delayed(len), blocks)))
        if not sizes.any():
            raise InputError("The points are empty.")
        self._shards = [block for block, size in zip(blocks, sizes, strict=True) if size]
        self._sizes = sizes[sizes > 0].tolist()
        self.n_shards_ = len(self._shards)

    def __len__(self) -> int:
        return sum(self._sizes)

    def query(self, queries: "TableLike | DaskTable | None" = None, k: int = 1) -> Neighbors:
        """Find each query's k nearest rows, in order of distance and then of position.

        Parameters
        ----------
        queries : frame, array or list of rows, of shape (n_queries, n_features), default=None
            With None, each stored row is a query, and is not its own neighbour.
        k : int, default=1
            How many rows to find for each query.

        Returns
        -------
        distances : ndarray of shape (n_queries, k)
            The distances to those rows.
        rows : ndarray of shape (n_queries, k)
            Their positions, numbered through all the blocks.
        """
        own = queries is None
        k = check_k(k, len(self) - own)
        width, step = k + own, _batch_size(k, len(self._shards))
        if own:
            check_result_size(len(self), width)
            batches = [
                dask.delayed(_stored_rows)(shard, start, step)
                for shard, size in zip(self._shards, self._sizes, strict=True)
                for start in range(0, size, step)
            ]
        else:
            queries = as_rows(_computed(queries), "queries", self._names, None, own=False)
            check_result_size(len(queries), width)
            batches = _batches(queries, step)
        firsts = np.cumsum([0, *self._sizes[:-1]]).tolist()
        merged = [
            dask.delayed(_merge)(
                [
                    dask.delayed(_search_block)(shard, first, batch, width)
                    for shard, first in zip(self._shards, firsts, strict=True)
                ],
                width,
            )
            for batch in batches
        ]
        distances, rows = map(np.concatenate, zip(*dask.compute(*merged), strict=True))
        return without_own_rows(distances, rows) if own else (distances, rows)


def _index_block(block: Any, position: int, *settings: Any) -> _Shard:
    if not len(block):
        return _Shard(None, 0, 0)
    try:
        index = NeighborIndex(block, *settings)
    except InputError as error:
        raise InputError(f"In block {position}: {error}") from None
    return _Shard(index, len(index), 2 * index.points.nbytes)


def _stored_rows(shard: _Shard, start: int, size: int) -> np.ndarray:
    return shard.content.points[start : start + size]


def _search_block(shard: _Shard, first: int, queries: np.ndarray, k: int) -> Neighbors:
    distances, rows = shard.content.query(queries, min(k, len(shard)))
    return distances, rows + first


def _merge(found: list[Neighbors], k: int) -> Neighbors:
    distances, rows = map(np.hstack, zip(*found, strict=True))
    best = np.argsort(distances, axis=1, kind="stable")[:, :k]  # so equal distances go by row
    return np.take_along_axis(distances, best, 1), np.take_along_axis(rows, best, 1)


class ShardedModel:
    """A classic estimator's vote among the rows of a Dask [1]_ collection, which stay on workers.

    Parameters
    ----------
    model : KNNClassifier or KNNRegressor
        Fitted on a sample. Its scales, metric, weights, k and costs are kept.
    X : Dask frame or array of shape (n_samples, n_features)
        The rows that take the place of the model's own. They may have new levels.
    y : Dask series or array of shape (n_samples,)
        The target, in the same partitions as `X`. It may have new classes.
    sample_weight : Dask series or array of shape (n_samples,), default=None
        Multiplies each row's vote.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels of the sample and all shards. Only for a classifier.
    n_shards_ : int
        The number of blocks that hold a row that votes.

    References
    ----------
    .. [1] M. Rocklin, "Dask: Parallel Computation with Blocked Algorithms and Task Scheduling",
       Proceedings of the 14th Python in Science Conference, 2015.

    Examples
    --------
    >>> import dask.array as da
    >>> from nearkin import KNNRegressor
    >>> from nearkin.dask import ShardedModel
    >>> X = da.arange(100, chunks=25)[:, None]
    >>> y = 2 * X[:, 0]
    >>> sample = KNNRegressor(1).fit(X[::10].compute(), y[::10].compute())
    >>> ShardedModel(sample, X, y).predict([[33]]).tolist()
    [66.0]
    """

    def __init__(
        self,
        model: ClassicEstimator,
        X: DaskTable,
        y: DaskColumn,
        sample_weight: "DaskColumn | None" = None,
    ) -> None:
        if not isinstance(model, ClassicEstimator):
            raise InputError(f"The model must be a KNNClassifier or KNNRegressor, not {model!r}.")
        model = copy.copy(model)  # another thread may be refitting it
        fitted, scale = model._model, model.get_params()["scale"]
        fitted.schema.require_table("Sharding")
        require_scaled([model.metric_], "Sharding")
        fitted.require_one_target("ShardedModel")
        if fitted.out_of_range:
            raise InputError("ShardedModel needs a vote of the k nearest, and no `radius`.")
        plan = ShardPlan(
            fitted.schema,
            model._classic,
            scale,
            fitted.search_options,
            model._task(),
            fitted.decision,
        )
        sample = _shared(plan)
        parts = _aligned(_by_rows(X, "table"), y, sample_weight)
        summaries = dask.compute(*(dask.delayed(_summarise)(sample, part) for part in parts))
        parts = [part for part, summary in zip(parts, summaries, strict=True) if summary]
        self._plan = plan.widened([summary for summary in summaries if summary])
        if self._plan.decision:
            self.classes_ = self._plan.decision.classes
        shared = _shared(self._plan)
        built = dask.persist(*(dask.delayed(_voting_block)(shared, part) for part in parts))
        votes = dask.compute(*map(dask.delayed(bool), built))
        self._shards = [shard for shard, has_voters in zip(built, votes, strict=True) if has_voters]
        self.n_shards_ = len(self._shards)

    def predict(self, X: "TableLike | DaskTable") -> np.ndarray:
        """Predict by one vote among the rows of all shards.

        Parameters
        ----------
        X : frame, array or list of rows, of shape (n_queries, n_features)
            The queries, which must fit in this process's memory.

        Returns
        -------
        predictions : ndarray of shape (n_queries,)
            The classes or values.
        """
        raw = self._predict_raw(X)
        if self._plan.decision:
            return self._plan.decision.choose(raw.outputs, raw.nearest)
        return raw.outputs[:, 0]

    def predict_proba(self, X: "TableLike | DaskTable") -> np.ndarray:
        """Give each class's share of the vote.

        Parameters
        ----------
        X : frame, array or list of rows, of shape (n_queries, n_features)
            The queries, which must fit in this process's memory.

        Returns
        -------
        probabilities : ndarray of shape (n_queries, n_classes)
            In the order of `classes_`.
        """
        if not self._plan.decision:
            raise InputError("Probabilities are for classifiers, and this model predicts numbers.")
        return self._predict_raw(X).outputs

    def _predict_raw(self, X: "TableLike | DaskTable") -> RawPrediction:
        cells, vote = self._plan.schema.encode(_computed(X)), self._plan.classic.vote
        classes = len(self._plan.decision.classes) if self._plan.decision else 0
        check_result_size(len(cells), classes)
        if not len(cells):
            return RawPrediction.empty(0, classes or 1)
        raws = [
            dask.delayed(sharded_vote.count)(
                [dask.delayed(_candidates)(shard, batch, vote.k) for shard in self._shards],
                dask.delayed(vote, traverse=False),
                classes,
            )
            for batch in _batches(cells, _batch_size(vote.k, len(self._shards)))
        ]
        return RawPrediction(*map(np.concatenate, zip(*dask.compute(*raws), strict=True)))


def _summarise(plan: ShardPlan, part: Partition) -> ShardSummary | None:
    return plan.summarise(*part)


def _voting_block(plan: ShardPlan, part: Partition) -> _Shard:
    if not (built := plan.shard(*part)):
        return _Shard(None, 0, 0)
    cells = built[1].cells
    return _Shard(built, len(cells), 3 * cells.nbytes + 100 * len(cells))


def _candidates(shard: _Shard, cells: np.ndarray, k: int) -> sharded_vote.ShardCandidates:
    index, training = shard.content
    return sharded_vote.candidates_of(index, training, cells, k)


def _shared(value: Any) -> Any:
    """One task whose result is the value as it is now."""
    return dask.delayed(pickle.loads)(cloudpickle.dumps(value))


def _by_rows(table: Any, what: str) -> Any:
    if isinstance(table, dd.DataFrame):
        return table
    if not isinstance(table, da.Array) or table.ndim != 2:
        raise InputError(f"The {what} must be a Dask frame or a Dask array of rows and columns.")
    return table.rechunk({1: -1})


def _blocks(collection: Any, optimize: bool = True) -> list[Any]:
    blocks = collection.to_delayed(optimize_graph=optimize)
    return blocks if isinstance(blocks, list) else blocks.ravel().tolist()


def _aligned(X: Any, y: Any, weights: Any) -> Sequence[Any]:
    """A persisted `Partition` for each block of X."""
    # Optimised apart, d[columns] and d["y"] would each get their own partitions and shuffles.
    # As written, they share the tasks that compute d.
    table = _blocks(X, optimize=False)
    columns, shuffles = [], _shuffles(table[0])
    for name, column in ("y", y), ("sample_weight", weights):
        if column is None and name != "y":
            columns.append([None] * len(table))
            continue
        if not isinstance(column, da.Array | dd.Series) or column.ndim != 1:
            raise InputError(f"{name} must be a Dask series, or a Dask array of one dimension.")
        if isinstance(column, da.Array) and isinstance(X, da.Array) and column.size == X.shape[0]:
            column = column.rechunk(X.chunks[:1])
        blocks = _blocks(column, optimize=False)
        if len(blocks) != len(table):
            raise _misaligned(name, f"it has {len(blocks)} partitions, and the table {len(table)}")
        own = _shuffles(blocks[0])
        apart = bool(own - shuffles and shuffles - own)
        match = dask.delayed(_matching)
        columns.append([match(*pair, name, apart) for pair in zip(table, blocks, strict=True)])
    # Both passes read a part. As one result, it is also lost and rebuilt as one.
    return dask.persist(*map(dask.delayed, zip(table, *columns, strict=True)))


def _matching(table: Any, column: Any, name: str, shuffled_apart: bool) -> Any:
    """The block of a column, unless its rows may not be those of the table's block."""
    if len(column) != len(table):
        raise _misaligned(name, f"a partition has {len(column):,} rows for {len(table):,}")
    indexed = isinstance(table, pd.DataFrame) and isinstance(column, pd.Series)
    if shuffled_apart and not (indexed and table.index.name and table.index.is_unique):
        raise _misaligned(
            name, "they come from separate shuffles, which may order rows differently"
        )
    if indexed and len(table) and not table.index.equals(column.index):
        raise _misaligned(name, "their indexes differ")
    return column


def _misaligned(name: str, cause: str) -> InputError:
    return InputError(
        f"{name} must have the same rows and partitions as the table, but {cause}. Take both from "
        "one Dask frame, after any merge, sort or filter, and do not convert them to arrays."
    )


def _shuffles(collection: Any) -> set[str]:
    """The names of the shuffles in a graph."""
    names = {key[0] for key in collection.__dask_graph__() if isinstance(key, tuple)}
    return {name for name in names if SHUFFLE.match(str(name))}


def _shuffled_on_disk(collection: Any) -> bool:
    """Dask's default without a cluster, which orders rows by when their tasks finish."""
    return any(name.startswith("disk") for name in _shuffles(collection))


def _in_fixed_order(rows: Any, what: str) -> Any:
    """Rows from a shuffle on disk, if they are sorted without ties and so have only one order."""
    frame = pd.DataFrame(rows)
    keys = [column for _, column in frame.items()] + [frame.index] * bool(frame.index.name)
    if not any(
        (key.is_monotonic_increasing or key.is_monotonic_decreasing) and key.is_unique
        for key in keys
    ):
        raise InputError(
            f"The {what} come from a merge, sort or shuffle that orders rows differently each time "
            "it runs, so results could not be matched to them. Call persist() on the frame first."
        )
    return rows


def _computed(queries: Any) -> Any:
    if not dask.is_dask_collection(queries):
        return queries
    rows = queries.compute()
    return _in_fixed_order(rows, "queries") if _shuffled_on_disk(queries) else rows


def _batch_size(k: int, shard_count: int) -> int:
    return max(MIN_QUERIES, MERGED_CELLS // (k * shard_count))


def _batches(rows: np.ndarray, step: int) -> list[Any]:
    step = min(step, max(MIN_QUERIES, -(-len(rows) // MIN_BATCHES)))
    starts = range(0, max(len(rows), 1), step)
    return [dask.delayed(rows[start : start + step], traverse=False) for start in starts]

"""The type tag and the keys under which each record is stored: the model file's own vocabulary.

To rename a class or a field, change the right-hand side. To change a tag or a key, or to add one,
raise `FORMAT_VERSION` and add a step to migrations.py.
"""

from nearkin.auto.blend import Blend, Forecast
from nearkin.auto.calendar import Calendar
from nearkin.auto.calibration import Calibration
from nearkin.auto.curves import Curves, Knots
from nearkin.auto.kriging import View
from nearkin.auto.levels import FittedCodes
from nearkin.auto.linear_view import LinearView
from nearkin.auto.predictor import KrigingEnsemble
from nearkin.auto.trees import BoostedTrees, CrossFittedTrees
from nearkin.classic.multi_target import MultiTargetModel
from nearkin.classic.predictor import ClassicPredictor
from nearkin.classic.tuning import Tuning
from nearkin.neighbors.conformal import ConformalScores, Distribution
from nearkin.neighbors.copies import SharedWeights
from nearkin.neighbors.costs import Costs
from nearkin.neighbors.decision import Decision, Decisions
from nearkin.neighbors.index import SearchOptions
from nearkin.neighbors.model import Model
from nearkin.neighbors.out_of_range import OutOfRange
from nearkin.neighbors.provenance import Provenance, Selection
from nearkin.neighbors.training import Training
from nearkin.neighbors.vote import Vote
from nearkin.outliers.predictor import OutlierPredictor, Remoteness
from nearkin.outliers.rarity import Rarity
from nearkin.outliers.scaling import PiecewiseLinear, QuantileScaling
from nearkin.search.mahalanobis import Whitening
from nearkin.table.category import CategoryColumn, OrderedColumn
from nearkin.table.date import DateColumn
from nearkin.table.ignored import IgnoredColumn
from nearkin.table.matrix import MatrixSchema
from nearkin.table.ngrams import NgramMap, Vocabulary
from nearkin.table.number import NumberColumn
from nearkin.table.scaling import Scaling
from nearkin.table.schema import Schema
from nearkin.table.sparse_cells import SparseCells
from nearkin.table.text import TextColumn, TextScores
from nearkin.table.time import TimeColumn
from nearkin.table.unscaled import Unscaled
from nearkin.table.whitened import WhitenedScaling


def _keys(*same: str, **renamed: str) -> dict[str, str]:
    """Fields by their keys: those that are named as their key is, then key="field"."""
    return {key: key for key in same} | renamed


_MODEL_KEYS = _keys(
    "schema",
    "training",
    "predictor",
    "decision",
    "conformal",
    "provenance",
    "ids",
    "next_id",
    "first_id",
    "target_names",
    "out_of_range",
    search="search_options",
)

RECORDS: dict[str, tuple[type, dict[str, str]]] = {
    "model": (Model, _MODEL_KEYS),
    "multi_target_model": (MultiTargetModel, _MODEL_KEYS),
    "schema": (Schema, _keys("columns", "named", "id_column", "id_position")),
    "matrix_schema": (MatrixSchema, _keys("size", "precomputed", "id_column")),
    "sparse_cells": (SparseCells, _keys("data", "indices", "indptr", "width")),
    "number": (
        NumberColumn,
        _keys("name", "empty", "lenient", "whole", "decimal", "prefix", "suffix"),
    ),
    "date": (
        DateColumn,
        _keys("name", "empty", "lenient", "zone", "day_first", "middle_year", "day_numbers"),
    ),
    "time": (TimeColumn, _keys("name", "empty", "lenient")),
    "ignored": (IgnoredColumn, _keys("name", "empty")),
    "category": (CategoryColumn, _keys("name", "empty", "levels", "respell")),
    "ordered": (OrderedColumn, _keys("name", "empty", "levels", "respell", "order")),
    "text": (
        TextColumn,
        _keys(
            "name",
            "empty",
            "levels",
            "respell",
            "projection",
            "spreads",
            "spelling_spreads",
            "scores",
        ),
    ),
    "text_scores": (TextScores, _keys("linear", "intercepts", "out_of_fold")),
    "ngram_map": (NgramMap, _keys("vocabulary", "coefficients", "sketch")),
    "vocabulary": (Vocabulary, _keys("hashes", "idf")),
    "training": (Training, _keys("cells", "targets", "weights", "groups", "classes")),
    "decision": (Decision, _keys("classes", "sizes", "cost", "by_cost")),
    "decisions": (Decisions, _keys("labels", "sizes")),
    "out_of_range": (OutOfRange, _keys("radius", "label")),
    "costs": (Costs, _keys("classes", "cells", "values")),
    "search": (SearchOptions, _keys("algorithm", "n_jobs")),
    "conformal": (
        ConformalScores,
        _keys(
            "mean_distance",
            "residuals",
            "floor",
            "never_negative",
            "predictions",
            "factors",
            "later",
        ),
    ),
    "distribution": (Distribution, _keys("values", "below")),
    "provenance": (
        Provenance,
        _keys("source", "target", "target_kind", "conventions", "left_out", "selection"),
    ),
    "selection": (Selection, _keys("order", "scores", "selected")),
    # The classic method
    "classic": (ClassicPredictor, _keys("scaling", "metric", "p", "vote")),
    "scaling": (Scaling, _keys("column", "form", "offset", "spread", "centre", "weights")),
    "whitened_scaling": (
        WhitenedScaling,
        _keys("column", "form", "offset", "spread", "centre", "weights", "whitened", "whitening"),
    ),
    "whitening": (Whitening, _keys("centre", "matrix")),
    "unscaled": (Unscaled, _keys("metric", "width", "weights")),
    "vote": (Vote, _keys("k", "weighting", "q", "radius")),
    "tuning": (Tuning, _keys("score", "metric", "weights", "q", "n_neighbors", "scores", "radius")),
    # Outliers
    "outliers": (
        OutlierPredictor,
        _keys(
            "scaling", "metric", "p", "vote", "remoteness", "rarity", "training_scores", "threshold"
        ),
    ),
    "quantile_scaling": (
        QuantileScaling,
        _keys("column", "form", "offset", "spread", "centre", "weights", "curves"),
    ),
    "remoteness": (Remoteness, _keys("curves", "usual", "weight")),
    "rarity": (Rarity, _keys("sources", "curves", "if_missing", "weights")),
    "piecewise_linear": (PiecewiseLinear, _keys("knots", "heights", "first_slope", "last_slope")),
    # The Auto method
    "auto": (
        KrigingEnsemble,
        _keys(
            "views",
            "blend",
            "mean_weight",
            "column_shares",
            "isolation",
            "calendars",
            "trees",
            "forecast",
            "copies",
            "levels",
            "added_rows",
            "added_range",
        ),
    ),
    "shared_weights": (SharedWeights, _keys("originals", "given")),
    "fitted_codes": (FittedCodes, _keys("cell", "codes")),
    "view": (View, _keys("curves", "smooth", "k", "signal", "typical_distance")),
    "linear_view": (LinearView, _keys("curves", "smooth", "k", "signal", "typical_distance")),
    "blend": (Blend, _keys("shares", "distance_shares", "calibration", "duplicate_share")),
    "forecast": (Forecast, _keys("time", "latest", "trending", "blend")),
    "calendar": (Calendar, _keys("cell", "zone", "parts")),
    "cross_fitted_trees": (CrossFittedTrees, _keys("folds", "out_of_fold")),
    "boosted_trees": (BoostedTrees, _keys("binning", "splits", "values", "intercepts", "loss")),
    "curves": (Curves, _keys("knots", "blocks", "values", "salt")),
    "knots": (Knots, _keys("positions", "starts")),
    "calibration": (Calibration, _keys("prior", "bounds", "shrink", "sharpen")),
}

"""The report's plots. Each takes arrays, draws on `ax` or a new figure, and returns the axis.

Examples
--------
>>> from matplotlib.figure import Figure
>>> from nearkin.report import plots
>>> ax = plots.residuals([1.0, 2.0, 4.0], [1.5, 2.0, 3.0], ax=Figure().subplots())
>>> ax.get_xlabel()
'Predicted'
"""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, Normalize, PowerNorm
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import ArrayLike

from nearkin.evaluation import metrics
from nearkin.neighbors.costs import Costs
from nearkin.report import canvas
from nearkin.report.canvas import BLUE, GREY, ORANGE, label
from nearkin.report.text import figure
from nearkin.utils.errors import InputError

MAX_CLASSES = 30
MAX_POINTS = 5_000
RIGHT = LinearSegmentedColormap.from_list("right", ["white", BLUE])
WRONG = LinearSegmentedColormap.from_list("wrong", ["white", ORANGE])
VALUES = "viridis"


def confusion(
    true: ArrayLike,
    predicted: ArrayLike,
    *,
    classes: ArrayLike | None = None,
    cost: ArrayLike | Costs | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a confusion matrix. Past 30 classes, it shows the 30 that are in most mistakes.

    Parameters
    ----------
    true, predicted : array-like of shape (n_samples,)
        The true and the predicted labels.
    classes : array-like of shape (n_classes,), default=None
        The labels, in the order to show. None sorts those that occur.
    cost : array-like of shape (n_classes, n_classes), default=None
        The cost by true and then predicted class, to show beside each count.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. None makes a new pyplot figure.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axis that was drawn on.
    """
    ax = canvas.axis(ax)
    names = pd.Index(np.union1d(true, predicted) if classes is None else np.asarray(classes))
    rows, columns = names.get_indexer(np.asarray(true)), names.get_indexer(np.asarray(predicted))
    if min(rows.min(), columns.min()) < 0:
        raise InputError("A true or predicted label is not among `classes`.")
    costs = cost if isinstance(cost, Costs | None) else np.asarray(cost)
    involved = np.bincount(np.r_[rows, columns][np.tile(rows != columns, 2)], minlength=len(names))
    shown = np.sort(np.argsort(-involved, kind="stable")[:MAX_CLASSES])
    place = np.full(len(names), len(shown))  # the classes that are not shown share a last place
    place[shown] = np.arange(len(shown))
    counts = metrics.confusion(place[rows], place[columns], len(shown) + 1)[:-1]
    shares, counts = (counts / np.maximum(counts.sum(axis=1), 1)[:, None])[:, :-1], counts[:, :-1]

    diagonal = np.eye(len(shown), dtype=bool)
    depth = np.where(diagonal, shares, np.sqrt(shares))
    colours = np.where(diagonal[..., None], RIGHT(depth), WRONG(depth))
    edges = np.arange(len(shown) + 1) - 0.5
    ax.pcolormesh(edges, edges, colours, edgecolors="#eef0f3", linewidth=0.6)
    is_small = len(shown) <= 8
    for i, j in np.argwhere((counts > 0) | is_small):
        text = f"{counts[i, j]:,}"
        if costs is not None and (each := costs[shown[i], shown[j]]):
            if len(shown) <= 4:
                text += f"\n× {each:g} = {each * counts[i, j]:,.10g}"
            elif each != 1:
                text += f"\n×{each:g}"
        colour, size = "white" if depth[i, j] > 0.65 else canvas.INK, 10 if is_small else 7
        ax.text(j, i, text, ha="center", va="center", color=colour, size=size)
    texts = [label(name, 18) for name in names[shown]]
    is_crowded = len(texts) * max(map(len, texts)) > (40 if is_small else 90)
    ax.set_xticks(range(len(texts)), texts, **canvas.SLANTED if is_crowded else {})
    ax.set_yticks(range(len(texts)), texts)
    ax.set(xlabel="Predicted", ylabel="True", ylim=(edges[-1], edges[0]))
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    return ax


def residuals(true: ArrayLike, predicted: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """Draw each row's true value less its prediction, against that prediction.

    Parameters
    ----------
    true, predicted : array-like of shape (n_samples,)
        The true and the predicted values. At most 5,000 rows are drawn.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. None makes a new pyplot figure.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axis that was drawn on.
    """
    ax = canvas.axis(ax)
    true, predicted = np.asarray(true, float), np.asarray(predicted, float)
    ax.axhline(0, color=GREY, linewidth=1)
    rows = _sample(len(true))
    canvas.dots(ax, predicted[rows], (true - predicted)[rows], len(rows), color=BLUE, alpha=0.55)
    ax.set(xlabel="Predicted", ylabel="True − predicted")
    return ax


def calibration(happened: ArrayLike, probability: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """Draw a reliability diagram, with 95% intervals.

    Parameters
    ----------
    happened : array-like of bool of shape (n_samples,)
        Whether each event happened.
    probability : array-like of shape (n_samples,)
        The probability that each was given.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. None makes a new pyplot figure.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axis that was drawn on.
    """
    ax = _against_diagonal(ax, "Predicted probability", "Observed share")
    happened, probability = np.asarray(happened, float), np.asarray(probability, float)
    count = 10 if len(happened) >= 1000 else 5
    bins = np.minimum((probability * count).astype(int), count - 1)
    inside = [np.flatnonzero(bins == b) for b in np.unique(bins)]
    stated, observed = (
        [values[rows].mean() for rows in inside] for values in (probability, happened)
    )
    low, high = np.transpose([metrics.share_interval(happened[rows], rows) for rows in inside])
    ax.vlines(stated, low, high, color=BLUE, alpha=0.3, linewidth=3)
    ax.plot(stated, observed, "o-", color=BLUE, markersize=5)
    return ax


def coverage(promised: ArrayLike, observed: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """Draw the observed coverage of prediction intervals against their nominal coverage.

    Parameters
    ----------
    promised : array-like of shape (n_levels,)
        The shares that were asked of `predict_interval`.
    observed : array-like of shape (n_levels,)
        The share of true values inside the intervals of each.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. None makes a new pyplot figure.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axis that was drawn on.
    """
    ax = _against_diagonal(ax, "Coverage asked for", "True values inside")
    ax.plot(promised, observed, "o-", color=BLUE, markersize=5)
    return ax


def loo_map(results: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Draw leave-one-out scores over k and q for the best metric, with a dot on the best.

    Parameters
    ----------
    results : pandas.DataFrame
        A classic estimator's `loo_results_`.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. None makes a new pyplot figure.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axis that was drawn on.
    """
    ax = canvas.axis(ax)
    best = results.iloc[results["score"].argmin()]
    results = results[results["metric"] == best["metric"]]
    weightings = results["q"].map("{:g}".format).where(results["q"].notna(), results["weights"])
    grid = results.assign(weighting=weightings).pivot_table(
        "score", "weighting", "n_neighbors", sort=False
    )
    grid = grid.sort_index(axis="columns")
    ks = grid.columns.to_numpy(float)
    edges = np.sqrt(np.r_[ks[0] / 1.5, ks] * np.r_[ks, ks[-1] * 1.1])
    # Most of the colour range goes to the good scores, which lie close together.
    worst = np.nanquantile(grid, 0.98)
    norm = PowerNorm(0.5, best["score"], worst if worst > best["score"] else 2 * worst or 1)
    mesh = ax.pcolormesh(
        edges, np.arange(len(grid) + 1) - 0.5, grid, cmap="YlGnBu_r", norm=norm, rasterized=True
    )
    line = grid.index.get_loc(weightings.iloc[results["score"].argmin()])
    ax.plot(best["n_neighbors"], line, "o", color=ORANGE, markeredgecolor="white", markersize=9)
    ax.set(xscale="log", xlabel="k", ylabel="q" if results["q"].notna().all() else "Weights")
    ticks = [2**n for n in range(20) if ks[0] <= 2**n <= ks[-1]] or [int(ks[0])]
    ax.set_xticks(ticks, map(str, ticks))
    ax.set_yticks(range(len(grid)), grid.index)
    ax.minorticks_off()
    levels = norm.inverse(np.linspace(0, 1, 4)).tolist()
    canvas.colour_bar(ax, mesh, "Leave-one-out score").set_ticks(
        levels, labels=list(map(figure, levels))
    )
    return ax


def importances(
    shares: ArrayLike, names: ArrayLike, *, most: int = 12, ax: Axes | None = None
) -> Axes:
    """Draw a bar for each of the most important columns.

    Parameters
    ----------
    shares : array-like of shape (n_features,)
        An estimator's `feature_importances_`.
    names : array-like of shape (n_features,)
        The columns' names.
    most : int, default=12
        How many columns to show.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. None makes a new pyplot figure.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axis that was drawn on.
    """
    ax = canvas.axis(ax)
    shares = np.asarray(shares, float)
    order = np.argsort(-shares, kind="stable")[:most]
    bars = ax.barh(range(len(order)), shares[order], height=0.66, color=BLUE)
    ax.bar_label(bars, [f"{share:.1%}" for share in shares[order]], padding=3, color=canvas.MUTED)
    ax.set_yticks(range(len(order)), [label(name) for name in np.asarray(names, object)[order]])
    ax.set(xticks=[], xlim=(0, 1.18 * shares.max() or 1), ylim=(max(len(order), 5) - 0.5, -0.5))
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    return ax


def selection_curve(
    step_scores: ArrayLike, names: Iterable[str] | None = None, *, ax: Axes | None = None
) -> Axes:
    """Draw the score after each step of a selection, with a dot on the best.

    Parameters
    ----------
    step_scores : array-like of shape (n_steps,)
        A selector's `scores_`.
    names : iterable of str, default=None
        The columns in the order in which they were added. None numbers the steps.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. None makes a new pyplot figure.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axis that was drawn on.
    """
    ax = canvas.axis(ax)
    values = np.asarray(step_scores, float)
    steps = np.arange(1, len(values) + 1)
    ax.plot(steps, values, ".-", color=BLUE, alpha=0.7)
    ax.plot(values.argmin() + 1, values.min(), "o", color=ORANGE, zorder=3)
    ax.set(xlabel="Features added", ylabel="Leave-one-out score")
    if names is None:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    else:
        ax.set_xticks(steps, [label(name, 18) for name in names], **canvas.SLANTED)
    return ax


def true_and_predicted(
    features: pd.DataFrame | ArrayLike,
    true: ArrayLike,
    predicted: ArrayLike,
    *,
    classify: bool,
    ax: Axes | None = None,
) -> Axes:
    """Draw rows over two features, filled by the truth and ringed by the prediction.

    Parameters
    ----------
    features : pandas.DataFrame or array-like of shape (n_samples, n_features)
        Its first two columns are the axes. With one column, the other axis is the truth.
    true, predicted : array-like of shape (n_samples,)
        The true and the predicted labels or values. A large table is sampled.
    classify : bool
        Whether those are labels, among which only mistakes have a ring.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. None makes a new pyplot figure.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axis that was drawn on.
    """
    ax = canvas.axis(ax)
    rows = _sample(len(frame := pd.DataFrame(features)), MAX_POINTS if classify else 1_500)
    frame, true, predicted = frame.iloc[rows], np.asarray(true)[rows], np.asarray(predicted)[rows]
    x = canvas.place(ax.xaxis, frame.iloc[:, 0])
    y = canvas.place(
        ax.yaxis, frame.iloc[:, 1] if frame.shape[1] > 1 else pd.Series(true, name="True")
    )
    if not classify:
        norm = Normalize(*np.quantile(true, [0.01, 0.99]))
        canvas.dots(ax, x, y, len(x), 3.2, c=predicted, cmap=VALUES, norm=norm)
        inner = canvas.dots(ax, x, y, len(x), c=true, cmap=VALUES, norm=norm)
        canvas.colour_bar(ax, inner, "True (centre) and predicted (ring)")
        return ax
    classes, codes = np.unique(np.r_[true, predicted], return_inverse=True)
    palette, wrong = canvas.palette(len(classes)), true != predicted
    fills, rings = palette[codes[: len(x)]], palette[codes[len(x) :]]
    canvas.dots(ax, x[~wrong], y[~wrong], len(x), c=fills[~wrong], alpha=0.55)
    canvas.dots(ax, x[wrong], y[wrong], len(x), 5, c=rings[wrong])
    canvas.dots(ax, x[wrong], y[wrong], len(x), 2.2, color="white")
    canvas.dots(ax, x[wrong], y[wrong], len(x), 1.3, c=fills[wrong])
    if len(classes) <= MAX_CLASSES:
        ax.legend(
            [Line2D([], [], marker="o", linestyle="", color=colour) for colour in palette],
            [label(name, 18) for name in classes],
            loc="upper left",
            bbox_to_anchor=(1, 1),
            ncols=1 + len(classes) // 16,
            frameon=False,
            handletextpad=0.1,
            columnspacing=0.6,
        )
    return ax


def _sample(rows: int, most: int = MAX_POINTS) -> np.ndarray:
    """At most this many rows, shuffled so that no class is always drawn on top."""
    return np.random.default_rng(0).permutation(rows)[:most]


def _against_diagonal(ax: Axes | None, x: str, y: str) -> Axes:
    ax = canvas.axis(ax)
    ax.plot([0, 1], [0, 1], "--", color=GREY, linewidth=1)
    ax.set(xlabel=x, ylabel=y, xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))
    for axis in ax.xaxis, ax.yaxis:
        axis.set_major_formatter(PercentFormatter(1))
    return ax

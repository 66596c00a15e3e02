"""What the experiments share: Gaussian classes, two plots, and where a plot goes."""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

COLOURS = np.array(["#0072b2", "#e69f00", "#009e73", "#cc79a7"])
SEEDS = range(20)
# The plain vote, tuned by its mistakes. With q = 1 it can tie, and a tie goes by the costs.
PUBLISHED = {"decision": "vote", "criterion": "error", "q": [0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 1]}


def arguments(description, plot, data=None):
    parser = argparse.ArgumentParser(description=description)
    if data:
        parser.add_argument("data", type=Path, help=data)
    parser.add_argument("--plot", type=Path, default=Path(plot), help=f"default: {plot}")
    return parser.parse_args()


def gaussian_classes(clouds, rows, rng):
    """`rows` points of each cloud, which is (label, means, variances)."""
    points = [
        rng.normal(mean, np.sqrt(variance), (rows, len(mean))) for _, mean, variance in clouds
    ]
    return np.concatenate(points), np.repeat([label for label, _, _ in clouds], rows)


def run_gaussian(model, clouds, rows, seed):
    """Fit on one draw. Returns another draw's points, true classes and predicted classes."""
    rng = np.random.default_rng(seed)
    model.fit(*gaussian_classes(clouds, rows, rng))
    X, y = gaussian_classes(clouds, rows, rng)
    return X, y, model.predict(X)


def plot_classes(path, title, X, true, predicted, axes=("x", "y")):
    """A dot has the true class's colour, and its ring the predicted class's."""
    classes = np.unique(true)
    dots, rings = (COLOURS[np.searchsorted(classes, labels)] for labels in (true, predicted))
    wrong = true != predicted
    figure = Figure((6.4, 5), layout="constrained")
    axis = figure.subplots()
    axis.scatter(*X.T, s=np.where(wrong, 130, 45), facecolors="none", edgecolors=rings)
    axis.scatter(*X.T, s=np.where(wrong, 45, 12), c=dots, linewidths=0)
    axis.set(xlabel=axes[0], ylabel=axes[1], title=f"{title}: {wrong.sum()} of {len(X)} wrong")
    keys = [Line2D([], [], marker="o", linestyle="", color=colour) for colour in COLOURS]
    legend = "Dot: true class. Ring: predicted class. Mistakes are larger."
    labels = list(map(str, classes))
    figure.legend(keys[: len(labels)], labels, title=legend, loc="outside lower center", ncols=4)
    save(figure, path)


def plot_curves(path, panels, score):
    """`panels` maps a title to (training scores, held-out scores, features kept)."""
    figure = Figure((5 * len(panels), 4), layout="constrained")
    axes = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axis, (title, (training, held_out, kept)) in zip(axes, panels.items(), strict=True):
        features = np.arange(1, len(training) + 1)
        axis.plot(features, training, ".-", color=COLOURS[0], label="training (leave-one-out)")
        axis.plot(features, held_out, ".-", color=COLOURS[1], label="held out")
        axis.axvline(kept, color="grey", linestyle=":", label="kept")
        axis.set(title=title, xlabel="features")
        axis.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes[0].set_ylabel(score)
    axes[-1].legend()
    save(figure, path)


def save(figure, path):
    figure.savefig(path, dpi=90)
    print(f"Plot: {path}")

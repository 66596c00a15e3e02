"""What the plots share: colours, labels that stay text, and the way from a figure to SVG."""

import datetime
import io
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib import dates, style
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PathCollection
from matplotlib.colorbar import Colorbar
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure

from nearkin.report.text import cell_text, shortened

BLUE, ORANGE, GREY, MUTED, INK = "#2563a8", "#e0662b", "#aab2bd", "#5b6675", "#1c2430"
SLANTED: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
MAX_LEVELS = 12  # along an axis
PAGE_STYLE = {
    "font.size": 9,
    "text.color": INK,
    "axes.edgecolor": GREY,
    "axes.labelcolor": MUTED,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.limits": (-4, 8),
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "svg.fonttype": "none",  # the browser draws the text, in any script that it has a font for
}


def axis(ax: Axes | None) -> Axes:
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(layout="constrained")[1]
    return ax


def label(value: object, most: int = 28) -> str:
    """A user's text, which matplotlib would read as a formula between two dollar signs."""
    return shortened(cell_text(value), most).replace("$", r"\$")


def palette(count: int) -> np.ndarray:
    first = [BLUE, ORANGE, "#2e9e6b", "#a256b8", "#d4a514", "#38b0c9", "#c2345a", "#6b7480"]
    if count <= len(first):
        return to_rgba_array(first[:count])
    shades = [mpl.colormaps[name](np.arange(20)) for name in ("tab20", "tab20b")]
    return np.r_[shades[0][::2], shades[0][1::2], shades[1][::2]][np.arange(count) % 30]


def dots(
    ax: Axes, x: np.ndarray, y: np.ndarray, crowd: int, area: float = 1, **look: Any
) -> PathCollection:
    """A scatter plot whose dots are the smaller, the more rows the whole plot holds."""
    size = area * float(np.clip(450 / max(crowd, 1) ** 0.5, 6, 26))
    return ax.scatter(x, y, size, linewidths=0, rasterized=crowd > 1_000, **look)


def colour_bar(ax: Axes, colours: ScalarMappable, title: str) -> Colorbar:
    bar = ax.figure.colorbar(colours, ax=ax, label=title, aspect=28, pad=0.02)
    bar.outline.set_visible(False)
    return bar


def place(along: Axis, values: pd.Series) -> np.ndarray:
    """Label the axis for a column of any kind, and return where its values lie."""
    along.set_label_text(label(values.name, 50))
    jitter = np.random.default_rng(along.axis_name == "x").uniform(-0.3, 0.3, len(values))  # type: ignore[attr-defined]
    if values.dtype.kind == "M":
        along.set_major_locator(locator := dates.AutoDateLocator())
        along.set_major_formatter(dates.ConciseDateFormatter(locator))
        return dates.date2num(values.dt.tz_localize(None).to_numpy())
    if values.dtype.kind in "fiu":
        numbers = values.to_numpy(float, na_value=np.nan)
        steps = np.diff(np.unique(numbers[~np.isnan(numbers)]))
        # Rows on a few exact values would hide each other.
        return numbers + jitter * steps.min() if 0 < len(steps) < 2 * MAX_LEVELS else numbers
    if pd.api.types.infer_dtype(values) == "time":
        along.set_ticks(range(0, 25, 3), [f"{hour:02}:00" for hour in range(0, 25, 3)])
        return values.map(_hours, na_action="ignore").to_numpy(float, na_value=np.nan)
    texts = values.astype(object).map(cell_text)
    levels = texts.value_counts().index[:MAX_LEVELS].sort_values()
    if isinstance(values.dtype, pd.CategoricalDtype) and values.cat.ordered:
        levels = levels[
            pd.Index(map(cell_text, values.cat.categories)).get_indexer(levels).argsort()
        ]
    codes = levels.get_indexer(texts)
    names = [label(level, 16) for level in levels] + ["(others)"] * int(codes.min() < 0)
    is_crowded = along.axis_name == "x" and len(names) * max(map(len, names)) > 80  # type: ignore[attr-defined]
    along.set_ticks(range(len(names)), names, **SLANTED if is_crowded else {})
    return np.where(codes < 0, len(levels), codes) + jitter


def _hours(time: datetime.time) -> float:
    return time.hour + time.minute / 60 + time.second / 3600


def svg(draw: Callable[[Axes], object], size: tuple[float, float], name: str) -> str:
    """The plot as an element for a page. `name` keeps its clip paths apart from other plots'."""
    with style.context(["default", PAGE_STYLE | {"svg.hashsalt": name}]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure(size, layout="constrained")
        draw(figure.subplots())
        text = io.StringIO()
        unstamped = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        figure.savefig(text, format="svg", dpi=170, metadata=unstamped)
    return text.getvalue()[text.getvalue().index("<svg") :]

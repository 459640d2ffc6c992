"""What the plots share: panels, colours, legends and literal text."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from numpy.typing import NDArray

from ..data.tables import default_names, vector

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555", "#882255")
"""Mostly Okabe and Ito's, which stay apart under colour blindness."""
MARKERS = "os^DvP<X>"
GREY = "0.85"
REFERENCE: dict[str, Any] = {"color": "black", "linewidth": 1, "linestyle": "--"}
MOST_PANELS = 64

Panels: TypeAlias = Axes | Sequence[Axes] | Sequence[Sequence[Axes]] | NDArray[np.object_] | None
"""The Axes that a user gives a plot to draw on, one for each panel."""


class ShownOnce(Figure):
    """A figure that a notebook does not show again at the end of the cell whose result it was."""

    def _repr_html_(self) -> str | None:
        if "inline" in mpl.get_backend():
            plt.close(self)
        return super()._repr_html_()


class Canvas:
    """``count`` panels, in rows of ``columns``: those of ``ax``, or else of a new figure, each ``size`` inches."""

    def __init__(self, ax: Any, count: int, columns: int | None = None, size: tuple[float, float] = (3.1, 3.0)) -> None:
        self.own = ax is None
        self.columns = columns or (count if count <= 3 else math.ceil(math.sqrt(count)))
        if self.own:
            rows, scale = math.ceil(count / self.columns), 1.35 if count == 1 else 1
            inches = (scale * size[0] * self.columns + 0.3, scale * size[1] * rows + 0.3)
            figure = plt.figure(figsize=inches, layout="constrained", FigureClass=ShownOnce)
            ax = [figure.add_subplot(rows, self.columns, i + 1) for i in range(count)]
        self.axes: list[Axes] = list(np.asarray(ax, dtype=object).ravel())
        if not all(isinstance(one, Axes) for one in self.axes):
            raise TypeError(f"ax must be a matplotlib Axes, or an array of them; got {type(ax).__name__}")
        if len(self.axes) != count:
            raise ValueError(f"ax must hold {count} Axes, one for each panel; got {len(self.axes)}")
        self.figure: Figure = self.axes[0].figure.figure  # The root, above any subfigure.

    def legend(self, entries: Iterable[tuple[Any, str]]) -> None:
        """One legend of (handle, label) pairs: above a figure of our own, or else in the first panel."""
        pairs = list(entries)
        if not pairs:
            return
        handles, labels = zip(*pairs, strict=True)
        blanks = [" "] * len(pairs)  # Matplotlib drops labels that start with an underscore.
        if self.own:
            widths, room = [0.7 + 0.075 * len(label) for label in labels], self.figure.get_figwidth()
            fit = len(widths) if sum(widths) < room else max(1, int(room / max(widths)))
            legend = self.figure.legend(handles, blanks, loc="outside upper center", ncols=fit, frameon=False)
        else:
            legend = self.axes[0].legend(handles, blanks, fontsize="small")
        for text, label in zip(legend.get_texts(), labels, strict=True):
            text.set_text(label)

    def label(self, x: str, y: str) -> None:
        """Axis labels that all the panels have in common, along the edges of our own figure."""
        for i, ax in enumerate(self.axes):
            if not self.own or i + self.columns >= len(self.axes):
                ax.set_xlabel(x)
            if not self.own or i % self.columns == 0:
                ax.set_ylabel(y)


def literal(text: Any) -> str:
    """``text`` in the form that matplotlib shows as it stands."""
    return str(text).replace("$", r"\$") if mpl.rcParams["text.parse_math"] else str(text)


def labels(names: Iterable[Any], given: Mapping[Any, str] | None = None, argument: str = "") -> dict[Any, str]:
    """The text for each name: its label in ``given``, which may use mathtext, or else the name itself."""
    result = {name: literal(name) for name in names}
    if given is None:
        return result
    if not isinstance(given, Mapping):
        raise TypeError(f"{argument} must be a dict from a name to its label; got {type(given).__name__}")
    if given and not set(given) & set(result):
        raise ValueError(f"{argument} has labels for {list(given)}, but the names are {list(result)}")
    return {name: given.get(name, text) for name, text in result.items()}


def parameter_titles(names: Sequence[str] | None, d: int) -> list[str]:
    if names is None:
        names = default_names(d)
    names = [names] if isinstance(names, str) else list(names)
    if len(names) != d:
        raise ValueError(f"parameter_names has {len(names)} names for {d} parameters")
    return [literal(name) for name in names]


def true_values(truth: Any, d: int, names: Sequence[str] | None) -> np.ndarray:
    values = vector(truth, "truth", names)
    if len(values) != d:
        raise ValueError(f"truth must have one value for each of the {d} parameters; got {len(values)}")
    return values


def colour(i: int) -> str:
    return COLOURS[i % len(COLOURS)]


def marker(i: int) -> dict[str, Any]:
    """Points of the i-th series, which differ in shape as well as in colour."""
    return {"color": colour(i), "marker": MARKERS[i % len(MARKERS)], "linestyle": "none"}


def clouds(ax: Axes, points: Mapping[int, tuple[Any, Any]]) -> None:
    """The (x, y) of each numbered series, shuffled together so that the last does not hide the others."""
    if not points:
        return
    x, y = (np.concatenate(values) for values in zip(*points.values(), strict=True))
    colours = np.repeat(to_rgba_array([colour(i) for i in points]), [len(p[0]) for p in points.values()], axis=0)
    n, order = len(x), np.random.default_rng(0).permutation(len(x))
    size, alpha = np.clip(25 / n**0.3, 1.8, 5), np.clip(20 / n**0.5, 0.25, 0.85)
    ax.scatter(x[order], y[order], size**2, colours[order], alpha=alpha, linewidths=0, zorder=1.5, rasterized=n > 2000)

"""Return curves with their bands, over the data."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from numpy.typing import ArrayLike, NDArray

from ..models.extremes.pairs import Pairs
from .canvas import Canvas, colour, literal

_EMPIRICAL: dict[str, Any] = {"marker": "o", "markersize": 3.5, "markerfacecolor": "white", "linestyle": "none"}


def plotreturncurves(curves: pd.DataFrame, Z: ArrayLike | None = None, *, ax: Axes | None = None) -> Figure:
    """Plot return curves, each with its band and, where the data reach so far, its empirical counterpart.

    Args:
        curves: The table from ``models.returncurves``.
        Z: The pairs ``(n, 2)``, to draw beneath the curves. A table is matched by name.
        ax: The Axes to draw on, in place of a new figure.

    Returns:
        The figure, which has one panel.

    Examples:
        >>> from pyneuralestimators import models
        >>> Z = models.HW().simulate([0.6, 0.3], rng=1, m=2000, margins="model")[0]
        >>> curves = models.returncurves(models.HW(), [0.6, 0.3], models.ParetoMargins(Z), [0.01, 0.001])
        >>> len(plotreturncurves(curves, Z).axes)
        1
    """
    rarity, *others = getattr(getattr(curves, "index", None), "names", [None])
    if rarity not in ("period", "probability") or others != ["point"] or "estimate" not in curves:
        raise TypeError("curves must be a table from models.returncurves; pick some of its curves with .loc[[...]]")
    names = Pairs.read(curves["estimate"], "curves").names
    data = None if Z is None else Pairs.read(Z, "Z").matched(names).reshape(-1, 2)

    canvas = Canvas(ax, 1, size=(4.2, 3.3))
    (panel,) = canvas.axes
    key: list[tuple[Any, str]] = []
    for i, (value, curve) in enumerate(curves.groupby(level=rarity)):
        label = f"{value:g}-year" if rarity == "period" else f"p = {value:.3g}"
        key.append((_draw(panel, curve, colour(i)), label))
    if "lower" in curves:
        probs = curves.attrs.get("probs")  # A table that has been through a file has lost them.
        label = f"{100 * (probs[1] - probs[0]):.4g}% band" if probs else "Band"
        key.append((Patch(color="black", alpha=0.22, linewidth=0), label))
    if "empirical" in curves and curves["empirical"].notna().any(axis=None):
        key.append((Line2D([], [], color="black", **_EMPIRICAL), "Empirical"))
    if data is not None:
        x, y = data.T
        dots = panel.scatter(x, y, 5, "0.6", linewidths=0, zorder=0.5, rasterized=len(x) > 2000, gid="data")
        key.append((dots, "Data"))
    if canvas.own:
        _trim(panel, curves["estimate"].to_numpy() if data is None else np.vstack([curves["estimate"], data]))
    canvas.label(*map(literal, names or ("First variable", "Second variable")))
    canvas.legend(key)
    return canvas.figure


def _trim(panel: Axes, points: NDArray) -> None:
    """A very wide band runs off the panel, so that it does not squeeze the curves and the data into a corner."""
    low, high = np.nanmin(points, axis=0), np.nanmax(points, axis=0)
    start, end = low - 0.05 * (high - low), high + (high - low)
    if panel.get_xlim()[1] > end[0]:
        panel.set_xlim(start[0], end[0])
    if panel.get_ylim()[1] > end[1]:
        panel.set_ylim(start[1], end[1])


def _draw(panel: Axes, curve: pd.DataFrame, color: str) -> Line2D:
    if "lower" in curve:
        outline = np.vstack([curve["lower"], curve["upper"][::-1]])
        panel.fill(*outline.T, color=color, alpha=0.22, linewidth=0, gid="band")
    if "empirical" in curve:
        panel.plot(*curve["empirical"].to_numpy().T, color=color, gid="empirical", **_EMPIRICAL)
    return panel.plot(*curve["estimate"].to_numpy().T, color=color, gid="model")[0]

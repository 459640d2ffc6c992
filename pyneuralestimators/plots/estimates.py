"""Estimates against the truth."""

from __future__ import annotations

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..assessment.contents import AssessmentOrTable
from .canvas import REFERENCE, Canvas, Panels, clouds, colour
from .tables import Labels, Series, table_of


def plotestimates(
    df: AssessmentOrTable, estimator_labels: Labels = None, parameter_labels: Labels = None, *, ax: Panels = None
) -> Figure:
    """Plot the estimates against the true values.

    Perfect estimates lie on the dashed diagonal. Intervals are vertical lines. Quantiles are shown by their median, and
    by a line between the outer levels.

    Args:
        df: The result of ``assess``, or its table ``estimates``, or some rows of that table.
        estimator_labels: A dict from the name of an estimator to the text to show for it, which may use mathtext.
        parameter_labels: A dict from the name of a parameter to the text to show for it, which may use mathtext.
        ax: One matplotlib Axes for each parameter, to draw on. By default a new figure is made.

    Returns:
        The matplotlib figure, with a panel for each parameter and a colour for each estimator.

    Examples:
        >>> import matplotlib.pyplot as plt
        >>> import numpy as np
        >>> import pyneuralestimators as ne
        >>> rng = np.random.default_rng(1)
        >>> theta = rng.normal(size=(100, 1))
        >>> Z = rng.normal(theta, 1, (100, 20))
        >>> assessment = ne.assess({"mean": np.mean, "median": np.median}, theta, Z, parameter_names=["mu"])
        >>> figure = ne.plotestimates(assessment)
        >>> [panel.get_title() for panel in figure.axes]
        ['mu']
        >>> plt.show()  # doctest: +SKIP
        >>> plt.close(figure)
    """
    series = Series(table_of(df, "plotestimates"), estimator_labels, parameter_labels)
    canvas = Canvas(ax, len(series.parameters))
    for panel, (parameter, title) in zip(canvas.axes, series.parameters.items(), strict=True):
        points = {i: _intervals(panel, rows, i) for i, rows in series.of(parameter)}
        clouds(panel, {i: (p["truth"], p["estimate"]) for i, p in points.items() if "estimate" in p and len(p)})
        # Not axline, whose anchor would count as data.
        ends = [min(panel.get_xlim()[0], panel.get_ylim()[0]), max(panel.get_xlim()[1], panel.get_ylim()[1])]
        panel.plot(ends, ends, **REFERENCE, gid="identity", zorder=3)
        panel.set(title=title, xlim=ends, ylim=ends, box_aspect=1)
        panel.locator_params(nbins=5)
    canvas.label("True value", "Estimate")
    canvas.legend(series.key(marker="o"))
    return canvas.figure


def _intervals(ax: Axes, rows: pd.DataFrame, i: int) -> pd.DataFrame:
    """Draw any intervals, and return the rows that remain to be drawn as points."""
    spans = [rows[name] for name in ("truth", "lower", "upper")] if "lower" in rows else None
    if "prob" in rows and "estimate" in rows and rows["prob"].nunique() > 1:
        low, high = (rows[rows["prob"] == p] for p in (rows["prob"].min(), rows["prob"].max()))
        spans, rows = [low["truth"], low["estimate"], high["estimate"]], rows[np.isclose(rows["prob"], 0.5)]
    if spans:
        n = len(spans[0])
        alpha = float(np.clip(5 / n**0.5, 0.03, 0.6))
        ax.vlines(*spans, color=colour(i), linewidth=0.8, alpha=alpha, zorder=1, rasterized=n > 2000)
    return rows

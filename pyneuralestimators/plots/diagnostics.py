"""The plots that suit an assessment, in one figure."""

from __future__ import annotations

from functools import partial
from typing import Any

from matplotlib.figure import Figure

from ..assessment.contents import is_of_classifier
from .calibration import plotcoverage, plotranks
from .canvas import Canvas
from .classifier import plotconfusion, plotreliability
from .estimates import plotestimates
from .tables import Labels, table_of


def plotdiagnostics(
    assessment: Any, *, estimator_labels: Labels = None, parameter_labels: Labels = None, ax: Any = None
) -> Figure:
    """A row for each plot that suits the assessment, and a column for each parameter or classifier.

    The rows are ``plotestimates``; ``plotcoverage`` for intervals, quantiles or draws; and ``plotranks`` for draws.
    For a classifier they are ``plotconfusion`` and ``plotreliability``. A single column is laid out as a row.
    """
    table = table_of(assessment, "plotdiagnostics", classifier=None)
    plots: list[Any]
    if is_of_classifier(assessment):
        if estimator_labels or parameter_labels:
            raise ValueError("the plots of a ModelClassifier take no labels; name it and its models in assess")
        plots = [plotconfusion, plotreliability]
        width = table["estimator"].nunique()
    else:
        drawn = getattr(assessment, "samples", None) is not None
        plots = [plotestimates]
        width = table["parameter"].nunique()
        if drawn or "prob" in table or "α" in table:
            plots.append(plotcoverage)
        if drawn:
            plots.append(plotranks)
        plots = [partial(p, estimator_labels=estimator_labels, parameter_labels=parameter_labels) for p in plots]
    if len(plots) == 1:
        return plots[0](assessment, ax=ax)
    canvas = Canvas(ax, len(plots) * width, width if width > 1 else len(plots), (3.4, 3.2))
    for row, plot in enumerate(plots):
        plot(assessment, ax=canvas.axes[row * width : (row + 1) * width])
    if canvas.own:  # One legend above the figure, where it covers no curve.
        key: dict[str, Any] = {}
        for legend in filter(None, (panel.get_legend() for panel in canvas.axes)):
            for text, handle in zip(legend.get_texts(), legend.legend_handles, strict=True):
                key.setdefault(text.get_text(), handle)
            legend.remove()
        canvas.legend((handle, text) for text, handle in key.items())
    return canvas.figure

"""The plots that suit an assessment, in one figure."""

from __future__ import annotations

from functools import partial
from typing import Any

from matplotlib.figure import Figure

from ..assessment.contents import AssessmentOrTable, is_of_classifier
from .calibration import plotcoverage, plotranks
from .canvas import Canvas, Panels
from .classifier import plotconfusion, plotreliability
from .estimates import plotestimates
from .tables import Labels, table_of


def plotdiagnostics(
    assessment: AssessmentOrTable,
    *,
    estimator_labels: Labels = None,
    parameter_labels: Labels = None,
    ax: Panels = None,
) -> Figure:
    """Draw all the plots that suit an assessment in one figure.

    They are ``plotestimates``; ``plotcoverage`` for intervals, quantiles or draws; and ``plotranks`` for draws. For a
    classifier they are ``plotconfusion`` and ``plotreliability``, which take no labels.

    Args:
        assessment: The result of ``assess``, or its table ``estimates``, which holds no draws.
        estimator_labels: A dict from the name of an estimator to the text to show for it, which may use mathtext.
        parameter_labels: A dict from the name of a parameter to the text to show for it, which may use mathtext.
        ax: One matplotlib Axes for each panel, row by row, to draw on. By default a new figure is made.

    Returns:
        The matplotlib figure, with a row for each plot and a column for each parameter or classifier. A single column
        is laid out as a row.

    Examples:
        >>> import matplotlib.pyplot as plt
        >>> import numpy as np
        >>> import pyneuralestimators as ne
        >>> def sampler(K, rng):
        ...     return rng.normal(size=(K, 1))
        >>> def simulator(theta, rng):
        ...     return rng.normal(theta, 1, (len(theta), 20))
        >>> estimator = ne.PosteriorEstimator(ne.nn.mlp(), parameter_names=["mu"])
        >>> estimator = ne.train(
        ...     estimator, sampler=sampler, simulator=simulator, K=200, epochs=1, seed=1, verbose=False)
        >>> rng = np.random.default_rng(2)
        >>> theta = sampler(100, rng)
        >>> Z = simulator(theta, rng)
        >>> assessment = ne.assess(estimator, theta, Z, N=99, seed=1, verbose=False)
        >>> figure = ne.plotdiagnostics(assessment)
        >>> [panel.get_xlabel() for panel in figure.axes]
        ['True value', 'Nominal coverage', 'Fractional rank']
        >>> plt.show()  # doctest: +SKIP
        >>> plt.close(figure)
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

"""Checks that posterior draws, intervals and quantiles mean what they say."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from numpy.typing import NDArray
from scipy.stats import binom

from ..assessment.contents import AssessmentOrTable
from ..assessment.tables import Assessment
from .canvas import GREY, REFERENCE, Canvas, Panels, colour, marker
from .ranks import Curve, band, central_coverage, ecdf, ranks
from .tables import LINES, Labels, Series, named, table_of


def plotranks(
    assessment: Assessment,
    level: float = 0.95,
    *,
    estimator_labels: Labels = None,
    parameter_labels: Labels = None,
    ax: Panels = None,
) -> Figure:
    """Plot whether the true values fall among the posterior draws as they should.

    The rank of a true value is the number of draws below it. If the true values came from the prior and the posterior
    is right, the ranks are uniform. The curve is their empirical distribution function (ECDF) minus the uniform one, so
    it should stay near zero. A posterior that is too narrow rises above the band on the left, and falls below it on the
    right.

    Args:
        assessment: The result of ``assess`` for a posterior or ratio estimator, with one data set for each true value.
        level: The probability with which the whole curve of a correct posterior stays in the grey band.
        estimator_labels: A dict from the name of an estimator to the text to show for it, which may use mathtext.
        parameter_labels: A dict from the name of a parameter to the text to show for it, which may use mathtext.
        ax: One matplotlib Axes for each parameter, to draw on. By default a new figure is made.

    Returns:
        The matplotlib figure, with a panel for each parameter and a colour for each estimator.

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
        >>> figure = ne.plotranks(assessment)
        >>> [panel.get_title() for panel in figure.axes]
        ['mu']
        >>> plt.show()  # doctest: +SKIP
        >>> plt.close(figure)
    """
    series = Series(table_of(assessment, "plotranks"), estimator_labels, parameter_labels)
    if getattr(assessment, "samples", None) is None:
        raise TypeError(
            "plotranks takes the whole assessment of a PosteriorEstimator or RatioEstimator, which holds its draws; "
            "for intervals and quantiles, see plotcoverage"
        )
    _check(level)
    samples, canvas = named(assessment.samples), Canvas(ax, len(series.parameters), size=(3.3, 2.7))
    curves = _Curves(series, samples, level)
    for panel, (parameter, title) in zip(canvas.axes, series.parameters.items(), strict=True):
        curves.draw(panel, parameter, ecdf, difference=True)
        panel.axhline(0, **REFERENCE)
        panel.set(title=title, xlim=(0, 1))
    canvas.label("Fractional rank", "ECDF − uniform")
    canvas.legend([*series.key(samples, **LINES), (Patch(color=GREY), f"{100 * level:g}% simultaneous band")])
    return canvas.figure


def plotcoverage(
    assessment: AssessmentOrTable,
    level: float = 0.95,
    *,
    estimator_labels: Labels = None,
    parameter_labels: Labels = None,
    ax: Panels = None,
) -> Figure:
    """Plot how often intervals hold the true value, against how often they claim to.

    Below the diagonal, intervals are too narrow. Posterior draws give a curve over all central intervals. An interval
    gives a point, and so does each quantile, as the one-sided interval that ends at it.

    Args:
        assessment: The result of ``assess`` for an estimator that has draws, intervals or quantiles, with true values
            from the prior. Its table ``estimates`` will do for intervals and quantiles.
        level: The probability with which a correct estimator stays in the grey band. It holds for a whole curve, or for
            each point by itself if there are no draws.
        estimator_labels: A dict from the name of an estimator to the text to show for it, which may use mathtext.
        parameter_labels: A dict from the name of a parameter to the text to show for it, which may use mathtext.
        ax: One matplotlib Axes for each parameter, to draw on. By default a new figure is made.

    Returns:
        The matplotlib figure, with a panel for each parameter and a colour for each estimator.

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
        >>> figure = ne.plotcoverage(assessment)
        >>> [panel.get_title() for panel in figure.axes]
        ['mu']
        >>> plt.show()  # doctest: +SKIP
        >>> plt.close(figure)
    """
    series = Series(table_of(assessment, "plotcoverage"), estimator_labels, parameter_labels)
    table, samples = series.table, getattr(assessment, "samples", None)
    if samples is None and "prob" not in table and not {"lower", "upper", "α"} <= set(table):
        raise TypeError(
            "plotcoverage needs draws, quantiles, or intervals with their α: the whole assessment of a posterior, "
            "ratio, quantile or interval estimator, or of a calibrated point estimator assessed with probs"
        )
    _check(level)
    canvas = Canvas(ax, len(series.parameters))
    curves = None if samples is None else _Curves(series, named(samples), level)
    shown = set() if curves is None else set(curves.samples["estimator"].unique())
    for panel, (parameter, title) in zip(canvas.axes, series.parameters.items(), strict=True):
        if curves:
            curves.draw(panel, parameter, central_coverage, difference=False)
        sizes = set()
        for i, rows in series.of(parameter):
            if (shares := _shares(rows)) is not None:
                panel.plot(shares.index, shares["mean"], **marker(i), markersize=5, zorder=3, clip_on=False)
                sizes.update(shares["size"])
                shown.add(rows["estimator"].iloc[0])
        for K in () if curves else sizes:
            nominal = np.linspace(0, 1, 201)
            lower, upper = binom.interval(level, K, nominal)
            panel.fill_between(nominal, lower / K, upper / K, color=GREY, linewidth=0, gid="band")
        panel.plot([0, 1], [0, 1], **REFERENCE, gid="identity")
        panel.set(title=title, xlim=(0, 1), ylim=(0, 1), box_aspect=1)
    canvas.label("Nominal coverage", "Empirical coverage")
    key = series.key(table[table["estimator"].isin(shown)], linestyle="-" if curves else "none")
    canvas.legend([*key, (Patch(color=GREY), f"{100 * level:g}% {'simultaneous' if curves else 'pointwise'} band")])
    return canvas.figure


def _check(level: float) -> None:
    if not isinstance(level, float | np.floating) or not 0 < level < 1:
        raise ValueError(f"level must lie strictly between 0 and 1; got {level!r}")


def _shares(rows: pd.DataFrame) -> pd.DataFrame | None:
    """For each nominal level, the mean and the size of the record of hits."""
    if "prob" in rows:
        nominal, hit = rows["prob"], rows["truth"] <= rows["estimate"]
    elif "lower" in rows:
        nominal, hit = 1 - rows["α"], rows["truth"].between(rows["lower"], rows["upper"])
    else:
        return None
    return hit.groupby(nominal.to_numpy()).agg(["mean", "size"])


class _Curves:
    """Curves from ranks. Each band is worked out once for all the panels."""

    def __init__(self, series: Series, samples: pd.DataFrame, level: float) -> None:
        self.series, self.samples, self.level = series, samples, level
        self.bands: dict[tuple[int, int], tuple[NDArray, NDArray]] = {}

    def draw(self, ax: Axes, parameter: str, statistic: Callable[[NDArray, int], Curve], difference: bool) -> None:
        drawn = set()
        for i, rows in self.series.of(parameter, self.samples):
            found, N = ranks(rows, np.random.default_rng(0))
            (nominal, observed), size = statistic(found, N), (len(found), N)
            base = nominal if difference else 0
            if size not in self.bands:
                self.bands[size] = band(len(found), nominal, self.level)
            if size not in drawn:
                lower, upper = self.bands[size]
                ax.fill_between(nominal, lower - base, upper - base, color=GREY, linewidth=0, gid="band")
                drawn.add(size)
            ax.plot(nominal, observed - base, color=colour(i), zorder=2.5)

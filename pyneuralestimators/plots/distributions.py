"""Sampling distributions of estimators, and posterior draws."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.typing import ColorType
from numpy.typing import NDArray
from scipy.stats import gaussian_kde

from .. import checks
from ..assessment.contents import AssessmentOrTable
from ..assessment.metrics import point_estimates
from ..data.aliases import Table
from ..data.single import Draws
from .canvas import REFERENCE, Canvas, Panels, clouds, colour, parameter_titles, true_values
from .tables import LINES, Labels, Series, table_of

MOST_PARAMETERS = 12


def plotdistribution(
    df: AssessmentOrTable,
    type: str = "box",
    parameter_labels: Labels = None,
    estimator_labels: Labels = None,
    truth_colour: ColorType = "black",
    truth_size: float = 8,
    truth_line_size: float | None = None,
    pairs: bool = False,
    legend: bool = True,
    flip: bool = False,
    *,
    ax: Panels = None,
) -> Figure:
    """Plot the sampling distribution of each estimator, at one parameter vector and one sample size.

    Args:
        df: The result of ``assess`` on many data sets from one parameter vector, or its table ``estimates``.
        type: ``"box"`` or ``"density"``, with a panel for each parameter, or ``"scatter"``, with a panel for each two.
        parameter_labels: A dict from the name of a parameter to the text to show for it, which may use mathtext.
        estimator_labels: A dict from the name of an estimator to the text to show for it, which may use mathtext.
        truth_colour: The colour of the true value, which is a dashed line, or a cross in a scatter plot.
        truth_size: The size of that cross.
        truth_line_size: The width of that line, or of the strokes of the cross, in points.
        pairs: Set the scatter plots in the lower triangle of a d × d grid, with densities on the diagonal.
        legend: Whether to draw a legend.
        flip: Lay the boxes flat.
        ax: One matplotlib Axes for each panel, or d × d with ``pairs``, to draw on. By default a new figure is made.

    Returns:
        The matplotlib figure, with a colour for each estimator.

    Examples:
        >>> import matplotlib.pyplot as plt
        >>> import numpy as np
        >>> import pyneuralestimators as ne
        >>> Z = np.random.default_rng(1).normal(0.5, 1, (200, 20))
        >>> assessment = ne.assess({"mean": np.mean, "median": np.median}, [0.5], Z, parameter_names=["mu"])
        >>> figure = ne.plotdistribution(assessment, type="density")
        >>> [panel.get_title() for panel in figure.axes]
        ['mu']
        >>> plt.show()  # doctest: +SKIP
        >>> plt.close(figure)
    """
    checks.choice("type", type, ("box", "density", "scatter"))
    series = Series(point_estimates(table_of(df, "plotdistribution")), estimator_labels, parameter_labels)
    table, names, titles = series.table, list(series.parameters), list(series.parameters.values())
    for column, what in (("k", "parameter vector"), ("m", "sample size"), ("tau", "censoring level")):
        if column in table and (count := table[column].nunique()) > 1:
            raise ValueError(
                f"plotdistribution shows one {what}, but the table has {count} values of {column}; "
                f"select one, as in assessment.estimates.query('{column} == {table[column].iloc[0]}')"
            )
    truths = table.groupby("parameter", observed=True)["truth"]
    if truths.nunique().max() > 1:
        raise ValueError("plotdistribution shows one parameter vector, but the truth varies; see plotestimates")
    if type == "scatter" and len(names) < 2:
        raise ValueError("type='scatter' needs two parameters or more; for one, use 'box' or 'density'")
    if pairs and type != "scatter":
        raise ValueError(f"pairs is for type='scatter'; got type={type!r}")
    truth = truths.first()[names].to_numpy()
    line: dict[str, Any] = REFERENCE | {"color": truth_colour, "linewidth": truth_line_size or 1.2, "gid": "truth"}
    cross = _cross(truth_colour, truth_size, truth_line_size or 1.5)
    table = table.sort_values("j", kind="stable") if "j" in table else table
    values = [
        {i: rows["estimate"].to_numpy(float) for i, rows in series.of(p, table) if "estimate" in rows} for p in names
    ]

    def scatter(panel: Axes, x: int, y: int) -> None:
        clouds(panel, {i: (values[x][i], values[y][i]) for i in values[x] if i in values[y]})
        panel.plot(truth[x], truth[y], **cross)

    def density(panel: Axes, x: int) -> None:
        for i, sample in values[x].items():
            _density(panel, sample, i)
        panel.axvline(truth[x], **line)
        panel.set_ylim(bottom=0)

    if pairs:
        canvas = _square(ax, len(names))
        for panel, x, y in _triangle(canvas, titles):
            density(panel, x) if x == y else scatter(panel, x, y)
    elif type == "scatter":
        couples = list(combinations(range(len(names)), 2))
        canvas = Canvas(ax, len(couples))
        for panel, (x, y) in zip(canvas.axes, couples, strict=True):
            scatter(panel, x, y)
            panel.set(xlabel=titles[x], ylabel=titles[y])
    else:
        canvas = Canvas(ax, len(names))
        for x, panel in enumerate(canvas.axes):
            panel.set_title(titles[x])
            if type == "density":
                density(panel, x)
            else:
                _boxes(panel, values[x], list(series.estimators.values()), flip)
                (panel.axvline if flip else panel.axhline)(truth[x], **line)
        canvas.label(
            *(("Estimate", "Density") if type == "density" else ("Estimate", "") if flip else ("", "Estimate"))
        )
    if legend:
        key = Line2D([], [], **(cross if type == "scatter" else line))
        canvas.legend([*series.key(**(LINES if type == "density" else {"marker": "o"})), (key, "Truth")])
    return canvas.figure


def plotcorner(
    draws: Table, parameter_names: Sequence[str] | None = None, truth: Table | None = None, *, ax: Panels = None
) -> Figure:
    """Plot the draws for one data set, as a histogram of each parameter and a scatter plot of each pair.

    Args:
        draws: N draws of up to 12 parameters, ``(N, d)``, from ``sampleposterior`` or ``bootstrap``.
        parameter_names: The d names. A table or an xarray brings its own.
        truth: The true values ``(d,)``, to be marked by lines and crosses.
        ax: A d × d array of matplotlib Axes to draw on. By default a new figure is made.

    Returns:
        The matplotlib figure, with d × d panels. The histograms are on the diagonal, and the panels above it are
        hidden.

    Examples:
        >>> import matplotlib.pyplot as plt
        >>> import numpy as np
        >>> import pyneuralestimators as ne
        >>> draws = np.random.default_rng(1).multivariate_normal([0, 2], [[1, 0.6], [0.6, 1]], 1000)
        >>> figure = ne.plotcorner(draws, ["a", "b"], truth=[0, 2])
        >>> [panel.get_visible() for panel in figure.axes]
        [True, False, True, True]
        >>> plt.show()  # doctest: +SKIP
        >>> plt.close(figure)
    """
    try:
        found = Draws.read(draws, parameter_names)
    except TypeError:
        raise TypeError(f"plotcorner takes draws (N, d), as from sampleposterior; got {type(draws).__name__}") from None
    values = found.values
    if values.ndim == 3 and len(values) == 1:
        values = values[0]
    if values.ndim != 2 or not values.size:
        raise ValueError(f"draws must be (N, d), for one data set, such as draws[0]; got {values.shape}")
    if not np.isfinite(values).all():
        raise ValueError("draws must be finite; got NaN or infinity")
    N, d = values.shape
    titles = parameter_titles(found.names, d)
    truth = None if truth is None else true_values(truth, d, found.names)
    canvas = _square(ax, d)
    for panel, x, y in _triangle(canvas, titles):
        if x == y:
            bins = int(np.clip(N**0.5, 5, 40))
            panel.hist(
                values[:, x], bins, density=True, histtype="stepfilled", fc=to_rgba(colour(0), 0.4), ec=colour(0)
            )
            if truth is not None:
                panel.axvline(truth[x], **REFERENCE, gid="truth")
        else:
            clouds(panel, {0: (values[:, x], values[:, y])})
            if truth is not None:
                panel.plot(truth[x], truth[y], **_cross("black", 9, 1.5))
    if truth is not None:
        canvas.legend([(Line2D([], [], **REFERENCE), "Truth")])
    return canvas.figure


def _cross(color: Any, size: float, width: float) -> dict[str, Any]:
    return {"color": color, "marker": "+", "markersize": 1.5 * size, "mew": width, "linestyle": "none", "gid": "truth"}


def _square(ax: Any, d: int) -> Canvas:
    if d > MOST_PARAMETERS:
        raise ValueError(f"a grid of pairs shows {MOST_PARAMETERS} parameters at most; got {d}, so select some")
    side = 2.6 if d < 3 else 1.8
    return Canvas(ax, d * d, d, (side, side))


def _triangle(canvas: Canvas, titles: list[str]) -> Iterator[tuple[Axes, int, int]]:
    """The panels on and below the diagonal, labelled, each with the parameters along its x and y axes."""
    d = len(titles)
    for index, panel in enumerate(canvas.axes):
        y, x = divmod(index, d)
        if x > y:
            panel.set_visible(False)
            continue
        if x < y and canvas.own:
            panel.sharex(canvas.axes[x * d + x])
            if x:
                panel.sharey(canvas.axes[y * d])
        panel.locator_params(nbins=4)
        panel.tick_params(labelbottom=y == d - 1, labelleft=x == 0 and (y > 0 or d == 1), left=x < y or d == 1)
        panel.set(xlabel=titles[x] if y == d - 1 else "", ylabel="" if x else titles[y] if y else "Density")
        yield panel, x, y


def _density(ax: Axes, sample: NDArray, i: int) -> None:
    sample = sample[np.isfinite(sample)]
    if len(np.unique(sample)) < 2:  # A point mass has no density.
        ax.vlines(sample[:1], 0, 1, color=colour(i), transform=ax.get_xaxis_transform())
        return
    kde = gaussian_kde(sample)
    margin = 2.5 * kde.factor * sample.std()
    x = np.linspace(sample.min() - margin, sample.max() + margin, 256)
    height = kde(x)
    ax.plot(x, height, color=colour(i))
    ax.fill_between(x, height, color=colour(i), alpha=0.15, linewidth=0)


def _boxes(ax: Axes, samples: dict[int, NDArray], names: list[str], flip: bool) -> None:
    direction: dict[str, Any] = {"orientation": "horizontal" if flip else "vertical"}
    if mpl.__version_info__ < (3, 10):
        direction = {"vert": not flip}
    for i, sample in samples.items():
        ax.boxplot(
            sample[np.isfinite(sample)],
            positions=[i],
            widths=0.55,
            patch_artist=True,
            manage_ticks=False,
            boxprops={"facecolor": to_rgba(colour(i), 0.4), "edgecolor": colour(i)},
            medianprops={"color": colour(i), "linewidth": 2},
            flierprops={"marker": ".", "markersize": 4, "markerfacecolor": colour(i), "markeredgewidth": 0},
            **direction,
        )
    if flip:
        ax.set_yticks(range(len(names)), names)
        ax.set_ylim(len(names) - 0.4, -0.6)
    else:
        slant: dict[str, Any] = {"rotation": 30, "ha": "right"} if len(names) * max(map(len, names)) > 26 else {}
        ax.set_xticks(range(len(names)), names, **slant)
        ax.set_xlim(-0.6, len(names) - 0.4)

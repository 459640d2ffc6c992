"""Maps of local estimates."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import Colormap, ListedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from ..data.arrays import is_xarray
from ..data.axes import rows_and_columns
from ..data.sets import Status
from .canvas import MOST_PANELS, Canvas, Panels, colour, labels, literal
from .meshes import Mesh, centres, colour_bar, label_axis, shared_norm, title_of
from .tables import Labels

MARKS = {"misfit": ("Does not fit the model", "////", "x"), "vague": ("Little more than the prior", "...", "o")}
"""The label of each, its hatching on a map, and its marker on a line."""


def plotmap(
    result: xr.DataArray, parameter_labels: Labels = None, *, cmap: str | Colormap = "viridis", ax: Panels = None
) -> Figure:
    """Plot a map of local estimates on its own coordinates.

    Windows with no estimate are grey. Those that do not fit the model are hatched, and those whose result is little
    more than the prior are dotted. A map along one dimension is a line, with a band between the outer quantiles.

    Args:
        result: The xarray that ``estimatemap`` gives, over one or two dimensions of space.
        parameter_labels: A dict from the name of a parameter to the text to show for it, which may use mathtext.
        cmap: A matplotlib colour map, or its name.
        ax: One matplotlib Axes for each panel, row by row, to draw on. By default a new figure is made.

    Returns:
        The matplotlib figure, with a panel and a colour scale for each parameter. Any further dimension, such as time
        or the levels of quantiles, gives each parameter a row of panels. A classifier's scales run from 0 to 1.

    Examples:
        >>> import matplotlib.pyplot as plt
        >>> import pyneuralestimators as ne
        >>> model = ne.models.GaussianProcess((8, 8))
        >>> estimator = ne.PointEstimator(ne.nn.cnn(), parameter_names=model.parameter_names)
        >>> estimator = ne.train(
        ...     estimator, sampler=model.prior, simulator=model.simulate, K=1000, epochs=2, seed=1, verbose=False)
        >>> field = ne.models.GaussianProcess((24, 24), spacing=1 / 7).simulate([0.2], rng=2)[0, 0]
        >>> figure = ne.plotmap(ne.estimatemap(estimator, field, stride=4, verbose=False))
        >>> figure.axes[0].get_title()
        'range'
        >>> plt.show()  # doctest: +SKIP
        >>> plt.close(figure)
    """
    axis = next((dim for dim in ("parameter", "model") if dim in getattr(result, "coords", ())), None)
    if not is_xarray(result) or axis is None:
        raise TypeError(
            "plotmap takes the result of estimatemap, an xarray with a parameter or model dimension; "
            f"got {type(result).__name__}. For other fields, see plotfields"
        )
    result = result if axis in result.dims else result.expand_dims(axis)
    dims = [dim for dim in result.dims if dim not in (axis, "prob")]
    grid = rows_and_columns(dims) or (dims if len(dims) <= 2 else [dim for dim in dims if result.sizes[dim] > 1])
    if len(grid) not in (1, 2):
        raise ValueError(f"plotmap shows a map over one or two dimensions; select one among {dims} with .isel or .sel")
    others = [dim for dim in result.dims if dim not in (axis, *grid) and (dim != "prob" or len(grid) == 2)]
    count = math.prod(result.sizes[dim] for dim in others)
    if count * result.sizes[axis] > MOST_PANELS:
        raise ValueError(f"plotmap shows {MOST_PANELS} panels at most; select some along {[axis, *others]}")

    result = result.transpose(axis, *others, *grid, ...).compute()
    result = result.assign_coords({dim: result[dim] for dim in others})
    names = labels(result[axis].values.tolist(), parameter_labels, "parameter_labels")
    places = list(np.ndindex(result.shape[1 : 1 + len(others)]))
    height = Mesh(result[0][places[0]]).height if len(grid) == 2 else 0.75
    width = 4.0 if count == 1 else 3.0
    columns = count if count > 1 and len(names) > 1 else None
    canvas = Canvas(ax, len(names) * count, columns, size=(width, 2.6 * height + 0.7))

    marked: dict[str, Any] = {}
    for j, (fields, name) in enumerate(zip(result, names.values(), strict=True)):
        panels = canvas.axes[j * count : (j + 1) * count]
        norm = Normalize(0, 1) if axis == "model" else shared_norm(fields.values)
        for panel, place in zip(panels, places, strict=True):
            field = fields[place]
            where = title_of(field, [dim for dim in others if result.sizes[dim] > 1])
            panel.set_title(f"{name}\n{literal(where)}" if where else name, fontsize="medium" if where else None)
            if len(grid) == 1:
                marked |= _line(panel, field, "Probability" if axis == "model" else "Estimate")
                continue
            mesh = Mesh(field)
            colours = mesh.draw(panel, cmap, norm)
            marked |= _hatched(panel, mesh)
        if len(grid) == 2:
            colour_bar(panels, colours, "")
    canvas.legend((marked[mark], label) for mark, (label, _, _) in MARKS.items() if mark in marked)
    return canvas.figure


def _marked(field: xr.DataArray) -> dict[str, Any]:
    """Where each of the ``MARKS`` applies, if it does anywhere."""
    found = {"misfit": field.coords.get("status", 0) == Status.MISFIT, "vague": field.coords.get("vague", False)}
    return {mark: own.broadcast_like(field).transpose(*field.dims).values for mark, own in found.items() if np.any(own)}


def _hatched(ax: Axes, mesh: Mesh) -> dict[str, Any]:
    """The result has a handle for the legend for each mark that was made."""
    handles = {}
    for mark, where in _marked(mesh.field).items():
        hatching: dict[str, Any] = {"hatch": MARKS[mark][1], "edgecolor": "white", "linewidth": 0}
        cells = np.ma.masked_equal(where, False)
        ax.pcolor(*mesh.edges, cells, cmap=ListedColormap(["none"]), gid=mark, rasterized=True, **hatching)
        handles[mark] = Patch(facecolor="0.4", **hatching)
    return handles


def _line(ax: Axes, field: xr.DataArray, label: str) -> dict[str, Any]:
    at = centres(field[field.dims[0]])
    middle = field
    if "prob" in field.dims:
        ax.fill_between(at, field[:, 0], field[:, -1], color=colour(0), alpha=0.22, linewidth=0, gid="band")
        middle = field.median("prob")
    if field.sizes.get("prob", 1) % 2:
        ax.plot(at, middle.values, ".-", color=colour(0))
    ax.set_ylabel(label)
    label_axis(ax.xaxis, field[field.dims[0]])
    style: dict[str, Any] = {"color": "black", "fillstyle": "none"}
    marks = _marked(middle).items()
    return {mark: ax.plot(at[own], middle.values[own], MARKS[mark][2], gid=mark, **style)[0] for mark, own in marks}

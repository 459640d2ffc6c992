"""Drawing a two-dimensional xarray on its coordinates."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import QuadMesh
from matplotlib.colors import Normalize
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from ..data.axes import is_longitude, rows_and_columns, unwrapped
from ..data.windows import CELLS
from .canvas import literal

GAP = "0.75"


class Mesh:
    """A field of rows by columns, in the order that it is drawn in, and the borders of its cells."""

    def __init__(self, field: xr.DataArray) -> None:
        names = _locating(field)
        field = field.transpose(*field[names[0]].dims, ...)
        for name in names:
            own = field[name]
            if own.dtype.kind in "fiu" and is_longitude(name, own.attrs):  # Across the date line, go on beyond 180.
                field = field.assign_coords(
                    {name: own.copy(data=unwrapped(own.values.ravel() * 1.0).reshape(own.shape))}
                )
        along = [name for name in names if name in field.coords and field[name].ndim == 1]
        self.field = field.sortby([name for name in along if field[name].dtype.kind in "fiuM"])
        self.y, self.x = (self.field[name] for name in names)

        if self.y.ndim == self.x.ndim == 1:
            self.edges = _edges(centres(self.x)), _edges(centres(self.y))
        else:
            x, y = (own.broadcast_like(self.field).transpose(*field.dims).values for own in (self.x, self.y))
            self.edges = _edges(_edges(x).T).T, _edges(_edges(y).T).T

    @property
    def aspect(self) -> float | None:
        """The length of a unit of y over that of x, unless that would make no sense or a sliver."""
        x, y = self.edges
        if "M" in (y.dtype.kind, x.dtype.kind):
            return None
        aspect = 1 / max(np.cos(np.radians(y.mean())), 0.1) if is_longitude(self.x.name, self.x.attrs) else 1.0
        return aspect if np.ptp(x) / 4 <= aspect * np.ptp(y) <= 4 * np.ptp(x) else None

    @property
    def height(self) -> float:
        """That of its panel, over the width."""
        x, y = self.edges
        return min(self.aspect * float(np.ptp(y) / np.ptp(x)) if self.aspect else 0.75, 1.5)

    def draw(self, ax: Axes, cmap: Any, norm: Normalize) -> QuadMesh:
        colours = plt.get_cmap(cmap).with_extremes(bad=GAP)
        mesh = ax.pcolormesh(*self.edges, self.field.values, cmap=colours, norm=norm, rasterized=True)
        ax.set_aspect(self.aspect or "auto")
        label_axis(ax.xaxis, self.x)
        label_axis(ax.yaxis, self.y)
        return mesh


def _locating(field: xr.DataArray) -> list[Any]:
    """The coordinates of its rows and columns. Other coordinates stand in for dimensions that merely count cells."""
    if any(dim in field.coords and field[dim].attrs != CELLS for dim in field.dims):
        return list(field.dims)
    usable = [name for name, own in field.coords.items() if own.ndim and name not in field.dims and own.notnull().all()]
    pair = rows_and_columns(usable)
    if pair is None or {*field[pair[0]].dims, *field[pair[1]].dims} != set(field.dims):
        return list(field.dims)
    return pair


def centres(coordinate: xr.DataArray) -> NDArray:
    values = coordinate.values
    if values.dtype.kind in "fiu":
        return values.astype(float)
    return values.astype("M8[us]") if values.dtype.kind == "M" else np.arange(len(values))


def _edges(centres: NDArray) -> NDArray:
    """The borders of the cells along the first axis. Matplotlib's own would give a lone row no height."""
    lone_step = np.timedelta64(24 * 3600 * 10**6, "us") if centres.dtype.kind == "M" else 1.0
    steps = np.diff(centres, axis=0) if len(centres) > 1 else np.full(centres.shape, lone_step)
    return np.concatenate([centres[:1] - steps[:1] / 2, centres[:-1] + steps / 2, centres[-1:] + steps[-1:] / 2])


def title_of(field: xr.DataArray, dims: Sequence[Any]) -> str:
    """Where it was selected along ``dims``."""

    def text(value: Any) -> str:
        if value.dtype.kind == "M":
            return str(np.datetime_as_string(value, unit="auto"))
        return f"{value:g}" if value.dtype.kind == "f" else str(value)

    return ", ".join(f"{dim} = {text(field[dim].values)}" for dim in dims if dim in field.coords)


def name_of(variable: xr.DataArray) -> str:
    name, units = variable.attrs.get("long_name", variable.name or ""), variable.attrs.get("units")
    return literal(textwrap.fill(f"{name} ({units})" if units else str(name), 40))


def label_axis(axis: Axis, coordinate: xr.DataArray) -> None:
    if not str(coordinate.name).startswith("dim_"):  # xarray's name for an axis of a plain array
        axis.set_label_text(name_of(coordinate))
    if coordinate.dtype.kind in "iu":
        axis.set_major_locator(MaxNLocator(4, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    elif coordinate.dtype.kind == "M":
        axis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=7))
        axis.set_major_formatter(ConciseDateFormatter(locator))
    elif coordinate.dtype.kind == "f":
        axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))  # Projected coordinates have long labels.


def shared_norm(values: NDArray, vmin: float | None = None, vmax: float | None = None) -> Normalize:
    norm = Normalize(vmin, vmax)
    norm.autoscale_None(np.ma.masked_invalid(values))
    return norm if norm.scaled() and not np.ma.is_masked(norm.vmin) else Normalize(0, 1)


def colour_bar(axes: list[Axes], mesh: QuadMesh, label: str) -> None:
    """One beside the panels. That of a lone panel is as tall as its field."""
    if len(axes) == 1:
        axes[0].figure.colorbar(mesh, cax=axes[0].inset_axes((1.04, 0, 0.05, 1)), label=label)
    else:
        axes[0].figure.colorbar(mesh, ax=axes, label=label, shrink=0.85, pad=0.02)

"""Gridded fields, and maps of local estimates."""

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
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from ..data.arrays import gaps_as_nan, is_dataset, is_list_of_arrays, is_pandas, is_xarray
from ..data.axes import is_longitude, rows_and_columns, unwrapped
from ..data.sets import Status
from .canvas import MOST_PANELS, Canvas, colour, labels, literal
from .tables import Labels

GAP = "0.75"


def plotfields(
    Z: Any,
    titles: Sequence[Any] | str | None = None,
    *,
    cmap: Any = "viridis",
    vmin: float | None = None,
    vmax: float | None = None,
    label: str | None = None,
    columns: int | None = None,
    ax: Any = None,
) -> Figure:
    """Fields on one colour scale, with gaps in grey, in rows of ``columns`` panels. ``label`` names the colour bar.

    ``Z`` is ``(H, W)``, ``(n, H, W)``, ``(K, m, H, W)``, an xarray, or a list of these. Coordinates increase upwards
    and to the right, and so do the rows and columns of a plain array.
    """
    found = _fields(Z)
    fields, texts = [field for field, _ in found], [text for _, text in found]
    if titles is not None:
        texts = [titles] if isinstance(titles, str) else list(titles)
        if len(texts) != len(fields):
            raise ValueError(f"titles has {len(texts)} entries for {len(fields)} fields")
    if columns is not None and not (isinstance(columns, int) and columns > 0):
        raise ValueError(f"columns must be a positive integer; got {columns!r}")
    norm = Normalize(vmin, vmax)
    norm.autoscale_None(np.ma.masked_invalid(np.concatenate([field.values.ravel() for field in fields])))
    if not norm.scaled() or np.ma.is_masked(norm.vmin):
        norm = Normalize(0, 1)
    width = 3.0 if len(fields) < 3 else 2.4 if len(fields) <= 16 else 1.5
    size = (width + 0.6 / min(len(fields), 3), width * _height(fields[0]) + (0.5 if fields[0].coords else 0.2))
    canvas = Canvas(ax, len(fields), columns or (4 if len(fields) == 4 else None), size)
    for panel, field, text in zip(canvas.axes, fields, texts, strict=True):
        mesh = _draw(panel, field, cmap, norm)
        panel.set_title(literal(text), fontsize="medium")
    label = _name(fields[0]) if label is None else literal(label)
    _bar(canvas.axes, mesh, label)
    return canvas.figure


def plotmap(result: Any, parameter_labels: Labels = None, *, cmap: Any = "viridis", ax: Any = None) -> Figure:
    """The result of ``estimatemap``: a panel and a colour bar for each parameter, with NaN in grey.

    Windows that do not fit the model are hatched. A classifier's probabilities run from 0 to 1. A map along one
    dimension is a line.
    """
    axis = next((dim for dim in ("parameter", "model") if dim in getattr(result, "coords", ())), None)
    if not is_xarray(result) or axis is None:
        raise TypeError(
            "plotmap takes the result of estimatemap, an xarray with a parameter or model dimension; "
            f"got {type(result).__name__}. For other fields, see plotfields"
        )
    result = result if axis in result.dims else result.expand_dims(axis)
    dims = [dim for dim in result.dims if dim != axis]
    grid = rows_and_columns(dims) or (dims if len(dims) <= 2 else [dim for dim in dims if result.sizes[dim] > 1])
    others = [dim for dim in dims if dim not in grid]
    if len(grid) not in (1, 2) or any(result.sizes[dim] > 1 for dim in others):
        raise ValueError(f"plotmap shows a map over one or two dimensions; select one among {dims} with .isel or .sel")
    result = _without_jump(result.squeeze(others).transpose(axis, *grid).compute())
    titles = labels(result[axis].values.tolist(), parameter_labels, "parameter_labels")
    canvas = Canvas(ax, len(titles), size=(4.0, 2.6 * (_height(result[0]) if len(grid) == 2 else 0.75) + 0.7))
    for panel, field, title in zip(canvas.axes, result, titles.values(), strict=True):
        if len(grid) == 1:
            panel.plot(_centres(field[grid[0]]), field.values, ".-", color=colour(0))
            panel.set_ylabel("Probability" if axis == "model" else "Estimate")
            _label(panel.xaxis, field[grid[0]])
        else:
            _bar([panel], _draw(panel, field, cmap, Normalize(0, 1) if axis == "model" else Normalize()), "")
        panel.set_title(title)
    if "status" in result.coords and (result.status == Status.MISFIT).any():
        marks = [_mark_misfit(panel, field) for panel, field in zip(canvas.axes, result, strict=True)]
        canvas.legend([(marks[0], "Does not fit the model")])
    return canvas.figure


def _fields(Z: Any) -> list[tuple[xr.DataArray, str]]:
    """Each field, as rows by columns, with a title from its coordinates."""
    if is_list_of_arrays(Z) and np.ndim(Z[0]) >= 2:
        found = [pair for item in Z for pair in _fields(item)]
        _check_count(len(found), f"a list of {len(Z)}")
        return found
    if is_dataset(Z):
        raise TypeError(f"plotfields takes one variable of a Dataset, such as Z[name] for one of {list(Z.data_vars)}")
    if is_pandas(Z):
        Z = xr.DataArray(Z)
    if not is_xarray(Z):
        values = gaps_as_nan(Z)
        Z = xr.DataArray(values[..., 0] if values.ndim > 2 and values.shape[-1] == 1 else values)
    if Z.ndim < 2 or not Z.size:
        raise ValueError(f"Z must hold fields: (H, W), (n, H, W), (K, m, H, W) or a list of them; got {Z.shape}")
    Z = Z.transpose(..., *(rows_and_columns(Z.dims) or Z.dims[-2:]))
    _check_count(int(np.prod(Z.shape[:-2])), f"shape {Z.shape}")
    Z = _without_jump(Z.copy(data=gaps_as_nan(Z)))
    return [(Z[index], _title(Z[index], Z.dims[:-2])) for index in np.ndindex(Z.shape[:-2])]


def _without_jump(field: xr.DataArray) -> xr.DataArray:
    """Longitudes across the date line go on beyond 180."""
    for dim in field.indexes:
        if field[dim].dtype.kind in "fiu" and is_longitude(dim, field[dim].attrs):
            field = field.assign_coords({dim: field[dim].copy(data=unwrapped(field[dim].values.astype(float)))})
    return field


def _check_count(count: int, source: str) -> None:
    if count > MOST_PANELS:
        raise ValueError(f"plotfields shows {MOST_PANELS} fields at most; got {count}, from {source}. Select some")


def _title(field: xr.DataArray, dims: Sequence[Any]) -> str:
    def text(value: Any) -> str:
        if value.dtype.kind == "M":
            return str(np.datetime_as_string(value, unit="auto"))
        return f"{value:g}" if value.dtype.kind == "f" else str(value)

    return ", ".join(f"{dim} = {text(field[dim].values)}" for dim in dims if dim in field.coords)


def _name(variable: xr.DataArray) -> str:
    name, units = variable.attrs.get("long_name", variable.name or ""), variable.attrs.get("units")
    return literal(textwrap.fill(f"{name} ({units})" if units else str(name), 40))


def _centres(coordinate: xr.DataArray) -> NDArray:
    values = coordinate.values
    return (
        values.astype(float)
        if values.dtype.kind in "fiu"
        else values
        if values.dtype.kind == "M"
        else np.arange(len(values))
    )


def _edges(coordinate: xr.DataArray) -> NDArray:
    """The borders of the cells. Matplotlib's own would give a lone row no height."""
    centres = _centres(coordinate)
    dates = centres.dtype.kind == "M"
    centres = centres.astype("M8[us]") if dates else centres
    steps = np.diff(centres) if len(centres) > 1 else np.array([np.timedelta64(24, "h") if dates else 1.0])
    return np.concatenate([centres[:1] - steps[0] / 2, centres[:-1] + steps / 2, centres[-1:] + steps[-1] / 2])


def _proportion(field: xr.DataArray) -> float | None:
    """Height over width with equal scales, unless those would make no sense or a sliver."""
    y, x = (_edges(field[dim]) for dim in field.dims)
    if "M" in (y.dtype.kind, x.dtype.kind) or not np.ptp(x) / 4 <= np.ptp(y) <= 4 * np.ptp(x):
        return None
    return float(np.ptp(y) / np.ptp(x))


def _height(field: xr.DataArray) -> float:
    return min(_proportion(field) or 0.75, 1.5)


def _draw(ax: Axes, field: xr.DataArray, cmap: Any, norm: Normalize) -> QuadMesh:
    field = _sorted(field)
    y, x = (field[dim] for dim in field.dims)
    colours = plt.get_cmap(cmap).with_extremes(bad=GAP)
    mesh = ax.pcolormesh(_edges(x), _edges(y), field.values, cmap=colours, norm=norm, rasterized=True)
    ax.set_aspect("equal" if _proportion(field) else "auto")
    _label(ax.xaxis, x)
    _label(ax.yaxis, y)
    return mesh


def _mark_misfit(ax: Axes, field: xr.DataArray) -> Any:
    """The result is the handle for a legend."""
    field = _sorted(field)
    misfit = (field.status == Status.MISFIT).broadcast_like(field).values
    if field.ndim == 1:
        centres = _centres(field[field.dims[0]])
        return ax.plot(centres[misfit], field.values[misfit], "x", color="black", gid="misfit")[0]
    y, x = (_edges(field[dim]) for dim in field.dims)
    hatching: dict[str, Any] = {"hatch": "////", "edgecolor": "white", "linewidth": 0}
    cells = np.ma.masked_equal(misfit, False)
    ax.pcolor(x, y, cells, cmap=ListedColormap(["none"]), gid="misfit", rasterized=True, **hatching)
    return Patch(facecolor="0.4", **hatching)


def _sorted(field: xr.DataArray) -> xr.DataArray:
    return field.sortby([dim for dim in field.dims if field[dim].dtype.kind in "fiuM" and dim in field.coords])


def _label(axis: Axis, coordinate: xr.DataArray) -> None:
    if not str(coordinate.name).startswith("dim_"):  # xarray's name for an axis of a plain array
        axis.set_label_text(_name(coordinate))
    if coordinate.dtype.kind in "iu":
        axis.set_major_locator(MaxNLocator(4, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    elif coordinate.dtype.kind == "M":
        axis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=7))
        axis.set_major_formatter(ConciseDateFormatter(locator))


def _bar(axes: list[Axes], mesh: QuadMesh, label: str) -> None:
    """A colour bar beside the panels. That of a lone panel is as tall as its field."""
    if len(axes) == 1:
        axes[0].figure.colorbar(mesh, cax=axes[0].inset_axes((1.04, 0, 0.05, 1)), label=label)
    else:
        axes[0].figure.colorbar(mesh, ax=axes, label=label, shrink=0.85, pad=0.02)

"""Gridded fields."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.colors import Colormap
from matplotlib.figure import Figure

from ..data.aliases import AnyData
from ..data.arrays import gaps_as_nan, is_dataset, is_list_of_arrays, is_pandas, is_xarray
from ..data.axes import rows_and_columns
from .canvas import MOST_PANELS, Canvas, Panels, literal
from .meshes import Mesh, colour_bar, name_of, shared_norm, title_of


def plotfields(
    Z: AnyData,
    titles: Sequence[Any] | str | None = None,
    *,
    cmap: str | Colormap = "viridis",
    vmin: float | None = None,
    vmax: float | None = None,
    label: str | None = None,
    columns: int | None = None,
    ax: Panels = None,
) -> Figure:
    """Plot fields on one colour scale, with their gaps in grey.

    Coordinates increase upwards and to the right, and so do the rows and columns of a plain array.

    Args:
        Z: One field ``(H, W)``, several as ``(n, H, W)`` or ``(K, m, H, W)``, an xarray, or a list of these. There may
            be up to 64 fields.
        titles: A title for each field. By default an xarray's fields are titled by their coordinates.
        cmap: A matplotlib colour map, or its name.
        vmin: The lower end of the colour scale, by default the least value.
        vmax: The upper end of the colour scale, by default the greatest value.
        label: The text beside the colour bar. By default it is the name and the units of an xarray.
        columns: The number of panels in a row.
        ax: One matplotlib Axes for each field, to draw on. By default a new figure is made.

    Returns:
        The matplotlib figure, with a panel for each field and one colour bar.

    Examples:
        >>> import matplotlib.pyplot as plt
        >>> import numpy as np
        >>> import pyneuralestimators as ne
        >>> field = np.random.default_rng(1).normal(size=(16, 16))
        >>> cloudy = ne.removedata(field, 0.3, rng=1, pattern="clouds")
        >>> figure = ne.plotfields([field, cloudy], titles=["Complete", "Cloudy"])
        >>> [panel.get_title() for panel in figure.axes[:2]]
        ['Complete', 'Cloudy']
        >>> plt.show()  # doctest: +SKIP
        >>> plt.close(figure)
    """
    found = _fields(Z)
    fields, texts = [field for field, _ in found], [text for _, text in found]
    if titles is not None:
        texts = [titles] if isinstance(titles, str) else list(titles)
        if len(texts) != len(fields):
            raise ValueError(f"titles has {len(texts)} entries for {len(fields)} fields")
    if columns is not None and not (isinstance(columns, int) and columns > 0):
        raise ValueError(f"columns must be a positive integer; got {columns!r}")
    norm = shared_norm(np.concatenate([field.values.ravel() for field in fields]), vmin, vmax)
    width = 3.0 if len(fields) < 3 else 2.4 if len(fields) <= 16 else 1.5
    size = (width + 1.1 / min(len(fields), 3), width * Mesh(fields[0]).height + (0.5 if fields[0].coords else 0.2))
    canvas = Canvas(ax, len(fields), columns or (4 if len(fields) == 4 else None), size)
    for panel, field, text in zip(canvas.axes, fields, texts, strict=True):
        mesh = Mesh(field).draw(panel, cmap, norm)
        panel.set_title(literal(text), fontsize="medium")
    label = name_of(fields[0]) if label is None else literal(label)
    colour_bar(canvas.axes, mesh, label)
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
    Z = Z.copy(data=gaps_as_nan(Z))
    return [(Z[index], title_of(Z[index], Z.dims[:-2])) for index in np.ndindex(Z.shape[:-2])]


def _check_count(count: int, source: str) -> None:
    if count > MOST_PANELS:
        raise ValueError(f"plotfields shows {MOST_PANELS} fields at most; got {count}, from {source}. Select some")

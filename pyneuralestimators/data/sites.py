"""Reading the coordinates of irregular sites, and the data at them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .arrays import is_dataset, is_pandas, is_xarray, numbers, tidied
from .axes import is_longitude, rows_and_columns
from .dimensions import REPLICATE
from .netcdf import without_default_fill
from .pairing import positions
from .stations import Layout
from .tables import Rows

EARTH_RADIUS = 6371.0088
"""The mean radius, in kilometres."""


def is_several(matrices: Any) -> bool:
    if isinstance(matrices, list | tuple):
        return len(matrices) > 0 and (hasattr(matrices[0], "columns") or np.ndim(matrices[0]) == 2)
    return isinstance(matrices, np.ndarray) and matrices.ndim == 3


@dataclass(frozen=True)
class Sites:
    """Sites as the user gave them."""

    coordinates: NDArray[np.float64]
    """``(n, 2)`` with x or the longitude first, or ``(n, 3)``."""
    rows: Rows
    """Their labels. A grid of sites has two axes."""
    lonlat: bool

    @classmethod
    def read(cls, S: Any, lonlat: bool | None = None, name: str = "S") -> Sites:
        """From an array, from a table, or from the coordinates of an xarray."""
        S = S if is_dataset(S) else tidied(S)
        if is_xarray(S) and S.ndim == 2 and not rows_and_columns(list(S.coords)):
            S = _as_table(S)
        if is_xarray(S) or is_dataset(S):
            coordinates, rows, is_geographic = _from_xarray(S, name)
        elif is_pandas(S) and S.ndim == 2:
            coordinates, rows, is_geographic = _from_table(S, name)
        else:
            coordinates = numbers(S, name)
            rows, is_geographic = Rows.plain(*coordinates.shape[:1]), False

        lonlat = is_geographic if lonlat is None else bool(lonlat)
        if coordinates.ndim != 2 or coordinates.shape[1] not in (2, 2 if lonlat else 3):
            raise ValueError(f"{name} must be (n, 2), with a row for each site; got {coordinates.shape}")
        coordinates = without_default_fill(coordinates).astype(np.float64)
        if len(bad := np.flatnonzero(~np.isfinite(coordinates).all(axis=1))):
            raise ValueError(f"{name} has a coordinate that is NaN or infinite in row {bad[0]}; leave that site out")
        if lonlat and (np.abs(coordinates) > (360, 90)).any():
            raise ValueError(f"{name} is read as longitudes and then latitudes in degrees, but has values beyond those")
        return cls(coordinates, rows, lonlat)

    def check_count(self) -> None:
        if len(self.coordinates) < 3:
            raise ValueError(
                f"S must be (n, 2), with a row for each of three sites or more; got {len(self.coordinates)}"
            )

    def layout(self) -> Layout:
        """Sites on the globe are placed in space, in kilometres, so that their distances are chords."""
        self.check_count()
        frame = _frame(_on_sphere(self.coordinates)) if self.lonlat else None
        points = self.points(frame)
        order = np.lexsort(points.T)
        repeats = np.flatnonzero((points[order[1:]] == points[order[:-1]]).all(axis=1))
        if len(repeats):
            first, second = sorted(order[repeats[0] : repeats[0] + 2])
            raise ValueError(
                f"S has the same site in rows {first} and {second}. If a row was copied, drop it. If these are two "
                "measurements, keep one, or move one by a tiny distance if the model has a nugget"
            )
        return Layout(points, self.rows, frame)

    def points(self, frame: NDArray | None) -> NDArray[np.float64]:
        return self.coordinates if frame is None else EARTH_RADIUS * _on_sphere(self.coordinates) @ frame.T


def _as_table(S: Any) -> Any:
    """An xarray of coordinates, whichever way round."""
    return (S if S.shape[1] == 2 else S.T).to_pandas()


def _from_table(S: Any, name: str) -> tuple[NDArray, Rows, bool]:
    """The columns that are named like coordinates, in whatever order and among whatever others."""
    named = rows_and_columns(list(S.columns))
    if named is None and S.shape[1] != 2:
        raise ValueError(
            f"cannot tell which columns of {name} are the coordinates; select two of {list(S.columns)}, or name them "
            "x and y, or lon and lat"
        )
    columns = S if named is None else S[named[::-1]]
    return numbers(columns, name), Rows.of_index(S.index), is_longitude(columns.columns[0], {})


def _from_xarray(S: Any, name: str) -> tuple[NDArray, Rows, bool]:
    import xarray as xr

    variables = list(S.variables if is_dataset(S) else S.coords)
    named = rows_and_columns(variables)
    if named is None:
        raise ValueError(
            f"cannot tell which of the coordinates {variables} of {name} locate the sites; it must have one pair, "
            "named x and y, or lon and lat"
        )
    y, x = xr.broadcast(*(S[own] for own in named))
    coordinates = np.column_stack([numbers(x, name).ravel(), numbers(y, name).ravel()])
    return coordinates, Rows.of_xarray(y, y.dims), is_longitude(named[1], x.attrs)


def _on_sphere(degrees: NDArray) -> NDArray:
    longitude, latitude = np.radians(degrees[:, 0] % 360), np.radians(degrees[:, 1])
    return np.column_stack(
        [np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)]
    )


def _frame(on_sphere: NDArray) -> NDArray:
    """The directions east, north and up at the middle of the sites, as rows."""
    x, y, z = on_sphere.mean(axis=0)
    longitude, latitude = np.degrees([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))])
    return _on_sphere(np.array([[longitude + 90, 0], [longitude, latitude + 90], [longitude, latitude]]))


def sites_last(Z: Any, sites: Rows) -> Any:
    """Data with the replicates and then the sites last."""
    Z = tidied(Z)
    if not is_xarray(Z):
        return Z
    if len(sites.dims) > 1:
        raise ValueError(
            f"the sites must run along one dimension; stack {sites.dims}, as in Z.stack(site={sites.dims})"
        )
    free = [dim for dim in Z.dims if dim != REPLICATE]
    found = [dim for dim in free if dim in sites.dims] or [dim for dim in free if Z.sizes[dim] == sites.count]
    if len(found) != 1:
        raise ValueError(f"cannot tell which of the dimensions {dict(Z.sizes)} runs over the {sites.count} sites")
    Z = Z if REPLICATE in Z.dims else Z.expand_dims(REPLICATE)
    return Z.transpose(..., REPLICATE, *found)


def by_coordinates(Z: Any, layout: Layout) -> Any:
    """An xarray with the sites last. If its own coordinates are those of ``layout``, it is put in their order."""
    names = rows_and_columns(list(Z.coords)) if is_xarray(Z) else None
    if not names or any(Z[name].dims != Z.dims[-1:] for name in names):
        return Z
    own = Sites(np.column_stack([Z[name].values for name in names[::-1]]), layout.rows, False).points(layout.frame)
    if own.shape != layout.points.shape:
        return Z
    from scipy.spatial import KDTree

    distances, order = KDTree(np.nan_to_num(own)).query(layout.points)
    return Z[..., order] if distances.max() <= 1e-6 * np.ptp(layout.points, axis=0).max() else Z


def at_sites(Z: Any, sites: Rows, name: str = "Z") -> NDArray[np.float64]:
    """``(..., m, n)``, with the sites in the order of ``sites``, and NaN where a station is missing."""
    Z = sites_last(Z, sites)
    values = np.atleast_2d(without_default_fill(numbers(Z, name))).astype(np.float64)
    if values.shape[-1] != sites.count or not values.size:
        raise ValueError(f"a data set must be (m, n), with n = {sites.count} sites; {name} is {values.shape}")
    own = Rows.plain(0)
    if is_xarray(Z):
        own = Rows.of_xarray(Z, Z.dims[-1:])
    elif is_pandas(Z):
        own = Rows.of_index(Z.axes[-1])
    order = positions(sites.labels[0], own.labels[0], ("S", name), own.tentative or sites.tentative)
    return values if order is None else values[..., order]

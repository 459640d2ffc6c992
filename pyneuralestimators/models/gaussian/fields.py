"""One data set on a grid or at sites, as kriging and the likelihood need it, and the places to predict at."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...data.arrays import gaps_as_nan, is_dataset, is_pandas, is_xarray
from ...data.fills import refuse_fill
from ...data.graphs import SpatialGraph, graph_at
from ...data.single import OneSet
from ...data.sites import Sites
from ...data.stations import Layout
from . import grids, sites
from .covariance import Array, Covariance, Grid


class Fields:
    """One data set that has been read."""

    values: Array
    """``(m, n)``, with NaN in the gaps."""
    places: NDArray
    """As in ``Domain``."""

    def matrix(self, covariance: Covariance, chosen: NDArray[np.bool_]) -> Array:
        """The covariance matrix of the ``chosen`` places."""
        raise NotImplementedError

    def fill(
        self,
        covariance: Covariance,
        gaps: NDArray[np.bool_],
        observed: Array,
        nsims: int,
        rng: np.random.Generator | None,
    ) -> Array:
        """As ``grids.fill``."""
        raise NotImplementedError

    def krige(self, covariance: Covariance, gaps: NDArray[np.bool_], observed: Array) -> tuple[Array, Array]:
        """As ``grids.krige``."""
        raise NotImplementedError

    def restored(self, values: Array) -> Any:
        """``(m, n)`` in the form that the data came in."""
        raise NotImplementedError

    def as_replicates(self, values: Array) -> Any:
        """Any number of replicates ``(N, n)``, each in the form of the data's."""
        raise NotImplementedError


class GridFields(Fields):
    def __init__(self, data: OneSet, grid: Grid) -> None:
        self.data, self.grid, self.places = data, grid, np.array([grid.shape] * 2)
        self.values = gaps_as_nan(data.values).astype(np.float64, copy=False).reshape(-1, grid.cells)

    def matrix(self, covariance: Covariance, chosen: NDArray[np.bool_]) -> Array:
        return covariance.matrix(self.grid, np.flatnonzero(chosen), np.flatnonzero(chosen))

    def fill(
        self,
        covariance: Covariance,
        gaps: NDArray[np.bool_],
        observed: Array,
        nsims: int,
        rng: np.random.Generator | None,
    ) -> Array:
        return grids.fill(self.grid, covariance, gaps, observed, nsims, rng)

    def krige(self, covariance: Covariance, gaps: NDArray[np.bool_], observed: Array) -> tuple[Array, Array]:
        return grids.krige(self.grid, covariance, gaps, observed)

    def restored(self, values: Array) -> Any:
        return self.data.restored(values.reshape(self.data.values.shape))

    def as_replicates(self, values: Array) -> Any:
        return self.data.as_replicates(values.reshape(-1, *self.grid.shape))


class SiteFields(Fields):
    def __init__(self, graph: SpatialGraph) -> None:
        self.layout, self.values = graph.one.layout, gaps_as_nan(graph.one.values)
        self.places = self.layout.points
        refuse_fill(self.values, "Z")

    def matrix(self, covariance: Covariance, chosen: NDArray[np.bool_]) -> Array:
        return covariance.among(self.layout.points[chosen])

    def fill(
        self,
        covariance: Covariance,
        gaps: NDArray[np.bool_],
        observed: Array,
        nsims: int,
        rng: np.random.Generator | None,
    ) -> Array:
        if rng is None:
            return self.krige(covariance, gaps, observed)[0][None]
        return sites.draw_gaps(covariance, self.places, gaps, observed, nsims, rng)

    def krige(self, covariance: Covariance, gaps: NDArray[np.bool_], observed: Array) -> tuple[Array, Array]:
        return sites.krige(covariance, self.places[~gaps], observed, self.places[gaps])

    def restored(self, values: Array) -> Any:
        return graph_at(self.layout, values)

    as_replicates = restored


@dataclass(frozen=True)
class Places:
    """Where predictions are wanted, from data at sites."""

    points: Array
    given: Any
    sites: Sites

    @classmethod
    def read(cls, at: Any, layout: Layout) -> Places:
        on_globe = layout.frame is not None
        found = Sites.read(at, None, "at")
        if on_globe and not found.lonlat:
            found = Sites.read(at, True, "at")
        points = found.points(layout.frame)
        if found.lonlat != on_globe or points.shape[1] != layout.points.shape[1]:
            raise ValueError("at must have the same kind of coordinates as the sites of Z")
        return cls(points, at, found)

    def covariate(self, name: str) -> Array:
        given = self.given
        if name not in (given.coords if is_xarray(given) else given if is_pandas(given) or is_dataset(given) else ()):
            raise ValueError(f"the trend needs the covariate {name!r} at the new places; give at a column of that name")
        column = given[name]
        if is_xarray(column):
            column = column.variable.set_dims(
                dict(zip(self.sites.rows.dims, self.sites.rows.shape, strict=True))
            ).values
        return gaps_as_nan(column, name).ravel()

    def labelled(self, values: Array) -> Any:
        """``(m, p)`` with the labels of the places, and with no axis for a lone replicate."""
        rows = self.sites.rows
        values = values.reshape(*values.shape[: len(values) > 1], *rows.shape)
        if is_pandas(self.given):
            import pandas as pd

            return (
                pd.Series(values, self.given.index)
                if values.ndim == 1
                else pd.DataFrame(values, None, self.given.index)
            )
        if not (is_xarray(self.given) or is_dataset(self.given)) or None in rows.dims:
            return values
        import xarray as xr

        coords = {name: own for name, own in self.given.coords.items() if set(own.dims) <= set(rows.dims)}
        return xr.DataArray(values, coords, ("replicate", *rows.dims)[-values.ndim :])

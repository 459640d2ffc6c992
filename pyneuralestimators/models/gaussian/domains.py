"""Where a Gaussian process lives: on a grid or at sites. Each reads data, and works on fields of mean zero."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...data import sizes
from ...data.arrays import gaps_as_nan, is_dataset, is_pandas, is_xarray
from ...data.fills import refuse_fill
from ...data.graphs import SpatialGraph, graph_at, is_graph, joined
from ...data.single import OneSet
from ...data.sites import Sites, at_sites
from ...data.stations import Layout, Observations
from ..base import SampleSize
from . import grids, kriging, sites
from .covariance import Array, Covariance, Grid, each
from .settings import read_shape, read_spacing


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

    def variances(self, covariance: Covariance, gaps: NDArray[np.bool_]) -> Array:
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

    def variances(self, covariance: Covariance, gaps: NDArray[np.bool_]) -> Array:
        return grids.variances(self.grid, covariance, gaps)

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
        points = self.layout.points
        if rng is None:
            return sites.krige(covariance, points[~gaps], observed, points[gaps])[0][None]
        free = sites.draw(covariance, points, nsims * len(observed), rng)
        misfit = np.tile(observed, (nsims, 1)) - free[:, ~gaps]
        drawn = free[:, gaps] + sites.krige(covariance, points[~gaps], misfit, points[gaps])[0]
        return drawn.reshape(nsims, len(observed), -1)

    def variances(self, covariance: Covariance, gaps: NDArray[np.bool_]) -> Array:
        points = self.layout.points
        return sites.krige(covariance, points[~gaps], np.empty((0, np.count_nonzero(~gaps))), points[gaps])[1]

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


class Domain:
    shape: Any = None
    spacing: Any = None

    def simulate(self, covariances: Array, m: SampleSize, counts: NDArray, rng: np.random.Generator) -> Any:
        """Data sets of ``counts`` replicates, which were drawn from ``m``. Each row is a ``Covariance``."""
        raise NotImplementedError

    def shifted(self, Z: Any, means: Callable[[int], Array]) -> Any:
        """What ``simulate`` gave, with a mean ``(1,)`` or ``(n,)`` added to each data set."""
        raise NotImplementedError

    def read(self, Z: Any) -> Fields:
        raise NotImplementedError

    def covariate(self, values: Any, name: str) -> Array:
        """``(n,)``"""
        raise NotImplementedError

    @property
    def places(self) -> Any:
        """An array that tells its places from any others, if it has just one set of them."""
        raise NotImplementedError


class OnGrids(Domain):
    def __init__(self, shape: Any, spacing: Any) -> None:
        self.least, self.greatest = read_shape(shape)
        self.spacing = read_spacing(spacing, self.least)
        self.shape = tuple(a if a == b else (a, b) for a, b in zip(self.least, self.greatest, strict=True))

    def __repr__(self) -> str:
        return f"{self.shape}, spacing={self.spacing}"

    def simulate(self, covariances: Array, m: SampleSize, counts: NDArray, rng: np.random.Generator) -> Any:
        if self.least != self.greatest:
            return self._of_many_sizes(covariances, counts, rng)
        Z: Any = [np.empty((n, *self.least)) for n in counts] if np.ndim(m) else np.empty((len(counts), m, *self.least))
        for start in range(0, len(Z), 4096):
            batch = slice(start, start + 4096)
            grids.draw(Grid(self.least, self.spacing), each(covariances[batch]), Z[batch], rng)
        return Z

    def _shapes(self, K: int, rng: np.random.Generator) -> NDArray[np.int64]:
        """Each side is log-uniform. In half of the grids the two go together, so that neither end is rare."""
        places = rng.random((K, 2))
        together = rng.random(K) < 0.5
        places[together, 1] = places[together, 0]
        return (self.least * (np.add(self.greatest, 1) / self.least) ** places).astype(np.int64)

    def _of_many_sizes(self, covariances: Array, counts: NDArray, rng: np.random.Generator) -> list[Array]:
        """Each is cut from a field of one of a few sizes, whose factorisations can be prepared once."""
        shapes = self._shapes(len(counts), rng)
        Z: list[Any] = [None] * len(counts)
        for group in sizes.alike(shapes) if len(counts) else ():
            H, W = np.minimum(sizes.rounded_up(shapes[group[0]]), self.greatest).tolist()
            fields = [np.empty((counts[k], H, W)) for k in group]
            grids.draw(Grid((H, W), self.spacing), each(covariances[group]), fields, rng)
            for k, whole in zip(group, fields, strict=True):
                Z[k] = sizes.cropped(whole, (counts[k], *shapes[k])).copy()
        return Z

    def shifted(self, Z: Any, means: Callable[[int], Array]) -> Any:
        for k, z in enumerate(Z):
            z.reshape(len(z), -1)[:] += means(k)
        return Z

    def read(self, Z: Any) -> Fields:
        if is_graph(Z):
            return SiteFields(joined(Z, "Z"))
        shape = tuple(None if self.least != self.greatest else n for n in self.least)
        data = OneSet.read(Z, shape, ndim=2)
        found = data.values.shape
        if len(found) not in (2, 3) or not data.values.size or (None not in shape and found[-2:] != shape):
            H, W = shape if None not in shape else "HW"
            raise ValueError(f"Z must be one field ({H}, {W}) or one data set (m, {H}, {W}); got {found}")
        refuse_fill(data.values, "Z")
        return GridFields(data, Grid(found[-2:], self.spacing))

    def covariate(self, values: Any, name: str) -> Array:
        if self.least != self.greatest:
            raise ValueError("covariates need a grid of one size")
        found = gaps_as_nan(OneSet.read(values, self.least, ndim=2).values, name)
        if found.shape != self.least:
            raise ValueError(f"{name} must have the shape {self.least} of the grid; got {found.shape}")
        return found.ravel()

    @property
    def places(self) -> Any:
        return np.array([self.least, self.greatest])


class AtSites(Domain):
    def __init__(self, given: Any) -> None:
        self.generator = given if callable(given) else None
        self.layout = None if self.generator else Sites.read(given, name="sites").layout()

    def __repr__(self) -> str:
        return f"sites={self.generator!r}" if self.layout is None else f"sites=<{len(self.layout.points)} sites>"

    def simulate(self, covariances: Array, m: SampleSize, counts: NDArray, rng: np.random.Generator) -> Any:
        layouts: Any = [self.layout] * len(counts)
        if self.generator:
            layouts = [Sites.read(own, name="sites").layout() for own in self.generator(len(counts), rng)]
        if len(layouts) != len(counts):
            raise ValueError(f"sites(K, rng) must give K layouts; got {len(layouts)} for K = {len(counts)}")
        with kriging.blas_threads(max((len(layout.points) for layout in layouts), default=0)):
            parts = zip(each(covariances), layouts, counts, strict=True)
            data_sets = [Observations(own, sites.draw(covariance, own.points, n, rng)) for covariance, own, n in parts]
        return SpatialGraph.of(data_sets, [len(data_sets)])

    def shifted(self, Z: Any, means: Callable[[int], Array]) -> Any:
        for k, one in enumerate(Z.data_sets):
            one.values[:] += means(k)
        return Z

    def read(self, Z: Any) -> Fields:
        if is_graph(Z):
            return SiteFields(joined(Z, "Z"))
        if self.layout is None:
            raise TypeError("the model has no sites of its own, so Z must be spatialgraph(S, Z)")
        return SiteFields(graph_at(self.layout, Z))

    def covariate(self, values: Any, name: str) -> Array:
        if self.layout is None:
            raise ValueError("covariates need one fixed layout of sites")
        found = at_sites(values, self.layout.rows, name)
        if found.size != len(self.layout.points):
            raise ValueError(f"{name} must have one value for each site; got the shape {found.shape}")
        return found.ravel()

    @property
    def places(self) -> Any:
        return self.layout and self.layout.points

"""Where a Gaussian process lives: on grids or at sites. Each simulates fields of mean zero, and reads data."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...data import sizes
from ...data.arrays import gaps_as_nan
from ...data.fills import refuse_fill
from ...data.graphs import SpatialGraph, graph_at, is_graph, joined, values_at
from ...data.single import OneSet
from ...data.sites import Sites
from ...data.stations import Observations
from ..base import SampleSize
from . import grids, kriging, sites
from .covariance import Array, Grid, each
from .fields import Fields, GridFields, SiteFields
from .settings import read_shape, read_spacing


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
        found = values_at(self.layout, values, name)
        if found.size != len(self.layout.points):
            raise ValueError(f"{name} must have one value for each site; got the shape {found.shape}")
        return found.ravel()

    @property
    def places(self) -> Any:
        return self.layout and self.layout.points

"""Data at irregular sites, in the form that goes wherever ``Z`` does."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .arrays import is_xarray
from .axes import rows_and_columns
from .sites import Sites, at_sites, by_coordinates, is_several, sites_last
from .stations import Layout, Observations

ROUNDING = 1e-3
"""Two sets of coordinates that differ by no more than this share of their extent are taken for the same sites."""


@dataclass(frozen=True, eq=False, repr=False)
class SpatialGraph:
    """What ``spatialgraph`` gives: one data set at sites, or several, which can be indexed and sliced like a list."""

    data_sets: NDArray[Any]
    """Of ``Observations``. For one data set it has no axis."""
    source: Any = None
    """The xarray that they came from, with the replicates and the sites last."""

    @classmethod
    def of(cls, data_sets: Sequence[Observations], shape: Sequence[int], source: Any = None) -> SpatialGraph:
        array = np.empty(len(data_sets), object)
        array[:] = data_sets
        return cls(array.reshape(shape), source)

    @property
    def one(self) -> Observations:
        if self.data_sets.size != 1:
            raise ValueError(f"one data set is needed here, but the graph has {self.data_sets.size}; index it")
        return self.data_sets.item()

    @property
    def sites(self) -> NDArray[np.float64]:
        """For one data set, its coordinates ``(n, 2)``. Sites on the globe are ``(n, 3)``, in kilometres."""
        return self.one.layout.points.copy()

    @property
    def values(self) -> NDArray[np.floating]:
        """For one data set, its values ``(m, n)``."""
        return self.one.values.copy()

    def __len__(self) -> int:
        return len(self.data_sets)

    def __iter__(self) -> Iterator[SpatialGraph]:
        return (self[k] for k in range(len(self)))

    def __getitem__(self, key: Any) -> SpatialGraph:
        chosen = np.asarray(self.data_sets[key], dtype=object)
        return SpatialGraph(chosen, None if self.source is None else self.source[key])

    def __repr__(self) -> str:
        shapes = np.reshape([one.values.shape for one in self.data_sets.flat], (-1, 2))
        m, n = (" to ".join(map(str, sorted({*own[own.argsort()[[0, -1]]]})) if len(own) else "0") for own in shapes.T)
        count = f"{self.data_sets.size} data sets, " if self.data_sets.ndim else ""
        return f"SpatialGraph({count}m = {m}, {n} sites)"


def spatialgraph(S: Any, Z: Any = None, *, lonlat: bool | None = None) -> SpatialGraph:
    """Data ``Z`` at the irregular sites ``S``, for an estimator whose network is ``nn.gnn()``.

    Args:
        S: ``(n, 2)``; a table with the columns x and y, or lon and lat; or an xarray with such coordinates. For K data
            sets with sites of their own, a list of K.
        Z: One data set ``(m, n)`` or ``(n,)``, or several as ``(K, m, n)`` or a list. NaN marks a missing station.
            Labelled stations are matched with those of ``S``. In an xarray the replicates run along ``"replicate"``,
            and any other dimension, such as time, runs over data sets. An xarray that has its own coordinates may be
            the only argument.
        lonlat: Whether the sites are longitudes and latitudes in degrees. By default their names decide. Distances
            are then straight lines through the globe, in kilometres.

    Returns:
        What goes wherever ``Z`` does: to ``train``, ``estimate`` and the rest, and out of a simulator.

    Examples:
        >>> S = np.array([[0, 0], [1, 0], [0, 2], [3, 1]])
        >>> spatialgraph(S, [1.5, 0.2, np.nan, 0.7])
        SpatialGraph(m = 1, 4 sites)
        >>> spatialgraph([S, S[:3]], [np.ones((5, 4)), np.ones((5, 3))])
        SpatialGraph(2 data sets, m = 5, 3 to 4 sites)
    """
    if Z is None and not is_xarray(S):
        raise TypeError("spatialgraph needs the data Z, unless S is an xarray of data that has coordinates")
    if not is_several(S):
        return graph_at(Sites.read(S, lonlat).layout(), S if Z is None else Z)
    return SpatialGraph.of([spatialgraph(sites, z, lonlat=lonlat).one for sites, z in paired(S, Z)], [len(S)])


def paired(S: Sequence[Any], Z: Any) -> Iterator[tuple[Any, Any]]:
    """Each of several layouts with its data set."""
    if is_xarray(Z) or len(S) != len(Z):
        raise ValueError(f"S has {len(S)} layouts, so Z must be a list of as many data sets")
    return zip(S, Z, strict=True)


def graph_at(layout: Layout, Z: Any) -> SpatialGraph:
    """One data set, or several, that share their sites."""
    if isinstance(Z, list | tuple) and is_several(Z):
        return SpatialGraph.of([graph_at(layout, z).one for z in Z], [len(Z)])
    Z = sites_last(Z, layout.rows)
    values = values_at(layout, Z)
    if values.ndim > 3 and not is_xarray(Z):
        raise ValueError(f"Z must be (n,), (m, n) or (K, m, n), with one variable at each site; got {values.shape}")
    data_sets = [Observations(layout, z) for z in values.reshape(-1, *values.shape[-2:])]
    return SpatialGraph.of(data_sets, values.shape[:-2], Z if is_xarray(Z) else None)


def values_at(layout: Layout, Z: Any, name: str = "Z") -> NDArray[np.float64]:
    """``(..., m, n)``, in the order of ``layout``. Sites are matched by their labels, or else by their coordinates."""
    Z = by_coordinates(sites_last(Z, layout.rows), layout)
    values = at_sites(Z, layout.rows, name)
    if is_xarray(Z) and not _are_paired_by_labels(Z, layout) and _is_elsewhere(Z, layout):
        raise ValueError(
            f"{name} has coordinates of its own that are not those of the sites, and no labels that pair the two; to "
            f"pair them by position, pass {name} as a plain array"
        )
    return values


def _are_paired_by_labels(Z: Any, layout: Layout) -> bool:
    own, wanted = Z.indexes.get(Z.dims[-1]), layout.rows.labels[0]
    return own is not None and wanted is not None and set(own) == set(wanted)


def _is_elsewhere(Z: Any, layout: Layout) -> bool:
    """Whether the xarray ``Z`` has coordinates for its sites that, row by row, are not those of ``layout``."""
    names = rows_and_columns(list(Z.coords))
    if not names or any(Z[name].dims != Z.dims[-1:] for name in names):
        return False
    own = Sites.read(Z, lonlat=False, name="Z").points(layout.frame)
    if own.shape != layout.points.shape:
        return True
    return bool(np.abs(own - layout.points).max() > ROUNDING * np.ptp(layout.points, axis=0).max())


def is_graph(Z: Any) -> bool:
    """Whether ``Z`` is a graph, or a list that starts with one."""
    return isinstance(Z[0] if isinstance(Z, list | tuple) and Z else Z, SpatialGraph)


def joined(Z: SpatialGraph | Sequence[SpatialGraph], name: str) -> SpatialGraph:
    if isinstance(Z, SpatialGraph):
        return Z
    if not all(isinstance(part, SpatialGraph) for part in Z):
        raise TypeError(f"{name} mixes results of spatialgraph with other data")
    data_sets = [one for part in Z for one in part.data_sets.flat]
    return SpatialGraph.of(data_sets, [len(data_sets)])


def for_user(data_set: Any) -> Any:
    """One data set of a ``Collection``, as a user's function takes it."""
    return SpatialGraph.of([data_set], ()) if isinstance(data_set, Observations) else data_set

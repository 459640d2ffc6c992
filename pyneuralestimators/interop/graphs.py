"""Upstream's graphs of irregular sites."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ..data.graphs import graph_at, paired
from ..data.sites import Sites, is_several
from ..data.stations import Observations
from ..engines.julia.runtime import call, in_project
from .values import to_julia, upstream

if TYPE_CHECKING:
    from juliacall import AnyValue


def spatialgraph(S: Any, Z: Any = None, **keywords: Any) -> AnyValue:
    """Upstream's graph of irregular sites, for its graph networks. It needs ``pyneuralestimators setup --graphs``.

    Args:
        S: The coordinates ``(n, 2)``, in any form that ``ne.spatialgraph`` takes, or a list of K such layouts.
        Z: One data set ``(m, n)``, or K of them as ``(K, m, n)`` or a list, with no NaN. Labelled data are matched with
            ``S`` by their labels, or else by their coordinates. Without ``Z`` the graph holds only the sites.
        **keywords: Further arguments of upstream's function, such as the number of neighbours ``k`` and their greatest
            distance ``r``.

    Returns:
        A Julia graph, or a Julia vector of K graphs, which goes wherever ``Z`` does.

    Examples:
        >>> from pyneuralestimators import jl
        >>> S = np.array([[0, 0], [1, 0], [0, 2], [3, 1]])
        >>> jl.spatialgraph(S, np.ones((5, 4)), k=2).num_nodes
        4
    """
    if not in_project("GraphNeuralNetworks"):
        raise RuntimeError("graphs need GraphNeuralNetworks.jl; run `pyneuralestimators setup --graphs`")
    call("load_package", "GraphNeuralNetworks")
    if "r" in keywords:
        keywords["r"] = float(keywords["r"])
    if is_several(S):
        pairs = paired(S, [None] * len(S) if Z is None else Z)
        return to_julia([spatialgraph(sites, z, **keywords) for sites, z in pairs])

    # This refuses a repeated site, whose edge to its twin upstream would drop as a loop.
    layout = Sites.read(S, lonlat=False).layout()
    if len(layout.points) == layout.points.shape[1]:
        raise ValueError("upstream reads a square S as distances; it needs more sites than coordinates")
    graph = upstream("spatialgraph", layout.points, **keywords)
    if Z is None:
        return graph

    def with_data(data_set: Observations) -> Any:
        if not np.isfinite(data_set.values).all():
            raise ValueError("a data set must have no value that is NaN or infinite; leave that site out")
        return upstream("spatialgraph", graph, data_set.values.T)

    data = graph_at(layout, Z)
    if data.data_sets.ndim > 1:
        raise ValueError(f"the data sets must run along one dimension of Z; got {data.source.dims[:-2]}")
    return to_julia([with_data(one) for one in data.data_sets]) if data.data_sets.ndim else with_data(data.one)

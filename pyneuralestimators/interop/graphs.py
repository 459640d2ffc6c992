"""Upstream's graphs of irregular sites."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..data.sites import Sites, at_sites, is_several, sites_last
from ..engines.julia.runtime import call, in_project
from .values import to_julia, upstream


def spatialgraph(S: Any, Z: Any = None, **keywords: Any) -> Any:
    """Upstream's graph of the sites ``S`` ``(n, 2)`` with the data ``Z`` ``(m, n)``, or a Julia vector of K graphs.

    For K graphs, ``Z`` is ``(K, m, n)`` or a list, and ``S`` is one layout for all or a list. ``keywords`` such as
    ``k`` and ``r`` go to upstream. It needs ``pyneuralestimators setup --graphs``.
    """
    if not in_project("GraphNeuralNetworks"):
        raise RuntimeError("graphs need GraphNeuralNetworks.jl; run `pyneuralestimators setup --graphs`")
    call("load_package", "GraphNeuralNetworks")
    if "r" in keywords:
        keywords["r"] = float(keywords["r"])
    if is_several(S):
        data_sets = [None] * len(S) if Z is None else Z
        if len(S) != len(data_sets):
            raise ValueError(f"S has {len(S)} layouts, but Z has {len(data_sets)} data sets")
        return to_julia([spatialgraph(sites, z, **keywords) for sites, z in zip(S, data_sets, strict=True)])

    sites = Sites.read(S, lonlat=False)
    sites.check_count()
    if len(sites.coordinates) == sites.coordinates.shape[1]:
        raise ValueError("upstream reads a square S as distances; it needs more sites than coordinates")
    graph = upstream("spatialgraph", sites.coordinates, **keywords)
    if Z is None:
        return graph

    def with_data(z: Any) -> Any:
        values = at_sites(z, sites.rows)
        if values.ndim > 2 or not np.isfinite(values).all():
            raise ValueError("a data set must be (m, n), with no value that is NaN or infinite; leave that site out")
        return upstream("spatialgraph", graph, values.T)

    Z = sites_last(Z, sites.rows)
    return to_julia([with_data(z) for z in Z]) if is_several(Z) or getattr(Z, "ndim", 0) == 3 else with_data(Z)

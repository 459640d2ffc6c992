"""Upstream's graphs of irregular sites."""

from __future__ import annotations

from typing import Any

from ..data.sites import at_sites, is_several, read_sites, sites_last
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

    graph = upstream("spatialgraph", read_sites(S), **keywords)
    if Z is None:
        return graph
    Z = sites_last(Z, S)
    if is_several(Z):
        return to_julia([upstream("spatialgraph", graph, at_sites(z, S).T) for z in Z])
    return upstream("spatialgraph", graph, at_sites(Z, S).T)

"""Upstream's graphs of irregular sites."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..data import labelled
from ..data.sets import numbers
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
    if _is_several(S):
        data_sets = [None] * len(S) if Z is None else Z
        if len(S) != len(data_sets):
            raise ValueError(f"S has {len(S)} layouts, but Z has {len(data_sets)} data sets")
        return to_julia([spatialgraph(sites, z, **keywords) for sites, z in zip(S, data_sets, strict=True)])

    sites = numbers(S, "S").astype(np.float64)
    if sites.ndim != 2 or len(sites) <= sites.shape[1]:  # Upstream reads a square matrix as distances.
        raise ValueError(f"S must be (n, 2), with a row for each of three sites or more; got {sites.shape}")
    if not np.isfinite(sites).all():
        raise ValueError("S has a coordinate that is NaN or infinite")
    graph = upstream("spatialgraph", sites, **keywords)
    if Z is None:
        return graph
    if labelled.is_labelled(Z):
        Z = _in_order(Z, S)
    if _is_several(Z):
        return to_julia([upstream("spatialgraph", graph, _by_site(z, S)) for z in Z])
    return upstream("spatialgraph", graph, _by_site(Z, S))


def _is_several(matrices: Any) -> bool:
    if isinstance(matrices, list | tuple):
        return len(matrices) > 0 and np.ndim(matrices[0]) == 2
    return np.ndim(matrices) == 3


def _in_order(Z: Any, S: Any) -> Any:
    """Labelled data with the replicates and then the sites last."""
    Z = labelled.replicated(Z)
    free = [dim for dim in Z.dims if dim != labelled.REPLICATE]
    shared = [dim for dim in free if dim in getattr(S, "dims", ())]
    sites = shared or [dim for dim in free if Z.sizes[dim] == len(S)]
    if len(sites) != 1:
        raise ValueError(f"cannot tell which of the dimensions {dict(Z.sizes)} runs over the {len(S)} sites")
    return Z.transpose(..., labelled.REPLICATE, *sites)


def _by_site(Z: Any, S: Any) -> NDArray[np.float64]:
    """One data set as n × m. Where both have labels for the sites, those are matched."""
    if labelled.is_labelled(Z):
        Z = _in_order(Z, S).to_pandas()
    if labelled.is_labelled(S):
        S = S.to_pandas()
    if isinstance(Z, pd.Series):
        Z = Z.to_frame().T
    if isinstance(Z, pd.DataFrame) and isinstance(S, pd.DataFrame):
        if set(Z.columns) == set(S.index):
            Z = Z[S.index]
        elif not isinstance(Z.columns, pd.RangeIndex) and not isinstance(S.index, pd.RangeIndex):
            raise ValueError("the sites of Z and those of S have different labels")
    values = np.atleast_2d(numbers(Z, "Z")).astype(np.float64)
    if values.shape[1:] != (len(S),):
        raise ValueError(f"a data set must be (m, n), with n = {len(S)} sites; got {values.shape}")
    if not np.isfinite(values).all():
        raise ValueError("Z has a value that is NaN or infinite; leave that site out")
    return values.T

"""Irregular sites and the data at them."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .arrays import is_pandas, is_xarray, numbers, tidied
from .dimensions import REPLICATE
from .pairing import positions
from .tables import Rows


def is_several(matrices: Any) -> bool:
    if isinstance(matrices, list | tuple):
        return len(matrices) > 0 and np.ndim(matrices[0]) == 2
    return np.ndim(matrices) == 3


def read_sites(S: Any) -> NDArray[np.float64]:
    """``(n, 2)``"""
    sites = numbers(S, "S").astype(np.float64)
    if sites.ndim != 2 or len(sites) <= sites.shape[1]:  # Upstream reads a square matrix as distances.
        raise ValueError(f"S must be (n, 2), with a row for each of three sites or more; got {sites.shape}")
    if not np.isfinite(sites).all():
        raise ValueError("S has a coordinate that is NaN or infinite")
    return sites


def sites_last(Z: Any, S: Any) -> Any:
    """Data with the replicates and then the sites last."""
    Z = tidied(Z)
    if not is_xarray(Z):
        return Z
    free = [dim for dim in Z.dims if dim != REPLICATE]
    shared = [dim for dim in free if dim in getattr(S, "dims", ())]
    sites = shared or [dim for dim in free if Z.sizes[dim] == len(S)]
    if len(sites) != 1:
        raise ValueError(f"cannot tell which of the dimensions {dict(Z.sizes)} runs over the {len(S)} sites")
    Z = Z if REPLICATE in Z.dims else Z.expand_dims(REPLICATE)
    return Z.transpose(..., REPLICATE, *sites)


def at_sites(Z: Any, S: Any) -> NDArray[np.float64]:
    """One data set as ``(m, n)``, with the sites in the order of ``S``."""
    Z = sites_last(Z, S)
    values = np.atleast_2d(numbers(Z, "Z")).astype(np.float64)
    if values.shape[1:] != (len(S),):
        raise ValueError(f"a data set must be (m, n), with n = {len(S)} sites; got {values.shape}")
    if not np.isfinite(values).all():
        raise ValueError("Z has a value that is NaN or infinite; leave that site out")
    own, wanted = _labels(Z, -1), _labels(S, 0)
    order = positions(wanted.labels[0], own.labels[0], ("S", "Z"), own.tentative or wanted.tentative)
    return values if order is None else values[:, order]


def _labels(value: Any, axis: int) -> Rows:
    if is_xarray(value):
        return Rows.of_xarray(value, [value.dims[axis]])
    return Rows.of_index(value.axes[axis]) if is_pandas(value) else Rows.plain(0)

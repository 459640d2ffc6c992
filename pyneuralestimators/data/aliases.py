"""Names for the types that the public functions take and give back. Only a type checker imports pandas or xarray."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    from .graphs import SpatialGraph

Array: TypeAlias = NDArray[np.float64]

PlainData: TypeAlias = "NDArray[Any] | Sequence[Any] | SpatialGraph"
"""An array of data, a list of data sets, or data at irregular sites."""

AnyData: TypeAlias = "ArrayLike | PlainData | xr.DataArray | pd.DataFrame | pd.Series"
"""Data in any form that the package reads."""

Result: TypeAlias = "Array | xr.DataArray | pd.DataFrame | pd.Series"
"""What comes back for such data. For a table it depends on whether the columns are data sets."""

Table: TypeAlias = "ArrayLike | Mapping[str, Any] | Sequence[Mapping[str, Any]] | pd.DataFrame | xr.Dataset"
"""Rows of parameters or of set-level inputs, as an array or with named columns."""

Pair: TypeAlias = Sequence[float | None]
Bounds: TypeAlias = Pair | Sequence[Pair] | Mapping[str, Pair] | NDArray[Any]
"""The lower and upper bound of each parameter, with ``None`` for an open end."""

Seed: TypeAlias = int | np.integer | np.random.SeedSequence | np.random.Generator | None

ArrayT = TypeVar("ArrayT", NDArray[Any], "xr.DataArray")
"""An array that comes back in the type that it was given in."""

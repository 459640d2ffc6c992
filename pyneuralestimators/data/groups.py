"""Data sets of unequal size in the containers that users hold groups in, other than a list."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from .arrays import is_dataset


def holds_groups(Z: Any) -> bool:
    """Whether ``Z`` is a dict, the result of ``groupby``, or an array or a ``Series`` whose entries are arrays."""
    dtype = getattr(Z, "dtype", None)
    if isinstance(dtype, np.dtype):
        return dtype.kind == "O" and Z.ndim == 1 and len(Z) > 0 and np.ndim(np.asarray(Z)[0]) > 0
    return hasattr(type(Z), "groups") or (isinstance(Z, Mapping) and not is_dataset(Z))


def list_of_groups(Z: Any, name: str) -> list[Any]:
    """A list has no labels, so groups that have some are refused."""
    if isinstance(Z, np.ndarray):
        return list(Z)
    way = "[group for _, group in Z]" if hasattr(type(Z), "groups") else "[Z[label] for label in labels]"
    raise TypeError(
        f"{name} is a {type(Z).__name__}. Data sets of unequal size go in a list, in the order of their parameters: "
        f"{way}. For the variables of one data set, stack them along the last axis"
    )

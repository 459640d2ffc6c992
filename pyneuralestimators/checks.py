"""Checks of scalar arguments, each with an error that names the argument, what it allows and the value received."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

OPTIONAL = {"optional": True}
"""The metadata of a field that a file leaves out while it has its default, so that earlier releases can read it."""

EXTRAPOLATE = "Train on such data, or pass extrapolate=True"


def integer(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be an integer of at least {least}; got {value!r}")
    return int(value)


def positive(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < np.inf:
        raise ValueError(f"{name} must be a positive number; got {value!r}")
    return float(value)


def choice(name: str, value: Any, allowed: Collection[str]) -> str:
    if not isinstance(value, str) or value not in allowed:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, allowed))}; got {value!r}")
    return value


def names(name: str, values: Any) -> tuple[str, ...]:
    values = (values,) if isinstance(values, str) else tuple(values)
    if not values or not all(isinstance(v, str) for v in values) or len(set(values)) < len(values):
        raise ValueError(f"{name} must be distinct strings; got {values!r}")
    return tuple(map(str, values))


def levels(probs: Any, count: int | None = None) -> tuple[float, ...]:
    """Probabilities that increase strictly between 0 and 1."""
    values = np.atleast_1d(np.asarray(probs, dtype=float))
    if values.ndim != 1 or not len(values) or len(values) != (count or len(values)):
        raise ValueError(f"probs must hold {count or 'one or more'} probabilities; got {probs!r}")
    if not (np.diff(values, prepend=0, append=1) > 0).all():
        raise ValueError(f"probs must be in increasing order, strictly between 0 and 1; got {probs!r}")
    return tuple(values.tolist())


def bounds(bounds: Any) -> tuple[tuple[float, float], ...]:
    pairs = np.atleast_2d(np.array(bounds, dtype=object))
    if pairs.ndim == 2 and pairs.shape[1] == 2:
        result = tuple((-np.inf if a is None else float(a), np.inf if b is None else float(b)) for a, b in pairs)
        if all(a < b for a, b in result):
            return result
    raise ValueError(f"bounds must have a pair (lower, upper), with lower < upper, for each parameter; got {bounds!r}")


def set_fields(instance: object, **fields: Any) -> None:
    """Store checked fields on a frozen dataclass."""
    for name, value in fields.items():
        object.__setattr__(instance, name, value)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn from the user's line, however deep inside the package this is called."""
    frame, depth, level = sys._getframe(), 1, 1
    while frame.f_back:
        frame, depth = frame.f_back, depth + 1
        if frame.f_globals.get("__name__", "").startswith(f"{__package__}."):
            level = depth
    warnings.warn(message, category, stacklevel=level + 1)


def arguments(values: Any) -> tuple[Any, ...]:
    """Further positional arguments for a user's function. As in R, ``None`` is none."""
    return () if values is None else tuple(values)


def training_mode(m: Any, may_split: bool = False, **arguments: Any) -> None:
    """The arguments of ``train`` that say where its data come from must make one of its three modes.

    With ``may_split``, those for validation may all be left out.
    """
    if m is not None and arguments["simulator"] is None:
        raise ValueError("m is passed to the simulator, and there is none")
    given = [name for name, value in arguments.items() if value is not None]
    fixed = {"theta_train", "theta_val", "Z_train", "Z_val"}
    modes = [{"sampler", "simulator"}, {"theta_train", "theta_val", "simulator"}, fixed, fixed | {"X_train", "X_val"}]
    if may_split:
        modes += [{name for name in mode if not name.endswith("_val")} for mode in modes]
    if set(given) not in modes:
        optional = " Those for validation may all be left out." if may_split else ""
        raise ValueError(
            "train takes sampler and simulator; or theta_train, theta_val and simulator; or theta_train, theta_val, "
            f"Z_train and Z_val, perhaps with X_train and X_val.{optional} Got {', '.join(given) or 'none of them'}"
        )

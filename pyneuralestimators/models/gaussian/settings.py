"""Reading the arguments of ``GaussianProcess``."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .covariance import MAX_SMOOTHNESS, Array

Parameter = float | tuple[float, float]

# Each parameter's limits, and the same in words. A slope is any finite number.
_DOMAINS = {
    "range": (0.0, np.inf, "0 or more"),
    "smoothness": (float(np.finfo(np.float64).tiny), MAX_SMOOTHNESS, f"above 0 and at most {MAX_SMOOTHNESS:g}"),
    "nugget": (0.0, np.inf, "0 or more"),
    "variance": (0.0, np.inf, "0 or more"),
    "ratio": (1.0, np.inf, "1 or more"),
}
_ANY = (-np.inf, np.inf, "finite")


def read_parameter(name: str, value: Parameter) -> list[float]:
    """One number for a fixed parameter, two for an estimated one."""
    ends = np.asarray(value)
    if ends.shape not in ((), (2,)) or ends.dtype.kind not in "iuf" or (ends.ndim and not ends[0] < ends[1]):
        raise ValueError(f"{name} must be a number (fixed) or a pair low < high (estimated); got {value!r}")
    low, high, allowed = _DOMAINS.get(name, _ANY)
    if not (np.isfinite(ends) & (low <= ends) & (ends <= high)).all():
        raise ValueError(f"{name} must be {allowed}; got {value!r}")
    return [float(end) for end in ends.ravel()]


def check_domains(theta: Array, names: Sequence[str]) -> None:
    """``theta`` may lie outside the prior, but not where the model is undefined."""
    for name, column in zip(names, theta.T, strict=True):
        low, high, allowed = _DOMAINS.get(name, _ANY)
        if len(bad := np.flatnonzero((column < low) | (column > high))):
            raise ValueError(f"{name} must be {allowed}; got {column[bad[0]]} in row {bad[0]} of theta")


def read_shape(shape: Any) -> tuple[tuple[int, int], tuple[int, int]]:
    """The least and the greatest shape."""
    axes = [np.atleast_1d(size) for size in shape] if np.iterable(shape) else []
    is_range = [ends.shape in ((1,), (2,)) and ends.dtype.kind in "iu" and 1 <= ends[0] <= ends[-1] for ends in axes]
    if is_range != [True, True]:
        raise ValueError(
            f"shape must be two positive integers, (rows, columns), or a range (low, high) for either; got {shape!r}"
        )
    rows, columns = axes
    return (int(rows[0]), int(columns[0])), (int(rows[-1]), int(columns[-1]))


def read_spacing(spacing: float | tuple[float, float] | None, shape: tuple[int, int]) -> tuple[float, float]:
    """By default, a grid of this ``shape`` spans the unit square."""
    steps = 1 / np.maximum(np.subtract(shape, 1), 1) if spacing is None else np.atleast_1d(spacing)
    if steps.shape not in ((1,), (2,)) or steps.dtype.kind not in "iuf" or not (np.isfinite(steps) & (steps > 0)).all():
        raise ValueError(f"spacing must be a positive number or a pair (rows, columns) of them; got {spacing!r}")
    return float(steps[0]), float(steps[-1])


def read_slopes(covariates: Sequence[str], slopes: Parameter | Mapping[str, Parameter] | None) -> dict[str, Any]:
    """The parameter ``slope_<name>`` for each covariate."""
    if bool(covariates) != (slopes is not None):
        raise ValueError("a trend needs both covariates and slopes")
    if isinstance(slopes, Mapping) and set(slopes) != set(covariates):
        raise ValueError(f"slopes has the names {list(slopes)}, but the covariates are {list(covariates)}")
    return {f"slope_{name}": slopes[name] if isinstance(slopes, Mapping) else slopes for name in covariates}

"""Fill values that nothing declares, such as −9999. They are sought in the raw data, since encodings hide them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .sets import Sets, padded

FAR = 3
"""A value is far if it lies this many times the range of the others beyond them. Counts with a long tail give a lone
code or a far pair by chance, so those must be ten times as far."""
DISTINCT = 8
"""That range must rest on this many distinct values, or counts and indicators would have far values."""
FEW = 2000
"""So many values are quick to sort."""

_NINES = [
    sign * (10**whole - 10**-part) for sign in (-1, 1) for whole in range(2, 7) for part in range(min(4, 7 - whole))
]
CODES = sorted(
    {*_NINES, -9999999, 9999999, -32768, -32767, 32767, 65535, -1e20, 1e20, -1e30, 1e30, -1e34, 1e35, 1e36} - {99}
)
"""Customary fill values. One of these need not repeat."""
_AROUND_CODES = np.sort(np.outer(CODES, [1 - 1e-7, 1 + 1e-7]).ravel())
_CLEAR_OF_CODES = float(_AROUND_CODES[_AROUND_CODES < 0].max()), float(_AROUND_CODES[_AROUND_CODES > 0].min())


def is_code(values: Any) -> Any:
    """Whether each value is one of ``CODES``, to the precision of float32."""
    return _AROUND_CODES.searchsorted(values) % 2 == 1


def fill_in(column: NDArray) -> float:
    """The fill value among some values of one variable, or NaN. Up to three at each end may be fills."""
    values, counts = np.unique(column[np.isfinite(column)], return_counts=True)

    def suspects(ends: range) -> list[int]:
        return [n + 1 for n, i in enumerate(ends[:3]) if counts[i] > 1 or is_code(values[i])]

    positions = range(len(values))
    for low in [0, *suspects(positions)]:
        for high in [0, *suspects(positions[::-1])]:
            rest = values[low : len(values) - high]
            if len(rest) < 2 or not low + high:
                continue
            innermost = np.array([low - 1, -high])[[low > 0, high > 0]]
            fills = values[innermost]
            coded = is_code(fills)
            beyond = np.maximum(rest[0] - fills, fills - rest[-1]) / np.ptp(rest)
            far = beyond > np.where(counts[innermost] + coded > 2, FAR, 10 * FAR)
            if far.all() and (len(rest) >= DISTINCT or coded.all()):
                return float(fills[beyond.argmax()])
    return np.nan


def fills(sets: Sets, ndim: int) -> dict[int, float]:
    """The fill value in each data set that has one. Each channel of a grid of ``ndim`` axes is a variable."""
    channels = math.prod(sets.rows.shape[1 + ndim :])
    if channels == len(sets.m) == 1 and _has_plain_ends(sets.rows):
        return {}
    sizes = sets.m * math.prod(sets.rows.shape[1 : 1 + ndim])
    if channels > 1 and sizes.max() < DISTINCT:  # Too few values to judge a channel by, so all are taken together.
        channels, sizes = 1, sizes * channels
    columns = np.ascontiguousarray(sets.rows.reshape(-1, channels).T)
    if not _has_a_suspect(columns, sizes):
        return {}

    found: dict[int, float] = {}
    for chosen, group in padded(columns.T, sizes):
        positions, ordered = np.arange(len(sizes))[chosen].tolist(), np.sort(group.swapaxes(1, 2).copy())
        for k, j in np.argwhere(_may_be_far(ordered)).tolist():
            if positions[k] not in found and not np.isnan(fill := fill_in(ordered[k, j])):
                found[positions[k]] = fill
    return dict(sorted(found.items()))


def _has_plain_ends(values: NDArray) -> bool:
    """The opposite of ``_has_a_suspect``, in a third of the time, for a few values of one variable with no gaps."""
    if not 1 < values.size <= FEW:
        return False
    ordered = values.flatten()
    ordered.sort()
    (least, second), (last_but_one, greatest) = ordered[:2].tolist(), ordered[-2:].tolist()
    return _CLEAR_OF_CODES[0] < least < second and last_but_one < greatest < _CLEAR_OF_CODES[1]


def _has_a_suspect(columns: NDArray, sizes: NDArray) -> bool:
    """Whether any largest or smallest value repeats or is a code. That is quick, and in continuous data none is."""
    starts = sizes.cumsum() - sizes
    ends = np.concatenate([np.fmin.reduceat(columns, starts, axis=1), np.fmax.reduceat(columns, starts, axis=1)])
    at_an_end = ends.repeat(sizes, axis=1).reshape(2, len(columns), -1) == columns
    return bool(np.count_nonzero(at_an_end) > np.count_nonzero(ends == ends) or np.count_nonzero(is_code(ends)))


def _may_be_far(ordered: NDArray) -> NDArray[np.bool_]:
    """Whether such a value is also beyond a step that spans much of the range of the sorted values."""
    ends = np.stack([ordered[..., 0], np.fmax.reduce(ordered, axis=-1)])
    suspect = ((ordered == ends[..., None]).sum(axis=-1) > 1) | is_code(ends)
    with np.errstate(invalid="ignore"):
        leap = np.fmax.reduce(np.diff(ordered), axis=-1, initial=0)
        return suspect.any(axis=0) & (leap > 0.4 * (ends[1] - ends[0]))


def described(value: float) -> str:
    return (
        f"holds {value:.7g}, far from its other values, which is how a fill value looks. Set it to NaN if it marks gaps"
    )


def refuse_fill(values: NDArray, name: str) -> None:
    """For a built-in model, whose values are continuous. Zero passes, as it may be a dry day."""
    if np.nan_to_num(fill := fill_in(values.ravel())):
        raise ValueError(f"{name} {described(fill)}")

"""Changes of scale beyond one centre and one gain, for data that need them. They lose nothing, as each can be undone.

Very heavy tails, and positive values that span decades, are drawn in by ``asinh``. Where the level or the spread
differs greatly from one data set to the next, each is standardised by its own, and the network is told what they were.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .scaling import Affine, spans_decades

HEAVY = 15
"""Tails are heavy if one deviation in a thousand is this many times their upper quartile. It is 3 for a Gaussian."""
LEVELS, SPREADS = 2, 10
"""Data sets differ greatly if their levels vary by so many times their spread, or their spreads by this factor."""
FEWEST = 8
"""With fewer values of a channel than this, a data set has no level and spread of its own."""


def some_values(cells: NDArray, sizes: NDArray) -> NDArray:
    """``(channels, sets, n)``: some values of some of the data sets, which have ``sizes`` of the rows of ``cells``."""
    n = int(min(np.median(sizes), 101))
    chosen = np.flatnonzero(sizes >= n)[: np.clip(2**20 // (n * cells.shape[1]), 50, 1000)]
    places = np.arange(n) * sizes[chosen, None] // n
    return np.moveaxis(cells[(np.cumsum(sizes) - sizes)[chosen, None] + places], 2, 0)


class _Channel(NamedTuple):
    """Those data sets of one channel that have a spread."""

    values: NDArray
    levels: NDArray
    spreads: NDArray

    @classmethod
    def of(cls, values: NDArray) -> _Channel:
        """Data sets that are too small count as one."""
        values = values if values.shape[1] >= FEWEST else values.reshape(1, -1)
        levels = _quantile(values, 0.5)
        spreads = _quantile(np.abs(values - levels[:, None]), 0.75)
        varies = spreads > 0
        return cls(values[varies], levels[varies], spreads[varies])

    @property
    def has_heavy_tails(self) -> bool:
        deviations = np.abs(self.values - self.levels[:, None]) / self.spreads[:, None]
        return bool(deviations.size) and np.nanquantile(deviations, 0.999) > HEAVY

    @property
    def sets_differ(self) -> bool:
        if len(self.spreads) < FEWEST:
            return False
        least, typical, greatest = np.quantile(self.spreads, [0.05, 0.5, 0.95])
        return bool(self.levels.std() > LEVELS * typical or greatest > SPREADS * least)


def _quantile(values: NDArray, level: float) -> NDArray:
    """Of each row, without its gaps. ``np.nanquantile`` would take one row at a time."""
    counts = np.count_nonzero(~np.isnan(values), axis=1)
    return np.sort(values, axis=1)[np.arange(len(values)), (level * counts).astype(int)]


def knees(values: NDArray) -> Affine | None:
    """From ``some_values``, the scale on which ``asinh`` is to act. A channel that needs none has a gain of zero."""
    centre, gain = np.zeros((2, len(values)))
    for j, own in enumerate(values):
        seen = own[~np.isnan(own)]
        if not (spans_decades(seen) or _Channel.of(own).has_heavy_tails):
            continue
        centre[j] = 0 if seen.min() >= 0 else np.median(seen)
        sizes = _quantile(np.abs(own - centre[j]), 0.75)
        if (sizes > 0).any():
            gain[j] = 1 / np.quantile(sizes[sizes > 0], 0.1)
    return Affine(centre, gain) if gain.any() else None


def compressed(rows: NDArray, knees: Affine | None, axis: int = 1) -> NDArray:
    """``rows`` has its channels along ``axis``."""
    if knees is None:
        return rows
    centre, gain = (np.reshape(part, (-1, *[1] * (rows.ndim - axis - 1))) for part in (knees.centre, knees.gain))
    return np.where(gain > 0, np.arcsinh((rows - centre) * gain), rows)


def floors(values: NDArray, always: bool = False) -> NDArray[np.float64] | None:
    """From ``some_values``, the least spread to divide each channel by, if data sets are to be standardised."""
    channels = [_Channel.of(own) for own in values]
    if not (always or any(channel.sets_differ for channel in channels)):
        return None
    spreads = [np.quantile(c.spreads, 0.02) if c.spreads.size else np.nan for c in channels]
    overall = [np.std(own[~np.isnan(own)]) if not np.isnan(own).all() else 0.0 for own in values]
    least = np.where(np.isnan(spreads), overall, spreads)
    return np.where(least > 0, least / 10, 1.0)


def each_standardised(rows: NDArray, m: NDArray, floors: NDArray) -> tuple[NDArray, NDArray]:
    """Each channel of each data set at unit scale, and its level, log spread and their ratio as ``(K, 3 channels)``."""
    grid, starts = tuple(range(2, rows.ndim)), np.cumsum(m) - m
    seen = ~np.isnan(rows)

    def total(values: NDArray) -> NDArray:
        return np.add.reduceat(values.sum(axis=grid, where=seen, dtype=np.float64), starts)

    def repeated(values: NDArray) -> NDArray:
        return np.expand_dims(np.repeat(values, m, axis=0), grid)

    n = np.maximum(total(seen), 1)
    level = total(rows) / n
    centred = rows - repeated(level)
    spread = np.sqrt(total(centred**2) / n + floors**2)
    return centred / repeated(spread), np.hstack([level, np.log(spread), np.arcsinh(level / spread)])

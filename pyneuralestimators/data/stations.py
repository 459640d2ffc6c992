"""Irregular sites once they have been read, and one data set at them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .neighbours import earlier_neighbours, scattered_order
from .tables import Rows

NEIGHBOURS = 10
GRAIN = np.pi * 1e-8
"""Coordinates are rounded to this share of their extent, so that the rounding of a shift cannot settle a tie."""
SIZES = ("number of sites", "spacing of the sites", "extent of the sites")


class Ordered(NamedTuple):
    """Sites in a form that does not depend on how they were listed, or on where the origin lies."""

    order: NDArray[np.int64]
    points: NDArray[np.float64]
    """In that order, and centred."""
    neighbours: NDArray[np.int32]
    """From ``earlier_neighbours``."""
    spacing: float
    """The median distance from a site to the nearest one before it."""
    extent: float
    """The root mean square distance from the centre."""

    @classmethod
    def of(cls, points: NDArray) -> Ordered:
        centred = points - points.mean(axis=0)
        extent = float(np.sqrt(np.vecdot(centred, centred).mean()))
        grain = (extent or 1) * GRAIN
        whole = np.round(centred / grain)
        order = scattered_order(whole)
        neighbours = earlier_neighbours(whole[order], NEIGHBOURS)

        points = whole[order] * grain
        steps = np.linalg.norm(points[1:] - points[neighbours[1:, 0]], axis=1)
        return cls(order, points, neighbours, float(np.median(steps)) if len(steps) else 0.0, extent)


@dataclass(frozen=True, eq=False)
class Layout:
    points: NDArray[np.float64]
    """``(n, 2)``, or ``(n, 3)`` for sites on the globe."""
    rows: Rows
    """The labels of the sites."""
    frame: NDArray[np.float64] | None = None
    """For sites on the globe, the directions east, north and up that ``points`` are reckoned in."""

    @cached_property
    def ordered(self) -> Ordered:
        return Ordered.of(self.points)


class Pattern(NamedTuple):
    """The replicates of a data set that were observed at the same sites."""

    sites: Ordered
    places: NDArray[np.int64]
    """``(replicates, sites)``: where their values are in the flattened data set."""


@dataclass(frozen=True, eq=False)
class Observations:
    """One data set at sites."""

    layout: Layout
    values: NDArray[np.floating]
    """``(m, n)``, with NaN where a station is missing."""

    @cached_property
    def patterns(self) -> list[Pattern]:
        """A replicate with no value at all is in none."""
        places = np.arange(self.values.size).reshape(self.values.shape)
        result = []
        for replicates, gaps in by_gaps(self.values):
            if not gaps.all():
                sites = Ordered.of(self.layout.points[~gaps]) if gaps.any() else self.layout.ordered
                result.append(Pattern(sites, places[replicates][:, ~gaps][:, sites.order]))
        return result

    @cached_property
    def m(self) -> int:
        """The number of replicates that have a value."""
        return int(np.count_nonzero(~np.isnan(self.values).all(axis=1)))

    @cached_property
    def sizes(self) -> NDArray[np.float64]:
        """``SIZES``, on average over the replicates."""
        each = [(len(sites.order), sites.spacing, sites.extent) for sites, _ in self.patterns]
        return np.array([len(places) for _, places in self.patterns]) @ np.reshape(each, (-1, 3)) / max(self.m, 1)


def by_gaps(rows: NDArray) -> list[tuple[NDArray[np.intp], NDArray[np.bool_]]]:
    """Each pattern of gaps among the ``rows`` of a matrix, after the numbers of the rows that have it."""
    gaps = np.isnan(rows)
    groups: dict[bytes, list[int]] = {}
    for i, pattern in enumerate(gaps):
        groups.setdefault(pattern.tobytes(), []).append(i)
    return [(np.array(members), gaps[members[0]]) for members in groups.values()]

"""The labels along one axis of a replicate, and the order that makes them agree with those of training."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

ROWS = {"y", "lat", "latitude", "row", "rows", "northing"}
COLUMNS = {"x", "lon", "longitude", "col", "column", "easting"}
TIMES = {"time", "date", "year"}

UNEVEN = 0.15
"""How many steps a coordinate may lie from an even grid. Months, and coordinates that were rounded, stay within it."""

HINT = "Interpolate or coarsen the data, or if the numbers are right as they are, drop the coordinate"


def _words(name: Any) -> set[str]:
    return set(re.split(r"[\W_\d]+", str(name).lower()))


def rows_and_columns(dims: Sequence[Any]) -> list[Any] | None:
    """The dimensions that are named like rows and like columns, if that leaves no doubt.

    Examples:
        >>> rows_and_columns(["lon_fine", "time", "lat_fine"])
        ['lat_fine', 'lon_fine']
    """
    rows = [dim for dim in dims if _words(dim) & ROWS]
    columns = [dim for dim in dims if _words(dim) & COLUMNS and dim not in rows]
    rows = [dim for dim in rows if str(dim).lower() in ROWS] or rows
    columns = [dim for dim in columns if str(dim).lower() in COLUMNS] or columns
    return rows + columns if len(rows) == len(columns) == 1 else None


def is_spatial(name: Any) -> bool:
    return bool(_words(name) & (ROWS | COLUMNS))


def is_time(dim: Any, Z: Any) -> bool:
    """Whether a dimension of the xarray ``Z`` runs through time, by its name or its coordinate."""
    if _words(dim) & TIMES or str(dim).lower() in ("t", "day", "month", "hour"):
        return True
    return dim in Z.indexes and _seconds(Z[dim].values[:1]) is not None


def is_longitude(name: Any, attrs: Mapping[str, Any]) -> bool:
    """By its name, or by the units or the standard name that the CF conventions give it."""
    in_degrees_east = re.fullmatch(r"degrees?_?(east|E)", str(attrs.get("units")))
    return bool(in_degrees_east or _words(name) & {"lon", "longitude"} or attrs.get("standard_name") == "longitude")


def is_count(labels: Any) -> bool:
    """Whether the labels are 0, 1, 2 and so on, which pandas gives to whatever has none."""
    return labels.dtype.kind in "iu" and np.array_equal(labels, np.arange(len(labels)))


def unwrapped(longitudes: NDArray) -> NDArray:
    """Longitudes with no jump inside the region that they cover.

    Examples:
        >>> unwrapped(np.array([178.0, 179, -180, -179]))
        array([178., 179., 180., 181.])
    """
    ordered = np.sort(longitudes)
    gaps = np.diff(ordered)
    gap_around = 360 - (ordered[-1] - ordered[0])
    if not len(gaps) or not 0 < 1.5 * gap_around < gaps.max():
        return longitudes
    return np.where(longitudes <= ordered[gaps.argmax()], longitudes + 360, longitudes)


def _seconds(labels: NDArray) -> NDArray | None:
    """Dates and durations as seconds since the earliest, or ``None`` for other labels."""
    if labels.dtype.kind in "Mm":
        return (labels - labels.min()) / np.timedelta64(1, "s")
    dates = [getattr(label, "start_time", label) for label in labels.tolist()]
    if all(hasattr(date, "timetuple") for date in dates):
        earliest = min(dates)
        return np.array([(date - earliest).total_seconds() for date in dates])
    return None


@dataclass(frozen=True, eq=False)
class Axis:
    """Either a name for each entry of an axis, or a position."""

    dim: str
    names: tuple[str, ...] | None = None
    positions: NDArray[np.float64] | None = None
    units: str | None = None
    directed: bool = False
    """It runs through space or time, so its entries have an order of their own."""
    tentative: bool = False
    """Its labels may mean nothing, so they are matched only with the same labels."""

    @classmethod
    def of(cls, dim: Any, labels: Any, attrs: Mapping[str, Any] | None = None) -> Axis:
        labels, attrs = np.asarray(labels), attrs or {}
        if labels.dtype.kind in "iuf":
            positions = labels.astype(np.float64)
            circular = is_longitude(dim, attrs)
            if circular:
                positions = unwrapped(positions)
            units = None if attrs.get("units") is None else str(attrs["units"])
            return cls(
                str(dim), None, positions, units, directed=circular or bool(_words(dim) & (ROWS | COLUMNS | TIMES))
            )
        seconds = _seconds(labels)
        if seconds is not None:
            return cls(str(dim), None, seconds, "seconds", directed=True)
        return cls(str(dim), tuple(map(str, labels.tolist())))

    @cached_property
    def labels(self) -> tuple[str, ...]:
        if self.positions is None:
            return self.names or ()
        return tuple(f"{x:.0f}" if x.is_integer() else f"{x:.7g}" for x in self.positions.tolist())

    @cached_property
    def step(self) -> float | None:
        """The distance from one position to the next, with its sign, or ``None`` if that varies."""
        if self.positions is None or len(self.positions) < 2:
            return None
        even = np.linspace(self.positions[0], self.positions[-1], len(self.positions))
        step = float(even[1] - even[0])
        return step if np.abs(self.positions - even).max() < UNEVEN * abs(step) else None

    @property
    def summary(self) -> Any:
        """Its step if it has one, and else its labels."""
        return self.labels if self.step is None else f"steps of {self.step:.3g}"

    def equals(self, other: Axis) -> bool:
        if self.positions is None or other.positions is None:
            return self.names == other.names
        return self.units == other.units and np.array_equal(self.positions, other.positions)

    def taken(self, order: NDArray[np.int64]) -> Axis:
        if self.positions is None:
            return replace(self, names=tuple(self.labels[i] for i in order))
        return replace(self, positions=self.positions[order])

    def own_order(self, on_grid: bool, upright: bool) -> NDArray[np.int64]:
        """The order to read it in where training left no record.

        Along a plain array, positions are taken to increase. Unless ``upright``, ones that decrease are left so. Only
        space and time are sorted, since the months 11, 12, 1 are in order as they are.
        """
        if self.positions is None:
            return np.arange(len(self.labels))
        stored = np.arange(len(self.positions))
        if (np.diff(self.positions) < 0).all():
            return stored[::-1] if upright and (on_grid or self.directed) else stored
        return np.argsort(self.positions, kind="stable") if self.directed else stored

    def order_like(self, trained: Axis, shifts: bool, name: str) -> NDArray[np.int64]:
        """The order that makes it agree with ``trained``. If it ``shifts``, its positions may start anywhere."""
        if self.positions is None or trained.positions is None or not shifts:
            what = f"the labels {{}} along {self.dim!r}"
            return np.array(order_of(self.labels, trained.labels, name, what, "the training data had"))
        ascending = np.argsort(self.positions, kind="stable")
        if len(self.positions) == len(trained.positions):
            return ascending[np.argsort(np.argsort(trained.positions, kind="stable"))]
        return ascending if trained.positions[0] <= trained.positions[-1] else ascending[::-1]

    def check_even(self, name: str) -> None:
        if self.positions is not None and len(self.positions) > 1 and self.step is None:
            steps = np.abs(np.diff(self.positions))
            raise ValueError(
                f"the coordinate {self.dim!r} of {name} is unevenly spaced, with steps from {steps.min():.6g} to "
                f"{steps.max():.6g}, but an even grid is needed. {HINT}"
            )

    def check_spacing(self, trained: Axis, name: str) -> None:
        """That, once it is in order, its positions are as far apart as those of ``trained``."""
        if self.positions is None or trained.positions is None:
            return
        steps = min(len(self.positions), len(trained.positions)) - 1
        if not steps:
            return
        if trained.step is None:
            own, theirs = self.positions - self.positions[0], trained.positions - trained.positions[0]
            same = own.shape == theirs.shape and np.abs(own - theirs).max() <= UNEVEN * np.abs(np.diff(theirs)).min()
        else:
            self.check_even(name)
            same = abs((self.step or 0) / trained.step - 1) < 0.01 + UNEVEN / steps
        if self.units and trained.units and self.units != trained.units:
            same = False
        if not same:
            raise ValueError(
                f"the coordinate {self.dim!r} of {name} has {self._spacing()}, but the training data had "
                f"{trained._spacing()}. {HINT}"
            )

    def _spacing(self) -> str:
        if self.step is None:
            return f"the positions {shortened(self.labels)}"
        return f"a spacing of {abs(self.step):.6g} {self.units or ''}".strip()


def order_of(found: Sequence[str], wanted: Sequence[str], name: str, what: str, whose: str) -> list[int]:
    """Where each of ``wanted`` is among ``found``, which must hold the same labels."""
    if tuple(found) == tuple(wanted):
        return list(range(len(found)))
    places = {label: i for i, label in enumerate(found)}
    if places.keys() != set(wanted) or not len(places) == len(found) == len(wanted):
        raise ValueError(
            f"{name} has {what.replace('{}', shortened(found), 1)}, but {whose} {shortened(wanted)}; rename them, "
            "or pass a plain array in that order"
        )
    return [places[label] for label in wanted]


def shortened(labels: Sequence[Any]) -> str:
    return str(tuple(labels)) if len(labels) <= 8 else f"{str(tuple(labels[:6]))[:-1]}, … {len(labels)} in all)"

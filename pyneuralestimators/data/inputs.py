"""From raw data sets to what a network takes: checked, encoded, laid out and standardised."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import checks
from . import failures, sizes, tempering
from .axes import Axis
from .dimensions import Geometry
from .encodings import Encoding, Masking, Statistics
from .layout import Batch, to_engine
from .residuals import Residuals
from .scaling import Affine
from .sets import Sets
from .stations import SIZES

SCALE_SAMPLE = 2**16
"""The most values of a channel that its scale is found from."""


@dataclass
class Prepared:
    """A batch, with what the checks against the training data need to know of each of its data sets."""

    batch: Batch
    conditions: NDArray[np.float64]
    """A row for each data set: m, the share that is missing, X, and the ``Inputs.size_names``."""
    values: NDArray[np.float32]
    """The rows of the batch on the scale that all data sets share, with NaN in the gaps and no masks."""
    ties: NDArray[np.float64] | None
    """As in ``Sets``."""
    uncompressed: Callable[[], NDArray]
    """Gives ``values`` without any ``asinh``, which would hide how far out an absurd one lies."""
    blank: Any
    """The share of NaN in each data set, which counts any padding."""


@dataclass(frozen=True, eq=False)
class Inputs:
    """What an estimator takes, and how that reaches its network."""

    replicate: tuple[int, ...]
    dims: tuple[str, ...] | None
    """The names of the axes of a replicate, if training was on xarray."""
    ndim: int
    q: int
    """The number of columns of X."""
    encoding: tuple[Encoding, ...]
    statistics: tuple[str, ...]
    deepset: bool
    data_scale: Affine
    set_scale: Affine
    needed_m: int | None = field(default=None, metadata=checks.OPTIONAL)
    """A number of replicates that the network runs on, if it does not run on just any."""
    axes: tuple[Axis | None, ...] | None = field(default=None, metadata=checks.OPTIONAL)
    """The labels that training had along each axis of a replicate. Without even this tuple, as in files of release
    0.1.0, the direction of training is unknown, and coordinates are read whichever way they run."""
    x_names: tuple[str, ...] | None = field(default=None, metadata=checks.OPTIONAL)
    knees: Affine | None = field(default=None, metadata=checks.OPTIONAL)
    """From ``tempering.knees``."""
    floors: NDArray[np.float64] | None = field(default=None, metadata=checks.OPTIONAL)
    """From ``tempering.floors``."""
    free_axes: tuple[int, ...] = field(default=(), metadata=checks.OPTIONAL)
    """The axes of the grid that may have any size. ``replicate`` has the largest of the first training, as padded."""
    residuals: Residuals | None = field(default=None, metadata=checks.OPTIONAL)
    """For data at irregular sites."""

    @property
    def geometry(self) -> Geometry:
        upright = self.axes is not None
        shape = tuple(None if axis in self.free_axes else n for axis, n in enumerate(self.replicate))
        at_sites = self.residuals is not None
        return Geometry(shape, self.ndim, self.dims, self.axes, upright, self.q, self.x_names, at_sites=at_sites)

    @property
    def labels(self) -> tuple[Any, ...] | None:
        """All that decides the order in which labelled data reach the network, if it has any record of that."""
        axes = [axis and axis.summary for axis in self.axes or ()]
        if self.axes is None or not any([*axes, self.dims, self.x_names]):
            return None
        return self.dims, *axes, self.x_names

    @property
    def takes_gaps(self) -> bool:
        return any(step.takes_gaps for step in self.encoding)

    @cached_property
    def _steps(self) -> tuple[Encoding, ...]:
        """Padding is masked as gaps are."""
        return (*self.encoding, Masking()) if self.free_axes and not self.takes_gaps else self.encoding

    @property
    def masked(self) -> bool:
        """Whether the network is given masks."""
        return not self.residuals and any(step.takes_gaps for step in self._steps)

    @property
    def shape(self) -> tuple[int, ...]:
        """One replicate as the network sees it."""
        channels = len(self.data_scale.gain)
        if self.residuals:
            return (self.residuals.width(channels),)
        return (*self.replicate[: self.ndim], self._finished(np.empty((0, channels), np.float32)).shape[1])

    @cached_property
    def size_names(self) -> tuple[str, ...]:
        """What may vary about a grid or a layout of sites, and is checked against training."""
        if self.residuals:
            return SIZES
        return tuple(f"size along {self.dims[axis] if self.dims else f'axis {axis}'}" for axis in self.free_axes)

    def sizes(self, sets: Sets) -> NDArray:
        """``(K, len(size_names))``"""
        if self.residuals:
            return np.array([one.sizes for one in sets.sites])
        if sets.shapes is None:
            return np.full((len(sets.m), len(self.free_axes)), [sets.rows.shape[1 + axis] for axis in self.free_axes])
        return sets.shapes[:, self.free_axes]

    @property
    def extra(self) -> int:
        """The number of set-level inputs."""
        return len(self.set_scale.gain)

    def blank(self) -> Batch:
        """One data set of zeros, to learn the size of an output from."""
        rows = np.zeros((self.needed_m or 1, *self.shape[::-1]), np.float32)
        return Batch(rows, np.array([len(rows)]), np.zeros((1, self.extra), np.float32))

    def unscaled(self) -> Inputs:
        data_scale = Affine.identity(len(self.data_scale.gain))
        return replace(self, data_scale=data_scale, set_scale=Affine.identity(self.extra))

    def for_training(self, sets: Sets, rng: np.random.Generator) -> Sets:
        """With the inputs that training draws for each data set."""
        per_set = dict(sets.per_set)
        for step in self.encoding:
            per_set |= step.draw(len(sets.m), rng)
        return replace(sets, per_set=per_set, simulated=True)

    def tempered(self, sample: Sequence[Sets], rng: np.random.Generator, each_set: bool) -> Inputs:
        """With the tempering that the training data ``sample`` need. ``each_set`` allows more set-level inputs."""
        if any(step.ranked for step in self.encoding):
            return self
        encoded = [self._encoded(self.for_training(sets, rng)) for sets in sample]
        cells = _cells([to_engine(sets.rows, self.ndim) for sets in encoded])
        counts = np.concatenate([sets.m * math.prod(sets.rows.shape[1 : 1 + self.ndim]) for sets in encoded])
        values = tempering.some_values(cells, counts)
        knees = tempering.knees(values)
        if not each_set:
            return replace(self, knees=knees)
        floors = tempering.floors(tempering.compressed(values, knees, axis=0), always=self.residuals is not None)
        return replace(self, knees=knees, floors=floors)

    def scaled_to(self, sample: Sequence[Sets], rng: np.random.Generator) -> Inputs:
        """With the scales that standardise the training data ``sample``."""
        parts = [self._laid_out(self._encoded(self.for_training(sets, rng))) for sets in sample]
        extra = np.concatenate([extra for _, _, extra in parts])
        if extra.size and not self.deepset:
            raise ValueError(
                "X, Censoring and grids of several sizes give set-level inputs, which only a DeepSet takes"
            )

        cells = _cells([rows for rows, _, _ in parts])
        if len(cells) > SCALE_SAMPLE:
            cells = cells[rng.integers(len(cells), size=SCALE_SAMPLE)]
        set_scale = Affine.standardising(extra)
        if self.residuals:
            set_scale = self.residuals.limited(set_scale)
        return replace(self, data_scale=Affine.standardising(cells), set_scale=set_scale)

    def prepare_for_training(self, sets: Sets, rng: np.random.Generator) -> Prepared:
        return self.prepare(self.for_training(sets, rng))

    def prepare(self, sets: Sets, largest_m: float = np.inf) -> Prepared:
        """The network is told of no m above ``largest_m``."""
        encoded = self._encoded(sets, largest_m)
        rows, standardised, extra = self._laid_out(encoded)
        scaled, extra = self._scaled(rows, extra)
        shown = scaled if standardised is None else np.ascontiguousarray(standardised, np.float32)

        conditions = np.empty((len(sets.m), 2 + self.q + len(self.size_names)))
        conditions[:, 0] = [one.m for one in sets.sites] or sets.m
        conditions[:, 1] = encoded.missing
        if self.q:
            conditions[:, 2 : 2 + self.q] = sets.X
        if self.size_names:
            conditions[:, 2 + self.q :] = self.sizes(sets)
        if self.free_axes:
            conditions[:, 1] = np.round(1 - (1 - encoded.missing) / self._unpadded_share(sets), 12)

        compressed = rows if self.knees else None

        def uncompressed() -> NDArray:
            if self.knees is None or compressed is None:
                return scaled
            return np.where(self.knees.gain.reshape(-1, *[1] * self.ndim) > 0, np.sinh(compressed), scaled)

        batch = Batch(self._finished(shown), encoded.m, extra)
        return Prepared(batch, conditions, scaled, encoded.ties, uncompressed, encoded.missing)

    @cached_property
    def _scale_of_rows(self) -> Affine:
        shape = (-1, *[1] * self.ndim)
        return Affine(self.data_scale.centre.reshape(shape), self.data_scale.gain.reshape(shape))

    @np.errstate(over="ignore")  # The check of the summaries refuses what overflows here.
    def _scaled(self, rows: NDArray, extra: NDArray) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        scaled, scale = np.empty(rows.shape, np.float32), self._scale_of_rows
        np.multiply(rows - scale.centre, scale.gain, out=scaled, casting="same_kind")
        if extra.size:
            extra = (extra - self.set_scale.centre) * self.set_scale.gain
        return scaled, extra.astype(np.float32)

    def _laid_out(self, encoded: Sets) -> tuple[NDArray, NDArray | None, NDArray]:
        """The rows in the engine's layout; what the network sees, if not those on one scale; and the rest."""
        rows = tempering.compressed(to_engine(encoded.rows, self.ndim), self.knees)
        shown, extra = None, _set_level(encoded)
        if self.floors is not None:
            shown, scales = tempering.each_standardised(rows, encoded.m, self.floors)
            extra = np.hstack([scales, extra])
        if self.residuals:
            shown, of_residuals = self.residuals(rows if shown is None else shown, encoded.sites)
            extra = np.hstack([of_residuals, extra])
        return rows, shown, extra

    def _finished(self, rows: NDArray[np.float32]) -> NDArray[np.float32]:
        for step in () if self.residuals else self._steps:
            rows = step.finish(rows)
        return rows

    def _encoded(self, sets: Sets, largest_m: float = np.inf) -> Sets:
        self._check_inputs(sets)
        if self.residuals:
            return self._at_sites(failures.checked(sets, self.encoding))
        sets = failures.checked(self._padded(sets) if self.free_axes else sets, self.encoding)
        steps = [*self._steps, Statistics(self.statistics, largest_m)] if self.statistics else self._steps
        for step in sorted(steps, key=lambda step: step.stage):
            sets = step(sets)
        return sets

    def _at_sites(self, sets: Sets) -> Sets:
        """The encoded values that were observed, in the order of their patterns."""
        for step in sorted(self.encoding, key=lambda step: step.stage):
            sets = step.at_sites(sets)
        places = [np.concatenate([pattern.places.ravel() for pattern in one.patterns]) for one in sets.sites]
        m = np.array([len(own) for own in places])
        sets = replace(sets, rows=sets.rows[np.concatenate(places) + np.repeat(sets.starts, m)], m=m, missing=0.0)
        return Statistics(self.statistics)(sets)

    def _unpadded_share(self, sets: Sets) -> NDArray:
        own = self.sizes(sets)
        return np.prod(own / sizes.rounded_up(own), axis=1)

    def _padded(self, sets: Sets) -> Sets:
        """Data sets that are ``alike``, at the size that they share. The network is told of their own."""
        shape = [sizes.rounded_up(n) if axis in self.free_axes else n for axis, n in enumerate(sets.rows.shape[1:])]
        shapes = np.tile(sets.rows.shape[1:], (len(sets.m), 1)) if sets.shapes is None else sets.shapes
        # As cells and proportions, so that training on squares alone leaves the proportions unused, and not arbitrary.
        own = self.sizes(sets)
        told = np.log(np.column_stack([own.prod(axis=1), own[:, 1:] / own[:, :1], self._unpadded_share(sets)]))
        rows = sizes.end_to_end([sets.rows], shape)
        return replace(sets, rows=rows, shapes=shapes, extra=(*sets.extra, ("log size", told)))

    def _check_inputs(self, sets: Sets) -> None:
        X = sets.X
        if X.shape[1] != self.q:
            raise ValueError(f"the estimator takes {self.q} columns of X, but {sets.name} has {X.shape[1]}")
        for name in sets.per_set:
            if name != "X" and not any(name in step.takes for step in self.encoding):
                raise ValueError(f"{name} is for an estimator with the encoding Censoring({name}=...)")
        if not self.deepset:
            sets.refuse(sets.m > 1, "has several replicates, but only a DeepSet takes more than one")


def _cells(parts: Sequence[NDArray]) -> NDArray:
    """``(cells, channels)``, from rows in the engine's layout on any grids."""
    return np.concatenate([np.moveaxis(rows, 1, -1).reshape(-1, rows.shape[1]) for rows in parts])


def _set_level(sets: Sets) -> NDArray:
    """``(K, n)``: what the encodings added, and then X."""
    return np.concatenate([*(values for _, values in sets.extra), sets.X], axis=1) if sets.extra else sets.X

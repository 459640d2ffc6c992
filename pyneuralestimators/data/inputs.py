"""From raw data sets to what a network takes: checked, encoded, laid out and standardised."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import checks
from . import tempering
from .arrays import FLOAT32_MAX
from .axes import Axis
from .dimensions import Geometry
from .encodings import Encoding, Statistics
from .layout import Batch, to_engine
from .scaling import Affine
from .sets import Sets, Status

SCALE_SAMPLE = 2**16
"""The most values of a channel that its scale is found from."""


@dataclass(frozen=True)
class Prepared:
    """A batch, with what the checks against the training data need to know of each of its data sets."""

    batch: Batch
    conditions: NDArray[np.float64]
    """``(K, 2 + q)``: m, the share that is missing, and X."""
    values: NDArray[np.float32]
    """The rows of the batch on the scale that all data sets share, with NaN in the gaps and no masks."""
    ties: NDArray[np.float64] | None
    """As in ``Sets``."""
    uncompressed: Callable[[], NDArray]
    """Gives ``values`` without any ``asinh``, which would hide how far out an absurd one lies."""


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

    @property
    def geometry(self) -> Geometry:
        upright = self.axes is not None
        return Geometry(self.replicate, self.ndim, self.dims, self.axes, upright, self.q, self.x_names)

    @property
    def labels(self) -> tuple[Any, ...] | None:
        """All that decides the order in which labelled data reach the network, if it has any record of that."""
        axes = [axis and axis.summary for axis in self.axes or ()]
        if self.axes is None or not any([*axes, self.dims, self.x_names]):
            return None
        return self.dims, *axes, self.x_names

    @property
    def masked(self) -> bool:
        return any(step.takes_gaps for step in self.encoding)

    @property
    def shape(self) -> tuple[int, ...]:
        """One replicate as the network sees it."""
        no_rows = np.empty((0, len(self.data_scale.gain)), np.float32)
        return (*self.replicate[: self.ndim], self._finished(no_rows).shape[1])

    @property
    def extra(self) -> int:
        """The number of set-level inputs."""
        return len(self.set_scale.gain)

    def blank(self) -> Batch:
        """One data set of zeros, to learn the size of an output from."""
        rows = np.zeros((1, *self.shape[::-1]), np.float32)
        return Batch(rows, np.ones(1, np.int64), np.zeros((1, self.extra), np.float32))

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
        rows = to_engine(np.concatenate([sets.rows for sets in encoded]), self.ndim)
        values = tempering.some_values(rows, np.concatenate([sets.m for sets in encoded]))
        knees = tempering.knees(values)
        floors = tempering.floors(tempering.compressed(values, knees, axis=0)) if each_set else None
        return replace(self, knees=knees, floors=floors)

    def scaled_to(self, sample: Sequence[Sets], rng: np.random.Generator) -> Inputs:
        """With the scales that standardise the training data ``sample``."""
        parts = [self._laid_out(self._encoded(self.for_training(sets, rng))) for sets in sample]
        extra = np.concatenate([extra for _, _, extra in parts])
        if extra.size and not self.deepset:
            raise ValueError("X and Censoring give set-level inputs, which only a DeepSet takes")

        rows = np.concatenate([np.moveaxis(rows, 1, -1) for rows, _, _ in parts])
        cells = math.prod(rows.shape[:-1])
        chosen = rng.integers(cells, size=SCALE_SAMPLE) if cells > SCALE_SAMPLE else np.arange(cells)
        rows = rows[np.unravel_index(chosen, rows.shape[:-1])]
        return replace(self, data_scale=Affine.standardising(rows), set_scale=Affine.standardising(extra))

    def prepare_for_training(self, sets: Sets, rng: np.random.Generator) -> Prepared:
        return self.prepare(self.for_training(sets, rng))

    def prepare(self, sets: Sets, largest_m: float = np.inf) -> Prepared:
        """The network is told of no m above ``largest_m``."""
        encoded = self._encoded(sets, largest_m)
        rows, standardised, extra = self._laid_out(encoded)
        centre = self.data_scale.centre.reshape(-1, *[1] * self.ndim)
        gain = self.data_scale.gain.reshape(centre.shape)
        scaled = np.empty(rows.shape, dtype=np.float32)
        with np.errstate(over="ignore"):  # The check of the summaries refuses what overflows here.
            np.multiply(rows - centre, gain, out=scaled, casting="same_kind")
            extra = ((extra - self.set_scale.centre) * self.set_scale.gain).astype(np.float32)
        shown = scaled if standardised is None else np.ascontiguousarray(standardised, np.float32)

        conditions = np.empty((len(sets.m), 2 + self.q))
        conditions[:, 0] = sets.m
        conditions[:, 1] = encoded.missing
        conditions[:, 2:] = sets.X

        def uncompressed() -> NDArray:
            return np.where(self.knees.gain.reshape(centre.shape) > 0, np.sinh(rows), scaled) if self.knees else scaled

        return Prepared(Batch(self._finished(shown), encoded.m, extra), conditions, scaled, encoded.ties, uncompressed)

    def _laid_out(self, encoded: Sets) -> tuple[NDArray, NDArray | None, NDArray]:
        """The rows in the engine's layout; those of each data set standardised, if they are to be; and all else."""
        rows = tempering.compressed(to_engine(encoded.rows, self.ndim), self.knees)
        if self.floors is None:
            return rows, None, _set_level(encoded)
        standardised, scales = tempering.each_standardised(rows, encoded.m, self.floors)
        return rows, standardised, np.hstack([scales, _set_level(encoded)])

    def _finished(self, rows: NDArray[np.float32]) -> NDArray[np.float32]:
        for step in self.encoding:
            rows = step.finish(rows)
        return rows

    def _encoded(self, sets: Sets, largest_m: float = np.inf) -> Sets:
        self._check_inputs(sets)
        sets = self._check_values(sets)
        for step in sorted([*self.encoding, Statistics(self.statistics, largest_m)], key=lambda step: step.stage):
            sets = step(sets)
        return sets

    def _check_inputs(self, sets: Sets) -> None:
        X = sets.X
        if X.shape[1] != self.q:
            raise ValueError(f"the estimator takes {self.q} columns of X, but {sets.name} has {X.shape[1]}")
        for name in sets.per_set:
            if name != "X" and not any(name in step.takes for step in self.encoding):
                raise ValueError(f"{name} is for an estimator with the encoding Censoring({name}=...)")
        if self.q:
            sets.refuse(np.isnan(X).any(axis=1), "has NaN in its X")
            sets.refuse((np.abs(X) > FLOAT32_MAX).any(axis=1), "has an X that overflows float32", Status.OUT_OF_RANGE)
        if not self.deepset:
            sets.refuse(sets.m > 1, "has several replicates, but only a DeepSet takes more than one")

    def _check_values(self, sets: Sets) -> Sets:
        """Refuse what the network cannot take, and note the share of each data set that is missing."""
        limit = max((step.largest for step in self.encoding), default=FLOAT32_MAX)
        if -limit <= sets.rows.min() and sets.rows.max() <= limit:
            return sets
        largest = sets.total(np.abs(sets.rows), np.fmax)
        sets.refuse(np.isinf(largest), "has an infinite value", Status.OUT_OF_RANGE)
        too_large = f"has a value that overflows float32, whose largest is {FLOAT32_MAX:.2g}"
        sets.refuse(largest > limit, too_large, Status.OUT_OF_RANGE)

        missing = sets.total(np.isnan(sets.rows)) / (sets.m * math.prod(self.replicate))
        if not self.masked:
            sets.refuse(missing > 0, "has NaN or masked values; for gaps, use encoding=Masking() or encodedata")
        sets.refuse(missing == 1, "is wholly missing")
        return replace(sets, missing=missing)


def _set_level(sets: Sets) -> NDArray:
    """``(K, n)``: what the encodings added, and then X."""
    return np.concatenate([*(values for _, values in sets.extra), sets.X], axis=1)
